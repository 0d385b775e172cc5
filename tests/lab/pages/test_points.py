"""The playground's points: a drawing, a table, and the links that name them."""

import re

import numpy as np
import pytest

from ..driving import MARKUP, table
from .acting import PHONE, copied, copied_script, drag, drop, expect, press

SMALL = "#playground?layers=3&"
DRAWING = SMALL + "set=own&own=0.5,0.5,0,-0.5,0.1,1"
WITHOUT_ROWS = "#playground?set=own&from_table=true&layers=3"
YEARS = b"year,depth,mass\n" + b"".join(b"%d,%d,%d\n" % (2007 + i % 3, i, 3000 + 75 * i) for i in range(41))


def shown_points(page):
    """The points that the network is trained on, as its script lists them."""
    return sorted(copied_script(page)["points"].tolist())


def with_table(visit, name="kinds.csv", content=None, **device):
    page = visit(SMALL + "set=moons", **device)
    drop(page, name, content or table())
    expect(page.locator(".columns .hint")).to_contain_text("rows")
    expect(page.locator(".axis b").first).not_to_have_text("x")
    return page


def swipe(page):
    """A finger moves up the picture. Gives how far the page has scrolled."""
    page.locator(".square").scroll_into_view_if_needed()
    box, start = page.locator(".square").bounding_box(), page.evaluate("scrollY")
    session = page.context.new_cdp_session(page)
    for step in range(8):
        touch = {"x": box["x"] + 100, "y": box["y"] + 220 - 20 * step}
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": [touch]}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    return page.evaluate("scrollY") - start


def test_undo_takes_back_whatever_replaced_a_drawing(visit):
    page = visit(DRAWING)
    expect(page.locator(".unit").first).to_be_visible()
    before = page.url
    for replace in (
        lambda: page.get_by_label("Values").check(),
        lambda: press(page, "Clear points"),
        lambda: page.get_by_label("Hill").check(),
        lambda: drop(page, "years.csv", YEARS),
        lambda: drag(page, ".square", (0.2, 0.2), (0.8, 0.2)),
        lambda: page.goto(before.replace("own=0.5", "own=1")),
    ):
        replace()
        expect(page).not_to_have_url(before)
        press(page, "Undo")
        expect(page).to_have_url(before)
        expect(page.get_by_role("button", name="Undo")).to_be_disabled()
        expect(page.locator(".axis b")).to_have_text(["x", "y"])


def test_a_table_takes_no_brush_and_comes_back_with_its_menus(visit):
    page = with_table(visit)
    drag(page, ".square", (0.2, 0.2), (0.8, 0.8))
    assert len(rows := shown_points(page)) == 60
    press(page, "Clear points")
    expect(page.locator(".message")).to_contain_text("place points")
    drag(page, ".square", (0.2, 0.2))
    expect(page).to_have_url(re.compile(r"\?set=own&own=[-.\d]+,[-.\d]+,0&layers=3$"))
    press(page, "Undo")
    press(page, "Undo")
    expect(page.get_by_label("Target", exact=True)).to_be_visible()
    expect(page).to_have_url(re.compile(f"{re.escape(WITHOUT_ROWS)}$"))
    expect(page.locator("nav [aria-current]")).to_have_attribute("href", WITHOUT_ROWS)
    assert shown_points(page) == rows


def test_a_swipe_scrolls_until_the_user_chooses_to_draw(visit):
    page = visit(DRAWING, **PHONE)
    expect(page.locator(".square [tabindex]")).to_be_visible()
    page.locator(".square").tap()
    assert swipe(page) > 0 and len(shown_points(page)) == 3
    page.get_by_label("Draw by swiping").check()
    assert swipe(page) == 0 and len(shown_points(page)) > 6
    drop(page, "kinds.csv", table())
    expect(page.locator(".axis b").first).to_have_text("size")
    page.locator(".square").tap()
    assert swipe(page) > 0 and len(shown_points(page)) == 60


def test_a_table_stays_in_its_tab_and_out_of_links(visit):
    page = with_table(visit)
    link = copied(page, "Copy link")
    assert link.endswith(WITHOUT_ROWS)
    expect(page).to_have_url(link)
    page.reload()
    expect(page.locator(".legend")).to_contain_text(MARKUP[1])
    page.goto(link.replace("layers=3", "layers=2"))
    expect(page.locator(".layer:nth-child(2) .unit")).to_have_count(2)
    page.get_by_label("Target", exact=True).select_option("colour")
    expect(page.locator(".legend")).to_contain_text("red")
    page.get_by_label("XOR").check()  # the table is only out of sight
    expect(page).to_have_url(re.compile(r"#playground\?set=xor&noise=0.05&from_table=true&layers=2$"))

    elsewhere = visit(WITHOUT_ROWS)
    drop(elsewhere, "years.csv", YEARS)
    press(elsewhere, "Undo")
    expect(elsewhere.locator(".message")).to_contain_text("place points")
    expect(elsewhere).not_to_have_url(link)  # the address follows a moment later
    elsewhere.goto(link)
    expect(elsewhere.locator(".message")).to_contain_text("made with a table")
    drag(elsewhere, ".square", (0.5, 0.5))
    expect(elsewhere).to_have_url(re.compile(r"set=own&own=[-.\d]+,[-.\d]+,0&layers=3$"))


def test_an_old_link_opens_with_its_table_and_passes_it_on_no_further(visit):
    page = visit(DRAWING + "&axes=year,2006.93,2009.07,depth,-1,31,kind,0,1&names=cat,dog")
    expect(page.locator(".axis span")).to_have_text(["2007", "2009", "0", "30"])
    expect(page.locator(".legend")).to_contain_text("catdog")
    expect(page).to_have_url(re.compile(r"\?set=own&from_table=true&layers=3$"))


def test_an_address_need_not_say_what_its_points_imply(visit):
    page = visit(SMALL + "set=hill")
    for at, query in enumerate(["", "waves&loss=cross-entropy", "own&regression=true", "own&own=0,0,0.5,1,1,-1"], 1):
        if query:
            page.goto(f"{page.url.split('#')[0]}#playground?layers={at}&set={query}")
            expect(page.locator(".layer:nth-child(2) .unit")).to_have_count(at)
        expect(page.locator(".plane h2")).to_have_text("Predicted value")
        expect(page.get_by_label("Loss", exact=True).first).to_have_value("squared")


def test_a_regression_is_judged_in_the_units_of_its_table(visit):
    page = with_table(visit, "years.csv", YEARS)
    expect(page.locator(".axis span")).to_have_text(["2007", "2009", "0", "40"])
    expect(page.locator(".legend")).to_contain_text("mass30006000")
    script = copied_script(page)
    predicted, true = 4500 + 1500 * script["outputs"][:, 0], 3000 + 75 * (script["y"] + 1.5) * 40 / 3
    shown = re.findall(r"off by (\d+)", page.locator(".losses").inner_text())
    errors = [np.abs(predicted - true)[script[rows]].mean() for rows in ("kept", "held")]
    assert list(map(float, shown)) == pytest.approx(errors, rel=0.006)


def test_times_of_day_are_labelled_as_times(visit):
    rows = b"".join(b"%02d:00:00,%d,7:%02d:30\n" % (i % 24, i * i, i) for i in range(41))
    page = with_table(visit, "times.csv", b"hour,depth,sunrise\n" + rows)
    for label, name in ("Across (x)", "hour"), ("Up (y)", "depth"), ("Target", "sunrise"):
        expect(page.get_by_label(label, exact=True)).to_have_value(name)
    expect(page.locator(".axis span")).to_have_text(["0:00:00", "23:00:00", "0", "1600"])
    expect(page.locator(".legend")).to_contain_text("sunrise7:00:307:40:30")
    expect(page.locator(".losses")).to_contain_text(re.compile(r"off by 0:\d\d:\d\d"))


def test_a_workbook_has_a_menu_of_its_sheets(visit, tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.title, book.active["A1"] = "Notes", "Measured in May"
    for title, names in ("North", "abc"), ("South", "pqr"):
        sheet = book.create_sheet(title)
        for row in [list(names), *([i * i, 50 - 3 * i, "xy"[i % 2]] for i in range(12))]:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    page = with_table(visit, "book.xlsx", (tmp_path / "book.xlsx").read_bytes())
    menu = page.get_by_label("Sheet", exact=True)
    expect(menu).to_have_value("North")
    menu.select_option("South")
    expect(page.locator(".axis b")).to_have_text(["p", "q"])
    assert copied(page, "Copy link").endswith(WITHOUT_ROWS)
    menu.select_option("Notes")
    expect(page.get_by_role("alert")).to_contain_text("Notes")
    expect(menu).to_have_value("South")
