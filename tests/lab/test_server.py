"""What the server refuses, and that its users do not disturb each other."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from gophernet.cli import main
from gophernet.data.read.formats import read_tables
from gophernet.data.read.table import Hints
from gophernet.experiments.runs import list_runs
from gophernet.lab import jobs, server, uploads
from gophernet.wording import option

from .driving import ENDLESS, GO, MOONS, PLAY, ask, frame, outcome, running_lab, send, table, upload, wait_until


def test_it_listens_on_loopback_only(lab):
    assert lab.socket.getsockname()[0] == "127.0.0.1"


@pytest.fixture
def routes(lab):
    """Every route but those that hand out the pages, with a body that it would accept or None."""
    found = {
        route.path: "null" if "POST" in route.methods else None
        for route in lab.config.app.app.routes
        if not route.endpoint.__qualname__.startswith("_pages.")
    }
    assert len(found) > 10
    return found


@pytest.mark.parametrize("token", [None, "", "wrong", "é"])
def test_every_action_needs_the_token(lab, routes, token):
    for path, body in routes.items():
        assert send(lab, path, body, X_Token=token).status == 403, path


def test_every_route_limits_what_it_is_sent(lab, routes):
    for path in filter(routes.get, routes):
        assert send(lab, path, b"", Content_Length=str(uploads.TABLES.file_bytes + 1)).status == 413, path


def test_no_page_gives_the_token_away(lab):
    response = send(lab, "/", X_Token=None)
    assert response.status == 200 and lab.token not in f"{response.headers}{response.read()}"
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "example.com:PORT"},
        {"Host": "127.0.0.1.example.com:PORT"},
        {"Host": "localhost.example.com"},
        {"Host": "localhost:PORT@example.com"},
        {"Host": "example.com:PORT", "Origin": "http://example.com:PORT"},
        {"Host": "localhost:1", "Origin": "http://localhost:2"},
        {"Origin": "http://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(lab, routes, header):
    header = {name: value.replace("PORT", str(lab.port)) for name, value in header.items()}
    for path, body in (routes | {"/": None}).items():
        assert send(lab, path, body, **header).status == 403, path


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost", "[::1]"])
def test_its_own_host_and_origin_are_let_in(lab, name):
    assert send(lab, "/api/runs", "null", Host=f"{name}:{lab.port}", Origin=f"http://{name}:{lab.port}").status == 200


def test_an_oversized_upload_is_refused(lab, monkeypatch):
    for name, megabytes in ("big.csv", 100), ("big.JPG", 30):
        response = send(lab, f"/api/upload?name={name}", b"", Content_Length=str((megabytes << 20) + 1))
        assert response.status == 413 and b"%d MB" % megabytes in response.read()
    monkeypatch.setattr(server, "room_for", lambda _: uploads.Room(1, 100))
    assert send(lab, "/api/upload?name=big.csv", iter([b"1" * 101])).status == 413  # its length is not declared
    assert not list(Path(lab.scratch.name).rglob("big.csv"))


@pytest.mark.parametrize(
    ("action", "body", "name"),
    [
        ("tanh", GO | {"hidden": 100_000}, "hidden"),
        ("tanh", GO | {"epochs": 10**6}, "epochs"),
        ("tanh", GO | {"activator": "__import__('os')"}, "activator"),
        ("playground", {"tab": "", "epoch": 1, "setting": PLAY | {"layers": [13]}}, "layers"),
        ("playground", {"tab": "", "epoch": 1, "setting": PLAY | {"layers": [2] * 7}}, "layers"),
        ("playground", {"tab": "", "epoch": 1, "setting": PLAY | {"points": MOONS | {"rows": 10**7}}}, "rows"),
        ("playground", {"tab": "", "epoch": 1, "setting": PLAY | {"points": MOONS | {"own": [[0, 0, 9]]}}}, "class"),
        ("playground", {"tab": "", "epoch": 10**9, "setting": PLAY}, "epoch"),
        ("data/train", ENDLESS | {"recipe": {"hidden": 100_000}}, "hidden"),
        ("data/train", ENDLESS | {"reading": {"test": "secret.csv"}}, "test"),
        ("backprop", "{", "truncated"),
    ],
)
def test_an_oversized_or_unknown_setting_is_refused_by_name(lab, action, body, name):
    response = send(lab, f"/api/{action}", body)
    assert response.status == 400 and name in response.read().decode().lower()


@pytest.mark.parametrize(
    ("action", "body", "words"),
    [
        ("tanh", GO | {"epochs": 51}, "“Epochs” must be at most 50."),
        ("tanh", GO | {"epochs": 1.5}, "“Epochs” must be a whole number."),
        ("tanh", GO | {"rate": 0}, "“Rate” must be at least 0.000001."),
        ("tanh", GO | {"input_range": [0]}, "“Input range” must have 2 values."),
        ("tanh", GO | {"activator": "tan"}, "“Activator” must be one of the choices shown, not 'tan'."),
        ("playground/formulas", PLAY | {"layers": [13]}, "Each value in “Layers” must be at most 12."),
        ("playground/formulas", PLAY | {"layers": [2] * 7}, "“Layers” must have at most 6 values."),
        ("playground/formulas", PLAY | {"features": []}, "“Features” must have at least 1 value."),
        ("playground/formulas", PLAY | {"points": MOONS | {"rows": 1001}}, "“Rows” must be at most 1,000."),
        ("data/train", ENDLESS | {"recipe": {"hidden": "x"}}, "“Hidden” must be a whole number."),
    ],
)
def test_a_refused_setting_is_explained_in_plain_words(lab, action, body, words):
    assert send(lab, f"/api/{action}", body).read().decode() == words


def test_an_option_is_called_as_its_control_or_else_as_a_flag(lab):
    key = upload(lab, "same.csv", b"size,kind\n" + b"".join(b"%d,a\n" % size for size in range(30)))
    read = ask(lab, "data/understand", {"data": key, "reading": {"target": "kind"}, "recipe": {}})
    assert read["read_error"].endswith("choose another “Target”.")

    def spelled(job):
        return [option("batch_size", 8), option("folds")]

    line = lab.workers.pool.submit(jobs._last_line, spelled, jobs.Job(frozenset({"batch_size"})), str).result()
    assert json.loads(line)["result"] == ["“Batch size: 8”", "--folds on the command line"]


def test_no_request_names_a_path(lab, tmp_path):
    (secret := tmp_path / "secret.csv").write_bytes(table())
    assert "does not hold" in outcome(lab, "data/understand", ENDLESS | {"data": str(secret)})["error"]
    assert "does not hold" in outcome(lab, "playground/columns", {"upload": str(secret)})["error"]
    assert "no run" in outcome(lab, "runs/form", {"run": str(tmp_path / "model.safetensors")})["error"]
    assert [send(lab, path).status for path in ("/../server.py", "/%2e%2e/server.py", "/api/report/..")] == [404] * 3
    for name in "../../up.csv", "..\\..\\up.csv", "..", "C:up.csv", "a\0b", "é" * 400:
        key = upload(lab, name, b"1")
        assert [file.read_bytes() for file in Path(lab.scratch.name, key).iterdir()] == [b"1"]


def test_old_uploads_make_room(tmp_path):
    kept = uploads.Uploads(tmp_path)
    used, unused = kept.add("used.csv", b"1"), kept.add("unused.csv", b"1")
    for number in range(uploads.TABLES.files):
        kept.add("other.csv", b"%d" % number)
        assert kept.path(used).exists()
    assert len(os.listdir(tmp_path)) == uploads.TABLES.files and not (tmp_path / unused).exists()


@pytest.mark.parametrize("room", [uploads.Room(300, 10), uploads.Room(2000, 10, total_bytes=1200)])
def test_pictures_make_room_only_among_themselves(tmp_path, monkeypatch, room):
    monkeypatch.setattr(uploads, "PICTURES", room)
    kept = uploads.Uploads(tmp_path)
    mine = kept.add("mine.csv", b"1")
    first, *others = (kept.add("photo.jpg", b"%04d" % number) for number in range(301))
    assert all(kept.path(key).exists() for key in [mine, *others]) and not (tmp_path / first).exists()


def test_a_slow_read_is_shared_and_an_abandoned_one_never_starts():
    started, release = [], threading.Event()

    @jobs.shared
    def read(name):
        started.append(name)
        assert name == "kept" or release.wait(20)
        return name

    with ThreadPoolExecutor(4) as pool:

        def start(name):
            return pool.submit(jobs._last_line, lambda _: read(name), job := jobs.Job(), str), job

        read("kept")
        first, left = start("a")
        wait_until(lambda: "a" in started)
        (abandoned, job), (again, _) = start("b"), start("a")
        wait_until(abandoned.running)
        job.cancelled = left.cancelled = True
        assert abandoned.result(20) == b"" and read("kept") == "kept"
        release.set()
    assert (first.result(), again.result(), started) == (b"", b'{"result":"a"}\n', ["kept", "a"])


@pytest.mark.parametrize("still_wanted", [False, True])
def test_reading_a_table_ends_once_nobody_wants_it(tmp_path, still_wanted):
    (path := tmp_path / "kinds.csv").write_bytes(table())
    left, other, steps = jobs.Job(), jobs.Job(), []
    other.check = lambda: steps.append("waiting")

    @jobs.shared
    def read(path):
        steps.append("begun")
        if still_wanted:
            pool.submit(jobs._last_line, lambda _: read(path), other, str)
            wait_until(lambda: steps.count("waiting") > 1)  # the first check comes before it calls
        left.cancelled = True
        read_tables(path, Hints())
        steps.append("read")

    with ThreadPoolExecutor(2) as pool:
        assert pool.submit(jobs._last_line, lambda _: read(path), left, str).result() == b""
    assert (steps.count("begun"), steps.count("read")) == (1, still_wanted)


def test_work_in_flight_is_limited(lab):
    release = threading.Event()
    for _ in range(jobs.THREADS):
        lab.workers.pool.submit(release.wait, 20)
    waiting = [send(lab, "/api/runs", "null") for _ in range(jobs.MAX_JOBS)]
    refused = send(lab, "/api/runs", "null")
    release.set()
    assert refused.status == 429 and all(b'"result"' in response.read() for response in waiting)


def test_two_tabs_do_not_disturb_each_other(lab):
    def session(seed):
        frames = [frame(lab, epoch, f"tab {seed}", seed=seed, dropout=0.2)["weights"] for epoch in range(0, 24, 3)]
        return frames, ask(lab, "tanh", GO | {"seed": seed, "epochs": 1})["loss"]

    alone = [session(1), session(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(session, [1, 2])) == alone
    assert alone[0] != alone[1]


def test_leaving_stops_the_training_and_only_that(lab, out):
    first, second = (send(lab, "/api/data/train", ENDLESS) for _ in range(2))
    assert [json.loads(response.readline())["progress"]["epochs"] for response in (first, second)] == [1000, 1000]
    assert "Other tabs are training" in outcome(lab, "data/train", ENDLESS)["error"]
    assert frame(lab, 1)["epoch"] == 1
    first.close()
    wait_until(lambda: len(lab.workers.jobs) == 1)
    assert b"progress" in second.readline() and not any(job.cancelled for job in lab.workers.jobs)
    second.close()
    wait_until(lambda: not lab.workers.jobs)
    assert list_runs(out) == []


def test_a_taken_port(lab, tmp_path, monkeypatch):
    result = CliRunner().invoke(main, ["lab", f"--port={lab.port}"])
    assert result.exit_code == 1 and "taken" in result.output and "--port=0" in result.output
    monkeypatch.setattr(server, "DEFAULT_PORT", lab.port)
    with running_lab(tmp_path, port=None) as other:
        assert other.port != lab.port and ask(other, "runs")["runs"] == []


@pytest.mark.parametrize(("flags", "opens"), [([], 1), (["--no-browser"], 0)])
def test_the_command_opens_the_browser(flags, opens, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    monkeypatch.setattr(server.Lab, "run", lambda *_: wait_until(lambda: len(opened) == opens))
    result = CliRunner().invoke(main, ["lab", "--port=0", *flags], catch_exceptions=False)
    assert opened == [result.stdout.split()[-1]] * opens


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a signal")
def test_it_runs_from_a_wheel_and_ends_quietly_in_mid_training(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(Path(__file__).parents[2]))
    (wheel,) = builder.build(directory=str(tmp_path), versions=["standard"])
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, tmp_path / "site"], check=True)
    start = "import gophernet.cli as cli; print(cli.__file__, flush=True); cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", start, "lab", "--port=0", "--no-browser"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout.readline().startswith(str(tmp_path / "site"))
            port, token = re.search(r"http://127.0.0.1:(\d+)/\?token=(\S+)", process.stdout.readline()).groups()
            lab = SimpleNamespace(port=int(port), token=token)
            for page in server._PAGES.rglob("*.*"):
                address = "/" + page.relative_to(server._PAGES).as_posix().removesuffix("index.html")
                assert send(lab, address).read() == page.read_bytes()
            assert len(ask(lab, "tanh", GO)["accuracy"]) == 3
            training = send(lab, "/api/data/train", ENDLESS)
            assert b"progress" in training.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20) == ("", "Press Ctrl-C to stop it.\n") and process.returncode == 0
        finally:
            process.kill()
