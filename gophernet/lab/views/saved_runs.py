"""Trying a saved run: on the cells of a form, or on a picture."""

import csv
import io
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from gophernet.data.encode.datetimes import Datetime
from gophernet.data.encode.features import MISSING, Category, Number
from gophernet.data.encode.preprocessors import Block
from gophernet.experiments.commands import command_line, flag
from gophernet.experiments.evaluation import against_baseline, describe, explain
from gophernet.experiments.runs import Run, list_runs
from gophernet.experiments.runs.folder import run_files
from gophernet.lab.jobs import Job
from gophernet.wording import amount, figure, quote

from .exports import as_bytes

_MAX_CLASSES_SHOWN = 10
_reporting = threading.Lock()  # neither Matplotlib's settings nor Graphviz may be shared between threads


class Named(Struct, forbid_unknown_fields=True):
    """A run, by its id."""

    run: str


class Question(Named):
    """A `picture` file's content, or the `cells` of the run's form."""

    cells: tuple[str, ...] = ()
    picture: bytes | None = None


def summary(run: Run) -> dict[str, Any]:
    """A run's entry in the list."""
    return {
        "id": run.id,
        "name": run.name,
        "outline": run.outline,
        "score": describe(run.scores),
        "title": run.title,
        "comparison": against_baseline(run.scores, run.target.unit),
        "context": explain(run.scores, run.target.unit, beside_bars=True),
        "saved": run.saved,
    }


class SavedRuns:
    """The runs in the folder `out`."""

    def __init__(self, out: Path) -> None:
        self.out = out

    def _find(self, run_id: str) -> Run:
        for known, path in run_files(self.out):
            if known == run_id:
                return Run.read(path)
        raise ValueError(f"There is no run {quote(run_id)} in {self.out}. Choose one from the list.")

    def list_runs(self, asked: None, job: Job) -> dict[str, Any]:
        """The runs, newest first."""
        return {"folder": str(self.out), "runs": [summary(run) for run in reversed(list_runs(self.out))]}

    def form(self, asked: Named, job: Job) -> dict[str, Any]:
        """A run, with the fields to fill in for it. One that reads pictures has none."""
        run = self._find(asked.run)
        preprocessor = run.encoder.preprocessor
        if not isinstance(preprocessor, Block):
            fields = [_field(feature, run.encoder.decimal) for feature in preprocessor.features]
        elif preprocessor.picture:
            fields = []
        else:
            hint = f"from {figure(preprocessor.low)} to {figure(preprocessor.high)}, with commas between"
            usual = ",".join([figure(preprocessor.low)] * run.inputs)
            fields = [{"name": f"{run.inputs:,} numbers", "hint": hint, "usual": usual}]
        return summary(run) | {"target": run.encoder.target_name, "fields": fields}

    def answer(self, asked: Question, job: Job) -> dict[str, Any]:
        """What the run says, and code that asks the same. A picture of several characters gets an answer for each."""
        run, seen = self._find(asked.run), None
        encoder = run.encoder
        if asked.picture is not None:
            x, image = _encode_picture(run, asked.picture)
            if (shape := encoder.image_shape) and shape[0] == 3:
                block = encoder.preprocessor
                assert isinstance(block, Block)
                image = np.moveaxis((x.reshape(shape) - block.offset) / block.scale / block.high, 0, -1)
            seen = {"width": image.shape[1], "pixels": as_bytes(image, 0, 1)} | (
                {"rgb": True} if image.ndim > 2 else {}
            )
            question, code = "picture.png", 'x, image = run.encoder.encode_picture("picture.png")'
        elif isinstance(encoder.preprocessor, Block):
            query = ",".join(asked.cells)
            x, question = encoder.encode_query(query), flag("query", query)
            code = f"x = run.encoder.encode_query({query!r})"
        elif len(asked.cells) == len(encoder.preprocessor.names):
            cells = dict(zip(encoder.preprocessor.names, asked.cells, strict=True))
            x, question = encoder.encode_cells(cells), flag("query", _as_query(asked.cells))
            code = f"x = run.encoder.encode_cells({cells!r})"
        else:
            raise ValueError("These values belong to another run. Choose this one from the list again.")
        path = run.path.as_posix()
        return {
            "answers": [_shown(run, answer) | {"note": answer.get("note")} for answer in run.answers(x)],
            "seen": seen,
            "script": f"from gophernet.experiments.runs import find_run\n\nrun = find_run({path!r})\n{code}\n"
            "print(run.answers(x))\n",
            "command": command_line("predict", path, question),
        }

    def report(self, run_id: str) -> str:
        """The page that `gophernet report` writes."""
        from gophernet.experiments.report.page import render_report

        with _reporting:
            return render_report(self._find(run_id), Path(), "the folder where the lab was started")[0]


def _field(feature: Any, decimal: str) -> dict[str, Any]:
    if isinstance(feature, Category):
        choices = ["" if category == MISSING else category for category in feature.categories]
        return {"name": feature.name, "choices": choices, "usual": choices[int(feature.fill)]}
    if isinstance(feature, Number):
        low, high, usual = (figure(x).replace(".", decimal) for x in (feature.low, feature.high, feature.fill))
        return {"name": feature.name, "hint": f"trained on {low} to {high} {feature.unit}".strip(), "usual": usual}
    if isinstance(feature, Datetime):
        usual = str(np.datetime64(round(feature.fill), "s")).replace("T", " ").removesuffix(" 00:00:00")
        return {"name": feature.name, "hint": "year-month-day", "usual": usual}
    return {"name": feature.name, "hint": "any text", "usual": ""}


def _encode_picture(run: Run, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "picture")).write_bytes(content)
        try:
            return run.encoder.encode_picture(path)
        except (ValueError, OSError) as error:
            raise ValueError(str(error).replace(str(path), "This picture")) from error


def _as_query(cells: tuple[str, ...]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(cells)
    return line.getvalue()


def _shown(run: Run, answer: dict[str, Any]) -> dict[str, Any]:
    if probabilities := answer.get("probabilities"):
        likeliest = sorted(probabilities, key=probabilities.get, reverse=True)[:_MAX_CLASSES_SHOWN]
        shown = [x for x in probabilities.items() if x[0] in likeliest]
        return {"prediction": answer["prediction"], "probabilities": shown}
    return {"prediction": amount(answer["prediction"], run.encoder.target.unit), "probabilities": []}
