"""The intermediate representation between a graph and machine code: loop nests that load, compute and store."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from . import costs

COMPARISONS = {"less", "less_equal", "equal"}
SUMS = {"sum", "matmul", "einsum", "fold", "scatter_add"}  # each kernel chooses the order of their terms
# The params of an einsum's multiplication. Nothing else sees its result, so it alone may fuse with the addition.
UNROUNDED = (("rounded", False),)
BFLOAT16 = np.dtype(np.uint16)  # NumPy has no such type, so a buffer holds its bits
EXPENSIVE = {
    *("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf"),
    *("sin", "cos", "arctan2", "pow", "mod", "floor_divide"),
}
ELEMENTWISE = {
    *("add", "sub", "mul", "div", "neg", "floor", "abs", "sqrt", "maximum", "minimum", "where", "cast"),
    *("and", "or", "xor", "right_shift", *COMPARISONS, *EXPENSIVE),
}


def has_arithmetic(dtype: np.dtype) -> bool:
    """Any other dtype, such as float16, is only ever moved, as an integer of its size."""
    return dtype.isnative and (dtype.kind in "biu" or dtype in (np.float32, np.float64))


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Var(NamedTuple):
    """A loop variable that runs from 0 up to `size`."""

    number: int
    size: int


class Affine(NamedTuple):
    """An affine index along one axis: a constant plus multiples of loop variables, or of values that were loaded."""

    constant: int = 0
    terms: tuple[tuple[Var | Expr, int], ...] = ()

    @property
    def bare(self) -> Var | None:
        """The variable, if this is one and nothing more."""
        if self.constant or len(self.terms) != 1 or self.terms[0][1] != 1:
            return None
        return self.terms[0][0] if isinstance(self.terms[0][0], Var) else None


Index = tuple[Affine, ...]


def combine(places: Iterable[Affine], factors: Iterable[int], constant: int = 0) -> Affine:
    terms: dict[Var | Expr, int] = {}
    for place, factor in zip(places, factors, strict=True):
        constant += place.constant * factor
        for term, multiple in place.terms:
            terms[term] = terms.get(term, 0) + multiple * factor
    return Affine(constant, tuple((term, multiple) for term, multiple in terms.items() if multiple))


def variables(index: Index) -> set[Var]:
    return {
        var for place in index for term, _ in place.terms for var in ((term,) if isinstance(term, Var) else term.vars)
    }


@dataclass(eq=False)
class Buffer:
    """An array in memory. State has memory of its own, a borrowed array stays put, and the rest live in an arena.

    A "table" is large state that is read in place and never assigned, and an "iteration" counts a `Loop`'s steps.
    """

    name: str
    role: Literal["argument", "state", "table", "constant", "temporary", "result", "iteration"]
    shape: tuple[int, ...]
    dtype: np.dtype
    bordered: bool = False  # part of it is never written, and must stay zero as the arena starts
    frozen: bool = False  # the program does not change it from call to call
    inner: int | None = None  # the axis whose elements are adjacent, once it is chosen
    strides: tuple[int, ...] = ()  # in elements
    room: int = 0  # elements along `inner`, with padding
    nbytes: int = 0
    cut: int | None = None  # the axis along which it is partitioned between the cores' caches
    copies: int = 1  # if more, each thread has its own
    local: bool = False  # if so, a thread's copy holds only the rows of its present task
    offset: int = 0  # in the arena: of the data, or of the pointer to data that lives elsewhere

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(n * self.dtype.itemsize for n in self.strides)

    @property
    def spacing(self) -> int:
        """From one copy to the next, with a gap that a core's prefetcher does not cross."""
        return round_up(self.nbytes + 4 * costs.OVERRUN_BYTES, costs.LINE)

    @property
    def plain(self) -> bool:
        """Must it be laid out as NumPy's arrays are, row by row with no padding?"""
        return self.role in ("argument", "result", "table")

    @property
    def outside(self) -> bool:
        return self.role == "state" or self.borrowed

    @property
    def borrowed(self) -> bool:
        """Is it too large to copy, and so read where its owner keeps it, with no padding?"""
        large = math.prod(self.shape) * self.dtype.itemsize > costs.BORROWED_BYTES
        return large and self.role in ("table", "argument")


@dataclass(eq=False)
class Expr:
    """A value for each point of the loops in `vars`. `op` is an elementwise primitive or one of these:

    "load" (from `buffer` at `index`), "total" (the kernel's reduction), "literal", "arange", "check",
    "bfloat16" (the bits of its rounded operand).
    A "combination" is the sum of its `args`, weighted by row `index` of the matrix in `params`.
    "call" and "loop" stand for whole arrays that a Python function or a `Loop` makes from the buffers in `args`.
    """

    op: str
    dtype: np.dtype
    args: tuple[Expr, ...] = ()
    vars: tuple[Var, ...] = ()
    buffer: Any = None
    index: Index = ()
    params: Any = None


def walk(roots: Iterable[Expr], seen: Iterable[Expr] = ()) -> list[Expr]:
    """The roots and all that they are computed from, operands first, leaving out what is `seen`."""
    known, found = set(seen), []

    def visit(expr: Expr) -> None:
        if expr not in known:
            known.add(expr)
            for operand in (*expr.args, *loaded_places(expr.index)):
                visit(operand)
            found.append(expr)

    for root in roots:
        visit(root)
    return found


def loaded_places(index: Index) -> list[Expr]:
    return [term for place in index for term, _ in place.terms if isinstance(term, Expr)]


@dataclass(eq=False)
class Store:
    buffer: Buffer
    index: Index
    value: Expr
    adds: bool = False  # to what is there, rather than replacing it

    @functools.cached_property
    def roots(self) -> list[Expr]:
        return [self.value, *loaded_places(self.index)]


@dataclass(eq=False)
class Kernel:
    """For each point of `outer`: reduce `term` over `inner`, if there is one, and then carry out the stores."""

    outer: list[Var]
    stores: list[Store] = field(default_factory=list)
    inner: list[Var] = field(default_factory=list)
    term: Expr | None = None
    reducer: str = "add"
    guess: Expr | None = None  # stands for the reduction wherever it is finite
    unrolled: list[Var] = field(default_factory=list)  # the loops that pick a combination's row
    early: list[Store] = field(default_factory=list)  # carried out at each point of the reduction
    after: dict[Kernel, None] = field(default_factory=dict)  # the kernels that must run first, as an ordered set

    # How the loops run; `vectorize` and `tiling` choose.
    vector: Var | None = None  # the outer loop that is spread over a vector's lanes
    along: Var | None = None  # set if the reduction runs along vectors instead, which are then summed across
    lanes: int = 1
    whole_vectors: bool = False  # may the last vector spill into padding?
    tile: dict[Var, int] = field(default_factory=dict)  # iterations of each loop that are unrolled together
    packed: Expr | None = None  # a factor that each task first copies into the order in which it is read
    prepacked: bool = False  # that copy is made ahead of the calls, by a kernel that has `packed` and no term
    paired: Var | None = None  # a summed loop whose terms are taken two at a time, from factors rounded to bfloat16
    widens: bool = False  # with no instruction for that, only the packed factor is rounded, and each term is widened
    chunks: dict[Var, tuple[int, int]] = field(default_factory=dict)  # cut into tasks: at what multiples, how many
    rows: tuple[Var, int] | None = None  # in a chain: the loop that is partitioned, and at what multiples
    parallel: bool = False
    minor: bool = False  # is short code worth more than fast code?
    in_loop: bool = False  # if so, packing would copy the same weight at every step
    cycles: float = 0.0  # an estimate
    walks: dict[tuple[Expr, ...], list[Expr]] = field(default_factory=dict)

    def _walk(self, *roots: Expr) -> list[Expr]:
        if roots not in self.walks:
            self.walks[roots] = walk(roots)
        return self.walks[roots]

    @property
    def epilogue(self) -> list[Expr]:
        return self._walk(*(root for store in self.stores for root in store.roots))

    @property
    def reduction(self) -> list[Expr]:
        return self._walk(self.term, *(store.value for store in self.early)) if self.term else []

    @property
    def loads(self) -> list[Expr]:
        return [expr for expr in self.reduction + self.epilogue if expr.op == "load"]

    @property
    def accesses(self) -> list[Expr | Store]:
        return [*self.stores, *self.early, *self.loads]

    @property
    def factors(self) -> tuple[Expr, ...]:
        """The two operands, if this is a product of matrices or a convolution."""
        term = self.term
        is_product = term and term.op == "mul" and self.reducer == "add" and not self.guess
        return term.args if term and is_product and all(x.op == "load" for x in term.args) else ()

    @property
    def is_transformed(self) -> bool:
        """Is this a product in Winograd's method, which magnifies its rounding errors?"""
        return bool(self.factors) and any(kernel.unrolled for kernel in self.after)

    @property
    def unpacked(self) -> Expr:
        """The factor that is broadcast against the packed one."""
        return next(factor for factor in self.factors if factor is not self.packed)

    @property
    def batch_loops(self) -> list[Var]:
        """The outer loops that move both factors of a product."""
        return [var for var in self.outer if var != self.vector and all(var in x.vars for x in self.factors)]

    @property
    def checks(self) -> bool:
        """Can it stop the step, at a bad index or an exception?"""
        stores = [store for kernel in with_bodies([self]) for store in kernel.stores]
        return any(store.value.op in ("check", "call") for store in stores)

    @property
    def loop(self) -> Loop | None:
        return self.stores[0].value.params if self.stores[0].value.op == "loop" else None

    @property
    def call(self) -> Expr | None:
        return self.stores[0].value if self.stores[0].value.op == "call" else None

    @property
    def tasks(self) -> int:
        return math.prod(pieces for _, pieces in self.chunks.values())

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(access.buffer for access in self.accesses))

    def steps(self, var: Var) -> int:
        """A loop's iterations, in pairs if it is paired. A last term by itself is paired with zero."""
        return -(-var.size // 2) if var == self.paired else var.size

    def read_from(self, factor: Expr, copy: Buffer) -> None:
        """Take a product's factor from a copy of its buffer."""
        assert self.term
        new = replace(factor, buffer=copy)
        self.term = replace(self.term, args=tuple(new if x is factor else x for x in self.term.args))
        self.packed = new if self.packed is factor else self.packed

    def pattern(self) -> tuple[Any, ...]:
        """Equal for two kernels that do the same to different buffers, and so can share their code."""
        loops, exprs, buffers = self.outer + self.inner, self.reduction + self.epilogue, self.buffers
        number: dict[Any, int] = {x: i for i, x in enumerate([*loops, *exprs, *buffers])}

        def renamed(x: Any) -> Any:
            if isinstance(x, list | tuple | dict) and not isinstance(x, Var):
                return tuple(map(renamed, x.items() if isinstance(x, dict) else x))
            return f"#{number[x]}" if x in number else x

        return renamed([
            [var.size for var in loops],
            [(x.op, x.dtype, x.args, x.buffer, x.index, None if x.op == "total" else x.params) for x in exprs],
            [(x.buffer, x.index, x.value, x.adds) for x in self.stores + self.early],
            [(x.shape, x.dtype, x.inner, x.strides, x.room, x.borrowed, x.local) for x in buffers],
            [len(self.outer), self.term, self.reducer, self.vector, self.along, self.lanes, self.whole_vectors],
            [self.is_transformed, self.guess],
            [self.tile, self.packed, self.prepacked, self.paired, self.widens, self.chunks, self.rows, self.minor],
        ])  # fmt: skip

    def needs(self, other: Kernel) -> bool:
        """Must `other` run before this one?"""
        seen, stack = {self}, [self]
        while stack:
            for earlier in stack.pop().after:
                if earlier not in seen:
                    seen.add(earlier)
                    stack.append(earlier)
        return other in seen and other is not self


@dataclass
class Region:
    """A parallel region: the kernels between one barrier and the next."""

    kernels: list[Kernel]
    partitions: list[list[tuple[Kernel, int]]] = field(default_factory=list)  # each task's kernel tasks

    @property
    def parallel(self) -> bool:
        return bool(self.partitions) or self.kernels[0].parallel

    @property
    def cycles(self) -> float:
        return sum(kernel.cycles for kernel in self.kernels)


@dataclass(eq=False)
class Loop:
    """The kernels of a loop's body. They index their rows by `iteration`, and replace the carries in place."""

    kernels: list[Kernel]
    carries: list[Buffer]
    iteration: Buffer
    length: int
    reverse: bool
    regions: list[Region] = field(default_factory=list)


def with_bodies(kernels: list[Kernel]) -> list[Kernel]:
    """The kernels and all that are inside their loops, the innermost first."""
    return [inner for kernel in kernels if kernel.loop for inner in with_bodies(kernel.loop.kernels)] + kernels


def volume(loops: Iterable[Var]) -> int:
    return math.prod(var.size for var in loops)
