"""A graph's machine code, ready to run."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from ...graph import Graph
from .. import costs
from ..codegen import native
from ..codegen.entry_points import CALLBACK, module_text
from ..kernels import Kernel
from ..pipeline import make_plan
from ..processor import Processor
from . import threads as pools
from .callouts import Callout, Switchboard
from .tuner import SharingTuner


def machine(exact: bool) -> tuple[Processor, int]:
    """The processor and the number of threads. Exact code runs amid eager ops, while BLAS spins on the other cores."""
    return native.host()._replace(exact=exact), 1 if exact else pools.thread_count()


class Executable:
    """Machine code for one graph. It holds no values, so any number of functions and threads can share it."""

    def __init__(self, graph: Graph, target: Processor, threads: int) -> None:
        self.plan = make_plan(graph, target, threads)
        self.library = native.Library(module_text(self.plan), target)
        word, pointer = ctypes.c_int64, ctypes.c_void_p
        self.once = ctypes.CFUNCTYPE(word, pointer)(self.library.address("once"))
        self.scan = ctypes.CFUNCTYPE(word, pointer, word, word)(self.library.address("scan"))
        rounds = self.plan.steady_rounds
        self.tuner = SharingTuner(
            self.plan.shareable, sum(x.cycles for x in rounds) + costs.CALL_CYCLES * (1 + len(rounds))
        )
        self.switchboard = Switchboard([_callout(kernel) for kernel in self.plan.kernels if kernel.call])

    def new_arena(self) -> np.ndarray:
        arena = pools.aligned_zeros(self.plan.arena_bytes)
        arena.view(np.int64)[CALLBACK // 8] = self.switchboard.address
        return arena


def _callout(kernel: Kernel) -> Callout:
    (store,) = kernel.stores
    params = dict(store.value.params)
    return Callout(params["function"], params["settings"], [x.buffer for x in store.value.args], store.buffer)


compile_graph = functools.lru_cache(maxsize=128)(Executable)
