"""A lab that stops, restarts, is suspended, or is reached through a tunnel."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from gophernet.lab import jobs

from ..driving import running_lab, table, wait_until
from .acting import drop, expect, press


@pytest.fixture(autouse=True)
def failed_requests(harmless):
    """Chromium logs each one, and these tests cause them."""
    harmless.append("Failed to load resource")


def paste(page, text):
    page.get_by_label("Paste the lab’s new address").fill(text)
    press(page, "Try again")


@contextmanager
def serving(server):
    with server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def other_program(heard, port=0):
    """A server that answers with an empty page, and adds each request to `heard`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            heard.append(f"{self.path} {self.headers}")

    return serving(ThreadingHTTPServer(("127.0.0.1", port), Handler))


def test_a_bad_link_a_lost_token_and_a_stopped_server_get_plain_words(visit, tmp_path):
    with running_lab(tmp_path) as lab:
        page = visit("#backprop?rate=999&step=%", lab)
        alert = page.get_by_role("alert")
        expect(alert).to_contain_text("“Rate” must be at most 100.")
        alert.get_by_text("Start over").click()
        expect(page.locator(".equation")).to_contain_text("= 0.45")
        page.evaluate("localStorage.clear()")
        page.get_by_label("x₂", exact=True).fill("1")
        expect(alert).to_contain_text("lacks the lab's token")
    press(page, "Try again")
    expect(alert).to_contain_text("The lab has stopped")
    with running_lab(tmp_path, lab.port) as again:
        opened = page.context.new_page()  # as the command does
        opened.goto(again.address + "#runs")
        press(page, "Try again")
        expect(page.locator(".equation")).to_contain_text("= 0.3")
        expect(alert).to_have_count(0)
        opened.close()


@pytest.mark.parametrize("same_port", [True, False])
def test_a_restarted_lab_gets_the_setting_and_the_table(visit, tmp_path, harmless, same_port):
    with running_lab(tmp_path) as lab:
        page = visit("#backprop?rate=2", lab)
        page.get_by_role("link", name="Your data").click()
        drop(page, "kinds.csv", table())
        page.get_by_label("Target", exact=True).select_option("kind")
        expect(page.locator("#data-view .stale")).to_have_count(0)  # or the lab would stop while it reads
        expect(page.get_by_label("Use colour")).to_be_checked()
    page.get_by_label("Use colour").uncheck()
    expect(page.get_by_role("alert")).to_contain_text("The lab has stopped")
    paste(page, lab.address)
    expect(page.locator(".notice :invalid").first).to_be_visible()
    with running_lab(tmp_path, lab.port if same_port else 0) as again:
        if same_port:
            paste(page, f"The lab is at {again.address}\n")
        else:
            with page.expect_popup() as opened:
                paste(page, again.address)
            page = opened.value
        expect(page.locator(".check")).to_contain_text("colour (as asked)")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.get_by_role("link", name="Backpropagation")).to_have_attribute("href", "#backprop?rate=2")
        page.evaluate("location.hash = 'backprop?rate=3'")
        page.reload()
        expect(page.locator(".equation")).to_contain_text("= 0.45")
        assert page.url == f"http://127.0.0.1:{again.port}/#backprop?rate=3"
    harmless.append(f"127.0.0.1:{again.port}/")


def test_the_new_token_goes_only_to_the_new_lab(visit, tmp_path, harmless):
    with running_lab(tmp_path) as lab:
        page = visit("#backprop", lab)
        expect(page.locator(".equation")).to_contain_text("= 0.45")
    page.get_by_label("x₂", exact=True).fill("1")
    for host in "lab.invalid", "127.0.0.1.invalid", "127.0.0.1:1@lab.invalid":
        paste(page, f"http://{host}/?token=abc")
        expect(page.locator(".notice input:invalid")).to_be_visible()
    with other_program(heard := [], lab.port), running_lab(tmp_path) as again:
        with page.expect_popup() as opened:
            paste(page, again.address)
        expect(opened.value.locator(".equation")).to_contain_text("= 0.3")
    assert again.token not in str(heard)
    harmless.append(f"127.0.0.1:{again.port}/")


def test_a_page_on_another_port_cannot_hand_over_settings_or_files(visit, lab, harmless):
    page = visit("#runs")
    hand_over = """([address, token]) => {
        const tab = open(address);
        const offer = (settings, token) =>
            tab.postMessage({ address: "#runs", settings, token, uploaded: [], album: [] }, "*");
        onmessage = () => {
            offer({ tanh: { rate: 0.5 } }, "wrong");
            offer({ backprop: { rate: 3 } }, token);
        };
    }"""
    with other_program([]) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        with page.expect_popup() as opened:
            page.evaluate(hand_over, [f"http://127.0.0.1:{lab.port}/#runs", lab.token])
        expect(opened.value.locator("nav a[href='#backprop?rate=3']")).to_be_attached()
        expect(opened.value.locator("nav a").first).to_have_attribute("href", "#tanh")
    harmless.append(f"127.0.0.1:{port}/")


def test_training_that_met_a_stopped_lab_is_tried_again(visit, tmp_path):
    with running_lab(tmp_path) as lab:
        page = visit("#data?data=fishing&preset=default", lab)
        expect(page.get_by_label("Use Wind")).to_be_visible()
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("The lab has stopped")
    with running_lab(tmp_path, lab.port) as again:
        paste(page, again.address)
        expect(page.locator(".outcome")).to_contain_text("is saved as the run")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_the_new_address_in_the_address_bar_keeps_the_setting(visit, tmp_path):
    with running_lab(tmp_path) as lab:
        page = visit("#backprop?rate=3", lab)
        expect(page.locator(".equation")).to_contain_text("z₁")
    with running_lab(tmp_path, lab.port) as again:
        page.goto(again.address)
        expect(page.locator(".equation")).to_contain_text("z₁")
        assert page.url.endswith("/#backprop?rate=3")


@pytest.fixture
def paused(visit, lab):
    """A page with nothing pending, whose clock moves only when it is told to."""
    page = visit(lab=SimpleNamespace(address="about:blank", port=lab.port))
    page.clock.install()
    page.goto(lab.address + "#runs")
    expect(page.locator(".trial h2")).to_be_visible()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    return page


def test_a_suspended_lab_is_reported_until_it_goes_on(paused, lab, monkeypatch):
    page, suspended, release = paused, threading.Event(), threading.Event()

    async def block_the_event_loop(_):
        suspended.set()
        release.wait(60)

    monkeypatch.setattr(lab, "on_tick", block_the_event_loop)
    try:
        assert suspended.wait(20)
        with page.expect_request("**/api/backprop"):
            page.evaluate("location.hash = 'backprop'")
        page.clock.run_for(5000)
        assert page.get_by_role("alert").count() == 0
        page.clock.run_for(1000)
        expect(page.get_by_role("alert")).to_contain_text("The lab is not answering")
    finally:
        release.set()
    expect(page.locator(".equation")).to_contain_text("= 0.45")
    page.clock.run_for(1000)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_long_job_is_not_taken_for_a_suspended_lab(paused, lab):
    page, release = paused, threading.Event()
    try:
        for _ in range(jobs.THREADS):
            lab.workers.pool.submit(release.wait, 60)
        page.evaluate("location.hash = 'backprop'")
        wait_until(lambda: page.title() and lab.workers.jobs)
        for _ in range(4):  # twelve seconds, by the page's clock
            with page.expect_response("**/ping"):
                page.clock.run_for(3000)
            page.evaluate("fetch('/icon.svg').then((response) => response.text())")  # by then the ping is handled
            assert page.get_by_role("alert").count() == 0
    finally:
        release.set()
    expect(page.locator(".equation")).to_contain_text("= 0.45")


def test_it_works_through_a_tunnel_to_another_port(visit, lab):
    def relay(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def forward(near, *_):
        with socket.create_connection(("127.0.0.1", lab.port)) as far:
            threading.Thread(target=relay, args=(near, far), daemon=True).start()
            relay(far, near)

    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), forward)) as port:
        page = visit("#backprop", SimpleNamespace(address=f"http://127.0.0.1:{port}/?token={lab.token}", port=port))
        expect(page.locator(".equation")).to_contain_text("= 0.45")
