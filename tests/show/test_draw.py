import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import graphviz
import numpy as np
import pytest
from PIL import Image

import gophernet as gn
import minigrad as mg

from .names import AWKWARD, texts

SVG = "{http://www.w3.org/2000/svg}"


def neuron():
    w, b = mg.Tensor([0.5, -1.0], True, "w"), mg.Tensor(0.25, True, "b")
    return (((w * mg.Tensor([2.0, 3.0], name="x")).sum() + b).named("z") ** 2).named("loss"), w, b


def boxes(drawing):
    """The words and the fill of each box."""
    nodes = ElementTree.fromstring(drawing.pipe("svg")).findall(f".//{SVG}g[@class='node']")
    return [
        (
            " ".join(text.text for text in node.iter(f"{SVG}text")),
            next(x.get("fill") for x in node.iter() if x.tag in (f"{SVG}path", f"{SVG}polygon")),
        )
        for node in nodes
    ]


def words(drawing):
    return [text for text, _ in boxes(drawing)]


def network_loss(layers=2):
    mg.seed(0)
    model = gn.Sequential(*[part for _ in range(layers) for part in (gn.Linear(8, 8), gn.Sigmoid())])
    return gn.MSELoss()(model(mg.Tensor(np.ones((5, 8), "f"), name="x")), np.zeros((5, 8), "f"))


def test_gradients_appear_after_backward_and_no_grad_changes():
    loss, w, _ = neuron()
    assert "w [0.5, −1]" in words(mg.draw(loss))
    assert "w [0.5, −1] grad [−7, −10.5]" in words(mg.draw(loss, gradients=True))
    assert w.grad is None
    loss.backward()
    assert "z : + b −1.75 grad −3.5" in words(mg.draw(loss))
    assert w.grad.tolist() == [-7, -10.5]


def test_inputs_parameters_ops_and_the_output_look_different():
    fills = {text.split()[0]: fill for text, fill in boxes(mg.draw(neuron()[0])) if "×" not in text}
    assert len({fills[name] for name in ("x", "w", "z", "loss")}) == 4
    assert fills["w"] == fills["b"]


def test_every_format_is_written_with_no_dot_program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    starts = {"svg": b"<?xml", "PNG": b"\x89PNG", "pdf": b"%PDF", "dot": b"digraph"}
    for suffix, start in starts.items():
        drawing = mg.draw(neuron()[0], tmp_path / "new" / f"graph.{suffix}")
        assert (tmp_path / "new" / f"graph.{suffix}").read_bytes().startswith(start)
    assert len(list((tmp_path / "new").iterdir())) == len(starts)
    assert isinstance(drawing, graphviz.Digraph)
    assert "<svg" in drawing._repr_mimebundle_()["image/svg+xml"]
    with Image.open(drawing.render(tmp_path / "rendered", format="png", cleanup=True)) as image:
        assert image.width > 500


def test_drawing_is_silent(tmp_path):
    code = "import minigrad as mg; mg.draw(mg.Tensor(1.0, True) * 2, 'a.png')"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout + done.stderr == b""


def test_depth_folds_layers():
    loss = network_loss()
    assert [text.split()[0] for text in words(mg.draw(loss, depth=0))] == ["x", "Sequential", "MSELoss"]
    assert "Sequential 144 parameters → 5×8" in words(mg.draw(loss, depth=0))
    assert words(mg.draw(loss)).count("Linear weight 8×8, bias 8 → 5×8") == 2
    assert words(mg.draw(loss, depth=2)).count("matmul 5×8") == 2


def test_a_transformer_folds_to_a_page():
    model = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "transformer.py"))["Transformer"](30)
    tokens = np.zeros((2, 32), int)
    found = words(mg.draw(gn.CrossEntropyLoss(dim=-1)(model(tokens), tokens)))
    assert 8 < len(found) < 20
    assert any(re.match(r"\w+: Embedding weight 30×32", text) for text in found)


def test_parameters_are_known_after_a_step():
    layer = gn.Linear(8, 8)
    loss = layer(np.ones((5, 8))).sum()
    loss.backward()
    gn.SGD(layer.parameters(), lr=0.1).step()
    assert "Linear weight 8×8, bias 8 → 5×8" in words(mg.draw(loss, depth=0, gradients=False))


def test_a_function_shows_its_ops_on_constants():
    x = mg.Tensor(np.ones((2, 16), "f"), name="x")
    model = gn.Sequential(gn.Unflatten(1, (1, 4, 4)), gn.Conv2d(1, 2, 3), gn.Dropout(), gn.Flatten())
    titles = [text.split()[0] for text in words(mg.draw(lambda: model(x), depth=1))]
    assert titles == ["x", "Unflatten", "Conv2d", "Dropout", "Flatten"]


def test_the_backward_graph_ends_in_each_parameters_gradient():
    found = words(mg.draw(neuron()[0], backward=True))
    assert "∂loss/∂w : × x [−7, −10.5]" in found
    assert any(re.fullmatch("∂loss/∂b : .* −3.5", text) for text in found)


def test_the_backward_pass_does_not_fold_a_network_that_fits_a_page():
    assert sum(text.startswith("Linear, backward") for text in words(mg.draw(network_loss(4), backward=True))) == 4


def test_heat_turns_from_warm_to_cold_as_the_gradient_vanishes():
    fills = [fill for text, fill in boxes(mg.draw(network_loss(6), heat=True)) if text.startswith("Linear")]
    warmth = [int(fill[1:3], 16) - int(fill[5:], 16) for fill in fills]
    assert warmth == sorted(warmth)
    assert warmth[0] < 0 < warmth[-1]


def test_every_step_of_a_dense_layer_shows_its_gradient():
    found = words(mg.draw(network_loss(), depth=2, gradients=True))
    steps = [text for text in found if text.startswith(("matmul", "transpose"))]
    assert len(steps) == 4 and all("grad size" in text for text in steps)


@pytest.mark.parametrize("options", [{"depth": 1}, {"depth": 2}, {"backward": True}])
def test_no_arrow_crosses_a_title(options):
    model = gn.Sequential(gn.Linear(8, 8), gn.Sigmoid(), gn.Linear(8, 3))
    loss = gn.CrossEntropyLoss()(model(np.ones((5, 8), "f")), mg.Tensor([0, 1, 2, 0, 1], name="target"))
    layout = json.loads(mg.draw(loss, direction="down", **options).pipe("json"))
    t = np.linspace(0, 1, 50)[:, None]
    bezier = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    curves = [step["points"] for edge in layout["edges"] for step in edge["_draw_"] if step["op"] == "b"]
    points = np.vstack([bezier @ curve[i : i + 4] for curve in curves for i in range(0, len(curve) - 1, 3)])
    titles = [group for group in layout["objects"] if "lp" in group]
    assert titles
    for title in titles:
        centre, inches = np.array(title["lp"].split(","), float), np.array([title["lwidth"], title["lheight"]], float)
        assert not (abs(points - centre) < inches * 72 / 2).all(axis=1).any(), title["label"]


def test_zero_infinite_and_empty_gradients_can_be_drawn():
    a, b, c = mg.Tensor(0.0, True, "a"), mg.Tensor(1.0, True, "b"), mg.zeros(0, requires_grad=True)
    assert {"a 0 grad inf", "b 1 grad 0"} <= set(words(mg.draw(mg.sqrt(a) + 0 * b + c.sum(), heat=True)))


@pytest.mark.parametrize("name", AWKWARD)
def test_names_appear_as_typed(name):
    x = mg.Tensor([1.0, 2.0], True, name)
    loss = mg.scoped(name, lambda: mg.sin(mg.cos(x)).sum())
    found = texts(mg.draw(loss, backward=True).pipe("svg"))
    assert found.count(name) == 2
    assert any(f"∂L/∂{name}" in text for text in found)


def test_control_characters_cannot_break_the_file():
    assert "a b c d" in texts(mg.draw(mg.Tensor(1.0, name="a\0b\nc\ud800d")).pipe("svg"))


def test_a_large_graph_is_folded_or_refused():
    def chain(x, w, steps):
        for _ in range(steps):
            x = mg.tanh(x * w)
        return x

    w = mg.Tensor(1.0, True, "w")
    assert len(boxes(mg.draw(mg.scoped("chain", chain, w, w, 3000)))) == 2
    for steps in 200, 3000:  # few boxes but long edges, and too many boxes
        with pytest.raises(ValueError, match="too large to lay out"):
            mg.draw(chain(w, w, steps))


@pytest.mark.parametrize(
    ("options", "message"), [({"path": "a.jpg"}, ".svg"), ({"depth": -1}, "depth"), ({"direction": "up"}, "down")]
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        mg.draw(neuron()[0], **options)
