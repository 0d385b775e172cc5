"""Training stores how each column is read, and predicting applies that to each cell by itself."""

import json
from pathlib import Path

import numpy as np
import pytest

from gophernet.data import load_problem
from gophernet.data.encoder import Encoder
from gophernet.data.infer.roles import assign_roles
from gophernet.data.read.columns import TextColumn
from gophernet.data.read.table import Table
from gophernet.data.sources import DataOptions

from .samples import text

NUMBERS = [f"{i}.5" for i in range(40)]


def file_of(write, cells, name="table.csv"):
    rows = [[f'"{cell}"', str(i % 7), str(1.5 * (i % 11))] for i, cell in enumerate(cells)]
    return write(text([["it", "other", "price"], *rows]), name)


def trained(write, cells, target="price", **options):
    return load_problem(file_of(write, cells), target=target, holdout=0, **options)


def stored(problem):
    return Encoder.from_dict(json.loads(json.dumps(problem.encoder.to_dict())))


def unscaled(encoder, x):
    return (x - encoder.offset) / encoder.scale


def test_kelvins_are_not_thousands(write):
    problem = trained(write, [f"{300 + i}.0 K" for i in range(40)], target="it")
    assert problem.encoder.decode(problem.y)[:2] == pytest.approx([300, 301])
    assert problem.encoder.target.unit == "k"


@pytest.mark.parametrize("others", [[], ["0.2", "0.3"], ["20", "30"], ["20%"]])
def test_a_bare_fraction_among_percentages_gets_a_message(write, others):
    encoder = stored(trained(write, [f"{2 * i}%" for i in range(40)]))
    with pytest.raises(ValueError, match=r"line 2: '0\.5' in it could be a fraction or a percentage"):
        encoder.encode_file(file_of(write, ["0.5", *others], "new.csv"))


@pytest.mark.parametrize(
    ("training", "cells"),
    [
        ([f"{i}.5 m" for i in range(40)], ["5 m", "7", "9 kg", "?", "1,5"]),
        ([f"${i}.5k" for i in range(40)], ["$0.02m", "$9k", "12000", "oops"]),
        ([f"{i / 40}" for i in range(40)], ["12%", "0.5", "-", "0,25"]),
        (["EU", "AS", "", "US"] * 10, ["NA", "EU", "Europe", "eu", "-"]),
        (["1", "2", "more", ""] * 10, ["-", "1", "more", "2.0", "."]),
        (["yes", "no"] * 20, ["TRUE", "0", "n", "maybe", "-"]),
        ([f"{i % 60}.1{'0' * (i // 60 % 2)}" for i in range(360)], ["2.1", "2.10"] * 4),
    ],
)
def test_a_cell_is_read_alike_alone_and_among_others(write, training, cells):
    encoder = stored(trained(write, training, categorical=["it"] * (len(training) > 99)))

    def first_inputs(cells):
        table = encoder.as_trained(encoder.read_table(Path(file_of(write, cells, "new.csv")), every_row=True), [0, 1])
        return encoder.preprocessor.encode(table, [0, 1], checked=False)[0][:, encoder.preprocessor.places["it"]]

    np.testing.assert_array_equal(first_inputs(cells), np.vstack([first_inputs([cell]) for cell in cells]))


def test_other_rows_never_settle_a_decimal_mark(write):
    encoder = trained(write, NUMBERS).encoder
    with pytest.raises(ValueError, match="line 3: '1,234' in it could have decimals or thousands"):
        encoder.encode_file(file_of(write, ["2,5", "1,234"], "new.csv"))


def test_unreadable_cells_are_gaps_and_are_all_reported(write):
    rows = [[number, str(i % 7), f"{i}.25"] for i, number in enumerate(NUMBERS)]
    rows[2][0], rows[5][0], rows[6][1], rows[9][2] = "1.99.", "Varies with device", "x y", "ask us"
    file = write(text([["it", "other", "price"], *rows]))
    problem = load_problem(file, target="price", holdout=0)
    expected = [
        "Read 2 cells of it as missing, not being a number: '1.99.', 'Varies with device' (lines 4, 7)",
        "Read 1 cell of other as missing, not being a number: 'x y' (line 8)",
        "Read 1 cell of price as missing, not being a number: 'ask us' (line 11)",
    ]
    encoder = stored(problem)
    later = encoder.encode_file(file, labelled=True)
    assert set(expected) <= set(problem.lines) & set(later.lines) and len(problem.x) == 39
    np.testing.assert_array_equal(later.x, problem.x)
    assert encoder.doubts(encoder.read_table(Path(file)))[2] == "it '1.99.' is not a number"
    with pytest.raises(ValueError, match=r"'1\.99\.' in it is not a number"):
        encoder.encode_query("1.99.,3")


def test_a_stray_word_among_numbered_classes_is_a_gap(write):
    problem = trained(write, ["one", *"012" * 13], target="it")
    assert (problem.labels, len(problem.y)) == (["0", "1", "2"], 39)
    assert any("'one' (line 2)" in line for line in problem.lines)


def test_a_mostly_unreadable_column_is_refused(write):
    encoder = trained(write, [f"{number} kg" for number in NUMBERS]).encoder
    with pytest.raises(ValueError, match="line 3: '5 lb' in it is not a number in kg, like most"):
        encoder.encode_file(file_of(write, ["3 kg", *["5 lb"] * 9], "new.csv"))


def test_mixed_units_give_a_number_and_its_unit(write):
    encoder = stored(trained(write, [f"{number} {'kmpl' if i % 4 else 'km/kg'}" for i, number in enumerate(NUMBERS)]))
    assert encoder.input_names[:3] == ["it", "it in km/kg", "it in kmpl"]
    for unit, switches in ("kmpl", [0, 1]), ("km/kg", [1, 0]):
        assert unscaled(encoder, encoder.encode_query(f"21 {unit},3"))[0, :3] == pytest.approx([21, *switches])


@pytest.mark.parametrize(("mark", "cell"), [("-200", "-200"), ("-200", "-200.0"), ("lost", "lost")])
def test_declared_marks_are_gaps(write, mark, cell):
    cells = [cell] * 30 + NUMBERS
    problem = trained(write, cells, missing=[mark])
    np.testing.assert_array_equal(stored(problem).encode_query(f"{cell},0"), problem.x[:1])
    assert len(trained(write, cells, target="it", missing=[mark], test="table.csv").y_test) == 40
    np.testing.assert_array_equal(problem.x, trained(write, [""] * 30 + NUMBERS).x)


def test_declared_types_beat_guesses():
    columns = [TextColumn.of([str(i % count) for i in range(60)]) for count in (7, 5, 3)]
    table = Table("declared", columns, ["size", "id", "class"], categorical={0}, numeric={1, 2})
    roles = assign_roles(table, DataOptions())
    assert (roles.inputs, roles.labels) == ({0: "category", 1: "number"}, ())


@pytest.mark.parametrize(("version", "value"), [(1, 1.5), (2, 1500)])
def test_old_formats_keep_their_reading_when_stored_again(write, version, value):
    old = trained(write, [f"${number}" for number in ["1", "2000"] * 20], numeric=["it"]).encoder.to_dict()
    del old["notations"]
    encoder = Encoder.from_dict(Encoder.from_dict(old | {"format": version}).to_dict())
    assert unscaled(encoder, encoder.encode_query("$1.5K,3"))[0, 0] == pytest.approx(value, abs=1e-2)


@pytest.mark.parametrize(("cells", "inputs"), [(["1.5", "2.5", "3.5", "4.5"], ["it"]), ([*"2345"], ["it=2", "it=3"])])
def test_a_repeated_word_is_a_gap_among_measurements_and_a_category_among_counts(write, cells, inputs):
    assert trained(write, [*cells, *cells, "more"] * 9).encoder.input_names[: len(inputs)] == inputs
