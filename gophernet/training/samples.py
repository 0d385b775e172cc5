"""The rows that `fit` trains and validates on."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.losses import BinaryLoss, CrossEntropyLoss
from ..nn.module import Module
from .prediction import as_array, predict


class Samples:
    """Inputs with their targets and optional weights, checked. The weights are scaled to average 1."""

    def __init__(self, role: str, x: Any, y: Any, sample_weight: Any = None, class_weight: Any = None) -> None:
        self.role, self.x, self.y = role, as_array(f"The {role} x", x), as_array(f"The {role} y", y)
        if not self.x.ndim or not len(self.x) or self.y.shape[:1] != self.x.shape[:1]:
            raise ValueError(
                f"The {role} x and y need the same number of rows, and at least one, but their shapes are "
                f"{self.x.shape} and {self.y.shape}."
            )
        self.x, self.y = np.ascontiguousarray(self.x), np.ascontiguousarray(self.y)
        self.weights = None
        if sample_weight is not None or class_weight is not None:
            self.weights = self._weights(sample_weight, class_weight)
        self.arrays = [array for array in (self.x, self.y, self.weights) if array is not None]
        self.tensors = [mg.Tensor(array, copy=False) for array in self.arrays]

    def reread(self) -> None:
        """A callback may have changed the arrays in place, and compiled code may hold a copy."""
        for tensor, array in zip(self.tensors, self.arrays, strict=True):
            tensor.data = mg.Tensor(array, copy=False)

    def __len__(self) -> int:
        return len(self.x)

    def _weights(self, sample_weight: Any, class_weight: Any) -> np.ndarray:
        weights = np.ones(len(self)) if sample_weight is None else as_array("sample_weight", sample_weight)
        if weights.shape != (len(self),):
            raise ValueError(f"sample_weight needs one value a row, shape ({len(self)},), not {weights.shape}.")
        weights = weights.astype(np.float64) * (1 if class_weight is None else self._by_class(class_weight))
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError("Sample and class weights must be finite, not negative, and not all zero.")
        return weights / weights.mean()

    def _by_class(self, class_weight: Any) -> np.ndarray:
        labels = self.y.reshape(-1) if self.y.size == len(self) else self._hot_labels
        if labels is None or labels.min() < 0 or np.any(labels != np.floor(labels)):
            raise ValueError("class_weight needs one class a row, as integer labels or one-hot targets.")
        classes, places, counts = np.unique(labels.astype(np.int64), return_inverse=True, return_counts=True)
        if isinstance(class_weight, str):
            if class_weight != "balanced":
                raise ValueError(f'class_weight must be "balanced", a list or a dict, not {class_weight!r}.')
            return 1 / counts[places]
        named = class_weight if isinstance(class_weight, Mapping) else dict(enumerate(class_weight))
        if missing := [label for label in classes.tolist() if label not in named]:
            raise ValueError(f"class_weight needs a weight for every class, but has none for {missing[0]}.")
        return np.array([named[label] for label in classes.tolist()], np.float64)[places]

    def flaw(self) -> str | None:
        """Where the data holds something that is not a finite number, if it does."""
        for name, values in ("x", self.x), ("y", self.y):
            rows = values.reshape(len(self), -1)
            if rows.size and (bad := np.flatnonzero(~(np.isfinite(rows.min(1)) & np.isfinite(rows.max(1))))).size:
                return f"Row {bad[0]} of the {self.role} {name} holds NaN or infinity. Fill or drop such rows."
        return None

    def answers(self, rows: slice) -> list[mg.Tensor]:
        """What a loss takes after the outputs: these rows' targets, and their weights if there are any."""
        return [mg.Tensor(array[rows], copy=False) for array in self.arrays[1:]]

    def score(self, model: Module, loss: Callable[..., Any]) -> tuple[float, float | None]:
        """The model's loss in evaluation mode, and its accuracy if the targets are classes."""
        outputs = predict(model, self.x)
        with mg.no_grad():
            value = float(loss(mg.Tensor(outputs, copy=False), *self.answers(slice(None))))
        marks = self._hits(outputs, loss)
        if marks is None:
            return value, None
        hits, counted = marks
        if self.weights is not None:
            counted = counted * self.weights.reshape((-1,) + (1,) * (hits.ndim - 1))
        return value, float((hits * counted).sum() / (np.broadcast_to(counted, hits.shape).sum() or 1))

    def _hits(self, outputs: np.ndarray, loss: Any) -> tuple[np.ndarray, Any] | None:
        """Which answers are right and which count, or None if the targets are not classes."""
        y, labelled = self.y, self.y.dtype.kind in "iu"
        if labelled and outputs.ndim == 2 and outputs.shape[1] > 1 and y.size == len(y):
            y = y.reshape(-1)
        if isinstance(loss, CrossEntropyLoss):
            axis = loss.class_axis(outputs.shape, y.shape)
            labels = y.argmax(axis) if y.shape == outputs.shape else y
            return outputs.argmax(axis) == labels, loss.ignore_index is None or labels != loss.ignore_index
        if labelled and outputs.ndim > 1 and outputs.shape[:-1] == y.shape and outputs.shape[-1] > 1:
            return outputs.argmax(-1) == y, True
        if self._hot_labels is not None and outputs.shape == y.shape:
            return outputs.argmax(1) == self._hot_labels, True
        if isinstance(loss, BinaryLoss):
            return (outputs.reshape(y.shape) > loss.threshold) == (y > 0.5), True
        return None

    @cached_property
    def _hot_labels(self) -> np.ndarray | None:
        """The classes, if every row of targets has one high value and the same low value elsewhere."""
        y = self.y
        if y.ndim != 2 or y.shape[1] < 2:
            return None
        high = y == y.max()
        return y.argmax(1) if np.all(high.sum(1) == 1) and np.all(high | (y == y.min())) else None
