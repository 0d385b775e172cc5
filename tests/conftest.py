import gc
import hashlib
import logging
import marshal
import os
import shutil
import signal
import tempfile
from pathlib import Path
from types import FunctionType

import pytest
from hypothesis import HealthCheck, settings

from minigrad.compiler.codegen import native
from tests.browsers import chromium

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored, and passes that on


def pytest_collection_finish():
    gc.freeze()  # otherwise every full collection walks all of PyTorch and the collected tests again


@pytest.fixture(scope="session", autouse=True)
def own_code_cache(tmp_path_factory):
    """The tests neither use nor fill the user's cache of machine code."""
    os.environ["MINIGRAD_CACHE"] = str(tmp_path_factory.mktemp("machine-code"))


@pytest.fixture(scope="session", autouse=True)
def shared_object_code():
    """Processes with the same GOPHERNET_TEST_OBJECTS folder share LLVM's output, which is most of a compile's time.

    The key is all of LLVM's input, so each process still runs every stage of our own compiler.
    """
    folder, machine_code = os.environ.get("GOPHERNET_TEST_OBJECTS"), native.machine_code

    def shared(*args):
        path = Path(folder, hashlib.sha256(repr((args, native.version())).encode()).hexdigest())
        if not path.exists():
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(marshal.dumps(machine_code(*args), 4))  # a version that every Python reads
            os.replace(draft.name, path)
        return marshal.loads(path.read_bytes())

    if folder:
        # A lazy step may compile during a purity check, which tells user code by its module's name.
        as_ours = globals() | {"__name__": native.__name__}
        native.machine_code = FunctionType(shared.__code__, as_ours, closure=shared.__closure__)


@pytest.fixture(autouse=True)
def failed_compiles():
    """Lazy evaluation falls back to NumPy when a compile fails. That must not let a test pass."""
    logger, handler, records = logging.getLogger("minigrad.compiler.lazy"), logging.Handler(), []
    handler.emit = records.append
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield records
    logger.removeHandler(handler)
    assert not records, "\n".join(map(handler.format, records))


def outside_data(name):
    root = os.environ.get("GOPHERNET_TEST_DATA")
    if not root or not (Path(root) / name).is_dir():
        pytest.skip(f"needs data that is not ours to bundle: set GOPHERNET_TEST_DATA to a folder that holds {name}/")
    return Path(root).resolve() / name


@pytest.fixture(scope="session")
def go_folder():
    """Holds gophernet/ and gonn/, as the two Go programs left them."""
    return outside_data("go")


@pytest.fixture(scope="session")
def mnist_folder():
    return outside_data("mnist")


def started_browser():
    """While it lasts, Playwright keeps an event loop and a thread running, which changes how `fit` runs."""
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with chromium() as started:
        yield started


browser = pytest.fixture(started_browser, scope="module", name="browser")


@pytest.fixture
def accepted():
    """For `tests.fuzzing.accepts_some`."""
    return []
