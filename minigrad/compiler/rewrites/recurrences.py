"""Move work out of loops, and drop the parts of them that nothing needs.

A loop's derivative is a second loop, which computes the first one's body again and adds a little to each weight's
gradient at every step. Here it reads the expensive values from the first loop instead, and the many small products
become one large one after the loop.

Afterwards a loop's body is a graph like a step's. Its "state" is the carries, its "argument" ops are the rows, and its
"constant" ops are the same at every step. The ops "last" and "stacked" pick one of its updates or results.
"""

from __future__ import annotations

import math
import string
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...graph import SOURCES, Graph, Op
from .. import costs
from ..kernels import ELEMENTWISE, EXPENSIVE, SUMS
from .narrow import ALWAYS_RUN

# It is quicker to compute these again than to store and load them.
CHEAP = {*SOURCES, "reshape", "transpose", "broadcast", "slice", "windows", *ELEMENTWISE} - EXPENSIVE - {"div", "sqrt"}
Params = tuple[tuple[str, Any], ...]


@dataclass(eq=False, repr=False)
class Vertex:
    """An op that can be changed in place."""

    name: str
    inputs: tuple[Vertex, ...]
    params: Params
    shape: tuple[int, ...]
    dtype: np.dtype
    given: Vertex | None = None  # for a source in a body: its value, outside the loop
    picks: Vertex | None = None  # in a body: a carry's next value, or what "last" or "stacked" stands for
    body: list[Vertex] = field(default_factory=list)

    def key(self, inputs: tuple[Vertex | None, ...]) -> tuple[Any, ...]:
        return self.name, inputs, self.params, self.shape, self.dtype, self.given, self.picks

    def become(self, other: Vertex) -> None:
        vars(self).update(vars(other))


def optimize_loops(graph: Graph) -> Graph:
    """The new graph has the same sources, in the same order."""
    if all(op.name != "loop" for op in graph.ops):
        return graph
    editor = LoopEditor()
    vertices = editor.read(graph, [])
    results, updates = [vertices[i] for i in graph.results], [(vertices[a], vertices[b]) for a, b in graph.updates]
    may_fail = [x for x in vertices if x.name in ALWAYS_RUN]
    roots = [*results, *(value for _, value in updates), *may_fail]
    for loop in editor.loops:
        editor.reuse_earlier_values(loop)
    editor.sink_sums(_needed(roots))
    _compute_rows_inside(_needed(roots))
    return _write(vertices, results, updates, _needed(roots))[0]


def _needed(roots: list[Vertex]) -> Counter[Vertex]:
    """The vertices that the roots need, each with its number of uses."""
    uses, waiting = Counter[Vertex](), list(roots)
    while waiting:
        uses[vertex := waiting.pop()] += 1
        if uses[vertex] == 1:
            waiting += filter(None, (*vertex.inputs, vertex.given, vertex.picks))
    return uses


def _length(loop: Vertex) -> int:
    return dict(loop.params)["length"]


def _bytes(vertex: Vertex) -> int:
    return math.prod(vertex.shape) * vertex.dtype.itemsize


def _fits(loop: Vertex, vertex: Vertex) -> bool:
    return _length(loop) * _bytes(vertex) <= costs.STACKED_BYTES


def _compute_rows_inside(uses: Counter[Vertex]) -> None:
    """A large product that only a loop reads is formed a step at a time, so that it never leaves the cache."""

    def source(name: str, given: Vertex) -> Vertex:
        return Vertex(name, (), (), given.shape[name == "argument" :], given.dtype, given)

    def one_step(whole: Vertex) -> Vertex | None:
        if uses[whole] > 1 or whole.name not in ("einsum", *ELEMENTWISE) or len(whole.shape) < 3:
            return None
        rows, *others = whole.inputs
        if any(len(x.shape) >= len(whole.shape) or _bytes(x) > costs.PACK_BYTES for x in others):
            return None
        first, params = one_step(rows) if rows.shape == whole.shape else None, whole.params
        if whole.name == "einsum":
            left, right, output = dict(params)["terms"]
            by_step = left[0] == output[0] and left[0] not in right and whole.shape[1] >= costs.STEP_ROWS
            first, params = source("argument", rows) if by_step else None, (("terms", (left[1:], right, output[1:])),)
        constants = [source("constant", x) for x in others]
        return first and Vertex(whole.name, (first, *constants), params, whole.shape[1:], whole.dtype)

    for row in uses:
        is_large = row.name == "argument" and row.given and _bytes(row.given) > costs.HOISTED_BYTES
        if is_large and row.given and (inside := one_step(row.given)):
            row.become(inside)


class LoopEditor:
    def __init__(self) -> None:
        self.known: dict[Any, Vertex] = {}
        self.loops: list[Vertex] = []

    def make(self, name: str, inputs: Any, shape: Any, dtype: np.dtype, picks: Any = None, /, **params: Any) -> Vertex:
        vertex = Vertex(name, tuple(inputs), tuple(params.items()), tuple(shape), dtype, picks=picks)
        return self.known.setdefault(vertex.key(vertex.inputs), vertex)

    def read(self, graph: Graph, given: list[tuple[str, Vertex]]) -> list[Vertex]:
        """A vertex for each op, the same one for equal ops. A body's sources are told their kinds and values."""
        vertices: list[Vertex] = []
        sources, outputs = iter(given), {}
        shared: dict[tuple[str, Vertex], Vertex] = {}
        for op in graph.ops:
            vertex = Vertex(op.name, tuple(vertices[i] for i in op.inputs), op.params, op.shape, op.dtype)
            if op.name in SOURCES and given:
                vertex.name, vertex.given = key = next(sources)
                vertex = vertex if vertex.name == "state" else shared.setdefault(key, vertex)
            elif op.name == "loop":
                outputs[vertex] = self.read_loop(vertex)
            elif op.name == "item":
                vertex = outputs[vertex.inputs[0]][dict(op.params)["index"]]
            elif op.name not in (*SOURCES, "call"):
                vertex = self.known.setdefault(vertex.key(vertex.inputs), vertex)
            vertices.append(vertex)
        return vertices

    def read_loop(self, loop: Vertex) -> list[Vertex]:
        """Returns its last carries and its stacked outputs."""
        params = dict(loop.params)
        graph, count, rows = params.pop("body"), params.pop("carries"), params.pop("rows")
        kinds = ["state"] * count + ["argument"] * rows + ["constant"] * len(loop.inputs)
        body = self.read(graph, list(zip(kinds, loop.inputs, strict=False)))
        loop.inputs, loop.params, loop.body = (), tuple(params.items()), list(dict.fromkeys(body))
        self.loops.append(loop)
        carries, results = [x for x in loop.body if x.name == "state"], [body[i] for i in graph.results]
        for carry, following in zip(carries, results, strict=False):
            carry.picks = following
        lasts = [self.make("last", [loop], carry.shape, carry.dtype, carry) for carry in carries]
        return lasts + [self.stacked(loop, x) for x in results[count:]]

    def stacked(self, loop: Vertex, vertex: Vertex) -> Vertex:
        """A body's value at every step, as one array outside the loop."""
        shape = (_length(loop), *vertex.shape)
        if vertex.given and vertex.name == "argument":
            return vertex.given
        if vertex.given and vertex.name != "state":
            return self.make("broadcast", [vertex.given], shape, vertex.dtype)
        if vertex.name == "transpose":
            axes = (0, *(axis + 1 for axis in dict(vertex.params)["axes"]))
            return self.make("transpose", [self.stacked(loop, vertex.inputs[0])], shape, vertex.dtype, axes=axes)
        return self.make("stacked", [loop], shape, vertex.dtype, vertex)

    def reuse_earlier_values(self, loop: Vertex) -> None:
        """Replace each value that an earlier loop also computed by a read of that loop's stacked values."""
        rows = {x: x.given for x in loop.body if x.name == "argument" and x.given and x.given.name == "stacked"}
        for earlier in dict.fromkeys(given.inputs[0] for given in rows.values()):
            theirs = {x.key(x.inputs): x for x in earlier.body if x.name != "loop"}
            twins = {x: given.picks for x, given in rows.items() if given.inputs[0] is earlier}
            for vertex in loop.body:
                if vertex not in twins:
                    twin = twins[vertex] = theirs.get(vertex.key(tuple(map(twins.get, vertex.inputs))))
                    if twin and vertex.name not in CHEAP and _fits(loop, twin):
                        vertex.become(Vertex("argument", (), (), twin.shape, twin.dtype, self.stacked(earlier, twin)))
                    elif vertex.name in SUMS:
                        twins[vertex] = None  # it may round differently here, so its users must be computed again too

    def sink_sums(self, uses: Counter[Vertex]) -> None:
        """A carry that only adds up products or sums is replaced by one product or sum over all the steps."""
        for last in [x for x in uses if x.name == "last"]:
            (loop,), carry = last.inputs, last.picks
            assert carry and carry.picks and carry.given
            addends = [x for x in carry.picks.inputs if x is not carry]
            only_adds = carry.picks.name == "add" and len(addends) == 1 and (uses[carry], uses[carry.picks]) == (2, 1)
            if only_adds and (total := self.total(loop, addends[0], carry)):
                last.become(Vertex("add", (carry.given, total), (), last.shape, last.dtype))

    def total(self, loop: Vertex, addend: Vertex, like: Vertex) -> Vertex | None:
        """The sum of a body's value over all the steps, if it can be formed outside the loop."""
        name, params, inputs = addend.name, dict(addend.params), addend.inputs
        if (addend.shape, addend.dtype) != (like.shape, like.dtype) or addend.dtype.kind != "f":
            return None
        if name in ("add", "sub", "neg", "transpose", "reshape", "unslice"):
            totals = [self.total(loop, x, addend if name in ELEMENTWISE else x) for x in inputs]
            return self.make(name, totals, addend.shape, addend.dtype, **params) if all(totals) else None
        if name == "matmul" and len(addend.shape) == 2:
            name, params = "einsum", {"terms": ("mk", "kn", "mn")}
        if name == "einsum":
            left, right, output = params["terms"]
            step = min(set(string.ascii_letters) - set(left + right))
            params = {"terms": (step + left, step + right, output)}
        elif name == "sum":
            params = {"axis": (0, *(axis + 1 for axis in params["axis"]))}
        elif name != "scatter_add" or len(inputs) != 2:
            return None
        if not all(_fits(loop, x) for x in inputs):
            return None
        return self.make(name, [self.stacked(loop, x) for x in inputs], addend.shape, addend.dtype, **params)


def _write(
    vertices: list[Vertex], results: list[Vertex], updates: list[tuple[Vertex, Vertex]], needed: Counter[Vertex]
) -> tuple[Graph, list[Vertex]]:
    """Returns the graph of the needed vertices, and what its sources are given."""
    ops: list[Op] = []
    positions: dict[Vertex, int] = {}
    given: list[Vertex] = []
    picked: dict[Vertex, dict[str, list[Any]]] = {}

    def position(vertex: Vertex) -> int:
        if vertex not in positions:
            inputs, params = list(vertex.inputs), vertex.params
            if vertex.name == "loop":
                stacks = [x.picks for x in needed if x.name == "stacked" and x.inputs == (vertex,) and x.picks]
                carries = [x for x in vertex.body if x.name == "state" and x in needed]
                body, inputs = _write(vertex.body, stacks, [(x, x.picks or x) for x in carries], needed)
                picked[vertex], params = {"stacked": stacks, "last": carries}, (*params, ("body", body))
            numbers = tuple(map(position, inputs))
            if vertex.name in ("stacked", "last"):
                params = (("index", picked[inputs[0]][vertex.name].index(vertex.picks)),)
            given.extend(filter(None, [vertex.given]))
            positions[vertex] = len(ops)
            ops.append(Op(vertex.name, numbers, params, vertex.shape, vertex.dtype))
        return positions[vertex]

    for vertex in filter(needed.__contains__, vertices):
        position(vertex)
    pairs = tuple((position(state), position(value)) for state, value in updates)
    outputs = tuple(map(position, results))
    return Graph(tuple(ops), outputs, pairs), given
