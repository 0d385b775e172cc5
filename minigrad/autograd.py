"""The graph of values, and the backward pass over it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import Any

import numpy as np

from . import arrays
from . import primitives as p
from .modes import Scope, check_finite, current

_next_serial = itertools.count().__next__
NO_PARAMS: dict[str, Any] = {}


class GradCell:
    """Where a tensor's `.grad` lives. It outlasts assignments, which replace the tensor's node."""

    __slots__ = ("grad", "serial")

    def __init__(self, serial: int) -> None:
        self.grad: Any = None
        self.serial = serial  # of its first node, so that a trace can tell its own cells from older ones


class Node:
    """One value, and the op that made it. The value never changes, so a graph stays true whatever is assigned later.

    Nodes are numbered as they are made, so an op's inputs always have smaller numbers than its result.
    """

    __slots__ = ("cell", "inputs", "name", "op", "params", "requires_grad", "scope", "serial", "value")

    def __init__(
        self,
        value: Any,  # an array, a NumPy scalar, or a Python number that was an operand
        requires_grad: bool = False,
        op: p.Primitive | None = None,
        inputs: tuple[Node, ...] = (),
        params: dict[str, Any] = NO_PARAMS,
        scope: Scope | None = None,
    ) -> None:
        self.value = value
        self.requires_grad = requires_grad
        self.op = op
        self.inputs = inputs
        self.params = params
        self.scope = scope
        self.serial = _next_serial()
        self.name: str | None = None
        self.cell: GradCell | None = None


class Derived(Node):
    """A constant made from named constants, such as `x.T`. It remembers how for a few steps, for drawings' sake."""

    __slots__ = ("origin",)
    origin: tuple[p.Primitive, tuple[Node, ...], dict[str, Any], Scope | None, int]


def constant_node(value: Any, op: p.Primitive, inputs: tuple[Node, ...], params: Any, scope: Scope | None) -> Node:
    steps = 0
    for source in inputs:
        if isinstance(source, Derived) or source.name:
            steps = max(steps, 1 + source.origin[-1] if isinstance(source, Derived) else 1)
    if not 0 < steps <= 8 or op is p.detach:
        return Node(value)
    node = Derived(value)
    node.origin = op, inputs, params, scope, steps
    return node


def ancestors(*roots: Node) -> list[Node]:
    """The roots and every node that they were made from, inputs first."""
    found, stack = set(roots), list(roots)
    while stack:
        for source in stack.pop().inputs:
            if source not in found:
                found.add(source)
                stack.append(source)
    return sorted(found, key=lambda node: node.serial)


def backpropagate(
    root: Node, seed: Any, lift: Callable[[Node], Any] | None = None, oldest: int = 0
) -> Iterator[tuple[Node, Any]]:
    """Yield each node that `root` depends on with its gradient, newest first, down to the serial number `oldest`.

    This is the chain rule. By the time a node's turn comes, all its users have added their share to its gradient. The
    rules run on plain arrays, unless `lift` turns nodes into tensors.
    """
    origins = current.mode.origins
    gradients = {root: seed}
    selected: dict[Node, Any] = {}  # for a node under a `where`: which of its elements reach the root at all
    waiting = [(-root.serial, root)]
    while waiting:
        node = heappop(waiting)[1]
        gradient = gradients.pop(node)
        yield node, gradient
        op, inputs, params = node.op, node.inputs, node.params
        if op is None:
            continue
        if not inputs:
            raise RuntimeError(
                "A compiled function's result has no graph behind it. Call backward() or mg.grad inside the function, "
                "or .detach() the result if it is meant as a constant."
            )
        given = [gradient, lift(node) if lift else node.value]
        for source in inputs:
            given.append(lift(source) if lift else source.value)
        masks = None
        if op is p.where or node in selected:
            operands = given[2:]
            masks = _selected_inputs(node, selected.pop(node, None), given[1], operands)
            given[2:] = operands  # their unselected NaNs may have been cleared
        for position, source in enumerate(inputs):
            if not source.requires_grad or source.serial < oldest:
                continue
            rule = op.rules[position]
            share = rule(*given, **params) if params else rule(*given)
            mask = masks[position] if masks else None
            if mask is not None:
                share = p.where(mask, share, 0)
            if origins is not None:
                line = origins.get(node.serial, "a line outside detect_anomaly()")
                values = [x.node.value if isinstance(x, p.Operand) else x for x in (share, gradient)]  # type: ignore[attr-defined]
                check_finite(values[0], values[1:], f"The gradient of {op.name}", line)
            value = source.value
            if share.shape != value.shape:
                if mask is not None:
                    mask = _unbroadcast(p.broadcast(mask, shape=share.shape), value.shape) > 0
                share = _unbroadcast(share, value.shape)
            if share.dtype != value.dtype:
                share = p.cast(share, dtype=value.dtype)
            if source in gradients:
                gradients[source] = gradients[source] + share
                earlier = selected.pop(source, None)
                mask = None if mask is None or earlier is None else mask | earlier
            else:
                gradients[source] = share
                heappush(waiting, (-source.serial, source))
            if mask is not None:
                selected[source] = mask


def _unbroadcast(gradient: Any, shape: tuple[int, ...]) -> Any:
    """An element that broadcasting used many times gets the sum of its copies' gradients."""
    added = gradient.ndim - len(shape)
    if gradient.shape[added:] == shape:
        if type(gradient) is np.ndarray and added == len(shape) == 1 and gradient.dtype.kind == "f":  # as for a bias
            return arrays.column_sums(gradient)
        return p.reduce_sum(gradient, axis=tuple(range(added)), keepdims=False) if added else gradient
    stretched = [added + i for i, size in enumerate(shape) if size == 1]
    gradient = p.reduce_sum(gradient, axis=(*range(added), *stretched), keepdims=True)
    return p.reshape(gradient, shape=shape) if added else gradient


def _selected_inputs(node: Node, mask: Any, out: Any, operands: list[Any]) -> list[Any] | None:
    """Carry `where`'s choice back through one op: which elements of each input feed a selected output?

    The others must get a gradient of exactly zero, even if their slope is NaN. A zero that was merely computed is
    different: times an infinite slope it is honestly undefined.
    """
    op = node.op
    assert op is not None
    if op is p.where:
        condition = operands[0]
        return [None, condition, ~condition] if mask is None else [None, condition & mask, ~condition & mask]
    if op.kind == "elementwise" or op is p.squared_error:
        return [mask] * len(operands)
    if op.kind == "opaque":
        return None
    weights = p.broadcast(p.cast(mask, dtype=out.dtype), shape=out.shape)
    if op.kind == "along_axis":
        params = {"keepdims": True, **node.params}
        totals = p.reduce_sum(weights, axis=params["axis"], keepdims=True) if params["keepdims"] else weights
        return [p.reduce_sum.rules[0](totals, out, *operands, **params) > 0]
    if op not in (p.matmul, p.einsum, p.linear):
        wanted = enumerate(node.inputs)
        return [op.rules[i](weights, out, *operands, **node.params) > 0 if x.requires_grad else None for i, x in wanted]
    ones = [p.broadcast(out.dtype.type(1), shape=operand.shape) for operand in operands]
    masks = [op.rules[i](weights, out, *ones, **node.params) > 0 for i in (0, 1)]
    for i in 0, 1:  # each factor is the other's slope, so its unselected NaNs must go too
        operands[i] = p.where(_unbroadcast(masks[i], operands[i].shape) > 0, operands[i], 0)
    return [*masks, mask]


def unshared(gradient: Any, buffers: set[int]) -> np.ndarray:
    """`gradient` in memory of its own. `add` hands one array to both its inputs, for example."""
    owner = gradient if gradient.base is None else gradient.base
    if id(owner) in buffers or getattr(owner, "size", None) != gradient.size:
        return np.array(gradient)
    buffers.add(id(owner))
    return gradient
