"""What all views share."""

import re
import threading

import pytest

from gophernet.data.read import formats
from gophernet.lab import jobs

from ..driving import table, wait_until
from .acting import PHONE, copied, drop, expect, press


def test_every_view_fits_a_phone_and_takes_touch(visit):
    page = visit(**PHONE)
    for place, ready in {
        "tanh?compare=true&epochs=2": ".card.side-b",
        "playground?layers=12,12,12,12,12,12": ".unit",
        "backprop?step=12": ".current",
        "data?data=digits": ".examples",
        "photos": ".photo-class",
        "runs": ".trial h2",
        "playground?set=own": ".brush",
    }.items():
        page.evaluate("place => location.hash = place", place)
        expect(page.locator(ready).first).to_be_visible()
        assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [360, 360], place
    page.locator(".square [tabindex]").tap()
    expect(page).to_have_url(re.compile("own=[^&]"))


@pytest.mark.parametrize(
    ("good", "ready", "bad"),
    [
        ("playground?layers=2", ".losses output", "playground?layers=13"),
        ("backprop", ".equation b", "backprop?rate=999"),
        ("data?data=fishing", ".check td", "data?data=fishing&epochs=9999"),
    ],
)
def test_a_failed_request_leaves_no_old_code_and_a_banner_to_dismiss(visit, harmless, good, ready, bad):
    page = visit(f"#{good}")
    expect(page.locator(ready).first).to_be_visible()
    page.evaluate("place => location.hash = place", bad)
    expect(page.get_by_role("alert")).to_contain_text("must be at most")
    press(page, "Get the code")
    expect(page.locator("dialog")).to_contain_text("nothing to copy")
    expect(page.locator(f"{ready}:visible:not(.stale, .stale *)")).to_have_count(0)
    press(page, "Close")
    page.get_by_role("alert").get_by_label("Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)
    harmless.append("400 (Bad Request)")


def test_private_values_stay_out_of_every_address_and_outlast_a_reload(visit):
    page = visit("#playground?layers=2")
    drop(page, "kinds.csv", table())
    expect(page.locator(".axis b").first).to_have_text("size")
    link = copied(page, "Copy link")
    expect(page.get_by_text("without your data")).to_be_visible()
    page.get_by_role("link", name="Backpropagation").click()
    page.reload()
    (back := page.get_by_role("link", name="Playground")).click()
    expect(page.locator(".axis b").first).to_have_text("size")
    assert not re.search("own=|size|kind", link + page.url + back.get_attribute("href"))


def test_a_drop_of_several_files_gives_the_first_or_all(visit):
    script = """async () => {
        const { fileDrop } = await import("/shared/controls.js");
        const taken = [];
        for (const multiple of [false, true]) {
            const zone = fileDrop((given) => taken.push(given.name ?? given.map((file) => file.name)), "", "", null, {
                multiple,
            });
            for (const names of [[], ["a.csv", "b.csv"]]) {
                const dataTransfer = new DataTransfer();
                for (const name of names) dataTransfer.items.add(new File(["1"], name));
                zone.dispatchEvent(new DragEvent("drop", { dataTransfer }));
            }
        }
        return taken;
    }"""
    assert visit("#runs").evaluate(script) == ["a.csv", ["a.csv", "b.csv"]]


def test_abandoned_reads_leave_the_other_views_free(visit, lab, monkeypatch):
    page = visit("#data")
    drop(page, "slow.csv", table())
    expect(page.get_by_label("Use colour")).to_be_visible()
    reads, release, read_bytes = [], threading.Event(), formats.read_bytes
    monkeypatch.setattr(formats, "read_bytes", lambda path: (reads.append(path), release.wait(60), read_bytes(path))[2])
    key = re.search(r"data=\w+", copied(page, "Copy link"))[0]
    try:
        for encoding in ["ascii", "cp1250", "cp1251", "cp1252", "utf-8"][: jobs.THREADS + 1]:
            with page.expect_response("**/data/understand"):
                page.evaluate("place => location.hash = place", f"data?{key}&target=kind&encoding={encoding}")
            wait_until(lambda: reads)
        page.get_by_role("link", name="Backpropagation").click()
        expect(page.locator(".equation")).to_contain_text("= 0.45")
        assert len(reads) == 1
    finally:
        release.set()
    wait_until(lambda: not lab.workers.jobs)
    assert len(reads) == 2  # the first, which had begun, and the last
