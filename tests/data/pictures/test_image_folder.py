"""A folder of pictures as a data set."""

import numpy as np
import pytest
from PIL import Image

import gophernet as gn
from gophernet import ImageFolder


def write(root, *names, mode="RGB"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (600, 4), (90, 90, 90)).convert(mode).save(root / name, "PNG")


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_pictures_come_whole_with_their_labels(tmp_path, mode):
    write(tmp_path / "wrap", "b/1.png", "a/deep/2.PNG", "a/._3.png", ".cache/4.png", "b/notes.txt", mode=mode)
    photos = ImageFolder(tmp_path, np.asarray)
    assert (photos.classes, photos.targets, [x.name for x in photos.paths]) == (["a", "b"], [0, 1], ["2.PNG", "1.png"])
    ((x, y),) = gn.DataLoader(photos)
    assert (x.shape, np.unique(x.numpy()).tolist(), y.tolist()) == ((2, 4, 600, 3), [90], [0, 1])


def test_a_damaged_picture_is_named_when_it_is_read(tmp_path):
    write(tmp_path, "a/1.png", "b/2.png")
    (tmp_path / "b/2.png").write_bytes((tmp_path / "a/1.png").read_bytes()[:50])
    photos = ImageFolder(tmp_path)
    assert photos[0][0].size == (600, 4)
    with pytest.raises(ValueError, match=r"2\.png is a damaged"):
        photos[1]


@pytest.mark.parametrize(
    ("names", "message"),
    [(["train/a/1.png", "train/b/1.png", "test/a/1.png"], r"splits.*test, train"), (["1.png"], "subfolder")],
)
def test_a_root_without_classes_is_refused(tmp_path, names, message):
    write(tmp_path, *names)
    with pytest.raises(ValueError, match=message):
        ImageFolder(tmp_path)


def test_an_empty_class_never_shifts_the_labels(tmp_path):
    write(tmp_path, "a/notes.txt", "b/1.png", "loose.png")
    with pytest.raises(ValueError, match="no pictures in a"):
        ImageFolder(tmp_path)
    with pytest.warns(UserWarning, match="loose.png"):
        assert ImageFolder(tmp_path, classes=["a", "b"]).targets == [1]
