"""Keeping signal handlers out of code that is not reentrant."""

from __future__ import annotations

import _signal  # the wrappers in `signal` make an enum of every answer, which takes twenty times as long
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

_NUMBERS = sorted(_signal.valid_signals())


def signal_handlers() -> dict[int, Callable[..., Any]]:
    """The handlers that are Python's to call, by their signals' numbers."""
    found = [*map(_signal.getsignal, _NUMBERS)]
    return dict(compress(zip(_NUMBERS, found, strict=True), map(callable, found)))


def in_signal_handler() -> bool:
    """Was this called from a handler? It can come between any two lines of the main thread."""
    handlers = [getattr(x, "func", x) for x in signal_handlers().values()]
    codes = {getattr(function, "__code__", None) for x in handlers for function in (x, type(x).__call__)} - {None}
    return bool(codes) and any(frame.f_code in codes for frame, _ in traceback.walk_stack(sys._getframe()))


@contextmanager
def postponed_signals(interrupt: bool = False) -> Iterator[None]:
    """Postpone signal handlers to the end of the block. Ctrl-C is postponed only with `interrupt`."""
    handlers = signal_handlers() if threading.current_thread() is threading.main_thread() else {}
    if not interrupt:
        handlers = {n: x for n, x in handlers.items() if x is not _signal.default_int_handler}
    arrived: dict[int, Any] = {}  # as in the system, a signal that is already waiting does not count twice
    try:
        for number in handlers:
            _signal.signal(number, arrived.__setitem__)
        yield
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        for number, frame in arrived.items():
            handlers[number](number, frame)
