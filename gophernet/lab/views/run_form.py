"""A run's form, in which each column is offered and read as the training file spelled it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from gophernet.data import Encoder
from gophernet.data.encode.datetimes import Datetime
from gophernet.data.encode.features import MISSING, Category, Number
from gophernet.data.encode.preprocessors import Block
from gophernet.data.encode.tokens import Tokens
from gophernet.data.infer.dates import DAY, DAY_FIRST, FULL, MONTH_FIRST, NO_DATE, NO_YEAR, read_dates
from gophernet.data.read.cells import category_key, clean
from gophernet.data.read.columns import TextColumn
from gophernet.data.read.notation import MAGNITUDES, parts_of
from gophernet.data.read.table import Table
from gophernet.experiments.runs import Run
from gophernet.wording import figure, quote, spell, with_unit

_MAX_BYTES_READ = 5 << 20  # a larger training file would keep the form waiting
_MAX_SUGGESTIONS = 1000
# A quoted cell and the digits in a name, such as PM2.5, are the user's text.
_QUOTED_OR_NUMBER = r"""('[^']*'|"[^"]*")|(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?(?!\.?\w(?![-+]\d))"""
_DECIMAL_COMMAS = str.maketrans(".,", ",\N{NARROW NO-BREAK SPACE}")
_DATE_FORMATS = {DAY_FIRST: "%d/%m/%Y", MONTH_FIRST: "%m/%d/%Y", NO_YEAR: "%b %d", NO_DATE: ""}


def fields_of(run: Run) -> list[dict[str, Any]]:
    """Each field's `name` and `usual` cell, with its `choices`, or a `hint` and any `suggestions`."""
    block = run.encoder.preprocessor
    if not isinstance(block, Block):
        table, indices = _training_table(run)
        return [
            {"name": feature.name} | _field(run.encoder, feature, table, indices.get(feature.name))
            for feature in block.features
        ]
    hint = f"from {figure(block.low)} to {figure(block.high)}, with commas between"
    usual = ",".join([figure(block.low)] * run.inputs)
    return [] if block.picture else [{"name": f"{run.inputs:,} numbers", "hint": hint, "usual": usual}]


def localised(encoder: Encoder, shown: Any) -> Any:
    """Our own texts, in any lists and dicts, with decimal commas if the training file had them."""
    if isinstance(shown, dict):
        return {key: localised(encoder, value) for key, value in shown.items()}
    if isinstance(shown, list):
        return [localised(encoder, value) for value in shown]
    if not isinstance(shown, str) or not any(each.decimal == "," for each in encoder.notations.values()):
        return shown
    return re.sub(_QUOTED_OR_NUMBER, lambda found: found[1] or found[0].translate(_DECIMAL_COMMAS), shown)


def shown_number(run: Run, prediction: float) -> str:
    """A regression's answer with the command's digits, and the target's unit."""
    return with_unit(localised(run.encoder, run.figure(prediction)), run.encoder.target.unit)


def unambiguous(encoder: Encoder, typed: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The cells as a query must spell them to mean what they would in the training file, and notes that say so."""
    cells, notes = dict(zip(encoder.preprocessor.names, typed, strict=True)), []
    for name, cell in cells.items():
        if not (notation := encoder.notations.get(name)):
            continue
        mark, values = notation.decimal, {mark: parts_of(clean(cell), mark)[0] for mark in ".,"}
        suffix = parts_of(clean(cell), mark)[2]
        if suffix and not notation.units and suffix.lower() not in MAGNITUDES:  # a slip, as in 2x or 5O
            raise ValueError(f"{name} {quote(cell)} is not a plain number, as those in training were. Correct it.")
        if abs(values["."] - values[","]) > 0:  # 1,500 or 1.500
            cells[name] = cell.replace(".,".replace(mark, ""), "").replace(",", ".")
            if mark not in cell or mark == ",":
                value = spell(values[mark]).replace(".", mark)
                notes.append(f"{name} {quote(cell)} is read as {value}, as in the training file")
    return cells, notes


def _training_table(run: Run) -> tuple[Table | None, dict[str, int]]:
    """A run stores no spellings, so they come from its file, if that is still there."""
    encoder, path = run.encoder, Path(run.source.location)
    with suppress(ValueError, OSError, ImportError):
        if not run.source.built_in and path.is_file() and path.stat().st_size <= _MAX_BYTES_READ:
            given = ("header", "header_line", "decimal", "encoding", "sheet", "target")
            table = encoder.read_table(path, **{name: getattr(run.source.options, name) for name in given})
            indices, _ = encoder.match_labelled(table)
            pairs = zip(encoder.preprocessor.names, indices, strict=True)
            written = {name: at for name, at in pairs if isinstance(table.columns[at], TextColumn)}
            return encoder.as_trained(table, indices), written
    return None, {}


def _field(encoder: Encoder, feature: Any, table: Table | None, index: int | None) -> dict[str, Any]:
    column = None if table is None or index is None else table.columns[index]

    def nearest(values: np.ndarray | None, value: float, within: float = np.inf) -> str | None:
        """The file's cell with this value, or with the nearest."""
        if table is None or index is None or values is None:
            return None
        distances = np.nan_to_num(np.abs(values - value), nan=np.inf, posinf=np.inf)
        return table.shown(index, int(distances.argmin())) if distances.min() < within else None

    if isinstance(feature, Number):
        values, mark = None if column is None else column.numbers, encoder.notations[feature.name].decimal
        low, high, usual = (
            nearest(values, value, within) or with_unit(figure(value).replace(".", mark), feature.unit)
            for value, within in ((feature.low, 1e-12), (feature.high, 1e-12), (feature.fill, np.inf))
        )
        return {"hint": f"trained on {low} to {high}", "usual": usual}
    if isinstance(feature, Datetime):
        form, values = feature.form or (NO_DATE if 0 <= feature.first < feature.last < DAY else FULL), None
        with suppress(ValueError):  # the file has changed
            values = None if table is None or index is None else read_dates(table, index, feature.order, form)
        usual = nearest(values, feature.fill) or _date(feature, form)
        return {"hint": ", ".join(filter(None, [f"a {form}", feature.order])), "usual": usual}
    if isinstance(feature, Category):
        known = _as_written(feature.categories, column)
        choices = ["" if category == MISSING else category for category in known]
        return {"choices": choices, "usual": choices[int(feature.fill)]}
    if isinstance(feature, Tokens) and not feature.words:
        known = _as_written(feature.vocabulary[:_MAX_SUGGESTIONS], column)
        return {"hint": f"one of {len(feature.vocabulary)} values", "suggestions": known, "usual": known[0]}
    return {"hint": "any text", "usual": ""}


def _as_written(categories: tuple[str, ...], column: Any) -> list[str]:
    """Each category in the file's commonest spelling of it."""
    if column is None:
        return list(categories)
    texts, codes = column.spelled
    commonest = {category_key(texts[at]): texts[at] for at in np.bincount(codes).argsort(kind="stable")}
    exact = set(texts)
    return [each if each in exact else commonest.get(category_key(each), each) for each in categories]


def _date(feature: Datetime, form: str) -> str:
    day = _DATE_FORMATS.get(feature.order if form == FULL else form, "%Y-%m-%d")
    moment = datetime(1970, 1, 1) + timedelta(seconds=round(feature.fill))
    clock = re.sub(":00$", "", f"{moment:%H:%M:%S}") if form != FULL or "day" in feature.parts else ""
    return f"{moment.strftime(day)} {clock}".strip()
