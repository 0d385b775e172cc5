"""`tensor[index]`, by NumPy's rules, out of slices and gathers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .. import primitives as p
from ..hooks.aliases import alias
from ..tensor import Tensor, apply, as_tensor


def _parse(items: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """One entry for each axis (an int, a slice or an integer tensor), with None and ... left where they stood."""
    used = sum(item.ndim if is_mask(item) else item is not None and item is not ... for item in items)
    ellipses = sum(item is ... for item in items)
    if used > len(shape) or ellipses > 1:
        raise IndexError(f"Too many indices for a tensor of shape {shape}.")
    entries: list[Any] = []
    for item in items if ellipses else [*items, ...]:
        if item is ...:
            entries += [..., *[slice(None)] * (len(shape) - used)]
        elif is_mask(item):
            axis = sum(entry is not None and entry is not ... for entry in entries)
            if item.shape != shape[axis : axis + item.ndim]:
                raise IndexError(f"A mask of shape {item.shape} does not fit axis {axis} of shape {shape}.")
            entries += map(Tensor, np.nonzero(_concrete(item)))
        else:
            entries.append(as_tensor(item) if isinstance(item, np.ndarray) else item)
    return entries


def _entry(item: Any) -> Any:
    if item is None or item is ... or type(item) in (slice, int):
        return item
    if isinstance(item, np.integer):
        return operator.index(item)
    if not isinstance(item, Tensor):
        item = np.asarray(item, None if np.size(item) else getattr(item, "dtype", np.int64))
    if item.dtype.kind not in "iub":
        raise IndexError(f"An index must hold integers or booleans, not {item.dtype}.")
    return item


def _concrete(item: Any) -> Any:
    return item._read("a boolean index, whose result's shape depends on it") if isinstance(item, Tensor) else item


def is_mask(item: Any) -> bool:
    return isinstance(item, Tensor | np.ndarray) and item.dtype == bool


def _ranges(entries: list[Any], shape: tuple[int, ...]) -> tuple[tuple[range, ...], list[int], dict[int, Tensor]]:
    """The slice to take, its shape once axes are added and dropped, and the index tensors by their axis in that."""
    advanced = any(isinstance(entry, Tensor) for entry in entries)
    ranges: list[range] = []
    sliced: list[int] = []
    index_arrays: dict[int, Tensor] = {}
    for entry in entries:
        if entry is None:
            sliced.append(1)
        elif entry is not ...:
            size = shape[len(ranges)]
            if isinstance(entry, int) and not -size <= entry < size:
                raise IndexError(f"index {entry} is out of bounds for axis {len(ranges)} with size {size}")
            if isinstance(entry, int) and not advanced:
                ranges.append(range(entry % size, entry % size + 1))
                continue
            if not isinstance(entry, slice):
                index_arrays[len(sliced)], entry = as_tensor(entry), slice(None)
            ranges.append(range(size)[entry])
            sliced.append(len(ranges[-1]))
    return tuple(ranges), sliced, index_arrays


def getitem(x: Any, index: Any) -> Tensor:
    out = _indexed(x, index)
    if not out.origin:
        return out
    return alias(out, x, key=tuple(map(_frozen, index if isinstance(index, tuple) else (index,))))


def _frozen(item: Any) -> Any:
    """A slice's bounds as ints: a tensor or an array among them may change before `+=` uses the slice again."""
    if type(item) is not slice:
        return item
    return slice(*[None if bound is None else operator.index(bound) for bound in (item.start, item.stop, item.step)])


def _indexed(x: Tensor, index: Any) -> Tensor:
    if isinstance(index, Tensor) and index.dtype.kind == "i" and x.ndim:
        return apply(p.gather, (x, index), {"wrap": True})
    items = [_entry(item) for item in (index if isinstance(index, tuple) else (index,))]
    whole = tuple(map(range, x.shape))
    if len(items) <= len(whole) and {*map(type, items)} == {slice}:  # the commonest index needs none of the parsing
        ranges = (*map(operator.getitem, whole, items), *whole[len(items) :])
        return x.reshape(x.shape) if ranges == whole else alias(apply(p.take_slice, (x,), {"ranges": ranges}), x)
    if any(is_mask(item) and not item.ndim for item in items):  # a scalar mask adds an axis: leave it to NumPy
        return x.reshape(x.size)[np.arange(x.size).reshape(x.shape)[tuple(map(_concrete, items))]]
    entries = _parse(items, x.shape)
    ranges, shape, index_arrays = _ranges(entries, x.shape)
    out = x if ranges == whole else alias(apply(p.take_slice, (x,), {"ranges": ranges}), x)
    if (out is x and not index_arrays) or list(out.shape) != shape:
        out = out.reshape(shape)
    if not index_arrays:
        return out
    rest = [axis for axis in range(out.ndim) if axis not in index_arrays]
    if [*index_arrays, *rest] != list(range(out.ndim)):
        out = out.transpose([*index_arrays, *rest])
    out = apply(p.gather, (out, *index_arrays.values()), {"wrap": True})
    # In NumPy's advanced indexing the indexed axes come first, unless the index arrays are adjacent.
    positions = [i for i, entry in enumerate(entries) if isinstance(entry, Tensor | int)]
    before, picked = min(index_arrays), out.ndim - len(rest)
    if before and positions[-1] - positions[0] == len(positions) - 1:
        order = (*range(picked, picked + before), *range(picked), *range(picked + before, out.ndim))
        out = apply(p.transpose, (out,), {"axes": order})
    return out
