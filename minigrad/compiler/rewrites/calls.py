"""Find the ops that the compiler has no code for. Machine code will call their NumPy functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...graph import SOURCES, Graph, Op, refuse
from ...primitives import PRIMITIVES
from ..kernels import COMPARISONS, ELEMENTWISE, has_arithmetic

GENERATED = ELEMENTWISE | {
    *("sum", "max", "argmax", "matmul", "einsum", "gather", "scatter", "scatter_add"),
    *("reshape", "transpose", "broadcast", "slice", "unslice", "windows", "fold", "concat"),
}


class Callee(NamedTuple):
    function: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...]


def split_off_calls(graph: Graph) -> tuple[Graph, list[Callee]]:
    """Each such op becomes a "call" that names its callee by number, so the graph is plain data that can be stored."""
    callees: dict[Callee, int] = {}

    def rewrite(graph: Graph) -> Graph:
        return graph._replace(ops=tuple(rewritten(op, graph.ops) for op in graph.ops))

    def rewritten(op: Op, ops: tuple[Op, ...]) -> Op:
        if op.dtype.itemsize > 8:
            refuse(f"there is no machine code for {op.dtype}", "Convert to float32 or float64")
        if op.name == "loop":
            return op._replace(params=tuple((key, rewrite(x) if key == "body" else x) for key, x in op.params))
        if op.name in (*SOURCES, "item") or _has_code(op.name, {op.dtype, *(ops[i].dtype for i in op.inputs)}):
            return op
        callee = Callee(**dict(op.params)) if op.name == "call" else Callee(PRIMITIVES[op.name].function, op.params)
        return op._replace(name="call", params=(("callee", callees.setdefault(callee, len(callees))),))

    return rewrite(graph), list(callees)


def _has_code(name: str, dtypes: set[np.dtype]) -> bool:
    if name not in GENERATED or not all(map(has_arithmetic, dtypes)):
        return False
    # NumPy refuses an integer's negative power, and no dtype holds both a uint64 and a signed integer to compare them.
    integers = all(dtype.kind != "f" for dtype in dtypes)
    return not (integers and (name == "pow" or (name in COMPARISONS and np.result_type(*dtypes).kind == "f")))
