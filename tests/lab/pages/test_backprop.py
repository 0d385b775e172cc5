import re

from ..driving import running_lab
from .acting import PHONE, copied_script, expect, press

STALE = re.compile("stale")


def box(page, name):
    return page.get_by_label(name, exact=True)


def test_backpropagation_goes_forward_back_and_downhill(visit):
    page = visit("#backprop")
    equation = page.locator(".equation")
    expect(equation).to_have_text("z₁= w₁ · x₁ + w₂ · x₂ + b₁= 0.5 · 1 + (−0.3) · 0.5 + 0.1= 0.45")
    box(page, "x₂").fill("2")
    expect(equation).to_contain_text("(−0.3) · 2 + 0.1= 0")
    for step in range(2, 9):
        press(page, "Next →")
        expect(page.locator(".phase")).to_contain_text(f" {step} of")
    expect(equation).to_contain_text("δ₃= (o − t) · o · (1 − o)")
    page.locator(".backward button").last.click()
    press(page, "Next →")
    expect(equation).to_have_text(re.compile(r"new b₃= b₃ − rate · ∂E/∂b₃= −0.4 − 1 · \(−0.14\d+\)= −0.25\d+"))
    before, after = page.locator(".update p b").inner_text().split(" to ")
    promised = [line.locator("b").all_inner_texts() for line in page.locator(".update li").all()]
    page.locator(".now .primary").click()
    expect(page.locator(".node", has_text="loss").locator(".value")).to_have_text(after)
    assert len(promised) == 9
    for name, value in promised:
        expect(box(page, name.removeprefix("new "))).to_have_value(value.removeprefix("= "))
    assert float(after) < float(before) and f"{copied_script(page)['before'].item():.4g}" == after


def test_a_box_reads_a_number_as_it_was_meant_or_keeps_the_old_one(visit):
    page = visit("#backprop")
    weight, numbers = box(page, "w₁"), page.locator(".equation .numbers")
    for typed, meant, complaint in [
        ("0,7", "0.7", ""),
        ("−0.33", "−0.33", ""),
        ("1,000", "−0.33", "w₁ stays at −0.33. “1,000” can be read two ways. Write 1000 or 1.000."),
        ("2x", "−0.33", "w₁ stays at −0.33. Write a number, such as 1250 or −0.5."),
        ("5000", "−0.33", "w₁ stays at −0.33. Write a number from −1000 to 1000."),
        ("3.059e−7", "3.059e−7", ""),
    ]:
        weight.clear()
        weight.press_sequentially(typed)
        weight.blur()
        expect(weight).to_have_value(meant)
        expect(numbers).to_contain_text(f"= {meant} · 1 +")
        expect(page.locator(".complaint")).to_have_text(complaint)


def test_a_link_that_was_cut_short_is_explained(visit, trouble):
    page = visit("#backprop?weights=0.5,2")
    expect(page.get_by_role("alert")).to_contain_text("“Weights” must have at least 9 values.")
    page.get_by_role("alert").get_by_text("Start over").click()
    expect(box(page, "b₃")).to_have_value("−0.4")
    assert "400" in trouble.pop()


def test_a_saturated_unit_is_not_shown_as_one(visit):
    page = visit("#backprop?weights=0,0,0,0,0,0,0,0,15&sample=1,1,0&step=8")
    expect(page.locator(".equation")).to_contain_text("(1 − 0.9999996941)= 3.059e−7")
    expect(page.locator(".node", has_text="output").locator(".value")).to_have_text("≈ 1")


def test_no_step_is_taken_and_no_edit_is_lost_while_the_server_is_stopped(visit, tmp_path, harmless):
    with running_lab(tmp_path) as lab:
        page = visit("#backprop", lab)
        expect(page.locator(".update li")).to_have_count(9)
    box(page, "w₁").fill("2")
    expect(page.get_by_role("alert")).to_contain_text("stopped")
    for _ in range(3):
        page.locator(".update .primary").click()
    press(page, "Get the code")
    expect(page.get_by_role("dialog")).to_contain_text("nothing to copy")
    press(page, "Close")
    expect(box(page, "w₁")).to_have_value("2")
    for result in ".nodes", ".forward ol", ".outcome":
        expect(page.locator(result)).to_have_class(STALE)
    expect(page.locator(".update polyline")).to_have_count(0)

    with running_lab(tmp_path, lab.port) as again:
        page.get_by_placeholder("new address").fill(again.address)
        press(page, "Try again")
        expect(page.locator(".stale")).to_have_count(0)
        expect(page.locator(".forward li").first).to_contain_text("= 2 · 1 +")
        page.locator(".update .primary").dblclick()
        expect(page.locator(".update polyline")).to_have_attribute("points", re.compile(r"^\S+ \S+ \S+$"))
    harmless.append("Failed to load resource")  # Chromium's own note


def test_on_a_phone_next_stays_put_and_the_focused_box_is_in_sight(visit):
    page = visit("#backprop", **PHONE)
    expect(page.locator(".phase")).to_contain_text("1 of")
    place = page.locator(".now .primary").bounding_box()
    for step in range(2, 21):
        page.touchscreen.tap(place["x"] + 20, place["y"] + 20)
        expect(page.locator(".phase")).to_contain_text(f" {step} of")
        assert page.locator(".now .primary").bounding_box() == place
    in_sight = """() => {
        const { top, bottom } = document.activeElement.getBoundingClientRect();
        return top >= 0 && bottom <= document.querySelector(".now").getBoundingClientRect().top;
    }"""
    for name in "w₅", "b₃", "t":
        page.evaluate("scrollTo(0, 0)")
        box(page, name).focus()
        assert page.evaluate(in_sight), name
