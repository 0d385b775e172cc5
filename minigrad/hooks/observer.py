"""The one way to look on while tensors are used. Tracing, drawings and `detect_anomaly` are all observers."""

from __future__ import annotations

from collections.abc import Callable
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
