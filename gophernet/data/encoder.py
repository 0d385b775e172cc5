"""The fitted preprocessing, which turns later queries, files and pictures into inputs as training did."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gophernet.schema import restore
from gophernet.wording import count_of, listing, quote

from . import old_formats
from .encode.features import Category, Number, Target
from .encode.fitting import with_percent_rule
from .encode.matching import ExpectedColumns
from .encode.preprocessors import Block, Columns
from .encode.stored_form import FORMAT, StoredEncoder, StoredTarget
from .encode.text.embedding import Arrays, Build
from .encode.text.feature import Text
from .encode.tokens import Tokens
from .infer.roles import Roles
from .listed import read_listed
from .pictures.folders import is_picture_folder, read_test_pictures
from .pictures.styles import is_photo_style, read_picture
from .read.cells import repeated
from .read.columns import TextColumn
from .read.formats import is_data_file, read_tables
from .read.formats.go_formats import as_prepared
from .read.notation import Notation, parts_of
from .read.queries import query_table, row_table
from .read.table import Hints, Table
from .sources import DataOptions


class Rows(NamedTuple):
    """An encoded file: its inputs, its targets if they were asked for, and lines that say what was done to it."""

    x: np.ndarray
    y: np.ndarray | None
    lines: list[str]


@dataclass(frozen=True)
class Encoder:
    """Turns data in the training file's units into a network's inputs, and regression outputs back.

    `load_problem` fits one on the training rows. It is saved with the model through `to_dict`.
    """

    preprocessor: Columns | Block
    target: Target
    file_columns: tuple[str, ...] = ()
    """Every column of the training file, in order. Empty where the format itself sets inputs and target apart."""
    decimal: str = "."
    encoding: str = ""
    """The code page of files that are not Unicode, if training named one."""
    notations: dict[str, Notation] = field(default_factory=dict)
    """How each numeric column writes its numbers."""
    missing: tuple[str, ...] = ()
    """Marks that stand for a gap in any column."""
    tidy: bool = True
    use_metadata: bool = True
    identifiers: tuple[str, ...] = ()
    """The columns that were left out because they only tell the rows apart."""

    @property
    def treatment(self) -> Columns | Block:
        """Another name for `preprocessor`."""
        return self.preprocessor

    @classmethod
    def plain(
        cls,
        inputs: int,
        labels: Sequence[str],
        *,
        input_range: Sequence[float] | None = None,
        picture: str | None = None,
    ) -> "Encoder":
        """An encoder for rows of `inputs` numbers in 0–1. `picture` may be "mnist" or "optdigits"."""
        low, high = input_range or (0.0, 1.0)
        shape = (1, math.isqrt(inputs), math.isqrt(inputs)) if picture else ()
        block = Block(inputs, float(high - low), float(low), 0.0, 1.0, (), shape, picture or "")
        return cls(block, Target("label", tuple(labels), tuple(map(str, range(len(labels))))))

    @classmethod
    def fitted(
        cls, table: Table, roles: Roles, preprocessor: Columns | Block, target: Target, encoding: str | None
    ) -> "Encoder":
        """The encoder for files like `table`."""
        names = dict(zip(roles.inputs, preprocessor.names, strict=True)) | {roles.target: target.name}
        if isinstance(preprocessor, Columns) or preprocessor.header:
            columns = tuple(names.get(index, name) for index, name in enumerate(table.names))
        elif roles.target == table.target and not roles.left_out:
            columns = ()
        else:
            columns = tuple(names.get(index, f"unused {index + 1}") for index in range(len(table.columns)))
        notations = {}
        for index, trained in _numeric(preprocessor, target, list(roles.inputs), roles.target).items():
            notation = with_percent_rule(table.columns[index].notation, trained)
            if table.declares_decimal:
                notation = msgspec.structs.replace(notation, decimal=table.decimal)
            notations[trained.name] = notation
        identifiers = tuple(table.names[index] for index, reason in roles.left_out.items() if reason == "identifier")
        reading = table.decimal, encoding or "", notations, table.missing
        return cls(preprocessor, target, columns, *reading, identifiers=identifiers)

    @property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        return "classification" if self.target.labels else "regression"

    @property
    def labels(self) -> list[str]:
        """The name of each output; empty for regression."""
        return list(self.target.labels)

    @property
    def target_name(self) -> str:
        """The column that is predicted."""
        return self.target.name

    @property
    def inputs(self) -> int:
        """How many inputs the network takes."""
        return len(self.scale)

    @property
    def input_names(self) -> list[str]:
        """What each input stands for, such as `area` or `town=York`."""
        return self.preprocessor.input_names

    @property
    def text_scores(self) -> list[list[int]]:
        """For each column of free text, the positions of the inputs that its linear model gives."""
        columns = self.preprocessor
        if isinstance(columns, Block):
            return []
        return [columns.places[each.name][: each.scores] for each in columns.features if isinstance(each, Text)]

    @property
    def outputs(self) -> int:
        """How many outputs the network gives."""
        return len(self.target.labels) or 1

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(channels, height, width) where rows are images."""
        return self.preprocessor.image_shape or None if isinstance(self.preprocessor, Block) else None

    @property
    def scale(self) -> np.ndarray:
        """Each input is `raw * scale + offset`, where `raw` is the file's number, or 0–1 for a category."""
        return self.preprocessor.affine()[0].astype(np.float32)

    @property
    def offset(self) -> np.ndarray:
        """See `scale`."""
        return self.preprocessor.affine()[1].astype(np.float32)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """A regression's outputs or encoded targets as one number a row, in the training file's units."""
        return np.asarray(outputs, dtype=np.float64).reshape(-1) * self.target.deviation + self.target.mean

    def encode_query(self, text: str) -> np.ndarray:
        """One row of inputs from `5.1,3.5,red` or `length=5.1,width=3.5,colour=red`."""
        return self._encode_row(query_table(text, self._expected.names(), self.decimal))

    def encode_cells(self, cells: Mapping[str, str]) -> np.ndarray:
        """As `encode_query`, from each column's name and the text of its cell."""
        return self._encode_row(row_table([*cells.values()], [*cells], self.decimal))

    def _encode_row(self, table: Table) -> np.ndarray:
        indices, _ = self._expected.match(table, "query")
        names = dict(zip(indices, self.preprocessor.names, strict=True))
        table = self.as_trained(replace(table, header=[names.get(at, "") for at in range(len(table.columns))]), indices)
        for index in indices if isinstance(self.preprocessor, Block) else self.numeric_columns(indices):
            table.refuse(index, table.columns[index].non_numeric, f"is not {table.expected(index)}. Correct it.")
        for feature, index in zip(self.preprocessor.features, indices, strict=False):
            if not isinstance(feature, Number):
                feature.refuse_unknown(table, index)
        return self.preprocessor.encode(table, indices)[0]

    def as_trained(self, table: Table, indices: Sequence[int], target: int | None = None) -> Table:
        """The table with these columns read as training read them, each cell by itself."""
        table = table.with_gaps(self.missing)
        columns = list(table.columns)
        for index, part in [*zip(indices, self.preprocessor.features, strict=False), (target, self.target)]:
            if index is None:
                continue
            if part.name in self.notations:
                columns[index] = columns[index].read_as(self._notation_for(table, index, self.notations[part.name]))
            elif isinstance(part, Category | Target):
                known = part.categories if isinstance(part, Category) else part.spellings
                columns[index] = columns[index].read_as(Notation(), known)
            elif isinstance(part, Tokens) and not part.words:
                columns[index] = columns[index].read_as(Notation(), compares_exactly=True)
        table = replace(table, columns=columns)
        for index, trained in _numeric(self.preprocessor, self.target, indices, target).items():
            if self.notations.get(trained.name, Notation()).needs_percent_sign:
                sizes, is_bare = np.abs(columns[index].numbers), columns[index].unit_positions < 0
                fault = "could be a fraction or a percentage. Training had percentages, so write it with its % sign."
                table.refuse(index, is_bare & (sizes > 0) & (sizes <= 1), fault)
        return table

    def _notation_for(self, table: Table, index: int, trained: Notation) -> Notation:
        """Training's notation, unless the file declares a decimal mark. Raises if a guessed one changes a cell."""
        if table.stores_fractions and not trained.units:
            trained = msgspec.structs.replace(trained, factors=trained.factors | {"%": 0.01})
        column = table.columns[index]
        if isinstance(column, TextColumn) and table.declares_decimal:
            return msgspec.structs.replace(trained, decimal=column.decimal)
        if isinstance(column, TextColumn) and column.decimal not in (trained.decimal, self.decimal):
            differs = np.array([abs(parts_of(text, ".")[0] - parts_of(text, ",")[0]) > 0 for text in column.spellings])
            fault = f"could have decimals or thousands. Save the file with '{trained.decimal}' as its decimal mark."
            table.refuse(index, differs[column.codes], fault)
        return trained

    def numeric_columns(self, indices: Sequence[int], target: int | None = None) -> list[int]:
        """The columns among `indices` and `target` that are read as numbers."""
        inputs = list(_numeric(self.preprocessor, self.target, indices, None))
        return [*inputs, target] if target is not None and self.target.is_numeric else inputs

    def encode_file(self, path: str | os.PathLike[str], *, labelled: bool = False) -> Rows:
        """Encode every row of a file, matching columns by name, or by position if it has no header.

        With `labelled`, the file is test data: it must hold the target, and rows without one are left out. A category
        that training never saw is encoded as all zeros, and is counted.
        """
        return self.encode_table(self.read_table(Path(path), every_row=not labelled), labelled=labelled)

    def hints(self) -> Hints:
        """What can be expected of a file that is like the training file."""
        return Hints(
            known=self._expected.names(),
            usual_decimal=self.decimal,
            usual_encoding=self.encoding,
            tidy=self.tidy,
            use_metadata=self.use_metadata,
        )

    def read_table(self, path: Path, every_row: bool = False, classes_in: str | None = None, **overrides: Any) -> Table:
        """Read a file that should be like the training file. Of a set with a test part, that part.

        `classes_in` names the column of classes, if the file is a list of pictures.
        """
        if is_picture_folder(path):
            block = self._image_block(path)
            return _in_training_units(read_test_pictures(path, block.picture, block.image_shape), block)
        takes_gaps = isinstance(self.preprocessor, Columns)
        # Only a workbook's number format shows that its 0.12 is what training read as 12%.
        overrides["use_metadata"] = self.use_metadata or any("%" in each.units for each in self.notations.values())
        first, test = read_tables(path, replace(self.hints(), every_row=every_row and takes_gaps, **overrides))
        table = test or first
        may_be_list = self.labels and not every_row and len(table.columns) < self.inputs
        if isinstance(images := self.preprocessor, Block) and images.picture and may_be_list:
            options = DataOptions(target=overrides.get("target", classes_in), task="classification")
            if listed := read_listed(table, options, lambda _: (images.picture, images.image_shape)):
                return _in_training_units(listed, images)
        if every_row and table.broken_lines and not takes_gaps:
            raise ValueError(f"{path}, line {listing(table.broken_lines)}: no row of this table. Mend or remove it.")
        has_targets = len(table.columns) >= self.inputs + self.outputs
        if is_data_file(path) and isinstance(self.preprocessor, Block) and not self.file_columns and has_targets:
            return as_prepared(table, self.inputs, self.outputs) or table
        return table

    def encode_table(self, table: Table, *, labelled: bool) -> Rows:
        """As `encode_file`, for a table that has been read."""
        indices, target = self.match_labelled(table) if labelled else (self._expected.match(table, "file")[0], None)
        table = self.as_trained(table, indices, target)
        x, notes = self.preprocessor.encode(table, indices)
        notes = table.notes + table.unreadable(self.numeric_columns(indices, target)) + notes
        if target is None:
            return Rows(x, None, notes)
        values = self.target.read(table, target)
        if (gaps := np.isnan(values)).all():
            raise ValueError(f"{table.source} has no values in {self.target.name}, so nothing can be scored.")
        if gaps.any():
            x, values = x[~gaps], values[~gaps]
            notes.append(f"Left out {count_of(int(gaps.sum()), 'row')} without a target")
        return Rows(x, self.target.encode(values), notes)

    def targets_in(self, table: Table) -> np.ndarray:
        """Each row's class or number, with NaN in the gaps."""
        _, at = self.match_labelled(table)
        return self.target.read(self.as_trained(table, [], at), at)

    def doubts(self, table: Table) -> dict[int, str]:
        """For each row of a table to predict whose answer deserves less trust, the reason."""
        if isinstance(self.preprocessor, Block):
            return {}
        indices, _ = self._expected.match(table, "file")
        table, is_empty = self.as_trained(table, indices), np.ones(len(table), dtype=bool)
        reasons: dict[int, list[str]] = {}

        def note(index: int, name: str, rows: np.ndarray | None, fault: str) -> None:
            for row in [] if rows is None else np.flatnonzero(rows).tolist():
                reasons.setdefault(row, []).append(f"{name} {quote(table.columns[index].text(row))} {fault}")

        for feature, index in zip(self.preprocessor.features, indices, strict=True):
            _, gaps, unknown = feature.read(table, index, np.arange(len(table)))
            is_empty &= gaps
            note(index, feature.name, unknown, "was not seen in training")
        reasons |= {row: ["every input is missing"] for row in np.flatnonzero(is_empty).tolist()}
        for index in self.numeric_columns(indices):
            note(index, table.names[index], table.columns[index].non_numeric, f"is not {table.expected(index)}")
        return {row: "; ".join(each) for row, each in reasons.items()}

    def write_target_encodings(self, x: np.ndarray, out_of_fold: dict[str, np.ndarray]) -> None:
        """Replace the target encodings in the training inputs `x` by their out-of-fold values, in place."""
        for name, values in out_of_fold.items():
            at = self.preprocessor.places[name][: values.shape[1]]
            x[:, at] = values * self.scale[at] + self.offset[at]

    def encode_picture(self, path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
        """The inputs for a drawing or photo, and the image that the network sees (0–1, ink is 1).

        Several characters give a row each, in reading order, and their images stand side by side.
        """
        block = self._image_block(path)
        images = read_picture(Path(path), block.picture, block.image_shape, self.target.labels)
        x = block.scaled(block.low + images.reshape(len(images), -1) * (block.high - block.low))
        return x, np.hstack([*images.mean(axis=1)])

    def _image_block(self, path: str | os.PathLike[str]) -> Block:
        if not isinstance(self.preprocessor, Block) or not self.preprocessor.picture:
            raise ValueError(
                f"This model was not trained on images, so it cannot read {path}. Give it a query or a table."
            )
        return self.preprocessor

    def match_labelled(self, table: Table) -> tuple[list[int], int]:
        """Where a table holds each needed column, and the target."""
        indices, target = self._expected.match(table, "labelled")
        assert target is not None
        return indices, target

    @property
    def _expected(self) -> ExpectedColumns:
        return ExpectedColumns(self.preprocessor, self.target.name, self.file_columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoder) and self.to_dict() == other.to_dict()  # arrays have no plain equality

    def to_dict(self, arrays: Arrays | None = None) -> dict[str, Any]:
        """The encoder as plain data that `json` can write. Its arrays are put in `arrays`, or else written as text."""
        parts: list[Any] = list(self.preprocessor.features or [self.preprocessor])  # a block has no features
        return StoredEncoder(FORMAT, parts, *(getattr(self, each.name) for each in fields(self)[1:])).to_dict(arrays)

    @classmethod
    def from_dict(cls, stored: Any, arrays: Arrays | None = None, build: Build | None = None) -> "Encoder":
        """The encoder that `to_dict` described. Raises ValueError if the description is damaged or too new."""
        record = StoredEncoder.from_dict(stored, arrays, build)
        first, features = record.inputs[0], tuple(part for part in record.inputs if not isinstance(part, Block))
        preprocessor = first if isinstance(first, Block) else Columns(features)
        if record.format < FORMAT:
            numeric = _numeric(preprocessor, record.target, range(len(features)), len(features)).values()
            record.notations, record.tidy = old_formats.implied_schema(record.format, numeric, record.decimal)
            record.use_metadata = False
        encoder = cls(preprocessor, *msgspec.structs.astuple(record)[2:])  # from the target on, the fields are the same
        names = [*preprocessor.names, record.target.name]
        if repeated(names) or not set(names) <= set(encoder._expected.names()):
            raise ValueError("The model's encoder is damaged: its columns disagree. Train the model again.")
        return encoder

    @classmethod
    def names_in(cls, stored: Any) -> Sequence[str]:
        """The input columns of the encoder that `to_dict` described, without its arrays."""
        try:
            return msgspec.convert([feature["name"] for feature in stored["inputs"]], list[str])
        except (LookupError, TypeError, msgspec.ValidationError):  # a block, which has no arrays, or damage
            return cls.from_dict(stored).preprocessor.names

    @classmethod
    def target_in(cls, stored: Any) -> Target:
        """The target of the encoder that `to_dict` described, without its arrays."""
        return restore(stored, StoredTarget, FORMAT, "The model's encoder", "Train the model again.").target


def _in_training_units(pictures: Table, block: Block) -> Table:
    if is_photo_style(block.picture):
        return pictures
    assert pictures.matrix is not None
    pixels = block.low + pictures.matrix * np.float32((block.high - block.low) / 255)
    return replace(Table.of_arrays(pictures.source, pixels, pictures.columns[-1]), notes=pictures.notes)


def _numeric(
    preprocessor: Columns | Block, target: Target, indices: Sequence[int], at: int | None
) -> dict[int, Number | Target]:
    """The numeric features and a regression's target, by column index."""
    features = zip(indices, preprocessor.features, strict=False)
    numeric: dict[int, Number | Target] = {index: each for index, each in features if isinstance(each, Number)}
    return numeric if at is None or target.labels else numeric | {at: target}
