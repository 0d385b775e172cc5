"""The lab's numbers are the library's, and its scripts and commands give them again."""

import base64
import json
import math
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import gophernet as gn
from gophernet.cli import main
from gophernet.data import load_problem, split
from gophernet.experiments.learning import train
from gophernet.experiments.recipes import PRESETS
from gophernet.experiments.runs import Run, list_runs
from gophernet.lab.views.plane import FEATURES

from .driving import GO, MARKUP, MOONS, PLAY, ask, frame, outcome, run_script, send, table, upload

pytest.importorskip("llvmlite")


def command(line, *more):
    result = CliRunner().invoke(main, [*shlex.split(line)[1:], *more, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_without_faults_the_tanh_view_is_the_classic_recipe(lab):
    changes = {"targets": (-0.8, 0.8), "input_range": (-1, 1), "rate": 0.01, "hidden": 20, "epochs": 3, "seed": 4}
    shown = ask(lab, "tanh", GO | changes | {"faults": []})
    digits = load_problem("digits", input_range=(-1, 1))
    (x, y), held = ((digits.x[rows], digits.y[rows]) for rows in split(digits.y))
    trained = train(
        replace(PRESETS["classic"], activator="tanh", **changes), x, y, classes=10, validation=held, probe=True
    )
    assert (shown["accuracy"], shown["loss"]) == (trained.history.validation_accuracy, trained.history.loss)
    assert shown["saturation"] == list(trained.probes["saturation"].values())
    recipe = command(shown["command"], f"--out={lab.scratch.name}")["recipe"]
    assert recipe == json.loads(json.dumps(trained.recipe.to_dict()))


@pytest.mark.parametrize(
    "changes",
    [{}, {"activator": "relu", "rate": 0.005}, {"activator": "lecun-tanh", "faults": [], "input_range": [-0.3, 0.9]}],
)
def test_a_tanh_script_gives_the_same_curves(lab, changes):
    shown = ask(lab, "tanh", GO | changes)
    history = run_script(shown["script"])["history"]
    assert history.compiled and (history.validation_accuracy, history.loss) == (shown["accuracy"], shown["loss"])
    assert (shown["command"] is None) == ("faults" not in changes)


OWN = MOONS | {"name": "own", "own": [[x / 10, x % 3 / 2, x % 3] for x in range(-10, 10)]}
SETTINGS = [
    {"rate_changes": [[5, 0.1], [9, 0.01]], "batch_size": 7},
    {"points": MOONS | {"name": "spirals", "classes": 3}, "features": [*FEATURES], "loss": "squared", "dropout": 0.2},
    {"points": MOONS | {"name": "hill"}, "loss": "huber", "penalty": "l1", "optimizer": "momentum", "layers": [2, 2]},
    {"points": MOONS | {"name": "waves"}, "loss": "absolute", "penalty": "l2", "optimizer": "sgd", "layers": []},
    {"points": OWN, "activator": "relu", "optimizer": "rmsprop", "batch_size": 1000},
    {"points": OWN | {"regression": True}, "activator": "none", "loss": "squared"},
]


@pytest.mark.parametrize("changes", SETTINGS)
def test_frame_by_frame_equals_the_playgrounds_script(lab, changes, capsys):
    *_, shown = (frame(lab, epoch, **changes) for epoch in (0, 1, 3, 7, 25))
    script = run_script(shown["script"])
    weights = [layer.weight.tolist() for layer in script["model"] if isinstance(layer, gn.Linear)]
    assert weights == shown["weights"] == frame(lab, 25, "a link's tab", **changes)["weights"]
    _, training, validation = shown["curve"][-1]
    printed = capsys.readouterr()
    assert printed.out == f"Training loss {training:.4f}\nValidation loss {validation:.4f}\n"
    assert "∂L/∂W" in ask(lab, "playground/formulas", PLAY | changes)
    assert training < shown["curve"][0][1] and "eagerly" not in printed.err


def test_the_boundary_and_the_units_are_the_models(lab):
    shown = frame(lab, 60)
    model, reach = run_script(shown["script"])["model"], shown["reach"]

    def pixels(encoded):
        """The bytes, and the point of each: x grows to the right, and y upward."""
        values = np.frombuffer(base64.b64decode(encoded), np.uint8)
        side = math.isqrt(len(values))
        rows, columns = np.divmod(np.arange(len(values)), side)
        return values, np.column_stack([columns + 0.5 - side / 2, side / 2 - rows - 0.5]) * 2 * reach / side

    winners, points = pixels(shown["map"]["winners"])
    assert 0.2 < winners.mean() < 0.8 and np.mean(winners == gn.predict(model, points).argmax(axis=1)) > 0.999
    unit, points = pixels(shown["units"][1][2])
    np.testing.assert_allclose(unit / 127.5 - 1, gn.predict(model[:2], points)[:, 2], atol=0.005)


def test_divergence_is_a_result(lab):
    assert ask(lab, "tanh", GO | {"activator": "relu", "rate": 5})["diverged"]
    wild = {"points": MOONS | {"name": "hill"}, "loss": "squared", "optimizer": "sgd", "activator": "none", "rate": 100}
    shown = frame(lab, 50, **wild)
    assert shown["diverged"] and shown["epoch"] < 50


@pytest.mark.parametrize("own", [[], [[0, 0, 1]], [[0, 0, 4], [0, 0, 4], [1, 1, 0]]])
def test_the_first_few_points_can_be_shown(lab, own):
    assert len(frame(lab, 2, points=OWN | {"own": own})["points"]) == len(own)


def test_two_columns_of_a_table_keep_their_values(lab):
    content = b"id,a,b,c,kind\n" + b"".join(b"%d,%d,%d,7,%c\n" % (i, i * i, 90 - i, 97 + i % 2) for i in range(1, 30))
    found = ask(lab, "playground/columns", {"upload": upload(lab, "t.csv", content + b"30,,1,7,a\n")})
    assert [found["chosen"][part] for part in ("across", "up", "target")] == ["a", "b", "kind"] and found["names"] == [
        "a",
        "b",
    ]
    x, y, labels = np.transpose(found["points"])
    a, b = (np.interp(at, [-1.6, 1.6], list(map(float, found["axes"][i : i + 2]))) for at, i in ((x, 1), (y, 4)))
    np.testing.assert_allclose(a, (90 - b.round()) ** 2, atol=0.2)
    assert (labels == (90 - b.round()) % 2).all() and found["note"] == "29 of 30 rows. 1 had a gap."


def test_a_cell_that_spoils_a_column_is_named(lab):
    key = upload(lab, "t.csv", b"a,b,kind\n1,5,x\n2,4,y\nthree,3,x\n4,2,y\n")
    assert "t.csv, line 4: 'three' in a is not a number" in outcome(lab, "playground/columns", {"upload": key})["error"]


def evaluated(numbers):
    for sign, python in {"−": "-", "·": "*", "²": "**2", "½": "0.5 *", "≤": "<=", "σ": "sigmoid"}.items():
        numbers = numbers.replace(sign, python)
    functions = {"tanh": math.tanh, "relu": lambda x: max(x, 0), "where": lambda test, a, b: a if test else b}
    return eval(numbers, functions | {"sigmoid": lambda x: 1 / (1 + math.exp(-x))})


@pytest.mark.parametrize("activator", ["sigmoid", "tanh", "relu"])
def test_each_step_of_backpropagation_adds_up(lab, activator, capsys):
    weights = [0.5, -0.3, -0.2, -0.8, 0.7, -0.6, 0.1, -0.3, -0.4]
    setting = {"weights": weights, "sample": [1, -0.5, -1], "activator": activator, "rate": 0.5}
    walk = ask(lab, "backprop", setting)
    assert [step["backward"] for step in walk["steps"]] == [False] * 7 + [True] * 12
    for step in walk["steps"]:
        assert evaluated(step["numbers"]) == pytest.approx(step["value"], rel=2e-3, abs=2e-4), step
    gradients = {step["node"]: step["value"] for step in walk["steps"] if step["backward"]}
    for at, name in enumerate(["w₁", "w₂", "w₃", "w₄", "w₅", "w₆", "b₁", "b₂", "b₃"]):
        nudged = ask(lab, "backprop", setting | {"weights": (weights + 1e-7 * np.eye(9)[at]).tolist()})
        assert gradients[name] == pytest.approx((nudged["loss"] - walk["loss"]) / 1e-7, abs=1e-6)
        assert walk["next_weights"][at] == pytest.approx(weights[at] - 0.5 * gradients[name])
    script = run_script(walk["script"])
    assert (script["before"].item(), script["error"]().item()) == (walk["loss"], walk["next_loss"])
    assert walk["next_loss"] < walk["loss"]


def test_a_table_becomes_an_ordinary_run(lab, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my kinds.csv").write_bytes(table())
    key = upload(lab, "my kinds.csv", table())
    setting = {"data": key, "reading": {"target": "size", "ignore": [MARKUP[0]]}, "recipe": {"epochs": 5, "seed": 3}}
    understood, trained = ask(lab, "data/understand", setting), ask(lab, "data/train", setting)
    assert understood["lines"][:5] == load_problem("my kinds.csv", target="size", ignore=[MARKUP[0]]).lines[:5]
    (run,) = list_runs(out, "my kinds")
    assert run.id == trained["id"] and run.load_problem().fingerprint == run.fingerprint
    assert run.scores == run_script(understood["script"])["run"].scores
    assert run.scores["rmse"] == command(understood["command"])["rmse"]
    assert b"left out" not in send(lab, f"/api/report/{run.id}").read()

    assert [field["name"] for field in ask(lab, "runs/form", {"run": run.id})["fields"]] == ["colour", "kind"]
    answer = ask(lab, "runs/answer", {"run": run.id, "cells": ["a, b", MARKUP[1]]})
    (expected,) = run.answers(run_script(answer["script"])["x"])
    assert float(answer["answers"][0]["prediction"]) == pytest.approx(expected["prediction"], rel=1e-4)
    assert command(answer["command"])["predictions"][0]["prediction"] == expected["prediction"]


def test_a_run_on_prepared_rows_takes_them_as_one_line(lab, out, tmp_path):
    (tmp_path / "xor.data").write_text("0 0 1 0\n0 1 0 1\n1 0 0 1\n1 1 1 0\n")
    path = command("gophernet train --input=2 --epochs=2", str(tmp_path / "xor.data"), f"--out={out}")["path"]
    run = Run.read(out / path)
    (field,) = ask(lab, "runs/form", {"run": run.id})["fields"]
    (answer,) = ask(lab, "runs/answer", {"run": run.id, "cells": [field["usual"]]})["answers"]
    assert dict(answer["probabilities"]) == run.answers(np.zeros((1, 2)))[0]["probabilities"]


@pytest.mark.parametrize(("content", "words"), [(b"", "empty"), (b"%PDF-1.4", "PDF"), (b"a\n1\n2\n", "one column")])
def test_a_bad_file_is_called_by_its_own_name(lab, content, words):
    answer = outcome(lab, "data/understand", {"data": upload(lab, "bad.csv", content), "reading": {}, "recipe": {}})
    assert re.match(rf"bad\.csv .*{words}", answer.get("error") or answer["result"]["read_error"])
