"""Group kernels into parallel regions, since each dispatch to the cores costs as much as a small kernel.

In a *chain*, each core takes its own rows through kernel after kernel, as through the layers of a network and back. The
updates that nothing waits for come last, and each core takes some of them.
"""

from __future__ import annotations

import operator

from .. import costs
from ..kernels import Buffer, Expr, Kernel, Loop, Region, Var, round_up, variables, volume
from ..processor import Processor
from .tasks import choose_tasks, is_separable, packing_bytes, tasks_each
from .tiling import choose_tiles
from .vectorize import panel_depth, reuse

Reads = dict[Buffer, list[tuple[Expr, Var]]]  # a chain's loads, each with its kernel's loop over the rows
WHOLE = -1  # as a chained kernel's task: all of its rows


def _find_chains(kernels: list[Kernel], target: Processor) -> tuple[list[list[Kernel]], list[Kernel]]:
    """The chains, many of length one, and the last updates. These must not depend on the number of cores.

    A chain's kernels get their `rows`, which restricts their tiles, and tiles decide the order of a sum's terms.
    """
    checked = max((i + 1 for i, kernel in enumerate(kernels) if kernel.checks), default=0)
    awaited = {earlier for kernel in kernels for earlier in kernel.after}
    last = [x for x in kernels[checked:] if x not in awaited and _is_small_update(x)]
    chains, waiting = [[x] for x in kernels[:checked]], dict.fromkeys(kernels[checked:])
    for kernel in last:
        del waiting[kernel]
    while waiting:
        first = next(iter(waiting))
        options = [_grow(waiting, var) for var in _row_loops(first)]
        before, rows = max(options, key=lambda option: _cycles(option[1]), default=([], {}))
        if _cycles(rows) > costs.HEAVY_CHAIN and _unit(rows) > _unit(_off_lanes(rows) or rows):
            before, rows = _grow(waiting, rows[first], lanes_too=False)  # lanes over the rows force coarse partitions
        if len(rows) < 2 or _cycles(rows) < costs.PARALLEL_CYCLES:
            before, rows = [first], {}
        else:
            _give_rows(rows, target)
        chains += [[kernel] for kernel in before] + ([list(rows)] if rows else [])
        for kernel in (*before, *rows):
            del waiting[kernel]
    return chains, last


def _give_rows(rows: dict[Kernel, Var], target: Processor) -> None:
    unit = _unit(rows)
    for kernel, var in rows.items():
        kernel.rows = var, unit
        choose_tiles(kernel, target)


def _cycles(kernels: dict[Kernel, Var]) -> float:
    return sum(kernel.cycles for kernel in kernels)


def _unit(rows: dict[Kernel, Var]) -> int:
    """Rows go to cores in multiples of this: whole vectors, and as high a tile as still lets the rows halve evenly."""
    heaviest = max(rows, key=lambda kernel: kernel.cycles)
    size, lanes = rows[heaviest].size, max(kernel.lanes if kernel.vector == var else 1 for kernel, var in rows.items())
    deep = _is_deep(heaviest, rows[heaviest])
    units = [max(unit, lanes) for unit in (costs.DEEP_UNITS if deep else costs.ROW_UNITS)]
    highest = size // costs.DEEP_UNITS_EACH if deep else size
    return next((x for x in units if x <= highest and round_up(size, 2 * x) <= costs.UNEVEN * size), units[-1])


def _off_lanes(rows: dict[Kernel, Var]) -> dict[Kernel, Var]:
    return {kernel: var for kernel, var in rows.items() if var != kernel.vector}


def _is_deep(kernel: Kernel, var: Var) -> bool:
    """Is each row enough to make tiles of, as an image or a sequence is?"""
    return volume(x for x in kernel.outer if x not in (var, kernel.vector)) >= costs.ROW_UNITS[0]


def _has_large_weight(kernel: Kernel) -> bool:
    """A weight that is larger than the results is better partitioned between the cores' caches than read by all."""
    largest = max(costs.LARGE_WEIGHT_BYTES, *(x.buffer.nbytes for x in kernel.stores if x.buffer.role != "state"), 0)
    return any(buffer.role == "state" and buffer.nbytes > largest for buffer in kernel.buffers)


def _is_small_update(kernel: Kernel) -> bool:
    lasting = all(store.buffer.role != "temporary" for store in kernel.stores)
    small = kernel.cycles < costs.TASK_CYCLES and not _has_large_weight(kernel)
    return lasting and small and bool(kernel.outer or kernel.inner)


def _row_loops(kernel: Kernel) -> list[Var]:
    if _has_large_weight(kernel) or any(store.buffer.role == "state" for store in kernel.stores):
        return []
    if packing_bytes(kernel) > costs.PACK_BYTES:
        return []
    packed = panel_depth(kernel, kernel.packed, kernel.vector) if kernel.packed else []
    first = [at.bare for at in kernel.stores[0].index[:1]]
    enough = [var for var in kernel.outer if var.size > costs.FEWEST_ROWS or (var in first and _is_deep(kernel, var))]
    large = [x for x in kernel.accesses if x.buffer.nbytes > costs.LARGE_WEIGHT_BYTES]
    interleaved = variables(tuple(x.index[x.buffer.inner or 0] for x in large))  # cores would share lines
    enough = [var for var in enough if not _streams_a_factor(kernel, var)]
    return [var for var in enough if is_separable(kernel, var) and var not in packed and var not in interleaved]


def _streams_a_factor(kernel: Kernel, var: Var) -> bool:
    """Would each image read all of a factor that no core's cache holds, only to use each element a few times?"""
    large = [x for x in kernel.factors if var not in x.vars and x.buffer.nbytes > costs.PANEL_BYTES]
    return _is_deep(kernel, var) and any(reuse(kernel, x) < costs.PACK_REUSE * var.size for x in large)


def _grow(waiting: dict[Kernel, None], seed: Var, lanes_too: bool = True) -> tuple[list[Kernel], dict[Kernel, Var]]:
    """The chain that starts with the first kernel's loop `seed`, and the kernels that must move ahead of it."""
    before: list[Kernel] = []
    rows: dict[Kernel, Var] = {}
    axes: dict[Buffer, int] = {}  # where the rows are in each buffer that the chain writes
    read: Reads = {}
    left_out: set[Kernel] = set()
    misses = 0
    for kernel in waiting:
        loops = [var for var in _row_loops(kernel) if var.size == seed.size] if rows else [seed]
        loops = [var for var in loops if lanes_too or var != kernel.vector]
        free = left_out.isdisjoint(kernel.after)
        found = next(((x, new) for x in loops if free and (new := _own_rows(kernel, x, axes, read))), None)
        if found:
            rows[kernel], misses = found[0], 0
            axes.update(found[1])
            for load in kernel.loads:
                read.setdefault(load.buffer, []).append((load, found[0]))
        elif not rows or (misses := misses + 1) > costs.LOOK_AHEAD:
            break
        elif free and rows.keys().isdisjoint(kernel.after) and kernel.cycles < costs.PARALLEL_CYCLES:
            before.append(kernel)
        else:
            left_out.add(kernel)
    return before, rows


def _own_rows(kernel: Kernel, var: Var, axes: dict[Buffer, int], read: Reads) -> dict[Buffer, int] | None:
    """The row axis of each buffer that the kernel writes, if iteration i of `var` touches only row i of those."""
    new = {}
    for store in kernel.stores:
        own = [axis for axis, at in enumerate(store.index) if at.bare == var]
        if not own:
            return None
        new[store.buffer] = axes.get(store.buffer, own[0])
        if any(load.index[new[store.buffer]].bare != theirs for load, theirs in read.get(store.buffer, ())):
            return None  # another core may not yet have read the old value
    for access in kernel.accesses:
        axis = new.get(access.buffer, axes.get(access.buffer))
        if axis is not None and access.index[axis].bare != var:
            return None
    return new


def parallelize(kernels: list[Kernel], target: Processor, threads: int) -> list[Region]:
    for kernel in kernels:
        if kernel.loop:
            _parallelize_loop(kernel, kernel.loop, target, threads)
    chains, last = _find_chains(kernels, target)
    if threads == 1:
        return _separately(kernels, threads)
    regions = []
    for chain in chains:
        regions += _chained(chain, threads) or _separately(chain, threads)
    return regions + (_side_by_side(last, threads) or _separately(last, threads))


def _parallelize_loop(kernel: Kernel, loop: Loop, target: Processor, threads: int) -> None:
    """If the body is one chain, each core takes its rows through all the steps. Otherwise each step has barriers."""
    body = dict.fromkeys(loop.kernels)
    seeds = _row_loops(loop.kernels[0]) if body and not kernel.checks and kernel.cycles > costs.PARALLEL_CYCLES else []
    rows = next((rows for seed in seeds if len(rows := _grow(body, seed)[1]) == len(body)), None)
    if not rows:
        loop.regions = parallelize(loop.kernels, target, threads)
        return
    _give_rows(rows, target)
    loop.regions = (threads > 1 and _chained(loop.kernels, threads, loop.length)) or _separately(loop.kernels, threads)
    if loop.regions[0].partitions:
        kernel.rows, kernel.chunks = loop.kernels[0].rows, loop.kernels[0].chunks
        kernel.parallel = True
        own = {store.buffer for inner in loop.kernels for store in inner.stores} - {x.buffer for x in kernel.stores}
        for buffer in (loop.iteration, *own):
            buffer.copies = threads


def _separately(kernels: list[Kernel], threads: int) -> list[Region]:
    for kernel in kernels:
        if not kernel.loop:
            kernel.rows = None
            choose_tasks(kernel, threads)
    return [Region([kernel]) for kernel in kernels]


def _chained(chain: list[Kernel], threads: int, iterations: int = 1) -> list[Region]:
    if not chain[0].rows or chain[0].loop:
        return []
    (var, unit), total = chain[0].rows, iterations * sum(kernel.cycles for kernel in chain)
    count = -(-var.size // unit)
    cores = min(threads, count, int(2 * total / costs.PARALLEL_CYCLES))
    apart = iterations * sum(min(kernel.cycles, kernel.cycles / threads + costs.DISPATCH_CYCLES) for kernel in chain)
    ends = [min(core * count // cores * unit, var.size) for core in range(cores + 1)]
    if total * max(map(operator.sub, ends[1:], ends)) / var.size + costs.DISPATCH_CYCLES > apart:
        return []
    tasks = min(count, cores * tasks_each(total / iterations / cores))
    for kernel in chain:
        assert kernel.rows
        kernel.chunks = {kernel.rows[0]: (unit, tasks)}
        for store in kernel.stores:
            store.buffer.cut = [at.bare for at in store.index].index(kernel.rows[0])
    return [Region(chain, [[(kernel, task) for kernel in chain] for task in range(tasks)])]


def _side_by_side(kernels: list[Kernel], threads: int) -> list[Region]:
    """A kernel is cut up only if it is more than one core's part of the work, or if its weight already is cut up."""
    total = sum(kernel.cycles for kernel in kernels)
    cores = min(threads, int(2 * total / costs.PARALLEL_CYCLES))
    if cores < 2 or len(kernels) < 2:
        return []
    partitions: list[list[tuple[Kernel, int]]] = [[] for _ in range(cores)]
    loads = [0.0] * cores
    for kernel in sorted(kernels, key=lambda kernel: -kernel.cycles):
        idlest = loads.index(min(loads))
        too_much = loads[idlest] + kernel.cycles > costs.UNEVEN * total / cores
        choose_tasks(kernel, cores if too_much or any(x.buffer.cut is not None for x in kernel.stores) else 1)
        for task in range(kernel.tasks):
            core = task * cores // kernel.tasks if kernel.parallel else idlest
            partitions[core].append((kernel, task))
            loads[core] += kernel.cycles / kernel.tasks
    return [Region(kernels, [tasks for tasks in partitions if tasks])]
