"""Running a trained model."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.checks import whole
from ..nn.module import Module
from .inputs import as_inputs, as_tensors, batch_items, count_rows, feed, is_loader, split_batch, takes

# A batch is at most this many rows and input values, which keeps the layers' results small.
_BATCH_ROWS, _BATCH_VALUES = 1024, 1 << 18
_WHOLE_TILES = 32  # rows
# Compiling costs about as much as this many eager calls, and a call as much as this many more input values.
_CALLS_LIKE_COMPILING, _VALUES_LIKE_A_CALL = 3000, 2000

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
        predictor = _Predictor(model)
        object.__setattr__(model, "_predictor", predictor)
    with predictor.lock, in_mode(model, training=False), mg.no_grad():
        parts = [predictor.run(batch) for batch in batches]
    if not parts:
        raise ValueError("The loader gave no batches, so there is nothing to predict.")
    columns = zip(*map(mg.leaves_of, parts), strict=True)
    return mg.with_leaves(parts[0], [np.concatenate(x) if len(x) > 1 else x[0].copy() for x in columns])


def _cut(x: Any, batch_size: int | None) -> list[Any]:
    size = None if batch_size is None else whole("batch_size", batch_size)
    if isinstance(x, np.ndarray) and x.ndim < 2:  # a lone vector may be one row
        return [x]
    rows, values = count_rows("The inputs", x), sum(array.size for array in mg.leaves_of(x))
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
    """Runs one model eagerly until batches of some shape have cost about what compiling would, and then compiles.

    The cost is counted rather than timed, so that the same calls always give the same bits.
    """

    def __init__(self, model: Module) -> None:
        def forward(x: Any) -> Any:
            return feed(model, x)

        self.forward, self.lock = forward, threading.RLock()
        self.traced: set[tuple[Any, ...]] = set()
        self.spent: dict[tuple[Any, ...], float] = {}

    @cached_property
    def fast(self) -> "mg.Repeater":
        return mg.Repeater(self.forward)

    def run(self, batch: Any) -> Any:
        """The outputs, as read-only arrays."""
        arrays = mg.leaves_of(batch)
        kind = tuple((x.shape, x.dtype) for x in arrays)
        spent = self.spent[kind] = self.spent.get(kind, 0) + 1 + sum(x.size for x in arrays) / _VALUES_LIKE_A_CALL
        if spent > _CALLS_LIKE_COMPILING and self.fast.skipping:
            traces = self.fast.traces
            with suppress(IndexError):  # the layers say better what was wrong
                outputs = self.fast.advance(mg.map_leaves(lambda x: x[None], batch))[1]
                if self.fast.traces > traces:
                    self.spent[kind] = (
                        0 if kind in self.traced else spent
                    )  # a model that keeps changing earns each trace
                    self.traced.add(kind)
                return mg.map_leaves(lambda x: _values(x)[0, ...], outputs)
        return mg.map_leaves(_values, self.forward(as_tensors(batch)))


def _values(output: Any) -> np.ndarray:
    if not isinstance(output, mg.Tensor):
        raise TypeError(f"To predict, the model must return tensors, alone or in a tuple or dict, not {output!r:.40}.")
    return output.numpy()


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
