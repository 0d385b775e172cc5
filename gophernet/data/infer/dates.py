"""Dates and times, as people write them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache

import numpy as np

from gophernet.data.read.cells import is_no_number
from gophernet.data.read.table import Table
from gophernet.wording import option, quote

DAY = 86_400
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_SERIAL_OF_1970 = 25_569  # as spreadsheets count days
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME, _YEAR = rf"(?P<m>{'|'.join(_MONTHS)})[a-z]*\.?", r"(?P<y>[12]\d{3})"
_DAY = r"(?P<d>\d\d?)(st|nd|rd|th|\.)?"
_EITHER_ORDER = re.compile(r"(?P<d>\d\d?)([/.]|-(?=\d+-\d{4})) ?(?P<m>\d\d?)\2 ?(?P<y>[12]\d{3}|\d\d)")
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_YEAR}([-/.])(?P<m>\d\d?)\2(?P<d>\d\d?)",
        rf"{_YEAR}(?P<m>[01]\d)(?P<d>[0-3]\d)",
        rf"{_YEAR}[-/](?P<m>0[1-9]|1[0-2])",
        rf"([a-z]{{3,9}},? )?{_DAY}[ /-]?{_NAME},?[ /-]?(?P<y>[12]\d{{3}}|\d\d)",
        rf"([a-z]{{3,9}},? )?{_NAME} {_DAY},? {_YEAR}",
        rf"{_NAME}[ -]{_YEAR}",
        rf"{_NAME}-(?P<y>\d\d)",  # as Excel shows a month
        rf"(?P<m>0[1-9]|1[0-2])/{_YEAR}",
    )
]
# A zone is passed over: the hour on the local clock says more about the day's rhythm.
_CLOCK = re.compile(
    r"(?:^|,?[T ])([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:[.,]\d+)?)?(?: ?([ap])\.?m\.?)?"
    r"(?: ?(?:Z|[A-Z]{3,4})? ?(?:[-+]\d\d(?::?\d\d)?)?)$",
    re.IGNORECASE,
)


@lru_cache(maxsize=50_000)
def _days(text: str, order: str) -> float:
    """Days since 1970, or NaN."""
    either = _EITHER_ORDER.fullmatch(text)
    if not (match := either or next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)):
        return math.nan
    year, day = int(match["y"]), int(match.groupdict().get("d", 1))
    month = int(match["m"]) if match["m"].isdecimal() else _MONTHS.index(match["m"].casefold()) + 1
    year += 0 if year >= 100 else 2000 if year < 69 else 1900
    try:
        found = date(year, day, month) if either and order == MONTH_FIRST else date(year, month, day)
    except ValueError:
        return math.nan
    return (found - date(1970, 1, 1)).days


def _seconds(text: str, order: str) -> float:
    """Seconds since 1970, or since midnight for a time without a date. NaN for anything else."""
    if text[:5].isdecimal() and re.fullmatch(r"[2-6][0-9]{4}(\.[0-9]+)?", text):
        return round((float(text) - _SERIAL_OF_1970) * DAY)
    if len(text) > 60 or not (clock := _CLOCK.search(text)):
        return _days(text[:60], order) * DAY
    hour = int(clock[1]) % 12 + 12 * (clock[4] in "pP") if clock[4] else int(clock[1])
    days = _days(text[: clock.start()], order) if clock.start() else 0
    return days * DAY + 3600 * hour + 60 * int(clock[2]) + int(clock[3] or 0)


def are_dates(spellings: Sequence[str]) -> bool:
    """Whether most of a column's distinct cells are dates or times."""
    sample = [text for text in spellings[:: 1 + len(spellings) // 200] if not is_no_number(text)]
    dated = sum(any(not math.isnan(_seconds(text, order)) for order in (DAY_FIRST, MONTH_FIRST)) for text in sample)
    return dated > 0.8 * len(sample)


def order_of(table: Table, index: int) -> str:
    """Whether a column such as 03/04/2024 has the day or the month first. Empty if it is not written that way."""
    doubtful = None
    for match in filter(None, map(_EITHER_ORDER.match, table.columns[index].spelled[0])):
        if match[2] == "." or int(match["d"]) > 12:
            return DAY_FIRST
        if int(match["m"]) > 12:
            return MONTH_FIRST
        doubtful = doubtful or (match[0] if int(match["d"]) != int(match["m"]) else None)
    if doubtful:
        raise ValueError(
            f"{table.source}: in {table.names[index]}, {quote(doubtful)} could have the day or the month first. Write "
            f"the dates as 2024-12-31, or train with {option('dates', DAY_FIRST)} or {option('dates', MONTH_FIRST)}."
        )
    return ""


def read_dates(table: Table, index: int, order: str) -> np.ndarray:
    """Each row's seconds since 1970, with NaN in the gaps. Without an `order`, the column must show its own."""
    column = table.columns[index]
    if (key := ("seconds", order)) not in column.derived:
        texts, codes = column.spelled
        used = order or order_of(table, index)
        seconds = np.array([_seconds(text, used) for text in texts])
        for at in np.flatnonzero(np.isnan(seconds)):
            if not is_no_number(texts[at]) and texts[at].strip("0-/.: "):  # databases write no date as 0000-00-00
                raise ValueError(
                    f"{table.place(int((codes == at).argmax()))}: {quote(texts[at])} in {table.names[index]} is not a "
                    f"{used + ' ' if used else ''}date. Correct it, or leave it empty."
                )
        column.derived[key] = seconds[codes]
    return column.derived[key]


def read_later_dates(table: Table, index: int, usual: str) -> np.ndarray:
    """As `read_dates`, in the `usual` order unless the whole column can be read only in the other."""
    try:
        return read_dates(table, index, usual)
    except ValueError:
        if usual:
            with suppress(ValueError):
                return read_dates(table, index, MONTH_FIRST if usual == DAY_FIRST else DAY_FIRST)
        raise
