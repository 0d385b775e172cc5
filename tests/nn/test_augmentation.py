import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import gophernet as gn
import minigrad as mg

IMAGES = np.arange(2 * 3 * 5 * 5.0).reshape(2, 3, 5, 5)


def test_no_motion_and_evaluation_change_nothing():
    assert_array_equal(gn.RandomAffine()(IMAGES).numpy(), IMAGES)
    assert_array_equal(gn.RandomAffine(30).eval()(IMAGES).numpy(), IMAGES)


def test_a_quarter_turn_is_clockwise():
    assert_allclose(gn.RandomAffine((90, 90))(IMAGES).numpy(), np.rot90(IMAGES, -1, (2, 3)), atol=1e-9)


def test_magnifying_a_ramp_halves_its_slope():
    centre = IMAGES[..., 2:3, 2:3]
    assert_allclose(gn.RandomAffine(scale=(2, 2))(IMAGES).numpy(), centre + (IMAGES - centre) / 2)


def test_shear_slides_rows_and_fills_the_gap():
    sheared = gn.RandomAffine(shear=(45, 45), fill=-1)(np.arange(9.0).reshape(1, 3, 3))
    assert_allclose(sheared.numpy()[0], [[-1, 0, 1], [3, 4, 5], [7, 8, -1]], atol=1e-9)


def test_each_flat_row_gets_its_own_shift_within_the_limits():
    dots = np.zeros((500, 10, 20))
    dots[:, 5, 10] = 1
    moved = gn.RandomAffine(translate=(0.2, 0.1), image_shape=(10, 20))(dots.reshape(500, -1)).numpy()
    down, across = (moved @ place.ravel() for place in np.indices((10, 20)))
    assert_allclose([down.min(), down.max(), across.min(), across.max()], [4, 6, 6, 14], atol=0.1)


def test_compiled_draws_equal_eager_ones():
    layer = gn.RandomAffine(20, 0.2, 0.2, 10, fill=0.5)
    results = []
    for function in layer, mg.jit(layer):
        mg.seed(1)
        results.append([function(IMAGES).numpy() for _ in range(2)])
    assert_allclose(*results, atol=1e-9)
    assert not np.allclose(*results[0])
