import numpy as np
import pytest

import gophernet as gn
import minigrad as mg


def test_shapes_and_counts():
    model = gn.Sequential(gn.Conv2d(1, 4, 3), gn.Sequential(gn.MaxPool2d(2), gn.Flatten()), gn.Linear(36, 10))
    model[0].requires_grad_(False)
    assert str(gn.summary(model, np.zeros((5, 1, 8, 8)))).splitlines() == [
        "Layer                Output    Parameters",
        "─────────────────────────────────────────",
        "Sequential           5×10             410",
        "  0: Conv2d          5×4×6×6           40",
        "  1: Sequential      5×36",
        "    1.0: MaxPool2d   5×4×3×3",
        "    1.1: Flatten     5×36",
        "  2: Linear          5×10             370",
        "─────────────────────────────────────────",
        "410 parameters, 40 of them frozen (1.6 kB)",
    ]


def test_shared_and_unused_layers():
    class Twice(gn.Module):
        def __init__(self):
            self.layers, self.spare = [gn.Linear(3, 3)] * 2, gn.Linear(1, 1)

        def forward(self, x, y):
            return self.layers[0](x), self.layers[1](y)

    summary = gn.summary(Twice(), np.zeros((1, 3)), np.zeros((2, 3)))
    assert [(row.depth, row.shapes) for row in summary.rows[1:]] == [(1, [(1, 3), (2, 3)]), (1, [])]
    assert summary.parameters == 14


def test_the_model_is_left_as_it_was_even_after_an_error():
    model = gn.Sequential(gn.Linear(3, 3), gn.BatchNorm1d(3), gn.Dropout(), gn.Tanh().eval())
    attributes, state = [dict(vars(module)) for module in model.modules()], mg.random.get_state()
    gn.summary(model, np.ones((4, 3)))
    with pytest.raises(ValueError, match="Linear"):
        gn.summary(model, np.ones((4, 2)))
    for module, earlier in zip(model.modules(), attributes, strict=True):
        assert vars(module).keys() == earlier.keys() and module.training == earlier["training"]
    assert not model[1].running_mean.numpy().any() and mg.random.get_state() == state
