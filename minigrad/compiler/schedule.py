"""Stage 3: order the kernels so that state is updated in place, and give every buffer its memory."""

from __future__ import annotations

from .kernels import Buffer, Expr, Kernel, Store, variables

LINE = 64  # bytes in a cache line, and in the widest vector


def order(kernels: list[Kernel]) -> list[Kernel]:
    """Index checks come as early as they can, so that a bad index stops a step before it changes anything."""
    readers: dict[Buffer, dict[Kernel, None]] = {}
    for kernel in kernels:
        for load in kernel.loads:
            readers.setdefault(load.buffer, {})[kernel] = None
    copies = []
    for kernel in kernels:
        for store in kernel.stores:
            if store.buffer.role == "state":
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


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def allocate(kernels: list[Kernel], lasting: list[Buffer], start: int) -> int:
    """Set each buffer's offset in the arena, from `start` on, and return the end. Temporaries reuse dead ones' room."""
    for buffer in lasting:
        if buffer.outside:
            buffer.offset, start = start, start + 8
    for buffer in sorted(lasting, key=lambda buffer: buffer.nbytes):
        if not buffer.outside:
            buffer.offset = round_up(start, LINE if buffer.nbytes > 8 else 8)
            start = buffer.offset + buffer.nbytes
    start = end = round_up(start, LINE)
    last_use = {load.buffer: position for position, kernel in enumerate(kernels) for load in kernel.loads}
    live: list[Buffer] = []
    for position, kernel in enumerate(kernels):
        for buffer in (store.buffer for store in kernel.stores):
            if buffer.role != "temporary" or buffer in live:
                continue
            buffer.offset = start
            for other in sorted(live, key=lambda other: other.offset):
                if other.offset >= buffer.offset + buffer.nbytes:
                    break
                buffer.offset = round_up(other.offset + other.nbytes, LINE)
            live.append(buffer)
            end = max(end, buffer.offset + buffer.nbytes)
        live = [buffer for buffer in live if last_use.get(buffer, 0) > position]
    return round_up(end, LINE)
