"""Small sets of points in the plane, on which what a classifier has learned can be seen.

Each function returns `x`, float32 of shape (rows, 2) and around the origin, and `y`, int64 labels from 0. The classes
are equally common and the rows shuffled. `noise` is the standard deviation of a random shift of each point. The points
come from the stream that `mg.seed` sets, unless a `seed` is given.
"""

import numpy as np

import minigrad as mg
from gophernet.nn.checks import number, whole

Points = tuple[np.ndarray, np.ndarray]


def moons(rows: int = 400, noise: float = 0.1, *, seed: int | None = None) -> Points:
    """Two half circles that hook into each other."""
    random, y = _start(rows, 2, seed)
    arc = np.exp(1j * random.uniform(0, np.pi, rows)) - (0.5 + 0.25j)
    return _scattered(np.where(y == 0, arc, -arc), noise, random), y


def circles(rows: int = 400, noise: float = 0.08, *, seed: int | None = None) -> Points:
    """A ring of radius 1 (class 0) around one of radius ½ (class 1)."""
    random, y = _start(rows, 2, seed)
    return _scattered(np.exp(2j * np.pi * random.random(rows)) / (1 + y), noise, random), y


def spirals(rows: int = 400, noise: float = 0.03, *, classes: int = 2, seed: int | None = None) -> Points:
    """One arm for each class, winding one and a half times around the origin."""
    random, y = _start(rows, classes, seed)
    radius = np.sqrt(random.uniform(0.01, 1, rows))  # the root spaces points evenly along an arm
    return _scattered(radius * np.exp(2j * np.pi * (1.5 * radius + y / classes)), noise, random), y


def xor(rows: int = 400, noise: float = 0.05, *, seed: int | None = None) -> Points:
    """The four quarters of a square. Class 1 is where exactly one coordinate is positive."""
    random, y = _start(rows, 2, seed)
    across, up = random.uniform(0.05, 1, (2, rows))
    return _scattered(random.choice([-1, 1], rows) * (across + 1j * up * (1 - 2 * y)), noise, random), y


def blobs(rows: int = 400, noise: float = 0.25, *, classes: int = 3, seed: int | None = None) -> Points:
    """One round cloud for each class, evenly spaced around a circle of radius 1."""
    random, y = _start(rows, classes, seed)
    return _scattered(np.exp(2j * np.pi * y / classes), noise, random), y


def _start(rows: int, classes: int, seed: int | None) -> "tuple[np.random.Generator, np.ndarray]":
    random = mg.random.generator() if seed is None else np.random.default_rng(whole("seed", seed, 0))
    return random, random.permutation(np.arange(whole("rows", rows), dtype=np.int64) % whole("classes", classes, 2))


def _scattered(points: np.ndarray, noise: float, random: "np.random.Generator") -> np.ndarray:
    """Complex numbers as rows of two coordinates, each shifted at random."""
    x = np.column_stack([points.real, points.imag])
    return (x + random.normal(0, number("noise", noise), x.shape)).astype(np.float32)
