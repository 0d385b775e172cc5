"""A table as it was read, before anything is decided about its columns."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .cells import category_key, clean, is_missing, listing, quote, read_number, spell, tidy_label
from .limits import MAX_MAGNITUDE


class Column:
    """A column that holds only numbers."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    @property
    def units(self) -> list[str]:
        """The units typed beside the numbers."""
        return []

    @property
    def numbers(self) -> np.ndarray:
        """Each row's value in float64, NaN where there is none."""
        return self._values.astype(np.float64)

    @property
    def words(self) -> np.ndarray:
        """Marks the rows that hold neither a number nor a gap."""
        return np.zeros(len(self._values), dtype=bool)

    @cached_property
    def categories(self) -> tuple[list[str], np.ndarray]:
        """The distinct values in order, and each row's index among them (-1 for a gap)."""
        distinct, codes = np.unique(self._values, return_inverse=True)
        present = distinct[~np.isnan(distinct)]
        return [spell(float(str(value))) for value in present], np.where(codes < len(present), codes, -1)

    def text(self, row: int) -> str:
        """One cell, for a message."""
        return spell(self._values[row])

    def merged_spellings(self) -> list[str]:
        """Spellings that are read as another spelling of the same category."""
        return []


class TextColumn(Column):
    """A column of cells, kept as its distinct spellings so that each is parsed once."""

    def __init__(self, spellings: Sequence[str], codes: np.ndarray, decimal: str = ".") -> None:
        joined = "".join(spellings)
        is_clean = joined.isascii() and joined.isprintable() and " " not in joined
        self.spellings = list(spellings) if is_clean else list(map(clean, spellings))
        self.codes = codes
        self.decimal = decimal

    @classmethod
    def of(cls, cells: Sequence[str]) -> "TextColumn":
        """The column with these cells."""
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(cell, len(seen)) for cell in cells], dtype=np.int32)
        return cls(list(seen), codes)

    @cached_property
    def _parsed(self) -> tuple[np.ndarray, list[str]]:
        if self.decimal == "." and "_" not in "".join(self.spellings):
            with suppress(ValueError):  # usually, all are plain numbers
                return np.array([float(text or "nan") for text in self.spellings]), []
        values, units = np.empty(len(self.spellings)), set()
        for index, text in enumerate(self.spellings):
            values[index], unit = read_number(text, self.decimal)
            units.add(unit)
        return values, sorted(units - {""})

    @property
    def units(self) -> list[str]:
        return self._parsed[1]

    @property
    def numbers(self) -> np.ndarray:
        return self._parsed[0][self.codes]

    @cached_property
    def words(self) -> np.ndarray:
        is_word = np.isnan(self._parsed[0])
        for index in np.flatnonzero(is_word):
            text = self.spellings[index]
            is_word[index] = not is_missing(text) and text != "-"  # among numbers, a dash means "no value"
        return is_word[self.codes]

    @cached_property
    def categories(self) -> tuple[list[str], np.ndarray]:
        keys = [None if is_missing(text) else category_key(text) for text in self.spellings]
        commonest: dict[str, str] = {}
        for index in np.argsort(-np.bincount(self.codes, minlength=len(keys)), kind="stable").tolist():
            if (key := keys[index]) is not None:
                commonest.setdefault(key, tidy_label(self.spellings[index]))
        position = {key: index for index, key in enumerate(sorted(commonest, key=_numbers_first))}
        codes = np.array([-1 if key is None else position[key] for key in keys], dtype=np.int64)
        return [commonest[key] for key in position], codes[self.codes]

    def text(self, row: int) -> str:
        return self.spellings[self.codes[row]]

    def merged_spellings(self) -> list[str]:
        names = set(self.categories[0])
        return sorted({text for text in self.spellings if not is_missing(text) and tidy_label(text) not in names})


def _numbers_first(key: str) -> tuple[float, str]:
    value, _ = read_number(key, ".")
    return np.inf if np.isnan(value) else value, key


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
    # What the format itself declares:
    target: int | None = None
    labels: list[str] | None = None
    ordered: dict[str, list[str]] = field(default_factory=dict)
    image_shape: tuple[int, ...] | None = None
    prepared: bool = False
    """The inputs are scaled already, and stay as they are."""
    divisor: int = 1
    """Prepared pixels may be stored as bytes, which stand for their value over this."""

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
        return len(self.columns[0].words)

    def place(self, row: int) -> str:
        """Where a row stands, for a message."""
        if self.line_numbers is not None:
            return f"{self.source}, line {self.line_numbers[row]}"
        return self.source if len(self) == 1 else f"{self.source}, row {row + 1}"

    def numbers(self, index: int, remedy: str = "Correct it, or leave it empty.") -> np.ndarray:
        """A column that must hold numbers, with NaN for its gaps."""
        column = self.columns[index]
        values = column.numbers
        for wrong, fault in ((column.words, "not a number"), (np.abs(values) > MAX_MAGNITUDE, "too large")):
            if wrong.any():
                row = int(wrong.argmax())
                raise ValueError(
                    f"{self.place(row)}: {quote(column.text(row))} in {self.names[index]} is {fault}. {remedy}"
                )
        if len(column.units) > 1:
            raise ValueError(
                f"{self.source}: {self.names[index]} mixes the units {listing(column.units)}. Convert them to one."
            )
        return values

    def block(self, indices: Sequence[int]) -> np.ndarray:
        """Several numeric columns side by side, without a copy where the table is an array already."""
        first, count = indices[0], len(indices)
        if self.matrix is not None and list(indices) == list(range(first, first + count)):
            view = self.matrix[:, first : first + count]
            if view.shape[1] == count and max(float(view.max()), -float(view.min())) <= MAX_MAGNITUDE:
                return view
        return np.stack([self.numbers(index) for index in indices], axis=1)
