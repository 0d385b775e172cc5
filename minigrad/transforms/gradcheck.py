"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import random
from ..autograd import ancestors
from ..hooks.modes import enable_grad
from ..tensor import Tensor, as_tensor
from .derivatives import grad, require_function


def gradcheck(function: Callable[..., Any], *args: Any, order: int = 1, step: float = 1e-6, tol: float = 1e-6) -> bool:
    """Compare derivatives up to `order` with central differences, in float64, along random directions.

    Returns True, or raises `AssertionError` naming the argument and the order that disagree. An argument that needs a
    gradient is also varied wherever else the function reaches it, so this checks a whole network of float64 layers:
    `gradcheck(lambda *_: loss(model(x), y), *model.parameters())`.
    """
    require_function(function)
    if not args:
        raise ValueError(
            "gradcheck has nothing to vary. Give the function's arguments, or a network's parameters: "
            "mg.gradcheck(lambda *_: loss(model(x), y), *model.parameters())."
        )
    generator, stream = np.random.default_rng(0), random.get_state()
    points = [np.array(as_tensor(x).numpy(), np.float64) for x in args]
    parameters = [(i, x, x.node) for i, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad]

    def evaluate(*xs: Tensor) -> Any:
        random.set_state(stream)  # so that dropout drops the same units each time
        try:
            for i, parameter, _ in parameters:
                parameter.node = xs[i].copy().node
            return function(*[x.copy() for x in xs])
        finally:
            for _, parameter, node in parameters:
                parameter.node = node

    def weighted(*xs: Tensor) -> Tensor:
        return (evaluate(*xs) * weights).sum()

    def slope_along(scalar: Callable[..., Tensor], directions: dict[int, np.ndarray]) -> Callable[..., Tensor]:
        def slope(*xs: Any) -> Any:
            pairs = zip(grad(scalar, tuple(directions))(*xs), directions.values(), strict=True)
            return sum((gradient * direction).sum() for gradient, direction in pairs)

        return slope

    tensors = [Tensor(x) for x in points]
    weights = generator.normal(size=np.shape(evaluate(*tensors)))
    scalar: Callable[..., Tensor] = weighted
    for level in range(1, order + 1):
        directions = {i: np.asarray(generator.normal(size=x.shape)) for i, x in enumerate(points)}
        for i, direction in directions.items():
            ahead, behind = (
                scalar(*[Tensor(x + shift * direction if j == i else x) for j, x in enumerate(points)]).item()
                for shift in (step, -step)
            )
            measured, derived = (ahead - behind) / (2 * step), slope_along(scalar, {i: direction})(*tensors).item()
            rounding = 100 * np.finfo(float).eps * max(abs(ahead), abs(behind), 1) / step
            if not abs(measured - derived) <= tol * max(abs(measured), abs(derived)) + rounding:
                _require_float64(weighted, points)
                raise AssertionError(
                    f"Derivative {level} with respect to argument {i} disagrees. Along a random direction, the rules "
                    f"give {derived:.8g} and differences give {measured:.8g}. A rule is wrong, or the point is on a "
                    "kink such as relu's 0."
                )
        scalar = slope_along(scalar, directions)
    return True


def _require_float64(function: Callable[..., Tensor], points: list[np.ndarray]) -> None:
    with enable_grad():
        output = function(*[Tensor(x, requires_grad=True) for x in points])
    if any(node.op and node.value.dtype in (np.float16, np.float32) for node in ancestors(output.node)):
        raise ValueError(
            "The function rounds to fewer bits than float64, which spoils small differences. Remove the cast, or make "
            "the layers with dtype=np.float64."
        )
