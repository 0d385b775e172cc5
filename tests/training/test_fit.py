import io
import json
import re
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gophernet as gn
import minigrad as mg

X = np.random.default_rng(0).normal(size=(50, 4))
Y = X[:, :3].argmax(1)
both_paths = pytest.mark.parametrize("compile", [False, True], ids=["eager", "compiled"])


def network(*middle):
    return gn.Sequential(gn.Linear(4, 6, dtype=np.float64), *middle, gn.Tanh(), gn.Linear(6, 3, dtype=np.float64))


def flat(model):
    return np.concatenate([x.numpy().ravel() for x in model.state_dict().values()])


class Spy(gn.Linear):
    """Notes each batch, which a compiled step could not."""

    def __init__(self):
        super().__init__(1, 1)
        self.batches = []

    def forward(self, x):
        self.batches.append(x.numpy().ravel().tolist())
        return super().forward(x)


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_epoch_takes_every_row_once(shuffle):
    model, rows = Spy(), np.arange(10.0)[:, None]
    gn.fit(model, rows, rows, epochs=2, batch_size=4, shuffle=shuffle, compile=False)
    assert list(map(len, model.batches)) == [4, 4, 2] * 2
    first, second = np.concatenate(model.batches).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert (first == second == list(range(10))) != shuffle


def test_compiled_equals_eager_with_every_option():
    results = []
    for compile in False, True:
        mg.seed(3)
        model = network(gn.BatchNorm1d(6, dtype=np.float64), gn.Dropout(0.2))
        history = gn.fit(
            model,
            X,
            Y,
            optimizer=gn.SGD(model.parameters(), 0.1, 0.9),
            batch_size=7,
            schedule="one-cycle",
            validation=(X, Y),
            sample_weight=np.arange(50),
            augment=gn.RandomAffine(10, image_shape=(2, 2)),
            clip_norm=0.5,
            compile=compile,
        )
        assert history.compiled == compile
        assert model[1].num_batches_tracked.item() == 70  # the fiftieth row joins the last batch
        results.append([*flat(model), *history.loss, *history.validation_loss])
    assert_allclose(*results, rtol=0, atol=1e-9)


def test_an_epoch_of_several_chunks_takes_every_step_at_its_own_rate():
    model, steps = gn.Linear(1, 1, bias=False, dtype=np.float64), 100_000
    start, rows = model.weight.item(), np.ones((steps, 1))
    settings = {"loss": lambda outputs, _: outputs.sum(), "schedule": lambda step, *_: step, "batch_size": 1}
    gn.fit(model, rows, rows, optimizer=gn.SGD(model.parameters(), 1.0), epochs=1, **settings)
    assert_allclose(start - model.weight.item(), steps * (steps - 1) / 2, rtol=1e-12)


def test_defaults_learn_and_the_history_tells_the_truth(tmp_path):
    model = network().eval()
    history = gn.fit(model, X.tolist(), Y.tolist(), epochs=400, validation=(X[:20], Y[:20]))
    outputs = gn.predict(model, X[:20])
    assert history.validation_accuracy[-1] == (outputs.argmax(1) == Y[:20]).mean() > 0.8
    assert history.validation_loss[-1] == gn.CrossEntropyLoss()(outputs, Y[:20]).item()
    assert {len(values) for values in json.loads(json.dumps(history.to_dict())).values()} == {400}
    assert not any(module.training for module in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    history.plot(tmp_path / "curves.svg")
    assert "validation" in (tmp_path / "curves.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("loss", "y", "accuracy"),
    [
        (gn.SquaredError(), gn.one_hot([1, 1, 0, 1], off=0.1, on=0.9), [0.75]),
        (gn.BCEWithLogitsLoss(), np.array([[0, 1], [1, 1], [1, 1], [0, 0]]), [0.625]),
        (gn.CrossEntropyLoss(ignore_index=-1), np.array([1, 0, -1, -1]), [0.5]),
        (gn.MSELoss(), X[:4, :2], []),
    ],
)
def test_accuracy_is_measured_where_the_targets_are_classes(loss, y, accuracy):
    model, x = gn.Linear(1, 2), np.zeros((4, 1))
    model.bias.data = [-1, 1]
    assert gn.fit(model, x, y, loss=loss, validation=(x, y), epochs=1, compile=False).validation_accuracy == accuracy


class Offset(gn.Loss):
    def __init__(self):
        super().__init__()
        self.offset = gn.Parameter(0.0)

    def terms(self, prediction, target):
        return (prediction + self.offset - target) ** 2


@both_paths
def test_a_loss_is_trained_too_unless_the_optimizer_leaves_it_out(compile):
    model, loss, x, y = gn.Linear(1, 1, bias=False), Offset(), np.zeros((4, 1)), np.ones(4)
    gn.fit(model, x, y, loss=loss, optimizer=gn.SGD(model.parameters()), compile=compile)
    assert (loss.offset.item(), loss.offset.grad) == (0, None)
    gn.fit(model, x, y, loss=loss, epochs=10, compile=compile)
    assert_allclose(loss.offset.item(), 0.01, rtol=0.01)  # each of Adam's steps is about its rate


def test_a_part_set_to_eval_stays_so():
    model = network(gn.BatchNorm1d(6).eval())
    gn.fit(model, X, Y, epochs=2, validation=(X, Y))
    assert (model.training, model[1].training, model[1].num_batches_tracked.item()) == (True, False, 0)


@pytest.mark.parametrize(
    ("weighting", "expected"),
    [
        ({}, 0.25),
        ({"sample_weight": [1, 1, 1, 9]}, 0.75),
        ({"class_weight": "balanced"}, 0.5),
        ({"class_weight": {0: 1, 1: 2}}, 0.4),
        ({"class_weight": [1, 2], "sample_weight": [1, 1, 0, 4]}, 0.8),
    ],
)
def test_weights_count_even_in_batches_of_one(weighting, expected):
    model, x = gn.Linear(1, 2), np.zeros((4, 1))
    optimizer = gn.SGD(model.parameters(), 0.1)
    gn.fit(model, x, [0, 0, 0, 1], optimizer=optimizer, epochs=200, batch_size=1, schedule="cosine", **weighting)
    assert abs(mg.softmax(model.bias)[1].item() - expected) < 0.01


@both_paths
def test_callbacks_can_change_the_rate_freeze_and_stop(compile):
    model, seen = network(), []
    optimizer = gn.SGD(model.parameters(), 0.1)

    def steer(history):
        seen.append(model.state_dict())
        optimizer.lr = 0 if history.epochs == 1 else 0.1
        model[0].requires_grad_(history.epochs < 2)
        return history.epochs == 3

    history = gn.fit(model, X, Y, optimizer=optimizer, callbacks=[steer, lambda history: 1], compile=compile)
    assert (history.rate, history.stopped_early, history.compiled) == ([0.1, 0, 0.1], True, compile)
    assert [np.array_equal(state["0.bias"], seen[0]["0.bias"]) for state in seen] == [True, True, True]
    assert [np.array_equal(state["2.bias"], seen[0]["2.bias"]) for state in seen] == [True, True, False]


@pytest.mark.parametrize("epochs", [500, 12])
def test_early_stopping_restores_the_best_weights(epochs):
    model, validation = network(), (X, np.where(np.arange(50) % 2, Y, 0))
    optimizer = gn.SGD(model.parameters(), 0.5)
    history = gn.fit(model, X, Y, optimizer=optimizer, epochs=epochs, validation=validation, early_stopping=20)
    assert history.best_epoch == np.argmin(history.validation_loss) + 1 < history.epochs
    assert (history.epochs, history.stopped_early) == (min(history.best_epoch + 20, epochs), epochs == 500)
    assert gn.CrossEntropyLoss()(gn.predict(model, X), validation[1]).item() == min(history.validation_loss)


def test_early_stopping_on_accuracy_wants_a_real_gain():
    history, rule = gn.History(), gn.EarlyStopping(2, "validation_accuracy", min_delta=0.05)
    for accuracy in 0.5, 0.7, 0.74, 0.6:
        assert not history.stopped_early
        history.loss.append(1)
        history.validation_accuracy.append(accuracy)
        rule.judge(history)
    assert (history.best_epoch, history.stopped_early) == (2, True)


class Counting(gn.Tanh):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x


@pytest.mark.parametrize(
    ("make_layer", "cause"),
    [
        (Counting, "calls"),
        (lambda: lambda x: x + np.random.uniform(), "np.random"),
        (lambda: lambda x: x if x.sum() > 0 else -x, "reads a tensor's value"),
    ],
)
def test_a_step_that_cannot_compile_trains_eagerly_and_says_why(make_layer, cause, capsys):
    results = []
    for compile in False, True:
        mg.seed(0)
        np.random.seed(0)
        model = network(make_layer(), gn.Dropout())
        history = gn.fit(model, X, Y, epochs=2, progress=False, compile=compile)
        results.append([*flat(model), getattr(model[1], "calls", 4)])
    assert_array_equal(*results)
    assert not history.compiled
    assert cause in history.eager_reason
    assert capsys.readouterr().err == f"Training eagerly, which is slower. {history.eager_reason}\n"


@both_paths
def test_divergence_stops_and_leaves_the_last_good_weights(compile):
    model, good = gn.Linear(4, 1), []
    optimizer = gn.SGD(model.parameters(), 30, 0.9)
    with pytest.raises(gn.DivergenceError, match="rate, 30, is probably too high: try 3") as caught:
        gn.fit(
            model,
            X,
            X[:, 0],
            optimizer=optimizer,
            epochs=99,
            callbacks=lambda _: good.append(flat(model)),
            compile=compile,
        )
    assert caught.value.history.epochs == len(good) > 0
    assert_array_equal(flat(model), good[-1])
    optimizer.lr = 0.01
    assert all(np.isfinite(x).all() for x in optimizer.state_dict().values())


def spoiled(values, row):
    values = values.astype(float)
    values[row] = np.nan
    return values


@both_paths
@pytest.mark.parametrize(
    ("x", "y", "middle", "cause"),
    [
        (spoiled(X, 17), X[:, :3], gn.Identity(), "Row 17 of the training x"),
        (X, spoiled(X[:, :3], 3), gn.Identity(), "Row 3 of the training y"),
        (X * 1e6, X[:, :3], gn.Identity(), r"inputs reach 2\.\d+e\+06: scale them"),
        (X, X[:, :3], lambda x: mg.log(x), r"log made a NaN, at .*test_fit.py"),
        (X, X[:, :3], lambda x: mg.sqrt(x * 0), r"gradient of sqrt made"),
    ],
)
def test_divergence_names_its_cause(x, y, middle, cause, compile):
    model = gn.Sequential(gn.Linear(4, 3), middle)
    before = flat(model)
    with pytest.raises(gn.DivergenceError, match=cause):
        gn.fit(model, x, y, optimizer=gn.SGD(model.parameters(), 0.1), batch_size=5, compile=compile)
    assert_array_equal(flat(model), before)


@both_paths
@pytest.mark.parametrize(
    ("ending", "y", "loss", "message"),
    [
        (gn.Softmax(), Y, None, "last Softmax"),
        (gn.Identity(), np.append(Y[:-1], 3), None, "labels must go from 0 to 2"),
        (gn.Identity(), np.append(Y[:-1], -1), None, "labels must go from 0 to 2"),
        (gn.Identity(), Y, gn.MSELoss(), r"gn.one_hot\(labels, 3\)"),
        (gn.Identity(), gn.one_hot(Y, off=-1), gn.BCEWithLogitsLoss(), "targets from 0 to 1"),
        (gn.Identity(), gn.one_hot(Y), gn.BCELoss(), "needs probabilities"),
        (gn.Identity(), Y * 1.0, gn.CrossEntropyLoss(), r"astype\(int\)"),
    ],
)
def test_wrong_targets_and_losses_are_named(ending, y, loss, message, compile):
    with pytest.raises(ValueError, match=message):
        gn.fit(network().append(ending), X, y, loss=loss, batch_size=10, shuffle=False, compile=compile)


def test_a_classifier_with_one_score_is_refused():
    with pytest.raises(ValueError, match=r"labels must go from 0 to 0.*floats"):
        gn.fit(gn.Linear(4, 1), X, Y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"y": Y[1:]}, "same number of rows"),
        ({"x": X[:0], "y": Y[:0]}, "at least one"),
        ({"y": Y.astype(str)}, "np.unique"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"loss": gn.MSELoss}, "with its brackets"),
        ({"optimizer": "adam"}, "optimizer object"),
        ({"optimizer": gn.SGD(network().parameters())}, "none of this model's parameters"),
        ({"schedule": "cos"}, "'cosine'"),
        ({"schedule": lambda step, *_: -step}, "factors of 0 or more"),
        ({"validation": 0.2}, "pair of inputs and targets"),
        ({"validation": (spoiled(X, 2), Y)}, "Row 2 of the validation x"),
        ({"early_stopping": 3}, "Pass validation="),
        ({"sample_weight": np.zeros(50)}, "not all zero"),
        ({"sample_weight": np.ones(50), "loss": lambda a, b: a.sum()}, "must take them"),
        ({"class_weight": [1, 2]}, "none for 2"),
        ({"loss": gn.CrossEntropyLoss([1, 2, 3]), "batch_size": 1}, "cancel out"),
        ({"resume": True}, "checkpoint=path"),
    ],
)
def test_wrong_settings_are_named_before_anything_changes(settings, message):
    model = network()
    before = flat(model)
    with pytest.raises((ValueError, TypeError), match=message):
        gn.fit(model, **{"x": X, "y": Y} | settings)
    assert_array_equal(flat(model), before)


def test_piped_progress_is_plain(capsys):
    history = gn.fit(network(), X, Y, epochs=3, compile=False)
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), "\r" in err) == ("", 1, False)
    assert err.startswith(f"epoch 3/3  loss {history.loss[-1]:.4g}  in ")


def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch):
    terminal, clock = io.StringIO(), [0.0]
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr("rich.console.monotonic", lambda: clock[0])
    monkeypatch.setenv("TERM", "xterm")

    def slow(x):
        clock[0] += 20
        return x

    gn.fit(network(slow), X, Y, epochs=4, batch_size=50, compile=False)
    shown = terminal.getvalue()
    assert re.search("━{5}|-{5}", shown)  # the old Windows console gets the plainer bar
    assert re.search(r"\r.*epoch 2/4  loss [\d.]+  0:00:[24]0 left", shown)
    assert "in 0:01:20" in shown.split("\r")[-1]


def test_predict_is_the_same_in_any_batches_and_restores_the_mode():
    model = network(gn.Dropout())
    outputs = gn.predict(model, X)
    assert outputs.flags.writeable
    assert_allclose(gn.predict(model, mg.Tensor(X), batch_size=7), outputs)
    assert_allclose(gn.predict(model, X[0], batch_size=2), outputs[0])
    assert gn.predict(model, X[:0]).shape == (0, 3)
    assert model[1].training


def test_a_callback_that_calls_eval_does_not_end_training_mode():
    model = network(gn.BatchNorm1d(6))
    gn.fit(model, X, Y, epochs=3, batch_size=50, callbacks=lambda _: model.eval(), compile=False)
    assert model[1].num_batches_tracked.item() == 3


def test_a_thread_that_finishes_predicting_leaves_dropout_off_for_another():
    arrived, results = threading.Barrier(2, timeout=10), []

    def overlap(x):
        if threading.current_thread() is first:
            inside.set()
        arrived.wait()
        if threading.current_thread() is not first:
            first.join()
        return x

    model, inside = gn.Sequential(overlap, gn.Dropout()), threading.Event()
    first = threading.Thread(target=lambda: results.append(gn.predict(gn.Sequential(*model), X)))  # the same layers
    first.start()
    inside.wait(10)
    results.append(gn.predict(model, X))
    assert_array_equal(results, [X, X])
    assert model[1].training
