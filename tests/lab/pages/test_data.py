import re

from gophernet.experiments.runs import find_run

from ..driving import MARKUP, table, wait_until
from .acting import copied_script, drop, expect, press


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
