"""Downloading, against a server on the loopback interface."""

import gzip
import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from gophernet.data import datasets
from gophernet.data.builtin import downloads

from .samples import idx

IMAGES, LABELS = np.arange(3 * 784).reshape(3, 28, 28) % 256, np.array([7, 2, 9])
CONTENT = dict(zip(downloads.FILES, map(idx, [IMAGES, LABELS] * 2), strict=True))


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        _, behaviour, file = self.path.split("/")
        if behaviour == "absent":
            return self.send_error(404)
        if behaviour == "busy" and self.server.requests.count(self.path) < 3:
            return self.send_error(503)
        if behaviour != "offline":
            body = gzip.compress(CONTENT[file.removesuffix(".gz")] + b"x" * (behaviour == "wrong"))
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:10] if behaviour == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirrors(tmp_path, monkeypatch):
    """Point MNIST at local mirrors that behave as named, and return the list of the requests they get."""
    server = HTTPServer(("127.0.0.1", 0), Mirror)
    server.requests = []
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("GOPHERNET_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def use(*behaviours):
        addresses = tuple(f"http://127.0.0.1:{server.server_port}/{behaviour}/" for behaviour in behaviours)
        checksums = tuple(hashlib.md5(content).hexdigest() for content in CONTENT.values())
        monkeypatch.setattr(downloads, "REMOTES", {"mnist": downloads.Remote(addresses, checksums)})
        return server.requests

    yield use
    server.shutdown()
    server.server_close()


def test_a_set_is_downloaded_once_with_progress(mirrors, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # rich then draws as in a terminal
    monkeypatch.setenv("TERM", "xterm")
    requests = mirrors("good")
    datasets.load("mnist")
    x, y, _, _ = datasets.load("mnist")
    np.testing.assert_allclose(x, IMAGES.reshape(3, -1) / 255, rtol=1e-6)
    assert (y.tolist(), len(requests)) == ([7, 2, 9], 4)
    assert re.search(r"train-images.*100%", capsys.readouterr().err)


@pytest.mark.parametrize("fault", ["absent", "wrong", "cut", "offline"])
def test_a_failing_mirror(mirrors, tmp_path, fault):
    mirrors(fault)
    with pytest.raises(OSError, match=r"put train-images-idx3-ubyte\.gz, .*t10k-labels-idx1-ubyte\.gz in .*mnist"):
        datasets.load("mnist")
    assert not list((tmp_path / "mnist").iterdir())
    mirrors(fault, "good")
    assert datasets.load("mnist")[3].tolist() == [7, 2, 9]


def test_a_busy_mirror_is_tried_again(mirrors):
    requests = mirrors("busy")
    assert (datasets.load("mnist")[3].tolist(), len(requests)) == ([7, 2, 9], 12)


def test_each_mirror_s_fault_is_named(mirrors):
    mirrors("absent", "wrong", "offline")
    with pytest.raises(OSError, match=r"absent/ \(HTTP 404 Not Found\) or .*damaged file\) or .*ConnectionError"):
        datasets.load("mnist")


def test_files_put_there_by_the_user_are_checked(mirrors, tmp_path):
    requests = mirrors("good")
    (tmp_path / "mnist").mkdir()
    for file, content in CONTENT.items():
        (tmp_path / "mnist" / file).write_bytes(content)
    assert len(datasets.load("mnist")[0]) == 3
    (tmp_path / "mnist" / downloads.FILES[1]).write_bytes(idx(LABELS[::-1]))
    with pytest.raises(ValueError, match=r"train-labels-idx1-ubyte is damaged.*Delete it"):
        datasets.load("mnist")
    assert not requests
