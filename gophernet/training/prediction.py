"""Running a trained model."""

import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.checks import whole
from ..nn.module import Module
from .inputs import as_inputs, as_tensors, batch_items, count_rows, feed, is_loader, split_batch, takes

# A batch is at most this many rows and input values, which keeps the layers' results small.
_BATCH_ROWS, _BATCH_VALUES = 4096, 1 << 18
_VALUES_IN_A_TOKEN = 32  # an index is likely to become an embedding
_WHOLE_TILES = 32  # rows
_MANY_ROWS, _EXPECTED_CALLS = 8192, 1000  # a model that is asked about this many rows is taken to be in service

# Threads may predict with the same layers at once, so only the last of them to finish puts a mode back.
_holders: Counter[tuple[int, bool]] = Counter()
_switching = threading.Lock()


def predict(model: Module, x: Any, batch_size: int | None = None) -> Any:
    """The model's outputs for the rows of `x`, as an array. It runs in evaluation mode and builds no graph.

    `x` may be a tuple or dict of arrays, or a loader, whose targets are ignored. A model that returns a tuple or dict
    gives one of arrays. Rows are taken `batch_size` at a time, so memory does not grow with their number. A
    model that keeps being asked about batches of one shape is compiled for them, which may change the last digits.
    """
    if is_loader(x) and batch_size is not None:
        raise ValueError("A loader chooses its own batches. Leave out batch_size.")
    batches = (_inputs_of(batch, model) for batch in x) if is_loader(x) else _cut(as_inputs("x", x, model), batch_size)
    predictor = getattr(model, "_predictor", None)
    if predictor is None:
        predictor = _Predictor()
        object.__setattr__(model, "_predictor", predictor)
    parts, sizes = [], []
    with predictor.lock, in_mode(model, training=False), mg.no_grad():
        repeats = predictor.expect(batches) if isinstance(batches, list) else 1
        for batch in batches:
            with predictor.deferrer.step(repeats):
                outputs = feed(model, as_tensors(batch))
            parts.append(mg.map_leaves(_values, outputs))
            sizes.append(mg.leaves_of(batch)[0].shape[:1])
    if not parts:
        raise ValueError("The loader gave no batches, so there is nothing to predict.")
    columns = zip(*map(mg.leaves_of, parts), strict=True)
    return mg.with_leaves(parts[0], [_joined(x, sizes) if len(x) > 1 else x[0].copy() for x in columns])


def _joined(parts: tuple[np.ndarray, ...], sizes: list[tuple[int, ...]]) -> np.ndarray:
    """Along the axis that counts the rows. That is the first, except in the likes of a recurrent layer's state."""
    pairs = [(part.shape, math.prod(size)) for part, size in zip(parts, sizes, strict=True)]
    if all(shape and shape[0] % (rows or 1) == 0 for shape, rows in pairs):
        return np.concatenate(parts)
    axes = [axis for axis in range(parts[0].ndim) if all(shape[axis] == rows for shape, rows in pairs)]
    if len(axes) != 1:
        raise ValueError(
            f"A batch of {pairs[0][1]} rows gave an output of shape {pairs[0][0]}, so it is not clear how to join the "
            "batches. Return one row for each row, or predict them all at once with batch_size=len(x)."
        )
    return np.concatenate(parts, axes[0])


def _cut(x: Any, batch_size: int | None) -> list[Any]:
    size = None if batch_size is None else whole("batch_size", batch_size)
    if isinstance(x, np.ndarray) and x.ndim < 2:  # a lone vector may be one row
        return [x]
    rows = count_rows("The inputs", x)
    values = sum(array.size * (_VALUES_IN_A_TOKEN if array.dtype.kind == "i" else 1) for array in mg.leaves_of(x))
    if size is None:
        size = min(_BATCH_ROWS, _BATCH_VALUES * rows // values or 1) if values else _BATCH_ROWS
        size = size - size % _WHOLE_TILES or size
    return [x] if rows <= size else [mg.map_leaves(itemgetter(slice(i, i + size)), x) for i in range(0, rows, size)]


def _inputs_of(batch: Any, model: Module) -> Any:
    """A batch without its targets, if it has any. The model's arguments tell."""
    items = batch_items(batch)
    if not isinstance(items, tuple):
        return items
    if len(items) > 1 and not takes(model, *items):
        return split_batch(items)[0]
    if len(items) > 1 and not isinstance(items[0], tuple | dict) and takes(model, *items[:-1]):
        raise ValueError(
            "The last item of each batch could be an input or the targets. Let the loader give dicts of inputs, or "
            "((input, ...), targets)."
        )
    return items[0] if len(items) == 1 or isinstance(items[0], tuple | dict) else items


class _Predictor:
    """What a model keeps between calls of `predict`."""

    def __init__(self) -> None:
        self.deferrer, self.lock, self.many_before = mg.Deferrer(), threading.RLock(), False

    def expect(self, batches: list[Any]) -> float:
        """How many batches each of these stands for, when it comes to whether compiling will pay."""
        many = len(batches) > 1 and len(batches) * len(mg.leaves_of(batches[0])[0]) >= _MANY_ROWS
        if not many:
            return len(batches)
        again, self.many_before = self.many_before, True
        return _EXPECTED_CALLS if again else math.inf  # later, a last batch of a new size must recur to be compiled


def _values(output: Any) -> np.ndarray:
    if not isinstance(output, mg.Tensor):
        raise TypeError(f"To predict, the model must return tensors, alone or in a tuple or dict, not {output!r:.40}.")
    return output.numpy()


@contextmanager
def in_mode(model: Module, training: bool) -> Iterator[None]:
    """Put every module in one mode, and each back in its own afterwards."""
    with _switching:
        every = model.modules()
        others = [x for x in every if x.training != training or (id(x), training) in _holders]
        if all(type(x).train is Module.train for x in every):  # the same as calling it, but quicker
            for module in others:
                vars(module)["training"] = training
        elif any(x.training != training for x in others):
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
