import re

from ..driving import GO, ask
from .acting import copied, copied_script, expect, press


def test_the_lessons_show_what_they_say(visit):
    page = visit()
    for title, verdict in {
        "Sigmoid works": "It learns",
        "Rescale": "No better than guessing",
        "Mend the order": "It learns",
        "Or slow down": "It learns",
        "The cure": "It learns",
    }.items():
        press(page, title)
        expect(page.locator(".cards")).to_have_attribute("aria-busy", "false")
        assert page.locator(".score b").all_inner_texts() == ["No better than guessing", verdict]
    accuracy = copied_script(page)["history"].validation_accuracy[-1]
    assert page.locator(".score output").first.inner_text() == f"{accuracy:.1%}"


def test_a_tanh_setting_made_by_keyboard_can_be_handed_out(visit, lab):
    page = visit()
    page.get_by_label("Order").press("Space")
    for label, key in ("Learning rate", "ArrowLeft"), ("Targets, low", "ArrowLeft"), ("Hidden units", "ArrowRight"):
        page.get_by_label(label, exact=True).press(key)
    changes = {"faults": ["slope", "shortcut"], "rate": 0.08, "targets": [-0.1, 1], "hidden": 64, "epochs": 20}
    score = f"{ask(lab, 'tanh', GO | changes)['accuracy'][-1]:.1%}"
    expect(page.locator(".score output")).to_have_text(score)
    link = copied(page, "Copy link")
    expect(page).to_have_url(link)
    assert link.endswith("/#tanh?faults=slope,shortcut&targets=-0.1,1&rate=0.08&hidden=64")
    other = page.context.new_page()
    other.goto(link)
    expect(other.locator(".score output")).to_have_text(score)
    other.goto(link + "&activator=relu&rate=5")
    expect(other.locator(".score")).to_contain_text("Lower the rate")


def test_a_failed_setting_gets_no_score_or_code_of_another(visit, harmless):
    page = visit("#tanh?epochs=2")
    expect(page.locator(".score")).to_be_visible()
    page.evaluate("location.hash = 'tanh?epochs=2&hidden=99999'")
    expect(page.get_by_role("alert")).to_be_visible()
    for result in ".cards", ".curves", ".readout":
        expect(page.locator(f"#tanh-view {result}")).to_have_class(re.compile("stale"))
    press(page, "Get the code")
    expect(page.get_by_role("dialog")).to_contain_text("nothing to copy")
    press(page, "Close")
    page.evaluate("location.hash = 'tanh?epochs=1'")
    expect(page.locator(".facts")).to_contain_text("1 epoch")
    expect(page.locator(".stale")).to_have_count(0)
    assert len(copied_script(page)["history"].loss) == 1
    harmless.append("Failed to load resource")  # Chromium's own note
