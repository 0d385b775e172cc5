"""Trying a saved run: on the cells of a form, on a picture, or on whole files."""

import csv
import io
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from gophernet.data.encode.preprocessors import Block
from gophernet.data.read.formats import sheet_names
from gophernet.experiments.commands import command_line, flag
from gophernet.experiments.evaluation import against_baseline, describe, explain
from gophernet.experiments.runs import Run, list_runs
from gophernet.experiments.runs.folder import run_files
from gophernet.lab.jobs import Job, shared
from gophernet.lab.uploads import TABLES, Uploads, room_for
from gophernet.wording import listing, quote

from . import run_form
from .exports import as_bytes
from .file_answers import answer_files, takes

_MAX_CLASSES_SHOWN = 10
_reporting = threading.Lock()  # neither Matplotlib's settings nor Graphviz may be shared between threads
_answer_in_turn = shared(lambda path, files, reading, job: answer_files(Run.read(path), files, dict(reading), job))


class Named(Struct, forbid_unknown_fields=True):
    """A run, by its id."""

    run: str


class Question(Named):
    """A `picture` file's content, or the `cells` of the run's form."""

    cells: tuple[str, ...] = ()
    picture: bytes | None = None


class Files(Named):
    """Each file's name and its upload's key, and how to read a table."""

    files: Annotated[tuple[tuple[str, str], ...], Meta(min_length=1, max_length=1000)]
    sheet: str = ""
    encoding: str = ""


def summary(run: Run) -> dict[str, Any]:
    """A run's entry in the list."""
    name, title = (text.encode(errors="replace").decode() for text in (run.name, run.title))  # may not be Unicode
    return {
        "id": run.id,
        "name": name,
        "outline": run.outline,
        "score": describe(run.scores),
        "title": title,
        "comparison": against_baseline(run.scores, run.target.unit),
        "context": explain(run.scores, run.target.unit, beside_bars=True),
        "saved": run.saved,
    }


class SavedRuns:
    """The runs in the folder `out`."""

    def __init__(self, uploads: Uploads, out: Path) -> None:
        self.uploads, self.out = uploads, out

    def _find(self, run_id: str) -> Run:
        for known, path in run_files(self.out):
            if known == run_id:
                return Run.read(path)
        raise ValueError(f"There is no run {quote(run_id)} in {self.out}. Choose one from the list.")

    def list_runs(self, asked: None, job: Job) -> dict[str, Any]:
        """The runs, newest first. A damaged one is left out."""
        runs = []
        for run in reversed(list_runs(self.out)):
            with suppress(ValueError):
                runs.append(summary(run))
        return {"folder": str(self.out), "runs": runs}

    def form(self, asked: Named, job: Job) -> dict[str, Any]:
        """A run, with the fields to fill in for it and the kinds of file that it takes."""
        run = self._find(asked.run)
        shown = summary(run)
        for key in ("score", "comparison", "context"):
            shown[key] = run_form.localised(run.encoder, shown[key])
        shown |= {"takes": takes(run), "columns": listing(run.encoder.preprocessor.names, 8)}
        return shown | {"target": run.encoder.target_name, "fields": run_form.fields_of(run)}

    def answer_files(self, asked: Files, job: Job) -> dict[str, Any]:
        """The answers, or else the `fault`, which another of a workbook's `sheets` or another encoding may mend."""
        if sum(room_for(name) == TABLES for name, _ in asked.files) > TABLES.files:
            return {"fault": f"The lab takes {TABLES.files} tables at once. The command line takes more."}
        run, files = self._find(asked.run), tuple((name, self.uploads.path(key)) for name, key in asked.files)
        reading = tuple(pair for pair in (("sheet", asked.sheet), ("encoding", asked.encoding)) if pair[1])
        sheets = []
        try:
            sheets = sheet_names(files[0][1]) if len(files) == 1 else []
            found = _answer_in_turn(run.path, files, reading, job)
        except ValueError as error:
            return {"sheets": sheets, "fault": self.uploads.by_name(error)}
        return found | {"sheets": sheets, "notes": list(map(self.uploads.by_name, found["notes"]))}

    def answer(self, asked: Question, job: Job) -> dict[str, Any]:
        """What the run says, and code that asks the same. A picture of several characters gets an answer for each."""
        run, seen = self._find(asked.run), None
        encoder, notes = run.encoder, list[str]()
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
            cells, notes = run_form.unambiguous(encoder, asked.cells)
            x, question = encoder.encode_cells(cells), flag("query", _as_query([*cells.values()]))
            code = f"x = run.encoder.encode_cells({cells!r})"
        else:
            raise ValueError("These values belong to another run. Choose this one from the list again.")
        path, answers = run.path.as_posix(), run.answers(x)
        return {
            "answers": [_shown(run, answer) for answer in answers],
            "notes": [*notes, *filter(None, [run_form.localised(encoder, answers[0].get("note"))])],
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


def _encode_picture(run: Run, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "picture")).write_bytes(content)
        try:
            return run.encoder.encode_picture(path)
        except (ValueError, OSError) as error:
            raise ValueError(str(error).replace(str(path), "This picture")) from error


def _as_query(cells: list[str]) -> str:
    line, has_separator = io.StringIO(), any(";" in cell or "\t" in cell for cell in cells)
    csv.writer(line, lineterminator="", quoting=csv.QUOTE_ALL if has_separator else csv.QUOTE_MINIMAL).writerow(cells)
    return line.getvalue()


def _shown(run: Run, answer: dict[str, Any]) -> dict[str, Any]:
    if probabilities := answer.get("probabilities"):
        likeliest = sorted(probabilities, key=probabilities.get, reverse=True)[:_MAX_CLASSES_SHOWN]
        shown = [x for x in probabilities.items() if x[0] in likeliest]
        return {"prediction": answer["prediction"], "probabilities": shown}
    return {"prediction": run_form.shown_number(run, answer["prediction"]), "probabilities": []}
