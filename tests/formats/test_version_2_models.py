"""A model file of format version 2, which every later release must open. Running this module wrote it."""

from pathlib import Path

import numpy as np

import gophernet as gn
import minigrad as mg

STORED = Path(__file__).with_name("v2") / "layers.safetensors"
IMAGES = np.sin(np.arange(64.0)).reshape(2, 2, 4, 4)


def outputs(model):
    return model["memory"][0](model["body"](IMAGES))[0].numpy()


def test_the_model_gives_the_outputs_that_it_gave():
    np.testing.assert_allclose(outputs(gn.load(STORED)), gn.read_metadata(STORED)["outputs"], atol=1e-5)


if __name__ == "__main__":
    mg.seed(0)
    grow = gn.Sequential(gn.ConvTranspose2d(2, 4, 3, 2, 1, 1, groups=2), gn.SiLU(), gn.Upsample(9, mode="bilinear"))
    shrink = gn.Sequential(
        gn.AdaptiveAvgPool2d((2, None)), gn.Flatten(2), gn.Conv1d(4, 3, 3), gn.MaxPool1d(4), gn.ELU()
    )
    memory = gn.ModuleList([gn.LSTM(4, 2, 2, batch_first=True, bidirectional=True)])
    model = gn.ModuleDict({"body": gn.Sequential({"grow": grow, "shrink": shrink}), "memory": memory})
    gn.save(model, STORED, {"outputs": outputs(model)})
