"""The built-in data sets.

- `digits`: 8×8 handwritten digits. E. Alpaydin and C. Kaynak (1998), "Optical Recognition of Handwritten Digits", UCI
  Machine Learning Repository, doi:10.24432/C50P49, CC BY 4.0. Bundled, with its official split.
- `fishing`: all 36 combinations of four weather attributes, model-labelled by the rule in `FISHING_POINTS`.
- `mnist`: 28×28 handwritten digits. Y. LeCun, C. Cortes and C. Burges, CC BY-SA 3.0. Downloaded on first use.
- `fashion-mnist`: 28×28 clothes. H. Xiao, K. Rasul and R. Vollgraf (2017), MIT licence. Downloaded on first use.

`moons`, `circles`, `spirals`, `xor` and `blobs` are functions that make points in the plane.
"""

import os
from itertools import product
from pathlib import Path

import numpy as np

from gophernet.data.contents import Contents
from gophernet.data.problem import Problem
from gophernet.data.read.columns import TextColumn
from gophernet.data.read.formats.idx_npz import array_table, parse_idx
from gophernet.data.read.table import Table
from gophernet.data.read.unpacking import read_bytes
from gophernet.data.sources import Source
from gophernet.data.splitting import split
from gophernet.wording import listing, quote

from .planar import blobs, circles, moons, spirals, xor  # noqa: F401

NAMES = ("digits", "fishing", "mnist", "fashion-mnist")
"""The names that `load` takes."""

FISHING_POINTS = {
    "Wind": {"Strong": 2, "Weak": 0},
    "Water": {"Warm": 2, "Moderate": 1, "Cold": 0},
    "Air": {"Warm": 2, "Cool": 0},
    "Forecast": {"Sunny": 4, "Cloudy": 2, "Rainy": 0},
}
"""A day with six points or more is good for fishing."""

_CLOTHES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
_DIGITS_TRAINING_ROWS = 3823


def load(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A built-in set as `x, y, x_test, y_test`: flat float32 rows in 0–1, and int64 labels."""
    problem = Problem.of(Contents(name, Source(name, built_in=True), *tables(name)))
    assert problem.x_test is not None and problem.y_test is not None
    return problem.x, problem.y, problem.x_test, problem.y_test


def is_built_in(source: str | os.PathLike[str]) -> bool:
    """Whether `source` names a built-in set. A file `NAME` or `NAME.data` overrides one; a folder does not."""
    return source in NAMES and not any(os.path.isfile(f"{source}{suffix}") for suffix in ("", ".data"))


def tables(name: str) -> tuple[Table, Table]:
    """The training and the test table of a built-in set."""
    if name == "fishing":
        return _fishing()
    if name == "digits":
        path = Path(__file__).with_name("digits-idx2-ubyte.gz")
        parts = np.split(parse_idx(read_bytes(path), path), [_DIGITS_TRAINING_ROWS])
        pairs = [(part[:, :64].reshape(-1, 8, 8), part[:, 64]) for part in parts]
    elif name in NAMES:
        from .downloads import fetch

        x, y, x_test, y_test = fetch(name)
        pairs = [(x, y), (x_test, y_test)]
    else:
        raise ValueError(f"There is no built-in set {quote(name)}. The sets are {listing(NAMES)}.")
    train, test = (array_table(name, *pair) for pair in pairs)
    for table in (train, test):
        table.prepared, table.divisor = True, 16 if name == "digits" else 255
        table.labels = _CLOTHES if name == "fashion-mnist" else list("0123456789")
    return train, test


def _fishing() -> tuple[Table, Table]:
    days = list(product(*FISHING_POINTS.values()))
    points = product(*(values.values() for values in FISHING_POINTS.values()))
    good = np.array([sum(day) >= 6 for day in points])
    rows = [(*day, "yes" if is_good else "no") for day, is_good in zip(days, good, strict=True)]
    train, test = (
        Table(
            "fishing",
            [TextColumn.of(cells) for cells in zip(*(rows[index] for index in part), strict=True)],
            [*FISHING_POINTS, "Fishing"],
            target=len(FISHING_POINTS),
            labels=["yes", "no"],
            ordered={name: list(points) for name, points in FISHING_POINTS.items()},
        )
        for part in split(good)
    )
    return train, test
