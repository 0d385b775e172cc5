"""Finding a column that gives the target away by itself."""

import numpy as np

from gophernet.data.read.table import Table

from .column_kinds import CATEGORY, NUMBER, VALUES
from .roles import Roles

_FEWEST_ROWS, _MOST_ROWS = 30, 5_000
_MISSED = 0.02  # of the disagreement between two rows that are picked at random


def giveaways(table: Table, roles: Roles, train: np.ndarray, y: np.ndarray) -> list[str]:
    """The input columns in which rows that are alike have nearly always the same target, `y` by row."""
    if len(train) < _FEWEST_ROWS or len(roles.inputs) < 2 or roles.one_scale:
        return []
    rows = np.random.default_rng(0).permutation(train)[:_MOST_ROWS]

    def differences(order: np.ndarray) -> np.ndarray:
        steps = np.diff(y[rows][order])
        return steps != 0 if roles.labels else steps**2

    chance, names = differences(np.arange(len(rows))).mean(), []
    for index, kind in roles.inputs.items():
        if kind in (NUMBER, CATEGORY, VALUES):
            values = (table.columns[index].numbers if kind == NUMBER else table.columns[index].categories[1])[rows]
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
