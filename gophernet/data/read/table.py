"""A table as it was read, before anything is decided about its columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gophernet.wording import count_of, listing, quote

from .cells import (
    IDENTIFIER,
    clean,
)
from .columns import Column
from .limits import MAX_MAGNITUDE

_FEW_UNREADABLE = 3


@dataclass(frozen=True)
class Hints:
    """What is known of a file before it is read."""

    header: bool | None = None
    header_line: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    separator: str = ""
    """Set where the format fixes the separator."""
    known: Collection[str] = ()
    """Names that its columns are expected to have."""
    target: str | None = None
    """Chooses among a workbook's sheets."""
    usual_decimal: str | None = None
    """The decimal mark of a file whose numbers could be read both ways."""
    usual_encoding: str = ""
    """Only applies to a file that is not Unicode."""
    usual_sheet: str | None = None
    """Only applies to a workbook that has it."""
    every_row: bool = False
    """Keep rows with few values or none, since each row needs a prediction."""
    tidy: bool = True
    """Leave out rows of totals, accept single-quoted fields, and correct the orientation of EMNIST images."""
    use_metadata: bool = True
    """Apply a workbook's number formats, ARFF's date formats and a pandas index."""


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Places in a file, for a message: "line 3" or "lines 3, 7"."""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {listing(sorted(numbers))}"


@dataclass
class Table:
    """Named columns of equal length, and where they came from."""

    source: str
    columns: list[Column]
    header: list[str] | None = None
    line_numbers: Sequence[int] | None = None
    matrix: np.ndarray | None = None
    """The leading columns (usually all) as one array, where they are plain numbers."""
    decimal: str = "."
    notes: list[str] = field(default_factory=list)
    stores_fractions: bool = False
    """Whether 12% is known to be the number 0.12, as in a workbook."""
    broken_lines: Sequence[int] = ()
    """The line numbers of rows that did not fit the columns."""
    missing: tuple[str, ...] = ()
    """The marks that `with_gaps` has turned into gaps."""
    first_rows: Sequence[list[str]] = ()
    """The first rows as they are written, where the columns keep only their values: 7.50, not 7.5."""
    # What the format itself declares:
    sheet: str | None = None
    """Its sheet, if the workbook has several."""
    declares_decimal: bool = False
    target: int | None = None
    labels: list[str] | None = None
    ordered: dict[str, list[str]] = field(default_factory=dict)
    categorical: set[int] = field(default_factory=set)
    numeric: set[int] = field(default_factory=set)
    image_shape: tuple[int, ...] | None = None
    picture: str = ""
    """For rows that were made of pictures, the style that they were read in."""
    bursts: np.ndarray | None = None
    """For such rows, the first row of each one's burst: a series of photos that are near copies."""
    prepared: bool = False
    """The inputs are scaled already, and stay as they are."""
    divisor: int = 1
    """What prepared pixels that are stored as bytes must be divided by."""

    @classmethod
    def of_arrays(cls, source: str, matrix: np.ndarray, target: Column | None = None) -> "Table":
        """A table over the columns of `matrix`, followed by a target if there is one."""
        table = cls(source, [Column(values) for values in matrix.T], matrix=matrix)
        if target is not None:
            table.target = len(table.columns)
            table.columns.append(target)
        return table

    @cached_property
    def names(self) -> list[str]:
        """The header's names; a column without one is called by its position."""
        header = self.header or [""] * len(self.columns)
        return [name or f"column {position}" for position, name in enumerate(header, 1)]

    def __len__(self) -> int:
        return len(self.columns[0])

    @cached_property
    def numbers_its_rows(self) -> bool:
        """Whether the first column only numbers the rows."""
        numbers = self.columns[0].numbers
        if len(numbers) < 2 or not (numbers == np.round(numbers)).all():
            return False
        if self.header and (not self.header[0] or re.fullmatch(IDENTIFIER, self.header[0])):
            return len(set(numbers.tolist())) == len(numbers)
        fewest = 10 if numbers[0] in (0, 1) else 201
        return len(numbers) >= fewest and bool((np.diff(numbers) == 1).all())

    def without(self, rows: Sequence[int]) -> "Table":
        """The table without these rows."""
        return replace(
            self,
            columns=[column.without(rows) for column in self.columns],
            line_numbers=self.line_numbers and np.delete(self.line_numbers, rows).tolist(),
            first_rows=(),
            matrix=None if self.matrix is None else np.delete(self.matrix, rows, axis=0),
        )

    def with_gaps(self, marks: Sequence[str]) -> "Table":
        """The table with a gap in each cell that holds one of these marks."""
        if not marks or self.missing:
            return self
        columns = [column.with_gaps([clean(mark) for mark in marks]) for column in self.columns]
        matrix = self.matrix if columns == self.columns else None
        return replace(self, columns=columns, matrix=matrix, missing=tuple(marks))

    def shown(self, index: int, row: int) -> str:
        """A cell as its user sees it. A workbook's 1.234 is held as 1.2340, which cannot mean thousands."""
        text = self.columns[index].text(row)
        return re.sub(r"^(-?\d+[.,]\d\d[1-9])0(%?)$", r"\1\2", text) if self.stores_fractions else text

    def place(self, row: int) -> str:
        """Where a row stands, for a message."""
        if self.line_numbers is not None:
            return f"{self.source}, line {self.line_numbers[row]}"
        return self.source if len(self) == 1 else f"{self.source}, row {row + 1}"

    def numbers(self, index: int, remedy: str = "Correct it, or leave it empty.") -> np.ndarray:
        """A column that must hold numbers, with NaN for its gaps and for a few cells that cannot be read."""
        column = self.columns[index]
        values = column.numbers
        if column.non_numeric.sum() > max(_FEW_UNREADABLE, np.sum(~np.isnan(values))):
            self.refuse(index, column.non_numeric, f"is not {self.expected(index)}, like most cells there. {remedy}")
        self.refuse(index, np.abs(values) > MAX_MAGNITUDE, f"is too large. {remedy}")
        return values

    def expected(self, index: int) -> str:
        """What the cells of a numeric column should be, for a message."""
        units = " or ".join(filter(None, self.columns[index].units))
        return f"a number in {units}" if units else "a number"

    def refuse(self, index: int, wrong: np.ndarray, fault: str) -> None:
        """Raise an error that names the first of a column's `wrong` cells, if there is one."""
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{self.place(row)}: {quote(self.columns[index].text(row))} in {self.names[index]} {fault}"
            )

    def unreadable(self, indices: Sequence[int]) -> list[str]:
        """A line for each of these numeric columns that has cells that are no numbers."""
        lines = []
        for index in indices:
            if rows := np.flatnonzero(self.columns[index].non_numeric).tolist():
                texts = listing(dict.fromkeys(quote(self.columns[index].text(row)) for row in rows))
                numbers = [self.line_numbers[row] if self.line_numbers else row + 1 for row in rows]
                places = numbered("line" if self.line_numbers else "row", numbers)
                lines.append(
                    f"Read {count_of(len(rows), 'cell')} of {self.names[index]} as missing, not being "
                    f"{self.expected(index)}: {texts} ({places})"
                )
        return lines

    def block(self, indices: Sequence[int]) -> np.ndarray:
        """Several numeric columns side by side, without a copy where the table is an array already."""
        first, count = indices[0], len(indices)
        if self.matrix is not None and list(indices) == list(range(first, first + count)):
            view = self.matrix[:, first : first + count]
            if view.shape[1] == count and max(float(view.max()), -float(view.min())) <= MAX_MAGNITUDE:
                return view
        return np.stack([self.numbers(index) for index in indices], axis=1)
