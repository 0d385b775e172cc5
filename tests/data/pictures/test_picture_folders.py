"""Folders of pictures, laid out as people have them."""

import csv
import io
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from gophernet.data import load_problem
from gophernet.data.pictures import folders
from tests.cli.driving import as_json, invoke, ok, refused

from ..samples import idx, npz

COLOURS = {"blue": (20, 40, 220), "red": (220, 40, 20)}
SUFFIXES = ("png", "JPG", "bmp", "webp", "gif", "tif")

pytestmark = pytest.mark.usefixtures("write")


def save(picture, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def swatches(folder, count=15, colours=COLOURS, spots=2):
    for name, colour in colours.items():
        for at in range(count):
            picture = Image.new("RGB", (8 + at % 3 * 4,) * 2, colour)
            for spot in np.random.default_rng([at, *folder.encode()]).integers(0, 8, (spots, 2)).tolist():
                picture.putpixel(spot, (colour[0], colour[1] ^ 128, colour[2]))  # so that no two are copies
            save(picture, f"{folder}/{name}/{at:02}.{SUFFIXES[at % 6]}")


def assert_colours(problem, x, y):
    expected = np.array([COLOURS[problem.labels[label]] for label in y]) / 255
    np.testing.assert_allclose(x.reshape(len(x), 3, -1).mean(axis=2), expected, atol=0.03)


def test_mixed_sizes_and_formats_among_system_files(write):
    swatches("set")
    clean = load_problem("set")
    assert (clean.labels, clean.image_shape, len(clean.x), len(clean.x_test)) == (["blue", "red"], (3, 12, 12), 24, 6)
    assert_colours(clean, clean.x, clean.y)
    assert_colours(clean, clean.x_test, clean.y_test)
    for stray in (".DS_Store", "red/Thumbs.db", "red/._00.png", "__MACOSX/red/00.png", "red/@eaDir/00.png", "a.txt"):
        write("junk", f"set/{stray}")
    Path("set/empty").mkdir()
    assert load_problem("set").fingerprint == clean.fingerprint
    shutil.copytree("set", "unpacked/set")
    assert load_problem("unpacked").fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("parts", "sizes"),
    [
        (["train", "test"], (4, 6)),
        (["Training", "Testing"], (4, 6)),
        (["train", "val"], (4, 6)),
        (["train", "valid", "test"], (10, 8)),
    ],
)
def test_parts_for_training_and_testing(parts, sizes):
    for count, part in enumerate(parts, 2):
        swatches(f"set/{part}", count)
    problem = load_problem("set")
    assert (len(problem.x), len(problem.x_test)) == sizes
    assert_colours(problem, problem.x_test, problem.y_test)


def test_a_test_part_may_lack_a_class_but_not_add_one():
    swatches("set/train", 2)
    swatches("set/test", 2, {"red": COLOURS["red"]})
    assert load_problem("set").y_test.tolist() == [1, 1]
    swatches("set/test", 2, {"green": (0, 255, 0)})
    with pytest.raises(ValueError, match="test pictures of green"):
        load_problem("set")


@pytest.mark.parametrize(
    "names",
    [["NA", "None", "null"], ["bus", "test", "train"], ["1", "2", "10", "1.0"], [f"{at:05}" for at in range(30)]],
    ids=lambda names: names[0],
)
def test_any_name_is_a_class(names):
    swatches("set", 2, {name: (8 * at,) * 3 for at, name in enumerate(names)}, spots=0)
    problem = load_problem("set", holdout=0)
    assert problem.labels == names
    np.testing.assert_allclose(problem.x.mean(axis=1) * 255, 8 * problem.y, atol=2)
    assert len(problem.y) == 2 * len(names)


def test_what_is_left_out_is_named(write):
    swatches("set")
    write("junk", "set/red/broken.jpg")
    save(Image.new("L", (9, 9)), "set/cover.png")
    lines = load_problem("set").lines
    assert "Left out 1 unreadable or blank picture: red/broken.jpg" in lines
    assert "Left out 1 picture in no class's folder: cover.png" in lines
    for at in range(5):
        write("junk", f"set/red/broken{at}.jpg")
    with pytest.raises(ValueError, match=r"broken.*not a picture"):
        load_problem("set")


def test_refusals(monkeypatch):
    swatches("set")
    with pytest.raises(ValueError, match="a subfolder of pictures for each class"):
        load_problem("set/red")
    monkeypatch.setattr(folders, "MAX_PICTURES", 29)
    with pytest.raises(ValueError, match="over 29 pictures"):
        load_problem("set")


def test_large_pictures_shrink_and_keep_their_proportions(monkeypatch):
    for name in "ab":
        save(Image.new("RGB", (800, 200), "grey"), f"set/{name}/0.jpg")
    assert load_problem("set").image_shape == (1, 24, 96)
    monkeypatch.setattr(folders, "MAX_VALUES", 2 * 400)
    assert load_problem("set").image_shape == (1, 10, 40)


def test_an_idx_folder_may_hold_a_picture_too(write):
    write(idx(np.arange(64).reshape(4, 4, 4)), "set/train-images-idx3-ubyte")
    write(idx(np.arange(4) % 2), "set/train-labels-idx1-ubyte")
    save(Image.new("L", (9, 9)), "set/preview.png")
    assert len(load_problem("set").x) == 4


def test_handwriting_is_redrawn_as_it_will_be_for_predicting():
    for digit in "47":
        for at, (paper, pen, size) in enumerate([("white", "navy", 60), ("black", "white", 150), ("tan", "black", 90)]):
            page = Image.new("RGB", (200 + 40 * at, 220), paper)
            ImageDraw.Draw(page).text((20 + 30 * at, 15), digit, pen, ImageFont.load_default(size))
            save(page, f"set/{digit}/{at}.png")
    problem = load_problem("set")
    assert problem.image_shape == (1, 28, 28)
    rows = np.concatenate([problem.encoder.encode_picture(path)[0] for path in folders.pictures_in(Path("set"))])
    np.testing.assert_allclose(problem.x, rows, atol=1 / 255)
    assert np.corrcoef(problem.x[:3]).min() > 0.75


def test_shapes_with_numbers_for_names_keep_their_size_and_colour():
    for name, (colour, margin) in {"0": ("red", 5), "1": ("blue", 12)}.items():
        save(ImageOps.expand(Image.new("RGB", (40 - 2 * margin,) * 2, colour), margin, "white"), f"set/{name}/0.png")
    np.testing.assert_array_equal(
        load_problem("set").x[1], np.asarray(Image.open("set/1/0.png"), np.float32).transpose(2, 0, 1).ravel() / 255
    )


def test_mnist_s_own_pictures_are_kept_as_they_are(mnist_folder):
    mnist = load_problem(mnist_folder)
    x, y = mnist.x[:30], mnist.y[:30]
    for at, (row, label) in enumerate(zip(x, y, strict=True)):
        picture = Image.fromarray(np.rint(row * 255).astype(np.uint8).reshape(28, 28))
        save(ImageOps.invert(picture) if at % 2 else picture, f"set/{label}/{at:02}.png")
    np.testing.assert_allclose(load_problem("set", holdout=0).x, x[np.argsort(y, kind="stable")], atol=1e-6)


@pytest.mark.parametrize("top", [1, 16, 255])
def test_a_folder_tests_a_model_of_arrays(write, top):
    x = np.random.default_rng(0).uniform(0, top, (4, 6, 6, 3))
    swatches("set", 2)
    problem = load_problem(write(npz(x=x, y=np.array(["red", "blue"] * 2)), "a.npz"), test="set")
    assert_colours(problem, problem.x_test, problem.y_test)


def test_heic_is_read_upright():
    heif = pytest.importorskip("pillow_heif")
    heif.register_heif_opener()
    swatches("set", 1)
    stored, exif = Image.new("RGB", (64, 64), "black"), Image.Exif()
    stored.paste("white", (0, 0, 32, 64))
    exif[0x0112] = 6  # the left edge is the top
    stored.save("IMG_1.HEIC", exif=exif.tobytes())
    image = load_problem("set").encoder.encode_picture("IMG_1.HEIC")[1]
    np.testing.assert_allclose(image.mean(axis=1), [1] * 4 + [0] * 4, atol=0.05)


def test_heic_without_its_extra_stops_training(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    swatches("set")
    write(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "set/red/IMG_1.HEIC")
    assert 'pip install ".[heic]"' in refused("train set")


def test_train_evaluate_and_predict_on_folders(write):
    swatches("set")
    run = as_json("train set --epochs=40 --channels=2")
    assert (run["recipe"]["preset"], run["accuracy"]) == ("cnn", 100)
    assert as_json("evaluate set")["accuracy"] == 100
    swatches("new", 2)
    assert "Scoring 4 rows" in ok("evaluate set --file new")
    write("junk", "new/broken.png")
    result = invoke("predict set new")
    answers = [
        (Path(row["source"]).parent.name, row["prediction"]) for row in csv.DictReader(io.StringIO(result.stdout))
    ]
    assert answers == [("blue", "blue")] * 2 + [("red", "red")] * 2
    assert "broken.png is not a picture" in result.stderr


def test_a_burst_stays_on_one_side():
    swatches("set", count=20)
    for name in COLOURS:
        for at, path in enumerate(sorted(Path("set", name).iterdir())):
            path.rename(path.with_name(f"burst{at // 4}-{path.name}"))
    problem = load_problem("set")
    assert len(problem.test_rows) == 8 and not set(problem.test_rows // 4) & set(problem.rows // 4)
    assert np.array_equal(problem.groups, problem.rows // 4 * 4)
