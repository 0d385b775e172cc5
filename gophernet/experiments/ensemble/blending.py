"""How much each team counts, learned from outputs for rows that its members never trained on."""

import numpy as np

from .folds import Folds

_DOUBT = 8.0  # the pull toward equal shares, as the precision of a normal prior: few rows cannot tell teams apart
_MOST_STEPS = 30


def blend(rows: Folds, answers: list[np.ndarray]) -> np.ndarray:
    """The factors, none negative, with which the answers' departures from the trivial one predict best together.

    They need not sum to 1. A smaller sum tempers answers that are too sure, which is what calibrates them.
    """
    departures = np.stack(answers).astype(np.float64) - rows.trivial
    flat = departures.reshape(len(departures), -1)
    speaks = np.ptp(departures, axis=1).any(axis=1)  # the trivial answer itself needs no share
    usual = speaks / max(speaks.sum(), 1)
    found, weights = usual.copy(), rows.weights[:, None].astype(np.float64)
    for _ in range(_MOST_STEPS):  # Newton's method
        outputs = rows.trivial + (found @ flat).reshape(departures.shape[1:])
        if rows.classes:
            chances = np.exp(outputs - outputs.max(axis=1, keepdims=True))
            chances /= chances.sum(axis=1, keepdims=True)
            errors, means = weights * (chances - rows.truth), (departures * chances).sum(axis=2)
            curvature = (flat * (weights * chances).ravel()) @ flat.T - (means * weights.T) @ means.T
        else:
            precision = weights / (np.mean(weights * (outputs - rows.y) ** 2) + 1e-12)
            errors, curvature = precision * (outputs - rows.y), (departures * precision).reshape(flat.shape) @ flat.T
        slope, curvature = flat @ errors.ravel() + _DOUBT * (found - usual), curvature + _DOUBT * np.eye(len(flat))
        free = (found > 0) | (slope < 0)
        step = np.zeros_like(found)
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
        found = (found - step / max(1, 4 * np.abs(step).max())).clip(0)
        if np.abs(step).max() < 1e-3:
            break
    return found
