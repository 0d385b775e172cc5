"""Optimizers, which move parameters against their gradients, and gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

import minigrad as mg

from ..checks import number
from ..module import Module, is_parameter
from ..parameter import clear_gradients
from ..state import load_state, snapshot
from .groups import Hyperparameter, ParameterGroup

Parameters = Iterable[mg.Tensor] | Iterable[Mapping[str, Any]]
_NEEDS_TENSORS = (
    "An optimizer needs a list of tensors to train: model.parameters(), or tensors that you made with "
    "requires_grad=True."
)


class Optimizer:
    """The base of the optimizers. A subclass writes `rule`, and `initial_state` if it keeps state.

    Attributes:
        lr: The learning rate, which may be changed at any time, as may every setting. It is the first group's.
        param_groups: The parameters in groups, each with its own settings. There is one unless you give several.
        uses: The names of the optional settings that are not zero, in at least one group.
    """

    lr = Hyperparameter()

    def __init__(self, params: Parameters, **settings: float) -> None:
        self.param_groups: list[ParameterGroup] = []
        self.parameters: list[mg.Tensor] = []
        self.uses: frozenset[str] = frozenset()
        self._states: list[dict[str, mg.Tensor]] = []
        plain = [name for name in settings if not isinstance(getattr(type(self), name, None), Hyperparameter)]
        vars(self).update({name: settings.pop(name) for name in plain})
        self._defaults = settings
        given: list[Any] = list(params) if isinstance(params, Iterable) and not isinstance(params, mg.Tensor) else []
        for group in given if all(isinstance(item, Mapping) for item in given) else [{"params": given}]:
            self.add_param_group(group)
        if not self.parameters:
            raise ValueError(_NEEDS_TENSORS)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more tensors, given as `{"params": tensors, "lr": 0.01}`. Settings left out are the constructor's."""
        given = param_group.get("params")
        found: list[Any] = [given] if isinstance(given, mg.Tensor) or not isinstance(given, Iterable) else list(given)
        if not all(isinstance(x, mg.Tensor) and x.is_leaf and x.dtype.kind == "f" for x in found):
            raise ValueError(_NEEDS_TENSORS)
        if any(not x.requires_grad and x.taken_from is not None and x.taken_from.requires_grad for x in found):
            raise ValueError(f"Training a .data, detach() or state_dict() value would change nothing. {_NEEDS_TENSORS}")
        distinct = {id(x): x for x in found}
        if not distinct.keys().isdisjoint(map(id, self.parameters)):
            raise ValueError("A tensor is in two parameter groups. Put each in just one.")
        group = ParameterGroup(self, list(distinct.values()))
        for name, value in (*self._defaults.items(), *param_group.items()):
            if name != "params":
                group[name] = value
        self.param_groups.append(group)
        self.parameters += group.parameters
        self._states += [{} for _ in group.parameters]
        self._allocate()

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        """The name and shape of each array to keep for a parameter of this shape. They start as zeros."""
        return {}

    def rule(self, weight: Any, gradient: Any, settings: Any, *state: Any) -> tuple[Any, ...]:
        """The new weight and state of one parameter. Write it with operators and NumPy's functions, nothing in place.

        `settings` has each `Hyperparameter` as an attribute.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a rule method.")

    def _allocate(self) -> None:
        self.uses = frozenset(name for group in self.param_groups for name in group.uses)
        for index, old in enumerate(self._states):
            parameter = self.parameters[index]
            shapes = self.initial_state(parameter.shape).items()
            self._states[index] = {
                name: old[name] if name in old else mg.zeros(shape, parameter.dtype) for name, shape in shapes
            }

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget every parameter's gradient, or else make it zeros. Call it before each `backward`."""
        clear_gradients(self.parameters, set_to_none)

    def step(self, scale: Any = None, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient and is not frozen. `scale` multiplies the rate for this step.

        `step(closure)` first calls that function, which computes the gradients, and returns what it returned.
        """
        if callable(scale):
            scale, closure = None, scale
        loss = None if closure is None else mg.enable_grad()(closure)()
        states, flags = iter(self._states), tuple([item for item in self.__dict__.items() if type(item[1]) is bool])
        is_built_in = type(self).__module__ == __name__ and getattr(self.rule, "__module__", None) == __name__
        key: Any = (type(self), self.uses, flags) if is_built_in else None  # a user's rule must run at every step
        rule = self._rule_with_state_first
        for group in self.param_groups:
            settings: dict[np.dtype, SimpleNamespace] = {}
            for x, state in zip(group.parameters, states, strict=False):
                if x.requires_grad and (gradient := x.grad) is not None:
                    if (dtype := x.dtype) not in settings:
                        settings[dtype] = _settings_for(group, dtype, scale)
                    mg.update(rule, (x, *state.values()), gradient, settings[dtype], key=key)
        mg.end_step(self, (x for group in self.param_groups for x in group.parameters))
        return loss

    def _rule_with_state_first(self, weight: Any, *rest: Any) -> tuple[Any, ...]:
        return self.rule(weight, *rest[-2:], *rest[:-2])

    def reset(self) -> None:
        """Forget the momentum and averages gathered so far."""
        for state in self._states:
            for tensor in state.values():
                tensor.data = mg.zeros_like(tensor)

    def _groups(self) -> dict[str, ParameterGroup]:
        """Each group, by the prefix of its keys in `state_dict`."""
        return {f"group{at}." if at else "": group for at, group in enumerate(self.param_groups)}

    def _settings(self) -> dict[str, tuple[ParameterGroup, str]]:
        """The group and the name of each setting, by its key in `state_dict`."""
        return {prefix + name: (group, name) for prefix, group in self._groups().items() for name in group.settings}

    def settings(self) -> dict[str, float]:
        """Each hyperparameter's value. Those of later groups have keys such as "group1.lr"."""
        return {key: group.settings[name].item() for key, (group, name) in self._settings().items()}

    def _tensors(self) -> dict[str, mg.Tensor]:
        settings = {key: group.settings[name] for key, (group, name) in self._settings().items()}
        return settings | {f"{at}.{name}": x for at, state in enumerate(self._states) for name, x in state.items()}

    def state_dict(self) -> dict[str, mg.Tensor]:
        """The present settings and state, for `load_state_dict`."""
        groups = {f"{prefix}initial_lr": group for prefix, group in self._groups().items() if "initial_lr" in group}
        return snapshot(self._tensors() | {key: mg.Tensor(group["initial_lr"]) for key, group in groups.items()})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state_dict` was called."""
        settings, states = self.settings(), list(self._states)
        groups = {f"{prefix}initial_lr": group for prefix, group in self._groups().items()}
        try:
            initial = {key: number(key, float(state[key])) for key in groups if key in state}  # only after a scheduler
            self._take_settings(state)  # first, for the settings decide what state there is
            load_state(self._tensors(), state, ignored=initial)
        except ValueError:
            self._take_settings(settings)
            self._states = states
            raise
        for key, rate in initial.items():
            groups[key]["initial_lr"], groups[key].scheduled = rate, True

    def _take_settings(self, values: Mapping[str, Any]) -> None:
        for key, (group, name) in self._settings().items():
            if key in values:
                group[name] = float(values[key])

    def __repr__(self) -> str:
        flags = {name: True for name, value in vars(self).items() if value is True}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in (self.settings() | flags).items())})"


def _settings_for(group: ParameterGroup, dtype: np.dtype, scale: Any) -> SimpleNamespace:
    """Python floats, or in a trace tensors of the parameter's dtype, so that neither widens the arithmetic."""
    values = group.settings if scale is None else group.settings | {"lr": group.settings["lr"] * scale}
    is_traced = mg.is_tracing()
    return SimpleNamespace(**{name: x.astype(dtype) if is_traced else x.item() for name, x in values.items()})


# A decaying average would end among the subnormal numbers and stay there, and many processors are very slow on those.
# This is the smallest normal number, by the dtype's size in bytes. float16's is too large to neglect.
_TINY = {4: 2.0**-126, 8: 2.0**-1022}
_OFFSETS = {4: 2.0**-80, 8: 2.0**-918}  # that number over the square of the machine epsilon


def _tiny(x: Any) -> float:
    return _TINY.get(x.dtype.itemsize, 0.0)


def _flushed(average: Any) -> Any:
    """Rounded to a multiple of 5e-32 in float32, so that neither it nor its product with a small rate is subnormal.

    Adding and subtracting an offset does that, and leaves ordinary numbers as they are. `np.where` is far slower.
    """
    offset = _OFFSETS.get(average.dtype.itemsize, 0.0)
    return average + offset - offset


class SGD(Optimizer):
    """Gradient descent, with optional momentum (plain or Nesterov's) and L2 weight decay."""

    momentum, weight_decay = Hyperparameter(1, optional=True), Hyperparameter(optional=True)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum, such as momentum=0.9.")
        self.nesterov = nesterov
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay)

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return {"velocity": shape} if "momentum" in self.uses else {}

    def rule(self, weight: Any, gradient: Any, settings: Any, *state: Any) -> tuple[Any, ...]:
        if "weight_decay" in self.uses:
            gradient = gradient + settings.weight_decay * weight
        if not state:
            return (weight - settings.lr * gradient,)
        velocity = _flushed(settings.momentum * state[0] + gradient)
        direction = gradient + settings.momentum * velocity if self.nesterov else velocity
        return weight - settings.lr * direction, velocity


_BELOW_ONE = 0.999999  # a moving average's decay must be below 1


class Adam(Optimizer):
    """Steps by the average gradient over the root of its average square (Kingma and Ba). Weight decay is L2."""

    beta1, beta2 = Hyperparameter(_BELOW_ONE), Hyperparameter(_BELOW_ONE)
    eps, weight_decay = Hyperparameter(), Hyperparameter(optional=True)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        beta1, beta2 = betas
        super().__init__(params, lr=lr, beta1=beta1, beta2=beta2, eps=eps, weight_decay=weight_decay)

    @property
    def betas(self) -> tuple[float, float]:
        """The decay rates of the moving averages of the gradient and of its square."""
        return self.beta1, self.beta2

    @betas.setter
    def betas(self, betas: tuple[float, float]) -> None:
        self.beta1, self.beta2 = betas

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return {"total": shape, "squares": shape, "count": (), "square_count": ()}

    def _decay(self, weight: Any, gradient: Any, settings: Any) -> tuple[Any, Any]:
        return weight, gradient + settings.weight_decay * weight

    def rule(self, weight: Any, gradient: Any, settings: Any, *state: Any) -> tuple[Any, ...]:
        if "weight_decay" in self.uses:
            weight, gradient = self._decay(weight, gradient, settings)
        # Each average is a decayed sum over a decayed count, which is the paper's bias correction. Putting the counts
        # into the rate and eps leaves one root and one division for each weight.
        total, squares, count, square_count = state
        beta1, beta2 = settings.beta1, settings.beta2
        total, count = _flushed(beta1 * total + gradient), beta1 * count + 1
        squares, square_count = beta2 * squares + gradient * gradient + _tiny(squares), beta2 * square_count + 1
        root = np.sqrt(square_count)
        change = settings.lr * root / count * total / (np.sqrt(squares) + settings.eps * root)
        return weight - change, total, squares, count, square_count


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter)."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _decay(self, weight: Any, gradient: Any, settings: Any) -> tuple[Any, Any]:
        return weight * (1 - settings.lr * settings.weight_decay), gradient


class RMSprop(Optimizer):
    """Divides the gradient by the root of an exponential moving average of its square, with decay `alpha`."""

    alpha, eps = Hyperparameter(_BELOW_ONE), Hyperparameter()
    momentum, weight_decay = Hyperparameter(1, optional=True), Hyperparameter(optional=True)

    def __init__(
        self,
        params: Parameters,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum)

    def initial_state(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return {"square": shape, "velocity": shape} if "momentum" in self.uses else {"square": shape}

    def rule(self, weight: Any, gradient: Any, settings: Any, *state: Any) -> tuple[Any, ...]:
        if "weight_decay" in self.uses:
            gradient = gradient + settings.weight_decay * weight
        square = settings.alpha * state[0] + (1 - settings.alpha) * (gradient * gradient) + _tiny(weight)
        direction = gradient / (np.sqrt(square) + settings.eps)
        if "momentum" not in self.uses:
            return weight - settings.lr * direction, square
        velocity = _flushed(settings.momentum * state[1] + direction)
        return weight - settings.lr * velocity, square, velocity


def _gradients(parameters: Any) -> list[tuple[mg.Tensor, mg.Tensor]]:
    listed: list[Any] = [parameters] if isinstance(parameters, mg.Tensor | Module) else list(parameters)
    if not any(isinstance(x, mg.Tensor) and (is_parameter(x) or x.grad is not None) for x in listed):
        raise ValueError(
            "Clipping changes each parameter's .grad, but was given no parameter. Pass model.parameters()."
        )
    return [(parameter, gradient) for parameter in listed if (gradient := parameter.grad) is not None]


def clip_grad_norm_(parameters: Iterable[mg.Tensor] | mg.Tensor, max_norm: float) -> mg.Tensor:
    """Scale the gradients so that their global norm is at most `max_norm`. Returns the norm before clipping."""
    pairs = _gradients(parameters)
    norm = mg.sqrt(sum((gradient**2).sum() for _, gradient in pairs))
    if max_norm == math.inf:  # a way to measure the norm
        return norm
    factor = mg.minimum(number("max_norm", max_norm) / (norm + 1e-6), 1.0)
    for parameter, gradient in pairs:
        parameter.grad = gradient * factor.astype(gradient.dtype)
    return norm


def clip_grad_value_(parameters: Iterable[mg.Tensor] | mg.Tensor, clip_value: float) -> None:
    """Limit each element of each gradient to ±`clip_value`."""
    limit = number("clip_value", clip_value)
    for parameter, gradient in _gradients(parameters):
        parameter.grad = mg.clip(gradient, -limit, limit)
