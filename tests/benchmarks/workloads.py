"""The networks that are timed, with their data."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import gophernet as gn
import minigrad as mg

RATE, MOMENTUM = 0.001, 0.9
ACTIVATIONS = {"sigmoid": gn.Sigmoid, "tanh": gn.Tanh, "relu": gn.ReLU, "leaky-relu": gn.LeakyReLU, "gelu": gn.GELU}
OPTIMIZERS = {
    "sgd": lambda parameters: gn.SGD(parameters, lr=10 * RATE),
    "momentum": lambda parameters: gn.SGD(parameters, lr=RATE, momentum=MOMENTUM),
    "adam": lambda parameters: gn.Adam(parameters, lr=RATE),
    "adamw": lambda parameters: gn.AdamW(parameters, lr=RATE),
    "rmsprop": lambda parameters: gn.RMSprop(parameters, lr=RATE / 10),
}


class Mish(gn.Module):
    """An activation that the library does not have."""

    def forward(self, x):
        return x * mg.tanh(mg.softplus(x))


def mean_output(outputs, _):
    return outputs.mean()


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[], gn.Module]
    inputs: tuple[int, ...]
    classes: int
    optimizer: str
    batch: int
    rows: int
    objective: str = "classes"  # or "next token", "squared" (½ squared error), "mse", or "own" if the model gives it
    tokens: int = 0  # how many there are, if the inputs are tokens
    required: float | None = None

    def model(self):
        mg.seed(0)
        return self.build()

    def loss(self):
        others = {"squared": gn.SquaredError(), "mse": gn.MSELoss(), "own": mean_output}
        return others.get(self.objective, gn.CrossEntropyLoss(dim=-1))

    def data(self, rows=None):
        return _data(rows or self.rows, self.inputs, self.classes, self.objective, self.tokens)

    def flops(self):
        """Of one step: twice the multiply-adds of its matrix products and convolutions, forward and backward."""
        model, loss, (x, y) = self.model(), self.loss(), self.data()
        return _flops(mg.record(lambda x, y: loss(model(x), y).backward(), x[: self.batch], y[: self.batch]).graph)


def _flops(graph):
    total = 0
    for op in graph.ops:
        params, shapes = dict(op.params), [graph.ops[i].shape for i in op.inputs]
        if op.name == "matmul":
            total += 2 * math.prod(op.shape) * shapes[0][-1]
        elif op.name == "einsum":
            total += 2 * math.prod(dict(zip("".join(params["terms"][:2]), shapes[0] + shapes[1], strict=True)).values())
        elif op.name == "loop" and params["reverse"]:  # a derivative, which also holds the forward loop's products
            total += params["length"] * _flops(params["body"])
    return total


@functools.lru_cache(maxsize=2)
def _data(rows, inputs, classes, objective, tokens):
    generator = np.random.default_rng(0)
    x = generator.integers(tokens, size=(rows, *inputs)) if tokens else generator.random((rows, *inputs), np.float32)
    if objective in ("mse", "own"):
        return x, generator.random((rows, classes), np.float32)
    labels = generator.integers(classes, size=x.shape if objective == "next token" else rows)
    return x, gn.one_hot(labels, classes) if objective == "squared" else labels


def dense(name, sizes, after, optimizer, batch, rows, classic=False, **targets):
    """`after(width)` gives the layers that follow each hidden Linear. A classic network ends in them too."""

    def build():
        groups = [[gn.Linear(a, b, bias=not classic), *after(b)] for a, b in itertools.pairwise(sizes)]
        return gn.Sequential(*itertools.chain(*groups[:-1]), *(groups[-1] if classic else groups[-1][:1]))

    objective = "squared" if classic else "classes"
    return Workload(name, build, (sizes[0],), sizes[-1], optimizer, batch, rows, objective=objective, **targets)


def only(kind):
    return lambda width: [kind()]


def cnn():
    stages = [(gn.Conv2d(a, b, 5), gn.ReLU(), gn.MaxPool2d(2)) for a, b in [(1, 8), (8, 16)]]
    return gn.Sequential(*itertools.chain(*stages), gn.Flatten(), gn.Linear(256, 10))


STANDARD = [
    dense("digits-online", [64, 55, 10], only(gn.Sigmoid), "sgd", 1, 3823, classic=True, required=3),
    dense("mnist-online", [784, 200, 10], only(gn.Sigmoid), "sgd", 1, 60_000, classic=True, required=2),
    dense("digits-batch", [64, 64, 64, 10], only(gn.Tanh), "adam", 32, 3823, required=2),
    dense("mnist-batch", [784, 256, 10], only(gn.ReLU), "adam", 128, 60_000, required=1.3),
    dense("wide", [784, 1024, 1024, 10], only(gn.ReLU), "adam", 256, 60_000, required=1.15),
    Workload("cnn", cnn, (1, 28, 28), 10, "adam", 64, 60_000, required=2),
]
FEATURES = [
    dense("dropout", [64, 128, 128, 10], lambda width: [gn.ReLU(), gn.Dropout(0.2)], "adam", 32, 3823),
    dense("layer-norm", [64, 128, 128, 10], lambda width: [gn.LayerNorm(width), gn.ReLU()], "adam", 32, 3823),
    dense("custom-activation", [64, 128, 128, 10], only(Mish), "adam", 32, 3823),
]


def random_networks(seed, count):
    generator = np.random.default_rng(seed)

    def draw(low, high):
        return int(math.exp(generator.uniform(math.log(low), math.log(high + 1))))

    for _ in range(count):
        sizes = [draw(4, 1000), *(draw(8, 512) for _ in range(draw(1, 4))), draw(2, 40)]
        activation, optimizer = (str(generator.choice(list(options))) for options in (ACTIVATIONS, OPTIMIZERS))
        batch = draw(1, 256)
        name = f"{'-'.join(map(str, sizes))} {activation} {optimizer} batch {batch}"
        yield dense(name, sizes, only(ACTIVATIONS[activation]), optimizer, batch, 3823)
