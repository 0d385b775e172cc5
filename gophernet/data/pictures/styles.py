"""Making a drawing or photo look like a row of the data set that a model was trained on."""

import os
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gophernet.data.read.limits import MAX_PIXELS

from .morphology import bounds, grow, quantile, resize, rim, stroke_width

if TYPE_CHECKING:
    from PIL.Image import Image

STYLES = ("mnist", "optdigits", "object", "plain")

_SUFFIX = r"(?i)\.(png|jpe?g|jfif|gif|bmp|webp|tiff?|p[bgp]m|avif|heic)"
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
_WORKING_SIDE = 512
# Stroke widths as a share of the character's size. Thinner or thicker ones are redrawn to the nearer end.
_STROKES = {"mnist": (0.11, 0.2), "optdigits": (0.13, 0.2)}
_OPTDIGITS_STRETCH = 1.3  # the most that a narrow digit is widened, so that a 1 stays a bar


def is_picture(path: str | os.PathLike[str]) -> bool:
    """Whether the file's name is that of a picture."""
    return bool(re.fullmatch(_SUFFIX, Path(path).suffix))


def picture_text(image: np.ndarray) -> str:
    """An image (0–1, ink is 1) as lines of shade characters, two to a pixel so that pixels come out square."""
    levels = np.rint(np.clip(image, 0, 1) * 4).astype(int)
    return "\n".join("".join(" ░▒▓█"[level] * 2 for level in row) for row in levels)


def style_of(images: np.ndarray) -> str:
    """How a sample of training images (count, channels, height, width; 0–1) was made."""
    _, channels, height, width = images.shape
    if channels > 1 or height != width or images[:, 0, [0, -1]][:, :, [0, -1]].mean() > 0.05:
        return "plain"
    if height == 8:
        return "optdigits"
    margin = images[:, 0, [0, 1, -2, -1]].mean() + images[..., [0, 1, -2, -1]].mean()
    return "mnist" if margin < 0.02 else "object"


def read_picture(path: Path, style: str, shape: tuple[int, ...]) -> np.ndarray:
    """The picture as an image of this shape (channels, height, width) and style, in 0–1."""
    colour = _open(path)
    channels, height, width = shape
    grey = colour @ np.array([0.299, 0.587, 0.114], dtype=np.float32)
    if style == "plain":
        planes = [*colour.transpose(2, 0, 1), np.ones_like(grey)] if channels >= 3 else [grey] * channels
        return np.stack([resize(planes[min(index, len(planes) - 1)], height, width) for index in range(channels)])
    if style == "object":
        image = _object(colour, height)
    else:
        from .ink import find_ink

        # Ink as bright as its paper still shows in one of the colours.
        ink = next((ink for plane in (grey, *colour.transpose(2, 0, 1)) if (ink := find_ink(plane)) is not None), None)
        image = None if ink is None else _like_mnist(ink, height) if style == "mnist" else _like_optdigits(ink)
    if image is None:
        raise ValueError(f"{path} looks blank. Draw with more contrast, or crop the picture closer.")
    return image[None].clip(0, 1)


def _open(path: Path) -> np.ndarray:
    """The upright picture as (height, width, 3) in 0–1, no larger than the working size, with nothing transparent."""
    from PIL import Image, ImageOps

    too_large = f"{path} is too large: the limit is {MAX_PIXELS // 10**6} megapixels. Scale it down."
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image: Image.Image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (_WORKING_SIDE, _WORKING_SIDE))
            ImageOps.exif_transpose(image, in_place=True)
            image = _with_alpha_if_any(image)
            image = image.reduce(-(-max(image.size) // _WORKING_SIDE))
        except Image.DecompressionBombError as error:
            raise ValueError(too_large) from error
        except Image.UnidentifiedImageError as error:
            raise ValueError(f"{path} is not a picture that can be read. Save it as PNG or JPEG.") from error
        except (OSError, ValueError, SyntaxError, EOFError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is a damaged or incomplete picture ({error}). Copy it again.") from error
    pixels = np.asarray(image.convert("RGBA"), dtype=np.float32) / 255
    colour, alpha = pixels[..., :3], pixels[..., 3:]
    if alpha.min() == 1 or alpha.max() == 0:
        return colour * alpha
    # Mostly opaque is paper with clear corners. Mostly clear is ink alone, which needs paper that contrasts with it.
    shade = quantile(colour[alpha[..., 0] > alpha.max() / 2].mean(axis=1), 0.5)
    return colour * alpha + np.float32(shade if alpha.mean() > 0.7 else shade < 0.5) * (1 - alpha)


def _with_alpha_if_any(image: "Image") -> "Image":
    from PIL.Image import fromarray

    if image.mode.startswith(("I", "F")):  # converting would clip 16 bits, not scale them
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0).clip(0)
        return fromarray((values * (255 / (values.max() or 1))).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _redrawn(ink: np.ndarray, style: str) -> np.ndarray:
    """The character as a cropped mask, with strokes about as wide as the data set's."""
    zoom = max(1, -(-100 // max(ink.shape)))
    mask = resize(ink, ink.shape[0] * zoom, ink.shape[1] * zoom) > 0.5 * ink.max()
    mask = mask[bounds(mask)]
    width, size = stroke_width(mask), max(mask.shape)
    thinnest, thickest = _STROKES[style]
    wanted = min(max(width / size, thinnest), thickest)
    steps = round((wanted * size - width) / (2 - 2 * wanted))  # each step adds two pixels to both
    mask = np.pad(mask, abs(steps) + 1)
    redrawn = grow(mask, steps) if steps >= 0 else ~grow(~mask, -steps)
    return redrawn[bounds(redrawn)] if redrawn.any() else mask[bounds(mask)]


def _fitted(image: np.ndarray, side: int) -> np.ndarray:
    shrink = side / max(image.shape)
    return resize(image, max(1, round(image.shape[0] * shrink)), round(image.shape[1] * shrink))


def _placed(image: np.ndarray, side: int, centre: tuple[float, ...]) -> np.ndarray:
    """The image on an empty square, with its point `centre` as near the middle as fits."""
    top, left = (min(max(round(side / 2 - at), 0), side - size) for at, size in zip(centre, image.shape, strict=True))
    square = np.zeros((side, side), dtype=np.float32)
    square[top : top + image.shape[0], left : left + image.shape[1]] = image
    return square


def _centre_of_mass(image: np.ndarray) -> tuple[float, float]:
    row, column = (float((image * position).sum() / image.sum()) for position in np.indices(image.shape))
    return row, column


def _like_mnist(ink: np.ndarray, side: int) -> np.ndarray:
    """Fit a 20-pixel box, keeping the proportions, and put the centre of mass in the middle of 28 pixels."""
    digit = _fitted(_redrawn(ink, "mnist"), max(1, round(side * 20 / 28)))
    return _placed(digit, side, _centre_of_mass(digit))


def _like_optdigits(ink: np.ndarray) -> np.ndarray:
    """Stand the digit upright, stretch it to 20 pixels by 32 in a 32-pixel square, and sum blocks of 4 by 4."""
    mask = _redrawn(_upright(ink), "optdigits")
    digit = resize(mask, 32, min(20, round(32 * _OPTDIGITS_STRETCH * mask.shape[1] / mask.shape[0])))
    return resize(_placed(digit, 32, (16, _centre_of_mass(digit)[1] + 0.5)), 8, 8)


def _upright(ink: np.ndarray) -> np.ndarray:
    """Shear the rows until the ink leans neither way."""
    zoom = max(1, 100 // max(ink.shape))
    ink = resize(ink, ink.shape[0] * zoom, ink.shape[1] * zoom)
    height, width = ink.shape
    rows, columns = (at - at.mean() for at in np.nonzero(ink > ink.max() / 2))
    slant = np.clip(rows @ columns / max(rows @ rows, 1), -1, 1)
    sheared = np.zeros((height, width + 2 * height), dtype=np.float32)
    starts = height - np.rint(slant * np.arange(height)).astype(int)
    np.put_along_axis(sheared, starts[:, None] + np.arange(width), ink, axis=1)
    return sheared[bounds(sheared > 0)]


def _object(colour: np.ndarray, side: int) -> np.ndarray | None:
    """As Fashion-MNIST was made: trim the background, fit the longer side, and show the object bright on black."""
    background = [quantile(rim(plane), 0.5) for plane in colour.transpose(2, 0, 1)]
    difference = np.abs(colour - background).mean(axis=2)
    mask = difference > max(0.05, 2 * quantile(rim(difference), 0.9))
    if mask.mean() < 0.001:
        return None
    image = _fitted((difference * mask)[bounds(mask)], side)
    return _placed(image / image.max(), side, (image.shape[0] / 2, image.shape[1] / 2))
