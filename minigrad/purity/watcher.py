"""Seeing which Python functions really run, through `sys.setprofile`."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from ..signals import signal_handlers
from .allowed import home, is_library, is_trusted

_active = threading.local()


class Watcher:
    """Runs functions, and notes whether any of the user's code ran in them. Subclasses record more."""

    def __init__(self) -> None:
        self.ran_user_code = self.blind = False  # blind: no call seen, as at a debugger prompt
        self.until: CodeType | None = None  # watching ends early once a call of this has returned
        self.ignored: dict[int, CodeType] = {}  # by id: code whose calls, and the C calls that it names, do not matter

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`. A profiler that was already running is kept."""
        earlier: Any = sys.getprofile()
        gc_was_enabled, outer = gc.isenabled(), getattr(_active, "watcher", None)
        self.blind, importing, last = True, None, None  # an import happens only once, so what it runs does not count

        def hook(frame: FrameType, event: str, arg: Any) -> None:
            nonlocal importing, last
            if callable(earlier):
                earlier(frame, event, arg)
            if id(code := frame.f_code) in self.ignored and (event != "c_call" or arg.__name__ in code.co_names):
                return
            if event == "return":
                if frame is importing:
                    importing = None
                elif frame is last and arg is not None:
                    stop()
            elif importing is None and event == "call":
                self.blind, module = False, str(frame.f_globals.get("__name__"))
                if last is None and frame.f_code is self.until:
                    last = frame
                if module.startswith(("importlib._bootstrap", "_frozen_importlib")):
                    importing = frame
                else:
                    self.called(frame, module)
            elif importing is None and event == "c_call":
                self.called_c(frame, arg)

        def stop() -> None:  # before Python 3.12, cProfile must be restored with its enable()
            earlier.enable() if hasattr(earlier, "enable") and not callable(earlier) else sys.setprofile(earlier)

        gc.disable()  # the collector would run other objects' finalizers in the middle of the function
        try:
            _active.watcher = self
            sys.setprofile(hook)
            return (lambda: function(*args))()
        finally:
            stop()
            _active.watcher, importing, last = outer, None, None
            if gc_was_enabled:
                gc.enable()
            self.ran_user_code |= self.blind

    def called(self, frame: FrameType, module: str) -> None:
        """A Python function of `module` begins."""
        self.ran_user_code = self.ran_user_code or not (is_library(module) or is_trusted(module.partition(".")[0]))

    def called_c(self, frame: FrameType, function: Any) -> None:
        """`frame` is about to call a function that is written in C."""


def is_checking_purity() -> bool:
    """Is a purity check running on this thread? Then compiled functions must run eagerly."""
    return type(getattr(_active, "watcher", None)) not in (type(None), Watcher)


def runs_concurrently() -> bool:
    """Could the user's code run at any moment, on another thread or as a signal's handler?"""
    handlers = [getattr(x, "__func__", x) for x in signal_handlers().values()]
    targets = [getattr(x, "_target", None) for x in threading.enumerate() if x is not threading.current_thread()]
    return any(type(x) is FunctionType and not is_library(home(x)) for x in handlers) or not all(
        str(getattr(x, "__module__", "")).startswith("minigrad.") for x in targets
    )
