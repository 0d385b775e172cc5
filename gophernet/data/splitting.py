"""Choosing the rows to hold out."""

import numpy as np

import minigrad as mg
from gophernet.wording import option, quote

from .infer.column_kinds import DATE, column_called, treatment_of
from .infer.dates import read_dates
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
    order = _in_order(targets)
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


def hold_out_latest(
    table: Table, y: np.ndarray, column: str, dates: str | None, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """As `hold_out`, but the test rows are the latest by a column of dates or numbers, or by "row", their order."""
    if column == "row" and column not in table.names:
        times = np.arange(len(table), dtype=np.float64)
    else:
        index = column_called(table, column, "latest")
        is_date = treatment_of(table, index) == DATE
        times = read_dates(table, index, dates or "") if is_date else table.numbers(index, "Name a column of dates.")
    rows = np.flatnonzero(~np.isnan(y))
    ordered = np.sort(times[rows][~np.isnan(times[rows])])
    later = ordered[ordered > ordered[:1].sum()]  # rows of one moment stay together, and the first moment trains
    if not share or not len(later):
        raise ValueError(
            f"{table.source} has no later rows to test on by {quote(column)}. Leave out {option('latest')}."
        )
    is_held = times[rows] >= later[-min(max(round(share * len(rows)), 1), len(later))]
    return rows[~is_held], rows[is_held]


def fold_rows(y: np.ndarray, folds: int) -> list[np.ndarray]:
    """The indices of `y` in so many parts, each with its share of every class or of the target's range."""
    order = _in_order(y)
    return [np.sort(order[fold::folds]) for fold in range(folds)]


def _in_order(targets: np.ndarray) -> np.ndarray:
    """The rows by their target, with equal ones shuffled."""
    return np.lexsort((mg.random.splitmix64(len(targets)), targets))
