"""Finding a column that gives the target away by itself."""

import numpy as np

from gophernet.data.read.cells import is_missing
from gophernet.data.read.table import Column, Table

from .column_kinds import CATEGORY, NUMBER, VALUES
from .roles import Roles

_FEWEST_ROWS, _MOST_ROWS = 30, 5_000
_MISSED = 0.02  # of the disagreement between two rows that are picked at random


def giveaways(table: Table, roles: Roles, train: np.ndarray, y: np.ndarray) -> list[str]:
    """The input columns in which rows that are alike have nearly always the same target, `y` by row."""
    if len(train) < _FEWEST_ROWS or len(roles.inputs) < 2 or roles.one_scale:
        return []
    rows = np.random.default_rng(0).permutation(train)[:_MOST_ROWS]
    _, codes, counts = np.unique(y[rows], return_inverse=True, return_counts=True)
    if roles.labels:  # a class of one row agrees with no other
        rows, targets = rows[counts[codes] > 1], y[rows][counts[codes] > 1]
    else:  # by rank, or one huge value would be all that there is to explain
        targets = (np.cumsum(counts) - counts / 2)[codes]
    if len(rows) < _FEWEST_ROWS:
        return []

    def differences(order: np.ndarray) -> np.ndarray:
        steps = np.diff(targets[order])
        return steps != 0 if roles.labels else steps**2

    chance, names = differences(np.arange(len(rows))).mean(), []
    for index, kind in roles.inputs.items():
        values = _compared(table.columns[index], kind, rows)
        order = np.argsort(values, kind="stable")
        steps = differences(order)
        if kind != NUMBER:
            steps = steps[np.diff(values[order]) == 0]
        # Along a number, the class must change at each border between two.
        borders = len(roles.labels) - 1 if kind == NUMBER and roles.labels else 0
        expected = chance * len(steps)
        is_telling = 2 * len(steps) > len(rows) and (expected >= 10 or not roles.labels)
        if is_telling and steps.sum() - borders < _MISSED * expected:
            names.append(table.names[index])
    return names


def _compared(column: Column, kind: str, rows: np.ndarray) -> np.ndarray:
    """What makes rows alike. Dates and text give a target away by being filled in at all."""
    if kind in (NUMBER, CATEGORY, VALUES):
        return (column.numbers if kind == NUMBER else column.categories[1])[rows]
    texts, codes = column.spelled
    return np.array([is_missing(texts[code]) for code in codes[rows]], dtype=int)
