"""Layers that bring values to mean 0 and variance 1, then give them a learned scale and shift."""

import math
from typing import Any

import numpy as np

import minigrad as mg

from ..checks import float_type, number, whole, wholes
from ..module import Layer, as_floats
from ..parameter import Parameter, filled


class LastAxesNorm(Layer):
    """What `LayerNorm` and `RMSNorm` share."""

    _centres: bool

    def __init__(
        self,
        normalized_shape: int | tuple[int, ...],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = wholes("normalized_shape", normalized_shape)
        self.eps, self.elementwise_affine, self.dtype = number("eps", eps), elementwise_affine, float_type(dtype)
        self.weight = Parameter(filled(shape, 1, self.dtype)) if elementwise_affine else None
        self.bias = Parameter(filled(shape, 0, self.dtype)) if elementwise_affine and bias else None

    def forward(self, x: Any) -> mg.Tensor:
        x, count = as_floats(x, self.dtype), len(self.normalized_shape)
        if x.shape[-count:] != self.normalized_shape:
            raise self._wrong_shape(x, f"a shape that ends in {self.normalized_shape}")
        axes = tuple(range(-count, 0))
        out = _unit_rms(x - x.mean(axes, keepdims=True) if self._centres else x, axes, self.eps)
        out = out if self.weight is None else out * self.weight
        return out if self.bias is None else out + self.bias


class LayerNorm(LastAxesNorm):
    """Normalizes each sample over its last axes, whose sizes are `normalized_shape`."""

    _centres = True


class RMSNorm(LastAxesNorm):
    """Divides each sample by the root mean square of its last axes. `eps` defaults to the dtype's machine epsilon."""

    _centres = False

    def __init__(
        self,
        normalized_shape: int | tuple[int, ...],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        eps = float(np.finfo(float_type(dtype)).eps) if eps is None else eps
        super().__init__(normalized_shape, eps, elementwise_affine, bias=False, dtype=dtype)


class GroupNorm(Layer):
    """Splits each sample's channels into `num_groups`, and normalizes each group. It takes (rows, channels, ...)."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, *, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_groups, self.num_channels = whole("num_groups", num_groups), whole("num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"num_channels must be a multiple of num_groups, not {num_channels} and {num_groups}.")
        self.eps, self.affine, self.dtype = number("eps", eps), affine, float_type(dtype)
        self.weight = Parameter(filled((num_channels,), 1, self.dtype)) if affine else None
        self.bias = Parameter(filled((num_channels,), 0, self.dtype)) if affine else None

    def forward(self, x: Any) -> mg.Tensor:
        x = as_floats(x, self.dtype)
        if x.shape[1:2] != (self.num_channels,):
            raise self._wrong_shape(x, f"(rows, {self.num_channels}, ...)")
        groups = x.reshape(x.shape[0], self.num_groups, math.prod(x.shape[1:]) // self.num_groups)
        out = _unit_rms(groups - groups.mean(2, keepdims=True), (2,), self.eps).reshape(x.shape)
        per_channel = (-1,) + (1,) * (x.ndim - 2)
        out = out if self.weight is None else out * self.weight.reshape(per_channel)
        return out if self.bias is None else out + self.bias.reshape(per_channel)


def _unit_rms(x: mg.Tensor, axes: tuple[int, ...], eps: float) -> mg.Tensor:
    """`x` divided by its root mean square over `axes`."""
    return x * (1 / mg.sqrt((x**2).mean(axes, keepdims=True) + eps))


class BatchNorm(Layer):
    """What `BatchNorm1d` and `BatchNorm2d` share."""

    _ranks: tuple[int, ...]
    _layout: str
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_features, self.affine, self.dtype = whole("num_features", num_features), affine, float_type(dtype)
        self.eps, self.momentum = number("eps", eps), number("momentum", momentum, 0, 1)
        shape = (num_features,)
        self.weight = Parameter(filled(shape, 1, self.dtype)) if affine else None
        self.bias = Parameter(filled(shape, 0, self.dtype)) if affine else None
        self.track_running_stats = track_running_stats
        self.running_mean = self.running_var = self.num_batches_tracked = None
        if track_running_stats:
            self.running_mean, self.running_var = filled(shape, 0, self.dtype), filled(shape, 1, self.dtype)
            self.num_batches_tracked = mg.zeros((), np.int64)

    def forward(self, x: Any) -> mg.Tensor:
        x = as_floats(x, self.dtype)
        if x.ndim not in self._ranks or x.shape[1] != self.num_features:
            raise self._wrong_shape(x, self._layout.format(self.num_features))
        per_channel, others = (-1,) + (1,) * (x.ndim - 2), (0, *range(2, x.ndim))
        if self.training or self.running_mean is None:
            mean = x.mean(others)
            # `rest` is zero, but carries the mean's derivative, which then needs no sum of its own over the batch.
            centred, rest = x - mean.detach().reshape(per_channel), mean - mean.detach()
            variance = (centred**2).mean(others) - rest**2
            self._track(mean, variance, x.size // self.num_features)
        else:
            centred, rest, variance = x - self.running_mean.reshape(per_channel), 0, self.running_var
        scale = (1 if self.weight is None else self.weight) / mg.sqrt(variance + self.eps)
        shift = (0 if self.bias is None else self.bias) - rest * scale
        return centred * scale.reshape(per_channel) + shift.reshape(per_channel)

    def _track(self, mean: mg.Tensor, variance: mg.Tensor, count: int) -> None:
        if count < 2:
            raise ValueError(
                f"{type(self).__name__} cannot train on one row at a time, since one value has no spread. Use a "
                "batch_size of 2 or more, or LayerNorm; to predict, call model.eval() first."
            )
        if not self.track_running_stats:
            return
        new, old = self.momentum, 1 - self.momentum

        def blend(means: Any, variances: Any, batches: Any, mean: Any, variance: Any) -> tuple[Any, ...]:
            return old * means + new * mean, old * variances + new * count / (count - 1) * variance, batches + 1

        mg.update(
            blend, (self.running_mean, self.running_var, self.num_batches_tracked), mean, variance, key=(new, count)
        )


class BatchNorm1d(BatchNorm):
    """Normalizes each feature over the batch in training, and by running averages of that in evaluation."""

    _ranks, _layout = (2, 3), "(rows, {0}) or (rows, {0}, length)"


class BatchNorm2d(BatchNorm):
    """Normalizes each channel over the batch in training, and by running averages of that in evaluation."""

    _ranks, _layout = (4,), "(rows, {0}, height, width)"
