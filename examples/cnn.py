"""A small convolutional network. Run it as `python cnn.py [digits | mnist | fashion-mnist]`."""

import math
import sys

import gophernet as gn
import minigrad as mg


def build(side: int) -> gn.Sequential:
    """A network for flat rows of side × side pixels."""
    return gn.Sequential(
        gn.Unflatten(1, (1, side, side)),  # each row becomes an image with one channel
        gn.Conv2d(1, 16, 3, padding=1),  # 16 filters, each looking for one 3×3 pattern everywhere
        gn.ReLU(),
        gn.MaxPool2d(2),  # halve the image, keeping the strongest response
        gn.Conv2d(16, 32, 3, padding=1),  # patterns of patterns
        gn.ReLU(),
        gn.MaxPool2d(2),
        gn.Flatten(),
        gn.Linear(32 * (side // 4) ** 2, 10),
    )


def main(name: str = "digits") -> None:
    mg.seed(0)
    x, y, x_test, y_test = gn.datasets.load(name)
    side = math.isqrt(x.shape[1])
    model = build(side)
    print(model)

    # A picture that is turned or moved a little shows the same thing, so every epoch can see new ones.
    jitter = gn.RandomAffine(degrees=10, translate=0.05, scale=(0.9, 1.1), image_shape=(side, side))
    optimizer = gn.Adam(model.parameters(), lr=0.01)
    history = gn.fit(model, x, y, optimizer=optimizer, epochs=10, schedule="one-cycle", augment=jitter)
    print(history)
    print(f"Accuracy {(gn.predict(model, x_test).argmax(axis=1) == y_test).mean():.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
