import itertools

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg
from gophernet.lab.faults import FAULTS, FaultyLayer, with_faults


def network(activator=gn.Tanh):
    mg.seed(0)
    return gn.Sequential(gn.Linear(64, 55, bias=False), activator(), gn.Linear(55, 10, bias=False), activator())


@pytest.mark.parametrize("faults", [x for count in range(4) for x in itertools.combinations(FAULTS, count)])
def test_each_combination_takes_the_steps_of_a_plain_loop(faults):
    x, y = (part[:5] for part in gn.datasets.load("digits")[:2])
    model, targets = with_faults(network(), faults, 0.1), gn.one_hot(y, 10, off=-1)
    first, second = (weights.numpy().astype(float) for weights in model.parameters())

    def slope(a):
        return 1 - np.tanh(a) ** 2 if "slope" in faults else 1 - a**2

    for row, target in zip(x, targets, strict=True):
        h = np.tanh(first @ row)
        o = np.tanh(second @ h)
        error = target - o
        old, second = second, second + 0.1 * np.outer(error * slope(o), h)
        sent = (second if "order" in faults else old).T @ (error if "shortcut" in faults else error * slope(o))
        first = first + 0.1 * np.outer(sent * slope(h), row)
    optimizer = gn.SGD(model.parameters(), lr=0.1)
    gn.fit(model, x, targets, loss=gn.SquaredError(), optimizer=optimizer, epochs=1, batch_size=1, shuffle=False)
    for weights, expected in zip(model.parameters(), (first, second), strict=True):
        np.testing.assert_allclose(weights.numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("activator", [gn.Sigmoid, gn.Tanh, gn.ScaledTanh, gn.ReLU, gn.Identity])
def test_without_a_fault_each_slope_is_the_true_one(activator):
    mg.seed(0)
    layer = FaultyLayer(gn.Linear(3, 4, bias=False, dtype=np.float64), activator(), (), 0.1)
    assert mg.gradcheck(layer, mg.random.normal(size=(2, 3)))


def test_what_go_never_had_is_refused():
    with pytest.raises(ValueError, match="no fault 'oder'"):
        with_faults(network(), ["oder"], 0.1)
    for model in network(gn.GELU), gn.Sequential(gn.Linear(2, 2), gn.Tanh()):
        with pytest.raises(ValueError, match="bias=False"):
            with_faults(model, FAULTS, 0.1)
