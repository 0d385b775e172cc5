import csv
import re
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

from gophernet.cli import main
from gophernet.experiments.runs import find_run, list_runs
from tests.show.names import AWKWARD, texts

LABELS, COLUMNS = AWKWARD[:3], ["size </script>", "$x$ <i>"]


def gophernet(folder, *arguments, fails=False):
    result = CliRunner().invoke(main, [*map(str, arguments), "--out", str(folder / "out")], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def write_table(path, target="kind", regression=False):
    generator = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow([*COLUMNS, target])
        for i in range(150):
            size = round(100 + 10 * (i % 3 + generator.normal()), 1)
            answer = round(size * 3 + generator.normal(), 2) if regression else LABELS[i % 3]
            table.writerow([size, generator.choice(["<u>red", "blue"]), answer])
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a run on the digits, and a sweep on a table with awkward names."""
    folder = tmp_path_factory.mktemp("reports")
    gophernet(folder, "train", "digits", "-epochs=2", "-hidden=12", "--batch-size=16", "-rate=1")
    table = write_table(folder / "kinds.csv")
    gophernet(folder, "sweep", table, "--target=kind", "-hidden=2,10,3", "-rate=0.1,0.01", "-epochs=2", "--jobs=1")
    return folder


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report. Afterwards, the page must have logged nothing and asked for nothing."""
    page, path, trouble = browser.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or trouble.append(request.url))

    def show(folder, name):
        gophernet(folder, "report", name, "-o", path)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert trouble == []


def column(page, table, position):
    return page.locator(f"{table} tbody td:nth-child({position})").all_inner_texts()


def test_the_sweep_table_sorts(folder, open_report):
    page = open_report(folder, "kinds")
    assert column(page, ".sortable", 1) == list("123456")
    scores = [float(text) for text in column(page, ".sortable", 2)]
    assert scores == sorted(scores, reverse=True)
    for order in ["2", "2", "3", "3", "10", "10"], ["10", "10", "3", "3", "2", "2"]:
        page.get_by_role("button", name="hidden").click()
        assert column(page, ".sortable", 3) == order
    assert page.locator("#sweep svg").count() == 2


def test_names_appear_as_typed(folder, open_report):
    page = open_report(folder, "kinds")
    assert sorted(page.locator(".matrix tbody th").all_inner_texts()) == sorted(LABELS)
    assert page.locator("#mistakes th").all_inner_texts()[4:] == COLUMNS
    assert f"{COLUMNS[1]}=<u>red" in page.locator(".strips span").all_inner_texts()


def test_mistaken_rows_are_the_files_own(folder, open_report):
    page = open_report(folder, "kinds")
    with (folder / "kinds.csv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file))
    lines, truths, answers, _, sizes, colours = (column(page, "#mistakes", position) for position in range(1, 7))
    assert truths and [rows[int(line) - 1] for line in lines] == [*map(list, zip(sizes, colours, truths, strict=True))]
    assert all(truth != answer for truth, answer in zip(truths, answers, strict=True))


def test_a_wide_table_of_prices(tmp_path, open_report):
    x = np.random.default_rng(0).normal(size=(100, 45)).round(2)
    rows = [[f"h{i}x", "", *row, f"${3e6 + 4e5 * row[44]:,.0f}"] for i, row in enumerate(x.tolist())]
    rows[0][1], rows[1][1], rows[2][1] = 1.5, 2.5, 3.5
    with (tmp_path / "homes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "plot", *(f"c{i}" for i in range(45)), "price"], *rows])
    gophernet(tmp_path, "train", tmp_path / "homes.csv", "--target=price", "--preset=mlp", "-hidden=8", "-epochs=60")
    page = open_report(tmp_path, "homes")
    assert re.fullmatch(r"Test RMSE of price\s+\$\d+,\d{3}", page.locator(".figures div").first.inner_text())
    assert column(page, "#mistakes", 5) == [f"h{int(line) - 2}x" for line in column(page, "#mistakes", 1)]
    assert column(page, "#mistakes", 6).count("") >= 7
    assert "7 more columns" in page.locator("#mistakes").inner_text()
    assert page.locator(".shares span").first.inner_text() == "c44" == page.locator("#mistakes th").last.inner_text()
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("#mistakes").get_by_text("scroll sideways").wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_sweep_is_the_latest_on_the_run_s_own_question(tmp_path, open_report):
    table, quick = write_table(tmp_path / "t.csv"), ["--preset=mlp", "-epochs=2", "--jobs=1"]
    for target, sizes in ("kind", "30,40"), ("kind", "1,2"), ("1", "5,6"):
        gophernet(tmp_path, "sweep", table, f"--target={target}", f"-hidden={sizes}", *quick)
    first, latest, _ = list_runs(tmp_path / "out")
    page = open_report(tmp_path, first.path)
    assert sorted(column(page, ".sortable", 3)) == ["1", "2"]
    for section, run in ("#settings", first), ("#sweep", latest):
        assert page.locator(f"{section} pre").inner_text() == run.command.replace(run.source.location, "t.csv")
    page.get_by_role("button", name="accuracy").click()
    assert page.locator("[aria-sort]").get_attribute("aria-sort") == "descending"


def test_the_command_repeats_the_run_from_the_page_s_folder(tmp_path, open_report, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write_table(tmp_path / "project" / "t.csv")
    gophernet(tmp_path, "train", "t.csv", "--target=kind", "--preset=mlp", "-epochs=2")
    command = open_report(tmp_path, "t").locator("#settings pre").inner_text()
    monkeypatch.chdir(tmp_path)
    gophernet(tmp_path, *shlex.split(command)[1:])
    first, again = list_runs(tmp_path / "out")
    assert first.scores == again.scores


def test_an_ensemble_is_judged_whole_and_its_curves_are_called_a_part(tmp_path, open_report):
    gophernet(tmp_path, "train", write_table(tmp_path / "t.csv", "cost", regression=True), "--target=cost", "-epochs=9")
    page, run = open_report(tmp_path, "t"), find_run("t", tmp_path / "out")
    assert "ensemble, up to 9 epochs, base rate 0.01" in page.locator("header").inner_text()
    assert page.locator("#learning h2").inner_text() == "One part of the ensemble"
    assert f"after {len(run.history['loss'])} of at most 9 epochs" in page.locator("#learning p").inner_text()
    shown = [float(text) for text in page.locator(".comparison b").all_inner_texts()]
    assert shown == pytest.approx([run.scores["rmse"], run.encoder.decode(run.test_rows().y).std()], rel=1e-4)


def test_saturation_is_said_in_words(folder, tmp_path, open_report):
    gophernet(tmp_path, "train", "digits", "-activator=tanh", "--input-range=0,200", "-epochs=1")
    assert "Tanh 1 has saturated" in open_report(tmp_path, "digits").locator(".omission").inner_text()
    assert open_report(folder, "digits").locator(".omission").count() == 0


def test_an_image_run_has_every_part_and_fits_a_phone(folder, open_report):
    page, run = open_report(folder, "digits"), find_run("digits", folder / "out")
    sections = page.locator("section").evaluate_all("all => all.map(x => x.id)")
    assert sections == ["baseline", "learning", "test", "mistakes", "weights", "layers", "network", "settings"]
    assert page.locator("#network svg text").first.is_visible()
    counts = np.array([int(text or 0) for text in page.locator(".matrix td").all_inner_texts()]).reshape(10, 10)
    assert counts.sum(axis=1).tolist() == np.bincount(run.test_rows().y).tolist()
    assert 100 * counts.trace() / counts.sum() == pytest.approx(run.scores["accuracy"])
    assert page.locator("img").evaluate_all("all => all.map(x => x.naturalWidth)") == [8] * (24 + 12)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_regression_and_then_its_data_gone(tmp_path, open_report):
    table = write_table(tmp_path / "prices.csv", "$y$ </script>", regression=True)
    gophernet(tmp_path, "train", table, "--target=3", "-epochs=2")
    page = open_report(tmp_path, "prices")
    assert "$y$ </script>" in page.locator("#test text").all_text_contents()
    errors = [abs(float(text)) for text in column(page, "#mistakes", 4)]
    assert errors == sorted(errors, reverse=True)
    table.unlink()
    page = open_report(tmp_path, "prices")
    assert "prices.csv" in page.locator(".omission").inner_text()
    assert (page.locator("#test").count(), page.locator("#weights").count()) == (0, 1)


def test_the_graph_command(folder, tmp_path):
    gophernet(folder, "graph", "digits", "-o", tmp_path / "net.svg")
    assert {"input", "1×64", "weight 12×64, bias 12", "→ 1×10"} <= set(texts((tmp_path / "net.svg").read_bytes()))
    gophernet(folder, "graph", "digits", "--heat", "--depth=2", "-o", tmp_path / "net.svg")
    assert {"CrossEntropyLoss", "matmul", "gradient size"} <= set(texts((tmp_path / "net.svg").read_bytes()))


@pytest.mark.parametrize("command", ["graph", "report"])
def test_another_kind_of_file_is_not_overwritten(folder, command):
    content = (folder / "kinds.csv").read_bytes()
    (folder / "other.csv").write_bytes(content)
    for name, reason in {"kinds.csv": "is the training data", "other.csv": "nd its name in"}.items():
        assert reason in gophernet(folder, command, "kinds", "-o", folder / name, fails=True)
        assert (folder / name).read_bytes() == content
