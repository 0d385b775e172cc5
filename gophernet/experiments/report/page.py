"""One self-contained page about a run. This module gathers its content, and `page.html` lays it out."""

import math
import os
import time
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from gophernet import nn
from gophernet.data.read.table import Table
from gophernet.experiments import probes
from gophernet.experiments.commands import flag
from gophernet.experiments.evaluation import against_baseline, detailed_scores, evaluate, explain, probabilities
from gophernet.experiments.importance import column_importance
from gophernet.experiments.runs.record import Run
from gophernet.experiments.sweep.journal import latest_sweep
from gophernet.files import write_atomically
from gophernet.models.base import Pretrained
from gophernet.summaries import summary
from gophernet.wording import amount, spell

from . import charts
from .network_graph import draw_run

MOST_CLASSES = 30  # in the confusion matrix
MOST_MISTAKES = 24
MOST_BLOCKY_SIDE = 96  # pixels. Larger pictures are photos, which are shown larger and smooth
MOST_MISTAKEN_ROWS = 10
MOST_COLUMNS = 40  # shown for a mistaken row
MOST_UNITS = 64
MOST_INPUTS = 40  # in the weights of a table's network
MOST_STANDINGS = 2_000


def write_report(run: Run, path: str | os.PathLike[str]) -> list[str]:
    """Write the page about `run` to `path`. Returns a sentence for each part that had to be left out."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is a web page, so end its name in .html, not as in {os.fspath(path)!r}.")
    page, omissions = render_report(run, Path(path).parent, "the folder that holds this page")
    write_atomically(path, page.encode())
    return omissions


def render_report(run: Run, folder: Path, folder_in_words: str) -> tuple[str, list[str]]:
    """The page about `run`, whose commands work in `folder`, and a sentence for each part that had to be left out."""
    omissions, test, sweep = [], None, None
    try:
        test = _test(run)
    except (ValueError, OSError) as error:
        omissions.append(f"The test results are left out: {error}")
    try:
        sweep = _sweep(run, folder)
    except (ValueError, OSError) as error:
        omissions.append(f"The sweep is left out: {error}")
    layers = summary(run.model, np.zeros((1, run.inputs), np.float32))
    inside = run.probes if run.probes and run.probes.get("format") == probes.FORMAT else None
    # A pretrained model's first weights and layers say nothing about this run, and most settings do not apply to it.
    pretrained = any(isinstance(layer, Pretrained) for layer in run.model.modules())
    graph = "" if pretrained else draw_run(run, depth=1, direction="down").pipe("svg", encoding="utf-8")
    settings = run.recipe.applicable()

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        run=run,
        command=_command_in(folder, run),
        folder=folder_in_words,
        comparison=against_baseline((test or run.scores) | run.scores, run.target.unit),
        date=time.strftime("%Y-%m-%d %H:%M", time.localtime(run.ended)),
        settings={flag(name): spell(value) for name, value in settings.items() if value is not None},
        target=run.encoder.target,
        amount=lambda value: amount(value, run.encoder.target.unit),
        meaning=explain((test or run.scores) | run.scores, run.target.unit, beside_bars=True),
        saturated=_saturated(inside) if inside else [],
        omissions=omissions,
        curves=charts.curves(run.history),
        test=test,
        weights=None if pretrained else _weights(run),
        inside=charts.layers_over_time(inside) if inside else [],
        graph=graph and Markup(graph[graph.index("<svg") :]),
        layers=layers,
        sweep=sweep,
    )
    return page.encode("utf-8", "replace").decode(), omissions  # a file's name may not be valid Unicode


def _command_in(folder: Path, run: Run) -> str | None:
    return replace(run, source=run.source.found_from(Path(), folder)).command


def _test(run: Run) -> dict[str, Any] | None:
    """The scores on the test rows, the columns that matter, and the worst answers."""
    if not run.scores:
        return None
    encoder, (x, y, outputs, table, places) = run.encoder, run.tested()
    test = evaluate(outputs, y, encoder)
    test |= detailed_scores(outputs, y, encoder, run.recipe)
    test["importance"] = column_importance(run, x, y)
    if encoder.labels:
        probs, answers = probabilities(run.recipe, outputs), outputs.argmax(axis=1)
        wrong = np.flatnonzero(answers != y)
        worst = wrong[np.argsort(-probs[wrong, answers[wrong]], kind="stable")]
        test |= {"wrong": len(wrong), "matrix": _confusion(np.array(test["confusion"]), encoder.labels)}

        def verdict(row: int) -> dict[str, Any]:
            truth, answer = encoder.labels[y[row]], encoder.labels[answers[row]]
            return {"truth": truth, "answer": answer, "degree": f"{probs[row, answers[row]]:.0%}"}
    else:
        truths = encoder.targets_in(table)[places]
        values = encoder.decode(outputs)
        worst = np.argsort(-np.abs(values - truths), kind="stable")
        title = encoder.target_name + (f" ({encoder.target.unit})" if encoder.target.unit else "")
        test["scatter"] = charts.predicted_against_true(truths, values, title)

        def verdict(row: int) -> dict[str, Any]:
            error = float(values[row] - truths[row])
            decimals = min(max(2 - math.floor(math.log10(abs(error) or 1)), 0), 15)  # three digits of the error
            return {
                "truth": f"{truths[row]:,.15g}",
                "answer": f"{values[row]:,.{decimals}f}",
                "degree": f"{error:+,.{decimals}f}",
            }

    if shape := encoder.image_shape:
        low, span = x.min(), np.ptp(x) or 1
        mistakes = [
            verdict(row) | {"picture": charts.picture((x[row].reshape(shape) - low) / span)}
            for row in worst[:MOST_MISTAKES]
        ]
        return test | {"mistakes": mistakes, "columns": None, "large": min(shape[1:]) > MOST_BLOCKY_SIDE}
    shown, count = _shown_columns(run, table, test["importance"])
    lines = table.line_numbers or range(1, len(table) + 1)
    rows = [
        verdict(row) | {"place": lines[places[row]], "cells": [table.columns[at].text(places[row]) for at in shown]}
        for row in worst[:MOST_MISTAKEN_ROWS]
    ]
    origin = {"place": "line" if table.line_numbers else "row", "file": Path(table.source).name}
    columns = {"columns": [table.names[at] for at in shown], "hidden": count - len(shown)}
    return test | origin | columns | {"mistakes": rows}


def _shown_columns(run: Run, table: Table, importance: list[dict[str, Any]]) -> tuple[list[int], int]:
    """The file's columns beside a mistake, and how many it has. Of too many: the first, and those that matter most."""
    inputs, target = run.encoder.match_labelled(table)
    others = [at for at in range(len(table.columns)) if at != target]
    by_name = dict(zip(run.encoder.preprocessor.names, inputs, strict=True))
    wanted = dict.fromkeys([*others[:2], *(by_name[each["column"]] for each in importance), *others])
    return sorted([*wanted][:MOST_COLUMNS]), len(others)


def _saturated(inside: dict[str, Any]) -> list[str]:
    """A sentence for each layer that ended training nearly flat. Half of a ReLU's values are off when all is well."""
    return [
        f"{name} has saturated: at the end, {fractions[-1]:.0%} of its values lay where it is flat, so the layers "
        "before it could hardly learn. Try a lower rate, or inputs on a smaller range."
        for name, fractions in inside["saturation"].items()
        if fractions[-1] > (0.95 if name.startswith(("ReLU", "GELU")) else 0.6)
    ]


def _confusion(counts: np.ndarray, labels: list[str]) -> dict[str, Any]:
    """The confusion matrix, cut down to the classes with the most mistakes if there are many."""
    errors = counts - np.diag(counts.diagonal())
    kept = np.sort(np.argsort(-(errors.sum(0) + errors.sum(1)), kind="stable")[:MOST_CLASSES])
    # Each colour has its own scale, or the few mistakes would vanish beside the many right answers.
    depths = np.sqrt(errors / max(errors.max(), 4)) + np.diag(counts.diagonal() / np.maximum(counts.sum(1), 1))
    rows = [[(int(counts[i, j]), round(float(depths[i, j]), 2)) for j in kept] for i in kept]
    return {"labels": [labels[i] for i in kept], "rows": rows}


def _first_weights(model: nn.Module) -> np.ndarray:
    """(units, inputs), or a convolution's filters. Of an ensemble, those of the leading group's first member."""
    layers = list(model.modules())
    embedding = next((layer for layer in layers if isinstance(layer, nn.ColumnEmbedding)), None)
    if embedding is None:
        return next(layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)).weight.numpy()
    weights = next(layer for layer in layers if isinstance(layer, nn.EnsembleLinear)).weight.numpy()[0]
    # Each feature comes from one input. What counts is how much it rises over the middle of that input's range.
    below, above = embedding(embedding.centre.numpy() + np.outer([-1, 1], embedding.spread.numpy())).numpy()[:, 0]
    sources = np.append(np.arange(embedding.in_features), np.repeat(embedding.curved, embedding.curves)).astype(int)
    by_input = np.zeros((embedding.in_features, len(weights)))
    np.add.at(by_input, sources, (weights * (above - below) / 2).T)
    return by_input.T


def _weights(run: Run) -> dict[str, Any]:
    """The first layer's weights: a picture for each unit on images, and otherwise a strip for each input."""
    weights, shape = _first_weights(run.model), run.encoder.image_shape
    shown = weights[:MOST_UNITS]
    facts = {"unit": "filter" if weights.ndim == 4 else "unit", "shown": len(shown), "units": len(weights)}
    if shape:
        images = (shown if shown.ndim == 4 else shown.reshape(-1, *shape)).mean(axis=1)
        return facts | {"tiles": [charts.weight_picture(image, np.abs(image).max()) for image in images]}
    names, limit = run.encoder.input_names, np.abs(shown).max()
    strongest = np.argsort(-np.square(weights).sum(axis=0), kind="stable")[:MOST_INPUTS]
    strips = [(names[i], charts.weight_picture(shown[None, :, i], limit)) for i in strongest]
    return facts | {"tiles": None, "strips": strips, "inputs": len(names)}


def _sweep(run: Run, folder: Path) -> dict[str, Any] | None:
    if not (latest := latest_sweep(run)):
        return None
    sweep, winner = latest
    standings = sweep.ranking()
    finished = [standing for standing in standings if standing.mean is not None]
    metric = "accuracy, %" if sweep.plan.metric == "accuracy" else "RMSE"
    return {
        "won": sweep.id == run.sweep,
        "id": sweep.id,
        "command": _command_in(folder, winner),
        "best_is_highest": sweep.plan.metric == "accuracy",
        "metric": metric,
        "format": "{:.2f}".format if sweep.plan.metric == "accuracy" else amount,
        "seeds": sweep.plan.seeds,
        "count": len(standings),
        "varied": [name.replace("_", " ") for name in sweep.plan.varied],
        "rows": [(x, [spell(value) for value in x.settings.values()]) for x in standings[:MOST_STANDINGS]],
        "charts": [charts.score_against(name, finished, metric) for name in sweep.plan.varied] if finished else [],
    }
