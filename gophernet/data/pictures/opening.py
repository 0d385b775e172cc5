"""From a picture file to its pixels."""

import math
import os
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gophernet.extras import require

from ..read.limits import MAX_PIXELS
from .morphology import quantile

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIX = r"(?i)\.(png|jpe?g|jfif|gif|bmp|webp|tiff?|p[bgpn]m|avif|hei[cf]|hif)"
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "WEBP", "TIFF")


def is_picture(path: str | os.PathLike[str]) -> bool:
    """Whether the file's name is that of a picture."""
    return bool(re.fullmatch(_SUFFIX, Path(path).suffix))


def open_picture(path: Path, side: int = 512) -> np.ndarray:
    """The upright picture as (height, width, 3) in 0–1, no larger than `side`, with nothing transparent."""
    return _opaque(_decoded(path, side))


def as_rgb(picture: Any, least: int = MAX_PIXELS) -> "Image":
    """A path, a Pillow image or an array as an upright RGB image. A large one may shrink, to `least` pixels a side."""
    from PIL import Image, ImageOps

    if isinstance(picture, str | os.PathLike):
        image = _decoded(Path(picture).expanduser(), MAX_PIXELS, least)
    elif isinstance(picture, Image.Image):
        image = _with_alpha_if_any(ImageOps.exif_transpose(picture))
    else:
        pixels = np.asarray(picture)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
            raise ValueError(
                "A picture is a path, a Pillow image, or a uint8 array in 0–255 of shape (height, width) or (height, "
                f"width, 3), not {pixels.dtype} of shape {pixels.shape}. Convert it; pass several as a list."
            )
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if image.mode == "RGBA":
        image = image.reduce(math.isqrt(image.width * image.height) // (4 * least) or 1)  # floats take 40 bytes a pixel
        return Image.fromarray(np.rint(255 * _opaque(image)).astype(np.uint8))
    return image.convert("RGB")


def _decoded(path: Path, side: int, least: int | None = None) -> "Image":
    from PIL import Image, ImageOps

    too_large = f"{path} is too large: the limit is {MAX_PIXELS // 10**6} megapixels. Scale it down."
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        formats = _formats(file.read(64), path)
        try:
            image: Image.Image = Image.open(file, formats=formats)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (least or side, least or side))
            ImageOps.exif_transpose(image, in_place=True)
            image = _with_alpha_if_any(image)
            return image.reduce(-(-max(image.size) // side))
        except Image.DecompressionBombError as error:
            raise ValueError(too_large) from error
        except Image.UnidentifiedImageError as error:
            raise ValueError(f"{path} is not a picture that can be read. Save it as PNG or JPEG.") from error
        except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is a damaged or incomplete picture ({error}). Copy it again.") from error


def _opaque(image: "Image") -> np.ndarray:
    pixels = np.asarray(image.convert("RGBA"), dtype=np.float32) / 255
    colour, alpha = pixels[..., :3], pixels[..., 3:]
    if alpha.min() == 1 or alpha.max() == 0:
        return colour * alpha
    # Mostly opaque is paper with clear corners. Mostly clear is ink alone, which needs paper that contrasts with it.
    shade = quantile(colour[alpha[..., 0] > alpha.max() / 2].mean(axis=1), 0.5)
    return colour * alpha + np.float32(shade if alpha.mean() > 0.7 else shade < 0.5) * (1 - alpha)


def _formats(start: bytes, path: Path) -> tuple[str, ...]:
    """The formats that a file which starts so may be in. AVIF and HEIC share a container, and Pillow may lack both."""
    from PIL import features

    if start[4:8] != b"ftyp":
        return _FORMATS
    if b"avif" not in start:
        require("pillow_heif", "heic").register_heif_opener()
        return ("HEIF",)
    if "avif" not in features.get_supported_modules():
        raise ImportError(f"{path} is AVIF, which needs Pillow 11.3 or later. Run: pip install -U pillow")
    return ("AVIF",)


def _with_alpha_if_any(image: "Image") -> "Image":
    from PIL.Image import fromarray

    if image.mode.startswith(("I", "F")):  # converting would clip 16 bits, not scale them
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0).clip(0)
        # TIFF's floats and 32-bit integers declare no white level. Take the lowest usual one that covers the values.
        has_16_bits = image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF")
        top = values.max()
        white = 65535 if has_16_bits else next((white for white in (1, 255, 65535) if top <= white), top)
        grey = fromarray(np.rint(values * (255 / white)).astype(np.uint8))
        if "transparency" in image.info:
            grey.putalpha(fromarray(values != image.info["transparency"]))
        image = grey
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)
