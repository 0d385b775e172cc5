"""`jit` and `scan`: trace a function, keep its machine code, and notice when the trace no longer applies."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from ...graph import is_argument
from ...hooks.modes import current, is_observed
from ...ops.shapes import stack
from ...purity import PLAIN, PurityCheck, Reach, is_checking_purity, plain_key
from ...tensor import Tensor, as_tensor
from ...transforms.pytrees import leaves_of, map_leaves, with_leaves
from .. import costs
from ..lazy import LazyEvaluator
from ..runtime.binding import Binding
from .tracing import trace


class Compiled:
    """A function that runs as machine code. `jit` makes one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self._lock = threading.RLock()
        self._latest: dict[Any, tuple[Reach, Binding]] = {}  # by the arguments' signature
        self._misses, self._evaluator = 0, LazyEvaluator()
        self._traces: list[tuple[Any, Reach, Binding]] = []

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.function,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current.mode
        arrays: list[Any] = []
        others: list[Any] = []
        tensors: list[Tensor] = []
        signature = _describe((args, kwargs) if kwargs else args, arrays, others, tensors)
        if not ((mode.observer and is_observed()) or is_checking_purity() or (others and _is_differentiated(others))):
            with self._lock:
                signature = mode.grad, mode.precision, not kwargs, signature
                if binding := self._cached(signature):
                    self._misses = 0
                elif self._is_worth_a_trace():
                    misses, self._misses = self._misses, 0  # a function that is refused is refused every time
                    binding = self._prepare(signature, args, kwargs, others)
                    self._misses = misses
                # An argument that the function also assigns to would change in mid-call.
                if binding and (not tensors or binding.assigned.isdisjoint(tensors)):
                    return binding.call(arrays)
        args, kwargs = map_leaves(lambda x: as_tensor(x) if is_argument(x) else x, (args, kwargs))
        if self._misses <= costs.FREE_TRACES or is_checking_purity():
            return self.function(*args, **kwargs)
        with self._lock, self._evaluator.step():
            return self.function(*args, **kwargs)

    def _is_worth_a_trace(self) -> bool:
        """Exponential back-off, while a number or a shape changes at every call. Untraced calls run in Python.

        Their ops are lazy, and a pending op takes its numbers as inputs, so one program serves them all.
        """
        self._misses += 1
        is_power_of_two = self._misses.bit_count() == 1
        return self._misses <= costs.FREE_TRACES or is_power_of_two or self._misses % costs.LONGEST_WAIT == 0

    def scan(self, *sequences: Any) -> Any:
        """Call the function on row i of each sequence, for every i, in one native loop. Returns the stacked results."""
        mode = current.mode
        if len({len(sequence) for sequence in sequences}) != 1 or not len(sequences[0]):
            raise ValueError(f"scan needs sequences of one length, at least 1, not {[len(x) for x in sequences]}.")
        is_differentiated = mode.grad and any(isinstance(x, Tensor) and x.requires_grad for x in sequences)
        if is_observed() or is_checking_purity() or is_differentiated:
            return _row_by_row(self.function, list(map(as_tensor, sequences)))
        arrays = [x.numpy() if isinstance(x, Tensor) else np.asarray(x) for x in sequences]
        rows = first_rows(arrays)
        with self._lock:
            binding = self._prepare(signature_of(rows), rows, {}, [])
            return _row_by_row(self, arrays) if binding.carries_grads else binding.scan(arrays)  # .grad is in Python

    def _cached(self, signature: Any) -> Binding | None:
        latest = self._latest.get(signature)
        return latest[1] if latest and latest[0].holds() and latest[1].connect() else None

    def _prepare(self, signature: Any, args: tuple[Any, ...], kwargs: dict[str, Any], others: list[Any]) -> Binding:
        if binding := self._cached(signature):
            return binding
        for known, guards, binding in reversed(self._traces):  # as after `eval()` and `train()`
            if known == signature and not guards.changes() and binding.connect():
                break
        else:
            check = PurityCheck(self.function, *others)
            recording = trace(lambda args, kwargs: self.function(*args, **kwargs), (args, kwargs), check)
            guards, binding = check.reach, Binding(recording)
            guards.seal()
            binding.connect()
            self._traces = [*self._traces[1 - costs.MAX_TRACES :], (signature, guards, binding)]
            self._latest = {key: x for key, x in self._latest.items() if any(x[1] is y[2] for y in self._traces)}
        self._latest[signature] = guards, binding
        return binding


def first_rows(sequences: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x[0, ...] if type(x) is np.ndarray else map_leaves(itemgetter((0, ...)), x) for x in sequences])


def signature_of(rows: tuple[Any, ...]) -> Any:
    return current.mode.grad, current.mode.precision, True, _describe(rows, [], [], [])


def _describe(tree: Any, arrays: list[Any], others: list[Any], tensors: list[Tensor]) -> Any:
    """What a trace depends on in some arguments. Collects their arrays in order, and the objects to guard."""
    signature: list[Any] = []
    for x in tree:
        if isinstance(x, Tensor) and not x.node.requires_grad:
            tensors.append(x)
            x = x.node.value
        if type(x) is np.ndarray or is_argument(x):
            arrays.append(x)
            signature.append((x.shape, x.dtype))
        elif isinstance(x, PLAIN):
            signature.append(plain_key(x))
        elif isinstance(x, tuple | list | dict):
            keys, items = (tuple(x), x.values()) if isinstance(x, dict) else (type(x), x)
            signature.append((keys, _describe(items, arrays, others, tensors)))
        else:
            others.append(x)
            signature.append(id(x))
    return tuple(signature)


def _is_differentiated(others: list[Any]) -> bool:
    """Is an argument part of an autograd graph? Only eager ops can extend one."""
    return current.mode.grad and any(isinstance(x, Tensor) and (x.node.op or not x.node.cell) for x in others)


def _row_by_row(function: Callable[..., Any], sequences: list[Any]) -> Any:
    results = [function(*(x[i, ...] for x in sequences)) for i in range(len(sequences[0]))]
    columns = zip(*map(leaves_of, results), strict=True)
    return with_leaves(results[0], [stack(x) if isinstance(x[0], Tensor | np.ndarray) else x[0] for x in columns])


def jit(function: Callable[..., Any]) -> Compiled:
    """Compile `function`, which may run a forward pass, `backward` and an optimizer's update, into one native call.

    The result behaves as `function` does, to rounding, or raises `TraceError` to say why it cannot. Array arguments
    reach the function as tensors. It also has a method `scan(*sequences)`, which is `mg.scan` without tracing again.
    """
    return function if isinstance(function, Compiled) else Compiled(function)


def scan(function: Callable[..., Any], *sequences: Any) -> Any:
    """`function(xs[i], ts[i], ...)` for every i, in one native loop. Returns the results stacked along a first axis."""
    return jit(function).scan(*sequences)
