"""Recording a function, and making sure that the recording tells the whole story."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...autograd import GradCell
from ...graph import Recording, is_argument, refuse, run_recorder
from ...hooks.modes import Switch
from ...purity import Survey
from ...signals import postponed_signals
from ...tensor import Tensor, as_tensor
from ...transforms.trees import map_leaves
from ..deferring import Deferrer


def require_sight(survey: Survey) -> None:
    if survey.unseen:
        refuse(
            f"it uses {', '.join([*dict.fromkeys(survey.unseen)][:3])}, which a trace cannot see into",
            "Get such values outside the function and pass them in as arrays, and draw from mg.random",
        )


def trace(function: Callable[..., Any], args: tuple[Any, ...], survey: Survey, rehearsed: bool = False) -> Recording:
    """Tensors are left as they were. What the function does to other objects stays done, and is refused.

    Large results are left as zeros, unless the function might keep one. A `rehearsed` one is known not to.
    """
    require_sight(survey)
    with postponed_signals():
        if survey.may_write and not (rehearsed or survey.effects):
            with tensors_put_back(survey.tensors):
                rehearse(function, args)
            require_unchanged(survey)
        recording = run_recorder(function, args, sketch=not survey.effects)
        if survey.may_write:
            require_unchanged(survey)
        if survey.effects and not _same(recording, run_recorder(function, args, sketch=False)):
            refuse(
                "two runs on the same input differed, so it depends on a cache or a random generator",
                "Pass such values as arguments, and draw from mg.random",
            )
    if not {x.grad for x in recording.holders.values() if type(x) is GradCell}.isdisjoint(survey.tensors):
        refuse("it reaches one gradient both as .grad and by another name", "Keep a .copy() under that name")
    return recording


def rehearse(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Run it in earnest, to see what it changes. Its large ops are deferred, so they cost nothing unless they count."""
    with Switch("observer", Deferrer(awake=True)):
        return function(*map_leaves(lambda x: as_tensor(x).copy() if is_argument(x) else x, args))


@contextmanager
def tensors_put_back(tensors: list[Tensor], unless: Callable[[], Any] = bool) -> Iterator[dict[GradCell, Any]]:
    """Gives each of their gradients' cells with its present content."""
    nodes = [(tensor, tensor.node, tensor.node.value) for tensor in tensors]  # once read, machine code leaves it alone
    grads = {node.cell: node.cell.grad for _, node, _ in nodes if node.cell}
    try:
        yield grads
    finally:
        if not unless():
            for tensor, node, _ in nodes:
                tensor.node = node
            for cell, gradient in grads.items():
                cell.grad = gradient


def require_unchanged(survey: Survey) -> None:
    if changed := survey.changes():
        refuse(
            f"it changes {', '.join(changed[:3])}, which machine code would not do again",
            "Draw from mg.random" if changed[0].startswith("the generator") else "Do that outside the function",
        )


def _same(first: Recording, second: Recording) -> bool:
    constants = [at for at in first.values if at not in first.holders]
    return (first.graph, first.returned) == (second.graph, second.returned) and all(
        np.asarray(first.values[at]).tobytes() == np.asarray(second.values[at]).tobytes() for at in constants
    )
