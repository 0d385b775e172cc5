"""Decide which ops are materialized in memory. The rest are inlined into their users' expressions."""

from __future__ import annotations

import itertools
import math
from collections import Counter

from ...graph import Graph, Op
from .. import costs
from ..kernels import COMPARISONS, ELEMENTWISE, EXPENSIVE
from ..rewrites.simplify import nbytes

VIEWS = ("transpose", "split", "broadcast", "slice", "windows")
INLINE = {*ELEMENTWISE, "gather"}
PLAIN = ELEMENTWISE - EXPENSIVE - {"div", "sqrt"}


def stored_ops(graph: Graph) -> set[int]:
    """The ops that need memory, because inlining them is impossible or would repeat their work."""
    ops, updates = graph.ops, (value for _, value in graph.updates)
    users = Counter(itertools.chain(*(set(op.inputs) for op in ops), graph.results, updates))
    cheap, depth, stored = _cheaper_than_memory(ops, users), [0] * len(ops), set()
    # An op's elements are each wanted by several users, many times by one user, or inside a reduction.
    shared, repeated, reduced = ([False] * len(ops) for _ in range(3))
    usual = {*graph.results, *(value for _, value in graph.updates)}  # wanted other than where a guess fails
    for i, op in reversed(list(enumerate(ops))):
        again = shared[i] or repeated[i] or users[i] > 1
        free = op.name in (*VIEWS, "literal", "arange") or _takes_rows(ops, op)
        free |= not repeated[i] and (i in cheap or (op.name in COMPARISONS and not shared[i]))
        rare = i not in usual and op.name in (*INLINE, *VIEWS)
        free |= rare
        usual.update(() if rare else op.inputs[-1:] if op.name == "sum" else op.inputs)
        awkward = depth[i] > costs.MAX_DEPTH or (reduced[i] and op.name in EXPENSIVE)
        if not free and (op.name not in INLINE or again or awkward):
            stored.add(i)
        for position, x in enumerate(op.inputs):
            spread = math.prod(ops[x].shape) < math.prod(op.shape) and op.name in (*INLINE, "broadcast", "windows")
            by_product = op.name in ("einsum", "transform", "loop") or (op.name, position) == ("gather", 0)
            overlaps = spread and op.name == "windows" and nbytes(op) <= costs.SMALL_OVERLAP * nbytes(ops[x])
            shared[x] |= overlaps or (free and again)
            repeated[x] |= (spread and not overlaps) or by_product or (free and repeated[i])
            reduced[x] |= op.name in ("sum", "max") or (reduced[i] and i not in stored)
            depth[x] = max(depth[x], 1 if i in stored else depth[i] + 1)
        if free and op.inputs and depth[i] > costs.MAX_VIEW_DEPTH:
            stored.add(i)
            depth[op.inputs[0]] = 1
    return stored


def padded_results(graph: Graph) -> dict[int, int]:
    """Large results that get a border, each with the op that pads it. Every user reads them there."""
    padded = {}
    for i, op in enumerate(graph.ops):
        if op.name == "assemble" and len(op.inputs) == 1 and (piece := graph.ops[op.inputs[0]]).name in ELEMENTWISE:
            (ranges,) = dict(op.params)["places"]
            if max(costs.LARGE_ARRAY_BYTES, costs.PADDED_FRACTION * nbytes(op)) < nbytes(piece) and all(
                at.step == 1 for at in ranges
            ):
                padded[op.inputs[0]] = i
    return padded


def _takes_rows(ops: tuple[Op, ...], op: Op) -> bool:
    """Is this a batch of rows of a matrix? Its users may as well read them where they are."""
    table = ops[op.inputs[0]] if op.name == "gather" and len(op.inputs) == 2 else None
    return table is not None and table.name == "state" and len(table.shape) == 2


def _cheaper_than_memory(ops: tuple[Op, ...], users: Counter[int]) -> set[int]:
    """Large results that are a few plain steps from arrays which are stored anyway, as a normalization's are."""
    reads: dict[int, set[int]] = {}  # the large arrays that computing each of them again would read
    steps: Counter[int] = Counter()
    for i, op in enumerate(ops):
        if op.name in PLAIN and nbytes(op) > costs.LARGE_ARRAY_BYTES:
            large = {x for x in op.inputs if nbytes(ops[x]) > costs.LARGE_ARRAY_BYTES}
            arrays, steps[i] = set().union(*(reads.get(x, {x}) for x in large)), 1 + sum(steps[x] for x in large)
            # State may be replaced meanwhile.
            kept = all((users[x] > 1 and ops[x].name != "state") or ops[x].name == "assemble" for x in arrays)
            # Storing it reads the arrays once and writes it, which costs as two reads; then each user reads it.
            if kept and steps[i] <= costs.MAX_REPEATED and len(arrays) * users[i] <= len(arrays) + 2 + users[i]:
                reads[i] = arrays
            else:
                steps[i] = 0
    return set(reads)
