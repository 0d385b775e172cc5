"""`Module`, the base of every layer and model, and `Sequential`."""

from __future__ import annotations

import inspect
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

import minigrad as mg
from minigrad.modes import current

from .parameter import Parameter


class Module:
    """A piece of a network. Subclass it, keep tensors and other modules in attributes, and write `forward`.

    Attributes are found by themselves, also inside lists, tuples and dicts. A `Parameter`, or any tensor made with
    `requires_grad=True`, is trained. Any other tensor is a buffer: saved with the model, but not trained.
    """

    __slots__ = ("__dict__", "__weakref__", "_predictor")  # `predict` keeps its machine code apart from the attributes
    training = True

    def __init__(self) -> None:
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output. Call the module itself rather than this, so that drawings can group its ops."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current.mode  # as mg.scoped does, but passing the arguments through that costs as much as a small op
        outer = mode.scope
        mode.scope = (self, outer)
        try:
            return self.forward(args[0]) if len(args) == 1 and not kwargs else self.forward(*args, **kwargs)
        finally:
            mode.scope = outer

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and value is not None and not _is_parameter(value):
            raise TypeError(
                f"This would replace the parameter {name} with something that is never trained. To set its values, "
                f"write `{name}.data = ...`; to replace it, assign a gn.Parameter."
            )
        super().__setattr__(name, value)
        if not (isinstance(value, Module) and any(module is self for module in value.modules())):  # not its owner
            _name_parameters([(name, value)])

    # What it holds

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return vars(self).items()

    def _contents(self) -> Iterator[tuple[str, Any]]:
        return _walk(self._members(), inside=(id(self),))

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, named "", and each module inside it, once."""
        return _distinct([("", self), *(item for item in self._contents() if isinstance(item[1], Module))])

    def modules(self) -> list[Module]:
        """This module and each module inside it, once."""
        return [module for _, module in self.named_modules()]

    def named_children(self) -> list[tuple[str, Module]]:
        """The modules directly inside this one."""
        return [item for item in _walk(self._members(), deep=False) if isinstance(item[1], Module)]

    def children(self) -> list[Module]:
        """The modules directly inside this one."""
        return [module for _, module in self.named_children()]

    def tensors(self) -> dict[str, mg.Tensor]:
        """The parameters and buffers themselves, by their keys in `state_dict`."""
        return {key: x for key, x in self._contents() if isinstance(x, mg.Tensor) and x.is_leaf}

    def named_parameters(self) -> list[tuple[str, mg.Tensor]]:
        """Each parameter, once, with its key."""
        return _distinct(item for item in self._contents() if _is_parameter(item[1]))

    def parameters(self) -> list[mg.Tensor]:
        """Each parameter, once, frozen or not."""
        return [parameter for _, parameter in self.named_parameters()]

    def register_buffer(self, name: str, values: Any) -> None:
        """Keep `values` as a tensor that is saved but not trained. Assigning a tensor to an attribute does the same."""
        setattr(self, name, mg.as_tensor(values).detach())

    def state_dict(self) -> dict[str, mg.Tensor]:
        """The present values of every parameter and buffer, under PyTorch's keys. Later training leaves them alone."""
        return {key: tensor.detach() for key, tensor in self.tensors().items()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Take values from arrays or tensors, PyTorch's too. If any does not fit, nothing is changed.

        Unless `strict`, keys that only one side has are skipped.
        """
        load_state(self.tensors(), state, strict)

    # Modes

    def train(self, mode: bool = True) -> Self:
        """Switch to training, where `Dropout` drops and batch normalization learns. Returns the module."""
        for module in self.modules():
            vars(module)["training"] = bool(mode)
        return self

    def eval(self) -> Self:
        """Switch to evaluation. Returns the module."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze every parameter with False, or thaw them. Returns the module."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self) -> None:
        """Forget every parameter's gradient."""
        for parameter in self.parameters():
            parameter.grad = None

    # Printing

    def extra_repr(self) -> str:
        """The settings to print between the brackets."""
        return ""

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        settings = self.extra_repr()
        members = _walk(self._members(), deep=False)
        lines = [f"({key}): {text}" for key, x in members if (text := self._describe(x))]
        if not lines:
            return f"{type(self).__name__}({settings})"
        body = textwrap.indent("\n".join([settings, *lines] if settings else lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"

    def _describe(self, member: Any) -> str:
        if isinstance(member, Module):
            return repr(member)
        return f"Parameter(shape={member.shape})" if _is_parameter(member) else ""


class Layer(Module):
    """A built-in module. It keeps each constructor argument under its own name, to be printed and rebuilt from them."""

    def _declared(self) -> Mapping[str, inspect.Parameter]:
        built_in = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(f"{__package__}."))
        return inspect.signature(built_in).parameters

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that would make this layer again."""
        found = {name: getattr(self, name) for name in self._declared()}
        if "bias" in found:
            found["bias"] = found["bias"] is not None and found["bias"] is not False
        return {name: value.name if isinstance(value, np.dtype) else value for name, value in found.items()}

    def extra_repr(self) -> str:
        declared, parts = self._declared(), []
        for name, value in self.arguments().items():
            default = "float32" if name == "dtype" else declared[name].default
            if default is inspect.Parameter.empty:
                parts.append(repr(value))
            elif isinstance(value, mg.Tensor) or value not in (default, (default, default)):
                parts.append(f"{name}={value!r}")
        return ", ".join(parts)

    def _describe(self, member: Any) -> str:
        return repr(member) if isinstance(member, Module) else ""

    def _wrong_shape(self, x: mg.Tensor, wanted: str) -> ValueError:
        return ValueError(f"{type(self).__name__}({self.extra_repr()}) got shape {x.shape}, but takes {wanted}.")


class Sequential(Module):
    """Layers applied one after another. It can be indexed, sliced and appended to like a list."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        super().__init__()
        self.layers: list[Any] = []
        for layer in layers:
            self.append(layer)

    def forward(self, x: Any) -> mg.Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

    def append(self, layer: Callable[[Any], Any]) -> Self:
        """Add a layer at the end. Returns the model."""
        self.layers.append(self._adopt(len(self.layers), layer))
        return self

    def __setitem__(self, index: int, layer: Callable[[Any], Any]) -> None:
        self.layers[index] = self._adopt(range(len(self))[index], layer)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def _adopt(self, index: int, layer: Any) -> Any:
        if isinstance(layer, type):
            raise TypeError(f"Sequential takes layers, not classes. Write {layer.__name__}() with its brackets.")
        if not callable(layer):
            raise TypeError(f"Sequential takes layers one by one, not a {type(layer).__name__}. Write (*layers).")
        _name_parameters([(index, layer)])
        return layer

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return [*enumerate(self.layers), *(item for item in vars(self).items() if item[0] != "layers")]

    def __repr__(self) -> str:
        lines = [f"({index}): {getattr(layer, '__name__', None) or repr(layer)}\n" for index, layer in enumerate(self)]
        return f"{type(self).__name__}(\n{textwrap.indent(''.join(lines), '  ')})"


_REBUILD = "Build the model as it was when it was saved."
_HOLDERS = (mg.Tensor, Module, list, tuple, dict)


def _walk(
    members: Iterable[tuple[Any, Any]], prefix: str = "", inside: tuple[int, ...] = (), deep: bool = True
) -> Iterator[tuple[str, Any]]:
    """Each tensor and module among `members` and their containers, with its dotted key."""
    for name, value in members:
        if not isinstance(value, _HOLDERS) or id(value) in inside:  # a layer may refer back to its owner
            continue
        key = f"{prefix}{name}"
        if isinstance(value, mg.Tensor):
            yield key, value
        elif isinstance(value, Module):
            yield key, value
            if deep:
                yield from _walk(value._members(), f"{key}.", (*inside, id(value)))
        else:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from _walk(items, f"{key}.", (*inside, id(value)), deep)


def _distinct(items: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for item in items:
        first.setdefault(id(item[1]), item)
    return list(first.values())


def _is_parameter(x: Any) -> bool:
    return isinstance(x, Parameter) or (isinstance(x, mg.Tensor) and x.requires_grad and x.is_leaf)


def _name_parameters(members: list[tuple[Any, Any]]) -> None:
    """As modules are put together, "weight" becomes "0.weight" and then "body.0.weight". Chosen names stay."""
    for key, x in _walk(members):
        if _is_parameter(x) and (x.name is None or key.endswith(f".{x.name}")):
            x.name = key


def load_state(tensors: Mapping[str, mg.Tensor], state: Mapping[str, Any], strict: bool = True) -> None:
    """Assign each of `state`'s values to the tensor of the same key: all of them, or none."""
    missing, extra = [key for key in tensors if key not in state], [key for key in state if key not in tensors]
    if strict and (missing or extra):
        faults = [f"they lack {_few(missing)}"] * bool(missing) + [f"it has no {_few(extra)}"] * bool(extra)
        advice = f"{_REBUILD} To skip such keys, pass strict=False."
        raise ValueError(f"The saved values do not fit the model: {', and '.join(faults)}. {advice}")
    values = {key: _array(state[key]) for key in tensors if key in state}
    for key, value in values.items():
        target = tensors[key]
        if value.shape != target.shape or not np.can_cast(value.dtype, target.dtype, "same_kind"):
            raise ValueError(
                f"The saved {key!r} is {value.dtype} of shape {value.shape}, but the model's is {target.dtype} of "
                f"shape {target.shape}. {_REBUILD}"
            )
    for key, value in values.items():
        tensors[key].data = mg.Tensor(value, dtype=tensors[key].dtype)


def _array(value: Any) -> np.ndarray:
    return value.detach().numpy() if hasattr(value, "detach") else np.asarray(value)


def _few(keys: list[str]) -> str:
    return ", ".join(map(repr, keys[:3])) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def as_floats(x: Any, dtype: np.dtype) -> mg.Tensor:
    """A layer's input as a tensor of the layer's dtype."""
    if isinstance(x, mg.Tensor):
        return x if x.dtype is dtype else x.astype(dtype, copy=False)
    return mg.Tensor(x, dtype=dtype)
