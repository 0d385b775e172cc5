"""Deciding whether `loop` and `vmap` may run their function's Python once, rather than for every row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..hooks.anomalies import AnomalyFinder
from ..hooks.modes import current, is_tracing
from ..hooks.observer import TraceError


def traced_or_plain(reached: list[Any], traced: Callable[[], Any], plain: Callable[[], Any]) -> Any:
    """Both give the same result, unless what is `reached` (the function and its arguments) does more than compute."""
    if is_tracing():  # whoever is tracing has already answered for it
        return traced()
    from ..purity import Survey

    survey = Survey(*reached)
    if survey.unseen or survey.effects or isinstance(current.mode.observer, AnomalyFinder):
        return plain()
    refused = False
    try:
        results = traced()
    except TraceError:
        refused = True
    if survey.may_write and (changed := survey.changes()):
        raise TraceError(
            f"The function changes {changed[0]}, but loop and vmap run its Python only once. Return what you want to "
            "keep, and draw random numbers from mg.random."
        )
    return plain() if refused else results
