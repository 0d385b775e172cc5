"""Nodes whose values are worked out only when they are needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...autograd import NO_PARAMS, Node, _serials
from ...hooks.lineage import KnownConstant
from ...hooks.modes import Switch, current


@dataclass(eq=False, slots=True)
class Form:
    """An op with its settings and its operands' shapes. There is one object for each, so identity compares them."""

    like: Any  # zeros in the result's shape and dtype, which take no memory; None if there are several results
    saving: float = 0  # microseconds that machine code would save
    ops: float = 1  # how many it makes for the compiler
    numbers: tuple[tuple[int, Any], ...] = ()  # the operands that are run-time numbers, each with its `like`


Recipe = tuple[Form, Callable[..., Any], tuple[Node, ...]]  # the function takes the nodes' values, as arrays or tensors


class Pending(Node):
    """Reading `value` gives what an ordinary node would have held, from any thread and at any time."""

    recipe: Recipe | None  # None once it is settled
    form: Form
    result: Any = None
    backing: Node | None = None  # holds the value in a program's own memory, where the next step will overwrite it
    settling: Any = None  # a lock, held while a program computes the value
    looked_at = False  # by its own thread, in mid-step; if by another, the program's last digits still count
    replaces: Node | None = None  # for the result of an update, the tensor's earlier node

    def __init__(self, recipe: Recipe, requires_grad: bool = False) -> None:
        self.recipe, self.form, self.like, self.requires_grad = recipe, recipe[0], recipe[0].like, requires_grad
        self.op = self.scope = self.name = self.cell = None
        self.inputs, self.params, self.serial = (), NO_PARAMS, next(_serials)

    @property
    def value(self) -> Any:
        if self.result is None and self.recipe:
            getattr(current.mode.observer, "compute", _evaluate_alone)(self)
        if (value := self.result) is not None:
            return value
        with self.settling:
            backing = self.backing
        if backing is not None and (value := backing.value) is not None and self.result is None:
            self.result = value
        return self.result


class PendingConstant(Pending, KnownConstant):
    """One that drawings can follow back to named inputs."""


class Work:
    """All that must be computed for some `outputs`. Equal `key`s mean the same computation on other values.

    With `afresh`, nodes that have been read are computed again, so that the key does not depend on who looked.
    """

    def __init__(self, outputs: list[Pending], afresh: bool = False) -> None:
        self.outputs = outputs
        self.steps: list[tuple[Pending, Recipe]] = []
        self.leaves: list[Node] = []
        self.key: list[Any] = [len(outputs)]
        self.places: dict[Node, int] = {node: place for place, node in enumerate(outputs)}
        found: list[Any] = list(outputs)
        places, note = self.places, self.key.append
        for node in found:
            recipe = node.recipe if isinstance(node, Pending) and (afresh or node.result is None) else None
            if recipe is None:
                self.leaves.append(node)
                note(None)
                continue
            self.steps.append((node, recipe))
            note(recipe[0])
            for source in recipe[2]:
                if (place := places.get(source)) is None:
                    place = places[source] = len(found)
                    found.append(source)
                note(place)

    def in_order(self) -> list[tuple[Pending, Recipe]]:
        return sorted(self.steps, key=lambda step: step[0].serial)


def _evaluate_alone(node: Pending) -> None:
    evaluate(Work([node]))


def evaluate(work: Work) -> None:
    """Compute with NumPy. Values on the way are kept only where eager code would have kept them, for a graph."""
    values = {leaf: leaf.value for leaf in work.leaves}
    uses = Counter(source for _, recipe in work.steps for source in recipe[2])
    outputs = set(work.outputs)
    with Switch("observer", None), np.errstate(all="ignore"):
        for node, (form, function, sources) in work.in_order():
            known = node.result
            values[node] = function(*[values[x] for x in sources]) if known is None else known
            if node.recipe and node.result is None and (node.op or node in outputs or form.like is None):
                node.result = values[node]
            for source in sources:
                uses[source] -= 1
                if not uses[source]:
                    del values[source]
