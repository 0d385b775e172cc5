"""Nodes whose values are computed only when they are needed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...autograd import NO_PARAMS, Node, _serials
from ...hooks.lineage import KnownConstant
from ...hooks.modes import Switch, current
from ...hooks.observer import LazyBackend
from .. import costs


@dataclass(eq=False, slots=True, weakref_slot=True)
class Signature:
    """An op with its settings and its operands' shapes. They are interned, so they compare by identity."""

    like: Any  # zeros in the result's shape and dtype, which take no memory; None if there are several results
    saving: float = 0  # microseconds that machine code would save
    ops: float = 1  # how many ops the compiler gets for it
    bytes: int = 0  # for a backward pass, of all the values in its graph
    op: Any = None  # the primitive, if it is just one
    function: Any = None  # that with its settings, unless they hold a loop's body, which refers to its layers
    numbers: tuple[tuple[int, Any], ...] = ()  # the operands that are run-time numbers, each with its `like`
    parts: Sequence[tuple[Signature, Callable[..., Any]]] = ()  # how to take each of several results
    layout: Sequence[Any] = ()  # for each further argument of an update, the names of its settings; None for a tensor
    kind: Hashable = field(init=False)

    def __post_init__(self) -> None:
        self.kind = None if self.like is None else kind_of(self.like)


def kind_of(like: Any) -> Hashable:
    """Stands for a result's shape and dtype, or those of several, and is quicker to hash and compare."""
    return tuple(map(kind_of, like)) if isinstance(like, tuple) else _token(like.shape, like.dtype)


_token = functools.lru_cache(maxsize=costs.MAX_SIGNATURES)(lambda shape, dtype: object())


Thunk = tuple[Signature, Callable[..., Any], tuple[Node, ...]]  # a delayed call, on the nodes' arrays or tensors


class Pending(Node):
    """Reading `value` gives what an ordinary node would have held, from any thread and at any time."""

    __slots__ = ("__weakref__", "backing", "handles", "lock", "replaces", "result", "saved", "signature", "thunk")

    def __init__(
        self,
        thunk: Thunk,
        requires_grad: bool = False,
        op: Any = None,
        inputs: tuple[Node, ...] = (),
        params: dict[str, Any] = NO_PARAMS,
        scope: Any = None,
    ) -> None:
        self.signature = signature = thunk[0]
        self.thunk: Thunk | None = thunk  # None once it is evaluated
        self.result: Any = None
        self.backing: Any = None  # a node that has the value in a program's memory, which the next step overwrites
        self.saved: Any = None  # after that step, the node that has the program's copy of it
        self.lock: Any = None  # held while a program computes or moves the value
        self.handles: Sequence[Any] = ()  # weak references to the tensors for its result, or for its several results
        self.replaces: Node | None = None  # for the result of an update, the tensor's earlier node
        self.like, self.requires_grad, self.serial = signature.like, requires_grad, next(_serials)
        self.op, self.inputs, self.params = op, inputs, params
        self.scope, self.name, self.cell = scope, None, None

    @property
    def value(self) -> Any:
        if self.result is None and self.thunk and isinstance(backend := current.mode.observer, LazyBackend):
            backend.materialize(self)
        if self.result is None and self.thunk:
            evaluate(Subgraph(evaluated_with(self)))
        while self.result is None:
            with (lock := self.lock):
                source = self.backing or self.saved
            value = source and source.value
            if self.lock is lock and source is (self.backing or self.saved) and self.result is None:
                self.result = value  # or else a program has moved it meanwhile
                break
        return self.result


class PendingConstant(Pending, KnownConstant):
    """A pending node that drawings can follow back to named inputs."""


class Subgraph:
    """All that must be computed for some `outputs`. Equal `key`s mean the same computation on other values.

    With `recompute`, values that were only kept for a graph are computed again, so the key is the same without them.
    """

    def __init__(self, outputs: list[Pending], recompute: bool = False) -> None:
        steps: list[tuple[Any, Thunk]] = []
        leaves: list[Any] = []
        key: list[Any] = [len(outputs)]
        self.outputs, self.steps, self.leaves, self.key = outputs, steps, leaves, key
        found: list[Node] = [*outputs]
        places: dict[Node, int] = {}
        for node in found:  # breadth first, so the list grows
            if node in places:
                key.append(places[node])
                continue
            places[node] = len(key)
            if isinstance(node, Pending) and (thunk := node.thunk) and (recompute or node.result is None):
                steps.append((node, thunk))
                key.append(thunk[0])
                found += thunk[2]
            else:
                leaves.append(node)
                key.append(None)

    def in_order(self) -> list[tuple[Pending, Thunk]]:
        return sorted(self.steps, key=lambda step: step[0].serial)


def nodes_of(handles: Sequence[Any]) -> list[Any]:
    return [tensor.node for handle in handles if (tensor := handle()) is not None]


def evaluated_with(node: Pending) -> list[Pending]:
    """`node`, and the tensors that are computed on the way. A gradient brings only the others of its backward pass."""
    steps = [x for x, _ in Subgraph([node]).steps if node.signature.ops or x.like is None]
    return [node, *[x for step in steps for x in nodes_of(step.handles) if isinstance(x, Pending)]]


def evaluate(graph: Subgraph) -> None:
    """Compute with NumPy. A value on the way is kept only if eager code would still hold it, in an output's graph."""
    values, steps = {leaf: leaf.value for leaf in graph.leaves}, graph.in_order()
    last_user = {source: node for node, thunk in steps for source in thunk[2]}
    kept: set[Node] = set(graph.outputs)
    for node, _ in reversed(steps):
        kept.update(node.inputs if node in kept else ())
    with Switch("observer", None), np.errstate(all="ignore"):
        for node, (_, function, sources) in steps:
            values[node] = function(*[values[x] for x in sources]) if node.result is None else node.result
            if node in kept and node.thunk and node.result is None:
                node.result = values[node]
            for source in sources:
                if last_user[source] is node:
                    values.pop(source, None)
