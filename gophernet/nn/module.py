"""`Module`, the base of every layer and model."""

from __future__ import annotations

import functools
import inspect
import reprlib
import textwrap
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

import minigrad as mg

from .parameter import Parameter, clear_gradients
from .running_state import plan_restoring, present_layouts, with_layouts
from .state import SkippedKeys, load_state, snapshot

# Plain tensors that `parameters()` has listed, by id. They stay listed while frozen, or they could not be unfrozen.
_listed: weakref.WeakValueDictionary[int, mg.Tensor] = weakref.WeakValueDictionary()
_switching: ContextVar[tuple[int, ...]] = ContextVar("switching", default=())  # the modules now inside `train`


class Module:
    """A piece of a network. Subclass it, keep tensors and other modules in attributes, and write `forward`.

    Attributes are registered automatically, also inside lists, tuples and dicts. A `Parameter`, or any tensor made with
    `requires_grad=True`, is trained. Any other tensor is a buffer: saved with the model, but not trained.
    """

    __slots__ = ("__dict__", "__weakref__", "_predictor")  # `predict` keeps its machine code apart from the attributes
    training = True
    _built_in = False
    _registered_hooks: tuple[Hook, ...] = ()
    _unsaved: frozenset[str] = frozenset()  # the buffers that are not persistent
    _first_buffers: tuple[tuple[str, Any], ...] | None = None  # `_buffer_shapes` as a user's constructor left them

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in "__init__", "__post_init__":  # a dataclass gets its __init__ only later
            if name in vars(cls) and not cls.__module__.startswith("gophernet."):
                setattr(cls, name, _checked_constructor(getattr(cls, name)))

    def __init__(self) -> None:
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output. Call the module itself rather than this, so that drawings can group its ops."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return mg.scoped(self, self._forward_with_hooks if self._registered_hooks else self.forward, *args, **kwargs)

    def _forward_with_hooks(self, /, *args: Any, **kwargs: Any) -> Any:
        for hook in self._registered_hooks:
            if hook.before and (changed := hook.function(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*args, **kwargs)
        for hook in self._registered_hooks:
            if not hook.before and (changed := hook.function(self, args, output)) is not None:
                output = changed
        return output

    def register_forward_hook(self, hook: Callable[..., Any]) -> Hook:
        """Call `hook(module, inputs, output)` after each `forward`. Anything that it returns replaces the output."""
        return Hook(self, hook, before=False)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        """Call `hook(module, inputs)` before each `forward`. Anything that it returns replaces the inputs."""
        return Hook(self, hook, before=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and value is not None and not is_parameter(value):
            raise TypeError(
                f"This would replace the parameter {name} with something that is never trained. To set its values, "
                f"write `{name}.data = ...`; to replace it, assign a gn.Parameter."
            )
        if "." in name:
            raise AttributeError(f"{name!r} is a path, not an attribute. Assign to the module or list that holds it.")
        if name == "requires_grad" and self._built_in:
            raise AttributeError(f"This would freeze or thaw nothing. Write layer.requires_grad_({value}).")
        super().__setattr__(name, value)
        if not (isinstance(value, Module) and any(module is self for module in value.modules())):  # not its owner
            name_parameters([(name, value)])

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

    def get_submodule(self, target: str) -> Module:
        """The module with this dotted name, such as "body.0"."""
        for name, found in [("", self), *self._contents()]:
            if name == target and isinstance(found, Module):
                return found
        raise AttributeError(f"{type(self).__name__} has no module {target!r}. See named_modules().")

    def apply(self, function: Callable[[Module], Any]) -> Self:
        """Call `function` on each module inside this one, and last on this one. Returns the module."""
        seen = {id(self)}

        def visit(module: Module) -> None:
            for child in module.children():
                if id(child) not in seen:  # it may be shared, or refer back to its owner
                    seen.add(id(child))
                    visit(child)
            function(module)

        visit(self)
        return self

    def tensors(self) -> dict[str, mg.Tensor]:
        """The parameters and buffers themselves, by their keys."""
        return {key: x for key, x in self._contents() if isinstance(x, mg.Tensor) and (x.is_leaf or is_parameter(x))}

    def named_parameters(self) -> list[tuple[str, mg.Tensor]]:
        """Each parameter, once, with its key."""
        found = _distinct(item for item in self._contents() if is_parameter(item[1]))
        _listed.update((id(x), x) for _, x in found if not isinstance(x, Parameter))
        return found

    def parameters(self) -> list[mg.Tensor]:
        """Each parameter, once, frozen or not."""
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, mg.Tensor]]:
        """Each tensor that is not trained, once, with its key."""
        return _distinct(item for item in self.tensors().items() if not is_parameter(item[1]))

    def buffers(self) -> list[mg.Tensor]:
        """Each tensor that is not trained, once."""
        return [buffer for _, buffer in self.named_buffers()]

    def register_buffer(self, name: str, values: Any, persistent: bool = True) -> None:
        """Keep `values` as a tensor that is not trained, as assigning a tensor does. If `persistent`, it is saved."""
        is_new = name not in vars(self)
        setattr(self, name, None if values is None else mg.as_tensor(values).detach().copy())
        if is_new and self._first_buffers is not None:  # even after the constructor, this is no running state
            self._first_buffers += tuple(item for item in self._buffer_shapes() if item[0] == name)
        self._unsaved = self._unsaved - {name} if persistent else self._unsaved | {name}

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """The same as assigning the parameter to an attribute."""
        if param is not None and not is_parameter(param):
            raise TypeError(f"{name} would never be trained. Pass gn.Parameter(values).")
        setattr(self, name, param)

    def add_module(self, name: str, module: Module) -> None:
        """The same as assigning the module to an attribute."""
        setattr(self, name, module)

    def _prefixes(self) -> list[tuple[str, Module]]:
        return [("", self), *((f"{key}.", x) for key, x in self._contents() if isinstance(x, Module))]

    def _buffer_shapes(self) -> Iterator[tuple[str, Any]]:
        """For each attribute with untrained tensors: their keys, shapes, and whether they can be assigned."""
        for name, value in vars(self).items():
            found = [item for item in _walk([(name, value)], deep=False) if _is_untrained(item[1])]
            if found:
                yield name, tuple((key, x.shape, x.is_leaf and x.taken_from is None) for key, x in found)

    def _may_hold_state(self, name: str) -> bool:
        """Whether loading may replace this attribute, which must not cost the module a parameter, layer or method."""
        value = vars(self).get(name, getattr(type(self), name, None))
        is_data = isinstance(value, mg.Tensor | list | tuple | dict | np.ndarray | int | float | None)
        reserved = name in self._unsaved or hasattr(Module, name)
        return is_data and not reserved and all(_is_untrained(x) for _, x in _walk([(name, value)], deep=False))

    def _saved_tensors(self) -> dict[str, mg.Tensor]:
        unsaved = {prefix + name for prefix, module in self._prefixes() for name in module._unsaved}
        return {key: tensor for key, tensor in self.tensors().items() if key not in unsaved}

    def state_dict(self) -> dict[str, mg.Tensor]:
        """A read-only snapshot of every parameter and buffer, under PyTorch's keys. Later training leaves it alone."""
        return with_layouts(snapshot(self._saved_tensors()), present_layouts(self))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> SkippedKeys:
        """Take values from arrays or tensors, PyTorch's too. If any does not fit, nothing is changed.

        Unless `strict`, keys that only one side has are skipped, and returned as `missing_keys` and `unexpected_keys`.
        Missing keys also give a warning, since those tensors keep the values that they had.
        """
        changes, handled = plan_restoring(self, state) if isinstance(state, Mapping) else ([], set())
        skipped = load_state(self._saved_tensors(), state, strict, handled)
        for module, name, value in changes:
            setattr(module, name, value)
        return skipped

    # Modes

    def train(self, mode: bool = True) -> Self:
        """Switch to training, where `Dropout` drops and batch normalization learns. Returns the module."""
        if not isinstance(mode, int | np.bool_):
            raise ValueError(f"train takes True or False, not {mode!r}. To train on data, call gn.fit(model, x, y).")
        vars(self)["training"] = bool(mode)
        vars(self).pop("_eval_by_default", None)
        token = _switching.set((*_switching.get(), id(self)))
        try:
            for child in self.children():  # each may have a `train` of its own, and may refer back to its owner
                if id(child) not in _switching.get():
                    child.train(mode)
        finally:
            _switching.reset(token)
        return self

    def eval(self) -> Self:
        """Switch to evaluation. Returns the module."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze every parameter with False, or unfreeze them. Returns the module."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget every parameter's gradient, or else make it zeros."""
        clear_gradients(self.parameters(), set_to_none)

    # Printing

    def extra_repr(self) -> str:
        """The settings to print between the brackets."""
        return ""

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        settings, lines = self.extra_repr(), [f"({key}): {text}" for key, text in self._listing()]
        if not lines:
            return f"{type(self).__name__}({settings})"
        body = textwrap.indent("\n".join([settings, *lines] if settings else lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"

    def _listing(self) -> Iterator[tuple[Any, str]]:
        for key, x in _walk(self._members(), deep=False):
            if isinstance(x, Module):
                yield key, repr(x)
            elif is_parameter(x) and not self._built_in:  # a built-in layer's arguments say enough
                yield key, f"Parameter(shape={x.shape})"


mg.idioms.add_hints(Module, "Module.")


class Layer(Module):
    """A built-in module. It keeps each constructor argument under its own name, to be printed and rebuilt from them."""

    _built_in = True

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

    def _wrong_shape(self, x: mg.Tensor, wanted: str) -> ValueError:
        return ValueError(f"{type(self).__name__}({self.extra_repr()}) got shape {x.shape}, but takes {wanted}.")


class Hook:
    """A function that a module calls around `forward`, until `remove()` or the end of a `with` block."""

    def __init__(self, module: Module, function: Callable[..., Any], before: bool) -> None:
        self.module, self.function, self.before = module, function, before
        module._registered_hooks += (self,)

    def remove(self) -> None:
        """Stop calling the function."""
        if others := tuple(hook for hook in vars(self.module).pop("_registered_hooks", ()) if hook is not self):
            self.module._registered_hooks = others

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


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


def _checked_constructor(constructor: Callable[..., None]) -> Callable[..., None]:
    """Wrap a user's constructor, to refuse weights that it computed and to note the buffers that it made."""

    @functools.wraps(constructor)
    def construct(self: Module, /, *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **kwargs)
        # A module may be built from tensors that are trained elsewhere. A dataclass has its arguments as fields.
        given = [args, kwargs, [vars(self).get(name) for name in getattr(self, "__dataclass_fields__", ())]]
        if not any(isinstance(x, mg.Tensor) and x.requires_grad for _, x in _walk(enumerate(given), deep=False)):
            _refuse_computed_weights(self)
        vars(self)["_first_buffers"] = tuple(self._buffer_shapes())

    return construct


def _refuse_computed_weights(module: Module) -> None:
    """Raise at an attribute such as `Parameter(w) * 0.01`, which is a result and would never be trained."""
    accepted = dict(module._first_buffers or ())  # by the constructor of a base class
    for key, x in _walk((item for item in vars(module).items() if item[0] not in accepted), deep=False):
        if _is_untrained(x) and not x.is_leaf:
            raise TypeError(
                f"{key} is computed from a parameter, so it would never be trained, saved or brought up to date. Do "
                "the arithmetic first, as in gn.Parameter(values * 0.01), or in forward. For a constant, .detach() it."
            )


def _is_untrained(x: Any) -> bool:
    return isinstance(x, mg.Tensor) and not is_parameter(x)


def _distinct(items: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for item in items:
        first.setdefault(id(item[1]), item)
    return list(first.values())


def is_parameter(x: Any) -> bool:
    """Whether `parameters()` would list `x`, if a module held it."""
    return isinstance(x, Parameter) or (
        isinstance(x, mg.Tensor) and (id(x) in _listed or (x.requires_grad and x.is_leaf))
    )


def count_as_parameter(x: mg.Tensor) -> mg.Tensor:
    """Have `parameters()` list `x` wherever a module holds it, whatever its graph. Returns `x`."""
    _listed[id(x)] = x
    return x


def name_parameters(members: list[tuple[Any, Any]]) -> None:
    """As modules are put together, "weight" becomes "0.weight" and then "body.0.weight". Chosen names stay."""
    for key, x in _walk(members):
        if is_parameter(x) and (x.name is None or key.endswith(f".{x.name}")):
            x.name = key


def as_floats(x: Any, dtype: np.dtype) -> mg.Tensor:
    """A layer's input as a tensor of the layer's dtype."""
    x = mg.as_tensor(x)
    return x if x.dtype is dtype else x.astype(dtype, copy=False)
