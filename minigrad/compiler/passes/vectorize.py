"""Choose which loop of each kernel fills a vector, and lay the buffers out to suit.

Kernels choose in running order. Each takes the cheapest loop given the layouts already fixed, and thereby fixes those
of the buffers that it is first to touch. So weights end up transposed and images channels-last with no rule saying so.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from .. import costs
from ..kernels import (
    EXPENSIVE,
    Buffer,
    Expr,
    Kernel,
    Store,
    Var,
    loaded_places,
    round_up,
    variables,
    volume,
    with_bodies,
)
from ..processor import Processor

Access = Expr | Store
_CYCLES = dict.fromkeys(EXPENSIVE, costs.SERIES_CYCLES) | dict.fromkeys(("div", "sqrt"), costs.DIVIDE_CYCLES)


def choose_layouts(kernels: list[Kernel], lasting: list[Buffer], target: Processor) -> None:
    for buffer in lasting:
        if buffer.plain:
            buffer.inner = _last_axis(buffer)
    kernels = with_bodies(kernels)  # what runs many times chooses first
    # Clearing a buffer suits any layout, so it should not be what decides one.
    for kernel in sorted(kernels, key=lambda kernel: not kernel.loads):
        wide = any(expr.dtype == "float64" and expr.vars for expr in kernel.reduction + kernel.epilogue)
        most = target.vector_bytes // (8 if wide else 4)
        vectors = [var for var in reversed(kernel.outer) if var not in kernel.unrolled]
        options = list(itertools.product([*vectors, None], [None, *([] if kernel.guess else reversed(kernel.inner))]))
        cycles = [_cycles(kernel, vector, along, _lanes(vector, along, most), target) for vector, along in options]
        kernel.cycles = min(cycles)
        kernel.vector, kernel.along = options[cycles.index(kernel.cycles)]
        kernel.lanes = _lanes(kernel.vector, kernel.along, most)
        for factor in filter(is_streamed, kernel.factors):  # memory may be slower than the arithmetic
            kernel.cycles = max(kernel.cycles, volume(factor.vars) * factor.dtype.itemsize / costs.BYTES_PER_CYCLE)
        for access, var in _accesses(kernel, kernel.vector, kernel.along):
            if access.buffer.inner is None:
                access.buffer.inner = _own_axis(access, var)
        for factor in filter(is_large_weight, kernel.factors):
            if factor.buffer.inner is None:
                factor.buffer.inner = _own_axis(factor, kernel.inner[-1])
        for store in kernel.stores:
            if store.buffer.inner is None:
                store.buffer.inner = _last_axis(store.buffer)
    for kernel in kernels:
        if loop := kernel.loop:
            kernel.cycles = loop.length * sum(inner.cycles for inner in loop.kernels)
            _set_strides(loop.iteration, target)
    for buffer in {*lasting, *(buffer for kernel in kernels for buffer in kernel.buffers)}:
        _set_strides(buffer, target)


def _last_axis(buffer: Buffer) -> int:
    return max((axis for axis, size in enumerate(buffer.shape) if size > 1), default=len(buffer.shape) - 1)


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _lanes(vector: Var | None, along: Var | None, most: int) -> int:
    var = along or vector
    return min(most, _power_of_two(var.size)) if var else 1


def _accesses(kernel: Kernel, vector: Var | None, along: Var | None) -> list[tuple[Access, Var | None]]:
    """Each load and store, with the loop that its lanes run over."""
    term: list[tuple[Access, Var | None]] = [(expr, along or vector) for expr in kernel.reduction if expr.op == "load"]
    epilogue: list[Access] = [*(expr for expr in kernel.epilogue if expr.op == "load"), *kernel.stores]
    return [*term, *((access, vector) for access in epilogue)]


def _own_axis(access: Access, var: Var | None) -> int | None:
    """The axis along which `var` moves this access by one element, if it moves it in no other way."""
    axes = [axis for axis, at in enumerate(access.index) if var in variables((at,))]
    if len(axes) != 1 or any(var in place.vars for place in loaded_places(access.index)):
        return None
    return axes[0] if (var, 1) in access.index[axes[0]].terms else None


def is_scattered(access: Access, var: Var | None) -> bool:
    """Would a vector over `var` have to be moved one element at a time?"""
    if var not in variables(access.index):
        return False
    axis = _own_axis(access, var)
    return axis is None or access.buffer.inner not in (None, axis)


def _work(exprs: list[Access], var: Var | None, lanes: int) -> float:
    """Roughly the cycles that one vector's worth of these takes."""
    cycles = 0.0
    for item in exprs:
        if isinstance(item, Store) or item.op == "load":
            each = costs.LANE_CYCLES * lanes if is_scattered(item, var) else costs.LOAD_CYCLES
            cycles += each * (2 if isinstance(item, Store) else 1) + (
                costs.BORROWED_CYCLES if item.buffer.borrowed else 0
            )
        elif item.vars:
            cycles += _CYCLES.get(item.op, costs.PLAIN_CYCLES)
    return cycles


def _iterations(loops: list[Var], var: Var | None, lanes: int) -> float:
    return volume(loops) * (-(-var.size // lanes) / var.size if var else 1)


def vector_factor(kernel: Kernel, vector: Var | None) -> Expr | None:
    """In a product, the one factor that varies across the lanes. The other's elements are broadcast against it."""
    varying = [factor for factor in kernel.factors if vector in factor.vars]
    return varying[0] if len(varying) == 1 else None


def reuse(kernel: Kernel, factor: Expr) -> int:
    """How often each element of a factor is used."""
    return volume(var for var in kernel.outer if var not in factor.vars)


def panel_depth(kernel: Kernel, factor: Expr, vector: Var | None) -> list[Var]:
    """The loops, besides the vector's, over which a packed factor is copied."""
    shared = [var for var in kernel.outer if all(var in other.vars for other in kernel.factors)]
    return [var for var in kernel.outer + kernel.inner if var in factor.vars and var != vector and var not in shared]


def column_bytes(kernel: Kernel) -> int:
    """The size of the packed copy, for each iteration of the vector loop."""
    assert kernel.packed
    depth = panel_depth(kernel, kernel.packed, kernel.vector)
    return math.prod(map(kernel.steps, depth)) * kernel.packed.dtype.itemsize


def can_pack(kernel: Kernel, factor: Expr, vector: Var | None) -> bool:
    pays = reuse(kernel, factor) > 1 or is_prepackable(factor)
    return pays and volume(panel_depth(kernel, factor, vector)) * costs.LINE <= costs.PANEL_BYTES


def is_prepackable(factor: Expr) -> bool:
    """Would its packed copy be the same at every call, and no larger than it, as that of overlapping windows is?"""
    fits = costs.BORROWED_BYTES / factor.dtype.itemsize < volume(factor.vars) <= math.prod(factor.buffer.shape)
    return fits and factor.buffer.frozen and not loaded_places(factor.index)


def is_streamed(factor: Expr) -> bool:
    return is_prepackable(factor) and volume(factor.vars) * factor.dtype.itemsize > costs.STREAMED_BYTES


def must_prepack(kernel: Kernel, factor: Expr, target: Processor) -> bool:
    """Is a frozen factor packed whatever its layout? For a single row that pays only if it halves the bytes."""
    if reuse(kernel, factor) > 1:
        return is_prepackable(factor) and volume(factor.vars) * factor.dtype.itemsize > costs.LARGE_WEIGHT_BYTES
    return is_streamed(factor) and target.may_round and factor.dtype == "float32"


def is_large_weight(factor: Expr) -> bool:
    return factor.buffer.role == "state" and volume(factor.vars) * factor.dtype.itemsize > costs.LARGE_WEIGHT_BYTES


def _slides(factor: Expr, vector: Var | None) -> bool:
    """Does the vector loop share an axis with another loop, so that their places overlap?"""
    places = [dict(at.terms) for at in factor.index if (vector, 1) in at.terms]
    return any(var != vector and step < vector.size for place in places for var, step in place.items() if vector)


def _crosses_rows(kernel: Kernel, vector: Var | None) -> bool:
    """Would the lanes hold different images or sequences of a batch? Cores could then not take whole ones."""
    ends: list[tuple[list[Any], int]] = [(kernel.loads, 2), (kernel.stores, 3)]  # tokens come with only two axes
    return all(any(len(x.index) >= rank and vector and x.index[0].bare == vector for x in xs) for xs, rank in ends)


def _cycles(kernel: Kernel, vector: Var | None, along: Var | None, lanes: int, target: Processor) -> float:
    outputs = _iterations(kernel.outer, vector, lanes)
    cycles = outputs * _work([*kernel.epilogue, *kernel.stores], vector, lanes)
    bias = 1 if vector in (None, *kernel.outer[-1:]) else costs.OTHER_AXIS[bool(kernel.term)]
    bias *= costs.ACROSS_ROWS if _crosses_rows(kernel, vector) else 1
    if not kernel.term or kernel.guess:
        return cycles * bias / math.sqrt(volume(kernel.unrolled))  # unrolled iterations share their loads
    iterations = _iterations(kernel.outer + kernel.inner, along or vector, lanes)
    each = _work([*kernel.reduction], along or vector, lanes) + costs.MERGE_CYCLES
    if along:
        cycles += outputs * (costs.LANE_CYCLES * lanes if vector else costs.ACROSS_CYCLES)
        if vector and kernel.factors and not any(is_scattered(factor, along) for factor in kernel.factors):
            cached = volume(kernel.inner) * lanes * 4 <= costs.L1_DOT_BYTES
            each = costs.DOT_CYCLES[cached and min(reuse(kernel, factor) for factor in kernel.factors) > 1]
    elif factor := vector_factor(kernel, vector):
        rows = reuse(kernel, factor)
        if must_prepack(kernel, factor, target) and can_pack(kernel, factor, vector):
            return (cycles + iterations * (costs.MULTIPLY_ADD_CYCLES + costs.LOAD_CYCLES / max(rows, 8))) * bias
        if not is_scattered(factor, vector):
            each = costs.MULTIPLY_ADD_CYCLES + costs.LOAD_CYCLES / rows
        elif rows > 1 and can_pack(kernel, factor, vector):
            each = costs.MULTIPLY_ADD_CYCLES + (1 + costs.TRANSPOSE_CYCLES * lanes) / rows
        if is_large_weight(factor) and factor.buffer.inner is None and volume(factor.vars) > volume(kernel.outer):
            each += costs.INTERLEAVED_CYCLES / rows
        if _slides(factor, vector):
            each *= costs.SLIDING
    return (cycles + iterations * each) * bias


def _set_strides(buffer: Buffer, target: Processor) -> None:
    inner = buffer.inner = _last_axis(buffer) if buffer.inner is None else buffer.inner
    size, itemsize = buffer.shape[inner] if buffer.shape else 1, buffer.dtype.itemsize
    others = [axis for axis in range(len(buffer.shape)) if axis != inner]
    buffer.room = size
    if not buffer.plain and size > 1:
        buffer.room = round_up(size, min(target.vector_bytes // 4, _power_of_two(size)))
        if size * itemsize > costs.LINE:
            # Whole lines, so that cores share none. With a multiple of 8, a column would crowd a few cache sets.
            lines = round_up(size * itemsize, costs.LINE) // costs.LINE
            buffer.room = max(buffer.room, (lines + (lines % 8 == 0)) * costs.LINE // itemsize)
    strides, step = [1] * len(buffer.shape), buffer.room
    for axis in reversed(others):
        if buffer.role == "temporary" and step * itemsize % costs.CACHE_WAY_BYTES == 0:
            step += costs.LINE // itemsize
        strides[axis], step = step, step * buffer.shape[axis]
    buffer.strides, buffer.nbytes = tuple(strides), step * itemsize
