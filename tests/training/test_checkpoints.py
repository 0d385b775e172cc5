import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gophernet as gn
import minigrad as mg

from .test_fit import X, Y, both_paths, flat, network


def train(seed=0, lr=0.05, interrupt=None, **settings):
    """A run that uses every kind of state. `interrupt` is called in epoch 4, once its steps are taken."""
    mg.seed(seed)
    model = network(gn.BatchNorm1d(6), gn.Dropout(0.2))
    optimizer = gn.AdamW(model.parameters(), lr)

    def callback(history):
        if interrupt and history.epochs == 4:
            interrupt()
        optimizer.lr *= 0.9

    defaults = {
        "x": X,
        "y": Y,
        "epochs": 8,
        "batch_size": 10,
        "schedule": "cosine",
        "augment": gn.RandomAffine(10, image_shape=(2, 2)),
        "validation": (X, Y),
        "early_stopping": 5,
    }
    history = gn.fit(model, optimizer=optimizer, callbacks=callback, **defaults | settings)
    return flat(model), history.to_dict() | {"seconds": None, "best_epoch": history.best_epoch}


def press_ctrl_c():
    raise KeyboardInterrupt


def assert_same(first, second):
    assert_array_equal(first[0], second[0])
    assert first[1] == second[1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@both_paths
@pytest.mark.parametrize("validation", [(X, Y), (X, (Y + 1) % 3)], ids=["best last", "best first"])
def test_an_interrupted_run_ends_with_the_same_bits(path, validation, compile):
    settings = {"validation": validation, "compile": compile}
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=path, resume=True, interrupt=press_ctrl_c, **settings)
    expected = train(**settings)
    assert_same(train(seed=99, checkpoint=path, resume=True, **settings), expected)
    assert_same(train(seed=7, checkpoint=path, resume=True, interrupt=press_ctrl_c, **settings), expected)


def test_a_killed_process_resumes(path):
    script = f"import os, sys, {__name__} as t; t.train(checkpoint=sys.argv[1], interrupt=lambda: os._exit(9))"
    assert subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parents[2]).returncode == 9
    assert_same(train(seed=99, checkpoint=path, resume=True), train())


def test_a_run_without_a_schedule_can_be_made_longer(path):
    train(checkpoint=path, schedule=None, epochs=3)
    assert_same(train(seed=99, checkpoint=path, resume=True, schedule=None), train(schedule=None))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X + 1}, "different training data"),
        ({"batch_size": 5}, "different batch_size"),
        ({"epochs": 9}, "different epochs"),
        ({"lr": 0.1}, "different optimizer settings"),
        ({"loss": gn.CrossEntropyLoss(label_smoothing=0.1)}, "different loss"),
        ({"resume": False}, "exists. Pass resume=True"),
    ],
)
def test_another_run_neither_resumes_from_a_checkpoint_nor_overwrites_it(path, change, message):
    train(checkpoint=path, epochs=2, compile=False)
    content = path.read_bytes()
    with pytest.raises((ValueError, FileExistsError), match=message):
        train(checkpoint=path, **{"resume": True, "epochs": 2} | change)
    assert path.read_bytes() == content


def test_models_and_checkpoints_are_told_apart(path):
    gn.save(network(), path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        train(checkpoint=path, resume=True)


def test_a_diverged_run_keeps_a_finite_checkpoint(path):
    model = gn.Linear(4, 1)
    with pytest.raises(gn.DivergenceError):
        gn.fit(model, X, X[:, 0], optimizer=gn.SGD(model.parameters(), 30), epochs=99, checkpoint=path)
    assert_array_equal(flat(gn.load(path, into=gn.Linear(4, 1))), flat(model))
    assert np.isfinite(flat(model)).all()


def test_the_stored_version_1_checkpoint_resumes(path):
    path.write_bytes((Path(__file__).parent / "checkpoint-1.safetensors").read_bytes())
    resumed, whole = (
        train(schedule=None, compile=False, **more) for more in ({"checkpoint": path, "resume": True}, {})
    )
    np.testing.assert_allclose(resumed[1]["loss"], whole[1]["loss"], rtol=1e-4)
