"""The models of a course, and random mixtures of their parts.

A module here that has children only calls them and uses operators, so the peers can run its `forward` as it is. One
without children has a twin of the same name in each peer.
"""

import math

import numpy as np

import gophernet as gn
import minigrad as mg

from .workloads import FEATURES, STANDARD, Workload


class Sine(gn.Module):
    def forward(self, x):
        return mg.sin(30 * x)


class GlobalMean(gn.Module):
    def forward(self, images):
        return images.mean((2, 3))


class Sample(gn.Module):
    """Draws a code from a row of means and log variances, and gives its divergence from the standard normal too."""

    def forward(self, x):
        mean, log_variance = mg.split(x, 2, 1)
        noise = mg.random.normal(size=mean.shape, dtype=mean.dtype) if self.training else 0
        return mean + noise * mg.exp(log_variance / 2), (mean**2 + mg.exp(log_variance) - log_variance - 1).sum(1) / 2


class PixelError(gn.Module):
    """Each image's binary cross-entropy."""

    def forward(self, scores, images):
        return (mg.softplus(scores) - scores * images).sum((1, 2, 3))


class Join(gn.Module):
    def forward(self, first, second):
        return mg.concatenate([first, second], 1)


class Positions(gn.Module):
    def __init__(self, length, width):
        super().__init__()
        self.weight = gn.Parameter(mg.random.normal(0, 0.02, (length, width), np.float32))

    def forward(self, x):
        return x + self.weight


class Composite(gn.Module):
    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            setattr(self, name, child)


class Skip(Composite):
    def forward(self, x):
        return x + self.main(x)


class Projected(Composite):
    def forward(self, x):
        return self.main(x) + self.shortcut(x)


class States(Composite):
    def forward(self, x):
        return self.recurrence(x)[0]


class LastStep(Composite):
    def forward(self, x):
        return self.head(x[:, -1])


class AlongTime(Composite):
    """A convolution over (rows, length, width)."""

    def forward(self, x):
        return self.main(x.swapaxes(1, 2)).swapaxes(1, 2)


class Autoencoder(Composite):
    """Gives each image's loss."""

    def forward(self, images):
        code, divergence = self.sample(self.encoder(images))
        return self.error(self.decoder(code), images) + divergence


class TwoTables(Composite):
    def forward(self, pairs):
        return self.head(self.join(self.users(pairs[:, 0]), self.items(pairs[:, 1])))


def is_random(model):
    return any(isinstance(module, gn.Dropout | Sample) for module in model.modules())


def normalized_conv(inputs, outputs, kernel=3, stride=1):
    return [gn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), gn.BatchNorm2d(outputs)]


def residual(inputs, outputs, stride):
    main = gn.Sequential(*normalized_conv(inputs, outputs, 3, stride), gn.ReLU(), *normalized_conv(outputs, outputs))
    if (inputs, stride) == (outputs, 1):
        return [Skip(main=main), gn.ReLU()]
    return [Projected(main=main, shortcut=gn.Sequential(*normalized_conv(inputs, outputs, 1, stride))), gn.ReLU()]


def attention_block(width, heads):
    think = gn.LayerNorm(width), gn.Linear(width, 4 * width), gn.GELU(), gn.Linear(4 * width, width)
    gather = gn.LayerNorm(width), gn.SelfAttention(width, heads, causal=True)
    return [Skip(main=gn.Sequential(*gather)), Skip(main=gn.Sequential(*think))]


def lstm():
    return gn.Sequential(States(recurrence=gn.LSTM(16, 64, batch_first=True)), LastStep(head=gn.Linear(64, 10)))


def resnet():
    blocks = *residual(16, 16, 1), *residual(16, 32, 2), *residual(32, 64, 2)
    return gn.Sequential(*normalized_conv(3, 16), gn.ReLU(), *blocks, GlobalMean(), gn.Linear(64, 10))


def gpt():
    blocks = [layer for _ in range(4) for layer in attention_block(128, 4)]
    return gn.Sequential(gn.Embedding(65, 128), Positions(64, 128), *blocks, gn.LayerNorm(128), gn.Linear(128, 65))


def autoencoder():
    down = gn.Conv2d(1, 32, 4, 2, 1), gn.ReLU(), gn.Conv2d(32, 64, 4, 2, 1), gn.ReLU()
    up = gn.ConvTranspose2d(64, 32, 4, 2, 1), gn.ReLU(), gn.ConvTranspose2d(32, 1, 4, 2, 1)
    return Autoencoder(
        encoder=gn.Sequential(*down, gn.Flatten(), gn.Linear(64 * 7 * 7, 2 * 16)),
        sample=Sample(),
        decoder=gn.Sequential(gn.Linear(16, 64 * 7 * 7), gn.ReLU(), gn.Unflatten(1, (64, 7, 7)), *up),
        error=PixelError(),
    )


def siren():
    layers = [gn.Linear(2, 128), Sine(), gn.Linear(128, 128), Sine(), gn.Linear(128, 128), Sine(), gn.Linear(128, 3)]
    for layer in layers[2::2]:
        gn.init.uniform_(layer.weight, -math.sqrt(6 / 128) / 30, math.sqrt(6 / 128) / 30)
    return gn.Sequential(*layers)


def embeddings():
    head = gn.Sequential(gn.Linear(64, 64), gn.ReLU(), gn.Linear(64, 1))
    return TwoTables(users=gn.Embedding(50_000, 32), items=gn.Embedding(50_000, 32), join=Join(), head=head)


COURSE = [
    Workload("lstm", lstm, (100, 16), 10, "adam", 32, 32 * 500, required=1.5),
    Workload("resnet", resnet, (3, 32, 32), 10, "adam", 64, 64 * 120, required=1.3),
    Workload("gpt", gpt, (64,), 65, "adam", 16, 16 * 120, tokens=65, objective="next token", required=2),
    Workload("autoencoder", autoencoder, (1, 28, 28), 1, "adam", 64, 64 * 300, objective="own", required=2),
    Workload("siren", siren, (2,), 3, "adam", 256, 512 * 512, objective="mse", required=2),
    Workload("embeddings", embeddings, (2,), 1, "adam", 256, 256 * 1000, tokens=50_000, objective="mse", required=2),
]


def mixed_networks(seed, count):
    """Networks on pictures, on sequences of numbers and on sequences of tokens, of two or three random parts each."""
    generator = np.random.default_rng(seed)

    def draw(low, high):
        return int(math.exp(generator.uniform(math.log(low), math.log(high + 1))))

    def pick(*options):
        return options[generator.integers(len(options))]

    def picture_part(channels, side):
        kind, new, stride = pick("residual", "conv", "pooled"), draw(8, 64), pick(1, 2) if side > 6 else 1
        kernel, name = pick(3, 5), f"{kind}{new}"
        if kind == "residual":
            return name + "/2" * (stride - 1), lambda: residual(channels, new, stride), new, -(-side // stride)
        if kind == "pooled" and side % 2 == 0 and side > 6:
            sizes = channels, new, kernel, 1, kernel // 2
            return name, lambda: [gn.Conv2d(*sizes), gn.ReLU(), gn.MaxPool2d(2)], new, side // 2
        name = f"conv{new}@{kernel}" + "/2" * (stride - 1)
        return name, lambda: [*normalized_conv(channels, new, kernel, stride), gn.ReLU()], new, -(-side // stride)

    def sequence_part(width, length):
        kind, heads = pick("LSTM", "GRU", "attention", "Conv1d"), pick(1, 2, 4)
        new = heads * draw(16 // heads, 128 // heads)
        layers = {
            "attention": lambda: [gn.Linear(width, new), *attention_block(new, heads)],
            "Conv1d": lambda: [AlongTime(main=gn.Conv1d(width, new, 3, padding=1)), gn.LayerNorm(new), gn.GELU()],
        }.get(kind, lambda: [States(recurrence=getattr(gn, kind)(width, new, batch_first=True))])
        return f"{kind}{new}", layers, new, length

    for _ in range(count):
        family, batch, classes, vocabulary = pick("pictures", "numbers", "tokens"), draw(8, 64), draw(2, 40), 0
        if family == "pictures":
            width, size, part = pick(1, 3), draw(12, 32), picture_part
            inputs, makers = (width, size, size), []
        else:
            width, size, part = draw(4, 64), draw(10, 80), sequence_part
            inputs, makers = (size, width), []
        if family == "tokens":
            vocabulary = draw(30, 10_000)
            inputs, makers = (size,), [lambda sizes=(vocabulary, width): [gn.Embedding(*sizes)]]
        names = [f"{family} {'×'.join(map(str, inputs))}" + f" of {vocabulary}" * bool(vocabulary)]
        for _ in range(pick(2, 3)):
            name, maker, width, size = part(width, size)
            names.append(name)
            makers.append(maker)

        def build(makers=makers, head=(width, classes), pictures=family == "pictures"):
            layers = [layer for maker in makers for layer in maker()]
            end = [GlobalMean(), gn.Linear(*head)] if pictures else [LastStep(head=gn.Linear(*head))]
            return gn.Sequential(*layers, *end)

        name = f"{', '.join(names)}; batch {batch}"
        yield Workload(name, build, inputs, classes, "adam", batch, 20 * batch, tokens=vocabulary)


BY_NAME = {workload.name: workload for workload in STANDARD + COURSE + FEATURES}
