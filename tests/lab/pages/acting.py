"""What a user does on a page."""

import re

import pytest

from ..driving import run_script

pytest.importorskip("llvmlite")
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


def press(page, name):
    page.get_by_role("button", name=re.compile(rf"(^|\W|\d){re.escape(name)}$")).click()


def copied(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()
    expect(page.get_by_text("Copied")).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


def copied_script(page):
    press(page, "Get the code")
    script = copied(page, "Copy")
    page.keyboard.press("Escape")
    return run_script(script)


def drop(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("main > :not([hidden]) input[type=file]").set_input_files(file)


def drag(page, selector, *points):
    """The points are fractions of the element's width and height."""
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    for at, (x, y) in enumerate(points):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=4)
        if at == 0:
            page.mouse.down()
    page.mouse.up()
