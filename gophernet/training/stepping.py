"""One training step, and running many of them: as native code if the compiler agrees, and otherwise eagerly."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import minigrad as mg

from ..nn.module import Module
from ..nn.optim.optimizers import Optimizer, clip_grad_norm_
from .history import History
from .samples import Samples

# Steps are run in chunks, between which progress is shown and the loss is checked. A compiled chunk must be long enough
# to repay entering native code. Its length never depends on the clock, so that results cannot either.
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
    inputs, targets, weights = [*samples.tensors, None][:3]
    parameters = list({id(x): x for x in (*optimizer.parameters, *parameters_of(model, loss))}.values())

    def step(rows: mg.Tensor, scale: Any = None) -> mg.Tensor:
        for parameter in parameters:
            parameter.grad = None
        outputs = model(inputs[rows] if augment is None else augment(inputs[rows]))
        value = loss(outputs, targets[rows]) if weights is None else loss(outputs, targets[rows], weights[rows])
        value.backward()
        if clip_norm is not None:
            clip_grad_norm_(optimizer.parameters, clip_norm)
        optimizer.step() if scale is None else optimizer.step(scale=scale)
        return value.detach()

    return step


class Stepper:
    """Runs `step` over batches. If its Python may not be skipped, it says why once, and notes that in `history`."""

    def __init__(self, step: Callable[..., mg.Tensor], history: History, compile: bool) -> None:
        self.repeater, self.history = mg.Repeater(step, compile), history

    def run(self, batches: np.ndarray, scales: np.ndarray | None, keep_grads: bool) -> Iterator[tuple[int, float]]:
        """Take one step for each row of `batches`. Yields each chunk's number of steps and summed loss."""
        done, (total, batch_size) = 0, batches.shape
        longest = max(_CHUNK_STEPS, _CHUNK_ROWS // batch_size)
        while done < total:
            end = total if total - done < 2 * longest else done + longest
            chunk = [sequence[done:end] for sequence in (batches, scales) if sequence is not None]
            with np.errstate(all="ignore"):  # a loss that overflows is reported once, as divergence
                count, losses = self.repeater.advance(*chunk, keep_grads=keep_grads and end == total)
                summed = float(_totals(losses, 1)[0])
            if self.repeater.refusal and self.history.eager_reason is None:
                self.history.compiled, self.history.eager_reason = False, self.repeater.refusal
                print(f"Training eagerly, which is slower. {self.repeater.refusal}", file=sys.stderr)
            done += count
            yield count, summed

    def can_run_epochs(self, rows: int) -> bool:
        """Only if each span is one chunk are its losses added up just as `run` does it."""
        return self.repeater.skipping and rows <= _CHUNK_ROWS

    def state(self) -> list[tuple[mg.Tensor, mg.Tensor]]:
        """Each tensor that the compiled step changes, with its present value."""
        return [(tensor, tensor.detach()) for tensor in self.repeater.assigns_to]

    def run_epochs(self, spans: list[list[np.ndarray]], epochs: int) -> list[np.ndarray]:
        """Each span has its batches, and perhaps scales, for all the epochs. Returns its summed loss in each."""
        losses = self.repeater.in_turns(spans, epochs)
        return [_totals(x, epochs) for x in losses] if losses else [np.full(epochs, np.nan)] * len(spans)


def _totals(losses: mg.Tensor, epochs: int) -> np.ndarray:
    return losses.numpy().astype(np.float64).reshape(epochs, -1).sum(1)


def batch_spans(rows: int, batch_size: int, smallest: int) -> list[tuple[int, int]]:
    """An epoch as runs of equal batches, (count, size). A last batch under `smallest` joins the one before it."""
    count, rest = divmod(rows, batch_size)
    if count and 0 < rest < smallest:
        count, rest = count - 1, rest + batch_size
    return [span for span in ((count, batch_size), (1, rest)) if all(span)]
