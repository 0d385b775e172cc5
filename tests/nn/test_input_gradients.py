import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gophernet as gn
import minigrad as mg

from .conftest import both_paths


@both_paths
def test_gradients_for_a_column_of_the_input_is_refused(run):
    model, x = gn.Linear(2, 1), mg.Tensor(np.ones((3, 2)), requires_grad=True)
    with pytest.raises(ValueError, match=r"mg.gradients\(y, x\)\[:, 0\]"):
        run(lambda: mg.gradients(model(x).sum(), x[:, 0]))()


def test_gradients_for_a_tensor_that_came_too_late_is_refused():
    x = mg.ones((3, 2))
    y = gn.Linear(2, 1)(x)
    x.requires_grad = True
    with pytest.raises(ValueError, match="before you compute it"):
        mg.gradients(y.sum(), x)


def test_the_second_derivative_of_a_line_is_still_zero():
    x = mg.Tensor(np.ones((3, 2)), requires_grad=True)
    slopes = mg.gradients(gn.Linear(2, 1)(x).sum(), x, create_graph=True)
    assert_array_equal(mg.gradients(slopes.sum(), x), np.zeros((3, 2)))


def test_batch_norm_has_the_right_second_derivative():
    layer = gn.BatchNorm2d(2, track_running_stats=False, dtype=np.float64)
    x = np.random.default_rng(0).normal(size=(3, 2, 2, 2))
    assert mg.gradcheck(lambda x: mg.sin(layer(x) + 1), x, order=2)
