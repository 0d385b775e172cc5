"""Writes a small file in each stored format: python -m tests.formats.samples tests/formats/v2

When a format changes, add a folder. Never rewrite one that a release has made: it stands for its users' files.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np

import gophernet as gn
import minigrad as mg
from gophernet.cli import main

# The checkpoint holds a checksum of these, and NumPy's float32 power rounds differently from one processor to another.
ROWS = np.float32([float(x) * float(x) * float(x) for x in np.linspace(-1, 1, 3 * 36, dtype=np.float32)]).reshape(3, 36)
TOKENS = np.array([[0, 3, 1], [2, 2, 4]])
SWEEP = ["sweep", "fruit.csv", "--target=kind", "--hidden=2,4", "--epochs=40", "--rate=.05", "--seeds=2", "--jobs=1"]


def save_models():
    """Between them, these hold every layer that a `Sequential` can. Each file keeps the outputs that it gave."""
    images = gn.Sequential(
        *[gn.Unflatten(1, (1, 6, 6)), gn.RandomAffine(5), gn.Conv2d(1, 2, 3, padding=1), gn.BatchNorm2d(2)],
        *[gn.LeakyReLU(0.2), gn.MaxPool2d(2), gn.AvgPool2d(2, 1), gn.Flatten(), gn.BatchNorm1d(8), gn.Dropout(0.25)],
        gn.Sequential(gn.Linear(8, 3, bias=False), gn.ScaledTanh(), gn.Identity(), gn.Softmax()),
    )
    text = gn.Sequential(
        *[gn.Embedding(5, 4), gn.SelfAttention(4, 2, causal=True), gn.LayerNorm(4)],
        *[gn.GELU(), gn.Tanh(), gn.ReLU(), gn.Sigmoid()],
    )
    images(ROWS)  # moves the running averages
    for name, model, x in ("images", images, ROWS), ("text", text, TOKENS):
        gn.save(model, f"{name}.safetensors", metadata={"outputs": gn.predict(model, x)})


def fit_for_checkpoint(**options):
    mg.seed(0)
    model = gn.Sequential(gn.Linear(36, 2), gn.Dropout(0.25), gn.Linear(2, 1))
    optimizer = gn.Adam(model.parameters(), lr=0.05)
    settings = {"epochs": 4, "batch_size": 2, "schedule": "cosine", "progress": False, "compile": False}
    return gn.fit(model, ROWS, [[1.0], [0.0], [2.0]], optimizer=optimizer, **settings, **options)


def save_checkpoint():
    """Of a run that was interrupted after two of its four epochs."""

    def interrupt(history):
        if history.epochs == 3:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        fit_for_checkpoint(checkpoint="checkpoint.safetensors", callbacks=interrupt)


def save_runs():
    rows = [
        f"{100 + 2 * row + 80 * (row % 2)},{['green', 'red', 'brown'][row % 3]},{['pear', 'apple'][row % 2]}"
        for row in range(30)
    ]
    Path("fruit.csv").write_text("\n".join(["grams,colour,kind", *rows, ""]))
    main(SWEEP, standalone_mode=False)
    main(["train", "fruit.csv", "--target=grams", "--hidden=4", "--epochs=200", "--rate=.05"], standalone_mode=False)
    Path("out/.analysis.csv.lock").unlink(missing_ok=True)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with contextlib.chdir(sys.argv[1]):
        mg.seed(0)
        save_models()
        save_checkpoint()
        save_runs()
