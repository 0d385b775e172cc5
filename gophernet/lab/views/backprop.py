"""Backpropagation, step by step: one sample through a 2-2-1 network, in the formulas that `mg.explain` derives."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

import gophernet as gn
import minigrad as mg
from gophernet.lab.jobs import Job

from .equations import equation

WEIGHTS = ("w₁", "w₂", "w₃", "w₄", "w₅", "w₆", "b₁", "b₂", "b₃")
SAMPLE = ("x₁", "x₂", "t")

Number = Annotated[float, Meta(ge=-1e6, le=1e6)]


class WalkSetting(Struct, forbid_unknown_fields=True):
    """The values of `WEIGHTS` and `SAMPLE`, in order."""

    weights: Annotated[list[Number], Meta(min_length=len(WEIGHTS), max_length=len(WEIGHTS))]
    sample: tuple[Number, Number, Number]
    activator: Literal["sigmoid", "tanh", "relu"]
    rate: Annotated[float, Meta(ge=0, le=100)]


def _forward(given: dict[str, mg.Tensor], activator: str) -> dict[str, mg.Tensor]:
    w1, w2, w3, w4, w5, w6, b1, b2, b3, x1, x2, t = given.values()
    activate = {"sigmoid": mg.sigmoid, "tanh": mg.tanh, "relu": mg.relu}[activator]
    z1 = (w1 * x1 + w2 * x2 + b1).named("z₁")
    h1 = activate(z1).named("h₁")
    z2 = (w3 * x1 + w4 * x2 + b2).named("z₂")
    h2 = activate(z2).named("h₂")
    z3 = (w5 * h1 + w6 * h2 + b3).named("z₃")
    o = mg.sigmoid(z3).named("o")
    loss = (0.5 * (t - o) ** 2).named("E")
    return {str(node.name): node for node in (z1, h1, z2, h2, z3, o, loss)}


def walk(asked: WalkSetting, job: Job) -> dict[str, Any]:
    """Each equation with its numbers, forward and then backward, and what one update would do."""
    numbers = zip(WEIGHTS + SAMPLE, [*asked.weights, *asked.sample], strict=True)
    given = {name: mg.Tensor(value, requires_grad=name in WEIGHTS, name=name) for name, value in numbers}
    nodes = given | _forward(given, asked.activator)
    loss, explanation = nodes["E"], mg.explain(nodes["E"])
    gradients = mg.gradients(loss, {name: node for name, node in nodes.items() if name not in (*SAMPLE, "E")})
    values, steps = {name: node.item() for name, node in nodes.items()}, []
    for line in explanation.forward + explanation.backward:
        gradient_of = re.search(r"∂E/∂(\w+)", line.left + line.note)
        if gradient_of:
            values[line.left] = gradients[gradient_of[1]].item()
        place = {"node": gradient_of[1] if gradient_of else line.left, "backward": bool(gradient_of)}
        steps.append(place | equation(line.left, line.right, values))
    loss.backward()
    gn.SGD([given[name] for name in WEIGHTS], lr=asked.rate).step()
    values |= {"rate": asked.rate} | {f"new {name}": given[name].item() for name in WEIGHTS}
    return {
        "steps": steps,
        "updates": [equation(f"new {name}", f"{name} − rate · ∂E/∂{name}", values) for name in WEIGHTS],
        "loss": loss.item(),
        "next_weights": [given[name].item() for name in WEIGHTS],
        "next_loss": _forward(given, asked.activator)["E"].item(),
        "script": _script(asked),
    }


def _script(setting: WalkSetting) -> str:
    names = [name.translate(str.maketrans("₁₂₃₄₅₆", "123456")) for name in WEIGHTS]
    weights = (
        f'{name} = mg.Tensor({value!r}, requires_grad=True, name="{name}")\n'
        for name, value in zip(names, setting.weights, strict=True)
    )
    x1, x2, t = setting.sample
    return f"""\
import gophernet as gn
import minigrad as mg

{"".join(weights)}\
x1, x2, t = mg.Tensor({x1!r}, name="x1"), mg.Tensor({x2!r}, name="x2"), mg.Tensor({t!r}, name="t")
weights = [{", ".join(names)}]


def error():
    h1 = mg.{setting.activator}(w1 * x1 + w2 * x2 + b1).named("h1")
    h2 = mg.{setting.activator}(w3 * x1 + w4 * x2 + b2).named("h2")
    o = mg.sigmoid(w5 * h1 + w6 * h2 + b3).named("o")
    return (0.5 * (t - o) ** 2).named("E")


before = error()
print(mg.explain(before))
before.backward()
for weight in weights:
    print(f"dE/d{{weight.name}} = {{weight.grad.item():.4g}}")
gn.SGD(weights, lr={setting.rate!r}).step()
print(f"One step takes the loss from {{before.item():.4g}} to {{error().item():.4g}}")
"""
