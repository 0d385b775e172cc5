"""Formulas with their numbers put in, in as many digits as it takes for them to add up as printed."""

import math
import re
from decimal import ROUND_HALF_UP, Context
from fractions import Fraction
from typing import Any

import minigrad as mg

_SYMBOL = re.compile(r"∂E/∂\w+|rate|(?<![a-z])[a-zδ][₀-₉]*(?![a-z])")  # one letter, unlike a function's name
_DIGITS = range(4, 18)  # 17 tell any two floats apart
_PYTHON = str.maketrans({"−": "-", "·": "*", "²": "**2", "½": "half *", "≤": "<="})
_NAMES = {
    "σ": lambda z: mg.sigmoid(mg.Tensor(float(z))).item(),
    "tanh": math.tanh,
    "relu": lambda z: max(z, 0),
    "where": lambda condition, a, b: a if condition else b,
    "half": Fraction(1, 2),
}


def equation(left: str, formula: str, values: dict[str, float]) -> dict[str, Any]:
    """`values` has every name in it, and `left` too.

    The result is what a reader gets from the printed numbers. Where floating-point rounding keeps that from being the
    engine's value, as in 0.5 − 0.6 + 0.1, `rounding` gives the engine's.
    """
    uses = _SYMBOL.findall(formula)
    # The formula comes from the engine, never from a request.
    code = compile(_SYMBOL.sub(lambda name: f"given['{name[0]}']", formula).translate(_PYTHON), left, "eval")

    def worked_out(texts: dict[str, str]) -> float:
        return float(eval(code, _NAMES | {"given": {name: Fraction(text) for name, text in texts.items()}}))

    texts = {name: _written(values[name], _DIGITS[-1]) for name in uses}
    exact = worked_out(texts)
    result = _written(exact)
    for name in list(texts):
        tries = (texts | {name: _written(values[name], digits)} for digits in _DIGITS)
        texts = next(each for each in tries if _written(worked_out(each)) == result)

    def number(name: re.Match[str]) -> str:
        text = texts[name[0]]
        follows_a_sign = formula[: name.start()].rstrip().endswith(("+", "−", "·"))
        is_squared = formula[name.end() :].startswith("²")
        return f"({text})" if (is_squared and "-" in text) or (follows_a_sign and text[0] == "-") else text

    return {
        "left": left,
        "formula": formula,
        "uses": uses,
        "numbers": _SYMBOL.sub(number, formula).replace("-", "−"),
        "result": result.replace("-", "−"),
        "value": values[left],
        "rounding": None if math.isclose(exact, values[left], rel_tol=1e-4) else values[left],
    }


def _written(value: float, digits: int = _DIGITS[0]) -> str:
    """Rounded as by hand, with a half going up. The whole part stays, and a saturated unit's value never becomes ±1."""
    plain = value == 0 or 1e-4 <= abs(value) < 1e9
    digits = max(digits, len(f"{abs(value):.0f}")) if plain else digits
    rounded = Context(digits, ROUND_HALF_UP).create_decimal(repr(value + 0.0)).normalize()
    return _written(value, digits + 1) if abs(value) < abs(rounded) == 1 else format(rounded, "f" if plain else "e")
