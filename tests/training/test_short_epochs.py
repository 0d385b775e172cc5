"""`fit` takes short epochs several at a time unless something watches them. The clock decides, so no bit may differ."""

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg
from gophernet.training import run

X = np.random.default_rng(0).normal(size=(603, 4)).astype(np.float32)
Y = X[:, :3].argmax(1)


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    """Makes every epoch count as short, and notes whether each attempt to take several succeeded."""
    attempts, method = [], run.Run.train_short_epochs

    def noting(self):
        could, done = self.may_hurry, method(self)
        attempts.extend([done] * (done or could != self.may_hurry))
        return done

    monkeypatch.setattr(run, "_SECONDS_AT_ONCE", 1e9)
    monkeypatch.setattr(run.Run, "train_short_epochs", noting)
    return attempts


def outcome(watched, **settings):
    mg.seed(0)
    model = gn.Sequential(gn.Linear(4, 6), gn.BatchNorm1d(6), gn.Dropout(0.1), gn.Tanh(), gn.Linear(6, 3))
    optimizer, message = gn.Adam(model.parameters()), None
    noise = mg.Tensor(np.float32(0))

    def ever_noisier(x):
        noise.assign(noise + 0.001)
        return x + noise * mg.random.normal(size=x.shape)

    settings["augment"] = ever_noisier
    try:
        callbacks = [lambda history: None] * watched
        history = gn.fit(model, X, Y, optimizer=optimizer, epochs=12, callbacks=callbacks, **settings)
    except gn.DivergenceError as error:
        history, message = error.history, str(error)
    bits = [x.numpy().tobytes() for part in (model, optimizer) for x in part.state_dict().values()]
    return history.loss, history.rate, len(history.seconds), message, bits, noise.item(), mg.random.get_state()


@pytest.mark.parametrize(
    "settings", [{"batch_size": 4}, {"batch_size": 67, "shuffle": False}, {"batch_size": 50, "schedule": "one-cycle"}]
)
def test_the_run_is_the_same(hurried, settings):
    assert outcome(False, **settings) == outcome(True, **settings)
    assert hurried == [True]


def test_divergence_still_leaves_the_model_at_its_last_good_epoch(hurried):
    explodes_in_the_seventh_epoch = gn.StepSchedule(6, gamma=1e50)
    result = outcome(False, schedule=explodes_in_the_seventh_epoch)
    assert result == outcome(True, schedule=explodes_in_the_seventh_epoch)
    assert hurried == [False]
    assert result[2] == 6 and "epoch 7" in result[3]


def test_a_schedule_of_your_own_sees_each_epochs_model():
    model, seen = gn.Linear(4, 3), set()
    gn.fit(model, X, Y, epochs=8, schedule=lambda *_: seen.add(model.bias.numpy().tobytes()) or 1)
    assert len(seen) == 8


@pytest.mark.parametrize("keeps_gradients", [False, True])
def test_parts_of_a_scan_take_turns(keeps_gradients):
    weight = mg.Tensor(0.0, requires_grad=True)

    def append_digit(digits):
        if not keeps_gradients:
            weight.grad = None
        (weight * 0).backward()
        weight.data = weight.data * 10 + digits.sum() + weight.grad
        return weight.detach()

    step = mg.jit(append_digit)
    first, second = step.scan_in_turns([[np.array([1.0, 2, 4, 5])], [np.array([[1.0, 2], [3, 3]])]], 2)
    assert (first.tolist(), second.tolist()) == ([1, 12, 1234, 12345], [123, 123456])
    with pytest.raises(ValueError, match="3 equal turns"):
        step.scan_in_turns([[np.ones(4)]], 3)
