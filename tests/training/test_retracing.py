"""When `fit` traces its step again, and when it need not."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gophernet as gn
import minigrad as mg
from gophernet.experiments.learning import train
from gophernet.experiments.recipes import Recipe
from gophernet.lab.jobs import Job, _last_line

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int64)


@pytest.fixture
def repeaters(monkeypatch):
    made, kind = [], mg.Repeater
    monkeypatch.setattr(mg, "Repeater", lambda *args: made.append(kind(*args)) or made[-1])
    return made


class Scaled(gn.Module):
    def __init__(self, when=None, change=None):
        super().__init__()
        self.layer, self.when, self.change = gn.Linear(3, 2), when, change
        self.settings, self.array, self.factor, self.log = {"scale": 1.0}, np.ones(1, np.float32), 1.0, []

    def forward(self, x):
        if self.when and self.when(self, x):
            self.change(self)
        return self.layer(x) * self.settings["scale"] * self.array * self.factor / (1 + len(self.log))


def in_a_dict(model):
    model.settings["scale"] *= 0.5


def in_an_attribute(model):
    model.factor *= 0.5


def in_an_array(model):
    np.multiply(model.array, 0.5, model.array)


def in_a_list(model):
    model.log.append(None)


OCCASIONS = {
    "short batch": (lambda model, x: len(x) == 8, {}),
    "validation": (lambda model, x: not model.training, {"validation": (X, Y)}),
    "a later validation": (
        lambda model, x: not model.training and float(model.layer.bias.abs().sum()) > 0.1,
        {"validation": (X, Y)},
    ),
}


@pytest.mark.parametrize("change", [in_a_dict, in_an_attribute, in_an_array, in_a_list])
@pytest.mark.parametrize("occasion", OCCASIONS)
def test_what_the_model_changes_outside_the_traced_step_counts(occasion, change):
    when, settings = OCCASIONS[occasion]

    def weights(compile):
        mg.seed(0)
        model = Scaled(when, change)
        model.layer.bias.data = np.zeros(2, np.float32)
        optimizer = gn.SGD(model.parameters(), lr=0.05)
        history = gn.fit(model, X, Y * 0, optimizer=optimizer, batch_size=16, epochs=6, compile=compile, **settings)
        assert history.compiled == compile
        assert model.settings["scale"] * model.factor * model.array[0] < 1 or model.log
        return model.layer.weight.numpy()

    assert_allclose(weights(True), weights(False), atol=1e-5)


@pytest.mark.parametrize("validation", [(X, Y), gn.DataLoader(X, Y), [(X, Y)]])
def test_code_that_only_computes_is_traced_once(validation, repeaters, no_other_threads):
    metrics = {"spread": lambda outputs, y: np.abs(outputs).mean()}
    gn.fit(Scaled(), X, Y, batch_size=16, epochs=5, validation=validation, metrics=metrics)
    assert repeaters[0].traces == 1


def test_other_threads_cost_no_trace_where_they_cannot_reach_the_model(repeaters):
    def fit(*_):
        gn.fit(gn.Linear(3, 2), X, Y, batch_size=20, epochs=4)

    done = threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        fit()
        _last_line(fit, Job(), str)
        train(Recipe(epochs=4, batch_size=20, members=1), X, Y, classes=2)
    finally:
        done.set()
    assert [x.traces for x in repeaters] == [4, 1, 1]
