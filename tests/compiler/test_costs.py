"""No threshold may change a result. With tiny ones, small random programs meet the rules meant for large ones."""

import contextlib
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad.compiler import costs
from minigrad.compiler.codegen import bfloat16, native
from minigrad.compiler.runtime import executable, threads

from ..engine.checks import quiet
from ..engine.expressions import OPS
from ..engine.test_random_graphs import (
    assert_agree,
    assert_compiles_with_gradients,
    assert_compiles_with_updates,
    awkward_program,
    generators,
)

pytestmark = quiet
TINY = {
    "LARGE_ARRAY_BYTES": 16,
    "LARGE_WEIGHT_BYTES": 256,
    "BORROWED_BYTES": 64,
    "STREAMED_BYTES": 128,
    "SHARED_BYTES": 32,
    "PACK_REUSE": 2,
    "FOLD_CYCLES": 0,
    "HOISTED_BYTES": 0,
    "STEP_ROWS": 1,
    "LONG_SUM": 8,
    "SHORTEST_PART": 2,
    "LONGEST_PART": 64,
    "SHORTEST_ROW": 2,
    "SPARSE": 1,
    "FEWEST_ROWS": 1,
    "PARALLEL_CYCLES": 4,
    "DISPATCH_CYCLES": 0,
    "TASK_CYCLES": 30,
    "CUTOFFS": (0,),
    "WINOGRAD_SUBTOTALS": 0,
    "WINOGRAD_BLOCK": 2,
}
WINOGRAD = {"WINOGRAD_CHANNELS": 1, "WINOGRAD_GAIN": 0}
BFLOAT16 = {"BFLOAT16_REUSE": 2, "BFLOAT16_TERMS": 2, "BFLOAT16_ODD": 3, "MINOR_FRACTION": 0}
needs_bfloat16 = pytest.mark.skipif("+avx512bf16" not in native.host().features, reason="no bfloat16 products")


def assert_loops(program):
    """The program is a loop's body. One input is a carry, one comes in rows, and the rest stay the same."""
    rng, count = program.rng, len(program.inputs)
    carried, by_row, reverse = rng.randrange(count), rng.randrange(count), rng.random() < 0.5

    def total(*inputs):
        def step(carry, row):
            given = [carry if i == carried else row if i == by_row else x for i, x in enumerate(inputs)]
            alike = [x for x in program.run(*given) if x.shape == carry.shape]
            return carry + 1e-7 * mg.tanh(alike[-1]), program.total(*given)

        last, totals = mg.loop(step, inputs[carried], mg.stack([inputs[by_row]] * 3), reverse=reverse)
        return last.sum() + (totals * [1, 2, 3]).sum()

    both = mg.value_and_grad(total, tuple(range(count)))
    assert_agree(program, mg.jit(both)(*program.inputs), both(*program.inputs), 1e-8)


def assert_loops_over_a_product(program):
    """Each step of a loop reads a row of a product, which is made from the program's last value."""

    def states(*inputs):
        x = program.run(*inputs)[-1].astype("float64")
        x = x.reshape(-1, *x.shape[1:] or [1]) if x.size else mg.ones((2, 2))
        weight = mg.sin(mg.arange(3.0 * x.shape[-1])).reshape(-1, 3)
        rows = (mg.stack([x, x * x, -x]) @ weight + weight.sum(0)) * 0.5
        return mg.loop(lambda h, row: (mg.tanh(h + row), h * row), mg.zeros(rows.shape[1:]), rows)

    assert_agree(program, mg.jit(states)(*program.inputs), states(*map(mg.Tensor, program.inputs)), 1e-8)


def assert_follows_assignments(program):
    """One input is the argument. The rest are state, whose work is folded, and each is assigned in turn."""
    state = [mg.Tensor(x, requires_grad=True) for x in program.inputs]

    def gradients(first):
        return mg.value_and_grad(program.total, tuple(range(len(state))))(first, *state[1:])

    compiled = mg.jit(gradients)
    with pytest.MonkeyPatch.context() as patch, mg.no_grad():
        patch.setattr(costs, "FOLD_CYCLES", 0)
        for x in state:
            for _ in range(2):
                assert_agree(program, compiled(program.inputs[0]), gradients(program.inputs[0]), 1e-8)
            x.assign(x * 0.5)


CHECKS = [assert_compiles_with_gradients, assert_compiles_with_updates, assert_follows_assignments]
CHECKS += [assert_loops, assert_loops_over_a_product]


@contextlib.contextmanager
def tiny_thresholds(rng, **forced):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINIGRAD_CACHE", "off")
        patch.setattr(threads, "thread_count", lambda: 2)
        for name, value in [*rng.sample(sorted(TINY.items()), len(TINY) - 3), *forced.items()]:
            patch.setattr(costs, name, value)
        try:
            yield
        finally:
            executable.compile_graph.cache_clear()


@pytest.mark.parametrize("check", CHECKS)
@settings(max_examples=15)
@given(rng=generators, steps=st.integers(2, 8))
def test_random_programs_equal_eager_under_tiny_thresholds(check, rng, steps):
    with tiny_thresholds(rng):
        check(awkward_program(rng, steps, dtypes=("float64",)))


@pytest.mark.parametrize("check", CHECKS)
@settings(max_examples=6)
@given(rng=generators, steps=st.integers(2, 5))
def test_random_programs_equal_eager_with_winograd(check, rng, steps):
    special = check is assert_compiles_with_gradients
    with tiny_thresholds(rng, **WINOGRAD, WINOGRAD_SIDES=rng.choice([(4, 6), (6,)])):
        check(awkward_program(rng, steps, dtypes=("float64",), special=special, only=OPS + ["convolve"] * len(OPS)))


@needs_bfloat16
@pytest.mark.parametrize("forced", [{}, WINOGRAD], ids=["direct", "winograd"])
def test_random_programs_are_close_to_eager_in_bfloat16(monkeypatch, forced):
    """The programs have no kinks, since rounding could move a value across one."""
    ops = [x for x in OPS if x not in ("make_kink", "make_choice", "make_extreme")]
    ops += ["make_matmul", "make_linear", "make_einsum", "convolve"] * 4 + (["convolve"] * 20 if forced else [])
    rounding, multiply_add = set(), bfloat16.multiply_add
    monkeypatch.setattr(bfloat16, "multiply_add", lambda *args: rounding.add(seed) or multiply_add(*args))
    for seed in range(12):
        rng = random.Random(seed)
        with tiny_thresholds(rng, **BFLOAT16, **forced), mg.matmul_precision("bfloat16"):
            program = awkward_program(rng, 4, sizes=(2, 10, 17, 18, 34), dtypes=("float32",), limit=9000, only=ops)
            assert_compiles_with_gradients(program, precision=0.03)
    assert len(rounding) >= 4
