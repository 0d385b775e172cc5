"""One training step, and an epoch of them."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.module import Module
from ..nn.optim.optimizers import Optimizer, clip_grad_norm_
from ..nn.optim.schedules import LRScheduler, ReduceLROnPlateau, Schedule
from .divergence import DivergenceError, all_finite, faulty_op, likely_cause, nonfinite_row, snapshot
from .history import EarlyStopping, History
from .inputs import feed
from .loaders import runs_no_user_code
from .progress import ProgressLine
from .samples import Batches, Samples, loaded_parts
from .scoring import score

_thread_confined = ContextVar("thread_confined", default=False)


@contextmanager
def thread_confined(promise: bool = True) -> Iterator[bool]:
    """Tell `fit` that no other thread can reach the model, so it need not retrace. Yields the previous setting."""
    earlier, token = _thread_confined.get(), _thread_confined.set(promise)
    try:
        yield earlier
    finally:
        _thread_confined.reset(token)


def parameters_of(*parts: Any) -> list[mg.Tensor]:
    """The parameters of those parts that are modules. A loss may have some, such as a learned noise level."""
    return [parameter for part in parts if isinstance(part, Module) for parameter in part.parameters()]


def make_step(
    model: Module,
    loss: Callable[..., Any],
    optimizer: Optimizer,
    columns: Any,
    augment: Callable[..., Any] | None,
    clip_norm: float | None,
) -> Callable[..., mg.Tensor]:
    """The function that trains on a batch and returns its loss. Given `columns`, a batch is an array of row indices.

    The compiler inspects the step's closure, so the closure holds only what a step needs.
    """
    parameters = list({id(x): x for x in (*optimizer.parameters, *parameters_of(model, loss))}.values())

    def step(batch: Any, scale: Any = None) -> mg.Tensor:
        for parameter in parameters:
            parameter.grad = None
        inputs, *answers = batch if columns is None else mg.map_leaves(lambda column: column[batch], columns)
        value = loss(feed(model, inputs if augment is None else feed(augment, inputs)), *answers)
        value.backward()
        if clip_norm is not None:
            clip_grad_norm_(optimizer.parameters, clip_norm)
        optimizer.step() if scale is None else optimizer.step(scale=scale)
        return value.detach()

    return step


@dataclass
class Trainer:
    """What `fit` was asked to do, checked, and how far it has got."""

    model: Module
    loss: Callable[..., Any]
    optimizer: Optimizer
    samples: Samples | Batches
    validation: Samples | Batches | None
    metrics: dict[str, Any]
    epochs: int
    schedule: Schedule | None  # which scales the rate at every step
    scheduler: LRScheduler | None  # which sets it after every epoch
    shuffler: np.random.Generator | None
    stopping: EarlyStopping | None
    steps: "mg.Repeater"
    history: History
    keeps_grads: bool  # those of an epoch's last step, for a callback to see
    progress: ProgressLine | None = None
    is_thread_confined: bool = False
    batch_size: int = 0  # that of an epoch's first step
    best: dict[str, Any] = field(default_factory=dict)  # the weights of the best epoch

    def __post_init__(self) -> None:
        self.tensors = list({id(x): x for x in (*self.model.tensors().values(), *self.optimizer.parameters)}.values())

    def train_epoch(self) -> None:
        """Go once through the rows, and add to the history. If that diverges, undo it and raise."""
        history, started = self.history, time.perf_counter()
        self._retrace_if_threaded()
        scales = None if self.schedule is None else self.steps.between(self._scales, self.schedule)
        before = [snapshot(tensor) for tensor in self.tensors]
        try:
            loss = self._take_steps(scales)
        except IndexError:
            if self.steps.skipping:  # native code knows only that an index was bad; the layers say why
                score(self.model, self.loss, loaded_parts(self.samples), {})
            raise
        if not (math.isfinite(loss) and all_finite(self.optimizer.parameters)):
            raise self._undo(before)
        last_scale = 1 if scales is None else float(scales[-1])
        scores = self._epoch_scores() | {"loss": loss, "rate": self.optimizer.lr * last_scale}
        if not math.isfinite(scores.get("validation_loss", 0)):
            raise self._undo(before)
        history.add(scores | {"seconds": time.perf_counter() - started})
        if isinstance(self.scheduler, ReduceLROnPlateau):
            measures = ["validation_loss", "loss"] if self.scheduler.mode == "min" else ["validation_accuracy"]
            if not (known := [scores[name] for name in measures if name in scores]):
                raise ValueError('With mode="max", the scheduler watches the validation accuracy, but there is none.')
            self.steps.between(self.scheduler.step, known[0])
        elif self.scheduler:
            self.steps.between(self.scheduler.step)
        if self.stopping:
            self.steps.between(self.stopping.judge, history)
            if self.stopping.restore_best and history.best_epoch == history.epochs:
                self.best = self.steps.between(self.model.state_dict)

    def _retrace_if_threaded(self) -> None:
        if not self.is_thread_confined:
            self.steps.forget(if_concurrent=True)

    def _epoch_scores(self) -> dict[str, float]:
        if not self.metrics and self.validation is None:
            return {}
        # Skip the purity check if a callback or a thread will force a retrace anyway.
        self.steps.forget() if self.keeps_grads else self._retrace_if_threaded()
        if isinstance(self.validation, Batches) and not runs_no_user_code(self.validation.loader):
            return self.steps.between(self._scores)
        return self.steps.recurring("scores", self._scores, self.model, self.loss, self.metrics)

    def _scores(self) -> dict[str, float]:
        functions, scores = {name: x for name, x in self.metrics.items() if callable(x)}, {}
        if self.metrics:
            trained = score(self.model, self.loss, self.samples.parts(), functions)
            if not self.metrics.keys() <= trained.keys():
                raise ValueError("These targets are not one array of classes, so they have no accuracy.")
            scores = {name: trained[name] for name in self.metrics}
        if self.validation is not None:
            held_out = score(self.model, self.loss, self.validation.parts(), functions, self.batch_size)
            scores |= {f"validation_{name}": value for name, value in held_out.items()}
        return scores

    def _scales(self, schedule: Schedule) -> np.ndarray:
        count = self.samples.steps
        scales = np.empty(count)
        scales[:] = schedule(np.arange(count) + self.history.epochs * count, self.epochs * count, count)
        if not 0 <= scales.min() <= scales.max() < math.inf:
            raise ValueError("A schedule must return finite factors of 0 or more.")
        return scales

    @np.errstate(all="ignore")  # a loss that overflows is reported once, as divergence
    def _take_steps(self, scales: np.ndarray | None) -> float:
        """The epoch's mean loss. It ends early once that is not finite."""
        steps, rows, total = 0, 0, 0.0
        for batches, left, size in self.samples.chunks(self.shuffler):
            self.batch_size = self.batch_size if steps else size
            while left:
                factors = [] if scales is None else [scales[min(steps, len(scales) - 1) :][:left]]
                keep_grads = self.keeps_grads and steps + left >= self.samples.steps
                count, losses = self.steps.advance(batches, *factors, keep_grads=keep_grads, undisturbed=True)
                left, steps, rows = left - count, steps + count, rows + count * size
                batches = batches[count:] if left else None
                total += float(np.add.reduce(losses.numpy(), None, np.float64)) * size
                if self.steps.refusal and self.history.eager_reason is None:
                    self.history.compiled, self.history.eager_reason = False, self.steps.refusal
                    print(f"Training eagerly, which is slower. {self.steps.refusal}", file=sys.stderr)
                if not math.isfinite(total):
                    return total
                if self.progress:
                    self.progress.update(steps, total / rows)
        return total / rows

    def _undo(self, before: list[np.ndarray]) -> Exception:
        """Go back to the start of the epoch, and return the error that says why."""
        self._restore(before)
        self.optimizer.reset()
        fault = nonfinite_row(self.samples)
        if fault is None and not self.history.epochs:
            fault = faulty_op(self.model, self.loss, self.samples)
            self._restore(before)  # the trial run may have updated running averages
        cause = fault or likely_cause(self.samples, self.optimizer.lr)
        error = DivergenceError(f"Training diverged in epoch {self.history.epochs + 1}. {cause}")
        error.history = self.history
        return error

    def _restore(self, values: list[np.ndarray]) -> None:
        for tensor, earlier in zip(self.tensors, values, strict=True):
            tensor.data = earlier
