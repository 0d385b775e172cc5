"""`predict` skips what Python it can, and still sees every change and keeps every side effect."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg
from minigrad.compiler import costs
from minigrad.purity import Reach

from . import test_skipping_python as scripts

pytest.importorskip("llvmlite")
X = np.random.default_rng(0).normal(size=(11, 6)).astype(np.float32)


@pytest.fixture(autouse=True)
def compiled_at_the_second_batch(monkeypatch):
    monkeypatch.setattr(costs, "PAID_FRACTION", 0)
    monkeypatch.setattr(costs, "OUTLINE_US", -np.inf)


def network():
    return gn.Sequential(gn.Linear(6, 8), gn.BatchNorm1d(8), gn.ReLU(), gn.Dropout(), gn.LayerNorm(8), gn.Linear(8, 3))


class Own(gn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return 2 * self.inner(x)


def plain(model, x=X):
    with mg.eagerly(), mg.no_grad():
        return model.eval()(mg.Tensor(x)).numpy()


def compiled(model, x=X, **options):
    """The outputs, from machine code."""
    for _ in range(3):
        outputs = gn.predict(model, x, **options)
    assert model._predictor.traces._traces
    return outputs


def with_runs(function, predict):
    """What `predict()` gives, and how often the function ran in it."""
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and frame.f_code is function.__code__ and calls.append(1))
    try:
        return predict(), len(calls)
    finally:
        sys.setprofile(None)


def test_the_python_is_skipped_and_the_mode_kept():
    model = network()
    first = compiled(model)
    second, calls = with_runs(gn.Linear.forward, lambda: gn.predict(model, 2 * X))
    assert not calls
    assert model.training
    assert second.flags.writeable
    np.testing.assert_allclose(first, plain(model), atol=1e-5)
    np.testing.assert_allclose(second, plain(model, 2 * X), atol=1e-5)


def in_a_thread(model, _):
    thread = threading.Thread(target=setattr, args=(model[4], "eps", 3.0))
    thread.start()
    thread.join()


CHANGES = {
    "weight": lambda m, _: setattr(m[0].weight, "data", m[0].weight.data * -2),
    "parameter": lambda m, _: setattr(m[5], "bias", gn.Parameter(np.ones(3, np.float32))),
    "statistics": lambda m, _: m.train()(X + 5),
    "fit": lambda m, _: gn.fit(m, X, X[:, :3], epochs=3, progress=False),
    "hook": lambda m, _: m[2].register_forward_hook(lambda module, inputs, output: -output),
    "replaced": lambda m, _: m.__setitem__(2, gn.Tanh()),
    "appended": lambda m, _: m.append(gn.Tanh()),
    "eps": lambda m, _: setattr(m[4], "eps", 3.0),
    "own forward": lambda m, _: setattr(m[2], "forward", mg.tanh),
    "class": lambda m, _: setattr(m[2], "__class__", gn.SiLU),
    "forward": lambda _, patch: patch.setattr(gn.ReLU, "forward", lambda self, x: x),
    "call": lambda _, patch: patch.setattr(gn.ReLU, "__call__", lambda self, x: x, raising=False),
    "base class": lambda _, patch: patch.setattr(gn.Module, "__call__", lambda self, x: self.forward(x) + 1),
    "function": lambda _, patch: patch.setattr(mg, "relu", mg.tanh),
    "operator": lambda _, patch: patch.setattr(mg.Tensor, "__sub__", mg.add),
    "thread": in_a_thread,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_every_change_is_seen(change, is_wrapped, monkeypatch):
    model = Own(inner := network()) if is_wrapped else (inner := network())
    before = compiled(model)
    CHANGES[change](inner, monkeypatch)
    after = gn.predict(model, X)
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(after, plain(model), atol=1e-5)


def test_a_patched_method_runs_once_for_each_call(monkeypatch):
    calls, model = [], network()
    monkeypatch.setattr(gn.ReLU, "forward", lambda self, x: (calls.append(1), x)[1])
    for _ in range(3):
        gn.predict(model, X)
    assert len(calls) == 3


@pytest.mark.parametrize("rows", [32, 33, 34, 47])
def test_a_last_batch_is_padded_unless_it_is_very_short(rows):
    model, x = network(), np.random.default_rng(1).normal(size=(rows, 6))
    compiled(model, x[:32], batch_size=16)
    outputs, calls = with_runs(gn.BatchNorm1d.forward, lambda: gn.predict(model, x, batch_size=16))
    assert calls == (rows == 33)
    np.testing.assert_allclose(outputs, plain(model, x), atol=1e-5)


def with_forward(layer, forward):
    layer.forward = forward
    return layer


@pytest.mark.parametrize(
    "layer",
    [
        gn.Softmax(0),
        gn.LogSoftmax(-2),
        gn.BatchNorm1d(6, track_running_stats=False),
        with_forward(gn.ReLU(), partial(mg.softmax, axis=0)),
        with_forward(gn.Identity(), gn.Softmax(0).forward),
        gn.Sequential(partial(mg.softmax, axis=0)),
        gn.Sequential(lambda x: x / len(x)),
    ],
)
def test_rows_that_mix_are_not_padded(layer):
    expected = np.concatenate([plain(layer, X[at : at + 4]) for at in (0, 4, 8)])
    np.testing.assert_allclose(compiled(layer, batch_size=4), expected, atol=1e-5)


def test_a_bad_token_is_explained():
    model = gn.Embedding(5, 3)
    for rows, batch_size in (1, None), (4, 2), (5, 2):
        compiled(model, np.ones((rows, 2), int), batch_size=batch_size)
        with pytest.raises(IndexError, match="tokens from 0 to 4"):
            gn.predict(model, np.array([[1, 2]] * (rows - 1) + [[1, 7]]), batch_size)


@pytest.mark.parametrize("make", [network, lambda: Own(network())])
def test_the_model_is_freed(make):
    gc.disable()
    try:
        compiled(model := make())
        references = [weakref.ref(x) for x in model.modules()]
        del model
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()


def test_numpy_raises_its_errors_when_asked():
    model = gn.Linear(6, 3)
    model.weight.data = np.full((3, 6), 1e30, np.float32)
    compiled(model)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        gn.predict(model, X * 1e30)


def test_numpy_raises_its_errors_when_the_model_asks():
    class Careful(gn.Module):
        def forward(self, x):
            with np.errstate(over="raise"):
                return x * 1e30

    model, x = Careful(), np.ones((4096, 64), np.float32)
    for _ in range(12):
        gn.predict(model, x)
    with pytest.raises(FloatingPointError):
        gn.predict(model, x * 1e30)


def test_each_precision_has_its_own_code():
    model, x = gn.Linear(512, 512), np.random.default_rng(0).normal(size=(256, 512)).astype(np.float32)
    rounded, exact = compiled(model, x, precision="bfloat16"), compiled(model, x)
    assert len(model._predictor.traces._traces) == 2
    np.testing.assert_allclose(exact, plain(model, x), atol=1e-5)
    np.testing.assert_allclose(rounded, exact, atol=0.02)
    np.testing.assert_array_equal(gn.predict(model, x, precision="bfloat16"), rounded)
    with pytest.raises(ValueError, match="precision must be"):
        gn.predict(model, x, precision="half")


def test_threads_get_their_own_answers():
    model, inputs = network(), [X[: 2 + i % 3] * i for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: gn.predict(model, x), inputs))
    assert model.training
    np.testing.assert_allclose(np.concatenate(outputs), plain(model, np.concatenate(inputs)), atol=1e-5)


def test_weights_are_followed_through_a_plain_loop_and_a_compiled_step():
    model = gn.Sequential(gn.Linear(6, 64), gn.Tanh(), gn.Linear(64, 6))
    optimizer = gn.SGD(model.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        mg.mean_square(model(x), x).backward()
        optimizer.step()

    for run in [step] * 12 + [mg.jit(step)] * 4:
        run(X)
        np.testing.assert_allclose(gn.predict(model, X), plain(model), atol=1e-5)


def test_a_users_python_runs_once_a_call_and_that_of_built_in_layers_not_at_all():
    model, x = Own(network()), X[:10]
    compiled(model, x, batch_size=2)
    for function, expected in (Own.forward, 1), (gn.Linear.forward, 0):
        outputs, calls = with_runs(function, lambda: gn.predict(model, 3 * x, batch_size=2))
        assert calls == expected
        np.testing.assert_allclose(outputs, plain(model, 3 * x), atol=1e-5)


def test_several_inputs_and_outputs_are_compiled():
    class Two(gn.Module):
        def __init__(self):
            self.table, self.gru = gn.Embedding(9, 6), gn.GRU(6, 2, 2, batch_first=True)

        def forward(self, x, tokens):
            outputs, state = self.gru(self.table(tokens) + x[:, None])
            return {"outputs": outputs, "both": (state, x.sum(1))}

    model, tokens = Two(), np.arange(33).reshape(11, 3) % 9
    for x, batch_size in (X, None), (X, 2), (np.asfortranarray(X), 4):
        outputs = compiled(model, {"tokens": tokens, "x": x}, batch_size=batch_size)
        assert not with_runs(gn.GRU.forward, partial(gn.predict, model, {"tokens": tokens, "x": x}, batch_size))[1]
        for found, expected in zip(mg.leaves_of(outputs), mg.leaves_of(model(mg.Tensor(x), tokens)), strict=True):
            assert found.flags.writeable and found.shape == expected.shape
            np.testing.assert_allclose(found, expected.numpy(), atol=1e-5)


def test_a_loader_may_change_the_model_between_batches():
    model = Own(network())

    def batches():
        for index in range(6):
            model.inner[4].eps = 3.0 if index > 3 else 1e-5
            yield X

    outputs = gn.predict(model, batches()).reshape(6, len(X), 3)
    np.testing.assert_allclose(outputs[4:], [plain(model)] * 2, atol=1e-5)
    model.inner[4].eps = 1e-5
    np.testing.assert_allclose(outputs[:4], [plain(model)] * 4, atol=1e-5)


def test_a_model_that_reads_values_or_draws_runs_its_python():
    class Drawing(gn.Dropout):
        def forward(self, x):
            return x + mg.random.normal(size=x.shape)

    for model in gn.Sequential(lambda x: x * (2 if x[0, 0] > 0 else 3)), Drawing():
        mg.seed(0)
        outputs = gn.predict(model, X, batch_size=1)
        mg.seed(0)
        np.testing.assert_allclose(outputs, [plain(model, x[None])[0] for x in X], atol=1e-6)


def test_a_backward_in_the_model_runs_once_for_each_batch():
    class Saliency(Own):
        def forward(self, x):
            with mg.enable_grad():
                self.inner(x).sum().backward()
            return x

    model = Saliency(gn.Linear(6, 3))
    for calls in range(1, 4):
        gn.predict(model, X, batch_size=2)
        np.testing.assert_array_equal(model.inner.bias.grad.numpy(), [calls * len(X)] * 3)


def test_an_output_that_is_no_tensor_is_refused_at_every_call():
    model = gn.Sequential(lambda x: (2 * x, None))
    for _ in range(4):
        with pytest.raises(TypeError, match="must return tensors"):
            gn.predict(model, X)


@pytest.mark.parametrize("make", [network, lambda: Own(network())])
def test_one_trace_serves_a_new_thread_for_each_call(make):
    model, traces = make(), set()
    for scale in range(5):
        with ThreadPoolExecutor(1) as pool:
            outputs = pool.submit(gn.predict, model, scale * X).result()
        traces |= {*model._predictor.traces._traces.values()}
        np.testing.assert_allclose(outputs, plain(model, scale * X), atol=1e-5)
    assert len(traces) == 1


def predictions(setup, step, is_plain, change="", effect="0"):
    """The outputs of calls of four batches each, the side effects, and the traces that are left."""
    with pytest.MonkeyPatch.context() as patch, mg.eagerly() if is_plain else nullcontext():
        script = scripts.load(setup, step, patch)
        model, outputs = scripts.network(script["layer"]), []
        for code in "", change, "", "":
            outputs.append(gn.predict(model, scripts.X, batch_size=8))
            exec(code, script)
        return outputs, (script["log"], script["rng"].random(), eval(effect, script)), model._predictor.traces._traces


def assert_as_plain_python(setup, step, capsys, **options):
    expected, plain_effects, _ = predictions(setup, step, True, **options)
    printed = capsys.readouterr().out
    outputs, effects, traces = predictions(setup, step, False, **options)
    assert (effects, capsys.readouterr().out) == (plain_effects, printed)
    np.testing.assert_allclose(outputs, expected, rtol=1e-9, atol=1e-12)
    return outputs, traces


@pytest.mark.parametrize("case", scripts.CHANGES)
@pytest.mark.parametrize("has_guards", [True, False])
def test_a_change_to_what_a_users_layer_reads_is_seen(case, has_guards, capsys, monkeypatch):
    """The outline alone must see it, unless it is a change to a built-in layer."""
    setup, step, change = scripts.CHANGES[case]
    if not has_guards and "gn.ReLU" not in setup:
        monkeypatch.setattr(Reach, "holds", lambda _: True)
        monkeypatch.setattr(Reach, "changes", lambda _: [])
    outputs, _ = assert_as_plain_python(setup, step, capsys, change=change)
    assert not np.allclose(outputs[1], outputs[3])


@pytest.mark.parametrize("case", scripts.EFFECTS)
def test_side_effects_happen_once_for_each_batch(case, capsys):
    setup, step, effect = scripts.EFFECTS[case]
    assert_as_plain_python(setup, step, capsys, effect=effect)


@pytest.mark.parametrize("case", scripts.HARMLESS)
def test_a_harmless_layer_is_compiled(case, capsys):
    assert assert_as_plain_python(*scripts.HARMLESS[case], capsys)[1]


def test_little_work_is_not_compiled_and_an_outline_must_repay_itself(monkeypatch):
    monkeypatch.undo()
    for model, is_traced in (network(), True), (Own(network()), False):
        first = gn.predict(model, X)
        np.testing.assert_array_equal(gn.predict(model, X), plain(model))
        assert not model._predictor.traces._traces
        for _ in range(600):
            last = gn.predict(model, X)
        assert bool(model._predictor.traces._traces) == is_traced
        np.testing.assert_allclose(last, first, atol=1e-5)


def test_old_traces_go_once_they_hold_much_memory(monkeypatch):
    monkeypatch.setattr(costs, "KEPT_ARENA_BYTES", 0)
    model = gn.Linear(6, 3)
    for rows in 1, 2, 3:
        compiled(model, X[:rows])
    assert [key[0][1] for key in model._predictor.traces._traces] == [(2, 6), (3, 6)]
