"""A data set as training takes it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .encoder import Encoder
from .infer.column_kinds import is_index
from .read.cells import tidy_label
from .read.table import Table


@dataclass(frozen=True, eq=False)
class Problem:
    """Encoded data, ready for `fit`."""

    name: str
    x: np.ndarray
    """Training inputs: float32, one row a sample."""
    y: np.ndarray
    """int64 labels of shape (rows,), or standardised float32 targets of shape (rows, 1)."""
    x_test: np.ndarray | None
    y_test: np.ndarray | None
    encoder: Encoder
    lines: list[str]
    """What was read and understood, as plain text for the user."""
    fingerprint: str
    """Equal for runs whose scores compare: the same rows, target and test rows, however the inputs are scaled."""

    @property
    def task(self) -> str:
        """Either "classification" or "regression"."""
        return self.encoder.task

    @property
    def labels(self) -> list[str]:
        """The name of each class; empty for regression."""
        return self.encoder.labels

    @property
    def inputs(self) -> int:
        """How many inputs a network needs."""
        return self.x.shape[1]

    @property
    def outputs(self) -> int:
        """How many outputs a network needs."""
        return self.encoder.outputs

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(channels, height, width) where rows are images."""
        return self.encoder.image_shape


def fingerprint(tables: Sequence[Table], target: int, *details: object) -> str:
    """A digest of what the tables hold, however their files spell it and whether or not they number their rows."""
    digest = hashlib.sha256(repr((len(tables[0].columns) - target, details)).encode())
    for table in tables:
        start = int(is_index(table))
        if table.matrix is not None and table.matrix.shape[1] >= 64:
            digest.update(np.ascontiguousarray(table.matrix[:, start:]).data)
            start = table.matrix.shape[1]
        for column in table.columns[start:]:
            if column.words.any() or column.are_codes:
                names, codes = column.categories
                digest.update(
                    repr([tidy_label(name).casefold().removesuffix(".") for name in names]).encode() + codes.tobytes()
                )
            else:
                digest.update(np.nan_to_num(column.numbers, nan=np.inf).tobytes())
    return digest.hexdigest()[:16]
