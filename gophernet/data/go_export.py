"""Writing encoded rows for Gophernet."""

import os
from pathlib import Path

import numpy as np

from gophernet.files import write_atomically
from gophernet.wording import figure

from .encoder import Encoder


def write_data(path: str | os.PathLike[str], x: np.ndarray, y: np.ndarray, encoder: Encoder) -> None:
    """Write encoded rows in Gophernet's `.data` form: the inputs, then one-hot targets, separated by spaces.

    A regression target is one last value, in its own units.
    """
    targets = np.eye(encoder.outputs)[y] if encoder.labels else encoder.decode(y)[:, None]
    lines, error = [], encoder.target.deviation / 1000
    for start in range(0, len(x), 1000):
        rows = x[start : start + 1000]
        # Images repeat a few values many times, so each distinct one is formatted once.
        distinct, codes = np.unique(rows, return_inverse=True)
        texts = np.array([str(value).removesuffix(".0") for value in distinct + np.float32(0)], dtype=object)
        for row, last in zip(
            texts[codes.reshape(rows.shape)].tolist(), targets[start : start + 1000].tolist(), strict=True
        ):
            lines.append(" ".join([*row, *(figure(value, error) for value in last)]).encode() + b"\n")
    write_atomically(Path(path), b"".join(lines))
