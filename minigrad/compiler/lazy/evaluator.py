"""Deciding which ops are lazy, when to compile them, and when to back off to eager mode.

Costs are counted and never timed, so the same script with the same seed always gives the same bits.
"""

from __future__ import annotations

import contextvars
import functools
import logging
import math
import threading
import warnings
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import primitives as p
from ...autograd import Node
from ...hooks.modes import Switch, current, is_observed
from ...hooks.observer import Compute, LazyBackend, TraceError
from ...signals import in_signal_handler, postponed_signals
from ...tensor import Tensor, compute, grads_of, wrap
from ...transforms.loops import loop_op
from .. import costs
from .pending import Pending, Signature, Subgraph, evaluate, evaluated_with, nodes_of
from .pending_ops import VIEWS, pending_backward, pending_op, pending_update
from .programs import UNSUPPORTED, CompiledSubgraph, roles_of

SELECTING = {p.reduce_max, p.maximum, p.minimum}  # their rules, and x - x.max(), need the inputs' exact bits

# NumPy keeps what np.errstate sets in one context variable. Asking that is ten times as quick as np.geterr().
_probe = contextvars.Context()
_probe.run(np.seterr, all="ignore")
(_error_settings,) = _probe


@dataclass(slots=True)
class BreakEven:
    """A subgraph is compiled at break-even: when the time that machine code would have saved pays for compiling."""

    saving: float  # microseconds in each run
    remaining: float  # the savings still needed; infinite if it cannot be compiled
    is_large: bool  # then keeping track of its ops costs little beside them
    runs: int = 0
    program: CompiledSubgraph | None = None


class LazyEvaluator(LazyBackend):
    """Runs the ops between two `close`s as one program, once they have recurred often enough to repay compiling.

    Until then it mostly backs off, and ops run eagerly; `awake` skips the first back-off. Results differ from eager
    ones in their last digits.
    """

    def __init__(self, awake: bool = False) -> None:
        self.estimates: dict[Hashable, BreakEven] = {}
        self.backoff, self.eager_steps = costs.MIN_BACKOFF, 0 if awake else costs.MIN_BACKOFF
        self.repeats = 1.0  # how many steps each lazy one represents, counting those of the back-off
        self.handles: list[weakref.ref[Tensor]] = []
        self.passes: list[tuple[weakref.ref[Pending], int]] = []  # pending backward passes, with their graphs' bytes
        # The step in which each op first appeared.
        self.first_seen: weakref.WeakKeyDictionary[Signature, int] = weakref.WeakKeyDictionary()
        self.steps = self.ops = self.bytes = self.misses = 0
        self.start = Node(None).serial  # older nodes do not count towards the memory limit
        self.numbers: dict[Hashable, list[Node]] = {}  # the settings of the pending updates
        self.settings: Any = None
        self.filters: Any = None
        self.strict = False

    def apply(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], compute: Compute) -> Tensor:
        starts_chain, follows, held = op is loop_op, False, 0
        for x in operands:
            if not isinstance(x, Tensor):
                continue
            if isinstance(node := x.node, Pending):
                if node.thunk or node.backing:
                    if node.thunk and not node.handles:
                        self.handles.append(weakref.ref(x))  # a gradient too must keep the bits that this op sees
                    follows = True
                    continue
                follows = follows or (node.requires_grad and not node.op)
            elif node.op:  # a pending op would keep all this eager graph alive
                return compute(op, operands, params)
            # Indexing a large array usually only picks a batch.
            is_large = node.like.size >= costs.LAZY_ELEMENTS and op is not p.gather and op is not p.take_slice
            starts_chain = starts_chain or (op is not p.detach and (node.requires_grad or is_large))
            held += node.like.nbytes if node.serial > self.start else 0
        result = pending_op(op, operands, params) if (follows or starts_chain) and self._may_be_lazy() else None
        if result is None or not (follows or self._belongs_to_step(result)):
            return compute(op, operands, params)
        result.handles = (handle := weakref.ref(tensor := wrap(result)),)
        self.handles.append(handle)
        self.ops, self.bytes = self.ops + 1, self.bytes + held
        if self.ops > costs.MAX_PENDING_OPS or self.bytes > costs.MAX_PENDING_BYTES:
            self._fall_back()
        return tensor

    def _belongs_to_step(self, node: Pending) -> bool:
        """Nothing marks the end of a plain loop. So an op that no earlier step had is left to NumPy, which may warn."""
        is_known = self.first_seen.setdefault(node.signature, self.steps) < self.steps
        return is_known or (node.requires_grad and not self.steps) or self is not _threads.evaluator

    def sample(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any]) -> Tensor:
        """A real product would wake BLAS's threads, which then spin while the compiled step wants the cores."""
        return wrap(node) if (node := pending_op(op, operands, params)) else compute(op, operands, params)

    def created(self, tensor: Tensor) -> None:
        if isinstance(tensor.node, Pending):
            self.handles.append(weakref.ref(tensor))

    def assigned(self, tensor: Tensor, node: Node, source: Tensor) -> None:
        if isinstance(node, Pending):
            self.handles.append(weakref.ref(tensor))

    def gradients(self, nodes: list[Node], seed: Tensor, keep: Container[Node]) -> dict[Node, Tensor]:
        self.passes = [x for x in self.passes if x[0]() is not None]
        if self.passes and (
            len(self.passes) > costs.MAX_PENDING_PASSES
            or sum(size for _, size in self.passes[:-1]) > costs.MAX_PENDING_BYTES
        ):
            self._run([x for ref, _ in self.passes if (whole := ref()) for x in nodes_of(whole.handles)])
            self.passes = []
        if not (self.strict or self.eager_steps) and (pending := pending_backward(nodes, seed, keep)):
            whole, found = pending
            self.passes.append((weakref.ref(whole), whole.signature.bytes))
            return found
        self._fall_back(nodes)
        with Switch("observer", None):
            return grads_of(nodes, seed, keep)

    def update(self, rule: Callable[..., Any], key: Hashable, targets: Sequence[Tensor], others: Sequence[Any]) -> bool:
        if not self._may_be_lazy():
            return False
        pending_update(rule, key, targets, others, self.numbers)
        self.handles += map(weakref.ref, targets)
        return True

    def materialize(self, node: Pending | None) -> None:
        """A read in mid-step computes every live tensor, so that none is later rounded differently."""
        if not in_signal_handler():  # a handler must not change the step, so NumPy computes its value
            with postponed_signals():
                self._run(evaluated_with(node) if node else ())

    def _may_be_lazy(self) -> bool:
        """Not during a back-off, nor if np.errstate or a warnings filter asks for errors, which only NumPy raises."""
        if _error_settings.get() is not self.settings or warnings.filters != self.filters:
            raising = [kind for action, _, kind, _, _ in warnings.filters if action == "error"]
            may_raise = not {*np.geterr().values()} <= {"warn", "ignore"}
            self.settings, self.filters = _error_settings.get(), [*warnings.filters]
            self.strict = may_raise or issubclass(RuntimeWarning, tuple(raising))
        return not (self.strict or self.eager_steps)

    def close(self) -> None:
        """End a step: give every tensor that is still in use its value, and decide whether the next one is lazy."""
        if self.eager_steps:
            self.eager_steps -= 1
            return
        estimate, self.steps = self._run(), self.steps + 1
        self.misses = 0 if estimate and estimate.program else self.misses + 1
        if not (self.misses or self.eager_steps):
            self.backoff, self.repeats = costs.MIN_BACKOFF, 1
        if self.misses >= costs.PROBE_STEPS and not (
            self.eager_steps or (estimate and estimate.is_large and estimate.remaining < np.inf)
        ):
            self._back_off()

    def _back_off(self) -> None:
        self.backoff = self.eager_steps = min(2 * self.backoff, costs.MAX_BACKOFF)
        self.misses, self.repeats = 0, 1 + self.backoff / costs.PROBE_STEPS

    def _fall_back(self, nodes: Sequence[Node] = ()) -> None:
        """Leave the rest of this step to NumPy. If that recurs, or is for a pass over `nodes`, the next ones too."""
        if not self.eager_steps:
            _run_with_numpy(self._take_pending(nodes))
            self.misses, self.eager_steps = self.misses + 1, 1
            if nodes or self.misses >= costs.PROBE_STEPS:
                self._back_off()
        if current.mode.observer is self:
            current.mode.observer = None

    def _take_pending(self, more: Sequence[Node]) -> Subgraph:
        nodes = [*nodes_of(self.handles), *more]
        self.handles, self.numbers, self.ops, self.bytes, self.start = [], {}, 0, 0, Node(None).serial
        outputs: dict[Pending, None] = {}
        for node in nodes:
            if not isinstance(node, Pending) or not node.thunk:
                continue
            if node.replaces:
                outputs[node] = None
            elif not isinstance(node.like, tuple) and node not in outputs:
                thunk: Any = node.thunk
                while thunk and thunk[0].op in VIEWS:
                    thunk = source.thunk if isinstance(source := thunk[2][0], Pending) else None
                if thunk and thunk[0].op in SELECTING and any(x.requires_grad for x in thunk[2]):
                    nodes += thunk[2]
                if node.result is None:
                    outputs[node] = None
                else:  # it has been read, so later ops must take these bits
                    node.lock, node.thunk = threading.RLock(), None
        return Subgraph(list(outputs), recompute=True)

    def _run(self, more: Sequence[Node] = ()) -> BreakEven | None:
        """Give their values to all tensors in use, and to `more`."""
        if not (outputs := (graph := self._take_pending(more)).outputs):
            return None
        key = (current.mode.precision, *graph.key, *(roles := roles_of(graph)))
        estimate = self.estimates.get(key) or self._new_estimate(key, graph, roles)
        if estimate.program is None and estimate.saving > 0:
            estimate.remaining, estimate.runs = estimate.remaining - estimate.saving * self.repeats, estimate.runs + 1
            if estimate.remaining < 0 and (estimate.runs >= costs.MIN_LAZY_RUNS or self.repeats == np.inf):
                self._compile(estimate, graph, roles)
        (estimate.program.run if estimate.program else _run_with_numpy)(graph)
        if [x for x in outputs if x.result is not None and not x.like.ndim and not math.isfinite(x.result)]:
            self._back_off()  # NumPy warns of a NaN only where it computes at once
        return estimate

    def _new_estimate(self, key: Hashable, graph: Subgraph, roles: list[int]) -> BreakEven:
        if len(self.estimates) >= costs.MAX_ESTIMATES:
            self.estimates = {known: x for known, x in self.estimates.items() if x.program}
        saving, ops = sum(x[0].saving for _, x in graph.steps) - costs.ENTER_US, sum(x[0].ops for _, x in graph.steps)
        remaining = np.inf if UNSUPPORTED in roles else costs.COMPILE_US + costs.COMPILE_OP_US * ops
        return self.estimates.setdefault(
            key, BreakEven(saving, remaining, is_large=saving > costs.LARGE_SAVING_US * len(graph.steps + graph.leaves))
        )

    def _compile(self, estimate: BreakEven, graph: Subgraph, roles: list[int]) -> None:
        if len(compiled := [key for key, x in self.estimates.items() if x.program]) >= costs.MAX_LAZY_PROGRAMS:
            del self.estimates[compiled[0]]
        try:
            estimate.program = CompiledSubgraph(graph, roles)
        except Exception as error:  # nobody asked for machine code, and NumPy gives the same
            estimate.remaining, level = np.inf, logging.INFO if isinstance(error, TraceError) else logging.WARNING
            logging.getLogger(__name__).log(level, "Pending ops failed to compile, so NumPy runs them.", exc_info=True)

    @contextmanager
    def step(self, repeats: float = 1) -> Iterator[None]:
        """Evaluate a block lazily. It counts as `repeats` runs towards break-even. Infinity compiles it at once."""
        if is_observed() or not _threads.evaluator:
            yield
            return
        if repeats > 1:
            self.eager_steps, self.repeats = 0, repeats
        with Switch("observer", None if self.eager_steps else self):
            yield
            self.close()


def _run_with_numpy(graph: Subgraph) -> None:
    evaluate(graph)
    for node in graph.outputs:
        node.lock, node.replaces, node.thunk = threading.RLock(), None, None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.evaluator: LazyEvaluator | None = LazyEvaluator()  # None under `eagerly`
        self.owners: dict[int, weakref.ref[Any]] = {}


_threads = _PerThread()


def end_step(owner: Any, parameters: Iterable[Tensor] = ()) -> None:
    """Say that one step of a training loop is over, as optimizers do. From then on, this thread's ops may be lazy.

    The first step of a new `owner` starts the counting afresh, so that a run does not depend on those before it.
    If its `parameters` are large, the next step is lazy at once, since keeping track of its ops costs little.
    """
    threads, evaluator, observer = _threads, _threads.evaluator, current.mode.observer
    if evaluator is None or (observer is not None and observer is not evaluator):
        return
    if id(owner) not in threads.owners:
        evaluator._fall_back()
        evaluator = threads.evaluator = LazyEvaluator()
        if sum(x.size for x in parameters) >= costs.LARGE_MODEL_WEIGHTS:
            evaluator.eager_steps = min(evaluator.eager_steps, 1)  # the step that ends here
        threads.owners[id(owner)] = weakref.ref(owner, functools.partial(_owner_freed, vars(threads), id(owner)))
    evaluator.close()
    current.mode.observer = None if evaluator.eager_steps else evaluator


def _owner_freed(thread: dict[str, Any], key: int, _: Any) -> None:
    """When the last optimizer is freed, drop the programs, which hold weights, and back off."""
    del thread["owners"][key]
    if (evaluator := thread["evaluator"]) and not thread["owners"]:
        evaluator.estimates, evaluator.eager_steps = {}, costs.MIN_BACKOFF


@contextmanager
def eagerly() -> Iterator[None]:
    """Inside this block no op is lazy: NumPy computes each at its own line."""
    evaluator, observer = _threads.evaluator, current.mode.observer
    try:
        _threads.evaluator = None
        with Switch("observer", observer if is_observed() else None):
            yield
    finally:
        _threads.evaluator = evaluator
