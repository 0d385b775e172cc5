"""A counter-based random number generator, which gives the same numbers eagerly and compiled.

The state is one counter, held in a tensor. A draw advances it and hashes it with each element's position, using
ordinary integer ops, so the compiler needs to know nothing about randomness. Each thread has its own stream.
"""

from __future__ import annotations

import math
import operator
import os
import threading
from typing import Any

import numpy as np

from .hooks.modes import Switch, is_observed, is_tracing
from .ops.elementwise import cos, floats, log, sqrt
from .ops.sequences import argsort
from .tensor import Tensor, as_tensor

_GOLDEN = 0x9E3779B97F4A7C15
_MODULUS = 1 << 64
_SMALL_DRAW = 16_384  # numbers. Fewer are never evaluated lazily, so plain arrays spare the cost of thirty tensors


class _Stream(threading.local):
    def __init__(self) -> None:
        with Switch("observer", None):  # a thread's first draw may come inside a trace
            self.counter = Tensor([int.from_bytes(os.urandom(8))], dtype=np.uint64)


_stream = _Stream()


def seed(value: int) -> None:
    """Restart this thread's random stream, which weights, shuffling and dropout all draw from."""
    set_state(_mix64(Tensor([int(value) % _MODULUS], dtype=np.uint64)).item())


def get_state() -> int:
    """The stream's position, for `set_state`."""
    return _stream.counter.item()


def set_state(state: int) -> None:
    """Continue the stream from a position that `get_state` gave."""
    _stream.counter.assign(np.array([state], np.uint64))


def _mix64(x: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def splitmix64(count: int) -> np.ndarray:
    """SplitMix64's first numbers from seed 0. They leave the stream alone, and are the same in every release."""
    return _mix64(np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN)


def _next_key(as_array: bool = False) -> Any:
    _stream.counter += _GOLDEN
    return _mix64(_stream.counter.numpy() if as_array else _stream.counter)


def _uniform24(shape: tuple[int, ...], dtype: Any) -> Tensor:
    """Uniform in [0, 1), in steps of 2⁻²⁴. The hash is MurmurHash3's last stage, with the key mixed in twice."""
    on_arrays = bool(shape) and math.prod(shape) < _SMALL_DRAW and not is_observed()
    key = _next_key(on_arrays).reshape(())
    x = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape) * np.uint32(_GOLDEN >> 32) + key.astype(np.uint32)
    x = (x ^ (x >> 16)) * 0x85EBCA6B + (key >> 32).astype(np.uint32)
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    bits = 11 if np.dtype(dtype) == np.float16 else 24  # float16 holds no more
    x = ((x ^ (x >> 16)) >> (32 - bits)).astype(np.int32).astype(dtype) * 2.0**-bits
    return Tensor(x, copy=False) if on_arrays else x


def _shape(name: str, size: Any, *params: Any) -> tuple[int, ...]:
    """The shape of a draw: `size`, broadcast with the distribution's parameters."""
    if size is None and isinstance(params[0], tuple | list) and all(type(x) is int for x in params[0]):
        raise TypeError(f"The first argument of {name} is not the shape. Write mg.random.{name}(size={params[0]}).")
    given = () if size is None else tuple(size) if np.iterable(size) else (size,)
    return np.broadcast_shapes(given, *map(np.shape, params))


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Tensor:
    """Uniformly distributed numbers from `low` up to `high`."""
    return _uniform24(_shape("uniform", size, low, high), dtype) * (high - low) + low


def normal(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Tensor:
    """Normally distributed numbers with mean `loc` and standard deviation `scale`."""
    size = _shape("normal", size, loc, scale)
    return sqrt(-2 * log(1 - _uniform24(size, dtype))) * cos(2 * math.pi * _uniform24(size, dtype)) * scale + loc


def integers(low: int, high: int, size: Any = None) -> Tensor:
    """Integers from `low` (inclusive) to `high` (exclusive)."""
    low, high, size = operator.index(low), operator.index(high), _shape("integers", size, low)
    if high <= low:
        raise ValueError(f"There are no whole numbers from {low} up to {high}. Make high larger than low.")
    return (_uniform48(size) * (high - low)).astype(np.int64) + low


def _uniform48(shape: tuple[int, ...]) -> Tensor:
    """Uniform in [0, 1), in steps of 2⁻⁴⁸."""
    return _uniform24(shape, np.float64) + _uniform24(shape, np.float64) * 2.0**-24


def _population(x: Any) -> Tensor:
    return Tensor(np.arange(x)) if isinstance(x, int | np.integer) else as_tensor(x)


def permutation(x: Any) -> Tensor:
    """The rows of `x` in a random order or, for a whole number, the numbers below it."""
    x = _population(x)
    return x[argsort(_uniform48((len(x),)))]


def _gumbel(shape: tuple[int, ...]) -> Tensor:
    """Gumbel noise: the argmax of log-probabilities plus this noise is a sample from them (the Gumbel-max trick)."""
    return -log(-log(_uniform48(shape) + 2.0**-49))


def categorical(scores: Any, axis: int = -1) -> Tensor:
    """An index along `axis`, drawn with the probabilities that softmax gives to the scores."""
    scores = floats(scores).detach()
    return (scores + _gumbel(scores.shape)).argmax(axis)


def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Tensor:
    """Rows of `a` or, for a whole number, numbers below it. `p` gives each one's probability."""
    a, shape = _population(a), _shape("choice", size, 0)
    count, probs = math.prod(shape), None if p is None else as_tensor(p).detach().astype(np.float64)
    if probs is not None and probs.shape != (len(a),):
        raise ValueError(f"p needs one probability for each of {len(a)} choices, not shape {probs.shape}.")
    traced = isinstance(p, Tensor) and is_tracing()  # its values cannot be checked yet
    known = None if p is None or traced else np.asarray(probs if isinstance(p, Tensor) else p)
    if known is not None and not (known.min() >= 0 and abs(known.sum() - 1) < 1e-3):
        raise ValueError("p must hold probabilities that sum to 1. For raw scores, use mg.random.categorical.")
    if not replace:
        if count > (possible := len(a) if known is None else np.count_nonzero(known)):
            raise ValueError(
                f"There are {possible} choices, too few to draw {count} different ones. Pass replace=True."
            )
        with np.errstate(divide="ignore"):
            keys = _gumbel((len(a),)) + (0 if probs is None else log(probs))
        return a[argsort(-keys)[:count].reshape(shape)]
    if probs is None:
        return a[integers(0, len(a), shape)]
    totals = probs.cumsum()
    return a[_searchsorted(totals, _uniform48(shape) * totals[-1])]


def _searchsorted(ascending: Tensor, x: Tensor) -> Tensor:
    """A binary search for each of `x`, all of which lie below the last value."""
    count, last = Tensor(np.zeros(x.shape, np.int64)), len(ascending) - 1
    for bit in reversed(range(last.bit_length())):
        count = count + (ascending[(count + 2**bit - 1).clip(None, last)] <= x) * 2**bit
    return count


def generator() -> np.random.Generator:
    """A NumPy generator seeded from the stream, for work outside compiled steps, such as shuffling."""
    return np.random.default_rng(_next_key()._read("the random stream's, to make a layer or to shuffle").item())
