"""scikit-learn estimators that train by the command line's recipes, as native code."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from .data import DataOptions, Encoder, Problem, Source
from .data.problem import Contents
from .data.read.formats.columnar import frame_table
from .data.read.table import Column, Table
from .experiments.evaluation import probabilities
from .experiments.learning import Trained, train
from .experiments.recipes import FIELDS, PRESETS, Recipe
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


class Network(BaseEstimator):
    """What `Classifier` and `Regressor` share. A setting left as None is the preset's.

    Args:
        preset: The `Recipe` to start from. Each argument from `members` to `shuffle` replaces its field of that name.
        image_shape: (channels, height, width), where the rows are images. Convolutions and `augment` need it.
        scale: Whether to standardise each column, or for images to map all pixels onto 0–1.
        random_state: A seed as for `--seed`, a `RandomState` to draw one from, or None for a new one at each fit.
        verbose: Whether to show progress on standard error.
        warm_start: Whether `fit` goes on training the last network, with its scaling and its classes.
        dates: "day-first" or "month-first", for text such as 03/04/2024.

    Attributes:
        model_: The trained `Sequential`. It takes scaled rows, `(x - centre_) / spread_`.
        encoder_: Where X had text, categories, dates or gaps, the `Encoder` that makes the inputs instead. Else None.
        understood_: With an encoder, lines that say what became of each column.
        recipe_: The recipe, with every setting filled in.
        history_: The `History` of training.
        n_iter_: The number of epochs.
    """

    model_: Sequential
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
    def _goes_on(self) -> bool:
        return self.warm_start and hasattr(self, "model_")

    def _train(self, x: Any, y: np.ndarray, weights: np.ndarray | None, classes: int) -> None:
        recipe = self._recipe()
        if (recipe.channels or recipe.augment) and self.image_shape is None:
            raise ValueError("Convolutions and augment need image_shape=(channels, height, width).")
        start = Trained(self.model_, self.recipe_, self.history_, None) if self._goes_on else None
        self.model_, self.recipe_, self.history_, _ = train(
            recipe,
            self._inputs(x) if start else self._fit_inputs(x, y, weights, classes),
            y,
            classes=classes,
            image_shape=self.image_shape,
            sample_weight=weights,
            progress=self.verbose,
            start=start,
        )
        self.n_iter_ = self.history_.epochs

    def _fit_inputs(self, x: Any, y: np.ndarray, weights: np.ndarray | None, classes: int) -> np.ndarray:
        """Work out how rows become inputs, and give those of `x`."""
        self.encoder_: Encoder | None = None
        if _are_floats(x) and not np.isnan(x).any():
            self._measure(x, weights)
            return self._inputs(x)
        if not self.scale or self.image_shape is not None:
            raise ValueError("With scale=False or an image_shape, X must be numbers, without text or NaN.")
        table = self._table(x, y if classes else y[:, 0])
        options = DataOptions.of(task="classification" if classes else "regression", holdout=0, dates=self.dates)
        problem = Problem.of(Contents("X", Source("X", options=options), table))
        self.encoder_, self.understood_ = problem.encoder, problem.lines[2:-1]
        self._columns = [table.names.index(name) for name in problem.encoder.treatment.names]
        return problem.x

    def _table(self, x: Any, target: np.ndarray | None = None) -> Table:
        table = frame_table(x, "X", getattr(self, "feature_names_in_", None))
        if target is None:
            return table
        header = table.header and [*table.header, ""]
        return replace(table, columns=[*table.columns, Column(target)], header=header, target=len(table.columns))

    def _measure(self, x: np.ndarray, weights: np.ndarray | None) -> None:
        shape = self.image_shape
        if shape is not None and (np.shape(shape) != (3,) or np.prod(shape) != x.shape[1]):
            raise ValueError(f"image_shape must be (channels, height, width) with product {x.shape[1]}, not {shape}.")
        if not self.scale:
            self.centre_, self.spread_ = 0.0, 1.0
        elif shape is not None:
            self.centre_, self.spread_ = float(x.min()), float(np.ptp(x)) or 1.0
        else:
            scaler = StandardScaler().fit(x, sample_weight=weights)
            self.centre_, self.spread_ = scaler.mean_, scaler.scale_

    def _inputs(self, x: Any) -> np.ndarray:
        if self.encoder_:
            table = self.encoder_.as_trained(self._table(x), self._columns)
            return self.encoder_.treatment.encode(table, self._columns, checked=False)[0]
        centred = check_array(x, dtype=_FLOATS, ensure_all_finite="allow-nan") - self.centre_
        centred /= self.spread_
        centred[np.isnan(centred)] = 0  # a gap gets the centre
        return centred.astype(np.float32, order="C", copy=False)

    def _outputs(self, x: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        inputs = self._inputs(self._checked(x, reset=False))
        # Matrix products round a row by its position, and scikit-learn asks that the rows' order change nothing.
        order = np.argsort(inputs.view(np.uint32).sum(axis=1))
        return predict(self.model_, inputs[order])[np.argsort(order)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _are_floats(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _counted(x: Any, y: np.ndarray, sample_weight: Any) -> tuple[Any, np.ndarray, np.ndarray | None]:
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
        y, X = validate_data(clone(self), y=y), self._checked(X, reset=not self._goes_on)
        check_classification_targets(y)
        if not self._goes_on:
            self.classes_ = np.unique(y)
        elif new := set(y.tolist()) - set(self.classes_.tolist()):
            raise ValueError(f"y has classes that the first fit lacked: {listing(new)}. Fit without warm_start.")
        labels = np.searchsorted(self.classes_, y)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class, so there is nothing to learn. Give rows of at least two.")
        self._train(*_counted(X, labels, sample_weight), classes=len(self.classes_))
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
        X = self._checked(X, reset=not self._goes_on)
        X, targets, weights = _counted(X, np.asarray(y, np.float64).reshape(len(y), -1), sample_weight)
        if not self._goes_on:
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
