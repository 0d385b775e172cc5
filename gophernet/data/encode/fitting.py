"""Fitting the encoding of a table to its training rows."""

from functools import cache

import numpy as np
from msgspec.structs import replace

from gophernet.data.infer.column_kinds import CATEGORY, DATE, NUMBER, VALUES, WORDS
from gophernet.data.infer.roles import Roles
from gophernet.data.pictures.styles import is_photo_style, style_of
from gophernet.data.read.notation import Notation
from gophernet.data.read.table import Table
from gophernet.schema import Pair
from gophernet.wording import listing, option

from .datetimes import Datetime
from .features import MISSING, Category, Number, Target, check_known, positions_in
from .preprocessors import Block, Columns, Feature, complete_block
from .text.embedding import Embedder
from .text.feature import Text
from .tokens import Tokens, regression_targets

_MIN_GAPS_FOR_INDICATOR = 5


def read_target(table: Table, roles: Roles) -> np.ndarray:
    """Each row's class or number, with NaN in the gaps."""
    values = Target(roles.target_name, roles.labels, roles.spellings).read(table, roles.target)
    present = values[~np.isnan(values)]
    if not len(present) or present.min() == present.max():
        raise ValueError(
            f"{table.source}: {table.names[roles.target]} needs at least two different values to learn from. "
            f"Add rows, or choose another {option('target')}."
        )
    return values


def fit_target(table: Table, roles: Roles, values: np.ndarray) -> Target:
    """The target, scaled by its `values` in the training rows if it is a number."""
    if roles.labels:
        return Target(roles.target_name, roles.labels, roles.spellings)
    unit, *others = table.columns[roles.target].units or [""]
    if others:
        units = listing(each or "plain fractions" for each in (unit, *others))
        raise ValueError(f"{table.source}: {roles.target_name} mixes the units {units}. Convert them to one.")
    return Target(roles.target_name, mean=float(values.mean()), deviation=float(values.std()) or 1.0, unit=unit)


def with_percent_rule(notation: Notation, trained: Number | Target) -> Notation:
    """A column of fractions also takes 12% for 0.12, which is how a workbook's CSV writes it."""
    most = max(trained.high, -trained.low) if isinstance(trained, Number) else abs(trained.mean) + 2 * trained.deviation
    return notation if notation.units or most > 1.5 else replace(notation, factors=notation.factors | {"%": 0.01})


def _min_max(low: float, high: float, input_range: Pair | None) -> tuple[float, float]:
    """The scale and offset that map low–high onto the range, by default 0–1."""
    bottom, top = input_range or (0.0, 1.0)
    scale = (top - bottom) / (high - low)
    return float(scale), float(bottom - low * scale)


def fit_columns(
    table: Table,
    roles: Roles,
    train: np.ndarray,
    y: np.ndarray,
    dates: str | None,
    input_range: Pair | None,
    groups: np.ndarray | None = None,
    embed: Embedder | None = None,
    sample_weight: np.ndarray | None = None,
) -> tuple[Columns, dict[str, np.ndarray]]:
    """Fit each input column on the rows `train` with targets `y`. Also gives their out-of-fold target encodings.

    A column that never varies in those rows moves to `roles.left_out`.
    """
    features, out_of_fold, targets = [], {}, cache(lambda: regression_targets(y, len(roles.labels)))
    weights = np.ones(len(train), np.float32) if sample_weight is None else sample_weight / sample_weight.mean()
    for index, kind in list(roles.inputs.items()):
        feature: Feature | None = None
        if kind == NUMBER:
            feature = _fit_number(table, index, train, input_range)
        elif kind == CATEGORY:
            feature = _fit_category(table, index, train, roles.orders.get(index), input_range)
        elif kind == DATE:
            feature = Datetime.fit(table, index, train, dates, input_range)
        elif fitted := (
            Text.fit(table, index, train, y, len(roles.labels), input_range, groups, embed, weights)
            if kind == WORDS
            else Tokens.fit(table, index, train, targets(), input_range, groups, weights)
        ):
            feature, out_of_fold[table.names[index]] = fitted
        if feature is None:
            del roles.inputs[index]
            roles.left_out[index] = "nothing repeats" if kind in (WORDS, VALUES) else "constant in the training rows"
        else:
            features.append(feature)
    if not features:
        raise ValueError(
            f"{table.source} has no column to learn from: {roles.reasons(table)}. "
            f"To use one, name it in {option('numeric')}, {option('categorical')} or {option('text')}."
        )
    return Columns(tuple(features)), out_of_fold


def _fit_number(table: Table, index: int, train: np.ndarray, input_range: Pair | None) -> Number | None:
    name = table.names[index]
    values = table.numbers(
        index, f"Correct it or leave it empty; if the column holds categories, name it in {option('categorical')}."
    )[train]
    values.sort()  # faster than partitioning at every quantile below; NaN comes last
    values = values[: values.searchsorted(np.nan)]
    if not len(values) or values[0] == values[-1] or (deviation := float(values.std())) < 1e-30:
        return None
    low, high = float(values[0]), float(values[-1])
    median = float(values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2
    # Centred on a mean that an outlier has moved far away, the other values would be equal in float32.
    has_outlier = deviation > 100 * (values[3 * len(values) // 4] - values[len(values) // 4]) > 0
    centre = median if has_outlier else float(values.mean())
    scale, offset = _min_max(low, high, input_range) if input_range else _min_max(centre, centre + deviation, None)
    gap_range = input_range or (0.0, 1.0) if len(train) - len(values) >= _MIN_GAPS_FOR_INDICATOR else None
    units = table.columns[index].notation.units
    unit, mixed = ("", units) if len(units) > 1 else ("".join(units), ())
    return Number(name, scale, offset, median, low, high, unit, gap_range, mixed)


def _fit_category(
    table: Table, index: int, train: np.ndarray, order: tuple[str, ...] | None, input_range: Pair | None
) -> Category | None:
    name = table.names[index]
    found, codes = table.columns[index].categories
    categories = tuple(found[code] for code in np.unique(codes[train]) if code >= 0) if order is None else order
    gaps = train[codes[train] < 0]
    if order is None and categories and len(gaps):
        # A column with both NA and empty cells means different things by them.
        texts, spelled = table.columns[index].spelled
        counts = {texts[code]: count for code, count in enumerate(np.bincount(spelled[gaps])) if count > 1}
        words = sorted(text for text in counts if text.isalpha())
        categories += (*words, MISSING) if len(counts) > 1 else (MISSING,)
    if not categories:
        return None
    positions = positions_in(categories, table, index)
    if order is not None:
        what = f"category of {name}. Correct it, or add it to the order {listing(categories)}"
        check_known(positions, table, index, what)
    seen = positions[train][~np.isnan(positions[train])].astype(np.int64)
    commonest = float(np.bincount(seen, minlength=1).argmax())
    fill = len(categories) - 1.0 if categories[-1] == MISSING else commonest
    return Category(name, *_min_max(0, 1, input_range), fill, categories, order is not None)


def fit_block(table: Table, roles: Roles, train: np.ndarray, input_range: Pair | None) -> Block:
    """Fit inputs that are scaled together."""
    values = complete_block(table, list(roles.inputs))
    low = min(float(values.min(axis=1)[train].min()) / table.divisor, 0.0)
    high = max(float(values.max(axis=1)[train].max()) / table.divisor, 1.0)
    if not table.prepared:
        high = 255.0 if table.picture else next((top for top in (1.0, 16.0, 255.0) if high <= top), high)
    scale, offset = _min_max(0, 1, input_range) if table.prepared else _min_max(low, high, input_range)
    if is_photo_style(table.picture):
        scale, offset = 1.0, 0.0
    picture = table.picture if roles.image_shape else ""
    if roles.image_shape and not picture:
        sample = values[train[:: 1 + len(train) // 500]].reshape(-1, *roles.image_shape) / table.divisor
        picture = style_of((sample - low) / (high - low))
    header = tuple(table.names[index] for index in roles.inputs) if table.header else ()
    return Block(len(roles.inputs), scale, offset, low, high, header, roles.image_shape, picture)
