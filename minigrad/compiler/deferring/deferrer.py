"""The observer that makes ops wait, and its rules for when that pays.

Costs are counted and never timed, so the same script with the same seed always gives the same bits.
"""

from __future__ import annotations

import contextvars
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import primitives as p
from ...autograd import Node
from ...hooks.modes import Switch, current, is_watched
from ...hooks.observer import Compute, Observer
from ...signals import postponed_signals
from ...tensor import Tensor, go_back, wrap
from ...transforms.loops import Bundle, loop_op
from .pending import Pending, Work, evaluate
from .programs import UNFIT, Replay, roles_of
from .waiting_ops import NODE, defer_backward, defer_op, defer_update

# Microseconds: to compile a program, and for each of its ops; and to enter one.
TO_COMPILE, TO_COMPILE_AN_OP, TO_ENTER = 50_000, 500, 60
LARGE = 16_384  # elements, from which an op waits even if no weight is behind it
FIRST_NAP, LONGEST_NAP, LOOK = 8, 1024, 4  # steps without deferring, and the steps that it then looks at
MOST_OPS, MOST_BYTES = 6000, 1 << 28  # that may wait, and be held for them, with no step ending
MOST_PROGRAMS, MOST_ACCOUNTS, FEWEST_RUNS = 16, 256, 2

# NumPy keeps what np.errstate sets in one context variable. Asking that is ten times as quick as np.geterr().
_probe = contextvars.Context()
_probe.run(np.seterr, all="ignore")
(_error_settings,) = _probe


@dataclass(slots=True)
class Account:
    """What one computation has cost in NumPy. It is compiled once that would have paid for the compiling."""

    saving: float
    debt: float
    runs: int = 0
    replay: Replay | None = None


class Deferrer(Observer):
    """Runs the ops between two `close`s as one program, once they have recurred often enough to repay compiling.

    Until then it mostly sleeps, and ops run at once as usual. Results differ from eager ones in their last digits.
    """

    watches = False

    def __init__(self, awake: bool = False) -> None:
        self.accounts: dict[Hashable, Account] = {}
        self.nap, self.asleep_for, self.misses = FIRST_NAP, 0 if awake else FIRST_NAP, 0
        self.weight = 1.0  # how many steps each one that it looks at stands for
        self.handles: list[weakref.ref[Tensor]] = []
        self.ops = self.bytes = 0
        self.settings: Any = None
        self.strict = False

    # The observer's hooks

    def apply(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], compute: Compute) -> Tensor:
        waits, held = op is loop_op, 0
        for x in operands:
            if isinstance(x, Tensor):
                node = x.node
                if node.requires_grad or (isinstance(node, Pending) and (node.recipe or node.backing)):
                    waits = True
                elif node.like.size >= LARGE and op is not p.gather and op is not p.take_slice:  # those pick a batch
                    waits, held = True, held + node.like.size * node.like.dtype.itemsize
        result = defer_op(op, operands, params) if waits and self._may_defer() else None
        if result is None:
            return compute(op, operands, params)
        self.handles.append(weakref.ref(tensor := wrap(result)))
        self.ops, self.bytes = self.ops + 1, self.bytes + held
        if self.ops > MOST_OPS or self.bytes > MOST_BYTES:
            self._give_up()
        return tensor

    def created(self, tensor: Tensor) -> None:
        if isinstance(tensor.node, Pending):
            self.handles.append(weakref.ref(tensor))

    def assigned(self, tensor: Tensor, node: Node, source: Tensor) -> None:
        if isinstance(node, Pending):
            self.handles.append(weakref.ref(tensor))

    def gradients(self, nodes: list[Node], seed: Tensor, keep: Container[Node]) -> dict[Node, Tensor]:
        if self._may_defer() and (found := defer_backward(nodes, seed, keep)) is not None:
            return found
        self._give_up(nodes)
        with Switch("observer", None):
            return go_back(nodes, seed, keep)

    def update(self, rule: Callable[..., Any], key: Hashable, targets: Sequence[Tensor], others: Sequence[Any]) -> bool:
        if not self._may_defer():
            return False
        defer_update(rule, key, targets, others)
        self.handles += map(weakref.ref, targets)
        return True

    @postponed_signals()
    def compute(self, node: Pending) -> None:
        """Python wants a value in mid-step. What waits stays as it is, so looking changes no step's program."""
        node.looked_at, work = node.replaces is None, Work([node])
        wholes = [x for x, _ in work.in_order() if x.like is None]  # one gradient costs as much as all of them
        for whole in wholes:
            self._run(Work([whole]), settle=False)
            work = Work([node])
        if work.steps:
            self._run(work, settle=False)
        if node.op is None and node.replaces is None:
            node.settling, node.recipe = threading.RLock(), None

    def _may_defer(self) -> bool:
        """Only NumPy can raise where np.errstate or a filter of warnings asks it to."""
        if (settings := (_error_settings.get(), *warnings.filters[:1])) != self.settings:
            raising = [kind for action, _, kind, _, _ in warnings.filters if action == "error"]
            self.strict = issubclass(RuntimeWarning, tuple(raising)) or not {*np.geterr().values()} <= {
                "warn",
                "ignore",
            }
            self.settings = settings
        return not (self.strict or self.asleep_for)

    # Running what waits

    def close(self) -> None:
        """End a step: give every tensor that is still in use its value, and decide whether to defer the next one."""
        if self.asleep_for:
            self.asleep_for -= 1
            return
        work = self._take_work()
        outputs, nodes = work.outputs, len(work.places)
        account = self._run(work, settle=True) if outputs else None
        self.misses = 0 if account and account.replay else self.misses + 1
        if not self.misses:
            self.nap, self.weight = FIRST_NAP, 1
        # Looking costs little beside large ops. And NumPy warns of a NaN only where it computes at once.
        is_cheap = account is not None and account.saving > 20 * NODE * nodes and account.debt < np.inf
        is_finite = all(x.result is None or x.like.ndim or np.isfinite(x.result) for x in outputs)
        if (self.misses >= LOOK and not is_cheap) or not is_finite:
            self._sleep()

    def _sleep(self) -> None:
        self.nap = self.asleep_for = min(2 * self.nap, LONGEST_NAP)
        self.misses, self.weight = 0, 1 + self.nap / LOOK

    def _give_up(self, nodes: Sequence[Node] = ()) -> None:
        """Leave the rest of this step to NumPy. If that recurs, or is for a pass over `nodes`, the next ones too."""
        if not self.asleep_for:
            _settle_with_numpy(self._take_work(nodes))
            self.misses, self.asleep_for = self.misses + 1, 1
            if nodes or self.misses >= LOOK:
                self._sleep()
        if current.mode.observer is self:
            current.mode.observer = None

    def _take_work(self, more: Sequence[Node] = ()) -> Work:
        nodes = [tensor.node for handle in self.handles if (tensor := handle()) is not None]
        self.handles, self.ops, self.bytes = [], 0, 0
        waiting = [x for x in (*nodes, *more) if isinstance(x, Pending) and x.recipe and not isinstance(x.like, tuple)]
        return Work(list(dict.fromkeys(waiting)), afresh=True)

    def _run(self, work: Work, settle: bool) -> Account:
        roles, updates = roles_of(work)
        key = (*work.key, *roles, *(updates.items() if settle else ()))
        if (account := self.accounts.get(key)) is None:
            account = self._open_account(key, work, fit=UNFIT not in roles and type(work.outputs[0].like) is not Bundle)
        if account.replay is None and account.saving > 0:
            account.debt, account.runs = account.debt - account.saving * self.weight, account.runs + 1
            if account.debt < 0 and (account.runs >= FEWEST_RUNS or self.weight == np.inf):
                self._compile(account, work, roles, updates if settle else {})
        if account.replay:
            account.replay.run(work, settle)
        else:
            _settle_with_numpy(work) if settle else evaluate(work)
        return account

    def _open_account(self, key: Hashable, work: Work, fit: bool) -> Account:
        if len(self.accounts) >= MOST_ACCOUNTS:
            self.accounts = {known: x for known, x in self.accounts.items() if x.replay}
        saving, ops = sum(x[0].saving for _, x in work.steps), sum(x[0].ops for _, x in work.steps)
        self.accounts[key] = Account(saving - TO_ENTER, TO_COMPILE + TO_COMPILE_AN_OP * ops if fit else np.inf)
        return self.accounts[key]

    def _compile(self, account: Account, work: Work, roles: list[int], updates: dict[int, int]) -> None:
        if len(compiled := [key for key, x in self.accounts.items() if x.replay]) >= MOST_PROGRAMS:
            del self.accounts[compiled[0]]
        try:
            account.replay = Replay(work, roles, updates)
        except Exception:  # nobody asked for machine code, and NumPy gives the same
            account.debt = np.inf

    @contextmanager
    def step(self, repeats: float = 1) -> Iterator[None]:
        """Defer the ops of a block, which stands for this many like it. Infinity compiles it at once."""
        if is_watched() or not _threads.deferrer:
            yield
            return
        if repeats > 1:
            self.asleep_for, self.weight = 0, repeats
        with Switch("observer", None if self.asleep_for else self):
            yield
            self.close()


def _settle_with_numpy(work: Work) -> None:
    evaluate(work)
    for node in work.outputs:
        node.settling, node.replaces, node.recipe = threading.RLock(), None, None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.deferrer: Deferrer | None = Deferrer()  # None under `eagerly`
        self.owners: dict[int, weakref.ref[Any]] = {}


_threads = _PerThread()


def end_step(owner: Any) -> None:
    """Say that one step of a training loop is over, as optimizers do. From then on, this thread's ops may be deferred.

    The first step of a new `owner` starts the counting afresh, so that a run does not depend on those before it.
    """
    mode, threads = current.mode, _threads
    deferrer, observer = threads.deferrer, mode.observer
    if deferrer is None or (observer is not None and observer is not deferrer):
        return
    if id(owner) not in threads.owners:
        deferrer._give_up()
        deferrer = threads.deferrer = Deferrer()
        threads.owners[id(owner)] = weakref.ref(owner, functools.partial(_forget, vars(threads), id(owner)))
    deferrer.close()
    mode.observer = None if deferrer.asleep_for else deferrer


def _forget(thread: dict[str, Any], key: int, _: Any) -> None:
    """With the last optimizer go the programs, which hold weights, and the deferring."""
    del thread["owners"][key]
    if (deferrer := thread["deferrer"]) and not thread["owners"]:
        deferrer.accounts, deferrer.asleep_for = {}, FIRST_NAP


@contextmanager
def eagerly() -> Iterator[None]:
    """Inside this block no op is deferred: NumPy computes each at its own line."""
    deferrer, observer = _threads.deferrer, current.mode.observer
    try:
        _threads.deferrer = None
        with Switch("observer", observer if is_watched() else None):
            yield
    finally:
        _threads.deferrer = deferrer
