"""Drawings and photos come out as the data set's own images."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from gophernet.data import Encoder, datasets, is_picture, load_problem, picture_text

from .rendering import KINDS, photograph, render
from .samples import npz

MNIST = Encoder.plain(784, "0123456789", picture="mnist")
DIGITS = Encoder.plain(64, "0123456789", picture="optdigits")


def seven(size=(300, 300), at=(90, 60), height=180, pen=22):
    """The ink of a seven, white on black."""
    ink = Image.new("L", size)
    points = [(at[0] + height * x, at[1] + height * y) for x, y in ((0, 0), (0.65, 0), (0.25, 1))]
    ImageDraw.Draw(ink).line(points, fill=255, width=pen, joint="curve")
    return ink


def on_clear(colour):
    picture = Image.new("RGBA", (300, 300), colour)
    picture.putalpha(seven())
    return picture


def with_specks():
    ink = seven((500, 400))
    ImageDraw.Draw(ink).ellipse((450, 350, 462, 362), fill=255)
    ImageDraw.Draw(ink).rectangle((490, 0, 500, 400), fill=255)
    return ImageOps.invert(ink)


SEVENS = {
    "dark on white": lambda: ImageOps.invert(seven()),
    "black on clear": lambda: on_clear("black"),
    "white on clear": lambda: on_clear("white"),
    "palette": lambda: on_clear("blue").quantize(4),
    "one bit": lambda: seven().convert("1"),
    "16 bits": lambda: Image.fromarray(60000 - np.asarray(seven(), dtype=np.uint16) * 200),
    "pencil on grey": lambda: ImageOps.colorize(seven(pen=4), "#999", "#777"),
    "red on equally bright green": lambda: ImageOps.colorize(seven(), (0, 130, 0), (255, 0, 0)),
    "hairline on a large page": lambda: ImageOps.invert(seven((2000, 1500), (1300, 100), 500, 1)),
    "small in a corner": lambda: ImageOps.invert(seven((900, 500), (15, 430), 50, 5)),
    "tightly cropped": lambda: ImageOps.invert(seven().crop(seven().getbbox())),
    "tiny": lambda: seven().resize((20, 20)),
    "a speck and the table's edge": with_specks,
}


def seen(picture, folder, encoder=MNIST):
    picture.save(folder / "picture.png", compress_level=1)
    return encoder.encode_picture(folder / "picture.png")[1]


def likeness(one, other):
    """Their correlation, allowing for MNIST's centring by whole pixels."""
    shifts = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)] if len(one) == 28 else [(0, 0)]
    return max(np.corrcoef(np.roll(one, shift, (0, 1)).ravel(), other.ravel())[0, 1] for shift in shifts)


@pytest.mark.parametrize("encoder", [MNIST, DIGITS], ids=["mnist", "digits"])
@pytest.mark.parametrize("form", SEVENS)
def test_every_form_of_a_seven_looks_the_same(tmp_path, form, encoder):
    assert likeness(seen(SEVENS[form](), tmp_path, encoder), seen(seven(), tmp_path, encoder)) > 0.8


@pytest.mark.parametrize("kind", ["photo", "shadow", "ruled", "table"])
def test_photos_of_a_seven_look_the_same(tmp_path, kind):
    rng = np.random.default_rng(0)
    for _ in range(4):
        path = photograph(seven((400, 300), pen=6), (30, 30, 90), kind, rng, tmp_path / "photo.jpg")
        assert likeness(MNIST.encode_picture(path)[1], seen(seven(), tmp_path)) > 0.8


def test_the_frames_are_those_of_the_data_sets(tmp_path):
    image = seen(seven(), tmp_path)
    assert np.count_nonzero(image.any(axis=1)) == 20
    assert [(image * at).sum() / image.sum() for at in np.indices((28, 28))] == pytest.approx([14, 14], abs=0.5)
    small = seen(seven(), tmp_path, DIGITS)
    assert small.any(axis=1).all()
    assert not small[:, [0, 7]].any()


def test_pictures_follow_the_models_input_range(tmp_path):
    image = seen(seven(), tmp_path)
    x, _ = Encoder.plain(784, "ab", picture="mnist", input_range=(-1, 1)).encode_picture(tmp_path / "picture.png")
    np.testing.assert_allclose(x, image.reshape(1, 784) * 2 - 1, atol=1e-6)


def nearest_label(x, y, image):
    return y[np.argmax(x @ image.ravel() - np.einsum("ij,ij->i", x, x) / 2)]


def test_rendered_mnist_digits_and_gonns_samples_are_recognised(mnist_folder, go_folder, tmp_path):
    problem, rng = load_problem(mnist_folder), np.random.default_rng(0)
    x, y = problem.x[:20000], problem.y[:20000]
    paths = (
        render(digit.reshape(28, 28), kind, rng, tmp_path)
        for digit, kind in zip(problem.x_test, KINDS * 5, strict=False)
    )
    answers = [nearest_label(x, y, problem.encoder.encode_picture(path)[0]) for path in paths]
    assert np.mean(answers == problem.y_test[:40]) >= 0.9
    samples = [problem.encoder.encode_picture(go_folder / f"gonn/nums/{digit}.png")[0] for digit in range(10)]
    assert [nearest_label(problem.x, problem.y, sample) for sample in samples] == list(range(10))


def test_rendered_small_digits_are_recognised(tmp_path):
    x, y, x_test, y_test = datasets.load("digits")
    rng = np.random.default_rng(0)
    paths = (render(digit.reshape(8, 8), "drawing", rng, tmp_path) for digit in x_test[:30])
    assert np.mean([nearest_label(x, y, DIGITS.encode_picture(path)[0]) for path in paths] == y_test[:30]) >= 0.8


@pytest.mark.parametrize(
    "picture", [("L", (1, 1), 0), ("RGB", (99, 50), "white"), ("RGBA", (99, 99), (0, 0, 0, 0))], ids=str
)
def test_a_blank_is_refused(tmp_path, picture):
    with pytest.raises(ValueError, match="looks blank"):
        seen(Image.new(*picture), tmp_path)


@pytest.mark.parametrize("kind", ["photo", "shadow", "table"])
def test_a_photo_of_blank_paper_is_refused(tmp_path, kind):
    rng = np.random.default_rng(0)
    for _ in range(4):
        with pytest.raises(ValueError, match="looks blank"):
            MNIST.encode_picture(photograph(Image.new("L", (400, 300)), (0, 0, 0), kind, rng, tmp_path / "a.jpg"))


@pytest.mark.parametrize("side", [12_000, 1_000_000])
def test_a_huge_picture_is_refused_from_its_header(write, side):
    seven().save("a.png")
    content = Path("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">2I", side, side) + content[24:29]
    with pytest.raises(ValueError, match="120 megapixels"):
        MNIST.encode_picture(
            write(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], "a.png")
        )


def test_other_refusals(write):
    seven().save("a.png")
    with pytest.raises(ValueError, match="not trained on images"):
        load_problem("fishing").encoder.encode_picture("a.png")
    with pytest.raises(ValueError, match="incomplete picture"):
        MNIST.encode_picture(write(Path("a.png").read_bytes()[:200], "a.png"))
    with pytest.raises(ValueError, match="not a picture"):
        MNIST.encode_picture(write("hello", "a.png"))


def test_other_kinds_of_image_set(write, tmp_path):
    picture = ImageOps.expand(Image.new("RGB", (50, 100), "black"), 30, "white")
    objects = np.zeros((4, 10, 10))
    objects[:, :, 3:7] = 255
    encoder = load_problem(write(npz(x=objects, y=np.arange(4) % 2), "a.npz")).encoder
    np.testing.assert_allclose(seen(picture, tmp_path, encoder), np.tile([0, 0, 1, 1, 1, 1, 1, 0, 0, 0], (10, 1)))
    scenes = np.random.default_rng(0).integers(0, 256, (4, 6, 6, 3))
    encoder = load_problem(write(npz(x=scenes, y=np.arange(4) % 2), "a.npz")).encoder
    Image.fromarray(scenes[0].astype(np.uint8)).save("scene.png")
    np.testing.assert_allclose(
        encoder.encode_picture("scene.png")[0][0], scenes[0].transpose(2, 0, 1).ravel() / 255, atol=1e-6
    )


def test_text_and_suffixes():
    assert picture_text(np.array([[0, 0.5], [1, 0.25]])) == "  ▒▒\n██░░"
    assert [is_picture(name) for name in ("a.JPG", "a.png", "a.csv")] == [True, True, False]
