"""Running a trained model."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.checks import whole
from ..nn.module import Module

# A batch is at most this many rows and input values, which keeps the layers' results small.
_BATCH_ROWS, _BATCH_VALUES = 1024, 1 << 18
_WHOLE_TILES = 32  # rows
# Compiling costs about as much as this many eager calls, and a call as much as this many more input values.
_CALLS_LIKE_COMPILING, _VALUES_LIKE_A_CALL = 3000, 2000

# Threads may predict with the same layers at once, so only the last of them to finish puts a mode back.
_holders: Counter[tuple[int, bool]] = Counter()
_switching = threading.Lock()


def predict(model: Module, x: Any, batch_size: int | None = None) -> np.ndarray:
    """The model's outputs for the rows of `x`, as an array. It runs in evaluation mode and builds no graph.

    Rows are taken `batch_size` at a time, so memory does not grow with their number. A model that keeps being asked
    about batches of one shape is compiled for them, which may change the last digits.
    """
    x = as_array("x", x)
    if batch_size is None:
        batch_size = min(_BATCH_ROWS, _BATCH_VALUES * len(x) // x.size or 1) if x.ndim and x.size else _BATCH_ROWS
        batch_size = batch_size - batch_size % _WHOLE_TILES or batch_size
    size = whole("batch_size", batch_size)
    predictor = getattr(model, "_predictor", None)
    if predictor is None:
        predictor = _Predictor(model)
        object.__setattr__(model, "_predictor", predictor)
    with predictor.lock, in_mode(model, training=False), mg.no_grad():
        if x.ndim < 2 or len(x) <= size:  # a lone vector may be one row
            return predictor.run(x[None])[0].copy()
        full = len(x) - len(x) % size
        parts = predictor.run(x[:full].reshape(-1, size, *x.shape[1:]))
        if full < len(x):  # run eagerly, the rest would leave BLAS's threads spinning under the next call's batches
            parts += predictor.run(x[None, full:], weight=min(len(x) // size, 10))
        return np.concatenate(parts)


class _Predictor:
    """Runs one model eagerly until batches of some shape have cost about what compiling would, and then compiles.

    The cost is counted rather than timed, so that the same calls always give the same bits.
    """

    def __init__(self, model: Module) -> None:
        def forward(x: mg.Tensor) -> mg.Tensor:
            output = model(x)
            if not isinstance(output, mg.Tensor):
                raise TypeError(
                    f"To predict or validate, the model must return one tensor, not a {type(output).__name__}. Join "
                    "its outputs with mg.concatenate, and split them again in the loss."
                )
            return output

        self.forward, self.lock = forward, threading.RLock()
        self.traced: set[tuple[Any, ...]] = set()
        self.spent: dict[tuple[Any, ...], float] = {}

    @cached_property
    def fast(self) -> "mg.Repeater":
        return mg.Repeater(self.forward)

    def run(self, batches: np.ndarray, weight: int = 1) -> list[np.ndarray]:
        """The outputs, in read-only parts. The cost counts `weight` times towards compiling."""
        kind = (batches.shape[1:], batches.dtype)
        spent = self.spent[kind] = self.spent.get(kind, 0) + weight * (
            len(batches) + batches.size / _VALUES_LIKE_A_CALL
        )
        parts = []
        while len(batches) and spent > _CALLS_LIKE_COMPILING and self.fast.skipping:
            traces = self.fast.traces
            try:
                count, outputs = self.fast.advance(batches)
            except IndexError:
                break  # the layers say better what was wrong
            if self.fast.traces > traces:
                self.spent[kind] = 0 if kind in self.traced else spent  # a model that keeps changing earns each trace
                self.traced.add(kind)
            batches = batches[count:]
            parts.append(outputs.numpy()[0] if count == 1 else outputs.numpy().reshape(-1, *outputs.shape[2:]))
        return parts + [self.forward(mg.Tensor(batch, copy=False)).numpy() for batch in batches]


def as_array(name: str, values: Any) -> np.ndarray:
    """Numbers in any usual form as an array, without a copy where possible."""
    array = values.numpy() if isinstance(values, mg.Tensor) else np.asarray(values)
    if array.dtype.kind in "fiub":
        return array
    if array.dtype == object and not any(isinstance(value, str | None) for value in array.flat):
        return array.astype(np.float64)  # a table whose columns are numbers of several types
    raise ValueError(
        f"{name} must hold numbers, not {array.dtype}. Fill any gaps, and number text labels with "
        "np.unique(labels, return_inverse=True)."
    )


@contextmanager
def in_mode(model: Module, training: bool) -> Iterator[None]:
    """Put every module in one mode, and each back in its own afterwards."""
    with _switching:
        others = [x for x in model.modules() if x.training != training or (id(x), training) in _holders]
        if any(x.training != training for x in others):
            model.train(training)
        modules = [x for x in others if x.training == training]  # a module's own `train` may keep it as it is
        for module in modules:
            _holders[id(module), training] += 1
    try:
        yield
    finally:
        with _switching:
            for module in modules:
                _holders[id(module), training] -= 1
                if not _holders[id(module), training]:
                    del _holders[id(module), training]
                    vars(module)["training"] = not training
