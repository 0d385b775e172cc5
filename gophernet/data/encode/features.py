"""How one column becomes inputs, and how the target becomes outputs. Each is plain data, saved with the model."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from gophernet.data.read.cells import positions_of
from gophernet.data.read.table import Table
from gophernet.schema import Finite
from gophernet.wording import listing, quote

MISSING = "(missing)"
"""The category of the gaps, in a column that had some in training."""


Scale = Annotated[float, Meta(gt=0, le=1e308)]


class Stored(Struct, frozen=True, tag_field="kind", tag=str.lower):
    """A part of an encoder's stored form, which names its class."""


class Number(Stored, frozen=True):
    """A numeric column: `value * scale + offset`. Gaps get `fill`. Training saw values from `low` to `high`."""

    name: str
    scale: Scale
    offset: Finite
    fill: Finite
    low: Finite
    high: Finite
    unit: str

    @property
    def input_names(self) -> list[str]:
        """What each input that the column makes stands for."""
        return [self.name]

    def read(self, table: Table, index: int, strict: bool) -> np.ndarray:
        """The column before scaling, one row a sample, with NaN in the gaps."""
        values = table.numbers(index)
        units = table.columns[index].units
        if units and self.unit and units[0] != self.unit:
            raise ValueError(
                f"{table.source}: {self.name} is in {units[0]}, but was trained in {self.unit}. Convert it."
            )
        return values

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The inputs that filled values stand for, before scaling."""
        return values[:, None]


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
        """What each input that the column makes stands for."""
        if self.ordered:
            return [f"{self.name} (0 to 1: {', '.join(self.categories)})"]
        return [f"{self.name}={category}" for category in self.categories]

    def read(self, table: Table, index: int, strict: bool) -> np.ndarray:
        """Each row's position among the categories, with NaN in the gaps.

        An unknown category is an error if `strict`, and otherwise -1, which switches on no input.
        """
        column = table.columns[index]
        positions = positions_in(self.categories, table, index)
        if self.ordered and not any(category[0].isdigit() for category in self.categories):
            encoded = (positions < 0) & (column.numbers >= 0) & (column.numbers <= 1)
            positions[encoded] = column.numbers[encoded] * (len(self.categories) - 1)
        if strict:
            hint = ", or a number from 0 to 1" if self.ordered and not self.categories[0][0].isdigit() else ""
            refuse_unknown(
                positions, table, index, f"category of {self.name}. Use one of {listing(self.categories)}{hint}"
            )
        return np.where(np.isnan(positions), self.fill, positions) if self.categories[-1] == MISSING else positions

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The inputs that filled positions stand for, before scaling."""
        if self.ordered:
            return np.where(values < 0, self.fill, values)[:, None] / max(len(self.categories) - 1, 1)
        return values[:, None] == np.arange(len(self.categories))


class Target(Struct, frozen=True):
    """The column to predict: classes if there are `labels`, or else a number, standardised."""

    name: str
    labels: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()
    """How files write each class, which differs from `labels` where the user has renamed them."""
    mean: Finite = 0.0
    deviation: Scale = 1.0

    def __post_init__(self) -> None:
        if len(self.labels) != len(self.spellings):
            raise ValueError("the labels and their spellings disagree")

    def read(self, table: Table, index: int) -> np.ndarray:
        """Each row's class or number, with NaN in the gaps."""
        if not self.labels:
            return table.numbers(index)
        if table.prepared and table.labels:  # one-hot targets go by position
            return table.numbers(index)
        positions = positions_in(self.spellings, table, index)
        positions = np.where(positions < 0, positions_in(self.labels, table, index), positions)
        refuse_unknown(positions, table, index, f"label. Use one of {listing(self.labels)}")
        return positions

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Values from `read` in the form that training takes."""
        return (
            values.astype(np.int64)
            if self.labels
            else ((values - self.mean) / self.deviation).astype(np.float32)[:, None]
        )


def positions_in(categories: tuple[str, ...], table: Table, index: int) -> np.ndarray:
    """Each row's position among `categories`: NaN for a gap, -1 for a stranger."""
    column = table.columns[index]
    texts, codes = column.spelled
    positions = np.array(positions_of(texts, categories), dtype=np.float64)[codes]
    return np.where((positions < 0) & (column.categories[1] < 0), np.nan, positions)


def refuse_unknown(positions: np.ndarray, table: Table, index: int, what: str) -> None:
    """Name the first stranger among `positions`."""
    if (unknown := positions < 0).any():
        row = int(unknown.argmax())
        raise ValueError(f"{table.place(row)}: {quote(table.columns[index].text(row))} is not a known {what}.")
