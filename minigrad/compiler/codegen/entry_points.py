"""The code around the kernels: one step, and the two entry points that Python calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from ..kernels import Buffer, Kernel, Loop, Region
from ..passes.plan import Plan
from ..passes.regions import WHOLE
from .evaluator import BAD_SIZE, locate
from .llvm_text import BOOL, INT64, Function, Register
from .loop_nests import TASK, emit_kernel

# The arena's header: a failed check's report, the pool and its `dispatch` function, the cutoff in cycles for running a
# kernel in parallel, a bit for each delayed update, the callback into Python, and a scan's pointers to its rows.
POOL, DISPATCH, CUTOFF, DELAYED, CALLBACK, STREAMS = 16, 24, 32, 40, 48, 56


def module_text(plan: Plan) -> str:
    writer = ModuleWriter(plan)
    functions = [writer.step(), writer.flush(), writer.once(), writer.scan()]
    return "\n\n".join([*writer.kernels, *functions, "\n".join(writer.declarations)])


class ModuleWriter:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.declarations: dict[str, None] = {}
        self.kernels: list[str] = []
        self.names = {kernel: f"kernel{number}" for number, kernel in enumerate(plan.kernels)}
        self.patterns = {kernel: kernel.pattern() for kernel in plan.kernels if kernel.outer}
        self.counts: Counter[Any] = Counter(self.patterns.values())
        self.bodies: dict[Any, str] = {}

    def begin(self, signature: str) -> Function:
        self.code = Function(signature, self.declarations)
        return self.code

    def word(self, offset: int) -> Register:
        return self.code.load(self.code.offset("%arena", offset), INT64)

    def copy(self, target: str, source: str, buffer: Buffer) -> None:
        self.code.call_void("llvm.memcpy.p0.p0.i64", f"ptr {target}", f"ptr {source}", f"i64 {buffer.nbytes}", "i1 0")

    def define(self, kernel: Kernel, name: str) -> None:
        """Write a kernel's function. Identical kernels, as in a stack of layers or an unrolled loop, call one body."""
        if kernel.loop:
            return self.define_loop(kernel, kernel.loop, name)
        scratch, pattern = (self.plan.scratch_start, self.plan.scratch_bytes), self.patterns.get(kernel)
        if self.counts[pattern] < 2:
            self.kernels.append(emit_kernel(kernel, name, self.declarations, scratch, []))
            return
        if pattern not in self.bodies:
            self.bodies[pattern] = f"{name}_body"
            self.kernels.append(emit_kernel(kernel, self.bodies[pattern], self.declarations, scratch, kernel.buffers))
        code = Function(f"internal void @{name}({TASK})", self.declarations)
        pointers = "".join(f", ptr {locate(code, buffer)}" for buffer in kernel.buffers)
        code.do(f"call void @{self.bodies[pattern]}({TASK}{pointers})")
        self.kernels.append(code.finish())

    def define_loop(self, kernel: Kernel, loop: Loop, name: str) -> None:
        """A parallel loop is one task for each core. Any other dispatches its body's regions at every iteration."""
        outer, code = self.code, self.begin(f"internal void @{name}({TASK})")

        def iteration(count: Register, _: list[Register]) -> list[Register]:
            code.store(loop.length - 1 - count if loop.reverse else count, locate(code, loop.iteration))
            for inner in loop.kernels if kernel.parallel else ():
                self.define(inner, self.names[inner])
                code.do(f"call void @{self.names[inner]}({TASK})")
            self.run_regions([] if kernel.parallel else loop.regions, "void")
            return []

        if loop.length:
            code.loop(code.constant(0), code.constant(loop.length), 1, iteration)
        self.kernels.append(code.finish())
        self.code = outer

    def run_serially(self, kernel: Kernel, name: str) -> None:
        code = self.code

        def run(task: Register, _: list[Register]) -> list[Register]:
            code.do(f"call void @{name}(ptr %arena, {task}, i64 0)")
            return []

        if kernel.rows or kernel.tasks == 1:
            run(code.constant(WHOLE if kernel.rows else 0), [])
        else:
            code.loop(code.constant(0), code.constant(kernel.tasks), 1, run)

    @contextmanager
    def parallel_or(self, name: str, tasks: int, cycles: float) -> Iterator[None]:
        """Hand a function's tasks to the cores if they reach the cutoff, and otherwise do what the block writes."""
        code, cutoff = self.code, self.word(CUTOFF)
        with code.when(cutoff <= int(cycles)):
            dispatch, pool = code.load_pointer("%arena", DISPATCH), code.load_pointer("%arena", POOL)
            code.do(f"call void {dispatch}(ptr {pool}, ptr @{name}, ptr %arena, i64 {tasks})")
        with code.when(cutoff > int(cycles)):
            yield

    def launch(self, kernel: Kernel, name: str) -> None:
        """Write the call that runs all of a kernel's tasks."""
        self.define(kernel, name)
        with self.parallel_or(name, kernel.tasks, kernel.cycles) if kernel.parallel else nullcontext():
            self.run_serially(kernel, name)

    def launch_region(self, region: Region) -> None:
        name = f"region_from_{self.names[region.kernels[0]]}"
        code = Function(f"internal void @{name}({TASK})", self.declarations)
        chained = region.kernels[0].rows
        for kernel in region.kernels if chained else ():
            code.do(f"call void @{self.names[kernel]}({TASK})")
        for number, partition in enumerate(() if chained else region.partitions):
            with code.when(Register(code, "%task", INT64).equals(number)):
                for kernel, task in partition:
                    code.do(f"call void @{self.names[kernel]}(ptr %arena, i64 {task}, i64 %thread)")
        self.kernels.append(code.finish())
        with self.parallel_or(name, len(region.partitions), region.cycles):
            by_task = any(buffer.local for kernel in region.kernels for buffer in kernel.buffers)
            for kernel in region.kernels:
                self.define(kernel, self.names[kernel])
                if not by_task:
                    self.run_serially(kernel, self.names[kernel])
            if by_task:
                self.run_serially(replace(region.kernels[0], rows=None), name)

    def call_out(self, kernel: Kernel) -> None:
        """The call counts as failed until Python says otherwise."""
        code, number = self.code, [x for x in self.plan.kernels if x.call].index(kernel)
        code.store(code.constant(-1), code.offset("%arena", BAD_SIZE))
        code.do(f"call void {code.load_pointer('%arena', CALLBACK)}(ptr %arena, i64 {number})")

    def step(self) -> str:
        """Runs every kernel, and returns whether one failed."""
        code = self.begin("internal i1 @step(ptr %arena)")
        self.run_regions(self.plan.regions, "i1 true")
        return code.finish("i1 false")

    def run_regions(self, regions: list[Region], on_failure: str) -> None:
        code = self.code
        parts = {
            kernel: (1 << i, x) for i, x in enumerate(self.plan.delayed_updates) for kernel in (x.reader, x.update)
        }
        for region in regions:
            kernel = region.kernels[0]
            name, (bit, delayed) = self.names[kernel], parts.get(kernel, (0, None))
            if region.partitions:
                self.launch_region(region)
            elif kernel.call:
                self.call_out(kernel)
            elif delayed is None:
                self.launch(kernel, name)
            elif kernel is delayed.reader:
                is_delayed = self.word(DELAYED) & bit
                with code.when(is_delayed.equals(0)):
                    self.launch(kernel, name)
                with code.when(is_delayed.differs(0)):
                    self.launch(delayed.both, f"{name}_with_update")
                code.store(self.word(DELAYED) & ~bit, code.offset("%arena", DELAYED))
            else:
                for buffer, kept in delayed.copies.items():
                    self.copy(locate(code, kept), locate(code, buffer), buffer)
                code.store(self.word(DELAYED) | bit, code.offset("%arena", DELAYED))
            if kernel.checks:
                with code.when(self.word(BAD_SIZE).differs(0)):
                    code.do(f"ret {on_failure}")

    def flush(self) -> str:
        """Carries out the updates that are still delayed."""
        code = self.begin("internal void @flush(ptr %arena)")
        for i, delayed in enumerate(self.plan.delayed_updates):
            with code.when((self.word(DELAYED) & (1 << i)).differs(0)):
                self.launch(delayed.last, self.names[delayed.update])
        code.store(code.constant(0), code.offset("%arena", DELAYED))
        return code.finish()

    def leave(self, steps_done: Register) -> str:
        self.code.do("call void @flush(ptr %arena)")
        return self.code.finish(steps_done)

    def fails(self) -> Register:
        return self.code.value("call i1 @step(ptr %arena)", BOOL)

    def once(self) -> str:
        """One step on what is in the arena."""
        code = self.begin("i64 @once(ptr %arena)")
        return self.leave(self.fails().choose(code.constant(0), 1))

    def scan(self) -> str:
        """The steps from `first` up to `stop`, each on its own row of every stream."""
        code, plan = self.begin("i64 @scan(ptr %arena, i64 %first, i64 %stop)"), self.plan
        streams = {x: code.load_pointer("%arena", STREAMS + 8 * i) for i, x in enumerate(plan.arguments + plan.results)}

        with code.repeat() as (done, leave_if):
            i = done + Register(code, "%first", INT64)
            leave_if(i.equals(Register(code, "%stop", INT64)))
            homes = {buffer: code.offset("%arena", buffer.offset) for buffer in streams}
            rows = {buffer: code.offset(stream, i * buffer.nbytes) for buffer, stream in streams.items()}
            for buffer in plan.arguments:
                if buffer.borrowed:
                    code.do(f"store ptr {rows[buffer]}, ptr {homes[buffer]}, align 8")
                else:
                    self.copy(homes[buffer], rows[buffer], buffer)
            leave_if(self.fails())
            for buffer in plan.results:
                self.copy(rows[buffer], homes[buffer], buffer)
        return self.leave(i)
