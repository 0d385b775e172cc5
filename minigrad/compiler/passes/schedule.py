"""Order the kernels so that state is updated in place, and give every buffer its memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container

from .. import costs
from ..kernels import Buffer, Expr, Kernel, Region, Store, round_up, variables


def order(kernels: list[Kernel], carries: Container[Buffer] = ()) -> list[Kernel]:
    """Index checks come as early as they can, so that a bad index stops a step before it changes anything."""
    readers: dict[Buffer, dict[Kernel, None]] = {}
    for kernel in kernels:
        if loop := kernel.loop:
            loop.kernels = order(loop.kernels, loop.carries)
        for load in kernel.loads:
            readers.setdefault(load.buffer, {})[kernel] = None
    copies = []
    for kernel in kernels:
        for store in kernel.stores:
            if store.buffer.role == "state" or store.buffer in carries:
                users = readers.get(store.buffer, {})
                if _overwrites_too_soon(kernel, store) or any(user.needs(kernel) for user in users):
                    copies.append(_write_later(kernel, store))
                    copies[-1].after.update(users)
                else:
                    kernel.after.update((user, None) for user in users if user is not kernel)
    done: dict[Kernel, None] = {}
    stack = sorted(kernels + copies, key=lambda kernel: not kernel.checks)[::-1]
    while stack:
        waiting = [earlier for earlier in stack[-1].after if earlier not in done]
        stack += reversed(waiting)
        if not waiting:
            done[stack.pop()] = None
    return list(done)


def _overwrites_too_soon(kernel: Kernel, store: Store) -> bool:
    """Does the kernel read any element of the buffer but the one that it is about to replace?"""
    elsewhere = [load for load in kernel.epilogue if load.index != store.index]
    return any(load.buffer is store.buffer for load in kernel.reduction + elsewhere)


def _write_later(kernel: Kernel, store: Store) -> Kernel:
    state = store.buffer
    store.buffer = Buffer(f"next_{state.name}", "temporary", state.shape, state.dtype)
    value = Expr("load", state.dtype, (), tuple(sorted(variables(store.index))), store.buffer, store.index)
    return Kernel(list(kernel.outer), [Store(state, store.index, value)], after={kernel: None})


def _localize(regions: list[Region], lasting: list[Buffer], threads: int) -> None:
    """A large array that only one chain uses needs room for just one task's rows, which then stay in the cache."""
    users = Counter(x for region in regions for x in {x for kernel in region.kernels for x in kernel.buffers})
    for region in regions:
        if len(region.partitions) > threads and region.kernels[0].rows:
            (var, unit), tasks = region.kernels[0].rows, len(region.partitions)
            for x in {store.buffer for kernel in region.kernels for store in kernel.stores}.difference(lasting):
                if users[x] == 1 and x.cut == 0 != x.inner and x.nbytes > costs.LARGE_ARRAY_BYTES:
                    x.local, x.copies = True, threads
                    x.nbytes = round_up(var.size, unit * tasks) // tasks * x.byte_strides[0]


def _is_pooled(buffer: Buffer) -> bool:
    return buffer.nbytes > costs.SHARED_BYTES and buffer.copies == 1 and not buffer.bordered


def _place_pooled(regions: list[Region], start: int) -> int:
    """Largest first, each takes the lowest place that is free for all its life. Returns where they end."""
    lives: dict[Buffer, range] = {}  # in whole regions, since within one a core may be ahead of another
    for now, region in enumerate(regions):
        for kernel in region.kernels:
            for x in (store.buffer for store in kernel.stores):
                if x.role == "temporary" and not x.offset and _is_pooled(x):
                    lives[x] = range(lives[x].start if x in lives else now, now + 1)
            lives.update((x.buffer, range(lives[x.buffer].start, now + 1)) for x in kernel.loads if x.buffer in lives)
    ends: dict[Buffer, int] = {}
    for buffer in sorted(lives, key=lambda x: -x.nbytes):
        buffer.offset, size, life = start, round_up(buffer.nbytes, costs.LINE), lives[buffer]
        alive = [x for x in ends if lives[x].start < life.stop and life.start < lives[x].stop]
        for other in sorted(alive, key=lambda x: x.offset):
            if other.offset < buffer.offset + size:
                buffer.offset = max(buffer.offset, ends[other])
        ends[buffer] = buffer.offset + size
    return max(ends.values(), default=start)


def allocate(regions: list[Region], lasting: list[Buffer], end: int, threads: int = 1) -> int:
    """Set each buffer's offset in the arena, from `end` on, and return the new end.

    A temporary takes over a dead one only if that has the same size and was partitioned between cores in the same way.
    Its lines are then already in the right core's cache. Those that no such cache would hold are pooled instead.
    """

    def append(buffer: Buffer) -> int:
        size = 8 if buffer.outside else buffer.nbytes if buffer.copies == 1 else buffer.copies * buffer.spacing
        buffer.offset = round_up(end, costs.LINE if size > 8 else 8)
        return buffer.offset + size

    if threads > 1:
        _localize(regions, lasting, threads)
    for buffer in sorted(lasting, key=lambda buffer: (not buffer.outside, buffer.nbytes)):
        end = append(buffer)
    end = _place_pooled(regions, round_up(end, costs.LINE))
    last_reader = {x.buffer: kernel for region in regions for kernel in region.kernels for x in kernel.loads}
    ending: dict[Kernel, list[Buffer]] = {}  # by the last kernel that uses them
    dead: defaultdict[tuple[int, int | None, bool], list[int]] = defaultdict(list)

    def spares(buffer: Buffer) -> list[int]:
        return [] if buffer.bordered else dead[buffer.nbytes, buffer.cut, buffer.local]

    for region in regions:
        shared = []
        for kernel in region.kernels:
            for buffer in (store.buffer for store in kernel.stores):
                if buffer.role == "temporary" and not buffer.offset:
                    if spares(buffer):
                        buffer.offset = spares(buffer).pop()
                    else:
                        end = append(buffer)
                    ending.setdefault(last_reader.get(buffer, kernel), []).append(buffer)
            for buffer in ending.pop(kernel, []):
                spares(buffer).append(buffer.offset) if buffer.local else shared.append(buffer)
        for buffer in shared:  # not sooner: within a region, one core may be ahead of another
            spares(buffer).append(buffer.offset)
    for loop in filter(None, (region.kernels[0].loop for region in regions)):
        end = allocate(loop.regions, [loop.iteration], end)
    return round_up(end, costs.LINE)
