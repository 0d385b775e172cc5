"""Why tanh failed: the Go Gophernet's network on the digits, with or without its faults."""

from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

import gophernet as gn
import minigrad as mg
from gophernet.data import Source, load_source, split
from gophernet.experiments import networks
from gophernet.experiments.commands import train_command
from gophernet.experiments.probes import Probe
from gophernet.experiments.recipes import PRESETS, Recipe
from gophernet.lab.faults import Fault, with_faults
from gophernet.lab.jobs import Job
from gophernet.schema import Pair

from .exports import as_bytes, sequential_code

_DIGITS = Source("digits", built_in=True)
# The span of each activator's values that the pictures show.
_SPANS = {"sigmoid": 1.0, "tanh": 1.0, "lecun-tanh": 1.7159, "relu": 1.0}


class TanhSetting(Struct, forbid_unknown_fields=True):
    """One network, and how it is trained."""

    activator: Literal["sigmoid", "tanh", "lecun-tanh", "relu"]
    faults: Annotated[tuple[Fault, ...], Meta(max_length=3)]
    targets: Pair
    input_range: Pair
    rate: Annotated[float, Meta(ge=1e-6, le=10)]
    hidden: Annotated[int, Meta(ge=1, le=128)]
    epochs: Annotated[int, Meta(ge=1, le=50)]
    seed: Annotated[int, Meta(ge=0, le=10**9)]

    @property
    def recipe(self) -> Recipe:
        """All of the setting but its faults."""
        fields = {name: getattr(self, name) for name in self.__struct_fields__ if name != "faults"}
        return replace(PRESETS["classic"], **fields).settled(1)


@lru_cache(16)
def _rows(input_range: Pair) -> tuple[np.ndarray, ...]:
    """The training rows and their labels, then the validation rows and theirs. The test rows are never looked at."""
    problem = load_source(_DIGITS, input_range)
    return tuple(part[rows] for rows in split(problem.y) for part in (problem.x, problem.y))


def _typical(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each digit, the row that is nearest to their mean."""
    groups = (x[y == digit] for digit in range(10))
    return np.array([rows[np.linalg.norm(rows - rows.mean(axis=0), axis=1).argmin()] for rows in groups])


def train(asked: TanhSetting, job: Job) -> dict[str, Any]:
    """Train from the start. Returns the curves, a look inside, and code that does the same."""
    recipe = asked.recipe
    x, y, x_held, y_held = _rows(asked.input_range)
    targets, held_targets = (networks.encode_targets(recipe, labels, 10) for labels in (y, y_held))
    mg.seed(recipe.seed)
    model, loss = networks.build_network(recipe, 64, 10), networks.build_loss(recipe)
    probe, diverged = Probe(model, recipe, x, targets, loss), False
    try:
        history = gn.fit(
            with_faults(model, asked.faults, recipe.rate),
            x,
            targets,
            loss=loss,
            optimizer=networks.build_optimizer(recipe, model),
            epochs=asked.epochs,
            batch_size=1,
            shuffle=False,
            validation=(x_held, held_targets),
            callbacks=[job.check, probe],
            progress=False,
        )
    except gn.DivergenceError as error:
        history, diverged = error.history or gn.History(), True
    shown = _typical(x_held, y_held)
    low, high = asked.input_range
    return {
        "diverged": diverged,
        "rows": len(y_held),
        "accuracy": history.validation_accuracy,
        "loss": history.loss,
        "probed_epochs": probe.epochs,
        "saturation": list(probe.saturation.values()),
        "digits": as_bytes(shown, low, high),
        "hidden": as_bytes(gn.predict(model[:2], shown), -_SPANS[asked.activator], _SPANS[asked.activator]),
        "answers": gn.predict(model, shown).argmax(axis=1),
        "script": _script(asked, model),
        "command": None if asked.faults else train_command(_DIGITS, recipe),
    }


def _script(setting: TanhSetting, model: gn.Sequential) -> str:
    faulty, (low, high) = bool(setting.faults), setting.targets
    imports = "from gophernet.lab.faults import with_faults\n" * faulty
    faults = f"model = with_faults(model, {list(setting.faults)}, rate={setting.rate})\n".replace("'", '"') * faulty
    return f"""\
import gophernet as gn
import minigrad as mg
from gophernet.data import Source, load_source, split
{imports}
digits = load_source(Source("digits", built_in=True), input_range={setting.input_range})
x, targets = digits.x, gn.one_hot(digits.y, 10, off={low}, on={high})
kept, held = split(digits.y)

mg.seed({setting.seed})
model = {sequential_code(model)}
{faults}history = gn.fit(
    model,
    x[kept],
    targets[kept],
    loss=gn.SquaredError(),
    optimizer=gn.SGD(model.parameters(), lr={setting.rate}),
    epochs={setting.epochs},
    batch_size=1,
    shuffle=False,
    validation=(x[held], targets[held]),
)
print(f"Validation accuracy {{history.validation_accuracy[-1]:.1%}}")
"""
