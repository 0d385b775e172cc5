"""One training step, and an epoch of them."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.module import Module
from ..nn.optim.optimizers import Optimizer, clip_grad_norm_
from ..nn.optim.schedules import Schedule
from .divergence import DivergenceError, all_finite, faulty_op, likely_cause
from .history import EarlyStopping, History
from .progress import ProgressLine
from .samples import Samples

# Compiled steps run in chunks, between which progress is shown and the loss is checked. A chunk must be long enough to
# repay entering native code. Its length never depends on the clock, so that results cannot either.
_CHUNK_STEPS, _CHUNK_ROWS = 256, 32_768


def parameters_of(*parts: Any) -> list[mg.Tensor]:
    """The parameters of those parts that are modules. A loss may have some, such as a learned noise level."""
    return [parameter for part in parts if isinstance(part, Module) for parameter in part.parameters()]


def make_step(
    model: Module,
    loss: Callable[..., Any],
    optimizer: Optimizer,
    samples: Samples,
    augment: Callable[[mg.Tensor], mg.Tensor] | None,
    clip_norm: float | None,
) -> Callable[..., mg.Tensor]:
    """The function that trains on the rows with given indices, and returns their loss.

    The compiler watches everything in its closure, so that holds only what a step needs.
    """
    columns = samples.tensors
    parameters = list({id(x): x for x in (*optimizer.parameters, *parameters_of(model, loss))}.values())

    def step(rows: mg.Tensor, scale: Any = None) -> mg.Tensor:
        for parameter in parameters:
            parameter.grad = None
        inputs, *answers = (column[rows] for column in columns)
        value = loss(model(inputs if augment is None else augment(inputs)), *answers)
        value.backward()
        if clip_norm is not None:
            clip_grad_norm_(optimizer.parameters, clip_norm)
        optimizer.step() if scale is None else optimizer.step(scale=scale)
        return value.detach()

    return step


def batch_spans(rows: int, batch_size: int, smallest: int) -> list[tuple[int, int]]:
    """An epoch as runs of equal batches, (count, size). A last batch under `smallest` joins the one before it."""
    count, rest = divmod(rows, batch_size)
    if count and 0 < rest < smallest:
        count, rest = count - 1, rest + batch_size
    return [span for span in ((count, batch_size), (1, rest)) if all(span)]


@dataclass
class Trainer:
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
    steps: "mg.Repeater"
    history: History
    keeps_grads: bool  # those of an epoch's last step, for a callback to see
    progress: ProgressLine | None = None
    best: dict[str, Any] = field(default_factory=dict)  # the weights of the best epoch

    def __post_init__(self) -> None:
        self.steps_per_epoch = sum(count for count, _ in self.spans)
        self.tensors = list({id(x): x for x in (*self.model.tensors().values(), *self.optimizer.parameters)}.values())
        self.in_order = np.arange(len(self.samples))

    def train_epoch(self) -> None:
        """Go once through the rows, and add to the history. If that diverges, undo it and raise."""
        history, started = self.history, time.perf_counter()
        before, scales = [tensor.numpy() for tensor in self.tensors], self._scales()
        try:
            loss = self._take_steps(scales)
        except IndexError:
            if self.steps.skipping:  # native code knows only that an index was bad; the layers say why
                self.samples.score(self.model, self.loss)
            raise
        if not (math.isfinite(loss) and all_finite(self.optimizer.parameters)):
            raise self._undo(before)
        scores = () if self.validation is None else self.validation.score(self.model, self.loss)
        if scores and not math.isfinite(scores[0]):
            raise self._undo(before)
        for series, value in zip((history.validation_loss, history.validation_accuracy), scores, strict=False):
            if value is not None:
                series.append(value)
        history.loss.append(loss)
        history.rate.append(self.optimizer.lr * (1 if scales is None else float(scales[-1])))
        history.seconds.append(time.perf_counter() - started)
        if self.stopping:
            self.stopping.judge(history)
            if self.stopping.restore_best and history.best_epoch == history.epochs:
                self.best = self.model.state_dict()

    def _scales(self) -> np.ndarray | None:
        if self.schedule is None:
            return None
        count = self.steps_per_epoch
        scales = np.empty(count)
        scales[:] = self.schedule(np.arange(count) + self.history.epochs * count, self.epochs * count, count)
        if not 0 <= scales.min() <= scales.max() < math.inf:
            raise ValueError("A schedule must return finite factors of 0 or more.")
        return scales

    @np.errstate(all="ignore")  # a loss that overflows is reported once, as divergence
    def _take_steps(self, scales: np.ndarray | None) -> float:
        """The epoch's mean loss. It ends early once that is not finite."""
        order = self.in_order if self.shuffler is None else self.shuffler.permutation(len(self.samples))
        steps, rows, total = 0, 0, 0.0
        for left, size in self.spans:
            longest = max(_CHUNK_STEPS, _CHUNK_ROWS // size)
            while left and math.isfinite(total):
                count = left if left < 2 * longest else longest
                chunk = [order[rows : rows + count * size].reshape(count, size)]
                chunk += [] if scales is None else [scales[steps : steps + count]]
                keep_grads = self.keeps_grads and steps + count == self.steps_per_epoch
                count, losses = self.steps.advance(*chunk, keep_grads=keep_grads)
                left, steps, rows = left - count, steps + count, rows + count * size
                total += float(np.add.reduce(losses.numpy(), None, np.float64)) * size
                if self.steps.refusal and self.history.eager_reason is None:
                    self.history.compiled, self.history.eager_reason = False, self.steps.refusal
                    print(f"Training eagerly, which is slower. {self.steps.refusal}", file=sys.stderr)
                if self.progress:
                    self.progress.update(steps, total / rows)
        return total / rows

    def _undo(self, before: list[np.ndarray]) -> Exception:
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

    def _restore(self, values: list[np.ndarray]) -> None:
        for tensor, earlier in zip(self.tensors, values, strict=True):
            tensor.data = earlier
