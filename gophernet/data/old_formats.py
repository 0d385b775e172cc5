"""What a run of format 1 or 2 implies. No other code knows how those releases read cells."""

from collections.abc import Iterable

import numpy as np

from .encode.features import Number, Target
from .encode.fitting import with_percent_rule
from .read.cells import clean, is_missing, read_number
from .read.columns import Column, TextColumn
from .read.notation import MAGNITUDES, Notation


def implied_schema(version: int, numeric: Iterable[Number | Target], decimal: str) -> tuple[dict[str, Notation], bool]:
    """The notation of each numeric column, of which only the unit was stored, and `Hints.tidy`."""
    # Format 1 dropped the M of $1.2M, and format 2 multiplied it out.
    factors = dict.fromkeys(MAGNITUDES, 1.0) if version == 1 else MAGNITUDES
    notations = {}
    for trained in numeric:
        units = (trained.unit,) if trained.unit else ()
        notation = Notation("," if decimal == "," else ".", units, factors, version == 2 and trained.unit == "%")
        notations[trained.name] = notation if version == 1 else with_percent_rule(notation, trained)
    return notations, version > 1


class _RawNumbers(Column):
    """Both releases kept an infinity as a number."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__(values)
        self.non_numeric = np.zeros(len(values), dtype=bool)


def _in_format_1(column: Column) -> Column:
    """Quotes stayed, suffixes were dropped, and "USD 12" was a word."""
    if not isinstance(column, TextColumn):
        return _RawNumbers(column._values)
    text = TextColumn([], column.written[1])
    text.spellings = [clean(cell) for cell in column.written[0]]
    text._gaps, text.compares_exactly = [is_missing(cell) for cell in text.spellings], False
    cells = [read_number(cell, column.decimal) for cell in text.spellings]
    values = np.array([np.nan if money.isalpha() else value for value, money, _ in cells])
    old = _RawNumbers(values[text.codes])
    if any(not is_missing(text.spellings[at]) and text.spellings[at] != "-" for at in np.flatnonzero(np.isnan(values))):
        old.categories, old.compares_exactly = text.categories, True
    return old


def _in_format_2(column: Column) -> Column:
    """Durations were words, and every K and M was a multiple."""
    if not isinstance(column, TextColumn):
        return _RawNumbers(column._values)
    cells = [read_number(cell, column.decimal) for cell in column.spellings]
    words = [suffix.rstrip(" .$€£¥₹") for _, _, suffix in cells]
    suffixes = {word.lower() for word in words} & MAGNITUDES.keys()
    is_large = any(abs(value) >= 1e5 and not (money or suffix) for value, money, suffix in cells)
    counts_things = suffixes - {"m", "t", "b"} or {"m", "b"} <= suffixes or is_large
    values = [
        value * MAGNITUDES.get(word.lower(), 1) if counts_things or money or word == "M" or word != suffix else value
        for (value, money, suffix), word in zip(cells, words, strict=True)
    ]
    old = TextColumn(column.spellings, column.codes)
    old._plain = np.array(values)
    old._parsed = np.stack([old._plain, np.full(len(values), -1)])
    return old


COLUMN_READERS = (_in_format_2, _in_format_1)
"""How each release read a column for a run's fingerprint, which covers the unused columns too."""
