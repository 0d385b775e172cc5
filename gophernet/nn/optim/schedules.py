"""Schedules: the share of the optimizer's rate to use at each step of `fit`. For your own loop, see schedulers.py.

A schedule is any function `schedule(step, total, per_epoch)`. It gets an array of step numbers that count from 0, the
number of steps in the whole run and the number in one epoch, and returns one factor for each step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..checks import number, whole

Schedule = Callable[[np.ndarray, int, int], Any]


def _glide(start: float, end: float, progress: np.ndarray) -> np.ndarray:
    """Half a cosine wave from `start` to `end`, as `progress` goes from 0 to 1."""
    return (start + end) / 2 + (start - end) / 2 * np.cos(math.pi * progress)


@dataclass(frozen=True)
class CosineSchedule:
    """Falls along half a cosine wave from the full rate to the share `final` of it."""

    final: float = 0.0

    def __post_init__(self) -> None:
        number("final", self.final)

    def __call__(self, step: np.ndarray, total: int, per_epoch: int) -> np.ndarray:
        return _glide(1, self.final, step / total)


@dataclass(frozen=True)
class StepSchedule:
    """Multiplies the rate by `gamma` every `step_size` epochs, or else after each third of the run."""

    step_size: int | None = None
    gamma: float = 0.1

    def __post_init__(self) -> None:
        number("gamma", self.gamma)
        if self.step_size is not None:
            whole("step_size", self.step_size)

    def __call__(self, step: np.ndarray, total: int, per_epoch: int) -> np.ndarray:
        drops = 3 * step // total if self.step_size is None else step // (self.step_size * per_epoch)
        return float(self.gamma) ** drops


@dataclass(frozen=True)
class OneCycleSchedule:
    """Rises from rate / `div_factor` to the full rate over the share `pct_start` of the run, then falls to nearly 0.

    It ends at the first rate over `final_div_factor`. The momentum is left alone.
    """

    pct_start: float = 0.3
    div_factor: float = 25.0
    final_div_factor: float = 1e4

    def __post_init__(self) -> None:
        number("pct_start", self.pct_start, 0, 1)
        number("div_factor", self.div_factor, 1)
        number("final_div_factor", self.final_div_factor, 1)

    def __call__(self, step: np.ndarray, total: int, per_epoch: int) -> np.ndarray:
        peak, first = max(self.pct_start * total - 1, 0), 1 / self.div_factor
        rising = _glide(first, 1, step / (peak or 1))
        falling = _glide(1, first / self.final_div_factor, (step - peak) / (total - 1 - peak or 1))
        return np.where(step < peak, rising, falling)


SCHEDULES: dict[str, Schedule | None] = {
    "constant": None,
    "cosine": CosineSchedule(),
    "step": StepSchedule(),
    "one-cycle": OneCycleSchedule(),
}
"""The schedules that `fit` knows by name."""
