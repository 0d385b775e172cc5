"""The command, `load_run` and ONNX Runtime give the same answers."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import gophernet as gn
from gophernet.cli import main
from gophernet.interop.onnx.run_export import exported_inputs
from gophernet.lab.uploads import Uploads
from gophernet.lab.views.saved_runs import Named, Question, SavedRuns
from gophernet.models.dinov2 import Dinov2
from gophernet.models.resnet import ResNet
from tests.models.test_vision import DINOV2, published, timm_config

from .test_onnx import session


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def check_agreement(name, question, inputs):
    """`inputs` gives the exported model's input from the run. Returns what the export printed, and its metadata."""
    command("predict", name, question, "-o", "answers.csv")
    printed, run, exported = command("export", name), gn.load_run(name), session(f"{name}.onnx")
    written = list(csv.DictReader(Path("answers.csv").read_text("utf-8-sig").splitlines()))
    answers = run.predict(question)
    chances, labels = exported.run(["probabilities", "label"], {"input": inputs(run)})
    assert [row["prediction"] for row in written] == list(answers["prediction"]) == labels.tolist()
    assert len(set(labels)) > 1
    for column, found in zip([f"P({label})" for label in run.labels], chances.T, strict=True):
        np.testing.assert_allclose([float(row[column]) for row in written], answers[column], atol=1e-4)
        np.testing.assert_allclose(found, answers[column], atol=1e-4)
    return printed, exported.get_modelmeta().custom_metadata_map


def test_a_table_run():
    rows = np.random.default_rng(0).normal([500, 2], [90, 0.1], (60, 2)).round(3)
    lines = [f"{mass},{size},{'big' if mass > 500 else 'small'}" for mass, size in rows]
    Path("t.csv").write_text("\n".join(["mass,size,kind", *lines]))
    command("train", "t.csv", "--target=kind")
    check_agreement("t", "t.csv", lambda run: rows.astype(np.float32))


def test_a_text_run():
    random, words = (
        np.random.default_rng(0),
        ["my", "the", "card", "was", "is", "late", "lost", "today", "again", "please"],
    )
    lines = [f"{' '.join(random.choice(words, 6))} {word},{word[0]}" for word in ["refund", "stolen", "pin"] * 30]
    Path("t.csv").write_text("\n".join(["message,topic", *lines]))
    command("train", "t.csv", "--target=topic", "--text=message")
    printed, metadata = check_agreement("t", "t.csv", lambda run: exported_inputs(run, "t.csv"))
    assert all("cannot encode message" in text and "exported_inputs" in text for text in (printed, metadata["input"]))
    command("graph", "t", "-o", "t.dot")
    command("report", "t")
    lab, run = SavedRuns(Uploads(Path()), Path("out")), gn.load_run("t")
    assert [field["name"] for field in lab.form(Named(run.id), None)["fields"]] == ["message"]
    assert lab.answer(Question(run.id, ("my card was stolen",)), None)["answers"][0]["prediction"] == "s"


def test_a_run_with_a_sentence_model():
    shutil.copytree(Path(__file__).parents[1] / "formats" / "v3", ".", dirs_exist_ok=True)
    printed, _ = check_agreement("sentences", "notes.csv", lambda run: exported_inputs(run, "notes.csv"))
    assert "cannot encode" in printed


def write_photos():
    random = np.random.default_rng(0)
    for channel, name in enumerate(["a-red", "b-green"]):
        Path("photos", name).mkdir(parents=True)
        for number in range(10):
            pixels = random.integers(120, size=(70, 90, 3), dtype=np.uint8)
            pixels[..., channel] += 130
            Image.fromarray(pixels).save(f"photos/{name}/{number}.png")
    return sorted(Path("photos").glob("*/*.png"))


@pytest.mark.parametrize(("kind", "config"), [(Dinov2, DINOV2), (ResNet, timm_config("resnet18"))])
def test_a_photo_run(kind, config):
    paths = write_photos()
    Path("tiny").mkdir()
    published(Path("tiny"), kind, config)
    command("train", "photos", "--pretrained=tiny", "--folds=2")
    printed, metadata = check_agreement(
        "photos", "photos", lambda run: np.vstack([exported_inputs(run, p) for p in paths])
    )
    assert "uint8 of shape (batch, 32, 32, 3): RGB" in printed and "from 0 to 255" in printed
    assert json.loads(metadata["image"])["layout"] == "NHWC"
    command("graph", "photos", "-o", "photos.dot", "--heat")
    lab, run = SavedRuns(Uploads(Path()), Path("out")), gn.load_run("photos")
    seen = lab.answer(Question(run.id, picture=paths[0].read_bytes()), None)["seen"]
    assert seen["rgb"] and seen["pixels"] == exported_inputs(run, paths[0]).tobytes()
    page = lab.report(run.id)
    assert 'id="test"' in page and not any(f'id="{part}"' in page for part in ("learning", "weights", "network"))


def test_pictures_go_in_as_pillow_gives_them_and_in_no_other_way():
    paths = write_photos()
    command("train", "photos", "--pretrained=none", "--epochs=15")
    command("export", "photos")
    exported = session("photos.onnx")
    facts = json.loads(exported.get_modelmeta().custom_metadata_map["image"])
    images = np.array([Image.open(path).resize((facts["width"], facts["height"])) for path in paths])
    assert exported.run(["label"], {"input": images})[0].tolist() == [path.parent.name for path in paths]
    for wrong in images.reshape(len(images), -1), images.transpose(0, 3, 1, 2), images / np.float32(255):
        with pytest.raises(Exception, match="INVALID_ARGUMENT"):
            exported.run(None, {"input": wrong})
