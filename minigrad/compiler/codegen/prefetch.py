"""Asking for memory before a kernel needs it, where the processor cannot see the need coming."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from .. import costs
from ..passes.tiling import unrolling
from ..passes.vectorize import is_scattered
from .evaluator import Evaluator, Tile, Turn


def for_epilogue(writer: Evaluator, tile: Tile, totals: int) -> Callable[[Tile], None] | None:
    """Ask for what the epilogue will read from afar, so that it arrives while the sums are formed.

    So many requests at once stall the sums. A long sum therefore gets a function to call at each turn, which now and
    then asks for one more row of the tile.
    """
    kernel, code = writer.kernel, writer.code
    vector, summed, written = kernel.vector, kernel.inner[-1], {store.buffer for store in kernel.stores}
    large = [expr for expr in writer.epilogue if expr.op == "load" and expr.buffer.nbytes > costs.FAR_BYTES]
    loads = [load for load in large if vector in load.vars and not is_scattered(load, vector)]

    def ask(part: Tile) -> None:
        points = writer.points(part, vector)
        for load, point in itertools.product(loads, points):
            if point is points[0] or (vector and point.turns[vector].constant * load.dtype.itemsize % costs.LINE == 0):
                code.prefetch(writer.address(load, point), to_write=load.buffer in written)

    rows = max((var for var in tile if var != vector), key=lambda var: tile[var][1], default=None)
    is_plain_loop = len(kernel.inner) == 1 and unrolling(kernel, totals)[0] == {summed: 1}
    if not (loads and rows and is_plain_loop and 1 < tile[rows][1] <= summed.size // costs.PREFETCH_TURNS):
        ask(tile)
        return None
    start, count = tile[rows]
    gap = 1 << ((summed.size // count).bit_length() - 1)

    def at_each_turn(inner: Tile) -> None:
        turn = inner[summed][0].register
        assert turn
        with code.when((turn & (gap - 1)).equals(0)), code.when(turn < count * gap), writer.branch():
            ask({**tile, rows: (start.add(Turn(turn / gap, 0)), 1)})

    return at_each_turn
