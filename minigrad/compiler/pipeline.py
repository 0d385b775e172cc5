"""The stages in order, from a traced graph to machine code."""

from __future__ import annotations

from ..graph import SOURCES, Graph, refuse
from . import costs
from .codegen.entry_points import STREAMS
from .kernels import round_up
from .passes.fuse import fuse
from .passes.late_updates import find_deferrals
from .passes.plan import Plan
from .passes.rounds import find_chains, share_out
from .passes.schedule import allocate, order
from .passes.simplify import simplify
from .passes.tasks import staging_bytes
from .passes.tiling import choose_tiles, mark_minor
from .passes.vectorize import choose_layouts
from .processor import Processor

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


def make_plan(graph: Graph, target: Processor, threads: int) -> Plan:
    if len(graph.ops) > costs.MAX_OPS:
        refuse(
            f"it runs {len(graph.ops):,} ops, and the limit is {costs.MAX_OPS:,}",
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
    scratch = round_up(max(map(staging_bytes, kernels), default=0), costs.LINE)
    threads = threads if any(x.parallel for x in rounds) else 1
    sources = {traced[i]: buffer for i, buffer in sources.items()}
    return Plan(simplified, kernels, rounds, deferrals, sources, results, target, threads, end, scratch)
