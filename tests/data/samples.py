"""Small tables, as rows of cells, and the bytes of binary formats."""

import io
import struct

import numpy as np

_rng = np.random.default_rng(0)
NUMERIC = [["length", "weight", "income", "kind"]] + [
    [f"{_rng.normal(5 + i % 3):.1f}", str(_rng.integers(40, 99)), f"{_rng.uniform(900, 9e4):.2f}", str(i % 3)]
    for i in range(40)
]
MIXED = [["age", "home town", "balance", "member", "kind"]] + [
    [
        str(_rng.integers(18, 80)),
        ["São Paulo", "Zürich", "New York"][i % 3],
        f"{_rng.normal():.2f}",
        "yes" if i % 4 else "no",
        "ab"[i % 2],
    ]
    for i in range(40)
]
PREPARED = [[f"{i % 5 / 4:g}", f"{i % 3 / 2:g}", str(i % 2), *(["1", "0"] if i % 4 else ["0", "1"])] for i in range(14)]
RAW = """2
Go,Stay
2
Sky,3,Sun,Cloud,Rain
Wind,2,Calm,Gale
3
Sun,Calm,Go
Cloud,Gale,Stay
Rain,Calm,Stay

Sun,Gale,?"""


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def idx(array):
    return b"\0\0\x08" + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def npz(**arrays):
    np.savez_compressed(stream := io.BytesIO(), **arrays)
    return stream.getvalue()
