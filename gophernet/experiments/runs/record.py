"""One run, and its file."""

import hashlib
import os
import re
import time
import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, to_builtins

from gophernet import storage
from gophernet.data import Encoder, Problem, Rows, Source, load_source
from gophernet.data.encode.features import Target
from gophernet.data.encode.raw_rows import refuse_raw_rows
from gophernet.data.read.cells import name_key
from gophernet.data.read.table import Table
from gophernet.experiments.commands import train_command
from gophernet.experiments.evaluation import describe, probabilities
from gophernet.experiments.recipes import TRANSFER_SETTINGS, Recipe
from gophernet.schema import Finite, restore
from gophernet.wording import count_of, figure, spell

from .answering import answers_for, as_columns
from .parts import rebuild

if TYPE_CHECKING:
    from gophernet.nn import Module

FORMAT = 3
SUFFIX = ".safetensors"

# Consonants alone: no spreadsheet takes such an id for a number or a date.
ID_LETTERS = "bcdfghjkmnpqrstvwxz"
ID_LENGTH = 8
_GO_PROGRAMS = {"gophernet": "Go Gophernet", "gonn": "gonn"}
Seconds = Annotated[float, Meta(ge=0, le=32e9)]  # to about the year 3000, the last that every platform can print


@dataclass(frozen=True)
class Run:
    """A saved run. The model and the other large parts are read when first used."""

    path: Path
    id: str
    name: str
    recipe: Recipe
    source: Source
    """The data that the run was trained on."""
    inputs: int
    outputs: int
    labels: list[str]
    scores: dict[str, Finite]
    """On the test rows: `accuracy` in percent, or `rmse` and `r2`. Empty if untested. See `detailed_scores`."""
    seconds: Seconds
    ended: Seconds
    """When training ended, in seconds since 1970."""
    saved: Seconds
    """When the run entered its folder, which is later than `ended` for an imported one."""
    fingerprint: str
    """Equal for runs on the same data. Empty for a run imported without its data."""
    origin: str
    """One of "train", "sweep", "estimator", "gophernet" and "gonn"."""
    sweep: Annotated[str, Meta(pattern="^[a-z]+$")] | None = None
    """The id of the sweep that this run won."""
    sheet: str | None = None
    """The sheet that was read, if the workbook has several. Runs of earlier releases do not record it."""

    def __post_init__(self) -> None:
        scored = not self.scores or "accuracy" in self.scores or {"rmse", "r2"} <= self.scores.keys()
        if not scored or None in (self.recipe.epochs, self.recipe.loss, self.recipe.output_activator):
            raise ValueError("its scores or its recipe are incomplete")

    @classmethod
    def read(cls, path: Path) -> "Run":
        """Open a run's file. Raises ValueError if it is damaged, too new or not a run."""
        metadata = storage.read_metadata(path)
        record = metadata.get("run") if isinstance(metadata, dict) else None
        if not isinstance(record, dict):
            raise ValueError(f"{path} is a model, but not a run: it has no encoder. Open it with gophernet.load.")
        run = restore(record | {"path": path}, cls, FORMAT, path, "Delete it, or train it again.")
        return replace(run, source=run.source.found_from(path.parent))

    @property
    def command(self) -> str | None:
        """The `train` command that repeats the run. None can repeat an estimator's."""
        return None if self.origin == "estimator" else train_command(self.source, self.recipe)

    @cached_property
    def model(self) -> "Module":
        """The trained network. It takes encoded rows, and refuses raw ones: for those, use `predict`."""
        return storage.load(self.path)

    @cached_property
    def encoder(self) -> Encoder:
        """Turns queries, files and pictures into the model's inputs."""
        return Encoder.from_dict(self._metadata.get("encoder"), storage.read_attached(self.path, "encoder."), rebuild)

    @property
    def history(self) -> dict[str, list[float]]:
        """Each figure that training recorded, by epoch. Empty for an imported run."""
        return self._metadata.get("history") or {}

    @property
    def probes(self) -> dict[str, Any] | None:
        """What `Probe` saw inside the network during training."""
        return self._metadata.get("probes")

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        return storage.read_metadata(self.path)

    @cached_property
    def target(self) -> Target:
        """The column that the run predicts. Unlike `encoder`, this reads no array."""
        return Encoder.target_in(self._metadata.get("encoder"))

    @property
    def title(self) -> str:
        """The data and the target, as in "sales, sheet 2024 → price"."""
        sheet = self.sheet or self.source.options.sheet
        return f"{self.name}{f', sheet {sheet}' if sheet else ''} → {self.target.name}"

    @property
    def is_ensemble(self) -> bool:
        """Whether the model combines several networks. Its history is then that of one group of them."""
        return self.recipe.members != 1

    @property
    def network(self) -> str:
        """The width of each dense layer, as in 64-55-10. An ensemble's starts with its number of folds: 5×9-64-1."""
        if self.recipe.preset in TRANSFER_SETTINGS:
            return Path(self.source.options.pretrained or "").name
        front = [self.inputs, "conv"] if self.recipe.channels else [self.inputs]
        folds = f"{self.recipe.members}×" if self.is_ensemble else ""
        return folds + "-".join(map(str, [*front, *[self.recipe.hidden] * (self.recipe.layers - 2), self.outputs]))

    @property
    def outline(self) -> str:
        """The network and how it was trained, in a few words."""
        recipe = self.recipe
        if recipe.preset == "pretrained":
            return f"{self.network} frozen, with a logistic head"
        kind = "fine-tuned" if recipe.preset == "fine-tune" else recipe.activator
        epochs, rate = count_of(recipe.epochs or 0, "epoch"), spell(recipe.rate)
        if self.is_ensemble:  # each group of members stops early, and has its own factor on the rate
            return f"{self.network} {kind} ensemble, up to {epochs}, base rate {rate}"
        return f"{self.network} {kind}, {epochs}, rate {rate}"

    @property
    def summary(self) -> str:
        """One line that tells this run from the others."""
        scores = describe(self.scores)
        facts = [self.outline, scores if "rmse" in self.scores else scores.lower()]
        if self.origin in _GO_PROGRAMS:
            facts.append(f"from {_GO_PROGRAMS[self.origin]}")
        return f"{self.name}-{self.id} ({', '.join(facts)})"

    def is_rival_of(self, other: "Run") -> bool:
        """Whether the two answer the same question: the same rows and target, from the same input columns."""
        return self.fingerprint == other.fingerprint and self._input_columns == other._input_columns

    @cached_property
    def _input_columns(self) -> set[str]:
        return set(map(name_key, Encoder.names_in(self._metadata.get("encoder"))))

    def figure(self, value: float) -> str:
        """A regression's answer, with as many digits as this run's error warrants."""
        return figure(value, self.scores.get("rmse") or self.encoder.target.deviation / 100)

    def predict(self, data: Any, *, encoding: str | None = None, sheet: str | None = None) -> dict[str, np.ndarray]:
        """The columns that `gophernet predict` writes, by title and unrounded. Its remarks become warnings.

        Args:
            data: Rows in the training table's own units: a data frame, a dict of columns, one row's dict, a list of
                dicts, a 2-D array or a file. Or pictures: a path, a folder, a Pillow image, or a list of them.
            encoding: A file's encoding, if not the training file's.
            sheet: A workbook's sheet.
        """
        remarks: list[str] = []
        answers = answers_for(self, data, remarks.append, encoding=encoding, sheet=sheet)
        for remark in remarks:
            warnings.warn(remark, stacklevel=2)
        return {
            title: np.array(cells, object if type(cells[0]) is str else None) for title, cells in as_columns(answers)
        }

    def outputs_for(self, x: np.ndarray, *, checked: bool = True) -> np.ndarray:
        """The model's outputs for encoded rows. If `checked`, rows that seem to be raw are refused."""
        from gophernet.training.prediction import predict_unchecked

        if checked:
            refuse_raw_rows(self.encoder.preprocessor, x)
        outputs = predict_unchecked(self.model, x)
        if outputs.shape != (len(x), self.encoder.outputs):
            raise ValueError(f"{self.path} is damaged: its model and its encoder disagree. Train it again.")
        if not np.isfinite(outputs).all():
            raise ValueError("The model's outputs are not finite. Check the inputs for values far beyond training's.")
        return outputs

    def answers(self, x: np.ndarray, *, checked: bool = True) -> list[dict[str, Any]]:
        """For each encoded row: its `prediction`, any `probabilities` by label, and a `note` if it is out of range."""
        outputs, labels = self.outputs_for(x, checked=checked), self.encoder.labels
        answers: list[dict[str, Any]]
        if labels:
            rows = zip(outputs.argmax(axis=1), probabilities(self.recipe, outputs).tolist(), strict=True)
            answers = [
                {"prediction": labels[best], "probabilities": dict(zip(labels, row, strict=True))} for best, row in rows
            ]
        else:
            answers = [{"prediction": value} for value in self.encoder.decode(outputs).tolist()]
        for row, mark in self.encoder.preprocessor.out_of_range(x).items():
            answers[row]["note"] = mark
        return answers

    def test_rows(self) -> Rows:
        """The rows that the run was tested on."""
        return Rows(*self.tested()[:2], [])

    def tested(self) -> "Tested":
        """The rows that the run's scores come from, read again, with the outputs that were scored."""
        problem = self.load_problem()
        contents, folded = problem.contents, self._metadata.get("folded") or []
        if problem.x_test is not None and problem.y_test is not None:
            x, y, table = problem.x_test, problem.y_test, contents.test or contents.table
            return Tested(x, y, self.outputs_for(x, checked=False), table, problem.test_rows)
        if np.shape(folded) != (len(problem.x), self.outputs):
            raise ValueError(f"{self.name} has no test rows.")
        return Tested(problem.x, problem.y, np.asarray(folded), contents.table, problem.rows)

    def load_problem(self) -> Problem:
        """Read the run's data again. Raises ValueError if it is no longer the same."""
        source, run = self.source, f"{self.name}-{self.id}"
        if self.origin == "estimator":
            raise ValueError(f"{run} was saved from an estimator, without its rows, so it has no test rows.")
        try:
            held = self._metadata.get("test_rows")
            problem = load_source(source, encoder=self.encoder, held=None if held is None else np.array(held, np.intp))
            if self.fingerprint and not problem.has_fingerprint(self.fingerprint):
                raise ValueError("Put the old data back, or train again.")
        except FileNotFoundError as error:
            place = error.filename or source.location
            raise FileNotFoundError(f"The data of {run} is not at {place}. Put it back.") from error
        except ValueError as error:
            raise ValueError(f"{source.location} is not the data that {run} was trained on. {error}") from error
        return problem


class Tested(NamedTuple):
    """Encoded rows, their targets and outputs, and which `rows` of which `table` they are."""

    x: np.ndarray
    y: np.ndarray
    outputs: np.ndarray
    table: Table
    rows: np.ndarray


def guard(model: "Module", path: Path) -> None:
    """Make the network from a run's file refuse raw rows."""
    object.__setattr__(model, "_check_rows", partial(refuse_raw_rows, Run.read(path).encoder.preprocessor))


def new_id(content: bytes | None = None) -> str:
    """A random id, or the one that `content` always gets."""
    noise = os.urandom(ID_LENGTH) if content is None else hashlib.sha256(content).digest()
    return "".join(ID_LETTERS[byte % len(ID_LETTERS)] for byte in noise[:ID_LENGTH])


def file_stem(name: str) -> str:
    """A run's name as the start of a file name that every system allows."""
    return re.sub(r"^\W|[^\w.-]", "_", name)[:50]


def run_path(out: Path, name: str, run_id: str) -> Path:
    """Where a run is kept."""
    return out / f"{file_stem(name)}-{run_id}{SUFFIX}"


def save_run(
    out: Path, model: "Module", encoder: Encoder, source: Source, records: dict[str, Any] | None = None, **facts: Any
) -> Run:
    """Write a run's file, whole or not at all. `update_log` then gives it a row.

    `facts` are fields of `Run`, and `records` are its large parts, such as the history.
    """
    now = time.time()
    sizes = {"inputs": encoder.inputs, "outputs": encoder.outputs, "labels": encoder.labels}
    record = to_builtins(
        {"format": FORMAT, "ended": now, "saved": now, "source": source.seen_from(out), **sizes, **facts}
    )
    path = run_path(out, record["name"], record["id"])
    arrays: dict[str, np.ndarray] = {}
    storage.save_with(model, path, {"run": record, "encoder": encoder.to_dict(arrays), **(records or {})}, arrays)
    return Run.read(path)
