"""A residual network (He and others, 2016), beside the same one without shortcuts. Run it as `python resnet.py`.

A deep stack of layers is hard to train, since the gradient must find its way back through all of them. A residual
block adds its input to its output. That gives the gradient a straight path, and leaves the block only a correction
to learn.
"""

import gophernet as gn
import minigrad as mg

CHANNELS, BLOCKS = 8, 8


def convolution(inputs: int) -> gn.Sequential:
    return gn.Sequential(gn.Conv2d(inputs, CHANNELS, 3, padding=1, bias=False), gn.BatchNorm2d(CHANNELS))


class Block(gn.Module):
    def __init__(self, shortcut: bool) -> None:
        super().__init__()
        self.shortcut = shortcut
        self.body = gn.Sequential(convolution(CHANNELS), gn.ReLU(), convolution(CHANNELS))

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        return mg.relu(x + self.body(x) if self.shortcut else self.body(x))


def first_weights(layer: gn.Module) -> None:
    if isinstance(layer, gn.Conv2d):
        gn.init.kaiming_normal_(layer.weight, nonlinearity="relu")  # keeps the values' size from layer to layer


def build(shortcut: bool) -> gn.Sequential:
    return gn.Sequential(
        gn.Unflatten(1, (1, 8, 8)),
        convolution(1),
        gn.ReLU(),
        *[Block(shortcut) for _ in range(BLOCKS)],
        gn.AdaptiveAvgPool2d(2),  # each channel's mean in each quarter of the image
        gn.Flatten(),
        gn.Linear(4 * CHANNELS, 10),
    ).apply(first_weights)


def main() -> None:
    x, y, x_test, y_test = gn.datasets.load("digits")
    for title, shortcut in ("Plain", False), ("Residual", True):
        mg.seed(0)  # both start from the same weights
        model = build(shortcut)
        optimizer = gn.SGD(model.parameters(), lr=0.03, momentum=0.9)
        history = gn.fit(model, x, y, optimizer=optimizer, epochs=2, schedule="one-cycle")
        accuracy = (gn.predict(model, x_test).argmax(axis=1) == y_test).mean()
        print(f"{title}: {accuracy:.2%} right, with a training loss of {history.loss[-1]:.3f}")


if __name__ == "__main__":
    main()
