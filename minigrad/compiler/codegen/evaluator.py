"""Emitting a kernel's expressions and stores at one point of its loops."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .. import costs
from ..kernels import BFLOAT16, EXPENSIVE, Affine, Buffer, Expr, Kernel, Store, Var, combine, loaded_places
from ..passes.tiling import has_padding, rounded_layout
from ..passes.vectorize import is_scattered, panel_depth
from . import bfloat16
from .llvm_text import BOOL, INT64, Function, Register
from .vector_math import OPERATIONS, cast

BAD_INDEX, BAD_SIZE = 0, 8  # offsets in the arena of what a failed check reports; a size of 0 means that none failed


class Iteration(NamedTuple):
    """A loop variable's value: a register, if it is not known, plus a constant."""

    register: Register | None
    constant: int

    def plus(self, constant: int) -> Iteration:
        return Iteration(self.register, self.constant + constant)

    def add(self, other: Iteration) -> Iteration:
        both = self.register + other.register if self.register and other.register else self.register or other.register
        return Iteration(both, self.constant + other.constant)


Tile = dict[Var, tuple[Iteration, int]]  # where each loop's tile starts, and how many iterations it covers


class Point(NamedTuple):
    """Where the loops stand. The lanes run over `vector`, and the first `valid` of them are within its range."""

    iterations: dict[Var, Iteration]
    vector: Var | None = None
    valid: int = 1

    def moved(self, var: Var, by: int) -> Point:
        return self._replace(iterations={**self.iterations, var: self.iterations[var].plus(by)})

    def lane(self, position: int) -> Point:
        assert self.vector
        return Point(self.moved(self.vector, position).iterations)


def locate(code: Function, buffer: Buffer) -> str:
    if buffer.copies > 1:
        return code.offset("%arena", Register(code, "%thread", INT64) * buffer.spacing + buffer.offset)
    return (code.load_pointer if buffer.outside else code.offset)("%arena", buffer.offset)


class Evaluator:
    """Remembers what is already in a register. Across a tile, that alone makes a product reuse its loads."""

    def __init__(self, code: Function, kernel: Kernel) -> None:
        self.code, self.kernel, self.lanes = code, kernel, kernel.lanes
        self.known: dict[Any, Any] = {}
        self.epilogue = kernel.epilogue
        self.panels: str | None = None  # the packed factor's copy, once it is made
        self.rounded: tuple[str, Tile] | None = None  # in bfloat16: the other factor's copy, and the rows that it holds
        self.rounded_strides, self.rounded_bytes = rounded_layout(kernel)

    @contextmanager
    def branch(self) -> Iterator[None]:
        """What is computed inside a loop or a branch is not there outside it."""
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.known:
            self.known[key] = make()
        return self.known[key]

    def base(self, buffer: Buffer) -> str:
        return self.once(buffer, lambda: locate(self.code, buffer))

    def unit(self, var: Var | None) -> int:
        """How many iterations of a loop one lane holds."""
        return 2 if var and var == self.kernel.paired else 1

    def points(self, tile: Tile, vector: Var | None) -> list[Point]:
        """Each vector of a tile, the last loop moving fastest."""
        found = []
        width = self.lanes * self.unit(vector)
        offsets = [range(0, count, width if var == vector else self.unit(var)) for var, (_, count) in tile.items()]
        for choice in itertools.product(*offsets):
            iterations = {
                var: start.plus(offset) for (var, (start, _)), offset in zip(tile.items(), choice, strict=True)
            }
            valid = min(width, tile[vector][1] - choice[list(tile).index(vector)]) if vector in tile else 1
            found.append(Point(iterations, vector if vector in tile else None, valid))
        return found

    def _split(self, place: Affine, point: Point) -> tuple[tuple[tuple[Register, int], ...], int]:
        """A place as multiples of registers, outermost first, and a constant."""
        moving, constant = [], place.constant
        for term, multiple in place.terms:
            iteration = (
                point.iterations[term]
                if isinstance(term, Var)
                else Iteration(self.value(term, Point(point.iterations)), 0)
            )
            constant += iteration.constant * multiple
            if iteration.register:
                moving.append((iteration.register, multiple))
        return tuple(moving), constant

    def pointer(self, base: str, place: Affine, point: Point, dtype: Any) -> str:
        moving, constant = self._split(place, point)
        for register, multiple in moving:
            base = self.once((base, register, multiple), lambda: self.code.offset(base, register * multiple, dtype))  # noqa: B023
        return self.code.offset(base, constant, dtype)

    def address(self, access: Expr | Store, point: Point) -> str:
        buffer = access.buffer
        place = self.once((access, "place"), lambda: combine(access.index, buffer.strides))
        return self.pointer(self.base(buffer), place, point, buffer.dtype)

    def panel_address(self, panels: str, point: Point) -> str:
        """The packed copy holds one tile's width of the vector loop after another, each as deep as the sum."""
        factor, vector = self.kernel.packed, self.kernel.vector
        assert factor and vector
        width = step = self.kernel.tile[vector]
        terms: list[tuple[Var | Expr, int]] = []
        for var in reversed(panel_depth(self.kernel, factor, vector)):
            terms.insert(0, (var, step // self.unit(var)))
            step *= self.kernel.steps(var)
        within = point.iterations[vector].constant % width
        place = Affine(within - within * (step // width), ((vector, step // width), *terms))
        return self.pointer(panels, place, point, factor.dtype)

    def rounded_address(self, point: Point) -> str:
        assert self.rounded
        (copy, rows), strides = self.rounded, self.rounded_strides
        row = sum((point.iterations[var].constant - rows[var][0].constant) * strides[var] for var in rows)
        summed = tuple((var, strides[var]) for var in self.kernel.inner if var in strides)
        return self.pointer(copy, Affine(row, summed), point, BFLOAT16)

    def value(self, expr: Expr, point: Point) -> Register:
        """A vector if the expression varies across the lanes, and otherwise a scalar."""
        key = self._key(expr, point)
        if key not in self.known:
            self.known[key] = self._compute(expr, point if point.vector in expr.vars else Point(point.iterations))
        return self.known[key]

    def _key(self, expr: Expr, point: Point) -> tuple[Any, ...]:
        return expr, point.vector in expr.vars and point.vector, *[point.iterations[var] for var in expr.vars]

    def spread(self, value: Register, point: Point) -> Register:
        if point.vector is None or value.lanes == self.lanes:
            return value
        return self.once(value, lambda: value.shuffle([0] * self.lanes))

    def _compute(self, expr: Expr, point: Point) -> Register:
        code = self.code
        if expr.op == "literal":
            return code.constant(expr.params, expr.dtype)
        if expr.op == "load" and expr is self.kernel.packed and self.panels:
            return code.load(self.panel_address(self.panels, point), expr.dtype, self.lanes)
        if self.rounded and expr is self.kernel.unpacked:
            return code.load(self.rounded_address(point), expr.dtype)
        if expr.op == "load" and expr.buffer.dtype != expr.dtype:  # a pair that was rounded ahead
            if self.is_unpaired(point):
                return bfloat16.with_zero(self.load(expr, point))
            return code.load(self.address(expr, point), expr.dtype, align=BFLOAT16.itemsize)
        if expr.op == "load":
            return self.load(expr, point)
        if expr.op == "arange" and point.vector:
            return code.join([self.value(expr, point.lane(i)) for i in range(point.valid)], self.lanes)
        if expr.op == "arange":
            moving, constant = self._split(expr.index[0], point)
            return sum((register * multiple for register, multiple in moving), code.constant(constant))
        if expr.op == "combination":
            row = expr.params[self._split(expr.index[0], point)[1]]
            terms = [(self.spread(self.value(x, point), point), by) for x, by in zip(expr.args, row, strict=True) if by]
            (first, by), *others = sorted(terms, key=lambda term: term[1] != 1)
            return functools.reduce(lambda total, x: x[0].multiply_add(x[1], total), others, first * by)
        args = [self.spread(self.value(arg, point), point) for arg in expr.args]
        if expr.op == "bfloat16":
            return bfloat16.rounded(args[0])
        if expr.op == "check":
            return self._check(args[0], point, **dict(expr.params))
        return cast(args[0], expr.dtype) if expr.op == "cast" else OPERATIONS[expr.op](*args)

    def masked(self, value: Register, point: Point, otherwise: Any) -> Register:
        if point.valid == value.lanes:
            return value
        within = self.code.constant([i < point.valid for i in range(value.lanes)], BOOL, value.lanes)
        return within.choose(value, otherwise)

    def _check(self, index: Register, point: Point, size: int, wrap: bool) -> Register:
        code = self.code
        place = (index < 0).choose(index + size, index) if wrap else index
        bad = self.masked(cast(place, np.dtype(np.uint64)) > size - 1, point, False)
        with code.when(bad.fold("or")):
            code.store(bad.choose(index, 0).fold("umax"), code.offset("%arena", BAD_INDEX))
            code.store(code.constant(size, INT64), code.offset("%arena", BAD_SIZE))
            code.do("ret void")
        return place

    def _lane_address(self, access: Expr | Store, point: Point, lane: int) -> str:
        """Places that were computed as a vector are taken from it, since they may depend on the total."""
        there = point.lane(lane)
        for place in loaded_places(access.index):
            if place.op != "load" and point.vector in place.vars:
                self.known[self._key(place, there)] = self.value(place, point).lane(lane)
        return self.address(access, there)

    def load(self, access: Expr | Store, point: Point) -> Register:
        code, dtype, lanes = self.code, access.buffer.dtype, self.lanes
        if point.vector is None:
            return code.load(self.address(access, point), dtype)
        if is_scattered(access, point.vector):
            scalars = [code.load(self._lane_address(access, point, i), dtype) for i in range(point.valid)]
            return code.join(scalars, lanes)
        if point.valid < lanes and access.buffer.borrowed:  # only our own memory has room to read past its end
            short = code.load(self.address(access, point), dtype, point.valid)
            return short.shuffle([i % point.valid for i in range(lanes)])
        return code.load(self.address(access, point), dtype, lanes)

    def is_unpaired(self, point: Point) -> bool:
        """Is this the last term of a paired loop of odd length? `nest` gives it code of its own."""
        paired = self.kernel.paired
        return paired is not None and point.iterations[paired] == Iteration(None, paired.size - 1)

    def load_to_pack(self, factor: Expr, point: Point) -> Register:
        """A vector of a factor. In bfloat16, each lane holds two consecutive terms."""
        if not (paired := self.kernel.paired):
            return self.load(factor, point)
        lanes, along = self.lanes, point.vector == paired

        def terms(offset: int, valid: int) -> Register:
            if valid <= 0:
                return self.code.constant(0, factor.buffer.dtype, lanes)
            at = point.moved(paired, offset)._replace(valid=valid)
            value = self.load(factor, at)
            return self.masked(value, at, 0) if along and valid % 2 else value

        first = terms(0, min(point.valid, lanes))
        second = terms(lanes, point.valid - lanes) if along else terms(1, 0 if self.is_unpaired(point) else point.valid)
        return bfloat16.pairs(first, second, interleave=not along, portable=self.kernel.widens)

    def run_stores(self, points: list[Point], totals: Sequence[Register] = ()) -> None:
        """Finish some points. Their long chains of steps are interleaved, so that the processor can overlap them."""
        for total in (expr for expr in self.epilogue if expr.op == "total"):
            for point, value in zip(points, totals, strict=True):
                self.known[self._key(total, point)] = value
        for start in range(0, len(points), costs.INTERLEAVED):
            group = points[start : start + costs.INTERLEAVED]
            for expr in self.epilogue:
                if expr.op in EXPENSIVE or expr.op in ("div", "sqrt"):
                    for arg, point in itertools.product(expr.args, group):
                        self.spread(self.value(arg, point), point)
                    self.code.interleave([functools.partial(self.value, expr, point) for point in group])
            for point in group:
                self.store_all(self.kernel.stores, point)

    def store_all(self, stores: list[Store], point: Point) -> None:
        """All values are computed before any is stored, since state is replaced in place."""
        values = [self.spread(self.value(store.value, point), point) for store in stores]
        for store, value in zip(stores, values, strict=True):
            if point.vector and is_scattered(store, point.vector):
                for i in range(point.valid):
                    self._write(store, value.lane(i), self._lane_address(store, point, i))
                continue
            if point.vector and point.valid < self.lanes and not has_padding(store, point.vector, self.lanes):
                value = value.shuffle(range(point.valid))
            self._write(store, value, self.address(store, point))

    def _write(self, store: Store, value: Register, pointer: str) -> None:
        if store.adds:
            value = OPERATIONS["add"](self.code.load(pointer, value.dtype, value.lanes), value)
        self.code.store(value, pointer)
