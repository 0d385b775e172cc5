"""Putting results into the forms that leave the server: bytes for pictures, and code for people to copy."""

from typing import Any

import numpy as np

from gophernet import nn


def as_bytes(values: np.ndarray, low: float, high: float) -> bytes:
    """The values from `low` to `high` as 0 to 255, for a page to colour. NaN becomes 0."""
    return np.fmin(np.fmax((values - low) * (255 / (high - low)) + 0.5, 0), 255).astype(np.uint8).tobytes()


def sequential_code(model: nn.Sequential) -> str:
    """The Python that builds a network like this one."""
    return "gn.Sequential(\n" + "".join(f"    gn.{layer!r},\n" for layer in model) + ")"


def arguments_code(arguments: dict[str, Any]) -> str:
    """Keyword arguments, to follow a call's first one."""
    return "".join(f", {name}={value!r}" for name, value in arguments.items())
