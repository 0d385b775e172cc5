"""A column of numbers or of text, and the numbers or categories that its cells stand for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from gophernet.wording import spell

from .cells import (
    MISSING,
    category_key,
    clean,
    is_missing,
    is_na_marker,
    is_number,
    is_padded,
    is_spreadsheet_error,
    positions_of,
    read_number,
    sorting_key,
    tidy_label,
    unquoted,
)
from .notation import Notation, Parts, parts_of
from .spellings import are_distinct_values


class Column:
    """A column that is stored as numbers."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """A cache for what later stages compute from the cells."""
        return {}

    @cached_property
    def notation(self) -> Notation:
        """How the numbers are written: as the cells show, unless `read_as` has set it."""
        return Notation()

    @cached_property
    def compares_exactly(self) -> bool:
        """Whether similar strings, such as AA and Aa or 250.1 and 250.10, are distinct categories."""
        return False

    @property
    def units(self) -> list[str]:
        """The units typed beside the numbers."""
        return list(self.notation.units)

    @property
    def unit_positions(self) -> np.ndarray:
        """Each row's position among `units`, or -1."""
        return np.full(len(self), -1)

    @property
    def numbers(self) -> np.ndarray:
        """Each row's value in float64, NaN where there is none or it is infinite."""
        values = self._values.astype(np.float64)
        values[self.non_numeric] = np.nan
        return values

    @cached_property
    def non_numeric(self) -> np.ndarray:
        """A mask of the rows that hold neither a finite number nor a missing value (a gap)."""
        return np.isinf(self._values) if self._values.dtype.kind == "f" else np.zeros(len(self), dtype=bool)

    @cached_property
    def categories(self) -> tuple[list[str], np.ndarray]:
        """The distinct values in order, and each row's index among them (-1 for a gap)."""
        distinct, codes = np.unique(self._values, return_inverse=True)
        present = distinct[~np.isnan(distinct)]
        return [spell(float(str(value))) for value in present], np.where(codes < len(present), codes, -1)

    @property
    def spelled(self) -> tuple[list[str], np.ndarray]:
        """The distinct cells as they are written, gaps too, and each row's index among them."""
        names, codes = self.categories
        return [*names, ""], np.where(codes < 0, len(names), codes)

    def text(self, row: int) -> str:
        """One cell, as it is written."""
        return "" if np.isnan(self._values[row]) else spell(float(str(self._values[row])))

    def merged_spellings(self) -> list[str]:
        """Spellings that are read as another spelling of the same category."""
        return []

    def without(self, rows: Sequence[int]) -> "Column":
        """The column without these rows."""
        return Column(np.delete(self._values, rows))

    def with_gaps(self, marks: Sequence[str]) -> "Column":
        """The column with a gap wherever it has one of these marks."""
        numbers = np.array([parts_of(mark, ".")[0] for mark in marks if not parts_of(mark, ".")[2]])
        marked = np.isin(self._values, numbers.astype(np.float32) if self._values.dtype == np.float32 else numbers)
        return Column(np.where(marked, np.nan, self._values)) if marked.any() else self

    def read_as(self, notation: Notation, known: Sequence[str] = (), compares_exactly: bool = False) -> "Column":
        """The column parsed with this notation and the `known` categories, instead of inferring them."""
        return self


class TextColumn(Column):
    """A column of cells, kept as its distinct spellings so that each is parsed once."""

    def __init__(self, spellings: Sequence[str], codes: np.ndarray, decimal: str = ".") -> None:
        self.written = (spellings, codes)  # before cleaning
        joined = "".join(spellings)
        if not (joined.isascii() and joined.isprintable()) or re.search("[ '\"`]", joined):
            seen: dict[str, int] = {}
            places = [seen.setdefault(unquoted(clean(text)), len(seen)) for text in spellings]
            codes, spellings = np.array(places, dtype=np.int32)[codes], list(seen)
        self.spellings, self.codes, self.decimal = list(spellings), codes, decimal

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(cls, cells: Sequence[str]) -> "TextColumn":
        """The column with these cells."""
        seen: dict[str, int] = {}
        codes = np.array([seen.setdefault(cell, len(seen)) for cell in cells], dtype=np.int32)
        return cls(list(seen), codes)

    @cached_property
    def _plain(self) -> np.ndarray | None:
        """Each spelling's value where, as is usual, all are plain numbers."""
        if self.decimal == "." and "_" not in "".join(self.spellings):
            with suppress(ValueError):
                return np.array([float(text or "nan") for text in self.spellings])
        return None

    @cached_property
    def _parts(self) -> list[Parts]:
        return [parts_of(text, self.decimal) for text in self.spellings]

    @cached_property
    def notation(self) -> Notation:
        if self._plain is not None:
            return Notation()
        return Notation.infer(self.spellings, self._parts, "," if self.decimal == "," else ".")

    @cached_property
    def _parsed(self) -> np.ndarray:
        """Each spelling's number, and the position of its unit."""
        if self._plain is not None:
            parsed = np.stack([self._plain, np.full(len(self._plain), -1)])
        else:
            parsed = np.array([self.notation.read(*parts) for parts in self._parts]).T
        return np.where(np.isinf(parsed), np.nan, parsed)

    @property
    def numbers(self) -> np.ndarray:
        return self._parsed[0][self.codes]

    @property
    def unit_positions(self) -> np.ndarray:
        return self._parsed[1][self.codes]

    @cached_property
    def non_numeric(self) -> np.ndarray:
        is_word = np.isnan(self._parsed[0])
        among_numbers = not is_word.all()
        for index in np.flatnonzero(is_word):
            text = self.spellings[index]
            is_word[index] = not (is_na_marker(text) if among_numbers else _is_gap(text) or text == "-")
        return is_word[self.codes]

    @cached_property
    def compares_exactly(self) -> bool:
        return 2 * len(self.spellings) <= len(self.codes) and are_distinct_values(self.spellings, self.codes)

    @cached_property
    def _gaps(self) -> list[bool]:
        texts = self.spellings
        all_numbers = not self.non_numeric.any() and not np.isnan(self._parsed[0]).all()
        gaps = [_is_gap(text, all_numbers) for text in texts]
        others = [text for text, gap in zip(texts, gaps, strict=True) if not gap]
        if others and all(re.fullmatch("[A-Z]{2}", text) and text != "NO" for text in others):
            # Among codes such as EU and AS, NA is North America.
            gaps = [gap and text != "NA" for text, gap in zip(texts, gaps, strict=True)]
        return gaps

    @cached_property
    def _labels(self) -> list[str | None]:
        """The category that each spelling stands for, or None for a gap."""
        texts, gaps = self.spellings, self._gaps
        keys = texts if self.compares_exactly else [category_key(text) for text in texts]
        commonest: dict[str, str] = {}
        for index in np.argsort(-np.bincount(self.codes, minlength=len(keys)), kind="stable").tolist():
            if not gaps[index]:
                as_written = self.compares_exactly or is_padded(texts[index])
                commonest.setdefault(keys[index], texts[index] if as_written else tidy_label(texts[index]))
        return [None if gap else commonest[key] for key, gap in zip(keys, gaps, strict=True)]

    @cached_property
    def categories(self) -> tuple[list[str], np.ndarray]:
        names = sorted({label for label in self._labels if label is not None}, key=_numbers_first)
        position = {None: -1} | {name: index for index, name in enumerate(names)}
        return names, np.array([position[label] for label in self._labels], dtype=np.int64)[self.codes]

    @property
    def spelled(self) -> tuple[list[str], np.ndarray]:
        return self.spellings, self.codes

    def text(self, row: int) -> str:
        return self.spellings[self.codes[row]]

    def merged_spellings(self) -> list[str]:
        pairs = zip(self.spellings, self._labels, strict=True)
        return sorted(text for text, label in pairs if label not in (None, text, tidy_label(text)))

    def without(self, rows: Sequence[int]) -> "TextColumn":
        used, codes = np.unique(np.delete(self.written[1], rows), return_inverse=True)
        return TextColumn([self.written[0][at] for at in used], codes.astype(np.int32), self.decimal)

    def with_gaps(self, marks: Sequence[str]) -> "TextColumn":
        parts = {parts_of(mark, ".") for mark in marks if is_number(mark)}  # the mark -200 also matches the cell -200,0
        cells = zip(self.spellings, self._parts, strict=True)
        kept = ["" if text in marks or cell in parts else text for text, cell in cells]
        return self if kept == self.spellings else TextColumn(kept, self.codes, self.decimal)

    def read_as(self, notation: Notation, known: Sequence[str] = (), compares_exactly: bool = False) -> "TextColumn":
        column = TextColumn(self.spellings, self.codes, notation.decimal)
        column.notation, column.compares_exactly = notation, compares_exactly
        texts, is_word = column.spellings, np.zeros(len(column.spellings), dtype=bool)
        for at in np.flatnonzero(np.isnan(column._parsed[0])):
            is_word[at] = texts[at] in known or not is_na_marker(texts[at])
        column.non_numeric = is_word[column.codes]
        if known:
            all_numbers = all(is_number(name) for name in known if name != MISSING)
            column._labels = [
                known[at] if at >= 0 else None if _is_gap(text, all_numbers) else tidy_label(text)
                for text, at in zip(texts, positions_of(texts, known), strict=True)
            ]
        return column


def _is_gap(text: str, among_numbers: bool = False) -> bool:
    is_numeric_gap = among_numbers and is_na_marker(text) and not text.isalpha()
    return is_numeric_gap or is_missing(text) or is_spreadsheet_error(text)


def _numbers_first(name: str) -> tuple[float, str, str]:
    key = sorting_key(name)
    value = read_number(key, ".")[0]
    return np.inf if np.isnan(value) else value, key, name
