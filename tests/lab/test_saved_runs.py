"""Runs of every release in the lab: their forms, and their answers for files."""

import csv
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from gophernet.cli import main
from gophernet.experiments.runs import find_run, list_runs

from .driving import ask, outcome, run_script, running_lab, table, upload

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


@pytest.fixture
def own_lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running_lab(Path("out")) as lab:
        yield lab


def trained(name, content, target):
    Path(name).write_bytes(content)
    command(f"gophernet train {name} --target={target} --preset=default --epochs=1")
    return list_runs("out")[-1]


def test_a_damaged_run_does_not_hide_the_others(own_lab):
    good, damaged = trained("good.csv", table(), "kind"), trained("damaged.csv", table(), "kind")
    damaged.path.write_bytes(damaged.path.read_bytes().replace(rb"\"target\":{", rb"\"targex\":{"))
    assert len(list_runs("out")) == 2
    assert [run["id"] for run in ask(own_lab, "runs")["runs"]] == [good.id]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode names")
def test_a_run_whose_name_is_not_unicode_is_listed(own_lab):
    trained("caf\udce9.csv", table(), "kind")
    assert [run["title"] for run in ask(own_lab, "runs")["runs"]] == ["caf? → kind"]


def test_the_form_refuses_a_slip_and_says_how_it_read_a_comma(own_lab):
    run = trained(
        "t.csv", "\n".join(["size,weight,y", *(f"{at * 99},{at} kg,{at % 2}" for at in range(30))]).encode(), "y"
    )

    def answer(size):
        return outcome(own_lab, "runs/answer", {"run": run.id, "cells": [size, "3 kg"]})

    for slip in "2x", "5O", "2%":
        assert f"size '{slip}' is not a plain number" in answer(slip)["error"]
    plain, comma, short = (answer(size)["result"] for size in ("1000", "1,000", "1k"))
    assert plain["answers"] == comma["answers"] == short["answers"] != answer("1")["result"]["answers"]
    assert comma["notes"] == ["size '1,000' is read as 1000, as in the training file"]


def test_a_workbooks_three_decimals_are_shown_as_three(own_lab):
    rows = [["id", "size", "kind"], *([1.234 + at, 1.234 + at % 7, "ab"[at % 2]] for at in range(30))]
    with pytest.importorskip("xlsxwriter").Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate(rows):
            sheet.write_row(at, 0, row)
    key = upload(own_lab, "book.xlsx", Path("book.xlsx").read_bytes())
    setting = {"data": key, "reading": {"ignore": ["id"]}, "recipe": {"preset": "default", "epochs": 1}}
    assert ask(own_lab, "data/understand", setting)["rows"][0] == ["1.234", "1.234", "a"]
    run = ask(own_lab, "data/train", setting)["id"]
    assert ask(own_lab, "runs/form", {"run": run})["fields"][0]["hint"] == "trained on 1.234 to 7.234"
    assert "\n1,1.234," in ask(own_lab, "runs/files", {"run": run, "files": [["book.xlsx", key]]})["csv"]
