"""A function's ops, traced once so that they can run again on other values. `loop` and `vmap` are built on this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from .. import primitives as p
from ..autograd import GradCell, Node
from ..hooks.modes import Switch, current
from ..hooks.observer import Compute, LazyBackend
from ..tensor import NUMBERS, Tensor, as_tensor, wrap
from .tracer import Tracer

ARGUMENT = p.Primitive("argument", lambda: None, lambda *_: [])  # so that the function may assign to what it is given


class Instruction(NamedTuple):
    op: p.Primitive
    inputs: tuple[int, ...]  # positions in the list of values
    params: dict[str, Any]
    scope: Any


@dataclass(eq=False)
class Body:
    """Works on a list of values: first its inputs, then `numbers`, then the result of each instruction."""

    numbers: list[Any]
    instructions: list[Instruction]
    results: list[int]
    samples: list[Any]  # arrays in the shapes and dtypes of the results
    last_use: dict[int, int] | None = None  # if given, each of these values is freed once that one is computed

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Run it on arrays or on tensors."""
        values = [*inputs, *self.numbers]
        for op, places, params, _ in self.instructions:
            values.append(op(*[values[i] for i in places], **params))
            if self.last_use:
                for i in places:
                    if self.last_use.get(i) == len(values) - 1:
                        values[i] = None
        return [values[i] for i in self.results]


class Traced(NamedTuple):
    """The body's inputs are `state`, the arguments and `captured`. Its results are the new state and the function's."""

    body: Body
    state: list[Tensor]  # older tensors that the function assigns to, such as the random stream
    captured: list[Tensor]  # what else it uses, which is the same at every call


class _NewState(BaseException):
    """The function assigns to an older tensor, so the trace must start again with that among its inputs."""


class BodyTracer(Tracer[Node]):
    """Records the ops that depend on the inputs. The others run once, under the enclosing observer.

    A traced value is the first node that held it.
    """

    def __init__(self, state: list[Tensor]) -> None:
        super().__init__()
        self.outer, self.tracking, self.state = current.mode.observer, current.mode.grad, state
        self.inputs: list[Node] = []
        self.calls: dict[Node, tuple[p.Primitive, list[Node], dict[str, Any], Any]] = {}
        self.captured: dict[Node, Tensor] = {}

    def argument(self, node: Node) -> Node:
        self.inputs.append(node)
        return self.traced.setdefault(node.serial, node)

    def varies(self, x: Any) -> bool:
        return isinstance(x, Tensor) and x.node.serial in self.traced

    def apply(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], compute: Compute) -> Tensor:
        if not any(map(self.varies, operands)):
            with Switch("observer", self.outer):
                return op(*operands, **params)
        trace = super().apply
        compute = self.outer.sample if isinstance(self.outer, LazyBackend) else compute
        if self.tracking and op.rules and not current.mode.grad:  # running it again must cut the graph too
            operands = tuple(trace(p.detach, (x,), {}, compute) if isinstance(x, Tensor) else x for x in operands)
        return trace(op, operands, params, compute)

    def record(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Tensor) -> Node:
        sources = [self.lookup(x) if isinstance(x, Tensor) else Node(x) for x in operands]
        self.calls[result.node] = op, sources, params, current.mode.scope
        return result.node

    def capture(self, tensor: Tensor) -> Node:
        self.captured.setdefault(tensor.node, tensor)
        return tensor.node

    def created(self, tensor: Tensor) -> None:
        if self.outer and not self.varies(tensor):
            self.outer.created(tensor)

    def assigned(self, tensor: Tensor, node: Node, source: Tensor) -> None:
        is_state = any(tensor is x for x in self.state)
        if tensor.node.serial < self.start and not is_state:
            raise _NewState(tensor)
        replaces_varying = self.outer and self.varies(tensor) and not node.op
        if self.varies(source) or is_state or replaces_varying:
            value = self.lookup(source) if node.op else self.record(p.detach, (source,), {}, wrap(node))
            self.traced[node.serial] = value
        elif self.outer and not self.varies(tensor):
            self.outer.assigned(tensor, node, source)

    def grad_touched(self, cell: GradCell, read: bool) -> NoReturn:
        self.refuse("it uses .grad in mg.loop or mg.vmap", "Use mg.grad there")

    def finish(self, outputs: list[Tensor]) -> Traced:
        self.raise_if_refused()
        results = list(map(self.lookup, outputs))
        needed = set(results)
        for node, (_, sources, _, _) in reversed(self.calls.items()):
            if node in needed:
                needed.update(sources)
        calls = {node: call for node, call in self.calls.items() if node in needed}
        captured = {node: x if x.node is node else wrap(node) for node, x in self.captured.items() if node in needed}
        numbers = [x for _, sources, _, _ in calls.values() for x in sources if type(x.like) in NUMBERS]
        place = {node: i for i, node in enumerate([*self.inputs, *captured, *numbers, *calls])}
        instructions = [Instruction(op, tuple(map(place.__getitem__, x)), *rest) for op, x, *rest in calls.values()]
        body = Body([x.value for x in numbers], instructions, [place[x] for x in results], [x.like for x in results])
        return Traced(body, self.state, list(captured.values()))


def trace_body(function: Callable[[list[Tensor]], list[Any]], samples: list[tuple[Any, bool]]) -> Traced:
    """Trace `function` on a list of example inputs, each given as its values and whether it needs a gradient."""
    state: list[Tensor] = []
    while True:
        tracer, before = BodyTracer(state), [x.node for x in state]
        placeholders = [tracer.argument(Node(x.value, x.requires_grad, x.op and ARGUMENT)) for x in before]
        arguments = [tracer.argument(Node(value, wanted, ARGUMENT if wanted else None)) for value, wanted in samples]
        try:
            for tensor, node in zip(state, placeholders, strict=True):
                tensor.node = node
            with Switch("observer", tracer):
                outputs = list(map(as_tensor, function(list(map(wrap, arguments)))))
            return tracer.finish([*state, *outputs])
        except _NewState as found:
            state.append(found.args[0])
        finally:
            for tensor, node in zip(state, before, strict=False):
                tensor.node = node
