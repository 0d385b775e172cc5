"""Finding the training file's columns in a later table, by name or else by position."""

from typing import Literal, NamedTuple

from gophernet.data.infer.column_kinds import label_beside_pixels
from gophernet.data.read.cells import find_names
from gophernet.data.read.table import Table
from gophernet.wording import count_of, listing

from .preprocessors import Block, Columns

Purpose = Literal["query", "file", "labelled"]
"""A query has no target, a file may have one, and a labelled file must."""


class ExpectedColumns(NamedTuple):
    """The columns that an encoder was fitted on."""

    preprocessor: Columns | Block
    target: str
    file_columns: tuple[str, ...]

    def names(self) -> list[str]:
        """Every name that a column may have."""
        return list(self.file_columns) or [*self.preprocessor.names, self.target]

    def match(self, table: Table, purpose: Purpose) -> tuple[list[int], int | None]:
        """Where the table holds each needed column, and the target if it has one."""
        needed, target = self.preprocessor.names, self.target
        named = isinstance(self.preprocessor, Columns) or bool(self.preprocessor.header)
        if table.header and named:
            *found, at = find_names([*needed, target], table.names)
            absent = [name for name, index in zip(needed, found, strict=True) if index is None]
            absent += [target] if purpose == "labelled" and at is None else []
            if not absent:
                return [index for index in found if index is not None], at
            if purpose == "query" or not all(name.startswith("column ") for name in needed):
                raise ValueError(
                    f"{table.source} lacks {listing(absent)}. It has {listing(table.names)}; add what is missing."
                )
        order = self._order_by_count(table, purpose)
        position = {name: index for index, name in enumerate(order)}
        return [position[name] for name in needed], position.get(target)

    def _order_by_count(self, table: Table, purpose: Purpose) -> list[str]:
        """The names that columns given by position stand for."""
        needed, target, everything = self.preprocessor.names, self.target, self.names()
        count = len(table.columns)
        if count == len(needed) + 1 and purpose != "query":
            at = table.target
            is_image = isinstance(self.preprocessor, Block) and self.preprocessor.image_shape
            if at is None and is_image and not self.file_columns:
                at = label_beside_pixels(table, range(count))
                if at is None:  # MNIST's CSV has the label first, optdigits has it last
                    at = 0 if len(needed) == 784 else count - 1
            if at is not None:
                return [*needed[:at], target, *needed[at:]]
        orders = [] if purpose == "labelled" else [needed, [name for name in everything if name != target]]
        if purpose != "query":
            used = {*needed, target}
            orders = [everything, *orders, [name for name in everything if name in used]]
        for order in orders:
            if len(order) == count:
                return order
        expected = orders[-1] if purpose == "labelled" else needed
        names = f": {listing(expected)}" if isinstance(self.preprocessor, Columns) else ""
        raise ValueError(
            f"{table.source} has {count_of(count, 'value')} a row, but the model needs {len(expected):,}{names}."
        )
