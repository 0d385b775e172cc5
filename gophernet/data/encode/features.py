"""How one column becomes inputs, and how the target becomes outputs. Each is plain data, saved with the model.

A feature `read`s a column as unscaled inputs, names them in `input_names`, and gives each one's scale and offset in
`affine`. Its `refuse_unknown` raises for a typed query's cell that it does not know, which is most likely a typo.
"""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from gophernet.data.read.cells import MISSING, category_key, is_number, positions_of
from gophernet.data.read.table import Table
from gophernet.schema import Finite, Pair
from gophernet.wording import listing, quote

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)

Scale = Annotated[float, Meta(gt=0, le=1e308)]


class Stored(Struct, frozen=True, tag_field="kind", tag=str.lower):
    """A part of an encoder, stored with its class's name as a tag."""


class Unscaled(NamedTuple):
    """Some rows of a column as inputs, before scaling, and which of them had a gap or an unknown category."""

    inputs: np.ndarray
    gaps: np.ndarray
    unknown: np.ndarray | None = None


class Number(Stored, frozen=True):
    """A numeric column: `value * scale + offset`. Gaps get `fill`. Training saw values from `low` to `high`."""

    name: str
    scale: Scale
    offset: Finite
    fill: Finite
    low: Finite
    high: Finite
    unit: str
    gap_range: Pair | None = None
    """The two values of a further input, which says whether the cell was a gap."""
    units: tuple[str, ...] = ()
    """Where the column mixes units, each has an input that says whether the cell is in it."""

    @property
    def input_names(self) -> list[str]:
        return [self.name, *(f"{self.name} in {unit or 'no unit'}" for unit in self.units)]

    def affine(self) -> list[tuple[float, float]]:
        return [(self.scale, self.offset), *[(1.0, 0.0)] * len(self.units)]

    def read(self, table: Table, index: int, rows: np.ndarray) -> Unscaled:
        values = table.numbers(index)[rows]
        in_unit = table.columns[index].unit_positions[rows, None] == np.arange(len(self.units))
        return Unscaled(np.column_stack([np.nan_to_num(values, nan=self.fill), in_unit]), np.isnan(values))


class Category(Stored, frozen=True):
    """A column of categories: one input each, or one input in all, spread over 0–1, if they are `ordered`."""

    name: str
    scale: Scale
    offset: Finite
    fill: Finite
    """The position of the category that gaps get."""
    categories: tuple[Annotated[str, Meta(min_length=1)], ...]
    ordered: bool

    def __post_init__(self) -> None:
        if not 0 <= self.fill < len(self.categories):
            raise ValueError("gaps get no category")

    @property
    def input_names(self) -> list[str]:
        if self.ordered:
            return [f"{self.name} (0 to 1: {', '.join(self.categories)})"]
        return [f"{self.name}={category}" for category in self.categories]

    def affine(self) -> list[tuple[float, float]]:
        return [(self.scale, self.offset)] * len(self.input_names)

    def read(self, table: Table, index: int, rows: np.ndarray) -> Unscaled:
        """The inputs of these rows, before scaling. An unknown category gives all zeros."""
        positions = self._positions(table, index)[rows]
        gaps = table.columns[index].categories[1][rows] < 0
        return Unscaled(self.from_positions(np.nan_to_num(positions, nan=self.fill)), gaps, positions < 0)

    def from_positions(self, positions: np.ndarray) -> np.ndarray:
        """The inputs that positions among the categories stand for, before scaling."""
        if self.ordered:
            return np.where(positions < 0, self.fill, positions)[:, None] / max(len(self.categories) - 1, 1)
        return positions[:, None] == np.arange(len(self.categories))

    def refuse_unknown(self, table: Table, index: int) -> None:
        hint = ", or a number from 0 to 1" if self.ordered and not self.categories[0][0].isdigit() else ""
        what = f"category of {self.name}. Use one of {listing(self.categories)}{hint}"
        check_known(self._positions(table, index), table, index, what)

    def _positions(self, table: Table, index: int) -> np.ndarray:
        positions, numbers = positions_in(self.categories, table, index), table.columns[index].numbers
        if self.ordered and not any(category[0].isdigit() for category in self.categories):
            encoded = (positions < 0) & (numbers >= 0) & (numbers <= 1)
            positions[encoded] = numbers[encoded] * (len(self.categories) - 1)
        truths = [_TRUTHS.get(category_key(category)) for category in self.categories if category != MISSING]
        if truths in ([False, True], [True, False]):  # each program writes these in its own way
            texts, codes = table.columns[index].spelled
            meant = np.array([truths.index(_TRUTHS[key]) if key in _TRUTHS else -1 for key in map(category_key, texts)])
            positions = np.where(positions < 0, meant[codes], positions)
        return positions


class Derived(Stored, frozen=True):
    """A column of dates or text, from which several inputs are derived. Before scaling, each lies in 0–1."""

    name: str
    input_range: Pair | None

    @property
    def is_binary(self) -> list[bool]:
        """Which inputs are binary."""
        raise NotImplementedError

    def affine(self) -> list[tuple[float, float]]:
        """By default, inputs that are not binary span ±2, as most standardised numbers do."""
        ranges = (self.input_range or ((0.0, 1.0) if binary else (-2.0, 2.0)) for binary in self.is_binary)
        return [(high - low, low) for low, high in ranges]


class Target(Struct, frozen=True):
    """The column to predict: classes if there are `labels`, or else a number, standardised."""

    name: str
    labels: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()
    """How files write each class, which differs from `labels` where the user has renamed them."""
    mean: Finite = 0.0
    deviation: Scale = 1.0
    unit: str = ""

    def __post_init__(self) -> None:
        if len(self.labels) != len(self.spellings):
            raise ValueError("the labels and their spellings disagree")

    @property
    def is_numeric(self) -> bool:
        """Whether its cells are numbers, as quantities or as numbered classes. Then a stray word is a gap."""
        return self.labels == self.spellings and all(map(is_number, self.labels))

    def read(self, table: Table, index: int) -> np.ndarray:
        """Each row's class or number, with NaN in the gaps."""
        if not self.labels or (table.prepared and table.labels):  # one-hot targets go by position
            return table.numbers(index)
        positions = positions_in(self.spellings, table, index)
        positions = np.where(positions < 0, positions_in(self.labels, table, index), positions)
        if self.is_numeric and (words := table.columns[index].non_numeric).mean() < 0.5:
            positions[words] = np.nan
        check_known(positions, table, index, f"label. Use one of {listing(self.labels)}")
        return positions

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Values from `read` in the form that training takes."""
        if self.labels:
            return values.astype(np.int64)
        return ((values - self.mean) / self.deviation).astype(np.float32)[:, None]


def positions_in(categories: tuple[str, ...], table: Table, index: int) -> np.ndarray:
    """Each row's position among `categories`: NaN for a gap, -1 for an unknown category."""
    column = table.columns[index]
    texts, codes = column.spelled
    positions = np.array(positions_of(texts, categories), dtype=np.float64)[codes]
    return np.where((positions < 0) & (column.categories[1] < 0), np.nan, positions)


def check_known(positions: np.ndarray, table: Table, index: int, what: str) -> None:
    """Raise for the first unknown category among `positions`."""
    if (unknown := positions < 0).any():
        row = int(unknown.argmax())
        raise ValueError(f"{table.place(row)}: {quote(table.columns[index].text(row))} is not a known {what}.")
