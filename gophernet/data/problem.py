"""A data set, split and encoded for training."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from gophernet.schema import Field, Pair, about
from gophernet.wording import count_of, option

from . import old_formats
from .contents import Contents
from .encode.describing import describe
from .encode.features import Category
from .encode.fitting import fit_block, fit_columns, fit_target, read_target
from .encode.text.embedding import Embedder
from .encoder import Encoder
from .grouping import cell_values, copies_among, group_rows, has_many_texts, in_known_group, other_tests
from .infer.column_kinds import WORDS
from .infer.leaks import leak_warnings
from .infer.roles import Roles, assign_roles
from .pictures.styles import is_photo_style
from .read.cells import sorting_key
from .read.columns import Column
from .read.table import Table
from .splitting import stratified_folds

_MAX_ROWS_TO_RETRAIN = 100_000  # above this, an extra score is not worth a training that nobody asked for
_INPUT_RANGE = Field("input_range", Pair | None, Pair, about("The range of the inputs."))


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
    contents: Contents
    input_range: Pair | None
    target_index: int
    rows: np.ndarray
    """Each training row's index in the table."""
    test_rows: np.ndarray
    """Each test row's index in the test table or, if there is none, in the table."""
    groups: np.ndarray | None
    """A group id for each training row; no split separates a group. None if there are no groups or duplicates."""
    regrouped: bool
    """Whether groups or duplicates affected the test rows, which must then be passed as `held` to be reproduced."""
    other_tests: dict[str, str]
    """The options `group` and `latest`, each with a column by which new rows may score worse than held-out ones."""

    @classmethod
    def of(
        cls,
        contents: Contents,
        input_range: Sequence[float] | None = None,
        encoder: Encoder | None = None,
        held: np.ndarray | None = None,
    ) -> "Problem":
        """Hold rows out (those `held`, if given), fit an encoder on the rest unless one is given, and encode."""
        span, table, options = _INPUT_RANGE.checked(input_range), contents.table, contents.source.options
        roles, groups, out_of_fold, lines, others = None, None, dict[str, np.ndarray](), [], {}
        if encoder is None:
            roles = assign_roles(table, options)
            if roles.inputs and (options.group or not contents.source.built_in):
                groups = group_rows(table, roles, options.group)
            target, raw = roles.target, read_target(table, roles)
            train, test = contents.split(raw, bool(roles.labels), roles.one_hot, held, groups)
            if (len(test) or options.folds) and not (options.group or options.latest):
                others = other_tests(table, roles)
            encoder, out_of_fold = _fit_encoder(contents, roles, train, raw[train], span, groups)
            inputs = list(roles.inputs)
            lines = describe(table, roles, encoder.preprocessor, raw[train]) + leak_warnings(table, roles, train, raw)
        else:
            inputs, target = encoder.match_labelled(table)
            table = encoder.as_trained(table, inputs, target)
            raw, features = encoder.target.read(table, target), zip(inputs, encoder.preprocessor.features, strict=False)
            one_hot = [index for index, feature in features if isinstance(feature, Category) and not feature.ordered]
            train, test = contents.split(raw, bool(encoder.labels), one_hot, held, None)
        _check_sizes(contents, encoder)
        if len(table) > _MAX_ROWS_TO_RETRAIN:
            for way, column in others.items():
                lines.append(f"The score may not hold for new values of {column}. Test that with {option(way, column)}")
            others = {}

        x, notes = encoder.preprocessor.encode(table, inputs, np.append(train, test), checked=False)
        lines += table.unreadable(encoder.numeric_columns(inputs, target)) + notes
        if unlabelled := len(raw) - len(x):
            lines.append(f"Left out {count_of(unlabelled, 'row')} without a target")
        if groups is not None and not options.group:
            copies = count_of(len(groups) - len(np.unique(groups)), "row")
            has_bursts = table.bursts is not None and len(np.unique(table.bursts)) < len(table)
            alike = "inputs or burst" if has_bursts else "inputs"
            lines.append(f"Found {copies} with an earlier row's {alike}. Copies stay together in every split")
        problem = cls(
            name=contents.name,
            x=x[: len(train)],
            y=encoder.target.encode(raw[train]),
            x_test=x[len(train) :] if len(test) else None,
            y_test=encoder.target.encode(raw[test]) if len(test) else None,
            encoder=encoder,
            lines=[f"Read {contents.origin}: {count_of(len(table), 'row')}", *table.notes, *lines],
            contents=contents,
            input_range=span,
            target_index=target,
            rows=train,
            test_rows=test,
            groups=None if groups is None else groups[train],
            regrouped=held is not None or (groups is not None and bool(len(test) or options.folds)),
            other_tests=others,
        )
        if contents.test is None and contents.test_file:
            contents.test = encoder.read_table(
                contents.test_file, decimal=options.decimal, usual_sheet=options.sheet, target=options.target
            )
        if contents.test:
            problem = problem._tested_on(contents.test, roles, held)
        else:
            problem.lines.append(contents.describe_split(len(train), len(test)))
        encoder.write_target_encodings(problem.x, out_of_fold)  # last, or duplicates in the test table would not match
        return problem

    def _tested_on(self, test: Table, roles: Roles | None, held: np.ndarray | None) -> "Problem":
        """Test on the rows `held` of a separate table or, by default, on those that training has not seen."""
        contents, options = self.contents, self.contents.source.options
        x, y, notes = self.encoder.encode_table(test, labelled=True)
        assert y is not None
        rows = np.flatnonzero(~np.isnan(self.encoder.targets_in(test)))
        seen = np.zeros(len(rows), dtype=bool) if held is None else ~np.isin(rows, held)
        is_official = not options.test and (contents.source.built_in or contents.test_file)
        if roles and not is_official:
            seen = copies_among(x, self.x, contents.table, roles, self.rows)
            seen |= in_known_group(contents.table, test, options.group)[rows]
        if count := int(seen.sum()):
            x, y, rows = x[~seen], y[~seen], rows[~seen]
            what = f"a copy or the same {options.group}" if options.group else "a copy"
            notes.append(f"Left out {count_of(count, 'row')} with {what} among the training rows")
        tested_on = f"{count_of(len(rows), 'row')} of {contents.test_file or 'its own test data'}"
        lines = [*self.lines, f"Testing on {tested_on}" if len(rows) else "There is no score, as no test row is new"]
        lines += [f"Test data: {note[0].lower()}{note[1:]}" for note in notes]
        problem = replace(self, lines=lines, test_rows=rows, regrouped=self.regrouped or count > 0)
        return replace(problem, x_test=x, y_test=y) if len(rows) else problem

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the same rows, target and test rows, however the inputs are chosen and scaled."""
        return _fingerprint(self)

    def has_fingerprint(self, stored: str) -> bool:
        """Whether this is the data of a run, as it is read today or as an earlier release read it."""
        return stored == self.fingerprint or stored in (_fingerprint(self, read) for read in old_formats.COLUMN_READERS)

    def folds(self) -> Iterator["Problem"]:
        """For cross-validation, a problem for each part of the rows, tested on that part and fitted on the rest."""
        count = self.contents.source.options.folds or 0
        folds = stratified_folds(self.y, count or 1, self.groups)
        for fold in range(count):
            yield Problem.of(self.contents, self.input_range, held=self.rows[folds == fold])

    def tested_by(self, way: str) -> "Problem":
        """The same data under one of `other_tests`. No file is read again."""
        options = structs.replace(self.contents.source.options, folds=None, **{way: self.other_tests[way]})
        source = structs.replace(self.contents.source, options=options)
        return Problem.of(
            Contents(self.name, source, self.contents.table, None, self.contents.embedder), self.input_range
        )

    def scaled_to(self, input_range: Pair | None) -> "Problem":
        """The same data with its inputs on this range. No file is read again."""
        return self if input_range == self.input_range else Problem.of(self.contents, input_range)

    @property
    def has_photos(self) -> bool:
        """Whether the rows are photos for a pretrained model. `x` then holds bytes."""
        return is_photo_style(self.contents.table.picture)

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


def _fit_encoder(
    contents: Contents, roles: Roles, train: np.ndarray, y: np.ndarray, span: Pair | None, groups: np.ndarray | None
) -> tuple[Encoder, dict[str, np.ndarray]]:
    """An encoder fitted on the rows `train` with targets `y`, and those rows' out-of-fold target encodings."""
    table, options = contents.table, contents.source.options
    embed = _embedder(contents, roles)
    preprocessor, out_of_fold = (
        (fit_block(table, roles, train, span), {})
        if roles.one_scale
        else fit_columns(table, roles, train, y, options.dates, span, groups, embed)
    )
    return Encoder.fitted(table, roles, preprocessor, fit_target(table, roles, y), options.encoding), out_of_fold


def _embedder(contents: Contents, roles: Roles) -> Embedder | None:
    """The sentence model that the options name. It is not downloaded for a table that cannot use it."""
    name = contents.source.options.pretrained
    if name in (None, "none") or is_photo_style(contents.table.picture):
        return None
    if WORDS not in roles.inputs.values():
        raise ValueError(
            f"{option('pretrained')} is for photos or text, but {contents.origin} has no column of text. "
            f"Leave it out, or name such a column in {option('text')}."
        )
    if contents.embedder is None:
        raise ValueError(f"{option('pretrained')} applies only when a run is trained. Leave it out here.")
    return contents.embedder()


def _check_sizes(contents: Contents, encoder: Encoder) -> None:
    # A prepared row's one target value counts as one output, though it may hold several classes.
    one_value = contents.table.prepared and not contents.table.labels
    for name in ["inputs"] if one_value else ["inputs", "outputs"]:
        given, actual = getattr(contents.source.options, name), getattr(encoder, name)
        if given not in (None, actual):
            raise ValueError(
                f"{option(name, given)} does not fit {contents.origin}, which has {count_of(actual, name[:-1])}. "
                "Leave it out."
            )


def _fingerprint(problem: Problem, read: Callable[[Column], Column] | None = None) -> str:
    """A digest of what the tables hold, however their files spell it and whether or not they number their rows."""
    contents = problem.contents
    options, tables = contents.source.options, [contents.table, contents.test] if contents.test else [contents.table]
    if read:
        tables = [replace(table, columns=list(map(read, table.columns))) for table in tables]
    how = (problem.task, float(contents.test_fraction), *filter(None, [options.latest, options.folds, options.group]))
    digest = hashlib.sha256(repr((len(tables[0].columns) - problem.target_index, how)).encode())
    if problem.regrouped:
        digest.update(b"held" + problem.test_rows.astype("<i8").tobytes())
    for table in tables:
        start = int(table.numbers_its_rows)
        if table.matrix is not None and table.matrix.shape[1] >= 64:
            digest.update(np.ascontiguousarray(table.matrix[:, start:]).data)
            start = table.matrix.shape[1]
        for column in table.columns[start:]:
            if has_many_texts(column):
                digest.update("\n".join(column.spelled[0]).encode(errors="replace"))
            elif column.non_numeric.any() or column.compares_exactly:
                digest.update(repr([sorting_key(name) for name in column.categories[0]]).encode())
            digest.update(cell_values(column).tobytes())
    return digest.hexdigest()[:16]
