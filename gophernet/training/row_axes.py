"""Which axis holds a batch's rows, in what a layer is given and in what a model returns.

One batch cannot tell, since its size may equal a sequence's length. So a copy of the model is tried on other sizes.
"""

import copy
import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.layers.activations import LogSoftmax, Softmax
from ..nn.layers.attention import MultiheadAttention
from ..nn.layers.basic import Flatten, Unflatten
from ..nn.layers.normalization import BatchNorm
from ..nn.layers.recurrent import GRU, LSTM, RNN, sequence_lengths
from ..nn.module import Module
from .inputs import as_tensors, feed

_RECURRENT = (RNN, GRU, LSTM)
_SEQUENCE_LAYERS = (*_RECURRENT, MultiheadAttention)
_TRIAL_ROWS, _OTHER_ROWS = 13, 2  # few lengths are multiples of the first, so most models are tried only once
_LARGE_ARRAY = 1 << 20  # bytes
Shape = tuple[int, ...]


def length_first_layers(modules: list[Module], inputs: Any) -> list[Module]:
    """The layers without `batch_first`, and those that could take a table of inputs for one unbatched sequence."""
    layers = [x for x in modules if isinstance(x, _SEQUENCE_LAYERS)]
    widths = [x.shape[1] for x in mg.leaves_of(inputs) if x.ndim == 2] if layers else []
    return [x for x in layers if not x.batch_first or (isinstance(x, _RECURRENT) and x.input_size in widths)]


def require_separate_rows(model: Module, inputs: Any, augment: Callable[..., Any] | None = None) -> None:
    """Raise if a layer would take the rows of `inputs` for the steps of a sequence."""
    if not length_first_layers(model.modules(), inputs):
        return
    if all(length % _TRIAL_ROWS for _, length in _trial(model, inputs, _TRIAL_ROWS, hooks=False)[0]):
        return
    # Hooks and `augment` could swap the axes too. They are left out above, since they often keep a log.
    many, few = (_trial(model, inputs, rows, augment=augment)[0] for rows in (_TRIAL_ROWS, _OTHER_ROWS))
    for (layer, longer), (_, shorter) in zip(many, few, strict=False):
        if longer * _OTHER_ROWS == shorter * _TRIAL_ROWS > 0:
            raise ValueError(
                f"{type(layer).__name__}({layer.extra_repr()}) would read the rows of a batch as the steps of one "
                "sequence, so each row's answer would depend on the others. Make it with batch_first=True, and give "
                "it (rows, length, features)."
            )


@contextmanager
def checking_rows(model: Module, inputs: Any) -> Iterator[None]:
    """`require_separate_rows` after a block that runs the model, if a length that it read there could be the rows."""
    lengths: list[tuple[Any, int]] = []
    token, rows = sequence_lengths.set(lengths), math.prod(mg.leaves_of(inputs)[0].shape[:1])
    try:
        yield
    finally:  # the mistake may also be why the block failed
        sequence_lengths.reset(token)
        if rows and any(length % rows == 0 for _, length in lengths):
            require_separate_rows(model, inputs)


def keeps_rows_apart(model: Module, batch: np.ndarray) -> bool:
    """For a model that runs only our code. A layer that took the rows for channels would refuse a single one."""
    with suppress(ValueError), mg.eagerly():
        if not any(map(_may_mix_rows, model.modules())):
            return isinstance(output := model(as_tensors(batch[:1])), mg.Tensor) and output.shape[:1] == (1,)
    return False


def _may_mix_rows(layer: Any) -> bool:
    """Whether a built-in layer that takes any number of rows could, in evaluation mode, let one affect another."""
    functions = [x for x in vars(layer).get("_named_layers", {}).values() if not isinstance(x, Module)]
    if functions or "forward" in vars(layer) or layer._registered_hooks:  # its class then does not say what it does
        return True
    if isinstance(layer, Softmax | LogSoftmax):
        return not (layer.dim == -1 or (isinstance(layer.dim, int) and layer.dim > 0))
    if isinstance(layer, Flatten | Unflatten):
        return (layer.start_dim if isinstance(layer, Flatten) else layer.dim) < 1
    if isinstance(layer, BatchNorm):
        return not layer.track_running_stats or layer.running_mean is None
    return isinstance(layer, _SEQUENCE_LAYERS)  # these take a table for one sequence


def row_axes(model: Module, inputs: Any, shapes: list[list[Shape]], sizes: list[int]) -> list[int]:
    """The axis along which to join each output, given its shape in each batch, the batches' sizes and one's inputs."""
    choices = [_possible_axes(model, output, sizes) for output in shapes]
    if any(len(axes) > 1 for axes in choices):
        tried = _trial(model, inputs, _TRIAL_ROWS + (sizes[-1] == _TRIAL_ROWS), hooks=False)[1]
        for at, (output, other) in enumerate(zip(shapes, tried, strict=False)):
            changed = [axis for axis in choices[at] if other[axis : axis + 1] != output[-1][axis : axis + 1]]
            choices[at] = changed or choices[at]
    for axes, output in zip(choices, shapes, strict=True):
        if len(axes) != 1 and 0 not in axes:
            raise ValueError(
                f"A batch of {sizes[0]} rows gave an output of shape {output[0]}, so it is not clear how to join the "
                "batches. Return one row for each row, or predict them all at once with batch_size=len(x)."
            )
    return [axes[0] for axes in choices]


def _possible_axes(model: Module, shapes: list[Shape], sizes: list[int]) -> list[int]:
    """The first axis if that fits, unless the output could also be a recurrent state: (layers, rows, units)."""
    pairs, first = set(zip(shapes, sizes, strict=True)), shapes[0]
    later = [axis for axis in range(1, len(first)) if all(shape[axis : axis + 1] == (rows,) for shape, rows in pairs)]
    if not all(shape and shape[0] % (rows or 1) == 0 for shape, rows in pairs):
        return later
    if later and any(shape[1:] != first[1:] for shape, _ in pairs):
        return later
    if 1 in later and len(first) > 2:
        layers = sum(x.num_layers * (1 + x.bidirectional) for x in model.modules() if isinstance(x, _RECURRENT))
        return [0, 1] if first[0] <= layers else [0]
    return [0]


def _trial(
    model: Module, inputs: Any, rows: int, hooks: bool = True, augment: Callable[..., Any] | None = None
) -> tuple[list[tuple[Any, int]], list[Shape]]:
    """Run a copy on `rows` repeats of the first row. Returns the lengths that its layers read, and its outputs' shapes.

    If it fails, the lengths so far still count. Any fault is left for the real call to report.
    """
    lengths: list[tuple[Any, int]] = []
    shapes: list[Shape] = []
    with ExitStack() as undo, suppress(Exception), mg.no_grad(), np.errstate(all="ignore"):
        undo.callback(sequence_lengths.reset, sequence_lengths.set(lengths))
        undo.callback(mg.random.set_state, mg.random.get_state())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        undo.callback(random.setstate, random.getstate())
        count = mg.leaves_of(inputs)[0].shape[:1]
        batch = as_tensors(mg.map_leaves(lambda x: x[[0] * rows] if x.shape[:1] == count else x, inputs))
        outputs = feed(_copy_of(model, hooks), batch if augment is None else feed(augment, batch))
        shapes = [x.shape for x in mg.leaves_of(outputs)]
    return lengths, shapes


def _copy_of(model: Module, hooks: bool) -> Module:
    """A copy in evaluation mode. It shares tensors' values, large arrays and what cannot be copied, such as a file."""
    memo: dict[int, Any] = {id(x): x.detach().copy() for x in model.tensors().values()}
    modules = model.modules()
    memo |= {id(module): object.__new__(type(module)) for module in modules}
    for x in (value for module in modules for value in vars(module).values()):
        if isinstance(x, np.ndarray) and x.nbytes > _LARGE_ARRAY:
            memo[id(x)] = np.broadcast_to(x, x.shape, subok=True)  # a read-only view
    for module in modules:
        attributes = vars(memo[id(module)])
        attributes |= vars(module)
        for name, value in vars(module).items():
            with suppress(Exception):
                attributes[name] = copy.deepcopy(value, memo)
        attributes["training"] = False
        if not hooks:
            attributes.pop("_registered_hooks", None)
    return memo[id(model)]
