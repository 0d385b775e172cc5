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
_CHUNK_STEPS, _CHUNK_ROWS, _EAGER_CHUNK_STEPS = 256, 32_768, 16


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
    inputs, targets = mg.Tensor(samples.x, copy=False), mg.Tensor(samples.y, copy=False)
    weights = None if samples.weights is None else mg.Tensor(samples.weights, copy=False)
    parameters = list({id(x): x for x in (*optimizer.parameters, *parameters_of(model, loss))}.values())

    def step(rows: mg.Tensor, scale: Any = None) -> mg.Tensor:
        for parameter in parameters:
            parameter.grad = None
        outputs = model(inputs[rows] if augment is None else augment(inputs[rows]))
        value = loss(outputs, targets[rows]) if weights is None else loss(outputs, targets[rows], weights[rows])
        value.backward()
        if clip_norm is not None:
            clip_grad_norm_(optimizer.parameters, clip_norm)
        optimizer.step(scale)
        return value.detach()

    return step


class Stepper:
    """Runs `step` over batches. If the compiler refuses, it says why once, notes that in `history`, and goes on."""

    def __init__(self, step: Callable[..., mg.Tensor], history: History, compile: bool) -> None:
        self.step, self.history = step, history
        self.fast = mg.jit(step) if compile else None

    def run(self, batches: np.ndarray, scales: np.ndarray | None) -> Iterator[tuple[int, float]]:
        """Take one step for each row of `batches`. Yields each chunk's number of steps and summed loss."""
        done, (total, batch_size) = 0, batches.shape
        while done < total:
            longest = _EAGER_CHUNK_STEPS if self.fast is None else max(_CHUNK_STEPS, _CHUNK_ROWS // batch_size)
            count = total - done if total - done < 2 * longest else longest
            chunk = [sequence[done : done + count] for sequence in (batches, scales) if sequence is not None]
            try:
                with np.errstate(all="ignore"):  # a loss that overflows is reported once, as divergence
                    summed = self._run_chunk(chunk)
            except mg.TraceError as refusal:
                if self.fast is None:
                    raise
                self._go_eager(" ".join(str(refusal).split()))
                continue
            done += count
            yield count, summed

    def _run_chunk(self, chunk: list[np.ndarray]) -> float:
        if self.fast is not None:
            return float(_totals(self.fast.scan(*chunk), 1)[0])
        return sum(self.step(mg.Tensor(rows, copy=False), *scale).item() for rows, *scale in zip(*chunk, strict=True))

    def can_run_epochs(self, rows: int) -> bool:
        """Only if each span is one chunk are its losses added up just as `run` does it."""
        return self.fast is not None and rows <= _CHUNK_ROWS

    def state(self) -> list[tuple[mg.Tensor, mg.Tensor]]:
        """Each tensor that the compiled step changes, with its present value."""
        assert self.fast is not None
        return [(tensor, tensor.detach()) for tensor in self.fast.assigns_to]

    def run_epochs(self, spans: list[list[np.ndarray]], epochs: int) -> list[np.ndarray]:
        """Each span has its batches, and perhaps scales, for all the epochs. Returns its summed loss in each."""
        assert self.fast is not None
        return [_totals(losses, epochs) for losses in self.fast.scan_in_turns(spans, epochs)]

    def _go_eager(self, reason: str) -> None:
        self.fast, self.history.compiled, self.history.eager_reason = None, False, reason
        print(f"Training eagerly, which is slower. {reason}", file=sys.stderr)


def _totals(losses: mg.Tensor, epochs: int) -> np.ndarray:
    return losses.numpy().astype(np.float64).reshape(epochs, -1).sum(1)


def batch_spans(rows: int, batch_size: int, smallest: int) -> list[tuple[int, int]]:
    """An epoch as runs of equal batches, (count, size). A last batch under `smallest` joins the one before it."""
    count, rest = divmod(rows, batch_size)
    if count and 0 < rest < smallest:
        count, rest = count - 1, rest + batch_size
    return [span for span in ((count, batch_size), (1, rest)) if all(span)]
