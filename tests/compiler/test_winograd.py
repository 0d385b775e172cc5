"""Winograd convolution against NumPy's direct sums, with its thresholds lowered so that small images take it."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad.compiler import costs
from minigrad.compiler.runtime import executable, threads

from ..engine.checks import quiet
from .test_costs import BFLOAT16, WINOGRAD, needs_bfloat16

pytestmark = quiet


@pytest.fixture(scope="module", autouse=True)
def forced():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINIGRAD_CACHE", "off")
        patch.setattr(threads, "thread_count", lambda: 2)
        for name, value in (WINOGRAD | {"WINOGRAD_SIDES": (6,)}).items():
            patch.setattr(costs, name, value)
        executable.compile_graph.cache_clear()
        yield
    executable.compile_graph.cache_clear()


def convolve(x, w, padding=((1, 1), (1, 1)), stride=(1, 1), terms="nchwij,ocij->nohw"):
    return mg.einsum(terms, mg.windows(mg.pad(x, [(0, 0), (0, 0), *padding]), w.shape[2:], stride), w)


def with_gradients(x, w, g):
    return convolve(x, w), *mg.grad(lambda x, w: (convolve(x, w) * g).sum(), (0, 1))(x, w)


def normal(*shapes, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


@settings(max_examples=15)
@given(rng=st.randoms(use_true_random=True))
def test_random_convolutions_and_their_gradients_equal_eager(rng):
    n, c, o, height, width = (rng.randint(1, most) for most in (9, 20, 20, 9, 9))
    padding = [(rng.randint(size < 3, 3), rng.randint(size < 3, 3)) for size in (height, width)]
    stride = rng.choice([(1, 1)] * 5 + [(1, 2)])
    terms = rng.choice(["nchwij,ocij->nohw"] * 4 + ["abcdef,gbef->agcd", "nchwij,ocji->nohw", "nchwij,ocij->nowh"])
    x, w = normal((n, c, height, width), (o, c, 3, 3), seed=rng.randrange(1000))
    both = mg.value_and_grad(lambda x, w: mg.sin(convolve(mg.tanh(x), w, padding, stride, terms)).sum(), (0, 1))
    (value, grads), (wanted, wanted_grads) = mg.jit(both)(x, w), both(x, w)
    for ours, theirs in zip((value, *grads), (wanted, *wanted_grads), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("side", [4, 6])
def test_all_three_products_are_rewritten_and_round_well(target, monkeypatch, side):
    monkeypatch.setattr(costs, "WINOGRAD_SIDES", (side,))
    executable.compile_graph.cache_clear()
    arrays = normal((3, 128, 9, 10), (130, 128, 3, 3), (3, 130, 9, 10), dtype=np.float32)
    products = [line for line in mg.stages(with_gradients, *arrays).simplified.splitlines() if "einsum" in line]
    assert len(products) == 3
    assert all(f"{side}, {side}" in line for line in products)
    exact = with_gradients(*(x.astype(np.float64) for x in arrays))
    for ours, theirs in zip(mg.jit(with_gradients)(*arrays), exact, strict=True):
        assert ours.dtype == np.float32
        assert np.abs(ours.numpy() - theirs.numpy()).max() < 2e-6 * np.abs(theirs.numpy()).max()


@needs_bfloat16
@pytest.mark.parametrize(("dtype", "side", "error"), [(np.float32, 4, 0.005), (np.float64, 6, 1e-13)])
def test_bfloat16_products_take_the_small_tiles_and_keep_the_safeguards(monkeypatch, dtype, side, error):
    for name, value in (BFLOAT16 | {"WINOGRAD_SIDES": (6, 4)}).items():
        monkeypatch.setattr(costs, name, value)
    x, w, g = normal((3, 70, 9, 10), (67, 70, 3, 3), (3, 67, 9, 10), dtype=dtype)
    x[0, :, 2:], x[1, 1, 4, 5] = 0, np.inf
    with mg.matmul_precision("bfloat16"):
        stages, found = mg.stages(with_gradients, x, w, g), mg.jit(with_gradients)(x, w, g)
    assert [f"{side}, {side}" in line for line in stages.simplified.splitlines() if "einsum" in line] == [True] * 3
    assert stages.kernels.count("; bfloat16") == (3 if side == 4 else 0)
    assert not found[0][0, :, 3:].numpy().any()
    for ours, theirs in zip(found, with_gradients(x, w, g), strict=True):
        finite = np.isfinite(theirs.numpy())
        np.testing.assert_array_equal(np.isfinite(ours.numpy()), finite)
        assert np.linalg.norm((ours - theirs).numpy()[finite]) < error * np.linalg.norm(theirs.numpy()[finite])


@pytest.mark.parametrize("value", [np.nan, np.inf, 2e38])
def test_a_bad_pixel_or_tap_reaches_only_the_sums_that_hold_it(value):
    fast = mg.jit(with_gradients)
    for which, (row, column) in itertools.product(range(3), np.ndindex(5, 6)):
        arrays = [x / 8 for x in normal((2, 2, 5, 6), (3, 2, 3, 3), (2, 3, 5, 6), dtype=np.float32)]
        arrays[which][1, 1, row % arrays[which].shape[2], column % arrays[which].shape[3]] = value
        for ours, theirs in zip(fast(*arrays), with_gradients(*arrays), strict=True):
            np.testing.assert_array_equal(np.isfinite(ours.numpy()), np.isfinite(theirs.numpy()))
            if not np.isfinite(value):
                np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize("size", [(9, 10), (8, 8)])
def test_a_window_of_zeros_gives_zero_and_a_huge_pixel_spoils_no_other_window(size):
    x, w = (array**2 for array in normal((2, 3, *size), (5, 3, 3, 3), dtype=np.float32))
    x[0, :, 2:], x[1, 1, 4, 5] = 0, 1e12
    found = mg.jit(lambda x, w: mg.sqrt(convolve(x, w)))(x, w).numpy()
    np.testing.assert_allclose(found, np.sqrt(convolve(x, w).numpy()), rtol=1e-3)


def test_nan_everywhere_gives_nan_everywhere():
    arrays = [np.full_like(x, np.nan) for x in normal((2, 2, 5, 6), (3, 2, 3, 3), (2, 3, 5, 6))]
    assert all(np.isnan(x.numpy()).all() for x in mg.jit(with_gradients)(*arrays))


def test_training_updates_the_filters_as_eager_does():
    x, start = normal((8, 4, 6, 7), (4, 4, 3, 3))

    def trained(compile):
        w = mg.Tensor(start / 6, requires_grad=True)

        def step(x):
            w.grad = None
            mg.mean_square(convolve(mg.relu(convolve(x, w)), w)).backward()
            w.data -= 0.1 * w.grad

        run = compile(step)
        for _ in range(3):
            run(x)
        return w.numpy()

    np.testing.assert_allclose(trained(mg.jit), trained(lambda step: step), atol=1e-12)


def test_a_result_has_the_same_bits_wherever_it_is_used_and_on_any_number_of_threads(monkeypatch):
    arrays = normal((5, 65, 13, 11), (67, 65, 3, 3), (5, 67, 13, 11), dtype=np.float32)

    def results(x, w, g):
        gaps = convolve(x, w) - convolve(x, w).max((2, 3), keepdims=True)
        return gaps.max((2, 3)), *with_gradients(x, w, g)

    on_two = mg.jit(results)(*arrays)
    assert not on_two[0].numpy().any()
    monkeypatch.setattr(threads, "thread_count", lambda: 1)
    executable.compile_graph.cache_clear()
    for one, two in zip(mg.jit(results)(*arrays), on_two, strict=True):
        np.testing.assert_array_equal(one.numpy(), two.numpy())


def test_arrays_inside_a_chain_hold_one_task_and_give_the_same_bits_serially(monkeypatch):
    monkeypatch.setattr(costs, "TASK_CYCLES", 1000)
    x, w = normal((11, 16, 12, 12), (16, 16, 3, 3), dtype=np.float32)

    def peaks(x, w):
        return convolve(mg.relu(convolve(x, w)), w).max((2, 3))

    plans, make_plan = [], executable.make_plan
    monkeypatch.setattr(executable, "make_plan", lambda *args: plans.append(make_plan(*args)) or plans[-1])
    fast = mg.jit(peaks)
    in_parallel = fast(x, w).numpy()
    assert any(buffer.local for kernel in plans[0].kernels for buffer in kernel.buffers)
    np.testing.assert_allclose(in_parallel, peaks(x, w).numpy(), rtol=1e-4)
    with threads.pool(2).taken:
        np.testing.assert_array_equal(fast(x[::-1].copy(), w).numpy()[::-1], in_parallel)
