"""What the passes produce, and code is written from."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from ...graph import Graph
from .. import costs
from ..kernels import Buffer, Kernel, round_up
from ..processor import Processor
from .late_updates import Deferral
from .rounds import Round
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
    threads: int
    scratch_start: int

    @functools.cached_property
    def kernels(self) -> list[Kernel]:
        return [kernel for together in self.rounds for kernel in together.kernels]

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
    def arena_bytes(self) -> int:
        return self.scratch_start + self.threads * self.scratch_bytes
