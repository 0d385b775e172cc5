import json

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg
from gophernet.experiments.probes import MOST_EPOCHS, Probe
from gophernet.experiments.recipes import Recipe

X = np.random.default_rng(0).normal(size=(20, 4)).astype("f")
T = X[:, :2] ** 2


@pytest.mark.parametrize(
    ("activator", "function", "slope", "steepest"),
    [
        (gn.Tanh, np.tanh, lambda h: 1 - h**2, 1),
        (gn.Sigmoid, lambda z: 1 / (1 + np.exp(-z)), lambda h: h * (1 - h), 0.25),
        (gn.ReLU, lambda z: np.maximum(z, 0), lambda h: h > 0, 1),
    ],
)
def test_the_figures_match_hand_derived_ones(activator, function, slope, steepest):
    mg.seed(0)
    model = gn.Sequential(gn.Linear(4, 5, bias=False), activator(), gn.Linear(5, 2, bias=False))
    result = Probe(model, Recipe(epochs=1), 5 * X, T, gn.SquaredError()).result()
    first, second = (parameter.numpy() for parameter in model.parameters())
    h = function(5 * X @ first.T)
    error = (h @ second.T - T) / len(X)
    expected = {"Linear 1": (error @ second * slope(h)).T @ (5 * X), "Linear 2": error.T @ h}
    assert result["gradient"] == {name: [pytest.approx(np.sqrt(np.mean(g**2)), 1e-3)] for name, g in expected.items()}
    saturated = np.mean(slope(h) < 0.1 * steepest)
    assert 0 < saturated < 1
    assert result["saturation"] == {f"{activator.__name__} 1": [pytest.approx(saturated)]}


def test_it_is_bounded_and_leaves_training_untouched():
    def train(probed):
        mg.seed(0)
        model = gn.Sequential(gn.Linear(4, 5), gn.BatchNorm1d(5), gn.Tanh(), gn.Dropout(), gn.Linear(5, 2))
        loss, optimizer = gn.SquaredError(), gn.SGD(model.parameters(), lr=0.01)
        probes = [Probe(model, Recipe(epochs=30), X, T, loss)] if probed else []
        gn.fit(model, X, T, loss=loss, optimizer=optimizer, epochs=30, batch_size=10, callbacks=probes, progress=False)
        return ({key: x.tolist() for key, x in model.state_dict().items()}, mg.random.get_state()), probes

    (plain, _), (probed, [probe]) = train(False), train(True)
    assert plain == probed
    result = json.loads(json.dumps(probe.result(), allow_nan=False))
    assert result["epochs"][:2] == [0, 1] and result["epochs"][-1] == 30
    assert len(result["gradient"]["Linear 2"]) == len(result["epochs"]) <= MOST_EPOCHS + 1
