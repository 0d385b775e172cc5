"""Turning a table into a problem to learn: choose its columns, hold rows out, and fit the encoder on the rest."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from . import inference
from .cells import category_key, clean, count_of, listing
from .encoder import Encoder
from .features import Category, Number, Target, positions_in, refuse_unknown
from .inference import CATEGORY, NUMBER
from .inputs import Block, Columns, complete_block
from .limits import MAX_CLASSES
from .pictures import style_of
from .splitting import split
from .table import Table

_FEWEST_TO_SPLIT = 25  # below this, every row is needed to learn from, and a score on the rest would be noise


@dataclass(frozen=True, eq=False)
class Problem:
    """Encoded data, ready for `fit`."""

    name: str
    x: np.ndarray
    """Training inputs: float32, one row a sample."""
    y: np.ndarray
    """int64 labels of shape (rows,), or standardised float32 targets of shape (rows, 1)."""
    x_test: np.ndarray | None
    y_test: np.ndarray | None
    encoder: Encoder
    lines: list[str]
    """What was read and understood, as plain text for the user."""
    fingerprint: str
    """Equal for runs whose scores compare: the same rows, target and test rows, however the inputs are scaled."""

    @property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        return self.encoder.task

    @property
    def labels(self) -> list[str]:
        """The name of each class; empty for regression."""
        return self.encoder.labels

    @property
    def inputs(self) -> int:
        """How many inputs a network needs."""
        return self.x.shape[1]

    @property
    def outputs(self) -> int:
        """How many outputs a network needs."""
        return self.encoder.outputs

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(channels, height, width) where rows are images."""
        return self.encoder.image_shape


@dataclass(frozen=True)
class Choices:
    """What the user has said about a table. `load_problem` describes each field."""

    target: str | None = None
    task: str | None = None
    labels: Sequence[str] | None = None
    ordered: Mapping[str, Sequence[str]] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    input_range: Sequence[float] | None = None
    holdout: float = 0.0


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
    if len(table.columns) < 2:
        raise ValueError(
            f"{table.source} has only one column. It needs inputs and a target, separated by commas or tabs."
        )
    at = (
        inference.find_target(table)
        if choices.target is None
        else inference.column_called(table, choices.target, "--target")
    )
    labels, spellings = _classes(table, at, choices)
    name = table.names[at] if table.header or table.target is None else "label" if labels else "target"
    raw = Target(name, labels, spellings).read(table, at)
    rows = np.flatnonzero(~np.isnan(raw))
    if len(np.unique(raw[rows])) < 2:
        raise ValueError(
            f"{table.source}: {name} needs at least two different values to learn from. Add rows, or choose another --target."
        )

    ignored = {inference.column_called(table, column, "--ignore") for column in choices.ignore}
    indices = [index for index in range(len(table.columns)) if index != at and index not in ignored]
    orders = {
        inference.column_called(table, column, "--ordered"): order
        for column, order in {**table.ordered, **choices.ordered}.items()
    }
    forced = dict.fromkeys(orders, CATEGORY)
    forced |= {inference.column_called(table, column, "--categorical"): CATEGORY for column in choices.categorical}
    forced |= {inference.column_called(table, column, "--numeric"): NUMBER for column in choices.numeric}
    reasons = dict.fromkeys(sorted(ignored - {at}), "as asked")
    if (
        inference.is_square(len(indices) - 1)
        and not table.prepared
        and inference.treatment_of(table, indices[0], False) in ("identifier", "row numbers")
    ):
        reasons[indices.pop(0)] = "identifier"
    shape = None if forced or not indices else inference.image_shape_of(table, indices)
    as_block = bool(shape) or (table.prepared and not forced and bool(indices))
    kinds = (
        {}
        if as_block
        else {index: forced.get(index) or inference.treatment_of(table, index, len(indices) == 1) for index in indices}
    )
    reasons |= {index: kind for index, kind in kinds.items() if kind not in (NUMBER, CATEGORY)}

    one_hot = [index for index, kind in kinds.items() if kind == CATEGORY and index not in orders]
    train, held = _hold_out(
        table,
        rows,
        raw.astype(np.int64, copy=False)
        if labels and len(rows) == len(raw)
        else np.nan_to_num(raw).astype(np.int64)
        if labels
        else raw,
        one_hot,
        choices.holdout,
    )
    treatment: Columns | Block
    if as_block:
        treatment = _fit_block(table, indices, train, shape, choices.input_range)
    else:
        features = {}
        for index in indices:
            if index in reasons:
                continue
            feature = (
                _fit_number(table, index, train, choices.input_range)
                if kinds[index] == NUMBER
                else _fit_category(table, index, train, orders.get(index), choices.input_range)
            )
            if feature is None:
                reasons[index] = "constant in the training rows"
            else:
                features[index] = feature
        indices, treatment = list(features), Columns(tuple(features.values()))
    left_out = listing(f"{table.names[index]} ({reasons[index]})" for index in sorted(reasons))
    if not indices:
        raise ValueError(
            f"{table.source} has no column to learn from: {left_out}. To use one, pass --numeric or --categorical."
        )

    target = (
        Target(name, labels, spellings)
        if labels
        else Target(name, mean=float(raw[train].mean()), deviation=float(raw[train].std()) or 1.0)
    )
    y = raw if labels else (raw - target.mean) / target.deviation
    file_columns = tuple(name if index == at else column for index, column in enumerate(table.names))
    if isinstance(treatment, Block) and not treatment.header:
        target = Target("label" if labels else "target", labels, spellings, target.mean, target.deviation)
        file_columns = (
            () if at == len(indices) and not reasons else _block_columns(table, treatment, indices, at, target.name)
        )
    encoder = Encoder(treatment, target, file_columns, table.decimal)

    notes: list[str] = []
    if isinstance(treatment, Block):
        values = complete_block(table, indices)
        x, x_held = (
            treatment.scaled(values if len(part) == len(values) else values[part], table.divisor)
            for part in (train, held)
        )
    else:
        every, notes = treatment.encode(table, indices, strict=False, checked=False)
        x, x_held = every[train], every[held]
    lines = [*table.notes, _describe_target(name, target, raw[train]), *_describe_inputs(treatment)]
    lines += [f"Left out: {left_out}"] if reasons else []
    lines += [f"Left out {count_of(len(raw) - len(rows), 'row')} without a target"] if len(rows) < len(raw) else []
    for index in [*(index for index in indices if kinds.get(index) == CATEGORY), *([at] if labels else [])]:
        if merged := table.columns[index].merged_spellings():
            lines.append(f"Read as other spellings of the same value in {table.names[index]}: {listing(merged)}")
    return Fitted(
        encoder, x, target.finish(y[train]), (x_held, target.finish(y[held])) if len(held) else None, lines + notes, at
    )


def _block_columns(table: Table, block: Block, indices: list[int], at: int, target: str) -> tuple[str, ...]:
    names = dict(zip(indices, block.names, strict=True)) | {at: target}
    return tuple(names.get(index, f"unused {index + 1}") for index in range(len(table.columns)))


def _classes(table: Table, at: int, choices: Choices) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The label of each class and its spelling in the file. Both are empty for regression."""
    if choices.task == "regression":
        if table.labels or choices.labels:
            raise ValueError(
                f"{table.source} has classes as its target, which cannot be regressed. Leave out --task or -labels."
            )
        return (), ()
    if not (choices.task or choices.labels or inference.is_classification(table, at)):
        return (), ()
    column = table.columns[at]
    if not (choices.task or choices.labels) and inference.kind_of_values(column) == NUMBER:
        table.numbers(at, "Correct it, or pass --task classification if it is a class.")
    found = tuple(table.labels or column.categories[0])
    if len(found) > MAX_CLASSES or (len(found) == len(table) > 20 and not choices.task):
        raise ValueError(
            f"{table.source}: {table.names[at]} has {len(found):,} different values in {len(table):,} rows, too many "
            f"for classes (the limit is {MAX_CLASSES:,}). Choose another --target."
        )
    if not choices.labels:
        return found, found
    given = _distinct(choices.labels, "-labels")
    if {category_key(label) for label in found} <= {category_key(label) for label in given}:
        return given, given
    if len(given) == len(found) and inference.kind_of_values(column) == NUMBER:
        return given, found
    raise ValueError(
        f"-labels gives {listing(given)}, but {table.source} has {len(found)} classes: {listing(found)}. Correct it or leave it out."
    )


def _distinct(texts: Sequence[str], flag: str) -> tuple[str, ...]:
    names = tuple(clean(str(text)) for text in texts)
    if not all(names) or len({category_key(name) for name in names}) < max(len(names), 1):
        raise ValueError(f"{flag} has an empty or repeated value: {listing(names)}. Give each value once.")
    return names


def _hold_out(
    table: Table, rows: np.ndarray, y: np.ndarray, one_hot: list[int], share: float
) -> tuple[np.ndarray, np.ndarray]:
    kept, held = (rows[part] for part in split(y[rows], share if len(rows) >= _FEWEST_TO_SPLIT else 0))
    # A category that occurred only in held-out rows would be unknown to the model, though it is in the user's file.
    for index in one_hot:
        codes = table.columns[index].categories[1]
        found, first = np.unique(codes[held], return_index=True)
        back = first[(found >= 0) & ~np.isin(found, codes[kept])]
        kept, held = np.sort(np.append(kept, held[back])), np.delete(held, back)
    return kept, held


def _onto(low: float, high: float, input_range: Sequence[float] | None) -> tuple[float, float]:
    """The scale and offset that map low–high onto the range, by default 0–1."""
    bottom, top = input_range or (0.0, 1.0)
    scale = (top - bottom) / (high - low)
    return float(scale), float(bottom - low * scale)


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
    table: Table, index: int, train: np.ndarray, order: Sequence[str] | None, input_range: Sequence[float] | None
) -> Category | None:
    name = table.names[index]
    found, codes = table.columns[index].categories
    categories = (
        tuple(found[code] for code in np.unique(codes[train]) if code >= 0)
        if order is None
        else _distinct(order, "--ordered")
    )
    if len(categories) > MAX_CLASSES:
        raise ValueError(
            f"{table.source}: {name} has {len(categories):,} categories; the limit is {MAX_CLASSES:,}. Leave it out with --ignore."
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
    return Category(name, *_onto(0, 1, input_range), commonest, categories, order is not None)


def _fit_block(
    table: Table,
    indices: list[int],
    train: np.ndarray,
    shape: tuple[int, ...] | None,
    input_range: Sequence[float] | None,
) -> Block:
    values = complete_block(table, indices)
    low, high = (
        float(values.min(axis=1)[train].min()) / table.divisor,
        float(values.max(axis=1)[train].max()) / table.divisor,
    )
    if table.prepared:
        low, high, ends = min(low, 0.0), max(high, 1.0), (0.0, 1.0)
    else:
        top = next((top for top in (1.0, 16.0, 255.0) if high <= top), high)
        low, high = ends = min(low, 0.0), top
    picture = (
        style_of((values[train[:: 1 + len(train) // 500]].reshape(-1, *shape) / table.divisor - low) / (high - low))
        if shape
        else ""
    )
    header = tuple(table.names[index] for index in indices) if table.header else ()
    return Block(len(indices), *_onto(*ends, input_range), low, high, header, shape or (), picture)


def _describe_target(name: str, target: Target, values: np.ndarray) -> str:
    if target.labels:
        return f"Target: {name}; classification into {len(target.labels):,} classes ({listing(target.labels)})"
    return f"Target: {name}; regression ({values.min():g} to {values.max():g})"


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


def fingerprint(tables: Sequence[Table], *details: object) -> str:
    """A digest of what the tables hold, however their files spell it."""
    digest = hashlib.sha256(repr(details).encode())
    for table in tables:
        done = 0
        if table.matrix is not None and table.matrix.shape[1] >= 64:
            digest.update(np.ascontiguousarray(table.matrix).data)
            done = table.matrix.shape[1]
        for column in table.columns[done:]:
            if column.words.any():
                names, codes = column.categories
                digest.update(repr([category_key(name) for name in names]).encode() + codes.tobytes())
            else:
                digest.update(np.nan_to_num(column.numbers, nan=np.inf).tobytes())
    return digest.hexdigest()[:16]
