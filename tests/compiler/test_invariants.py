"""Work on state that a program does not assign runs only after that state has changed."""

import signal

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import costs
from minigrad.compiler.runtime import binding, executable

from ..engine.checks import quiet

X = np.random.default_rng(0).normal(size=(3, 64, 64))


@pytest.fixture
def setups(monkeypatch):
    """Grows by one each time that constant work runs."""
    runs = []

    def counting(*args):
        program = executable.Executable(*args)
        if setup := getattr(program, "setup", None):
            program.setup = lambda arena: runs.append(setup(arena))
        return program

    monkeypatch.setattr(binding, "compile_graph", counting)
    return runs


def layer(x, w):
    return x @ mg.tanh(w @ w)


def assert_right(result, x, w):
    np.testing.assert_allclose(result.numpy(), x @ np.tanh(w @ w), atol=1e-9)


def test_constant_work_runs_once_for_each_value(setups):
    w = mg.Tensor(X[0])
    forward = mg.jit(lambda x: layer(x, w))
    for value in X:
        w.assign(value)
        for x in X:
            assert_right(forward(x), x, value)
    assert len(setups) == 3
    assert_right(mg.scan(forward, X), X, X[2])


def test_an_update_in_place_by_another_program_is_seen(setups):
    w = mg.Tensor(X[0])
    forward, halve = mg.jit(lambda x: layer(x, w)), mg.jit(lambda: w.assign(w * 0.5))
    for step in range(1, 5):
        halve()
        for x in X:
            assert_right(forward(x), x, X[0] * 0.5**step)
    assert len(setups) == 4


def test_state_that_the_program_assigns_is_not_folded(setups):
    w = mg.Tensor(X[0])

    @mg.jit
    def step(x):
        result = layer(x, w)
        w.assign(w * 0.5)
        return result

    for n, x in enumerate(X):
        assert_right(step(x), x, X[0] * 0.5**n)
    assert not setups


@quiet
@pytest.mark.parametrize("frozen", [False, True])
def test_lazy_evaluation_folds_too(setups, monkeypatch, frozen):
    monkeypatch.setattr(costs, "ENTER_US", 0)
    w, evaluator = mg.Tensor(X[0], requires_grad=True), mg.LazyEvaluator()
    w.requires_grad = not frozen
    monkeypatch.setattr(costs, "LAZY_ELEMENTS", 0)
    with mg.no_grad():
        for value in X:
            w.assign(value)
            for x in X:
                with evaluator.step(np.inf):
                    result = layer(mg.Tensor(x), w)
                assert_right(result, x, value)
    assert len(setups) == 3


def test_a_bad_index_in_state_is_checked_before_constant_work_uses_it():
    w, rows = mg.Tensor(X[0]), mg.Tensor(np.arange(64)[::-1])
    forward = mg.jit(lambda x: layer(x, w[rows]))
    assert_right(forward(X[1]), X[1], X[0][::-1])
    rows.assign(np.full(64, 10**9))
    with pytest.raises(IndexError, match="out of bounds"):
        forward(X[1])


def test_functions_that_share_a_program_keep_their_own_constant_work():
    functions = [mg.jit(lambda x, w=w: layer(x, w)) for w in map(mg.Tensor, X)]
    for x in X:
        for forward, w in zip(functions, X, strict=True):
            assert_right(forward(x), x, w)


@pytest.mark.parametrize("spec", ["ik,jk->ij", "ik,kj->ij", "bik,bjk->bij"])
@pytest.mark.parametrize("rows", [1, 3, 40])
def test_a_large_frozen_weight_is_packed_once_or_read_in_place(setups, target, spec, rows):
    sizes, generator = {"b": 2, "i": rows, "k": 1100, "j": 250}, np.random.default_rng(0)
    x, w = (generator.integers(-9, 10, [sizes[n] for n in term]).astype("f") for term in spec.split("->")[0].split(","))
    weight = mg.Tensor(w)
    forward = mg.jit(lambda x: mg.einsum(spec, x, weight))
    for factor in 1, 1, 2, 2:
        if factor == 2:
            weight.assign(w * 2)
        np.testing.assert_array_equal(forward(x).numpy(), np.einsum(spec, x, w) * factor)
    assert len(setups) == (0 if rows == 1 else 3)


@pytest.mark.parametrize("rows", [1, 3])  # more rows may fill the vectors, and then the weight is not packed
def test_a_weight_that_keeps_changing_is_no_longer_taken_as_frozen(setups, rows):
    generator = np.random.default_rng(0)
    x, w = (generator.integers(-9, 10, shape).astype("f") for shape in [(rows, 600), (500, 600)])
    weight, calls, offset = mg.Tensor(w), mg.Tensor(0), np.arange(500, dtype="f")
    train = mg.jit(lambda: weight.assign(weight + 1))

    @mg.jit
    def forward(x):
        calls.assign(calls + 1)
        return mg.linear(x, weight) + offset

    for step in range(1, 41):
        train()
        np.testing.assert_array_equal(forward(x).numpy(), x @ (w + step).T + offset)
    assert calls.item() == 40
    assert len(setups) == (0 if rows == 1 else 19)


def test_a_weight_that_several_products_read_is_packed_once():
    generator = np.random.default_rng(0)
    x, w = (generator.normal(size=shape) / 16 for shape in [(3, 256), (256, 256)])
    weight = mg.Tensor(w)

    def forward(x):
        return mg.linear(mg.tanh(mg.linear(mg.tanh(mg.linear(x, weight)), weight)), weight)

    assert mg.stages(forward, x).buffers.count("packed_") == 1
    np.testing.assert_allclose(mg.jit(forward)(x).numpy(), np.tanh(np.tanh(x @ w.T) @ w.T) @ w.T, atol=1e-12)


def test_overlapping_windows_of_frozen_state_are_not_taken_for_a_large_weight(setups):
    generator = np.random.default_rng(0)
    values, filters = generator.normal(size=2000), generator.normal(size=(3, 200))
    signal = mg.Tensor(values)
    expected = [np.correlate(values, taps) for taps in filters]
    np.testing.assert_allclose(
        mg.jit(lambda w: mg.einsum("ti,oi->ot", mg.windows(signal, (200,), (1,)), w))(filters).numpy(),
        expected,
        atol=1e-9,
    )
    assert not setups


def test_ctrl_c_while_a_weight_is_unfrozen_leaves_the_function_working(monkeypatch):
    x, w = np.ones((8, 600), "f"), np.ones((500, 600), "f")
    weight, offset, view = mg.Tensor(w), np.arange(500, dtype="f"), binding._view
    forward = mg.jit(lambda x: mg.linear(x, weight) + offset)
    forward(x)

    def interrupted(memory, at, buffer):
        if buffer.role == "constant":
            signal.raise_signal(signal.SIGINT)
        return view(memory, at, buffer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(binding, "_view", interrupted)
        for step in range(40):
            weight.assign(w + step)
            forward(x)
    weight.assign(w)
    np.testing.assert_array_equal(forward(x).numpy(), x @ w.T + offset)
