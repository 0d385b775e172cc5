"""What all views share."""

import re

from ..driving import running_lab
from .acting import PHONE, expect, press


def test_a_bad_link_a_lost_token_and_a_stopped_server_get_plain_words(visit, tmp_path, trouble):
    with running_lab(tmp_path) as lab:
        page = visit("#tanh?hidden=99999&rate=%&epochs=2", lab)
        alert = page.get_by_role("alert")
        expect(alert).to_contain_text("hidden")
        press(page, "Start over")
        expect(page.locator(".score")).to_be_visible()
        page.evaluate("localStorage.clear()")
        press(page, "Rescale")
        expect(alert).to_contain_text("lacks the lab")
    press(page, "Try again")
    expect(alert).to_contain_text("The lab has stopped")
    with running_lab(tmp_path, lab.port) as again:
        page.context.new_page().goto(again.address + "#runs")
        press(page, "Try again")
        expect(page.locator(".score")).to_have_count(2)
        expect(alert).to_have_count(0)
    trouble[:] = [line for line in trouble if not line.startswith("Failed to load resource")]  # Chromium's own note


def test_every_view_fits_a_phone_and_takes_touch(visit):
    page = visit(**PHONE)
    for place, ready in {
        "tanh?compare=true&epochs=2": ".card.side-b",
        "playground?layers=12,12,12,12,12,12": ".unit",
        "backprop?step=12": ".current",
        "data?data=digits": ".examples",
        "runs": ".trial h2",
        "playground?set=own": ".brush",
    }.items():
        page.evaluate("place => location.hash = place", place)
        expect(page.locator(ready).first).to_be_visible()
        assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [360, 360], place
    page.locator(".square [tabindex]").tap()
    expect(page).to_have_url(re.compile("own=[^&]"))
