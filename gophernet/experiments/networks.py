"""The network, loss and optimizer that a recipe describes."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from gophernet import nn
from gophernet.wording import option
from minigrad import Tensor

from .recipes import Recipe

MAX_PARAMETERS = 100_000_000
MAX_ACTIVATIONS = 500_000_000  # of one batch, over all layers

_ACTIVATORS: dict[str, Callable[[], nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "lecun-tanh": nn.ScaledTanh,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
}
_MOMENTUM = 0.9
_SMALLEST_SIDE = 4
_LARGE_SIDE = 20


def check_fit(recipe: Recipe, rows: int, inputs: int, outputs: int, image_shape: Sequence[int] | None = None) -> None:
    """Refuse a recipe that does not suit this data or is too large, before any memory is spent on it."""
    if (recipe.channels or recipe.augment) and (not image_shape or min(image_shape[1:]) < _SMALLEST_SIDE):
        raise ValueError(
            f"Convolutions and {option('augment')} need images of at least {_SMALLEST_SIDE}×{_SMALLEST_SIDE} pixels, "
            f"and these rows are not. Use {option('preset', 'mlp')}."
        )
    widths = _dense_widths(recipe, inputs, outputs, image_shape)
    parameters = sum(before * after for before, after in pairwise(widths)) + 50 * recipe.channels**2
    if parameters > MAX_PARAMETERS:
        raise ValueError(
            f"This network would have about {parameters:,} weights, and the limit is {MAX_PARAMETERS:,}. "
            f"Lower {option('hidden')} or {option('layers')}."
        )
    if min(recipe.batch_size, rows) * (sum(widths) + 3 * recipe.channels * inputs) > MAX_ACTIVATIONS:
        raise ValueError(
            f"A batch would hold over {MAX_ACTIVATIONS:,} values in this network. Lower {option('batch_size')}."
        )


def build_network(recipe: Recipe, inputs: int, outputs: int, image_shape: Sequence[int] | None = None) -> nn.Sequential:
    """A new network for a settled recipe. It takes flat rows, and under the cross-entropies it gives logits."""
    activator = _ACTIVATORS[recipe.activator]
    layers = _image_layers(recipe, image_shape) if image_shape and recipe.channels else []
    *hidden, last = pairwise(_dense_widths(recipe, inputs, outputs, image_shape))
    for sizes in hidden:
        layers += [nn.Linear(*sizes, bias=recipe.bias), activator()]
        layers += [nn.Dropout(recipe.dropout)] if recipe.dropout else []
    layers.append(nn.Linear(*last, bias=recipe.bias))
    if recipe.loss == "squared" and recipe.output_activator in _ACTIVATORS:
        layers.append(_ACTIVATORS[recipe.output_activator]())
    return nn.Sequential(*layers)


def _image_layers(recipe: Recipe, shape: Sequence[int]) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Unflatten(1, tuple(shape))]
    channels = (shape[0], recipe.channels, 2 * recipe.channels)
    for (before, after), (kernel, padding, pool) in zip(pairwise(channels), _convolutions(shape), strict=True):
        layers.append(nn.Conv2d(before, after, kernel, padding=padding, bias=recipe.bias))
        # Pooling first gives the same result for a rising activator, with a quarter of the work.
        layers += [nn.MaxPool2d(pool)] if pool > 1 else []
        layers.append(_ACTIVATORS[recipe.activator]())
    return [*layers, nn.Flatten()]


def _convolutions(shape: Sequence[int]) -> list[tuple[int, int, int]]:
    """The kernel, padding and pooling of each convolution. A small image has no pixels to spare."""
    return [(5, 0, 2), (5, 0, 2)] if min(shape[1:]) >= _LARGE_SIDE else [(3, 1, 1), (3, 1, 2)]


def _dense_widths(recipe: Recipe, inputs: int, outputs: int, image_shape: Sequence[int] | None) -> list[int]:
    if recipe.channels and image_shape:
        _, height, width = image_shape
        for kernel, padding, pool in _convolutions(image_shape):
            height, width = ((side + 2 * padding - kernel + 1) // pool for side in (height, width))
        inputs = 2 * recipe.channels * height * width
    return [inputs, *[recipe.hidden] * (recipe.layers - 2), outputs]


def build_augmentation(recipe: Recipe, image_shape: Sequence[int] | None) -> nn.RandomAffine | None:
    """What jitters the training images, if the recipe asks for it. The share is of the size, or of a radian."""
    if not recipe.augment or not image_shape:
        return None
    share, paper = recipe.augment, recipe.input_range[0] if recipe.input_range else 0.0
    angle = math.degrees(share)
    return nn.RandomAffine(angle, share / 2, share, angle, fill=paper, image_shape=tuple(image_shape))


def build_loss(recipe: Recipe) -> nn.Loss:
    """The loss of a settled recipe."""
    if recipe.loss == "cross-entropy":
        return nn.CrossEntropyLoss(label_smoothing=recipe.smoothing)
    return nn.SquaredError() if recipe.loss == "squared" else SummedBinaryCrossEntropy()


class SummedBinaryCrossEntropy(nn.BCEWithLogitsLoss):
    """Summed over a row's outputs, as `SquaredError` is, so that a rate means the same under each loss."""

    def terms(self, prediction: Tensor, target: Tensor) -> Tensor:
        return super().terms(prediction, target) * prediction.shape[-1]


def encode_targets(recipe: Recipe, y: np.ndarray, classes: int) -> np.ndarray:
    """Labels, or a regression's values (`classes` is 0), in the form that a settled recipe's loss takes."""
    if not classes:
        return np.asarray(y, dtype=np.float32).reshape(len(y), -1)
    if recipe.targets is None:
        return y
    low, high = recipe.targets
    return nn.one_hot(y, classes, off=low, on=high)


def build_optimizer(recipe: Recipe, model: nn.Module) -> nn.Optimizer:
    """The optimizer of a settled recipe, at its full rate."""
    decay = recipe.weight_decay or 0.0
    if recipe.optimizer in ("sgd", "momentum"):
        momentum = _MOMENTUM if recipe.optimizer == "momentum" else 0.0
        return nn.SGD(model.parameters(), lr=recipe.rate, momentum=momentum, weight_decay=decay)
    kind = nn.AdamW if recipe.optimizer == "adamw" else nn.Adam
    return kind(model.parameters(), lr=recipe.rate, weight_decay=decay)
