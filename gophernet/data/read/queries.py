"""Reading the one row that a user types."""

import csv
import re
from collections.abc import Sequence

import numpy as np

from gophernet.wording import listing, quote

from .cells import clean, find_names, is_number, name_key, repeated
from .columns import Column, TextColumn
from .table import Table


def query_table(text: str, names: Sequence[str], decimal: str) -> Table:
    """A table of one row from values, or `name=value` pairs, separated by commas, semicolons or spaces."""
    cells = _split(text.strip().removeprefix("[").removesuffix("]"))
    header = None
    if _is_pair(cells, names):
        if unnamed := [cell for cell in cells if "=" not in cell]:
            raise ValueError(
                f"The query mixes names and positions at {quote(unnamed[0])}. Write every value as name=value, "
                "and separate them with semicolons if a value holds a comma."
            )
        header = _known([cell.partition("=")[0].strip() for cell in cells], names)
        cells = [cell.partition("=")[2].strip().strip('"') for cell in cells]
    return row_table(cells, header, decimal)


def row_table(cells: list[str], header: list[str] | None, decimal: str) -> Table:
    """A table of one typed row."""
    row = np.zeros(1, dtype=np.int32)
    # People type a decimal point whatever their file had. A comma is read as in the file.
    columns: list[Column] = [TextColumn([cell], row, decimal if "," in cell else ".") for cell in cells]
    return Table("The query", columns, header, declares_decimal=True)


def _known(typed: list[str], names: Sequence[str]) -> list[str]:
    """The typed column names in the model's spelling."""
    header = []
    for name, index in zip(typed, find_names(typed, names), strict=True):
        if index is None:
            raise ValueError(f"The query names {quote(name)}, which is not a column. The columns are {listing(names)}.")
        header.append(names[index])
    if twice := repeated(header):
        raise ValueError(f"The query names {listing(twice)} twice. Give each column once.")
    return header


def _split(text: str) -> list[str]:
    if not text.strip():
        raise ValueError("The query is empty. Give the values separated by commas, as in 0,1,0,0.")
    separator = next((mark for mark in "\t;," if mark in re.sub('"[^"]*"', "", text)), None)
    if separator is None:
        words = text.split()
        return words if all(map(is_number, words)) else [clean(text).strip('"')]
    try:
        cells = next(csv.reader([re.sub(r"[\r\n]", " ", text)], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"The query cannot be read ({error}). Look for a quote mark that is not closed.") from error
    return [clean(cell) for cell in cells]


def _is_pair(cells: list[str], names: Sequence[str]) -> bool:
    """Whether the query names its columns. A category such as "<=50K" holds an equals sign too."""
    starts = [cell.partition("=")[0] for cell in cells if "=" in cell]
    if len(starts) == len(cells) and all(start[-1:] not in "<>" for start in starts):
        return True
    return bool(starts) and not {name_key(start) for start in starts}.isdisjoint(map(name_key, names))
