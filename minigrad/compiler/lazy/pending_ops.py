"""Pending nodes for an op, for a whole backward pass, and for an optimizer's update.

The last two are each one node with several results. Their rules are ours and have no effects, so they need not run
until the numbers are wanted, and never again once there is machine code.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Container, Hashable, Sequence
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from ... import primitives as p
from ...abstract_eval import sketch
from ...autograd import Node, backpropagate
from ...graph import typed_number
from ...hooks import step_for
from ...hooks.lineage import KnownConstant, constant_node
from ...hooks.modes import Switch, current
from ...tensor import Tensor, wrap
from ...transforms.bodies import Body
from ...transforms.loops import Bundle, item, loop_op
from .. import costs
from .pending import Pending, PendingConstant, Signature, kind_of

VIEWS = {p.reshape, p.transpose, p.broadcast, p.take_slice, p.detach, p.windows, item}
INDEXED = {p.gather, p.scatter_add, p.scatter}
_cache: dict[Hashable, Signature | None] = {}


def _intern(key: Hashable, signature: Signature | None) -> Any:
    if len(_cache) > costs.MAX_SIGNATURES:
        _cache.clear()
    return _cache.setdefault(key, signature)


def _zeros_like(value: Any) -> Any:
    if isinstance(value, Bundle):
        return Bundle(map(_zeros_like, value))
    return np.broadcast_to(value.dtype.type(0), value.shape)


def _can_be_lazy(op: p.Primitive, params: dict[str, Any], in_loop: bool = False) -> bool:
    """Is it built in, and can it fail only for its shapes? Indices are checked at once, but not inside a loop."""
    if op is loop_op:
        return all(_can_be_lazy(x.op, x.params, in_loop=True) for x in params["body"].instructions)
    return op is item or (p.PRIMITIVES.get(op.name) is op and op.kind != "opaque" and not (in_loop and op in INDEXED))


def _hashable(params: dict[str, Any]) -> Hashable:
    if "body" not in params or type(body := params["body"]) is not Body:
        return tuple(params.items())
    steps = tuple([(x.op, x.inputs, _hashable(x.params)) for x in body.instructions])
    return _hashable(params | {"body": (steps, repr(body.numbers), tuple(body.results))})


def pending_op(op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any]) -> Pending | None:
    """The node that `compute` would make, without its value. None if the op must run now."""
    inputs, wanted = [], False
    key: list[Any] = [op, _hashable(params)] if op is loop_op else [op, *params.items()]
    for x in operands:
        if isinstance(x, Tensor):
            node = x.node  # unless it is pending, read its value now, or a compiled function may overwrite it
            key.append(node.signature.kind if isinstance(node, Pending) else kind_of(node.value))
            if node.requires_grad:
                wanted = True
        else:
            node = Node(x)
            key.append(type(x))
        inputs.append(node)
    try:
        if (signature := _cache.get(whole_key := tuple(key))) is None:
            whole_key = (whole_key, repr([x for x in operands if not isinstance(x, Tensor)]))
            signature = _cache[whole_key] if whole_key in _cache else _new_signature(op, operands, params, whole_key)
            if signature is None:
                return None
    except TypeError:  # a setting that cannot be a key
        return None
    if op in INDEXED:  # a bad index must raise at this line
        indexed = inputs[0].like
        is_wide = op is p.gather and indexed.ndim >= len(inputs)  # then one column will do for the check
        op.function(indexed[..., :1] if is_wide else indexed, *[x.value for x in inputs[1:]], **params)
    for position, like in signature.numbers:
        inputs[position].like = like
    mode, sources = current.mode, tuple(inputs)
    thunk = signature, signature.function or functools.partial(op, **params), sources
    if wanted and mode.grad and op.rules:
        return Pending(thunk, True, op, sources, params, mode.scope)
    lineage = constant_node(None, op, sources, params, mode.scope) if mode.grad and not wanted else None
    if not isinstance(lineage, KnownConstant):
        return Pending(thunk)
    derived = PendingConstant(thunk)
    derived.call, derived.steps = lineage.call, lineage.steps
    return derived


def _new_signature(op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], key: Any) -> Signature | None:
    """Runs the op on zeros to see what comes out. `key` is a pair: the signature, and its Python numbers' values."""
    if not _can_be_lazy(op, params):
        return _intern(key, None)
    likes = [x.node.like if isinstance(x, Tensor) else x for x in operands]
    sizes = [x.size for x in operands if isinstance(x, Tensor)]
    try:
        with np.errstate(all="ignore"), Switch("observer", None):
            like = _zeros_like(sketch(op, sizes).function(*likes, **params))
    except Exception:  # the real run will say what is wrong
        return None
    if op is p.power and like.dtype.kind != "f":  # which raises for a negative exponent
        return _intern(key, None)
    elements = 0 if op in VIEWS else like.size + sum(sizes)
    call = costs.NUMPY_CALL_US + (costs.NUMPY_EINSUM_US if op is p.einsum else 0)
    signature = Signature(like, call + costs.NUMPY_ELEMENT_US * elements - costs.PENDING_NODE_US, op=op)
    if op is not loop_op:
        signature.function = functools.partial(op, **params)
    else:
        signature.ops = len(params["body"].instructions)
        row = max((x.size for x in params["body"].samples), default=0)
        signature.saving += signature.ops * params["length"] * (costs.LOOP_OP_US + 3 * costs.NUMPY_ELEMENT_US * row)
    numbers = {i: typed_number(x, operands, like.dtype) for i, x in enumerate(operands) if not isinstance(x, Tensor)}
    if any(x.dtype.kind != "f" for x in numbers.values()):  # whether a whole number fits depends on its value
        return _intern(key, signature)
    signature.numbers = tuple(numbers.items())
    return _intern(key[0], signature)


def _parts(likes: Sequence[Any]) -> list[tuple[Signature, Any]]:
    return [(Signature(_zeros_like(x), -costs.PENDING_NODE_US, 0), itemgetter(i)) for i, x in enumerate(likes)]


def pending_backward(
    nodes: list[Node], seed: Tensor, keep: Container[Node]
) -> tuple[Pending, dict[Node, Tensor]] | None:
    """The pass, and what `grads_of` would return. None unless all the graph's ops are `Pending`."""
    places = dict(zip(nodes, itertools.count()))
    key: list[Any] = [pending_backward, nodes[-1].like.shape]
    kept = []
    for node in nodes:
        if node.op is None:
            key.append(None if node is not nodes[-1] else node.like.dtype)
        elif isinstance(node, Pending):
            key.append(node.signature)
            for source in node.inputs:
                key.append(places.setdefault(source, len(places)))
        else:
            return None
        if node in keep:
            kept.append(node)
            key.append("kept")
    if (signature := _cache.get(whole_key := tuple(key))) is None:
        signatures = [node.signature for node in nodes if node.op]  # type: ignore[attr-defined]
        saving, ops = sum(x.saving + costs.PENDING_NODE_US for x in signatures), sum(x.ops for x in signatures)
        likes = [x for node in places for x in (node.like if type(node.like) is Bundle else [node.like])]
        size, parts = sum(getattr(x, "nbytes", 0) for x in likes), _parts([node.like for node in kept])
        signature = Signature(None, costs.BACKWARD_OPS * saving, costs.BACKWARD_OPS * ops, size, parts=parts)
        signature = _intern(whole_key, signature)

    def backward(seed: Any, *values: Any) -> tuple[Any, ...]:
        with Switch("observer", None):
            step = step_for(nodes)
        steps = backpropagate(nodes, seed, dict(zip(places, values, strict=True)).__getitem__, step)
        found = {node: x if isinstance(x, Tensor) else np.array(x, order="C") for node, x in steps if node in keep}
        return tuple([found[node] for node in kept])

    whole = Pending((signature, backward, (seed.node, *places)))
    found = {x: wrap(Pending((part, take, (whole,)))) for x, (part, take) in zip(kept, signature.parts, strict=True)}
    whole.handles = [*map(weakref.ref, found.values())]
    return whole, found


def pending_update(rule: Any, key: Hashable, targets: Sequence[Tensor], others: Sequence[Any], numbers: dict) -> None:
    """Move the targets to nodes for what `rule` would give. A step's updates share the nodes in `numbers`."""
    sources: list[Node] = []
    whole_key = [getattr(rule, "__code__", None), key, len(targets)]
    for x in (*targets, *others):
        if isinstance(x, Tensor):
            sources.append(node := x.node)
            whole_key.append(node.signature.kind if isinstance(node, Pending) else kind_of(node.value))
            continue
        settings, dtype = vars(x), sources[0].like.dtype
        names = tuple(settings)
        if (nodes := numbers.get(which := (dtype, names, *map(id, settings.values())))) is None:
            nodes = numbers[which] = [*map(Node, settings.values())]  # they hold references, so no id is reused
            zero = dtype.type(0)
            for node in nodes:
                node.like = zero
        sources += nodes
        whole_key.append(names)
    if (signature := _cache.get(tuple(whole_key))) is None:
        likes, passes = [x.node.like for x in targets], 2.5 * len(targets)
        saving = passes * (costs.NUMPY_CALL_US + 2 * costs.NUMPY_ELEMENT_US * likes[0].size) - costs.PENDING_NODE_US
        layout = [None if isinstance(x, Tensor) else tuple(vars(x)) for x in others]
        signature = _intern(tuple(whole_key), Signature(None, saving, 1.5 * passes, parts=_parts(likes), layout=layout))
    whole = (Pending((signature, functools.partial(_update, rule, signature), tuple(sources))),)
    for target, old, (part, take) in zip(targets, sources, signature.parts):  # noqa: B905
        node = Pending((part, take, whole), old.requires_grad)
        node.replaces, node.name, node.cell = old, old.name, old.cell
        target.node = node


def _update(rule: Any, signature: Signature, *values: Any) -> tuple[Any, ...]:
    given = iter(values[(count := len(signature.parts)) :])
    rest = [
        next(given) if x is None else SimpleNamespace(**dict(zip(x, given, strict=False))) for x in signature.layout
    ]
    results = zip(rule(*values[:count], *rest), signature.parts, strict=True)
    return tuple([x.astype(part.like.dtype, copy=False) for x, (part, _) in results])
