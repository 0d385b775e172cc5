"""What we give to `print` survives the narrow encodings that pipes and files have on Windows."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import gophernet as gn
import minigrad as mg
from gophernet.data import picture_text

from .test_docs import PAGES


def printed(value, encoding):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding, newline="")) as stream:
        print(value(), end="", flush=True)
    return stream.buffer.getvalue().decode(encoding)


def piped(*arguments, folder):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode("cp1252")


def test_signs_are_spelled_only_where_they_must_be():
    def text():
        return mg.encodable("δ₁ = σ(x)¹² ⊙ Wᵀ é猫")

    assert printed(text, "utf-8") == "δ₁ = σ(x)¹² ⊙ Wᵀ é猫"
    assert printed(text, "cp1252") == "delta1 = sigmoid(x)^12 * W.T é\\u732b"


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437", "gbk"])
def test_whatever_is_made_to_be_printed_can_be(encoding):
    model, x = gn.Sequential(gn.Linear(3, 2), gn.Sigmoid(), gn.Linear(2, 1)), np.ones((4, 3), np.float32)
    loss = mg.mean_square(model(x), x[:, :1])
    for value in (
        lambda: mg.explain(loss),
        lambda: mg.explain(loss).backward[0],
        lambda: gn.summary(model, x),
        lambda: mg.stages(model, x),
        lambda: picture_text(np.linspace(0, 1, 6)[None]),
    ):
        text = printed(value, encoding)
        assert text and "\\u" not in text and "\\x" not in text


def test_the_readme_s_script_runs_into_a_pipe(tmp_path):
    (tmp_path / "script.py").write_text(PAGES["README.md"], "utf-8")
    assert "sigmoid(" in piped("script.py", folder=tmp_path)


def test_pictures_and_bars_reach_a_pipe(tmp_path):
    for text in ("0", "404"):
        page = Image.new("L", (300, 150), 255)
        ImageDraw.Draw(page).text((40, 20), " ".join(text), 0, ImageFont.load_default(80))
        page.save(Path(tmp_path, f"{text}.png"))
    piped("-m", "gophernet", "train", "digits", "--epochs=10", folder=tmp_path)
    text = piped("-m", "gophernet", "predict", "digits", "0.png", "404.png", folder=tmp_path)
    assert "######" in text.partition("Prediction: 0")[2] and "?" not in text
    assert "404.png holds 3 characters" in text and "Prediction: 404" in text
