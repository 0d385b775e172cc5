"""Photos of one colour each, and a tiny model that stands in for the default one."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from gophernet.experiments import transfer
from gophernet.models.dinov2 import Dinov2
from tests.models.test_vision import DINOV2, published


@pytest.fixture(scope="module", autouse=True)
def tiny_model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfer, "DEFAULT_MODEL", str(published(tmp_path_factory.mktemp("tiny"), Dinov2, DINOV2)))
        yield


def as_file(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def photo(channel, seed, taken=""):
    """Blotches that are mostly red, green or blue."""
    exif = Image.Exif()
    exif[0x8769] = {0x9003: taken}
    pixels = np.random.default_rng([channel, seed]).integers(120, size=(6, 8, 3), dtype=np.uint8)
    pixels[..., channel] += 120
    return as_file(Image.fromarray(pixels).resize((120, 90)), exif=exif.tobytes())


def encoded(content):
    return base64.b64encode(content).decode()
