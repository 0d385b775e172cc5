from PIL import Image, ImageDraw

from ..driving import ask
from .acting import drag, drop, expect


def test_fishing_has_a_form_and_digits_a_pad(visit, lab, tmp_path):
    fishing, digits = (
        ask(lab, "data/train", {"data": name, "reading": {}, "recipe": {"preset": "default"}})["id"]
        for name in ("fishing", "digits")
    )
    page = visit(f"#runs?run={fishing}&cells=Strong,Warm,Warm,Rainy")
    answer = page.locator(".verdict output")
    expect(answer).to_have_text("yes")
    for column, value in ("Wind", "Weak"), ("Air", "Cool"):
        page.get_by_label(column, exact=True).select_option(value)
    expect(answer).to_have_text("no")
    page.locator(f"[data-run={digits}]").click()
    drag(page, ".sheet", (0.3, 0.2), (0.7, 0.2), (0.45, 0.8))
    expect(answer).to_have_text("7")
    assert page.get_by_label("What the network sees").evaluate("canvas => [canvas.width, canvas.height]") == [8, 8]
    ImageDraw.Draw(picture := Image.new("L", (200, 200), 255)).ellipse((60, 30, 140, 170), outline=0, width=14)
    picture.save(tmp_path / "zero.jpg")
    drop(page, "zero.jpg", (tmp_path / "zero.jpg").read_bytes())
    expect(answer).to_have_text("0")
    drop(page, "zero.png", b"no picture")
    expect(page.locator(".answer")).to_contain_text("This picture")
