import re

from ..driving import MARKUP, table, wait_until
from .acting import copied, copied_script, drag, drop, expect, press


def test_the_playground_runs_pauses_steps_and_resets(visit, capsys):
    page = visit("#playground?layers=3&set=moons&rows=100")
    epoch, losses = page.get_by_label("Epoch", exact=True), page.locator(".losses output")
    press(page, "Add a unit in layer 1")
    press(page, "Input x·y")
    expect(page.locator(".layer:nth-child(2) .unit")).to_have_count(4)
    press(page, "Step")
    expect(epoch).to_have_text("1")
    page.get_by_label("Rate", exact=True).press("ArrowRight")  # it goes on from there
    press(page, "Run")
    expect(epoch).to_have_text(re.compile(r"\d\d"))
    script = copied_script(page)  # which pauses
    assert (script["inputs"].shape, script["rate"]) == ((100, 3), 0.02)
    expect(losses).to_have_text(re.findall(r"loss (\S+)", capsys.readouterr().out))
    shown = losses.all_inner_texts()
    press(page, "Layer 1, unit 2")
    expect(page.locator(".detail")).to_contain_text(f"{script['model'][0].weight[1, 2].item():.2f}".replace("-", "−"))
    page.goto(copied(page, "Copy link"))
    page.reload()
    expect(losses).to_have_text(shown)
    press(page, "Formulas")
    expect(page.locator("dialog pre")).to_contain_text("∂L/∂W₂")
    press(page, "Close")
    press(page, "Reset")
    expect(epoch).to_have_text("0")
    page.get_by_label("Waves").check()
    expect(page.locator(".plane h2")).to_have_text("Predicted value")


def test_points_come_from_the_mouse_the_keyboard_and_a_table(visit):
    page = visit("#playground?layers=3&set=own")
    expect(page.locator(".message")).to_contain_text("place points")
    drag(page, ".square", (0.25, 0.25))
    page.get_by_role("radio", name="Class 3").check()
    for key in "ArrowRight", "Enter":
        page.locator(".square [tabindex]").press(key)
    expect(page).to_have_url(re.compile(r"own=-0\.(8|79|81),0\.(8|79|81),0,0\.1,0,2&"))
    page.get_by_role("radio", name="Erase").check()
    drag(page, ".square", (0.25, 0.25))
    expect(page).to_have_url(re.compile(r"own=0\.1,0,2&"))
    drop(page, "kinds.csv", table())
    expect(page.locator(".axis b")).to_have_text(["size", MARKUP[0]])
    expect(page.locator(".legend")).to_contain_text(MARKUP[1])
    page.get_by_label("Target", exact=True).select_option("size")
    expect(page.locator(".plane h2")).to_have_text("Predicted value")


def test_a_newer_change_cancels_an_older_one(visit, lab):
    page = visit("#playground?batch_size=1&rows=1000&epoch=100000")
    wait_until(lambda: page.title() and any(not job.cancelled for job in lab.workers.jobs))
    page.get_by_label("Moons").check()
    expect(page.locator(".losses output")).to_have_count(2)
    wait_until(lambda: not lab.workers.jobs)
