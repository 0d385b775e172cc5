"""Running pending nodes as machine code. A program is looked up by its ops, so it can never be stale."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from ...autograd import Node
from ...graph import counts_up, run_recorder
from ...hooks.modes import no_grad
from ...signals import postponed_signals
from ...tensor import NUMBERS, Tensor, wrap
from .pending import Pending, Subgraph

# A leaf's role in a program. State stays in the program's memory between runs; an argument is copied in each time.
CONSTANT, ARGUMENT, STATE, UNSUPPORTED = range(4)


def roles_of(graph: Subgraph) -> list[int]:
    updated = {node.replaces for node, _ in graph.steps}
    return [STATE if leaf in updated else _role(leaf) for leaf in graph.leaves]


def _updates(graph: Subgraph) -> dict[int, int]:
    """A map from the position of each output that is an update to that of the leaf which it replaces."""
    updates, leaves = {}, {leaf: i for i, leaf in enumerate(graph.leaves)}
    for place, node in enumerate(graph.outputs):
        old = node.replaces
        while isinstance(old, Pending) and old.thunk and old.replaces:  # it was updated twice
            old = old.replaces
        if old in leaves:
            updates[leaves[old]] = place
    return {place: i for i, place in updates.items()}


def _role(leaf: Node) -> int:
    like = leaf.like
    if type(like) in NUMBERS:
        return CONSTANT
    if isinstance(like, tuple):
        return UNSUPPORTED
    is_parameter = leaf.op is None and (leaf.requires_grad or leaf.cell)  # a frozen one keeps its cell
    if is_parameter or (isinstance(leaf, Pending) and leaf.backing):
        return STATE
    return CONSTANT if like.ndim == 1 and like.dtype.kind == "i" and counts_up(leaf.value) else ARGUMENT


class CompiledSubgraph:
    """Machine code for one `Subgraph`, and for any other with the same key and roles."""

    def __init__(self, graph: Subgraph, roles: list[int]) -> None:
        from ..runtime.binding import Binding  # a short program never loads the compiler

        self.arguments = [i for i, role in enumerate(roles) if role == ARGUMENT]
        self.holders = {i: wrap(Node(graph.leaves[i].like)) for i, role in enumerate(roles) if role == STATE}
        self.updates, self.lock = _updates(graph), threading.RLock()
        self.computed = [at for at in range(len(graph.outputs)) if at not in self.updates]
        # A step's graph and gradients still refer to the weights that it overwrites, so the program saves a copy.
        weights = [i for i in self.updates.values() if graph.leaves[i].requires_grad]
        self.copies = {i: wrap(Node(graph.leaves[i].like)) for i in weights}
        self.copied: list[weakref.ref[Any]] = []  # the nodes whose values are in those copies

        def replay(*arguments: Tensor) -> list[Any]:
            constants = [(leaf, leaf.value) for leaf, role in zip(graph.leaves, roles, strict=True) if role == CONSTANT]
            values = {leaf: x if type(x) in NUMBERS else Tensor(x) for leaf, x in constants}
            values |= dict(zip(given, arguments, strict=True)) | {graph.leaves[i]: x for i, x in self.holders.items()}
            for node, (_, function, sources) in graph.in_order():
                values[node] = function(*[values[x] for x in sources])
            for i, copy in self.copies.items():
                copy.assign(self.holders[i].detach())
            for output, i in self.updates.items():
                self.holders[i].assign(values[graph.outputs[output]])
            return [values[graph.outputs[at]] for at in self.computed]

        given = [graph.leaves[i] for i in self.arguments]
        samples = [leaf.like if type(leaf.value) in NUMBERS else leaf.value for leaf in given]
        with postponed_signals(), no_grad():
            recording = run_recorder(replay, tuple(samples), sketch=True)
        self.binding = Binding(recording)

    def run(self, graph: Subgraph) -> None:
        """Give the outputs their values, and release their thunks and `graph`."""
        with postponed_signals(interrupt=True), self.lock:
            outputs, leaves, holders = graph.outputs, graph.leaves, self.holders
            arrays = [leaves[i].value for i in self.arguments]
            for i, holder in holders.items():
                if isinstance(leaf := leaves[i], Pending) and leaf.backing:
                    holder.node = leaf.backing
                elif type(holder.node) is not Node or holder.node.value is not leaf.value:
                    holder.node = Node(leaf.value)
            moving = [(x, copy) for i, copy in self.copies.items() if isinstance(x := leaves[i], Pending) and x.backing]
            leaf = None  # nothing here may keep an earlier state alive
            del leaves
            self._release(graph, moving)
            self.binding.connect()
            for at, result in zip(self.computed, self.binding.call(arrays), strict=True):
                if outputs[at].result is None:
                    outputs[at].result = result.node.value
            for output, i in self.updates.items():
                outputs[output].backing = holders[i].node
            for weight, copy in moving:
                weight.saved = copy.node

    def _release(self, graph: Subgraph, moving: list[tuple[Pending, Tensor]]) -> None:
        """The run overwrites its state. Any that a graph or a tensor can still reach must first be copied."""
        leaves, lock = graph.leaves, self.lock
        earlier = [weakref.ref(leaves[i]) for i in self.updates.values() if isinstance(leaves[i], Pending)]
        earlier, self.copied = earlier + self.copied, []
        for weight, _ in moving:
            weight.lock, weight.backing = lock, None
            self.copied.append(weakref.ref(weight))
        for node in graph.outputs:
            node.lock, node.replaces, node.thunk = lock, None, None
        for output in self.updates:
            graph.outputs[output].result = None  # another thread read it in mid-update
        del leaves
        vars(graph).clear()
        for reference in earlier:
            if (old := reference()) is not None and (source := old.backing or old.saved):
                old.result = source.keep() if old.result is None else old.result
                old.backing = old.saved = None
