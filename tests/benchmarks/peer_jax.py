"""The workloads in JAX and optax, with the layouts that XLA likes: weights (in, out), images channels-last."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gophernet as gn

from .course import Composite, Positions, is_random
from .ours import batches
from .workloads import MOMENTUM, RATE

OPTIMIZERS = {
    "sgd": optax.sgd(10 * RATE),
    "momentum": optax.sgd(RATE, MOMENTUM),
    "adam": optax.adam(RATE),
    "adamw": optax.adamw(RATE, weight_decay=0.01),
    "rmsprop": optax.rmsprop(RATE / 10, decay=0.99, eps_in_sqrt=False),
}
IMAGES = ("NHWC", "HWIO", "NHWC")
PLAIN = {
    "Sigmoid": jax.nn.sigmoid,
    "Tanh": jnp.tanh,
    "ReLU": jax.nn.relu,
    "LeakyReLU": jax.nn.leaky_relu,
    "GELU": lambda x: jax.nn.gelu(x, approximate=False),
    "Mish": jax.nn.mish,
    "MaxPool2d": lambda x: x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4)),
    "Flatten": lambda x: x.transpose(0, 3, 1, 2).reshape(len(x), -1),
    "Sine": lambda x: jnp.sin(30 * x),
    "GlobalMean": lambda x: x.mean((1, 2)),
    "PixelError": lambda scores, images: optax.sigmoid_binary_cross_entropy(scores, images).sum((1, 2, 3)),
    "Join": lambda *parts: jnp.concatenate(parts, 1),
}
LOSSES = {
    "squared": lambda outputs, y: 0.5 * jnp.sum((outputs - y) ** 2) / len(y),
    "mse": lambda outputs, y: jnp.mean((outputs - y) ** 2),
    "own": lambda outputs, y: outputs.mean(),
}


def cross_entropy(outputs, y):
    return optax.softmax_cross_entropy_with_integer_labels(outputs, y).mean()


def arrays_of(model):
    """The weights and the running statistics, each by its module's number and its own name."""
    weights, statistics = {}, {}
    for number, module in enumerate(model.modules()):
        for name, tensor in module.tensors().items():
            array = tensor.numpy()
            if isinstance(module, gn.ConvTranspose2d) and name == "weight":
                array = array[..., ::-1, ::-1].transpose(2, 3, 0, 1)
            elif array.ndim > 2:
                array = array.transpose(*range(2, array.ndim), 1, 0)
            elif not isinstance(module, gn.Embedding | Positions):
                array = array.T
            if "." not in name and array.dtype.kind == "f":
                (weights if tensor.requires_grad else statistics).setdefault(number, {})[name] = jnp.array(array)
    return weights, statistics


def recur(kind, w, x):
    def lstm(state, seen):
        write, keep, candidate, show = jnp.split(seen + state[0] @ w["weight_hh_l0"] + w["bias_hh_l0"], 4, -1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(memory)
        return (hidden, memory), hidden

    def gru(hidden, seen):
        seen, recalled = jnp.split(seen, 3, -1), jnp.split(hidden @ w["weight_hh_l0"] + w["bias_hh_l0"], 3, -1)
        candidate = jnp.tanh(seen[2] + jax.nn.sigmoid(seen[0] + recalled[0]) * recalled[2])
        return (candidate + jax.nn.sigmoid(seen[1] + recalled[1]) * (hidden - candidate),) * 2

    zeros, seen = jnp.zeros((len(x), len(w["weight_hh_l0"]))), x.swapaxes(0, 1) @ w["weight_ih_l0"] + w["bias_ih_l0"]
    last, outputs = jax.lax.scan(*((lstm, (zeros, zeros)) if kind == "LSTM" else (gru, zeros)), seen)
    return outputs.swapaxes(0, 1), last


class Forward:
    """What our model computes. It is training if there is a `key`, and then updates its copy of the statistics."""

    def __init__(self, model, weights, statistics, key):
        self.model, self.weights, self.statistics, self.key = model, weights, dict(statistics), key
        self.numbers = {id(module): number for number, module in enumerate(model.modules())}

    def __call__(self, x):
        return self.run(self.model, x.transpose(0, 2, 3, 1) if x.ndim == 4 else x)

    def run(self, module, x, *more):
        number, training = self.numbers[id(module)], self.key is not None
        w = self.weights.get(number, {})
        children = {name: functools.partial(self.run, child) for name, child in module.named_children()}
        if isinstance(module, Composite):
            return type(module).forward(types.SimpleNamespace(**children), x)
        match type(module).__name__:
            case "Sequential":
                return functools.reduce(lambda x, layer: layer(x), children.values(), x)
            case "Linear":
                x = x @ w["weight"]
            case "Conv1d":
                pads = [(width, width) for width in module.padding]
                x = jax.lax.conv_general_dilated(x.mT, w["weight"], (1,), pads, None, None, ("NWC", "WIO", "NWC"))
                return (x + w["bias"]).mT
            case "Conv2d":
                pads = [(width, width) for width in module.padding]
                x = jax.lax.conv_general_dilated(x, w["weight"], module.stride, pads, None, None, IMAGES)
            case "ConvTranspose2d":
                pads = [(size - 1 - trim,) * 2 for size, trim in zip(module.kernel_size, module.padding, strict=True)]
                x = jax.lax.conv_general_dilated(x, w["weight"], (1, 1), pads, module.stride, None, IMAGES)
            case "Unflatten":
                return x.reshape(len(x), *module.unflattened_size).transpose(0, 2, 3, 1)
            case "Dropout" if training:
                return (
                    x
                    * jax.random.bernoulli(jax.random.fold_in(self.key, number), 1 - module.p, x.shape)
                    / (1 - module.p)
                )
            case "Dropout":
                return x
            case "Sample":
                mean, log_variance = jnp.split(x, 2, 1)
                noise = jax.random.normal(self.key, mean.shape) if training else 0
                divergence = (mean**2 + jnp.exp(log_variance) - log_variance - 1).sum(1) / 2
                return mean + noise * jnp.exp(log_variance / 2), divergence
            case "LayerNorm":
                x = jax.nn.standardize(x, epsilon=1e-5) * w["weight"]
            case "BatchNorm2d":
                old = now = self.statistics[number]
                if training:
                    now = {"running_mean": x.mean((0, 1, 2)), "running_var": x.var((0, 1, 2))}
                    self.statistics[number] = {name: 0.9 * old[name] + 0.1 * now[name] for name in old}
                x = (x - now["running_mean"]) * (w["weight"] * jax.lax.rsqrt(now["running_var"] + 1e-5))
            case "SelfAttention":
                heads = (x @ w["in_proj_weight"] + w["in_proj_bias"]).reshape(*x.shape[:2], 3, module.num_heads, -1)
                mixed = jax.nn.dot_product_attention(*(heads[:, :, i] for i in range(3)), is_causal=True)
                return children["out_proj"](mixed.reshape(x.shape))
            case "Embedding":
                return w["weight"][x]
            case "Positions":
                return x + w["weight"]
            case "LSTM" | "GRU" as kind:
                return recur(kind, w, x)
            case name:
                return PLAIN[name](x, *more)
        return x + w["bias"] if "bias" in w else x


class Jit:
    name = "JAX jit"

    def __init__(self, workload):
        model, optimizer, self.batch = workload.model(), OPTIMIZERS[workload.optimizer], workload.batch
        draws, objective = is_random(model), LOSSES.get(workload.objective, cross_entropy)

        def loss(weights, statistics, x, y, key):
            forward = Forward(model, weights, statistics, key)
            return objective(forward(x), y), forward.statistics

        def step(state, batch):
            weights, statistics, memory, key = state
            key, now = jax.random.split(key) if draws else (None, True)
            (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(weights, statistics, *batch, now)
            changes, memory = optimizer.update(gradients, memory, weights)
            return (optax.apply_updates(weights, changes), statistics, memory, key), value

        weights, statistics = arrays_of(model)
        self.state = weights, statistics, optimizer.init(weights), jax.random.key(0) if draws else None
        self.step = jax.jit(step, donate_argnums=0)
        self.epoch = jax.jit(lambda state, data: jax.lax.scan(step, state, data), donate_argnums=0)
        self.forward = jax.jit(lambda weights, statistics, x: Forward(model, weights, statistics, None)(x))

    def train(self, x, y, epochs):
        state, step = self.state, self.step
        for batch in batches(x, y, self.batch, jax.device_put) * epochs:
            state, _ = step(state, batch)
        self.state = jax.block_until_ready(state)

    def outputs(self, x):
        return np.asarray(self.forward(*self.state[:2], x))


class Scan(Jit):
    name = "JAX scan"
    source = None

    def train(self, x, y, epochs):
        if self.source is not x:
            count = len(x) // self.batch
            self.source = x
            self.data = [jnp.array(a[: count * self.batch].reshape(count, self.batch, *a.shape[1:])) for a in (x, y)]
        for _ in range(epochs):
            self.state, _ = self.epoch(self.state, self.data)
        jax.block_until_ready(self.state)
