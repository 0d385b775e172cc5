"""Convolution and pooling, over images of shape (rows, channels, height, width)."""

import math
from typing import Any

import minigrad as mg

from ..checks import float_type, pair, whole
from ..module import Layer, as_floats
from ..parameter import Parameter, uniform

Size = int | tuple[int, int]


def _padded(x: mg.Tensor, widths: list[tuple[int, int]], value: float = 0) -> mg.Tensor:
    return mg.pad(x, [(0, 0)] * (x.ndim - 2) + widths, constant_values=value) if any(map(any, widths)) else x


class Conv2d(Layer):
    """Slides `out_channels` filters over an image.

    Args:
        in_channels: The input's channels: 1 for grey, 3 for colour.
        out_channels: The number of filters.
        kernel_size: A filter's side, or its height and width.
        stride: The step between positions.
        padding: Zeros added on each side, "valid" for none, or "same" to keep the image's size.
        dilation: The step between a filter's taps.
        bias: Whether each filter adds a constant.
        dtype: float32 or float64.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        *,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = whole("in_channels", in_channels), whole("out_channels", out_channels)
        self.kernel_size, self.stride = pair("kernel_size", kernel_size), pair("stride", stride)
        self.dilation, self.dtype = pair("dilation", dilation), float_type(dtype)
        if isinstance(padding, str) and padding != "valid" and (padding, self.stride) != ("same", (1, 1)):
            raise ValueError(f'padding must be a number, "valid", or "same" with a stride of 1, not {padding!r}.')
        self.padding = padding if padding == "same" else pair("padding", 0 if padding == "valid" else padding, 0)
        fan_in = in_channels * math.prod(self.kernel_size)
        self.weight = Parameter(uniform((out_channels, in_channels, *self.kernel_size), fan_in, self.dtype))
        self.bias = Parameter(uniform((out_channels,), fan_in, self.dtype)) if bias else None

    def forward(self, x: Any) -> mg.Tensor:
        x = as_floats(x, self.dtype)
        if x.ndim != 4 or x.shape[1] != self.in_channels:
            wanted = f"(rows, {self.in_channels}, height, width). For flat rows, put an Unflatten layer before it"
            raise self._wrong_shape(x, wanted)
        reach = tuple((size - 1) * step + 1 for size, step in zip(self.kernel_size, self.dilation, strict=True))
        if isinstance(self.padding, str):
            widths = [((size - 1) // 2, size // 2) for size in reach]
        else:
            widths = [(width, width) for width in self.padding]
        patches = mg.windows(_padded(x, widths), reach, self.stride)
        if self.dilation != (1, 1):
            patches = patches[..., :: self.dilation[0], :: self.dilation[1]]
        out = mg.einsum("nchwij,ocij->nohw", patches, self.weight)
        return out if self.bias is None else out + self.bias.reshape(-1, 1, 1)


class _Pool2d(Layer):
    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        super().__init__()
        self.kernel_size, self.padding = pair("kernel_size", kernel_size), pair("padding", padding, 0)
        self.stride = self.kernel_size if stride is None else pair("stride", stride)
        if any(2 * width > size for width, size in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"A pool's padding can be at most half its size, {self.kernel_size}, not {padding}.")

    def _windows(self, x: Any, border: float) -> mg.Tensor:
        x = mg.as_tensor(x)
        if x.ndim not in (3, 4):
            raise self._wrong_shape(x, "(rows, channels, height, width)")
        x = x if x.dtype.kind == "f" else x.astype("float32")
        return mg.windows(_padded(x, [(width, width) for width in self.padding], border), self.kernel_size, self.stride)


class MaxPool2d(_Pool2d):
    """The largest value in each window. The stride defaults to the window's size. Ties share the gradient."""

    def forward(self, x: Any) -> mg.Tensor:
        return self._windows(x, -math.inf).max((-2, -1))


class AvgPool2d(_Pool2d):
    """The mean of each window, in which padding counts as zeros. The stride defaults to the window's size."""

    def forward(self, x: Any) -> mg.Tensor:
        return self._windows(x, 0).mean((-2, -1))
