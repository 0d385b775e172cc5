"""scikit-learn estimators that train by the command line's recipes, as native code."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from .experiments.evaluation import probabilities
from .experiments.learning import train
from .experiments.recipes import FIELDS, PRESETS, Recipe
from .extras import require
from .training import predict

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils import Tags, check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["Classifier", "Network", "Regressor"]

_FLOATS = [np.float64, np.float32]


class Network(BaseEstimator):
    """What `Classifier` and `Regressor` share. A setting left as None is the preset's.

    Args:
        preset: The `Recipe` to start from. Each argument from `hidden` to `shuffle` replaces its field of that name.
        image_shape: (channels, height, width), where the rows are images. Convolutions and `augment` need it.
        scale: Whether to standardise each column, or for images to map all pixels onto 0–1.
        random_state: A seed as for `--seed`, a `RandomState` to draw one from, or None for a new one at each fit.
        verbose: Whether to show progress on standard error.

    Attributes:
        model_: The trained `Sequential`. It takes scaled rows, `(x - centre_) / spread_`.
        recipe_: The recipe, with every setting filled in.
        history_: The `History` of training.
        n_iter_: The number of epochs.
    """

    def __init__(
        self,
        preset: str = "table",
        *,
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
    ) -> None:
        self.preset, self.hidden, self.layers, self.epochs, self.rate = preset, hidden, layers, epochs, rate
        self.activator, self.loss, self.optimizer, self.batch_size = activator, loss, optimizer, batch_size
        self.schedule, self.weight_decay, self.dropout, self.smoothing = schedule, weight_decay, dropout, smoothing
        self.augment, self.channels, self.deep, self.bias, self.shuffle = augment, channels, deep, bias, shuffle
        self.image_shape, self.scale, self.random_state, self.verbose = image_shape, scale, random_state, verbose

    def _recipe(self) -> Recipe:
        given = {name: value for name, value in vars(self).items() if name in FIELDS and value is not None}
        state: Any = self.random_state
        seed = int(state) if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1)
        return replace(PRESETS[FIELDS["preset"].checked(self.preset)], **given, seed=seed)

    def _train(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, classes: int) -> None:
        self._measure(x, weights)
        recipe = self._recipe()
        if (recipe.channels or recipe.augment) and self.image_shape is None:
            raise ValueError("Convolutions and augment need image_shape=(channels, height, width).")
        self.model_, self.recipe_, self.history_, _ = train(
            recipe,
            self._scaled(x),
            y,
            classes=classes,
            image_shape=self.image_shape,
            sample_weight=weights,
            progress=self.verbose,
        )
        self.n_iter_ = self.history_.epochs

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

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        centred = x - self.centre_
        centred /= self.spread_
        return centred.astype(np.float32, order="C", copy=False)

    def _outputs(self, x: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return predict(self.model_, self._scaled(validate_data(self, x, dtype=_FLOATS, reset=False)))


def _counted(x: np.ndarray, y: np.ndarray, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The rows with their checked weights. Those of weight zero go, so that they cannot sway even the batches."""
    if sample_weight is None:
        return x, y, None
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(x),) or weights.min() < 0:
        raise ValueError(f"sample_weight needs one number of 0 or more for each of the {len(x):,} rows.")
    if not (kept := weights > 0).any():
        raise ValueError("Every sample weight is zero. Give at least one row a positive weight.")
    return x[kept], y[kept], weights[kept]


class Classifier(ClassifierMixin, Network):
    """A neural network that predicts a class. It takes the settings of `Network`, and `classes_` lists the labels."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new network on the rows `X` and their labels `y`."""
        X, y = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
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
        """Train a new network on the rows `X` and their targets `y`, of shape (rows,) or (rows, targets)."""
        X, y = validate_data(self, X, y, dtype=_FLOATS, multi_output=True, y_numeric=True)
        X, targets, weights = _counted(X, np.asarray(y, np.float64).reshape(len(X), -1), sample_weight)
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
