"""From a recipe and rows to a trained model, and from a problem to a saved run."""

import copy
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg
from gophernet import nn
from gophernet.data import Encoder, Problem
from gophernet.training import DivergenceError, History, fit, predict
from gophernet.training.trainer import thread_confined
from gophernet.wording import count_of, option

from . import networks, transfer
from .ensemble.assembly import train_ensemble
from .ensemble.folds import Folds
from .ensemble.member_groups import Monitor
from .ensemble.warm_start import refit
from .evaluation import detailed_scores, score, signed_score
from .probes import Probe
from .recipes import TRANSFER_SETTINGS, Recipe
from .runs.record import Run, new_id, save_run
from .runs.run_log import update_log


class Trained(NamedTuple):
    """A model, the settled recipe that made it, and the records of its training."""

    model: nn.Sequential
    recipe: Recipe
    history: History
    probes: dict[str, Any] | None


def train(
    recipe: Recipe,
    x: np.ndarray,
    y: np.ndarray,
    *,
    classes: int,
    image_shape: Sequence[int] | None = None,
    sample_weight: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    logits: Sequence[Sequence[int]] = (),
    validation: tuple[np.ndarray, np.ndarray] | None = None,
    probe: bool = False,
    progress: bool = False,
    callbacks: Sequence[Callable[[History], Any]] = (),
    start: Trained | None = None,
) -> Trained:
    """Build the recipe's network and fit it. The result follows from the arguments alone.

    Args:
        recipe: How to build and train. Its `input_range` is the caller's to apply.
        x: Flat, scaled rows.
        y: Labels from 0, or a regression's standardised values.
        classes: The number of classes, or 0 for a regression.
        image_shape: (channels, height, width), where the rows are images.
        sample_weight: How much each row counts.
        groups: A number for each row. An ensemble keeps rows with the same number in one fold.
        logits: For each text column, the inputs that are its classes' logits. An ensemble builds on them.
        validation: Rows like `x` and `y` to score after each epoch of a plain network.
        probe: Whether to record each layer's saturation and gradient size over time.
        progress: Whether to show progress on standard error.
        callbacks: As for `fit`. An ensemble calls them for each member group in turn, with that group's history.
        start: An earlier result, a copy of whose model is trained further. It must have the recipe's layers.
    """
    if recipe.preset in TRANSFER_SETTINGS:
        raise ValueError(f"{option('preset', recipe.preset)} is for one run on a folder of photos. Choose another.")
    if recipe.members is None and (start or validation):
        recipe = replace(recipe, members=start.recipe.members if start else 1)
    most = len(x) if groups is None else len(np.unique(groups))
    if most < len(x) and most < (recipe.settled(len(x), regression=not classes).members or 1):
        if recipe.members:
            raise ValueError(f"Each member needs a group to hold out, but got {most}. Lower {option('members')}.")
        recipe = replace(recipe, members=most)
    recipe = recipe.settled(len(x), regression=not classes)
    if recipe.augment is None:
        recipe = replace(recipe, augment=networks.usual_augment(x, image_shape))
    targets = networks.encode_targets(recipe, y, classes)
    shape = x.shape[1], classes or targets.shape[1], image_shape
    networks.check_fit(recipe, len(x), *shape)
    assert recipe.epochs and recipe.batch_size and recipe.members
    earlier = _copy_for_warm_start(start, recipe) if start else None
    with seeded(recipe.seed), thread_confined(), mg.matmul_precision(recipe.precision):
        if recipe.members > 1:
            if validation:
                raise ValueError(f"An ensemble holds out its own validation rows. Use {option('members', 1)}.")
            rows = Folds.stratified(x, targets, classes, sample_weight, recipe.members, groups)
            return _train_ensemble(recipe, rows, Monitor(probe, progress, callbacks), earlier, logits)
        model, loss = earlier or networks.build_network(recipe, *shape), networks.build_loss(recipe)
        networks.set_batch_norm_momentum(model, recipe.epochs * -(-len(x) // recipe.batch_size))
        probes = [Probe(model, recipe, x, targets, loss)] if probe else []
        history = fit(
            model,
            x,
            targets,
            loss=loss,
            **networks.fit_settings(recipe, model),
            validation=validation and (validation[0], networks.encode_targets(recipe, validation[1], classes)),
            sample_weight=sample_weight,
            augment=networks.build_augmentation(recipe, x, image_shape),
            callbacks=[*probes, *callbacks],
            progress=progress,
        )
    return Trained(model.eval(), recipe, history, probes[0].result() if probes else None)


def train_encoded(
    recipe: Recipe, x: np.ndarray, y: np.ndarray, groups: np.ndarray | None, encoder: Encoder, **options: Any
) -> Trained:
    """`train` on rows that `encoder` made. It knows their classes, image shape and text columns."""
    classes, shape, logits = len(encoder.labels), encoder.image_shape, encoder.text_scores
    return train(recipe, x, y, classes=classes, image_shape=shape, groups=groups, logits=logits, **options)


def _train_ensemble(
    recipe: Recipe, rows: Folds, monitor: Monitor, earlier: nn.Sequential | None, logits: Sequence[Sequence[int]]
) -> Trained:
    if earlier:
        history = refit(recipe, earlier, rows, monitor)
        return Trained(earlier.eval(), recipe, history, None)
    if rows.count > len(rows.x):
        raise ValueError(
            f"Each member needs a row to hold out, but got {count_of(len(rows.x), 'sample')}. "
            f"Lower {option('members')}."
        )
    model, lead = train_ensemble(recipe, rows, monitor, logits)
    return Trained(model.eval(), recipe, lead.history, lead.probes)


def _copy_for_warm_start(start: Trained, recipe: Recipe) -> nn.Sequential:
    for name in ("members", "layers", "hidden", "activator", "output_activator", "channels", "bias", "dropout", "loss"):
        if getattr(recipe, name) != (earlier := getattr(start.recipe, name)):
            raise ValueError(f"The model was built with {option(name, earlier)}. Keep that, or train a new one.")
    return copy.deepcopy(start.model)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the random generator inside the block, and restore its state afterwards."""
    state = mg.random.get_state()
    mg.seed(seed)
    try:
        yield
    finally:
        mg.random.set_state(state)


def finite_outputs(model: nn.Module, x: np.ndarray) -> np.ndarray:
    """A model's outputs for these rows. Raises DivergenceError if they have overflowed."""
    with np.errstate(all="ignore"):
        outputs = predict(model, x)
    if not np.isfinite(outputs).all():
        raise DivergenceError(f"Training diverged: the outputs are not finite. Lower {option('rate')}.")
    return outputs


def train_run(
    recipe: Recipe,
    problem: Problem,
    out: Path,
    *,
    progress: bool = False,
    sweep: str | None = None,
    callbacks: Sequence[Callable[[History], Any]] = (),
    backbone: transfer.Backbone | None = None,
) -> Run:
    """Train on `problem`, test, save in `out` and log. `callbacks` are as for `fit`, and `backbone` as for `plan`."""
    _require_writable(out)
    problem, start = problem.scaled_to(recipe.input_range), time.perf_counter()

    def train_on(part: Problem, probe: bool = False) -> Trained:
        return train_encoded(
            recipe, part.x, part.y, part.groups, part.encoder, probe=probe, progress=progress, callbacks=callbacks
        )

    photos, options = None, problem.contents.source.options
    if problem.has_photos or recipe.preset in TRANSFER_SETTINGS:
        with seeded(recipe.seed), mg.matmul_precision(recipe.precision):
            photos = transfer.Transfer(recipe, problem, progress, callbacks, backbone)
            model, history = photos.train()
        trained = Trained(model, photos.recipe, history, None)
    elif options.pretrained not in (None, "none") and not problem.encoder.preprocessor.features:
        raise ValueError(f"{option('pretrained')} is for a folder of photos or a column of text. Leave it out.")
    else:
        trained = train_on(problem, probe=True)
    seconds, scores, folded = time.perf_counter() - start, {}, None
    if problem.x_test is not None and problem.y_test is not None:
        outputs = (transfer.outputs_of if photos else finite_outputs)(trained.model, problem.x_test)
        scores = detailed_scores(outputs, problem.y_test, problem.encoder, trained.recipe)
    elif options.folds:
        with seeded(recipe.seed):
            folded, spread = (
                photos.cross_validate(options.folds)
                if photos
                else _cross_validate(problem, lambda part: train_on(part).model)
            )
        scores = detailed_scores(folded, problem.y, problem.encoder, trained.recipe) | {"spread": spread}
    for way, column in problem.other_tests.items():
        scores |= _score_by(way, column, problem, lambda part: train_on(part).model)
    test_rows = problem.test_rows.tolist() if problem.regrouped else None
    run = save_run(
        out,
        trained.model,
        problem.encoder,
        problem.contents.source,
        {"history": trained.history.to_dict(), "probes": trained.probes, "folded": folded, "test_rows": test_rows},
        id=sweep or new_id(),
        name=problem.name,
        recipe=trained.recipe,
        scores=scores,
        seconds=seconds,
        fingerprint=problem.fingerprint,
        origin="sweep" if sweep else "train",
        sweep=sweep,
        sheet=problem.contents.table.sheet,
    )
    update_log(out)
    return run


def _cross_validate(problem: Problem, model_for: Callable[[Problem], nn.Module]) -> tuple[np.ndarray, float]:
    """The out-of-fold predictions, and the standard deviation of the folds' scores."""
    outputs, fold_scores, target = np.empty((len(problem.x), problem.outputs), np.float32), [], problem.encoder.target
    for fold in problem.folds():
        assert fold.x_test is not None and fold.y_test is not None
        found = finite_outputs(model_for(fold), fold.x_test)
        fold_scores.append(signed_score(score(found, fold.y_test, fold.encoder)))
        # Each fold standardises a regression's target in its own way.
        outputs[problem.rows.searchsorted(fold.test_rows)] = (
            found if problem.labels else target.encode(fold.encoder.decode(found))
        )
    return outputs, float(np.std(fold_scores, ddof=1))


def _score_by(way: str, column: str, problem: Problem, model_for: Callable[[Problem], nn.Module]) -> dict[str, float]:
    """The scores that the option `way` would have given, under keys such as "r2 by group patient"."""
    try:
        other = problem.tested_by(way)
        if other.x_test is None or other.y_test is None:
            return {}
        scores = score(finite_outputs(model_for(other), other.x_test), other.y_test, other.encoder)
    except (ValueError, DivergenceError) as error:  # the model that was asked for must still be saved
        warnings.warn(f"There is no score for new values of {column}: {error}", stacklevel=2)
        return {}
    return {f"{name} by {way} {column}": value for name, value in scores.items()}


def _require_writable(out: Path) -> None:
    """Fail before training rather than after it."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise OSError(
            f"Runs cannot be saved in {out} ({error.strerror}). Name another folder with {option('out')}."
        ) from error
