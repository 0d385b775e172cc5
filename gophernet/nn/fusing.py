"""Running the update of an eager step as machine code, once it has been called often enough to repay compiling.

NumPy makes ten passes over each parameter for Adam, and machine code makes one. The bits are the same either way.
"""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg

# Rough microseconds: what compiling costs, and what it then saves at each step.
_TO_START, _TO_COMPILE_A_PARAMETER = 80_000, 10_000
_SAVED_ON_A_PARAMETER, _SAVED_ON_A_WEIGHT = 10, 0.002


class FusedUpdate:
    """Stands in for `update(scale, *gradients)`, where a parameter that is left alone has None for its gradient."""

    def __init__(self, update: Callable[..., None]) -> None:
        self.update = update
        self.fast: Any = None
        self.case: list[bool] = []  # which arguments were None; each such case needs code of its own
        self.calls_left: float = 0

    def __call__(self, scale: Any, *gradients: mg.Tensor | None) -> None:
        if mg.is_tracing():
            return self.update(scale, *gradients)
        case = [x is None for x in (scale, *gradients)]
        if case != self.case:
            self.case, self.calls_left = case, _calls_to_repay([x.size for x in gradients if x is not None])
        self.calls_left -= 1
        if self.calls_left < 0 and "raise" not in np.geterr().values():  # only NumPy reports an overflow
            try:
                self.fast = self.fast or mg.jit(self.update, exact=True)
                return self.fast(None if scale is None else np.float64(float(scale)), *gradients)
            except mg.TraceError:
                self.calls_left = math.inf
        return self.update(scale, *gradients)


_updates: weakref.WeakKeyDictionary[Any, FusedUpdate] = weakref.WeakKeyDictionary()


def fused_update(optimizer: Any) -> FusedUpdate:
    """It works through a twin with the same attributes, so that it does not keep the optimizer alive."""
    if (found := _updates.get(optimizer)) is None:
        twin = object.__new__(type(optimizer))
        twin.__dict__ = vars(optimizer)
        found = _updates[optimizer] = FusedUpdate(twin._apply_rules)
    return found


def _calls_to_repay(sizes: list[int]) -> float:
    saved = _SAVED_ON_A_PARAMETER * len(sizes) + _SAVED_ON_A_WEIGHT * sum(sizes)
    return (_TO_START + _TO_COMPILE_A_PARAMETER * len(sizes)) / saved if sizes else math.inf
