"""The workloads in PyTorch, with fused Adam and channels-last images."""

import torch
from torch import nn
from torch.nn import functional

from .ours import batches
from .workloads import MOMENTUM, RATE

OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 10 * RATE),
    "momentum": lambda parameters: torch.optim.SGD(parameters, RATE, MOMENTUM),
    "adam": lambda parameters: torch.optim.Adam(parameters, RATE, fused=True),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, RATE, fused=True),
    "rmsprop": lambda parameters: torch.optim.RMSprop(parameters, RATE / 10),
}


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        heads = functional.linear(x, self.in_proj_weight, self.in_proj_bias).unflatten(-1, (3, self.num_heads, -1))
        mixed = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.ModuleDict):
    def forward(self, x):
        x = x + self.gather(x)
        return x + self.think(x)


class Transformer(nn.ModuleDict):
    def forward(self, tokens):
        return self.head(self.blocks(self.character(tokens) + self.position.weight))


def translate(module):
    children = {name: translate(child) for name, child in module.named_children()}
    match type(module).__name__:
        case "Sequential":
            return nn.Sequential(*children.values())
        case "Block" | "Transformer" as name:
            return globals()[name](children)
        case "SelfAttention":
            return SelfAttention(module.embed_dim, module.num_heads)
        case "Mish":
            return nn.Mish()
        case name:
            return getattr(nn, name)(**{key: value for key, value in module.arguments().items() if key != "dtype"})


def tensor(array):
    result = torch.from_numpy(array)
    return result.to(memory_format=torch.channels_last) if array.ndim == 4 else result


class Torch:
    name = "PyTorch"

    def __init__(self, workload):
        ours = workload.model()
        self.model, self.batch, self.squared = translate(ours), workload.batch, workload.squared
        self.model.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
        self.model.to(memory_format=torch.channels_last)
        self.optimizer = OPTIMIZERS[workload.optimizer](self.model.parameters())

    def train(self, x, y, epochs):
        self.model.train()
        for x_batch, y_batch in batches(x, y, self.batch, tensor) * epochs:
            self.optimizer.zero_grad()
            outputs = self.model(x_batch)
            if self.squared:
                loss = functional.mse_loss(outputs, y_batch, reduction="sum") / (2 * self.batch)
            else:
                loss = functional.cross_entropy(outputs.flatten(0, -2), y_batch.flatten())
            loss.backward()
            self.optimizer.step()

    def outputs(self, x):
        if self.model.training:
            self.model.eval()
        with torch.inference_mode():
            return self.model(tensor(x)).numpy()
