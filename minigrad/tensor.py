"""`Tensor`: a handle on a node of the graph, with NumPy's operators."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from . import primitives as p
from .aliases import alias, refuse_lost_change
from .autograd import NO_PARAMS, GradCell, Node, ancestors, backpropagate, constant_node, unshared
from .modes import Mode, Setting, check_finite, current, source_line

Axis = int | tuple[int, ...] | None
NUMBERS = (int, float, bool)  # these take the dtype of the tensor that they meet
FUNCTIONS: dict[str, Callable[..., Any]] = {}  # what minigrad offers under each NumPy name; the modules above fill it
_new = object.__new__


def wrap(node: Node) -> Tensor:
    tensor = _new(Tensor)
    tensor.node = node
    return tensor


def as_tensor(x: Any) -> Tensor:
    """`x` itself if it is a tensor, and otherwise a tensor that holds a copy of it."""
    return x if isinstance(x, Tensor) else Tensor(x)


def apply(op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any] = NO_PARAMS) -> Tensor:
    """Compute one op and note where its result came from."""
    mode = current.mode
    if mode.recorder or mode.origins is not None:
        return _apply_watched(mode, op, operands, params)
    inputs, values, wanted = [], [], False
    for operand in operands:
        node = operand.node if isinstance(operand, Tensor) else _node_of(operand)
        inputs.append(node)
        values.append(node.value)
        wanted = wanted or node.requires_grad
    value = op.function(*values, **params) if params else op.function(*values)
    result = _new(Tensor)
    if not mode.grad:
        result.node = Node(value)
    elif not wanted:
        result.node = constant_node(value, op, tuple(inputs), params, mode.scope)
    else:
        result.node = Node(value, True, op, tuple(inputs), params, mode.scope) if op.rules else Node(value)
    return result


_apply_quietly = np.errstate(all="ignore")(apply)


def _node_of(operand: Any) -> Node:
    return Node(operand) if type(operand) in NUMBERS else Tensor(operand).node


def _apply_watched(mode: Mode, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any]) -> Tensor:
    """`apply`, while a recorder or `detect_anomaly` looks on."""
    recorder, origins = mode.recorder, mode.origins
    operands = tuple(x if type(x) in NUMBERS else as_tensor(x) for x in operands)
    mode.recorder = mode.origins = None
    try:
        result = _apply_quietly((recorder and recorder.stand_in(op, operands)) or op, operands, params)
    finally:
        mode.recorder, mode.origins = recorder, origins
    result.node.op = result.node.op and op
    if recorder:
        recorder.record(op, operands, params, result)
    if origins is not None:
        origins[result.node.serial] = line = source_line()
        check_finite(result.node.value, [x if type(x) in NUMBERS else x.node.value for x in operands], op.name, line)
    return result


def lift(node: Node) -> Any:
    """A node as an operand for a rule."""
    return node.value if type(node.value) in NUMBERS else wrap(node)


def _operators(op: p.Primitive) -> tuple[Callable[[Tensor, Any], Tensor], ...]:
    """The methods for `tensor + other`, `other + tensor` and `tensor += other`."""
    return (
        lambda self, other: apply(op, (self, other)),
        lambda self, other: apply(op, (other, self)),
        lambda self, other: self._change(apply(op, (self, other)), sys._getframe(1)),
    )


def _method(name: str) -> Callable[..., Tensor]:
    """`tensor.name(...)` as another spelling of `mg.name(tensor, ...)`."""
    return lambda self, *args, **kwargs: FUNCTIONS[name](self, *args, **kwargs)


class Tensor(p.Operand):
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
    origin: tuple[weakref.ref[Tensor], bool]  # see aliases.py
    _apply = staticmethod(apply)

    def __init__(
        self, data: Any, requires_grad: bool = False, name: str | None = None, dtype: Any = None, *, copy: bool = True
    ) -> None:
        mode = current.mode
        if not isinstance(requires_grad, bool | np.bool_):
            raise TypeError("Tensor takes values, as in Tensor([3, 4]). For a shape, write mg.zeros((3, 4)).")
        if isinstance(data, Tensor):
            _refuse_cutting(data)
            if data.requires_grad and mode.grad and not requires_grad:
                raise TypeError(
                    "Tensor(t) would cut t from its graph. Use t.copy() to keep it, or t.detach() to cut it."
                )
            self.node = data.detach().astype(dtype or data.dtype).node
        else:
            value = np.array(data, dtype, copy=copy or None)
            if value.dtype.kind not in "fiub":
                raise TypeError(f"A tensor holds real numbers or booleans, not {value.dtype}. Convert the data first.")
            self.node = Node(value)
        if mode.recorder:
            mode.recorder.created(self)
        self.node.name = name
        if requires_grad:
            if self.dtype.kind != "f":
                self._replace(self.astype(np.float64), False)
            self.requires_grad = True

    # What it holds

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.value.shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.value.dtype

    @property
    def ndim(self) -> int:
        return self.node.value.ndim

    @property
    def size(self) -> int:
        return self.node.value.size

    @property
    def name(self) -> str | None:
        return self.node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self.node.name = name

    def named(self, name: str) -> Tensor:
        """Label this tensor for drawings and formulas, and return it."""
        self.name = name
        return self

    def _read(self, how: str) -> Any:
        if recorder := current.mode.recorder:
            recorder.refuse(f"it reads a tensor's value ({how})", "Return the tensor instead, or choose with mg.where")
        return self.node.value

    def numpy(self) -> np.ndarray:
        """The values, as a read-only array."""
        view = np.asarray(self._read(".numpy()")).view()
        view.flags.writeable = False
        return view

    def item(self) -> Any:
        """The only value, as a Python number."""
        return self._read(".item()").item()

    def tolist(self) -> Any:
        return self._read(".tolist()").tolist()

    def __bool__(self) -> bool:
        return bool(self._read("in an `if` or `while`"))

    def __float__(self) -> float:
        if self.requires_grad and current.mode.variables and current.mode.grad:
            raise TypeError("float() and math.* would drop the graph. Use mg's functions, or .item() if you mean to.")
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return self._read("as a Python index").__index__()

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        parts = [np.array2string(np.asarray(self._read("to print it")), separator=", ", prefix="Tensor(")]
        parts += [f"dtype={self.dtype}"] * (self.dtype.name not in ("float64", "int64", "bool"))
        parts += ["requires_grad=True"] * self.requires_grad + [f"name={self.name!r}"] * (self.name is not None)
        return f"Tensor({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle is a new leaf with the same values and gradient."""
        state = (None, {"grad": self.grad}) if self.node.cell and isinstance(self.node.cell.grad, Tensor) else None
        return Tensor, (self._read("to copy it; use .copy()"), self.requires_grad, self.name), state

    # Gradients

    @property
    def is_leaf(self) -> bool:
        """Whether it has no graph behind it."""
        return self.node.op is None

    @property
    def made_by(self) -> str | None:
        """The name of the function that made it, if it has a graph. Changes of shape and dtype do not count."""
        node = self.node
        while node.op and node.op.name in ("reshape", "transpose", "cast"):
            node = node.inputs[0]
        if node.scope and isinstance(node.scope[0], str):
            return node.scope[0]
        return node.op.name if node.op else None

    @property
    def requires_grad(self) -> bool:
        return self.node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted == self.requires_grad:
            return
        if self.node.op:
            raise RuntimeError("Only a leaf can be frozen. For a result without its graph, use .detach().")
        if wanted and self.dtype.kind != "f":
            raise TypeError(f"A tensor of {self.dtype} has no gradient. Convert it with .astype(float) first.")
        self._replace(self, bool(wanted))
        if wanted and hasattr(self, "origin"):  # it is now a variable of its own
            del self.origin

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients from each `backward` since this was last set to None."""
        cell = self.node.cell
        if cell is None:
            if self.node.op:
                raise RuntimeError(
                    "Only leaves keep their gradient. Call .retain_grad() on this tensor before backward()."
                )
            return None
        return _read_grad(cell, current.mode)

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is not None:
            gradient = as_tensor(gradient).detach().astype(self.dtype).copy()
            if gradient.shape != self.shape:
                raise ValueError(f"A gradient needs its tensor's shape, {self.shape}, but this is {gradient.shape}.")
        cell = self.node.cell = self.node.cell or GradCell(self.node.serial)
        _write_grad(cell, gradient, current.mode)

    def retain_grad(self) -> Tensor:
        """Make `backward` fill in `.grad` for this inner node too. Returns the tensor."""
        if not self.requires_grad:
            raise RuntimeError("This tensor depends on nothing made with requires_grad=True, so it gets no gradient.")
        self.node.cell = self.node.cell or GradCell(self.node.serial)
        return self

    def backward(self, gradient: Any = None) -> None:
        """Add this tensor's gradient with respect to each leaf to that leaf's `.grad`.

        A tensor of several values needs `gradient`, the weight of each.
        """
        mode = current.mode
        seed = self._seed(gradient)
        if mode.recorder:
            mode.recorder.going_back(self.node)
        was_enabled, mode.grad = mode.grad, False
        buffers: set[int] = set()
        try:
            for node, share in _kept_gradients(self.node, seed, mode):
                cell: Any = node.cell
                total = apply(p.detach, (share,)) if mode.recorder else wrap(Node(unshared(share, buffers)))
                earlier = _read_grad(cell, mode) if node.op is None else None
                _write_grad(cell, total if earlier is None else earlier + total, mode)
        finally:
            mode.grad = was_enabled

    def _seed(self, gradient: Any) -> Any:
        if not self.node.requires_grad:
            raise RuntimeError(
                "This tensor has no graph to go back through. Make its inputs with requires_grad=True, and compute it "
                "outside no_grad()."
            )
        value = self.node.value
        if gradient is None:
            if value.size != 1:
                raise ValueError(f"backward() needs one number, not shape {value.shape}. Take .sum() or .mean() first.")
            return np.ones_like(value) if value.ndim else value.dtype.type(1)
        gradient = as_tensor(gradient).astype(value.dtype)
        if gradient.shape != value.shape:
            raise ValueError(f"backward() needs a gradient of shape {value.shape}, not {gradient.shape}.")
        return gradient * 1 if current.mode.recorder else (gradient * 1).numpy()[()]

    def detach(self) -> Tensor:
        """The same values with no graph behind them."""
        return alias(apply(p.detach, (self,)), self)

    # Assignment. The handle moves to a new node; the old one stays in any graph that used it.

    def _replace(self, source: Tensor, requires_grad: bool) -> None:
        """Become a leaf with `source`'s values."""
        node = Node(source.node.value, requires_grad)
        node.name, node.cell = self.node.name, self.node.cell or (GradCell(self.node.serial) if requires_grad else None)
        self._move(node, source)

    def _move(self, node: Node, source: Tensor) -> None:
        if recorder := current.mode.recorder:
            recorder.assigned(self, node, source)
        self.node = node

    def assign(self, values: Any) -> Tensor:
        """Take new values, keeping the shape and dtype, as `tensor[...] = values` does. Returns the tensor."""
        return self._change(values)

    def _change(self, values: Any, caller: Any = None) -> Tensor:
        refuse_lost_change(self, caller)
        old, tracking = self.node, current.mode.grad
        if tracking and old.requires_grad and old.op is None:
            raise RuntimeError("A leaf that needs a gradient cannot change in place. Do it under `with mg.no_grad():`.")
        if old.op and not tracking:
            raise RuntimeError(
                "Changing a computed tensor through .data or under no_grad() would cut its graph. Use t.detach() to "
                "cut it, or t + (new - t).detach() to pass the gradient straight through."
            )
        source = as_tensor(values)
        if not tracking:
            _refuse_cutting(source)
        if source.dtype != self.dtype:
            if source.dtype.kind == "f" != self.dtype.kind:
                raise TypeError(f"A tensor of {self.dtype} cannot hold {source.dtype}. Convert one with .astype().")
            source = source.astype(self.dtype)
        if source.shape != self.shape:
            source = apply(p.broadcast, (source,), {"shape": self.shape})
        if tracking and source.requires_grad:
            self._move(source.copy().node, source)
        else:
            self._replace(source, old.requires_grad and old.op is None)
        return self

    @property
    def data(self) -> Tensor:
        """The values with no graph. Assigning to this, whole or in part, changes the tensor."""
        view = _new(_Data)
        view.node, view.owner = self.detach().node, self
        return view

    @data.setter
    def data(self, values: Any) -> None:
        with Setting("grad", False):
            self.assign(values)

    # Operators

    __add__, __radd__, __iadd__ = _operators(p.add)
    __sub__, __rsub__, __isub__ = _operators(p.sub)
    __mul__, __rmul__, __imul__ = _operators(p.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(p.div)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(p.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(p.mod)
    __and__, __rand__, __iand__ = _operators(p.bitwise_and)
    __or__, __ror__, __ior__ = _operators(p.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(p.bitwise_xor)
    __rshift__, __rrshift__, __irshift__ = _operators(p.right_shift)
    __lt__, __gt__ = _operators(p.less)[:2]
    __le__, __ge__ = _operators(p.less_equal)[:2]
    __rpow__ = _operators(p.power)[1]
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else apply(p.equal, (self, other))

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else ~(self == other)

    def __neg__(self) -> Tensor:
        return apply(p.neg, (self,))

    def __pos__(self) -> Tensor:
        return self.copy()

    def __abs__(self) -> Tensor:
        return apply(p.absolute, (self,))

    def __invert__(self) -> Tensor:
        return self ^ np.invert(self.dtype.type(0))

    def __pow__(self, exponent: Any) -> Tensor:
        kinds = "fiu" if type(exponent) is int else "f"
        if type(exponent) in NUMBERS and exponent in range(2, 9) and self.dtype.kind in kinds:
            return apply(p.whole_power, (self,), {"exponent": int(exponent)})
        return apply(p.power, (self, exponent))

    def __ipow__(self, exponent: Any) -> Tensor:
        return self._change(self**exponent, sys._getframe(1))

    def __matmul__(self, other: Any) -> Tensor:
        other = as_tensor(other)
        left, right = self.node.value.ndim, other.node.value.ndim
        if left > 1 and right > 1:
            return apply(p.matmul, (self, other))
        if not left or not right:
            raise ValueError("@ needs vectors or matrices. To scale by one number, use *.")
        product = (self.reshape(1, self.size) if left == 1 else self) @ (other[:, None] if right == 1 else other)
        *batch, rows, columns = product.shape
        return product.reshape(batch + [rows] * (left > 1) + [columns] * (right > 1))

    def __rmatmul__(self, other: Any) -> Tensor:
        return as_tensor(other) @ self

    # Shape

    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        """The values in another dtype. Only floats keep the graph. Without `copy`, this may be the tensor itself."""
        dtype = np.dtype(dtype)
        if dtype == self.node.value.dtype:
            return self if not copy else self.copy() if self.requires_grad else apply(p.detach, (self,))
        return apply(p.cast, (self if dtype.kind == "f" else self.detach(),), {"dtype": dtype})

    def copy(self) -> Tensor:
        """A tensor that can be assigned to separately. Gradients flow through it."""
        return apply(p.reshape, (self,), {"shape": self.shape})

    def _view(self, op: p.Primitive, params: dict[str, Any]) -> Tensor:
        return alias(apply(op, (self,), params), self)

    def reshape(self, *shape: Any) -> Tensor:
        return self._view(p.reshape, {"shape": tuple(shape[0] if shape and np.iterable(shape[0]) else shape)})

    def transpose(self, *axes: Any) -> Tensor:
        order = axes[0] if axes and not isinstance(axes[0], int) else axes or None
        if order is None:
            return self.T
        order = normalize_axis_tuple(order, self.ndim)
        if len(axes) == 2 and (self.ndim > 2 or order == (0, 1)):
            raise ValueError(f"transpose takes the new order of all axes. To exchange two, write t.swapaxes{axes}.")
        return self._view(p.transpose, {"axes": order})

    @property
    def T(self) -> Tensor:
        return self._view(p.transpose, {"axes": tuple(range(self.node.value.ndim))[::-1]})

    @property
    def mT(self) -> Tensor:
        last = self.ndim - 1
        return self._view(p.transpose, {"axes": (*range(last - 1), last, last - 1)})

    def _axes(self, axis: Axis) -> tuple[int, ...]:
        ndim = self.node.value.ndim
        if type(axis) is int and -ndim <= axis < ndim:
            return (axis % ndim,)
        lone = not ndim and axis in (0, -1)  # NumPy's sum and max let a scalar have an axis
        return tuple(range(ndim) if axis is None or lone else sorted(normalize_axis_tuple(axis, ndim)))

    def __len__(self) -> int:
        return len(self.node.value)

    def __iter__(self) -> Iterator[Tensor]:
        return (alias(self[i], self) for i in range(len(self)))

    __getitem__, __setitem__ = _method("getitem"), _method("setitem")
    sum, mean, prod, var, std = _method("sum"), _method("mean"), _method("prod"), _method("var"), _method("std")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    any, all, cumsum, clip, dot = _method("any"), _method("all"), _method("cumsum"), _method("clip"), _method("dot")
    ravel, flatten, squeeze, swapaxes = _method("ravel"), _method("flatten"), _method("squeeze"), _method("swapaxes")
    exp, log, sqrt, abs = _method("exp"), _method("log"), _method("sqrt"), _method("abs")
    tanh, sigmoid, relu = _method("tanh"), _method("sigmoid"), _method("relu")

    # NumPy hands its functions over to us. One that we lack must fail, since it would drop the graph.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.requires_grad and current.mode.grad:
            raise TypeError(
                "Making an array of this tensor would drop its graph. Use .numpy() if you mean to, or mg.stack to join "
                "tensors."
            )
        self._read("as a NumPy array")
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            called = (
                f"{ufunc.__name__}({', '.join(kwargs)}=...)" if method == "__call__" else f"{ufunc.__name__}.{method}"
            )
            raise TypeError(f"np.{called} cannot keep a tensor's graph. For `array += t`, write `array = array + t`.")
        return self.__array_function__(ufunc, (), args, {})

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        own = FUNCTIONS.get(function.__name__)
        if own is None or function not in (getattr(np, function.__name__, None), np.linalg.norm):
            raise TypeError(
                f"minigrad has no {function.__name__}. Call it on t.numpy() if you need no gradient, or give it a "
                "derivative with mg.custom_op."
            )
        return own(*args, **kwargs)


class _Data(Tensor):
    """What `.data` gives: it passes assignments on to its owner."""

    __slots__ = ("owner",)
    owner: Tensor

    def _change(self, values: Any, caller: Any = None) -> Tensor:
        self.owner.data = values
        self.node = self.owner.detach().node
        return self


def _refuse_cutting(source: Tensor) -> None:
    variables = current.mode.variables
    if variables and source.requires_grad and not set(variables).isdisjoint(ancestors(source.node)):
        raise TypeError(
            "Storing this value in another tensor cuts it from the argument that is being differentiated, whose "
            "gradient would be zero. Compute with the value itself, or .detach() it if it is meant as a constant. For "
            "a model's own parameters, call loss.backward()."
        )


@np.errstate(all="ignore")
def _kept_gradients(root: Node, seed: Any, mode: Mode) -> list[tuple[Node, Any]]:
    """All at once, so that an error on the way leaves every .grad alone."""
    steps = backpropagate(root, as_tensor(seed), lift) if mode.recorder else backpropagate(root, seed)
    return [pair for pair in steps if pair[0].cell]


def _read_grad(cell: GradCell, mode: Mode) -> Tensor | None:
    if isinstance(cell.grad, str):  # the reason why there is none
        raise RuntimeError(cell.grad)
    if mode.recorder:
        mode.recorder.grad_touched(cell, read=True)
    return cell.grad


def _write_grad(cell: GradCell, gradient: Tensor | None, mode: Mode) -> None:
    if mode.recorder:
        mode.recorder.grad_touched(cell, read=False)
    cell.grad = gradient
