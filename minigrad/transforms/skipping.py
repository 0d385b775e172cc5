"""Deciding whether `loop` and `vmap` may run their function's Python once, rather than for every row."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..hooks.anomalies import AnomalyFinder
from ..hooks.modes import current, is_tracing
from ..hooks.observer import TraceError
from ..purity import MaybeImpure, PurityCheck
from .bodies import trace_body


def traced_or_plain(roots: list[Any], traced: Callable[[], Any], plain: Callable[[], Any], pure: bool = False) -> Any:
    """Both give the same result, unless `roots` (the function and its arguments) have side effects.

    Unless they are known to be `pure`, the trace is monitored, and abandoned just before any side effect.
    """
    if is_tracing():  # the enclosing trace has already checked for side effects
        return traced()
    if isinstance(current.mode.observer, AnomalyFinder):
        return plain()
    if pure:
        with suppress(TraceError):  # it may still read a value
            return traced()
        return plain()
    check = PurityCheck(*roots, strict=True)
    check.until = trace_body.__code__  # stop monitoring after the trace, so that the rows run at full speed
    try:
        results = check.run(traced)
    except (MaybeImpure, TraceError):
        results = None
    if check.ran_user_code and (changed := check.reach.changes()):
        raise TraceError(
            f"The function changes {changed[0]} in place, but loop and vmap run its Python only once. Return what you "
            "want to keep."
        )
    return plain() if results is None else results
