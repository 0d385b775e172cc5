import csv
import errno
import io
import os
import re
import signal
import struct
from pathlib import Path

import pytest

import gophernet as gn
from gophernet.experiments.runs import run_log as log

from .driving import QUICK, as_json, finish, invoke, log_rows, ok, refused, start

LOG = Path("out/analysis.csv")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def assert_intact(count):
    runs = as_json("runs")
    assert sorted(row["Run"] for row in log_rows()) == sorted(run["id"] for run in runs)
    assert len(runs) == count
    for run in runs:
        assert "Prediction:" in ok(f"predict {run['path']} -query=0,1,0,0")


def test_parallel_runs_all_arrive():
    processes = [start(QUICK) for _ in range(4)]
    assert [finish(process)[0] for process in processes] == [0] * 4
    assert_intact(4)


@posix
def test_ctrl_c_during_training():
    ok(QUICK)
    process = start("train digits -epochs=1000000")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    status, _, err = finish(process)
    assert (status, err.split()[0]) == (130, "Interrupted.")
    assert_intact(1)


@pytest.mark.parametrize("module", ["click", "gophernet.experiments.learning"])  # before the command starts, and after
@pytest.mark.parametrize(
    "press",
    [
        "ctrl_c()",
        "weakref.finalize(Thing(), ctrl_c)",
        "Finalized()",
        "[Finalized(), Finalized(), Finalized()]",
        "ctypes.CFUNCTYPE(None)(ctrl_c)()",
    ],
)
def test_ctrl_c_while_importing_stops_even_where_python_drops_exceptions(module, press):
    before = f"""
import ctypes, signal, sys, weakref
def ctrl_c():
    signal.raise_signal(signal.SIGINT)
class Thing:
    pass
class Finalized:
    def __del__(self):
        ctrl_c()
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            {press}
sys.meta_path.insert(0, Finder())
"""
    status, _, err = finish(start(QUICK, before))
    assert (status, err.split()[:1]) == (130, ["Interrupted."])
    assert not list(Path().glob("out/*.safetensors"))


def test_other_dropped_exceptions_are_still_reported():
    before = "import atexit, weakref; atexit.register(lambda: weakref.finalize(set(), int, 'x'))"
    status, _, err = finish(start("--version", before))
    assert status == 0 and "invalid literal" in err


@posix
@pytest.mark.parametrize(("during", "kept"), [(".safetensors", 2), (".csv", 3)])
def test_kill_9_while_writing(during, kept):
    ok(QUICK)
    before = LOG.read_bytes()
    die = f"""
import os, sys
def die(event, args):
    if event == "os.rename" and str(args[1]).endswith({during!r}):
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
"""
    assert finish(start(QUICK, die))[0] == -signal.SIGKILL
    assert LOG.read_bytes() == before
    ok(QUICK)
    assert_intact(kept)


@posix
def test_no_room_for_the_model():
    ok(QUICK)
    status, _, err = finish(start(QUICK, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900))"))
    assert status == 1
    assert re.fullmatch(r"Error: out/fishing-\w+.safetensors: File too large.\n", err)
    assert not list(Path("out").glob("*.partial"))
    assert_intact(1)


def test_no_room_for_the_log(monkeypatch):
    ok(QUICK)
    syncs = []

    def sync(_):
        syncs.append(None)
        if len(syncs) > 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        assert "No space left" in invoke(QUICK).stderr
    assert len(log_rows()) == 1
    ok(QUICK)
    assert_intact(3)


@pytest.mark.parametrize(
    ("separator", "decimal", "encoding"),
    [(",", ".", "utf-8-sig"), (";", ",", "cp1252"), ("\t", ".", "utf-16"), (",", ",", "utf-8")],
)
def test_the_log_goes_on_as_a_spreadsheet_saved_it(separator, decimal, encoding):
    ok(QUICK)
    [row] = log_rows()
    row = {"Notes": "très réussi, à refaire", **dict(reversed(row.items())), "End Time": "1.8E+09"}
    del row["Seed"]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([row, [], [cell.replace(".", decimal) for cell in row.values()]])
    LOG.write_bytes(text.getvalue().rstrip().encode(encoding))
    new = as_json(f"{QUICK} --seed 4")
    old, added = log_rows(encoding=encoding, delimiter=separator)
    assert (old["Notes"], old["Run"], old["Seed"]) == (row["Notes"], row["Run"], "")
    assert (added["Run"], added["LR"], added["Seed"]) == (new["id"], f"0{decimal}0500", "4")
    assert len(as_json("runs")) == 2


def test_a_file_that_is_no_log_is_left_alone_and_a_lost_log_comes_back(monkeypatch):
    ok(QUICK)
    LOG.write_text("my,own\n1,2\n")
    assert "not a log" in invoke(QUICK).stderr
    with monkeypatch.context() as patch:
        patch.setattr(log, "MAX_LOG_BYTES", 5)
        assert "too large" in invoke(QUICK).stderr
    assert LOG.read_text() == "my,own\n1,2\n"
    LOG.unlink()
    ok(QUICK)
    assert_intact(4)


def rewrite(path, **changes):
    metadata = gn.read_metadata(path)
    gn.save(gn.load(path), path, metadata | {"run": metadata["run"] | changes})


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole"),
        (lambda path: path.write_bytes(b""), "not a whole"),
        (lambda path: path.write_bytes(struct.pack("<Q", 2**42) + path.read_bytes()[8:]), "not a whole"),
        (lambda path: rewrite(path, format=99), "Upgrade"),
        (lambda path: rewrite(path, scores={"accuracy": "high"}), "damaged"),
        (lambda path: gn.save(gn.Linear(4, 2), path), "not a run"),
    ],
)
def test_a_bad_run_is_refused_and_hides_no_other(damage, cause):
    good, bad = as_json(QUICK), as_json(QUICK)
    damage(Path(bad["path"]))
    assert cause in refused(f"predict {bad['path']} -query=0,1,0,0")
    result = invoke("predict fishing -query=0,1,0,0")
    assert good["id"] in result.stdout
    assert bad["id"] in result.stderr
