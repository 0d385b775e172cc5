"""Every equation of the Backpropagation view adds up as it is printed, and gives the engine's value."""

import re
from decimal import Decimal, localcontext

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gophernet.lab.views.backprop import WalkSetting, walk

USUAL = [0.5, -0.3, 0.2, 0.8, 0.7, -0.6, 0.1, -0.2, -0.4]
NUMBERS = st.integers(-20, 20).map(lambda n: n / 10) | st.floats(-40, 40) | st.floats(-1000, 1000)


def by_hand(printed):
    """In decimals of 400 digits, with none of the lab's code."""

    def sigmoid(z):
        return 1 / (1 + (-max(z, Decimal(-2000))).exp())

    functions = {"σ": sigmoid, "tanh": lambda z: 2 * sigmoid(2 * z) - 1, "relu": lambda z: max(z, 0), "D": Decimal}
    text = re.sub(r"[0-9.]+(e[-+]\d+)?", r"D('\g<0>')", printed.replace("−", "-").replace("½", "0.5 ·"))
    with localcontext(prec=400):
        text = text.replace("·", "*").replace("²", "**2").replace("≤", "<=")
        return eval(text, functions | {"where": lambda condition, a, b: a if condition else b})


def equations(weights, sample, activator="sigmoid", rate=1.0):
    answer = walk(WalkSetting(weights, sample, activator, rate), None)
    return {line["left"]: line for line in answer["steps"] + answer["updates"]}


@pytest.mark.parametrize("activator", ["sigmoid", "tanh", "relu"])
@settings(max_examples=20)
@given(st.lists(NUMBERS, min_size=9, max_size=9), st.tuples(NUMBERS, NUMBERS, NUMBERS), st.floats(0, 30))
@example(USUAL, (1, 2, 1), 1)  # z₁ is 0 by hand, and above 0 in floating point
@example([15, 0, 17, 0, 0, 0, 0, 0, 36], (1, 0, 0), 1)
@example([1000] * 9, (1000, 0.12345, -1000), 30)
def test_each_equation_adds_up_to_the_digits_shown(activator, weights, sample, rate):
    for line in equations(weights, sample, activator, rate).values():
        result = Decimal(line["result"].replace("−", "-"))
        # Trailing zeros are not printed, but four digits always count.
        last_digit = Decimal(10) ** min(result.as_tuple().exponent, result.adjusted() - 3) if result else 0
        floats_own = abs(result) * Decimal("3e-16") + Decimal("1e-323")
        assert abs(by_hand(line["numbers"]) - result) <= Decimal(last_digit) / 2 + floats_own, line
        if line["rounding"] is None:
            assert float(result) == pytest.approx(line["value"], rel=6e-4, abs=0), line
        else:
            assert line["rounding"] == line["value"] == pytest.approx(float(result), abs=1e-6), line


def test_a_saturated_unit_shows_how_far_it_is_from_one():
    lines = equations([0, 0, 0, 0, 0, 0, 0, 0, 15], (1, 1, 0))
    assert lines["o"]["result"] == "0.9999997"
    assert lines["δ₃"]["numbers"] == "(0.9999996941 − 0) · 0.9999996941 · (1 − 0.9999996941)"
    assert lines["δ₃"]["result"] == "3.059e−7"


def test_a_square_does_not_seem_to_apply_to_an_exponent():
    assert equations([0, 0, 0, 0, 1, 0, 2e-7, 0, 0], (1, 1, 0), "tanh")["δ₁"]["numbers"].endswith("(1 − (2e−7)²)")


def test_floating_point_rounding_is_told_apart_from_the_sum():
    line = equations(USUAL, (1, 2, 1))["z₁"]
    assert (line["result"], line["rounding"]) == ("0", 0.5 * 1 - 0.3 * 2 + 0.1)
