"""Numbers as every view writes and reads them."""

import pytest


@pytest.fixture
def call(visit):
    page = visit("#backprop")
    script = "async ([name, given]) => (await import('/shared/format.js'))[name](...given)"
    return lambda name, *given: page.evaluate(script, [name, list(given)])


def test_numbers_are_written_and_read_without_a_guess(call):
    assert [call("percent", x, 0) for x in (0, 0.004, 0.5, 0.996, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
    assert [call("percent", x) for x in (1e-9, 0.996, 0.9996)] == ["<0.1%", "99.6%", ">99.9%"]
    for labels in ["2007", "2009"], ["1901", "2019"], ["51.50733", "51.50912"], ["0", "0.125", "0.25"], ["5", "5"]:
        assert call("rangeLabels", [float(label) for label in labels]) == labels
    assert call("rangeLabels", [-3.14159, 2.71828]) == ["−3.14", "2.72"]
    assert call("figure", -2.5e-13) == "−2.5e−13"
    for typed, value in {"0,5": 0.5, " −0.33 ": -0.33, "0,125": 0.125, "1.000": 1, "+,5": 0.5, "2E−3": 0.002}.items():
        assert call("readNumber", typed) == {"value": value}
    for typed in "", "−", "1,000", "-12,345", "1,234.5", "1 2", "0x10", "1e999", "Infinity", "2²", "5%":
        assert list(call("readNumber", typed)) == ["problem"], typed
