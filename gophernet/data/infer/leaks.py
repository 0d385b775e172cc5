"""Detecting target leakage: a column that predicts the target almost perfectly by itself."""

import numpy as np

from gophernet.data.read.cells import is_missing
from gophernet.data.read.columns import Column
from gophernet.data.read.table import Table
from gophernet.wording import listing, option

from .column_kinds import CATEGORY, NUMBER, VALUES
from .roles import Roles

_MIN_ROWS, _MAX_ROWS = 30, 5_000
_MAX_ERROR = 0.02  # a leak's error rate, as a fraction of the error between two random rows


def leak_warnings(table: Table, roles: Roles, train: np.ndarray, y: np.ndarray) -> list[str]:
    """A warning if rows that are neighbours in one input column nearly always have the same target `y`."""
    if len(train) < _MIN_ROWS or len(roles.inputs) < 2 or roles.one_scale:
        return []
    rows = np.random.default_rng(0).permutation(train)[:_MAX_ROWS]
    _, codes, counts = np.unique(y[rows], return_inverse=True, return_counts=True)
    if roles.labels:  # a class of one row agrees with no other
        rows, targets = rows[counts[codes] > 1], y[rows][counts[codes] > 1]
    else:  # ranks, so that one outlier cannot dominate the variance
        targets = (np.cumsum(counts) - counts / 2)[codes]
    if len(rows) < _MIN_ROWS:
        return []

    def differences(order: np.ndarray) -> np.ndarray:
        steps = np.diff(targets[order])
        return steps != 0 if roles.labels else steps**2

    chance, names = differences(np.arange(len(rows))).mean(), []
    for index, kind in roles.inputs.items():
        values = _sort_keys(table.columns[index], kind, rows)
        order = np.argsort(values, kind="stable")
        steps = differences(order)
        if kind != NUMBER:
            steps = steps[np.diff(values[order]) == 0]
        # Sorted by a number, even a perfect predictor changes class once at each class boundary.
        boundaries = len(roles.labels) - 1 if kind == NUMBER and roles.labels else 0
        expected = chance * len(steps)
        has_evidence = 2 * len(steps) > len(rows) and (expected >= 10 or not roles.labels)
        if has_evidence and steps.sum() - boundaries < _MAX_ERROR * expected:
            names.append(table.names[index])
    if not names:
        return []
    leak = f"{listing(names)} {'each ' if len(names) > 1 else ''}gives the target away by itself"
    return [f"Warning: {leak}. If it is not known beforehand, train with {option('ignore', names[0])}"]


def _sort_keys(column: Column, kind: str, rows: np.ndarray) -> np.ndarray:
    """The values to sort rows by. For dates and text, only whether the cell is missing."""
    if kind in (NUMBER, CATEGORY, VALUES):
        return (column.numbers if kind == NUMBER else column.categories[1])[rows]
    texts, codes = column.spelled
    return np.array([is_missing(texts[code]) for code in codes[rows]], dtype=int)
