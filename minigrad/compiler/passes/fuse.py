"""Turn a simplified graph into as few loop nests as possible.

Views become index arithmetic, and an elementwise op that is needed once becomes part of its user's expression. Any
other op gets a buffer. If it reads an earlier kernel's result element for element, it joins that kernel, which is how a
bias, an activation or a whole optimizer update ends up in the epilogue of a matrix product.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ...graph import SOURCES, Graph, Op
from .. import costs
from ..kernels import UNROUNDED, Affine, Buffer, Expr, Index, Kernel, Loop, Store, Var, combine, variables, walk
from ..rewrites.simplify import INDEX, axis_groups, nbytes
from .materialize import VIEWS, padded_results, stored_ops

MakeStore = Callable[[Index], Store]


class Fused(NamedTuple):
    kernels: list[Kernel]
    sources: dict[int, Buffer]  # by position in the graph
    results: list[Buffer]


def fuse(graph: Graph) -> Fused:
    return Fuser(graph).step()


def _factors(graph: Graph) -> set[int]:
    """The ops that a product reads, directly or through views."""
    found: set[int] = set()
    for i, op in reversed(list(enumerate(graph.ops))):
        if op.name == "einsum" or (op.name in VIEWS and i in found):
            found.update(op.inputs)
    return found


class Fuser:
    def __init__(self, graph: Graph, outer: Fuser | None = None) -> None:
        self.graph, self.ops = graph, graph.ops
        self.buffers: dict[int, Buffer] = {}
        self.elsewhere: dict[int, Callable[[Index], Expr]] = {}  # how to read ops that lie within others' buffers
        self.carries: list[Buffer] = []
        self.kernels: list[Kernel] = []
        self.writers: dict[Buffer, list[Kernel]] = {}
        self.whole: dict[Buffer, tuple[Kernel, Store]] = {}  # buffers that one store fills, each element once
        self.host: Kernel | None = None  # the kernel that an expression is being built for
        self.exprs: dict[Any, Expr] = outer.exprs if outer else {}
        self.numbers: Iterator[int] = outer.numbers if outer else itertools.count()

    def step(self) -> Fused:
        graph = self.graph
        not_tables = {x for op in self.ops for i, x in enumerate(op.inputs) if (op.name, i) != ("gather", 0)}
        not_tables.update(graph.results, *graph.updates)
        for i, op in enumerate(self.ops):
            if op.name in SOURCES:
                large = nbytes(op) > costs.BORROWED_BYTES
                role: Any = "table" if op.name == "state" and i not in not_tables and large else op.name
                self.buffers[i] = Buffer(f"{role}{i}", role, op.shape, op.dtype)
        sources = dict(self.buffers)
        results = [Buffer(f"result{n}", "result", *self.ops[i][3:]) for n, i in enumerate(graph.results)]
        return Fused(self.run(results, ()), sources, results)

    def run(self, results: list[Buffer], row: Index) -> list[Kernel]:
        """The kernels that compute the graph, once its sources are known. Each result goes to a `row` of its buffer."""
        stored, graph = stored_ops(self.graph), self.graph
        padded = padded_results(graph)
        outputs: dict[int, dict[str, list[Buffer]]] = {}
        for i, op in enumerate(self.ops):
            if op.name == "loop":
                outputs[i] = self.loop(i, op)
            elif op.name in ("stacked", "last"):
                self.buffers[i] = outputs[op.inputs[0]][op.name][dict(op.params)["index"]]
            elif i in padded:
                self.store_padded(i, padded[i])
            elif i in stored and i not in self.buffers and op.name not in SOURCES:
                buffer = Buffer(f"{op.name}{i}", "temporary", op.shape, op.dtype)
                self.call(op, buffer) if op.name == "call" else self.compute(i, op, buffer)
                self.buffers[i] = buffer
        for buffer, i in zip(results, graph.results, strict=True):
            self.copy(i, buffer, lambda index: (*row, *index))
        for state, i in graph.updates:
            self.copy(i, self.buffers[state], lambda index: index)
        kept = {*results, *self.carries, *(load.buffer for kernel in self.kernels for load in kernel.loads)}
        for kernel in self.kernels:
            if not kernel.checks and not kernel.loop:
                kernel.stores = [x for x in kernel.stores if x.buffer in kept or x.buffer.role != "temporary"]
        return [kernel for kernel in self.kernels if kernel.stores]

    # Expressions

    def expr(
        self,
        op: str,
        dtype: Any,
        args: tuple[Expr, ...] = (),
        buffer: Any = None,
        index: Index = (),
        params: Any = None,
    ) -> Expr:
        key = (op, dtype, args, buffer, index, params)
        if key not in self.exprs:
            loops = variables(index).union(*(arg.vars for arg in args))
            self.exprs[key] = Expr(op, dtype, args, tuple(sorted(loops)), buffer, index, params)
        return self.exprs[key]

    def broadcast(self, x: int, index: Index) -> Expr:
        shape = self.ops[x].shape
        own = index[len(index) - len(shape) :]
        return self.value(x, tuple(Affine() if size == 1 else at for size, at in zip(shape, own, strict=True)))

    def value(self, i: int, index: Index) -> Expr:
        """Op `i` at `index`."""
        op = self.ops[i]
        if i in self.buffers:
            kernel, store = self.whole.get(self.buffers[i], (None, None))
            if store and kernel is self.host and store.index == index:
                return store.value
            return self.expr("load", op.dtype, buffer=self.buffers[i], index=index)
        if i in self.elsewhere:
            return self.elsewhere[i](index)
        if op.name == "literal":
            return self.expr("literal", op.dtype, params=op.params[0][1])
        if op.name == "arange":
            return self.expr("arange", op.dtype, index=index)
        if op.name == "broadcast":
            return self.broadcast(op.inputs[0], index)
        if op.name in VIEWS:
            return self.value(op.inputs[0], _through_view(op, index, self.ops[op.inputs[0]].shape))
        if op.name == "gather":
            return self.value(op.inputs[0], self.picked(op, index, len(self.ops[op.inputs[0]].shape)))
        if op.name == "transform":
            return self.transformed(op, index, dict(op.params)["axes"])
        operands = {x: self.broadcast(x, index) for x in dict.fromkeys(op.inputs)}  # x * x must not build x twice
        return self.expr(op.name, op.dtype, tuple(map(operands.__getitem__, op.inputs)), params=op.params)

    def transformed(self, op: Op, index: Index, axes: tuple[int, ...]) -> Expr:
        """The op's input, multiplied by a small constant matrix along each of `axes`."""
        if not axes:
            return self.value(op.inputs[0], index)
        axis, matrix = axes[-1], dict(op.params)["matrix"]
        places = ((*index[:axis], Affine(n), *index[axis + 1 :]) for n in range(len(matrix[0])))
        args = tuple(self.transformed(op, place, axes[:-1]) for place in places)
        return self.expr("combination", op.dtype, args, index=(index[axis],), params=matrix)

    def picked(self, op: Op, index: Index, rank: int) -> Index:
        """Where in a table of `rank` axes a gather reads, or a scatter writes."""
        cut = len(index) - (rank - len(op.inputs[1:]))
        return (*(Affine(0, ((self.broadcast(x, index[:cut]), 1),)) for x in op.inputs[1:]), *index[cut:])

    # Kernels

    def loops(self, shape: tuple[int, ...]) -> Index:
        return tuple(Affine() if size == 1 else Affine(0, ((Var(next(self.numbers), size), 1),)) for size in shape)

    def compute(self, i: int, op: Op, buffer: Buffer) -> None:
        params, x = dict(op.params), op.inputs[0]
        shape = self.ops[x].shape
        match op.name:
            case "sum" | "max":
                index = self.loops(shape)
                kept = tuple(at for axis, at in enumerate(index) if axis not in params["axis"])
                reducer, guess = "add" if op.name == "sum" else "maximum", [self.value(y, kept) for y in op.inputs[1:]]
                self.reduce(buffer, kept, index, self.value(x, index), reducer, *guess)
            case "einsum":
                *terms, output = params["terms"]
                sizes = dict(zip("".join(terms), shape + self.ops[op.inputs[1]].shape, strict=True))
                at = dict(zip(sizes, self.loops(tuple(sizes.values())), strict=True))
                factors = (
                    self.value(y, tuple(map(at.__getitem__, term))) for y, term in zip(op.inputs, terms, strict=True)
                )
                product = self.expr("mul", op.dtype, tuple(factors), params=UNROUNDED)
                self.reduce(buffer, tuple(map(at.__getitem__, output)), tuple(at.values()), product, "add")
            case "merge":
                self.copy(x, buffer, lambda index: _flatten(index, shape, op.shape), whole=True)
            case "assemble":
                buffer.bordered = sum(nbytes(self.ops[piece]) for piece in op.inputs) < nbytes(op)
                for piece, ranges in zip(op.inputs, params["places"], strict=True):
                    self.copy(piece, buffer, functools.partial(_within, ranges))
            case "fold":
                self.clear(buffer, x)
                self.copy(
                    x, buffer, lambda index: _through_view(op._replace(name="windows"), index, op.shape), adds=True
                )
            case "scatter" | "scatter_add":
                self.clear(buffer, x)
                self.copy(x, buffer, lambda index: self.picked(op, index, len(op.shape)), adds=op.name != "scatter")
            case "transform":
                index = self.loops(op.shape)
                store = Store(buffer, index, self.value(i, index))
                self.whole[buffer] = self.start(index, store), store
                for y in op.inputs[1:]:
                    self.kernels[-1].after.update(self.needed_for(y))
                self.kernels[-1].unrolled = [var for axis in params["axes"] if (var := index[axis].bare)]
            case "check":
                index = self.loops(op.shape)
                self.start(index, Store(buffer, index, self.value(i, index)))
            case _:
                self.copy(i, buffer, lambda index: index, whole=True)

    def store_padded(self, i: int, home: int) -> None:
        op = self.ops[home]
        buffer, (ranges,) = Buffer(f"padded{i}", "temporary", op.shape, op.dtype), dict(op.params)["places"]
        self.compute(home, op, buffer)
        self.buffers[home], self.elsewhere[i] = buffer, lambda index: self.value(home, _within(ranges, index))

    def copy_of(self, x: int, name: str) -> Buffer:
        buffer = Buffer(name, "temporary", self.ops[x].shape, self.ops[x].dtype)
        self.copy(x, buffer, lambda index: index)
        return buffer

    def opaque(self, name: str, params: Any, inputs: Iterable[Buffer], outputs: list[Buffer]) -> None:
        """A kernel with no loops of its own. Its loads and stores only say which buffers it needs and makes."""
        loads = tuple(self.expr("load", x.dtype, buffer=x, index=(Affine(),) * len(x.shape)) for x in inputs)
        value = self.expr(name, outputs[0].dtype, loads, params=params)
        kernel = Kernel([], after=self.producers(list(loads)))
        self.kernels.append(kernel)
        for buffer in outputs:
            self.append(kernel, Store(buffer, (Affine(),) * len(buffer.shape), value), {})

    def call(self, op: Op, buffer: Buffer) -> None:
        """Each operand is put in a buffer of its own, where Python can find it."""
        operands = [self.copy_of(x, f"{buffer.name}_operand{n}") for n, x in enumerate(op.inputs)]
        self.opaque("call", op.params, operands, [buffer])

    def loop(self, i: int, op: Op) -> dict[str, list[Buffer]]:
        params = dict(op.params)
        graph, length = params["body"], params["length"]
        body, factors = Fuser(graph, self), _factors(graph)
        iteration = Buffer(f"iteration{i}", "iteration", (), INDEX)
        row = Affine(0, ((self.expr("load", INDEX, buffer=iteration), 1),))
        sources = [at for at, source in enumerate(graph.ops) if source.name in SOURCES]
        for at, x in zip(sources, op.inputs, strict=True):
            kind = graph.ops[at].name
            # A weight is copied too, so that the forward and the backward loop can each have it in its own layout.
            if kind == "state" or (kind == "constant" and at in factors):
                body.buffers[at] = self.copy_of(x, f"{'carry' if kind == 'state' else 'weight'}{i}_{at}")
            else:
                lead = (row,) if kind == "argument" else ()
                body.elsewhere[at] = lambda index, x=x, lead=lead: self.value(x, (*lead, *index))  # type: ignore[misc]
        body.carries = [body.buffers[at] for at, _ in graph.updates]
        stacks = [
            Buffer(f"stacked{i}_{at}", "temporary", (length, *graph.ops[at].shape), graph.ops[at].dtype)
            for at in graph.results
        ]
        loop = Loop(body.run(stacks, (row,)), body.carries, iteration, length, params["reverse"])
        read = [load.buffer for kernel in loop.kernels for load in kernel.loads if load.buffer not in body.writers]
        self.opaque("loop", loop, dict.fromkeys(body.carries + read), body.carries + stacks)
        return {"last": body.carries, "stacked": stacks}

    def reduce(self, buffer: Buffer, kept: Index, everything: Index, term: Expr, reducer: str, *guess: Expr) -> None:
        store = Store(buffer, kept, self.expr("total", buffer.dtype, guess, index=kept, params=buffer.name))
        kernel = self.start(kept, store)
        kernel.guess = guess[0] if guess else None
        kernel.inner, kernel.term, kernel.reducer = sorted(variables(everything) - variables(kept)), term, reducer
        kernel.after.update(self.producers(walk([term])))
        self.whole[buffer] = kernel, store

    def clear(self, buffer: Buffer, x: int) -> None:
        """This waits until op `x` can be computed, so that the zeros are still in the cache when it is added."""
        index = self.loops(buffer.shape)
        kernel = self.start(index, Store(buffer, index, self.expr("literal", buffer.dtype, params=0)))
        for producer in self.needed_for(x):
            kernel.after.update(producer.after)

    def needed_for(self, x: int) -> dict[Kernel, None]:
        return self.producers(walk([self.value(x, self.loops(self.ops[x].shape))]))

    def copy(
        self, x: int, buffer: Buffer, to: Callable[[Index], Index], adds: bool = False, whole: bool = False
    ) -> None:
        """Store each element of op `x` in `buffer`, as part of an earlier kernel if one will take it."""
        if 0 in self.ops[x].shape:
            return

        def make(index: Index) -> Store:
            return Store(buffer, to(index), self.value(x, index), adds)

        index = self.loops(self.ops[x].shape)
        store = make(index)
        kernel, store = self.join(index, store, make) or (self.start(index, store), store)
        if whole:
            self.whole[buffer] = kernel, store

    def producers(self, exprs: list[Expr]) -> dict[Kernel, None]:
        return {kernel: None for expr in exprs for kernel in self.writers.get(expr.buffer, ())}

    def start(self, index: Index, store: Store) -> Kernel:
        kernel = Kernel([at.bare for at in index if at.bare])
        self.kernels.append(kernel)
        self.append(kernel, store, self.producers(walk(store.roots)))
        return kernel

    def append(self, kernel: Kernel, store: Store, producers: dict[Kernel, None]) -> None:
        kernel.stores.append(store)
        kernel.after.update(producers)
        if store.buffer.role == "temporary" and store.buffer not in self.carries:  # other loads read old values
            writers = self.writers.setdefault(store.buffer, [])
            kernel.after.update((writer, None) for writer in writers if writer is not kernel)
            writers.append(kernel)

    def join(self, index: Index, store: Store, make: MakeStore) -> tuple[Kernel, Store] | None:
        own = sorted(variables(index))
        loads = [expr for expr in walk(store.roots) if expr.buffer in self.whole]
        for load in sorted(loads, key=lambda load: -self.kernels.index(self.whole[load.buffer][0])):
            kernel, theirs = self.whole[load.buffer]
            axes = [axis for axis, size in enumerate(load.buffer.shape) if size > 1]
            loops = [load.index[axis].bare for axis in axes]
            if len(kernel.stores) >= costs.MAX_STORES or None in loops or sorted(loops) != own:  # type: ignore[type-var]
                continue
            if [var.size for var in loops if var] != [load.buffer.shape[axis] for axis in axes]:
                continue
            if len(kernel.epilogue) > costs.MAX_EPILOGUE:
                continue
            renamed = {var: theirs.index[axis] for var, axis in zip(loops, axes, strict=True)}
            self.host = kernel
            joined = make(tuple(renamed.get(at.bare, at) for at in index))
            self.host = None
            producers = self.producers(walk(joined.roots, seen=kernel.epilogue))
            earlier = [*producers, *self.writers.get(store.buffer, ())]
            if kernel not in producers and not any(other.needs(kernel) for other in earlier):
                self.append(kernel, joined, producers)
                return kernel, joined
        return None


def _within(ranges: tuple[range, ...], index: Index) -> Index:
    return tuple(combine([at], [span.step], span.start) for at, span in zip(index, ranges, strict=True))


def _flatten(index: Index, fine: tuple[int, ...], coarse: tuple[int, ...]) -> Index:
    """The same element's index in a shape whose axes are runs of the axes of `fine`."""
    flat = [Affine()] * len(coarse)
    for axes, (axis,) in axis_groups(fine, coarse):
        steps = [math.prod(fine[later] for later in axes if later > i) for i in axes]
        flat[axis] = combine([index[i] for i in axes], steps)
    return tuple(flat)


def _through_view(op: Op, index: Index, shape: tuple[int, ...]) -> Index:
    """Where in its input, of `shape`, a view finds the element at `index`."""
    params = dict(op.params)
    if op.name == "transpose":
        return tuple(index[params["axes"].index(axis)] for axis in range(len(shape)))
    if op.name == "split":
        return _flatten(index, op.shape, shape)
    if op.name == "slice":
        return _within(params["ranges"], index)
    lead = len(shape) - len(params["stride"])
    corners, offsets = index[lead : len(shape)], index[len(shape) :]
    return (
        *index[:lead],
        *(combine(pair, (step, 1)) for *pair, step in zip(corners, offsets, params["stride"], strict=True)),
    )
