import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser

import gophernet as gn
import minigrad as mg

from .reader import evaluate


def tensor(name, *shape, requires_grad=True):
    return mg.Tensor(np.random.default_rng([ord(x) for x in name]).normal(size=shape), requires_grad, name)


def lines(explanation):
    return [str(line) for line in explanation.forward + explanation.backward]


def two_layers(*column):
    x, t = tensor("x", 3, *column, requires_grad=False), tensor("t", 2, *column, requires_grad=False)
    h = mg.sigmoid(tensor("W₁", 4, 3) @ x).named("h")
    o = mg.sigmoid(tensor("W₂", 2, 4) @ h).named("o")
    return (0.5 * ((t - o) ** 2).sum()).named("E")


@pytest.mark.parametrize("column", [(), (1,)])
def test_the_two_layer_network_reads_as_in_a_textbook(column):
    assert lines(mg.explain(two_layers(*column))) == [
        "z₁ = W₁ x",
        "h = σ(z₁)",
        "z₂ = W₂ h",
        "o = σ(z₂)",
        "E = ½ Σ (t − o)²",
        "δ₂ = (o − t) ⊙ o ⊙ (1 − o)",
        "∂E/∂W₂ = δ₂ hᵀ",
        "δ₁ = (W₂ᵀ δ₂) ⊙ h ⊙ (1 − h)",
        "∂E/∂W₁ = δ₁ xᵀ",
    ]


def test_a_product_with_a_vector_needs_no_reshape():
    z = tensor("X", 3, 2, requires_grad=False) @ tensor("w", 2)
    assert lines(mg.explain((mg.sin(z) + mg.cos(z)).sum()))[0] == "z = X w"


def test_latex():
    explanation = mg.explain(two_layers(1))
    assert r"\frac{\partial E}{\partial W_{2}} &= \delta_{2}\,h^{\top}" in explanation.latex
    assert r"&= \left(o - t\right) \odot o \odot \left(1 - o\right)" in explanation._repr_latex_()
    for line in explanation.forward + explanation.backward:
        MathTextParser("path").parse(f"${line.latex.replace('&', '')}$")


def test_names_stay_text_in_latex():
    latex = mg.explain((tensor(r"$a_b%\input{x}", 2) * 2).sum()).latex
    assert r"\text{\$a\_b\%}\backslash\text{input\{x\}}" in latex


def same_shape(a, b):
    return b if np.ndim(b) == 0 or a.shape[-b.ndim :] == b.shape else b.mean()


def product(a, b):
    if a.ndim and b.ndim and a.ndim + b.ndim < 6 and a.shape[-1] == b.shape[max(b.ndim - 2, 0)]:
        return a @ b
    return a.reshape(-1, 1)[:3] @ b.reshape(1, -1)[:, :3]


STEPS = [
    lambda a, b: a + same_shape(a, b),
    lambda a, b: a - same_shape(a, b),
    lambda a, b: same_shape(a, b) * a,
    lambda a, b: a / (2 + mg.sin(same_shape(a, b))),
    lambda a, b: mg.maximum(a, same_shape(a, b) + 0.1),
    lambda a, b: mg.where(a > 0, a * 3, same_shape(a, b)),
    lambda a, b: (1.5 + mg.cos(a)) ** mg.tanh(same_shape(a, b)),
    lambda a, b: mg.concatenate([a.ravel()[:2], -b.ravel()[::-2]]),
    lambda a, b: mg.einsum("i,j->j", a.ravel(), b.ravel()),
    product,
    product,
    lambda a, b: product(b, a.T),
    lambda a, b: product(-2 * a.T, b / 3),
    *[lambda a, b, f=f: f(a) for f in (mg.sigmoid, mg.tanh, mg.relu, mg.softplus, mg.erf, mg.abs, mg.neg, mg.mean)],
    lambda a, b: 0.5 * (1 - a) - 0.3,
    lambda a, b: a / 7 + a,
    lambda a, b: a / (2 + mg.cos(a)) / (-3 * mg.exp(mg.sin(same_shape(a, b)))),
    lambda a, b: 1 / (1 + a * a) / 0.3,
    lambda a, b: mg.tanh(a) ** 3,
    lambda a, b: mg.log(a**2 + 1) - mg.sqrt(mg.exp(mg.sin(a))),
    lambda a, b: a.T,
    lambda a, b: a.sum(0) if a.ndim else a.reshape(1),
    lambda a, b: a.max(-1, keepdims=True) if a.ndim else a.reshape(1, 1),
    lambda a, b: mg.log_softmax(a) * mg.softmax(a) if a.ndim else mg.broadcast_to(a, 3),
    lambda a, b: a[-1] if a.ndim else a,
    lambda a, b: a.ravel()[np.array([0, -1, 0])].cumsum(),
    lambda a, b: mg.clip(a, -0.5, 0.5),
    lambda a, b: a / 3 - same_shape(a, b) / 3,
    lambda a, b: mg.pick(mg.log_softmax(a), np.arange(len(a))[::-1] % a.shape[1]) if a.ndim == 2 else a,
    lambda a, b: a[np.arange(len(a)), np.full(len(a), -1)] if a.ndim == 2 else a,
]
PROGRAMS = st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 3), st.integers(0, 99)), min_size=1, max_size=9)


@settings(max_examples=300)
@given(PROGRAMS, st.permutations([(3, 3), (3,), (), (3, 1), (2, 3, 3), (1, 3)]), st.booleans())
def test_the_printed_formulas_give_the_engines_gradients(program, shapes, as_function):
    parameters = [tensor(name, *shape) for name, shape in zip("ABCDFG", shapes, strict=True)]

    def loss():
        values = [tensor("x", 3, requires_grad=False), *parameters]
        for step, first, second in program:
            values.append(step(values[-1 - first], values[second % len(values)]))
        return sum(mg.sin(value).sum() for value in values[-2:]) + values[-1].mean() + parameters[0].sum()

    found = evaluate(mg.explain(loss if as_function else loss()))
    assert all(parameter.grad is None for parameter in parameters)
    result = loss()
    result.backward()
    np.testing.assert_allclose(found["L"], result.item(), rtol=1e-5, atol=1e-5)
    for parameter in parameters:
        if parameter.grad is not None:
            gradient = found[f"∂L/∂{parameter.name}"]
            np.testing.assert_allclose(gradient, parameter.grad.numpy(), rtol=1e-5, atol=1e-5, strict=True)


def test_a_custom_ops_own_rule_is_what_appears():
    wrong_tanh = mg.custom_op(np.tanh, lambda g, out, x: g * (1 - np.tanh(out) ** 2), name="f")
    assert "∂L/∂w = 1 − tanh(o)²" in lines(mg.explain(wrong_tanh(tensor("w")).named("o") + 1))


def test_a_custom_op_gets_no_algebra_from_its_name():
    twice = mg.custom_op(lambda x: 2 * x, lambda g, out, x: 2 * g, name="neg")
    assert lines(mg.explain(twice(tensor("w")))) == ["L = neg(w)", "∂L/∂w = 2"]


def test_a_mask_appears_only_where_it_stops_a_nan():
    def formulas(values):
        x = mg.Tensor(values, True, "x")
        with np.errstate(invalid="ignore"):
            return mg.explain(mg.where(x > 2, mg.sqrt(x), 0).sum())

    assert str(formulas([1.0, 4.0]).backward).count("where(") < str(formulas([-1.0, 4.0]).backward).count("where(")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(evaluate(formulas([-1.0, 4.0]))["∂L/∂x"], [0, 0.25])


def test_a_layers_parameters_get_letters():
    model = gn.Sequential(gn.Linear(3, 4), gn.Tanh(), gn.Linear(4, 2))
    loss = gn.MSELoss()(model(mg.Tensor(np.ones((5, 3), "f"), name="x")), np.zeros((5, 2), "f"))
    explanation = mg.explain(loss)
    assert {"z₁ = x W₁ᵀ + b₁", "∂L/∂W₁ = δ₁ᵀ x", "∂L/∂b₂ = sum(δ₂, axis=0)"} <= set(lines(explanation))
    assert explanation.roles["W₂"] == "parameter 2.weight"
    loss.backward()
    np.testing.assert_allclose(evaluate(explanation)["∂L/∂W₁"], model[0].weight.grad.numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("labels", "delta"),
    [
        ([0], "softmax(z, axis=1) − one_hot(y, 3)"),
        ([2, 0, 1, 1], "(softmax(z, axis=1) − one_hot(y, 3)) / 4"),
        ([[0.0, 1.0, 0.0]], "softmax(z, axis=1) ⊙ sum(c, axis=1, keepdims=True) − c"),
    ],
)
def test_cross_entropy_reads_as_in_a_textbook(labels, delta):
    loss = gn.CrossEntropyLoss()(tensor("z", len(labels), 3), labels)
    assert lines(mg.explain(loss))[1:] == [f"∂L/∂z = {delta}"]


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1}, {"weight": [1, 2, 3]}, {"ignore_index": 1}])
def test_the_formulas_of_cross_entropy_give_its_gradient(options):
    z = tensor("z", 4, 3)
    loss = gn.CrossEntropyLoss(**options)(z, [2, 0, 1, 1])
    loss.backward()
    np.testing.assert_allclose(evaluate(mg.explain(loss))["∂L/∂z"], z.grad.numpy(), atol=1e-6)


def test_a_guard_against_minus_infinity_appears_where_it_acts():
    z = mg.Tensor([[0, 1, -np.inf]], True, "z")
    assert "weigh(" in str(mg.explain(gn.CrossEntropyLoss()(z, [[0.0, 1.0, 0.0]])))


def test_tensors_that_share_a_name_are_told_apart():
    a, b, c = mg.Tensor(2.0, True, "w"), mg.Tensor(3.0, True, "w"), mg.Tensor(5.0, True, "w₁")
    found = evaluate(mg.explain(a * b * c))
    assert (found["∂L/∂w₂"], found["∂L/∂w₃"], found["∂L/∂w₁"]) == (15, 10, 6)


def test_a_long_chain_keeps_its_lines_short():
    x = w = tensor("w")
    for _ in range(600):
        x = x * 0.999 + mg.sin(w) * 0.01
    explanation = mg.explain(x)
    assert max(map(len, lines(explanation))) < 200
    x.backward()
    np.testing.assert_allclose(evaluate(explanation)["∂L/∂w"], w.grad.item(), rtol=1e-4)


@pytest.mark.parametrize(
    ("output", "error", "words"),
    [
        (tensor("w", 2), ValueError, "one number"),
        (mg.Tensor(1.0), ValueError, "requires_grad"),
        (3, TypeError, "tensor"),
        (gn.Linear(2, 1), TypeError, "its result on some input"),
    ],
)
def test_refusals(output, error, words):
    with pytest.raises(error, match=words):
        mg.explain(output)


def test_a_loop_shows_its_body_once_each_way():
    w, xs = tensor("W", 3, 3), mg.ones((100, 3), name="X")
    h, _ = mg.loop(lambda h, x: (mg.tanh(w @ h + x), None), mg.zeros(3, name="s"), xs)
    explanation = mg.explain((h**2).sum())
    assert list(map(str, explanation.forward[:3])) == ["u₁ = carried(s)", "u₂ = row(X)", "u₃ = tanh(W u₁ + u₂)"]
    assert explanation.forward[0].note == "(then u₃, for 100 steps)"
    backward = ["v₃ = v₁ ⊙ (1 − u₃²)", "v₄ = Wᵀ v₃", "v₅ = v₂ + v₃ u₁ᵀ", "∂L/∂W = last(v₅)"]
    assert list(map(str, explanation.backward[2:])) == backward
    source = mg.draw((h**2).sum(), backward=True, depth=2).source
    assert source.count(">tanh<") == 1 and source.count("loop of 100 steps") == 2
