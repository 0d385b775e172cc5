"""What the passes produce, and code is written from."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from ...graph import Graph
from .. import costs
from ..kernels import Buffer, Kernel, Round, round_up, with_bodies
from ..processor import Processor
from .late_updates import Deferral
from .tasks import staging_bytes


@dataclass
class Plan:
    """Everything about a program but its machine code."""

    simplified: Graph
    rounds: list[Round]
    deferrals: list[Deferral]
    sources: dict[int, Buffer]  # by position in the traced graph
    results: list[Buffer]
    target: Processor
    cores: int
    scratch_start: int

    @functools.cached_property
    def kernels(self) -> list[Kernel]:
        return with_bodies([kernel for together in self.rounds for kernel in together.kernels])

    @functools.cached_property
    def scratch_bytes(self) -> int:
        """Each thread's room for staging."""
        return round_up(max(map(staging_bytes, self.kernels), default=0), costs.LINE)

    @property
    def arguments(self) -> list[Buffer]:
        return [buffer for buffer in self.sources.values() if buffer.role == "argument"]

    @property
    def steady_rounds(self) -> list[Round]:
        """What runs at each step in the middle of a scan."""
        merged = {kernel for deferral in self.deferrals for kernel in (deferral.reader, deferral.update)}
        return [x for x in self.rounds if x.kernels[0] not in merged] + [Round([x.both]) for x in self.deferrals]

    @property
    def shareable(self) -> list[tuple[int, float]]:
        """For each round that cores can share: its cycles, and those of all its runs in a step."""
        return _shareable(self.steady_rounds, 1)

    @functools.cached_property
    def threads(self) -> int:
        return self.cores if _shareable(self.rounds, 1) else 1

    @property
    def arena_bytes(self) -> int:
        return self.scratch_start + self.threads * self.scratch_bytes


def _shareable(rounds: list[Round], runs: int) -> list[tuple[int, float]]:
    found = []
    for together in rounds:
        if together.parallel:
            found.append((int(together.cycles), runs * together.cycles))
        elif loop := together.kernels[0].loop:
            found += _shareable(loop.rounds, runs * loop.length)
    return found
