"""The server's side of "Your photos"."""

import base64
import io
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gophernet as gn
from gophernet.data.pictures import opening
from gophernet.experiments import transfer
from gophernet.lab.views import photos
from minigrad.compiler.codegen import native
from minigrad.graph import refuse
from tests.cli.driving import ok
from tests.models.test_hub import hub  # noqa: F401

from .driving import ask, outcome, running_lab, send
from .photo_sets import as_file, encoded, photo, tiny_model  # noqa: F401

REAL_MODEL = transfer.DEFAULT_MODEL


def photo_set(names, each=3):
    bursts = [[[encoded(photo(channel, seed))] for seed in range(each)] for channel in range(len(names))]
    return {"name": "mine", "classes": [{"name": x, "bursts": y} for x, y in zip(names, bursts, strict=True)]}


def answer(lab, run, content):
    return dict(ask(lab, "photos/answer", {"run": run["id"], "picture": encoded(content)}))


def test_the_run_is_the_one_that_its_command_trains_and_answers_as_the_page_does(lab, out, tmp_path):
    trained = ask(lab, "photos/train", photo_set(["red", "green", "blue"]))
    assert (trained["accuracy"], trained["photos"]) == (100, 9)
    (path := tmp_path / "new.jpg").write_bytes(photo(1, 99))
    shown, run = answer(lab, trained, path.read_bytes()), gn.load_run("mine", out, trained["id"])
    ok([*shlex.split(run.command)[1:], "--out", str(tmp_path)])
    again = gn.load_run("photos", tmp_path)
    assert again.fingerprint == run.fingerprint and again.scores == pytest.approx(run.scores, abs=1e-3)
    for each, tolerance in (run, 1e-5), (again, 1e-3):
        assert shown == pytest.approx({x: each.predict(path)[f"P({x})"][0] for x in run.labels}, abs=tolerance)
    assert max(shown, key=shown.get) == "green"
    assert b"green" in send(lab, f"/api/report/{run.id}").read()


@pytest.mark.parametrize(
    "names", [["CON", "../a\\b:", ".hidden"], ["train", "test"], ["2", "1"], ["NA", "?", "<b>猫, dog</b>"]]
)
def test_any_name_stays_with_its_photos(lab, out, names):
    trained = ask(lab, "photos/train", photo_set(names, each=1))
    for channel, name in enumerate(names):
        shown = answer(lab, trained, photo(channel, 0))
        assert list(shown) == names and max(shown, key=shown.get) == name
    assert all(path.name.isdecimal() for path in out.glob("photos/*/photos/*"))
    assert gn.load_run("mine", out, trained["id"]).load_problem().y.tolist() == list(range(len(names)))


@pytest.mark.parametrize(("names", "words"), [(["Cat", "cat "], "too alike"), (["cat", " "], "no name")])
def test_names_that_cannot_be_told_apart_are_refused(lab, names, words):
    assert words in outcome(lab, "photos/train", photo_set(names))["error"]


def test_near_copies_do_not_flatter_the_score(lab):
    """Each scene has its own random blotches, so a class can be learned only by heart."""

    def frames(seed):
        scene = np.random.default_rng(seed).integers(250, size=(2, 2, 3), dtype=np.uint8)
        return [encoded(as_file(Image.fromarray(scene + light).resize((64, 64), 0))) for light in range(4)]

    def accuracy(*classes):
        named = [{"name": name, "bursts": bursts} for name, bursts in zip("ab", classes, strict=True)]
        return ask(lab, "photos/train", {"name": "", "classes": named})["accuracy"]

    classes = [[frames([label, scene]) for scene in range(4)] for label in range(2)]
    assert accuracy(*([[frame] for burst in bursts for frame in burst] for bursts in classes)) == 100
    assert accuracy(*classes) <= 75
    assert accuracy(classes[0], classes[1][:1]) is None
    assert accuracy(classes[0], classes[1][:1] * 2) is None


@pytest.mark.parametrize("kind", ["JPEG", "HEIF"])
def test_a_phone_photo_is_kept_small_upright_and_without_its_metadata(lab, kind):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    stored, exif = Image.new("RGB", (800, 600), "blue"), Image.Exif()
    stored.paste("red", (0, 0, 400, 600))
    exif[0x8769] = {0x9003: "1970:01:02 00:00:05"}
    exif[0x0112], exif[0x010F] = 6, "Maker"  # the stored left is the top
    shrunk = ask(lab, "photos/shrink", {"picture": encoded(as_file(stored, kind, exif=exif.tobytes()))})
    content = base64.b64decode(shrunk["picture"])
    assert shrunk["taken"] == 86400 + 5
    kept = Image.open(io.BytesIO(content))
    assert kept.size == (256, 256) and b"Maker" not in content
    assert [np.argmax(kept.getpixel((x, y))) for y in (20, 236) for x in (20, 236)] == [0, 0, 2, 2]


def test_bad_requests_are_explained_and_leave_nothing(lab, out, monkeypatch):
    before, broken = set(out.rglob("*")), photo_set(["a", "b"])
    broken["classes"][1]["bursts"][0] = [encoded(b"words")]
    assert outcome(lab, "photos/train", broken)["error"].startswith("This file is not a picture")
    assert "no run" in outcome(lab, "photos/answer", {"run": "../x", "picture": ""})["error"]
    assert send(lab, "/api/photos/train", photo_set(["a"])).status == 400
    monkeypatch.setattr(photos, "MAX_PHOTOS", 5)
    assert "up to 5 photos" in outcome(lab, "photos/train", photo_set(["a", "b"]))["error"]
    assert set(out.rglob("*")) == before


def test_deleting_spares_other_runs_and_the_photos_that_they_need(tmp_path):
    out = tmp_path / "out"
    with running_lab(out) as lab:
        first, second = (ask(lab, "photos/train", photo_set(["a", "b"], each=1))["id"] for _ in range(2))
        (folder,) = out.glob("photos/*/photos")
        own = shutil.copytree(folder, out / "photos/holiday/photos")
        ok(["train", str(own), "--pretrained", transfer.DEFAULT_MODEL, "--holdout", "0", "--out", str(out)])
        foreign = gn.load_run("photos", out)
        assert [run["id"] for run in ask(lab, "photos/saved", {"delete": [first, foreign.id]})] == [second]
        assert folder.exists()
        assert ask(lab, "photos/saved", {"delete": [second]}) == []
    assert not folder.parent.exists() and foreign.path.exists() and own.exists()


def test_a_large_transparent_picture_is_shrunk_before_it_becomes_floats(lab, monkeypatch):
    sizes, opaque = [], opening._opaque
    monkeypatch.setattr(opening, "_opaque", lambda image: sizes.append(image.size) or opaque(image))
    ask(lab, "photos/shrink", {"picture": encoded(as_file(Image.new("RGBA", (3300, 3000), "#f008"), "PNG"))})
    assert sizes == [(1100, 1000)]


def test_each_photos_features_are_computed_once_even_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "host", lambda: refuse("llvmlite does not load", "Install it"))
    asked, calls, compute = photo_set(["a", "b"], each=1), [], photos._CachingBackbone.compute
    with running_lab(tmp_path) as lab:
        ask(lab, "photos/prepare", {"pictures": asked["classes"][0]["bursts"][0]})
        monkeypatch.setattr(photos._CachingBackbone, "compute", lambda *given: calls.append(1) or compute(*given))
        ask(lab, "photos/train", asked)
    assert len(calls) == 1


@pytest.fixture
def folder(tmp_path):
    """What the mock Hub publishes."""
    return Path(shutil.copytree(transfer.DEFAULT_MODEL, tmp_path / "published"))


def test_the_hub_is_asked_only_after_consent_and_only_once(hub, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(transfer, "DEFAULT_MODEL", "me/tiny")
    asked, agreed = photo_set(["a", "b"], each=1), {"pictures": [], "download": True}
    with running_lab(tmp_path / "out") as lab:
        assert not ask(lab, "photos/prepare", {"pictures": [encoded(photo(0, 0))]})["ready"]
        assert "not on this machine" in outcome(lab, "photos/train", asked)["error"]
        assert hub.requests == []
        hub.failure = 500
        assert "Check the connection" in outcome(lab, "photos/prepare", agreed)["error"]
        hub.failure = None
        assert ask(lab, "photos/prepare", agreed)["ready"]
    hub.requests.clear()
    with running_lab(tmp_path / "out") as lab:
        assert ask(lab, "photos/prepare", {"pictures": []})["ready"]
        assert answer(lab, ask(lab, "photos/train", asked), photo(0, 0))["a"] > 0.5
    assert hub.requests == []


@pytest.mark.skipif(not gn.models.is_cached(REAL_MODEL), reason=f"needs {REAL_MODEL} in the Hugging Face cache")
def test_the_stated_size_is_that_of_the_published_weights():
    from huggingface_hub import try_to_load_from_cache

    size = Path(try_to_load_from_cache(REAL_MODEL, "model.safetensors")).stat().st_size
    assert round(size / 1e6) == transfer.DEFAULT_MODEL_MEGABYTES
