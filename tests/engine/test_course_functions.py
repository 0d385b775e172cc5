"""Sorting, running products, new tensors, random choices and linear algebra, against NumPy and finite differences."""

import numpy as np
import pytest

import minigrad as mg

from .checks import assert_compiles, assert_same, leaf, normal, with_gradients

X, SQUARE = normal(3, 5), normal(2, 4, 4)
POSITIVE = SQUARE @ SQUARE.mT + np.eye(4)

CALLS = {
    "sort": (np.sort, X),
    "sort down columns": (lambda x: np.sort(x, axis=0), X),
    "sort everything": (lambda x: np.sort(x, None), X),
    "cumprod": (lambda x: np.cumprod(x, 1), X),
    "cumprod of everything": (np.cumprod, X),
    "cumprod with zeros": (np.cumprod, np.array([2.0, 0, 3, 0, 5])),
    "diff": (np.diff, X),
    "second diff": (lambda x: np.diff(x, 2, axis=0), X),
    "diag of a matrix": (lambda x: np.diag(x, 1), X),
    "diag of a vector": (np.diag, X[0]),
    "diag above": (lambda x: np.diag(x, 2), X[0]),
    "diag below": (lambda x: np.diag(x, -1), X[0]),
    "full_like": (lambda x: np.full_like(x, x[0, 1]), X),
    "linspace": (lambda x: np.linspace(x[0], x[1], 4), X),
    "solve for a vector": (np.linalg.solve, SQUARE, normal(4)),
    "solve for a matrix": (np.linalg.solve, SQUARE, normal(4, 3)),
    "solve for a batch": (np.linalg.solve, SQUARE[0], normal(2, 4, 3)),
    "inv": (np.linalg.inv, SQUARE),
    "cholesky": (np.linalg.cholesky, POSITIVE),
    "det": (np.linalg.det, SQUARE),
    "slogdet": (lambda a: np.linalg.slogdet(a).logabsdet * np.linalg.slogdet(a).sign, SQUARE),
}


@pytest.mark.parametrize("name", CALLS)
def test_value_derivatives_and_machine_code(name):
    function, *args = CALLS[name]
    assert_same(function(*map(mg.Tensor, args)), function(*args))
    assert mg.gradcheck(function, *args, order=2)
    assert_compiles(with_gradients(function), *args, roundings=1000)


def test_cumprod_has_the_right_gradient_at_zeros():
    assert mg.grad(lambda x: mg.cumprod(x).sum())([2, 0, 3, 0]).tolist() == [1, 8, 0, 0]


def test_argsort_and_topk_keep_ties_in_order():
    x = leaf([[1, 5, 5, 0], [3, 2, 1, 4]])
    assert np.argsort(x).tolist() == [[3, 0, 1, 2], [2, 1, 0, 3]]
    values, indices = mg.topk(x, 2)
    assert (values.tolist(), indices.tolist()) == ([[5, 5], [4, 3]], [[1, 2], [3, 0]])
    assert mg.gradients(values.sum(), x).tolist() == [[0, 1, 1, 0], [1, 0, 0, 1]]
    assert mg.topk(np.uint8([3, 0, 9]), 1, largest=False).indices.tolist() == [1]
    with pytest.raises(ValueError, match="smaller k"):
        mg.topk(x, 5)


@pytest.mark.parametrize(
    ("name", "args"),
    [("arange", (5,)), ("arange", (1, 2, 0.25)), ("linspace", (0, 1, 5)), ("eye", (2, 3, 1)), ("full", ((2, 3), 7))],
)
def test_new_tensors_equal_numpys(name, args):
    assert_same(getattr(mg, name)(*args), getattr(np, name)(*args))


def test_a_singular_matrix_raises_numpys_error_compiled_too():
    for function in mg.linalg.inv, mg.jit(mg.linalg.inv):
        function(np.eye(2))
        with pytest.raises(np.linalg.LinAlgError):
            function(np.ones((2, 2)))


def shares(draws, count):
    return np.bincount(draws.numpy().ravel(), minlength=count) / draws.size


def test_choices_follow_their_probabilities():
    mg.seed(0)
    p = [0.1, 0, 0.2, 0.7, 0]
    with np.errstate(divide="ignore"):
        scores = np.tile(np.log(p), (20_000, 1))
    for draws in mg.random.choice(5, 20_000, p=p), mg.random.categorical(scores), mg.random.categorical(scores.T, 0):
        np.testing.assert_allclose(shares(draws, 5), p, atol=0.01)
        assert shares(draws, 5)[[1, 4]].tolist() == [0, 0]
    np.testing.assert_allclose(shares(mg.random.choice(4, (100, 200)), 4), 0.25, atol=0.01)
    firsts = mg.stack([mg.random.choice(5, 3, replace=False, p=p) for _ in range(500)])
    assert (np.sort(firsts.numpy()) == [0, 2, 3]).all()
    np.testing.assert_allclose(shares(firsts[:, 0], 5), p, atol=0.06)
    with pytest.raises(ValueError, match="too few"):
        mg.random.choice(5, 4, replace=False, p=p)
    with pytest.raises(ValueError, match="sum to 1"):
        mg.random.choice(2, p=[1, 2])


def test_a_permutation_moves_whole_rows_and_favours_no_order():
    mg.seed(0)
    assert sorted(mg.random.permutation(X).tolist()) == sorted(X.tolist())
    orders = mg.stack([mg.random.permutation(3) for _ in range(600)])
    np.testing.assert_allclose(np.unique(orders.numpy(), axis=0, return_counts=True)[1], [100] * 6, atol=35)


def test_compiled_code_makes_the_same_choices():
    def draws(x):
        p = mg.softmax(x[0])
        return mg.random.permutation(x), mg.random.choice(5, 4, p=p), mg.random.categorical(x)

    results = []
    for function in draws, mg.jit(draws):
        mg.seed(3)
        results.append([function(mg.Tensor(X)) for _ in range(3)])
    assert_same(*results)


@pytest.mark.parametrize("pick", [lambda x, t: x[:, t], lambda x, t: x[1:, t : t + 3, 0], lambda x, t: x[t % 2, -t]])
def test_many_slices_of_one_tensor_cost_one_array_and_add_up(pick):
    def total(x):
        return sum((pick(x, t) ** 2).sum() * t for t in range(8))

    x = normal(2, 8, 3)
    assert mg.gradcheck(total, x, order=2)
    assert_compiles(mg.grad(total), x)
    assert [op.name for op in mg.record(mg.grad(total), x).graph.ops].count("unslice") <= 2


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_masks_go_back_through_joined_slices():
    def total(x):
        roots = mg.sqrt(x)
        return sum(mg.where(x[t] > 0, roots[t], 0) for t in range(6))

    assert mg.grad(total)([-1, 4, -1, 4, 4, -1]).tolist() == [0, 0.25, 0, 0.25, 0.25, 0]
