"""A stored checkpoint with a scheduler, parameter groups and a metric must resume in every later release."""

from pathlib import Path

import numpy as np

import gophernet as gn
import minigrad as mg

X = np.arange(24).reshape(8, 3) % 5 / 4
Y = np.arange(8) % 2


def train(epochs, **options):
    mg.seed(0)
    model = gn.Linear(3, 2)
    optimizer = gn.SGD([{"params": model.weight}, {"params": model.bias, "lr": 0.01}], 0.1, 0.5)
    options |= {"schedule": gn.StepLR(optimizer, 2), "metrics": "accuracy", "compile": False}
    return gn.fit(model, X, Y, optimizer=optimizer, epochs=epochs, batch_size=4, **options)


def test_it_resumes(tmp_path):
    path = tmp_path / "checkpoint"
    path.write_bytes((Path(__file__).parent / "v2" / "checkpoint.safetensors").read_bytes())  # after three epochs
    assert train(0, checkpoint=path, resume=True).epochs == 3
    resumed, whole = train(6, checkpoint=path, resume=True), train(6)
    assert (resumed.rate, resumed.metrics) == (whole.rate, whole.metrics)
    np.testing.assert_allclose(resumed.loss, whole.loss, rtol=1e-5)
