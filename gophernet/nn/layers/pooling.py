"""Pooling: one value for each window of a sequence or an image."""

import math
from typing import Any

import numpy as np

import minigrad as mg

from ..checks import Size, sizes
from ..module import Layer
from .convolution import AXES, padded, patches, reaches


class Spatial(Layer):
    """A layer without weights that works on the last `_rank` axes of each channel."""

    _rank: int

    def _checked(self, x: Any) -> mg.Tensor:
        x = mg.as_tensor(x)
        if x.ndim - self._rank not in (1, 2):
            raise self._wrong_shape(x, f"(rows, channels, {AXES[self._rank]})")
        return x if x.dtype.kind == "f" else x.astype(np.float32)


class _Pool(Spatial):
    def __init__(self, kernel_size: Size, stride: Size | None, padding: Size, dilation: Size, ceil_mode: bool) -> None:
        super().__init__()
        self.kernel_size = sizes("kernel_size", kernel_size, self._rank)
        self.stride = self.kernel_size if stride is None else sizes("stride", stride, self._rank)
        self.padding, self.dilation = sizes("padding", padding, self._rank, 0), sizes("dilation", dilation, self._rank)
        self.ceil_mode = ceil_mode
        if any(2 * width > size for width, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"A pool's padding can be at most half its size, {self.kernel_size}, not {padding}.")

    def _windows(self, x: mg.Tensor, border: float, beyond: float) -> mg.Tensor:
        """`border` fills the padding, and `beyond` the part of a last window that hangs over even that."""
        overhangs, reach = [], reaches(self.kernel_size, self.dilation)
        for length, size, step, width in zip(x.shape[-self._rank :], reach, self.stride, self.padding, strict=True):
            last = -((size - length - 2 * width) // step) * step  # where the last window starts, rounding up
            counts = self.ceil_mode and last < length + width
            overhangs.append((0, last + size - length - 2 * width if counts else 0))
        x = padded(padded(x, [(width, width) for width in self.padding], value=border), overhangs, value=beyond)
        return patches(x, self.kernel_size, self.stride, self.dilation)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode)

    def forward(self, x: Any) -> mg.Tensor:
        return self._windows(self._checked(x), -math.inf, -math.inf).max(tuple(range(-self._rank, 0)))


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, x: Any) -> mg.Tensor:
        x, taps = self._checked(x), tuple(range(-self._rank, 0))
        if self.count_include_pad and not self.ceil_mode:
            return self._windows(x, 0, 0).mean(taps)
        counted = self._windows(mg.ones(x.shape[-self._rank :], x.dtype), int(self.count_include_pad), 0)
        return self._windows(x, 0, 0).sum(taps) / counted.sum(taps)


class MaxPool1d(_MaxPool):
    """The largest value in each window of a sequence. See `MaxPool2d`."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The largest value in each window. The stride defaults to the window's size. Ties share the gradient.

    With `ceil_mode`, a last window that only partly fits is kept.
    """

    _rank = 2


class AvgPool1d(_AvgPool):
    """The mean of each window of a sequence. See `AvgPool2d`."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window. The stride defaults to the window's size.

    Padding counts as zeros unless `count_include_pad` is off. With `ceil_mode`, a last window that only partly fits is
    kept.
    """

    _rank = 2
