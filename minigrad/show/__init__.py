"""Drawings and formulas, both read from the graph that the engine itself built."""

from .drawing import draw
from .formulas import Equation, Explanation, explain
from .notation import printable

__all__ = ["Equation", "Explanation", "draw", "explain", "printable"]
