"""Combining what the user said with what a table shows, into a role for each column."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from gophernet.data.read.cells import clean, positions_of
from gophernet.data.read.limits import MAX_CLASSES
from gophernet.data.read.table import Table
from gophernet.data.sources import DataOptions
from gophernet.wording import listing, option

from . import column_kinds
from .column_kinds import CATEGORY, NUMBER, VALUES, WORDS, column_called, find_target


@dataclass
class Roles:
    """What each column is for. Columns are identified by index."""

    target: int
    inputs: dict[int, str]
    """One of `KINDS` for each input column."""
    left_out: dict[int, str]
    """The reason for each unused column."""
    orders: dict[int, tuple[str, ...]]
    one_scale: bool
    """Whether all inputs are scaled together, as pixels are."""
    image_shape: tuple[int, ...]
    target_name: str
    labels: tuple[str, ...]
    """The classes; empty for a regression."""
    spellings: tuple[str, ...]
    """How the file writes each class."""

    @property
    def one_hot(self) -> list[int]:
        """The columns of categories without an order."""
        return [index for index, kind in self.inputs.items() if kind == CATEGORY and index not in self.orders]

    def reasons(self, table: Table) -> str:
        """The unused columns, each with its reason."""
        return listing((f"{table.names[index]} ({reason})" for index, reason in sorted(self.left_out.items())), 40)


def assign_roles(table: Table, options: DataOptions) -> Roles:
    """Decide on the target, and on how each other column is used."""
    if len(table.columns) < 2:
        raise ValueError(
            f"{table.source} has only one column. It needs inputs and a target, separated by commas or tabs."
        )
    if table.picture and not os.path.isdir(table.source):  # these named columns of the table that listed the pictures
        options = structs.replace(options, target=None, ignore=(), categorical=())
    ordered = (*table.ordered.items(), *(options.ordered or {}).items())
    orders = {column_called(table, name, "ordered"): _distinct(order, "ordered") for name, order in ordered}
    forced = dict.fromkeys([*orders, *table.categorical], CATEGORY)
    forced |= {column_called(table, name, "text"): WORDS for name in options.text}
    forced |= {column_called(table, name, "categorical"): CATEGORY for name in options.categorical}
    forced |= {column_called(table, name, "numeric"): NUMBER for name in options.numeric}
    left_out = {column_called(table, name, "ignore"): "as asked" for name in options.ignore}
    if options.group:  # every test row is from a new group, so the column is no use as an input
        left_out[column_called(table, options.group, "group")] = "as asked"
    if 0 not in forced and not table.prepared and table.numbers_its_rows:
        left_out.setdefault(0, "identifier")
    rest = [index for index in range(len(table.columns)) if index not in left_out]
    target = find_target(table, rest) if options.target is None else column_called(table, options.target, "target")
    left_out.pop(target, None)
    rest = [index for index in rest if index != target]
    if not rest and left_out.get(0) == "identifier":  # as the only input, it is the x of a curve
        forced[0], rest = NUMBER, [0]
        del left_out[0]

    unforced = bool(rest) and forced.keys().isdisjoint(rest)
    shape = column_kinds.image_shape_of(table, rest) if unforced else ()
    one_scale = unforced and (bool(shape) or table.prepared)
    kinds = {i: NUMBER if one_scale else forced.get(i) or column_kinds.infer_kind(table, i) for i in rest}
    kinds |= {index: NUMBER for index in table.numeric - forced.keys() if kinds.get(index) in (CATEGORY, VALUES)}
    for index in forced.keys() - orders.keys():
        if kinds.get(index) == CATEGORY and len(table.columns[index].categories[0]) > column_kinds.MOST_ONE_HOT:
            kinds[index] = VALUES
    inputs = {index: kind for index, kind in kinds.items() if kind in column_kinds.KINDS}
    left_out |= {index: kinds[index] for index in rest if index not in inputs}
    labels, spellings = _classes(table, target, options, bool(shape))
    named = table.header is not None and (table.header[target] or table.target is None)
    usual = "label" if labels else "target"
    name = table.names[target] if named else column_kinds.spare_name(usual, table.header or ())
    return Roles(target, inputs, left_out, orders, one_scale, shape, name, labels, spellings)


def _classes(table: Table, at: int, options: DataOptions, images: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The label of each class and its spelling in the file. Both are empty for regression."""
    if options.task == "regression":
        if table.labels or options.labels:
            raise ValueError(
                f"{table.source} has classes as its target, which cannot be regressed. "
                f"Leave out {option('task')} or {option('labels')}."
            )
        return (), ()
    if not (options.task or options.labels or column_kinds.is_classification(table, at, images)):
        return (), ()
    column = table.columns[at]
    names, codes = column.categories
    is_declared = options.task or options.labels or at in table.categorical
    if not is_declared and column.non_numeric.any() and column_kinds.kind_of_values(column) == NUMBER:
        names = [names[code] for code in sorted(set(codes[~column.non_numeric]) - {-1})]  # stray words are gaps
    found = tuple(table.labels or names)
    if len(found) > MAX_CLASSES or (len(found) == len(table) > 20 and not options.task):
        raise ValueError(
            f"{table.source}: {table.names[at]} has {len(found):,} different values in {len(table):,} rows, too many "
            f"for classes (the limit is {MAX_CLASSES:,}). Choose another {option('target')}."
        )
    if not options.labels:
        return found, found
    given = _distinct(options.labels, "labels")
    if len(set(positions_of(found, given)) - {-1}) == len(found):
        return given, given
    if len(given) == len(found) and column_kinds.kind_of_values(column) == NUMBER:
        return given, found
    raise ValueError(
        f"{option('labels')} gives {listing(given)}, but {table.source} has {len(found)} classes: {listing(found)}. "
        "Correct it or leave it out."
    )


def _distinct(texts: Sequence[str], purpose: str) -> tuple[str, ...]:
    names = tuple(clean(str(text)) for text in texts)
    if not all(names) or len(set(names)) < max(len(names), 1):
        raise ValueError(f"{option(purpose)} has an empty or repeated value: {listing(names)}. Give each value once.")
    return names
