"""Nobody asks `fit` or `predict` to compile, so their results and side effects must be those of plain Python."""

import cProfile
import os
import signal
import sys
import threading

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg
from minigrad.compiler.trace import compiled, tracing

X = np.random.default_rng(0).normal(size=(22, 3))
Y = X[:, :2] ** 2


@pytest.fixture(autouse=True)
def short_batches_compiled(monkeypatch):
    monkeypatch.setattr("gophernet.training.fitting._FEW_EPOCHS", 0)


def test_an_unseeded_generator_decides_afresh_at_every_step():
    model = gn.Linear(3, 2)
    history = gn.fit(model, X, Y, augment=lambda x: x[:, ::-1] if np.random.default_rng().random() < 0.5 else x)
    assert "default_rng" in history.eager_reason


class Agent(gn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.epsilon, self.memory, self.gains = gn.Linear(3, 2), 1.0, [0], [1]

    def forward(self, x):
        return self.layer(x) * self.gains[0]


@pytest.fixture
def during_traces(monkeypatch):
    """Gives a list of functions to call in each trace, once the traced function has done its work."""
    actions, record = [], tracing.run_recorder

    def disturbed(function, *args, **kwargs):
        return record(lambda *args: (function(*args), [action() for action in actions])[0], *args, **kwargs)

    monkeypatch.setattr(tracing, "run_recorder", disturbed)
    return actions


def in_a_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


def test_what_another_thread_does_during_a_trace_stays_done(monkeypatch):
    model, trace = Agent(), compiled.trace

    def disturbed(*args):
        recording = trace(*args)
        in_a_thread(lambda: (model.memory.append(1), model.gains.insert(0, 0)))
        return recording

    monkeypatch.setattr(compiled, "trace", disturbed)
    fast = mg.jit(model)
    outputs = [fast(X).numpy() for _ in range(3)]
    assert len(model.memory) == len(model.gains) > 1
    assert outputs[0].all() and not outputs[-1].any()


def test_large_things_that_forward_never_names_cost_no_trace(monkeypatch):
    model, traces, trace = Agent(), [], compiled.trace
    model.memory, model.rows = [0] * 5000, np.zeros(5000)
    monkeypatch.setattr(compiled, "trace", lambda *args: traces.append(1) or trace(*args))
    fast = mg.jit(model)
    for _ in range(20):
        model.rows[0] += 1
        model.memory.append(os.environ)
        fast(X)
    assert len(traces) == 1


@pytest.mark.parametrize("reader", ["thread", "signal"])
def test_reading_weights_during_a_run_changes_nothing(reader, during_traces):
    rows, results, seen = np.tile(X, (40, 30)), [], []
    for watched in False, True:
        mg.seed(0)
        model, ended = gn.Linear(90, 90), threading.Event()

        def read(*_, model=model):
            seen.append(np.abs(model.weight.numpy()).sum())

        def disturb(ended=ended):
            while not ended.wait(0.0005):
                read() if reader == "thread" else signal.raise_signal(signal.SIGINT)

        earlier, thread = signal.signal(signal.SIGINT, read), threading.Thread(target=disturb if watched else None)
        during_traces[:] = [lambda: in_a_thread(read) if reader == "thread" else signal.raise_signal(signal.SIGINT)]
        thread.start()
        try:
            assert gn.fit(model, rows, rows, epochs=20, batch_size=1, progress=False).compiled
        finally:
            ended.set()
            thread.join()
            signal.signal(signal.SIGINT, earlier)
        results.append(model.weight.numpy().tobytes())
    assert results[0] == results[1]
    assert min(seen) > 0 and len(set(seen)) > 2


def test_a_leftover_row_joins_the_batch_before_it_under_any_batch_norm():
    model = gn.Sequential(gn.Conv2d(1, 2, 3), gn.AvgPool2d(2), gn.BatchNorm2d(2), gn.Flatten())
    gn.fit(model, np.random.default_rng(0).normal(size=(33, 1, 4, 4)), np.arange(33) % 2, epochs=1, compile=False)
    assert model[2].num_batches_tracked.item() == 1


def test_a_modules_own_train_method_is_heeded():
    class AlwaysDropping(gn.Dropout):
        def train(self, mode=True):
            return self

    assert not gn.predict(gn.Sequential(AlwaysDropping()), X).all()


class Refilling:
    """A loader that is not ours."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return ((x, x[:, :2] ** 2) for x in np.split(self.rows, 4))


@pytest.mark.parametrize("width", [3, 300])
def test_a_resumed_run_with_a_foreign_loader_has_the_same_bits(width, tmp_path):
    rows = np.random.default_rng(0).normal(size=(128, width))

    def run(epochs, **options):
        mg.seed(0)
        model = gn.Sequential(gn.Linear(width, width), gn.Tanh(), gn.Linear(width, 2))
        assert gn.fit(model, Refilling(rows), epochs=epochs, progress=False, **options).compiled
        return model[0].weight.numpy().tobytes()

    run(2, checkpoint=tmp_path / "run")
    assert run(5, checkpoint=tmp_path / "run", resume=True) == run(5)


@pytest.mark.parametrize(
    ("options", "traces"),
    [
        ({}, 1),
        ({"schedule": "cosine", "early_stopping": gn.EarlyStopping(monitor="loss")}, 1),
        ({"callbacks": [].append}, 4),
        ({"schedule": lambda step, *_: step * 0 + 1}, 4),
        ({"validation": (X, Y)}, 1),  # the user's forward runs, but only computes
        ({"metrics": {"log": lambda outputs, y, seen=[]: seen.append(1) or 0}}, 4),
    ],
)
def test_a_step_is_traced_again_only_after_user_code(options, traces, monkeypatch, no_other_threads):
    made, repeater = [], mg.Repeater
    monkeypatch.setattr(mg, "Repeater", lambda *args: made.append(repeater(*args)) or made[-1])
    assert gn.fit(Agent(), X, Y, epochs=4, progress=False, **options).compiled
    assert made[0].traces == traces


def test_a_log_in_the_closure_of_a_patched_function_is_kept(monkeypatch):
    sizes, relu = [], mg.relu
    monkeypatch.setattr(mg, "relu", lambda x: sizes.append(len(x)) or relu(x))
    gn.fit(gn.Sequential(gn.Linear(3, 2), gn.ReLU()), X, Y, epochs=2, batch_size=11, progress=False)
    assert sizes == [11] * 4


def test_a_users_profiler_goes_on_and_does_not_stop_compiling():
    calls, profile = [], cProfile.Profile()

    def note(frame, event, _):
        calls.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        history, kept = gn.fit(Agent(), X, Y, progress=False), sys.getprofile()
    finally:
        sys.setprofile(None)
    assert history.compiled and kept is note and "forward" in calls
    assert profile.runcall(gn.fit, Agent(), X, Y, progress=False).compiled
    assert "zero_grad" in {getattr(entry.code, "co_name", "") for entry in profile.getstats()}  # called at the end
