"""Noticing that a traced function drew from Python's or NumPy's generators, as machine code would not."""

from __future__ import annotations

import dis
import itertools
import random
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .runtime.threads import WORKER


def generator_state(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How to read and set a random generator's position."""
    if isinstance(generator, random.Random) and not isinstance(generator, random.SystemRandom):
        return generator.getstate, generator.setstate
    if type(generator).__module__.startswith("numpy.random"):
        if hasattr(generator, "get_state"):  # the older kind, which also keeps a spare normal number
            return lambda: generator.get_state(legacy=False), generator.set_state
        bits = getattr(generator, "bit_generator", generator)
        if hasattr(bits, "random_raw"):
            return lambda: bits.state, lambda state: setattr(bits, "state", state)
    return None


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return all(_same(a[key], b[key]) for key in a)
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b


def names_shared_random(code: types.CodeType, space: dict[str, Any]) -> bool:
    """Does the code say `np.random` or `random`, by whatever names its globals give those modules?"""
    for first, second in itertools.pairwise(dis.get_instructions(code)):
        owner = space.get(first.argval) if first.opname == "LOAD_GLOBAL" else None
        if owner is random or (owner is np and second.argval == "random"):
            return True
    return any(names_shared_random(x, space) for x in code.co_consts if isinstance(x, types.CodeType))


class Positions:
    """Where the function's own generators stand, and the two that all threads share."""

    def __init__(self, own: list[tuple[str, Any]], names_random: bool) -> None:
        shared = [("Python's random module", random.random.__self__)]  # type: ignore[attr-defined]
        if "numpy.random" in sys.modules:
            shared.append(("np.random", np.random.normal.__self__))  # type: ignore[attr-defined]
        alone = sum(thread.name != WORKER for thread in threading.enumerate()) == 1
        reached = {id(generator) for _, generator in own}
        self.positions = [
            (f"the generator {name}", alone or names_random or id(generator) in reached, *access, access[0]())
            for name, generator in shared + own
            if (access := generator_state(generator))
        ]

    def undo_draws(self) -> tuple[list[str], list[str]]:
        """Names the generators that moved: those now put back, and those left because another thread may have drawn."""
        ours: list[str] = []
        doubtful: list[str] = []
        for name, is_ours, get, put, position in self.positions:
            if not _same(get(), position):
                (ours if is_ours else doubtful).append(name)
                if is_ours:
                    put(position)
        return ours, doubtful
