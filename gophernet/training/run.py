"""A training run, epoch by epoch."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..nn.module import Module
from ..nn.optim.optimizers import Optimizer
from ..nn.optim.schedules import Schedule
from .history import EarlyStopping, History
from .progress import Progress
from .samples import Samples
from .stepping import Stepper
from .trouble import DivergenceError, all_finite, faulty_op, likely_cause

_SECONDS_AT_ONCE, _FEWEST_AT_ONCE = 0.08, 4


@dataclass
class Run:
    """What `fit` was asked to do, checked, and how far it has got."""

    model: Module
    loss: Callable[..., Any]
    optimizer: Optimizer
    samples: Samples
    validation: Samples | None
    epochs: int
    spans: list[tuple[int, int]]
    schedule: Schedule | None
    shuffler: np.random.Generator | None
    stopping: EarlyStopping | None
    stepper: Stepper
    history: History
    progress: Progress | None = None
    may_hurry: bool = False  # does nothing look at the model between epochs, as a user's schedule might?
    keeps_grads: bool = False  # for a callback to see
    best: dict[str, Any] = field(default_factory=dict)  # the weights of the best epoch

    def __post_init__(self) -> None:
        self.steps_per_epoch = sum(count for count, _ in self.spans)
        self.tensors = list({id(x): x for x in (*self.model.tensors().values(), *self.optimizer.parameters)}.values())
        self.in_order = np.arange(len(self.samples))

    def train_epoch(self) -> None:
        """Go once through the rows, and add to the history. If that diverges, undo it and raise."""
        history, started = self.history, time.perf_counter()
        before = [tensor.detach() for tensor in self.tensors]
        scales = self._scales(history.epochs)
        try:
            loss = self._take_steps(scales)
        except IndexError:
            self.samples.score(self.model, self.loss)  # native code knows only that an index was bad; this says why
            raise
        if not (math.isfinite(loss) and all_finite(self.optimizer.parameters)):
            raise self._undo(before)
        scores = () if self.validation is None else self.validation.score(self.model, self.loss)
        if scores and not math.isfinite(scores[0]):
            raise self._undo(before)
        for series, value in zip((history.validation_loss, history.validation_accuracy), scores, strict=False):
            if value is not None:
                series.append(value)
        self._note(loss, scales, time.perf_counter() - started)
        if self.stopping:
            self.stopping.judge(history)
            if self.stopping.restore_best and history.best_epoch == history.epochs:
                self.best = self.model.state_dict()

    def train_short_epochs(self) -> bool:
        """If epochs are so short that the Python between them counts, take several at once. Returns whether it did.

        The results are those of `train_epoch`. If anything goes wrong, all is put back for that to find it.
        """
        history, started = self.history, time.perf_counter()
        if not (self.may_hurry and history.epochs and self.stepper.can_run_epochs(len(self.samples))):
            return False
        count = min(self.epochs - history.epochs, int(_SECONDS_AT_ONCE / max(history.seconds[-1], 1e-4)))
        if count < _FEWEST_AT_ONCE:
            return False
        before, shuffler = self.stepper.state(), copy.deepcopy(self.shuffler)
        scales = [self._scales(history.epochs + i) for i in range(count)]
        try:
            losses = self._take_epochs(scales)
        except IndexError:
            losses = [math.nan]
        if not (all(map(math.isfinite, losses)) and all_finite(self.optimizer.parameters)):
            for tensor, earlier in before:
                tensor.data = earlier
            self.shuffler, self.may_hurry = shuffler, False
            return False
        seconds = (time.perf_counter() - started) / count
        for loss, own in zip(losses, scales, strict=True):
            self._note(loss, own, seconds)
        if self.progress:
            self.progress.update(0, losses[-1])
        return True

    def _take_epochs(self, scales: list[Any]) -> list[float]:
        orders, parts, steps, rows = np.stack([self._order() for _ in scales]), [], 0, 0
        for count, size in self.spans:
            parts.append([orders[:, rows : rows + count * size].reshape(-1, size)])
            parts[-1] += (
                [np.concatenate([x[steps : steps + count] for x in scales])] if self.schedule is not None else []
            )
            steps, rows = steps + count, rows + count * size
        with np.errstate(all="ignore"):
            sums = zip(self.stepper.run_epochs(parts, len(scales)), self.spans, strict=True)
            return (np.sum([summed * size for summed, (_, size) in sums], 0) / rows).tolist()

    def _note(self, loss: float, scales: np.ndarray | None, seconds: float) -> None:
        self.history.loss.append(loss)
        self.history.rate.append(self.optimizer.lr * (1 if scales is None else float(scales[-1])))
        self.history.seconds.append(seconds)

    def _order(self) -> np.ndarray:
        return self.in_order if self.shuffler is None else self.shuffler.permutation(len(self.samples))

    def _scales(self, epoch: int) -> np.ndarray | None:
        if self.schedule is None:
            return None
        count = self.steps_per_epoch
        steps = np.arange(epoch * count, (epoch + 1) * count)
        scales = np.empty(count)
        scales[:] = self.schedule(steps, self.epochs * count, count)
        if not 0 <= scales.min() <= scales.max() < math.inf:
            raise ValueError("A schedule must return finite factors of 0 or more.")
        return scales

    def _take_steps(self, scales: np.ndarray | None) -> float:
        """The epoch's mean loss. It ends early once that is not finite."""
        order, steps, rows, total = self._order(), 0, 0, 0.0
        for count, size in self.spans:
            batches = order[rows : rows + count * size].reshape(count, size)
            factors = None if scales is None else scales[steps : steps + count]
            keep_grads = self.keeps_grads and steps + count == self.steps_per_epoch
            for taken, summed in self.stepper.run(batches, factors, keep_grads):
                steps, rows, total = steps + taken, rows + taken * size, total + summed * size
                if not math.isfinite(total):
                    return total
                if self.progress:
                    self.progress.update(steps, total / rows)
        return total / rows

    def _undo(self, before: list[Any]) -> Exception:
        """Go back to the start of the epoch, and return the error that says why."""
        self._restore(before)
        self.optimizer.reset()
        fault = self.samples.flaw()
        if fault is None and not self.history.epochs:
            fault = faulty_op(self.model, self.loss, self.samples)
            self._restore(before)  # looking may have moved running averages
        cause = fault or likely_cause(self.samples, self.optimizer.lr)
        error = DivergenceError(f"Training diverged in epoch {self.history.epochs + 1}. {cause}")
        error.history = self.history
        return error

    def _restore(self, values: list[Any]) -> None:
        for tensor, earlier in zip(self.tensors, values, strict=True):
            tensor.data = earlier
