"""`loop` against Python loops and finite differences."""

import copy

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg

from ..checks import assert_compiles, assert_same, leaf, normal, quiet, with_gradients
from .oracles import W, by_hand, each


def recurrent(loop, reverse=False):
    def function(w, h, xs):
        last, ys = loop(lambda h, x: (mg.tanh(h @ w.T + x), (h * x).sum()), h, xs, reverse=reverse)
        return mg.concatenate([last, ys])

    return function


@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_equals_the_python_loop_to_the_third_derivative(reverse):
    args = W, normal(3), normal(5, 3)
    ours = with_gradients(recurrent(mg.loop, reverse))
    assert_same(ours(*map(mg.Tensor, args)), with_gradients(recurrent(by_hand, reverse))(*map(mg.Tensor, args)))
    assert mg.gradcheck(recurrent(mg.loop, reverse), *args, order=3)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_compiles_forward_and_backward(reverse):
    assert_compiles(with_gradients(recurrent(mg.loop, reverse)), W, normal(3), normal(5, 3))


def test_backward_reaches_what_the_function_closes_over():
    ours, theirs = leaf(W), leaf(W)
    for w, loop in (ours, mg.loop), (theirs, by_hand):
        recurrent(loop)(w * 2, mg.Tensor(normal(3)), normal(5, 3)).sum().backward()
    assert_same(ours.grad, theirs.grad)


def test_the_graph_does_not_grow_with_the_length():
    def ops(length):
        return mg.record(with_gradients(recurrent(mg.loop)), W, normal(3), normal(length, 3)).graph.ops

    assert len(ops(4)) == len(ops(400)) and [op.name for op in ops(4)].count("loop") == 3


def test_carries_rows_and_outputs_may_be_trees():
    def step(carry, row):
        total = carry["total"] + row[0] * row[1]["scale"]
        return {"count": carry["count"] + 1, "total": total, "nothing": None}, (total, {"at": carry["count"]}, None)

    first = {"total": 0.0, "nothing": None, "count": 0}
    xs = leaf([[1, 2], [3, 4]], np.float32)
    last, (totals, places, nothing) = mg.loop(step, first, (xs, {"scale": np.float32([1, 10])}))
    assert_same((last["total"], totals), (np.float32([31, 42]), np.float32([[1, 2], [31, 42]])))
    assert (last["count"].item(), places["at"].tolist(), nothing, last["nothing"]) == (2, [0, 1], None, None)
    assert not places["at"].requires_grad
    assert mg.gradients(totals.sum(), xs).tolist() == [[2, 2], [10, 10]]


@pytest.fixture(params=["traced", "in Python"])
def loop(request):
    def in_python(*args):
        with mg.detect_anomaly():
            return mg.loop(*args)

    return mg.loop if request.param == "traced" else in_python


def test_a_list_of_numbers_is_several_carries_if_a_list_is_returned(loop):
    xs = leaf([1, 2, 4], np.float32)

    def step(carry, x):
        count, total = carry
        return [count + 1, total + x * xs[carry[0]]], count

    last, counts = loop(step, [0, 0.0], xs)
    assert type(last) is list
    assert_same((last, counts), ([np.array(3), np.float32(21)], np.arange(3)))
    assert mg.gradients(last[1], xs).tolist() == [2, 4, 8]
    assert_same(loop(lambda c, x: ([c[0] + 1, c[1] + x], None), [0, 0.0], np.zeros(0))[0], [0, 0.0])
    assert_compiles(lambda xs: mg.loop(lambda c, x: ([c[0] + 1, c[1] + x], c[0]), [0, 0.0], xs), normal(4, 2))


def test_a_list_of_numbers_may_also_be_a_vector_or_hold_one(loop):
    def step(c, x):
        return {"vector": 2 * c["vector"] + x, "pair": [c["pair"][0] * 2, c["pair"][1] + 1], "rows": [*c["rows"]]}, None

    last, _ = loop(step, {"vector": [0, 0.5], "pair": [[1, 2], 0], "rows": [[1, 2], [3, 4]]}, np.ones(2))
    assert_same(
        last, {"vector": np.array([3.0, 5]), "pair": [np.array([4, 8]), 2], "rows": [*np.array([[1, 2], [3, 4]])]}
    )
    assert loop(lambda h, x: (mg.stack([h[1], h[0] + h[1]]), None), [0, 1], np.ones(5))[0].tolist() == [5, 8]


REAL = np.arange(4)[:, None] < np.array([4, 2, 1])  # by step and row


PADDED = np.where(REAL[..., None], np.abs(normal(4, 3, 3)), np.nan)


def tanh_step(w):
    return lambda h, x: (mg.tanh(h @ w + x),) * 2


def masked_outputs(loop, w, h, xs):
    return mg.where(REAL[..., None], loop(tanh_step(w), h, xs)[1], 0)


def masked_far_from_the_loop(loop, w, h, xs):
    return mg.where(REAL, mg.softmax(loop(tanh_step(mg.sin(w)), mg.sin(h), mg.sqrt(xs) @ w)[1] @ w)[..., 0], 0)


def masked_last_carry(loop, w, h, xs):
    return mg.where(REAL[-1, :, None], loop(tanh_step(w), h, xs)[0], 0)


def masked_in_reverse(loop, w, h, xs):
    return mg.where(REAL[::-1, :, None], loop(tanh_step(w), h, xs[::-1], reverse=True)[1], 0)


def masked_after_two_loops(loop, w, h, xs):
    return masked_outputs(loop, w, h, loop(tanh_step(w.T), h, xs)[1])


def masked_after_nested_loops(loop, w, h, xs):
    return mg.where(REAL[..., None], loop(lambda h, x: (loop(tanh_step(w), h, mg.stack([x, x]))[0],) * 2, h, xs)[1], 0)


def masked_inside_but_carried_on(loop, w, h, xs):
    def step(h, x):
        h = mg.tanh(h @ w + x)
        return h, mg.where(x == x, h, 0)

    return loop(step, h, mg.sqrt(xs))[1]


@quiet
@pytest.mark.parametrize(
    "program",
    [
        *(masked_outputs, masked_far_from_the_loop, masked_last_carry, masked_in_reverse),
        *(masked_after_two_loops, masked_after_nested_loops, masked_inside_but_carried_on),
    ],
)
def test_steps_that_where_leaves_out_may_be_nan(program):
    args, ours = (W, normal(3, 3, seed=1)), with_gradients(lambda *args: program(mg.loop, *args))
    # What the padding holds cannot matter, so the Python loop on finite padding gives the right answer.
    finite = np.nan_to_num(PADDED, nan=1.0)
    if program is masked_inside_but_carried_on:
        expected = with_gradients(lambda w, h, xs: masked_outputs(by_hand, w, h, mg.sqrt(xs)))
    else:
        expected = with_gradients(lambda *args: program(by_hand, *args))
    expected = expected(*map(mg.Tensor, (*args, finite)))
    assert_same(ours(*map(mg.Tensor, (*args, PADDED))), expected)
    assert_same(mg.jit(ours)(*args, PADDED), expected)
    assert mg.gradcheck(lambda *args: program(mg.loop, *args), *args, finite, order=2)


@quiet
def test_masked_nan_steps_stay_out_of_second_derivatives_and_of_vmap():
    def slope(loop, xs):
        return mg.grad(lambda w: (masked_outputs(loop, w, mg.ones((3, 3)), xs) ** 2).sum())

    def curvature(loop, xs):
        return mg.grad(lambda w: (slope(loop, xs)(w) * W).sum())(W)

    finite, batch = np.nan_to_num(PADDED), np.stack([W, W.T])
    assert_same(mg.vmap(slope(mg.loop, PADDED))(batch), each(slope(by_hand, finite))(batch))
    assert_same(curvature(mg.loop, PADDED), curvature(by_hand, finite))


@quiet
def test_a_selected_nan_step_still_spoils_the_gradient():
    def total(w):
        return mg.where(np.arange(3) > 0, mg.loop(lambda h, x: (h * w + x,) * 2, 1.0, [np.nan, 1, 1])[1], 0).sum()

    assert np.isnan(mg.grad(total)(2.0).item())


def test_a_loop_may_have_only_a_length_even_of_zero():
    assert mg.loop(lambda x, _: (x * 2, x), 1, length=4)[1].tolist() == [1, 2, 4, 8]
    last, ys = mg.loop(lambda h, x: (h + x, h), mg.ones(2), np.zeros((0, 2)))
    assert (last.tolist(), ys.shape) == ([1, 1], (0, 2))


def test_the_first_carry_takes_the_dtype_that_the_step_gives():
    last, _ = mg.loop(lambda h, x: ((h + x).astype(np.float32), None), mg.zeros(2), np.ones((3, 2)))
    assert_same(last, np.float32([3, 3]))


def test_mistakes_with_a_loop_are_named():
    with pytest.raises(ValueError, match=r"comes out as float64 of shape \(3,\)"):
        mg.loop(lambda h, x: (mg.concatenate([h[:1], x]), None), mg.zeros(2), np.ones((3, 2)))
    with pytest.raises(TypeError, match=r"\(carry, output\)"):
        mg.loop(lambda h, x: h + x, mg.zeros(2), np.ones((3, 2)))
    with pytest.raises(ValueError, match="one number of rows"):
        mg.loop(lambda h, x: (h, None), 0, (np.ones(3), np.ones(4)))
    with pytest.raises(ValueError, match="one number of rows"):
        mg.loop(lambda h, x: (h, None), 0)


def test_detach_no_grad_assignment_and_custom_rules_hold_inside_a_loop():
    doubled_slope = mg.custom_op(np.cbrt, lambda g, out, x: 2 * g)

    def step(h, x):
        with mg.no_grad():
            scale = h * x
        mixed = mg.zeros(3)
        mixed[0] = h[1]
        mixed += doubled_slope(h) * scale + h.detach() * mg.relu(x)
        return mixed, mixed

    results = [
        with_gradients(lambda h, xs, loop=loop: loop(step, h, xs)[1])(mg.Tensor(normal(3)), mg.Tensor(normal(4, 3)))
        for loop in (mg.loop, by_hand)
    ]
    assert_same(*results)


@pytest.mark.parametrize("wrap", [lambda function: function, mg.jit])
def test_each_step_and_each_sample_draws_afresh_and_sees_earlier_assignments(wrap):
    def run(loop, vmap):
        count = mg.zeros(())

        def noisy(x):
            count.assign(count + 1)
            return x * mg.random.uniform(size=3) + count

        def total(xs):
            return loop(lambda h, x: (h + noisy(x), h), mg.zeros(3), xs)[1].sum() + vmap(noisy)(xs).sum()

        mg.seed(1)
        both = mg.value_and_grad(total)
        return (wrap(both) if loop is mg.loop else both)(normal(4, 3)), count, mg.random.uniform()

    assert_same(run(mg.loop, mg.vmap), run(by_hand, each))


def test_python_that_cannot_be_skipped_runs_at_every_step():
    def branching(h, x):
        return (h + x if x > 0 else h), h

    assert mg.loop(branching, 0.0, [1.0, -5.0, 2.0])[0].item() == 3
    assert mg.vmap(lambda x: x if x > 0 else -x)([1.0, -5.0]).tolist() == [1, 5]
    with pytest.raises(mg.TraceError, match="reads a tensor's value"):
        mg.jit(lambda xs: mg.loop(branching, 0.0, xs))(np.ones(3))


def test_python_effects_happen_at_every_step(capsys):
    def counting(h, x):
        nonlocal calls
        calls += 1
        return h + calls, None

    calls, log, generator = 0, [], np.random.default_rng(0)
    assert mg.loop(counting, 0, length=4)[0].item() == 1 + 2 + 3 + 4
    assert len(set(mg.vmap(lambda x: x + np.random.rand())(np.zeros(5)).tolist())) == 5
    mg.loop(lambda h, x: (h, print("step")), 0, length=3)
    assert capsys.readouterr().out == "step\n" * 3
    mg.loop(lambda h, x: (h, log.append(x)), 0, np.arange(3))
    assert [x.item() for x in log] == [0, 1, 2]
    _, draws = mg.loop(lambda h, x: (h, generator.random()), 0, np.ones(3))
    assert draws.tolist() == np.random.default_rng(0).random(3).tolist()


def test_a_side_effect_that_is_found_too_late_is_refused():
    total = np.zeros(1)
    with pytest.raises(mg.TraceError, match="Return what you want"):
        mg.loop(lambda h, x: (h, np.add(total, 1, total)), 0, np.ones(3))


def test_detect_anomaly_looks_inside_a_loop():
    with mg.detect_anomaly(), pytest.raises(FloatingPointError, match="log made a NaN"):
        mg.loop(lambda h, x: (mg.log(h), None), 2.0, length=4)


def test_layers_with_state_work_inside_a_loop():
    model = gn.Sequential(gn.Linear(3, 3), gn.BatchNorm1d(3), gn.Dropout(0.5))
    twin, xs = copy.deepcopy(model), normal(4, 5, 3, dtype=np.float32)
    results = []
    for layers, loop in (model, mg.loop), (twin, by_hand):
        mg.seed(0)
        ys = loop(lambda h, x, layers=layers: (h, layers(x)), mg.zeros(()), xs)[1]
        ys.sum().backward()
        results.append((ys, layers.state_dict(), layers[1].weight.grad))
    assert_same(*results)


def test_a_learning_rate_has_a_gradient_through_the_steps_that_use_it():
    def descend(rate):
        return mg.loop(lambda w, _: (w - rate * mg.grad(lambda w: (w - 3) ** 2)(w), None), 0.0, length=4)[0]

    for slope in mg.grad(descend), mg.jit(mg.grad(descend)):
        assert slope(np.array(0.1)).item() == pytest.approx(3 * 8 * 0.8**3)


@pytest.mark.parametrize("way", ["subclass", "instance", "class", "op", "property", "parameter", "tensor"])
def test_a_changed_recurrent_layer_has_its_side_effects_at_every_step(way, monkeypatch):
    calls, step, tanh, subtract = [], gn.GRU._step, mg.tanh, mg.Tensor.__sub__

    def counted(*args):
        calls.append(1)
        return step(*args)

    layer = (type("Own", (gn.GRU,), {"_step": counted}) if way == "subclass" else gn.GRU)(3, 4)
    if way == "instance":
        layer._step = lambda *args: counted(layer, *args)
    elif way == "class":
        monkeypatch.setattr(gn.GRU, "_step", counted)
    elif way == "op":
        monkeypatch.setattr(mg, "tanh", lambda x: calls.append(1) or tanh(x))
    elif way == "property":
        weight = layer.weight_hh_l0
        monkeypatch.setattr(gn.GRU, "weight_hh_l0", property(lambda _: calls.append(1) or weight), raising=False)
    elif way == "parameter":
        own = type("Own", (gn.Parameter,), {"__radd__": lambda bias, x: calls.append(1) or mg.add(x, bias.detach())})
        layer.bias_hh_l0 = own(np.zeros(12, np.float32))
    elif way == "tensor":
        monkeypatch.setattr(mg.Tensor, "__sub__", lambda *pair: calls.append(1) or subtract(*pair))
    layer(normal(5, 2, 3))
    assert len(calls) == 5


def test_a_built_in_recurrent_layer_is_not_watched(monkeypatch):
    layer = copy.deepcopy(gn.LSTM(3, 4))  # which leaves a note in its class
    monkeypatch.setattr("minigrad.transforms.skipping.PurityCheck", lambda *_, **__: pytest.fail("It was watched."))
    assert layer(normal(5, 2, 3))[0].shape == (5, 2, 4)


def test_a_function_that_is_promised_to_be_pure_may_branch_on_a_tensor():
    total, _ = mg.loop(lambda total, x: (total + x if x > 2 else total, None), mg.zeros(()), np.arange(5.0), pure=True)
    assert total.item() == 7


def test_a_function_that_is_promised_to_be_pure_is_traced_once():
    calls = []
    total, _ = mg.loop(lambda total, x: calls.append(1) or (total + x, None), mg.zeros(()), np.arange(5.0), pure=True)
    assert (total.item(), len(calls)) == (10, 1)
