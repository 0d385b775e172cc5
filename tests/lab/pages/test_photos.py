"""Your photos, with a tiny model and Chromium's fake camera."""

import re
import time
from pathlib import Path

import pytest

import gophernet as gn
from gophernet import models
from gophernet.lab.views.photos import Photos

from ..driving import MARKUP, running_lab
from ..photo_sets import photo, tiny_model  # noqa: F401
from .acting import PHONE, copied_script, expect, press

# Notes every track that the page is given. While `window.answer` is a promise, the user has not yet allowed the camera.
WATCH_CAMERA = """() => {
  const original = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  window.tracks = [];
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    await window.answer;
    const stream = await original(wanted);
    tracks.push(...stream.getTracks());
    return stream;
  };
}"""
# A read waits for the writes before it.
STORED = """() => new Promise((done) => {
  indexedDB.open("photos").onsuccess = ({ target }) => {
    target.result.transaction("records").objectStore("records").count().onsuccess = () => done();
  };
})"""


def card(page, at):
    return page.locator(".photo-class").nth(at)


def give(place, files):
    given = [{"name": name, "mimeType": "image/jpeg", "buffer": content} for name, content in files.items()]
    place.locator("input[type=file]").set_input_files(given)


def fill(page):
    for at in range(2):
        give(card(page, at), {f"{seed}.jpg": photo(at, seed) for seed in range(3)})
    expect(page.locator(".strip img")).to_have_count(6)


def wait_for_tracks(page, states):
    page.wait_for_function("(states) => String(tracks.map((track) => track.readyState)) === states", arg=states)


def test_dropped_photos_train_a_run_that_answers_as_the_page_does(visit, tmp_path, monkeypatch):
    page = visit("#photos", **PHONE)
    expect(page.get_by_role("button", name="Train")).to_be_disabled()
    card(page, 0).get_by_label("Class name").fill(MARKUP[0])
    fill(page)
    page.get_by_role("button", name="Train").dblclick()
    expect(page.locator(".trained output")).to_have_text("6 of 6 photos right")
    give(page.locator(".trying"), {"new.jpg": photo(0, 9)})
    expect(page.locator(".live .chosen")).to_contain_text(MARKUP[0])
    monkeypatch.chdir(tmp_path)
    Path("photo.jpg").write_bytes(photo(0, 9))
    run = copied_script(page)["run"]
    shown = float(page.locator(".live .chosen i").evaluate("bar => bar.style.getPropertyValue('--fraction')"))
    assert shown == pytest.approx(run.predict("photo.jpg")[f"P({MARKUP[0]})"][0], abs=1e-5)
    assert len(gn.experiments.runs.list_runs(run.path.parent)) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]

    card(page, 1).get_by_label("Class name").fill("renamed")
    page.evaluate(STORED)
    page.reload()
    expect(page.locator(".trained")).to_have_class(re.compile("stale"))
    expect(page.locator(".strip img")).to_have_count(6)
    card(page, 1).get_by_label("Class name").fill("Class 2")
    expect(page.locator(".trained")).not_to_have_class(re.compile("stale"))
    page.locator(".trained a").first.click()
    expect(page.locator("#runs-view")).to_contain_text("frozen, with a logistic head")


def test_files_taken_seconds_apart_do_not_test_each_other(visit):
    page = visit("#photos")
    give(card(page, 0), {f"{seed}.jpg": photo(0, seed) for seed in range(2)})
    give(card(page, 1), {f"{second}.jpg": photo(1, second, f"2024:05:01 10:00:0{second}") for second in (0, 6, 3)})
    expect(page.locator(".strip img")).to_have_count(5)
    press(page, "Train")
    expect(page.locator(".trained")).to_contain_text("no honest score")
    give(card(page, 1), {"later.jpg": photo(1, 9, "2024:05:01 10:05:00")})
    expect(page.locator(".strip img")).to_have_count(6)
    press(page, "Train")
    expect(page.locator(".trained")).to_contain_text("of 6 photos right")


def test_removals_are_undone_and_bad_files_are_named(visit):
    page = visit("#photos")
    fill(page)
    give(card(page, 0), {"notes.jpg": b"words", "copy.jpg": photo(0, 0), "good.jpg": photo(0, 7)})
    expect(card(page, 0).get_by_role("alert")).to_contain_text(
        re.compile("notes.jpg.*not a picture.*copy.jpg.*already")
    )
    pictures = "images => images.map((image) => image.src)"
    before = page.locator(".strip img").evaluate_all(pictures)
    card(page, 0).get_by_label("Remove this photo").nth(1).click()
    card(page, 0).get_by_role("button", name="Remove class").click()
    press(page, "Remove all photos")
    for photos in 0, 3, 6:
        expect(page.locator(".strip img")).to_have_count(photos)
        page.get_by_role("button", name="Undo").click()
    assert len(before) == 7 and page.locator(".strip img").evaluate_all(pictures) == before


def test_the_camera_records_while_held_answers_live_and_goes_off_with_the_view(visit):
    page = visit("#photos")
    page.evaluate(WATCH_CAMERA)
    for at, device, held in (0, page.mouse, ()), (1, page.keyboard, ("Space",)):
        card(page, at).get_by_role("button", name="Camera").click()
        for frames in 2, 4:  # two presses, but one recording
            page.locator(".hold").hover()
            page.locator(".hold").focus()
            device.down(*held)
            expect(card(page, at).locator(".strip img").nth(frames)).to_be_visible()
            device.up(*held)
        expect(card(page, at)).to_contain_text("1 recording")
    recorded = page.locator(".strip img").count()
    press(page, "Train")
    expect(page.locator(".trained")).to_contain_text("no honest score")
    expect(page.locator(".live .bars div")).to_have_count(2)
    expect(page.locator(".live")).not_to_have_text(page.locator(".live").text_content())
    wait_for_tracks(page, "live")
    page.get_by_role("link", name="Saved runs").click()
    wait_for_tracks(page, "ended")

    page.get_by_role("link", name="Your photos").click()
    expect(page.locator(".strip img")).to_have_count(recorded)
    expect(page.locator(".live")).to_be_empty()
    page.evaluate("() => { window.answer = new Promise((resolve) => (window.allow = resolve)); }")
    card(page, 0).get_by_role("button", name="Camera").click()
    page.get_by_role("link", name="Saved runs").click()
    expect(page.locator("#runs-view")).to_be_visible()
    page.evaluate("allow()")
    wait_for_tracks(page, "ended,ended")


def test_a_refused_missing_busy_or_unplugged_camera_is_explained(visit):
    page = visit("#photos")
    page.evaluate(WATCH_CAMERA)
    for name, words in ("NotAllowed", "blocked"), ("NotFound", "No camera"), ("NotReadable", "other program"):
        page.evaluate(
            "(name) => { (answer = Promise.reject(new DOMException('', name))).catch(() => {}); }", f"{name}Error"
        )
        card(page, 0).get_by_role("button", name="Camera").click()
        expect(card(page, 0)).to_contain_text(words)
    page.evaluate("answer = null")
    card(page, 0).get_by_role("button", name="Camera").click()
    expect(page.locator("video")).to_be_visible()
    page.evaluate("tracks[0].dispatchEvent(new Event('ended'))")
    expect(card(page, 0)).to_contain_text("disconnected")


def test_the_download_waits_for_consent(visit, tmp_path, monkeypatch):
    loaded, pretrained = [], models.pretrained
    monkeypatch.setattr(models, "is_cached", lambda _: False)
    monkeypatch.setattr(models, "pretrained", lambda name: loaded.append(name) or pretrained(name))
    with running_lab(tmp_path) as lab:
        page = visit("#photos", lab)
        fill(page)
        expect(page.locator(".consent")).to_contain_text("88 MB")
        expect(page.get_by_role("button", name="Train")).to_be_disabled()
        assert not loaded
        press(page, "Download it")
        expect(page.get_by_role("button", name="Train")).to_be_enabled()
        expect(page.locator(".consent")).to_be_hidden()
        page.close()


def test_photos_outlast_a_restart_even_on_another_port(visit, tmp_path, harmless):
    def recover(place, lab):
        place.get_by_label("Paste the lab’s new address").fill(lab.address)
        place.get_by_role("button", name="Try again").click()

    with running_lab(tmp_path) as first:
        page = visit("#photos", first)
        fill(page)
        expect(page.get_by_role("button", name="Train")).to_be_enabled()
    give(card(page, 0), {"late.jpg": photo(0, 7)})
    expect(card(page, 0)).to_contain_text("has stopped")
    with running_lab(tmp_path, first.port) as second:
        recover(card(page, 0), second)
        expect(page.locator(".strip img")).to_have_count(7)
        third = running_lab(tmp_path)
        moved = third.__enter__()
    try:
        press(page, "Train")
        with page.context.expect_page() as opened:
            recover(page.locator(".teaching"), moved)
        press(opened.value, "Train")
        expect(opened.value.locator(".trained output")).to_have_text("7 of 7 photos right")
    finally:
        third.__exit__(None, None, None)
    harmless += ["Failed to load", "http://127.0.0.1"]


def test_tabs_share_their_photos_and_a_dismissed_removal_is_for_good(visit):
    page = visit("#photos")
    page.evaluate(WATCH_CAMERA)
    card(page, 1).get_by_role("button", name="Camera").click()
    wait_for_tracks(page, "live")
    other = page.context.new_page()
    other.goto(page.url)
    fill(other)
    card(other, 0).get_by_label("Class name").fill("cats")
    expect(card(page, 0).get_by_label("Class name")).to_have_value("cats")
    card(other, 1).get_by_role("button", name="Remove class").click()
    wait_for_tracks(page, "ended")
    expect(page.locator(".strip img")).to_have_count(3)
    press(page, "Remove all photos")
    expect(other.locator(".strip img")).to_have_count(0)
    page.locator(".undo").get_by_label("Dismiss").click()
    press(page, "Remove class")
    press(page, "Undo")
    expect(page.locator(".undo")).to_be_empty()


@pytest.mark.parametrize(
    "fault",
    [
        "indexedDB.open = () => { throw new DOMException('', 'SecurityError'); }",
        "IDBTransaction.prototype.commit = IDBTransaction.prototype.abort",  # as a full disk ends a write
    ],
)
def test_a_browser_that_cannot_store_photos_says_so_and_keeps_them_on_the_page(visit, fault):
    page = visit("#runs")
    page.evaluate(f"() => {{ {fault}; location.hash = '#photos'; }}")
    fill(page)
    expect(page.locator("#photos-view")).to_contain_text("a reload would lose them")


def test_old_answers_are_marked_and_a_run_is_deleted_with_its_photos(visit, tmp_path):
    with running_lab(tmp_path) as lab:
        page = visit("#photos", lab)
        page.evaluate(WATCH_CAMERA)
        fill(page)
        press(page, "Train")
        page.locator(".trying").get_by_role("button", name="Camera").click()
        expect(page.locator(".live .bars div")).to_have_count(2)
        page.get_by_label("Remove this photo").first.click()
        expect(page.locator(".live")).to_have_class(re.compile("stale"))
        press(page, "Get the code")
        expect(page.locator("dialog")).to_contain_text("nothing to copy")
        press(page, "Close")
        page.get_by_text("On disk: 1 run").click()
        page.evaluate("() => { window.confirm = () => true; }")
        press(page, "Delete all")
        expect(page.locator(".trained")).to_be_empty()
        wait_for_tracks(page, "ended")
        assert not [*tmp_path.rglob("*.safetensors"), *tmp_path.rglob("*.jpg")]
        page.close()


def test_cancel_saves_nothing(visit, tmp_path, monkeypatch):
    def until_cancelled(self, backbone, pictures, job):
        while not job.cancelled:
            job.progress = {"done": 1, "photos": 6}
            time.sleep(0.01)

    with running_lab(tmp_path) as lab:
        page = visit("#photos", lab)
        fill(page)
        expect(page.get_by_role("button", name="Train")).to_be_enabled()
        monkeypatch.setattr(Photos, "_compute_features", until_cancelled)
        press(page, "Train")
        press(page, "Cancel")
        expect(page.get_by_role("button", name="Train")).to_be_enabled()
        page.close()
    assert not list(tmp_path.rglob("*.*"))
