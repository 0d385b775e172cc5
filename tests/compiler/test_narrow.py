"""Computing only the used part of an array, against NumPy's whole arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad.compiler import costs
from minigrad.compiler.runtime import executable

from ..engine.checks import quiet
from ..engine.test_random_graphs import assert_agree, awkward_program, generators

pytestmark = quiet


@pytest.fixture(scope="module", autouse=True)
def forced():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINIGRAD_CACHE", "off")
        patch.setattr(costs, "NARROW_FRACTION", 1)
        executable.compile_graph.cache_clear()
        yield
    executable.compile_graph.cache_clear()


@settings(max_examples=60)
@given(generators, st.integers(1, 10))
def test_parts_of_random_graphs_equal_numpy(rng, steps):
    program = awkward_program(rng, steps)

    def span(size):
        start, stop = sorted(rng.randint(0, size) for _ in range(2))
        options = [slice(None), slice(start, stop + 1, rng.choice([1, 2])), slice(stop, start, rng.choice([-1, -2]))]
        return rng.choice(options + [start] * (start < size))

    chosen = [*program.ends, rng.randrange(len(program.values))]
    parts = [(i, tuple(map(span, program.values[i].shape))) for i in chosen]

    def only_parts(*inputs):
        values = program.run(*inputs)
        return [values[i][index] for i, index in parts]

    wanted = [np.asarray(program.values[i][index]) for i, index in parts]
    assert_agree(program, mg.jit(only_parts)(*program.inputs), wanted)


def test_attention_read_at_one_position_has_one_query_and_all_the_keys():
    def last_position(x, w):
        heads = (x @ w).reshape(3, 7, 2, 4).swapaxes(1, 2)
        attended = mg.softmax(heads @ heads.swapaxes(2, 3)) @ heads
        return mg.tanh(attended.swapaxes(1, 2).reshape(3, 7, 8) @ w.T)[:, -1]

    x, w = (np.random.default_rng(0).normal(size=shape) for shape in [(3, 7, 5), (5, 8)])
    lines = mg.stages(last_position, x, w).simplified.splitlines()
    shapes = [line.partition("float64")[2] for line in lines if "einsum" in line]
    assert shapes == ["[3, 7, 8]", "[3, 2, 7]", "[3, 2, 4]", "[3, 5]"]
    np.testing.assert_allclose(mg.jit(last_position)(x, w).numpy(), last_position(mg.Tensor(x), mg.Tensor(w)).numpy())


def test_an_index_in_the_unused_part_is_still_checked():
    first = mg.jit(lambda table, index: mg.tanh(table[index])[0])
    first(np.ones(3), np.array([0, 1, 2]))
    with pytest.raises(IndexError):
        first(np.ones(3), np.array([0, 1, 3]))
