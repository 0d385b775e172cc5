"""Every view is driven in Chromium, whose camera is a fake that shows a moving pattern."""

from contextlib import ExitStack

import pytest

from tests.conftest import started_browser

browser = pytest.fixture(started_browser, scope="package", name="browser")


@pytest.fixture
def harmless():
    """Parts of the lines that do not count as trouble, even if they come as the pages close."""
    return []


@pytest.fixture
def trouble(harmless):
    """What the pages logged, and any request to another server. A test takes out what it expects."""
    yield (found := [])
    assert [line for line in found if not any(part in str(line) for part in harmless)] == []


@pytest.fixture
def visit(browser, lab, trouble):
    def open_page(place="", lab=lab, **device):
        context = contexts.enter_context(
            browser.new_context(permissions=["clipboard-read", "clipboard-write", "camera"], **device)
        )
        own = f"http://127.0.0.1:{lab.port}/", "data:", "blob:"
        context.on("console", lambda message: trouble.append(message.text))
        context.on("weberror", lambda error: trouble.append(error.error))
        context.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
        page = context.new_page()
        page.goto(lab.address + place)
        return page

    with ExitStack() as contexts:
        yield open_page
