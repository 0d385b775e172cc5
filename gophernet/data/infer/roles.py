"""Combining what the user said with what a table shows, into a role for each column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gophernet.data.encode.features import Target, positions_of
from gophernet.data.read.cells import clean, listing
from gophernet.data.read.limits import MAX_CLASSES
from gophernet.data.read.table import Table

from . import column_kinds as inference
from .column_kinds import CATEGORY, NUMBER, column_called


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
    encoding: str = ""


@dataclass
class Roles:
    """What each column is for. Columns go by their index."""

    target: int
    inputs: dict[int, str]
    """NUMBER or CATEGORY for each input column."""
    left_out: dict[int, str]
    """The reason for each unused column."""
    orders: dict[int, tuple[str, ...]]
    one_scale: bool = False
    image_shape: tuple[int, ...] = ()


def assign_roles(table: Table, choices: Choices) -> Roles:
    """Decide on the target, and on how each other column is used."""
    if len(table.columns) < 2:
        raise ValueError(
            f"{table.source} has only one column. It needs inputs and a target, separated by commas or tabs."
        )
    ordered = (*table.ordered.items(), *choices.ordered.items())
    orders = {column_called(table, name, "--ordered"): _distinct(order, "--ordered") for name, order in ordered}
    forced = dict.fromkeys(orders, CATEGORY)
    forced |= {column_called(table, name, "--categorical"): CATEGORY for name in choices.categorical}
    forced |= {column_called(table, name, "--numeric"): NUMBER for name in choices.numeric}
    left_out = {column_called(table, name, "--ignore"): "as asked" for name in choices.ignore}
    if 0 not in forced and not table.prepared and inference.is_index(table):
        left_out.setdefault(0, "identifier")
    rest = [index for index in range(len(table.columns)) if index not in left_out]
    target = (
        inference.find_target(table, rest)
        if choices.target is None
        else column_called(table, choices.target, "--target")
    )
    left_out.pop(target, None)
    rest = [index for index in rest if index != target]
    if not rest and left_out.get(0) == "identifier":  # as the only input, it is the x of a curve
        forced[0], rest = NUMBER, [0]
        del left_out[0]

    if rest and forced.keys().isdisjoint(rest):
        shape = inference.image_shape_of(table, rest)
        if shape or table.prepared:
            return Roles(target, dict.fromkeys(rest, NUMBER), left_out, orders, True, shape)
    kinds = {index: forced.get(index) or inference.treatment_of(table, index) for index in rest}
    inputs = {index: kind for index, kind in kinds.items() if kind in (NUMBER, CATEGORY)}
    return Roles(target, inputs, left_out | {index: kinds[index] for index in rest if index not in inputs}, orders)


def choose_target(table: Table, at: int, choices: Choices, images: bool) -> Target:
    """The target's name and classes. A number's scale is left to be fitted."""
    labels, spellings = _classes(table, at, choices, images)
    named = table.header is not None and (table.header[at] or table.target is None)
    return Target(
        table.names[at] if named else inference.spare_name("label" if labels else "target", table.names),
        labels,
        spellings,
    )


def _classes(table: Table, at: int, choices: Choices, images: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The label of each class and its spelling in the file. Both are empty for regression."""
    if choices.task == "regression":
        if table.labels or choices.labels:
            raise ValueError(
                f"{table.source} has classes as its target, which cannot be regressed. Leave out --task or --labels."
            )
        return (), ()
    if not (choices.task or choices.labels or inference.is_classification(table, at, images)):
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
    given = _distinct(choices.labels, "--labels")
    if len(set(positions_of(found, given)) - {-1}) == len(found):
        return given, given
    if len(given) == len(found) and inference.kind_of_values(column) == NUMBER:
        return given, found
    raise ValueError(
        f"--labels gives {listing(given)}, but {table.source} has {len(found)} classes: {listing(found)}. "
        "Correct it or leave it out."
    )


def _distinct(texts: Sequence[str], flag: str) -> tuple[str, ...]:
    names = tuple(clean(str(text)) for text in texts)
    if not all(names) or len(set(names)) < max(len(names), 1):
        raise ValueError(f"{flag} has an empty or repeated value: {listing(names)}. Give each value once.")
    return names
