"""Fetching the data sets that are too large to bundle."""

import hashlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gophernet.data.read.idx_npz import parse_idx
from gophernet.data.read.unpacking import read_bytes

FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")


class Remote(NamedTuple):
    """Where a set is served, and the MD5 of each of `FILES` once unpacked (copies differ in their gzip headers)."""

    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]


REMOTES = {
    "mnist": Remote(
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "https://storage.googleapis.com/cvdf-datasets/mnist/"),
        (
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
    ),
    "fashion-mnist": Remote(
        ("https://storage.googleapis.com/tensorflow/tf-keras-datasets/",),
        (
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
    ),
}


def data_folder() -> Path:
    """The folder that holds `mnist/` and `fashion-mnist/`: GOPHERNET_DATA, or else the user's cache."""
    if chosen := os.environ.get("GOPHERNET_DATA"):
        return Path(chosen).expanduser()
    import pooch

    return Path(pooch.os_cache("gophernet"))


def fetch(name: str) -> list[np.ndarray]:
    """The arrays in a set's `FILES`, downloading those that are not in its folder yet."""
    folder, remote = data_folder() / name, REMOTES[name]
    arrays = []
    for file, checksum in zip(FILES, remote.checksums, strict=True):
        path = folder / file if (folder / file).is_file() else folder / f"{file}.gz"
        if not path.is_file():
            _download(path, remote.mirrors, checksum)
        try:
            arrays.append(parse_idx(_verified(path, checksum), path))
        except ValueError as error:
            raise ValueError(
                f"{path} is damaged, or not {name}'s. Delete it, and it will be downloaded again."
            ) from error
    return arrays


def _verified(path: Path, checksum: str) -> bytes:
    content = read_bytes(path)
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != checksum:
        raise ValueError("wrong checksum")
    return content


def _download(path: Path, mirrors: tuple[str, ...], checksum: str) -> None:
    """Try each mirror. The file gets its name only once it is whole and verified."""
    import pooch

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    failures = []
    for mirror in mirrors:
        try:
            with _Progress(path.name) as progress:
                pooch.HTTPDownloader(progressbar=progress, chunk_size=2**16, timeout=20)(
                    mirror + path.name, str(partial), None
                )
            _verified(partial, checksum)
            partial.replace(path)
            return
        except OSError as error:
            failures.append(f"{mirror} ({error.strerror or type(error).__name__})")
        except ValueError:
            failures.append(f"{mirror} (it sent a damaged file)")
        finally:
            partial.unlink(missing_ok=True)
    raise OSError(
        f"Could not download {path.name} from {' or '.join(failures)}. Without a connection, put "
        f"{', '.join(f'{file}.gz' for file in FILES)} in {path.parent}, or set GOPHERNET_DATA to the folder that "
        f"holds {path.parent.name}/."
    )


class _Progress:
    """A rich progress bar behind the four members that pooch asks of one."""

    total = 0

    def __init__(self, name: str) -> None:
        from rich.console import Console
        from rich.progress import DownloadColumn, Progress

        console = Console(file=sys.stderr)
        self._bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=console)
        self._task = self._bar.add_task(f"Downloading {name}", total=None)

    def __enter__(self) -> "_Progress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update(self, count: int) -> None:
        self._bar.update(self._task, advance=count, total=self.total or None)

    def reset(self) -> None:
        self._bar.update(self._task, completed=0)

    def close(self) -> None:
        self._bar.stop()
