"""The worker threads that run a kernel's tasks."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import loky
import numpy as np

from .. import costs
from ..codegen import native, task_queues

WORKER = "minigrad worker"
_RUNNING = task_queues.RUNNING // 8
if sys.platform == "linux":
    _current_core = ctypes.PyDLL(None).sched_getcpu


def thread_count() -> int:
    """The cores that this process may use, by its affinity and its container's quota, or OMP_NUM_THREADS if fewer."""
    cores = loky.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores, costs.MAX_THREADS, int(asked) if asked.isdecimal() else cores))


def aligned_zeros(nbytes: int, skew: int = 0) -> np.ndarray:
    """Bytes that start on a cache line, with room after them for a vector to read past the end."""
    size, huge = nbytes + skew + 256, costs.HUGE_PAGE_BYTES
    if sys.platform == "linux" and size >= huge:  # NumPy does not align to huge pages, or ask for them under 4 MB
        with suppress(OSError, AttributeError):  # the kernel may have none, or Python be built without their flags
            block = np.frombuffer(pages := mmap.mmap(-1, size + 2 * huge, flags=mmap.MAP_PRIVATE), np.uint8)
            start = -block.ctypes.data % huge
            pages.madvise(mmap.MADV_NOHUGEPAGE)  # where they are the default, a short tail would take a whole one
            pages.madvise(mmap.MADV_HUGEPAGE, start, round(size / huge) * huge)
            return block[start + skew : start + skew + nbytes + 64]
    block = np.zeros(size, np.uint8)
    start = -block.ctypes.data % 128 + skew
    return block[start : start + nbytes + 64]


class Pool:
    """Serves one program at a time. Another Python thread that finds it taken runs its tasks by itself."""

    def __init__(self, threads: int) -> None:
        self.words = aligned_zeros(task_queues.QUEUES + task_queues.GAP * threads).view(np.int64)
        self.words[task_queues.THREADS // 8] = threads
        target = native.host()  # two threads may each make a pool at once, so each pool keeps its own code alive
        self.library = native.Library(*native.machine_code(task_queues.queues_text(target), target), target)
        self.address, self.dispatch = self.words.ctypes.data, self.library.address("dispatch")
        self.taken, self.wanted = threading.Lock(), threading.Event()
        self.avoided_core, self.worker_ids = -1, list[int]()
        for thread in range(1, threads):
            (worker := threading.Thread(target=self._work, args=(thread,), name=WORKER, daemon=True)).start()
            if worker.native_id and worker.native_id != threading.get_native_id():  # under gevent it is the caller
                self.worker_ids.append(worker.native_id)

    def _work(self, thread: int) -> None:
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self.library.address("serve"))
        while self.wanted.wait():
            serve(self.address, thread)
            self.wanted.clear()
            if self.words[_RUNNING]:  # a program began meanwhile, and saw no need to wake anyone
                self.wanted.set()

    def _wake(self) -> None:
        """Linux may wake a thread on its waker's core and leave it there, so the workers are kept to the others."""
        if sys.platform == "linux" and (core := _current_core()) != self.avoided_core:
            self.avoided_core = core
            with suppress(OSError):  # there may be no other core, or a sandbox may forbid it
                for worker in self.worker_ids:
                    os.sched_setaffinity(worker, os.sched_getaffinity(0) - {core})
        self.wanted.set()

    def run(self, entry: Callable[..., int], *args: int) -> int:
        """Call a program with the workers awake. They stay so for a moment, so the next call need not wake them."""
        try:
            self.words[_RUNNING] = 1
            if not self.wanted.is_set():
                self._wake()
            return entry(*args)
        finally:
            self.words[_RUNNING] = 0


pool = functools.cache(Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # the child has none of the threads
