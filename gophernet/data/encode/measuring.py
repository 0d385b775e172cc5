"""Holding rows out of a table, and fitting its encoder on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gophernet.data.encoder import Encoder
from gophernet.data.infer.column_kinds import CATEGORY, NUMBER
from gophernet.data.infer.roles import Choices, Roles, assign_roles, choose_target
from gophernet.data.pictures.styles import style_of
from gophernet.data.read.cells import count_of, figure, listing
from gophernet.data.read.limits import MAX_CLASSES
from gophernet.data.read.table import Table
from gophernet.data.splitting import split

from .features import MISSING, Category, Number, Target, positions_in, refuse_unknown
from .treatments import Block, Columns, complete_block

_FEWEST_TO_SPLIT = 25  # below this, every row is needed to learn from, and a score on the rest would be noise


@dataclass
class Fitted:
    """A table's encoder and its encoded rows."""

    encoder: Encoder
    x: np.ndarray
    y: np.ndarray
    held: tuple[np.ndarray, np.ndarray] | None
    lines: list[str]
    target: int


def fit_table(table: Table, choices: Choices) -> Fitted:
    """Decide what the columns are, hold rows out if asked to, and encode with what the training rows show."""
    roles = assign_roles(table, choices)
    target = choose_target(table, roles.target, choices, bool(roles.image_shape))
    raw = target.read(table, roles.target)
    rows = np.flatnonzero(~np.isnan(raw))
    if not len(rows) or raw[rows].min() == raw[rows].max():
        raise ValueError(
            f"{table.source}: {table.names[roles.target]} needs at least two different values to learn from. "
            "Add rows, or choose another --target."
        )
    one_hot = [index for index, kind in roles.inputs.items() if kind == CATEGORY and index not in roles.orders]
    train, held = hold_out(table, target, roles.target, one_hot, choices.holdout)
    if not target.labels:
        target = replace(target, mean=float(raw[train].mean()), deviation=float(raw[train].std()) or 1.0)
    y = target.read(table, roles.target)

    treatment: Columns | Block
    notes: list[str] = []
    if roles.one_scale:
        values = complete_block(table, list(roles.inputs))
        treatment = _fit_block(table, roles, values, train, choices.input_range)
        x = treatment.scaled(values if len(train) == len(values) else values[train], table.divisor)
        x_held = treatment.scaled(values[held], table.divisor)
    else:
        treatment = _fit_columns(table, roles, train, choices.input_range)
        every, notes = treatment.encode(table, list(roles.inputs), strict=False, checked=False)
        x, x_held = every[train], every[held]
    if len(rows) < len(raw):
        notes.append(f"Left out {count_of(len(raw) - len(rows), 'row')} without a target")

    encoder = Encoder(
        treatment, target, _file_columns(table, roles, treatment, target), table.decimal, choices.encoding
    )
    lines = [*table.notes, _describe_target(table, roles.target, target, raw[train]), *_describe_inputs(treatment)]
    lines += _describe_changes(table, roles, target) + notes
    test = (x_held, target.finish(y[held])) if len(held) else None
    return Fitted(encoder, x, target.finish(y[train]), test, lines, roles.target)


def reuse_encoder(table: Table, encoder: Encoder, holdout: float) -> Fitted:
    """The rows that `fit_table` gave when it fitted `encoder` on this table."""
    indices, at = encoder.match(table, "labelled")
    assert at is not None
    features = encoder.treatment.features if isinstance(encoder.treatment, Columns) else ()
    one_hot = [i for i, each in zip(indices, features, strict=False) if isinstance(each, Category) and not each.ordered]
    train, held = hold_out(table, encoder.target, at, one_hot, holdout)
    x, y = encoder.treatment.encode(table, indices, strict=False)[0], encoder.target.read(table, at)
    test = (x[held], encoder.target.finish(y[held])) if len(held) else None
    return Fitted(encoder, x if len(train) == len(x) else x[train], encoder.target.finish(y[train]), test, [], at)


def _file_columns(table: Table, roles: Roles, treatment: Columns | Block, target: Target) -> tuple[str, ...]:
    names = dict(zip(roles.inputs, treatment.names, strict=True)) | {roles.target: target.name}
    if isinstance(treatment, Columns) or treatment.header:
        return tuple(names.get(index, name) for index, name in enumerate(table.names))
    if roles.target == table.target and not roles.left_out:
        return ()
    return tuple(names.get(index, f"unused {index + 1}") for index in range(len(table.columns)))


def hold_out(table: Table, target: Target, at: int, one_hot: list[int], share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and the `share` to test on, of those with a target. `one_hot`: the columns of categories."""
    y = target.read(table, at) if target.labels else table.numbers(at)
    rows = np.flatnonzero(~np.isnan(y))
    if not share or len(rows) < _FEWEST_TO_SPLIT:
        return rows, rows[:0]
    kept, held = (rows[part] for part in split(y[rows].astype(np.int64) if target.labels else y[rows], share))
    # A category that occurred only in held-out rows would be unknown to the model, though it is in the user's file.
    returning = np.zeros(len(held), dtype=bool)
    for index in one_hot:
        codes = table.columns[index].categories[1]
        found, first = np.unique(codes[held], return_index=True)
        returning[first[(found >= 0) & ~np.isin(found, codes[kept])]] = True
    return np.sort(np.append(kept, held[returning])), held[~returning]


def _onto(low: float, high: float, input_range: Sequence[float] | None) -> tuple[float, float]:
    """The scale and offset that map low–high onto the range, by default 0–1."""
    bottom, top = input_range or (0.0, 1.0)
    scale = (top - bottom) / (high - low)
    return float(scale), float(bottom - low * scale)


def _fit_columns(table: Table, roles: Roles, train: np.ndarray, input_range: Sequence[float] | None) -> Columns:
    """Fit each input column. One that never varies in the training rows moves to `roles.left_out`."""
    features: list[Number | Category] = []
    for index, kind in list(roles.inputs.items()):
        feature = (
            _fit_number(table, index, train, input_range)
            if kind == NUMBER
            else _fit_category(table, index, train, roles.orders.get(index), input_range)
        )
        if feature is None:
            del roles.inputs[index]
            roles.left_out[index] = "constant in the training rows"
        else:
            features.append(feature)
    if not features:
        raise ValueError(
            f"{table.source} has no column to learn from: {_left_out(table, roles)}. "
            "To use one, name it in --numeric or --categorical."
        )
    return Columns(tuple(features))


def _fit_number(table: Table, index: int, train: np.ndarray, input_range: Sequence[float] | None) -> Number | None:
    name = table.names[index]
    values = table.numbers(
        index, "Correct it or leave it empty; if the column holds categories, name it in --categorical."
    )[train]
    values = np.sort(values[~np.isnan(values)])
    if not len(values) or values.std() < 1e-30 or values[0] == values[-1]:
        return None
    low, high, mean = float(values[0]), float(values[-1]), float(values.mean())
    scale, offset = _onto(low, high, input_range) if input_range else _onto(mean, mean + float(values.std()), None)
    median = float(values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2
    return Number(name, scale, offset, median, low, high, "".join(table.columns[index].units))


def _fit_category(
    table: Table, index: int, train: np.ndarray, order: tuple[str, ...] | None, input_range: Sequence[float] | None
) -> Category | None:
    name = table.names[index]
    found, codes = table.columns[index].categories
    categories = tuple(found[code] for code in np.unique(codes[train]) if code >= 0) if order is None else order
    gaps = train[codes[train] < 0]
    if order is None and categories and len(gaps):
        # NA beside empty cells means something else than they do.
        texts, spelled = table.columns[index].spelled
        counts = {texts[code]: count for code, count in enumerate(np.bincount(spelled[gaps])) if count > 1}
        words = sorted(text for text in counts if text.isalpha())
        categories += (*words, MISSING) if len(counts) > 1 else (MISSING,)
    if len(categories) > MAX_CLASSES:
        raise ValueError(
            f"{table.source}: {name} has {len(categories):,} categories; the limit is {MAX_CLASSES:,}. "
            "Leave it out with --ignore."
        )
    if not categories:
        return None
    positions = positions_in(categories, table, index)
    if order is not None:
        refuse_unknown(
            positions, table, index, f"category of {name}. Correct it, or add it to the order {listing(categories)}"
        )
    seen = positions[train][~np.isnan(positions[train])].astype(np.int64)
    commonest = float(np.bincount(seen, minlength=1).argmax())
    fill = len(categories) - 1.0 if categories[-1] == MISSING else commonest
    return Category(name, *_onto(0, 1, input_range), fill, categories, order is not None)


def _fit_block(
    table: Table, roles: Roles, values: np.ndarray, train: np.ndarray, input_range: Sequence[float] | None
) -> Block:
    low = min(float(values.min(axis=1)[train].min()) / table.divisor, 0.0)
    high = max(float(values.max(axis=1)[train].max()) / table.divisor, 1.0)
    if not table.prepared:
        high = next((top for top in (1.0, 16.0, 255.0) if high <= top), high)
    scale, offset = _onto(0, 1, input_range) if table.prepared else _onto(low, high, input_range)
    picture = ""
    if roles.image_shape:
        sample = values[train[:: 1 + len(train) // 500]].reshape(-1, *roles.image_shape) / table.divisor
        picture = style_of((sample - low) / (high - low))
    header = tuple(table.names[index] for index in roles.inputs) if table.header else ()
    return Block(len(roles.inputs), scale, offset, low, high, header, roles.image_shape, picture)


def _describe_target(table: Table, at: int, target: Target, values: np.ndarray) -> str:
    name = target.name if table.target is not None else table.names[at]
    if target.labels:
        return f"Target: {name}; classification into {len(target.labels):,} classes ({listing(target.labels)})"
    low, high = (figure(end, target.deviation) for end in (values.min(), values.max()))
    return f"Target: {name}; regression ({low} to {high})"


def _left_out(table: Table, roles: Roles) -> str:
    return listing((f"{table.names[index]} ({reason})" for index, reason in sorted(roles.left_out.items())), 40)


def _describe_changes(table: Table, roles: Roles, target: Target) -> list[str]:
    lines = [f"Left out: {_left_out(table, roles)}"] if roles.left_out else []
    categorical = [index for index, kind in roles.inputs.items() if kind == CATEGORY]
    for index in [*categorical, roles.target] if target.labels else categorical:
        if merged := table.columns[index].merged_spellings():
            lines.append(f"Taken as other spellings of a value in {table.names[index]}: {listing(merged)}")
    return lines


def _describe_inputs(treatment: Columns | Block) -> list[str]:
    if isinstance(treatment, Block):
        what = (
            "×".join(map(str, treatment.image_shape[1:])) + " images"
            if treatment.image_shape
            else f"{treatment.width:,} numbers"
        )
        low, high = (value * treatment.scale + treatment.offset for value in (treatment.low, treatment.high))
        how = (
            "used as they are" if (treatment.scale, treatment.offset) == (1, 0) else f"scaled from {low:g} to {high:g}"
        )
        return [f"Inputs: {what} with values from {treatment.low:g} to {treatment.high:g}, {how}"]
    numbers = [feature.name for feature in treatment.features if isinstance(feature, Number)]
    lines = [f"Numbers, scaled: {listing(numbers, 40)}"] if numbers else []
    for feature in treatment.features:
        if isinstance(feature, Category):
            lines.append(
                f"{'Ordered' if feature.ordered else 'One-hot'}: {feature.name} ({listing(feature.categories)})"
            )
    return lines
