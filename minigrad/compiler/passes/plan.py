"""What the passes produce, and code is written from."""

from __future__ import annotations

from dataclasses import dataclass

from ...graph import Graph
from ..kernels import Buffer, Kernel
from ..processor import Processor
from .late_updates import Deferral
from .rounds import Round


@dataclass
class Plan:
    """Everything about a program but its machine code."""

    simplified: Graph
    kernels: list[Kernel]
    rounds: list[Round]
    deferrals: list[Deferral]
    sources: dict[int, Buffer]  # by position in the traced graph
    results: list[Buffer]
    target: Processor
    threads: int
    scratch_start: int
    scratch_bytes: int  # for each thread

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
