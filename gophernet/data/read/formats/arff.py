"""Weka's ARFF: a line that declares each column, and then the rows, which are rewritten as CSV."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np

from gophernet.data.read.cells import clean, is_missing
from gophernet.data.read.columns import TextColumn
from gophernet.data.read.delimited import read_delimited
from gophernet.data.read.headers import TextLayout
from gophernet.data.read.table import Hints, Table
from gophernet.wording import count_of

_QUOTED = r"""'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.|"")*+\""""
_ATTRIBUTE = rf"(?i)\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w+)\s*({_QUOTED}|[^\s%]*)"
_ROW = rf"""((?:(?<![^\s,])(?:{_QUOTED})|[^%{{])*+)(?:\{{([^}}]*)\}})?"""  # the values and a weight, before any comment
# The letters of Java's SimpleDateFormat, as strptime writes them. A run that is not listed goes by its letter.
_DATE_CODES = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A"}
_DATE_CODES |= {letter: f"%{code}" for letter, code in zip("yMdDEHhamsSzZX", "YmdjaHIpMSfZzz", strict=True)}


def read_arff(lines: list[str], source: str, hints: Hints) -> Table | None:
    """The table, whose target is its last column, as in Weka. None if the lines do not start as ARFF does."""
    start = next((line for line in lines if line.strip() and not line.lstrip().startswith("%")), "")
    if not start.lstrip().lower().startswith("@relation"):
        return None
    at = next((at for at, line in enumerate(lines) if line.lstrip().lower().startswith("@data")), 0)
    attributes = [match for line in lines[:at] if (match := re.match(_ATTRIBUTE, line))]
    if not attributes:
        raise ValueError(f"{source} is an ARFF file without @attribute lines above a @data line. Copy it again.")
    names, kinds = [_unquoted(each[1]) for each in attributes], [each[2].lower() for each in attributes]
    if "relational" in kinds or any(line.lstrip()[:1] == "{" for line in lines[at + 1 :]):
        raise ValueError(f"{source} is a sparse or relational ARFF file, which is not read. Save it as CSV in Weka.")
    rows = [_row(line, len(names)) for line in lines[at + 1 :]]
    if not any(text.strip() for text, _ in rows):
        raise ValueError(f"{source} has no rows of data.")
    layout = TextLayout(",", len(names), [clean(name) for name in names], at + 2, [])
    lines = lines[: at + 1] + [text for text, _ in rows]
    table = read_delimited(lines, source, replace(hints, separator=",", decimal="."), layout)
    table.target = len(names) - 1
    for index, (kind, column) in enumerate(zip(kinds, table.columns, strict=False)):
        if kind in ("numeric", "real", "integer"):
            table.numeric.add(index)
        elif kind == "date":
            texts, codes = column.spelled
            pattern = _unquoted(attributes[index][3]) if hints.use_metadata else ""
            table.columns[index] = TextColumn(_iso_dates(texts, pattern), codes)
        elif kind == "{" or np.isfinite(column.numbers).sum() > column.non_numeric.sum():  # digits declared as strings
            table.categorical.add(index)
            # Each declared value is a category of its own: a and A differ, and NA is no gap.
            values = re.findall(rf"{_QUOTED}|[^\s,{{}}]+", attributes[index].string[attributes[index].end(2) :])
            declared = set(map(_unquoted, values)) - {"", "?"} if hints.use_metadata else set()
            known = [text for text in column.spelled[0] if text in declared or not is_missing(text)]
            table.columns[index] = column.read_as(column.notation, known, compares_exactly=True)
    if weighted := sum(weight not in ("", "1", "1.0") for _, weight in rows):
        table.notes.append(f"Ignored the instance weights of {count_of(weighted, 'row')}: every row counts once")
    return table


def _row(line: str, width: int) -> tuple[str, str]:
    """A line's values as CSV, and its weight."""
    if line.count(",") == width - 1 and not re.search("['\"%{]", line):
        return line, ""
    values, weight = re.findall(_ROW, line)[0]
    values = values.rstrip().removesuffix(",") if weight else values.rstrip()
    cells = re.findall(rf"(?:^|,)\s*+((?:{_QUOTED})(?=\s*(?:,|$))|[^,]*)", " " + values)
    loose = re.findall(rf"{_QUOTED}|[^\s,]+", values)  # to Weka, any run of commas, tabs and spaces separates
    cells = loose if len(cells) != width == len(loose) else cells
    return _as_csv([_unquoted(cell) for cell in cells]) if loose else "\n", weight.strip()


def _unquoted(text: str) -> str:
    if not re.fullmatch(_QUOTED, text):
        return text
    return re.sub(rf"(?:\\|{text[0]})(.)", lambda escape: " " if escape[1] in "nrt" else escape[1], text[1:-1])


def _as_csv(cells: list[str]) -> str:
    return ",".join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"


def _iso_dates(texts: list[str], pattern: str) -> list[str]:
    """Dates in a declared pattern, respelled as ISO 8601. A bare year or time, or a cell that does not fit, stays."""
    form = re.sub(
        r"'([^']*)'|([A-Za-z])\2*",
        lambda run: _DATE_CODES.get(run[0]) or _DATE_CODES.get(run[2]) or run[1] or run[0],
        pattern.replace("%", "%%"),
    )
    dates = list(texts)
    for at, text in enumerate(texts if "%y" in form.lower() and re.search("%[mbBj]", form) else []):
        with suppress(ValueError, re.error):
            dates[at] = datetime.strptime(text, form).isoformat(" ", "seconds")
    return dates
