"""Loops as machine code."""

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg

from ..engine.checks import assert_compiles, assert_same, normal, with_gradients
from .test_regions import one_after_another  # noqa: F401


def recurrence(w, h, xs):
    return mg.loop(lambda h, x: (mg.tanh(h @ w + x),) * 2, h, xs)[1]


def runge_kutta(w, h, xs):
    def step(carry, x):
        h, time = carry
        first = mg.tanh(h @ w) * time
        second = mg.tanh((h + 0.05 * first) @ w.T + x)
        return (h + 0.1 * (first + second), time + 0.1), None

    return mg.loop(step, (h, 0.0), xs)[0][0]


def swapping(w, h, xs):
    """Each carry is read after the other has its next value."""
    (a, b), ys = mg.loop(lambda pair, x: ((pair[1], pair[0][::-1] @ w / 4 + x), pair[0]), (h, h * 2), xs, reverse=True)
    return a * b + ys


def nested(w, h, xs):
    def outer(h, x):
        h, ys = mg.loop(lambda h, row: (mg.tanh(h @ w + row), h.sum(0)), h, x[:3])
        return h, ys

    return mg.loop(outer, h, xs)[1]


def looking_up(w, h, xs):
    tokens = np.arange(len(xs) * len(h)).reshape(len(xs), -1) ** 2 % len(w)
    return mg.loop(lambda h, row: (mg.sigmoid(h + w[row[0]] * row[1]), None), h, (tokens, xs))[0]


def calling_out(w, h, xs):
    return mg.loop(lambda h, x: (mg.tanh(mg.sort(h @ w + x).cumsum(0) / 9), h), h, xs)[1]


def running_sums(w, h, xs):
    """The first sum can leave the loop. The second cannot, as its steps are outputs."""
    sums, ys = mg.loop(lambda sums, x: ((sums[0] + x.T @ h, sums[1] + x.T @ x), sums[1]), (w, w), xs)
    return sums[0] + ys


CASES = [recurrence, runge_kutta, swapping, nested, looking_up, calling_out, running_sums]


def inputs(steps, rows, width):
    return normal(width, width) / width**0.5, normal(rows, width, seed=1), normal(steps, rows, width)


@pytest.mark.parametrize("sizes", [(1, 3, 2), (7, 37, 21)])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_equal_eager(case, sizes):
    assert_compiles(with_gradients(case), *inputs(*sizes), roundings=1000)


def test_sums_over_many_steps_are_taken_in_parts():
    assert_compiles(with_gradients(lambda w, h, xs, b: recurrence(w, h, xs + b)), *inputs(70, 18, 5), normal(5))


def test_a_loop_runs_on_every_target(target):
    assert_compiles(with_gradients(recurrence), *inputs(5, 40, 19), roundings=1000)


@pytest.mark.parametrize("case", [recurrence, swapping, runge_kutta])
def test_neither_the_order_of_tasks_nor_the_number_of_cores_changes_a_bit(one_after_another, case):  # noqa: F811
    runs = []
    for cores, order in (1, list), (2, reversed), (3, list):
        one_after_another(cores, order)
        runs.append(mg.jit(with_gradients(case))(*inputs(9, 50, 48)))
    assert_same(runs[1], runs[0], roundings=0)
    assert_same(runs[2], runs[0], roundings=0)


def test_a_bad_index_stops_the_loop_and_changes_nothing():
    table, count = mg.Tensor(normal(4)), mg.zeros(())
    step = mg.jit(lambda rows: (count.assign(count + 1), mg.loop(lambda sum, i: (sum + table[i], None), 0.0, rows)[0]))
    step(np.array([0, 1, 2]))
    with pytest.raises(IndexError, match="index 7"):
        step(np.array([0, 7, 2]))
    assert count.item() == 1


def test_an_lstm_keeps_one_product_in_each_loop_and_its_cores_meet_once(one_after_another):  # noqa: F811
    one_after_another(2, list)
    lstm = gn.LSTM(5, 32)
    listings = [
        mg.stages(lambda x: lstm(x)[0][-1].sum().backward(), normal(steps, 32, 5, dtype=np.float32))
        for steps in (20, 60)
    ]
    inside = [line for line in listings[0].simplified.splitlines() if line.startswith(" ")]
    assert (sum("einsum" in line for line in inside), sum("sigmoid" in line for line in inside)) == (2, 3)
    assert listings[0].kernels.count("their own rows") == 2
    assert len(listings[1].llvm) < 1.5 * len(listings[0].llvm)


@pytest.mark.parametrize("kind", [gn.LSTM, gn.GRU])
def test_a_large_input_product_is_formed_a_step_at_a_time(kind):
    layer, x = kind(5, 21, batch_first=True, bidirectional=True, dtype=np.float64), normal(70, 130, 5)
    whole = f"float64[130, 70, {layer.weight_ih_l0.shape[0]}]"

    def states(x):
        with mg.no_grad():
            return layer(x)[0]

    stages = mg.stages(states, x)
    assert whole in stages.traced and whole not in stages.simplified
    assert_compiles(states, x, roundings=1000)
    assert_compiles(mg.grad(lambda x: layer(x)[0].sum()), x, roundings=1000)
