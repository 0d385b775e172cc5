"""The built-in sets, Gophernet's files, pixel tables, IDX folders and `.npz`."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from gophernet.data import datasets, load_problem, write_data

from ..samples import MIXED, NUMERIC, PREPARED, RAW, idx, npz, text


@pytest.fixture(scope="module")
def pixels():
    x, y, *_ = datasets.load("digits")
    return (x[:60] * 16).astype(np.uint8), y[:60]


def test_digits_has_the_official_split():
    x, y, x_test, y_test = datasets.load("digits")
    assert (x.shape, x_test.shape, x.dtype, y.dtype) == ((3823, 64), (1797, 64), np.float32, np.int64)
    assert np.bincount(y).tolist() == [376, 389, 380, 389, 387, 376, 377, 387, 380, 382]
    reference = pytest.importorskip("sklearn.datasets").load_digits()  # scikit-learn ships the test part
    np.testing.assert_array_equal(x_test, reference.data / 16)
    np.testing.assert_array_equal(y_test, reference.target)


def test_fishing_follows_its_rule():
    x, y, x_test, y_test = datasets.load("fishing")
    days = np.vstack([x, x_test])
    assert (len(x), len(np.unique(days, axis=0))) == (29, 36)
    np.testing.assert_array_equal(np.append(y, y_test) == 0, (1 - days) @ [2, 2, 2, 4] >= 6)


def test_an_input_range_maps_the_inputs():
    usual, mapped = load_problem("digits"), load_problem("digits", input_range=(-1, 1))
    np.testing.assert_array_equal(mapped.x_test, usual.x_test * 2 - 1)
    assert (mapped.fingerprint, mapped.image_shape) == (usual.fingerprint, (1, 8, 8))


def test_mnist(mnist_folder, monkeypatch):
    monkeypatch.setenv("GOPHERNET_DATA", str(mnist_folder.parent))
    problem = load_problem("mnist")
    assert (problem.x.shape, problem.x.max(), problem.y_test[:5].tolist()) == ((60000, 784), 1, [7, 2, 1, 0, 4])
    assert problem.x.mean() == pytest.approx(0.1307, abs=1e-4)
    assert problem.encoder.preprocessor.picture == "mnist"


def test_a_local_data_file_wins_and_is_trained_on_in_full(write):
    write(text(PREPARED * 3, " "), "digits.data")
    problem = load_problem("digits", labels=["yes", "no"])
    values = np.array(PREPARED * 3, dtype=float)
    np.testing.assert_array_equal(problem.x, values[:, :3])
    assert problem.y.tolist() == values[:, 4].tolist()
    assert (problem.x_test, problem.labels, problem.lines[0]) == (None, ["yes", "no"], "Read digits.data: 42 rows")
    assert len(load_problem("digits.data").x_test) == 8
    write(text(PREPARED[1:3], " "), "data/test/digits.data")
    assert load_problem("digits", labels=["1", "0"]).y_test.tolist() == [0, 0]


def test_a_folder_does_not_hide_a_built_in_set(write):
    write("", "digits/notes.txt")
    assert len(load_problem("digits").x) == 3823


def test_the_targets_of_a_data_file(write):
    assert load_problem(write("0 0 0.9 0.1\n0 1 0.1 0.9\n1 0 0.1 0.9\n", "soft.data")).y.tolist() == [0, 1, 1]
    unused_class = write("0.5 0 1 0\n1 0 0 1\n", "unused.data")
    assert load_problem(unused_class, outputs=3).y.tolist() == load_problem(unused_class, inputs=1).y.tolist() == [1, 2]
    xor = load_problem(write("0 0 0\n0 1 1\n1 0 1\n1 1 0\n", "xor.data"), inputs=2, outputs=1)
    assert (xor.x.tolist(), xor.y.tolist()) == ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert load_problem(write(text(NUMERIC[1:]), "uci.data")).labels == ["0", "1", "2"]


def test_faults_in_a_data_file(write):
    with pytest.raises(ValueError, match="5 values a row, but 64 inputs and 10 outputs"):
        load_problem(write(text(PREPARED, " "), "a.data"), inputs=64, outputs=10)
    with pytest.raises(ValueError, match="line 15: the last 2 values are not a one-hot target"):
        load_problem(write(text(PREPARED, " ") + "0 0 0 1 1\n", "a.data"))
    with pytest.raises(ValueError, match="line 15: the last 2 values are not a one-hot target"):
        load_problem(write(text(PREPARED, " ") + "0 0 1 0 0\n", "a.data"))


def test_the_raw_format(write):
    problem = load_problem(write(RAW, "raw.data"))
    assert (problem.x.tolist(), problem.y.tolist()) == ([[0, 0], [0.5, 1], [1, 0]], [0, 1, 1])
    assert problem.labels == ["Go", "Stay"]
    with pytest.raises(ValueError, match="line 6: the count does not match the 2 labelled rows"):
        load_problem(write(RAW.replace("Rain,Calm,Stay", ""), "raw.data"))


def test_preparing_the_raw_fishing_file_gives_gophernets_own(go_folder, tmp_path):
    problem = load_problem(go_folder / "gophernet/data/raw/fishing.data", input_range=(0, 1))
    write_data(tmp_path / "fishing.data", problem.x, problem.y, problem.encoder)
    assert (tmp_path / "fishing.data").read_text().strip() == (go_folder / "gophernet/fishing.data").read_text()


def test_gophernets_digits_equal_the_bundled_ones(go_folder):
    local = load_problem(go_folder / "gophernet/digits")
    for ours, theirs in zip(datasets.load("digits"), (local.x, local.y, local.x_test, local.y_test), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert local.encoder.preprocessor.picture == "optdigits"


@pytest.mark.parametrize("target", ["kind", "balance"])
def test_a_prepared_table_reads_back(write, target):
    problem = load_problem(write(text(MIXED)), target=target, input_range=(0, 1), holdout=0)
    write_data("prepared.data", problem.x, problem.y, problem.encoder)
    again = load_problem("prepared", task=problem.task)
    np.testing.assert_array_equal(again.x, problem.x)
    np.testing.assert_allclose(again.y, problem.y, atol=1e-6)


@pytest.mark.parametrize("form", ["label first", "label last", "header", "index"])
def test_pixel_tables(write, pixels, form):
    x, y = pixels
    columns = {"label last": [x, y], "index": [np.arange(60), y, x]}.get(form, [y, x])
    header = "label," + ",".join(f"pixel{i}" for i in range(64)) + "\n" if form == "header" else ""
    file = write(gzip.compress((header + text(np.column_stack(columns).astype(str))).encode()), "pixels.csv.gz")
    problem = load_problem(file, holdout=0)
    assert (problem.name, problem.image_shape, problem.y.tolist()) == ("pixels", (1, 8, 8), y.tolist())
    np.testing.assert_array_equal(problem.x, x / 16)
    np.testing.assert_array_equal(problem.encoder.encode_file(file, labelled=True).x, x / 16)
    with pytest.raises(ValueError, match="different scale"):
        problem.encoder.encode_query(",".join(map(str, x[0] / 16)))


@pytest.mark.parametrize("label_first", [True, False])
def test_a_built_in_set_is_tested_on_a_file_in_its_published_form(write, label_first):
    x, y = (part[:60] for part in datasets.load("digits")[2:])
    x = (x * 16).astype(np.uint8)
    problem = load_problem("digits", test=write(text(np.column_stack([y, x] if label_first else [x, y]).astype(str))))
    np.testing.assert_array_equal(problem.x_test, x / 16)
    assert problem.y_test.tolist() == y.tolist()


def test_64_measurements_are_not_an_image(write):
    x = np.random.default_rng(0).uniform(0, 9, (50, 64))
    assert load_problem(write(npz(x=x, y=np.arange(50) % 2), "a.npz")).image_shape is None


def test_an_idx_folder(write, pixels):
    x, y = pixels
    write(gzip.compress(idx(x.reshape(-1, 8, 8))), "set/train-images-idx3-ubyte.gz")
    with pytest.raises(ValueError, match="no file named like train-labels-idx1-ubyte"):
        load_problem("set")
    write(idx(y), "set/train-labels.idx1-ubyte")
    assert len(load_problem("set").x_test) == 12
    write(idx(x[:5, ::-1].reshape(-1, 8, 8)), "set/t10k-images-idx3-ubyte")
    write(idx(y[:5]), "set/t10k-labels-idx1-ubyte")
    problem = load_problem(Path("set"))
    np.testing.assert_array_equal(problem.x, x / 16)
    assert problem.y_test.tolist() == y[:5].tolist()


@pytest.mark.parametrize(
    "form", [np.asarray, lambda y: np.eye(10)[y], lambda y: y.astype(str), lambda y: y[:, None] * 1.0]
)
def test_npz_targets(write, pixels, form):
    x, y = pixels
    problem = load_problem(
        write(npz(X_train=np.asfortranarray(x), y_train=form(y), x_test=x[:3, ::-1], y_test=form(y[:3])), "a.npz")
    )
    np.testing.assert_array_equal(problem.x, x / 16)
    assert (problem.y.tolist(), problem.y_test.tolist()) == (y.tolist(), y[:3].tolist())


def test_colour_images_get_their_channels_first(write):
    x = np.random.default_rng(0).integers(0, 256, (6, 5, 5, 3))
    problem = load_problem(write(npz(images=x, labels=np.arange(6) % 2), "a.npz"))
    np.testing.assert_allclose(problem.x.reshape(6, *problem.image_shape), x.transpose(0, 3, 1, 2) / 255, rtol=1e-6)
