"""How well saved runs read MNIST test digits that are rendered again as drawings and photos.

python -m tests.data.pictures.picture_score RUN_FILE...
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from gophernet.data import datasets

from .rendering import KINDS, render

COUNT = 1000


def main(runs):
    _, _, x, y = datasets.load("mnist")
    rng, kinds = np.random.default_rng(0), np.resize(KINDS, COUNT)
    with tempfile.TemporaryDirectory() as folder:
        for index, kind in enumerate(kinds):
            path = render(x[index].reshape(28, 28), kind, rng, Path(folder))
            path.rename(path.with_stem(str(index)))
        for run in runs:
            read = [""] * COUNT  # a picture that is refused, or read as several characters, counts as wrong
            output = subprocess.check_output(["gophernet", "predict", run, folder, "--json"])
            for answer in json.loads(output)["predictions"]:
                read[int(Path(answer["file"]).stem)] += answer["prediction"]
            right = np.array(read) == y[:COUNT].astype(str)
            print(
                f"{run}: {right.mean():.1%}",
                *(f"{kind} {right[kinds == kind].mean():.1%}" for kind in KINDS),
                sep="\n  ",
            )


if __name__ == "__main__":
    main(sys.argv[1:])
