"""Finished runs. Each is one model file that also holds its encoder, recipe, scores and history."""

import hashlib
import math
import os
import re
import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gophernet import data, storage
from gophernet.data import Encoder, Rows
from gophernet.data.read.cells import count_of, figure, listing, name_key, quote
from gophernet.experiments.evaluation import describe, merit, probabilities
from gophernet.experiments.recipes import Recipe, spell
from gophernet.experiments.sources import Source

if TYPE_CHECKING:
    from gophernet.data import Problem
    from gophernet.nn import Module

FORMAT = 1
SUFFIX = ".safetensors"

# Consonants alone: no spreadsheet takes such an id for a number or a date.
_LETTERS = "bcdfghjkmnpqrstvwxz"
_ID_LENGTH = 8
_FILE_NAME = re.compile(rf"(?P<stem>.*)-(?P<id>[{_LETTERS}]{{{_ID_LENGTH}}})\{SUFFIX}")
_PLAIN_FIELDS = {
    **dict.fromkeys(("id", "name", "fingerprint", "origin"), str),
    **dict.fromkeys(("seconds", "ended", "saved"), float),
    **dict.fromkeys(("inputs", "outputs"), int),
}
_GO_PROGRAMS = {"gophernet": "Go Gophernet", "gonn": "gonn"}
_LAST_DATE = 32e9  # about the year 3000, the last that every platform can print


@dataclass(frozen=True)
class Run:
    """A saved run. The model and the other large parts are read when first used."""

    path: Path
    id: str
    name: str
    recipe: Recipe
    inputs: int
    outputs: int
    labels: list[str]
    scores: dict[str, float]
    """On the test rows: `accuracy` in percent, or `rmse` and `r2`. Empty if untested."""
    seconds: float
    ended: float
    """When training ended, in seconds since 1970."""
    saved: float
    """When the run entered its folder, which is later than `ended` for an imported one."""
    fingerprint: str
    """Equal for runs on the same data. Empty for a run imported without its data."""
    origin: str
    """One of "train", "sweep", "gophernet" and "gonn"."""
    sweep: str | None
    """The id of the sweep that this run won."""
    stored_source: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Run":
        """Open a run's file. Raises ValueError if it is damaged, too new or not a run."""
        metadata = storage.read_metadata(path)
        record = metadata.get("run") if isinstance(metadata, dict) else None
        if not isinstance(record, dict):
            raise ValueError(f"{path} is a model, but not a run: it has no encoder. Open it with gophernet.load.")
        if isinstance(record.get("format"), int) and record["format"] > FORMAT:
            raise ValueError(f"{path} has run format {record['format']}, newer than this release. Upgrade gophernet.")
        try:
            run = cls(
                path=path,
                recipe=Recipe(**record["recipe"]),
                stored_source=record["source"],
                **{name: record[name] for name in (*_PLAIN_FIELDS, "labels", "scores", "sweep")},
            )
            if record["format"] != FORMAT or not run._is_sound():
                raise ValueError("a field has the wrong type")
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} has a damaged run record ({error}). Delete it, or train it again.") from error
        return run

    def _is_sound(self) -> bool:
        return (
            all(type(getattr(self, name)) is kind for name, kind in _PLAIN_FIELDS.items())
            and all(0 <= moment < _LAST_DATE for moment in (self.seconds, self.ended, self.saved))
            and isinstance(self.labels, list)
            and all(isinstance(label, str) for label in self.labels)
            and isinstance(self.scores, dict)
            and set(self.scores) in (set(), {"accuracy"}, {"rmse", "r2"})
            and all(isinstance(value, float) and math.isfinite(value) for value in self.scores.values())
            and (self.sweep is None or (isinstance(self.sweep, str) and self.sweep.isalpha()))
            and None not in (self.recipe.epochs, self.recipe.loss, self.recipe.output_activator)
            and Source.is_stored(self.stored_source)
        )

    @cached_property
    def model(self) -> "Module":
        """The trained network."""
        return storage.load(self.path)

    @cached_property
    def encoder(self) -> Encoder:
        """Turns queries, files and pictures into the model's inputs."""
        return Encoder.from_dict(self._metadata.get("encoder"))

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

    @property
    def source(self) -> Source:
        """The data that the run was trained on."""
        return Source.from_dict(self.stored_source, self.path.parent)

    @property
    def network(self) -> str:
        """The width of each dense layer, as in 64-55-10."""
        front = [self.inputs, "conv"] if self.recipe.channels else [self.inputs]
        return "-".join(map(str, [*front, *[self.recipe.hidden] * (self.recipe.layers - 2), self.outputs]))

    @property
    def outline(self) -> str:
        """The network and how it was trained, in a few words."""
        recipe = self.recipe
        return f"{self.network} {recipe.activator}, {count_of(recipe.epochs or 0, 'epoch')}, rate {spell(recipe.rate)}"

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
        return set(map(name_key, self.encoder.treatment.names))

    def figure(self, value: float) -> str:
        """A regression's answer, with as many digits as this run's error warrants."""
        return figure(value, self.scores.get("rmse") or self.encoder.target.deviation / 100)

    def outputs_for(self, x: np.ndarray) -> np.ndarray:
        """The model's outputs for encoded rows."""
        from gophernet import predict

        outputs = predict(self.model, x)
        if outputs.shape != (len(x), self.encoder.outputs):
            raise ValueError(f"{self.path} is damaged: its model and its encoder disagree. Train it again.")
        if not np.isfinite(outputs).all():
            raise ValueError("The model's outputs are not finite. Check the inputs for values far beyond training's.")
        return outputs

    def answers(self, x: np.ndarray) -> list[dict[str, Any]]:
        """For each encoded row, its `prediction` and, for classes, the `probabilities` by label."""
        outputs, labels = self.outputs_for(x), self.encoder.labels
        if not labels:
            return [{"prediction": value} for value in self.encoder.decode(outputs).tolist()]
        return [
            {"prediction": labels[best], "probabilities": dict(zip(labels, shares, strict=True))}
            for best, shares in zip(outputs.argmax(axis=1), probabilities(self.recipe, outputs).tolist(), strict=True)
        ]

    def test_rows(self) -> Rows:
        """The rows that the run was tested on."""
        problem = self.load_problem()
        if problem.x_test is None:
            raise ValueError(f"{self.name} has no test rows. Name a labelled file with --file.")
        return Rows(problem.x_test, problem.y_test, [])

    def load_problem(self) -> "Problem":
        """Read the run's data again. Raises ValueError if it is no longer the same."""
        source = self.source
        changed = (
            f"{source.location} is not the data that {self.name}-{self.id} was trained on. Train again, or "
            "evaluate the run on a file of your choice with --file."
        )
        try:
            problem = source.load(encoder=self.encoder)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"The data of {self.name}-{self.id} is not at {error.filename or source.location}. Put it back, "
                "or evaluate the run on a file of your choice with --file."
            ) from error
        except ValueError as error:
            raise ValueError(f"{changed} ({error})") from error
        if self.fingerprint not in ("", problem.fingerprint):
            raise ValueError(changed)
        return problem


def new_id(content: bytes | None = None) -> str:
    """A random id, or the one that `content` always gets."""
    noise = os.urandom(_ID_LENGTH) if content is None else hashlib.sha256(content).digest()
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in noise[:_ID_LENGTH])


def file_stem(name: str) -> str:
    """A run's name as the start of a file name that every system allows."""
    return re.sub(r"^\W|[^\w.-]", "_", name)[:50]


def run_path(out: Path, name: str, run_id: str) -> Path:
    """Where a run is kept."""
    return out / f"{file_stem(name)}-{run_id}{SUFFIX}"


def save_run(
    out: Path,
    name: str,
    model: "Module",
    encoder: Encoder,
    recipe: Recipe,
    source: Source,
    *,
    scores: dict[str, float],
    seconds: float,
    fingerprint: str,
    origin: str,
    run_id: str | None = None,
    ended: float | None = None,
    sweep: str | None = None,
    history: dict[str, list[float]] | None = None,
    probes: dict[str, Any] | None = None,
) -> Run:
    """Write a run's file, whole or not at all. `log.update_log` then gives it a row."""
    run_id, now = run_id or new_id(), time.time()
    record = {
        "format": FORMAT,
        "id": run_id,
        "name": name,
        "recipe": recipe.to_dict(),
        "source": source.to_dict(out),
        "inputs": encoder.inputs,
        "outputs": encoder.outputs,
        "labels": encoder.labels,
        "scores": scores,
        "seconds": float(seconds),
        "ended": now if ended is None else float(ended),
        "saved": now,
        "fingerprint": fingerprint,
        "origin": origin,
        "sweep": sweep,
    }
    path = run_path(out, name, run_id)
    storage.save(
        model, path, metadata={"run": record, "encoder": encoder.to_dict(), "history": history, "probes": probes}
    )
    return Run.read(path)


def run_files(out: Path, name: str | None = None) -> list[tuple[str, Path]]:
    """The id and the path of each file in `out` that is named like a run, or like a run of `name`."""
    matches = map(_FILE_NAME.fullmatch, os.listdir(out) if out.exists() else ())
    return [(m["id"], out / m[0]) for m in matches if m and (name is None or m["stem"] == file_stem(name))]


def read_runs(paths: Iterable[Path]) -> list[Run]:
    """The runs in these files, oldest first. One that cannot be read is passed over with a warning."""
    runs = []
    for path in paths:
        try:
            runs.append(Run.read(path))
        except (ValueError, OSError) as error:
            warnings.warn(f"Skipped a run: {error}", stacklevel=2)
    return sorted(runs, key=lambda run: (run.saved, run.ended))


def list_runs(out: str | os.PathLike[str] = "out", name: str | None = None) -> list[Run]:
    """Every run in the folder `out`, or every run of `name`, oldest first."""
    runs = read_runs(path for _, path in run_files(Path(out), name))
    return [run for run in runs if name in (None, run.name)]


def best_run(runs: list[Run]) -> Run:
    """Of one name's runs, oldest first, the best on the newest one's data and input columns. Ties go to the newest."""
    rivals = [run for run in reversed(runs) if run.is_rival_of(runs[-1])]
    return max(rivals, key=lambda run: merit(run.scores))


def runs_called(name: str, out: str | os.PathLike[str] = "out") -> list[Run]:
    """The runs of a name, or of the data file whose stem is that name. Raises ValueError if there are none."""
    if runs := list_runs(out, name) or list_runs(out, data.problem_name(name)):
        return runs
    others = sorted({run.name for run in list_runs(out)} - {name})
    raise ValueError(
        f"There is no run of {quote(name)} in {out}"
        + (f", only of {listing(others)}" if others else "")
        + ". Make one with gophernet train or gophernet import, or name another folder with --out."
    )


def find_run(name: str, out: str | os.PathLike[str] = "out", run_id: str | None = None) -> Run:
    """The run in the model file `name`, or the run of `name` whose id starts with `run_id`, or else its best."""
    if name.lower().endswith(SUFFIX):
        return Run.read(Path(name))
    if run_id and run_id.lower().endswith(SUFFIX):
        return Run.read(Path(run_id))
    runs = runs_called(name, out)
    if not run_id:
        best = best_run(runs)
        if not best.fingerprint and (own := [run for run in runs if run.fingerprint]):
            warnings.warn(
                f"{best.name}-{best.id} was imported last, without data to compare it on. For the best of the other "
                f"runs, pass --run {best_run(own).id}.",
                stacklevel=2,
            )
        return best
    matches = [run for run in runs if run.id.startswith(run_id.rpartition("-")[2].lower())]
    if len(matches) != 1:
        raise ValueError(
            f"{'Several runs' if matches else 'No run'} of {quote(name)} matched {quote(run_id)}. "
            f"Choose among {listing(run.id for run in reversed(matches or runs))}."
        )
    return matches[0]
