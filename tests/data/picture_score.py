"""How well saved runs read MNIST test digits that are rendered again as drawings and photos.

python -m tests.data.picture_score RUN_FILE...
"""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from gophernet.data import Encoder, datasets

from .rendering import KINDS, render

COUNT = 1000


def main(runs):
    _, _, x, y = datasets.load("mnist")
    rng, kinds = np.random.default_rng(0), np.resize(KINDS, COUNT)
    with tempfile.TemporaryDirectory() as folder:
        files, readable = [], np.zeros(COUNT, dtype=bool)
        for index, kind in enumerate(kinds):
            path = render(x[index].reshape(28, 28), kind, rng, Path(folder))
            with suppress(ValueError):  # a picture that is refused as blank counts as wrong
                Encoder.plain(784, "01", picture="mnist").encode_picture(path)
                files.append(f"--file={path.rename(path.with_stem(str(index)))}")
                readable[index] = True
        print(f"Refused {COUNT - len(files)} of {COUNT}")
        for run in runs:
            output = subprocess.check_output(["gophernet", "predict", run, "--json", *files])
            answers = np.full(COUNT, -1)
            answers[readable] = [int(answer["prediction"]) for answer in json.loads(output)["predictions"]]
            right = answers == y[:COUNT]
            print(
                f"{run}: {right.mean():.1%}",
                *(f"{kind} {right[kinds == kind].mean():.1%}" for kind in KINDS),
                sep="\n  ",
            )


if __name__ == "__main__":
    main(sys.argv[1:])
