"""Finding rows of totals, by their label and position or by their figures."""

import re

import numpy as np

from .cells import is_number
from .columns import Column, TextColumn
from .table import Table

_TOTALS = frozenset({"total", "totals", "grand total", "subtotal"})
_SUMMARIES = frozenset({"sum", "average", "mean"})  # these could be categories too
FOOTER_LABELS = _TOTALS | _SUMMARIES | {"avg", "median", "min", "minimum", "max", "maximum", "count", "std", "stdev"}
_WORDS = ("total", "sum", "average", "mean", "result", "gesamt", "ergebnis")
_LABEL = re.compile(rf"(?i)(.{{0,60}}\s)?(sub-?)?({'|'.join(_WORDS)})(s|me)?:?|(sub-?)?totals?\W.{{0,60}}")
_JUDGED_COLUMNS = 60
_ROUNDING = 0.005  # a saved sheet holds its figures as they were shown


def footer_rows(table: Table, statistics: bool) -> list[int]:
    """The last rows, if their first cell labels them as totals or, with `statistics`, as statistics below a total."""
    texts, codes = table.columns[0].spelled
    names = [text.lower().rstrip(":") for text in texts]
    labelled = np.flatnonzero(np.array([name in FOOTER_LABELS for name in names])[codes[1:]]) + 1
    footer: list[int] = []
    totals: list[str] = []
    for row in labelled.tolist():
        label = names[codes[row]]
        if footer and footer[-1] != row - 1:
            footer = []
        if label in totals or (totals and not footer):  # a total that repeats, or has data below it, is no footer
            return []
        is_summary = label in _SUMMARIES and is_number(texts[codes[row - len(footer) - 1]])
        if label in _TOTALS or is_summary or (statistics and totals):
            footer.append(row)
        totals += [label] if label in _TOTALS else []
    return footer if len(codes) - 1 in footer else []


def total_rows(table: Table) -> list[int]:
    """The rows, such as "East Total", whose figures match their label, and a last row of sums without a label."""
    columns = table.columns[:_JUDGED_COLUMNS]
    is_total = np.zeros(len(table), dtype=bool)
    for column in columns:
        if len(rows := _labelled(column)):
            agree = _summarise(columns, rows, is_total)
            # Where few agree, they do so by chance, and the label is a category.
            is_total[rows[agree]] |= 2 * agree.sum() > len(rows)
    is_total[-1] |= len(columns) == len(table.columns) and _ends_in_sums(columns, is_total)
    return np.flatnonzero(is_total).tolist()


def _labelled(column: Column) -> np.ndarray:
    if isinstance(column, TextColumn):
        joined = "\n".join(text for text in column.spellings if len(text) < 70).lower()
        if any(word in joined for word in _WORDS):
            return np.flatnonzero(np.array([bool(_LABEL.fullmatch(text)) for text in column.spellings])[column.codes])
    return np.arange(0)


def _summarise(columns: list[Column], rows: np.ndarray, is_total: np.ndarray) -> np.ndarray:
    """For each of `rows`, whether half its figures are sums or means: of its own group, or of all the rows above."""
    is_data = ~is_total
    is_data[rows] = False
    figures, sums, means = np.zeros((3, len(rows)), dtype=int)
    is_sparse = np.zeros(len(rows), dtype=bool)  # empty where hardly any row of data is
    for column in columns:
        texts, codes = column.spelled
        is_empty = codes == (texts.index("") if "" in texts else -1)
        is_sparse |= is_empty[rows] & (10 * is_empty[is_data].sum() < is_data.sum())
        if is_number(column.text(rows[-1])):
            values = np.nan_to_num(column.numbers)
            running = np.cumsum([values * is_data, is_data & ~np.isnan(column.numbers)], axis=1)[:, rows]
            total, count = np.stack([running, np.diff(running, prepend=0)], axis=1)
            own = np.where(values[rows] == 0, np.nan, values[rows])
            figures += ~np.isnan(own)
            sums += np.isclose(own, total, rtol=_ROUNDING, atol=0).any(axis=0)
            means += np.isclose(own, total / np.maximum(count, 1), rtol=_ROUNDING, atol=0).any(axis=0)
    # Any year is near the mean year, so a full row needs more to count as a summary.
    return np.where(is_sparse, 2 * np.maximum(sums, means) >= np.maximum(figures, 1), (sums > 1) & (2 * sums > figures))


def _ends_in_sums(columns: list[Column], is_total: np.ndarray) -> bool:
    """Whether half the last row's figures are their columns' sums, and too large to be so by chance."""
    verdicts = []
    for column in columns:
        if is_number(column.text(-1)) and (last := (values := column.numbers)[-1]):
            above = values[:-1][np.isfinite(values[:-1]) & ~is_total[:-1]]
            stands_out = np.count_nonzero(above) >= 8 and abs(last) > 3 * np.abs(above).max()
            verdicts.append(bool(stands_out and abs(above.sum() - last) <= _ROUNDING * abs(last)))
    return any(verdicts) and 2 * sum(verdicts) >= len(verdicts)
