"""Optimizers, which move parameters against their gradients, and gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

import minigrad as mg

from ..checks import number
from ..state import load_state, snapshot


class Hyperparameter:
    """An optimizer's setting. It reads as a float but lives in a tensor, so changing it needs no new machine code.

    An `optional` one is left out of the arithmetic while it is zero: see `Optimizer.uses`.
    """

    def __init__(self, high: float = math.inf, optional: bool = False) -> None:
        self.high, self.optional = high, optional

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Optimizer | None, owner: type | None = None) -> Any:
        if optimizer is None:
            return self
        tensor = optimizer._settings[self.name]
        return tensor.copy() if mg.is_tracing() else tensor.item()

    def __set__(self, optimizer: Optimizer, value: Any) -> None:
        traced = isinstance(value, mg.Tensor) and mg.is_tracing()
        if not traced:
            value = number(self.name, value.item() if isinstance(value, mg.Tensor) else value, 0, self.high)
        if self.name in optimizer._settings:
            optimizer._settings[self.name].data = value
        else:
            optimizer._settings[self.name] = mg.Tensor(value, name=self.name)
        if self.optional and (traced or value != 0) != (self.name in optimizer.uses):
            optimizer.uses ^= {self.name}
            optimizer._allocate()


class Optimizer:
    """The base of the optimizers. A subclass writes `rule`, and `initial_state` if it remembers anything.

    Attributes:
        lr: The learning rate. It may be changed at any time, as may every other setting.
        uses: The names of the optional settings that are not zero.
    """

    lr = Hyperparameter()

    def __init__(self, params: Iterable[mg.Tensor], **settings: float) -> None:
        self.uses: frozenset[str] = frozenset()
        self._settings: dict[str, mg.Tensor] = {}
        self._states: list[dict[str, mg.Tensor]] = []
        for name, value in settings.items():
            setattr(self, name, value)
        self.parameters = _checked(params)
        self._states = [{} for _ in self.parameters]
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
        for index, old in enumerate(self._states):
            parameter = self.parameters[index]
            shapes = self.initial_state(parameter.shape).items()
            self._states[index] = {
                name: old[name] if name in old else mg.zeros(shape, parameter.dtype) for name, shape in shapes
            }

    def zero_grad(self) -> None:
        """Forget every parameter's gradient. Call it before each `backward`."""
        for parameter in self.parameters:
            parameter.grad = None

    def step(self, scale: Any = None, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient and is not frozen. `scale` multiplies the rate for this step.

        `step(closure)` first calls that function, which computes the gradients, and returns what it returned.
        """
        if callable(scale):
            scale, closure = None, scale
        with mg.enable_grad():
            loss = None if closure is None else closure()
        settings = {kind: self._settings_for(kind, scale) for kind in dict.fromkeys(x.dtype for x in self.parameters)}
        for x, state in zip(self.parameters, self._states, strict=True):
            if x.requires_grad and x.grad is not None:
                mg.update(self._rule_with_state_first, (x, *state.values()), x.grad, settings[x.dtype])
        return loss

    def _rule_with_state_first(self, weight: Any, *rest: Any) -> tuple[Any, ...]:
        return self.rule(weight, *rest[-2:], *rest[:-2])

    def _settings_for(self, dtype: np.dtype, scale: Any) -> SimpleNamespace:
        """Python floats, or in a trace tensors of the parameter's dtype, so that neither widens the arithmetic."""
        values = self._settings if scale is None else self._settings | {"lr": self._settings["lr"] * scale}
        return SimpleNamespace(**{name: x.astype(dtype) if mg.is_tracing() else x.item() for name, x in values.items()})

    def reset(self) -> None:
        """Forget the momentum and averages gathered so far."""
        for state in self._states:
            for tensor in state.values():
                tensor.data = mg.zeros_like(tensor)

    def settings(self) -> dict[str, float]:
        """Each hyperparameter's value."""
        return {name: tensor.item() for name, tensor in self._settings.items()}

    def _state_tensors(self) -> dict[str, mg.Tensor]:
        return {f"{index}.{name}": x for index, state in enumerate(self._states) for name, x in state.items()}

    def state_dict(self) -> dict[str, mg.Tensor]:
        """The present settings and state, for `load_state_dict`."""
        return snapshot(self._settings | self._state_tensors())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state_dict` was called."""
        settings, states = self.settings(), list(self._states)
        try:
            for name in settings.keys() & state.keys():  # first, for the settings decide what state there is
                setattr(self, name, float(state[name]))
            load_state(self._settings | self._state_tensors(), state)
        except ValueError:
            for name, value in settings.items():
                setattr(self, name, value)
            self._states = states
            raise

    def __repr__(self) -> str:
        flags = {name: True for name, value in vars(self).items() if value is True}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in (self.settings() | flags).items())})"


def _checked(params: Any) -> list[mg.Tensor]:
    found = [] if isinstance(params, mg.Tensor) or not isinstance(params, Iterable) else list(params)
    if not found or not all(isinstance(x, mg.Tensor) and x.is_leaf and x.dtype.kind == "f" for x in found):
        raise ValueError(
            "An optimizer needs a list of tensors to train: model.parameters(), or tensors that you made with "
            "requires_grad=True."
        )
    return list({id(x): x for x in found}.values())


class SGD(Optimizer):
    """Gradient descent, with optional momentum (plain or Nesterov's) and L2 weight decay."""

    momentum, weight_decay = Hyperparameter(1, optional=True), Hyperparameter(optional=True)

    def __init__(
        self,
        params: Iterable[mg.Tensor],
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
        velocity = settings.momentum * state[0] + gradient
        direction = gradient + settings.momentum * velocity if self.nesterov else velocity
        return weight - settings.lr * direction, velocity


_BELOW_ONE = 0.999999  # an average must forget a little


class Adam(Optimizer):
    """Steps by the average gradient over the root of its average square (Kingma and Ba). Weight decay is L2."""

    beta1, beta2 = Hyperparameter(_BELOW_ONE), Hyperparameter(_BELOW_ONE)
    eps, weight_decay = Hyperparameter(), Hyperparameter(optional=True)

    def __init__(
        self,
        params: Iterable[mg.Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        beta1, beta2 = betas
        super().__init__(params, lr=lr, beta1=beta1, beta2=beta2, eps=eps, weight_decay=weight_decay)

    @property
    def betas(self) -> tuple[float, float]:
        """How much of its past the average gradient keeps at each step, and the average square."""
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
        # Each average is a fading sum over a fading count, which is the paper's bias correction. Putting the counts
        # into the rate and eps leaves one root and one division for each weight.
        total, squares, count, square_count = state
        beta1, beta2 = settings.beta1, settings.beta2
        total, count = beta1 * total + gradient, beta1 * count + 1
        squares, square_count = beta2 * squares + gradient * gradient, beta2 * square_count + 1
        root = np.sqrt(square_count)
        change = settings.lr * root / count * total / (np.sqrt(squares) + settings.eps * root)
        return weight - change, total, squares, count, square_count


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter)."""

    def __init__(
        self,
        params: Iterable[mg.Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def _decay(self, weight: Any, gradient: Any, settings: Any) -> tuple[Any, Any]:
        return weight * (1 - settings.lr * settings.weight_decay), gradient


class RMSprop(Optimizer):
    """Steps by the gradient over the root of its average square, which keeps the share `alpha` of its past."""

    alpha, eps = Hyperparameter(_BELOW_ONE), Hyperparameter()
    momentum, weight_decay = Hyperparameter(1, optional=True), Hyperparameter(optional=True)

    def __init__(
        self,
        params: Iterable[mg.Tensor],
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
        square = settings.alpha * state[0] + (1 - settings.alpha) * (gradient * gradient)
        direction = gradient / (np.sqrt(square) + settings.eps)
        if "momentum" not in self.uses:
            return weight - settings.lr * direction, square
        velocity = settings.momentum * state[1] + direction
        return weight - settings.lr * velocity, square, velocity


def _gradients(parameters: Any) -> list[tuple[mg.Tensor, mg.Tensor]]:
    listed = [parameters] if isinstance(parameters, mg.Tensor) else parameters
    return [(parameter, gradient) for parameter in listed if (gradient := parameter.grad) is not None]


def clip_grad_norm_(parameters: Iterable[mg.Tensor] | mg.Tensor, max_norm: float) -> mg.Tensor:
    """Shrink the gradients alike until their joint length is at most `max_norm`. Returns the length before."""
    pairs = _gradients(parameters)
    length = mg.sqrt(sum((gradient**2).sum() for _, gradient in pairs))
    if max_norm == math.inf:  # a way to measure the length
        return length
    factor = mg.minimum(number("max_norm", max_norm) / (length + 1e-6), 1.0)
    for parameter, gradient in pairs:
        parameter.grad = gradient * factor.astype(gradient.dtype)
    return length


def clip_grad_value_(parameters: Iterable[mg.Tensor] | mg.Tensor, clip_value: float) -> None:
    """Limit each element of each gradient to ±`clip_value`."""
    limit = number("clip_value", clip_value)
    for parameter, gradient in _gradients(parameters):
        parameter.grad = mg.clip(gradient, -limit, limit)
