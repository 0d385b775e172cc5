"""A data set as training takes it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gophernet.schema import Field, Pair, about
from gophernet.wording import count_of, option

from .encode.describing import describe
from .encode.features import Category
from .encode.measuring import fit_inputs, fit_target, read_target
from .encoder import Encoder
from .infer.roles import assign_roles
from .read.cells import sorting_key
from .read.table import Table
from .sources import Source
from .splitting import hold_out

_INPUT_RANGE = Field("input_range", Pair | None, Pair, about("The range of the inputs."))


@dataclass
class Contents:
    """What a source's files hold. They are read once, however often they are encoded."""

    name: str
    source: Source
    table: Table
    test: Table | None = None

    def __post_init__(self) -> None:
        options = self.source.options
        self.holdout = options.holdout
        self.test_file = Path(options.test) if options.test else None
        self.test = None if self.test_file else self.test

    def test_table(self, encoder: Encoder) -> Table | None:
        """The test data. A file of it is read as `encoder` expects it."""
        if self.test is None and self.test_file:
            self.test = encoder.read_table(self.test_file, decimal=self.source.options.decimal)
        return self.test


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
    """Equal for the same rows, target and test rows, however the inputs are chosen and scaled."""
    contents: Contents
    input_range: Pair | None

    @classmethod
    def of(
        cls, contents: Contents, input_range: Sequence[float] | None = None, encoder: Encoder | None = None
    ) -> "Problem":
        """Hold rows out if there is no test data, fit an encoder on the rest unless one is given, and encode."""
        table, options, span = contents.table, contents.source.options, _INPUT_RANGE.checked(input_range)
        share = 0.0 if contents.test or contents.test_file else contents.holdout
        origin = f"the built-in set {contents.name}" if contents.source.built_in else table.source
        lines = [f"Read {origin}: {count_of(len(table), 'row')}", *table.notes]
        if encoder is None:
            roles = assign_roles(table, options)
            at, raw = roles.target, read_target(table, roles)
            train, held = hold_out(table, raw, bool(roles.labels), roles.one_hot, share)
            treatment = fit_inputs(table, roles, train, span)
            encoder = Encoder.fitted(table, roles, treatment, fit_target(roles, raw[train]), options.encoding)
            indices = list(roles.inputs)
            lines += describe(table, roles, treatment, raw[train])
        else:
            indices, at = encoder.match_labelled(table)
            raw = encoder.target.read(table, at)
            features = zip(indices, encoder.treatment.features, strict=False)
            one_hot = [index for index, feature in features if isinstance(feature, Category) and not feature.ordered]
            train, held = hold_out(table, raw, bool(encoder.labels), one_hot, share)
        _check_sizes(contents, encoder, origin)

        x, notes = encoder.treatment.encode(table, indices, checked=False)
        x_test, y_test = (x[held], encoder.target.encode(raw[held])) if len(held) else (None, None)
        if untargeted := len(raw) - len(train) - len(held):
            notes.append(f"Left out {count_of(untargeted, 'row')} without a target")
        lines += notes
        if test := contents.test_table(encoder):
            x_test, y_test, notes = encoder.encode_table(test, labelled=True)
            lines.append(f"Testing on {count_of(len(x_test), 'row')} of {contents.test_file or 'its own test data'}")
            lines += [f"Test data: {note[0].lower()}{note[1:]}" for note in notes]
        elif len(held):
            lines.append(f"Training on {count_of(len(train), 'row')}, testing on {len(held):,} held out")
        else:
            lines.append(f"Training on every row, with no test{': too few to hold any out' if share else ' data'}")
        digest = _fingerprint([table, test] if test else [table], at, encoder.task, float(share))
        x, y = x if len(train) == len(x) else x[train], encoder.target.encode(raw[train])
        return cls(contents.name, x, y, x_test, y_test, encoder, lines, digest, contents, span)

    def scaled_to(self, input_range: Pair | None) -> "Problem":
        """The same data with its inputs on this range. No file is read again."""
        return self if input_range == self.input_range else Problem.of(self.contents, input_range)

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


def _check_sizes(contents: Contents, encoder: Encoder, origin: str) -> None:
    # A prepared row's one target value counts as one output, though it may hold several classes.
    one_value = contents.table.prepared and not contents.table.labels
    for name in ["inputs"] if one_value else ["inputs", "outputs"]:
        given, actual = getattr(contents.source.options, name), getattr(encoder, name)
        if given not in (None, actual):
            raise ValueError(
                f"{option(name, given)} does not fit {origin}, which has {count_of(actual, name[:-1])}. Leave it out."
            )


def _fingerprint(tables: Sequence[Table], target: int, *details: object) -> str:
    """A digest of what the tables hold, however their files spell it and whether or not they number their rows."""
    digest = hashlib.sha256(repr((len(tables[0].columns) - target, details)).encode())
    for table in tables:
        start = int(table.numbers_its_rows)
        if table.matrix is not None and table.matrix.shape[1] >= 64:
            digest.update(np.ascontiguousarray(table.matrix[:, start:]).data)
            start = table.matrix.shape[1]
        for column in table.columns[start:]:
            if column.words.any() or column.are_codes:
                names, codes = column.categories
                digest.update(repr([sorting_key(name) for name in names]).encode() + codes.tobytes())
            else:
                digest.update(np.nan_to_num(column.numbers, nan=np.inf).tobytes())
    return digest.hexdigest()[:16]
