"""Cut each kernel's loops into tiles that fill the registers."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from .. import costs
from ..kernels import BFLOAT16, EXPENSIVE, UNROUNDED, Expr, Kernel, Store, Var, combine, round_up, volume
from ..processor import Processor
from .vectorize import can_pack, is_scattered, is_streamed, must_prepack, reuse, vector_factor


def tile_all(kernels: list[Kernel], target: Processor, in_loop: bool = False) -> None:
    """Unrolling the smallest kernels would cost more in compiling than it saves. Equal sizes are treated alike."""
    totals: defaultdict[float, float] = defaultdict(float)
    for kernel in kernels:
        totals[kernel.cycles] += kernel.cycles
    sizes = sorted(totals)
    below = dict(zip(sizes, itertools.accumulate(totals[size] for size in sizes), strict=True))
    for kernel in kernels:
        kernel.minor = (
            below[kernel.cycles] < costs.MINOR_FRACTION * below[sizes[-1]] and kernel.cycles < costs.MINOR_CYCLES
        )
        kernel.in_loop = in_loop
        tile_all(kernel.loop.kernels, target, in_loop=True) if kernel.loop else choose_tiles(kernel, target)


def choose_tiles(kernel: Kernel, target: Processor) -> None:
    vector, accesses = kernel.vector, kernel.accesses
    factor = None if kernel.along else vector_factor(kernel, vector)
    if factor and can_pack(kernel, factor, vector):
        large = (
            volume(factor.vars) * factor.dtype.itemsize > costs.LARGE_ARRAY_BYTES
            and reuse(kernel, factor) >= costs.PACK_REUSE
        )
        wide = large and not kernel.in_loop and factor.buffer.room > costs.PACK_VECTORS * kernel.lanes
        if wide or is_scattered(factor, vector) or must_prepack(kernel, factor, target):
            kernel.packed = factor
    kernel.whole_vectors = _may_overrun(kernel, accesses)
    _order_loops(kernel, factor)
    if factor:
        may_round = target.bfloat16 if kernel.is_transformed else target.may_round  # or its tiles may be large ones
        paired = _loop_to_pair(kernel, factor, target) if may_round else None
        kernel.widens = bool(paired) and not target.bfloat16
        other = next(x for x in kernel.factors if x is not factor)
        rounded = other if paired and is_scattered(other, paired) else None
        registers = costs.MINOR_REGISTERS if kernel.minor else target.registers // (2 if kernel.widens else 1)
        kernel.tile = _product_tile(kernel, registers, rounded)
        kernel.paired = paired if paired and (kernel.widens or adjacent_loop(kernel, other, paired)) else None
        if kernel.paired:
            kernel.packed = factor
            kernel.inner.sort(key=lambda var: var == paired)
    elif kernel.unrolled or kernel.guess:
        kernel.tile = {var: var.size for var in kernel.unrolled} | ({vector: kernel.lanes} if vector else {})
    elif vector:
        cost = sum(
            costs.SERIES_LENGTH // 2 if expr.op in EXPENSIVE else 1 for expr in kernel.reduction or kernel.epilogue
        )
        cost += sum(kernel.lanes for access in accesses if is_scattered(access, vector))
        most = 1 if kernel.along else max(1, min(costs.MAX_UNROLL, costs.UNROLLED_LOOP[kernel.minor] // cost))
        count = -(-vector.size // kernel.lanes)
        kernel.tile = {vector: kernel.lanes * -(-count // -(-count // most))}
        for var in reversed(kernel.outer[:-1]) if not kernel.term else ():  # short loops cost more than their bodies
            if (count := count * var.size) > most:
                break
            kernel.tile[var] = var.size
        if kernel.rows and kernel.rows[0] in kernel.tile:
            kernel.tile[kernel.rows[0]] = math.gcd(kernel.tile[kernel.rows[0]], kernel.rows[1])


def _loop_to_pair(kernel: Kernel, factor: Expr, target: Processor) -> Var | None:
    """Multiply in bfloat16, if that repays rounding. Without the instruction it does only where memory is the limit."""
    other = next(x for x in kernel.factors if x is not factor)
    loops = [var for var in reversed(kernel.inner) if var in factor.vars and var in other.vars]
    loops = [var for var in loops if var.size % 2 == 0 or var.size >= costs.BFLOAT16_ODD]
    is_float32 = kernel.term and kernel.term.params == UNROUNDED and factor.dtype == other.dtype == "float32"
    if not (is_float32 and kernel.lanes * 4 == target.vector_bytes and can_pack(kernel, factor, kernel.vector)):
        return None
    if not target.bfloat16 and not (is_streamed(factor) and reuse(kernel, factor) <= costs.WIDENED_REUSE):
        return None
    is_reused = reuse(kernel, factor) >= costs.BFLOAT16_REUSE and not kernel.minor
    pays = (is_reused or is_streamed(factor)) and reuse(kernel, other) >= costs.BFLOAT16_REUSE
    if not pays or volume(kernel.inner) < costs.BFLOAT16_TERMS:
        return None
    return max(loops, key=lambda var: (not is_scattered(other, var), var.size % 2 == 0, var.size), default=None)


def adjacent_loop(kernel: Kernel, factor: Expr, paired: Var) -> Var | None:
    """The loop along which a tile's part of the broadcast factor can be read in vectors."""
    loops = [paired, *(var for var, count in kernel.tile.items() if count > 1)]
    return next((var for var in loops if var in factor.vars and not is_scattered(factor, var)), None)


def is_rounded_ahead(kernel: Kernel) -> bool:
    """Does the broadcast factor's own buffer hold its pairs?"""
    return kernel.unpacked.buffer.dtype == BFLOAT16 and not is_scattered(kernel.unpacked, kernel.paired)


def rounded_layout(kernel: Kernel) -> tuple[dict[Var, int], int]:
    """The strides, in bfloat16s, and the bytes of the copy that holds one tile's rows of the broadcast factor."""
    if not (paired := kernel.paired) or not kernel.term or kernel.widens or is_rounded_ahead(kernel):
        return {}, 0
    factor, adjacent = kernel.unpacked, adjacent_loop(kernel, kernel.unpacked, paired)
    loops = sorted((var for var in kernel.inner + kernel.outer if var in factor.vars), key=lambda var: var == adjacent)
    strides, pairs = {}, 1
    for var in reversed(loops):
        strides[var] = pairs if var == paired else 2 * pairs
        count = kernel.tile.get(var, 1) if var in kernel.outer else kernel.steps(var)
        pairs *= round_up(count, kernel.lanes) if var == paired == adjacent else count
    return strides, round_up(4 * pairs, costs.LINE) + costs.LINE  # the last vector may spill


def unrolling(kernel: Kernel, totals: int) -> tuple[dict[Var, int], int]:
    """The unroll factor of each reduced loop for a tile of `totals`, and how many copies of each total to keep.

    With too few totals, each would wait on its own last addition. With many, there is no register left to unroll into.
    """
    iterations = {var: -(-var.size // kernel.lanes) if var == kernel.along else var.size for var in kernel.inner}
    last, size = kernel.inner[-1], totals * max(1, len(kernel.reduction) - 2)
    copies = max(1, min(costs.BUSY_ACCUMULATORS // totals, iterations[last] // costs.TERMS_PER_COPY, costs.MAX_COPIES))
    if any(expr.op == "load" and is_scattered(expr, kernel.along) for expr in kernel.reduction):
        size, copies = size * kernel.lanes, 1  # each lane is code of its own, and slower than any addition
    steps = {}
    for var in reversed(kernel.inner):
        size *= iterations[var]
        if size > costs.UNROLLED_SUM[kernel.minor] or totals > costs.BUSY_ACCUMULATORS:
            break
        steps[var] = iterations[var]
    steps = steps or {last: copies}
    return {var: count * (kernel.lanes if var == kernel.along else 1) for var, count in steps.items()}, copies


def stride(access: Expr | Store, var: Var) -> int:
    return abs(dict(combine(access.index, access.buffer.strides).terms).get(var, 0))


def _may_overrun(kernel: Kernel, accesses: list[Expr | Store]) -> bool:
    """Can the vector loop be rounded up to whole vectors? Stray lanes must land in padding and mean nothing."""
    vector = kernel.vector
    if not vector or kernel.along or kernel.checks or kernel.guess:
        return False
    if any(is_scattered(access, vector) or (access.buffer.borrowed and stride(access, vector)) for access in accesses):
        return False
    return all(has_padding(store, vector, kernel.lanes) for store in kernel.stores)


def has_padding(store: Store, vector: Var, lanes: int) -> bool:
    buffer = store.buffer
    assert buffer.inner is not None
    whole_axis = store.index[buffer.inner].bare == vector and buffer.shape[buffer.inner] == vector.size
    return whole_axis and buffer.room >= round_up(vector.size, lanes)


def _order_loops(kernel: Kernel, factor: Expr | None) -> None:
    """Walk memory in order: the loops that take the longest strides go outside."""
    loads = [load for load in kernel.reduction if load.op == "load" and not kernel.guess]
    if kernel.packed and kernel.packed.buffer.frozen:  # its copy will follow any order
        loads = [load for load in loads if load is not kernel.packed]
    largest: Expr | Store = max(loads or kernel.stores, key=lambda access: access.buffer.nbytes)  # type: ignore[assignment]
    kernel.inner.sort(key=lambda var: (var == kernel.along, -stride(largest, var)))
    if factor:
        other = next(x for x in kernel.factors if x is not factor)
        kernel.outer.sort(
            key=lambda var: (var == kernel.vector, var not in other.vars, var not in factor.vars, -stride(other, var))
        )
    elif kernel.along:
        kernel.outer.sort(key=lambda var: -stride(largest, var))
    else:
        kernel.outer.sort(key=lambda var: (var == kernel.vector, -stride(largest, var)))


def _product_tile(kernel: Kernel, registers: int, rounded: Expr | None) -> dict[Var, int]:
    """The tile runs over the vector loop, and up to two others that move one factor only.

    A `rounded` factor is read in vectors along one of those, so a short side wastes most of each vector.
    """
    vector, lanes = kernel.vector, kernel.lanes
    assert vector
    moves = {var: tuple(var in factor.vars for factor in kernel.factors) for var in kernel.outer}
    loops = [*[var for var in kernel.outer if sum(moves[var]) == 1 and var != vector][-costs.TILE_LOOPS :], vector]
    shared, unit = kernel.rows or (None, 0)
    widths = {var: lanes if var == vector else 1 for var in loops}
    sides = [Side(-(-var.size // n), moves[var][0], unit // n if var == shared else 0) for var, n in widths.items()]
    adjacent = [i for i, var in enumerate(loops) if rounded and var in rounded.vars and not is_scattered(rounded, var)]
    best = _best_tile(tuple(sides), volume(kernel.inner), lanes, registers, *adjacent[-1:])
    return {loops[i]: n * widths[loops[i]] for i, n in best.items()}


class Side(NamedTuple):
    """A loop that a tile may run over, counted in vectors if it is the vector loop."""

    iterations: int
    moves_first: bool  # the first factor, or else the second
    multiple: int  # of the tile's side, if not 0


@functools.lru_cache(maxsize=1024)
def _best_tile(sides: tuple[Side, ...], depth: int, lanes: int, registers: int, adjacent: int = -1) -> dict[int, int]:
    """Try the tiles, by the numbers of their sides, and take the one that needs the fewest cycles."""
    vector = len(sides) - 1

    def loads(tile: dict[int, int]) -> list[int]:
        return [math.prod([n for i, n in tile.items() if sides[i].moves_first == first]) for first in (True, False)]

    def cycles(tile: dict[int, int]) -> float:
        total, variants = 0.0, 0
        pieces = [
            [(n, sides[i].iterations // n), (sides[i].iterations % n, 1)][: 2 - (sides[i].iterations % n == 0)]
            for i, n in tile.items()
        ]
        for choice in itertools.product(*pieces):
            sizes = {i: n for i, (n, _) in zip(tile, choice, strict=True)}
            sums, operands, wide = math.prod(sizes.values()), sum(loads(sizes)), sizes[vector]
            each = max(sums / 2, operands / 2, costs.LATENCY_CYCLES)
            each += costs.OPERAND_CYCLES * operands + costs.TILE_CYCLES / depth
            each += costs.L2_CYCLES * wide * (depth * wide * lanes * 4 > costs.L1_TILE_BYTES)
            if adjacent >= 0:  # once for all of a task's columns
                each += costs.ROUNDING_CYCLES * sums / sizes.get(adjacent, 1) / min(sides[vector].iterations, lanes)
            total, variants = total + each * math.prod([times for _, times in choice]), variants + 1
        # Each variant is more code to compile, and rows from an outer loop lie far apart.
        far = sum(vector - 1 - i for i, n in tile.items() if i != vector and n > 1)
        untiled = math.prod([side.iterations for i, side in enumerate(sides) if i not in tile])
        return total * untiled * (1 + costs.VARIANT_PENALTY * (variants + far / costs.LOOPS_PER_VARIANT))

    tiles: list[dict[int, int]] = []
    for chosen in itertools.combinations(range(vector), min(2, vector)):
        partial: list[dict[int, int]] = [{}]
        for i in (*chosen, vector):
            partial = [
                {**tile, i: n}
                for tile in partial
                for n in range(1, min(sides[i].iterations, (registers - 2) // math.prod(tile.values())) + 1)
                if sides[i].multiple % n == 0
                and (i == vector or len(chosen) == 1 or sides[i].iterations % n == 0 or set(tile.values()) <= {1})
            ]
        tiles += [tile for tile in partial if math.prod(tile.values()) + min(loads(tile)) + 1 <= registers]
    return min(reversed(tiles), key=cycles)
