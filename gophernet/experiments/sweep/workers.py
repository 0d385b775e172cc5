"""Running a sweep's trials in local processes or on a Dask cluster."""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace

from gophernet.experiments.recipes import Recipe
from gophernet.extras import require

from .trials import ONE_THREAD, Outcome, RowsByRange, Trial, run_remote_trial

_CONNECT_SECONDS = 10
_RESUME = "Run the same command again to resume."

Results = Generator[tuple[int, Outcome], None, None]


def by_shape(trials: Sequence[Trial]) -> list[deque[Trial]]:
    """The trials in groups that share their machine code, the largest networks first so that the end is even."""
    groups: dict[Recipe, deque[Trial]] = {}
    for index, recipe in trials:
        groups.setdefault(replace(recipe, rate=1, epochs=1, seed=0, input_range=None), deque()).append((index, recipe))
    shapes = sorted(groups, key=lambda shape: (shape.channels, shape.layers, shape.hidden), reverse=True)
    return [groups[shape] for shape in shapes]


class Dealer:
    """Hands out trials so that a worker stays with a shape that it has compiled, and helps others once none is new."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._groups = by_shape(trials)
        self._untouched = deque(self._groups)
        self._lock = threading.Lock()

    def hand(self) -> Generator[Trial, None, None]:
        """One worker's trials, each dealt when it is asked for."""
        group: deque[Trial] = deque()
        while True:
            with self._lock:
                group = group or (self._untouched.popleft() if self._untouched else max(self._groups, key=len))
                if not group:
                    return
                trial = group.popleft()
            yield trial


def locally(trials: Sequence[Trial], rows: RowsByRange, jobs: int | None = None) -> Results:
    """Each trial's position and outcome as it ends, from `jobs` single-threaded processes (one for each core)."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    dealer = Dealer(trials)
    replies: queue.SimpleQueue[tuple[int, Outcome] | Exception] = queue.SimpleQueue()
    with contextlib.ExitStack() as stack:
        for _ in range(min(jobs or cores, len(trials))):
            process = _start_worker()
            feeder = threading.Thread(target=_feed, args=(process, rows, dealer, replies), daemon=True)
            feeder.start()
            stack.callback(feeder.join)
            stack.callback(process.kill)
        for _ in trials:
            if isinstance(reply := replies.get(), Exception):
                raise reply
            yield reply


def _start_worker() -> subprocess.Popen[bytes]:
    # Unlike multiprocessing, this sets the thread count before NumPy loads, never runs the caller's script again,
    # and keeps the terminal's Ctrl-C for the parent.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "gophernet.experiments.sweep.trials"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )


def _feed(
    process: subprocess.Popen[bytes],
    rows: RowsByRange,
    dealer: Dealer,
    replies: "queue.SimpleQueue[tuple[int, Outcome] | Exception]",
) -> None:
    assert process.stdin and process.stdout
    try:
        with process:
            pickle.dump(rows, process.stdin, protocol=pickle.HIGHEST_PROTOCOL)
            for index, recipe in dealer.hand():
                pickle.dump(recipe, process.stdin)
                process.stdin.flush()
                reply = pickle.load(process.stdout)
                replies.put(reply if isinstance(reply, Exception) else (index, Outcome(*reply)))
    except (OSError, EOFError, pickle.UnpicklingError):
        replies.put(OSError(f"A worker process died, perhaps for lack of memory (--jobs runs fewer). {_RESUME}"))


def on_cluster(trials: Sequence[Trial], rows: RowsByRange, scheduler: str) -> Results:
    """As `locally`, on the workers of the Dask scheduler at that address. The rows travel with the trials."""
    distributed = require("distributed", "cluster")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"No Dask scheduler answered at {scheduler}. Start one with: dask scheduler") from error
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker. Start one with: dask worker {scheduler}", file=sys.stderr)
        with warnings.catch_warnings(action="ignore"):  # Dask advises scattering large data
            # As a task's result, the rows outlive the death of any worker; scattered rows would not.
            shared = {key: client.submit(pickle.loads, pickle.dumps(each), pure=False) for key, each in rows.items()}
        positions = {
            client.submit(run_remote_trial, recipe, shared[recipe.input_range], pure=False): index
            for group in by_shape(trials)
            for index, recipe in group
        }
        for future in distributed.as_completed(positions, loop=client.loop):
            try:
                outcome = future.result()
            except (distributed.KilledWorker, CancelledError) as error:
                raise OSError(f"The cluster lost a trial ({type(error).__name__}). {_RESUME}") from error
            except (RuntimeError, ImportError, AttributeError, TypeError) as error:
                raise OSError(
                    f"The cluster could not run a trial ({str(error).strip():.200}). Install this release of gophernet "
                    f"for the scheduler and every worker. {_RESUME}"
                ) from error
            yield positions[future], outcome
