"""Running a trained model."""

import math
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg

from ..nn.checks import whole
from ..nn.module import Module
from .inputs import as_inputs, as_tensors, batch_items, copied, count_rows, feed, is_loader, split_batch, takes
from .loaders import DataLoader, has_rows_first, refuse_data_set
from .row_axes import checking_rows, keeps_rows_apart, length_first_layers, row_axes

# A batch is at most this many rows and input values, which keeps the layers' results small.
_BATCH_ROWS, _BATCH_VALUES = 4096, 1 << 19
# Large rows, such as pictures, go this many at a time if they fit so many values, as each batch reads all the weights.
_FEW_ROWS, _MOST_VALUES = 8, 1 << 21
_PADDED_FRACTION = 1 / 8  # of a whole batch, that a last one must fill to be padded
_VALUES_IN_A_TOKEN = 32  # an index is likely to become an embedding
_MANY_ROWS, _EXPECTED_CALLS = 8192, 1000  # after this many rows, expect this many more calls

# Threads may predict with the same layers at once, so only the last of them to finish puts a mode back.
_mode_users: Counter[tuple[int, bool]] = Counter()
_switching = threading.Lock()


def predict(model: Module, x: Any, batch_size: int | None = None, *, precision: str | None = None) -> Any:
    """The model's outputs for the rows of `x`, as an array. It runs in evaluation mode and builds no graph.

    `x` may be a tuple or dict of arrays, or a loader, whose targets are ignored. A model that returns a tuple or dict
    gives one of arrays. Rows are taken `batch_size` at a time, so memory does not grow with their number. A
    model that keeps being asked about batches of one shape is compiled for them, which may change the last digits.
    `precision="bfloat16"` lets large compiled products round their operands, as `mg.matmul_precision` does.
    """
    if check := getattr(model, "_check_rows", None):  # a run's network takes only encoded rows
        check(x)
    with nullcontext() if precision is None else mg.matmul_precision(precision):
        return predict_unchecked(model, x, batch_size)


def predict_unchecked(model: Module, x: Any, batch_size: int | None = None) -> Any:
    """`predict` for rows that are known to be encoded."""
    batch_size = None if batch_size is None else whole("batch_size", batch_size)
    if type(x) is np.ndarray:
        with (predictor := _predictor_of(model)).lock:
            if (output := predictor.traces.run(_key(model, x, batch_size), model, [x], in_evaluation)) is not None:
                return output.node.value if type(output) is mg.Tensor else mg.map_leaves(_new_values, output)
            if x.ndim > 1 and (output := _padded_batches(model, predictor, x, batch_size)) is not None:
                return output
    elif is_loader(x):
        if batch_size is not None:
            raise ValueError("A loader chooses its own batches. Leave out batch_size.")
        groups = (_one_batch(*_inputs_of(batch, x, model)) for batch in x)
        return _run(model, groups, len(x) if isinstance(x, DataLoader) else 1)
    else:
        refuse_data_set(x)
    x = as_inputs("x", x, model)
    return _run(model, _cut(x, batch_size, check=not isinstance(x, np.ndarray) or x.ndim > 1))


def _padded_batches(model: Module, predictor: "_Predictor", x: np.ndarray, batch_size: int | None) -> Any:
    """Several batches' outputs. None unless the model has a trace of only our code, and keeps rows apart."""
    size = batch_size or _default_size([x])
    count, left = divmod(len(x), size)
    if not (
        count and (trace := predictor.traces.find_trusted(_key(model, x[:size], batch_size), model, in_evaluation))
    ):
        return None
    if (may_pad := predictor.may_pad.get(trace)) is None:
        with in_evaluation(model), mg.no_grad():
            may_pad = predictor.may_pad[trace] = keeps_rows_apart(model, x[:size])
    with suppress(IndexError):  # a layer explains a bad index better
        if may_pad:
            stacks = _scan(trace, [x[: count * size]], 0, count)
            if left >= size * _PADDED_FRACTION:
                stacks.append(_scan(trace, [x[-size:]], 0, 1)[0][:, -left:])
            elif left:
                stacks.append(predict_unchecked(model, x[-left:], batch_size)[None])
            return _joined(stacks, 0)
    return None


def outputs_for(model: Module, x: Any) -> Any:
    """`predict` for arrays that `fit` has checked."""
    return _run(model, _cut(x, None, check=False), may_trace=False)


class _Group(NamedTuple):
    """Consecutive batches of one size, between which none of the user's code runs but the model's."""

    rows: Any
    check: bool  # whether to check that a batch's rows are kept apart
    size: int
    batches: int
    batch_size: int | None  # as it was asked for

    def batch(self, index: int) -> Any:
        return self.rows if self.batches == 1 else _slice(self.rows, index * self.size, (index + 1) * self.size)


def _one_batch(rows: Any, check: bool) -> _Group:
    size = math.prod(mg.leaves_of(rows)[0].shape[:1])
    return _Group(rows, check, size, 1, size)


def _run(model: Module, groups: Iterable[_Group], expected: int = 1, may_trace: bool = True) -> Any:
    """The joined outputs of about `expected` batches."""
    predictor, stacks, sizes = _predictor_of(model), list[Any](), list[int]()
    with predictor.lock, in_evaluation(model) as modules, mg.no_grad():
        may_trace = may_trace and predictor.traces.is_allowed() and all(map(may_be_traced, modules))
        repeats = predictor.expect(groups) if isinstance(groups, list) and not may_trace else expected
        for group in groups:
            new, is_compiled = _stacks(model, modules, group, may_trace, repeats)
            stacks += new
            sizes += [group.size] * len(new)
        if not stacks:
            raise ValueError("The loader gave no batches, so there is nothing to predict.")
        if len(stacks) == group.batches == 1:
            return mg.map_leaves(lambda x: x[0, ...] if is_compiled else x[0, ...].copy(), stacks[0])
        columns = list(zip(*map(mg.leaves_of, stacks), strict=True))
        axes = row_axes(model, group.batch(0), [[stack.shape[1:] for stack in column] for column in columns], sizes)
    return mg.with_leaves(stacks[0], map(_joined, columns, axes))


def _stacks(model: Module, modules: list[Module], group: _Group, may_trace: bool, repeats: float) -> tuple[Any, bool]:
    """A group's outputs, and whether a trace gave the last. Each *stack* has a new first axis, which counts batches."""
    predictor, function, arrays = _predictor_of(model), partial(feed, model), mg.leaves_of(group.rows)
    may_trace = may_trace and all(x.size and x.dtype.isnative for x in arrays)
    layers, stacks, keeps_inputs = length_first_layers(modules, group.rows), list[Any](), True
    for index in range(group.batches):
        batch, unchecked = group.batch(index), group.check and layers and layers != predictor.checked
        key = _key(model, batch, group.batch_size)
        if may_trace and not unchecked and (trace := predictor.traces.find(key, function, (batch,))):
            with suppress(IndexError):  # a layer explains a bad index better
                return stacks + _scan(trace, arrays, index, group.batches), True
            may_trace = False
        # The caller may refill its arrays, so the model gets copies until one is seen to be freed.
        given = copied(batch) if keeps_inputs else batch
        with checking_rows(model, batch) if unchecked else nullcontext():
            if may_trace:
                calls = 0 if unchecked else group.batches - index
                outputs = predictor.traces.call(key, model, function, (as_tensors(given),), calls)
            else:
                with predictor.traces.evaluator.step(repeats):
                    outputs = function(as_tensors(given))
        stacks.append(mg.map_leaves(lambda x: _values(x)[None], outputs))
        if unchecked:
            predictor.checked = layers
        if keeps_inputs and group.batches > 1:
            references = [weakref.ref(array) for array in mg.leaves_of(given)]
            del given
            keeps_inputs = any(reference() is not None for reference in references)
    return stacks, False


def may_be_traced(module: Module) -> bool:
    """A user's own `train` must run at each call, and a run's check would bring its whole encoder under guard."""
    return type(module).train is Module.train and "_check_rows" not in vars(module)


def _key(model: Module, batch: Any, batch_size: int | None) -> Any:
    if type(batch) is np.ndarray:
        return type(model), batch.shape, batch.dtype, batch_size
    return type(model), repr(mg.map_leaves(lambda x: (x.shape, x.dtype.str), batch))


def _scan(trace: Any, arrays: list[np.ndarray], first: int, count: int) -> list[Any]:
    """Stacks of outputs, for the arrays' `count` batches from the `first` on."""
    sequences = [x.reshape(count, -1, *x.shape[1:])[first:] if count > 1 else x[None] for x in arrays]
    step = count if all(x.flags.c_contiguous for x in arrays) else 1  # any other array is copied
    stacks = [trace.binding.scan([x[i : i + step] for x in sequences]) for i in range(0, count - first, step)]
    return mg.map_leaves(_new_values, stacks)


def _joined(stacks: Iterable[np.ndarray], axis: int) -> np.ndarray:
    """Joins the outputs of all batches along their `axis`. A lone stack came from machine code, and needs no copy."""
    parts = [np.moveaxis(x, 0, axis) if axis else x for x in stacks]
    parts = [x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]) for x in parts]
    return np.concatenate(parts, axis) if len(parts) > 1 else parts[0]


def _predictor_of(model: Module) -> "_Predictor":
    if (predictor := getattr(model, "_predictor", None)) is None:
        object.__setattr__(model, "_predictor", predictor := _Predictor())
    return predictor


def _cut(x: Any, batch_size: int | None, check: bool) -> list[_Group]:
    """The whole batches, and then any shorter one."""
    if isinstance(x, np.ndarray) and x.ndim < 2:  # a lone vector may be one row
        return [_one_batch(x, check)._replace(batch_size=batch_size)]
    rows = count_rows("The inputs", x)
    size = batch_size or _default_size(mg.leaves_of(x))
    count, left = divmod(rows, size)
    if not (count and left):
        return [_Group(x, check, min(size, rows), count or 1, batch_size)]
    whole_batches = _Group(_slice(x, 0, rows - left), check, size, count, batch_size)
    return [whole_batches, _Group(_slice(x, rows - left, rows), check, left, 1, batch_size)]


def _default_size(arrays: list[np.ndarray]) -> int:
    each = sum(math.prod(x.shape[1:]) * (_VALUES_IN_A_TOKEN if x.dtype.kind == "i" else 1) for x in arrays) or 1
    size = max(min(_BATCH_ROWS, _BATCH_VALUES // each), min(_FEW_ROWS, _MOST_VALUES // each), 1)
    return 1 << size.bit_length() - 1  # a power of two fills whole tiles of a matrix product


def _slice(x: Any, start: int, stop: int) -> Any:
    return x[start:stop] if type(x) is np.ndarray else mg.map_leaves(itemgetter(slice(start, stop)), x)


def _inputs_of(batch: Any, loader: Any, model: Module) -> tuple[Any, bool]:
    """A batch without its targets, if it has any, and whether its rows come first. The model's arguments tell."""
    items = batch_items(batch)
    if not isinstance(items, tuple):
        return items, True
    if len(items) > 1 and not takes(model, *items):
        inputs, targets = split_batch(items)
        return inputs, has_rows_first(loader, inputs, targets)
    if len(items) > 1 and not isinstance(items[0], tuple | dict) and takes(model, *items[:-1]):
        raise ValueError(
            "The last item of each batch could be an input or the targets. Let the loader give dicts of inputs, or "
            "((input, ...), targets)."
        )
    return items[0] if len(items) == 1 or isinstance(items[0], tuple | dict) else items, True


class _Predictor:
    """What a model keeps between calls of `predict`."""

    def __init__(self) -> None:
        self.lock, self.many_before = threading.RLock(), False
        self.checked: list[Module] = []  # the sequence layers that were seen to keep rows apart
        self.traces, self.may_pad = mg.TrustedTraces(), weakref.WeakKeyDictionary[Any, bool]()

    def expect(self, groups: list[_Group]) -> float:
        """How often such a batch is expected to recur, for the estimate of when compiling lazy ops breaks even."""
        batches = sum(group.batches for group in groups)
        many = batches > 1 and batches * groups[0].size >= _MANY_ROWS
        if not many:
            return batches
        again, self.many_before = self.many_before, True
        return _EXPECTED_CALLS if again else math.inf  # later, a last batch of a new size must recur to be compiled


def _values(output: Any) -> np.ndarray:
    if not isinstance(output, mg.Tensor):
        raise TypeError(f"To predict, the model must return tensors, alone or in a tuple or dict, not {output!r:.40}.")
    return output.numpy()


def _new_values(output: mg.Tensor) -> np.ndarray:
    """The array that machine code made for this output. Nothing else has it, so the caller may write to it."""
    return output.node.value if isinstance(output, mg.Tensor) else _values(output)


@contextmanager
def in_mode(model: Module, training: bool) -> Iterator[list[Module]]:
    """Put every module in one mode, and each back in its own afterwards. Gives the modules."""
    with _switching:
        every = model.modules()
        others = [x for x in every if x.training != training or (id(x), training) in _mode_users]
        if all(type(x).train is Module.train for x in every):  # the same as calling it, but quicker
            for module in others:
                vars(module)["training"] = training
        elif any(x.training != training for x in others):
            with _defaults_kept(every):
                model.train(training)
        modules = [x for x in others if x.training == training]  # a module's own `train` may keep it as it is
        for module in modules:
            _mode_users[id(module), training] += 1
    try:
        yield every
    finally:
        with _switching:
            for module in modules:
                _mode_users[id(module), training] -= 1
                if not _mode_users[id(module), training]:
                    del _mode_users[id(module), training]
                    vars(module)["training"] = not training


in_evaluation = partial(in_mode, training=False)


@contextmanager
def in_training(model: Module) -> Iterator[None]:
    """Training mode for `fit`. Parts that the user set to `eval()` stay so, unless the whole model was.

    `gn.load` marks its modules `_eval_by_default`, since nobody chose their mode. `train` and `eval` clear the mark.
    """
    in_eval = [x for x in model.modules() if not x.training]
    chosen = [x for x in in_eval if "_eval_by_default" not in vars(x)]
    if model.training and len(chosen) == len(in_eval):
        yield
        return
    with _defaults_kept(in_eval), in_mode(model, training=True):
        if not any(x is model for x in chosen):
            for module in chosen:
                vars(module)["training"] = False
        yield


@contextmanager
def _defaults_kept(modules: list[Module]) -> Iterator[None]:
    """Keep `_eval_by_default` across a temporary change of mode, which would clear it."""
    marked = [x for x in modules if "_eval_by_default" in vars(x)]
    try:
        yield
    finally:
        for module in marked:
            vars(module)["_eval_by_default"] = True
