"""Saying why a run failed."""

import numpy as np

from .history import History
from .samples import Samples

_LARGE = 100  # data beyond this has probably not been scaled


class DivergenceError(ValueError):
    """Training made a NaN or an infinity. The model is back at its last good epoch, and `history` ends there."""

    history: History | None = None


def divergence(history: History, samples: Samples, rate: float, at_first_step: bool) -> DivergenceError:
    """The error for a loss or weight that is no longer finite, with its likeliest cause."""
    hunt = "run under `with mg.detect_anomaly():` to find the op that makes the first NaN"
    cause = samples.flaw()
    if cause is None and at_first_step:
        cause = f"The loss was not finite before any update, so the rate is not to blame: {hunt}."
    if cause is None:
        cause = f"The learning rate, {rate:g}, is probably too high: try {rate / 10:g}."
        for name, values in ("inputs", samples.x), ("targets", samples.y):
            if values.dtype.kind == "f" and (reach := max(-values.min(initial=0), values.max(initial=0))) > _LARGE:
                cause = f"The {name} reach {reach:.3g}: scale them to about ±1, or try a rate below {rate:g}."
                break
    error = DivergenceError(f"Training diverged in epoch {history.epochs + 1}. {cause}")
    error.history = history
    return error


def all_finite(arrays: list[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays)
