"""A graph's machine code, ready to run."""

from __future__ import annotations

import ctypes
import functools
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...graph import Graph
from ...hooks.modes import current
from .. import costs
from ..codegen import native
from ..codegen.entry_points import CALLBACK, module_text
from ..kernels import Buffer
from ..pipeline import make_plan
from ..processor import Processor
from ..rewrites.calls import split_off_calls
from . import disk_cache
from . import threads as pools
from .callouts import Callout, CalloutHandler
from .tuner import CutoffTuner


def machine() -> tuple[Processor, int]:
    """The processor, with the precision that it may use, and the number of threads."""
    target = native.host()
    return target._replace(may_round=current.mode.precision == "bfloat16"), pools.thread_count()


@dataclass
class PlanSummary:
    """What running a program needs to know of its plan. It is stored with the machine code."""

    placed: list[tuple[int, Buffer]]  # each source's position in the graph, and its buffer
    results: list[Buffer]
    calls: list[tuple[int, list[Buffer], Buffer]]  # the callee's number, its operands and its result
    threads: int
    arena_bytes: int
    parallel_costs: list[tuple[int, float]]
    cycles: float
    needs: list[str]  # functions of the C library
    setup_bytes: int  # of the machine code for constant work, which comes first
    setup_reads: list[int]  # the positions of the sources that it reads, and of the weights that are read in place
    freezes_weights: bool  # does a product gain from its weight's staying the same?

    @functools.cached_property
    def sources(self) -> dict[int, Buffer]:
        return dict(self.placed)

    @property
    def arguments(self) -> list[Buffer]:
        return [buffer for _, buffer in self.placed if buffer.role == "argument"]


class Executable:
    """Machine code for one graph. It holds no values, so any number of functions and threads can share it."""

    def __init__(self, graph: Graph, target: Processor, threads: int, folding: bool = True) -> None:
        graph, callees = split_off_calls(graph)
        key = repr((_described(graph), target, threads, folding, native.version(), np.__version__))
        header, _, code = disk_cache.cached(key, lambda: _compile(graph, target, threads, folding)).partition(b"\n")
        self.plan = plan = PlanSummary(*json.loads(header, object_hook=_read_buffer))
        self.library = native.Library(code[plan.setup_bytes :], plan.needs, target)
        word, pointer = ctypes.c_int64, ctypes.c_void_p
        self.once = ctypes.CFUNCTYPE(word, pointer)(self.library.address("once"))
        self.scan = ctypes.CFUNCTYPE(word, pointer, word, word)(self.library.address("scan"))
        if plan.setup_bytes:
            self.setup_library = native.Library(code[: plan.setup_bytes], plan.needs, target)
            self.setup = ctypes.CFUNCTYPE(word, pointer)(self.setup_library.address("once"))
        self.tuner = CutoffTuner(plan.parallel_costs, plan.cycles)
        self.callouts = CalloutHandler([Callout(*callees[n], inputs, output) for n, inputs, output in plan.calls])

    def new_arena(self) -> np.ndarray:
        arena = pools.aligned_zeros(self.plan.arena_bytes)
        arena.view(np.int64)[CALLBACK // 8] = self.callouts.address
        return arena


def _described(graph: Graph) -> Any:
    """The graph for a cache key. Dtypes become strings, since NumPy is slow to print them."""
    ops = [(*op[:-1], op.dtype.str) for op in graph.ops]
    return ops, graph.results, graph.updates


def _compile(graph: Graph, target: Processor, threads: int, folding: bool) -> bytes:
    """The summary as a line of JSON, and then the machine code."""
    plan = make_plan(graph, target, threads, folding)
    code, needs = native.machine_code(module_text(plan), target)
    setup, more = native.machine_code(module_text(plan.setup), target) if plan.setup_regions else (b"", [])
    in_place = {x.buffer for kernel in plan.kernels for x in kernel.factors if x.buffer.role == "table"}
    read = in_place | {load.buffer for kernel in plan.setup.kernels for load in kernel.loads}
    freezes = folding and bool(in_place or any(kernel.prepacked for kernel in plan.kernels))
    folded = len(setup), [position for position, buffer in plan.sources.items() if buffer in read], freezes
    stores = [kernel.stores[0] for kernel in plan.kernels if kernel.call]
    calls = [(dict(x.value.params)["callee"], [load.buffer for load in x.value.args], x.buffer) for x in stores]
    cycles = costs.CALL_CYCLES + sum(region.cycles + costs.CALL_CYCLES for region in plan.steady_regions)
    sources = [*plan.sources.items()]
    summary = sources, plan.results, calls, plan.threads, plan.arena_bytes, plan.parallel_costs, cycles, needs + more
    return json.dumps((*summary, *folded), default=_written).encode() + b"\n" + setup + code


def _written(x: Buffer | np.integer) -> Any:
    return vars(x) | {"dtype": x.dtype.str} if isinstance(x, Buffer) else int(x)


def _read_buffer(fields: dict[str, Any]) -> Buffer:
    fields.update(shape=tuple(fields["shape"]), strides=tuple(fields["strides"]), dtype=np.dtype(fields["dtype"]))
    return Buffer(**fields)


compile_graph = functools.lru_cache(maxsize=costs.MAX_PROGRAMS)(Executable)
