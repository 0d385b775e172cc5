"""Files that invite a silent misreading give the right values."""

import numpy as np
import pytest

from gophernet.data import load_problem
from gophernet.data.read.cells import name_key
from gophernet.wording import figure

from ..samples import MIXED, NUMERIC, text

RANDOM = np.random.default_rng(0)


def with_column(write, cells, rows=120, **options):
    """A problem whose first column holds these cells in turn."""
    body = [[cells[i % len(cells)], str(i % 7), "ab"[i // 5 % 2]] for i in range(rows)]
    return load_problem(write(text([["it", "other", "label"], *body])), holdout=0, **options)


def values_of(problem, column=0):
    return ((problem.x - problem.encoder.offset) / problem.encoder.scale)[:, column]


def first_feature(problem):
    return problem.encoder.preprocessor.features[0]


@pytest.mark.parametrize("cells", [["0.7", "1.9"], ["300", "2"], ["-1", "5"], ["1e2", "3"], ["70000", "1"]])
def test_plain_numbers_keep_their_values(write, cells):
    rows = [[cells[i % 2], str(i % 7), str(i % 2)] for i in range(40)]
    problem = load_problem(write(text(rows)), target="3", holdout=0)
    assert values_of(problem)[:2] == pytest.approx([float(cell) for cell in cells], abs=1e-2)


def test_a_fraction_far_down_a_file_of_bytes(write):
    rows = [[str(i % 9), str(i % 7), str(i % 2)] for i in range(40_000)] + [["300.5", "1", "0"]]
    assert values_of(load_problem(write(text(rows)), target="3", holdout=0))[-2:] == pytest.approx([3, 300.5])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$680K", "$1.21M", "$950"], [680e3, 1.21e6, 950]),
        (["900", "1.2k"], [900, 1200]),
        (["£1.5m", "£2bn"], [1.5e6, 2e9]),
        (["3.5M", "900000"], [3.5e6, 9e5]),
        (["12k€", "900 €"], [12e3, 900]),
        (["1.2m", "900000"], [1.2e6, 9e5]),
        (["5 m", "7 m"], [5, 7]),
        (["'1.5'", "'2.5'"], [1.5, 2.5]),
        (['="12"', "'13"], [12, 13]),
        (['"""1.5"""', "b'4'"], [1.5, 4]),
    ],
)
def test_magnitudes_and_quotes(write, cells, values):
    problem = with_column(write, cells)
    assert values_of(problem)[: len(cells)] == pytest.approx(values, rel=1e-6, abs=max(values) * 1e-6)
    np.testing.assert_array_equal(problem.encoder.encode_query(f"{values[0]:f},0"), problem.x[:1])


@pytest.mark.parametrize("units", [("$5 hourly", "$9 daily"), ("5 mW", "9 MW"), ("$5k", "€9k"), ("5%", "0.9")])
def test_units_that_differ_are_never_one_number(write, units):
    cells = [units[i % 2].replace("5", str(i)).replace("9", str(i)) for i in range(10, 50)]
    assert with_column(write, cells).x[:2, 1:3].tolist() in ([[0, 1], [1, 0]], [[1, 0], [0, 1]])
    with pytest.raises(ValueError, match="mixes the units"):
        load_problem("table.csv", target="it")


@pytest.mark.parametrize(
    "cells", [["AA", "Aa", "aa"], ["AA", "Aa", "aa", "BB"], ["AaBb", "AABb", "aabb"], ["250.1", "250.10", "401.9"]]
)
def test_spellings_that_are_different_values(write, cells):
    problem = with_column(write, cells)
    assert sorted(first_feature(problem).categories) == sorted(cells)
    for row, cell in enumerate(cells):
        np.testing.assert_array_equal(problem.encoder.encode_query(f"{cell},{row}"), problem.x[[row]])
    assert sorted(load_problem("table.csv", target="it").labels) == sorted(cells)


@pytest.mark.parametrize("cells", [["250.1", "250.10"], ["12345678901234567", "12345678901234568"]])
def test_codes_in_a_file_of_nothing_but_numbers(write, cells):
    file = write(text([["code", "x", "label"], *([cells[i % 2], str(i % 7), str(i % 3)] for i in range(60))]))
    problem = load_problem(file, holdout=0, categorical=["code"] * (len(cells[0]) > 9))
    assert first_feature(problem).categories == tuple(cells)
    np.testing.assert_array_equal(problem.encoder.encode_file(file).x, problem.x)


@pytest.mark.parametrize("cells", [["Red", "red", "RED", "Blue"], ["Y", "y", "N", "n"], ["1", "1.0", "2", "2.0"]])
def test_spellings_that_are_one_value(write, cells):
    assert len(first_feature(with_column(write, cells, categorical=["it"])).categories) == 2


def test_measurements_typed_with_and_without_a_last_zero_stay_numbers(write):
    cells = [f"{tenths / 10:.{places}f}" for tenths in range(11, 40) for places in (1, 2)]
    assert values_of(with_column(write, cells, rows=600))[:2] == pytest.approx([1.1, 1.1])


@pytest.mark.parametrize("cells", [["NA", "Europe", "NA", "Asia"], ["NA", "", "Asia", "EU"], ["yes", ""]])
def test_a_gap_among_categories_is_a_value_of_its_own(write, cells):
    problem = with_column(write, cells)
    assert len(np.unique(problem.x[:, :-1], axis=0)) == len(set(cells))
    np.testing.assert_array_equal(problem.encoder.encode_query(f"{cells[0]},0"), problem.x[:1])


def test_north_america_is_a_class(write):
    with_column(write, ["NA", "EU", "AS"])
    assert load_problem("table.csv", target="it").labels == ["AS", "EU", "NA"]


@pytest.mark.parametrize("debris", ["#SPILL!", "#WERT!", "#NV", "#####", "Err:502", "--", "n.a.", ".", "None", r"\N"])
def test_debris_among_numbers_is_a_gap(write, debris):
    problem = with_column(write, ["1.5", debris, "2.5", "4.5", debris, "2.5"])
    assert values_of(problem)[:4] == pytest.approx([1.5, 2.5, 2.5, 4.5])


@pytest.mark.parametrize(("mark", "town"), [("'", "York, UK"), ("'", "O''Hare"), ('"', r"the \"Big\", one")])
def test_other_ways_of_quoting(write, mark, town):
    rows = [[cell.replace("New York", town) for cell in row] for row in MIXED]
    problem = load_problem(write(text([[mark + cell + mark for cell in row] for row in rows])), target="kind")
    assert problem.encoder.preprocessor.names == MIXED[0][:4]
    assert town.replace("''", "'").replace("\\", "") in problem.encoder.preprocessor.features[1].categories
    assert (problem.labels, problem.inputs) == (["a", "b"], 7)


@pytest.mark.parametrize("kind", ["signed", "spectra", "faces"])
def test_a_square_number_of_columns_does_not_make_classes(write, kind):
    x = RANDOM.normal(size=(300, 100))
    x = {"signed": x, "spectra": 99 + x.cumsum(1), "faces": 99 + x.reshape(-1, 10, 10).cumsum(1).reshape(-1, 100)}[kind]
    np.savetxt(write(""), np.c_[x, RANDOM.integers(18, 76, 300)], delimiter=",", fmt="%.3f")
    problem = load_problem("table.csv", target="last")
    assert (problem.task, problem.image_shape) == ("regression", (1, 10, 10) if kind == "faces" else None)


@pytest.mark.parametrize("header", ["town,x,size\n", ""])
def test_every_row_to_predict_keeps_its_place(write, header):
    rows = [[["York", "New York"][i % 2], str(i % 7), str(i % 5), "ab"[i % 2]] for i in range(40)]
    encoder = load_problem(write(text([["town", "x", "size", "label"], *rows]))).encoder
    lines = [",,", "New York,,", "York,1,2", ",,", "#N/A,,", "Oslo,3,4", "York,2,2", "New York,,"]
    x = encoder.encode_file(write(header + "\n".join(lines) + "\n\n", "new.csv")).x
    assert len(x) == len(lines)
    for row in (1, 2, 6, 7):
        np.testing.assert_array_equal(x[[row]], encoder.encode_query(lines[row]))


@pytest.mark.parametrize(("encoding", "labels"), [("cp1251", ["да", "нет"]), ("gbk", ["否", "是"])])
def test_another_code_page_needs_its_name(write, encoding, labels):
    file = write(text([["x", "label"], *([str(i % 7), labels[i % 2]] for i in range(40))]).encode(encoding))
    with pytest.raises(ValueError, match="encoding"):
        load_problem(file)
    problem = load_problem(file, encoding=encoding)
    assert problem.labels == labels
    assert problem.encoder.encode_file(file, labelled=True).y.tolist() == [0, 1] * 20
    with pytest.raises(ValueError, match="another `encoding`"):
        load_problem(file, encoding="rot13")


def test_names_are_matched_in_linear_time(write, monkeypatch):
    names, row = [f"Gene {i}x" for i in range(300)], [str(i % 9) for i in range(300)]
    encoder = load_problem(write(text([[*names, "label"], [*row, "a"], [*row[::-1], "b"]]))).encoder
    calls = []
    monkeypatch.setattr(f"{name_key.__module__}.name_key", lambda name: calls.append(name) or name_key(name))
    assert len(encoder.encode_file(write(text([[name.upper() for name in names], row]))).x) == 1
    assert 300 <= len(calls) < 5 * 300


def test_figures_suit_their_error(write):
    assert [figure(1700000123.4, 40), figure(1700000123.456, 0.5)] == ["1700000123", "1700000123.46"]
    assert figure(3.14159265, 0.5) == "3.141593"
    rows = [NUMERIC[0], *([row[0], str(1_700_000_000 + int(row[1])), *row[2:]] for row in NUMERIC[1:])]
    assert "regression (17000000" in load_problem(write(text(rows)), target="weight").lines[1]


def test_a_faulty_first_row_is_not_taken_for_units(write):
    rows = [["size", "town", "label"], ["about 5", "York", "a"], *([f"{i}.5", "York", "ab"[i % 2]] for i in range(30))]
    assert any("'about 5' (line 2)" in line for line in load_problem(write(text(rows))).lines)


def test_a_few_prices_are_not_classes(write):
    with_column(write, ["$10", "$20", "$35"])
    assert load_problem("table.csv", target="it").task == "regression"
