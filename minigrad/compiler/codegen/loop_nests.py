"""Write one kernel's loops as an LLVM function that carries out one task."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .. import costs
from ..kernels import EXPENSIVE, UNROUNDED, Affine, Buffer, Expr, Kernel, Store, Var, round_up, volume
from ..passes.regions import WHOLE
from ..passes.tiling import adjacent_loop, unrolling
from ..passes.vectorize import column_bytes, is_scattered, panel_depth
from . import bfloat16, prefetch
from .evaluator import Evaluator, Iteration, Point, Tile
from .llvm_text import BYTE, INT64, Function, Register
from .vector_math import OPERATIONS

Body = Callable[[Tile, list[Register]], list[Register]]
TASK = "ptr %arena, i64 %task, i64 %thread"


def emit_kernel(
    kernel: Kernel, name: str, declarations: dict[str, None], scratch: tuple[int, int], given: list[Buffer]
) -> str:
    """`scratch` is where the threads' room for packing starts, and each one's bytes. `given` buffers are arguments."""
    pointers = {buffer: f"%buffer{i}" for i, buffer in enumerate(given)}
    parameters = "".join(f", ptr {pointer}" for pointer in pointers.values())
    code = Function(f"internal void @{name}({TASK}{parameters})", declarations)
    writer = KernelWriter(code, kernel)
    writer.known.update(pointers)
    writer.write(*scratch)
    return code.finish()


class KernelWriter(Evaluator):
    def write(self, scratch: int, scratch_bytes: int) -> None:
        kernel, code = self.kernel, self.code
        self.ranges: dict[Var, tuple[Register, Register]] = {}
        task = Register(code, "%task", INT64)
        whole = task.equals(WHOLE)
        for var, (unit, pieces) in reversed(kernel.chunks.items()):
            count, piece, task = -(-var.size // unit), task % pieces, task / pieces
            start, stop = piece * count / pieces * unit, (piece + 1) * count / pieces * unit
            self.ranges[var] = (
                (whole.choose(0, start), whole.choose(count * unit, stop)) if kernel.rows else (start, stop)
            )
        for buffer in kernel.buffers:
            base = self.base(buffer)
            if buffer.local and kernel.rows:
                self.known[buffer] = code.offset(base, self.ranges[kernel.rows[0]][0] * -buffer.byte_strides[0])
        for expr in kernel.reduction + kernel.epilogue:
            if expr.op == "load" and not expr.vars:
                self.spread(self.value(expr, Point({})), Point({}, kernel.vector))
        self.spill: str | None = None
        if not kernel.packed:
            self.nest(kernel.outer, kernel.tile, {}, self.finish_tile)
            return
        shared = kernel.batch_loops
        if not kernel.term:
            self.nest(shared, {}, {}, lambda tile, _: self.pack(self.panels_in(kernel.stores[0].buffer, tile), tile))
            return
        room = code.offset("%arena", Register(code, "%thread", INT64) * scratch_bytes + scratch)
        loops = [var for var in kernel.outer if var not in shared]
        rows = [var for var in loops if var in kernel.unpacked.vars]

        def multiply_rows(tile: Tile, _: list[Register]) -> list[Register]:
            if self.rounded_bytes:
                self.round_rows(room, tile)
            return self.nest([var for var in loops if var not in rows], kernel.tile, tile, self.finish_tile)

        def pack_and_multiply(tile: Tile, _: list[Register]) -> list[Register]:
            if kernel.packed and kernel.prepacked:
                self.panels = self.panels_in(kernel.packed.buffer, tile)
            else:
                self.pack(code.offset(room, self.rounded_bytes), tile)
            return self.nest(rows, kernel.tile, tile, multiply_rows)

        self.nest(shared, {}, {}, pack_and_multiply)

    # Loops

    def nest(
        self, loops: list[Var], steps: dict[Var, int], tile: Tile, body: Body, carried: list[Register] | None = None
    ) -> list[Register]:
        """Run `body` on every tile of the loops. A last, smaller tile gets code of its own."""
        carried = carried or []
        if not loops:
            return body(tile, carried)
        code, var, step = self.code, loops[0], steps.get(loops[0], 1) * self.unit(loops[0])
        size = round_up(var.size, self.lanes) if var == self.kernel.vector and self.kernel.whole_vectors else var.size
        whole = size - size % step

        def inside(iteration: Iteration, count: int, values: list[Register]) -> list[Register]:
            with self.branch():
                return self.nest(loops[1:], steps, {**tile, var: (iteration, count)}, body, values)

        def iteration(counter: Register, values: list[Register]) -> list[Register]:
            return inside(Iteration(counter, 0), step, values)

        if var in self.ranges:
            start, stop = self.ranges[var]
            with code.when(start < whole):
                code.loop(start, (stop < whole).choose(stop, whole), step, iteration)
            if whole < size:
                with code.when(stop > whole):
                    inside(Iteration(None, whole), size - whole, [])
            return []
        if whole > step:
            carried = code.loop(code.constant(0), code.constant(whole), step, iteration, carried)
        elif whole:
            carried = inside(Iteration(None, 0), step, carried)
        return inside(Iteration(None, whole), size - whole, carried) if whole < size else carried

    def panels_in(self, buffer: Buffer, batch: Tile) -> str:
        """Where a prepacked factor's copy starts, for one iteration of the batch loops."""
        terms, step = [], buffer.nbytes
        for var in self.kernel.batch_loops:
            terms.append((var, step := step // var.size))
        return self.pointer(self.base(buffer), Affine(0, tuple(terms)), self.points(batch, None)[0], BYTE)

    def pack(self, panels: str, outer: Tile) -> list[Register]:
        kernel, factor, vector = self.kernel, self.kernel.packed, self.kernel.vector
        assert factor and vector
        depth = panel_depth(kernel, factor, vector)
        if vector in self.ranges:  # so that the task's first column lands at the start of the copy
            panels = self.code.offset(
                panels, self.ranges[vector][0] * -(column_bytes(kernel) // factor.dtype.itemsize), factor.dtype
            )

        lanes, scattered = self.lanes, is_scattered(factor, vector)
        # If the factor's elements are adjacent along another loop, read vectors along that, and transpose them.
        across = next((var for var in depth if scattered and var.size >= lanes and not is_scattered(factor, var)), None)

        def copy(tile: Tile, _: list[Register]) -> list[Register]:
            for point in self.points(tile, vector):
                self.code.store(self.load_to_pack(factor, point), self.panel_address(panels, point))
            return []

        def in_strips(tile: Tile, _: list[Register]) -> list[Register]:
            """A vector's worth of rows at a time, since the processor can follow only so many streams."""
            assert across
            start, strip = tile[vector][0], Var(-1, tile[vector][1])

            def transpose(within: Tile, _: list[Register]) -> list[Register]:
                (first, count), rest = within[strip], {var: within[var] for var in within if var != strip}
                rows = self.points({**rest, vector: (start.add(first), count)}, across)
                columns = _transposed([self.load_to_pack(factor, row) for row in rows], lanes)
                homes = self.pointer(panels, Affine(0, ((strip, 1),)), Point({strip: first}), factor.dtype)
                for point, column in zip(self.points({**rest, vector: (start, count)}, vector), columns, strict=False):
                    self.code.store(column, self.panel_address(homes, point))
                return []

            loops = [strip, *sorted(depth, key=lambda var: var == across)]
            return self.nest(loops, {strip: lanes, across: lanes}, tile, transpose)

        loops = [vector] if across else [vector, *depth] if scattered else [*depth, vector]
        self.nest(loops, {vector: kernel.tile[vector]}, outer, in_strips if across else copy)
        self.panels = panels
        return []

    def round_rows(self, copy: str, rows: Tile) -> None:
        """Round a tile's rows of the broadcast factor to bfloat16, once for all the task's columns."""
        factor, paired = self.kernel.unpacked, self.kernel.paired
        assert paired
        adjacent, self.rounded = adjacent_loop(self.kernel, factor, paired), (copy, rows)

        def round_tile(tile: Tile, _: list[Register]) -> list[Register]:
            # In order of address, since a short vector spills into the next one's place.
            in_order = dict(sorted(tile.items(), key=lambda item: -self.rounded_strides[item[0]] * self.unit(item[0])))
            for point in self.points(in_order, adjacent):
                self.code.store(self.load_to_pack(factor, point), self.rounded_address(point))
            return []

        summed = [var for var in self.kernel.inner if var in factor.vars]
        self.nest(summed, {paired: self.lanes if adjacent == paired else 1}, rows, round_tile)

    # One tile

    def finish_tile(self, tile: Tile, _: list[Register]) -> list[Register]:
        kernel = self.kernel
        if not kernel.term:
            self.run_stores(self.points(tile, kernel.vector))
        elif kernel.guess:
            points = self.points(tile, kernel.vector)
            self.run_stores(points, [self.mended(kernel.guess, point) for point in points])
        elif kernel.along:
            self.run_stores(self.points(tile, kernel.vector), [self.across(self.reduce(self.points(tile, None)))])
        else:
            rows = math.prod(count for var, (_, count) in tile.items() if var != kernel.vector)
            if kernel.factors and kernel.vector and tile[kernel.vector][1] > self.lanes * rows:
                tile = dict(reversed(tile.items()))  # hold the fewer operands in registers, and stream the others
            points = self.points(tile, kernel.vector)
            ahead = prefetch.for_panels(self, tile) or prefetch.for_epilogue(self, tile, len(points))
            ahead = ahead or prefetch.for_columns(self, tile) or prefetch.for_rows(self, tile)
            self.finish_sums(tile, points, self.reduce(points, ahead))
        return []

    def mended(self, guess: Expr, point: Point) -> Register:
        """The guess in the lanes where it is finite, and the reduction in the others."""
        value = self.spread(self.value(guess, point), point)
        failed = self.masked((value - value).differs(0), point, False)
        longest, *others = sorted(self.kernel.inner, key=lambda var: -var.size)
        zero, term = value.like(0), self.kernel.term
        assert term

        def with_term(tile: Tile, totals: list[Register]) -> list[Register]:
            here = point._replace(iterations=point.iterations | self.points(tile, None)[0].iterations)
            return [totals[0] + self.spread(self.value(term, here), here)]

        def unless_nan(tile: Tile, totals: list[Register]) -> list[Register]:
            """A NaN total is final, so a run that has diverged stays quick."""
            (total,) = totals
            is_open = (failed & total.equals(total)).fold("or")
            return [self.code.rarely(is_open, lambda: total + self.nest(others, {}, tile, with_term, [zero])[0], total)]

        def reduced() -> Register:
            return failed.choose(self.nest([longest], {}, {}, unless_nan, [zero])[0], value)

        return self.code.rarely(failed.fold("or"), reduced, value)

    def reduce(self, points: list[Point], at_each_iteration: Callable[[Tile], None] | None = None) -> list[Register]:
        """The reduction at each point, with all the running totals held in registers."""
        kernel, code, term, along = self.kernel, self.code, self.kernel.term, self.kernel.along
        assert term
        merge, (steps, copies) = OPERATIONS[kernel.reducer], unrolling(kernel, len(points))
        start = code.constant(_identity(kernel.reducer, term.dtype), term.dtype, self.lanes)

        def with_term(total: Register, point: Point) -> Register:
            if kernel.widens and kernel.packed and kernel.paired:
                halves = bfloat16.widened(self.value(kernel.packed, point))
                for i, half in enumerate(halves[: 1 if self.is_unpaired(point) else 2]):
                    other = self.value(kernel.unpacked, point.moved(kernel.paired, i))
                    total = half.multiply_add(self.spread(other, point), total)
                return total
            if term.params == UNROUNDED and term.dtype.kind == "f":
                left, right = (self.spread(self.value(factor, point), point) for factor in term.args)
                return (bfloat16.multiply_add if kernel.paired else Register.multiply_add)(left, right, total)
            return merge(self.spread(self.value(term, point), point), total)

        def accumulate(tile: Tile, totals: list[Register]) -> list[Register]:
            totals = list(totals)
            if at_each_iteration:
                at_each_iteration(tile)
            for n, step in enumerate(self.points(tile, along)):
                for i, point in enumerate(points, n % copies * len(points)):
                    here = (step if along else point)._replace(iterations={**point.iterations, **step.iterations})
                    total = with_term(totals[i], here)
                    totals[i] = self.masked(total, here, totals[i]) if along else total
                    self.store_all(kernel.early, here)
            return totals

        def by_block(tile: Tile, totals: list[Register]) -> list[Register]:
            """A block's terms are added to each other first, which rounds less."""
            first, block = tile[last][0], Var(-1, tile[last][1])

            def within(at: Tile, subtotals: list[Register]) -> list[Register]:
                return accumulate({last: (first.add(at[block][0]), at[block][1])}, subtotals)

            return list(map(merge, totals, self.nest([block], {block: copies}, {}, within, starts)))

        starts, last = [start] * (len(points) * copies), kernel.inner[-1]
        is_long = volume(kernel.inner) == last.size > costs.WINOGRAD_BLOCK
        if kernel.is_transformed and is_long and not (along or kernel.paired):
            totals = self.nest([last], {last: costs.WINOGRAD_BLOCK}, {}, by_block, starts)
        else:
            totals = self.nest(kernel.inner, steps, {}, accumulate, starts)
        for i in reversed(range(len(points), len(totals))):
            totals[i - len(points)] = merge(totals[i - len(points)], totals[i])
        return totals[: len(points)]

    def across(self, vectors: list[Register]) -> Register:
        """Reduce each vector to a number, and give those as one vector. Each round halves the lanes that each has."""
        merge, lanes = OPERATIONS[self.kernel.reducer], self.lanes
        half = 1
        while half < lanes:
            low, high = _interleavings(lanes, half)
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [merge(a.shuffle(low, b), a.shuffle(high, b)) for a, b in pairs]
            half *= 2
        return vectors[0] if self.kernel.vector else vectors[0].lane(0)

    def finish_sums(self, tile: Tile, points: list[Point], totals: list[Register]) -> None:
        """Run the epilogue. A long one is a loop over the tile's rows, whose totals wait on the stack."""
        code, vector, lanes = self.code, self.kernel.vector, self.lanes
        length = sum(costs.SERIES_LENGTH if expr.op in EXPENSIVE else 1 for expr in self.epilogue if expr.vars) + len(
            self.kernel.stores
        )
        ends: list[Expr | Store] = [*self.epilogue, *self.kernel.stores]
        length += 2 * lanes * sum(is_scattered(x, vector) for x in ends if x.buffer)
        if len(points) == 1 or length * len(points) <= costs.UNROLLED_EPILOGUE:
            self.run_stores(points, totals)
            return
        dtype = totals[0].dtype
        spill = self.spill = self.spill or code.stack(32 * lanes * dtype.itemsize)
        for i, total in enumerate(totals):
            code.store(total, code.offset(spill, i * lanes, dtype))
        loops = {Var(-1 - i, count): var for i, (var, (_, count)) in enumerate(tile.items())}  # over the tile alone
        counts = [-(-loop.size // lanes) if var == vector else loop.size for loop, var in loops.items()]
        gaps = {var: math.prod(counts[i + 1 :]) * (1 if var == vector else lanes) for i, var in enumerate(tile)}

        def some_vectors(within: Tile, _: list[Register]) -> list[Register]:
            relative = {var: within[loop] for loop, var in loops.items()}
            place = Affine(0, tuple(gaps.items()))
            waiting = [
                code.load(self.pointer(spill, place, at, dtype), dtype, lanes) for at in self.points(relative, vector)
            ]
            absolute = {var: (tile[var][0].add(iteration), count) for var, (iteration, count) in relative.items()}
            self.run_stores(self.points(absolute, vector), waiting)
            return []

        steps, room = {}, 1 if self.kernel.minor else costs.INTERLEAVED
        for (loop, var), count in sorted(zip(loops.items(), counts, strict=True), key=lambda x: x[0][1] != vector):
            together = max(n for n in range(1, room + 1) if count % n == 0)
            steps[loop], room = together * (lanes if var == vector else 1), room // together
        self.nest(list(loops), steps, {}, some_vectors)


def _interleavings(lanes: int, half: int) -> tuple[list[int], list[int]]:
    """Shuffles that take alternate runs of `half` lanes from two vectors: first their even runs, then their odd."""
    low = [i + (lanes - half) * bool(i & half) for i in range(lanes)]
    return low, [i + half for i in low]


def _transposed(rows: list[Register], lanes: int) -> list[Register]:
    rows = rows + rows[-1:] * (lanes - len(rows))
    for half in (1 << power for power in range(lanes.bit_length() - 1)):
        low, high = _interleavings(lanes, half)
        rows = [rows[i & ~half].shuffle(high if i & half else low, rows[i | half]) for i in range(lanes)]
    return rows


def _identity(reducer: str, dtype: np.dtype) -> float:
    if reducer == "add" or dtype.kind in "bu":
        return 0
    return -math.inf if dtype.kind == "f" else np.iinfo(dtype).min
