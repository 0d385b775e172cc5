"""Saying why a run diverged."""

from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.module import Module
from .history import History
from .inputs import as_tensors, feed
from .samples import Batches, Samples, loaded_parts

_LARGE = 100  # data beyond this has probably not been scaled
_TRIAL_ROWS = slice(256)


class DivergenceError(ValueError):
    """Training made a NaN or an infinity. The model is back at its last good epoch, and `history` ends there."""

    history: History | None = None


def snapshot(tensor: mg.Tensor) -> np.ndarray:
    """Its value in any order of memory. Undoing compiled code's layout would take several times as long."""
    return getattr(tensor.node, "keep", tensor.numpy)()


def all_finite(tensors: list[mg.Tensor]) -> bool:
    return all(np.isfinite(snapshot(tensor)).all() for tensor in tensors)


def nonfinite_row(samples: Samples | Batches) -> str | None:
    """A message that names the first row with NaN or infinity, or None."""
    for name, values in _named_arrays(samples, "x", "y"):
        rows = values.reshape(len(values), -1) if values.ndim and values.size else np.zeros((1, 1))
        if (bad := np.flatnonzero(~(np.isfinite(rows.min(1)) & np.isfinite(rows.max(1))))).size:
            where = f"the {samples.role} {name}{' in the latest batch' if isinstance(samples, Batches) else ''}"
            return f"Row {bad[0]} of {where} holds NaN or infinity. Fill or drop such rows."
    return None


def _named_arrays(samples: Samples | Batches, *names: str) -> list[tuple[str, np.ndarray]]:
    pairs = [pair for part in loaded_parts(samples) for pair in zip(names, part, strict=False)]
    return [(name, array) for name, arrays in pairs for array in mg.leaves_of(arrays)]


def faulty_op(model: Module, loss: Callable[..., Any], samples: Samples | Batches) -> str | None:
    """If the untrained model already gives a loss or gradient that is not finite, the op and line to blame."""

    def trial_is_finite() -> bool:
        model.zero_grad()
        x, *answers = as_tensors([part for part in loaded_parts(samples)[0] if part is not None], _TRIAL_ROWS)
        value = loss(feed(model, x), *answers)
        value.backward()
        return all_finite([value, *(x.grad for x in model.parameters() if x.grad is not None)])

    with np.errstate(all="ignore"):
        if trial_is_finite():
            return None
    try:
        with mg.detect_anomaly():
            trial_is_finite()
    except FloatingPointError as anomaly:
        return f"The rate is not to blame, for it happens before any update: {anomaly}"
    return "The rate is not to blame: the model holds NaN or infinity before any update. Build it afresh."


def likely_cause(samples: Samples | Batches, rate: float) -> str:
    """The usual reason for divergence when the data and the untrained model are sound."""
    for name, values in _named_arrays(samples, "inputs", "targets"):
        if values.dtype.kind == "f" and (reach := max(-values.min(initial=0), values.max(initial=0))) > _LARGE:
            return f"The {name} reach {reach:.3g}: scale them to about ±1, or try a rate below {rate:g}."
    return f"The learning rate, {rate:g}, is probably too high: try {rate / 10:g}."
