"""Tables stored as arrays: IDX folders and `.npz` files."""

import math
import re
import struct
import zipfile
from pathlib import Path

import numpy as np

from gophernet.data.read.columns import Column, TextColumn
from gophernet.data.read.limits import check_size
from gophernet.data.read.table import Table
from gophernet.data.read.unpacking import read_bytes, reporting_damage
from gophernet.wording import listing

from .emnist import decode_emnist

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_INPUT_KEYS = ("x", "data", "images", "features", "inputs", "arr0")
_TARGET_KEYS = ("y", "target", "targets", "labels", "label", "arr1")


def parse_idx(content: bytes, source: object) -> np.ndarray:
    """The array in an IDX file: two zero bytes, a type, a rank, big-endian sizes, then the values."""
    rank = content[3] if len(content) >= 4 else 0
    start = 4 + 4 * rank
    if not 1 <= rank <= 4 or len(content) < start or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise ValueError(f"{source} is not an IDX file: its header is wrong. Copy it again.")
    shape = struct.unpack(f">{rank}I", content[4:start])
    dtype = np.dtype(_IDX_TYPES[content[2]])
    claimed, held = math.prod(shape) * dtype.itemsize, len(content) - start
    if claimed != held:
        raise ValueError(
            f"{source} is truncated or damaged: its header claims {claimed:,} bytes and it holds {held:,}. "
            "Copy it again."
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


def read_idx_folder(folder: Path, turn_emnist: bool) -> tuple[Table, Table | None]:
    """The training table, and the test table if there is one, from files named as MNIST's are."""
    files: dict[tuple[bool, str], dict[str, Path]] = {}
    for path in sorted(folder.iterdir(), reverse=True):
        name = path.name.lower().removesuffix(".gz")
        if path.is_file() and not name.startswith(".") and (match := re.search(r"(images|labels)[-._]idx\d", name)):
            files.setdefault((bool(re.search("t10k|test", name)), match[1]), {})[name] = path

    def array(is_test: bool, kind: str) -> np.ndarray:
        found = list(files.get((is_test, kind), {}).values())
        example = f"{'t10k' if is_test else 'train'}-{kind}-idx{3 if kind == 'images' else 1}-ubyte"
        if len(found) != 1:
            fault = f"several files ({listing(path.name for path in found)})" if found else "no file"
            raise ValueError(f"{folder} holds {fault} named like {example}. A data folder needs one, gzipped or not.")
        return parse_idx(read_bytes(found[0]), found[0])

    parts = sorted({is_test for is_test, _ in files}) or [False]
    tables = [array_table(str(folder), array(is_test, "images"), array(is_test, "labels")) for is_test in parts]
    if turn_emnist:
        tables = [decode_emnist(table, min(files[part, "images"])) for table, part in zip(tables, parts, strict=True)]
    return tables[0], tables[1] if len(tables) > 1 else None


def read_npz(archive: zipfile.ZipFile, path: Path) -> tuple[Table, Table | None]:
    """The training table, and the test table if there is one, from `x`, `y`, `x_test`, `y_test` or the like."""
    names = {re.sub(r"[-_]|\.npy$", "", name.lower()): name for name in archive.namelist() if name.endswith(".npy")}
    with reporting_damage(path):  # nothing is unpickled
        arrays = {key: np.lib.format.read_array(archive.open(name), allow_pickle=False) for key, name in names.items()}

    def find(keys: tuple[str, ...], parts: tuple[str, ...]) -> np.ndarray | None:
        names = (name for key in keys for part in parts for name in (key + part, part + key))
        return next((arrays[name] for name in names if name in arrays), None)

    tables = [
        array_table(str(path), x, find(_TARGET_KEYS, parts))
        for parts in (("train", ""), ("test",))
        if (x := find(_INPUT_KEYS, parts)) is not None
    ]
    if not tables:
        raise ValueError(
            f"{path} is an archive with the arrays {listing(arrays) or '(none)'}. Unpack a table first; for arrays, "
            "name them x and y, and optionally x_test and y_test."
        )
    return tables[0], tables[1] if len(tables) > 1 else None


def array_table(source: str, x: np.ndarray, y: np.ndarray | None) -> Table:
    """A table with one row for each entry of `x`, and `y` (labels, one-hot rows or numbers) as its target."""
    if x.ndim == 0 or not x.size or x.dtype.kind not in "biuf":
        raise ValueError(f"{source}: the inputs must be an array of numbers, one entry for each row.")
    check_size(source, len(x), x[0].size)
    shape = x.shape[1:]
    if len(shape) == 3 and shape[2] in (1, 3, 4) and shape[0] == shape[1]:
        x = x.transpose(0, 3, 1, 2)  # channels first, as the layers take them
    matrix = x.reshape(len(x), -1).astype(np.uint8 if x.dtype.kind == "b" else x.dtype.newbyteorder("="), copy=False)
    table = Table.of_arrays(source, matrix, None if y is None else _target_column(source, y, len(x)))
    if len(shape) in (2, 3):
        table.image_shape = (1, *x.shape[1:])[-3:]
    return table


def _target_column(source: str, y: np.ndarray, rows: int) -> Column:
    if y.ndim == 0 or len(y) != rows or not y.size or y.dtype.kind not in "biufUS":
        raise ValueError(f"{source} has {rows:,} rows of inputs and targets of shape {y.shape}. They must pair up.")
    y = y.reshape(rows, -1)
    if y.shape[1] > 1:
        if y.dtype.kind in "US" or not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
            raise ValueError(f"{source} has {y.shape[1]} targets a row. Give one label or number, or a one-hot row.")
        return Column(y.argmax(axis=1))
    if y.dtype.kind in "USb":
        texts = np.strings.decode(y, errors="replace") if y.dtype.kind == "S" else y.astype(str)
        return TextColumn.of(texts[:, 0].tolist())
    return Column(y[:, 0])
