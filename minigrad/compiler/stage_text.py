"""Each stage of the compiler as text."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

from ..ascii_fallback import encodable
from ..graph import Graph
from ..purity import PurityCheck
from .codegen import native
from .codegen.entry_points import module_text
from .kernels import Affine, Expr, Kernel, Store, Var
from .passes.invariants import written
from .passes.plan import Plan
from .pipeline import make_plan, prepare
from .rewrites.calls import split_off_calls
from .runtime.executable import machine
from .trace.compiled import Compiled
from .trace.tracing import trace

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "less": "<", "less_equal": "<=", "equal": "=="}


class Stages(NamedTuple):
    """What a function looks like after each stage. Printing this shows the first four."""

    traced: str
    simplified: str
    kernels: str
    buffers: str
    llvm: str
    assembly: str

    def __str__(self) -> str:
        parts = (f"# {name}\n{text}" for name, text in zip(self._fields[:4], self, strict=False))
        return encodable("\n\n".join(parts))


def stages(function: Callable[..., Any], *args: Any) -> Stages:
    """Take `function(*args)` through the compiler and return each stage as text. No tensor is changed."""
    function = function.function if isinstance(function, Compiled) else function
    recording = trace(function, args, PurityCheck(function))
    plan = make_plan(split_off_calls(prepare(recording))[0], *machine())
    every = plan.kernels + plan.setup.kernels
    kernels = "\n".join(_kernel_text(kernel, every) for kernel in every)
    if plan.setup_regions:
        kernels += f"\nkernels from {len(plan.kernels)} on run first, and only when the state they read has changed"
    for region in (x for x in plan.regions if x.partitions):
        first, last = (plan.kernels.index(region.kernels[i]) for i in (0, -1))
        how = "its own rows through" if region.kernels[0].rows else "a part of"
        kernels += f"\neach of {len(region.partitions)} tasks takes {how} kernels {first} to {last}"
    for delayed in plan.delayed_updates:
        update, reader = (plan.kernels.index(kernel) for kernel in (delayed.update, delayed.reader))
        kernels += f"\nin a scan, kernel {update} waits, and runs inside the next step's kernel {reader}"
    text = module_text(plan)
    return Stages(
        _graph_text(recording.graph),
        _graph_text(plan.simplified),
        kernels,
        _buffers_text(plan),
        text,
        native.assembly(text, plan.target),
    )


def _graph_text(graph: Graph) -> str:
    lines = []
    for position, op in enumerate(graph.ops):
        settings = [f"{name}={value}" for name, value in op.params if name not in ("number", "shape", "body")]
        operands = ", ".join([*(f"%{i}" for i in op.inputs), *settings])
        lines.append(f"%{position} = {op.name}({operands}): {op.dtype}{list(op.shape)}")
        if op.name == "loop":
            lines.append(textwrap.indent(_graph_text(dict(op.params)["body"]), "    "))
    lines += [f"%{state} <- %{value}" for state, value in graph.updates]
    return "\n".join([*lines, "return " + ", ".join(f"%{i}" for i in graph.results)])


def _buffers_text(plan: Plan) -> str:
    buffers = dict.fromkeys(plan.sources.values()) | written(plan.setup.kernels + plan.kernels)
    return "\n".join(
        f"{x.name}: {x.dtype}{list(x.shape)}, strides {list(x.strides)}"
        + ("" if x.outside else f", at byte {x.offset}")
        for x in buffers
        if x.nbytes > x.dtype.itemsize
    )


def _kernel_text(kernel: Kernel, kernels: list[Kernel]) -> str:
    number = kernels.index(kernel)
    if loop := kernel.loop:
        body = ", ".join(str(kernels.index(inner)) for region in loop.regions for inner in region.kernels)
        tasks = f", in {kernel.tasks} tasks that each have their own rows" if kernel.parallel else ""
        return f"kernel {number}: a loop of {loop.length} steps over kernels {body}{tasks}"
    letters = {var: "ijklmnpqrs"[i % 10] + "'" * (i // 10) for i, var in enumerate(kernel.outer + kernel.inner)}
    uses = [arg for expr in kernel.epilogue for arg in expr.args] + [store.value for store in kernel.stores]
    names: dict[Expr, str] = {}

    def place(at: Affine) -> str:
        terms = [
            ("" if n == 1 else f"{n}*") + (letters[term] if isinstance(term, Var) else show(term))
            for term, n in at.terms
        ]
        return "+".join([*terms, str(at.constant)] if at.constant or not terms else terms)

    def element(access: Expr | Store) -> str:
        return access.buffer.name + (f"[{', '.join(map(place, access.index))}]" if access.index else "")

    def show(expr: Expr) -> str:
        if expr in names or expr.op in ("total", "literal"):
            return names.get(expr, "total" if expr.op == "total" else str(expr.params))
        if expr.op in ("load", "arange"):
            return element(expr) if expr.buffer else place(expr.index[0])
        args = [show(arg) for arg in expr.args]
        return f"({args[0]} {INFIX[expr.op]} {args[1]})" if expr.op in INFIX else f"{expr.op}({', '.join(args)})"

    def loops(variables: list[Var]) -> str:
        return ", ".join(f"{letters[var]} < {var.size}" for var in variables)

    notes = [f"{kernel.lanes} lanes over {letters[var]}" for var in [kernel.along or kernel.vector] if var]
    sides = [f"{kernel.tile[var]}{letters[var]}" for var in kernel.outer if var in kernel.tile]
    notes += ["tile " + " × ".join(sides)] if kernel.tile else []
    notes += [f"packs {kernel.packed.buffer.name}"] if kernel.packed else []
    notes += ["bfloat16"] if kernel.paired else []
    notes += [f"{kernel.tasks} tasks{' in parallel' if kernel.parallel else ''}"] if kernel.tasks > 1 else []
    lines = [f"kernel {number}" + (f": for {loops(kernel.outer)}  ({'; '.join(notes)})" if kernel.outer else "")]
    if kernel.term:
        lines.append(
            f"total = {'sum' if kernel.reducer == 'add' else 'max'} for {loops(kernel.inner)} of {show(kernel.term)}"
        )
    for expr in kernel.epilogue:
        if expr.args and uses.count(expr) > 1:
            lines.append(f"t{len(names)} = {show(expr)}")
            names[expr] = f"t{len(names)}"
    lines += [f"{element(store)} {'+=' if store.adds else '='} {show(store.value)}" for store in kernel.stores]
    return "\n    ".join(lines)
