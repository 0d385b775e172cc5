"""Finding the rows that must stay on one side of a split: duplicates, and the rows of one group."""

import re
from collections.abc import Iterable

import numpy as np

from .infer.column_kinds import DATE, MOST_ONE_HOT, NUMBER, VALUES, WORDS, column_called
from .infer.roles import Roles
from .read.cells import IDENTIFIER, category_key, find_names, is_number
from .read.columns import Column, TextColumn
from .read.table import Table

_BY_CHANCE = 0.05  # equal rows are duplicates only if independent columns would give fewer matches than this
_MIN_GROUPS = 10
_GROUP_NAME = rf"{IDENTIFIER}|(?i:subject|patient|participant|person|user|customer|speaker|.*#)"


def has_many_texts(column: Column) -> bool:
    """Whether a column has too many different texts to sort."""
    texts = column.spellings if isinstance(column, TextColumn) else []
    return len(texts) > 10_000 and not any(map(is_number, texts[:99]))


def cell_values(column: Column) -> np.ndarray:
    """A number for each cell, equal for equal cells."""
    if has_many_texts(column):
        return column.spelled[1]
    if column.non_numeric.any() or column.compares_exactly:
        return column.categories[1]
    return np.nan_to_num(column.numbers, nan=np.inf)


def row_hashes(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each row of these matrices, taken side by side."""
    hashes, random = np.zeros(1, np.uint64), np.random.default_rng(0)
    for block in blocks:
        factors, parts = random.integers(2**63, size=block.shape[1], dtype=np.uint64) * 2 + 1, []
        for part in np.array_split(block, 1 + block.size // 100_000):
            bits = np.add(part, 0.0, dtype=np.float64).view(np.uint64)  # adding turns -0 into 0
            bits = (bits ^ (bits >> 32)) * factors
            parts.append((bits ^ (bits >> 29)) @ factors)
        hashes = hashes + np.concatenate(parts)
    return hashes


def _unlikely_by_chance(table: Table, roles: Roles, distinct: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Marks the `rows` that are unlikely to occur twice by chance, given the table's `distinct` rows."""
    expected = np.full(len(rows), 0.0 if roles.image_shape else float(len(distinct)))
    for index, kind in roles.inputs.items():
        if (expected < _BY_CHANCE).all():
            break
        values = cell_values(table.columns[index])
        ordered, sought = np.sort(values[distinct]), values[rows]
        counts = ordered.searchsorted(sought, "right") - ordered.searchsorted(sought)
        # A text or a measurement may never recur, so its frequency is estimated without the row itself.
        is_continuous = kind in (NUMBER, WORDS) and np.count_nonzero(ordered[1:] != ordered[:-1]) >= MOST_ONE_HOT
        expected *= (counts - is_continuous) / len(distinct)
    return expected < _BY_CHANCE


def copies_among(x: np.ndarray, x_train: np.ndarray, table: Table, roles: Roles, train: np.ndarray) -> np.ndarray:
    """Marks the encoded rows `x` that are copies of one of the rows `train`, which are encoded as `x_train`."""
    sought = row_hashes([x])
    known, first = np.unique(row_hashes([x_train]), return_index=True)
    at = known.searchsorted(sought).clip(max=len(known) - 1)
    found = known[at] == sought
    found[found] = _unlikely_by_chance(table, roles, train[first], train[first[at[found]]])
    return found


def group_rows(table: Table, roles: Roles, column: str | None) -> np.ndarray | None:
    """A group id for each row, joining duplicates, bursts and rows that agree in `column`. None if none are."""
    inputs, groups = list(roles.inputs), np.arange(len(table))
    columns = (cell_values(table.columns[index])[:, None] for index in inputs)
    hashes = row_hashes([table.block(inputs)] if roles.one_scale else columns)
    if (np.diff(np.sort(hashes)) == 0).any():
        _, distinct, inverse, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
        copied = counts > 1
        copied[copied] = _unlikely_by_chance(table, roles, distinct, distinct[copied])
        groups = np.where(copied[inverse], distinct[inverse], groups)
    codes = table.bursts if column is None else table.columns[column_called(table, column, "group")].categories[1]
    if codes is not None:
        groups = _connected(groups, np.where(codes < 0, len(table) + groups, codes))  # a gap joins no group
    return groups if column is not None or (groups != np.arange(len(table))).any() else None


def _connected(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    links = groups, codes
    while True:  # connected components: a row with a duplicate in another group merges the two groups
        before = groups
        for link in links:
            lowest = np.full(2 * len(groups), len(groups))
            np.minimum.at(lowest, link, groups)
            groups = lowest[link]
        if np.array_equal(groups := groups[groups], before):
            return groups


def in_known_group(table: Table, test: Table, column: str | None) -> np.ndarray:
    """Marks the rows of `test` whose group also occurs in `table`."""
    index = column_called(table, column, "group") if column else None
    if index is None or (at := find_names([table.names[index]], test.names)[0]) is None:
        return np.zeros(len(test), dtype=bool)
    known, (names, codes) = set(map(category_key, table.columns[index].categories[0])), test.columns[at].categories
    return np.array([*(category_key(name) in known for name in names), False])[codes]


def other_tests(table: Table, roles: Roles) -> dict[str, str]:
    """Columns for extra tests, if any: a repeating identifier under "group", and dates under "latest"."""
    dates = [table.names[index] for index, kind in roles.inputs.items() if kind == DATE]
    found = {"latest": dates[0]} if dates else {}
    if roles.one_scale:
        return found
    named = [index for index, name in enumerate(table.names) if re.fullmatch(_GROUP_NAME, name)]
    for index in [*named, *roles.inputs]:
        if index == roles.target or roles.inputs.get(index) == DATE:
            continue
        values = cell_values(table.columns[index])
        runs = 1 + np.count_nonzero(values[1:] != values[:-1])
        is_label = index in named or roles.inputs[index] == VALUES
        if (is_label or 2 * runs <= len(table)) and (values == values.round()).all():
            count = len(np.unique(values))
            if _MIN_GROUPS <= count <= len(table) / 2 and (is_label or runs == count):
                return {"group": table.names[index]} | found
    return found
