"""Firefox and WebKitGTK, through Selenium. Playwright drives only its own builds of them."""

import os
import shutil

import pytest

from gophernet.lab import server

# No host name is looked up, and nothing is fetched or reported in the background.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "browser.download.folderList": 2,  # the folder that `browser.download.dir` names
    "browser.download.alwaysOpenPanel": False,
}
# WebKit's driver has no log of errors and cannot add a script to a page, so the lab serves this one before its own.
WATCH_ERRORS = """
for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
  addEventListener(kind, ({ message, reason, blockedURI, target }) => {
    const cause = message ?? reason ?? blockedURI ?? target.src ?? target.href;
    sessionStorage.errors = `${sessionStorage.errors ?? ""}${kind}: ${cause}. `;
  }, { capture: true });
}
"""


def installed(program):
    """Given no path, Selenium would download a driver."""
    return shutil.which(program) or pytest.fail(f"needs {program} on PATH: run .ci/browsers")


def firefox(folder, log):
    from selenium.webdriver import Firefox, FirefoxOptions, FirefoxService

    options = FirefoxOptions()
    options.binary_location, options.enable_bidi = installed("firefox-esr"), True
    options.add_argument("-headless")
    for name, value in (FIREFOX_PREFERENCES | {"browser.download.dir": str(folder)}).items():
        options.set_preference(name, value)
    environment = os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}  # or `services.settings.server` is ignored
    return Firefox(options, FirefoxService(installed("geckodriver"), log_output=log, env=environment))


def webkit(folder, log):
    from selenium.webdriver import WebKitGTK, WebKitGTKOptions, WebKitGTKService

    options = WebKitGTKOptions()
    for argument in "--automation", "--enable-mock-capture-devices=true":
        options.add_argument(argument)
    # Smaller buttons in the toolbar let the window be as narrow as a phone.
    (folder / "gtk-3.0").mkdir()
    (folder / "gtk-3.0/gtk.css").write_text("button { padding: 0; }")
    environment = os.environ | {"XDG_CONFIG_HOME": str(folder)}
    return WebKitGTK(options, WebKitGTKService(installed("WebKitWebDriver"), log_output=log, env=environment))


@pytest.fixture(scope="session", autouse=True)
def watched_pages(tmp_path_factory):
    pages = shutil.copytree(server._PAGES, tmp_path_factory.mktemp("watched") / "pages")
    (pages / "watch.js").write_text(WATCH_ERRORS)
    index = (pages / "index.html").read_text("utf-8")
    (pages / "index.html").write_text(index.replace("<title>", '<script src="watch.js"></script><title>'), "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "_PAGES", pages)
        yield


@pytest.fixture(scope="module", params=[firefox, webkit])
def started(request, tmp_path_factory):
    """A browser, and the folder for its log, downloads and screenshots."""
    folder = tmp_path_factory.mktemp(request.param.__name__, numbered=False)
    with request.param(folder, str(folder / "log.txt")) as driver:
        yield driver, folder


@pytest.fixture
def page(started, lab):
    from .page import Page

    yield (opened := Page(*started, lab))
    errors = opened.errors()
    opened.driver.get("about:blank")
    assert errors is None
