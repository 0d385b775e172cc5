"""Functions for networks, which NumPy lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import primitives as p
from ..hooks.modes import composite
from ..tensor import Tensor, apply, as_tensor
from .elementwise import exp, floats, maximum
from .idioms import with_hints
from .reductions import max, mean, sum
from .shapes import Axis, axes_of


def linear(x: Any, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight of shape (out, in) and a bias of shape (out,)."""
    weight = as_tensor(weight)  # `.T` would also note an alias, which nobody could assign to
    product = as_tensor(x) @ apply(p.transpose, (weight,), {"axes": tuple(range(weight.ndim))[::-1]})
    return product if bias is None else product + bias


@with_hints
def log_softmax(x: Any, axis: Axis = -1) -> Tensor:
    """log(softmax(x)), accurate for scores of any size."""
    x = floats(x)
    return apply(p.log_softmax, (x,), {"axis": axes_of(x, axis)})


@with_hints
@composite
def softmax(x: Any, axis: Axis = -1) -> Tensor:
    """Scores turned into probabilities that sum to 1 along `axis`. A score of −∞ gets 0, even if all are −∞."""
    x = floats(x)
    peak = max(x.detach(), axis, keepdims=True)
    exps = exp(x - maximum(peak, np.finfo(x.dtype).min))
    return exps / (sum(exps, axis, keepdims=True) + (peak == -math.inf))


@composite
def mean_square(x: Any, target: Any = None) -> Tensor:
    """mean((x − target)²), or mean(x²). The shapes must be equal, since broadcasting here is nearly always a slip."""
    if target is not None:
        x, target = _comparable("mean_square", x, target)
        x = x - target
    return mean(floats(x) ** 2)


def squared_error(x: Any, target: Any, divisor: float = 1) -> Tensor:
    """Σ (x − target)² / divisor. The shapes must be equal."""
    x, target = _comparable("squared_error", x, target)
    return sum((x - target) ** 2) / divisor


def _comparable(name: str, x: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors of one shape, in the float dtype of `x`."""
    x, target = floats(x), as_tensor(target)
    if x.shape != target.shape:
        raise ValueError(f"{name} compares equal shapes, not {x.shape} and {target.shape}. Reshape one.")
    return x, target.astype(x.dtype, copy=False)


def weigh(x: Any, weight: Any) -> Tensor:
    """`x * weight`, where a weight of 0 cancels even an infinity, as in Σ p log p."""
    return apply(p.weigh, (as_tensor(x), as_tensor(weight)))


def lookup(table: Any, index: Any) -> Tensor:
    """`table[index]` for labels or tokens: a negative one is an `IndexError` and does not count from the end."""
    return apply(p.gather, (as_tensor(table), _integers(index)), {"wrap": False})


def pick(scores: Any, labels: Any) -> Tensor:
    """`scores[i, labels[i]]` for each row i. A label that is negative or too large is an `IndexError`."""
    scores, labels = as_tensor(scores), _integers(labels)
    if not scores.ndim or labels.shape != scores.shape[:-1]:
        raise ValueError(f"pick needs one label for each row of scores, not {scores.shape} and {labels.shape}.")
    if scores.ndim != 2:
        return pick(scores.reshape(labels.size, scores.shape[-1]), labels.reshape(labels.size)).reshape(labels.shape)
    return apply(p.gather, (scores, np.arange(len(scores)), labels), {"wrap": False})


def _integers(index: Any) -> Tensor:
    index = as_tensor(index)
    if index.dtype.kind not in "iu":
        raise IndexError(f"Labels and indices must be integers, not {index.dtype}. Convert them with .astype(int).")
    return index
