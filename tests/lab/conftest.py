import pytest

from .driving import running_lab


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("lab") / "out"


@pytest.fixture(scope="module")
def lab(out):
    with running_lab(out) as started:
        yield started
