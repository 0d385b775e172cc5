"""Convolutions and their transposes, along sequences (rows, channels, length) or over images (…, height, width)."""

import math
from typing import Any

import minigrad as mg

from ..checks import Size, choice, float_type, sizes, whole
from ..module import Layer, as_floats
from ..parameter import Parameter, uniform

_PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}  # NumPy's names
AXES = {1: "length", 2: "height, width"}


def padded(x: mg.Tensor, widths: list[tuple[int, int]], mode: str = "constant", value: float = 0) -> mg.Tensor:
    """`x` with a border around its last axes."""
    if not any(map(any, widths)):
        return x
    return mg.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, mode, constant_values=value)


def reaches(kernel: tuple[int, ...], dilation: tuple[int, ...]) -> tuple[int, ...]:
    """How far a window stretches along each axis, when its taps are `dilation` apart."""
    return tuple((size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True))


def patches(x: mg.Tensor, kernel: tuple[int, ...], stride: tuple[int, ...], dilation: tuple[int, ...]) -> mg.Tensor:
    """The values under a window at each of its positions: (…, positions…, taps…)."""
    windows = mg.windows(x, reaches(kernel, dilation), stride)
    return windows if max(dilation) == 1 else windows[..., *(slice(None, None, step) for step in dilation)]


class _Filters(Layer):
    """What a convolution shares with its transpose. In einsum, n is rows, g groups, c inputs and o outputs."""

    _rank: int
    _transposed = False

    def __init__(
        self, inputs: int, outputs: int, kernel: Size, stride: Size, dilation: Size, groups: int, bias: bool, dtype: Any
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = whole("in_channels", inputs), whole("out_channels", outputs)
        self.kernel_size, self.stride = sizes("kernel_size", kernel, self._rank), sizes("stride", stride, self._rank)
        self.dilation, self.groups = sizes("dilation", dilation, self._rank), whole("groups", groups)
        self.dtype = float_type(dtype)
        if inputs % groups or outputs % groups:
            raise ValueError(f"groups must divide both numbers of channels, {inputs} and {outputs}, but is {groups}.")
        first, second = (inputs, outputs) if self._transposed else (outputs, inputs)
        shape = first, second // groups, *self.kernel_size
        self.weight = Parameter(uniform(shape, math.prod(shape[1:]), self.dtype))
        self.bias = Parameter(uniform((outputs,), math.prod(shape[1:]), self.dtype)) if bias else None

    def forward(self, x: Any) -> mg.Tensor:
        x = as_floats(x, self.dtype)
        if x.ndim != 2 + self._rank or x.shape[1] != self.in_channels:
            wanted = f"(rows, {self.in_channels}, {AXES[self._rank]}). For flat rows, put an Unflatten layer before it"
            raise self._wrong_shape(x, wanted)
        out = self._filtered(x, "hw"[-self._rank :], "ij"[-self._rank :])
        return out if self.bias is None else out + self.bias.reshape(-1, *[1] * self._rank)

    def _filtered(self, x: mg.Tensor, places: str, taps: str) -> mg.Tensor:
        raise NotImplementedError

    def _product(self, terms: str, x: mg.Tensor) -> mg.Tensor:
        """The einsum of `x` and the weight, with each group of channels kept to itself."""
        groups, weight = self.groups, self.weight
        if groups == 1:
            return mg.einsum(terms.replace("g", ""), x, weight)
        x = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
        out = mg.einsum(terms, x, weight.reshape(groups, -1, *weight.shape[1:]))
        return out.reshape(len(x), self.out_channels, *out.shape[3:])


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups, bias, dtype)
        if isinstance(padding, str) and padding != "valid" and (padding, max(self.stride)) != ("same", 1):
            raise ValueError(f'padding must be a number, "valid", or "same" with a stride of 1, not {padding!r}.')
        padding = 0 if padding == "valid" else padding
        self.padding = padding if padding == "same" else sizes("padding", padding, self._rank, 0)
        self.padding_mode = choice("padding_mode", padding_mode, _PADDING_MODES)

    def _filtered(self, x: mg.Tensor, places: str, taps: str) -> mg.Tensor:
        if isinstance(self.padding, str):
            widths = [((size - 1) // 2, size // 2) for size in reaches(self.kernel_size, self.dilation)]
        else:
            widths = [(width, width) for width in self.padding]
        x = patches(padded(x, widths, _PADDING_MODES[self.padding_mode]), self.kernel_size, self.stride, self.dilation)
        return self._product(f"ngc{places}{taps},goc{taps}->ngo{places}", x)


class Conv1d(_Conv):
    """Slides `out_channels` filters along a sequence of shape (rows, channels, length). See `Conv2d`."""

    _rank = 1


class Conv2d(_Conv):
    """Slides `out_channels` filters over an image.

    Args:
        in_channels: The input's channels: 1 for grey, 3 for colour.
        out_channels: The number of filters.
        kernel_size: A filter's side, or its height and width.
        stride: The step between positions.
        padding: The border added on each side, "valid" for none, or "same" to keep the image's size.
        dilation: The step between a filter's taps.
        groups: Splits the channels into this many groups, each with filters of its own.
        bias: Whether each filter adds a constant.
        padding_mode: What fills the border: "zeros", "reflect", "replicate" or "circular".
        dtype: float32 or float64.
    """

    _rank = 2


class _ConvTranspose(_Filters):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups, bias, dtype)
        self.padding = sizes("padding", padding, self._rank, 0)
        self.output_padding = extras = sizes("output_padding", output_padding, self._rank, 0)
        if any(extra >= max(steps) for extra, *steps in zip(extras, self.stride, self.dilation, strict=True)):
            raise ValueError(f"output_padding must be less than the stride or the dilation, not {output_padding}.")

    def _filtered(self, x: mg.Tensor, places: str, taps: str) -> mg.Tensor:
        stamps = self._product(f"ngc{places},gco{taps}->ngo{places}{taps}", x)
        reach, canvas, kept = reaches(self.kernel_size, self.dilation), [], []
        if max(self.dilation) > 1:  # spread each stamp's taps out, with zeros between
            stamps = mg.fold(stamps[..., *[None] * self._rank], reach, self.dilation)
        for axis, (trim, extra) in enumerate(zip(self.padding, self.output_padding, strict=True)):
            canvas.append((x.shape[2 + axis] - 1) * self.stride[axis] + reach[axis])
            kept.append(slice(trim, canvas[-1] - trim + extra))
        if any(part.start >= part.stop for part in kept):
            raise self._wrong_shape(x, "a larger input, for its padding would leave nothing")
        out = mg.fold(stamps, tuple(canvas), self.stride)
        return padded(out, [(0, max(part.stop - size, 0)) for part, size in zip(kept, canvas, strict=True)])[..., *kept]


class ConvTranspose1d(_ConvTranspose):
    """Lengthens a sequence of shape (rows, channels, length). See `ConvTranspose2d`."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """Enlarges an image: each pixel stamps the filters onto the output, `stride` apart, and overlaps add up.

    It undoes the change of size that a `Conv2d` with the same settings makes. `padding` is trimmed from each side, and
    `output_padding` is added to the bottom and the right. Kernel 4, stride 2 and padding 1 double each side.
    """

    _rank = 2
