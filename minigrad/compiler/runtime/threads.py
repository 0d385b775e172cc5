"""The worker threads that share a kernel's tasks.

Each thread has a queue of its own, so that it meets the same data at every step, and empties the others' queues when it
is done. The caller therefore never waits for a worker that has not started, which is what keeps a busy machine from
stalling it. No result depends on who ran a task.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading

import loky
import numpy as np

from ..codegen import native
from ..processor import Processor

WORKER = "minigrad worker"
MAX_THREADS = 16  # small networks gain nothing from more

# The pool is a row of 128-byte lines. The first holds the number of threads and whether a program is running, and the
# second counts finished tasks. Then comes each thread's queue: its next and last task in one word, the kernel, the
# arena and the floating-point mode. A task is claimed before the rest is read, so the rest cannot change meanwhile.
_RUNTIME = """
declare i32 @{give_way}()
{declarations}

define internal ptr @queue(ptr %pool, i64 %thread) alwaysinline {{
  %line = getelementptr [128 x i8], ptr %pool, i64 %thread
  %queue = getelementptr i8, ptr %line, i64 256
  ret ptr %queue
}}

define internal i1 @has_task(i64 %word) {{
  %next = and i64 %word, 4294967295
  %end = lshr i64 %word, 32
  %any = icmp ult i64 %next, %end
  ret i1 %any
}}

define internal void @pause(i64 %spins) {{
start:
  {pause}
  ; Giving way can cost a whole time slice, so do it only when the wait is already long.
  %low = and i64 %spins, 4095
  %long = icmp eq i64 %low, 4095
  br i1 %long, label %yield, label %done
yield:
  call i32 @{give_way}()
  br label %done
done:
  ret void
}}

define internal void @drain(ptr %pool, i64 %me) {{
start:
  %threads = load i64, ptr %pool
  %finished = getelementptr i8, ptr %pool, i64 128
  br label %visit
visit:
  %n = phi i64 [0, %start], [%following, %move_on]
  %ahead = add i64 %me, %n
  %owner = urem i64 %ahead, %threads
  %queue = call ptr @queue(ptr %pool, i64 %owner)
  br label %look
look:
  %seen = load atomic i64, ptr %queue monotonic, align 8
  %any = call i1 @has_task(i64 %seen)
  br i1 %any, label %claim, label %move_on
claim:
  %word = atomicrmw add ptr %queue, i64 1 acquire
  %won = call i1 @has_task(i64 %word)
  br i1 %won, label %run, label %move_on
run:
  %task = and i64 %word, 4294967295
  %kernel_at = getelementptr i64, ptr %queue, i64 1
  %arena_at = getelementptr i64, ptr %queue, i64 2
  %mode = getelementptr i64, ptr %queue, i64 3
  %kernel = load ptr, ptr %kernel_at
  %arena = load ptr, ptr %arena_at
  {set_mode}
  call void %kernel(ptr %arena, i64 %task, i64 %me)
  atomicrmw add ptr %finished, i64 1 release
  br label %look
move_on:
  %following = add i64 %n, 1
  %more = icmp ult i64 %following, %threads
  br i1 %more, label %visit, label %done
done:
  ret void
}}

define void @share(ptr %pool, ptr %kernel, ptr %arena, i64 %tasks) {{
start:
  %threads = load i64, ptr %pool
  %finished = getelementptr i8, ptr %pool, i64 128
  %before = load atomic i64, ptr %finished monotonic, align 8
  %goal = add i64 %before, %tasks
  br label %deal
deal:
  %left = phi i64 [%threads, %start], [%owner, %deal]
  %end = phi i64 [%tasks, %start], [%first, %deal]
  %owner = sub i64 %left, 1
  %share = udiv i64 %end, %left
  %first = sub i64 %end, %share
  %queue = call ptr @queue(ptr %pool, i64 %owner)
  %kernel_at = getelementptr i64, ptr %queue, i64 1
  %arena_at = getelementptr i64, ptr %queue, i64 2
  %mode = getelementptr i64, ptr %queue, i64 3
  store ptr %kernel, ptr %kernel_at
  store ptr %arena, ptr %arena_at
  {get_mode}
  %high = shl i64 %end, 32
  %word = or i64 %high, %first
  store atomic i64 %word, ptr %queue release, align 8
  %last = icmp eq i64 %owner, 0
  br i1 %last, label %work, label %deal
work:
  call void @drain(ptr %pool, i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%more, %idle]
  %count = load atomic i64, ptr %finished acquire, align 8
  %all = icmp eq i64 %count, %goal
  br i1 %all, label %done, label %idle
idle:
  call void @pause(i64 %spins)
  %more = add i64 %spins, 1
  br label %wait
done:
  ret void
}}

define void @serve(ptr %pool, i64 %me) {{
start:
  %queue = call ptr @queue(ptr %pool, i64 %me)
  %running_at = getelementptr i64, ptr %pool, i64 1
  br label %look
look:
  %spins = phi i64 [0, %start], [0, %work], [%more, %idle]
  %seen = load atomic i64, ptr %queue monotonic, align 8
  %any = call i1 @has_task(i64 %seen)
  br i1 %any, label %work, label %idle
work:
  call void @drain(ptr %pool, i64 %me)
  br label %look
idle:
  call void @pause(i64 %spins)
  %more = add i64 %spins, 1
  %running = load atomic i64, ptr %running_at monotonic, align 8
  %needed = icmp ne i64 %running, 0
  %recent = icmp ult i64 %spins, 10000
  %stay = or i1 %needed, %recent
  br i1 %stay, label %look, label %done
done:
  ret void
}}
"""


def runtime_text(target: Processor) -> str:
    x86 = {
        "declarations": "declare void @llvm.x86.sse2.pause()\n"
        "declare void @llvm.x86.sse.ldmxcsr(ptr)\ndeclare void @llvm.x86.sse.stmxcsr(ptr)",
        "pause": "call void @llvm.x86.sse2.pause()",
        "set_mode": "call void @llvm.x86.sse.ldmxcsr(ptr %mode)",
        "get_mode": "call void @llvm.x86.sse.stmxcsr(ptr %mode)",
    }
    give_way = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    return _RUNTIME.format(give_way=give_way, **(x86 if target.is_x86 else dict.fromkeys(x86, "")))


def thread_count() -> int:
    """The cores that this process may use, by its affinity and its container's quota, or OMP_NUM_THREADS if fewer."""
    cores = loky.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores, MAX_THREADS, int(asked) if asked.isdecimal() else cores))


def aligned_zeros(nbytes: int, skew: int = 0) -> np.ndarray:
    """Bytes that start on a cache line, with room after them for a vector to read past the end."""
    block = np.zeros(nbytes + skew + 256, np.uint8)
    start = -block.ctypes.data % 128 + skew
    return block[start : start + nbytes + 64]


@functools.cache
def _runtime() -> native.Library:
    return native.Library(runtime_text(native.host()), native.host())


class Pool:
    """Serves one program at a time. Another Python thread that finds it taken runs its tasks by itself."""

    def __init__(self, threads: int) -> None:
        self.words = aligned_zeros(128 * (threads + 2)).view(np.int64)
        self.words[0] = threads
        self.address, self.share = self.words.ctypes.data, _runtime().address("share")
        self.taken, self.wanted = threading.Lock(), threading.Event()
        for thread in range(1, threads):
            threading.Thread(target=self._work, args=(thread,), name=WORKER, daemon=True).start()

    def _work(self, thread: int) -> None:
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(_runtime().address("serve"))
        while self.wanted.wait():
            serve(self.address, thread)

    def __enter__(self) -> None:
        self.words[1] = 1
        self.wanted.set()

    def __exit__(self, *error: object) -> None:
        self.wanted.clear()
        self.words[1] = 0


pool = functools.cache(Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # the child has none of the threads
