"""Winograd's method for large convolutions and their gradients (Lavin and Gray, 2016).

Along one axis, a filter `w` on a tile of inputs `x` gives `OUTPUT @ ((FILTER @ w) * (INPUT @ x))`. A 3×3 filter on a
6×6 tile thus takes 36 products for each pair of channels, not 144. The gradients are the same steps, transposed.

The transforms spread a NaN, an infinity or a large pixel's rounding error over a whole tile. So each result is only a
*guess* for the direct sum, which is formed wherever the guess is not finite.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ...graph import Graph, Op
from .. import costs
from ..kernels import round_up
from .simplify import BOOL, INDEX, Rewriter, Shape, simplify

# Where the polynomials are evaluated, by the tile's side. The textbook's 0, ±1, ±2 give twice the error of these.
POINTS = {4: (0, 1, -1), 6: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}
WINDOWS, FILTERS, RESULT = "nchwij", "ocij", "nohw"


def simplify_with_winograd(graph: Graph, bfloat16: bool) -> tuple[Graph, dict[int, int]]:
    ops = tuple(_as_convolution(graph.ops, op, bfloat16 and op.dtype == "float32") or op for op in graph.ops)
    return simplify(graph._replace(ops=ops), _Winograd())


def _as_convolution(ops: tuple[Op, ...], op: Op, rounded: bool) -> Op | None:
    """A single op, if this is a convolution that gains, or one of its two gradients."""
    whole = ops[op.inputs[0]] if op.name == "slice" else op  # padding's gradient, which drops the border
    if whole.name == "fold" and dict(whole.params)["stride"] == (1, 1) and op.shape[:2] == whole.shape[:2]:
        ranges = dict(op.params).get("ranges", tuple(map(range, op.shape)))
        inputs, side = _operands(ops, ops[whole.inputs[0]], rounded, RESULT, FILTERS, WINDOWS)
        if side and all(at and at.step == 1 for at in ranges):
            return op._replace(name="input_gradient", inputs=inputs, params=(("side", side), ("ranges", ranges)))
    for name, other, result in ("convolution", FILTERS, RESULT), ("filter_gradient", RESULT, FILTERS):
        inputs, side = _operands(ops, op, rounded, WINDOWS, other, result)
        if side and (windows := ops[inputs[0]]).name == "windows" and dict(windows.params)["stride"] == (1, 1):
            return op._replace(name=name, inputs=(windows.inputs[0], inputs[1]), params=(("side", side),))
    return None


def _operands(ops: tuple[Op, ...], op: Op, rounded: bool, *wanted: str) -> tuple[tuple[int, ...], int]:
    """An einsum's inputs in the order of `wanted`, if it has those terms under any letters, and its tiles' side."""
    if op.name != "einsum" or op.dtype.kind != "f" or any(ops[x].dtype != op.dtype for x in op.inputs):
        return (), 0
    *terms, result = dict(op.params)["terms"]
    for step in 1, -1:
        inputs, given, ours = op.inputs[::step], ",".join([*terms[::step], result]), ",".join(wanted)
        if list(map(given.index, given)) == list(map(ours.index, ours)):
            pairs = set(zip("".join(wanted), ops[inputs[0]].shape + ops[inputs[1]].shape + op.shape, strict=True))
            sizes = dict(pairs)
            return inputs, _best_side(rounded, **sizes) if len(sizes) == len(pairs) else 0  # no axis is broadcast
    return (), 0


def _best_side(rounded: bool, n: int, c: int, o: int, h: int, w: int, i: int, j: int) -> int:
    """The side of the quickest tiles, or 0 if the direct sum is about as quick. Larger filters round too badly.

    So do the larger tiles, if the products are `rounded` to bfloat16. With few channels, only the direct sum would be.
    """
    gain = costs.WINOGRAD_GAIN * (2 if rounded and min(c, o) < costs.BFLOAT16_TERMS else 1)
    work = {0: i * j * c * o * (n * h * w + costs.WINOGRAD_FILTER / 2)}
    if i == j == 3 and n * h * w > 1 and min(c, o) >= costs.WINOGRAD_CHANNELS:
        for side in [x for x in costs.WINOGRAD_SIDES if x == min(POINTS) or not rounded]:
            tiles = n * math.ceil(h / (side - 2)) * math.ceil(w / (side - 2))
            each = tiles * (c * o + costs.WINOGRAD_PIXEL * (c + o)) + costs.WINOGRAD_FILTER * c * o
            work[side] = gain * side**2 * each
    return min(work, key=work.__getitem__)


@functools.cache
def _matrices(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """INPUT, FILTER and OUTPUT. They interpolate and evaluate polynomials, at `POINTS` and at infinity."""

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[side], count, increasing=True), np.eye(count)[-1]])

    inverse = np.linalg.inv(powers(side)).T
    return inverse * (abs(inverse) > 1e-9), powers(3), powers(side - 2).T


class _Winograd(Rewriter):
    """In the products, a and b are the place within a tile, and t counts an image's tiles."""

    def rewrite(self, op: Op, inputs: list[int]) -> int:
        if op.name not in ("convolution", "input_gradient", "filter_gradient"):
            return super().rewrite(op, inputs)
        self.side, self.ranges = dict(op.params)["side"], dict(op.params).get("ranges", tuple(map(range, op.shape)))
        self.step, (self.input, self.filter, self.output) = self.side - 2, _matrices(self.side)
        return getattr(self, op.name)(*inputs, op.shape)

    def convolution(self, x: int, filters: int, shape: Shape) -> int:
        n, o, *sizes = shape
        x, tiles = self.filtered(x, filters, (self.input, self.output), sizes, "nabtc,abco,nabto")
        guess = self.reshape(tiles, (n, *(round_up(size, self.step) for size in sizes), o))
        if self.step > 2:  # in the smaller tiles, a result reads no pixel outside its window
            guess = self.elementwise("mul", [guess, self.validity(x, self.shape(tiles))], self.ops[x].dtype)
        terms = self.terms((self.windows(x, 3), WINDOWS), (filters, FILTERS))
        return self.mended(self.transpose(guess, (0, 3, 1, 2)), terms, RESULT)

    def input_gradient(self, g: int, filters: int, shape: Shape) -> int:
        (n, o, *sizes), step, dtype = self.shape(g), self.step, self.ops[g].dtype
        g, tiles = self.filtered(g, filters, (self.output.T, self.input.T), sizes, "nabto,abco,nabtc")
        canvas = (*shape[:2], *(round_up(size, step) + 2 for size in sizes))
        guess = self.fold(self.transpose(tiles, (0, 5, 1, 3, 2, 4)), (step, step), canvas)
        (row, has_row), (column, has_column) = map(self.reached, self.ranges[2:], sizes, (0, 1))
        found = self.add("gather", [self.transpose(g, (2, 3, 0, 1)), row, column], (*shape[2:], 3, 3, n, o))
        terms = self.terms((self.transpose(found, (4, 5, 0, 1, 2, 3)), "nohwij"), (filters, FILTERS))
        for inside in has_row, has_column:
            terms = self.elementwise("where", [inside, terms, self.literal(0, dtype)], dtype)
        return self.mended(guess, terms, "nchw")

    def filter_gradient(self, x: int, g: int, shape: Shape) -> int:
        sizes = self.shape(g)[2:]
        g, right = self.tiles(g, self.output.T, sizes)
        (n, *square, count, o), c = self.shape(right), shape[1]
        # With many tiles, take each image by itself and transform it again, so that its tiles never leave the cache.
        apart = costs.WINOGRAD_SUBTOTALS * c * o <= count * (c + o)
        x, left = self.tiles(x, self.input, sizes, *([right] if apart else []))
        terms = "nabtc", "nabto", "nabco" if apart else "abco"
        each = self.einsum(left, right, terms=terms, shape=(n if apart else 1, *square, c, o))
        products = self.reshape(self.reduce("sum", each, [0]), (*square, c, o))
        guess = self.transpose(self.transform(products, self.filter.T, (0, 1)), (3, 2, 0, 1))
        return self.mended(guess, self.terms((self.windows(x, 3), WINDOWS), (g, RESULT)), FILTERS)

    def filtered(
        self, x: int, filters: int, matrices: Sequence[np.ndarray], sizes: Sequence[int], terms: str
    ) -> tuple[int, int]:
        """As `tiles`, but gives the result's tiles, by image, row, row within it, column, column within it, channel."""
        # The filters come first, so that a core can then take its images through all the other steps.
        filters = self.transform(self.transpose(filters, (2, 3, 1, 0)), self.filter, (0, 1))
        x, tiles = self.tiles(x, matrices[0], sizes)
        shape = (*self.shape(tiles)[:3], *(-(-size // self.step) for size in sizes))
        shape += (self.shape(filters)["abco".index(terms[-1])],)
        products = self.einsum(tiles, filters, terms=tuple(terms.split(",")), shape=shape)
        return x, self.transform(self.transpose(products, (0, 3, 1, 4, 2, 5)), matrices[1], (2, 4))

    def tiles(self, x: int, matrix: np.ndarray, result: Sequence[int], *after: int) -> tuple[int, int]:
        """`x` as it lies in a copy that is padded to whole tiles, and those tiles transformed."""
        (n, c, *_), width, step = self.shape(x), matrix.shape[1], self.step
        whole = self.padded(x, [(size - 1) // step * step + width for size in result])
        tiles = self.transpose(self.windows(whole, width, step), (0, 4, 5, 2, 3, 1))
        tiles = self.transform(tiles, matrix, (1, 2), *after)
        count = math.prod(self.shape(tiles)[3:5])
        return self.sliced(whole, map(range, self.shape(x))), self.reshape(tiles, (n, self.side, self.side, count, c))

    def validity(self, x: int, tiles: Shape) -> int:
        """A factor for each pixel's guess: 0 if its window is all zeros, NaN if its tile is far larger, and else 1."""
        (n, rows, step, columns, *_), dtype = tiles, self.ops[x].dtype
        if self.shape(x)[2:] != (rows * step + 2, columns * step + 2):
            x = self.ops[x].inputs[0]  # the copy that is padded to whole tiles
        pixels = self.reshape(self.reduce("sum", self.elementwise("abs", [x], dtype), [1]), (n, *self.shape(x)[2:]))
        window = self.reduce("sum", self.windows(pixels, 3), [3, 4])
        window = self.reshape(window, (n, rows, step, columns, step))
        tile = self.reduce("sum", self.windows(pixels, self.side, step), [3, 4])
        tile = self.reshape(tile, (n, rows, 1, columns, 1))
        zero, one, nan, ratio = (self.literal(value, dtype) for value in (0, 1, math.nan, costs.WINOGRAD_RANGE))
        is_small = self.elementwise("less", [self.elementwise("mul", [window, ratio], dtype), tile], BOOL)
        factor = self.elementwise("where", [is_small, nan, one], dtype)
        factor = self.elementwise("where", [self.elementwise("equal", [window, zero], BOOL), zero, factor], dtype)
        return self.reshape(factor, (n, rows * step, columns * step, 1))

    def reached(self, pixels: range, size: int, axis: int) -> tuple[int, int]:
        """Along one axis, the nearest result to the one that each pixel reaches by each tap, and whether it is that."""
        places = [
            self.reshape(self.add("arange", [], [count], INDEX), (count, *[1] * (after - axis)))
            for count, after in ((len(pixels), 3), (3, 1))
        ]
        exact = self.elementwise("sub", places, INDEX)
        exact = nearest = self.elementwise("add", [exact, self.literal(pixels.start, INDEX)], INDEX)
        for name, end in ("maximum", 0), ("minimum", size - 1):
            nearest = self.elementwise(name, [nearest, self.literal(end, INDEX)], INDEX)
        return nearest, self.elementwise("equal", [nearest, exact], BOOL)

    def transform(self, x: int, matrix: np.ndarray, axes: tuple[int, int], *after: int) -> int:
        """`matrix @ x @ matrix.T` over two axes. It waits for any ops in `after`."""
        shape = [len(matrix) if axis in axes else size for axis, size in enumerate(self.shape(x))]
        return self.add("transform", [x, *after], shape, axes=axes, matrix=tuple(map(tuple, matrix.tolist())))

    def padded(self, x: int, sizes: Sequence[int]) -> int:
        """With zeros at the ends of its last two axes. An array that is already padded gets a wider border."""
        shape, op = self.shape(x), self.ops[x]
        if shape[-2:] == tuple(sizes):
            return x
        if op.name == "assemble":
            return self.add("assemble", list(op.inputs), (*shape[:-2], *sizes), **dict(op.params))
        return self.add("assemble", [x], (*shape[:-2], *sizes), places=(tuple(map(range, shape)),))

    def windows(self, x: int, size: int, step: int = 1) -> int:
        counts = [(length - size) // step + 1 for length in self.shape(x)[-2:]]
        return self.add("windows", [x], (*self.shape(x)[:-2], *counts, size, size), stride=(step, step))

    def terms(self, *factors: tuple[int, str]) -> int:
        """The direct sum's terms, with the axes nochwij."""
        spread = []
        for x, letters in factors:
            sizes = dict(zip(letters, self.shape(x), strict=True))
            spread.append(self.reshape(x, [sizes.get(letter, 1) for letter in "nochwij"]))
        return self.elementwise("mul", spread, self.ops[x].dtype)

    def mended(self, guess: int, terms: int, kept: str) -> int:
        axes = tuple(axis for axis, letter in enumerate("nochwij") if letter not in kept)
        return self.add("sum", [terms, self.sliced(guess, self.ranges)], map(len, self.ranges), axis=axes)
