"""Choosing the rows to hold out."""

import numpy as np

import minigrad as mg


def split(y: np.ndarray, share: float = 0.2) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of the rows to keep and of the `share` to hold out.

    The choice follows from the targets alone, so every run on the same data gets the same split. Integer labels keep
    their proportions, and every class keeps a row. Float targets are sampled evenly across their range.
    """
    if not 0 <= share < 1:
        raise ValueError(f"The share to hold out must be at least 0 and less than 1, not {share}.")
    if not len(y):
        return np.arange(0), np.arange(0)
    targets = np.asarray(y).reshape(len(y), -1)[:, 0]
    order = np.lexsort((mg.random.splitmix64(len(targets)), targets))
    taken = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    starts = np.zeros(1, dtype=np.intp)
    if targets.dtype.kind != "f":
        starts = np.unique(targets[order], return_index=True)[1]
    taken[starts[np.logical_and.reduceat(taken, starts)]] = False
    return np.sort(order[~taken]), np.sort(order[taken])
