"""Two columns of the user's table, and a third to predict, as the playground's own points."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

import minigrad as mg
from gophernet.data import DataOptions
from gophernet.data.encode.fitting import read_target
from gophernet.data.infer.roles import assign_roles
from gophernet.data.read.cells import read_duration
from gophernet.data.read.formats import read_tables, sheet_names
from gophernet.data.read.table import Hints, Table
from gophernet.lab.jobs import Job, shared
from gophernet.lab.uploads import Uploads
from gophernet.wording import count_of, quote

from .plane import MAX_CLASSES, MAX_POINTS, REACH

_EDGE = 1.5  # where a column's extremes go


class Choice(Struct, forbid_unknown_fields=True):
    """An uploaded table, its sheet and the names of three columns. Any that is left out is guessed."""

    upload: str
    sheet: str | None = None
    across: str | None = None
    up: str | None = None
    target: str | None = None


@shared
def _read(path: Path, sheet: str | None) -> Table:
    return read_tables(path, Hints(sheet=sheet))[0]


def as_points(uploads: Uploads, asked: Choice, job: Job) -> dict[str, Any]:
    """The scaled points, what the axes and classes stand for, and the other sheets and columns to choose from."""
    path = uploads.path(asked.upload)
    sheets, errors = sheet_names(path), []
    for sheet in [asked.sheet] if asked.sheet or len(sheets) < 2 else sheets:  # the first that can be shown
        job.check()
        try:
            return _scaled(_read(path, sheet), replace(asked, sheet=sheet)) | {"sheets": sheets}
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _scaled(table: Table, asked: Choice) -> dict[str, Any]:
    numeric = [name for at, name in enumerate(table.names) if _holds_numbers(table, at)]
    if len(numeric) < 2:
        for at, column in enumerate(table.columns):
            if np.isfinite(column.numbers).mean() > 0.5:
                table.refuse(at, column.non_numeric, "is not a number. Correct it, or leave it empty.")
        raise ValueError(f"The playground needs two columns of numbers. “Your data” can train on {table.source}.")
    roles = assign_roles(table, DataOptions(target=asked.target or _likely_target(table)))
    target = table.names[roles.target]
    if len(roles.labels) > MAX_CLASSES and target in numeric:
        roles = assign_roles(table, DataOptions(target=target, task="regression"))
    if len(roles.labels) > MAX_CLASSES:
        raise ValueError(
            f"{quote(target)} has {len(roles.labels):,} classes, and the playground shows up to {MAX_CLASSES}. "
            "Predict another column, or train on this one in “Your data”."
        )
    likely = sorted(numeric, key=lambda name: table.names.index(name) not in roles.inputs)
    names = [asked.across or likely[0], asked.up or likely[1]]
    if not set(names) <= set(numeric):
        raise ValueError("Choose two columns of numbers.")
    rows = np.column_stack([*(table.numbers(table.names.index(name)) for name in names), read_target(table, roles)])
    whole = rows[np.isfinite(rows).all(axis=1)]
    if not len(whole):
        raise ValueError("No row has a value in all three columns. Choose others.")
    rows = whole[np.argsort(mg.random.splitmix64(len(whole)))[:MAX_POINTS]]

    middle, half = (rows.max(axis=0) + rows.min(axis=0)) / 2, np.ptp(rows, axis=0) / 2
    unit = np.where(half, half, 1) / (_EDGE, _EDGE, 1)
    points, reach = (rows - middle) / unit, unit * (REACH, REACH, 1)
    if roles.labels:
        points[:, 2] = rows[:, 2]
    notes = [f"{len(rows):,} of {count_of(len(table), 'row')}."]
    notes += [f"{len(table) - len(whole):,} had a gap."] if len(whole) < len(table) else []
    notes += ["The column to predict is also an input."] if target in names else []
    return {
        "points": points.round(3),
        "regression": not roles.labels,
        "names": roles.labels,
        "axes": [
            part
            for name, centre, far in zip([*names, target], middle, reach, strict=True)
            for part in (name, centre - far, centre + far)
        ],
        "chosen": replace(asked, across=names[0], up=names[1], target=target),
        "times": [_holds_times(table, table.names.index(name)) for name in (*names, target)],
        "numeric": numeric,
        "columns": table.names,
        "note": " ".join(notes),
    }


def _holds_numbers(table: Table, at: int) -> bool:
    return not table.columns[at].non_numeric.any() and bool(np.isfinite(table.columns[at].numbers).any())


def _holds_times(table: Table, at: int) -> bool:
    """Whether the cells are written as 17:30:00, which is read as seconds."""
    column = table.columns[at]
    return read_duration(column.text(int(np.isfinite(column.numbers).argmax()))) is not None


def _likely_target(table: Table) -> str:
    """The evident target, or else the last column that can be shown: the user can choose from a first picture."""
    candidates = list(range(len(table.columns)))
    with suppress(ValueError):
        candidates.append(assign_roles(table, DataOptions()).target)
    for at in reversed(candidates):
        distinct = len(table.columns[at].categories[0])
        if distinct > 1 and (distinct <= MAX_CLASSES or _holds_numbers(table, at)):
            return table.names[at]
    return table.names[-1]
