"""Your data: what was understood of a table, and training an ordinary run on it."""

import copy
import shutil
import threading
from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gophernet.data import DataOptions, Problem, Source, load_source
from gophernet.data.builtin import datasets
from gophernet.data.pictures.opening import is_picture
from gophernet.data.read.delimited import FIRST_ROWS
from gophernet.data.read.formats import read_tables, sheet_names
from gophernet.data.read.table import Hints, Table
from gophernet.experiments.commands import train_command
from gophernet.experiments.learning import train_run
from gophernet.experiments.recipes import PRESETS, Preset, Recipe, usual_preset
from gophernet.experiments.runs import Run
from gophernet.lab.jobs import THREADS, Cancelled, Job, shared
from gophernet.lab.uploads import Uploads
from gophernet.training import History
from gophernet.wording import quote

from .exports import arguments_code, as_bytes
from .saved_runs import summary

BUILT_IN = ("digits", "fishing")  # those that need no download
_PREVIEW_COLUMNS, _PREVIEW_PICTURES = 200, 12
_load = shared(partial(load_source, find_pictures=False))  # an upload's cells must not name files to open
_read, _sheets = shared(read_tables), shared(sheet_names)


class ReadingOptions(Struct, forbid_unknown_fields=True):
    """The fields of `DataOptions` that a page may set. None of them names a file."""

    target: str | None = None
    task: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    group: str | None = None
    latest: str | None = None
    header: bool | None = None
    header_line: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    decimal: Literal[".", ","] | None = None
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None


class Changes(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The fields of `Recipe` that a page may set."""

    preset: Preset | None = None
    hidden: Annotated[int, Meta(ge=1, le=1024)] | None = None
    epochs: Annotated[int, Meta(ge=1, le=1000)] | None = None
    rate: Annotated[float, Meta(ge=1e-6, le=10)] | None = None
    seed: Annotated[int, Meta(ge=0, le=10**9)] | None = None


class TrainingSetting(Struct, forbid_unknown_fields=True):
    """An upload's key or a built-in set's name, how to read it, and how to train."""

    data: str
    reading: ReadingOptions
    recipe: Changes
    ticket: Annotated[str, Meta(max_length=40)] = ""
    """Chosen by the page, to `cancel` this training by."""

    def recipe_for(self, problem: Problem) -> Recipe:
        """As `gophernet train` would choose, but for pictures, where the drawing pad needs the most accurate preset."""
        preset = self.recipe.preset or ("cnn" if problem.image_shape else usual_preset(problem))
        return replace(PRESETS[preset], **msgspec.to_builtins(self.recipe))


class Ticket(Struct, forbid_unknown_fields=True):
    """A training, by the `ticket` that it was asked for with."""

    ticket: Annotated[str, Meta(min_length=1, max_length=40)]


class OwnData:
    """Reads uploads, and saves runs in `out`."""

    def __init__(self, uploads: Uploads, out: Path) -> None:
        self.uploads, self.out = uploads, out
        self.training_slots = threading.Semaphore(THREADS // 2)  # so that the other views always find a thread
        self.cancelled: deque[str] = deque(maxlen=100)  # a ticket may arrive before its training starts

    def _source(self, asked: TrainingSetting) -> Source:
        options = DataOptions.of(**msgspec.structs.asdict(asked.reading))
        built_in = asked.data in BUILT_IN
        return Source(asked.data if built_in else str(self.uploads.path(asked.data)), built_in, options)

    def understand(self, asked: TrainingSetting, job: Job) -> dict[str, Any]:
        """The first rows, and either what the reader made of them or its `read_error`, which an option may fix."""
        source = self._source(asked)
        path = Path(source.location)
        found = {"name": path.name, "sheets": [] if source.built_in else _sheets(path), "columns": [], "rows": []}
        try:
            problem = _load(source)
        except ValueError as error:
            found["read_error"] = self.uploads.by_name(error)
            told = ("header", "header_line", "decimal", "encoding", "sheet", "target")
            with suppress(ValueError):  # then there are no rows to show either
                hints = Hints(**{name: getattr(asked.reading, name) for name in told})
                table, _ = datasets.tables(source.location) if source.built_in else _read(path, hints)
                found |= _preview(table) | _listed_pictures(table, asked.reading)
            return found
        table = problem.contents.table
        found |= _preview(table) | {"target": problem.encoder.target_name}
        if refusal := _listed_pictures(table, asked.reading):
            return found | refusal
        recipe, named = asked.recipe_for(problem), msgspec.structs.replace(source, location=path.name)
        return found | {
            "inputs": problem.encoder.preprocessor.names[:_PREVIEW_COLUMNS],
            "lines": list(map(self.uploads.by_name, problem.lines)),
            "preset": recipe.preset,
            "pictures": _pictures(problem),
            "script": _script(named, recipe, msgspec.to_builtins(asked.recipe)),
            "command": train_command(named, recipe),
        }

    def train(self, asked: TrainingSetting, job: Job) -> dict[str, Any] | None:
        """Train, test and save a run. A cancelled one gives None, and leaves nothing behind."""
        if not self.training_slots.acquire(blocking=False):
            raise ValueError("Other tabs are training. Wait for one of them, or cancel it.")
        try:
            run = self._train(asked, job)
        except Cancelled:
            job.check()
            return None
        finally:
            self.training_slots.release()
        return summary(run) | {"loss": None if run.is_ensemble else run.history["loss"]}

    def cancel(self, asked: Ticket, job: Job) -> None:
        """Stop a training after its epoch. The answer to `train` says whether that was in time."""
        self.cancelled.append(asked.ticket)

    def _train(self, asked: TrainingSetting, job: Job) -> Run:
        source = self._source(asked)
        problem = _load(source)
        recipe = asked.recipe_for(problem)
        settled = recipe.settled(len(problem.x), not problem.labels)

        def check() -> None:
            job.check()
            if asked.ticket in self.cancelled:
                raise Cancelled

        def report_progress(history: History) -> None:
            check()
            # Each group of an ensemble, and each training for a further score, counts its epochs from 1.
            part = (job.progress["part"] if job.progress else 0) + (history.epochs == 1)
            place = {"part": part, "epoch": history.epochs, "epochs": settled.epochs}
            job.progress = place | {"ensemble": settled.members != 1, "loss": history.loss[-1]}

        # A run's report reads its data again, and a browser never says where a file came from. So the run gets a copy.
        kept = self.out / "tables" / asked.data / Path(source.location).name
        if not source.built_in:
            problem = replace(problem, contents=copy.copy(problem.contents))  # other jobs share the one that was read
            problem.contents.source = msgspec.structs.replace(source, location=str(kept))
        check()
        run = train_run(recipe, problem, self.out, callbacks=[report_progress])
        if not (source.built_in or kept.exists()):
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.location, kept)
        return run


def _preview(table: Table) -> dict[str, Any]:
    columns, rows = range(min(len(table.columns), _PREVIEW_COLUMNS)), range(min(len(table), FIRST_ROWS))
    written = () if table.stores_fractions else table.first_rows  # a workbook's text is ours, not its user's
    return {
        "sheet": table.sheet,
        "decimal": table.decimal,
        "columns": table.names,
        "rows": written or [[table.shown(at, row)[:100] for at in columns] for row in rows],
    }


def _listed_pictures(table: Table, reading: ReadingOptions) -> dict[str, str]:
    """A `read_error` if a column names pictures. Elsewhere they would be the inputs, but the lab has only the table."""
    spoken_for, first = {reading.target, *reading.ignore, *reading.text, *reading.categorical}, min(len(table), 20)
    for name, column in zip(table.names, table.columns[:_PREVIEW_COLUMNS], strict=False):
        if name not in spoken_for and 2 * sum(is_picture(column.text(row)) for row in range(first)) > first:
            return {
                "read_error": f"The column {quote(name)} names pictures, but the lab has only the table. To learn from "
                "the pictures, drop them into “Your photos”, or run “gophernet train” on this table in its own folder. "
                "To learn from the other columns, untick this one."
            }
    return {}


def _pictures(problem: Problem) -> list[dict[str, Any]]:
    if not problem.image_shape:
        return []
    images = problem.x[:_PREVIEW_PICTURES].reshape(-1, *problem.image_shape).mean(axis=1)
    return [{"width": image.shape[1], "pixels": as_bytes(image, images.min(), images.max())} for image in images]


def _script(source: Source, recipe: Recipe, changes: dict[str, Any]) -> str:
    changes.pop("preset", None)
    preset, replacing = f"PRESETS[{recipe.preset!r}]", "from dataclasses import replace\n" * bool(changes)
    return f"""\
{replacing}from pathlib import Path

from gophernet.data import load_problem
from gophernet.experiments.learning import train_run
from gophernet.experiments.recipes import PRESETS

problem = load_problem({source.location!r}{arguments_code(msgspec.to_builtins(source.options))})
recipe = {f"replace({preset}{arguments_code(changes)})" if changes else preset}
run = train_run(recipe, problem, Path("out"), progress=True)
print(run.summary)
"""
