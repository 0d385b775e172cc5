"""NumPy's functions that rearrange a tensor's elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import primitives as p
from ..hooks.aliases import alias
from ..hooks.modes import composite
from ..tensor import Tensor, apply, as_tensor
from .elementwise import where
from .idioms import advice, with_hints

Axis = int | tuple[int, ...] | None
_NO_BYTES = np.dtype([])


def axes_of(x: Tensor, axis: Axis) -> tuple[int, ...]:
    """`axis` as a sorted tuple of axes from 0 up. As in NumPy's sum and max, a scalar may have an axis."""
    ndim = x.ndim
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if isinstance(axis, float) or (isinstance(axis, Tensor) and axis.dtype.kind == "f"):
        raise TypeError(f"The second argument is an axis, which is a whole number. {advice('torch.max')}")
    everything = axis is None or (not ndim and axis in (0, -1))
    return tuple(range(ndim) if everything else sorted(normalize_axis_tuple(axis, ndim)))  # type: ignore[arg-type]


def copy(x: Any) -> Tensor:
    """A tensor that can be assigned to separately. Gradients flow through it."""
    return apply(p.reshape, (x,), {"shape": x.shape})


def reshape(x: Any, shape: Any) -> Tensor:
    """The same elements in a new shape. One size may be −1."""
    x = as_tensor(x)
    return alias(apply(p.reshape, (x,), {"shape": tuple(shape) if np.iterable(shape) else (shape,)}), x)


def ravel(x: Any) -> Tensor:
    """The elements in one row."""
    return as_tensor(x).reshape(-1)


def transpose(x: Any, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in the given order, or reversed."""
    x = as_tensor(x)
    order = tuple(range(x.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    return alias(apply(p.transpose, (x,), {"axes": order}), x)


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    order = list(range(np.ndim(x)))
    first, second = normalize_axis_tuple((axis1, axis2), len(order), allow_duplicate=True)
    order[first], order[second] = second, first
    return transpose(x, order)


def moveaxis(x: Any, source: Any, destination: Any) -> Tensor:
    """Move axes to new places, keeping the order of the rest."""
    return transpose(x, np.moveaxis(_dummy_array(range(np.ndim(x))), source, destination).shape)


def _dummy_array(shape: Sequence[int]) -> np.ndarray:
    """An array that takes no memory, on which NumPy can work out a shape for us."""
    return np.empty(tuple(shape), _NO_BYTES)


@with_hints
def expand_dims(x: Any, axis: int | tuple[int, ...]) -> Tensor:
    """Add axes of size 1."""
    return reshape(x, np.expand_dims(_dummy_array(np.shape(x)), axis).shape)


@with_hints
def squeeze(x: Any, axis: Axis = None) -> Tensor:
    """Drop axes of size 1."""
    return reshape(x, _dummy_array(np.shape(x)).squeeze(axis).shape)


def broadcast_to(x: Any, shape: Any) -> Tensor:
    """Repeat `x` to fill `shape`."""
    return apply(p.broadcast, (as_tensor(x),), {"shape": tuple(shape) if np.iterable(shape) else (shape,)})


@with_hints
def concatenate(parts: Sequence[Any], axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis."""
    tensors = tuple(map(ravel if axis is None else as_tensor, parts))
    if not tensors:
        raise ValueError("There is nothing to join. Give at least one tensor.")
    return apply(p.concat, tensors, {"axis": normalize_axis_index(axis or 0, tensors[0].ndim)})


@with_hints
@composite
def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def vstack(parts: Sequence[Any]) -> Tensor:
    """Join tensors as rows."""
    return concatenate([part if np.ndim(part) > 1 else reshape(part, (1, -1)) for part in parts])


def hstack(parts: Sequence[Any]) -> Tensor:
    """Join vectors end to end, or matrices side by side."""
    return concatenate(parts, 1 if np.ndim(parts[0]) > 1 else None)


def along(x: Tensor, axis: int, index: Any) -> Tensor:
    """`x` indexed on one axis."""
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (index,)]


@with_hints
def split(x: Any, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut into a number of equal parts, or at the given indices."""
    x = as_tensor(x)
    length, cuts = x.shape[axis], indices_or_sections
    if isinstance(cuts, int | np.integer):
        if cuts < 1 or length % cuts:
            raise ValueError(f"An axis of {length} does not split into {cuts} equal parts. Give the indices to cut at.")
        cuts = [length // cuts * i for i in range(1, cuts)]
    return [along(x, axis, slice(start, stop)) for start, stop in itertools.pairwise([0, *cuts, length])]


@with_hints
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    """The elements at `indices` along `axis`, or in the flattened tensor."""
    return along(ravel(x) if axis is None else as_tensor(x), axis or 0, indices).copy()


@with_hints
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Tensor:
    """Pick from each line along `axis` with that line's own indices."""
    if axis is None:
        x, axis = ravel(x), 0
    if np.ndim(indices) != np.ndim(x):
        raise ValueError(f"take_along_axis needs indices with {np.ndim(x)} axes, like x. Use mg.expand_dims.")
    index: list[Any] = list(np.indices(np.shape(x), sparse=True))
    index[axis] = indices
    return as_tensor(x)[tuple(index)]


@with_hints
def flip(x: Any, axis: Axis = None) -> Tensor:
    """Reverse the order along `axis`, or along every axis."""
    x = as_tensor(x)
    return x[tuple(slice(None, None, -1 if i in axes_of(x, axis) else 1) for i in range(x.ndim))]


def _rearranged(function: Callable[..., np.ndarray], x: Any, *args: Any) -> Tensor:
    """Let NumPy rearrange the elements' positions, and gather from those."""
    x = as_tensor(x)
    settings = [arg.numpy() if isinstance(arg, Tensor) else arg for arg in args]
    return ravel(x)[function(np.arange(x.size).reshape(x.shape), *settings)]


@composite
def tile(x: Any, reps: Any) -> Tensor:
    """Repeat the whole tensor."""
    return _rearranged(np.tile, x, reps)


@with_hints
@composite
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Repeat each element."""
    return _rearranged(np.repeat, x, repeats, axis)


@with_hints
@composite
def roll(x: Any, shift: Any, axis: Axis = None) -> Tensor:
    """Shift elements along, wrapping around."""
    return _rearranged(np.roll, x, shift, axis)


@composite
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements whose indices on two axes are equal, as a last axis."""
    return _rearranged(np.diagonal, x, offset, axis1, axis2)


@composite
def trace(x: Any, offset: int = 0) -> Tensor:
    """The sum of the diagonal."""
    return diagonal(x, offset).sum(-1)


def _triangle(x: Any, k: int) -> np.ndarray:
    shape = np.shape(x)[-2:]
    return np.tri(shape[0], shape[-1], k, bool)


@composite
def tril(x: Any, k: int = 0) -> Tensor:
    """Zero above the k-th diagonal."""
    return where(_triangle(x, k), x, False)


@composite
def triu(x: Any, k: int = 0) -> Tensor:
    """Zero below the k-th diagonal."""
    return where(_triangle(x, k - 1), False, x)


@composite
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    """Add a border: of a constant, or by NumPy's modes "edge", "reflect", "symmetric" and "wrap"."""
    x = as_tensor(x)
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _rearranged(np.pad, x, pad_width, mode)
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    if mode != "constant" or np.ndim(constant_values) or np.any(np.less(widths, 0)):
        raise ValueError(
            "pad takes widths of 0 or more, and one constant or the mode edge, reflect, symmetric or wrap."
        )
    params = {
        "ranges": tuple(range(before, before + size) for (before, _), size in zip(widths, x.shape, strict=True)),
        "shape": tuple(before + size + after for (before, after), size in zip(widths, x.shape, strict=True)),
    }
    padded = apply(p.unslice, (x,), params)
    if constant_values == 0:
        return padded
    inside = np.zeros([size if any(width) else 1 for size, width in zip(x.shape, widths, strict=True)], x.dtype)
    return padded + np.pad(inside, widths, constant_values=constant_values)


def windows(x: Any, size: tuple[int, ...], stride: tuple[int, ...] | None = None) -> Tensor:
    """Every window over the last axes: (..., H, W) becomes (..., rows, columns, *size). Nothing is copied."""
    x, stride = as_tensor(x), stride or (1,) * len(size)
    if not 0 < len(size) == len(stride) <= x.ndim or min(*size, *stride) < 1:
        raise ValueError(
            f"Windows of {size} at stride {stride} need positive sizes, one for each last axis of {x.shape}."
        )
    return apply(p.windows, (x,), {"size": tuple(size), "stride": tuple(stride)})


def fold(x: Any, size: tuple[int, ...], stride: tuple[int, ...] | None = None) -> Tensor:
    """Put `windows` back, adding where they overlap: (..., rows, columns, h, w) becomes (..., *size)."""
    x, rank, stride = as_tensor(x), len(size), tuple(stride or (1,) * len(size))
    counts = [(length - width) // step + 1 for length, width, step in zip(size, x.shape[-rank:], stride, strict=True)]
    if tuple(counts) != x.shape[-2 * rank : -rank]:
        raise ValueError(f"Shape {x.shape} does not hold the windows of {tuple(size)} at stride {stride}.")
    return apply(p.fold, (x,), {"stride": stride, "shape": (*x.shape[: -2 * rank], *size)})
