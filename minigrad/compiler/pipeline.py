"""The passes in order, from a traced graph to a plan. `codegen` then writes the plan, and `runtime` runs it."""

from __future__ import annotations

from ..graph import SOURCES, Graph, Recording, refuse
from . import costs
from .codegen.entry_points import STREAMS
from .kernels import Region, with_bodies
from .passes.delayed_updates import delay_updates
from .passes.fuse import fuse
from .passes.half_width import store_rounded
from .passes.invariants import find_invariants, split_off_packing, worth_folding, written
from .passes.plan import Plan
from .passes.regions import parallelize
from .passes.schedule import allocate, order
from .passes.tiling import tile_all
from .passes.vectorize import choose_layouts
from .processor import Processor
from .rewrites.narrow import narrow
from .rewrites.recurrences import optimize_loops
from .rewrites.repeated_sums import merge_repeated_sums
from .rewrites.winograd import simplify_with_winograd


def prepare(recording: Recording) -> Graph:
    """The graph by which machine code is looked up. No later pass sees the values of constants."""
    return merge_repeated_sums(recording.graph, recording.values)


def make_plan(graph: Graph, target: Processor, threads: int, folding: bool = True) -> Plan:
    """The graph has been through `prepare` and `split_off_calls`."""
    _check_size(graph)
    simplified, numbers = simplify_with_winograd(narrow(optimize_loops(graph)), target.bfloat16)
    kernels, sources, results = fuse(simplified)
    kernels, lasting = order(kernels), [*sources.values(), *results]
    invariant = find_invariants(kernels) if folding else []
    choose_layouts(kernels, lasting, target)
    invariant = worth_folding(invariant)
    tile_all(kernels, target)
    kernels = [kernel for kernel in kernels if kernel not in invariant]
    setup, regions = parallelize(invariant, target, 1), parallelize(kernels, target, threads)
    store_rounded(invariant + kernels)
    packers = split_off_packing(kernels)
    setup += [Region([kernel]) for kernel in packers]
    used = {buffer for kernel in with_bodies(kernels) for buffer in kernel.buffers}
    lasting += [buffer for buffer in written(invariant + packers) if buffer in used]
    delayed_updates = delay_updates([kernel for region in regions for kernel in region.kernels])
    lasting += [kept for delayed in delayed_updates for kept in delayed.copies.values()]
    header = STREAMS + 8 * sum(buffer.role in ("argument", "result") for buffer in lasting)
    end = allocate(setup + regions, lasting, header, threads)
    traced = [position for position, op in enumerate(graph.ops) if op.name in SOURCES]
    sources = {traced[numbers[i]]: buffer for i, buffer in sources.items()}
    return Plan(simplified, regions, delayed_updates, sources, results, target, threads, end, setup)


def _check_size(graph: Graph) -> None:
    if len(graph.ops) > costs.MAX_OPS:
        cause = f"it runs {len(graph.ops):,} ops, and the limit is {costs.MAX_OPS:,}"
        refuse(cause, "Write a long Python loop with mg.loop, which records its body once and carries gradients")
