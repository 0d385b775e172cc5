"""A lab that stops, restarts, is suspended, or is reached through a tunnel."""

import re
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from gophernet.lab import jobs

from ..driving import running_lab, table, wait_until
from .acting import drop, expect, press


@pytest.fixture(autouse=True)
def failed_requests(visit, trouble):
    """Chromium logs each one, and these tests cause them."""
    yield
    trouble[:] = [line for line in trouble if not str(line).startswith("Failed to load resource")]


def paste(page, text):
    page.get_by_label("Paste the lab’s new address").fill(text)
    press(page, "Try again")


def test_a_bad_link_a_lost_token_and_a_stopped_server_get_plain_words(visit, tmp_path):
    with running_lab(tmp_path) as lab:
        page = visit("#tanh?epochs=99&rate=%", lab)
        alert = page.get_by_role("alert")
        expect(alert).to_contain_text("“Epochs” must be at most 50.")
        press(page, "Start over")
        expect(page.locator(".score")).to_be_visible()
        page.evaluate("localStorage.clear()")
        press(page, "Rescale")
        expect(alert).to_contain_text("lacks the lab's token")
    press(page, "Try again")
    expect(alert).to_contain_text("The lab has stopped")
    with running_lab(tmp_path, lab.port) as again:
        opened = page.context.new_page()  # as the command does
        opened.goto(again.address + "#runs")
        press(page, "Try again")
        expect(page.locator(".score")).to_have_count(2)
        expect(alert).to_have_count(0)
        opened.close()


@pytest.mark.parametrize("same_port", [True, False])
def test_a_restarted_lab_gets_the_setting_and_the_table(visit, tmp_path, trouble, same_port):
    with running_lab(tmp_path) as lab:
        page = visit("#tanh?epochs=2", lab)
        page.get_by_role("link", name="Your data").click()
        drop(page, "kinds.csv", table())
        page.get_by_label("Target", exact=True).select_option("kind")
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
        page.evaluate("location.hash = 'tanh?epochs=3'")
        page.reload()
        expect(page.locator(".score")).to_be_visible()
        assert page.url == f"http://127.0.0.1:{again.port}/#tanh?epochs=3"
    trouble[:] = [line for line in trouble if f"127.0.0.1:{again.port}/" not in line]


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


def hurry(page):
    """The page's timers tick ten times as fast from its next load."""
    page.add_init_script("{ const slow = setInterval; window.setInterval = (tick, time) => slow(tick, time / 10); }")
    page.reload()


@pytest.mark.skipif(sys.platform == "win32", reason="suspends a process with a signal")
def test_a_suspended_lab_is_reported_until_it_goes_on(visit, tmp_path):
    command = [sys.executable, "-m", "gophernet", "lab", "--port=0", "--no-browser", f"--out={tmp_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            address, port = re.search(r"http://127.0.0.1:(\d+)\S+", process.stdout.readline()).group(0, 1)
            hurry(page := visit("#backprop", SimpleNamespace(address=address, port=port)))
            expect(page.locator(".equation")).to_contain_text("= 0.45")
            process.send_signal(signal.SIGSTOP)
            page.evaluate("location.hash = 'backprop?sample=1,1,1'")
            expect(page.get_by_role("alert")).to_contain_text("The lab is not answering")
            process.send_signal(signal.SIGCONT)
            expect(page.locator(".equation")).to_contain_text("= 0.3")
            expect(page.get_by_role("alert")).to_have_count(0)
        finally:
            process.kill()


def test_a_long_job_is_not_taken_for_a_suspended_lab(visit, lab):
    page, release = visit("#runs"), threading.Event()
    page.clock.install()
    page.reload()
    expect(page.locator(".trial h2")).to_be_visible()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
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

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), forward) as tunnel:
        tunnel.daemon_threads, port = True, tunnel.server_address[1]
        threading.Thread(target=tunnel.serve_forever, args=[0.02]).start()
        try:
            page = visit("#backprop", SimpleNamespace(address=f"http://127.0.0.1:{port}/?token={lab.token}", port=port))
            expect(page.locator(".equation")).to_contain_text("= 0.45")
        finally:
            tunnel.shutdown()
