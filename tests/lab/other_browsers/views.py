"""Each view does its job in Firefox and in WebKit. Run by `.ci/browsers`; the file's name keeps it out of the suite."""

import csv
import math
import re

import pytest
from selenium.webdriver import ActionChains, Keys

from ..driving import GO, MARKUP, ask, table
from ..photo_sets import photo, tiny_model  # noqa: F401


def saved(path, content):
    path.write_bytes(content)
    return path


def test_uncaught_errors_are_noticed(page):
    page.open("#backprop")
    page.press("Get the code")
    page.driver.execute_script("HTMLDialogElement.prototype.close = null", page.find("dialog"))
    page.press("Close")
    assert page.until(page.errors).startswith("error")
    page.driver.execute_script("arguments[0].remove(); HTMLDialogElement.prototype.showModal = 0", page.find("dialog"))
    page.press("Get the code")
    assert page.until(page.errors).startswith("unhandledrejection")


def test_a_lesson_draws_its_curves(page, lab):
    page.open("#tanh")
    page.read(".score output", f"{ask(lab, 'tanh', GO | {'epochs': 20})['accuracy'][-1]:.1%}")
    page.press("The cure")
    page.until(lambda: page.texts(".score b") == ["No better than guessing", "It learns"])
    ending = " and ".join(f"{float(score[:-1]):.0f}%" for score in page.texts(".score output"))
    points = "return [...arguments[0].querySelectorAll('polyline')].map((line) => Array.from(line.points, (p) => p.y))"
    broken, cured = page.driver.execute_script(points, page.find(".chart svg", f"ends at {ending}"))
    assert len(broken) == len(cured) == 20 and cured[-1] < broken[-1] - 50  # pixels from the top
    page.check_layout("tanh")


def test_the_playground_trains_and_takes_a_drawn_point(page):
    page.open("#playground?set=moons&rows=100&layers=4,3&rate=0.03&speed=50")
    first = float(page.read(".losses output", r"[\d.]+")[0])
    page.press("Step")
    page.read("[aria-label=Epoch]", "^1$")
    page.press("Run")
    page.read("[aria-label=Epoch]", r"\d{3}")
    page.press("Pause")
    assert float(page.texts(".losses output")[0]) < first / 2
    page.check_layout("playground")
    page.press("Yours")
    page.read(".message", "place points")
    page.drag(".square", (0.25, 0.25))
    own = page.until(lambda: page.driver.current_url.partition("own=")[2].partition("&")[0])
    assert [float(part) for part in own.split(",")] == pytest.approx([-0.8, 0.8, 0], abs=0.02)
    opacity = "const [c] = arguments; return c.getContext('2d').getImageData(c.width / 4, c.height / 4, 1, 1).data[3]"
    page.until(lambda: page.driver.execute_script(opacity, page.find(".square [role=img]")))


def test_backpropagation_takes_a_step_from_a_typed_weight(page):
    page.open("#backprop")
    page.type("w₁", "−0,7" + Keys.TAB)
    page.read(".equation", r"= −0.7 · 1 \+ .*= −0.75$")
    page.press("Next →")
    page.read(".equation", f"= {1 / (1 + math.exp(0.75)):.4g}$")
    before, after = page.read(".update p b", "(.+) to (.+)").groups()
    page.press("Take the step")
    page.read(".update p b", f"^{after} to")
    assert float(after) < float(before)
    page.check_layout("backprop")


def test_a_table_is_trained_and_its_run_answers_a_form_and_a_file(page, tmp_path):
    page.open("#data")
    page.give("main", saved(tmp_path / "kinds.csv", table()))
    page.choose("Target", "kind")
    page.until(lambda: page.texts("td.target")[:2] == MARKUP)
    page.press("Train")
    page.read(".outcome output", "Accuracy 100")
    page.check_layout("data")

    page.press("Try it")
    for size, kind in zip(["10", "30"], MARKUP, strict=True):
        page.type("size", size)
        page.read(".verdict output", re.escape(kind))
    page.give(".files", saved(tmp_path / "new.csv", table(rows=6)))
    page.read(".answered", "6 answers for new.csv")
    page.check_layout("runs-table")
    if page.driver.name != "firefox":
        return  # WebKitGTK asks where to save a download, in a window that its driver cannot reach
    page.press("Download all as CSV")
    download = page.folder / "new-answers.csv"
    text = page.until(lambda: download.exists() and download.read_text("utf-8-sig"))
    assert [row["prediction"] for row in csv.DictReader(text.splitlines())] == 3 * MARKUP


def test_a_saved_run_reads_a_drawn_digit(page, lab):
    run = ask(lab, "data/train", {"data": "digits", "reading": {}, "recipe": {"preset": "default"}})
    page.open(f"#runs?run={run['id']}")
    page.drag(".sheet", (0.3, 0.2), (0.7, 0.2), (0.45, 0.8))
    page.read(".verdict output", "^7$")
    page.check_layout("runs-digit")
    page.press("Get the code")
    page.read("dialog pre", "digits-")
    page.press("Copy")
    page.read("dialog", "Copied")
    page.press("Close")
    page.driver.get(page.find("a", "Open the report").get_attribute("href"))
    page.read("h1", "digits")
    page.check_layout("report")
    page.driver.back()


def test_photos_are_trained_and_tried(page, tmp_path):
    page.open("#photos")
    for at in range(2):  # red and blue, for Firefox's fake camera shows green
        paths = [saved(tmp_path / f"{at}-{seed}.jpg", photo(2 * at, seed)) for seed in range(3)]
        page.give(f".photo-class:nth-child({at + 1})", *paths)
        page.read(f".photo-class:nth-child({at + 1})", "3 photos(?!,)")
    page.driver.refresh()  # the browser's database keeps them
    page.press("Train")
    page.read(".trained output", "6 of 6 photos right")
    for at in range(2):
        page.give(".trying", saved(tmp_path / f"new-{at}.jpg", photo(2 * at, 9)))
        page.read(".live .chosen span", f"Class {at + 1}")
    page.check_layout("photos")

    page.press("Add a class")
    page.press("Camera", ".photo-class:nth-child(3) button")
    ActionChains(page.driver).click_and_hold(page.centred(page.find("button", "Hold to record"))).perform()
    page.until(lambda: len(page.texts(".strip img")) >= 9)
    ActionChains(page.driver).release().perform()
    page.press("Train")
    page.find(".trying video")
    page.read(".live .chosen span", "Class 3")
    page.check_layout("camera")
