"""The Go Gophernet's three faults in backpropagation, as rules that any of its networks can train with.

- order: it updates a layer's weights before it sends the error back through them.
- slope: it takes tanh's slope to be 1 − tanh(o)², though the output o has been through tanh already.
- shortcut: it sends back the bare error, without the layer's slope.
"""

from collections.abc import Callable, Collection
from typing import Any, Literal, get_args

import numpy as np

import minigrad as mg
from gophernet import nn

Fault = Literal["order", "slope", "shortcut"]
FAULTS: tuple[Fault, ...] = get_args(Fault)

# Each activator's slope, from its output.
_SLOPES: dict[type, Callable[[Any], Any]] = {
    nn.Sigmoid: lambda out: out * (1 - out),
    nn.Tanh: lambda out: 1 - out**2,
    nn.ScaledTanh: lambda out: 2 / 3 * (1.7159 - out**2 / 1.7159),
    nn.ReLU: lambda out: out > 0,
    nn.Identity: lambda out: 1,
}


class FaultyLayer(nn.Module):
    """A `Linear` without a bias and its activator as one op, whose derivative has the given faults."""

    def __init__(self, linear: nn.Linear, activator: nn.Module, faults: Collection[Fault], rate: float) -> None:
        super().__init__()
        slope, order, shortcut = _SLOPES[type(activator)], "order" in faults, "shortcut" in faults
        tanh_twice = "slope" in faults and isinstance(activator, nn.Tanh)

        def forward(a: Any, weights: Any) -> Any:
            return activator(a @ weights.T)

        def delta(g: Any, out: Any) -> Any:
            return g * slope(np.tanh(out) if tanh_twice else out)

        def to_weights(g: Any, out: Any, a: Any, weights: Any) -> Any:
            return delta(g, out).T @ a

        def to_input(g: Any, out: Any, a: Any, weights: Any) -> Any:
            error = g if shortcut else delta(g, out)
            return error @ (weights - rate * to_weights(g, out, a, weights) if order else weights)

        self.weight, self.op = linear.weight, mg.custom_op(forward, to_input, to_weights, name="faulty_layer")

    def forward(self, x: Any) -> mg.Tensor:
        return self.op(mg.as_tensor(x).astype(self.weight.dtype), self.weight)


def with_faults(model: nn.Sequential, faults: Collection[Fault], rate: float) -> nn.Sequential:
    """A network that shares `model`'s weights and outputs, but goes back through them with these faults.

    Args:
        model: `Linear` layers without biases, each followed by its activator. The last may have none.
        faults: Any of `FAULTS`. The slope fault concerns only `Tanh`.
        rate: The rate of the plain `SGD` that will train it, which the order fault needs to know.
    """
    if unknown := set(faults) - set(FAULTS):
        raise ValueError(f"There is no fault {min(unknown)!r}. The faults are {', '.join(FAULTS)}.")
    layers: list[Any] = [*model, nn.Identity()]
    pairs = list(zip(layers[::2], layers[1::2], strict=False))
    if not all(isinstance(a, nn.Linear) and a.bias is None and type(b) in _SLOPES for a, b in pairs):
        raise ValueError("Go's networks are Linear(..., bias=False), each before Sigmoid, Tanh, ScaledTanh or ReLU.")
    return nn.Sequential(*(FaultyLayer(*pair, faults, rate) for pair in pairs)) if faults else model
