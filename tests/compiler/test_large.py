"""Products and convolutions of awkward sizes, large enough to be packed, split into parts and shared among threads."""

import functools

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg
from minigrad.compiler import pipeline
from minigrad.compiler.codegen import entry_points, native, task_queues
from minigrad.compiler.rewrites.calls import split_off_calls

from ..engine.checks import assert_compiles, assert_same, normal, with_gradients


def convolve(images, kernels, stride=(1, 1), padding=1):
    padded = mg.pad(images, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    return mg.einsum("nchwij,ocij->nohw", mg.windows(padded, kernels.shape[2:], stride), kernels)


def pooled(images, kernels):
    return mg.windows(mg.tanh(convolve(images, kernels) / 8), (2, 2), (2, 2)).mean((-2, -1))


def residual(images, kernels, scale):
    active = mg.tanh(images)
    mixed = convolve(active, kernels)
    centred = mixed - mixed.mean((0, 2, 3), keepdims=True)
    return mg.tanh(centred * (scale / mg.sqrt((centred**2).mean((0, 2, 3), keepdims=True))) + scale + active)


CASES = {
    "dense": (lambda x, w, b: mg.tanh(x @ w.T / 20 + b), (67, 391), (131, 391), (131,)),
    "one row": (lambda x, w: x @ w, (1, 787), (787, 203)),
    "long sum": (lambda x, y: x.T @ y, (4098, 19), (4098, 7)),
    "batched": (lambda q, k: mg.softmax(q @ k.mT / 5), (5, 3, 37, 17), (5, 1, 41, 17)),
    "convolution": (pooled, (7, 5, 19, 23), (13, 5, 3, 3)),
    "strided": (lambda x, w: convolve(x, w, (2, 3), 2), (9, 3, 29, 31), (17, 3, 5, 4)),
    "reductions": (lambda x: x.cumsum(0) / 30 + x.var(0) + x.max(1, keepdims=True) + x.mean(), (517, 259)),
    "few rows": (lambda table: mg.tanh(table[np.arange(300).reshape(20, 15) ** 2 % 89 - 40]), (2003, 19)),
    "slices": (lambda x: mg.exp(x[:, :40]) * x[:, 40:80] + x[:, ::-1][:, :40] + x[:, 1:81:2], (33, 131)),
    "normalized": (residual, (10, 17, 15, 14), (17, 17, 3, 3), (17, 1, 1)),
    "repeated rows": (lambda table: mg.tanh(table[np.arange(3001) ** 2 % 97]), (101, 67)),
}


def inputs(name, dtype):
    return [normal(*shape, dtype=dtype, seed=i) for i, shape in enumerate(CASES[name][1:])]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_equal_eager(name):
    assert_compiles(with_gradients(CASES[name][0]), *inputs(name, np.float32), roundings=1000)


@pytest.mark.parametrize("name", ["dense", "convolution"])
def test_training_in_place_on_every_target(target, name):
    def train(wrap):
        x, *weights = map(mg.Tensor, inputs(name, np.float64))

        def step(rate):
            slopes = mg.grad(lambda weights: mg.mean_square(CASES[name][0](x, *weights)))(tuple(weights))
            for weight, slope in zip(weights, slopes, strict=True):
                weight -= rate * slope

        for _ in range(3):
            wrap(step)(np.float64(5))
        return weights

    assert_same(train(mg.jit), train(lambda step: step))


@pytest.mark.parametrize("shape", [(2_000_003,), (3, 700_001)])
def test_a_very_long_float32_sum_does_not_drift(shape):
    def totals(x):
        return x.sum(), x.ravel() @ x.ravel(), x.max(), x.sum(-1)

    x = np.full(shape, 0.1, np.float32)
    x.flat[-1] = 1000
    for actual, exact in zip(mg.jit(totals)(x), totals(x.astype(float)), strict=True):
        np.testing.assert_allclose(actual.numpy(), exact, rtol=2e-5)


@pytest.mark.parametrize(("link", "length"), [(lambda x: x * x, 40), (np.negative, 1200), (lambda x: x == x, 1200)])
def test_a_long_chain_compiles(link, length):
    assert_compiles(lambda x: functools.reduce(lambda y, _: link(y), range(length), x), np.array([0.5, -1.0]))


def test_a_sparse_gradient_is_never_stored_whole():
    table = mg.Tensor(normal(5000, 16), requires_grad=True)
    descent = gn.Adam([table])

    def step(rows):
        descent.zero_grad()
        (table[rows] ** 2).sum().backward()
        descent.step()

    listing = mg.stages(step, np.arange(50) ** 2).buffers.splitlines()
    assert [line.startswith("state") for line in listing if "[5000, 16]" in line] == [True] * 3


def plan(name, target):
    graph = mg.record(with_gradients(CASES[name][0]), *inputs(name, np.float32)).graph
    return pipeline.make_plan(split_off_calls(graph)[0], target, 4)


def test_the_cases_reach_staging_parts_and_threads():
    kernels = [kernel for name in CASES for kernel in plan(name, native.host()).kernels]
    assert any(kernel.packed and kernel.parallel for kernel in kernels)
    assert any(kernel.along for kernel in kernels)
    assert any(op.name == "einsum" and len(op.shape) == 3 for op in plan("long sum", native.host()).simplified.ops)


@pytest.mark.parametrize(
    ("triple", "cpu", "vector_bytes", "instruction"),
    [("aarch64-unknown-linux-gnu", "neoverse-n1", 16, "fmla"), ("x86_64-unknown-linux-gnu", "x86-64-v4", 64, "zmm")],
)
def test_code_for_other_processors_compiles(triple, cpu, vector_bytes, instruction):
    other = native.host()._replace(triple=triple, cpu=cpu, features="", vector_bytes=vector_bytes, registers=32)
    assert instruction in native.assembly(entry_points.module_text(plan("dense", other)), other)
    assert "serve" in native.assembly(task_queues.queues_text(other), other)


@pytest.mark.parametrize("optimizer", [gn.SGD, functools.partial(gn.SGD, momentum=0.9), gn.Adam, gn.RMSprop])
def test_an_update_that_is_put_off_gives_the_same_bits_however_the_steps_are_grouped(optimizer):
    rows, labels = normal(12, 301).astype(np.float32), np.arange(12) % 3

    def trained(run):
        mg.seed(0)
        model = gn.Sequential(gn.Linear(301, 203), gn.Tanh(), gn.Linear(203, 197), gn.Tanh(), gn.Linear(197, 3))
        descent = optimizer(model.parameters(), lr=0.001)

        def step(x, label):
            descent.zero_grad()
            gn.CrossEntropyLoss()(model(x[None]), label[None]).backward()
            descent.step()

        run(step)
        return np.concatenate([parameter.numpy().ravel() for parameter in model.parameters()])

    def stopped_by_a_bad_label(step):
        assert mg.stages(step, rows[0], labels[0]).kernels.count("waits") == 2
        with pytest.raises(IndexError):
            mg.scan(step, rows[:6], np.where(np.arange(6) == 5, 7, labels[:6]))
        mg.scan(step, rows[5:], labels[5:])

    whole = trained(lambda step: mg.scan(step, rows, labels))
    np.testing.assert_array_equal(trained(lambda step: list(map(mg.jit(step), rows, labels))), whole)
    np.testing.assert_array_equal(trained(stopped_by_a_bad_label), whole)
    eager = trained(lambda step: list(map(step, mg.Tensor(rows), mg.Tensor(labels))))
    assert np.abs(eager - whole).mean() < 1e-7
