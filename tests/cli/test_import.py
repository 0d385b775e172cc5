import struct
from pathlib import Path

import numpy as np
import pytest

from gophernet.experiments.runs import find_run

from .driving import as_json, invoke, log_rows, ok, refused
from .test_train_and_predict import GO_HEADER

ROW = 'pets,tanh,3,4,2,3,9,"cat, dog",0.1000,1700000000,2,87.50000'
W = [np.random.default_rng(0).normal(size=shape) for shape in ((4, 3), (2, 4))]


def write_matrix(path, matrix, marked=True):
    sizes = struct.pack("<qq", *matrix.shape)
    Path(path).write_bytes((b"\1\0\0\0GFA\0" + sizes + bytes(16) if marked else sizes) + matrix.astype("<f8").tobytes())


def go_output(*rows, header=GO_HEADER):
    Path("go/data/out").mkdir(parents=True)
    Path("go/data/out/analysis.csv").write_text("\n".join([header, *rows]) + "\n")
    for layer, matrix in enumerate(W):
        write_matrix(f"go/data/out/pets-1700000000-{layer}.wgt", matrix)


def test_an_imported_run_computes_what_go_did_and_is_added_once():
    go_output(ROW)
    assert as_json("import go/data/out") == as_json("import go")
    [row] = log_rows()
    assert ",".join([*row.values()][:12]) == ROW.replace('"', "")
    x = np.array([0.2, 0.9, 0.5])
    expected = np.tanh(W[1] @ np.tanh(W[0] @ x))
    np.testing.assert_allclose(find_run("pets").outputs_for(x[None])[0], expected, atol=1e-6)
    assert f"Prediction: {['cat', 'dog'][expected.argmax()]}" in ok("predict pets -query=.2,.9,.5")


def test_a_log_that_a_spreadsheet_saved():
    go_output(
        "", "pets;tanh;3;4;2;3;9;cat, dog;0,1;1700000000;2;87,500", header="My runs\n" + GO_HEADER.replace(",", ";")
    )
    [run] = as_json("import go")
    assert (run["accuracy"], run["recipe"]["rate"], run["labels"]) == (87.5, 0.1, ["cat", "dog"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_labels_keep_their_letters(encoding):
    go_output()
    Path("go/data/out/analysis.csv").write_text(f"{GO_HEADER}\n{ROW.replace('dog', 'cão')}\n", encoding)
    assert as_json("import go")[0]["labels"] == ["cat", "cão"]


def test_an_import_that_hides_other_runs_says_so():
    Path("pets.csv").write_text("size,label\n1,cat\n5,dog\n")
    own = as_json("train pets.csv -epochs=1")["id"]
    go_output(ROW)
    ok("import go")
    result = invoke("predict pets -query=.2,.9,.5")
    assert "from Go Gophernet" in result.stdout
    assert f"--run={own}" in result.stderr
    assert "--file" in refused("evaluate pets")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROW.replace("1700000000", "1.8E+09"), "rounded the End Time"),
        (ROW.replace(",3,4,", ",3,5,"), "sizes"),
        (ROW.replace("pets", "../out/pets"), "missing"),
        (ROW.replace("cat, dog", "cat"), "labels"),
        (ROW.replace("0.1000", "fast"), "LR"),
        (ROW[:20], "End Time"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_imported(row, cause):
    go_output(ROW.replace("1700000000", "1700000001"), row)
    for layer, matrix in enumerate(W):
        write_matrix(f"go/data/out/pets-1700000001-{layer}.wgt", matrix)
    assert cause in invoke("import go").stderr
    assert len(as_json("runs")) == 1


def test_runs_that_overwrote_each_other_keep_the_last_one_s_score():
    go_output(ROW.replace("87.5", "99.9"), ROW)
    assert "same second" in invoke("import go").stderr
    assert [run["accuracy"] for run in as_json("runs")] == [87.5]


def test_the_two_programs_can_share_a_log():
    go_output(ROW)
    ok("train fishing -epochs=1 --out go/data/out")
    assert [row["Name"] for row in log_rows("go/data/out/analysis.csv")] == ["pets", "fishing"]
    assert [run["name"] for run in as_json("import go")] == ["pets"]


def test_folders_without_runs():
    assert "holds no run" in refused("import .")
    write_matrix("hweights.model", W[0], marked=False)
    assert "oweights.model" in refused("import .")
    write_matrix("oweights.model", W[1], marked=False)
    assert "not gonn's" in refused("import .")


def test_gophernet_s_own_runs_score_what_its_log_says(go_folder):
    runs = [run for run in as_json(f"import {go_folder.as_posix()}/gophernet/data/out") if run["name"] == "digits"]
    scores = [round(as_json(f"evaluate {run['path']}")["accuracy"], 2) for run in runs]
    assert scores == [round(run["accuracy"], 2) for run in runs] == [96.83, 9.96, 95.88]
    assert "Prediction: no" in ok("predict fishing -query=1,1,1,1")


def test_gonn_s_weights_read_ordinary_images(go_folder, mnist_folder, monkeypatch):
    monkeypatch.setenv("GOPHERNET_DATA", str(mnist_folder.parent))
    ok(["import", str(go_folder / "gonn")])
    assert "Accuracy 97.69%" in ok("evaluate mnist")
    files = " ".join(f"--file {go_folder.as_posix()}/gonn/nums/{digit}.png" for digit in range(10))
    assert [answer["prediction"] for answer in as_json(f"predict mnist {files}")["predictions"]] == list("0123456789")
