"""The graph of a saved run."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg
from gophernet.experiments.networks import build_loss, encode_targets
from gophernet.experiments.probes import sample_rows
from gophernet.experiments.runs.record import Run

if TYPE_CHECKING:
    import graphviz


def draw_run(run: Run, path: str | os.PathLike[str] | None = None, **options: Any) -> "graphviz.Digraph":
    """Draw a run's network, with `mg.draw`'s options. Those that need gradients add its loss on a few training rows."""
    model = run.model.eval()
    if not any(map(options.get, ("gradients", "heat", "backward"))):
        blank = mg.zeros((1, run.inputs), np.float32, name="input")
        return mg.draw(lambda: model(blank), path, values=False, **options)
    problem = run.load_problem()
    rows = sample_rows(run.recipe, len(problem.x))
    x = mg.Tensor(problem.x[rows], name="input")
    targets = mg.Tensor(encode_targets(run.recipe, problem.y[rows], len(run.labels)), name="target")
    loss = build_loss(run.recipe)
    return mg.draw(lambda: loss(model(x), targets), path, **options)
