"""Runs of every release in the lab: their forms, and their answers for files."""

import csv
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from gophernet.cli import main
from gophernet.experiments.runs import find_run, list_runs

from .driving import ask, run_script, running_lab, upload

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # `Run.predict` warns of the awkward cells
FORMATS = Path(__file__).parents[1] / "formats"


def command(line):
    result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def released(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMATS / request.param, tmp_path / "copy"))
    with running_lab(Path("out")) as lab:
        yield lab


def fields_of(lab, run):
    return {field["name"]: field for field in ask(lab, "runs/form", {"run": run.id})["fields"]}


@pytest.mark.parametrize("released", ["v1", "v1_awkward", "v2_awkward", "v3"], indirect=True)
def test_the_download_is_the_commands_file_and_the_form_answers_without_the_data(released):
    for run in list_runs("out"):
        path = Path(run.source.location.replace("sentences", "notes"))
        paths = [shutil.copy(each, ".") for each in sorted(path.glob("red/*"))] or [path]
        files = [[Path(each).name, upload(released, Path(each).name, Path(each).read_bytes())] for each in paths]
        found = ask(released, "runs/files", {"run": run.id, "files": files})
        command(found["command"])
        assert found["csv"].encode() == Path("answers.csv").read_bytes()
        assert len(run_script(found["script"])["answers"]["prediction"]) == found["count"]
    for has_data in True, False:
        for run in list_runs("out"):
            if cells := [field["usual"] for field in fields_of(released, run).values()]:
                answer = ask(released, "runs/answer", {"run": run.id, "cells": cells})
                assert not any("outside" in note for note in answer["notes"]), (has_data, cells)
                said = command(answer["command"]).partition("Prediction: ")[2].splitlines()[0]
                assert said.lstrip("-") in answer["answers"][0]["prediction"].replace(",", ".")
        for path in Path().glob("*.csv"):
            path.unlink()


@pytest.mark.parametrize("released", ["v2_awkward"], indirect=True)
@pytest.mark.parametrize(
    ("name", "delimiter"), [("codes", ","), ("moments", ","), ("quantities", ","), ("commas", ";")]
)
def test_the_form_offers_cells_of_the_file_and_reads_them_as_the_file(released, name, delimiter):
    run, rows = (
        find_run(name),
        list(csv.DictReader(Path(f"{name}.csv").read_text("utf-8").splitlines(), delimiter=delimiter)),
    )
    fields = fields_of(released, run)
    for column, field in fields.items():
        assert {field["usual"], *field.get("choices", ())} <= {"", *(row[column].strip() for row in rows)}
    expected = run.predict(f"{name}.csv")["prediction"]
    for row, wanted in list(zip(rows, expected, strict=True))[:8]:
        (answer,) = ask(released, "runs/answer", {"run": run.id, "cells": [row[column] for column in fields]})[
            "answers"
        ]
        assert (wanted if run.labels else run.figure(wanted)[:6].lstrip("-")) in answer["prediction"].replace(",", ".")
