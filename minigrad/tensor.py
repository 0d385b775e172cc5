"""`Tensor`: a handle on a node of the graph. `apply` adds to the graph, and `Tensor.backward` goes back through it."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any

import numpy as np

from . import primitives as p
from .autograd import NO_PARAMS, GradCell, Node, ancestors, backpropagate
from .hooks import step_for
from .hooks.lineage import constant_node
from .hooks.modes import Switch, current, refuse_detaching
from .hooks.observer import LazyBackend

if TYPE_CHECKING:
    from .ops.methods import Methods
else:
    Methods = p.Operand  # `sum`, `reshape`, indexing, `+=` and the rest build on this file, and are added afterwards

NUMBERS = (int, float, bool)  # these take the dtype of the tensor that they meet


def apply(op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any] = NO_PARAMS) -> Tensor:
    """Run one op. Every op on tensors passes through here."""
    if observer := current.mode.observer:
        return observer.apply(op, tuple([x if type(x) in NUMBERS else as_tensor(x) for x in operands]), params, compute)
    return compute(op, operands, params)


def compute(op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any]) -> Tensor:
    """Compute an op's value, and remember where it came from if a gradient may be wanted."""
    mode, inputs, values, wanted = current.mode, [], [], False
    for x in operands:
        node = x.node if isinstance(x, Tensor) else Node(x) if type(x) in NUMBERS else Tensor(x).node
        inputs.append(node)
        values.append(node.value)
        wanted = wanted or node.requires_grad
    value = op.function(*values, **params)
    if not mode.grad or (wanted and not op.rules):
        return wrap(Node(value))
    if not wanted:
        return wrap(constant_node(value, op, tuple(inputs), params, mode.scope))
    return wrap(Node(value, True, op, tuple(inputs), params, mode.scope))


def wrap(node: Node) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor.node, tensor.origin = node, None
    return tensor


def as_tensor(x: Any) -> Tensor:
    """`x` itself if it is a tensor, and otherwise a tensor that holds a copy of it."""
    return x if isinstance(x, Tensor) else Tensor(x)


def lift(node: Node) -> Any:
    """A node as an operand for a rule that runs on tensors."""
    return node.value if type(node) is Node and type(node.value) in NUMBERS else wrap(node)


@np.errstate(all="ignore")
def grads_of(nodes: list[Node], seed: Tensor, keep: Container[Node], create_graph: bool = False) -> dict[Node, Tensor]:
    """Run the backward pass over `nodes`, and return the gradients of those in `keep`."""
    if isinstance(observer := current.mode.observer, LazyBackend) and not create_graph:
        return observer.gradients(nodes, seed, keep)
    if create_graph or observer:
        with Switch("grad", create_graph):
            steps = backpropagate(nodes, seed, lift, step_for(nodes))
            return {node: gradient.copy() for node, gradient in steps if node in keep}
    steps = backpropagate(nodes, seed.node.value, lambda node: node.value, step_for(nodes))
    return {node: wrap(Node(np.array(gradient, order="C"))) for node, gradient in steps if node in keep}


def _operators(op: p.Primitive) -> tuple[Callable[[Tensor, Any], Tensor], Callable[[Tensor, Any], Tensor]]:
    """The methods for `tensor + other` and `other + tensor`."""
    return lambda self, other: apply(op, (self, other)), lambda self, other: apply(op, (other, self))


class Tensor(Methods):
    """An array that remembers how it was computed, so that `backward` can find gradients.

    Args:
        data: Numbers in any form that `np.array` takes. Integers that need a gradient become float64.
        requires_grad: Whether `backward` should fill in `.grad`.
        name: A label for drawings and formulas.
        dtype: A NumPy dtype to convert to.
        copy: Pass False to share a large array, which you must then leave unchanged.
    """

    __slots__ = ("__weakref__", "node", "origin")
    node: Node
    origin: Any  # for a slice, transpose or reshape, what it came from: see hooks/aliases.py
    _apply = staticmethod(apply)

    def __init__(
        self, data: Any, requires_grad: bool = False, name: str | None = None, dtype: Any = None, *, copy: bool = True
    ) -> None:
        if not isinstance(requires_grad, (bool, np.bool_)):
            raise TypeError("Tensor takes values, as in Tensor([3, 4]). For a shape, write mg.zeros((3, 4)).")
        if isinstance(data, Tensor):
            refuse_detaching(data.node)
            if data.requires_grad and current.mode.grad and not requires_grad:
                raise TypeError("Tensor(t) would cut t's graph. Use t.copy() to keep it, or t.detach() to cut it.")
            self.node = data.detach().astype(dtype or data.dtype).node
        else:
            self.node = Node(np.array(data, dtype, copy=copy or None))
            if self.dtype.kind not in "fiub":
                raise TypeError(f"A tensor holds real numbers or booleans, not {self.dtype}. Convert the data first.")
        if observer := current.mode.observer:
            observer.created(self)
        self.node.name, self.origin = name, None
        if requires_grad:
            self._become_leaf(self if self.dtype.kind == "f" else self.astype(np.float64), requires_grad=True)

    # Gradients

    def backward(self, gradient: Any = None) -> None:
        """Add this tensor's gradient with respect to each leaf to that leaf's `.grad`.

        A tensor of several values needs `gradient`, the weight of each: the vector of a vector-Jacobian product.
        """
        seed, nodes = self._seed(gradient), ancestors(self.node)
        for node, found in grads_of(nodes, seed, keep={node for node in nodes if node.cell}).items():
            earlier = None if node.op else _read_grad(node)
            _write_grad(node, found if earlier is None else earlier + found)

    def _seed(self, gradient: Any) -> Tensor:
        """The gradient that the backward pass starts from: that of a number with respect to itself is 1."""
        if not self.requires_grad:
            raise RuntimeError(
                "This tensor has no graph to go back through. Make its inputs with requires_grad=True, and compute it "
                "outside no_grad()."
            )
        if gradient is None:
            if self.node.like.size != 1:
                raise ValueError(f"A gradient needs one number, not shape {self.shape}. Take .sum() or .mean() first.")
            return Tensor(np.ones(self.shape, self.dtype), copy=False)
        return self._as_gradient(gradient)

    def _as_gradient(self, gradient: Any) -> Tensor:
        if (gradient := as_tensor(gradient).astype(self.dtype)).shape != self.shape:
            raise ValueError(f"A gradient needs its tensor's shape, {self.shape}, but this is {gradient.shape}.")
        return gradient

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients from each `backward` since this was last set to None."""
        if self.node.op and not self.node.cell:
            raise RuntimeError("Only leaves keep their gradient. Call .retain_grad() on this tensor before backward().")
        return _read_grad(self.node)

    @grad.setter
    def grad(self, gradient: Any) -> None:
        _write_grad(self.node, None if gradient is None else self._as_gradient(as_tensor(gradient).detach()))

    def retain_grad(self) -> Tensor:
        """Make `backward` fill in `.grad` for this inner node too. Returns the tensor."""
        if not self.requires_grad:
            raise RuntimeError("This tensor depends on nothing made with requires_grad=True, so it gets no gradient.")
        self.node.cell = self.node.cell or GradCell(self.node.serial)
        return self

    @property
    def requires_grad(self) -> bool:
        return self.node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted == self.requires_grad:
            return
        if self.node.op:
            raise RuntimeError("Only a leaf can be frozen. For a result without its graph, use .detach().")
        if self.dtype.kind != "f":
            raise TypeError(f"A tensor of {self.dtype} has no gradient. Convert it with .astype(float) first.")
        self._become_leaf(self, bool(wanted))
        self.origin = None

    @property
    def is_leaf(self) -> bool:
        """Whether it has no graph behind it."""
        return self.node.op is None

    # Assignment moves the handle to a new node. The old one stays in any graph that used it.

    def _become_leaf(self, source: Tensor, requires_grad: bool) -> None:
        node = Node(source.node.value, requires_grad)
        node.name, node.cell = self.node.name, self.node.cell or (GradCell(self.node.serial) if requires_grad else None)
        self._move(node, source)

    def _move(self, node: Node, source: Tensor) -> None:
        if observer := current.mode.observer:
            observer.assigned(self, node, source)
        self.node = node

    # What it holds

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.like.shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.like.dtype

    @property
    def ndim(self) -> int:
        return self.node.like.ndim

    def _read(self, how: str) -> Any:
        if observer := current.mode.observer:
            observer.read(how)
        return self.node.value

    def numpy(self) -> np.ndarray:
        """The values, as a read-only array."""
        view = np.asarray(self._read(".numpy()")).view()
        view.setflags(write=False)
        return view

    def item(self) -> Any:
        """The only value, as a Python number."""
        return self._read(".item()").item()

    # Operators

    __add__, __radd__ = _operators(p.add)
    __sub__, __rsub__ = _operators(p.sub)
    __mul__, __rmul__ = _operators(p.mul)
    __truediv__, __rtruediv__ = _operators(p.div)
    __floordiv__, __rfloordiv__ = _operators(p.floor_divide)
    __mod__, __rmod__ = _operators(p.mod)
    __and__, __rand__ = _operators(p.bitwise_and)
    __or__, __ror__ = _operators(p.bitwise_or)
    __xor__, __rxor__ = _operators(p.bitwise_xor)
    __rshift__, __rrshift__ = _operators(p.right_shift)
    __lt__, __gt__ = _operators(p.less)
    __le__, __ge__ = _operators(p.less_equal)

    def __neg__(self) -> Tensor:
        return apply(p.neg, (self,))


def _read_grad(node: Node) -> Tensor | None:
    if not node.cell:
        return None
    gradient = node.cell.grad() if callable(node.cell.grad) else node.cell.grad
    if observer := current.mode.observer:
        observer.grad_touched(node.cell, read=True)
    return gradient


def _write_grad(node: Node, gradient: Tensor | None) -> None:
    node.cell = node.cell or GradCell(node.serial)
    if observer := current.mode.observer:
        observer.grad_touched(node.cell, read=False)
    node.cell.grad = gradient
