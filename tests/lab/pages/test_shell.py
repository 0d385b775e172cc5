"""What all views share."""

import re

from .acting import PHONE, expect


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


def test_a_banner_can_be_dismissed(visit, trouble):
    page = visit("#tanh?epochs=99", **PHONE)
    page.get_by_role("alert").get_by_label("Dismiss").tap()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert "400" in trouble.pop()
