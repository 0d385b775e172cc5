"""Running a function on many rows for someone who did not ask for compilation, and must not be able to tell."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...autograd import GradCell
from ...graph import Recording, TraceError, refuse
from ...hooks.modes import is_watched
from ...purity import Survey
from ...tensor import Tensor
from ...transforms.trees import leaves_of, map_leaves
from .compiled import MAX_TRACES, Compiled, first_rows, signature_of
from .tracing import rehearse, require_sight, require_unchanged, tensors_put_back, trace


class Repeater:
    """Calls `function(xs[i], ts[i], ...)` row after row, with exactly the results and side effects of plain Python.

    It skips the Python, as `scan` does, only where that is known to make no difference.

    Args:
        function: Takes tensors, or tuples and dicts of them.
        compile: If False, the Python always runs.
        patience: How often rows of a shape other than the first run in Python, before they too are compiled.

    Attributes:
        skipping: Whether it does. Once False, this stays so.
        refusal: Why not, unless it was told not to `compile`.
    """

    def __init__(self, function: Callable[..., Any], compile: bool = True, patience: int = 0) -> None:
        self.function, self.skipping, self.patience = function, compile, patience
        self._waits: dict[Any, int] = {}  # by shape
        self.refusal: str | None = None
        self._compiled = _Rehearsed(function)

    @property
    def traces(self) -> int:
        """How often the function has been traced."""
        return self._compiled.count

    def advance(self, *sequences: Any, keep_grads: bool = False) -> tuple[int, Any]:
        """Take every row in one native loop, or else the first in Python. Returns their number and stacked results.

        With `keep_grads`, the last row's gradients stay in `.grad`. That row is then left for a call of its own.
        """
        compiled, rows, arrays = self._compiled, first_rows(sequences), leaves_of(sequences)
        if self.skipping and not is_watched() and self._is_due(signature := signature_of(rows)):
            with compiled._lock:
                compiled.outcome = None
                try:
                    binding = compiled._prepare(signature, rows, {}, [])
                except TraceError as error:
                    self.skipping, self.refusal = False, " ".join(str(error).split())
                    if compiled.outcome:
                        return 1, _as_rows(*compiled.outcome)
                else:
                    grads = self._gradients(rows) if keep_grads and len(arrays[0]) == 1 else {}
                    count = 1 if binding.carries_grads else max(len(arrays[0]) - keep_grads, 1)
                    results = binding.scan([x[:count] for x in arrays])
                    for cell, gradient in grads.items():
                        cell.grad = gradient
                    return count, results
        return 1, _as_rows(self.function(*_as_tensors(rows)))

    def _is_due(self, signature: Any) -> bool:
        """Have rows of this shape waited long enough? Only so many traces are kept, so later shapes wait for ever."""
        wait = self._waits.get(signature, self.patience if self._waits else 0)
        if wait == 1 and [*self._waits.values()].count(0) >= MAX_TRACES:
            return False
        self._waits[signature] = max(wait - 1, 0)
        return not wait

    def _gradients(self, rows: tuple[Any, ...]) -> dict[GradCell, Any]:
        """Machine code keeps none, so they come from a rehearsal, and are computed only if somebody reads them."""
        survey = self._compiled._survey
        with tensors_put_back((survey if survey and survey.holds() else Survey(self.function)).tensors) as cells:
            rehearse(self.function, rows)
            return {cell: cell.grad for cell in cells}


class _Rehearsed(Compiled):
    """Refuses whatever has an effect. A function that may write is first run in earnest, to see if it does."""

    count = 0
    outcome: tuple[Any] | None = None  # of a rehearsal that changed something, and so has to count

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], survey: Survey) -> Recording:
        require_sight(survey)
        if survey.effects:
            refuse(", and ".join([*dict.fromkeys(survey.effects)][:2]), "Machine code would not do that at every step")
        if survey.may_write:
            with tensors_put_back(survey.tensors, unless=survey.changes):
                self.outcome = (rehearse(self.function, args),)
            require_unchanged(survey)
            self.outcome = None
        self.count += 1
        try:
            return trace(self.function, args, survey, rehearsed=True)
        except TraceError:
            raise
        except Exception as error:  # if Python fails too, it says why itself
            refuse(f"it raises {type(error).__name__} ({error})", "Run it with compile=False to compare")


def _as_tensors(arrays: Any) -> Any:
    return map_leaves(lambda x: Tensor(x, copy=False), arrays)


def _as_rows(result: Any) -> Any:
    return map_leaves(lambda x: x.detach().reshape(1, *x.shape) if isinstance(x, Tensor) else x, result)
