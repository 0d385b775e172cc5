"""grad and its kin, custom ops, and the random stream."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg

from .checks import assert_compiles, assert_same, leaf, normal, with_gradients


def test_arguments_keep_their_structure():
    def function(tree, scale, shift=0):
        return (tree["w"] ** 2).sum() * tree["pair"][0] * scale + shift

    tree = {"w": [1, 2], "pair": (3, np.ones(2, np.float32))}
    value, (by_tree, by_scale) = mg.value_and_grad(function, (0, 1))(tree, 2, shift=1)
    assert (value.item(), by_scale.item(), by_tree["w"].tolist()) == (31, 15, [12, 24])
    assert_same(by_tree["pair"], (np.float64(10), np.zeros(2, np.float32)))


def test_jacobian_and_hessian():
    a, x = normal(3, 3), normal(3)
    assert_same(mg.jacobian(lambda x: mg.sin(a[:2] @ x))(x), np.cos(a[:2] @ x)[:, None] * a[:2])
    assert_same(mg.hessian(lambda x: x @ a @ x)(x), a + a.T)
    assert mg.jacobian(lambda x: x[:0])(a).shape == (0, 3, 3, 3)
    assert mg.gradcheck(mg.hessian(mg.logsumexp), x)
    assert_compiles(mg.hessian(mg.logsumexp), x)


def test_nested_derivatives_do_not_confuse_their_variables():
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1))(1).item() == 1
    assert mg.grad(lambda x: x * mg.grad(lambda y: x * y)(x))(3).item() == 6
    assert mg.grad(lambda x: mg.grad(lambda y: x * y * y)(2))(5).item() == 4
    assert mg.grad(lambda x, y: x * y)(*[leaf(3)] * 2).item() == 3


def test_backward_goes_through_grad():
    w = leaf(3)
    slope = mg.grad(lambda x: w * w * x * x)(2)
    assert w.grad is None
    slope.backward()
    assert w.grad.item() == 24


def test_grad_keeps_no_graph_that_nobody_can_use():
    assert not mg.grad(mg.sin)(1).requires_grad
    with mg.no_grad():
        slope = mg.grad(mg.sin)(leaf(0))
    assert (slope.item(), slope.requires_grad) == (1, False)


def test_the_function_may_assign_to_its_argument():
    def function(x):
        x[0] = 0
        x *= x
        return x.sum()

    x = mg.Tensor([1.0, 2.0])
    assert (mg.grad(function)(x).tolist(), x.tolist()) == ([0, 4], [1, 2])


def test_mistakes_with_grad_are_named():
    with pytest.raises(ValueError, match="jacobian"):
        mg.grad(mg.sin)([1, 2])
    for argnums in 2, (0, -2):
        with pytest.raises(ValueError, match="argnums"):
            mg.grad(mg.add, argnums)(1, 2)
    with pytest.raises(TypeError, match="drop the graph"):
        mg.grad(lambda x: x * math.sin(x))(1)
    assert float(leaf(2) * 2) == 4


# Custom ops


def test_a_custom_op_broadcasts_nests_and_compiles():
    hypot = mg.custom_op(
        lambda x, y, scale: scale * np.sqrt(x * x + y * y),
        lambda g, out, x, y, scale: g * x * scale**2 / out,
        lambda g, out, x, y, scale: g * y * scale**2 / out,
    )
    assert mg.gradcheck(lambda x, y: hypot(x, y, scale=2), normal(3, 1), normal(4), order=3)
    assert_compiles(with_gradients(lambda x, y: hypot(x, y, scale=2)), normal(3, 1), normal(4))


def test_compiled_code_uses_the_custom_rule():
    straight_through = mg.custom_op(np.floor, lambda g, out, x: g)
    assert mg.jit(mg.grad(lambda x: straight_through(x) ** 2))(np.array(2.5)).item() == 4


def test_a_custom_op_on_plain_arrays_has_one_derivative_and_says_so():
    cube_root = mg.custom_op(np.cbrt, lambda g, out, x: g / (3 * np.cbrt(x) ** 2))
    assert mg.gradcheck(cube_root, normal(3))
    with pytest.raises(TypeError, match="no cbrt"):
        mg.grad(mg.grad(cube_root))(2)
    assert_compiles(with_gradients(cube_root), normal(3))


@pytest.mark.parametrize("size", [3, 80])
def test_a_custom_op_around_a_solver_compiles_and_gets_real_values_only(size):
    def solver(a, b):
        if not np.asarray(a).any():
            raise SystemExit("The op was given zeros.")
        return np.linalg.solve(np.asarray(a), np.asarray(b))

    solve = mg.custom_op(solver, lambda g, x, a, b: -np.outer(solver(a.T, g), x), lambda g, x, a, b: solver(a.T, g))
    function = with_gradients(lambda a, b: solve(a @ a.T + size * np.eye(size), b))
    assert_compiles(function, normal(size, size), normal(size))
    assert mg.gradcheck(solve, normal(3, 3), normal(3))


@pytest.mark.parametrize("wrap", [lambda function: function, mg.jit])
def test_a_custom_op_that_works_in_place_harms_nothing_else(wrap):
    def forward(x):
        x[x < 0] = 0
        return x

    def rule(g, out, x):
        g[x < 0] = 0
        return g

    relu = mg.custom_op(forward, rule)
    value, slope = wrap(mg.value_and_grad(lambda x: (2 * x + relu(x) + x).sum()))(np.array([-1.0, 1.0]))
    assert (value.item(), slope.tolist()) == (1, [3, 4])


def test_mistakes_with_custom_ops_are_named():
    w = leaf([1, 2])
    with pytest.raises(ValueError, match=r"shape \(2,\), not \(\)"):
        mg.custom_op(np.sum, lambda g, out, x: g)(w).backward()
    with pytest.raises(TypeError, match="1 rules but got 2"):
        mg.custom_op(np.add, lambda g, out, x: g)(w, w)
    with pytest.raises(TypeError, match="not its input"):
        mg.custom_op(lambda x: x * w, lambda g, out, x: g * w)(w * 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_where_masks_an_elementwise_custom_op():
    root = mg.custom_op(np.sqrt, lambda g, out, x: g / (2 * out), elementwise=True)
    assert mg.grad(lambda x: mg.where(x > 0, root(x), x).sum())([-1, 4]).tolist() == [1, 0.25]


# Modes and random numbers


def test_no_grad_nests_decorates_and_stays_in_its_thread():
    w, inside, release = leaf(1), threading.Event(), threading.Event()

    @mg.no_grad()
    def wait():
        with mg.enable_grad():
            enabled = (w * 2).requires_grad
        inside.set()
        release.wait(10)
        return enabled, (w * 2).requires_grad

    with ThreadPoolExecutor() as pool:
        seen = pool.submit(wait)
        inside.wait(10)
        ours = (w * 2).requires_grad
        release.set()
    assert (ours, seen.result()) == (True, (True, False))


def test_random_numbers_have_their_distributions():
    mg.seed(0)
    count = 60_000
    uniform, bell = mg.random.uniform(2, 4, (2, count)).numpy(), mg.random.normal(1, 3, count).numpy()
    assert 2 <= uniform.min() < uniform.max() < 4
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [2.2, 3, 3.8], atol=0.01)
    np.testing.assert_allclose(np.quantile(bell, [0.02275, 0.5, 0.84134]), [-5, 1, 4], atol=0.12)
    correlations = np.corrcoef([*uniform, np.roll(uniform[0], 1), bell])
    np.testing.assert_allclose(correlations, np.eye(4), atol=0.02)
    np.testing.assert_allclose(np.bincount(mg.random.integers(-1, 5, count).numpy() + 1), [count / 6] * 6, rtol=0.04)


def test_the_stream_restarts_and_resumes():
    def draws(seed):
        mg.seed(seed)
        return [mg.random.uniform().item() for _ in range(3)]

    assert draws(1) == draws(1)
    assert len({*draws(0), *draws(1), *draws(-1)}) == 9
    state, following = mg.random.get_state(), mg.random.generator().random()
    mg.random.set_state(state)
    assert mg.random.generator().random() == following


def test_a_custom_op_has_its_name():
    assert mg.custom_op(np.sign, lambda g, out, x: g).__name__ == "sign"


@pytest.mark.parametrize("after", [lambda y: y, lambda y: y + 1, lambda y: y * 1])
def test_a_custom_rule_may_change_a_single_gradient_in_place(after):
    x = mg.Tensor(3.0, requires_grad=True)
    after(mg.custom_op(lambda x: x, lambda g, out, x: np.clip(g, -0.5, 0.5, out=g))(x)).backward()
    assert x.grad.item() == 0.5
