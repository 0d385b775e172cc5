"""One self-contained page about a run. This module gathers its content, and `page.html` lays it out."""

import os
import time
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from gophernet import nn
from gophernet.data import Encoder
from gophernet.data.encode.features import Category
from gophernet.data.encode.treatments import Columns
from gophernet.experiments import probes
from gophernet.experiments.evaluation import evaluate, probabilities
from gophernet.experiments.runs.record import Run
from gophernet.experiments.sweep.journal import Sweep, latest_sweep, load_sweep
from gophernet.files import write_atomically
from gophernet.summaries import summary
from gophernet.wording import option, spell

from . import charts
from .network_graph import draw_run

MOST_CLASSES = 30  # in the confusion matrix
MOST_MISTAKES = 24
MOST_MISTAKEN_ROWS = 10
MOST_COLUMNS = 12  # shown for a mistaken row
MOST_UNITS = 64
MOST_INPUTS = 40  # in the weights of a table's network
MOST_STANDINGS = 2_000


def write_report(run: Run, path: str | os.PathLike[str]) -> list[str]:
    """Write the page about `run` to `path`. Returns a sentence for each part that had to be left out."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is a web page, so end its name in .html, not as in {os.fspath(path)!r}.")
    omissions, test, sweep = [], None, None
    try:
        test = _test(run)
    except (ValueError, OSError) as error:
        omissions.append(f"The test results are left out: {error}")
    try:
        sweep = _sweep(run, load_sweep(run) or latest_sweep(run.name, run.path.parent))
    except (ValueError, OSError) as error:
        if run.sweep:  # otherwise this is a model file on its own, with no sweep to miss
            omissions.append(f"The sweep is left out: {error}")
    layers = summary(run.model, np.zeros((1, run.inputs), np.float32))
    inside = run.probes if run.probes and run.probes.get("format") == probes.FORMAT else None
    graph = draw_run(run, depth=1, direction="down").pipe("svg", encoding="utf-8")

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        run=run,
        date=time.strftime("%Y-%m-%d %H:%M", time.localtime(run.ended)),
        settings={
            option(name).strip("`"): spell(value) for name, value in run.recipe.to_dict().items() if value is not None
        },
        omissions=omissions,
        curves=charts.curves(run.history),
        test=test,
        weights=_weights(run),
        inside=charts.layers_over_time(inside) if inside else [],
        graph=Markup(graph[graph.index("<svg") :]),
        layers=layers,
        sweep=sweep,
    )
    write_atomically(path, page.encode("utf-8", "replace"))
    return omissions


def _test(run: Run) -> dict[str, Any] | None:
    """The scores on the test rows, and the worst answers."""
    if not run.scores:
        return None
    x, y, _ = run.test_rows()
    assert y is not None
    encoder, outputs = run.encoder, run.outputs_for(x)
    test = evaluate(outputs, y, encoder)
    if encoder.labels:
        shares, answers = probabilities(run.recipe, outputs), outputs.argmax(axis=1)
        wrong = np.flatnonzero(answers != y)
        worst = wrong[np.argsort(-shares[wrong, answers[wrong]], kind="stable")]
        test |= {"wrong": len(wrong), "matrix": _confusion(np.array(test["confusion"]), encoder.labels)}

        def verdict(row: int) -> dict[str, str]:
            truth, answer = encoder.labels[y[row]], encoder.labels[answers[row]]
            return {"truth": truth, "answer": answer, "degree": f"{shares[row, answers[row]]:.0%}"}
    else:
        truths, values = encoder.decode(y), encoder.decode(outputs)
        worst = np.argsort(-np.abs(values - truths), kind="stable")
        test["scatter"] = charts.predicted_against_true(truths, values, encoder.target_name)

        def verdict(row: int) -> dict[str, str]:
            truth, answer = truths[row], values[row]
            return {"truth": run.figure(truth), "answer": run.figure(answer), "degree": _figure(answer - truth)}

    if shape := encoder.image_shape:
        low, span = x.min(), np.ptp(x) or 1
        mistakes = [
            verdict(row) | {"picture": charts.picture((x[row].reshape(shape) - low) / span)}
            for row in worst[:MOST_MISTAKES]
        ]
        return test | {"mistakes": mistakes, "columns": None}
    rows = [verdict(row) | {"cells": _cells(encoder, x[row])} for row in worst[:MOST_MISTAKEN_ROWS]]
    return test | {"mistakes": rows, "columns": encoder.treatment.names[:MOST_COLUMNS]}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def _confusion(counts: np.ndarray, labels: list[str]) -> dict[str, Any]:
    """The confusion matrix, cut down to the classes with the most mistakes if there are many."""
    errors = counts - np.diag(counts.diagonal())
    kept = np.sort(np.argsort(-(errors.sum(0) + errors.sum(1)), kind="stable")[:MOST_CLASSES])
    # Each colour has its own scale, or the few mistakes would vanish beside the many right answers.
    depths = np.sqrt(errors / max(errors.max(), 4)) + np.diag(counts.diagonal() / np.maximum(counts.sum(1), 1))
    rows = [[(int(counts[i, j]), round(float(depths[i, j]), 2)) for j in kept] for i in kept]
    return {"labels": [labels[i] for i in kept], "rows": rows}


def _cells(encoder: Encoder, row: np.ndarray) -> list[str]:
    """An encoded row's first columns, back in the file's own words and units."""
    raw = np.where(np.isclose(row, encoder.offset, rtol=1e-6, atol=0), 0, (row - encoder.offset) / encoder.scale)
    if not isinstance(encoder.treatment, Columns):
        return [_figure(value) for value in raw[:MOST_COLUMNS]]
    features = encoder.treatment.features[:MOST_COLUMNS]
    cells = []
    for feature, values in zip(
        features, np.split(raw, np.cumsum([len(x.input_names) for x in features])), strict=False
    ):
        if not isinstance(feature, Category):
            cells.append(_figure(values[0]))
        elif feature.ordered:
            cells.append(feature.categories[round(values[0] * (len(feature.categories) - 1))])
        else:
            cells.append(feature.categories[values.argmax()] if values.max() > 0.5 else "?")
    return cells


def _weights(run: Run) -> dict[str, Any]:
    """The first layer's weights: a picture for each unit on images, and otherwise a strip for each input."""
    layer = next(module for module in run.model.modules() if isinstance(module, nn.Linear | nn.Conv2d))
    weights, shape = layer.weight.numpy(), run.encoder.image_shape
    shown = weights[:MOST_UNITS]
    facts = {"unit": "filter" if weights.ndim == 4 else "unit", "shown": len(shown), "units": len(weights)}
    if shape:
        images = (shown if shown.ndim == 4 else shown.reshape(-1, *shape)).mean(axis=1)
        return facts | {"tiles": [charts.weight_picture(image, np.abs(image).max()) for image in images]}
    names, limit = run.encoder.input_names, np.abs(shown).max()
    strongest = np.argsort(-np.square(weights).sum(axis=0), kind="stable")[:MOST_INPUTS]
    strips = [(names[i], charts.weight_picture(shown[None, :, i], limit)) for i in strongest]
    return facts | {"tiles": None, "strips": strips, "inputs": len(names)}


def _sweep(run: Run, sweep: Sweep | None) -> dict[str, Any] | None:
    if sweep is None:
        return None
    standings = sweep.ranking()
    finished = [standing for standing in standings if standing.mean is not None]
    metric = "accuracy, %" if sweep.plan.metric == "accuracy" else "RMSE"
    return {
        "won": sweep.id == run.sweep,
        "id": sweep.id,
        "metric": metric,
        "format": "{:.2f}" if sweep.plan.metric == "accuracy" else "{:.5g}",
        "seeds": sweep.plan.seeds,
        "count": len(standings),
        "varied": [name.replace("_", " ") for name in sweep.plan.varied],
        "rows": [(x, [spell(value) for value in x.settings.values()]) for x in standings[:MOST_STANDINGS]],
        "charts": [charts.score_against(name, finished, metric) for name in sweep.plan.varied] if finished else [],
    }
