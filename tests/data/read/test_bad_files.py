"""Damaged, oversized and random input is refused with a ValueError, and nothing else."""

import contextlib
import csv
import gzip
import io
import json
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gophernet.data import Encoder, load_problem
from gophernet.data.read import limits
from tests.fuzzing import accepts_some

from ..samples import MIXED, NUMERIC, PREPARED, RAW, idx, npz, text

pytestmark = pytest.mark.filterwarnings("error")

ARRAYS = {"x": np.arange(24.0).reshape(6, 2, 2), "y": np.arange(6) % 2}


def npz_that_claims(shape):
    header, archive = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("x.npy", header.getvalue() + bytes(64))
    return archive.getvalue()


def picture(form):
    Image.fromarray(np.pad(np.eye(20, dtype=np.uint8) * 255, 6)).save(stream := io.BytesIO(), form)
    return stream.getvalue()


REFUSALS = {
    "is empty": lambda: b"\n \n",
    "no rows of data": lambda: b"a,b,label\n",
    "only one column": lambda: b"1\n2\n3\n",
    "several columns called a": lambda: b"a,a,label\n1,2,x\n",
    "two different values": lambda: b"a,label\n1,x\n2,x\n",
    "no column to learn from": lambda: b"a,label\n1,x\n1,y\n",
    "incomplete .Compressed file": lambda: gzip.compress(text(NUMERIC).encode())[:-20],
    "unpacks to over 200 times": lambda: gzip.compress(bytes(2**24)) * 600,
    "a line of over": lambda: b"1," * limits.MAX_LINE,
    "over 10,000,000 lines": lambda: b"\n" * (limits.MAX_ROWS + 1),
    "100,000 columns": lambda: b"1," * limits.MAX_COLUMNS + b"1\n",
    "is damaged": lambda: npz_that_claims((10**6, 10**6)),
    "damaged or incomplete": lambda: npz(**ARRAYS)[:-30],
    "allow_pickle=False": lambda: npz(x=np.array([{}]), y=np.zeros(1)),
    "must pair up": lambda: npz(x=ARRAYS["x"], y=np.zeros(5)),
    "name them x and y": lambda: npz(first=np.zeros(3)),
    "a picture, not a table": lambda: picture("PNG"),
    "not text": lambda: np.random.default_rng(0).bytes(5000),
}


@pytest.mark.parametrize("fault", REFUSALS)
def test_refusals(write, fault):
    with pytest.raises(ValueError, match=fault):
        load_problem(write(REFUSALS[fault]()))


def test_a_file_over_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="too large"):
        load_problem(tmp_path / "huge.csv")


@pytest.mark.parametrize("images", [b"\0\0\x08\x03" + struct.pack(">3I", 2**32 - 1, 28, 28), idx(ARRAYS["x"])[:-1]])
def test_an_idx_header_that_claims_too_much(write, images):
    write(images, "set/train-images-idx3-ubyte")
    write(idx(ARRAYS["y"]), "set/train-labels-idx1-ubyte")
    with pytest.raises(ValueError, match="header claims"):
        load_problem("set")


@contextlib.contextmanager
def only_our_refusals(*names):
    """A refusal must be one of ours, which name the input; a library's ValueError would mean nothing to the user."""
    try:
        yield
    except ValueError as error:
        if not any(name in str(error) for name in names):
            raise


def check_readable_or_refused(accepted, source, **options):
    problem = None
    with only_our_refusals(source):
        problem = load_problem(source, **options)
    if problem:
        accepted.append(source)
        assert np.isfinite(problem.x).all()
        assert np.isfinite(problem.y).all()
        assert len(problem.x) == len(problem.y)
        assert Encoder.from_dict(json.loads(json.dumps(problem.encoder.to_dict()))) == problem.encoder
        with only_our_refusals(source):
            assert problem.encoder.encode_file(source).x.shape[1] == problem.inputs


@st.composite
def damaged(draw, *originals):
    content = bytearray(draw(st.sampled_from(originals)))
    pieces = st.sampled_from([b"", b",", b"\n", b'"', b";", b" ", b"9", b"-", b"#", b"\xff"]) | st.binary(max_size=3)
    for _ in range(draw(st.integers(1, 4))):
        at, piece = draw(st.integers(0, len(content))), draw(pieces)
        content[at : at + draw(st.sampled_from([len(piece), len(piece), 0, 7, 10**6]))] = piece
    return bytes(content)


TARGETS = st.lists(st.integers(0, 2) | st.floats(), min_size=5, max_size=6)
CELLS = st.sampled_from(
    [
        "",
        "0",
        "1",
        "2",
        "0.5",
        "1,5",
        "1.234",
        "-",
        "?",
        "a",
        "A",
        "id",
        "label",
        "Total",
        "1e30",
        "1e-320",
        "inf",
        "3 kg",
        '"',
        "#",
        ".",
    ]
) | st.text(max_size=3)
GRIDS = st.integers(1, 5).flatmap(lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), max_size=8))


@accepts_some
@given(
    GRIDS,
    st.sampled_from(",;\t |"),
    st.sampled_from([None, "last", "1"]),
    st.sampled_from(["t.csv", "t.data"]),
    st.sampled_from([1, 9]),
)
def test_random_tables(accepted, write, rows, separator, target, name, copies):
    check_readable_or_refused(accepted, write(text(rows * copies, separator), name), target=target)


@accepts_some
@given(damaged(text(MIXED).encode(), text(NUMERIC, ";").encode(), gzip.compress(text(NUMERIC).encode(), mtime=0)))
def test_damaged_tables(accepted, write, content):
    check_readable_or_refused(accepted, write(content), target="last")


@accepts_some
@given(damaged(text(PREPARED, " ").encode(), RAW.encode()))
def test_damaged_go_files(accepted, write, content):
    check_readable_or_refused(accepted, write(content, "t.data"))


@accepts_some
@given(damaged(npz(**ARRAYS), npz_that_claims((4, 2))) | st.builds(npz, x=st.just(ARRAYS["x"]), y=TARGETS))
def test_damaged_npz(accepted, write, content):
    check_readable_or_refused(accepted, write(content, "t.npz"))


@accepts_some
@given(damaged(idx(ARRAYS["x"])), damaged(idx(ARRAYS["y"])) | st.just(idx(ARRAYS["y"])))
def test_damaged_idx(accepted, write, images, labels):
    write(images, "folder/train-images-idx3-ubyte")
    write(labels, "folder/train-labels-idx1-ubyte")
    check_readable_or_refused(accepted, "folder")


@accepts_some
@given(
    damaged(*map(picture, ["PNG", "JPEG", "GIF", "BMP", "WEBP"])), st.sampled_from([(784, "mnist"), (64, "optdigits")])
)
def test_damaged_pictures(accepted, write, content, kind):
    with only_our_refusals("t.png"):
        x, _ = Encoder.plain(kind[0], "ab", picture=kind[1]).encode_picture(write(content, "t.png"))
        assert 0 <= x.min() <= x.max() <= 1
        accepted.append(x)


@accepts_some
@given(st.lists(CELLS | st.sampled_from(["age=3", "=", "yes"]), max_size=2), st.integers(0, 4), st.sampled_from(",; "))
def test_random_queries(accepted, write, strays, at, separator):
    cells = ["30", "Zürich", "0.5", "yes"]
    cells[at : at + len(strays)] = strays
    encoder = load_problem(write(text(MIXED)), target="kind").encoder
    with only_our_refusals("query"):
        assert np.isfinite(encoder.encode_query(separator.join(cells))).all()
        accepted.append(cells)


@accepts_some
@settings(max_examples=150)
@given(st.sampled_from(["fishing", "digits"]), st.data())
def test_damaged_encoders(accepted, name, data):
    stored = load_problem(name).encoder.to_dict()
    record = data.draw(st.sampled_from([stored, stored["target"], stored["inputs"][0]]))
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
    record[data.draw(st.sampled_from(sorted(record)))] = data.draw(
        st.floats(0, 2) | scalars | st.lists(scalars, max_size=3)
    )
    with only_our_refusals("encoder", "query"):
        encoder = Encoder.from_dict(stored)
        assert np.isfinite(encoder.encode_query(",".join("1" * encoder.inputs))).all()
        accepted.append(stored)


@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6), st.sampled_from(["red", "dark blue", "a,b"])), min_size=2, max_size=30),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_every_sound_table_is_read_exactly(write, rows, separator, quoting):
    rows = [(0.25, "red"), (7.5, "a,b"), *rows] * 2
    table = csv.writer(content := io.StringIO(), delimiter=separator, quoting=quoting)
    table.writerows([("size", "label"), *rows])
    problem = load_problem(write(content.getvalue()), holdout=0, input_range=(0, 1))
    sizes = np.array([size for size, _ in rows])
    np.testing.assert_allclose(problem.x[:, 0], (sizes - sizes.min()) / np.ptp(sizes), atol=1e-6)
    assert [problem.labels[label] for label in problem.y] == [label for _, label in rows]
