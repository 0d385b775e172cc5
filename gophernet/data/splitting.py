"""Choosing the rows to hold out."""

import numpy as np

import minigrad as mg

from .read.table import Table

_FEWEST_TO_SPLIT = 25  # below this, every row is needed to learn from, and a score on the rest would be noise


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


def hold_out(
    table: Table, y: np.ndarray, classes: bool, one_hot: list[int], share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Of the rows with a target `y`, those to train on and the `share` to test on."""
    rows = np.flatnonzero(~np.isnan(y))
    if not share or len(rows) < _FEWEST_TO_SPLIT:
        return rows, rows[:0]
    kept, held = (rows[part] for part in split(y[rows].astype(np.int64) if classes else y[rows], share))
    # A category that occurred only in held-out rows would be unknown to the model, though it is in the user's file.
    returning = np.zeros(len(held), dtype=bool)
    for index in one_hot:
        codes = table.columns[index].categories[1]
        found, first = np.unique(codes[held], return_index=True)
        returning[first[(found >= 0) & ~np.isin(found, codes[kept])]] = True
    return np.sort(np.append(kept, held[returning])), held[~returning]
