"""Finding out, while a program runs, how small a kernel is still worth sharing between cores.

That cannot be known beforehand. It depends on whether the cores share a cache and on what else they are doing, and in
a virtual machine both change by the second. Results are the same either way, so the choice is free to follow the clock.
"""

from __future__ import annotations

import threading
from collections.abc import Generator

ALONE = 1 << 62  # a grain that no kernel reaches
GRAINS = (0, 40_000, 200_000)  # in cycles; a kernel above the last always gains
# In seconds. A worker that wakes may wait a scheduler's tick for its own core, and data takes a few steps to move over.
WAKING, SETTLING, TRIAL, WATCH, LONGEST = 0.008, 0.0003, 0.002, 0.02, 0.5
CALL = 0.03  # the longest stretch in native code, so that Ctrl-C gets through

Phase = tuple[int, bool, float]  # the grain, whether workers are awake, and for how many seconds


class GrainTuner:
    """Runs at the best grain so far, and now and then gives each a short trial."""

    def __init__(self, shareable: list[int], step_cycles: float) -> None:
        grains: list[int] = []
        for grain in GRAINS:
            # Worth a trial only if it treats a fair part of the step differently.
            if not grains or sum(x for x in shareable if grains[-1] <= x < grain) > 0.05 * step_cycles:
                grains.append(grain if grain <= max(shareable, default=0) else ALONE)
        self.phases, self.lock = _phases(grains), threading.Lock()
        self.grain, self.awake, self.seconds_left = next(self.phases)
        self.step_seconds = step_cycles / 3e9  # until it is measured
        self.steps, self.seconds = 0, 0.0

    @property
    def next_steps(self) -> int:
        """How many steps a scan should take before it reports back."""
        return int(min(self.seconds_left, CALL) / self.step_seconds) + 1

    def observe(self, steps: int, seconds: float) -> None:
        self.steps, self.seconds = self.steps + steps, self.seconds + seconds
        if seconds < self.seconds_left:
            self.seconds_left -= seconds
        elif self.lock.acquire(blocking=False):  # threads may share a program
            self.step_seconds = max(self.seconds, seconds) / max(self.steps, steps)
            self.steps, self.seconds = 0, 0.0
            self.grain, self.awake, self.seconds_left = self.phases.send(self.step_seconds)
            self.lock.release()


def _phases(grains: list[int]) -> Generator[Phase, float, None]:
    """Each phase is told how long a step took in it."""
    best = grains[0]
    while len(grains) == 1:
        yield best, True, LONGEST
    while True:
        yield best, True, WAKING
        times = {}
        for grain in sorted(grains, key=lambda grain: grain != best):
            yield grain, True, SETTLING
            times[grain] = yield grain, True, TRIAL
        best, second = sorted(times, key=times.__getitem__)[:2]
        # The dearer the trials were, the longer the next ones wait, unless the winner falls behind.
        loss = sum(1 - times[best] / time for time in times.values())
        wait = max(TRIAL, 2 * times[best]) * min(LONGEST / TRIAL, 20 + 200 * loss)
        for _ in range(round(wait / max(WATCH, times[best]))):
            if (yield best, best != ALONE, WATCH) > 1.1 * times[second]:
                break
