"""Common subexpression elimination for sums, as in `f(x) - f(x).max()`.

Each kernel chooses the order of its terms, so two kernels could round the same sum differently. The simplifier merges
equal ops too, but it sees no values, and so cannot tell that the two calls of `f` use equal constants.
"""

from __future__ import annotations

from typing import Any

from ...graph import Graph
from ..kernels import SUMS


def merge_repeated_sums(graph: Graph, values: dict[int, Any]) -> Graph:
    """Only sums are merged, so that a rate which happens to equal another number needs no new machine code."""
    seen: dict[Any, int] = {}
    first: list[int] = []  # for each op, the earliest one with the same value
    for i, op in enumerate(graph.ops):
        if op.name == "constant":
            key: Any = op, values[i].tobytes()
        else:
            is_unique = op.name in ("argument", "state", "call", "loop")
            key = i if is_unique else op._replace(inputs=tuple(first[x] for x in op.inputs))
        first.append(seen.setdefault(key, i))

    def merged(i: int) -> int:
        return first[i] if graph.ops[i].name in SUMS else i

    ops = tuple(op._replace(inputs=tuple(map(merged, op.inputs))) for op in graph.ops)
    return Graph(ops, tuple(map(merged, graph.results)), tuple((state, merged(i)) for state, i in graph.updates))
