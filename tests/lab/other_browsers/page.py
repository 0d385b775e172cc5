"""What a user does on a page. Each step waits until it can be done."""

import re
import time

from selenium.common import (
    ElementClickInterceptedException,
    ElementNotInteractableException,
    StaleElementReferenceException,
    TimeoutException,
)
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

DESKTOP, PHONE = (1400, 1000), (390, 800)
REDRAWING = StaleElementReferenceException, ElementClickInterceptedException, ElementNotInteractableException
SHOWN = "const shown = [...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility());"


class Page:
    def __init__(self, driver, folder, lab):
        self.driver, self.folder, self.lab = driver, folder, lab

    def errors(self):
        """Takes out those that `WATCH_ERRORS` has noted."""
        return self.driver.execute_script("const all = sessionStorage.errors; sessionStorage.clear(); return all")

    def open(self, place):
        self.resize(*DESKTOP)
        self.driver.get(self.lab.address + place)

    def resize(self, width, height):
        if self.driver.name == "firefox":  # its window cannot be as narrow as a phone
            size = {"width": width, "height": height}
            self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=size)
        else:
            self.driver.set_window_size(width, height)
        self.until(lambda: self.driver.execute_script("return innerWidth") == width)

    def until(self, condition):
        try:
            return WebDriverWait(self.driver, 45, 0.1, REDRAWING).until(lambda _: condition())
        except TimeoutException:
            self.driver.save_screenshot(path := self.folder / f"stuck-{time.strftime('%H%M%S')}.png")
            raise AssertionError(f"Gave up waiting: see {path}") from None

    def texts(self, selector):
        return self.driver.execute_script(SHOWN + "return shown.map((each) => each.textContent)", selector)

    def read(self, selector, pattern):
        """Waits for the first such element's text to hold `pattern`, and gives the match."""
        return self.until(lambda: re.search(pattern, "".join(self.texts(selector)[:1])))

    def find(self, selector, words=""):
        """The first that is shown and enabled, and whose label or text ends in `words`."""
        named = "(each.ariaLabel ?? each.textContent).trim().endsWith(arguments[1])"
        script = SHOWN + f"return shown.find((each) => !each.disabled && {named})"
        return self.until(lambda: self.driver.execute_script(script, selector, words))

    def centred(self, element):
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def press(self, words, selector="button, a, label"):
        self.until(lambda: self.centred(self.find(selector, words)).click() or True)

    def type(self, label, text):
        box = self.centred(self.find("input", label))
        box.click()
        ActionChains(self.driver).key_down(Keys.CONTROL).send_keys("a").key_up(Keys.CONTROL).perform()
        box.send_keys(text)

    def choose(self, label, option):
        self.until(lambda: self.find("select", label).find_element(By.XPATH, f"option[.='{option}']").click() or True)

    def give(self, selector, *paths):
        self.find(f"{selector} input[type=file]").send_keys("\n".join(map(str, paths)))

    def drag(self, selector, *points):
        """The points are fractions of the element's width and height."""
        element, mouse = self.centred(self.find(selector)), ActionChains(self.driver, duration=50)
        width, height = element.size["width"], element.size["height"]
        for at, (x, y) in enumerate(points):
            mouse.move_to_element_with_offset(element, (x - 0.5) * width, (y - 0.5) * height)
            if at == 0:
                mouse.click_and_hold()
        mouse.release().perform()

    def check_layout(self, name):
        """No banner shows, and nothing overflows at either width. Leaves a screenshot of each."""
        assert not any(self.texts("[role=alert]"))
        for width, height in PHONE, DESKTOP:
            self.resize(width, height)
            self.resize(width, self.driver.execute_script("return document.documentElement.scrollHeight") + 100)
            self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
            self.driver.save_screenshot(self.folder / f"{name}-{width}.png")
            assert self.driver.execute_script("return document.documentElement.scrollWidth") <= width
