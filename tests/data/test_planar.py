import numpy as np
import pytest

import gophernet as gn
import minigrad as mg

RULES = {
    "moons": lambda z: np.isclose(abs(z - (0.5 + 0.25j)), 1) & (z.imag <= 0.25),
    "circles": lambda z: abs(z) < 0.75,
    "spirals": lambda z: np.cos(np.angle(z) - 3 * np.pi * abs(z)) < 0,
    "xor": lambda z: z.real * z.imag < 0,
    "blobs": lambda z: np.round(np.angle(z) * 3 / (2 * np.pi)) % 3,
}


@pytest.mark.parametrize("name", RULES)
def test_without_noise_the_labels_follow_the_shape(name):
    x, y = getattr(gn.datasets, name)(60, 0, seed=1)
    assert (x.shape, x.dtype, y.dtype, np.ptp(np.bincount(y))) == ((60, 2), np.float32, np.int64, 0)
    assert (RULES[name](x @ [1, 1j]) == y).all()


def test_noise_and_seeds():
    quiet, noisy = gn.datasets.moons(2000, 0, seed=3)[0], gn.datasets.moons(2000, 0.2, seed=3)[0]
    assert (noisy - quiet).std() == pytest.approx(0.2, rel=0.05)
    mg.seed(1)
    first, second = gn.datasets.blobs()[0], gn.datasets.blobs()[0]
    mg.seed(1)
    assert gn.datasets.blobs()[0].tolist() == first.tolist() != second.tolist()
