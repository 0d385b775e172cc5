"""Running each request's work in a thread, for as long as someone waits for its answer."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from gophernet.data.read.interruption import CHECK_CANCELLED
from gophernet.training.trainer import thread_confined
from gophernet.wording import OPTION_SPELLING

from .messages import as_control
from .uploads import MissingUpload

THREADS = 4
MAX_JOBS = 32  # running or waiting
_POLL_SECONDS = 0.02
_KEPT_RESULTS = 2  # of each shared function; one may hold a whole table

T = TypeVar("T")


class Cancelled(Exception):
    """The client has disconnected, or the server is stopping."""


class Job:
    """The state that a worker thread and its request both see.

    Attributes:
        controls: The options that the page can set, for the wording of errors.
        progress: Plain data that the function may set. The page is sent each new value.
    """

    def __init__(self, controls: frozenset[str] = frozenset()) -> None:
        self.controls = controls
        self.cancelled = False
        self.progress: Any = None

    def check(self, *_: Any) -> None:
        """Raise if the job was cancelled. It can serve as a callback of `fit`."""
        if self.cancelled:
            raise Cancelled


_JOB: ContextVar[Job] = ContextVar("job")


def shared(function: Callable[..., T]) -> Callable[..., T]:
    """For a slow function, such as one that reads a file. Its last results are kept.

    Calls run one at a time, so equal ones share a result. One that is cancelled while it waits never starts, and the
    reading of a table ends early once no job wants it.
    """
    turn = threading.Lock()
    kept: dict[tuple[Any, ...], T] = {}
    callers: dict[Job, tuple[Any, ...]] = {}

    def compute(arguments: tuple[Any, ...]) -> T:
        def check_wanted() -> None:
            if all(job.cancelled for job, wanted in callers.copy().items() if wanted == arguments):
                raise Cancelled

        check_wanted()
        CHECK_CANCELLED.set(check_wanted)
        return function(*arguments)

    def call(*arguments: Any) -> T:
        nonlocal kept
        job = _JOB.get(Job())
        callers[job] = arguments
        try:
            while arguments not in (results := kept):
                if turn.acquire(timeout=_POLL_SECONDS):
                    try:
                        if arguments not in kept:  # a new dict, as other threads read the old one without the lock
                            result = copy_context().run(compute, arguments)
                            kept = dict([*kept.items(), (arguments, result)][-_KEPT_RESULTS:])
                    finally:
                        turn.release()
                job.check()
            return results[arguments]
        finally:
            del callers[job]

    return call


class Workers:
    """A few threads, and the jobs in flight. `format_error` gives the message for a user error."""

    def __init__(self, format_error: Callable[[Exception], str] = str) -> None:
        self.format_error = format_error
        self.pool = ThreadPoolExecutor(THREADS, thread_name_prefix="lab")
        self.jobs: set[Job] = set()

    @property
    def full(self) -> bool:
        """Whether `MAX_JOBS` jobs are already running or queued."""
        return len(self.jobs) >= MAX_JOBS

    async def run(
        self, function: Callable[[Job], Any], job: Job, is_disconnected: Callable[[], Awaitable[bool]]
    ) -> AsyncIterator[bytes]:
        """Run a job and stream JSON lines: any number of `progress` lines, then one `result` or `error`."""
        sent = None
        self.jobs.add(job)
        outcome = asyncio.wrap_future(self.pool.submit(_last_line, function, job, self.format_error))
        outcome.add_done_callback(lambda _: self.jobs.discard(job))
        try:
            while not outcome.done():
                await asyncio.wait([outcome], timeout=_POLL_SECONDS)
                if await is_disconnected():
                    return
                if job.progress is not sent:
                    sent = job.progress
                    yield _line(progress=sent)
            yield outcome.result()
        finally:
            job.cancelled = True

    def cancel_all(self) -> None:
        """End every job at its next check."""
        for job in self.jobs:
            job.cancelled = True


def _last_line(function: Callable[[Job], Any], job: Job, format_error: Callable[[Exception], str]) -> bytes:
    _JOB.set(job)
    OPTION_SPELLING.set(partial(as_control, job.controls))
    try:
        job.check()
        with np.errstate(all="ignore"), thread_confined():  # each view reports divergence in words
            return _line(result=function(job))
    except Cancelled:
        return b""  # the page takes a stream with no final line to mean that the server has stopped
    except MissingUpload as error:
        return _line(error=str(error), status=410)  # the page sends its files again
    except (ValueError, OSError, ImportError) as error:
        return _line(error=format_error(error))
    except MemoryError:
        return _line(error="Out of memory. Use fewer rows or a smaller network.")
    except Exception as error:
        logging.getLogger(__name__).exception("A request failed")
        return _line(error=f"The lab itself failed ({type(error).__name__}). Its terminal has the details.")


def _line(**content: Any) -> bytes:
    return msgspec.json.encode(content, enc_hook=lambda array: array.tolist()) + b"\n"
