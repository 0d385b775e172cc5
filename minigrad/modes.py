"""The switches that change what an op does besides computing. Each thread has its own."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
Scope = tuple[Any, "Scope | None"]  # a label and the enclosing scope; each call makes a distinct tuple


class Mode:
    __slots__ = ("grad", "origins", "recorder", "scope", "variables")

    def __init__(self) -> None:
        self.grad = True  # do results remember how they were made?
        self.variables: tuple[Any, ...] = ()  # the nodes that mg.grad and its kin are now differentiating by
        self.recorder: Any = None  # told of every op while a function is traced
        self.origins: dict[int, str] | None = None  # each node's source line, under detect_anomaly
        self.scope: Scope | None = None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


current = _PerThread()


class Setting(ContextDecorator):
    """Sets one switch for a `with` block or a decorated function."""

    def __init__(self, switch: str, value: Any) -> None:
        self.switch, self.value = switch, value
        self.earlier: list[Any] = []

    def _recreate_cm(self) -> Setting:
        return Setting(self.switch, self.value)  # a decorated function may run in several threads

    def __call__(self, function: Any) -> Any:
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError("A generator's body runs after its call has ended. Use a `with` block around each result.")
        return super().__call__(function)

    def __enter__(self) -> None:
        self.earlier.append(getattr(current.mode, self.switch))
        setattr(current.mode, self.switch, self.value)

    def __exit__(self, *error: object) -> None:
        setattr(current.mode, self.switch, self.earlier.pop())


def no_grad() -> Setting:
    """Inside this block or decorated function, ops build no graph and parameters may be assigned to."""
    return Setting("grad", False)


def enable_grad() -> Setting:
    """Build graphs again inside `no_grad`."""
    return Setting("grad", True)


def detect_anomaly() -> Setting:
    """Inside this block, raise `FloatingPointError` at the op that first makes a NaN or infinity, forward or backward.

    Compiled functions run eagerly meanwhile, so that they are checked too.
    """
    return Setting("origins", {})


def is_tracing() -> bool:
    """Is a function being traced? Then no tensor's value may be read."""
    return current.mode.recorder is not None


def scoped(label: Any, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    """Call `function`, marking the ops that it runs as one group for drawings."""
    mode = current.mode
    outer = mode.scope
    mode.scope = (label, outer)
    try:
        return function(*args, **kwargs)
    finally:
        mode.scope = outer


def source_line() -> str:
    """The innermost line now running that belongs to the user."""
    import linecache

    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("minigrad.", "gophernet.nn", "numpy.")):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"{file}, line {line}: {linecache.getline(file, line).strip()}".rstrip(": ")


def check_finite(result: Any, inputs: list[Any], culprit: str, line: str) -> None:
    for test, what in (np.isnan, "a NaN"), (np.isinf, "an infinity"):
        if test(result).any() and not any(test(value).any() for value in inputs):
            raise FloatingPointError(f"{culprit} made {what}, at {line}")
