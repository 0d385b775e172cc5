"""The workloads in JAX and optax, with the layouts that XLA likes: weights (in, out), images channels-last."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gophernet as gn

from .ours import batches
from .workloads import MOMENTUM, RATE

OPTIMIZERS = {
    "sgd": optax.sgd(10 * RATE),
    "momentum": optax.sgd(RATE, MOMENTUM),
    "adam": optax.adam(RATE),
    "adamw": optax.adamw(RATE, weight_decay=0.01),
    "rmsprop": optax.rmsprop(RATE / 10, decay=0.99, eps_in_sqrt=False),
}
PLAIN = {
    "Sigmoid": jax.nn.sigmoid,
    "Tanh": jnp.tanh,
    "ReLU": jax.nn.relu,
    "LeakyReLU": jax.nn.leaky_relu,
    "GELU": lambda x: jax.nn.gelu(x, approximate=False),
    "Mish": jax.nn.mish,
    "MaxPool2d": lambda x: x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4)),
    "Flatten": lambda x: x.transpose(0, 3, 1, 2).reshape(len(x), -1),
}


def weights_of(module):
    found = {name: weights_of(child) for name, child in module.named_children()}
    for name, tensor in module.tensors().items():
        if "." not in name:
            array = tensor.numpy()
            kept = isinstance(module, gn.Embedding)
            found[name] = jnp.array(array.transpose(2, 3, 1, 0) if array.ndim == 4 else array if kept else array.T)
    return found


def forward(module, w, x, key):
    """What one of our modules computes. Dropout is on if there is a `key`."""

    def child(name, x):
        return forward(getattr(module, name), w[name], x, key)

    match type(module).__name__:
        case "Sequential":
            for i, (name, layer) in enumerate(module.named_children()):
                x = forward(layer, w[name], x, None if key is None else jax.random.fold_in(key, i))
            return x
        case "Linear":
            return x @ w["weight"] + w["bias"] if "bias" in w else x @ w["weight"]
        case "Conv2d":
            x = x.reshape(len(x), *x.shape[2:], 1) if module.in_channels == 1 else x
            return (
                jax.lax.conv_general_dilated(x, w["weight"], (1, 1), "VALID", None, None, ("NHWC", "HWIO", "NHWC"))
                + w["bias"]
            )
        case "Dropout":
            return x if key is None else x * jax.random.bernoulli(key, 1 - module.p, x.shape) / (1 - module.p)
        case "LayerNorm":
            return jax.nn.standardize(x, epsilon=1e-5) * w["weight"] + w["bias"]
        case "SelfAttention":
            heads = (x @ w["in_proj_weight"] + w["in_proj_bias"]).reshape(*x.shape[:2], 3, module.num_heads, -1)
            mixed = jax.nn.dot_product_attention(*(heads[:, :, i] for i in range(3)), is_causal=True)
            return child("out_proj", mixed.reshape(x.shape))
        case "Block":
            x = x + child("gather", x)
            return x + child("think", x)
        case "Transformer":
            return child("head", child("blocks", w["character"]["weight"][x] + w["position"]["weight"]))
        case name:
            return PLAIN[name](x)


class Jit:
    name = "JAX jit"

    def __init__(self, workload):
        model, optimizer, self.batch = workload.model(), OPTIMIZERS[workload.optimizer], workload.batch
        drops = any(isinstance(module, gn.Dropout) for module in model.modules())

        def loss(weights, x, y, key):
            outputs = forward(model, weights, x, key)
            if workload.squared:
                return 0.5 * jnp.sum((outputs - y) ** 2) / len(x)
            return optax.softmax_cross_entropy_with_integer_labels(outputs, y).mean()

        def step(state, batch):
            weights, memory, key = state
            key, now = jax.random.split(key) if drops else (None, None)
            value, gradients = jax.value_and_grad(loss)(weights, *batch, now)
            changes, memory = optimizer.update(gradients, memory, weights)
            return (optax.apply_updates(weights, changes), memory, key), value

        weights = weights_of(model)
        self.state = weights, optimizer.init(weights), jax.random.key(0) if drops else None
        self.step = jax.jit(step, donate_argnums=0)
        self.epoch = jax.jit(lambda state, data: jax.lax.scan(step, state, data), donate_argnums=0)
        self.forward = jax.jit(lambda weights, x: forward(model, weights, x, None))

    def train(self, x, y, epochs):
        state, step = self.state, self.step
        for batch in batches(x, y, self.batch, jax.device_put) * epochs:
            state, _ = step(state, batch)
        self.state = jax.block_until_ready(state)

    def outputs(self, x):
        return np.asarray(self.forward(self.state[0], x))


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
