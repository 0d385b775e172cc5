"""How a constant, such as `x.T`, was made from named inputs. Only drawings and formulas need this."""

from __future__ import annotations

from typing import Any

from .. import primitives as p
from ..autograd import Node

MAX_STEPS = 8  # without a limit, a long loop over constants would keep every value alive


class KnownConstant(Node):
    """A constant with the op that made it."""

    call: tuple[p.Primitive, tuple[Node, ...], dict[str, Any], Any]
    steps: int  # from the furthest named input


def constant_node(value: Any, op: p.Primitive, inputs: tuple[Node, ...], params: dict[str, Any], scope: Any) -> Node:
    """The node for a result that needs no gradient."""
    steps = 0
    for source in inputs:
        if isinstance(source, KnownConstant) or source.name:
            steps = max(steps, 1 + source.steps if isinstance(source, KnownConstant) else 1)
    if op is p.detach or not 0 < steps <= MAX_STEPS:
        return Node(value)
    node = KnownConstant(value)
    node.call, node.steps = (op, inputs, params, scope), steps
    return node
