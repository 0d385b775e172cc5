import io
import re
import threading

import pytest
from PIL import Image

from gophernet.experiments.runs import find_run, list_runs
from gophernet.lab.views import own_data

from ..driving import MARKUP, table, wait_until
from .acting import PHONE, copied_script, drop, expect, press


def test_a_table_is_dropped_trained_tried_and_reported(visit, out):
    page = visit("#data")
    drop(page, "notes.pdf", b"%PDF-1.4")
    expect(page.get_by_role("alert")).to_contain_text("notes.pdf is a PDF")
    drop(page, "kinds.csv", table())
    page.get_by_label("Target", exact=True).select_option("kind")
    page.get_by_label("Use colour").uncheck()
    expect(page.locator(".check ul")).to_contain_text("colour (as asked)")
    assert page.locator(".scroller td.target").all_inner_texts()[:2] == MARKUP
    press(page, "Train")
    expect(page.locator(".outcome output")).to_have_text("Accuracy 100.00%")
    with page.expect_popup() as report:
        page.get_by_role("link", name="Open the report").click()
    expect(report.value.locator("h1")).to_contain_text("kinds")
    assert report.value.evaluate("origin") == "null"
    page.get_by_role("link", name="Try it").click()
    for size, kind in ("10", MARKUP[0]), ("30", MARKUP[1]):
        page.get_by_label("size", exact=True).fill(size)
        expect(page.locator(".verdict output")).to_have_text(kind)
    assert copied_script(page)["run"].id == find_run("kinds", out).id
    page.get_by_label("size", exact=True).fill("large")
    expect(page.locator(".answer")).to_contain_text("not a number")


def test_cancelling_or_closing_the_tab_stops_training(visit, lab, out):
    page, runs = visit("#data?data=digits&preset=default&epochs=1000&hidden=1024"), set(out.glob("*"))
    for stop in lambda: press(page, "Cancel"), page.close:
        press(page, "Train")
        expect(page.locator(".trainer")).to_contain_text(re.compile(r"Epoch \d+ of 1000"))
        stop()
        wait_until(lambda: not lab.workers.jobs)
    assert set(out.glob("*")) == runs


QUICK = "preset=default&epochs=2"


def choose(page, **options):
    for label, value in options.items():
        page.get_by_label(label, exact=True).select_option(value)


def type_option(page, label, text):
    page.locator(".choose details").evaluate("details => details.open = true")
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def workbook():
    book, content = pytest.importorskip("openpyxl").Workbook(), io.BytesIO()
    book.active.title = "Notes"
    for title, names in ("North", ["area", "price", "rooms"]), ("South", ["age", "price", "floor"]):
        sheet = book.create_sheet(title)
        for row in [names, *([17 * at % 41, f"${5000 * (17 * at % 41) + 9000:,}", at % 7] for at in range(40))]:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def test_a_score_belongs_to_its_file_sheet_and_target(visit, out):
    page = visit("#data", **PHONE)
    score, outcome = page.locator(".outcome output"), page.locator(".outcome")
    drop(page, "homes.xlsx", workbook())
    expect(page.get_by_label("Sheet", exact=True).locator("option")).to_have_text(
        ["Choose a sheet", "Notes", "North", "South"]
    )
    choose(page, Sheet="South", Target="price")
    press(page, "Train")
    expect(outcome).to_contain_text("homes, sheet South → price")
    run = find_run("homes", out)
    assert page.locator(".outcome .baseline b").all_inner_texts()[1] == f"${run.scores['baseline']:,.0f}"
    assert "ensemble, up to" in outcome.inner_text() and page.locator(".trainer .chart").is_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    choose(page, Target="age")
    expect(score).to_be_hidden()
    expect(page.locator(".check ul")).to_contain_text("Target: age")
    choose(page, Target="price")
    expect(score).to_be_visible()
    choose(page, Sheet="North")
    expect(score).to_be_hidden()
    expect(page.get_by_label("Target", exact=True)).to_contain_text("area")
    drop(page, "kinds.csv", table())
    expect(page.get_by_label("Sheet", exact=True)).to_have_count(0)
    expect(score).to_be_hidden()


def test_a_failed_request_leaves_no_code_to_copy(visit, harmless):
    page = visit("#data?data=fishing")
    expect(page.locator(".check ul")).to_contain_text("Target")
    page.route("**/api/data/understand", lambda route: route.abort())
    page.get_by_label("Use Wind").uncheck()
    expect(page.get_by_role("alert")).to_be_visible()
    press(page, "Get the code")
    expect(page.locator("dialog")).to_contain_text("nothing to copy")
    harmless.append("Failed to load resource")


def test_a_double_click_trains_once_and_a_late_cancel_says_so(visit, out, monkeypatch):
    saved, may_answer, summary = threading.Event(), threading.Event(), own_data.summary

    def held(run):
        saved.set()
        assert may_answer.wait(30)
        return summary(run)

    monkeypatch.setattr(own_data, "summary", held)
    page = visit(f"#data?data=fishing&{QUICK}")
    expect(page.locator(".check ul")).to_contain_text("Target")
    page.get_by_role("button", name="Train", exact=True).dblclick()
    assert saved.wait(30) and "Stopping" not in page.locator(".trainer").inner_text()
    with page.expect_response("**/api/data/cancel"):
        press(page, "Cancel")
    may_answer.set()
    expect(page.locator(".trainer")).to_contain_text("Too late to cancel")
    (run,) = list_runs(out, "fishing")
    expect(page.locator(".outcome")).to_contain_text(run.id)
    expect(page.locator(".trainer .chart")).to_be_visible()


def test_training_that_outlasts_its_setting_says_so(visit):
    page = visit("#data?data=digits&preset=default&epochs=1000&hidden=1024")
    press(page, "Train")
    press(page, "fishing")
    expect(page.locator(".trainer")).to_contain_text("Still training the earlier setting")
    expect(page.locator(".trainer .chart")).to_be_hidden()
    press(page, "Cancel")
    expect(page.locator(".trainer")).to_contain_text("Cancelled. Nothing was saved.")


def test_the_first_rows_are_shown_as_written(visit):
    page = visit("#data")
    for separator, row, line in [
        (",", "{year},0213{digit},{at}.50", "(2007 to 2009)"),
        (";", "{year};0213{digit};{at},50;0{digit}:30", "Times of day: start"),
    ]:
        rows = [row.format(year=2007 + at % 3, digit=at % 4, at=at * 7 % 31).split(separator) for at in range(30)]
        header = ["year", "postcode", "size", "start"][: len(rows[0])]
        drop(page, "homes.csv", "\n".join(map(separator.join, [header, *rows])).encode())
        expect(page.locator(".scroller tbody tr").nth(1).locator("td")).to_have_text(rows[1])
        choose(page, Target="year")
        expect(page.locator(".scroller th.target")).to_contain_text("year")
        choose(page, Task="regression")
        type_option(page, "Categorical", "postcode")
        expect(page.locator(".check ul")).to_contain_text("postcode (02130, 02131")
        expect(page.locator(".check ul")).to_contain_text(line)
    expect(page.locator(".check")).to_contain_text("1,5 is one and a half")


def test_advised_options_have_controls_or_are_given_as_flags(visit, trouble):
    page, lines = visit("#data"), ["unit;unit;unit;unit", "shop;level;remark;label"]
    words = ["good kind fine great", "poor slow bad rude"]
    lines += [
        f"s{at % 9};{'-200,0' if at % 10 else f'{at},5'};it was {words[at % 2]} on day {at};{at % 2}"
        for at in range(60)
    ]
    drop(page, "shops.csv", "\n".join(lines).encode())
    findings = page.locator(".check ul")
    expect(page.get_by_text("Using shops.csv")).to_be_visible()
    expect(page.get_by_label("Header line", exact=True)).to_be_visible()  # as the message advises it
    type_option(page, "Header line", "0x2")
    expect(page.get_by_text("“Header line” must be a whole number")).to_be_visible()
    trouble.clear()  # the browser logs the refusal
    type_option(page, "Header line", "2")
    type_option(page, "Missing", "-200,0")
    type_option(page, "Text", "remark")
    choose(page, Group="shop")
    expect(findings).to_contain_text("values of shop that training never saw")
    expect(findings).to_contain_text(re.compile(r"Free text: remark.*--pretrained=\S+ .?on the command line"))
    press(page, "Get the code")
    expect(page.locator("dialog")).to_contain_text("missing=('-200,0',)")
    press(page, "Close")
    press(page, "Train")
    expect(page.locator(".outcome output")).to_have_text("Accuracy 100.00%")


def test_a_table_that_names_pictures_gets_a_way_on(visit, tmp_path):
    for at in range(40):
        Image.effect_noise((28, 28), 50).save(tmp_path / f"{at}.png")  # if the lab opened them, it would train on them
    rows = [f"{tmp_path / f'{at}.png'},{at % 2 * 9 + at % 5},{'ab'[at % 2]}" for at in range(40)]
    page = visit("#data")
    drop(page, "listed.csv", "\n".join(["file,size,label", *rows]).encode())
    expect(page.get_by_role("alert")).to_contain_text("'file' names pictures, but the lab has only the table")
    expect(page.get_by_role("button", name="Train", exact=True)).to_be_disabled()
    page.get_by_label("Use file").uncheck()
    expect(page.locator(".check ul")).to_contain_text("Numbers, scaled: size")


def test_an_unticked_column_that_is_gone_is_forgotten(visit):
    page = visit("#data?data=fishing&ignore=Wind,gone")
    expect(page.locator(".check ul")).to_contain_text("Wind (as asked)")
