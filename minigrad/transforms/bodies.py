"""A function's ops, noted once so that they can run again on other values. `loop` and `vmap` are built on this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from .. import primitives as p
from ..autograd import GradCell, Node
from ..hooks.modes import Switch, current
from ..hooks.observer import Compute, Observer, TraceError
from ..tensor import NUMBERS, Tensor, as_tensor, wrap

ARGUMENT = p.Primitive("argument", lambda: None, lambda *_: [])  # so that the function may assign to what it is given


class Instruction(NamedTuple):
    op: p.Primitive
    inputs: tuple[int, ...]  # places in the list of values
    params: dict[str, Any]
    scope: Any


@dataclass(eq=False)
class Body:
    """Works on a list of values: first its inputs, then `numbers`, then the result of each instruction."""

    numbers: list[Any]
    instructions: list[Instruction]
    results: list[int]
    samples: list[Any]  # the results on the values that it was traced with

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Run it on arrays or on tensors."""
        values = [*inputs, *self.numbers]
        for op, places, params, _ in self.instructions:
            values.append(op(*[values[i] for i in places], **params))
        return [values[i] for i in self.results]


class Traced(NamedTuple):
    """The body's inputs are `state`, the arguments and `captured`. Its results are the new state and the function's."""

    body: Body
    state: list[Tensor]  # older tensors that the function assigns to, such as the random stream
    captured: list[Tensor]  # what else it uses, which is the same at every call


class _NewState(BaseException):
    """The function assigns to an older tensor, so the trace must start again with that among its inputs."""


class BodyTracer(Observer):
    """Notes the ops that depend on the inputs. The others happen once, for real, under the observer outside."""

    traces = True

    def __init__(self, inputs: list[Node], state: list[Tensor], start: int) -> None:
        self.outer, self.tracking = current.mode.observer, current.mode.grad
        self.inputs, self.state, self.start = inputs, state, start
        self.varying = {node: node for node in inputs}  # each with the first node that had its value
        self.calls: dict[Node, tuple[p.Primitive, list[Node], dict[str, Any], Any]] = {}
        self.captured: dict[Node, Tensor] = {}

    def apply(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], compute: Compute) -> Tensor:
        varies = any(isinstance(x, Tensor) and x.node in self.varying for x in operands)
        with Switch("observer", None if varies else self.outer):
            result = compute(op, operands, params) if varies else op(*operands, **params)
        if varies:
            sources = [self.source(x) for x in operands]
            if self.tracking and op.rules and not current.mode.grad:  # running it again must cut the graph too
                sources = [
                    self._note(Node(x.value), p.detach, [x], {}) if type(x.value) not in NUMBERS else x for x in sources
                ]
            is_copy = op is p.reshape and result.shape == operands[0].shape
            self.varying[result.node] = sources[0] if is_copy else self._note(result.node, op, sources, params)
        return result

    def _note(self, node: Node, op: p.Primitive, sources: list[Node], params: dict[str, Any]) -> Node:
        self.calls[node] = op, sources, params, current.mode.scope
        return node

    def source(self, x: Any) -> Node:
        if type(x) in NUMBERS:
            return Node(x)
        if x.node not in self.varying:
            self.captured.setdefault(x.node, x)
        return self.varying.get(x.node, x.node)

    def created(self, tensor: Tensor) -> None:
        if self.outer and tensor.node not in self.varying:
            self.outer.created(tensor)

    def assigned(self, tensor: Tensor, node: Node, source: Tensor) -> None:
        is_state = any(tensor is x for x in self.state)
        if tensor.node.serial < self.start and not is_state:
            raise _NewState(tensor)
        if source.node in self.varying or is_state:
            origin = self.source(source)
            self.varying[node] = origin if node.op else self._note(node, p.detach, [origin], {})
        elif self.outer and tensor.node not in self.varying:
            self.outer.assigned(tensor, node, source)
        elif self.outer and not node.op:  # a constant takes the place of a varying value
            self.varying[node] = self._note(node, p.detach, [self.source(source)], {})

    def read(self, how: str) -> NoReturn:
        raise TraceError(f"Cannot trace the function: it reads a tensor's value ({how}). Choose with mg.where.")

    def grad_touched(self, cell: GradCell, read: bool) -> NoReturn:
        raise TraceError("Cannot trace the function: it uses .grad in mg.loop or mg.vmap. Use mg.grad there.")

    def finish(self, outputs: list[Tensor]) -> Traced:
        results = [self.source(x) for x in outputs]
        needed = set(results)
        for node, (_, sources, _, _) in reversed(self.calls.items()):
            if node in needed:
                needed.update(sources)
        calls = {node: call for node, call in self.calls.items() if node in needed}
        captured = {node: x if x.node is node else wrap(node) for node, x in self.captured.items() if node in needed}
        numbers = [x for _, sources, _, _ in calls.values() for x in sources if type(x.value) in NUMBERS]
        place = {node: i for i, node in enumerate([*self.inputs, *captured, *numbers, *calls])}
        instructions = [Instruction(op, tuple(map(place.__getitem__, x)), *rest) for op, x, *rest in calls.values()]
        body = Body([x.value for x in numbers], instructions, [place[x] for x in results], [x.value for x in results])
        return Traced(body, self.state, list(captured.values()))


def trace_body(function: Callable[[list[Tensor]], list[Any]], samples: list[tuple[Any, bool]]) -> Traced:
    """Trace `function` on a list of stand-ins, each given as its values and whether it needs a gradient."""
    state: list[Tensor] = []
    while True:
        start, before = Node(None).serial, [x.node for x in state]
        stand_ins = [Node(x.value, x.requires_grad, x.op and ARGUMENT) for x in before]
        arguments = [Node(value, wanted, ARGUMENT if wanted else None) for value, wanted in samples]
        tracer = BodyTracer(stand_ins + arguments, state, start)
        try:
            for tensor, node in zip(state, stand_ins, strict=True):
                tensor.node = node
            with Switch("observer", tracer):
                outputs = list(map(as_tensor, function(list(map(wrap, arguments)))))
            return tracer.finish([*state, *outputs])
        except _NewState as found:
            state.append(found.args[0])
        finally:
            for tensor, node in zip(state, before, strict=False):
                tensor.node = node
