"""The playground's training: when it fails, is paused or reloaded, or loses its server."""

import re
import threading

import pytest

import gophernet as gn
from gophernet.lab.views import playground

from ..driving import running_lab, wait_until
from .acting import PHONE, expect, press

SMALL = "#playground?layers=3&set=moons&rows=100"


@pytest.fixture
def started(monkeypatch):
    """The networks that the server has built."""
    built, training = [], playground.Training
    monkeypatch.setattr(playground, "Training", lambda setting: built.append(setting) or training(setting))
    return built


def test_a_stuck_network_is_explained_marked_and_restarted(visit):
    page = visit("#playground?speed=10")
    box, epoch = page.locator(".diagnosis"), page.get_by_label("Epoch", exact=True)
    page.get_by_label("Rate", exact=True).press("End")
    press(page, "Run")
    expect(box).to_contain_text("saturated")
    expect(box).to_be_in_viewport(ratio=1)
    press(page, "Pause")
    page.get_by_label("Rate", exact=True).fill("6")  # 0.01, which comes too late
    press(page, "Step")
    expect(page).to_have_url(re.compile(r"rate_changes=\d+,0.01&.*epoch=\d*1$"))
    expect(epoch).to_have_text(re.compile("1$"))
    expect(box).to_contain_text("rate 10 ")
    assert page.locator(".unit.flat").count() >= 5
    press(page, "Start again at rate 0.01")
    expect(page.locator(".losses small").first).to_have_text("100% right")
    expect(box).to_be_hidden()
    expect(page.locator(".unit.flat")).to_have_count(0)


def test_an_overflow_stops_the_run_and_offers_a_lower_rate(visit):
    page = visit("#playground?layers=3&set=hill&loss=squared&rows=100&activator=relu&optimizer=momentum&rate=100")
    press(page, "Run")
    expect(page.locator(".diagnosis")).to_contain_text("overflowed")
    expect(page.get_by_role("button", name="Run")).to_be_visible()
    press(page, "Start again at rate 0.03")
    expect(page.get_by_label("Epoch", exact=True)).to_have_text(re.compile(r"\d\d"))
    expect(page.locator(".diagnosis")).to_be_hidden()


def test_a_pause_during_a_slow_frame_goes_on_from_its_epoch(visit, lab, started, monkeypatch):
    page = visit(SMALL + "&speed=50&epoch=100")
    epoch, holding, fit = page.get_by_label("Epoch", exact=True), threading.Event(), gn.fit
    expect(epoch).to_have_text("100")

    def held_until_the_next_request(*arguments, **options):
        if not holding.is_set():
            holding.set()
            wait_until(lambda: len(lab.workers.jobs) > 1)
        return fit(*arguments, **options)

    wait_until(lambda: not lab.workers.jobs)
    monkeypatch.setattr(gn, "fit", held_until_the_next_request)
    press(page, "Run")
    assert holding.wait(30)
    press(page, "Pause")
    expect(epoch).to_have_text("150")
    assert len(started) == 1


def test_a_reload_during_a_run_keeps_the_epoch_the_rates_and_the_network(visit, started):
    page = visit(SMALL + "&speed=50")
    epoch = page.get_by_label("Epoch", exact=True)
    press(page, "Run")
    expect(epoch).to_have_text(re.compile(r"\d\d\d"))
    page.get_by_label("Rate", exact=True).press("ArrowRight")
    expect(page).to_have_url(re.compile("rate_changes"))
    changed_at = int(re.search(r"rate_changes=(\d+)", page.url)[1])
    page.wait_for_function("at => document.querySelector('.epoch output').value.replace(',', '') > at", arg=changed_at)
    page.reload()
    expect(page.locator(".losses output")).to_have_count(2)
    reached = int(epoch.inner_text().replace(",", ""))
    assert reached > changed_at and len(started) == 1
    expect(page).to_have_url(re.compile(f"rate_changes={changed_at},0.02&.*epoch={reached}$"))


def test_one_wrong_point_in_hundreds_is_not_all_right(visit):
    own = ",".join(["-1,0,0", "1,0,1"] * 200 + ["1,0,0"])
    page = visit(f"#playground?layers=3&set=own&own={own}&epoch=20")
    expect(page.locator(".losses small")).to_have_count(2)
    assert page.locator(".losses small").all_inner_texts() == [">99% right", "100% right"]


def test_a_network_wider_than_a_phone_says_so(visit):
    page = visit("#playground?layers=2,2,2,2,2,2", **PHONE)
    hint = page.get_by_text("Scroll sideways")
    expect(hint).to_be_visible()
    page.evaluate("location.hash = 'playground'")
    expect(hint).to_be_hidden()


def test_without_its_server_the_old_frame_is_out_of_date_and_gives_no_code(visit, tmp_path, harmless):
    with running_lab(tmp_path) as lab:
        page = visit(SMALL + "&epoch=30", lab)
        expect(page.locator(".losses output")).to_have_count(2)
        shown = page.locator(".losses output").all_inner_texts()
    page.get_by_label("Optimizer", exact=True).select_option("sgd")
    expect(page.get_by_role("alert")).to_contain_text("The lab has stopped")
    expect(page.locator(".stale:is(.plane, .wiring, .progress)")).to_have_count(3)
    press(page, "Get the code")
    expect(page.locator("dialog")).to_be_visible()
    expect(page.locator("dialog pre")).to_have_count(0)
    press(page, "Close")
    with running_lab(tmp_path, lab.port) as again:
        page.context.new_page().goto(again.address + "#runs")
        page.bring_to_front()
        press(page, "Try again")
        expect(page.get_by_label("Epoch", exact=True)).to_have_text("0")
        expect(page.locator(".stale")).to_have_count(0)
        assert page.locator(".losses output").all_inner_texts() != shown
    harmless.append("Failed to load resource")  # Chromium's own note
