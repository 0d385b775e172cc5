"""Each primitive in ONNX operators."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from . import algorithms, arithmetic
from .arithmetic import Rule, working_type
from .batch_size import GeneralGraph, GeneralOp, Growing, Ramp, Size, Span
from .protobuf import INT64, Pair, Value, Writer

Shape = tuple[Size, ...]
_RETYPING = (
    "less",
    "less_equal",
    "equal",
    "argmax",
    "argsort",
    "cast",
)  # the result's dtype says nothing of the operands'
_INDEXED = ("gather", "scatter", "scatter_add")  # only the first operand of these is data
_CONVOLUTIONS = (("nchwij", "ocij", "nohw"), ("ncwj", "ocj", "now"))
_TRANSPOSED_CONVOLUTIONS = (("nchw", "coij", "nohwij"), ("ncw", "coj", "nowj"))


def lower(program: GeneralGraph, w: Writer, input_names: list[str]) -> dict[str, Value]:
    """Write the program's nodes, and return its outputs by name."""
    arguments = [step for step in program.steps.values() if step.name == "argument"]
    w.inputs += [Value(name, step.dtype, step.shape) for name, step in zip(input_names, arguments, strict=True)]
    return _graph(w, program, w.inputs)


def _graph(w: Writer, program: GeneralGraph, inputs: list[Value]) -> dict[str, Value]:
    values: dict[int, Any] = {}
    arguments = iter(inputs)
    for at, step in program.steps.items():
        operands = [values[source] for source in step.inputs]
        if step.name == "loop":
            values[at] = _loop(w, operands, **step.params)
            continue
        if step.name == "argument":
            result = next(arguments)
        elif step.name == "item":
            result = operands[0][step.params["index"]]
        elif isinstance(step.value, Ramp):
            result = _ramp(w, step.value, step.shape)
        elif step.value is not None:
            result = w.constant(step.value)
        else:
            result = _image_op(w, step, program, values) or _op(w, step, operands)
        values[at] = w.cast(result, step.dtype).shaped(step.shape)
    return {name: values[at] for name, at in program.outputs.items()}


def _loop(
    w: Writer, operands: list[Value], body: GeneralGraph, carries: int, rows: int, length: Size, reverse: bool
) -> list[Value]:
    def step(carry: list[Value], row: list[Value]) -> Pair:
        results = list(_graph(w, body, [*carry, *row[:rows], *operands[carries + rows :]]).values())
        return results[:carries], results[carries:]

    sequences = operands[carries : carries + rows] or [w.arange(length)]  # Scan takes its length from a sequence
    last, stacks = w.scan(step, operands[:carries], sequences, reverse)
    return [*last, *stacks]


def _op(w: Writer, step: GeneralOp, operands: list[Value]) -> Value:
    if step.name not in RULES:
        raise ValueError(f"Cannot export the op {step.name}. Write it with functions that minigrad has.")
    dtype = working_type(np.result_type(*[x.dtype for x in operands]) if step.name in _RETYPING else step.dtype)
    data = range(1) if step.name in _INDEXED else range(step.name == "where", len(operands))
    operands = [w.cast(x, dtype) if at in data else x for at, x in enumerate(operands)]
    return RULES[step.name](w, *operands, **step.params)


def _image_op(w: Writer, step: GeneralOp, program: GeneralGraph, values: dict[int, Value]) -> Value | None:
    """A convolution or max pooling as ONNX's own operator, which spares the runtime a copy of every window."""
    first = program.steps[step.inputs[0]]
    if any(program.steps[source].dtype != np.float32 for source in (*step.inputs, *first.inputs)):
        return None
    if step.name == "fold" and first.params.get("terms") in _TRANSPOSED_CONVOLUTIONS:
        stride, places = step.params["stride"], first.shape[2 : len(step.shape)]
        sizes = [*zip(places, stride, first.shape[len(step.shape) :], step.shape[2:], strict=False)]
        if len(stride) == len(step.shape) - 2 and all(type(n) is int and (n - 1) * s + k == m for n, s, k, m in sizes):
            return w.ConvTranspose(*[values[source] for source in first.inputs], strides=stride)
    if first.name != "windows" or len(first.shape) != 2 + 2 * len(size := first.params["size"]):
        return None
    image, layout = values[first.inputs[0]], {"strides": first.params["stride"], "kernel_shape": size}
    if step.params.get("terms") in _CONVOLUTIONS:
        return w.Conv(image, values[step.inputs[1]], **layout)
    if step.name == "max" and step.params == {"axis": tuple(range(len(first.shape)))[-len(size) :], "keepdims": False}:
        return w.MaxPool(image, **layout)
    return None


def _ramp(w: Writer, ramp: Ramp, shape: Shape) -> Value:
    total = w.constant(ramp.base)
    if ramp.drift.any():
        total = w.Add(total, w.Mul(w.cast(w.integer(Growing(1, 0)), float), ramp.drift))
    for axis, step in ramp.steps.items():
        if step.any():
            index = w.Reshape(w.arange(shape[axis]), [-1] + [1] * (len(shape) - axis - 1))
            total = w.Add(total, w.Mul(w.cast(index, float), step))
    return w.Expand(w.Reciprocal(total) if ramp.reciprocal else total, w.integers(shape))


def _reduction(kind: str) -> Rule:
    return lambda w, x, axis, keepdims: getattr(w, kind)(x, w.integers(axis), keepdims=int(keepdims)) if axis else x


def _reshape(w: Writer, x: Value, shape: Shape) -> Value:
    if sum(isinstance(size, Growing) for size in shape) == 1 and 0 not in shape:
        return w.Reshape(x, w.integers([-1 if isinstance(size, Growing) else size for size in shape]))
    return w.Reshape(x, w.integers(shape), allowzero=1)


def _slice(w: Writer, x: Value, ranges: tuple[Span, ...]) -> Value:
    for axis, (span, size) in enumerate(zip(ranges, x.shape, strict=True)):
        if span == (0, size, 1):
            continue
        if span.step == 1 and isinstance(span.length, int):
            start = w.integers([span.start])
            x = w.Slice(x, start, w.Add(start, w.integers([span.length])), w.integers([axis]))
        else:
            places = w.Add(w.Mul(w.arange(span.length), w.integer(span.step)), w.integer(span.start))
            x = w.Gather(x, places, axis=axis)
    return x


def _gather(w: Writer, x: Value, *index: Value, wrap: bool) -> Value:
    indices = [w.cast(part, INT64) for part in index]
    if not wrap:  # ONNX counts a negative index from the end; one past the end is an error there, as this one is here
        indices[-1] = w.Where(w.Less(indices[-1], 0), w.integer(x.shape[len(index) - 1]), indices[-1])
    if len(indices) == 1:
        return w.Gather(x, indices[0])
    shape = w.Shape(reduce(w.Add, indices))  # the shape that they broadcast to
    return w.GatherND(x, w.Concat(*[w.Unsqueeze(w.Expand(part, shape), [-1]) for part in indices], axis=-1))


def _windows(w: Writer, x: Value, size: Sequence[Size], stride: Sequence[int]) -> Value:
    rank = len(x.shape)
    lead = rank - len(size)
    for axis, length, width, step in reversed([*zip(range(lead, rank), x.shape[lead:], size, stride, strict=True)]):
        starts = w.Range(0, w.Add(w.Sub(w.integer(length), w.integer(width)), 1), step)
        x = w.Gather(x, w.Add(w.Unsqueeze(starts, [1]), w.arange(width)), axis=axis)
    end = rank + len(size)
    return w.Transpose(x, perm=[*range(lead), *range(lead, end, 2), *range(lead + 1, end, 2)])


def _put_back(w: Writer, x: Value, shape: Shape, take: Callable[[Value], Value], reduction: str = "add") -> Value:
    """Zeros of `shape`, with each element of `x` put where `take` would take it from."""
    sizes = w.integers(shape)
    positions = w.Range(0, w.ReduceProd(sizes, keepdims=0), 1)
    places = take(w.Reshape(positions, sizes, allowzero=1).shaped(shape))
    zeros = w.Expand(w.constant(np.zeros((), x.dtype)), w.Shape(positions))
    updates = w.Reshape(w.Expand(x, w.Shape(places)), w.integers([-1]))
    flat = w.ScatterElements(zeros, w.Reshape(places, [-1]), updates, reduction=reduction)
    return w.Reshape(flat, sizes, allowzero=1)


def _unslice(w: Writer, x: Value, ranges: tuple[Span, ...], shape: Shape) -> Value:
    if not ranges or any(span.step != 1 for span in ranges):
        return _put_back(w, x, shape, lambda positions: _slice(w, positions, ranges))
    before = w.integers([span.start for span in ranges])
    after = w.Sub(w.Sub(w.integers(shape), w.integers(x.shape)), before)
    return w.Pad(x, w.Concat(before, after, axis=0))


def _scatter(reduction: str) -> Rule:
    return lambda w, x, *index, shape: _put_back(w, x, shape, lambda at: _gather(w, at, *index, wrap=True), reduction)


def _fold(w: Writer, x: Value, stride: Sequence[int], shape: Shape) -> Value:
    return _put_back(w, x, shape, lambda positions: _windows(w, positions, x.shape[len(shape) :], stride))


def _einsum(w: Writer, a: Value, b: Value, terms: tuple[str, str, str]) -> Value:
    return w.Einsum(a, b, equation="{},{}->{}".format(*terms))


RULES: dict[str, Rule] = {
    **arithmetic.RULES,
    **algorithms.RULES,
    "cast": lambda w, x, dtype: w.cast(x, dtype),
    "sum": _reduction("ReduceSum"),
    "max": _reduction("ReduceMax"),
    "argmax": lambda w, x, axis: w.ArgMax(x, axis=axis, keepdims=0),
    "cumsum": lambda w, x, axis: w.CumSum(x, w.integer(axis)),
    "reshape": _reshape,
    "transpose": lambda w, x, axes: w.Transpose(x, perm=axes) if axes else x,
    "broadcast": lambda w, x, shape: w.Expand(x, w.integers(shape)),
    "slice": _slice,
    "unslice": _unslice,
    "gather": _gather,
    "scatter": _scatter("none"),
    "scatter_add": _scatter("add"),
    "windows": _windows,
    "fold": _fold,
    "concat": lambda w, *parts, axis: w.Concat(*parts, axis=axis),
    "matmul": lambda w, a, b: w.MatMul(a, b),
    "einsum": _einsum,
}
