"""Store an array in bfloat16 as it is computed, so that the products which read it need not round it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ..kernels import BFLOAT16, Buffer, Expr, Kernel, Store
from .vectorize import is_scattered


def store_rounded(kernels: list[Kernel]) -> None:
    """The float32 array stays only if something else reads it. Then a copy must be one that a tile reads in place."""
    readers: defaultdict[Buffer, list[tuple[Kernel, Expr]]] = defaultdict(list)
    writers: defaultdict[Buffer, list[tuple[Kernel, Store]]] = defaultdict(list)
    for kernel in kernels:
        for load in kernel.loads:
            readers[load.buffer].append((kernel, load))
        for store in kernel.stores:
            writers[store.buffer].append((kernel, store))
    for buffer, stores in writers.items():
        if buffer.role != "temporary" or any(kernel.loop or kernel.call or store.adds for kernel, store in stores):
            continue
        products = [(x, load) for x, load in readers[buffer] if _rounds(x, load)]
        in_place = any(load is not x.packed and not is_scattered(load, x.paired) for x, load in products)
        only_products = len(products) == len(readers[buffer])
        if not (products and (in_place or only_products)):
            continue
        rounded = replace(buffer, name=f"rounded_{buffer.name}", dtype=BFLOAT16, nbytes=buffer.nbytes // 2)
        for kernel, store in stores:
            value = Expr("bfloat16", BFLOAT16, (store.value,), store.value.vars)
            kernel.stores = [x for x in kernel.stores if x is not store or not only_products]
            kernel.stores.append(Store(rounded, store.index, value))
        for kernel, load in products:
            kernel.read_from(load, rounded)


def _rounds(kernel: Kernel, load: Expr) -> bool:
    return bool(kernel.paired) and not kernel.widens and load in kernel.factors and load not in kernel.epilogue
