"""Trying many recipes on validation rows, and testing the winner once."""

import json
import math
import os
import statistics
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gophernet.experiments.recipes import PRESETS, Recipe, checked
from gophernet.experiments.runs.record import Run, file_stem, new_id, run_path, runs_called
from gophernet.experiments.runs.run_log import update_log
from gophernet.experiments.sources import Source
from gophernet.files import write_atomically

from . import spaces
from .trials import Outcome, Trial, Validation

if TYPE_CHECKING:
    from gophernet.data import Problem

FORMAT = 1
MAX_JOURNAL_BYTES = 2**27


class Standing(NamedTuple):
    """How one setting did over its seeds. `mean` and `spread` (the standard deviation) are None if a seed diverged."""

    settings: dict[str, Any]
    scores: list[float | None]
    mean: float | None
    spread: float | None
    seconds: float
    recipe: Recipe


@dataclass
class Sweep:
    """A plan of trials and the outcomes so far. Its journal has the plan on one line, then a line for each outcome."""

    path: Path
    metric: str
    """Either "accuracy" or "rmse", on the validation rows."""
    varied: list[str]
    recipes: list[Recipe]
    seeds: int
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    """By the trial's position in `trials`."""

    @property
    def id(self) -> str:
        """The same for every sweep of this plan on this data."""
        return self.path.stem.rpartition("-")[2]

    @property
    def trials(self) -> list[Trial]:
        """Each recipe under each seed."""
        recipes = (replace(recipe, seed=recipe.seed + step) for recipe in self.recipes for step in range(self.seeds))
        return list(enumerate(recipes))

    @classmethod
    def read(cls, path: Path) -> "Sweep":
        """Open a journal. A line that an interruption tore is passed over, so its trial runs again."""
        if path.stat().st_size > MAX_JOURNAL_BYTES:
            raise ValueError(f"{path} is too large: the limit is {MAX_JOURNAL_BYTES:,} bytes. Delete it.")
        first, *lines = path.read_bytes().split(b"\n")
        try:
            plan = json.loads(first)
            if plan["format"] != FORMAT:
                raise ValueError(f"it has format {plan['format']!r:.20}, and this release reads {FORMAT}")
            recipes = [Recipe(**plan["base"] | settings) for settings in plan["settings"]]
            sweep = cls(path, plan["metric"], [*plan["varied"]], recipes, int(plan["seeds"]))
            spaces.check_count(len(recipes) * sweep.seeds)
            if not set(sweep.varied) <= set(vars(recipes[0])) or sweep.metric not in ("accuracy", "rmse"):
                raise ValueError("it names an unknown field")
        except (KeyError, IndexError, TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ValueError(f"{path} cannot be read ({error}). Upgrade gophernet, or delete the file.") from error
        for line in lines:
            try:
                index, score, seconds = json.loads(line)
                if index in range(len(recipes) * sweep.seeds) and math.isfinite((score or 0) + seconds):
                    sweep.outcomes[int(index)] = Outcome(None if score is None else float(score), float(seconds))
            except (TypeError, ValueError, OverflowError, RecursionError):
                continue
        return sweep

    def record(self, index: int, outcome: Outcome) -> None:
        """Add an outcome to the journal."""
        with self.path.open("a", encoding="utf-8") as journal:
            journal.write("\n" + json.dumps([index, *outcome]))  # starts afresh after a torn line
        self.outcomes[index] = outcome

    def ranking(self) -> list[Standing]:
        """The settings whose trials have all ended, best first. A tie goes to the one listed first."""
        standings = []
        for position, recipe in enumerate(self.recipes):
            indices = range(position * self.seeds, (position + 1) * self.seeds)
            if all(index in self.outcomes for index in indices):
                scores = [self.outcomes[index].score for index in indices]
                seconds = sum(self.outcomes[index].seconds for index in indices)
                settings = {name: getattr(recipe, name) for name in self.varied}
                standings.append(Standing(settings, scores, *_mean_and_spread(scores), seconds, recipe))
        sign = -1 if self.metric == "accuracy" else 1
        return sorted(standings, key=lambda standing: (standing.mean is None, sign * round(standing.mean or 0, 12)))


def _mean_and_spread(scores: list[float | None]) -> tuple[float | None, float | None]:
    finite = [score for score in scores if score is not None]
    if len(finite) < len(scores):
        return None, None
    return statistics.fmean(finite), statistics.stdev(finite) if len(finite) > 1 else 0.0


def plan_sweep(
    problem: "Problem",
    space: spaces.Space,
    out: Path,
    *,
    preset: str = "default",
    trials: int | None = None,
    seeds: int = 1,
    seed: int = 0,
) -> Sweep:
    """Start the sweep over a grid, or over `trials` random points, or open it where it stopped."""
    from gophernet.experiments.networks import check_fit

    if not spaces.varied(space) and trials is not None:
        space = {**spaces.GOPHERNET_SPACE, **space}
    space = {name: space[name] for name in vars(Recipe()) if name in space}  # one plan, whatever the flags' order
    names = spaces.varied(space)
    if not names and seeds == 1:
        raise ValueError("There is nothing to sweep. List values, as in --hidden=15,30,55, or ask for --trials N.")
    points = spaces.grid(space) if trials is None else spaces.sample(space, trials, seed)
    spaces.check_count(len(points) * seeds)
    checked("seed", seed + seeds - 1)

    recipes: dict[Recipe, None] = {}
    refusals = []
    for point in points:
        recipe = replace(PRESETS[preset], seed=seed, **point)
        try:
            recipe = recipe.settled(len(problem.x), regression=not problem.labels)
            check_fit(recipe, len(problem.x), problem.inputs, problem.outputs, problem.image_shape)
            recipes[recipe] = None
        except ValueError as error:
            refusals.append(error)
    if not recipes:
        raise refusals[0]
    if refusals:
        warnings.warn(f"Left out {len(refusals):,} of {len(points):,} settings. {refusals[0]}", stacklevel=2)

    fields = [recipe.to_dict() for recipe in recipes]
    # More fields can differ than were varied: the targets follow from the activator.
    differing = [name for name, value in fields[0].items() if any(each[name] != value for each in fields)]
    plan = {
        "format": FORMAT,
        "fingerprint": problem.fingerprint,
        "encoder": new_id(json.dumps(problem.encoder.to_dict()).encode()),
        "metric": "accuracy" if problem.labels else "rmse",
        "seeds": seeds,
        "varied": names,
        "base": fields[0],
        "settings": [{name: each[name] for name in differing} for each in fields],
    }
    content = json.dumps(plan).encode()
    path = _journal(out, problem.name, new_id(content))
    if not path.exists():
        write_atomically(path, content)
    return Sweep.read(path)


def run_trials(
    sweep: Sweep,
    problem: "Problem",
    source: Source,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    advance: Callable[[], None] = lambda: None,
) -> None:
    """Run the trials that have no outcome yet, in `jobs` local processes or on the Dask cluster at `scheduler`.

    `problem` is `source` as read with no input range.
    """
    from . import workers

    if not (waiting := [trial for trial in sweep.trials if trial[0] not in sweep.outcomes]):
        return
    ranges = {recipe.input_range for _, recipe in waiting}
    rows = {each: Validation.of(problem if each is None else source.load(each)) for each in ranges}
    results = workers.on_cluster(waiting, rows, scheduler) if scheduler else workers.locally(waiting, rows, jobs)
    with closing(results):
        for index, outcome in results:
            sweep.record(index, outcome)
            advance()


def refit_winner(sweep: Sweep, problem: "Problem", source: Source, *, progress: bool = False) -> Run:
    """Train the best setting on all the training rows and test it, unless that has been done."""
    from gophernet.experiments.learning import train_run

    out, best = sweep.path.parent.parent, sweep.ranking()[0]
    if (path := run_path(out, problem.name, sweep.id)).exists():
        update_log(out)
        return Run.read(path)
    if best.mean is None:
        raise ValueError("Every setting diverged. Sweep lower values of --rate.")
    if best.recipe.input_range is not None:
        problem = source.load(best.recipe.input_range)
    return train_run(best.recipe, problem, source, out, progress=progress, sweep=sweep.id)


def load_sweep(run: Run) -> Sweep | None:
    """The sweep that `run` won, if its journal is still there."""
    path = _journal(run.path.parent, run.name, run.sweep) if run.sweep else None
    return Sweep.read(path) if path and path.exists() else None


def latest_sweep(name: str, out: str | os.PathLike[str] = "out") -> Sweep | None:
    """The newest finished sweep of `name`."""
    sweeps: Iterable[Sweep | None] = map(load_sweep, reversed(runs_called(name, out)))
    return next(filter(None, sweeps), None)


def _journal(out: Path, name: str, sweep_id: str) -> Path:
    return out / "sweeps" / f"{file_stem(name)}-{sweep_id}.jsonl"
