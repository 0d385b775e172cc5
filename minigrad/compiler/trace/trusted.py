"""Machine code for a model's predictions, although the user's code runs between the calls."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ... import primitives as p
from ...hooks.modes import Switch, current, is_observed
from ...hooks.observer import Compute, Hooks
from ...purity import MaybeImpure, Reach, is_checking_purity
from ...signals import postponed_signals
from ...tensor import Tensor
from ...transforms.loops import loop_op
from ...transforms.pytrees import leaves_of
from .. import costs
from ..lazy.evaluator import LazyEvaluator, _threads
from ..lazy.pending_ops import VIEWS
from .outlines import ModelCheck
from .tracing import trial_run

if TYPE_CHECKING:
    from ..runtime.binding import Binding

Function = Callable[..., Any]
Mode = Callable[[Any], AbstractContextManager[Any]]


class _Estimate(Hooks):
    """Counts the work of an eager call, and from that what machine code would save. Times are in microseconds."""

    def __init__(self) -> None:
        self.saving, self.compiling, self.lazy = 0.0, costs.TRACE_US, 0.0  # the last is a lazy call's overhead
        self.calls, self.most_at_once, self.is_refused = 1, 1, False

    def apply(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], compute: Compute) -> Tensor:
        result, ops, steps = compute(op, operands, params), 1, 1
        if op is loop_op:
            ops, steps = len(params["body"].instructions), params["length"]
            elements = sum(x.size for x in params["body"].samples[:1])
            self.lazy += costs.LAZY_LOOP_US
        elif op is p.matmul or op is p.einsum:  # NumPy packs both operands at every call
            elements = (costs.EINSUM_PASSES if op is p.einsum else 1) * sum(x.size for x in (*operands, result))
        else:
            elements = 0 if op in VIEWS else getattr(result.node.like, "size", 0)
        self.saving += ops * steps * (costs.EAGER_OP_US + costs.EAGER_ELEMENT_US * elements)
        self.compiling += ops * costs.TRACE_OP_US
        self.lazy += ops * costs.LAZY_OP_US
        return result


@dataclass(eq=False)
class Trace:
    binding: Binding
    check: ModelCheck  # its guards are on the model in the mode in which it runs
    outline: tuple[Any, ...] | None  # None if none of the user's code ran
    unswitched: Reach | None = None  # guards on the model as its user leaves it


class TrustedTraces:
    """Machine code for calls of a model under `no_grad`, if they change nothing. Weights are read at each call.

    A call that runs only our own code depends on the model's attributes, their classes and the functions that those
    name, so guards see every change. Any of the user's code runs again, watched, to give an outline.
    A `key` must tell the arguments' shapes and dtypes. Nothing here refers to the model, which may own this object.
    """

    def __init__(self) -> None:
        self._traces: dict[Hashable, Trace] = {}
        self._estimates: dict[Hashable, _Estimate] = {}
        self._lock, self._awake, self.evaluator = threading.RLock(), LazyEvaluator(awake=True), LazyEvaluator()

    def is_allowed(self) -> bool:
        """Not where ops are observed, or where NumPy was asked for, by `eagerly` or to raise its errors."""
        return bool(_threads.evaluator) and self._awake._may_be_lazy() and not (is_observed() or is_checking_purity())

    def run(self, key: Hashable, model: Any, arrays: list[Any], mode: Mode) -> Any:
        """The outputs, or None if any Python must run."""
        with self._lock:
            try:
                return (trace := self.find_trusted(key, model, mode)) and trace.binding.call(arrays)
            except IndexError:  # a layer explains a bad index better
                return None

    def find_trusted(self, key: Hashable, model: Any, mode: Mode) -> Trace | None:
        """A trace that needs no Python, not even to put the model in the trace's mode, as `mode(model)` does."""
        trace = self._traces.get(key := (key, current.mode.precision))
        if trace is None or trace.outline or not self.is_allowed():
            return None
        if trace.unswitched is None or not trace.unswitched.holds():
            (guards := Reach(lambda *_: None)).add_contents(model)
            with mode(model):
                trace.unswitched = trace.check.sealed(guards) if trace.check.reach.holds() else None
        if trace.unswitched and trace.binding.connect():
            return trace
        del self._traces[key]
        return None

    def find(self, key: Hashable, function: Function, args: tuple[Any, ...]) -> Trace | None:
        """The trace that stands for `function(*args)`, and for calls like it until more of the user's code runs."""
        if (trace := self._traces.get(key := (key, current.mode.precision))) is None:
            return None
        if trace.check.reach.holds() and trace.binding.connect():
            if trace.outline is None:
                return trace
            with suppress(MaybeImpure, Exception), postponed_signals():
                if trace.outline == trace.check.outline(function, args):
                    return trace
        del self._traces[key]
        return None

    def call(self, key: Hashable, model: Any, function: Function, args: tuple[Any, ...], calls: int) -> Any:
        """`function(*args)` in Python, as the first of so many `calls`. Once those and past ones pay, it is compiled.

        With 0 it never is. Costs are counted and never timed, so the same script always gives the same bits.
        """
        if (estimate := self._estimates.get(known := (key, current.mode.precision))) is None:
            if len(self._estimates) >= costs.MAX_ESTIMATES:
                self._estimates.clear()
            with Switch("observer", estimate := _Estimate()):
                outputs = function(*args)
            self._estimates[known], estimate.most_at_once = estimate, calls or 1
            return outputs
        estimate.most_at_once = max(estimate.most_at_once, calls)
        if estimate.is_refused:
            with self.evaluator.step(calls):
                return function(*args)
        pays = estimate.saving * (estimate.calls + calls) > costs.PAID_FRACTION * estimate.compiling
        if not (calls and pays) or known in self._traces:
            estimate.calls += 1
            with Switch("observer", None):
                return function(*args)
        estimate.calls = 0  # after a change to the model, a new trace must be paid for too
        if not self.add(key, model, function, args):
            check = ModelCheck(model, trusted_only=False)
            with postponed_signals():
                outputs = check.run(trial_run, function, args)  # a real call, which is kept if it did anything else
            is_pure = check.is_pure() and all(x.node is node for x, node in check.reach.tensors.items())
            budget = estimate.most_at_once * min(estimate.saving, estimate.lazy)
            if not is_pure or check.reach.has_custom_ops or not self._add(key, check, function, args, budget):
                estimate.is_refused, self.evaluator.eager_steps, self.evaluator.repeats = True, 0, math.inf
                return outputs
        with suppress(IndexError):
            return self._traces[known].binding.call([x.numpy() for x in leaves_of(args)])
        return function(*args)

    def add(self, key: Hashable, model: Any, function: Function, args: tuple[Any, ...]) -> bool:
        """Trace and compile at once, if `function(*args)` runs none of the user's code. Returns whether it did."""
        return self._add(key, ModelCheck(model, trusted_only=True), function, args, 0)

    def _add(self, key: Hashable, check: ModelCheck, function: Function, args: tuple[Any, ...], budget: float) -> bool:
        """An outline, if one is needed, may take `budget` microseconds."""
        # Nobody asked for machine code, so any fault is left for the plain call to report.
        with suppress(MaybeImpure, Exception), postponed_signals(), Switch("grad", False):
            from ..runtime.binding import Binding  # a short program never loads the compiler

            recording, outline = check.record(function, args), None
            if check.user_calls:
                outline = check.outline(function, args)
                cost = costs.OUTLINE_US + costs.OUTLINE_OP_US * len(outline[0].ops)
                if cost > budget or outline != check.outline(function, args):
                    return False
            check.sealed(check.reach)
            trace = Trace(Binding(recording), check, outline)
            if not trace.binding.connect():  # before another thread can find it and run it
                return False
            kept = [*self._traces.items()][1 - costs.MAX_TRACES :]
            while kept[1:] and sum(x.binding.arena.nbytes for _, x in kept) > costs.KEPT_ARENA_BYTES:
                del kept[0]
            self._traces = dict([*kept, ((key, current.mode.precision), trace)])
            return True
        return False
