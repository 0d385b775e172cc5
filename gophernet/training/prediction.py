"""Running a trained model."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.checks import whole
from ..nn.module import Module

# A batch is at most this many rows and input values, which keeps the layers' results small.
_BATCH_ROWS, _BATCH_VALUES = 1024, 1 << 18

# Threads may predict with one model at once, so only the last of them to finish puts a mode back.
_holders: Counter[tuple[int, bool]] = Counter()
_switching = threading.Lock()


def predict(model: Module, x: Any, batch_size: int | None = None) -> np.ndarray:
    """The model's outputs for the rows of `x`, as an array. It runs in evaluation mode and builds no graph.

    Rows are taken `batch_size` at a time, so memory does not grow with their number.
    """
    x = as_array("x", x)
    if batch_size is None:
        batch_size = min(_BATCH_ROWS, _BATCH_VALUES * len(x) // x.size or 1) if x.ndim and x.size else _BATCH_ROWS
    size = whole("batch_size", batch_size)
    with in_mode(model, training=False), mg.no_grad():
        whole_at_once = x.ndim < 2 or len(x) <= size  # a lone vector may be one row
        batches = [x] if whole_at_once else (x[start : start + size] for start in range(0, len(x), size))
        outputs = [_values(model(mg.Tensor(batch, copy=False))) for batch in batches]
    return outputs[0].copy() if len(outputs) == 1 else np.concatenate(outputs)


def _values(output: Any) -> np.ndarray:
    if not isinstance(output, mg.Tensor):
        raise TypeError(f"The model must return one tensor, but it returned a {type(output).__name__}.")
    return output.numpy()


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
        modules = [x for x in model.modules() if x.training != training or (id(x), training) in _holders]
        for module in modules:
            vars(module)["training"] = training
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
