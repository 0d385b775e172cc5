"""How quickly the lab answers, as seen from its page in Chromium: `python -m tests.benchmarks.lab [FOLDER]`.

FOLDER has a subfolder of JPEG photos for each of three classes or more. With it, "Your photos" is timed too, on the
default pretrained model, which must be cached.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.browsers import chromium

from .workbench import report

# Milliseconds from moving a slider until the frame after the page has redrawn its cards.
MOVE = """([label, position]) => new Promise((done) => {
  const slider = document.querySelector(`#tanh-view [aria-label="${label}"]`);
  const started = performance.now();
  new MutationObserver(() => requestAnimationFrame(() => setTimeout(() => done(performance.now() - started))))
    .observe(document.querySelector(".cards"), { childList: true });
  slider.value = position;
  slider.dispatchEvent(new Event("input"));
})"""
# Milliseconds from pressing Run until the first trained frame; then the painted frames a second, and the longest wait
# for the page's own thread throughout.
RUN = """async (seconds) => {
  const counter = document.querySelector(".epoch output");
  const started = performance.now();
  let [shown, first, frames, last, longest] = [counter.textContent, null, 0, started, 0];
  document.querySelector(".transport .primary").click();
  while (!first || last - first < 1000 * seconds) {
    await new Promise(requestAnimationFrame);
    [longest, last] = [Math.max(longest, performance.now() - last), performance.now()];
    if (counter.textContent === shown) continue;
    [shown, frames, first] = [counter.textContent, first ? frames + 1 : 0, first ?? last];
  }
  document.querySelector(".transport .primary").click();
  return [first - started, frames / seconds, longest];
}"""
# The answers a second that are drawn for the camera, and the longest wait for one in milliseconds.
LIVE = """async (seconds) => {
  const times = [performance.now()];
  new MutationObserver(() => times.push(performance.now()))
    .observe(document.querySelector(".live"), { childList: true });
  await new Promise((done) => setTimeout(done, 1000 * seconds));
  const waits = [...times.slice(1), performance.now()].map((time, at) => time - times[at]);
  return [(times.length - 1) / seconds, Math.max(...waits)];
}"""
NETWORKS = {
    "the opening network, 8-8-6 on 400 points": "",
    "4-2 with SGD on moons": "set=moons&layers=4,2&optimizer=sgd",
    "12-12-12 ReLU with dropout on a regression": "set=waves&loss=huber&layers=12,12,12&activator=relu&dropout=0.1",
    "the largest, 6 layers of 12 on 1,000 points": "layers=12,12,12,12,12,12&rows=1000&classes=6",
}


@contextmanager
def lab_page():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "gophernet", "lab", "--port=0", "--no-browser", f"--out={folder}"]
        uncached = os.environ | {"MINIGRAD_CACHE": "off"}  # so that a new shape really is new
        server = subprocess.Popen(command, env=uncached, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        try:
            with chromium() as browser:
                page = browser.new_page(viewport={"width": 1366, "height": 768}, permissions=["camera"])
                page.goto(server.stdout.readline().split()[-1])
                page.locator(".score").wait_for()
                yield page
        finally:
            server.terminate()
            server.wait()


def tanh(page):
    def timed(what, label, positions, most):
        times = [page.evaluate(MOVE, [label, position]) for position in positions]
        figure = f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"
        report(f"tanh, {what}", figure, f"{most} ms", max(times) < most)

    timed("moving the rate", "Learning rate", range(2, 14), 200)
    timed("moving the targets", "Targets, low", [-0.2, -0.4, -0.6, -0.8, -1], 200)
    timed("moving the inputs", "Inputs, low", [-0.2, -0.4, -0.6, -0.8, -1], 200)
    timed("a new hidden size", "Hidden units", [4, 7, 9, 13, 15], 1000)
    timed("moving the rate, with 128 hidden units", "Learning rate", range(2, 8), 200)


def playground(page):
    for name, query in NETWORKS.items():
        page.evaluate("query => location.hash = `#playground?${query}`", query)
        page.wait_for_timeout(400)
        first, rate, longest = page.evaluate(RUN, 2)
        figure = f"{first:.0f} ms, with the page held for at most {longest:.0f} ms"
        report(f"playground, {name}, first frame", figure, "1000 ms", first < 1000)
        report(f"playground, {name}", f"{rate:.0f} frames a second", "20", rate >= 20)


def photos(page, folder):
    started = time.perf_counter()
    page.evaluate("location.hash = '#photos'")
    page.get_by_text("Add photos to").wait_for()
    if page.locator(".consent").is_visible():
        sys.exit("The pretrained model is not cached. Download it in the lab first.")
    print(f"      photos, loading and compiling the model: {time.perf_counter() - started:.1f} s")
    page.get_by_role("button", name="Add a class").click()
    dropped = time.perf_counter()
    for at, source in enumerate(sorted(folder.glob("*/"))[:3]):
        page.locator(".photo-class input[type=file]").nth(at).set_input_files(sorted(source.glob("*.jpg"))[:10])
    page.locator(".strip img").nth(29).wait_for()
    pressed = time.perf_counter()
    page.get_by_role("button", name="Train").click()
    page.wait_for_function("() => document.querySelector('.trained output')")
    seconds, score = time.perf_counter() - pressed, page.locator(".trained output").text_content()
    figure = f"{seconds:.1f} s, after {pressed - dropped:.1f} s to drop them in; {score}"
    report("photos, the first training on thirty in three classes", figure, "3 s", seconds <= 3)
    page.locator(".trying").get_by_role("button", name="Camera").click()
    rate, longest = page.evaluate(LIVE, 4)
    figure = f"{rate:.1f} frames a second, with a longest wait of {longest:.0f} ms"
    report("photos, the live answer from the press of Camera", figure, "5", rate >= 5)


if __name__ == "__main__":
    with lab_page() as page:
        tanh(page)
        playground(page)
        if sys.argv[1:]:
            photos(page, Path(sys.argv[1]))
