"""The two ways in which a table's columns become a network's inputs: each on its own, or all on one scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from typing import Annotated
from weakref import WeakValueDictionary

import numpy as np
from msgspec import Meta

from gophernet.data.pictures.styles import STYLES, is_photo_style
from gophernet.data.read.limits import MAX_COLUMNS, check_size
from gophernet.data.read.table import Table
from gophernet.schema import Finite, Pair
from gophernet.wording import count_of, figure, listing

from .datetimes import Datetime
from .features import MISSING, Category, Number, Scale, Stored
from .text.feature import Text
from .tokens import Tokens

# The darkest pixel in the published files of the sets that are trained on in 0–1.
_PUBLISHED_TOPS = {"mnist": 255, "object": 255, "optdigits": 16}

# The arrays that a preprocessor made, by id. However far out of range, they are never taken for raw rows.
ENCODED: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()

Feature = Number | Category | Datetime | Tokens | Text


@dataclass(frozen=True)
class Columns:
    """Inputs from columns that are each encoded by their own feature. Missing-value indicators come last."""

    features: tuple[Feature, ...]

    @property
    def names(self) -> list[str]:
        """The columns that are needed."""
        return [feature.name for feature in self.features]

    @cached_property
    def gap_ranges(self) -> dict[str, Pair]:
        """The numeric columns that have a missing-value indicator, with its two values."""
        return {each.name: each.gap_range for each in self.features if isinstance(each, Number) and each.gap_range}

    @property
    def input_names(self) -> list[str]:
        """What each input stands for."""
        names = [name for feature in self.features for name in feature.input_names]
        return names + [f"{name} is missing" for name in self.gap_ranges]

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """The positions of the inputs that each column makes."""
        position = count()
        places = {feature.name: [*islice(position, len(feature.input_names))] for feature in self.features}
        return places | {name: [*places[name], next(position)] for name in self.gap_ranges}

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the offset of each input."""
        pairs = [pair for feature in self.features for pair in feature.affine()]
        scale, offset = np.array(pairs + [(high - low, low) for low, high in self.gap_ranges.values()]).T
        return scale, offset

    def encode(
        self, table: Table, indices: Sequence[int], rows: np.ndarray | None = None, *, checked: bool = True
    ) -> tuple[np.ndarray, list[str]]:
        """The inputs for `rows`, or for all, and notes on what was filled in. `checked` counts rows out of range."""
        rows = np.arange(len(table)) if rows is None else rows
        scale, offset = self.affine()
        check_size(f"{table.source}, once encoded,", len(rows), len(scale))
        x = np.empty((len(rows), len(scale)), dtype=np.float32)
        ENCODED[id(x)] = x
        filled, unknown = {}, {}
        for feature, index in zip(self.features, indices, strict=True):
            inputs, gaps, is_unknown = feature.read(table, index, rows)
            for at, values in zip(self.places[feature.name], [*inputs.T, gaps], strict=False):
                x[:, at] = (values * scale[at] + offset[at]).clip(-1e30, 1e30)
            has_own_gap = isinstance(feature, Category) and MISSING in feature.categories
            if not (has_own_gap or isinstance(feature, Tokens | Text)):
                filled[feature.name] = int(gaps.sum())
            unknown[feature.name] = 0 if is_unknown is None else int(is_unknown.sum())
        notes = _tally("Filled {} ({})", "missing cell", filled)
        notes += _count_outside(self.out_of_range(x)) if checked else []
        return x, notes + _tally("Ignored {} with a category that training never saw ({})", "cell", unknown)

    def out_of_range(self, x: np.ndarray) -> dict[int, str]:
        """For each encoded row with a number or a date beyond those of training, a note that names them."""
        found: dict[int, list[str]] = {}
        for feature in self.features:
            if isinstance(feature, Number):
                ends = feature.low, feature.high
                mark = f"{feature.name} is outside the training range ({figure(ends[0])} to {figure(ends[1])})"
            elif isinstance(feature, Datetime):  # its first input is the trend
                ends, mark = (0, 1), f"{feature.name} is outside the dates of training"
            else:
                continue
            (scale, offset), values = feature.affine()[0], x[:, self.places[feature.name][0]]
            low, high = (np.float32(end * scale + offset) for end in ends)
            for row in np.flatnonzero((values < low) | (values > high)).tolist():
                found.setdefault(row, []).append(mark)
        return {row: "; ".join(marks) for row, marks in found.items()}


def _tally(template: str, noun: str, counts: dict[str, int]) -> list[str]:
    parts = [f"{name}: {cells:,}" for name, cells in counts.items() if cells]
    return [template.format(count_of(sum(counts.values()), noun), listing(parts))] if parts else []


def _count_outside(marks: dict[int, str]) -> list[str]:
    return [f"Found {count_of(len(marks), 'row')} out of range, as where {marks[min(marks)]}"] if marks else []


class Block(Stored, frozen=True):
    """Inputs that are scaled together, as pixels and prepared rows do. Training saw values from `low` to `high`."""

    width: Annotated[int, Meta(gt=0, le=10 * MAX_COLUMNS)]  # a photo has more pixels than a table has columns
    scale: Scale
    offset: Finite
    low: Finite
    high: Finite
    header: tuple[str, ...] = ()
    image_shape: tuple[int, ...] = ()
    picture: str = ""
    """How a picture is made to look like these rows: one of `pictures.STYLES`, or a `photo_style`."""

    features = ()  # no column has a feature of its own

    def __post_init__(self) -> None:
        shape = self.image_shape
        is_image = len(shape) == 3 and min(shape) > 0 and math.prod(shape) == self.width
        is_known = self.picture in ("", *STYLES) or (is_photo_style(self.picture) and shape[:1] == (3,))
        fits = is_image and is_known if shape else not self.picture
        if not fits or len(self.header) not in (0, self.width):
            raise ValueError("the sizes disagree")

    @property
    def names(self) -> list[str]:
        """The columns that are needed."""
        return list(self.header) or [f"column {position}" for position in range(1, self.width + 1)]

    input_names = names

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the offset of each input."""
        return np.full(self.width, self.scale), np.full(self.width, self.offset)

    @property
    def places(self) -> dict[str, list[int]]:
        """The position of the input that each column makes."""
        return {name: [at] for at, name in enumerate(self.names)}

    def encode(
        self, table: Table, indices: Sequence[int], rows: np.ndarray | None = None, *, checked: bool = True
    ) -> tuple[np.ndarray, list[str]]:
        """As `Columns.encode`."""
        values = complete_block(table, indices)[slice(None) if rows is None else rows]
        if values.dtype == np.uint8 and is_photo_style(self.picture):
            return values, []  # the network scales them, for as floats they would take four times the memory
        if (table.divisor > 1 and self.high == 1) or not checked:
            return self.scaled(values, table.divisor), []
        lows, highs = values.min(axis=1).astype(float), values.max(axis=1).astype(float)
        top = _PUBLISHED_TOPS.get(self.picture, 0) if table.matrix is not None and self.high == 1 else 0
        published, span = (lows >= 0) & (top / 2 < highs) & (highs <= top), self.high - self.low
        wrong = (highs > self.high + span) | (lows < self.low - span) | ((highs > 0) & (highs <= 1) & (span >= 16))
        if self.image_shape and (wrong := wrong & ~published).any():  # a model cannot extrapolate to such pixels
            row = int(wrong.argmax())
            raise ValueError(
                f"{table.place(row)} is on a different scale: its values run from {lows[row]:g} to {highs[row]:g}, "
                f"but ran from {self.low:g} to {self.high:g} in training. Give values in the training file's units."
            )
        x = self.scaled(values, np.where(published, top, 1)[:, None])
        divided = [f"Divided the pixels by {top}, as in training"] if published.any() else []
        return x, divided + _count_outside(self.out_of_range(x))

    def out_of_range(self, x: np.ndarray) -> dict[int, str]:
        """As `Columns.out_of_range`. It also marks an image so faint that it may be on a smaller scale."""
        low, faint, high = self.scaled(np.array([self.low, self.high / 15, self.high]))
        peaks, usual = x.max(axis=1), f"training range ({self.low:g} to {self.high:g})"
        marks = {
            f"the pixels fill little of the {usual}": (peaks > low) & (peaks <= faint) & bool(self.image_shape),
            f"a value is outside the {usual}": (x.min(axis=1) < low) | (peaks > high),
        }
        return {row: mark for mark, rows in marks.items() for row in np.flatnonzero(rows).tolist()}

    def scaled(self, values: np.ndarray, divisor: int | np.ndarray = 1) -> np.ndarray:
        """Values in the training file's units as inputs."""
        x = np.divide(values, np.float32(divisor / self.scale), dtype=np.float32, order="C")  # 255 / 255 is exactly 1
        if self.offset:
            x += np.float32(self.offset)
        ENCODED[id(x)] = x
        return x


def complete_block(table: Table, indices: Sequence[int]) -> np.ndarray:
    """Numeric columns side by side, none with a gap."""
    values = table.block(indices)
    if values.dtype.kind == "f" and (gaps := np.isnan(values)).any():
        row, column = divmod(int(gaps.argmax()), len(indices))
        raise ValueError(
            f"{table.place(row)}: {table.names[indices[column]]} has no value. Fill it in, or remove the row."
        )
    return values
