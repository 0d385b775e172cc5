"""scikit-learn estimators that train by the command line's recipes, as native code."""

import os
import time
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import structs

from .data import DataOptions, Encoder, Source
from .data.encode.describing import describe
from .data.encode.features import Number, Target
from .data.encode.fitting import fit_columns, fit_target
from .data.encode.preprocessors import Block, Columns, Feature
from .data.grouping import group_rows
from .data.infer.column_kinds import NUMBER, infer_kind
from .data.infer.roles import Roles, assign_roles
from .data.read.columns import Column
from .data.read.formats.columnar import frame_table
from .data.read.table import Table
from .experiments.evaluation import probabilities
from .experiments.learning import Trained, train
from .experiments.recipes import FIELDS, PRESETS, Recipe
from .experiments.runs import Run, new_id, save_run
from .experiments.runs.run_log import update_log
from .extras import require
from .nn import Sequential
from .training import History, predict
from .wording import listing

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils import Tags, _safe_indexing, check_consistent_length, check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["Classifier", "Network", "Regressor"]

_FLOATS = [np.float64, np.float32]
_Grouped = tuple[np.ndarray, np.ndarray | None]


class Network(BaseEstimator):
    """The base class of `Classifier` and `Regressor`. A setting left as None is the preset's.

    Args:
        preset: The `Recipe` to start from. Each argument from `members` to `shuffle` replaces its field of that name.
        image_shape: (channels, height, width), where the rows are images. Convolutions and `augment` need it.
        scale: Whether to standardise each column, or for images to map all pixels onto 0–1.
        random_state: A seed as for `--seed`, a `RandomState` to draw one from, or None for a new one at each fit.
        verbose: Whether to show progress on standard error.
        warm_start: Whether `fit` goes on training the last network, with its scaling and its classes.
        dates: "day-first" or "month-first", for text such as 03/04/2024.

    Attributes:
        model_: The trained `Sequential`. Of plain numbers, it takes `(x[:, columns_] - centre_) / spread_`.
        encoder_: The `Encoder` that makes the network's inputs, as on the command line.
        columns_: The positions of the columns that are used. A constant one is left out.
        understood_: Lines that say what became of each column. Empty where all share one scale.
        recipe_: The recipe, with every setting filled in.
        history_: The `History` of training.
        n_iter_: The number of epochs.
    """

    model_: Sequential
    encoder_: Encoder
    understood_: list[str]
    recipe_: Recipe
    history_: History

    def __init__(
        self,
        preset: str = "table",
        *,
        members: int | None = None,
        hidden: int | None = None,
        layers: int | None = None,
        epochs: int | None = None,
        rate: float | None = None,
        activator: str | None = None,
        loss: str | None = None,
        optimizer: str | None = None,
        batch_size: int | None = None,
        schedule: str | None = None,
        weight_decay: float | None = None,
        dropout: float | None = None,
        smoothing: float | None = None,
        augment: float | None = None,
        channels: int | None = None,
        deep: bool | None = None,
        bias: bool | None = None,
        shuffle: bool | None = None,
        image_shape: tuple[int, int, int] | None = None,
        scale: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
        warm_start: bool = False,
        dates: str | None = None,
    ) -> None:
        self.preset, self.hidden, self.layers, self.epochs, self.rate = preset, hidden, layers, epochs, rate
        self.activator, self.loss, self.optimizer, self.batch_size = activator, loss, optimizer, batch_size
        self.schedule, self.weight_decay, self.dropout, self.smoothing = schedule, weight_decay, dropout, smoothing
        self.augment, self.channels, self.deep, self.bias, self.shuffle = augment, channels, deep, bias, shuffle
        self.image_shape, self.scale, self.random_state, self.verbose = image_shape, scale, random_state, verbose
        self.members, self.warm_start, self.dates = members, warm_start, dates

    def _recipe(self) -> Recipe:
        given = {name: value for name, value in vars(self).items() if name in FIELDS and value is not None}
        state: Any = self.random_state
        seed = int(state) if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1)
        return replace(PRESETS[FIELDS["preset"].checked(self.preset)], **given, seed=seed)

    def _checked(self, x: Any, reset: bool) -> Any:
        """An array of floats where every cell is a number or NaN, and otherwise the cells as they were given."""
        if hasattr(x, "columns") and not all(getattr(each, "kind", "O") in "biuf" for each in x.dtypes):
            return validate_data(self, x, skip_check_array=True, reset=reset)
        cells = validate_data(self, x, dtype=None, ensure_all_finite=False, reset=reset)
        if cells.dtype.kind in "OU" and any(isinstance(cell, str) for cell in cells.flat):
            return cells
        return check_array(cells, dtype=_FLOATS, ensure_all_finite="allow-nan", input_name="X")

    @property
    def _is_warm_start(self) -> bool:
        return self.warm_start and hasattr(self, "model_")

    def _train(self, x: Any, y: np.ndarray, weights: np.ndarray | None, classes: int) -> None:
        recipe = self._recipe()
        if (recipe.channels or recipe.augment) and self.image_shape is None:
            raise ValueError("Convolutions and augment need image_shape=(channels, height, width).")
        start = Trained(self.model_, self.recipe_, self.history_, None) if self._is_warm_start else None
        inputs, groups = self._with_duplicates(x) if start else self._fit_inputs(x, y, weights, classes)
        began = time.perf_counter()
        self.model_, self.recipe_, self.history_, _ = train(
            recipe,
            inputs,
            y,
            classes=classes,
            image_shape=self.image_shape,
            sample_weight=weights,
            groups=groups,
            logits=self.encoder_.text_scores,
            progress=self.verbose,
            start=start,
        )
        self.n_iter_, self._seconds = self.history_.epochs, time.perf_counter() - began

    def _fit_inputs(self, x: Any, y: np.ndarray, weights: np.ndarray | None, classes: int) -> _Grouped:
        """Fit the encoder, and give the inputs of `x` and its groups of duplicate rows."""
        if len(y) < 2:
            raise ValueError("X has 1 sample, which is too few to learn from. Give at least two.")
        if not self.scale or self.image_shape is not None:
            block = self._fit_block(_complete(x))
            self.encoder_, self.columns_ = Encoder(block, Target("y")), np.arange(block.width)
            self.understood_ = []
            return self._with_duplicates(x)
        table, targets, rows = self._table(x), y if classes else y[:, 0], np.arange(len(y))
        header, last = table.header and [*table.header, ""], len(table.columns)
        table = replace(table, columns=[*table.columns, Column(targets)], header=header, target=last)
        roles = _roles(table, tuple(map(str, range(classes))), all_numbers=_are_floats(x) and not header)
        groups, dates = group_rows(table, roles, None), DataOptions.of(dates=self.dates).dates
        columns, scores = fit_columns(table, roles, rows, targets, dates, None, groups, sample_weight=weights)
        self.columns_ = np.array([*roles.inputs])
        if weights is not None:
            pairs = zip(columns.features, self.columns_, strict=True)
            columns = Columns(tuple(_weighted(feature, table.columns[at], weights) for feature, at in pairs))
        self.encoder_ = Encoder.fitted(table, roles, columns, fit_target(table, roles, targets), None)
        self.understood_ = describe(table, roles, columns, targets)[1:]
        if (inputs := self._scaled_directly(x)) is not None:
            return inputs, groups
        inputs, notes = columns.encode(table, [*roles.inputs], checked=False)
        self.understood_ += table.unreadable(self.encoder_.numeric_columns([*roles.inputs])) + notes
        self.encoder_.write_target_encodings(inputs, scores)
        return inputs, groups

    def _with_duplicates(self, x: Any) -> _Grouped:
        """The inputs of `x`, and the groups of duplicate rows among those inputs."""
        inputs = self._inputs(x)
        table = Table.of_arrays("X", inputs, Column(np.zeros(len(inputs))))
        roles = replace(_roles(table, (), all_numbers=True), one_scale=True, image_shape=self.image_shape or ())
        return inputs, group_rows(table, roles, None)

    def _fit_block(self, x: np.ndarray) -> Block:
        """One scale for all columns."""
        shape, low, high = self.image_shape, float(x.min()), float(x.max())
        if shape is not None and (np.shape(shape) != (3,) or np.prod(shape) != x.shape[1]):
            raise ValueError(f"image_shape must be (channels, height, width) with product {x.shape[1]}, not {shape}.")
        scale = 1 / (high - low or 1.0) if self.scale else 1.0
        return Block(x.shape[1], scale, -low * scale if self.scale else 0.0, low, high)

    def _table(self, x: Any) -> Table:
        cells = np.asfortranarray(x) if _are_floats(x) else x  # each column is then read in one piece
        return frame_table(cells, "X", getattr(self, "feature_names_in_", None))

    def _inputs(self, x: Any) -> np.ndarray:
        preprocessor, columns = self.encoder_.preprocessor, self.columns_.tolist()
        if isinstance(preprocessor, Block):
            return preprocessor.scaled(_complete(x))
        if (inputs := self._scaled_directly(x)) is not None:
            return inputs
        return preprocessor.encode(self.encoder_.as_trained(self._table(x), columns), columns, checked=False)[0]

    def _scaled_directly(self, x: Any) -> np.ndarray | None:
        """What the encoder would give column by column, where all it does is to scale. Otherwise None."""
        preprocessor = self.encoder_.preprocessor
        if not (_are_floats(x) and all(map(_is_only_scaled, preprocessor.features))):
            return None
        scale, offset = preprocessor.affine()
        inputs = (x if len(scale) == x.shape[1] else x.take(self.columns_, axis=1)) * scale
        inputs += offset
        return None if np.isnan(inputs.sum()) else inputs.clip(-1e30, 1e30, out=inputs).astype(np.float32, order="C")

    @property
    def centre_(self) -> np.ndarray:
        """What is subtracted from each input."""
        scale, offset = self.encoder_.preprocessor.affine()
        return -offset / scale

    @property
    def spread_(self) -> np.ndarray:
        """What each input is then divided by."""
        return 1 / self.encoder_.preprocessor.affine()[0]

    def _outputs(self, x: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        inputs = self._inputs(self._checked(x, reset=False))
        # Matrix products round a row by its position, and scikit-learn asks that the rows' order change nothing.
        order = np.argsort(inputs.view(np.uint32).sum(axis=1))
        return predict(self.model_, inputs[order])[np.argsort(order)]

    def save_run(self, name: str, out: str | os.PathLike[str] = "out", *, target: str = "target") -> Run:
        """Save the fitted estimator in the folder `out` as an untested run, for `gn.load_run` and the commands.

        `target` names the column that holds the answers in a file given to `evaluate --file`.
        """
        check_is_fitted(self, "model_")
        encoder, names = self.encoder_, tuple(getattr(self, "feature_names_in_", ()))
        if target in names:
            raise ValueError(f"X has a column called {target}. Give the answers another name with target=.")
        if isinstance(block := encoder.preprocessor, Block):
            encoder = replace(encoder, preprocessor=structs.replace(block, header=names))
        columns = encoder.file_columns and (*encoder.file_columns[:-1], target)
        notations = {key: value for key, value in encoder.notations.items() if key != encoder.target_name}
        encoder = replace(encoder, target=self._target(target), file_columns=columns, notations=notations)
        Path(out).mkdir(parents=True, exist_ok=True)
        run_id, records = new_id(), {"history": self.history_.to_dict()}
        facts = {"id": run_id, "name": name, "recipe": self.recipe_, "scores": {}, "seconds": self._seconds}
        # With no score to compare, it is no other run's rival.
        run = save_run(
            Path(out), self.model_, encoder, Source(name), records, fingerprint=run_id, origin="estimator", **facts
        )
        update_log(Path(out))
        return run

    def _target(self, name: str) -> Target:
        if hasattr(self, "classes_"):
            labels = tuple(map(str, self.classes_))
            return Target(name, labels, labels)
        scaler = vars(self)["target_scaler_"]
        if len(scaler.mean_) > 1:
            raise ValueError("A run predicts one column, but this estimator has several. Fit one for each.")
        return Target(name, mean=float(scaler.mean_[0]), deviation=float(scaler.scale_[0]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _are_floats(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _complete(x: Any) -> np.ndarray:
    if not _are_floats(x) or np.isnan(x).any():
        raise ValueError("With scale=False or an image_shape, X must be numbers, without text or NaN.")
    return x


def _is_only_scaled(feature: Feature) -> bool:
    return isinstance(feature, Number) and not (feature.unit or feature.units or feature.gap_range)


def _roles(table: Table, labels: tuple[str, ...], all_numbers: bool) -> Roles:
    """What each column of X is. The target, in the last column, is known already."""
    last = len(table.columns) - 1
    if all_numbers:  # with no names and no text, there is nothing to infer
        return Roles(last, dict.fromkeys(range(last), NUMBER), {}, {}, False, (), "target", labels, labels)
    # Whoever passes X has chosen its columns, so a first one that counts up is an input, not the rows' numbers.
    numeric = [table.names[0]] if 0 not in table.categorical and infer_kind(table, 0) == NUMBER else []
    roles = assign_roles(table, DataOptions.of(task="regression", numeric=numeric))
    return replace(roles, labels=labels, spellings=labels)


def _weighted(feature: Feature, column: Column, weights: np.ndarray) -> Feature:
    """A number's feature standardised as if each row were repeated by its weight."""
    if not isinstance(feature, Number):
        return feature
    values = column.numbers
    present = ~np.isnan(values)
    mean = np.average(values[present], weights=weights[present])
    deviation = np.sqrt(np.average((values[present] - mean) ** 2, weights=weights[present])) or 1.0
    return structs.replace(feature, scale=float(1 / deviation), offset=float(-mean / deviation))


def _weighted_rows(x: Any, y: np.ndarray, sample_weight: Any) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """The rows with their checked weights. Those of weight zero go, so that they cannot sway even the batches."""
    check_consistent_length(x, y)
    if sample_weight is None:
        return x, y, None
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(x),) or weights.min() < 0:
        raise ValueError(f"sample_weight needs one number of 0 or more for each of the {len(x):,} rows.")
    if not (kept := weights > 0).any():
        raise ValueError("Every sample weight is zero. Give at least one row a positive weight.")
    return _safe_indexing(x, kept), y[kept], weights[kept]


class Classifier(ClassifierMixin, Network):
    """A neural network that predicts a class. It takes the settings of `Network`, and `classes_` lists the labels."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows `X` and their labels `y`."""
        y, X = validate_data(clone(self), y=y), self._checked(X, reset=not self._is_warm_start)
        check_classification_targets(y)
        if not self._is_warm_start:
            self.classes_ = np.unique(y)
        elif new := set(y.tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"y has classes that the first fit lacked: {listing(new)}. Fit without warm_start.")
        labels = np.searchsorted(self.classes_, y)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class, so there is nothing to learn. Give rows of at least two.")
        self._train(*_weighted_rows(X, labels, sample_weight), classes=len(self.classes_))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label for each row."""
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """For each row, the probability of each of `classes_`."""
        outputs = self._outputs(X)
        return probabilities(self.recipe_, outputs)


class Regressor(RegressorMixin, Network):
    """A neural network that predicts one number or several. It takes the settings of `Network`.

    The targets are standardised for training, and predictions come back in their own units.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows `X` and their targets `y`, of shape (rows,) or (rows, targets)."""
        y = validate_data(clone(self), y=y, multi_output=True, y_numeric=True)
        X = self._checked(X, reset=not self._is_warm_start)
        X, targets, weights = _weighted_rows(X, np.asarray(y, np.float64).reshape(len(y), -1), sample_weight)
        if not self._is_warm_start:
            self.target_scaler_ = StandardScaler().fit(targets, sample_weight=weights)
        self._train(X, self._standardised(targets), weights, classes=0)
        return self

    def _standardised(self, targets: np.ndarray) -> np.ndarray:
        return (targets - self.target_scaler_.mean_) / self.target_scaler_.scale_

    def predict(self, X: Any) -> np.ndarray:
        """The predicted targets for each row."""
        values = self._outputs(X) * self.target_scaler_.scale_ + self.target_scaler_.mean_
        return values[:, 0] if values.shape[1] == 1 else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
