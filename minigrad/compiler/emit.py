"""Stage 6: write one kernel's loops as an LLVM function that carries out one task."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from .access import Evaluator, Point, Turn
from .builder import BOOL, INT64, Function, Value
from .elementwise import OPERATIONS
from .fuse import COSTLY
from .kernels import Kernel, Var, volume
from .layout import is_scattered, panel_depth
from .schedule import round_up
from .tiling import BUSY_ACCUMULATORS

Tile = dict[Var, tuple[Turn, int]]  # where each loop's tile starts, and how many turns it covers
Body = Callable[[Tile, list[Value]], list[Value]]
UNROLLED_EPILOGUE = 150  # instructions; a longer one becomes a loop over the tile


def staging_bytes(kernel: Kernel) -> int:
    factor, vector = kernel.staged, kernel.vector
    if not factor or not vector:
        return 0
    width = kernel.chunks.get(vector, round_up(vector.size, kernel.tile[vector]))
    return width * volume(panel_depth(kernel, factor, vector)) * factor.dtype.itemsize


def emit_kernel(kernel: Kernel, name: str, declarations: dict[str, None], scratch: Callable[[Function], str]) -> str:
    code = Function(f"internal void @{name}(ptr %arena, i64 %task, i64 %thread)", declarations)
    KernelWriter(code, kernel).write(scratch)
    code.do("ret void")
    return code.text()


class KernelWriter(Evaluator):
    def write(self, scratch: Callable[[Function], str]) -> None:
        kernel, code = self.kernel, self.code
        self.ranges: dict[Var, tuple[Value, Value]] = {}
        task = Value(code, "%task", INT64)
        for var, chunk in reversed(kernel.chunks.items()):
            count = -(-var.size // chunk)
            start = task % count * chunk
            self.ranges[var], task = (start, start + chunk), task / count
        for access in (*kernel.loads, *kernel.stores):
            self.base(access.buffer)
        for expr in kernel.reduction + kernel.epilogue:
            if expr.op == "load" and not expr.vars:
                self.spread(self.value(expr, Point({})), Point({}, kernel.vector))
        self.spill: str | None = None
        if not kernel.staged:
            self.nest(kernel.outer, kernel.tile, {}, self.finish_tile)
            return
        shared = [var for var in kernel.outer if all(var in factor.vars for factor in kernel.factors)]
        panels = scratch(code)

        def stage_and_multiply(tile: Tile, _: list[Value]) -> list[Value]:
            self.stage(panels, tile)
            return self.nest([var for var in kernel.outer if var not in shared], kernel.tile, tile, self.finish_tile)

        self.nest(shared, {}, {}, stage_and_multiply)

    # Loops

    def nest(
        self, loops: list[Var], steps: dict[Var, int], tile: Tile, body: Body, carried: list[Value] | None = None
    ) -> list[Value]:
        """Run `body` on every tile of the loops. A last, smaller tile gets code of its own."""
        carried = carried or []
        if not loops:
            return body(tile, carried)
        code, var, step = self.code, loops[0], steps.get(loops[0], 1)
        size = round_up(var.size, self.lanes) if var == self.kernel.vector and self.kernel.whole_vectors else var.size
        whole = size - size % step

        def inside(turn: Turn, count: int, values: list[Value]) -> list[Value]:
            with self.branch():
                return self.nest(loops[1:], steps, {**tile, var: (turn, count)}, body, values)

        def turn(counter: Value, values: list[Value]) -> list[Value]:
            return inside(Turn(counter, 0), step, values)

        if var in self.ranges:
            start, stop = self.ranges[var]
            with code.when(start < whole):
                code.loop(start, (stop < whole).choose(stop, whole), step, turn)
            if whole < size:
                with code.when(stop > whole):
                    inside(Turn(None, whole), size - whole, [])
            return []
        if whole > step:
            carried = code.loop(code.constant(0), code.constant(whole), step, turn, carried)
        elif whole:
            carried = inside(Turn(None, 0), step, carried)
        return inside(Turn(None, whole), size - whole, carried) if whole < size else carried

    def points(self, tile: Tile, vector: Var | None, fixed: Point | None = None) -> list[Point]:
        """Each vector of a tile, the last loop moving fastest."""
        found = []
        offsets = [range(0, count, self.lanes if var == vector else 1) for var, (_, count) in tile.items()]
        for choice in itertools.product(*offsets):
            turns = {var: start.plus(offset) for (var, (start, _)), offset in zip(tile.items(), choice, strict=True)}
            valid = min(self.lanes, tile[vector][1] - choice[list(tile).index(vector)]) if vector in tile else 1
            found.append(Point({**(fixed.turns if fixed else {}), **turns}, vector if vector in tile else None, valid))
        return found

    def stage(self, panels: str, outer: Tile) -> None:
        kernel, factor, vector = self.kernel, self.kernel.staged, self.kernel.vector
        assert factor and vector
        depth = panel_depth(kernel, factor, vector)
        if vector in self.ranges:  # so that the task's first column lands at the start of the copy
            panels = self.code.offset(panels, self.ranges[vector][0] * -volume(depth), factor.dtype)

        def copy(tile: Tile, _: list[Value]) -> list[Value]:
            for point in self.points(tile, vector):
                self.code.store(self.load(factor, point), self.panel_address(panels, point))
            return []

        self.nest(
            [vector, *depth] if is_scattered(factor, vector) else [*depth, vector],
            {vector: kernel.tile[vector]},
            outer,
            copy,
        )
        self.panels = panels

    # One tile

    def finish_tile(self, tile: Tile, _: list[Value]) -> list[Value]:
        kernel = self.kernel
        if not kernel.term:
            for point in self.points(tile, kernel.vector):
                self.run_stores(point)
        elif kernel.along:
            (point,) = self.points(tile, kernel.vector)
            self.run_stores(point, self.across(self.reduce(self.points(tile, None))))
        else:
            if (
                len(kernel.factors) == 2
                and kernel.vector
                and tile[kernel.vector][1] ** 2 > self.lanes * volume_of(tile)
            ):
                tile = dict(reversed(tile.items()))  # hold the fewer operands in registers, and stream the others
            points = self.points(tile, kernel.vector)
            self.finish_sums(tile, points, self.reduce(points))
        return []

    def reduce(self, points: list[Point]) -> list[Value]:
        """The reduction at each point, with all the running totals held in registers."""
        kernel, code, term, along = self.kernel, self.code, self.kernel.term, self.kernel.along
        assert term
        merge, last = OPERATIONS[kernel.reducer], kernel.inner[-1]
        width = self.lanes if along else 1
        turns = -(-last.size // width)
        # Too few totals would each wait on their own last addition, so keep several of each.
        copies = max(1, min(BUSY_ACCUMULATORS // len(points), turns // 4, 4))
        size = len(points) * max(1, len(kernel.reduction) - 2)
        unroll = turns if turns * size <= 64 else copies * max(1, min(2, 24 // (size * copies)))
        start = code.constant(_identity(kernel.reducer, term.dtype), term.dtype, self.lanes)

        def accumulate(tile: Tile, totals: list[Value]) -> list[Value]:
            totals = list(totals)
            for n, step in enumerate(self.points(tile, along)):
                for i, point in enumerate(points, n % copies * len(points)):
                    here = (step if along else point)._replace(turns={**point.turns, **step.turns})
                    value = self.spread(self.value(term, here), here)
                    if along and here.valid < self.lanes:
                        value = code.constant(
                            [lane < here.valid for lane in range(self.lanes)], BOOL, self.lanes
                        ).choose(value, start)
                    totals[i] = merge(value, totals[i])
            return totals

        totals = self.nest(kernel.inner, {last: unroll * width}, {}, accumulate, [start] * (len(points) * copies))
        for i in reversed(range(len(points), len(totals))):
            totals[i - len(points)] = merge(totals[i - len(points)], totals[i])
        return totals[: len(points)]

    def across(self, vectors: list[Value]) -> Value:
        """Reduce each vector to a number, and give those as one vector. Each round halves the lanes that each has."""
        merge, lanes = OPERATIONS[self.kernel.reducer], self.lanes
        half = 1
        while half < lanes:
            low = [i + (lanes - half) * bool(i & half) for i in range(lanes)]
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [merge(a.shuffle(low, b), a.shuffle([i + half for i in low], b)) for a, b in pairs]
            half *= 2
        return vectors[0] if self.kernel.vector else vectors[0].lane(0)

    def finish_sums(self, tile: Tile, points: list[Point], totals: list[Value]) -> None:
        code, vector, lanes = self.code, self.kernel.vector, self.lanes
        epilogue = self.kernel.epilogue
        length = sum(25 if expr.op in COSTLY else 1 for expr in epilogue if expr.vars) + len(self.kernel.stores)
        length += sum(2 * lanes for x in (*epilogue, *self.kernel.stores) if x.buffer and is_scattered(x, vector))
        if len(points) == 1 or length * len(points) <= UNROLLED_EPILOGUE:
            for point, total in zip(points, totals, strict=True):
                self.run_stores(point, total)
            return
        dtype = totals[0].dtype
        spill = self.spill = self.spill or code.stack(32 * lanes * dtype.itemsize)
        for i, total in enumerate(totals):
            code.store(total, code.offset(spill, i * lanes, dtype))
        # Stand-in loops over the tile's own extent.
        loops = {Var(-1 - i, count): var for i, (var, (_, count)) in enumerate(tile.items())}
        counts = [-(-loop.size // lanes) if var == vector else loop.size for loop, var in loops.items()]

        def one_vector(within: Tile, _: list[Value]) -> list[Value]:
            turns, pointer, valid = {}, spill, 1
            for i, (loop, var) in enumerate(loops.items()):
                (start, _count), (turn, count) = tile[var], within[loop]
                step = math.prod(counts[i + 1 :]) * (1 if var == vector else lanes)
                pointer = code.offset(pointer, turn.register * step if turn.register else turn.constant * step, dtype)
                both = (
                    start.register + turn.register
                    if start.register and turn.register
                    else start.register or turn.register
                )
                turns[var] = Turn(both, start.constant + turn.constant)
                valid = count if var == vector else valid
            self.run_stores(Point(turns, vector, valid), code.load(pointer, dtype, lanes))
            return []

        self.nest(list(loops), {loop: lanes for loop, var in loops.items() if var == vector}, {}, one_vector)


def volume_of(tile: Tile) -> int:
    return math.prod(count for _, count in tile.values())


def _identity(reducer: str, dtype: np.dtype) -> float:
    if reducer == "add" or dtype.kind in "bu":
        return 0
    return -math.inf if dtype.kind == "f" else np.iinfo(dtype).min
