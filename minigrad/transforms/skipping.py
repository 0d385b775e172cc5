"""Deciding whether `loop` and `vmap` may run their function's Python once, rather than for every row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..hooks.modes import is_tracing
from ..hooks.observer import TraceError


def traced_or_plain(reached: list[Any], traced: Callable[[], Any], plain: Callable[[], Any]) -> Any:
    """Either way gives the same result. Tracing is taken only where it is known to be safe."""
    if is_tracing():  # whoever is tracing answers for the function
        return traced()
    try:
        return traced()
    except TraceError:
        return plain()
