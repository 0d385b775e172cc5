"""Cut each kernel into tasks that fit the cache, and that cores can take one each."""

from __future__ import annotations

import math

from .. import costs
from ..kernels import Expr, Kernel, Store, Var, loaded_places, round_up, variables
from .tiling import rounded_layout
from .vectorize import column_bytes, is_prepackable, is_scattered, panel_depth, reuse


def choose_tasks(kernel: Kernel, threads: int) -> None:
    """Call this in running order: each kernel prefers the partition that earlier ones gave its buffers."""
    vector, packed = kernel.vector, kernel.packed
    units = {var: kernel.tile.get(var, 1) for var in kernel.outer}
    pieces = dict.fromkeys(kernel.outer, 1)
    if vector:  # whole cache lines, to avoid false sharing
        units[vector] = math.lcm(units[vector], costs.LINE // 4)
    counts = {var: -(-var.size // unit) for var, unit in units.items()}
    depth = panel_depth(kernel, packed, vector) if packed else []
    if packed and vector:
        panel = column_bytes(kernel) * units[vector]
        rounds_rows = kernel.paired and is_scattered(kernel.unpacked, kernel.paired)
        most = costs.BFLOAT16_PACK_BYTES if rounds_rows else costs.PACK_BYTES
        pieces[vector] = -(-counts[vector] // max(1, most // panel))
    free = [var for var in kernel.outer if is_separable(kernel, var)]
    options = [var for var in free if counts[var] > 1 and var not in depth]
    may_share = threads > 1 and all(var in free for var, n in pieces.items() if n > 1)
    if may_share and options and kernel.cycles > costs.PARALLEL_CYCLES:
        cores = min(threads, int(2 * kernel.cycles / costs.PARALLEL_CYCLES))
        wanted = cores * tasks_each(kernel.cycles / cores)

        def cycles(var: Var) -> float:
            busiest = min(1.0, -(-counts[var] // cores) * units[var] / var.size)
            return kernel.cycles * busiest + _traffic(kernel, var) / costs.BYTES_PER_CYCLE

        var = min(options, key=cycles)
        if packed and var not in packed.vars and not is_prepackable(packed):  # each task packs it again
            wanted = cores if reuse(kernel, packed) < wanted * costs.REPACK_REUSE else wanted
        pieces[var] = min(counts[var], round_up(pieces[var], wanted))
        pieces = {var: pieces[var], **pieces}  # first, so that each core's run of tasks is one stretch of it
        kernel.parallel = True
        for access in kernel.accesses:
            if isinstance(access, Store) or (access.buffer.role == "state" and access.buffer.cut is None):
                access.buffer.cut = _axis(access, var)
    kernel.chunks = {var: (units[var], n) for var, n in pieces.items() if n > 1}


def tasks_each(cycles: float) -> int:
    """Into how many tasks to cut one core's work: a power of two, which tends to divide its rows evenly."""
    wanted = max(1, min(costs.TASKS_EACH, int(cycles / costs.TASK_CYCLES)))
    return 1 << (wanted.bit_length() - 1)


def packing_bytes(kernel: Kernel) -> int:
    factor, vector = kernel.packed, kernel.vector
    if not factor or not vector or not kernel.term:
        return 0
    unit, pieces = ({} if kernel.rows else kernel.chunks).get(vector, (kernel.tile[vector], 1))  # rows may come whole
    width = round_up(vector.size, unit * pieces) // pieces
    return width * column_bytes(kernel) + rounded_layout(kernel)[1]


def _axis(access: Expr | Store, var: Var) -> int | None:
    return next((axis for axis, at in enumerate(access.index) if var in variables((at,))), None)


def _traffic(kernel: Kernel, var: Var) -> float:
    """The bytes that a core must fetch from the others, if the kernel is cut along `var`."""
    total, remote = 0.0, costs.REMOTE_FRACTION
    moved = [
        x for x in kernel.loads if x.buffer.role != "constant" and (x.buffer.role != "table" or x in kernel.factors)
    ]
    for load in {load.buffer: load for load in moved}.values():
        buffer, axis = load.buffer, _axis(load, var)
        if axis is None:
            total += buffer.nbytes * (1.0 if load is kernel.packed else remote)  # each core packs all of a factor
        elif axis != buffer.cut and not (buffer.role == "state" and buffer.cut is None):
            total += buffer.nbytes * (remote if buffer.role == "state" else remote / 2)  # state must also come back
    for buffer in (store.buffer for store in kernel.stores if _axis(store, var) == store.buffer.inner):
        row = buffer.room * buffer.dtype.itemsize  # each core owns part of it, and its prefetcher takes the other's too
        total += buffer.nbytes / row * min(row / 2, costs.OVERRUN_BYTES) * (1 if buffer.role == "state" else remote)
    return total


def is_separable(kernel: Kernel, var: Var) -> bool:
    """Do different iterations of this loop write to different places, in any order?"""
    overlapping = [store for store in kernel.stores if store.adds or loaded_places(store.index)]
    return var not in kernel.unrolled and all(any(at.bare == var for at in store.index) for store in overlapping)
