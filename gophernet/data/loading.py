"""From a name or a path to a problem."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .builtin import datasets
from .encode.measuring import fit_table, reuse_encoder
from .encoder import Encoder
from .infer.roles import Choices
from .problem import Problem, fingerprint
from .read.cells import count_of, listing, quote
from .read.table import Table
from .read.unpacking import codec_called

Source = str | os.PathLike[str]


def load_problem(
    source: Source,
    *,
    target: str | None = None,
    test: Source | None = None,
    task: str | None = None,
    ordered: Mapping[str, Sequence[str]] | None = None,
    labels: Sequence[str] | None = None,
    inputs: int | None = None,
    outputs: int | None = None,
    input_range: Sequence[float] | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    holdout: float = 0.2,
    encoder: Encoder | None = None,
) -> Problem:
    """Read a data set and encode it for training.

    Args:
        source: A file, an IDX folder or a name. A name means `NAME.data` in the working folder, or else a built-in set.
        target: The column to predict, by name or by position from 1. Needed only where it is not evident.
        test: A file to test on, in place of the set's own test rows or held-out ones.
        task: "classification" or "regression", where the target's values would suggest the other.
        ordered: Columns whose categories have an order, each with its categories from 0 to 1.
        labels: The classes in the order of the outputs, or names for classes that the file only numbers.
        inputs: The number of inputs. It is checked, and says where the targets of a `.data` row start.
        outputs: The number of outputs, likewise.
        input_range: Map the inputs onto (low, high). By default images and `.data` rows are 0–1, and a table's numbers
            are standardised.
        ignore: Columns to leave out.
        categorical: Columns to read as categories, whatever they look like.
        numeric: Columns to read as numbers, even if they look like identifiers.
        decimal: The decimal mark, "." or ",", for a file that could be read both ways.
        header: Whether the file has a header, where the guess is wrong.
        encoding: The text's encoding, such as "cp1251" or "gbk", where it is neither Unicode nor Windows-1252.
        holdout: The share of rows to test on when there is no test data.
        encoder: One that was fitted on this data before, to use in place of a new one.
    """
    _check_options(task, decimal, input_range, holdout, inputs, outputs)
    encoding = encoding and codec_called(encoding)
    name, path = problem_name(source), _find(source)
    own_test: Table | None
    if path is None:
        table, own_test = datasets.tables(name)
        origin = f"the built-in set {name}"
    else:
        from .read.formats import is_data_file, read_tables
        from .read.go_formats import as_prepared

        as_before: dict[str, Any] = (
            {"literal": encoder.format == 1, "usual_encoding": encoder.encoding} if encoder else {}
        )
        mentioned = (target, *(ordered or ()), *ignore, *categorical, *numeric)
        known = [text for text in mentioned if text and not re.fullmatch(r"(column )?-?\d+|first|last", text)]
        table, own_test = read_tables(path, encoding, header=header, known=known, decimal=decimal, **as_before)
        origin = str(path)
        if is_data_file(path):
            if target is None and table.target is None:
                count = outputs or (1 if task == "regression" else None)
                table = as_prepared(table, inputs, count or (len(labels) if labels and not inputs else None)) or table
            beside = path.parent / "data" / "test" / path.name
            test = beside if test is None and beside.is_file() else test
            if path != Path(source):  # Gophernet trains on all of NAME.data
                holdout = 0
    if test is not None or own_test is not None:
        holdout = 0

    choices = Choices(
        target, task, labels, ordered or {}, ignore, categorical, numeric, input_range, holdout, encoding or ""
    )
    fitted = reuse_encoder(table, encoder, holdout) if encoder else fit_table(table, choices)
    encoder = fitted.encoder
    if table.prepared and not table.labels:
        outputs = None  # it counted the row's one target value, which may yet hold several classes
    for flag, given, actual in (("input", inputs, encoder.inputs), ("output", outputs, encoder.outputs)):
        if given is not None and given != actual:
            raise ValueError(
                f"--{flag}={given} does not fit {origin}, which has {count_of(actual, flag)}. Leave the flag out."
            )

    lines = [f"Read {origin}: {count_of(len(table), 'row')}", *fitted.lines]
    if test is not None:
        own_test = encoder.read_table(Path(test), decimal=decimal)
    x_test, y_test = fitted.held or (None, None)
    if own_test is not None:
        x_test, y_test, notes = encoder.encode_table(own_test, labelled=True)
        lines.append(f"Testing on {count_of(len(x_test), 'row')} of {test or 'its own test data'}")
        lines += [f"Test data: {note[0].lower()}{note[1:]}" for note in notes]
    elif x_test is not None:
        lines.append(f"Training on {count_of(len(fitted.x), 'row')}, testing on {len(x_test):,} held out")
    else:
        lines.append(f"Training on every row, with no test{': too few to hold any out' if holdout else ' data'}")
    tables = [table] if own_test is None else [table, own_test]
    digest = fingerprint(tables, fitted.target, encoder.task, float(holdout))
    return Problem(name, fitted.x, fitted.y, x_test, y_test, encoder, lines, digest)


def _check_options(
    task: str | None, decimal: str | None, input_range: Sequence[float] | None, holdout: float, *sizes: int | None
) -> None:
    if task not in (None, "classification", "regression"):
        raise ValueError(f"--task must be classification or regression, not {task!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be a point or a comma, not {decimal!r}.")
    if input_range is not None and not (
        len(input_range) == 2 and -math.inf < input_range[0] < input_range[1] < math.inf
    ):
        raise ValueError(f"The input range must be a low and a higher number, not {input_range}.")
    if not 0 <= holdout < 1:
        raise ValueError(f"--holdout must be at least 0 and less than 1, not {holdout}.")
    if any(size is not None and size < 1 for size in sizes):
        raise ValueError("--input and --output must be at least 1.")


def _find(source: Source) -> Path | None:
    """The file or folder that `source` means, or None for a built-in set."""
    if datasets.is_built_in(source):
        return None
    path, prepared = Path(source), Path(f"{os.fspath(source)}.data")
    if prepared.is_file() and not path.is_file():
        return prepared
    if path.exists():
        return path
    from difflib import get_close_matches

    near = get_close_matches(str(path), [*datasets.NAMES, *map(str, path.parent.glob("*.*"))], 1, 0.75)
    advice = f"Did you mean {near[0]}?" if near else f"The built-in sets are {listing(datasets.NAMES)}."
    raise FileNotFoundError(f"There is no file {path}{'' if path.suffix else f' or {prepared}'}. {advice}")


def problem_name(source: Source) -> str:
    """The name that runs on `source` go by: a built-in set's or a folder's own, or a file's stem."""
    path = Path(os.path.abspath(source))
    if path.is_dir() or Path(f"{path}.data").is_file():
        return path.name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def parse_ordered(texts: Iterable[str]) -> dict[str, list[str]]:
    """The `ordered` argument of `load_problem`, from texts such as `Water=Warm,Moderate,Cold`."""
    orders = {}
    for text in texts:
        name, _, values = text.partition("=")
        if not name.strip() or "," not in values:
            raise ValueError(
                f"--ordered takes a column and its values in order, as in Water=Warm,Moderate,Cold, not {quote(text)}."
            )
        orders[name.strip()] = [value.strip() for value in values.split(",")]
    return orders
