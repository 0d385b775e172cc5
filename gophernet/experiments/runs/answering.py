"""A run's answers for tables and pictures in the user's own form. The command and `Run.predict` both come here."""

import csv
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gophernet import data
from gophernet.data.pictures.opening import as_rgb
from gophernet.data.read.cells import IDENTIFIER, find_names
from gophernet.data.read.formats.columnar import frame_table
from gophernet.data.read.table import Table
from gophernet.wording import as_text

if TYPE_CHECKING:
    from .record import Run

Answers = list[dict[str, Any]]
Counter = Callable[[int], AbstractContextManager[Callable[[], None]]]


def numbered(run: "Run", x: np.ndarray, **origin: str) -> Answers:
    """The answers for encoded rows, each with its origin and its number from 1."""
    return [{**origin, "row": row, **answer} for row, answer in enumerate(run.answers(x, checked=False), 1)]


def answers_for(
    run: "Run",
    given: Any,
    tell: Callable[[str], None],
    counter: Counter = lambda _: nullcontext(lambda: None),
    **reading: str | None,
) -> Answers:
    """The answers for anything that `Run.predict` takes. `tell` gets remarks, and `counter` follows a folder."""
    if hasattr(given, "iloc") and given.ndim == 1 and not run.encoder.image_shape:  # a frame's column or row
        given = given.to_frame() if given.name in run.encoder.preprocessor.names else given.to_dict()
    if _is_table(given):
        return _table_answers(run, table_of(given), tell)
    answers: Answers = []
    is_several = isinstance(given, Iterable) and not isinstance(given, str) and not _is_pixels(given)
    for number, item in enumerate(given if is_several else [given], 1):
        if not isinstance(item, str | os.PathLike):
            answers += numbered(run, _encode_image(run, item), file=f"picture {number}")
        elif data.is_picture_folder(path := Path(item).expanduser()):
            answers += _folder_answers(run, path, tell, counter)
        elif data.is_picture(path):
            answers += numbered(run, run.encoder.encode_picture(path)[0], file=str(path))
        else:
            answers += _table_answers(run, run.encoder.read_table(path, every_row=True, **reading), tell, str(path))
    return answers


def _is_pixels(given: Any) -> bool:
    return isinstance(given, np.ndarray) and given.ndim == 3


def _is_table(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return not given or isinstance(given[0], Mapping | list | tuple | int | float)
    if isinstance(given, np.ndarray):
        return given.ndim == 2
    return hasattr(given, "columns") or isinstance(given, Mapping)


def named_columns(rows: Any) -> list[tuple[str, Any]]:
    """The columns of a data frame, a dict of columns, one row's dict, or a list of such dicts."""
    if hasattr(rows, "columns"):
        pairs = rows.items() if hasattr(rows, "items") else ((name, rows[name]) for name in rows.columns)
        return [(str(name), cells) for name, cells in pairs]
    if not isinstance(rows, Mapping):
        rows = {name: [row.get(name) for row in rows] for name in dict.fromkeys(key for row in rows for key in row)}
    columns = [(str(name), cells if np.ndim(cells) else [cells]) for name, cells in rows.items()]
    if len(lengths := {len(cells) for _, cells in columns}) > 1:
        raise ValueError(f"The columns have from {min(lengths)} to {max(lengths)} cells. Give each the same number.")
    return columns


def table_of(rows: Any) -> Table:
    """The table in named columns, or in rows of cells by position."""
    if not len(rows):
        raise ValueError("There are no rows. Give at least one.")
    if hasattr(rows, "columns"):
        names = None if list(rows.columns) == list(range(len(rows.columns))) else list(map(str, rows.columns))
        return frame_table(rows, "The table", names)
    if isinstance(rows, Mapping) or isinstance(rows[0], Mapping):
        names, columns = map(list, zip(*named_columns(rows), strict=True))
        return frame_table(np.array([list(cells) for cells in columns], dtype=object).T, "The table", names)
    return frame_table(rows if isinstance(rows, np.ndarray) else np.array(rows, dtype=object, ndmin=2), "The table")


def _encode_image(run: "Run", image: Any) -> np.ndarray:
    if not run.encoder.image_shape:
        raise ValueError(f"{run.name} was not trained on images. Give it a data frame, a dict or a table's file.")
    with tempfile.TemporaryDirectory() as folder:  # so that it is read just as its file would be
        as_rgb(image).save(path := Path(folder, "picture.png"), compress_level=0)
        return run.encoder.encode_picture(path)[0]


def _table_answers(run: "Run", table: Table, tell: Callable[[str], None], source: str = "table") -> Answers:
    x, _, lines = run.encoder.encode_table(table, labelled=False)
    for line in lines:
        tell(line)
    answers = numbered(run, x, file=source)
    for row, doubt in run.encoder.doubts(table).items():
        answers[row]["note"] = "; ".join(filter(None, [doubt, answers[row].get("note")]))
    for index in _identifiers(run, table):
        for row, answer in enumerate(answers):
            answer.setdefault("identifiers", {})[table.names[index]] = table.shown(index, row)
    return answers


def _identifiers(run: "Run", table: Table) -> list[int]:
    """The unused columns that identified rows or groups in training, or that are named as identifiers are."""
    if not table.header:
        return []
    used = find_names([*run.encoder.preprocessor.names, run.encoder.target_name], table.names)
    known = find_names([*run.encoder.identifiers, *filter(None, [run.source.options.group])], table.names)
    named = [index for index, name in enumerate(table.names) if index in known or re.fullmatch(IDENTIFIER, name)]
    return [index for index in named if index not in used]


def _folder_answers(run: "Run", folder: Path, tell: Callable[[str], None], counter: Counter) -> Answers:
    """One picture that cannot be read does not cost the others their answers."""
    answers, faults, paths = [], [], data.pictures_in(folder)
    with counter(len(paths)) as advance:
        for path in paths:
            try:
                answers += numbered(run, run.encoder.encode_picture(path)[0], file=str(path))
            except ValueError as error:
                faults.append(str(error))  # the error itself would keep the picture in memory
            advance()
    if not answers:
        raise ValueError(faults[0])
    for fault in faults:
        tell(f"No answer: {fault}")
    return answers


def as_columns(answers: Answers) -> list[tuple[str, list[Any]]]:
    """The answers as the titled columns that `gophernet predict` writes."""
    if not answers:
        raise ValueError("There is nothing to answer. Give at least one row or picture.")
    origins = [answer.get("file") or answer["query"] for answer in answers]
    columns = [("source", origins)] if len(set(origins)) > 1 else []
    columns.append(("row", [answer["row"] for answer in answers]))
    for name in dict.fromkeys(name for answer in answers for name in answer.get("identifiers", ())):
        title = f"input {name}" if name.lower() in ("source", "row", "prediction", "note") else name
        columns.append((title, [answer.get("identifiers", {}).get(name, "") for answer in answers]))
    columns.append(("prediction", [answer["prediction"] for answer in answers]))
    for label in answers[0].get("probabilities", ()):
        columns.append((f"P({label})", [answer["probabilities"][label] for answer in answers]))
    if any("note" in answer for answer in answers):
        columns.append(("note", [answer.get("note", "") for answer in answers]))
    return columns


def csv_of(run: "Run", answers: Answers) -> str:
    """The file that `gophernet predict` writes."""
    columns = []
    for title, values in as_columns(answers):
        spell = run.figure if title == "prediction" and not run.labels else "{:.6f}".format
        cells = (spell(value) if isinstance(value, float) else as_text(str(value)) for value in values)
        columns.append([as_text(title), *cells])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()
