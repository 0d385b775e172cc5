"""Software prefetching, for reads that the hardware prefetcher cannot predict."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from .. import costs
from ..kernels import loaded_places
from ..passes.tiling import stride, unrolling
from ..passes.vectorize import is_scattered, is_streamed, reuse
from .evaluator import Evaluator, Iteration, Point, Tile


def for_panels(writer: Evaluator, tile: Tile) -> Callable[[Tile], None] | None:
    """The first rows to meet a large prepacked weight fetch it from memory, and multiply too slowly to run ahead."""
    kernel, code, panels, weight = writer.kernel, writer.code, writer.panels, writer.kernel.packed
    if not (kernel.prepacked and weight and panels and is_streamed(weight)):
        return None
    if reuse(kernel, weight) > costs.PREFETCH_REUSE:
        return None
    columns = {var: tile[var] if var == kernel.vector else (tile[var][0], 1) for var in tile}

    def at_each_iteration(inner: Tile) -> None:
        for point in writer.points(columns | inner, kernel.vector):
            code.prefetch(code.offset(writer.panel_address(panels, point), costs.PREFETCH_BYTES))

    return at_each_iteration


def for_columns(writer: Evaluator, tile: Tile) -> Callable[[Tile], None] | None:
    """A weight's gradient sums down the columns of a large array, a line from each row. Prefetch the next tiles'."""
    kernel = writer.kernel
    if not kernel.packed or kernel.paired:
        return None
    factor, starts = kernel.unpacked, {var: start for var, (start, _) in tile.items()}
    row_bytes = stride(factor, kernel.inner[-1]) * factor.dtype.itemsize
    if factor.buffer.nbytes < costs.SHARED_BYTES or row_bytes < costs.LINE:
        return None

    def at_each_iteration(inner: Tile) -> None:
        point = Point(starts | {var: start for var, (start, _) in inner.items()})
        writer.code.prefetch(writer.code.offset(writer.address(factor, point), costs.LINE))

    return at_each_iteration


def for_rows(writer: Evaluator, tile: Tile) -> Callable[[Tile], None] | None:
    """Rounding a tile's rows of a large factor would wait on memory, so the tile before it prefetches them."""
    kernel, code, paired = writer.kernel, writer.code, writer.kernel.paired
    if not (paired and writer.rounded_bytes) or is_scattered(factor := kernel.unpacked, paired):
        return None
    rows = [var for var, (_, count) in tile.items() if count > 1 and var in factor.vars]
    if len(rows) != 1 or factor.buffer.nbytes < costs.STREAMED_BYTES or loaded_places(factor.index):
        return None
    count, row_bytes = tile[rows[0]][1], stride(factor, rows[0]) * factor.dtype.itemsize
    turns = costs.LINE // (2 * factor.dtype.itemsize)  # of the sum's loop in one line, each of which takes another row

    def at_each_iteration(inner: Tile) -> None:
        point = Point({var: start for var, (start, _) in (tile | inner).items()})
        if term := point.iterations[paired].register:
            first = code.offset(writer.address(factor, point), (term >> 1 & turns - 1) * row_bytes)
            for row in range(count, 2 * count, turns):
                code.prefetch(code.offset(first, row * row_bytes))

    return at_each_iteration


def for_epilogue(writer: Evaluator, tile: Tile, totals: int) -> Callable[[Tile], None] | None:
    """Prefetch the large arrays that the epilogue reads, so that they arrive during the reduction.

    Prefetching a whole tile at once stalls the reduction. For a long reduction, return a per-iteration callback
    that prefetches one row at regular intervals. Otherwise prefetch the tile now and return None.
    """
    kernel, code = writer.kernel, writer.code
    vector, summed, written = kernel.vector, kernel.inner[-1], {store.buffer for store in kernel.stores}
    large = [expr for expr in writer.epilogue if expr.op == "load" and expr.buffer.nbytes > costs.LARGE_ARRAY_BYTES]
    loads = [load for load in large if vector in load.vars and not is_scattered(load, vector)]

    def emit_prefetches(part: Tile) -> None:
        points = writer.points(part, vector)
        for load, point in itertools.product(loads, points):
            if point is points[0] or (
                vector and point.iterations[vector].constant * load.dtype.itemsize % costs.LINE == 0
            ):
                code.prefetch(writer.address(load, point), to_write=load.buffer in written)

    rows = max((var for var in tile if var != vector), key=lambda var: tile[var][1], default=None)
    is_plain_loop = len(kernel.inner) == 1 and unrolling(kernel, totals)[0] == {summed: 1}
    is_plain_loop &= not kernel.is_transformed
    if not (loads and rows and is_plain_loop and 1 < tile[rows][1] <= summed.size // costs.PREFETCH_ITERATIONS):
        emit_prefetches(tile)
        return None
    start, count = tile[rows]
    interval = 1 << ((summed.size // count).bit_length() - 1)

    def at_each_iteration(inner: Tile) -> None:
        iteration = inner[summed][0].register
        assert iteration
        with (
            code.when((iteration & (interval - 1)).equals(0)),
            code.when(iteration < count * interval),
            writer.branch(),
        ):
            emit_prefetches({**tile, rows: (start.add(Iteration(iteration / interval, 0)), 1)})

    return at_each_iteration
