"""Rewrite a traced graph into fewer kinds of op, removing common subexpressions and dead code.

Afterwards every product is an `einsum`, every index has passed a `check`, operands have their op's dtype, and a reshape
is either a `split` of axes, which is a view, or a `merge`, which moves data. Padding and joining are both `assemble`,
which puts pieces into an array of zeros.
"""

from __future__ import annotations

import itertools
import math
import string
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...graph import SOURCES, Graph, Op
from .. import costs
from ..kernels import COMPARISONS, ELEMENTWISE

Shape = tuple[int, ...]
Ranges = tuple[range, ...]
INDEX, BOOL = np.dtype(np.int64), np.dtype(bool)


def nbytes(op: Op) -> int:
    return math.prod(op.shape) * op.dtype.itemsize


def simplify(graph: Graph, rewriter: Rewriter | None = None) -> tuple[Graph, dict[int, int]]:
    """Returns the new graph, and for each source op in it, the number of sources before it in the old one."""
    rewriter = rewriter or Rewriter()
    new: list[int] = []
    uses = Counter(i for op in graph.ops for i in op.inputs)
    for op in graph.ops:
        if op.name == "sum" and uses[op.inputs[0]] == 1:
            op = _as_one_sum(op, graph.ops[op.inputs[0]])
        new.append(rewriter.rewrite(op, [new[i] for i in op.inputs]))
    results, updates = [new[i] for i in graph.results], [(new[a], new[b]) for a, b in graph.updates]
    ops = rewriter.ops
    live = {*results, *(i for pair in updates for i in pair)}
    for i in reversed(range(len(ops))):
        if i in live or ops[i].name in ("check", "call", "argument"):
            live.update((i, *ops[i].inputs))
    kept = {old: i for i, old in enumerate(sorted(live))}
    simple = Graph(
        tuple(ops[old]._replace(inputs=tuple(kept[i] for i in ops[old].inputs)) for old in kept),
        tuple(kept[i] for i in results),
        tuple((kept[state], kept[value]) for state, value in updates),
    )
    return simple, {i: dict(op.params)["number"] for i, op in enumerate(simple.ops) if op.name in SOURCES}


def _as_one_sum(op: Op, first: Op) -> Op:
    """A sum of sums over the leading axes, as the gradient of a broadcast value is, needs only one pass."""
    leading = dict(first.params).get("axis") if first.name == "sum" and first.dtype == op.dtype else None
    if not leading or leading[-1] >= len(leading) or dict(first.params).get("keepdims"):
        return op
    axes = (*leading, *(axis + len(leading) for axis in dict(op.params)["axis"]))
    return op._replace(inputs=first.inputs, params=(("axis", axes),))


def _apart(ours: Ranges, theirs: Ranges) -> bool:
    ends = [(sorted((a[0], a[-1])), sorted((b[0], b[-1]))) for a, b in zip(ours, theirs, strict=True) if a != b]
    return any(a[1] < b[0] or b[1] < a[0] for a, b in ends)


def axis_groups(first: Shape, second: Shape) -> list[tuple[list[int], list[int]]]:
    """Pair up runs of axes that hold the same elements in two shapes. Axes of size 1 belong to no run."""
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (first, second))
    groups = []
    while left:
        ours, theirs = [left.pop(0)], [right.pop(0)]
        while (gap := math.prod(first[i] for i in ours) - math.prod(second[i] for i in theirs)) != 0:
            theirs.append(right.pop(0)) if gap > 0 else ours.append(left.pop(0))
        groups.append((ours, theirs))
    return groups


class Rewriter:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.known: dict[Op, int] = {}
        self.sources = itertools.count()

    def add(self, name: str, inputs: list[int], shape: Any, dtype: np.dtype | None = None, **params: Any) -> int:
        op = Op(name, tuple(inputs), tuple(params.items()), tuple(shape), dtype or self.ops[inputs[0]].dtype)
        if op not in self.known:
            self.known[op] = len(self.ops)
            self.ops.append(op)
        return self.known[op]

    def shape(self, x: int) -> Shape:
        return self.ops[x].shape

    def rewrite(self, op: Op, inputs: list[int]) -> int:
        name, params = op.name, dict(op.params)
        if name in SOURCES:
            source = self.add(name, [], op.shape, op.dtype, number=next(self.sources))
            return self.add("arange", [], op.shape, INDEX) if "counts_up" in params else source
        if name == "loop":
            params["body"], numbers = simplify(params["body"])
            inputs = [inputs[number] for number in numbers.values()]
        if name in ("loop", "last", "stacked"):
            return self.add(name, inputs, op.shape, op.dtype, **params)
        if name == "call":
            return self.add("call", inputs, op.shape, op.dtype, **params, number=len(self.ops))  # never merged
        if 0 in op.shape or (name != "concat" and any(0 in self.shape(x) for x in inputs)):
            return self.literal(0, op.dtype, op.shape)  # an empty sum, or nothing at all
        if name == "add" and (both := self.side_by_side(*inputs)) is not None:
            return both
        if name in ELEMENTWISE:
            return self.elementwise(name, inputs, op.dtype)
        if name in ("gather", "scatter", "scatter_add"):
            sizes = self.shape(inputs[0]) if name == "gather" else op.shape
            index = [self.check(x, size, params.get("wrap", True)) for x, size in zip(inputs[1:], sizes, strict=False)]
            if name != "gather" and self.is_one_a_row(inputs[0], index, op.shape):
                return self.one_hot(inputs[0], index[1], op.shape)
            if name == "scatter_add" and len(index) == 1 and self.touches_few_rows(index[0], op):
                return self.few_rows(inputs[0], index[0], op.shape)
            return self.add(name, [inputs[0], *index], op.shape)
        inputs = inputs if name == "argmax" else [self.cast(x, op.dtype) for x in inputs]
        match name:
            case "reshape":
                return self.reshape(inputs[0], op.shape)
            case "transpose":
                return self.transpose(inputs[0], params["axes"])
            case "sum" | "max":
                return self.reshape(self.reduce(name, inputs[0], params["axis"]), op.shape)
            case "argmax":
                return self.reshape(self.argmax(inputs[0], params["axis"]), op.shape)
            case "matmul":
                batch = string.ascii_uppercase[: len(op.shape) - 2]
                left, right = (batch[len(op.shape) - len(self.shape(x)) :] for x in inputs)
                return self.einsum(*inputs, terms=(left + "mk", right + "kn", batch + "mn"), shape=op.shape)
            case "einsum":
                return self.einsum(*inputs, terms=params["terms"], shape=op.shape)
            case "unslice":
                return self.add("assemble", inputs, op.shape, places=(params["ranges"],))
            case "concat":
                return self.concat(inputs, params["axis"], op.shape)
            case "fold":
                return self.fold(inputs[0], params["stride"], op.shape)
        params.pop("shape", None)
        return self.add(name, inputs, op.shape, **params)

    def literal(self, value: float, dtype: np.dtype, shape: Shape = ()) -> int:
        return self.add("literal", [], shape, dtype, value=value)

    def cast(self, x: int, dtype: np.dtype) -> int:
        return x if self.ops[x].dtype == dtype else self.elementwise("cast", [x], dtype)

    def elementwise(self, name: str, inputs: list[int], dtype: np.dtype) -> int:
        if name == "where":
            inputs = [self.cast(inputs[0], BOOL), *(self.cast(x, dtype) for x in inputs[1:])]
        elif name != "cast":
            common = np.result_type(*(self.ops[x].dtype for x in inputs)) if name in COMPARISONS else dtype
            inputs = [self.cast(x, common) for x in inputs]
        # Compute on the small operands, and broadcast afterwards.
        shape = np.broadcast_shapes(*map(self.shape, inputs))
        inputs = [self.ops[x].inputs[0] if self.ops[x].name == "broadcast" else x for x in inputs]
        small = self.add(name, inputs, np.broadcast_shapes(*map(self.shape, inputs)), dtype)
        return small if self.shape(small) == shape else self.add("broadcast", [small], shape)

    def check(self, index: int, size: int, wrap: bool) -> int:
        index = self.cast(index, INDEX)
        if self.ops[index].name == "arange" and self.shape(index)[0] <= size:
            return index
        strict = Op("check", (index,), (("size", size), ("wrap", False)), self.shape(index), INDEX)
        if strict in self.known:
            return self.known[strict]
        return self.add("check", [index], strict.shape, size=size, wrap=wrap)

    def is_one_a_row(self, x: int, index: list[int], shape: Shape) -> bool:
        by_row = len(index) == len(shape) == 2 and self.ops[index[0]].name == "arange"
        return by_row and all(self.shape(y) == shape[:1] for y in (x, *index))

    def one_hot(self, x: int, columns: int, shape: Shape) -> int:
        """Zeros, but for `x[i]` at `columns[i]` in each row i. Unlike a scatter, this fuses."""
        x, columns = (self.reshape(y, (shape[0], 1)) for y in (x, columns))
        here = self.elementwise("equal", [columns, self.add("arange", [], shape[1:], INDEX)], BOOL)
        return self.elementwise("where", [here, x, self.literal(0, self.ops[x].dtype)], self.ops[x].dtype)

    def touches_few_rows(self, index: int, op: Op) -> bool:
        large = len(op.shape) > 1 and nbytes(op) > costs.LARGE_ARRAY_BYTES and math.prod(op.shape[1:]) >= costs.SPARSE
        return large and math.prod(self.shape(index)) * costs.SPARSE <= op.shape[0]

    def few_rows(self, x: int, index: int, shape: Shape) -> int:
        """Add up in a short table, whose row 0 stays zero, and look each row up there. That fuses with an update."""
        count = math.prod(self.shape(index))
        numbers = self.elementwise("add", [self.add("arange", [], [count], INDEX), self.literal(1, INDEX)], INDEX)
        slots = self.add("scatter", [self.reshape(numbers, self.shape(index)), index], shape[:1])
        short = self.add(
            "scatter_add", [x, self.add("gather", [slots, index], self.shape(index))], (count + 1, *shape[1:])
        )
        return self.add("gather", [short, slots], shape)

    def concat(self, parts: list[int], axis: int, shape: Shape) -> int:
        parts, whole = [x for x in parts if self.shape(x)[axis]], tuple(map(range, shape))
        spans = itertools.pairwise([0, *itertools.accumulate(self.shape(x)[axis] for x in parts)])
        places = tuple((*whole[:axis], range(*span), *whole[axis + 1 :]) for span in spans)
        return self.add("assemble", parts, shape, places=places)

    def side_by_side(self, *terms: int) -> int | None:
        """The sum of two arrays whose pieces do not overlap, as the gradients of an array's slices do not."""
        first, second = (self.ops[x] for x in terms)
        if not first.name == second.name == "assemble" or first[3:] != second[3:]:
            return None
        ours, theirs = dict(first.params)["places"], dict(second.params)["places"]
        if not all(itertools.starmap(_apart, itertools.product(ours, theirs))):
            return None
        return self.add("assemble", [*first.inputs, *second.inputs], first.shape, places=ours + theirs)

    def reshape(self, x: int, shape: Any) -> int:
        shape = tuple(shape)
        while self.shape(x) != shape and self.ops[x].name in ("split", "merge"):
            x = self.ops[x].inputs[0]
        if self.shape(x) == shape:
            return x
        groups = axis_groups(self.shape(x), shape)
        if any(len(ours) > 1 for ours, _ in groups):
            x = self.add("merge", [x], [math.prod(shape[i] for i in theirs) for _, theirs in groups])
        return x if self.shape(x) == shape else self.add("split", [x], shape)

    def transpose(self, x: int, axes: Any) -> int:
        if self.ops[x].name == "transpose":
            earlier = dict(self.ops[x].params)["axes"]
            x, axes = self.ops[x].inputs[0], [earlier[axis] for axis in axes]
        if list(axes) == sorted(axes):
            return x
        return self.add("transpose", [x], [self.shape(x)[axis] for axis in axes], axes=tuple(axes))

    def _in_parts(self, x: int, axis: int, parts: int) -> int:
        shape = self.shape(x)
        return self.add("split", [x], (*shape[:axis], parts, shape[axis] // parts, *shape[axis + 1 :]))

    def _with_rest(self, x: int, axis: int, parts: int) -> list[int]:
        """As much of an axis as divides into `parts`, and what is left."""
        whole = [range(size) for size in self.shape(x)]
        end = len(whole[axis]) // parts * parts
        pieces = [(*whole[:axis], piece, *whole[axis + 1 :]) for piece in (whole[axis][:end], whole[axis][end:])]
        return [self.sliced(x, ranges) for ranges in pieces]

    def sliced(self, x: int, ranges: Iterable[range]) -> int:
        ranges = tuple(ranges)
        return (
            x if ranges == tuple(map(range, self.shape(x))) else self.add("slice", [x], map(len, ranges), ranges=ranges)
        )

    def reduce(self, name: str, x: int, axes: Any) -> int:
        """The result may lack axes of size 1."""
        shape = self.shape(x)
        axes = [axis for axis in axes if shape[axis] > 1]
        if not axes:
            return x
        kept = [size for axis, size in enumerate(shape) if axis not in axes]
        terms = math.prod(shape[axis] for axis in axes)
        rows = int(self.ops[x].name == "stacked")  # a loop's steps come before its rows
        is_long = terms > costs.LONG_SUM
        if is_long and axes[: rows + 1] == [0, 1][: rows + 1] and terms >= costs.SHORTEST_ROW * shape[rows]:
            # Each row of a batch by itself, so that the core which made it can add it up while it is in the cache.
            each = self.reduce(name, x, [axis for axis in axes if axis != rows])
            return self.reduce(name, self.reshape(each, [shape[rows], *kept]), [0])
        which, parts = _parts([shape[axis] for axis in axes], kept, math.prod(shape))
        cut = axes[which]
        if shape[cut] % parts:
            totals = [self.reshape(self.reduce(name, y, axes), kept) for y in self._with_rest(x, cut, parts)]
            return self.elementwise("add" if name == "sum" else "maximum", totals, self.ops[x].dtype)
        if parts > 1:
            inner, place = tuple(axis + (axis >= cut) for axis in axes), cut - which
            kept_parts = [*kept[:place], parts, *kept[place:]]
            x, axes = self.add(name, [self._in_parts(x, cut, parts)], kept_parts, axis=inner), [place]
        return self.add(name, [x], kept, axis=tuple(axes))

    def argmax(self, x: int, axis: int) -> int:
        """The first place that holds the maximum or a NaN, as the maximum of negated places."""
        shape = self.shape(x)
        top = self.reshape(self.reduce("max", x, [axis]), (*shape[:axis], 1, *shape[axis + 1 :]))
        places = self.reshape(
            self.add("arange", [], [shape[axis]], INDEX), (shape[axis], *[1] * (len(shape) - axis - 1))
        )
        places = self.elementwise("neg", [places], INDEX)
        others = self.elementwise(
            "where", [self.elementwise("equal", [x, x], BOOL), self.literal(-shape[axis], INDEX), places], INDEX
        )
        found = self.elementwise("where", [self.elementwise("equal", [x, top], BOOL), places, others], INDEX)
        return self.elementwise("neg", [self.reduce("max", found, [axis])], INDEX)

    def einsum(self, *operands: int, terms: tuple[str, ...], shape: Shape) -> int:
        sizes: dict[str, int] = {}
        inputs, letters = [], []
        for x, term in zip(operands, terms[:2], strict=True):
            own = {letter: size for letter, size in zip(term, self.shape(x), strict=True) if size > 1}
            sizes.update(own)
            inputs.append(self.reshape(x, own.values()))
            letters.append("".join(own))
        output = "".join(letter for letter in terms[2] if letter in sizes)
        summed, kept = [letter for letter in sizes if letter not in output], [sizes[letter] for letter in output]
        steps = {term[:1] for x, term in zip(inputs, letters, strict=True) if self.ops[x].name == "stacked"}
        summed.sort(key=steps.__contains__)  # cut a loop's rows, as the cores did, and not its steps
        if not summed:  # an outer product, as a weight's gradient is for one sample
            for i, term in enumerate(letters):
                ordered = self.transpose(inputs[i], [term.index(letter) for letter in output if letter in term])
                inputs[i] = self.reshape(ordered, [sizes[letter] if letter in term else 1 for letter in output])
            return self.reshape(self.elementwise("mul", inputs, self.ops[inputs[0]].dtype), shape)
        which, parts = _parts([sizes[letter] for letter in summed], kept, sum(math.prod(self.shape(x)) for x in inputs))
        cut = summed[which]
        if sizes[cut] % parts:
            pieces = (self._with_rest(x, term.index(cut), parts) for x, term in zip(inputs, letters, strict=True))
            totals = [self.einsum(*pair, terms=(*letters, output), shape=shape) for pair in zip(*pieces, strict=True)]
            return self.elementwise("add", totals, self.ops[inputs[0]].dtype)
        if parts > 1:
            inputs = [self._in_parts(x, term.index(cut), parts) for x, term in zip(inputs, letters, strict=True)]
            split = (*(term.replace(cut, "_" + cut) for term in letters), "_" + output)
            return self.reshape(self.reduce("sum", self.add("einsum", inputs, [parts, *kept], terms=split), [0]), shape)
        return self.reshape(self.add("einsum", inputs, kept, terms=(*letters, output)), shape)

    def fold(self, x: int, stride: Shape, shape: Shape) -> int:
        rank, lead = len(stride), len(shape) - len(stride)
        if self.shape(x)[len(shape) :] == stride and math.prod(self.shape(x)) == math.prod(shape):
            # The windows tile the result exactly, as in pooling, so there is nothing to add up.
            pairs = [axis for i in range(lead, len(shape)) for axis in (i, i + rank)]
            return self.reshape(self.transpose(x, [*range(lead), *pairs]), shape)
        return self.add("fold", [x], shape, stride=stride)


def _parts(summed: list[int], kept: list[int], loaded: int) -> tuple[int, int]:
    """Which of the summed axes to cut, and into how many equal parts. Only a very long one may leave a remainder.

    The subtotals must stay few beside the `loaded` elements of the operands.
    """
    terms, room = math.prod(summed), loaded // (costs.SUBTOTALS * math.prod(kept))
    if terms < costs.LONG_SUM:
        return 0, 1
    most = max(
        1, min(terms // costs.SHORTEST_PART, max(costs.PARTS_CAP, math.isqrt(terms) // costs.ROOT_PER_PART), room)
    )
    options = [(0, summed[0])] if len(summed) > 1 and 1 < most < summed[0] <= room else []  # each row by itself
    for axis, size in enumerate(summed):
        divisors = [parts for parts in range(2, most + 1) if size % parts == 0]
        if divisors:  # an even number, if there is one, since cores come in pairs
            options.insert(len(options) if axis else 0, (axis, max(divisors, key=lambda n: (n % 2 == 0, n))))
    axis, parts = [*options, (0, 1)][0]
    if terms // parts <= costs.LONGEST_PART:
        return axis, parts
    return summed.index(max(summed)), 1 << min(max(summed), costs.RECUT * terms // costs.LONGEST_PART).bit_length() - 1
