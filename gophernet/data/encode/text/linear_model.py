"""Logistic and ridge regression on the vectors of texts, with the penalty chosen by cross-validation."""

from typing import NamedTuple

import numpy as np

from .ngrams import Sparse

_PENALTIES = 30 / 3.0 ** np.arange(7)
_MOST_STEPS, _FEWEST_STEPS, _TOLERANCE = 40, 4, 1e-3
_MOST_WORK = 1e9  # the values that one fit may visit, which limits its steps on a large column
_VALIDATED_ROWS = 1_500  # enough to choose a penalty


class Design(NamedTuple):
    """The design matrix: `texts @ terms`, and beside it `dense`, whose last column is the intercept's."""

    texts: Sparse
    terms: Sparse
    dense: np.ndarray

    def rows(self, rows: np.ndarray) -> "Design":
        """Only these rows."""
        return Design(self.texts[rows], self.terms, self.dense[rows])

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The product with `weights`, which has a row for each column."""
        split = self.terms.shape[1]
        return self.texts @ (self.terms @ weights[:split]) + self.dense @ weights[split:]

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        """The transpose's product with `values`."""
        return np.vstack([self.terms.T @ (self.texts.T @ values), self.dense.T @ values])


class Objective(NamedTuple):
    """The loss of outputs that are added to a `constant`: the mean, or the classes' log odds."""

    truth: np.ndarray
    constant: np.ndarray
    logistic: bool
    sample_weight: np.ndarray
    """A column that averages 1."""

    @classmethod
    def of(cls, y: np.ndarray, classes: int, sample_weight: np.ndarray) -> "Objective":
        """Two classes have one output, for the second."""
        column = sample_weight.astype(np.float32)[:, None]
        if not classes:
            low, high = np.quantile(np.unique(y), [0.01, 0.99], method="nearest")
            y = y.clip(2 * low - high, 2 * high - low)  # so that one huge target cannot dominate the weights
            y = (y - np.average(y, weights=sample_weight)) / (y.std() or 1)
            return cls(y.astype(np.float32)[:, None], np.zeros(1, np.float32), False, column)
        logs = np.log(np.bincount(y.astype(np.int64), sample_weight, classes) + 0.5).astype(np.float32)
        truth = y[:, None] == np.arange(classes == 2, classes)
        return cls(truth, logs[1:] - logs[0] if classes == 2 else logs, True, column)

    def rows(self, rows: np.ndarray) -> "Objective":
        """Only these rows."""
        return self._replace(truth=self.truth[rows], sample_weight=self.sample_weight[rows])

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Values or probabilities."""
        outputs = outputs + self.constant
        if not self.logistic:
            return outputs
        if len(self.constant) == 1:
            return 0.5 + 0.5 * np.tanh(outputs / 2)
        odds = np.exp((outputs - outputs.max(axis=1, keepdims=True)).clip(-30))
        return odds / odds.sum(axis=1, keepdims=True)

    def gradient(self, predictions: np.ndarray) -> np.ndarray:
        """The loss's derivative by each output."""
        return self.sample_weight * (predictions - self.truth)

    def curvature(self, predictions: np.ndarray, change: np.ndarray) -> float:
        """The loss's second derivative along a change of the outputs."""
        if not self.logistic:
            return float(np.vdot(self.sample_weight * change, change))
        weighted = predictions * change
        variances = np.einsum("rc,rc->r", weighted, change) - np.square(weighted.sum(axis=1))
        return float(np.vdot(self.sample_weight, variances))

    def error(self, outputs: np.ndarray) -> float:
        """The squared error, which for probabilities is the Brier score."""
        return float((self.sample_weight * np.square(self.predictions(outputs) - self.truth)).sum())


def _minimise(design: Design, objective: Objective, penalty: float, start: np.ndarray) -> np.ndarray:
    """The weights with the least penalised loss, by preconditioned conjugate gradients (Polak–Ribière)."""
    weights, outputs, width = start.copy(), design.times(start), start.shape[1]
    squares = Design(design.texts.power(2), design.terms.power(2), design.dense**2)
    typical = 0.1 / width if objective.logistic else 1.0  # a row's curvature
    diagonal = squares.transposed_times(typical * objective.sample_weight) + penalty
    direction, earlier, before, first = np.zeros_like(start), np.zeros_like(start), np.inf, 0.0
    work = width * (design.texts.nnz + design.terms.nnz + 10 * len(outputs))
    for _ in range(int(np.clip(_MOST_WORK / work, _FEWEST_STEPS, _MOST_STEPS))):
        predictions = objective.predictions(outputs)
        gradient = design.transposed_times(objective.gradient(predictions))
        gradient += penalty * weights
        scaled = gradient / diagonal
        size = float(np.vdot(gradient, scaled))
        if size <= _TOLERANCE**2 * (first := first or size) + 1e-12:
            break
        direction *= max(size - float(np.vdot(gradient, earlier)), 0) / before
        direction -= scaled
        earlier, before, change, step = scaled, size, design.times(direction), 0.0
        along, length = (penalty * float(np.vdot(direction, each)) for each in (weights, direction))
        reach = 4 / (float(np.abs(change).max()) + 1e-12) if objective.logistic else np.inf
        for again in range(1 + objective.logistic):  # Newton's method along the line, in steps that cannot run away
            predictions = objective.predictions(outputs + step * change) if again else predictions
            slope = float(np.vdot(objective.gradient(predictions), change)) + along + step * length
            step -= min(max(slope / (objective.curvature(predictions, change) + length), -reach), reach)
        weights += step * direction
        outputs += step * change
    return weights


def fit_linear(design: Design, objective: Objective, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights for all the rows, and each row's outputs from a fit without its fold."""
    held = [folds == fold for fold in np.unique(folds)]
    zeros = np.zeros((design.terms.shape[1] + design.dense.shape[1], len(objective.constant)), np.float32)
    outputs = np.zeros(objective.truth.shape, np.float32)

    def fit_without(rows: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
        return _minimise(design.rows(~rows), objective.rows(~rows), penalty, start)

    tried = held[: -(-_VALIDATED_ROWS * len(held) // len(folds))]
    fits, least, chosen = [zeros] * len(tried), np.inf, 0.0
    # More classes leave each fewer rows, and need a smaller penalty.
    for penalty in _PENALTIES[min(len(objective.constant) // 3, 4) :].tolist():
        found = [fit_without(rows, penalty, start) for rows, start in zip(tried, fits, strict=True)]
        pairs = zip(tried, found, strict=True)
        error = sum(objective.rows(rows).error(design.rows(rows).times(fit)) for rows, fit in pairs)
        if error >= least:
            break
        fits, chosen, least = found, penalty, error
    fits += [fit_without(rows, chosen, zeros) for rows in held[len(tried) :]]
    for rows, fit in zip(held, fits, strict=True):
        outputs[rows] = design.rows(rows).times(fit)
    return _minimise(design, objective, chosen, sum(fits, zeros) / len(fits)), outputs
