"""The hooks that the core calls, and the two kinds of object that implement them. A thread has one at a time."""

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


class Hooks:
    """The calls that the core makes. Override those that you need."""

    traces = False  # does it keep the ops to run them again, on other values?

    def apply(self, op: Primitive, operands: tuple[Any, ...], params: dict[str, Any], compute: Compute) -> Tensor:
        """Give an op's result. The operands are tensors and Python numbers."""
        return compute(op, operands, params)

    def call(self, label: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Give the result of a `scoped` call, such as a layer's. Only an observer that `traces` is asked."""
        return function(*args, **kwargs)

    def created(self, tensor: Tensor) -> None:
        """A tensor was made from values."""

    def assigned(self, tensor: Tensor, node: Node, source: Tensor) -> None:
        """`tensor` is about to move to `node`, which has the values of `source`."""

    def read(self, how: str) -> None:
        """Python is about to look at a tensor's values."""

    def grad_touched(self, cell: GradCell, read: bool) -> None:
        """A `.grad` is about to be read or written."""

    def wrap_step(self, nodes: list[Node], step: Step) -> Step:
        """A backward pass over `nodes` begins. Returns the step that it should take at each."""
        return step


class Observer(Hooks):
    """Sees every op, as tracers, drawings and `detect_anomaly` must. So derivative and update rules run on tensors."""


class LazyBackend(Hooks):
    """Only saves time, so it need not see every op. It takes over whole backward passes and updates instead."""

    def gradients(self, nodes: list[Node], seed: Tensor, keep: Container[Node]) -> dict[Node, Tensor]:
        """Take the place of `grads_of`."""
        raise NotImplementedError

    def update(self, rule: Callable[..., Any], key: Hashable, targets: Sequence[Tensor], others: Sequence[Any]) -> bool:
        """Take the place of `mg.update`, or return False."""
        raise NotImplementedError

    def sample(self, op: Primitive, operands: tuple[Any, ...], params: dict[str, Any]) -> Tensor:
        """Take the place of `compute` in a loop's trace, which seldom needs more of a result than its shape."""
        raise NotImplementedError

    def materialize(self, node: Any) -> None:
        """Python needs the value of a pending node now."""
        raise NotImplementedError
