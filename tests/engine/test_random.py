"""The random stream and its distributions."""

import numpy as np
import pytest

import minigrad as mg

from .checks import assert_same, normal


@pytest.mark.parametrize("draw", [mg.random.normal, mg.random.uniform])
def test_each_element_gets_a_draw_of_its_own(draw):
    with pytest.raises(TypeError, match=r"size=\(3, 4\)"):
        draw((3, 4))
    assert len(set(draw(np.zeros(5), 1).tolist())) == len(set(draw(0, mg.ones(5)).tolist())) == 5


X = normal(3, 5)


def frequencies(draws, count):
    return np.bincount(draws.numpy().ravel(), minlength=count) / draws.size


def test_choices_follow_their_probabilities():
    mg.seed(0)
    p = [0.1, 0, 0.2, 0.7, 0]
    with np.errstate(divide="ignore"):
        scores = np.tile(np.log(p), (20_000, 1))
    for draws in mg.random.choice(5, 20_000, p=p), mg.random.categorical(scores), mg.random.categorical(scores.T, 0):
        np.testing.assert_allclose(frequencies(draws, 5), p, atol=0.01)
        assert frequencies(draws, 5)[[1, 4]].tolist() == [0, 0]
    np.testing.assert_allclose(frequencies(mg.random.choice(4, (100, 200)), 4), 0.25, atol=0.01)
    firsts = mg.stack([mg.random.choice(5, 3, replace=False, p=p) for _ in range(500)])
    assert (np.sort(firsts.numpy()) == [0, 2, 3]).all()
    np.testing.assert_allclose(frequencies(firsts[:, 0], 5), p, atol=0.06)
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


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("size", [(), (0,), (1,), (3, 5)])
def test_a_small_draw_has_the_same_bits_on_arrays_as_on_tensors(size, dtype, monkeypatch):
    def draw():
        mg.seed(3)
        x = mg.random.uniform(size=size, dtype=dtype)
        return x.shape, x.dtype, x.numpy().tobytes(), mg.random.get_state()

    on_arrays = draw()
    monkeypatch.setattr(mg.random, "_SMALL_DRAW", 0)
    assert draw() == on_arrays


def test_float16_draws_follow_their_distributions():
    mg.seed(0)
    uniform, normal = (draw(size=4000, dtype=np.float16).numpy() for draw in (mg.random.uniform, mg.random.normal))
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.02
    assert abs(normal.std(dtype=float) - 1) < 0.05
