"""In-place updates: `assign`, `+=`, `t[i] = v` and `.data`. Each points the tensor at a new node."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from .. import primitives as p
from ..autograd import Node
from ..hooks.aliases import alias, origin_of, refuse_alias_update
from ..hooks.modes import current, no_grad, refuse_detaching
from ..hooks.observer import LazyBackend, Observer
from ..tensor import NUMBERS, Tensor, apply, as_tensor, wrap
from .indexing import getitem, is_mask

_ARRAYS = (np.ndarray, np.generic)


def detach(x: Any) -> Tensor:
    """The same values with no graph behind them."""
    return alias(apply(p.detach, (x,)), x)


class Data(Tensor):
    """The result of `t.data`: a detached tensor that forwards assignments to `t`."""

    __slots__ = ("_owner",)

    def __init__(self, owner: Tensor) -> None:
        self.node, self.origin = owner.detach().node, None
        self._owner = weakref.ref(owner) if owner.node.op else lambda: owner  # `loss.data` must not hold the graph
        if isinstance(observer := current.mode.observer, LazyBackend):
            observer.created(self)

    @property
    def owner(self) -> Tensor:
        return wrap(self.node) if (owner := self._owner()) is None else owner


def assign(x: Any, values: Any) -> Tensor:
    """Take new values, keeping the shape and dtype, as `tensor[...] = values` does. Returns the tensor."""
    return assign_checked(x, values, current.mode.grad)


def in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The method for an augmented assignment, such as `+=`.

    Python runs `t[i] += v` as `row = t[i]; row += v; t[i] = row`, and the middle step cannot know that the last will
    follow. So it does what NumPy does: it changes `t` if `row` is a slice, and nothing if `row` is a single element.
    """

    def method(x: Tensor, other: Any) -> Tensor:
        base, tracking = origin_of(x), current.mode.grad
        if base is None or x.origin.key is None:
            return assign_checked(x, operation(_up_to_date(x), other), tracking)
        _, key, data = x.origin
        if not x.ndim and ... not in key:
            return _validated(x, operation(x, other), tracking)
        whole = base if data is None else Data(base) if (kept := data()) is None else kept
        source = _validated(x, operation(_up_to_date(whole)[key], other), tracking)  # `base` may have changed since
        whole[key] = source
        return store(x, source, tracking and data is None)

    return method


def _up_to_date(x: Tensor) -> Tensor:
    """Refresh a stored `.data`, whose owner may have been assigned to since."""
    return Data(x.owner) if isinstance(x, Data) else x


def assign_checked(x: Tensor, values: Any, tracking: bool) -> Tensor:
    """Assign to `x`. With `tracking`, gradients flow back to `values`."""
    if isinstance(x, Data):
        x.node = assign_checked(x.owner, values, tracking=False).detach().node
        return x
    refuse_alias_update(x)
    return store(x, _validated(x, values, tracking), tracking)


def _validated(x: Tensor, values: Any, tracking: bool) -> Tensor:
    """`values` in the shape and dtype of `x`. Raises if `x` may not take them."""
    if tracking and x.requires_grad and x.is_leaf:
        raise RuntimeError("A leaf that needs a gradient cannot change in place. Do it under `with mg.no_grad():`.")
    if not (tracking or x.is_leaf):
        raise RuntimeError(
            "Changing a computed tensor through .data or under no_grad() would cut its graph. Use t.detach() to "
            "cut it, or t + (new - t).detach() to pass the gradient straight through."
        )
    source = as_tensor(values)
    if not tracking:
        refuse_detaching(source.node)
    if source.dtype != x.dtype:
        if source.dtype.kind == "f" != x.dtype.kind:
            raise TypeError(f"A tensor of {x.dtype} cannot hold {source.dtype}. Convert one with .astype().")
        source = source.astype(x.dtype)
    if source.shape != x.shape:
        source = apply(p.broadcast, (source,), {"shape": x.shape})
    return source


def store(x: Tensor, source: Tensor, tracking: bool) -> Tensor:
    """The last part of `assign_checked`, for an assignment that has already been checked."""
    if tracking and source.requires_grad:
        x._move(source.copy().node, source)
    else:
        x._become_leaf(source, x.requires_grad and x.is_leaf)
    return x


def setitem(x: Any, index: Any, values: Any) -> None:
    if type(values) in NUMBERS:
        values = np.array(values, x.dtype)  # refuses a NaN, or a number out of range, for integers
    values = as_tensor(values)
    if isinstance(x, Data) or not current.mode.grad:
        refuse_detaching(values.node)
    if values.requires_grad and x.dtype.kind != "f" and current.mode.grad:
        raise TypeError(f"A tensor of {x.dtype} would drop these values' graph. Make it with dtype=float.")
    values = values.astype(x.dtype, copy=False)
    if index is ... and values.ndim <= x.ndim:
        x.assign(values)
        return
    if is_mask(index) and values.size == 1 and index.shape == x.shape[: index.ndim]:
        mask = index.reshape(index.shape + (1,) * (x.ndim - index.ndim))
        x.assign(apply(p.where, (mask, values.reshape(()), _up_to_date(x))))
        return
    positions = getitem(Tensor(np.arange(x.size).reshape(x.shape)), index)
    if values.ndim > positions.ndim and math.prod(values.shape[: values.ndim - positions.ndim]) == 1:
        values = values.reshape(values.shape[values.ndim - positions.ndim :])
    values = apply(p.broadcast, (values,), {"shape": positions.shape}).reshape(positions.size)
    if positions.size:
        # With repeated indices the last write wins. 0 marks an element that is not written.
        order = np.arange(1, positions.size + 1)
        last_write = apply(p.scatter, (order, positions.reshape(-1)), {"shape": (x.size,)}).reshape(x.shape)
        x.assign(apply(p.where, (last_write > 0, values[last_write - 1], _up_to_date(x))))


def update(rule: Callable[..., Sequence[Any]], targets: Sequence[Tensor], *others: Any, key: Hashable = None) -> None:
    """Assign `rule(*targets, *others)` to the targets, one result each, with no graph. This is how optimizers step.

    Outside a trace the rule gets plain arrays, as derivative rules do. So write it with operators and NumPy's
    functions, and change nothing in place.

    A `key` lets the rule be evaluated lazily and compiled. It promises that the rule is pure, and is the same function
    whenever the key is equal. `others` must then be tensors, or `SimpleNamespace`s of floats.
    """
    observer = current.mode.observer
    if key is not None and isinstance(observer, LazyBackend):
        is_plain = not [x for x in targets if x.node.op or x.origin or type(x) is Data]
        if is_plain and observer.update(rule, key, targets, others):
            return
    if isinstance(observer, Observer):
        with no_grad():
            results = [as_tensor(result).detach() for result in rule(*targets, *others)]
    else:
        results = [*rule(*[x.node.value if isinstance(x, Tensor) else x for x in (*targets, *others)])]
    if len(results) != len(targets):
        raise ValueError(f"The rule gave {len(results)} results for {len(targets)} targets. Return one for each.")
    for target, value in zip(targets, results, strict=True):
        old = target.node
        fits = isinstance(value, _ARRAYS) and value.shape == old.like.shape and value.dtype == old.like.dtype
        if fits and not (old.op or target.origin or type(target) is Data):  # all that `assign_checked` would check
            node = target.node = Node(value, old.requires_grad)
            node.name, node.cell = old.name, old.cell
        else:
            assign_checked(target, value, tracking=False)
