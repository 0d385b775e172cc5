"""Transfer learning: a classifier of photos that starts from a pretrained model."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from msgspec import structs

from gophernet import models, nn
from gophernet.data import Problem, load_problem
from gophernet.data.pictures.styles import photo_style
from gophernet.data.splitting import stratified_folds
from gophernet.models.pictures import PictureModel
from gophernet.training import History, fit, predict
from gophernet.wording import counted, listing, option

from . import networks
from .logistic import train_head
from .recipes import PRESETS, TRANSFER_SETTINGS, Recipe, usual_preset
from .runs.parts import load_embedder

DEFAULT_MODEL = "facebook/dinov2-small"
DEFAULT_MODEL_MEGABYTES = 88  # stated here, so that a user can be asked before any request to the Hub
_TUNED_BLOCKS = 2
_ROWS_A_CALL = 64  # a call with many batches tells the compiler at once that compiling will pay


def picture_model(name: str = DEFAULT_MODEL) -> PictureModel:
    """A pretrained model that takes pictures."""
    try:
        model = models.pretrained(name)
    except ConnectionError as error:
        raise ConnectionError(
            f"{str(error).partition(' Try again')[0]} Connect once to download it, or name a folder with its files in "
            f"{option('pretrained')}. Or train from scratch, on far more photos: {option('pretrained', 'none')}."
        ) from None
    if not isinstance(model, PictureModel):
        raise ValueError(f"{name} does not take pictures. Choose one that does, such as {DEFAULT_MODEL}.")
    return model


class Backbone:
    """A frozen pretrained model that turns photos into features. `reading` is the style and shape that it takes."""

    def __init__(self, name: str) -> None:
        model = picture_model(name)
        self.reading = photo_style(model.config["shortest_edge"], model.config["interpolation"]), (3, *model.input_size)
        self.network = _on_pixel_rows(model)

    def features(self, x: np.ndarray) -> np.ndarray:
        """A vector for each row of pixels."""
        return outputs_of(self.network, x, "Computing features")


def plan(
    source: str | os.PathLike[str],
    options: Mapping[str, Any],
    settings: Mapping[str, Any],
    backbone: Backbone | None = None,
) -> tuple[Recipe, Problem]:
    """Read a data set and choose its recipe, as `train` does. Photos start from a pretrained model.

    `options` are fields of `DataOptions`, and `settings` those of `Recipe` or `fine_tune`. None means not given.
    `backbone` is the model that the options name, if it is loaded already.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    if given.pop("fine_tune", False) and given.setdefault("preset", "fine-tune") != "fine-tune":
        raise ValueError(f"{option('fine_tune')} does not go with {option('preset', given['preset'])}. Leave one out.")
    preset, name = given.get("preset", "pretrained"), options.get("pretrained")
    is_asked = name not in (None, "none") or given.get("preset") in TRANSFER_SETTINGS
    applicable = TRANSFER_SETTINGS.get(preset, ())
    foreign = [option(key, value) for key, value in given.items() if key not in applicable]
    foreign = foreign if applicable else [option("preset", preset)]
    notes = []

    def reading(are_photos: bool) -> tuple[str, tuple[int, ...]] | None:
        if name == "none" or not (is_asked or are_photos):
            return None
        if foreign and is_asked:
            raise ValueError(
                f"A pretrained model does not take {listing(foreign)}. Leave that out, or train from scratch with "
                f"{option('pretrained', 'none')}. To set epochs, rate or batch size, add {option('fine_tune')}."
            )
        if foreign:
            notes.append(f"Training from scratch, because a pretrained model does not take {listing(foreign)}")
            return None
        notes.append(f"Starting from the pretrained model {name or DEFAULT_MODEL}")
        return (backbone or Backbone(name or DEFAULT_MODEL)).reading

    problem = load_problem(
        source, input_range=given.get("input_range"), photo_reading=reading, load_embedder=load_embedder, **options
    )
    problem.lines.extend(notes)
    if problem.has_photos:  # the run names its model, whatever the default may become
        read = problem.contents.source
        named = structs.replace(read.options, pretrained=name or DEFAULT_MODEL)
        problem.contents.source = structs.replace(read, options=named)
    return replace(PRESETS[given.get("preset") or usual_preset(problem)], **given), problem


class Transfer:
    """Trains on any of a problem's photos. Their features are computed once."""

    def __init__(
        self,
        recipe: Recipe,
        problem: Problem,
        progress: bool,
        callbacks: Sequence[Callable[..., Any]],
        backbone: Backbone | None = None,
    ) -> None:
        usual, settable = PRESETS[recipe.preset], TRANSFER_SETTINGS.get(recipe.preset, ())
        if not (settable and problem.has_photos):
            raise ValueError(
                f"{option('fine_tune')} and the presets {listing(TRANSFER_SETTINGS)} are for a folder of photos with a "
                "pretrained model, and no other preset is. Leave the setting out."
            )
        if recipe != replace(usual, **{name: getattr(recipe, name) for name in settable}):
            raise ValueError(f"{option('preset', recipe.preset)} takes only {listing(map(option, settable[1:]))}.")
        if not problem.labels:
            raise ValueError(f"A pretrained model sorts photos into classes. Use {option('pretrained', 'none')}.")
        self.recipe, self.problem = recipe.settled(len(problem.x)), problem
        self.progress, self.callbacks = progress, callbacks
        backbone = backbone or Backbone(problem.contents.source.options.pretrained or DEFAULT_MODEL)
        self.frozen, self.features = backbone.network, backbone.features(problem.x)

    def train(self, rows: Any = slice(None)) -> tuple[nn.Sequential, History]:
        """The whole network, with a head fitted on these training rows, and fine-tuned if the recipe says so."""
        network: Any = copy.deepcopy(self.frozen)
        network[-1].head = self._head(rows)
        if self.recipe.preset != "fine-tune":
            return network.eval(), History()
        for part in *list(network[-1].blocks)[-_TUNED_BLOCKS:], network[-1].head:
            part.requires_grad_(True)
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()  # keep the pretrained averages
        x, y, settings = self.problem.x[rows], self.problem.y[rows], networks.fit_settings(self.recipe, network)
        history = fit(network, x, y, **settings, callbacks=self.callbacks, progress=self.progress)
        return network.eval(), history

    def cross_validate(self, count: int) -> tuple[np.ndarray, float]:
        """The out-of-fold logits, and the standard deviation of the folds' accuracies."""
        problem, accuracies = self.problem, []
        logits = np.empty((len(problem.y), problem.outputs), np.float32)
        for held in stratified_folds(problem.y, count, problem.groups) == np.arange(count)[:, None]:
            if self.recipe.preset == "fine-tune":
                logits[held] = outputs_of(self.train(~held)[0], problem.x[held])
            else:
                logits[held] = predict(self._head(~held), self.features[held])
            accuracies.append(100 * np.mean(logits[held].argmax(axis=1) == problem.y[held]))
        return logits, float(np.std(accuracies, ddof=1))

    def _head(self, rows: Any) -> nn.Linear:
        problem = self.problem
        groups = None if problem.groups is None else problem.groups[rows]
        return train_head(self.features[rows], problem.y[rows], problem.outputs, groups, self.recipe.seed)


def _on_pixel_rows(model: PictureModel) -> nn.Sequential:
    """The frozen model, behind layers that take flat rows of 0–255 and standardise each colour."""
    standardise = nn.BatchNorm2d(3, affine=False)
    moments = {"running_mean": 255 * np.array(model.mean), "running_var": (255 * np.array(model.std)) ** 2}
    standardise.load_state_dict(standardise.state_dict() | moments)
    return nn.Sequential(nn.Unflatten(1, (3, *model.input_size)), standardise.eval(), model.requires_grad_(False))


def outputs_of(network: nn.Module, x: np.ndarray, what: str = "Testing") -> np.ndarray:
    """As `predict`, with progress under the title `what`."""
    parts = (predict(network, x[at : at + _ROWS_A_CALL]) for at in range(0, len(x), _ROWS_A_CALL))
    return np.array([*counted(chain.from_iterable(parts), len(x), what)])
