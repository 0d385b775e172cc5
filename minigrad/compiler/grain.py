"""Finding out, while a program runs, how small a kernel is still worth sharing between cores.

That cannot be known beforehand. It depends on whether the cores share a cache and on what else they are doing, and in
a virtual machine both change by the second. Results are the same either way, so the choice is free to follow the clock.
"""

from __future__ import annotations

import itertools
import math

ALONE = 1 << 62  # a grain that no kernel reaches
GRAINS = (0, 40_000, 200_000)  # in cycles; a kernel above the last always gains
TRIAL_CYCLES = 5e6


class GrainTuner:
    """Runs at the best grain so far, and now and then gives another a short trial."""

    def __init__(self, shareable: list[int], step_cycles: float) -> None:
        self.step_cycles = step_cycles
        grains: list[int] = []
        for grain in GRAINS:
            # Worth a trial only if it treats a fair part of the step differently.
            if not grains or sum(x for x in shareable if grains[-1] <= x < grain) > 0.05 * step_cycles:
                grains.append(grain if grain <= max(shareable, default=0) else ALONE)
        self.grain = self.best = grains[0]
        self.others = itertools.cycle(grains)
        self.best_seconds = math.inf  # for a step
        self.steps, self.seconds = 0, 0.0
        self.cycles_left = 2 * TRIAL_CYCLES if len(grains) > 1 else math.inf

    def observe(self, steps: int, seconds: float) -> None:
        self.steps, self.seconds = self.steps + steps, self.seconds + seconds
        self.cycles_left -= steps * self.step_cycles
        if self.cycles_left > 0:
            return
        each = self.seconds / max(self.steps, steps)
        self.steps, self.seconds = 0, 0.0
        if self.grain == self.best:
            self.best_seconds, self.cycles_left = each, TRIAL_CYCLES
            self.grain = next(grain for grain in self.others if grain != self.best)
        else:
            # A trial that lost badly is put off for longer, so that trials cost about a hundredth of the time.
            self.cycles_left = TRIAL_CYCLES * min(max(100 * (each / self.best_seconds - 1), 10), 200)
            self.best = self.grain = self.grain if each < self.best_seconds else self.best
