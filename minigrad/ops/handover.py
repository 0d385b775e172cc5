"""NumPy hands its functions over to ours when it meets a tensor. One that we lack must fail, not drop the graph."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..hooks.modes import current
from ..tensor import Tensor
from . import creation, elementwise, linalg, products, reductions, sequences, shapes


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that answers a question about tensors, so that there is no graph to drop."""
    return lambda *args, **kwargs: function(*[x.numpy() if isinstance(x, Tensor) else x for x in args], **kwargs)


OURS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np, name): ours
        for module in (creation, elementwise, products, reductions, sequences, shapes)
        for name, ours in vars(module).items()
        if name in np.__all__ and getattr(ours, "__module__", None) == module.__name__
    },
    **{question: _on_values(question) for question in (np.allclose, np.isclose, np.array_equal)},
    **{getattr(np.linalg, name): getattr(linalg, name) for name in linalg.__all__ if name in np.linalg.__all__},
    np.amax: reductions.max,
    np.amin: reductions.min,
    np.positive: shapes.copy,
    np.shape: operator.attrgetter("shape"),
    np.ndim: operator.attrgetter("ndim"),
    np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
}


def function(_: Any, numpys: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if numpys not in OURS:
        raise TypeError(
            f"minigrad has no {numpys.__name__}. Call it on t.numpy() if you need no gradient, or give it a "
            "derivative with mg.custom_op."
        )
    return OURS[numpys](*args, **kwargs)


def ufunc(x: Any, numpys: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    if method != "__call__" or kwargs:
        called = f"({', '.join(kwargs)}=...)" if method == "__call__" else f".{method}"
        raise TypeError(
            f"np.{numpys.__name__}{called} cannot keep a tensor's graph. For `array += t`, write `array = array + t`."
        )
    return function(x, numpys, (), args, {})


def to_array(x: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if x.requires_grad and current.mode.grad:
        raise TypeError(
            "Making an array of this tensor would drop its graph. Use .numpy() if you mean to, or mg.stack to join "
            "tensors."
        )
    x._read("as a NumPy array")
    return np.array(x.numpy(), dtype, copy=copy)
