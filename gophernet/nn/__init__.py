"""Layers, losses, optimizers and schedules, with PyTorch's names. Each is also offered as `gophernet.NAME`."""

from .layers.activations import GELU, LeakyReLU, ReLU, ScaledTanh, Sigmoid, Softmax, Tanh
from .layers.attention import MultiheadAttention, SelfAttention
from .layers.augmentation import RandomAffine
from .layers.basic import Dropout, Embedding, Flatten, Identity, Linear, Unflatten
from .layers.convolution import AvgPool2d, Conv2d, MaxPool2d
from .layers.normalization import BatchNorm1d, BatchNorm2d, LayerNorm
from .losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    L1Loss,
    Loss,
    MSELoss,
    SquaredError,
    one_hot,
)
from .module import Module, Sequential
from .optim.optimizers import SGD, Adam, AdamW, Hyperparameter, Optimizer, RMSprop, clip_grad_norm_, clip_grad_value_
from .optim.schedules import CosineSchedule, OneCycleSchedule, StepSchedule
from .parameter import Parameter

# fmt: off
__all__ = [  # noqa: RUF022
    "Module", "Sequential", "Parameter",
    "Linear", "Embedding", "Dropout", "Identity", "Flatten", "Unflatten", "Conv2d", "MaxPool2d", "AvgPool2d",
    "BatchNorm1d", "BatchNorm2d", "LayerNorm", "MultiheadAttention", "SelfAttention", "RandomAffine",
    "Sigmoid", "Tanh", "ScaledTanh", "ReLU", "LeakyReLU", "GELU", "Softmax",
    "Loss", "SquaredError", "MSELoss", "L1Loss", "HuberLoss", "CrossEntropyLoss", "BCELoss", "BCEWithLogitsLoss",
    "one_hot",
    "Optimizer", "Hyperparameter", "SGD", "Adam", "AdamW", "RMSprop", "clip_grad_norm_", "clip_grad_value_",
    "CosineSchedule", "StepSchedule", "OneCycleSchedule",
]
# fmt: on
