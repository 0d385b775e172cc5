"""Connects a program to the tensors of one traced function, and runs it."""

from __future__ import annotations

import itertools
import threading
import time
from typing import Any

import numpy as np

from ...autograd import GradCell, Node
from ...graph import Recording, Result
from ...primitives import Primitive
from ...signals import postponed_signals
from ...tensor import Tensor, wrap
from ...transforms.pytrees import map_leaves
from .. import costs
from ..codegen.entry_points import CUTOFF, DISPATCH, POOL, STREAMS
from ..kernels import Buffer
from ..pipeline import prepare
from . import threads
from .executable import Executable, compile_graph, machine
from .tuner import SERIAL


def _graph_is_gone(*_: Any) -> None:
    raise RuntimeError(
        "A compiled function's result has no graph behind it. Call backward() or mg.grad inside the function, or do "
        "not compile it."
    )


COMPILED = Primitive("compiled", lambda: None, _graph_is_gone)
_skews = itertools.cycle(range(0, 4096, 320))  # arrays that are walked together should not share cache sets


def _view(memory: np.ndarray, offset: int, buffer: Buffer) -> np.ndarray:
    return np.ndarray(buffer.shape, buffer.dtype, memory, offset, buffer.byte_strides)


def _plain(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


class Resident(Node):
    """A leaf whose value is in memory that compiled code updates in place, in that code's own layout.

    Reading `value` takes a copy, once, between native calls. The next one then gives the tensor a new node, so values
    still never change. While nobody reads, steps cost no copying at all.
    """

    __slots__ = ("copy", "lock", "storage", "writes")
    copy: np.ndarray | None

    def __init__(self, storage: np.ndarray, old: Node, lock: threading.RLock) -> None:
        Node.__init__(self, None, old.requires_grad)
        self.name, self.cell, self.lock = old.name, old.cell, lock  # the writing program holds the lock
        self.storage: Any = storage
        self.like, self.writes = storage, 0
        if isinstance(old, Resident):
            old.storage = None

    @property
    def value(self) -> Any:
        while self.copy is None:
            with (lock := self.lock):
                copy = None if (storage := self.storage) is None else storage.copy()
                if self.lock is lock and self.copy is None:  # or another program took over meanwhile
                    self.copy = copy
        return self.copy

    @value.setter
    def value(self, value: Any) -> None:
        self.copy = value

    def keep(self) -> Any:
        """The value in the program's own order of memory, which is the quickest to copy."""
        with self.lock:
            return self.storage.copy("K") if self.copy is None else self.copy


class Slot:
    """One tensor that the function reads without being given it."""

    __slots__ = ("buffer", "holder", "kind", "node", "position", "storage", "written")

    def __init__(self, holder: Tensor | GradCell, position: int, written: bool) -> None:
        self.holder, self.position, self.written = holder, position, written
        self.buffer: Buffer | None = None
        self.node: Any = None  # the node whose value the program can see
        self.storage: Any = None
        self.kind = _kind(self.tensor.node)

    @property
    def tensor(self) -> Any:
        return self.holder.grad if isinstance(self.holder, GradCell) else self.holder


def _kind(node: Node) -> tuple[Any, ...]:
    """What a trace relied on, besides the value."""
    return node.like.shape, node.like.dtype, node.requires_grad, node.op and node.serial


class Binding:
    def __init__(self, recording: Recording) -> None:
        self.graph, self.machine = prepare(recording), machine()
        written = {state for state, _ in recording.graph.updates}
        self.slots = [Slot(holder, at, at in written) for at, holder in recording.holders.items()]
        self.assigned = {slot.holder for slot in self.slots if slot.written}
        self.written, self.lock = [slot for slot in self.slots if slot.written], threading.RLock()
        self.carries_grads = recording.carries_grads
        self.returned, self.empty_grads = recording.returned, recording.empty_grads
        self.final_grads = recording.final_grads
        self._load(compile_graph(self.graph, *self.machine, True), recording.values)

    def _load(self, program: Executable, values: dict[int, Any]) -> None:
        self.program, self.arena, plan = program, program.new_arena(), program.plan
        self.words, self.address = self.arena.view(np.int64), self.arena.ctypes.data
        self.threads = plan.threads
        self.constants = {at: _view(self.arena, x.offset, x) for at, x in plan.placed if x.role == "constant"}
        for position, home in self.constants.items():
            home[...] = values[position]
        self.copied = [(i, _view(self.arena, x.offset, x)) for i, x in enumerate(plan.arguments) if not x.borrowed]
        self.borrowed = [(i, x.offset // 8) for i, x in enumerate(plan.arguments) if x.borrowed]
        self.results = [_view(self.arena, buffer.offset, buffer) for buffer in plan.results]
        for slot in self.slots:
            slot.buffer, slot.node, slot.storage = plan.sources.get(slot.position), None, None
        self.folded = {slot for slot in self.slots if slot.position in plan.setup_reads}
        # The folded tensors that another program may update in place, each with its count of updates when last read.
        self.folded_writes: list[tuple[Resident, int]] = []
        self.is_stale = bool(plan.setup_bytes)  # must the constant work be done again?
        self.runs, self.folds_left = 0, float(costs.FREE_FOLDS)  # the runs since it was last done

    def connect(self) -> bool:
        """Point the program at each tensor's current value. Returns False if the trace no longer applies."""
        for cell in self.empty_grads:
            if cell.grad is not None:
                return False
        for slot in self.slots:
            tensor = slot.holder
            if type(tensor) is GradCell and not isinstance(tensor := tensor.grad, Tensor):
                return False
            node = tensor.node  # type: ignore[union-attr]
            if node is not slot.node:
                if _kind(node) != slot.kind:
                    return False
                self._place(slot, slot.tensor)
        return True

    def _place(self, slot: Slot, tensor: Tensor) -> None:
        node, buffer = tensor.node, slot.buffer
        self.is_stale |= slot in self.folded
        resident = node.storage if isinstance(node, Resident) else None
        if buffer is not None and (resident is None or resident is not slot.storage):
            if buffer.role == "table":
                slot.storage = _plain(node.value)
            elif resident is not None and _suits(resident, buffer):
                slot.storage = resident
            else:
                slot.storage = _view(threads.aligned_zeros(buffer.nbytes, next(_skews)), 0, buffer)
                slot.storage[...] = node.value
            self.words[buffer.offset // 8] = slot.storage.ctypes.data
        if slot.written and resident is not slot.storage:
            tensor.node = Resident(slot.storage, node, self.lock)
        slot.node = tensor.node

    def _fold(self) -> None:
        """Do the constant work again if a tensor has a new node, or another program has updated it in place."""
        if self.is_stale or any(node.writes != writes for node, writes in self.folded_writes):
            writes = [(slot.node, slot.node.writes) for slot in self.folded if isinstance(slot.node, Resident)]
            if self.program.plan.setup_bytes:
                self.program.setup(self.address)
            self.folded_writes, self.is_stale = writes, False
            self.runs, self.folds_left = 0, min(costs.FREE_FOLDS, self.folds_left + self.runs / costs.RUNS_PER_FOLD) - 1

    def _writing(self, span: tuple[int, ...] = ()) -> int:
        """Make a native call. Other threads wait to read what it writes, and whatever was read is then out of date."""
        with self.lock:
            for slot in self.written:
                slot.node.lock = self.lock
            try:
                return self._run(span)
            finally:
                for slot in self.written:
                    slot.node.writes += 1
                    if slot.node.copy is not None and (tensor := slot.tensor).node is slot.node:
                        slot.node = tensor.node = Resident(slot.storage, slot.node, self.lock)

    def _run(self, span: tuple[int, ...] = ()) -> int:
        """Take one step, or a scan's steps from the first in `span` up to the second."""
        self.runs += 1
        if self.is_stale or self.folded_writes:
            self._fold()
        if self.threads == 1 and not span:  # one step on one thread leaves nothing to tune
            return self.program.once(self.address)
        entry, steps = (self.program.scan, span[1] - span[0]) if span else (self.program.once, 1)
        words, tuner, started = self.words, self.program.tuner, time.perf_counter()
        pool = threads.pool(self.threads) if self.threads > 1 and tuner.awake else None
        if pool is None or not pool.taken.acquire(blocking=False):
            words[CUTOFF // 8] = SERIAL
            done = entry(self.address, *span)
        else:
            try:
                words[POOL // 8], words[DISPATCH // 8], words[CUTOFF // 8] = pool.address, pool.dispatch, tuner.cutoff
                done = pool.run(entry, self.address, *span)
            finally:
                pool.taken.release()
        tuner.observe(steps, time.perf_counter() - started)
        return done

    def call(self, arrays: list[Any]) -> Any:
        if self.folds_left < 0 and self.program.plan.freezes_weights:  # other code is training them
            unfolded = compile_graph(self.graph, *self.machine, False)
            with postponed_signals(interrupt=True):  # or Ctrl-C could leave one program with the other's memory
                self._load(unfolded, self.constants)
                self.connect()
        for i, home in self.copied:
            home[...] = arrays[i]
        for i, word in self.borrowed:
            arrays[i] = _plain(arrays[i])
            self.words[word] = arrays[i].ctypes.data
        if not (self._writing() if self.written else self._run()):
            raise self.program.callouts.failure(self.words)
        if type(self.returned) is Result and not self.final_grads:
            return _tensor(self.results[0].copy(), self.returned)
        return self._deliver([*map(np.ndarray.copy, self.results)])

    def scan(self, sequences: list[np.ndarray]) -> Any:
        steps, done = len(sequences[0]), 0
        results = [np.empty((steps, *view.shape), view.dtype) for view in self.results]
        streams = [*map(_plain, sequences), *results]
        self.words[STREAMS // 8 : STREAMS // 8 + len(streams)] = [stream.ctypes.data for stream in streams]
        while done < steps:
            if done:
                self.connect()  # another thread or a signal's handler may have assigned to a tensor
            stop = min(done + self.program.tuner.next_steps, steps)
            if (done := self._writing((done, stop))) < stop:
                raise self.program.callouts.failure(self.words)
        return self._deliver(results, stacked=True)

    def _deliver(self, results: list[np.ndarray], stacked: bool = False) -> Any:
        for cell, final in self.final_grads:
            cell.grad = (
                wrap(Node(results[final][-1].copy() if stacked else results[final])) if type(final) is int else final
            )
        return map_leaves(lambda x: _tensor(results[x.position], x) if type(x) is Result else x, self.returned)


def _tensor(value: np.ndarray, result: Result) -> Tensor:
    return wrap(Node(value, result.requires_grad, COMPILED if result.requires_grad else None))


def _suits(storage: np.ndarray, buffer: Buffer) -> bool:
    return storage.strides == buffer.byte_strides and storage.base.nbytes >= buffer.nbytes + 256  # type: ignore[union-attr]
