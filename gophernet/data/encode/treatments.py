"""The two ways in which a table's columns become a network's inputs: each on its own, or all on one scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from gophernet.data.pictures.styles import STYLES
from gophernet.data.read.limits import MAX_COLUMNS, check_size
from gophernet.data.read.table import Table
from gophernet.schema import Finite
from gophernet.wording import count_of, figure, listing, quote

from .features import Category, Number, Scale, Stored

# The darkest pixel in the published files of the sets that are trained on in 0–1.
_PUBLISHED_TOPS = {"mnist": 255, "object": 255, "optdigits": 16}


@dataclass(frozen=True)
class Columns:
    """Inputs from columns that each have their own treatment."""

    features: tuple[Number | Category, ...]

    @property
    def names(self) -> list[str]:
        """The columns that are needed."""
        return [feature.name for feature in self.features]

    @property
    def input_names(self) -> list[str]:
        """What each input stands for."""
        return [name for feature in self.features for name in feature.input_names]

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the offset of each input."""
        widths = [len(feature.input_names) for feature in self.features]
        return (
            np.repeat([feature.scale for feature in self.features], widths),
            np.repeat([feature.offset for feature in self.features], widths),
        )

    def encode(
        self, table: Table, indices: Sequence[int], *, strict: bool = False, checked: bool = True
    ) -> tuple[np.ndarray, list[str]]:
        """The inputs for every row, and notes on what was filled in.

        `strict` refuses unknown categories; `checked` refuses numbers on another scale.
        """
        width = len(self.input_names)
        check_size(f"{table.source}, once encoded,", len(table), width)
        x = np.empty((len(table), width), dtype=np.float32)
        gaps, strangers, typical = {}, {}, []
        start = 0
        for feature, index in zip(self.features, indices, strict=True):
            values = feature.read(table, index, strict)
            missing = np.isnan(values)
            gaps[feature.name] = int(missing.sum())
            if isinstance(feature, Category):
                strangers[feature.name] = int((values < 0).sum())
            elif checked and not missing.all():
                present = np.sort(values[~missing])
                typical.append((feature, float(present[len(present) // 2])))
            inputs = feature.spread(np.where(missing, feature.fill, values)) * feature.scale + feature.offset
            x[:, start : start + inputs.shape[1]] = inputs.clip(-1e30, 1e30)
            start += inputs.shape[1]
        _refuse_other_scale(table.source, typical)
        notes = _tally("Filled {} ({})", "missing cell", gaps)
        return x, notes + _tally("Ignored {} with a category that training never saw ({})", "cell", strangers)

    def doubts(self, table: Table, indices: Sequence[int]) -> dict[int, str]:
        """For each row whose answer deserves less trust, the reason."""
        doubts: dict[int, str] = {}
        empty = np.ones(len(table), dtype=bool)
        for feature, index in zip(self.features, indices, strict=True):
            column, values = table.columns[index], feature.read(table, index, False)
            empty &= column.categories[1] < 0 if isinstance(feature, Category) else np.isnan(values)
            for row in np.flatnonzero(values < 0).tolist() if isinstance(feature, Category) else ():
                doubt = f"{feature.name} {quote(column.text(row))} was not seen in training"
                doubts[row] = f"{doubts[row]}; {doubt}" if row in doubts else doubt
        return doubts | dict.fromkeys(np.flatnonzero(empty).tolist(), "every input is missing")


def _tally(template: str, noun: str, counts: dict[str, int]) -> list[str]:
    parts = [f"{name}: {count:,}" for name, count in counts.items() if count]
    return [template.format(count_of(sum(counts.values()), noun), listing(parts))] if parts else []


def _refuse_other_scale(source: str, typical: list[tuple[Number, float]]) -> None:
    """Refuse one column that is far from anything seen in training, or many that are clearly outside it."""

    def outside(feature: Number, value: float, spans: float, ratio: float) -> bool:
        span = feature.high - feature.low
        too_small = feature.low > 0.02 * span and abs(value) < feature.low / ratio and (value != 0 or ratio < 10)
        return too_small or not feature.low - spans * span <= value <= feature.high + spans * span

    far = [pair for pair in typical if outside(*pair, spans=8, ratio=50)]
    odd = [pair for pair in typical if outside(*pair, spans=2, ratio=3)]
    if far or len(odd) >= max(2, len(typical) / 3):
        feature, value = (far or odd)[0]
        raise ValueError(
            f"{source} is on a different scale: {feature.name} is {figure(value)}, but ran from "
            f"{figure(feature.low)} to {figure(feature.high)} in training. Give values in the training file's units."
        )


class Block(Stored, frozen=True):
    """Inputs that share one scale, as pixels and prepared rows do. Training saw values from `low` to `high`."""

    width: Annotated[int, Meta(gt=0, le=MAX_COLUMNS)]
    scale: Scale
    offset: Finite
    low: Finite
    high: Finite
    header: tuple[str, ...] = ()
    image_shape: tuple[int, ...] = ()
    picture: str = ""
    """How a picture is made to look like these rows: one of `pictures.STYLES`."""

    features = ()  # no column has a treatment of its own

    def __post_init__(self) -> None:
        shape = self.image_shape
        is_image = len(shape) == 3 and min(shape) > 0 and math.prod(shape) == self.width
        fits = is_image and self.picture in ("", *STYLES) if shape else not self.picture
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

    def encode(
        self, table: Table, indices: Sequence[int], *, strict: bool = False, checked: bool = True
    ) -> tuple[np.ndarray, list[str]]:
        """As `Columns.encode`. There are no categories here to be `strict` about."""
        values = complete_block(table, indices)
        if (table.divisor > 1 and self.high == 1) or not checked:
            return self.scaled(values, table.divisor), []
        low, high = float(values.min()), float(values.max())
        top = _PUBLISHED_TOPS.get(self.picture, 0)
        if table.matrix is not None and self.high == 1 and low >= 0 and top / 2 < high <= top:
            return self.scaled(values, top), [f"Divided the pixels by {top}, as in training"]
        span = self.high - self.low
        if high > self.high + span or low < self.low - span or (self.high >= 16 and 0 < high <= self.high / 15):
            raise ValueError(
                f"{table.source} is on a different scale: its values run from {low:g} to {high:g}, but ran from "
                f"{self.low:g} to {self.high:g} in training. Give values in the training file's units."
            )
        return self.scaled(values), []

    def scaled(self, values: np.ndarray, divisor: int = 1) -> np.ndarray:
        """Values in the training file's units as inputs."""
        x = np.divide(values, np.float32(divisor / self.scale), dtype=np.float32, order="C")  # 255 / 255 is exactly 1
        if self.offset:
            x += np.float32(self.offset)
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
