"""The stages in order, from a traced graph to machine code, and the entry points around the kernels."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass

from ..graph import Graph, refuse
from . import native
from .access import BAD_SIZE
from .builder import BOOL, INT32, INT64, Function, Value
from .emit import emit_kernel, staging_bytes
from .fuse import fuse
from .grain import GrainTuner
from .kernels import Buffer, Kernel
from .layout import choose_layouts
from .schedule import LINE, allocate, order, round_up
from .simplify import simplify
from .target import Target
from .tasks import choose_tasks
from .tiling import choose_tiles, mark_minor

# The arena starts with words: a failed check's report, the pool and its `share` function, the fewest cycles for which a
# kernel is shared, and then where a scan finds each argument and puts each result.
POOL, SHARE, GRAIN, STREAMS = 16, 24, 32, 40
FLUSH_TO_ZERO = 0x8000  # in x86's floating-point mode
MAX_OPS = 20_000


@dataclass
class Plan:
    """Everything about a program but its machine code."""

    simplified: Graph
    kernels: list[Kernel]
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
    def arena_bytes(self) -> int:
        return self.scratch_start + self.threads * self.scratch_bytes


def make_plan(graph: Graph, target: Target, threads: int) -> Plan:
    if len(graph.ops) > MAX_OPS:
        refuse(
            f"it runs {len(graph.ops):,} ops, and the limit is {MAX_OPS:,}",
            "Use mg.scan in place of a long Python loop",
        )
    simplified, traced = simplify(graph)
    kernels, sources, results = fuse(simplified)
    kernels, lasting = order(kernels), [*sources.values(), *results]
    choose_layouts(kernels, lasting, target)
    mark_minor(kernels)
    for kernel in kernels:
        choose_tiles(kernel, target)
        choose_tasks(kernel, threads)
    end = allocate(kernels, lasting, STREAMS + 8 * sum(buffer.role in ("argument", "result") for buffer in lasting))
    scratch = round_up(max(map(staging_bytes, kernels), default=0), LINE)
    threads = threads if any(kernel.parallel for kernel in kernels) else 1
    return Plan(simplified, kernels, {traced[i]: x for i, x in sources.items()}, results, target, threads, end, scratch)


def module_text(plan: Plan) -> str:
    declarations: dict[str, None] = {}

    def scratch(code: Function) -> str:
        return code.offset("%arena", Value(code, "%thread", INT64) * plan.scratch_bytes + plan.scratch_start)

    functions = [emit_kernel(kernel, f"kernel{i}", declarations, scratch) for i, kernel in enumerate(plan.kernels)]
    functions += [_step(plan, declarations), _run(plan, declarations)]
    return "\n\n".join([*functions, "\n".join(declarations)])


def _step(plan: Plan, declarations: dict[str, None]) -> str:
    """Runs every kernel, and returns whether an index was out of bounds."""
    code = Function("internal i1 @step(ptr %arena)", declarations)
    for i, kernel in enumerate(plan.kernels):

        def run(task: Value, _: list[Value], name: str = f"kernel{i}") -> list[Value]:
            code.do(f"call void @{name}(ptr %arena, {task}, i64 0)")
            return []

        if kernel.parallel:
            grain = code.load(code.offset("%arena", GRAIN), INT64)
            with code.when(grain <= int(kernel.cycles)):
                share, pointer = code.load_pointer("%arena", SHARE), code.load_pointer("%arena", POOL)
                code.do(f"call void {share}(ptr {pointer}, ptr @kernel{i}, ptr %arena, i64 {kernel.tasks})")
            with code.when(grain > int(kernel.cycles)):
                code.loop(code.constant(0), code.constant(kernel.tasks), 1, run)
        elif kernel.tasks > 1:
            code.loop(code.constant(0), code.constant(kernel.tasks), 1, run)
        else:
            run(code.constant(0), [])
        if kernel.checks:
            with code.when(code.load(code.offset("%arena", BAD_SIZE), INT64).differs(0)):
                code.do("ret i1 true")
    code.do("ret i1 false")
    return code.text()


def _run(plan: Plan, declarations: dict[str, None]) -> str:
    """`once` steps on what is in the arena; `scan` streams steps `first` to `stop`. Both return the steps done."""
    texts = []
    for signature in "once(ptr %arena)", "scan(ptr %arena, i64 %first, i64 %stop)":
        code = Function(f"i64 @{signature}", declarations)
        # A decaying average sticks among the denormals, on which many processors are very slow.
        mode = code.stack(8) if plan.target.is_x86 and plan.simplified.updates else None
        if mode:
            code.do(f"{code.declare('llvm.x86.sse.stmxcsr', 'void', 'ptr')}(ptr {mode})")
            code.store(code.load(mode, INT32) | FLUSH_TO_ZERO, code.offset(mode, 4))
            code.do(f"{code.declare('llvm.x86.sse.ldmxcsr', 'void', 'ptr')}(ptr {code.offset(mode, 4)})")
        (_scan if "first" in signature else _once)(code, plan, functools.partial(_leave, code, mode))
        texts.append(code.text())
    return "\n\n".join(texts)


def _leave(code: Function, mode: str | None, done: Value) -> None:
    if mode:
        code.do(f"call void @llvm.x86.sse.ldmxcsr(ptr {mode})")
    code.do(f"ret {done}")


def _failed(code: Function) -> Value:
    return code.value("call i1 @step(ptr %arena)", BOOL)


def _once(code: Function, plan: Plan, leave: Callable[[Value], None]) -> None:
    leave(_failed(code).choose(code.constant(0), 1))


def _scan(code: Function, plan: Plan, leave: Callable[[Value], None]) -> None:
    copy = code.declare("llvm.memcpy.p0.p0.i64", "void", "ptr", "ptr", "i64", "i1")
    streams = {
        buffer: code.load_pointer("%arena", STREAMS + 8 * i) for i, buffer in enumerate(plan.arguments + plan.results)
    }

    def step(i: Value, _: list[Value]) -> list[Value]:
        places = {
            x: (code.offset("%arena", x.offset), code.offset(stream, i * x.nbytes)) for x, stream in streams.items()
        }
        for buffer in plan.arguments:
            home, row = places[buffer]
            if buffer.borrowed:
                code.do(f"store ptr {row}, ptr {home}, align 8")
            else:
                code.do(f"{copy}(ptr {home}, ptr {row}, i64 {buffer.nbytes}, i1 false)")
        with code.when(_failed(code)):
            leave(i)
        for buffer in plan.results:
            code.do(f"{copy}(ptr {places[buffer][1]}, ptr {places[buffer][0]}, i64 {buffer.nbytes}, i1 false)")
        return []

    stop = Value(code, "%stop", INT64)
    code.loop(Value(code, "%first", INT64), stop, 1, step)
    leave(stop)


class Program:
    """Machine code for one graph. It holds no values, so any number of functions and threads can share it."""

    def __init__(self, graph: Graph, target: Target, threads: int) -> None:
        self.plan = make_plan(graph, target, threads)
        self.library = native.Library(module_text(self.plan), target)
        word, pointer = ctypes.c_int64, ctypes.c_void_p
        self.once = ctypes.CFUNCTYPE(word, pointer)(self.library.address("once"))
        self.scan = ctypes.CFUNCTYPE(word, pointer, word, word)(self.library.address("scan"))
        self.cycles = sum(kernel.cycles + 20 for kernel in self.plan.kernels) + 20
        self.tuner = GrainTuner([int(kernel.cycles) for kernel in self.plan.kernels if kernel.parallel], self.cycles)


compile_graph = functools.lru_cache(maxsize=128)(Program)
