"""A function's computation graph as plain data, found by tracing it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from . import primitives as p
from .abstract_eval import sketch
from .autograd import GradCell, Node, Step
from .hooks.modes import Switch, no_grad
from .hooks.observer import Compute
from .hooks.observer import TraceError as TraceError
from .purity import PLAIN, MaybeImpure, PurityCheck
from .tensor import Tensor, as_tensor
from .transforms.bodies import Body, Instruction
from .transforms.loops import first_row, item, loop_op
from .transforms.pytrees import map_leaves
from .transforms.tracer import Tracer, refuse

SOURCES = ("argument", "state", "constant")  # ops without inputs
FinalGrad = tuple[GradCell, int | Callable[[], NoReturn] | None]  # a result's position, or why there is no value


class Op(NamedTuple):
    """One primitive that is not composite, or one of `SOURCES`. `inputs` are positions in the graph's list of ops."""

    name: str
    inputs: tuple[int, ...]
    params: tuple[tuple[str, Any], ...]
    shape: tuple[int, ...]
    dtype: np.dtype


class Graph(NamedTuple):
    """The structure of a computation, without its values. Equal graphs can share machine code."""

    ops: tuple[Op, ...]
    results: tuple[int, ...]
    updates: tuple[tuple[int, int], ...]  # a "state" op, and the op whose value it has afterwards


@dataclass(frozen=True)
class Result:
    """Stands for a tensor in what the function returned."""

    position: int  # in `Graph.results`
    requires_grad: bool


@dataclass
class Recording:
    """A graph, and how it connects to the Python program."""

    graph: Graph
    values: dict[int, Any]  # of each "constant" and "state" op
    holders: dict[int, Tensor | GradCell]  # where each "state" op's value lives
    returned: Any  # the function's return value, with a `Result` for each tensor
    empty_grads: list[GradCell] = field(default_factory=list)  # the function relied on these holding None
    final_grads: list[FinalGrad] = field(default_factory=list)
    carries_grads: bool = False  # does each call start from a `.grad` that the call before has replaced?


def grad_not_kept() -> NoReturn:
    raise RuntimeError(
        "A compiled step used this gradient to update the parameter, and did not keep it. Return p.grad from the step "
        "to see it, or call zero_grad() to start afresh."
    )


class NeedsValues(BaseException):
    """Abstract evaluation met an op that needs real values. The user's `except Exception` does not catch this."""


class Recorder(Tracer[int]):
    """Records every op as an `Op`. A traced value is a position in `ops`."""

    def __init__(self, sketch: bool) -> None:
        super().__init__()
        self.sketch, self.sketched = sketch, False  # may large results be left as zeros, and has one been?
        self.ops: list[Op] = []
        self.values: dict[int, Any] = {}
        self.state: dict[int, tuple[Tensor, Node]] = {}  # older tensors that were used, each with its first node
        self.latest: dict[Tensor, Node] = {}  # what was last assigned to those
        self.cells: dict[GradCell, tuple[Any, bool]] = {}  # first content, and whether that was read

    def _add(self, name: str, value: Any, inputs: tuple[int, ...] = (), params: dict[str, Any] | None = None) -> int:
        params = {**params, "shape": value.shape} if params and "shape" in params else params or {}
        if name == "constant" and counts_up(value):
            params = {"counts_up": True}  # as in scores[np.arange(n), labels], whose rows are then independent
        self.ops.append(Op(name, inputs, tuple(params.items()), value.shape, value.dtype))
        if name in ("constant", "state"):
            self.values[len(self.ops) - 1] = value
        return len(self.ops) - 1

    def capture(self, tensor: Tensor) -> int:
        """A tensor that is read but not made here is an input, whose value is read at each call."""
        position = self.traced[tensor.node.serial] = self._add("state", tensor.node.value)
        self.state[position] = tensor, tensor.node
        return position

    def argument(self, x: Tensor | np.ndarray) -> Tensor:
        with Switch("observer", None):
            tensor = Tensor(x) if isinstance(x, Tensor) else Tensor(x, copy=False)
        self.traced[tensor.node.serial] = self._add("argument", tensor.node.value)
        return tensor

    def apply(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], compute: Compute) -> Tensor:
        if op.kind == "opaque" and self.sketched:
            raise NeedsValues
        used = sketch(op, [x.size for x in operands if isinstance(x, Tensor)]) if self.sketch else op
        self.sketched |= used is not op

        def run(*_: Any) -> Tensor:
            with np.errstate(all="ignore"):
                result = compute(used, operands, params)
            result.node.op = result.node.op and op
            return result

        return super().apply(op, operands, params, run)

    def created(self, tensor: Tensor) -> None:
        if tensor.node.serial not in self.traced:
            self.traced[tensor.node.serial] = self._add("constant", tensor.node.value)

    def assigned(self, tensor: Tensor, node: Node, source: Tensor) -> None:
        if self.lookup(tensor) in self.state or tensor in self.latest:
            self.latest[tensor] = node
            if self.sketch and node.op is None:  # another thread may be looking, and must not see zeros
                node.value = tensor.node.value
        self.traced[node.serial] = self.lookup(source)

    def grad_touched(self, cell: GradCell, read: bool) -> None:
        if cell.serial < self.start:
            self.cells.setdefault(cell, (cell.grad, read))
            if read and cell.grad is not None:
                self.lookup(cell.grad)  # the trace relies on there being one, even if no op uses it

    def wrap_step(self, nodes: list[Node], step: Step) -> Step:
        if any(node.op and node.serial < self.start for node in nodes):
            self.refuse("backward() reaches a tensor computed outside", "Compute it inside")
        return step

    def record(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Tensor) -> int:
        if op.composite:
            return self._expand(op, operands, params, result)
        if op is loop_op:
            return self._loop(operands, params, result)
        if op is p.detach:
            return self.lookup(operands[0])
        inputs = [
            self.lookup(x) if isinstance(x, Tensor) else self._add("constant", typed_number(x, operands, result.dtype))
            for x in operands
        ]
        return self._add(op.name, result.node.value, tuple(inputs), params)

    def _loop(self, operands: tuple[Tensor, ...], params: dict[str, Any], result: Tensor) -> int:
        """The body becomes a graph of its own, whose constants are further inputs."""
        body: Body = params["body"]
        samples = [x.node.value for x in operands]
        for i in range(params["carries"], params["carries"] + params["rows"]):
            samples[i] = first_row(operands[i])[0]
        with no_grad():
            inner = record(lambda *inputs: body(inputs), *samples)
        ops = [op._replace(name="argument", params=()) if op.name == "constant" else op for op in inner.graph.ops]
        inputs = [*map(self.lookup, operands), *(self._add("constant", x) for x in inner.values.values())]
        graph = inner.graph._replace(ops=tuple(ops))
        return self._add("loop", result.node.value, tuple(inputs), params | {"body": graph})

    def _expand(self, op: p.Primitive, operands: tuple[Any, ...], params: dict[str, Any], result: Tensor) -> int:
        """Record the parts of a composite op or, if it works on arrays only, a call to it."""
        refusal = self.refusal
        try:
            with no_grad():
                return self.lookup(as_tensor(op.function(*operands, **params)).astype(result.dtype, copy=False))
        except Exception:
            self.refusal = refusal
        if self.sketched:
            raise NeedsValues
        settings = tuple(params.items())
        if not all(isinstance(value, Hashable) for _, value in settings):
            self.refuse(f"the op {op.name} has a list or an array for a setting", "Pass a tuple, or make it an input")
        inputs = tuple(self.lookup(as_tensor(x)) for x in operands)
        return self._add("call", result.node.value, inputs, {"function": op.function, "settings": settings})

    def finish(self, returned: Any) -> Recording:
        self.raise_if_refused()
        results: list[int] = []

        def add_result(x: Any) -> Any:
            if isinstance(x, PLAIN):
                return x
            if not isinstance(x, Tensor | np.ndarray):
                refuse(f"it returns a {type(x).__name__}", "Return tensors and numbers, in tuples, lists or dicts")
            tensor = as_tensor(x)
            results.append(self.lookup(tensor))
            return Result(len(results) - 1, tensor.requires_grad)

        returned = map_leaves(add_result, returned)
        changed = {at: tensor for at, (tensor, _) in self.state.items() if tensor in self.latest}
        if any(x.node.op or x.requires_grad != self.state[at][1].requires_grad for at, x in changed.items()):
            refuse("it changes whether an outside tensor needs a gradient", "Run it without compiling")
        trained = {tensor.node.cell for tensor in changed.values()}
        final_grads: list[FinalGrad] = []
        for cell, (first, read) in self.cells.items():
            if cell.grad is None:
                final_grads.append((cell, None))
            elif cell.grad is not first:
                final_grads.append(
                    (cell, add_result(cell.grad).position if read or cell not in trained else grad_not_kept)
                )
        in_cells = {first: cell for cell, (first, read) in self.cells.items() if read}
        updates = tuple((at, self.lookup(tensor)) for at, tensor in changed.items())
        holders = {at: in_cells.get(tensor, tensor) for at, (tensor, _) in self.state.items()}
        empty = [cell for cell, (first, read) in self.cells.items() if read and first is None]
        carries = any(read and cell.grad is not first for cell, (first, read) in self.cells.items())
        graph = Graph(tuple(self.ops), tuple(results), updates)
        return Recording(graph, self.values, holders, returned, empty, final_grads, carries)

    def undo(self) -> None:
        for tensor, first in self.state.values():
            if tensor.node is self.latest.get(tensor):  # or else another thread has assigned to it
                tensor.node = first
        for cell, (content, _) in self.cells.items():
            cell.grad = content


def counts_up(x: Any) -> bool:
    return x.ndim == 1 and x.dtype == np.int64 and len(x) > 1 and x.tobytes() == np.arange(len(x)).tobytes()


def typed_number(number: float, operands: tuple[Any, ...], result: np.dtype) -> np.ndarray:
    """A Python number in the dtype in which NumPy used it."""
    if result.kind != "b":
        return np.asarray(number).astype(result)
    dtype = np.result_type(*[x.dtype if isinstance(x, Tensor) else x for x in operands])
    fits = dtype.kind not in "iu" or np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    return np.asarray(number, dtype if fits else None)


def record(function: Callable[..., Any], *args: Any, sketch: bool = False) -> Recording:
    """Run `function` once and return its graph. Every tensor and gradient is then put back as it was.

    The arrays and tensors in `args` become the graph's "argument" ops, in order. Those that need a gradient are the
    exception: like any tensor that the function reaches by itself, they are "state".

    With `sketch`, large results are left as zeros (abstract evaluation), which is quicker and gives the same graph.
    That is skipped if the function might keep one.
    """
    if sketch:
        with suppress(MaybeImpure):
            return PurityCheck(function, strict=True).run(run_recorder, function, args, True)
    return run_recorder(function, args, sketch=False)


def run_recorder(
    function: Callable[..., Any], args: tuple[Any, ...], sketch: bool, make: Callable[[bool], Recorder] = Recorder
) -> Recording:
    recorder = make(sketch)
    given: list[tuple[Tensor, Node]] = []

    def enter(x: Any) -> Any:
        if not is_argument(x):
            return x
        tensor = recorder.argument(x)
        given.append((tensor, tensor.node))
        return tensor

    try:
        with Switch("observer", recorder):
            arguments = map_leaves(enter, args)
            untouched = map_leaves(lambda x: x, arguments)  # holds each leaf, so that no id is reused
            recording = recorder.finish(function(*arguments))
    except (NeedsValues, IndexError, np.linalg.LinAlgError):  # the zeros may have caused those
        if not sketch:
            raise
        recorder.undo()
        return run_recorder(function, args, False, make)
    finally:
        recorder.undo()
    if any(x.node is not node for x, node in given) or map_leaves(id, arguments) != map_leaves(id, untouched):
        refuse("it changes an argument", "Return the new value, or keep it in a tensor that a closure reaches")
    return recording


def is_argument(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) or (isinstance(x, Tensor) and not x.requires_grad)


def evaluate(graph: Graph, values: dict[int, Any], *arguments: Any) -> list[Any]:
    """The results of a graph without "call" ops. `values` holds those of its "constant" and "state" ops."""
    return _as_body(graph, values)(arguments)


def _as_body(graph: Graph, values: dict[int, Any]) -> Body:
    ops, primitives = graph.ops, p.PRIMITIVES | {"loop": loop_op, "item": item}
    computed = [at for at, op in enumerate(ops) if op.name not in SOURCES]
    arguments = [at for at, op in enumerate(ops) if op.name == "argument"]
    index = {at: i for i, at in enumerate([*arguments, *values, *computed])}
    instructions = []
    for op in (ops[at] for at in computed):
        params = {name: _as_body(x, {}) if isinstance(x, Graph) else x for name, x in op.params}
        instructions.append(Instruction(primitives[op.name], tuple(index[at] for at in op.inputs), params, None))
    samples = [np.broadcast_to(ops[at].dtype.type(0), ops[at].shape) for at in graph.results]
    last_use = {index[x]: index[at] for at in computed for x in ops[at].inputs if x not in graph.results}
    return Body(list(values.values()), instructions, [index[at] for at in graph.results], samples, last_use)
