"""A run's answers for whole files: what the page shows of them, and the file that `gophernet predict` writes."""

import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gophernet import data
from gophernet.data.pictures.opening import as_rgb
from gophernet.data.pictures.styles import is_photo_style
from gophernet.experiments.commands import command_line, flag
from gophernet.experiments.runs import Run
from gophernet.experiments.runs.answering import Answers, answers_for, as_columns, csv_of
from gophernet.lab.jobs import Job
from gophernet.wording import count_of, listing

from .exports import arguments_code
from .run_form import localised, shown_number

_ROWS_SHOWN, _PICTURES_SHOWN, _NOTES_SHOWN = 10, 60, 200
_THUMBNAIL_SIDE = 160


def takes(run: Run) -> list[str]:
    """The kinds of file that a run can answer."""
    style = getattr(run.encoder.preprocessor, "picture", "")
    return ["pictures"] if is_photo_style(style) else ["pictures", "a table"] if style else ["a table"]


def answer_files(run: Run, files: Sequence[tuple[str, Path]], reading: dict[str, Any], job: Job) -> dict[str, Any]:
    """`files` are the user's name of each, and its place. One bad picture does not cost the others their answers."""
    answers: Answers = []
    notes: list[str] = []
    pictures: list[dict[str, Any]] = []
    faults, answered = [], []
    for name, path in files:
        job.check()
        is_picture = data.is_picture(path)
        try:
            if ("pictures" if is_picture else "a table") not in takes(run):
                kind = "a picture" if is_picture else "no picture"
                raise ValueError(f"{path} is {kind}, and this run reads {takes(run)[0]}. Choose another file or run.")
            found = [each | {"file": name} for each in answers_for(run, path, notes.append, **reading)]
        except ValueError as error:
            faults.append(str(error))
            continue
        answers += found
        answered.append(name)
        if is_picture and len(pictures) < _PICTURES_SHOWN:
            pictures.append({"name": name, "jpeg": _thumbnail(path), "answers": [_brief(run, x) for x in found]})
        job.progress = {"done": len(answered) + len(faults)}
    if not answers:
        raise ValueError(faults[0])
    job.check()
    notes += _row_notes(answers, len(answered) > 1)
    saved, options = run.path.as_posix(), [flag(*pair) for pair in reading.items()]
    return {
        "csv": csv_of(run, answers).encode(errors="replace").decode(),
        "count": len(answers),
        "answered": len(answered),
        "total": localised(run.encoder, count_of(len(answers), "answer")),
        "tally": _tally(run, answers),
        "notes": [*(f"No answer: {fault}" for fault in faults), *localised(run.encoder, notes)],
        "pictures": pictures,
        "rows": [] if pictures else _first_rows(run, answers[:_ROWS_SHOWN]),
        "command": command_line("predict", saved, *(flag("file", x) for x in answered), *options, "-o", "answers.csv"),
        "script": f"import gophernet as gn\n\nrun = gn.load_run({saved!r})\n"
        f"answers = run.predict({answered!r}{arguments_code(reading)})\n",
    }


def _brief(run: Run, answer: dict[str, Any]) -> tuple[str, float | None]:
    """The prediction as it is written, and a class's probability."""
    prediction = answer["prediction"]
    return (prediction, answer["probabilities"][prediction]) if run.labels else (shown_number(run, prediction), None)


def _first_rows(run: Run, answers: Answers) -> list[list[Any]]:
    """The titles, then the rows. Of the probabilities, only the prediction's is shown."""
    predictions, chances = zip(*(_brief(run, answer) for answer in answers), strict=True)
    columns: list[list[Any]] = []
    for title, cells in as_columns([answer | {"probabilities": {}} for answer in answers]):
        cells = localised(run.encoder, cells) if title == "note" else cells
        columns.append([title, *(predictions if title == "prediction" else map(str, cells))])
        columns += [["probability", *chances]] if title == "prediction" and run.labels else []
    return [list(row) for row in zip(*columns, strict=True)]


def _tally(run: Run, answers: Answers) -> list[tuple[str, int | str]]:
    predictions = [answer["prediction"] for answer in answers]
    if run.labels:
        return list(Counter(predictions).most_common())
    quantiles = {"lowest": 0, "median": 0.5, "highest": 1}
    return [(name, shown_number(run, np.quantile(predictions, at))) for name, at in quantiles.items()]


def _row_notes(answers: Answers, several_files: bool) -> list[str]:
    """Each distinct note, with the rows that have it."""
    places: dict[str, list[str]] = {}
    for answer in answers:
        if note := answer.get("note"):
            places.setdefault(note, []).append(f"{answer['row']}{' of ' + answer['file'] if several_files else ''}")
    shown = list(places.items())[:_NOTES_SHOWN]
    lines = [f"{'Rows' if len(rows) > 1 else 'Row'} {listing(rows, 6)}: {note}" for note, rows in shown]
    rest = len(places) - len(shown)
    return lines + ([f"The download has {count_of(rest, 'more note')}"] if rest else [])


def _thumbnail(path: Path) -> bytes:
    image = as_rgb(path, _THUMBNAIL_SIDE)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(content := io.BytesIO(), "JPEG")
    return content.getvalue()
