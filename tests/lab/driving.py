"""A lab in a thread of this process, requests to it, and settings to vary."""

import csv
import http.client
import io
import json
import threading
import time
from contextlib import contextmanager
from urllib.parse import quote

import numpy as np

from gophernet.lab.server import Lab

GO = {
    "activator": "tanh",
    "faults": ["order", "slope", "shortcut"],
    "targets": [0, 1],
    "input_range": [0, 1],
    "rate": 0.1,
    "hidden": 55,
    "epochs": 3,
    "seed": 0,
}
MOONS = {"name": "moons", "rows": 40, "noise": 0.1, "classes": 2}
PLAY = {
    "points": MOONS,
    "features": ["x", "y"],
    "layers": [3],
    "activator": "tanh",
    "loss": "cross-entropy",
    "optimizer": "adam",
    "rate": 0.03,
    "batch_size": 15,
    "penalty": "none",
    "strength": 0.01,
    "dropout": 0,
    "seed": 1,
}
MARKUP = ["<img src=x onerror=alert(1)>", '"quoted", </td>']
ENDLESS = {"data": "digits", "reading": {}, "recipe": {"preset": "default", "epochs": 1000, "hidden": 1024}}


@contextmanager
def running_lab(out, port=0):
    lab = Lab(out, port)
    thread = threading.Thread(target=lab.open)
    thread.start()
    try:
        yield lab
    finally:
        lab.should_exit = True
        thread.join()


def send(lab, path, body=None, **headers):
    """The response, still open. A header given as None is left out."""
    connection = http.client.HTTPConnection("127.0.0.1", lab.port, timeout=60)
    given = {"X-Token": lab.token, "Connection": "close"} | {key.replace("_", "-"): x for key, x in headers.items()}
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, body, {k: x for k, x in given.items() if x is not None})
    return connection.getresponse()


def outcome(lab, action, body):
    response = send(lab, f"/api/{action}", body)
    text = response.read()
    assert response.status == 200, text
    return json.loads(text.splitlines()[-1])


def ask(lab, action, body="null"):
    answer = outcome(lab, action, body)
    assert "error" not in answer, answer["error"]
    return answer["result"]


def upload(lab, name, content):
    return ask(lab, f"upload?name={quote(name)}", content)


def frame(lab, epoch, tab="tab", **changes):
    return ask(lab, "playground", {"tab": tab, "setting": PLAY | changes, "epoch": epoch})


def run_script(script):
    """The variables that it leaves."""
    exec(script, variables := {})
    return variables


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def table(rows=60):
    """A CSV file whose `kind` follows from its `size`, with markup in a name and in the cells."""
    random, text = np.random.default_rng(0), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["size", MARKUP[0], "colour", "kind"])
    for row in range(rows):
        size = round(10 + 20 * (row % 2) + random.normal(), 1)
        writer.writerow([size, round(random.uniform(0, 500), 1), random.choice(["red", "a, b"]), MARKUP[row % 2]])
    return text.getvalue().encode()
