"""Timing contestants side by side, after checking that they compute the same thing."""

import ctypes
import functools
import itertools
import math
import statistics
import threading
import time

import numpy as np

from minigrad.compiler.codegen import llvm_text, native
from minigrad.compiler.runtime import threads

from .course import is_random
from .report import reporting_failure

PASSES, CHECKED_STEPS = 3, 4
SECONDS, FIT_SECONDS = 0.15, 0.5  # of one pass; a call of `fit` starts by tracing, so it needs longer
WARMING = 2.5  # seconds, in which a plain loop sees that compiling will pay


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def race(jobs, passes=PASSES):
    """The median seconds for a unit of each job, given as name: (function, units). The passes are interleaved."""
    times = {name: [] for name in jobs}
    for _ in range(passes):
        for name, (function, units) in jobs.items():
            time.sleep(0.05)  # the last contestant's threads may still be spinning
            times[name].append(seconds(function) / units)
    return {name: statistics.median(values) for name, values in times.items()}


def checked_race(what, entrants, slack=(1e-3, 0.1), passes=PASSES):
    """`race` for entrants given as name: a function that returns a result and a job.

    Each result must be the first entrant's: the same text, or an array within a relative `slack`, which is given for
    float32 and for bfloat16. An entrant that fails is reported, and left out.
    """
    results, jobs = {}, {}
    for name, prepare in entrants.items():
        with reporting_failure(f"{what}, {name}"):
            results[name], job = prepare()
            result, ours = results[name], results[next(iter(entrants))]
            if isinstance(ours, str):
                assert result == ours, f"{result!r} is not {ours!r}"
            else:
                gap = np.linalg.norm(result - ours) / np.linalg.norm(ours)
                assert result.shape == ours.shape and gap < slack["bfloat16" in name], f"{gap:.2%} away from ours"
            jobs[name] = job
    return race(jobs, passes)


def warm_up(call, patience):
    """Each call's seconds, until `patience` seconds of calls have passed without one a fifth quicker than any before.

    A call counts for at most twice the quickest, so that a pause to compile does not use up the patience.
    """
    times, waited = [best := seconds(call)], 0
    while waited < patience:
        times.append(last := seconds(call))
        best, waited = (last, 0) if last < 0.8 * best else (best, waited + min(last, 2 * best))
    return times


def seconds_to_warm(times):
    """How long the calls took that came before the first within 1.25 times the median of the last five."""
    steady = 1.25 * statistics.median(times[-5:])
    return sum(itertools.takewhile(lambda time: time > steady, times))


def warmed(function, *args, warming=0, units=1):
    """A call's result once warm, and a job of at least 30 ms that repeats it. `warming` is `warm_up`'s patience."""
    times = warm_up(functools.partial(function, *args), warming)
    start, result = time.perf_counter(), function(*args)  # the only call so far may have compiled
    repeats = math.ceil(0.03 / min(*times[-4:], time.perf_counter() - start))

    def job():
        for _ in range(repeats):
            function(*args)

    return result, (job, repeats * units)


def check_agreement(workload, contestants):
    """After a few steps, everyone's outputs must have moved as ours did. Random draws differ, so they get slack."""
    x, y = (array[: CHECKED_STEPS * workload.batch] for array in workload.data())
    probe = workload.data()[0][-16:]
    start, moves = contestants[0].outputs(probe), {}
    for contestant in contestants:
        contestant.train(x, y, 1)
        if not getattr(contestant, "shuffle", False):
            moves[contestant.name] = contestant.outputs(probe) - start
    ours = moves[contestants[0].name]
    slack = 0.6 if is_random(workload.model()) else 0.05  # Adam magnifies rounding
    for name, move in moves.items():
        if not (gap := np.linalg.norm(move - ours) / np.linalg.norm(ours)) < slack:
            raise AssertionError(f"On {workload.name}, {name} moved {gap:.1%} away from {contestants[0].name}.")


def step_times(workload, kinds, passes=PASSES):
    """Seconds a step. `fit` runs whole epochs; a slow peer's epoch is cut short, as its steps all cost the same."""
    # Once a large block has been freed, glibc keeps such blocks. Until then, a peer pays page faults at every step.
    np.ones(30 << 20, np.uint8)
    contestants = [kind(workload) for kind in kinds]
    check_agreement(workload, contestants)
    return race({contestant.name: training_job(workload, contestant) for contestant in contestants}, passes)


def epoch_times(workload, kinds, rows):
    """Seconds an epoch of `fit`, in runs of at least four epochs, so that what happens between them counts."""
    x, y = (array[:rows] for array in workload.data())
    contestants = [kind(workload) for kind in kinds]
    for contestant in contestants:
        contestant.train(x, y, 1)  # to compile
    each = seconds(contestants[0].train, x, y, 1)
    epochs = min(max(4, int(FIT_SECONDS / each)), 100)
    jobs = {contestant.name: (functools.partial(contestant.train, x, y, epochs), epochs) for contestant in contestants}
    return race(jobs, PASSES if each < SECONDS else 1)


def training_job(workload, contestant):
    (x, y), batch = workload.data(), workload.batch
    few, whole = (x[: CHECKED_STEPS * batch], y[: CHECKED_STEPS * batch]), contestant.name.startswith("fit")
    warm = time.perf_counter() + WARMING * (contestant.name == "plain loop")
    while time.perf_counter() < warm:
        contestant.train(*few, 1)
    if not whole:
        each = min(seconds(contestant.train, *few, 1) for _ in range(2)) / CHECKED_STEPS
        rows = batch * min(len(x) // batch, max(CHECKED_STEPS, int(SECONDS / each)))
        x, y = x[:rows], y[:rows]
    goal, epochs = FIT_SECONDS if whole else SECONDS, 1
    contestant.train(x, y, 1)  # there may be more to compile for this number of rows
    while (taken := seconds(contestant.train, x, y, epochs)) < 0.6 * goal:
        epochs = math.ceil(epochs * goal / taken)
    return (lambda: contestant.train(x, y, epochs)), epochs * len(x) / batch


@functools.cache
def peak_flops():
    """Measured: independent float32 multiply-adds in registers, on every core at once."""
    target, declarations, chains, turns = native.host(), {}, 12, 30_000_000
    lanes, dtype = target.vector_bytes // 4, np.dtype(np.float32)
    code = llvm_text.Function("void @spin(ptr %memory)", declarations)
    places = [code.offset("%memory", i * lanes, dtype) for i in range(chains + 1)]
    factor, *totals = [code.load(place, dtype, lanes) for place in places]
    totals = code.loop(
        code.constant(0), code.constant(turns), 1, lambda _, xs: [x.multiply_add(factor, factor) for x in xs], totals
    )
    for total, place in zip(totals, places[1:], strict=True):
        code.store(total, place)
    library = native.Library(*native.machine_code(code.finish(), target), target)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("spin"))
    memory = np.zeros((threads.thread_count(), 1024), dtype)

    def everywhere():
        workers = [threading.Thread(target=spin, args=(row.ctypes.data,)) for row in memory]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()

    return 2 * chains * lanes * turns * len(memory) / min(seconds(everywhere) for _ in range(30))
