"""Random expression graphs against NumPy, finite differences and their own compiled form."""

import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg

from .checks import leaves_of, quiet
from .expressions import AWKWARD, Program

pytestmark = quiet
generators = st.integers(0, 2**32).map(random.Random)
DTYPES = [("float32",), ("float64",), ("float32", "float64")]


def awkward_program(rng, steps, **options):
    return Program(rng, steps, **{"sizes": AWKWARD, "dtypes": rng.choice(DTYPES), "limit": 3000, **options})


def assert_agree(program, actual, expected, precision=1e-10):
    """To the precision of the narrowest dtype in use. Sums may be taken in any order."""
    precision = max(precision, 2e-3) if "float32" in program.dtypes else precision
    for ours, theirs in zip(leaves_of(actual), leaves_of(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), program
        tolerance = precision * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=repr(program))


def gradients_of(program):
    return mg.grad(program.total, tuple(range(len(program.inputs))))


@settings(max_examples=150)
@given(generators, st.integers(1, 12))
def test_values_equal_numpy(rng, steps):
    program = awkward_program(rng, steps)
    assert_agree(program, program.run(*map(mg.Tensor, program.inputs)), program.values)


@settings(max_examples=150)
@given(generators, st.integers(1, 8))
def test_two_derivatives_equal_differences(rng, steps):
    program = Program(rng, steps)
    assert mg.gradcheck(program.total, *program.inputs, order=2, tol=1e-5)


@settings(max_examples=100)
@given(generators, st.integers(1, 12))
def test_backward_gives_each_leaf_a_gradient_of_its_own(rng, steps):
    program = awkward_program(rng, steps, special=True)
    leaves = [mg.Tensor(x, requires_grad=True) for x in program.inputs]
    (program.total(*leaves) + sum(x.ravel()[:0].sum() for x in leaves)).backward()
    found = [x.grad.numpy() for x in leaves]
    assert_agree(program, found, gradients_of(program)(*program.inputs))
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in leaves]
    arrays = found + [x.numpy() for x in leaves]
    assert not any(np.shares_memory(x, y) for i, x in enumerate(found) for y in arrays[i + 1 :])


def assert_compiles_with_gradients(program, precision=1e-10):
    def both(*inputs):
        return program.outputs(*inputs), gradients_of(program)(*inputs)

    fast = mg.jit(both)
    fast(*map(np.ones_like, program.inputs))
    assert_agree(program, fast(*program.inputs), both(*map(mg.Tensor, program.inputs)), precision)


@settings(max_examples=40)
@given(generators, st.integers(1, 8), st.booleans())
def test_compiled_values_and_gradients_equal_eager(rng, steps, special):
    assert_compiles_with_gradients(awkward_program(rng, steps, special=special))


@settings(max_examples=30)
@given(generators, st.integers(1, 6), st.booleans())
def test_a_compiled_step_equals_numpy_at_extreme_magnitudes(rng, steps, large):
    options = {"sizes": (1, 2, 140, 150), "limit": 30_000} if large else {}  # a large result may be computed twice
    program, count = awkward_program(rng, steps, extreme=True, **options), mg.zeros(())

    def step(*inputs):
        count.assign(count + 1)
        return program.outputs(*inputs)

    assert_agree(program, mg.jit(step)(*program.inputs), [program.values[i] for i in program.ends])


@settings(max_examples=6)
@given(generators, st.integers(1, 4))
def test_compiled_second_derivatives_equal_eager(rng, steps):
    program = awkward_program(rng, steps)
    second = mg.grad(lambda *inputs: sum((x * x).sum() for x in gradients_of(program)(*inputs)))
    assert_agree(program, mg.jit(second)(*program.inputs), second(*program.inputs))


def assert_compiles_with_updates(program):
    """Each input is state, and takes a new value made from any value or gradient of its shape, in any order."""
    rng, pool = program.rng, [*program.values, *program.inputs]
    moves = [
        (i, rng.choice([j for j, y in enumerate(pool) if y.shape == x.shape]), rng.randrange(4))
        for i, x in rng.sample(list(enumerate(program.inputs)), rng.randint(1, len(program.inputs)))
    ]

    def train(compile):
        state = [mg.Tensor(x) for x in program.inputs]

        def step(rate):
            values = [*program.run(*state), *gradients_of(program)(*state)]
            for i, j, way in moves:
                x, y = state[i], values[j]
                x.assign([y, x - rate * mg.tanh(y), mg.flip(x) * rate, x.T.reshape(x.shape) + rate * y][way])
            return values[-1].sum()

        fast = mg.jit(step) if compile else step
        first, between = fast(np.float64(0.25)), state[0] + 0
        rest = mg.scan(fast, np.array([0.5, 0.125])) if compile else mg.stack([step(0.5), step(0.125)])
        return first, between, rest, state

    assert_agree(program, train(compile=True), train(compile=False), 1e-4)  # each step magnifies the last's rounding


@settings(max_examples=25)
@given(generators, st.integers(1, 8))
def test_compiled_updates_in_place_equal_eager(rng, steps):
    assert_compiles_with_updates(awkward_program(rng, steps, dtypes=("float64",)))
