import json
import os
import signal
import socket
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from gophernet.data import loading
from gophernet.experiments.runs import find_run
from gophernet.experiments.sweep import workers
from gophernet.experiments.sweep.journal import latest_sweep, load_sweep

from .driving import as_json, finish, invoke, log_rows, ok, refused, start, wait_until

LONGER = "sweep digits -hidden=12 -epochs=10 -rate=.01,.03,.1,.3 --seeds 10"


def journal(out="out"):
    return [line for path in Path(out).glob("sweeps/*.jsonl") for line in path.read_text().split("\n")[1:]]


def results(sweep):
    return [(standing["settings"], standing["scores"]) for standing in sweep["ranking"]], sweep["winner"]["accuracy"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return results(as_json(f"{LONGER} --out {tmp_path_factory.mktemp('out').as_posix()}"))


def test_a_grid_is_ranked_and_its_winner_is_refitted_once():
    sweep = as_json("sweep digits -hidden=15 -epochs=2 -rate=.0001,.1 --input-range=0,1/-1,1 --seeds 3")
    means = [standing["mean"] for standing in sweep["ranking"]]
    best = sweep["ranking"][0]
    assert len(means) == 4
    assert means == sorted(means, reverse=True)
    assert (best["settings"]["rate"], len(set(best["scores"])) > 1) == (0.1, True)
    assert best["spread"] == pytest.approx(statistics.stdev(best["scores"]))
    assert sweep["winner"]["recipe"] == best["recipe"]
    assert (
        as_json(sweep["winner"]["command"].removeprefix("gophernet ") + " --out other")["accuracy"]
        == (sweep["winner"]["accuracy"])
    )
    assert load_sweep(find_run("digits")).id == latest_sweep(find_run("digits"))[0].id == sweep["id"]
    text = ok("sweep digits --input-range=0,1 --input-range=-1,1 -rate=.0001,.1 -hidden=15 -epochs=2 --seeds 3")
    assert "resuming after 12" in text
    assert f"{best['mean']:.2f}%" in text
    assert (len(journal()), len(log_rows())) == (12, 1)


def test_the_test_rows_do_not_steer_the_ranking(tables):
    header, *rows = Path("flowers.csv").read_text().splitlines(keepends=True)
    Path("flowers.csv").write_text("".join([header, *rows[:-20]]))
    Path("others.csv").write_text(text := "".join([header, *rows[-20:]]))
    Path("swapped.csv").write_text(text.replace("long", "was").replace("short", "long").replace("was", "short"))
    line = "sweep flowers.csv --target kind -rate=1e-9,.01 --jobs 1 --test"
    (ranking, accuracy), (same, opposite) = (results(as_json(f"{line} {name}.csv")) for name in ("others", "swapped"))
    assert ranking == same
    assert accuracy == pytest.approx(100 - opposite)


def test_a_regression_ranks_low_errors_first_and_divergence_last(tables):
    flags = "--optimizer sgd -activator=relu -epochs=20 -rate=1000,1e-9,.05"
    ranking = as_json(f"sweep houses.csv --target price {flags}")["ranking"]
    assert [standing["settings"]["rate"] for standing in ranking] == [0.05, 1e-9, 1000]
    assert ranking[-1]["mean"] is None


def test_output_settings_sweep_and_clashing_ones_are_left_out():
    flags = "--loss=squared,cross-entropy --targets=-1,1/-.8,.8 --output-activator=lecun-tanh"
    result = invoke(f"sweep fishing -epochs=2 {flags} --json")
    assert "Left out 2 of 4" in result.stderr
    assert sorted(each["settings"]["targets"] for each in json.loads(result.stdout)["ranking"]) == [
        [-1, 1],
        [-0.8, 0.8],
    ]


def test_random_trials_stay_in_their_ranges():
    ranking = as_json("sweep fishing --trials 6 -epochs=2..9 -rate=.01..0.5")["ranking"]
    assert len(ranking) == 6
    assert all(2 <= each["recipe"]["epochs"] <= 9 and 0.01 <= each["recipe"]["rate"] <= 0.5 for each in ranking)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "nothing to sweep"),
        ("-rate=.01..0.1", "--trials"),
        ("-hidden=1..100000 -epochs=1..1000000", "100,000 trials"),
        ("--trials 0", "100,000 trials"),
        ("-hidden=9..3", "range"),
        ("-hidden=5,,6", "--hidden"),
        ("--targets=0,1,2", "--targets"),
        ("-rate=.1,.2 --preset cnn", "need images"),
    ],
)
def test_absurd_sweeps_are_refused(flags, cause):
    assert cause in refused(f"sweep fishing {flags}")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("interruption", ["SIGINT", "SIGKILL"])
def test_an_interrupted_sweep_resumes(interruption, undisturbed):
    process = start(LONGER)
    wait_until(lambda: len(journal()) >= 2)
    process.send_signal(getattr(signal, interruption))
    status, _, err = finish(process)  # the workers share its standard error, so they have ended too
    assert status in (130, -signal.SIGKILL)
    assert "Traceback" not in err
    done = journal()
    assert len(done) < 40
    with next(Path("out/sweeps").glob("*.jsonl")).open("a") as file:
        file.write("\n[39, 9")
    assert results(as_json(LONGER)) == undisturbed
    assert (journal()[: len(done)], len(journal())) == (done, 41)


def test_workers_do_not_outlive_a_killed_sweep():
    process = start("sweep digits -epochs=1,1000000 --jobs 1")
    wait_until(journal)
    process.kill()
    assert "Traceback" not in finish(process)[2]  # this waits for the worker, which shares the pipe


def die(*_):
    os._exit(1)


def test_a_dead_worker_is_reported(monkeypatch):
    monkeypatch.setattr(workers, "_init_worker", die)
    assert "again to resume" in refused(LONGER)


def test_dask_gives_the_local_results_though_a_worker_is_killed(undisturbed, tmp_path):
    distributed = pytest.importorskip("distributed")
    with ExitStack() as stack:

        def dask(*args):
            loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *args, *loopback]
            process = stack.enter_context(subprocess.Popen(command, cwd=far, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        (far := tmp_path / "far").mkdir()
        dask("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        pair = [dask("worker", "--scheduler-file", "scheduler.json", "--nthreads", "1", "--no-nanny") for _ in "ab"]
        with distributed.Client(scheduler_file=str(far / "scheduler.json"), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            process = start(f"{LONGER} --scheduler {client.scheduler.address} --json")
        stack.callback(process.kill)
        wait_until(lambda: len(journal()) >= 2)
        pair[0].kill()
        assert len(journal()) < 40
        status, out, err = finish(process)
    assert status == 0, err
    assert results(json.loads(out)) == undisturbed


def test_a_scheduler_that_does_not_answer(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert "dask scheduler" in refused(f"{LONGER} --scheduler tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_a_sweep_reads_its_file_once(tables, monkeypatch):
    reads, read_tables = [], loading.read_tables
    monkeypatch.setattr(loading, "read_tables", lambda *args: reads.append(args) or read_tables(*args))
    ok("sweep flowers.csv --target kind --preset mlp -hidden=4 -epochs=1 --input-range=0,1/-1,1 --jobs 1")
    assert len(reads) == 1
