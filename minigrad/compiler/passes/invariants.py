"""Constant folding: find the work that gives the same at every call, until a weight that it reads is assigned."""

from __future__ import annotations

from dataclasses import replace

from .. import costs
from ..kernels import Buffer, Kernel, Store, loaded_places, round_up, volume, with_bodies
from .vectorize import column_bytes, is_prepackable, is_streamed, panel_depth


def find_invariants(kernels: list[Kernel]) -> list[Kernel]:
    """The kernels that read only constants, state that no kernel writes, and each other's results.

    All those buffers are marked as frozen. A large weight that only products read in a call becomes a table: they read
    it in place or pack it, so a copy in another layout would waste memory.
    """
    invariant = [x for x in kernels if _only_fills_temporaries(x)]
    while True:  # a buffer may have several writers, so one sweep is not enough
        chosen = set(invariant)
        rest = with_bodies([x for x in kernels if x not in chosen])
        varying = written(rest)
        invariant = [x for x in invariant if not any(y in varying or y.role == "argument" for y in x.buffers)]
        if len(invariant) == len(chosen):
            break
    others = {x.buffer for kernel in rest for x in kernel.loads if not (x in kernel.factors or loaded_places(x.index))}
    for load in (load for kernel in with_bodies(kernels) for load in kernel.loads):
        load.buffer.frozen = load.buffer not in varying and load.buffer.role not in ("argument", "iteration")
        if load.buffer.role == "state" and is_streamed(load) and load.buffer not in others:
            load.buffer.role, load.buffer.cut = "table", 0
    return invariant


def worth_folding(invariant: list[Kernel]) -> list[Kernel]:
    if sum(x.cycles for x in invariant) > costs.FOLD_CYCLES:
        return invariant
    for buffer in written(invariant):
        buffer.frozen = False
    return []


def split_off_packing(kernels: list[Kernel]) -> list[Kernel]:
    """Kernels that pack the frozen factors. The products, whose tiles must be final, then read those copies."""
    found: dict[object, Kernel] = {}  # products that pack a weight alike share one copy
    for kernel in with_bodies(kernels):
        factor, vector = kernel.packed, kernel.vector
        if not (factor and vector and is_prepackable(factor)):
            continue
        size = volume(kernel.batch_loops) * round_up(vector.size, kernel.tile[vector]) * column_bytes(kernel)
        panels = replace(factor.buffer, name=f"packed_{factor.buffer.name}", role="temporary", nbytes=size)
        stores, depth = [Store(panels, factor.index, factor)], panel_depth(kernel, factor, vector)
        packer = Kernel([*kernel.batch_loops, vector], stores, depth, vector=vector, lanes=kernel.lanes)
        packer.tile, packer.packed = {vector: kernel.tile[vector]}, factor
        packer.paired, packer.widens = kernel.paired, kernel.widens
        kernel.read_from(factor, found.setdefault((factor.buffer, packer.pattern()), packer).stores[0].buffer)
        kernel.prepacked = True
    return list(found.values())


def written(kernels: list[Kernel]) -> dict[Buffer, None]:
    return {store.buffer: None for kernel in kernels for store in kernel.stores}


def _only_fills_temporaries(kernel: Kernel) -> bool:
    return not (kernel.loop or kernel.checks) and all(store.buffer.role == "temporary" for store in kernel.stores)
