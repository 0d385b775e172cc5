"""The elementwise primitives in ONNX operators. The operands of each rule share one dtype."""

import math
from collections.abc import Callable

import numpy as np

from .protobuf import BOOL, INT64, Value, Writer

Rule = Callable[..., Value]


def working_type(dtype: np.dtype) -> np.dtype:
    """The dtype to compute in. Runtimes have few kernels for the small types; casting back wraps as NumPy does."""
    if dtype.kind == "f":
        return np.promote_types(dtype, np.float32)
    return dtype if dtype == np.uint64 else INT64


def _operator(kind: str) -> Rule:
    return lambda w, *operands: getattr(w, kind)(*operands)


def _on_bits(kind: str) -> Rule:
    """For an op that gives the same bits signed or unsigned."""
    return lambda w, *operands: getattr(w, kind)(*[w.cast(x, INT64) if x.dtype.kind == "u" else x for x in operands])


def _single(w: Writer, kind: str, x: Value) -> Value:
    """For an operator that ONNX Runtime has in float32 only."""
    return w.cast(getattr(w, kind)(w.cast(x, np.float32)), x.dtype)


def _mod(w: Writer, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return w.Mod(x, y)
    rest = w.Mod(x, y, fmod=1)  # has the sign of x, where NumPy's has that of y
    return w.Where(w.Less(w.Mul(w.Sign(rest), w.Sign(y)), 0), w.Add(rest, y), rest)


def _floor_divide(w: Writer, x: Value, y: Value) -> Value:
    quotient = w.Div(x if x.dtype.kind == "u" else w.Sub(x, _mod(w, x, y)), y)
    return w.Where(w.Equal(y, 0), w.Div(x, y), w.Round(quotient)) if x.dtype.kind == "f" else quotient


def _log1p(w: Writer, x: Value) -> Value:
    total = w.Add(x, 1)
    corrected = w.Mul(w.Log(total), w.Div(x, w.Sub(total, 1)))  # the ratio undoes the rounding of 1 + x
    return w.Where(w.Or(w.Equal(total, 1), w.Equal(total, math.inf)), x, corrected)


def _arctan2(w: Writer, y: Value, x: Value) -> Value:
    def has_minus(value: Value) -> Value:
        return w.Less(w.Add(value, w.Reciprocal(value)), 0)  # true of −0 as well

    angle = _single(w, "Atan", w.Where(w.Equal(w.Abs(y), 0), y, w.Div(y, x)))
    return w.Where(has_minus(x), w.Where(has_minus(y), w.Sub(angle, math.pi), w.Add(angle, math.pi)), angle)


def _right_shift(w: Writer, x: Value, y: Value) -> Value:
    if x.dtype.kind == "u":
        return w.BitShift(x, y, direction="RIGHT")
    sign = w.Where(w.Less(x, 0), -1, 0)  # ONNX shifts only unsigned numbers
    shifted = _right_shift(w, w.cast(w.BitwiseXor(x, sign), np.uint64), w.cast(y, np.uint64))
    return w.BitwiseXor(w.cast(shifted, INT64), sign)


RULES: dict[str, Rule] = {
    **{name: _on_bits(name.title()) for name in ("add", "sub", "mul", "neg", "pow", "equal")},
    **{name: _on_bits(f"Bitwise{name.title()}") for name in ("and", "or", "xor")},
    **{name: _operator(name.title()) for name in ("div", "exp", "log", "sqrt", "sin", "cos", "tanh", "sigmoid")},
    "abs": _operator("Abs"),
    "less": _operator("Less"),
    "less_equal": _operator("LessOrEqual"),
    "maximum": _operator("Max"),
    "minimum": _operator("Min"),
    "where": lambda w, condition, x, y: _on_bits("Where")(w, w.cast(condition, BOOL), x, y),
    "floor": lambda w, x: w.Floor(x) if x.dtype.kind == "f" else x,
    "erf": lambda w, x: _single(w, "Erf", x),
    "expm1": lambda w, x: w.Mul(w.Tanh(w.Mul(x, 0.5)), w.Add(w.Exp(x), 1)),  # no digits cancel near 0
    "log1p": _log1p,
    "arctan2": _arctan2,
    "mod": _mod,
    "floor_divide": _floor_divide,
    "right_shift": _right_shift,
}
