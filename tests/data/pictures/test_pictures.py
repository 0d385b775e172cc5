"""Drawings and photos come out as the data set's own images."""

import base64
import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageOps, features

from gophernet.data import Encoder, datasets, is_picture, load_problem, picture_text

from ..samples import idx, npz
from .rendering import KINDS, photograph, render, render_line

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


@pytest.mark.parametrize(
    "outline",
    [
        [(150, 300), (260, 190), (370, 300)],
        [(0, 0), (120, 0), (90, 110), (0, 85)],
        [(280, 0), (330, 0), (380, 300), (330, 300)],
        [(0, 215), (400, 245), (400, 285), (0, 255)],
    ],
    ids=["a tip", "a corner", "a pen's", "an arm's"],
)
def test_a_hard_shadow_is_not_writing(tmp_path, outline):
    def page(ink):
        light = Image.new("L", ink.size, 230)
        ImageDraw.Draw(light).polygon(outline, 140)
        return ImageChops.multiply(light, ImageOps.colorize(ink, "white", "#888").convert("L"))

    with pytest.raises(ValueError, match="looks blank"):
        seen(page(Image.new("L", (400, 300))), tmp_path)
    assert likeness(seen(page(seven((400, 300), (130, 50), 120, 8)), tmp_path), seen(seven(), tmp_path)) > 0.8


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
    assert picture_text(np.ones((224, 224))).splitlines() == ["█" * 90] * 45
    assert [is_picture(name) for name in ("a.JPG", "a.png", "a.csv")] == [True, True, False]


def typed(text, folder, margin=40, encoder=MNIST):
    page = Image.new("L", (1400, 400))
    ImageDraw.Draw(page).multiline_text((20, 20), text, 255, ImageFont.load_default(80), spacing=30)
    ImageOps.invert(ImageOps.expand(page.crop(page.getbbox()), margin)).save(folder / "typed.png")
    return encoder.encode_picture(folder / "typed.png")


@pytest.mark.parametrize("margin", [0, 40])
@pytest.mark.parametrize("text", ["307529", "11", "10 41", "1234567890", "8"])
def test_each_character_comes_in_order(tmp_path, text, margin):
    alone = {digit: typed(digit, tmp_path)[1] for digit in "0123456789"}
    x, image = typed(text, tmp_path, margin)
    read = [max(alone, key=lambda digit: likeness(alone[digit], one)) for one in np.hsplit(image, len(x))]
    assert "".join(read) == text.replace(" ", "")


def test_lines_are_read_from_the_top_and_a_dot_stays_with_its_letter(tmp_path):
    letters = Encoder.plain(784, "imjW", picture="mnist")
    alone = np.concatenate([typed(letter, tmp_path, encoder=letters)[0] for letter in letters.labels])
    x, _ = typed("W i m\nm j", tmp_path, encoder=letters)
    assert [nearest_label(alone, letters.labels, row) for row in x] == list("Wimmj")


def test_a_model_of_other_things_than_characters_sees_the_whole_drawing(tmp_path):
    assert len(typed("11", tmp_path, encoder=Encoder.plain(784, ["pause", "play"], picture="mnist"))[0]) == 1


def test_characters_that_touch_are_cut_apart(tmp_path):
    page = Image.new("L", (400, 200), 255)
    for left in (50, 118, 186):
        ImageDraw.Draw(page).ellipse((left, 50, left + 72, 150), outline=0, width=8)
    rings = np.hsplit(seen(page, tmp_path), 3)
    assert all(ring.shape == (28, 28) and likeness(ring, rings[1]) > 0.8 and not ring[14, 14] for ring in rings)


def test_too_many_characters_are_refused(tmp_path):
    page = Image.new("L", (500, 500), 255)
    ImageDraw.Draw(page).multiline_text((20, 20), "0 0 0 0 0 0 0 0 0 0 0\n" * 10, 0, ImageFont.load_default(36))
    with pytest.raises(ValueError, match="over 100 characters"):
        seen(page, tmp_path)


def test_handwritten_numbers_are_recognised(mnist_folder, tmp_path):
    problem, rng = load_problem(mnist_folder), np.random.default_rng(0)
    answers = []
    for digits, kind in zip(problem.x_test[:48].reshape(8, 6, 28, 28), KINDS, strict=True):
        x, _ = problem.encoder.encode_picture(render_line(digits, kind, rng, tmp_path))
        answers += [nearest_label(problem.x[:10000], problem.y[:10000], row) for row in x]
    assert np.mean(answers == problem.y_test[:48]) >= 0.85


@pytest.fixture
def scenes(write):
    """The encoder of a model that sees 6×6 grey pictures as they are."""
    x = np.random.default_rng(0).integers(0, 256, (4, 6, 6))
    return load_problem(write(npz(x=x, y=np.arange(4) % 2), "scenes.npz")).encoder


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", "<u2", 65535),
        ("a.tif", "<u2", 65535),
        ("a.tif", ">u2", 65535),
        ("a.pgm", "<i4", 65535),
        ("a.tif", "<i4", 255),
        ("a.tif", "<f4", 1),
        ("a.tif", "<f4", 255),
    ],
)
def test_a_dim_picture_is_as_dim_at_any_depth(scenes, name, dtype, white):
    shades = np.arange(36).reshape(6, 6) * 2
    Image.fromarray((shades * (white / 255)).astype(dtype)).save(name)
    np.testing.assert_allclose(scenes.encode_picture(name)[1], shades / 255, atol=1e-6)


GREY_AVIF = (
    "AAAAHGZ0eXBhdmlmAAAAAGF2aWZtaWYxbWlhZgAAAOltZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAAA5waXRtAAAA"
    "AAABAAAAHmlsb2MAAAAARAAAAQABAAAAAQAAAQ0AAAAaAAAAKGlpbmYAAAAAAAEAAAAaaW5mZQIAAAAAAQAAYXYwMUNvbG9yAAAAAGhpcHJwAAAA"
    "SWlwY28AAAAUaXNwZQAAAAAAAAAGAAAABgAAAA5waXhpAAAAAAEIAAAADGF2MUOBABwAAAAAE2NvbHJuY2x4AAEADQAGgAAAABdpcG1hAAAAAAAA"
    "AAEAAQQBAoMEAAAAIm1kYXQSAAoIGAitaYCGg1AyDBTGZQIJ5QAASFrdiA=="
)


def test_avif_is_read_or_its_remedy_is_named(scenes, write):
    write(base64.b64decode(GREY_AVIF), "grey.avif")
    if "avif" in features.get_supported_modules():
        np.testing.assert_allclose(scenes.encode_picture("grey.avif")[1], 0.5, atol=0.01)
    else:
        with pytest.raises(ImportError, match=r"needs Pillow 11\.3"):
            scenes.encode_picture("grey.avif")


@pytest.mark.parametrize("form", ["idx", "csv", "csv with a comma after each row"])
def test_emnist_is_upright_and_its_classes_are_letters(write, tmp_path, form):
    upright = np.zeros((30, 28, 28), np.uint8)
    upright[:, 2:26, 7:10] = upright[::2, 23:26, 7:21] = upright[1::2, 2:5, 7:21] = upright[1::2, 12:15, 7:18] = 255
    parts, numbers = {"train": upright, "test": np.roll(upright, 1, axis=2)}, np.array([12, 6] * 15)
    if form == "idx":
        for part, images in parts.items():
            write(idx(images.transpose(0, 2, 1)), f"set/emnist-letters-{part}-images-idx3-ubyte")
            write(idx(numbers), f"set/emnist-letters-{part}-labels-idx1-ubyte")
        problem = load_problem("set")
    else:
        for part, images in parts.items():
            rows = np.column_stack([numbers, images.transpose(0, 2, 1).reshape(30, -1)])
            np.savetxt(text := io.StringIO(), rows, "%d", ",", "\n" if form == "csv" else ",\n")
            write(text.getvalue(), f"emnist-letters-{part}.csv")
        problem = load_problem("emnist-letters-train.csv", test="emnist-letters-test.csv")
    for x, images in zip((problem.x, problem.x_test), parts.values(), strict=True):
        np.testing.assert_array_equal(x, images.reshape(30, -1) / 255)
    x, image = typed("F L", tmp_path, encoder=problem.encoder)
    assert np.flatnonzero(image.any(axis=1)).tolist() == list(range(2, 26))
    assert [problem.encoder.labels[nearest_label(problem.x, problem.y, row)] for row in x] == ["F", "L"]


def test_a_run_of_format_1_goes_on_reading_emnist_as_it_is_stored(write):
    stored, numbers = np.random.default_rng(0).integers(0, 256, (30, 28, 28)), np.arange(30) % 2
    for name in ("old/train", "new/emnist-digits-train"):
        write(idx(stored), f"{name}-images-idx3-ubyte")
        write(idx(numbers), f"{name}-labels-idx1-ubyte")
    encoder = Encoder.from_dict(load_problem("old").encoder.to_dict() | {"format": 1})
    np.testing.assert_allclose(encoder.encode_file("new").x, stored.reshape(30, -1) / 255, atol=1e-6)
