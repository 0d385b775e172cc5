"""The playground's explanation of a network that does not learn, and its turn-taking."""

import threading

import msgspec
import pytest

import gophernet as gn
from gophernet.lab.jobs import Cancelled, Job
from gophernet.lab.views import playground

from .driving import MOONS, PLAY, frame, run_script

HILL = {"points": MOONS | {"name": "hill", "noise": 0.05}, "loss": "squared"}
WIDE = {"layers": [6, 6]}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rate": 10}, "saturated"),
        ({"rate": 10, "activator": "sigmoid", "optimizer": "rmsprop"}, "saturated"),
        ({"rate": 10, "activator": "relu"}, "dead"),
        ({"rate": 10, "activator": "gelu"}, "dead"),
        ({"rate": 10, "activator": "none"}, "far above its start"),
        (HILL | {"rate": 10, "activator": "none", "optimizer": "sgd"}, "overflowed"),
        ({"penalty": "l1", "strength": 0.3, "rate": 0.01}, "penalty"),
        ({"penalty": "l2", "strength": 0.1, "rate": 3, "optimizer": "sgd", "activator": "relu"}, "stuck"),
    ],
)
def test_a_failure_is_explained_and_its_remedy_learns(lab, changes, words):
    found = frame(lab, 60, **WIDE | changes)["diagnosis"]
    assert words in found["title"] + found["reason"]
    mended = frame(lab, 150, **WIDE | changes | found["changes"])
    assert mended["diagnosis"] is None and mended["curve"][-1][1] < 0.6 * mended["curve"][0][1]


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adam"])
def test_rate_10_on_the_spirals_is_explained_and_the_way_back_is_never_blamed(lab, optimizer):
    spirals = {"name": "spirals", "rows": 400, "noise": 0.03, "classes": 2}
    page = {"points": spirals, "layers": [8, 8, 6], "batch_size": 25, "seed": 0, "optimizer": optimizer}
    found = frame(lab, 30, **page, rate=10)["diagnosis"]
    assert "saturated" in found["reason"]
    for epoch in 30, 60, 100, 500:
        mended = frame(lab, epoch, **page | found["changes"])
        assert mended["diagnosis"] is None
    assert mended["accuracy"][0] > 0.9


def test_units_that_die_at_a_usual_rate_get_another_activator(lab):
    narrow = {"layers": [1, 1, 1], "activator": "relu", "rate": 0.01}
    found = frame(lab, 40, **narrow)["diagnosis"]
    assert found["changes"] == {"activator": "tanh"} and "rate" not in found["reason"]
    assert frame(lab, 150, **narrow | found["changes"])["accuracy"][0] > 0.8


def test_the_marked_units_are_those_without_a_slope_and_a_lower_rate_leaves_them_so(lab):
    shown = frame(lab, 90, **WIDE, rate=10, activator="relu", rate_changes=[[60, 0.01]])
    script = run_script(shown["script"])
    for layer, marked in enumerate(shown["diagnosis"]["flat"]):
        sums = gn.predict(script["model"][: 2 * layer + 1], script["inputs"][script["kept"]])
        assert marked == ((sums > 0).mean(axis=0) <= 0.1).tolist()
    assert "rate 10 " in shown["diagnosis"]["reason"] and shown["diagnosis"]["changes"] == {"rate": 0.01}


def test_a_healthy_run_is_never_blamed_even_with_saturated_units(lab):
    for epoch in 0, 1, 5, 30, 60:
        shown = frame(lab, epoch, **WIDE, points=MOONS | {"name": "blobs"}, rate=0.5)
        assert shown["diagnosis"] is None
    script = run_script(shown["script"])
    outputs = gn.predict(script["model"][:4], script["inputs"][script["kept"]])
    assert ((abs(outputs) > 0.99).mean(axis=0) >= 0.9).mean() >= 0.75


@pytest.mark.parametrize("own", [[], [[0, 0, 0]], [[0, 0, 1], [1, 1, 1], [1, 0, 1], [0, 1, 1]]])
@pytest.mark.parametrize("regression", [False, True])
def test_points_with_nothing_to_learn_get_no_diagnosis(lab, own, regression):
    points = MOONS | {"name": "own", "own": own, "regression": regression}
    assert frame(lab, 40, points=points, loss="squared" if regression else "cross-entropy")["diagnosis"] is None


def test_a_request_waits_for_the_cancelled_one_that_holds_its_network(monkeypatch):
    """Pause cancels the frame in flight and asks again, before the first request has let go."""
    ground, trained, fit = playground.Playground(), [], gn.fit
    first, second, holding, arrived = Job(), Job(), threading.Event(), threading.Event()

    def slow_fit(*arguments, epochs, **options):
        trained.append(epochs)
        if len(trained) == 3:
            holding.set()
            assert arrived.wait(60)
        return fit(*arguments, epochs=epochs, **options)

    def ask_for(epoch, job):
        return ground.frame(msgspec.convert({"tab": "", "setting": PLAY, "epoch": epoch}, playground.Frame), job)

    monkeypatch.setattr(gn, "fit", slow_fit)
    monkeypatch.setattr(second, "check", arrived.set)
    ask_for(20, Job())
    thread = threading.Thread(target=pytest.raises, args=(Cancelled, ask_for, 70, first))
    thread.start()
    assert holding.wait(60)
    first.cancelled = True
    shown = ask_for(70, second)
    thread.join()
    assert shown["epoch"] == sum(trained) == 70
    with pytest.raises(Cancelled):  # nor does a late, cancelled request for an earlier epoch discard the network
        ask_for(10, first)
    assert ask_for(71, Job())["epoch"] == sum(trained) == 71
