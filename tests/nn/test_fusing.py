"""An eager step's update becomes machine code part of the way through a run. Nothing but the clock may show it."""

import copy
import gc
import math
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gophernet as gn
import minigrad as mg
from gophernet.nn import fusing

OPTIMIZERS = {
    "nesterov": lambda params: gn.SGD(params, 0.1, 0.9, weight_decay=0.01, nesterov=True),
    "adam": lambda params: gn.Adam(params, 0.01, weight_decay=0.02),
    "adamw": lambda params: gn.AdamW(params, 0.01),
    "rmsprop": lambda params: gn.RMSprop(params, momentum=0.5),
}


@pytest.fixture
def fuse_after(monkeypatch):
    return lambda calls: monkeypatch.setattr(fusing, "_calls_to_repay", lambda sizes: calls)


def weights(dtype):
    generator = np.random.default_rng(0)
    return [gn.Parameter(generator.normal(size=shape).astype(dtype)) for shape in ((70, 75), (13,), ())]


def descend(optimizer, steps, scale=None, without=None):
    for step in range(steps):
        for i, weight in enumerate(optimizer.parameters):
            generator = np.random.default_rng([step, i])
            sizes = 10.0 ** generator.integers(-22, 2, weight.shape)  # some squares are denormal in float32
            weight.grad = None if i == without else generator.normal(size=weight.shape) * sizes
        optimizer.step(scale)


def bits(optimizer):
    return [x.numpy().tobytes() for x in (*optimizer.parameters, *optimizer.state_dict().values())]


def is_fused(optimizer):
    return fusing.fused_update(optimizer).calls_left < 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_bits_are_numpys_whatever_changes_on_the_way(fuse_after, name, dtype):
    def run(calls):
        fuse_after(calls)
        optimizer = OPTIMIZERS[name](weights(dtype))
        descend(optimizer, 4)
        optimizer.lr = 0.003
        optimizer.parameters[1].data *= 2
        descend(optimizer, 2)
        descend(optimizer, 4, scale=0.3, without=1)
        optimizer.weight_decay = 0
        descend(optimizer, 2, scale=0.7, without=1)
        return optimizer

    plain, fused = run(math.inf), run(2)
    assert is_fused(fused) and not is_fused(plain)
    assert bits(fused) == bits(plain)


def test_an_earlier_graph_keeps_its_values(fuse_after):
    fuse_after(0)
    optimizer = gn.Adam(weights(np.float32))
    descend(optimizer, 1)
    weight = optimizer.parameters[0]
    before, square = weight.numpy().copy(), (weight * weight).sum()
    descend(optimizer, 2)
    optimizer.zero_grad()
    square.backward()
    assert is_fused(optimizer)
    assert_array_equal(weight.grad.numpy(), 2 * before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_its_own_way(fuse_after, duplicate):
    fuse_after(0)
    optimizer = gn.Adam(weights(np.float32))
    descend(optimizer, 2)
    twin, before = duplicate(optimizer), bits(optimizer)
    descend(twin, 2)
    assert bits(optimizer) == before
    descend(optimizer, 2)
    assert bits(optimizer) == bits(twin)


def test_a_dropped_optimizer_frees_its_weights_at_once(fuse_after, calls):
    fuse_after(calls)
    optimizer = gn.Adam(weights(np.float32))
    gc.disable()
    try:
        descend(optimizer, 3)
        weight = weakref.ref(optimizer.parameters[0])
        del optimizer
        assert weight() is None
    finally:
        gc.enable()


def test_numpy_can_still_be_asked_to_raise_at_an_overflow(fuse_after):
    fuse_after(0)
    optimizer = gn.Adam(weights(np.float32))
    descend(optimizer, 1)
    optimizer.parameters[2].grad = 1e30
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        optimizer.step()


def test_settings_are_not_rounded_to_float16():
    weight = gn.Parameter(np.zeros(1, np.float16))
    weight.grad = [1]
    gn.RMSprop([weight], lr=0.01, alpha=0.9999, eps=1e-4).step()
    assert weight.item() == pytest.approx(-0.01 / (0.0001**0.5 + 1e-4), rel=0.01)


def test_exact_code_refuses_what_it_could_round_differently():
    x = np.float32([0.1, 0.7, 3e-30])
    assert mg.jit(lambda x: x * x - 0.01, exact=True)(x).numpy().tobytes() == (x * x - 0.01).tobytes()
    for function in mg.exp, mg.sum, lambda x: x @ x:
        with pytest.raises(mg.TraceError, match="exact=True"):
            mg.jit(function, exact=True)(x)
