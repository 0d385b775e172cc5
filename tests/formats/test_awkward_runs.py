"""Runs that each release trained on awkward columns give the answers that the release gave, and open whole."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from gophernet.cli import main
from gophernet.experiments.runs import find_run

from .awkward import TABLES, write

pytestmark = pytest.mark.parametrize("name", TABLES)


@pytest.fixture(autouse=True, params=["v1_awkward", "v2_awkward"])
def in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy"))


def command(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read(path, delimiter=","):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines(), delimiter=delimiter))


def assert_answers_as_recorded(name, path, rows):
    command("predict", name, f"--file={path}", "-o", "now.csv")
    now, recorded = read("now.csv"), read(f"{name}-answers.csv")[rows]
    if probabilities := [column for column in recorded[0] if column.startswith("P(")]:
        assert [row["prediction"] for row in now] == [row["prediction"] for row in recorded]
    for column in probabilities or ["prediction"]:
        found, wanted = ([float(row[column]) for row in each] for each in (now, recorded))
        np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=2e-6)


def test_the_training_file_gets_its_old_answers(name):
    assert_answers_as_recorded(name, f"{name}.csv", slice(None))


def test_a_row_alone_gets_its_old_answer(name):
    delimiter = TABLES[name][0]
    for at, row in enumerate(read(f"{name}.csv", delimiter)[:5]):
        write("row.csv", [row.keys(), row.values()], delimiter)
        assert_answers_as_recorded(name, "row.csv", slice(at, at + 1))


def test_evaluate_repeats_the_stored_scores(name):
    stored, found = find_run(name, Path("out")).scores, json.loads(command("evaluate", name, "--json"))
    for score in ["accuracy"] if "accuracy" in stored else ["rmse", "r2"]:
        assert found[score] == pytest.approx(stored[score], rel=1e-4, abs=1e-5)


def test_the_report_finds_the_data(name):
    command("report", name, "-o", "report.html")
    page, run = Path("report.html").read_text("utf-8"), find_run(name, Path("out"))
    assert run.id in page and "not the data" not in page


def test_the_exported_run_gives_the_old_answers(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    from gophernet.interop.onnx.run_export import exported_inputs

    command("export", name, "-o", "model.onnx")
    run, recorded = find_run(name, Path("out")), read(f"{name}-answers.csv")
    columns = [f"P({label})" for label in run.labels] or ["prediction"]
    [found] = onnxruntime.InferenceSession("model.onnx").run(
        ["probabilities" if run.labels else "prediction"], {"input": exported_inputs(run, f"{name}.csv")}
    )
    wanted = [[float(row[column]) for column in columns] for row in recorded]
    np.testing.assert_allclose(found.reshape(len(wanted), -1), wanted, rtol=1e-4, atol=1e-5)


def test_the_title_names_the_target(name):
    run = find_run(name)
    assert run.title == f"{name} → {run.encoder.target_name}"
