"""Layers that bring values to mean 0 and variance 1, then give them a learned scale and shift."""

from typing import Any

import numpy as np

import minigrad as mg

from ..checks import float_type, number, whole, wholes
from ..module import Layer, as_floats
from ..parameter import Parameter, filled


class LayerNorm(Layer):
    """Normalizes each sample over its last axes, whose sizes are `normalized_shape`."""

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
        centred = x - x.mean(axes, keepdims=True)
        out = centred * (1 / mg.sqrt((centred**2).mean(axes, keepdims=True) + self.eps))
        out = out if self.weight is None else out * self.weight
        return out if self.bias is None else out + self.bias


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
        by_batch = self.training or self.running_mean is None
        mean = x.mean(others) if by_batch else self.running_mean
        centred = x - mean.reshape(per_channel)
        variance = (centred**2).mean(others) if by_batch else self.running_var
        if by_batch:
            self._track(mean, variance, x.size // self.num_features)
        scale = (1 if self.weight is None else self.weight) / mg.sqrt(variance + self.eps)
        out = centred * scale.reshape(per_channel)
        return out if self.bias is None else out + self.bias.reshape(per_channel)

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
