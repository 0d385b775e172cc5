"""Compute only the part of an array that is used, as when a head reads one position of a sequence.

This is dead code elimination for elements: a slice moves up through the ops before it, until some op needs the whole.
Each op is still computed once, over the smallest box that holds all its uses.
"""

from __future__ import annotations

from ...graph import SOURCES, Graph, Op
from .. import costs
from ..kernels import ELEMENTWISE
from .simplify import Ranges, axis_groups

ALWAYS_RUN = (*SOURCES, "call", "gather", "scatter", "scatter_add")  # all but the sources may raise
Axes = dict[int, int]  # for some axes of an operand, the axis of the result that runs along it


def narrow(graph: Graph) -> Graph:
    """The new graph has the same sources, in the same order."""
    ops = graph.ops
    boxes = {i: _whole(op) for i, op in enumerate(ops) if op.name in ALWAYS_RUN}
    boxes |= {i: _whole(ops[i]) for i in (*graph.results, *(value for _, value in graph.updates))}
    reads: dict[int, list[Ranges]] = {}
    for i, op in reversed(list(enumerate(ops))):
        if i in boxes:
            boxes[i], reads[i] = _box_and_reads(op, [ops[x] for x in op.inputs], boxes[i])
            for x, read in zip(op.inputs, reads[i], strict=True):
                boxes[x] = tuple(map(_hull, read, boxes.get(x, read)))
    if all(box == _whole(ops[i]) for i, box in boxes.items()):
        return graph
    new: list[Op] = []
    places: dict[int, int] = {}

    def add(op: Op) -> int:
        new.append(op)
        return len(new) - 1

    def part(x: int, read: Ranges) -> int:
        if read == boxes[x]:
            return places[x]
        ranges = tuple(range(a.start - b.start, a.stop - b.start, a.step) for a, b in zip(read, boxes[x], strict=True))
        return add(Op("slice", (places[x],), (("ranges", ranges),), tuple(map(len, read)), ops[x].dtype))

    for i in sorted(boxes):
        op = ops[i]._replace(inputs=tuple(map(part, ops[i].inputs, reads[i])), shape=tuple(map(len, boxes[i])))
        places[i] = op.inputs[0] if op.name == "slice" else add(op)
    updates = tuple((places[state], places[value]) for state, value in graph.updates)
    return Graph(tuple(new), tuple(places[i] for i in graph.results), updates)


def _whole(op: Op) -> Ranges:
    return tuple(map(range, op.shape))


def _hull(first: range, second: range) -> range:
    ends = [end for span in (first, second) if span for end in (span[0], span[-1])]
    return range(min(ends, default=0), max(ends, default=-1) + 1)


def _box_and_reads(op: Op, operands: list[Op], used: Ranges) -> tuple[Ranges, list[Ranges]]:
    """The part of the op to compute, and the part of each operand that it then reads."""
    if not all(used) or any(0 in x.shape for x in operands):
        return _whole(op), [dict(op.params)["ranges"] if op.name == "slice" else _whole(x) for x in operands]
    if op.name == "slice":
        return used, [tuple(a[b.start : b.stop] for a, b in zip(dict(op.params)["ranges"], used, strict=True))]
    followed = [
        {own: axis for own, axis in axes.items() if x.shape[own] == op.shape[axis]}  # the others are broadcast
        for x, axes in zip(operands, _shared_axes(op, operands), strict=True)
    ]
    free = {axis for axes in followed for axis in axes.values()}
    box = tuple(
        span if axis in free and len(span) <= costs.NARROW_FRACTION * size else range(size)
        for axis, (span, size) in enumerate(zip(used, op.shape, strict=True))
    )
    return box, [
        tuple(box[axes[own]] if own in axes else span for own, span in enumerate(_whole(x)))
        for x, axes in zip(operands, followed, strict=True)
    ]


def _shared_axes(op: Op, operands: list[Op]) -> list[Axes]:
    params, rank = dict(op.params), len(op.shape)
    aligned = [dict(enumerate(range(rank - len(x.shape), rank))) for x in operands]
    match op.name:
        case "matmul":
            return [{a: b for a, b in axes.items() if b != rank - 1 - i} for i, axes in enumerate(aligned)]
        case "einsum":
            *terms, output = params["terms"]
            return [{own: output.index(x) for own, x in enumerate(term) if x in output} for term in terms]
        case "sum" | "max":
            kept = [own for own in aligned[0] if own not in params["axis"]]
            return [dict(zip(kept, range(rank) if len(kept) == rank else kept, strict=True))]
        case "transpose":
            return [{own: axis for axis, own in enumerate(params["axes"])}]
        case "reshape":
            return [{a[0]: b[0] for a, b in axis_groups(operands[0].shape, op.shape) if len(a) == len(b) == 1}]
    return aligned if op.name in (*ELEMENTWISE, "broadcast") else [{} for _ in operands]
