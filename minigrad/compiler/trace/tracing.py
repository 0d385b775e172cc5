"""Recording a function, and making sure that the recording tells the whole story."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...autograd import GradCell
from ...graph import Recording, refuse, run_recorder
from ...purity import Survey


def require_sight(survey: Survey) -> None:
    if survey.unseen:
        refuse(
            f"it uses {', '.join([*dict.fromkeys(survey.unseen)][:3])}, which a trace cannot see into",
            "Get such values outside the function and pass them in as arrays, and draw from mg.random",
        )


def trace(function: Callable[..., Any], args: tuple[Any, ...], survey: Survey, rehearsed: bool = False) -> Recording:
    """Tensors are left as they were. What the function does to other objects stays done, and is refused.

    Large results are left as zeros, unless the function might keep one. A `rehearsed` one is known not to.
    """
    require_sight(survey)
    with _signals_postponed():
        recording = run_recorder(function, args, sketch=rehearsed or survey.is_harmless)
        if survey.may_write:
            require_unchanged(survey)
        if survey.effects and not _same(recording, run_recorder(function, args, sketch=False)):
            refuse(
                "two runs on the same input differed, so it depends on a cache or a random generator",
                "Pass such values as arguments, and draw from mg.random",
            )
    if not {x.grad for x in recording.holders.values() if type(x) is GradCell}.isdisjoint(survey.tensors):
        refuse("it reaches one gradient both as .grad and by another name", "Keep a .copy() under that name")
    return recording


def require_unchanged(survey: Survey) -> None:
    if changed := survey.changes():
        refuse(
            f"it changes {', '.join(changed[:3])}, which machine code would not do again",
            "Return what is to be kept, and store it outside the function. Draw from mg.random",
        )


def _same(first: Recording, second: Recording) -> bool:
    constants = [at for at in first.values if at not in first.holders]
    return (first.graph, first.returned) == (second.graph, second.returned) and all(
        np.asarray(first.values[at]).tobytes() == np.asarray(second.values[at]).tobytes() for at in constants
    )


@contextmanager
def _signals_postponed() -> Iterator[None]:
    """A signal's handler runs on the main thread, where it would become a part of the trace."""
    numbers = signal.valid_signals() if threading.current_thread() is threading.main_thread() else ()
    handlers = {n: x for n in numbers if callable(x := signal.getsignal(n)) and x is not signal.default_int_handler}
    arrived: list[Any] = []
    try:
        for number in handlers:
            signal.signal(number, lambda *call: arrived.append(call))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for call in arrived:
            handlers[call[0]](*call)
