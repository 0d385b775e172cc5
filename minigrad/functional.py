"""NumPy's mathematical functions for tensors, composed from the primitives."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from . import primitives as p
from .modes import scoped
from .tensor import FUNCTIONS, NUMBERS, Axis, Tensor, apply, as_tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def offered(function: Function) -> Function:
    """Let NumPy's function of the same name, and the tensor method, call this one."""
    FUNCTIONS[function.__name__] = function
    return function


def composite(function: Function) -> Function:
    """Offer a function of several ops, which drawings show as one group."""

    @functools.wraps(function)
    def grouped(*args: Any, **kwargs: Any) -> Any:
        return scoped(function.__name__, function, *args, **kwargs)

    return offered(cast(Function, grouped))


def _register(function: Function, names: tuple[str, ...], doc: str) -> Function:
    function.__name__ = function.__qualname__ = names[0]
    function.__doc__ = doc
    FUNCTIONS.update(dict.fromkeys(names, function))
    return function


def _unary(op: p.Primitive, doc: str, *aliases: str) -> Callable[[Any], Tensor]:
    return _register(lambda x: apply(op, (as_tensor(x),)), (op.name, *aliases), doc)


def _binary(op: p.Primitive, doc: str, *names: str) -> Callable[[Any, Any], Tensor]:
    return _register(lambda x, y: apply(op, (x, y)), (*names, op.name), doc)


def _floats(x: Any) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


# Elementwise

add = _binary(p.add, "x + y")
sub = subtract = _binary(p.sub, "x − y", "subtract")
mul = multiply = _binary(p.mul, "x × y", "multiply")
div = divide = _binary(p.div, "x ÷ y", "divide")
mod = _binary(p.mod, "x % y", "remainder")
floor_divide = _binary(p.floor_divide, "x // y")
maximum = _binary(p.maximum, "The larger of each pair. A tie splits the gradient.")
minimum = _binary(p.minimum, "The smaller of each pair. A tie splits the gradient.")
arctan2 = _binary(p.arctan2, "The angle of the point whose y is the first argument and whose x is the second.")
less = _binary(p.less, "x < y")
less_equal = _binary(p.less_equal, "x ≤ y")
equal = _binary(p.equal, "x == y")
neg = negative = _unary(p.neg, "−x", "negative")
abs = _unary(p.absolute, "|x|, with gradient 0 at 0.", "absolute")
floor = _unary(p.floor, "The whole number at or below x. It has no gradient.")
exp = _unary(p.exp, "eˣ")
expm1 = _unary(p.expm1, "eˣ − 1, accurate near 0.")
log = _unary(p.log, "The natural logarithm.")
log1p = _unary(p.log1p, "log(1 + x), accurate near 0.")
sqrt = _unary(p.sqrt, "√x")
sin = _unary(p.sin, "The sine of x radians.")
cos = _unary(p.cos, "The cosine of x radians.")
tanh = _unary(p.tanh, "The hyperbolic tangent.")
erf = _unary(p.erf, "The error function.")
sigmoid = _unary(p.sigmoid, "1 / (1 + e⁻ˣ)")
softplus = _register(lambda x: apply(p.softplus, (_floats(x),)), ("softplus",), "log(1 + eˣ), without overflow.")
relu = _unary(p.relu, "max(x, 0), with gradient 0 at 0.")
for _op in p.bitwise_and, p.bitwise_or, p.bitwise_xor:
    _binary(_op, "", f"bitwise_{_op.name}")
_binary(p.right_shift, "")


def _formula(name: str, doc: str, function: Callable[..., Any]) -> Callable[..., Tensor]:
    def with_tensors(x: Any, *others: Any) -> Tensor:
        tensor_follows = others and isinstance(others[0], Tensor)
        return scoped(name, function, x if tensor_follows and type(x) in NUMBERS else as_tensor(x), *others)

    return _register(functools.update_wrapper(with_tensors, function, assigned=()), (name,), doc)


power = _formula("power", "xʸ", lambda x, y: x**y)
square = _formula("square", "x²", lambda x: x**2)
reciprocal = _formula("reciprocal", "1 / x", lambda x: 1 / x)
greater = _formula("greater", "x > y", lambda x, y: x > y)
greater_equal = _formula("greater_equal", "x ≥ y", lambda x, y: x >= y)
not_equal = _formula("not_equal", "x ≠ y", lambda x, y: x != y)
logical_not = _formula("logical_not", "not x", lambda x: x == 0)
logical_and = _formula("logical_and", "x and y", lambda x, y: (x != 0) & (y != 0))
logical_or = _formula("logical_or", "x or y", lambda x, y: (x != 0) | (y != 0))
isnan = _formula("isnan", "Is x a NaN?", lambda x: x != x)
isinf = _formula("isinf", "Is x infinite?", lambda x: abs(x) == math.inf)
isfinite = _formula("isfinite", "Is x neither NaN nor infinite?", lambda x: abs(x) < math.inf)
sign = _formula("sign", "−1, 0 or 1.", lambda x: where(x == x, (x > 0).astype(x.dtype) - (x < 0), x.detach()))
ceil = _formula("ceil", "The whole number at or above x.", lambda x: -floor(-x) if x.dtype.kind == "f" else +x)
log2 = _formula("log2", "The logarithm to base 2.", lambda x: log(x) / math.log(2))
log10 = _formula("log10", "The logarithm to base 10.", lambda x: log(x) / math.log(10))
tan = _formula("tan", "The tangent of x radians.", lambda x: sin(x) / cos(x))
arcsin = _formula("arcsin", "The inverse of sin.", lambda x: arctan2(x, sqrt((1.0 - x) * (1.0 + x))))
arccos = _formula("arccos", "The inverse of cos.", lambda x: arctan2(sqrt((1.0 - x) * (1.0 + x)), x))
arctan = _formula("arctan", "The inverse of tan.", lambda x: arctan2(x, 1))
sinh = _formula("sinh", "The hyperbolic sine.", lambda x: (expm1(x) - expm1(0.0 - x)) / 2)
cosh = _formula("cosh", "The hyperbolic cosine.", lambda x: (exp(x) + exp(0.0 - x)) / 2)
arctanh = _formula("arctanh", "The inverse of tanh.", lambda x: (log1p(x) - log1p(0.0 - x)) / 2)
FUNCTIONS.update(invert=lambda x: ~x, positive=lambda x: +x)


@offered
def where(condition: Any, x: Any, y: Any) -> Tensor:
    """`x` where the condition holds and `y` elsewhere. What is not selected adds exactly zero to every gradient."""
    return apply(p.where, (as_tensor(condition).astype(bool, copy=False), x, y))


@composite
def logaddexp(x: Any, y: Any) -> Tensor:
    """log(eˣ + eʸ), without overflow."""
    larger = less(y, x)
    high, low = _floats(where(larger, x, y)), _floats(where(larger, y, x))
    gap = where(low == -math.inf, -math.inf, where(isinf(high) & (low == high), 0, low - high))
    return where(high == -math.inf, -math.inf, high) + softplus(gap)


@composite
def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """Limit `x` to a range. On a bound, the gradient goes to `x`."""
    x = as_tensor(x)
    if min is not None:
        x = where(_or_nan(x < min, min), min, x)
    return x.copy() if max is None else where(_or_nan(x > max, max), max, x)


def _or_nan(beyond: Tensor, bound: Any) -> Tensor:
    """A bound that is NaN must show in the result."""
    return beyond if type(bound) in NUMBERS and bound == bound else beyond | isnan(bound)


# Reductions


@offered
def sum(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or over everything."""
    x = as_tensor(x)
    return apply(p.reduce_sum, (x,), {"axis": x._axes(axis), "keepdims": keepdims})


@offered
def max(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The largest value. Ties share the gradient equally."""
    x = as_tensor(x)
    return apply(p.reduce_max, (x,), {"axis": x._axes(axis), "keepdims": keepdims})


def _reverse_order(x: Tensor) -> Tensor:
    return -x if x.dtype.kind == "f" else ~x


@composite
def min(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The smallest value. Ties share the gradient equally."""
    return _reverse_order(max(_reverse_order(as_tensor(x)), axis, keepdims=keepdims))


@offered
def any(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Is any value true?"""
    return sum(as_tensor(x) != 0, axis, keepdims=keepdims) > 0


@offered
def all(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Is every value true?"""
    return ~any(as_tensor(x) == 0, axis, keepdims=keepdims)


def _count(x: Tensor, axis: Axis) -> int:
    return x.size if axis is None else math.prod([x.shape[i] for i in x._axes(axis)])


def _reduced_shape(x: Tensor, axis: Axis, keepdims: bool) -> list[int]:
    axes = x._axes(axis)
    return [1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes]


@composite
def mean(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The average over `axis`, or over everything."""
    x = as_tensor(x)
    return sum(x, axis, keepdims=keepdims) / _count(x, axis)


@composite
def var(x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance: the summed squared distance from the mean, over the count less `ddof`."""
    x = as_tensor(x)
    freedom = builtins.max(_count(x, axis) - ddof, 0)
    return sum((x - mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims) / freedom


def _root(x: Tensor, degree: float = 2) -> Tensor:
    """A root whose slope at zero is taken as zero, as for |x|."""
    return where(x == 0, 0, sqrt(x) if degree == 2 else x ** (1 / degree))


@composite
def std(x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation, with gradient 0 where all values are equal."""
    return _root(var(x, axis, ddof=ddof, keepdims=keepdims))


@composite
def norm(x: Any, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """The Euclidean or Frobenius norm, or a vector's `ord`-norm. Its gradient at zero is zero."""
    x = _floats(x)
    if ord is None or ord == "fro":
        return _root(sum(x**2, axis, keepdims=keepdims))
    if isinstance(ord, str) or ord <= 0 or len(x._axes(axis)) != 1:
        raise ValueError(f"norm with ord={ord!r} is for vectors and positive orders. Give one axis, or leave ord out.")
    if ord == math.inf:
        return (max if _count(x, axis) else sum)(abs(x), axis, keepdims=keepdims)
    return _root(sum(x**2 if ord == 2 else abs(x) ** ord, axis, keepdims=keepdims), ord)


@composite
def prod(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The product. It multiplies halves together and never divides, so zeros get the right derivatives."""
    x = as_tensor(x)
    axes, shape, count = x._axes(axis), _reduced_shape(x, axis, keepdims), _count(x, axis)
    x = x.astype(np.prod(np.ones(1, x.dtype)).dtype, copy=False)
    rows = x.transpose([*axes, *(i for i in range(x.ndim) if i not in axes)]).reshape(count, *shape)
    result = sum(rows[:0], 0) + 1
    while len(rows):
        half, odd = divmod(len(rows), 2)
        if odd:
            result = result * rows[-1]
        rows = rows[:half] * rows[half : 2 * half]
    return result


def _along_one_axis(op: p.Primitive, x: Tensor, axis: int | None) -> Tensor:
    if axis is None or not x.ndim:
        x, axis = x.reshape(x.size), axis or 0
    return apply(op, (x,), {"axis": x._axes(axis)[0]})


@offered
def cumsum(x: Any, axis: int | None = None) -> Tensor:
    """Running totals along `axis`, or along the flattened tensor."""
    return _along_one_axis(p.cumsum, as_tensor(x), axis)


@offered
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest value."""
    x = as_tensor(x)
    found = _along_one_axis(p.argmax, x, axis)
    return found.reshape(_reduced_shape(x, axis, True)) if keepdims else found


@offered
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest value."""
    return argmax(_reverse_order(as_tensor(x)), axis, keepdims=keepdims)


FUNCTIONS.update(amax=max, amin=min)

# For networks


def log_softmax(x: Any, axis: Axis = -1) -> Tensor:
    """log(softmax(x)), accurate for scores of any size."""
    x = _floats(x)
    return apply(p.log_softmax, (x,), {"axis": x._axes(axis)})


@composite
def softmax(x: Any, axis: Axis = -1) -> Tensor:
    """Scores turned into probabilities that sum to 1 along `axis`. A score of −∞ gets 0, even if all are −∞."""
    x = _floats(x)
    peak = max(x.detach(), axis, keepdims=True)
    odds = exp(x - maximum(peak, np.finfo(x.dtype).min))
    return odds / (sum(odds, axis, keepdims=True) + (peak == -math.inf))


@composite
def logsumexp(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """log Σ eˣ, without overflow."""
    x = _floats(x)
    peak = max(x.detach(), axis, keepdims=True)
    total = sum(exp(where(x == -math.inf, -math.inf, x - where(isfinite(peak), peak, 0))), axis, keepdims=True)
    return (log(total + (peak == -math.inf)) + peak).reshape(_reduced_shape(x, axis, keepdims))


@composite
def mean_square(x: Any, target: Any = None) -> Tensor:
    """mean((x − target)²), or mean(x²). The shapes must be equal, since broadcasting here is nearly always a slip."""
    if target is not None:
        x, target = _comparable("mean_square", x, target)
        x = x - target
    return mean(_floats(x) ** 2)


def squared_error(x: Any, target: Any, divisor: float = 1) -> Tensor:
    """Σ (x − target)² / divisor, as one op. The shapes must be equal."""
    return apply(p.squared_error, _comparable("squared_error", x, target), {"divisor": divisor})


def _comparable(name: str, x: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors of one shape, in the float dtype of `x`."""
    x, target = as_tensor(x), as_tensor(target)
    ours, theirs = x.node.value, target.node.value
    if ours.shape != theirs.shape:
        raise ValueError(f"{name} compares equal shapes, not {x.shape} and {target.shape}. Reshape one.")
    if ours.dtype is not theirs.dtype or ours.dtype.kind != "f":
        x = _floats(x)
        target = target.astype(x.dtype, copy=False)
    return x, target


def lookup(table: Any, index: Any) -> Tensor:
    """`table[index]` for labels or tokens: a negative one is an `IndexError` and does not count from the end."""
    return apply(p.gather, (as_tensor(table), _integers(index)), {"wrap": False})


def pick(scores: Any, labels: Any) -> Tensor:
    """`scores[i, labels[i]]` for each row i. A label that is negative or too large is an `IndexError`."""
    scores, labels = as_tensor(scores), _integers(labels)
    if scores.ndim != 2 or labels.shape != scores.shape[:1]:
        raise ValueError(f"pick needs a matrix and one label for each row, not {scores.shape} and {labels.shape}.")
    return apply(p.gather, (scores, np.arange(len(scores)), labels), {"wrap": False})


def _integers(index: Any) -> Tensor:
    index = as_tensor(index)
    if index.dtype.kind not in "iu":
        raise IndexError(f"Labels and indices must be integers, not {index.dtype}. Convert them with .astype(int).")
    return index
