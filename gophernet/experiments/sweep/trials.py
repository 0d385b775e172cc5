"""One trial of a sweep."""

import os
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gophernet.data import Encoder, Problem, split
from gophernet.experiments import evaluation
from gophernet.experiments.recipes import Recipe

VALIDATION_FRACTION = 0.2
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Trial = tuple[int, Recipe]
"""A trial's position in its sweep, and its recipe."""


class Outcome(NamedTuple):
    """A trial's accuracy or RMSE on the validation rows, None if it diverged, and its time."""

    score: float | None
    seconds: float


class Validation(NamedTuple):
    """A problem's training rows in two parts. The test rows are not here, so no trial can see them."""

    x: np.ndarray
    y: np.ndarray
    x_held: np.ndarray
    y_held: np.ndarray
    encoder: Encoder
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, problem: Problem) -> "Validation":
        """Set the validation rows aside."""
        kept, held = split(problem.y, VALIDATION_FRACTION, problem.groups)
        if not len(held):
            raise ValueError(f"{problem.name} has too few rows to validate on. Add rows, or use gophernet train.")
        groups = None if problem.groups is None else problem.groups[kept]
        return cls(problem.x[kept], problem.y[kept], problem.x[held], problem.y[held], problem.encoder, groups)


RowsByRange = Mapping[tuple[float, float] | None, Validation]
"""The rows under each input range that a sweep tries."""


def run_trial(recipe: Recipe, rows: Validation) -> Outcome:
    """Train on the kept rows and score on the held ones."""
    from gophernet.experiments.learning import finite_outputs, train_encoded
    from gophernet.training import DivergenceError

    start, encoder = time.perf_counter(), rows.encoder
    try:
        trained = train_encoded(recipe, rows.x, rows.y, rows.groups, encoder)
        scores = evaluation.score(finite_outputs(trained.model, rows.x_held), rows.y_held, encoder)
        score = scores["accuracy" if encoder.labels else "rmse"]
    except DivergenceError:
        score = None
    return Outcome(score, time.perf_counter() - start)


def run_remote_trial(recipe: Recipe, rows: Validation) -> Outcome:
    """`run_trial` in a process that we did not start. One thread, as in our own workers, gives the same bits."""
    os.environ.update(ONE_THREAD)
    return run_trial(recipe, rows)
