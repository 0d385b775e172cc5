"""The one way to look on while tensors are used. Tracing, drawings, anomalies and deferring are observers."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ..autograd import GradCell, Node, Step
from ..primitives import Primitive

if TYPE_CHECKING:
    from ..tensor import Tensor

Compute = Callable[[Primitive, tuple[Any, ...], dict[str, Any]], "Tensor"]


class TraceError(RuntimeError):
    """A function cannot be traced, so it can be neither compiled nor exported. The message says why."""


class Observer:
    """Override the hooks that you need. While one is in place, derivative rules run on tensors, so it sees them too."""

    traces = False  # does it keep the ops to run them again, on other values?
    watches = True  # must it see every op? If not, it only saves time, and is offered whole passes: see the last hooks

    def apply(self, op: Primitive, operands: tuple[Any, ...], params: dict[str, Any], compute: Compute) -> Tensor:
        """Give an op's result. The operands are tensors and Python numbers."""
        return compute(op, operands, params)

    def created(self, tensor: Tensor) -> None:
        """A tensor was made from values."""

    def assigned(self, tensor: Tensor, node: Node, source: Tensor) -> None:
        """`tensor` is about to move to `node`, which has the values of `source`."""

    def read(self, how: str) -> None:
        """Python is about to look at a tensor's values."""

    def grad_touched(self, cell: GradCell, read: bool) -> None:
        """A `.grad` is about to be read or written."""

    def going_back(self, nodes: list[Node], step: Step) -> Step:
        """A backward pass over `nodes` begins. Returns the step that it should take at each."""
        return step

    def gradients(self, nodes: list[Node], seed: Tensor, keep: Container[Node]) -> dict[Node, Tensor]:
        """Take the place of `go_back`."""
        raise NotImplementedError

    def update(self, rule: Callable[..., Any], key: Hashable, targets: Sequence[Tensor], others: Sequence[Any]) -> bool:
        """Take the place of `mg.update`, or return False."""
        return False
