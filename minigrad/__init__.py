"""A reverse-mode autodiff engine over NumPy. Read `primitives.py`, `autograd.py` and `tensor.py`, in that order."""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import indexing, random

# fmt: off
# isort: off
from .functional import (
    abs, add, all, any, arccos, arcsin, arctan, arctan2, arctanh, argmax, argmin, ceil, clip, cos, cosh, cumsum, div,
    divide, equal, erf, exp, expm1, floor, floor_divide, greater, greater_equal, isfinite, isinf, isnan, less,
    less_equal, log, log10, log1p, log2, log_softmax, logaddexp, logical_and, logical_not, logical_or, logsumexp,
    lookup, max, maximum, mean, mean_square, min, minimum, mod, mul, multiply, neg, negative, norm, not_equal, pick,
    power, prod, reciprocal, relu, sigmoid, sign, sin, sinh, softmax, softplus, sqrt, square, squared_error, std, sub,
    subtract, sum, tan, tanh, var, where,
)
from .graph import Graph, Recording, TraceError, record
from .modes import detect_anomaly, enable_grad, is_tracing, no_grad, scoped
from .products import dot, einsum, linear, matmul, outer
from .random import seed
from .shapes import (
    broadcast_to, concatenate, diagonal, expand_dims, flip, hstack, moveaxis, ones, ones_like, pad, ravel, repeat,
    reshape, roll, split, squeeze, stack, swapaxes, take, take_along_axis, tile, trace, transpose, tril, triu, vstack,
    windows, zeros, zeros_like,
)
from .tensor import Tensor, as_tensor
from .transforms import custom_op, grad, gradcheck, hessian, jacobian, update, value_and_grad
# isort: on
# fmt: on

if TYPE_CHECKING:
    from .compiler import jit, scan, stages
    from .show import draw, explain

# Loaded on first use, so that importing the engine needs NumPy alone.
_LATER = {"jit": "compiler", "scan": "compiler", "stages": "compiler", "draw": "show", "explain": "show"}


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'minigrad' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_LATER[name]}", __name__), name)
    return globals()[name]
