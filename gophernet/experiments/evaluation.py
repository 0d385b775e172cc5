"""Scoring a network's outputs against the truth."""

import re
from typing import Any

import numpy as np

from gophernet.data import Encoder
from gophernet.wording import amount, option

from .recipes import Recipe

_UNEVEN = 1.5  # the commonest class has over so many times the rows of the rarest


def probabilities(recipe: Recipe, outputs: np.ndarray) -> np.ndarray:
    """A classifier's outputs as rows that sum to 1, under a settled recipe.

    Under squared error they are only each output's height above the low target, normalised.
    """
    outputs = outputs.astype(np.float64)
    if recipe.loss == "squared":
        # Where every output is below the low target, the highest must still come first.
        low = np.minimum(recipe.targets[0] if recipe.targets else 0, outputs.max(axis=1, keepdims=True) - 1e-3)
        probs = (outputs - low).clip(0)
    else:
        logs = outputs if recipe.loss == "cross-entropy" else -np.logaddexp(0, -outputs)
        probs = np.exp(logs - logs.max(axis=1, keepdims=True))
    return probs / probs.sum(axis=1, keepdims=True)


def score(outputs: np.ndarray, y: np.ndarray, encoder: Encoder) -> dict[str, float]:
    """The headline figures: `accuracy` in percent, or `rmse` in the target's units and `r2`."""
    if encoder.labels:
        return {"accuracy": 100 * float(np.mean(outputs.argmax(axis=1) == y))}
    truth = encoder.decode(y)
    error = float(np.mean((encoder.decode(outputs) - truth) ** 2))
    # A constant target has no variance to explain; scikit-learn reports the same.
    return {"rmse": error**0.5, "r2": 1 - error / float(truth.var()) if np.ptp(truth) else float(error == 0)}


def detailed_scores(outputs: np.ndarray, y: np.ndarray, encoder: Encoder, recipe: Recipe) -> dict[str, float]:
    """`score`, with what it takes to understand it.

    `baseline` is the accuracy or RMSE of the best answer that ignores the inputs. Classes get their `log_loss`, and
    uneven ones `balanced_accuracy` too, and `auc` if there are two.
    """
    figures = score(outputs, y, encoder)
    if not encoder.labels:
        return figures | {"baseline": float(encoder.decode(y).std())}
    counts, probs = np.bincount(y, minlength=encoder.outputs), probabilities(recipe, outputs)
    figures |= {"baseline": 100 * float(counts.max() / len(y)), "log_loss": log_loss(probs, y)}
    present = counts > 0
    if counts.max() > _UNEVEN * counts[present].min():
        hits = np.bincount(y, outputs.argmax(axis=1) == y, encoder.outputs)
        figures["balanced_accuracy"] = 100 * float(np.mean(hits[present] / counts[present]))
        if encoder.outputs == 2:  # the chance that a row of the second class is ranked above one of the first
            first, second = np.sort(probs[y == 0, 1]), probs[y == 1, 1]
            ranks = first.searchsorted(second) + first.searchsorted(second, "right")
            figures["auc"] = float(np.mean(ranks) / 2 / len(first))
    return figures


def log_loss(probs: np.ndarray, y: np.ndarray) -> float:
    """The mean of −log of the probability that was given to the true class."""
    return float(-np.log(probs[np.arange(len(y)), y].clip(1e-15)).mean())


def evaluate(outputs: np.ndarray, y: np.ndarray, encoder: Encoder) -> dict[str, Any]:
    """`score` and `rows`, with `mae` for a regression, or else `classes` and `confusion[true][predicted]`."""
    figures: dict[str, Any] = {"rows": len(y), **score(outputs, y, encoder)}
    if not encoder.labels:
        return figures | {"mae": float(np.mean(np.abs(encoder.decode(outputs) - encoder.decode(y))))}
    count = encoder.outputs
    confusion = np.bincount(y * count + outputs.argmax(axis=1), minlength=count**2).reshape(count, count)
    right, true, predicted = (part.tolist() for part in (confusion.diagonal(), confusion.sum(1), confusion.sum(0)))
    classes = [
        {
            "label": label,
            "precision": hits / max(guesses, 1),
            "recall": hits / max(rows, 1),
            "f1": 2 * hits / max(rows + guesses, 1),
            "rows": rows,
        }
        for label, hits, rows, guesses in zip(encoder.labels, right, true, predicted, strict=True)
    ]
    return figures | {"classes": classes, "confusion": confusion.tolist()}


def signed_score(scores: dict[str, float]) -> float:
    """One number that is higher for the better of two scores on the same rows, and lowest for none."""
    return scores.get("accuracy", -scores.get("rmse", float("inf")))


def describe(scores: dict[str, float]) -> str:
    """The headline figures as a line of text."""
    if "accuracy" in scores:
        return f"Accuracy {scores['accuracy']:.2f}%"
    return f"RMSE {amount(scores['rmse']).replace(',', '')}, R² {scores['r2']:.4f}" if scores else "Untested"


def against_baseline(scores: dict[str, float], unit: str = "") -> dict[str, Any] | None:
    """The score beside that of the best answer that ignores the inputs, as two bars with lengths from 0 to 1."""
    if "baseline" not in scores:
        return None
    if "accuracy" in scores:
        measure, trivial = "Accuracy: higher is better", "commonest class"
        values = scores["accuracy"], scores["baseline"]
        texts, full = [f"{value:.2f}%" for value in values], 100.0
    else:
        measure, trivial, values = "Typical error (RMSE): lower is better", "mean", (scores["rmse"], scores["baseline"])
        texts, full = [amount(value, unit) for value in values], max(values) or 1.0
    bars = zip(("This model", f"Always the {trivial}"), texts, values, strict=True)
    return {
        "measure": measure,
        "bars": [{"label": label, "text": text, "length": value / full} for label, text, value in bars],
    }


def explain(scores: dict[str, float], unit: str = "", beside_bars: bool = False) -> list[str]:
    """What `detailed_scores` found beside the headline figures, as sentences.

    Beside the bars of `against_baseline`, the baseline gets a sentence only if the model does not beat it.
    """
    if "baseline" not in scores:
        return []
    baseline, lines = scores["baseline"], []
    if "accuracy" in scores:
        trivial, is_better = f"Always answering the commonest class gets {baseline:.2f}%", scores["accuracy"] > baseline
    else:
        trivial, is_better = f"Always answering the mean gets RMSE {amount(baseline, unit)}", scores["rmse"] < baseline
    if "spread" in scores:
        spread = f"{scores['spread']:.2f} points" if "accuracy" in scores else amount(scores["spread"], unit)
        lines.append(f"Cross-validated: the folds' scores have a standard deviation of {spread}")
    if "balanced_accuracy" in scores:
        auc = f", AUC {scores['auc']:.3f} (guessing gets 50% and 0.5)" if "auc" in scores else ""
        lines.append(f"The classes are uneven: balanced accuracy {scores['balanced_accuracy']:.2f}%{auc}")
    if not (is_better and beside_bars):
        lines.append(trivial + ("" if is_better else ", and the model is no better"))
    for (way, column), figures in _other_tests(scores).items():
        new = f"a new {column}" if way == "group" else f"a later {column}"
        lines.append(f"For rows with {new} (tested as with {option(way, column)}): {describe(figures)}")
    return [*lines, headline(scores)] if _other_tests(scores) else lines


def headline(scores: dict[str, float]) -> str:
    """`describe`, with the rows that it holds for if other rows were scored too."""
    known = {"group": "seen in training", "latest": "within the training period"}
    rows = " and ".join(f"a {column} {known[way]}" for way, column in _other_tests(scores))
    return f"For rows with {rows}: {describe(scores)}" if rows else describe(scores)


def _other_tests(scores: dict[str, float]) -> dict[tuple[str, str], dict[str, float]]:
    """The scores under keys such as "r2 by group patient", by option and column."""
    tests: dict[tuple[str, str], dict[str, float]] = {}
    for key, value in scores.items():
        if found := re.fullmatch(r"(accuracy|rmse|r2) by (group|latest) (.*)", key, re.DOTALL):
            tests.setdefault((found[2], found[3]), {})[found[1]] = value
    return tests
