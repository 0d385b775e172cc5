"""Autodiff against backpropagation as the textbooks derive it, and against the rule of the two Go programs."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gophernet as gn
import minigrad as mg


def sigmoid_network(weights):
    layers = [(gn.Linear(*w.shape[::-1], bias=False, dtype=np.float64), gn.Sigmoid()) for w in weights]
    model = gn.Sequential(*sum(layers, ()))
    model.load_state_dict({f"{2 * k}.weight": w for k, w in enumerate(weights)})
    return model


def activations(weights, x):
    values = [x]
    for w in weights:
        values.append(1 / (1 + np.exp(-w @ values[-1])))
    return values


def downhill(weights, x, target, go_rule=False):
    """δₖ aₖ₋₁ᵀ for each layer. The Go rule sends back the error without the slope."""
    values, error, changes = activations(weights, x), None, []
    for w, (before, after) in reversed(list(zip(weights, pairwise(values), strict=True))):
        error = target - after if error is None else error
        delta = error * after * (1 - after)
        changes.insert(0, np.outer(delta, before))
        error = w.T @ (error if go_rule else delta)
    return changes


def gradients(weights, x, target, loss):
    model = sigmoid_network(weights)
    loss(model(x[None]), target[None]).backward()
    return [parameter.grad.numpy() for parameter in model.parameters()]


@st.composite
def problems(draw, layers=(1, 6), largest=8.0):
    sizes = draw(st.lists(st.integers(1, 12), min_size=layers[0] + 1, max_size=layers[1] + 1))
    random, spread = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.floats(0.01, largest))
    weights = [random.uniform(-spread, spread, (after, before)) for before, after in pairwise(sizes)]
    return weights, random.uniform(-2, 2, sizes[0]), random.uniform(0, 1, sizes[-1])


@given(problems())
def test_autodiff_gives_the_hand_derived_deltas_in_every_layer(problem):
    for gradient, change in zip(gradients(*problem, gn.SquaredError()), downhill(*problem), strict=True):
        assert_allclose(gradient, -change, rtol=0, atol=1e-12)


@given(problems(layers=(2, 2), largest=1.0))
def test_the_go_hidden_rule_drops_the_output_slope(problem):
    weights, x, target = problem
    _, hidden, output = activations(weights, x)
    true, go = gradients(*problem, gn.SquaredError()), downhill(*problem, go_rule=True)
    surplus = weights[1].T @ ((target - output) * (1 - output * (1 - output)))
    assert_allclose(go[1], -true[1], rtol=0, atol=1e-12)
    assert_allclose(go[0] + true[0], np.outer(surplus * hidden * (1 - hidden), x), rtol=0, atol=1e-12)


def test_with_one_output_the_go_hidden_step_is_at_least_four_times_too_long():
    problem = [np.array([[0.5, -0.3], [0.1, 0.8]]), np.array([[0.7, -0.2]])], np.array([1.0, 0.5]), np.array([1.0])
    output = activations(*problem[:2])[-1].item()
    ratio = downhill(*problem, go_rule=True)[0] / -gradients(*problem, gn.SquaredError())[0]
    assert_allclose(ratio, 1 / (output * (1 - output)))
    assert ratio.min() >= 4


@given(problems(layers=(2, 2), largest=1.0))
def test_the_go_hidden_rule_follows_binary_cross_entropy(problem):
    hidden_gradient = gradients(*problem, gn.BCELoss(reduction="sum"))[0]
    assert_allclose(hidden_gradient, -downhill(*problem, go_rule=True)[0], rtol=0, atol=1e-12)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("sizes", [(64, 55, 10), (5, 7, 3, 4)])
def test_500_steps_equal_a_numpy_loop(sizes, compile):
    random = mg.random.generator()
    weights = [random.uniform(-1, 1, (after, before)) / before**0.5 for before, after in pairwise(sizes)]
    x, targets = random.uniform(size=(100, sizes[0])), np.eye(sizes[-1])[random.integers(sizes[-1], size=100)]
    model = sigmoid_network(weights)
    settings = {"loss": gn.SquaredError(), "optimizer": gn.SGD(model.parameters(), lr=0.1), "compile": compile}
    history = gn.fit(model, x, targets, epochs=5, batch_size=1, shuffle=False, **settings)
    for step in range(500):
        changes = downhill(weights, x[step % 100], targets[step % 100])
        weights = [w + 0.1 * change for w, change in zip(weights, changes, strict=True)]
    assert history.compiled == compile
    for parameter, expected in zip(model.parameters(), weights, strict=True):
        assert_allclose(parameter.numpy(), expected, rtol=0, atol=1e-9)
