"""The stages in order, from a traced graph to machine code."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass

import numpy as np

from ..graph import SOURCES, Graph, refuse
from . import native
from . import threads as pools
from .callouts import Callout, Switchboard
from .deferral import Deferral, find_deferrals
from .driver import CALLBACK, STREAMS, module_text
from .fuse import fuse
from .grain import GrainTuner
from .kernels import Buffer, Kernel
from .layout import choose_layouts
from .rounds import Round, find_chains, share_out
from .schedule import LINE, allocate, order, round_up
from .simplify import simplify
from .target import Target
from .tasks import staging_bytes
from .tiling import choose_tiles, mark_minor

MAX_OPS = 20_000
EXACT_OPS = {
    *SOURCES,
    "add",
    "sub",
    "mul",
    "div",
    "neg",
    "sqrt",
    "cast",
    "reshape",
    "broadcast",
}  # IEEE 754 fixes these


@dataclass
class Plan:
    """Everything about a program but its machine code."""

    simplified: Graph
    kernels: list[Kernel]
    rounds: list[Round]
    deferrals: list[Deferral]
    sources: dict[int, Buffer]  # by position in the traced graph
    results: list[Buffer]
    target: Target
    threads: int
    scratch_start: int
    scratch_bytes: int  # for each thread

    @property
    def arguments(self) -> list[Buffer]:
        return [buffer for buffer in self.sources.values() if buffer.role == "argument"]

    @property
    def steady_rounds(self) -> list[Round]:
        """What runs at each step in the middle of a scan."""
        merged = {kernel for deferral in self.deferrals for kernel in (deferral.reader, deferral.update)}
        return [x for x in self.rounds if x.kernels[0] not in merged] + [Round([x.both]) for x in self.deferrals]

    @property
    def arena_bytes(self) -> int:
        return self.scratch_start + self.threads * self.scratch_bytes


def machine(exact: bool) -> tuple[Target, int]:
    """The processor and the number of threads. Exact code runs amid eager ops, while BLAS spins on the other cores."""
    return native.host()._replace(exact=exact), 1 if exact else pools.thread_count()


def make_plan(graph: Graph, target: Target, threads: int) -> Plan:
    if len(graph.ops) > MAX_OPS:
        refuse(
            f"it runs {len(graph.ops):,} ops, and the limit is {MAX_OPS:,}",
            "Run it without compiling, which has no limit and gives the same result",
        )
    for op in graph.ops if target.exact else ():
        if op.name not in EXACT_OPS or op.dtype.kind != "f":
            refuse(
                f"exact code has only + − × ÷ and sqrt of floats, not {op.name} of {op.dtype}", "Leave out exact=True"
            )
    simplified, traced = simplify(graph)
    kernels, sources, results = fuse(simplified)
    kernels, lasting = order(kernels), [*sources.values(), *results]
    choose_layouts(kernels, lasting, target)
    mark_minor(kernels)
    for kernel in kernels:
        choose_tiles(kernel, target)
    chains, last = find_chains(kernels)
    for kernel in kernels:
        if kernel.rows:
            choose_tiles(kernel, target)
    rounds = share_out(kernels, chains, last, threads)
    kernels = [kernel for turn in rounds for kernel in turn.kernels]
    deferrals = find_deferrals(kernels)[:63]  # one word holds their bits
    lasting += [kept for deferral in deferrals for kept in deferral.copies.values()]
    end = allocate(
        [x.kernels for x in rounds],
        lasting,
        STREAMS + 8 * sum(buffer.role in ("argument", "result") for buffer in lasting),
    )
    scratch = round_up(max(map(staging_bytes, kernels), default=0), LINE)
    threads = threads if any(x.parallel for x in rounds) else 1
    sources = {traced[i]: buffer for i, buffer in sources.items()}
    return Plan(simplified, kernels, rounds, deferrals, sources, results, target, threads, end, scratch)


class Program:
    """Machine code for one graph. It holds no values, so any number of functions and threads can share it."""

    def __init__(self, graph: Graph, target: Target, threads: int) -> None:
        self.plan = make_plan(graph, target, threads)
        self.library = native.Library(module_text(self.plan), target)
        word, pointer = ctypes.c_int64, ctypes.c_void_p
        self.once = ctypes.CFUNCTYPE(word, pointer)(self.library.address("once"))
        self.scan = ctypes.CFUNCTYPE(word, pointer, word, word)(self.library.address("scan"))
        rounds = self.plan.steady_rounds
        shareable = [int(x.cycles) for x in rounds if x.parallel]
        self.tuner = GrainTuner(shareable, 20 + sum(x.cycles + 20 for x in rounds))
        self.switchboard = Switchboard([_callout(kernel) for kernel in self.plan.kernels if kernel.call])

    def new_arena(self) -> np.ndarray:
        arena = pools.aligned_zeros(self.plan.arena_bytes)
        arena.view(np.int64)[CALLBACK // 8] = self.switchboard.address
        return arena


def _callout(kernel: Kernel) -> Callout:
    (store,) = kernel.stores
    params = dict(store.value.params)
    return Callout(params["function"], params["settings"], [x.buffer for x in store.value.args], store.buffer)


compile_graph = functools.lru_cache(maxsize=128)(Program)
