"""Rows that are no data, headers below other rows, and what a workbook declares."""

import os
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from gophernet.data import load_problem, load_source
from gophernet.data.encoder import Encoder
from gophernet.data.read.formats import read_tables
from gophernet.data.read.table import Hints

pytestmark = pytest.mark.usefixtures("write")
HEADER = "size,rate,town,price"
ROWS = [f"{i % 13 + 1},{i % 7}.5,{['York', 'Leeds'][i % 2]},{100 + 3.5 * i}" for i in range(40)]
PREAMBLE = [f"Sensor {i},{i},{i}.5,{2 * i}" for i in range(5)]


def read(file, **hints):
    return read_tables(Path(file), Hints(**hints))[0]


def cells(table, index):
    return [table.columns[index].text(row) for row in range(len(table))]


def workbook(sheets, formats=()):
    """Saved by XlsxWriter. `formats` are those of the first columns."""
    with pytest.importorskip("xlsxwriter").Workbook("table.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, code in enumerate(formats):
                sheet.set_column(at, at, None, book.add_format({"num_format": code}))
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row.split(",") if isinstance(row, str) else row)
    return "table.xlsx"


@pytest.fixture
def clean(write):
    return load_problem(write("\n".join([HEADER, *ROWS]), "clean.csv"), target="price")


def test_all_odd_rows_are_left_out_and_named_at_once(write, clean):
    odd = ["Second part,,,", HEADER, "1,2", "1,2,York,3,4", "South,,,", "3 1.5,York,7,"]
    problem = load_problem(write("\n".join([HEADER, *ROWS[:20], *odd, *ROWS[20:]])), target="price")
    np.testing.assert_array_equal(problem.x, clean.x)
    assert "Skipped lines 22, 23, 26: not part of the table" in problem.lines
    assert "Left out 3 rows not fitting the 4 columns: lines 24, 25, 27" in problem.lines


@pytest.mark.parametrize("odd", [["1,2", "1,2,3,4,5", "1,2,3"], ["no data", "link was down", "the link was down"]])
def test_a_mostly_unreadable_file_is_refused(write, odd):
    with pytest.raises(ValueError, match=r"mostly unreadable, with 42 rows .* lines 22, 23.*`header_line`"):
        load_problem(write("\n".join([HEADER, *ROWS[:20], *(odd * 42)[:42], *ROWS[20:]])), target="price")


def test_a_total_labelled_in_the_margin_leaves_no_column(write):
    table = read(write("\n".join(["," + HEADER, *("," + row for row in ROWS), "Total,1,2,,3"])))
    assert (table.names, len(table)) == (HEADER.split(","), 40)


def test_many_comments_do_not_make_a_file_unreadable(write, clean):
    file = write("\n".join([HEADER, *(f"# a reading\n# checked\n{row}" for row in ROWS)]))
    np.testing.assert_array_equal(load_problem(file, target="price").x, clean.x)


def test_every_row_to_predict_gets_its_line(write, clean):
    odd = ["Second part", HEADER, "1,2", "1,2,York,3,4"]
    table = clean.encoder.read_table(Path(write("\n".join([HEADER, ROWS[0], *odd, *ROWS[1:]]))), every_row=True)
    rows = clean.encoder.encode_table(table, labelled=False)
    np.testing.assert_array_equal(np.delete(rows.x, [1, 2, 3, 4], axis=0), clean.encoder.encode_file("clean.csv").x)
    assert "Read as empty 4 rows not fitting the 4 columns: lines 3, 4, 5, 6" in rows.lines


def test_a_model_that_takes_no_gaps_refuses_a_broken_row_to_predict(write):
    rows = [f"0.{i} 0.5 {i % 2} {1 - i % 2}" for i in range(9)]
    encoder = load_problem(write("\n".join(rows), "a.data")).encoder
    with pytest.raises(ValueError, match="line 4"):
        encoder.encode_file(write("0.1 0.5\n0.2 0.5\n0.3 0.5\n0.1 0.2 0.3\n0.4 0.5\n"))


@pytest.mark.parametrize("town", ["Total", "York"])
def test_a_row_to_predict_is_never_taken_for_a_total(write, clean, town):
    file = write("town,size,rate\n" + "York,2,1.5\n" * 10 + f"{town},20,15\n")
    assert len(clean.encoder.encode_file(file).x) == 11


@pytest.mark.parametrize("first", ["soon,later,Hull", "#N/A,,"])
def test_the_first_row_to_predict_is_never_taken_for_units(write, clean, first):
    assert len(clean.encoder.encode_file(write(f"size,rate,town\n{first}\n" + "1,2,York\n" * 9)).x) == 10


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize("rate", ["0,5", "1.5", "1.234"])
def test_other_rows_to_predict_do_not_change_the_decimal_mark(write, clean, form, rate):
    def first(*rates):
        rows = [["size", "rate", "town"], *(["1", rate, "York"] for rate in rates)]
        file = write("\n".join(map(";".join, rows))) if form == "csv" else workbook({"Data": rows})
        return clean.encoder.encode_file(file).x[0]

    np.testing.assert_array_equal(first(rate, "2.5", "3.5"), first(rate))
    if rate == "1.234":
        with pytest.raises(ValueError, match="decimal"):
            first(rate, "2,5", "3,5")
    else:
        np.testing.assert_array_equal(first(rate, "2,5", "3,5"), first(rate))


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_a_header_is_named_by_its_line(write, clean, form):
    lines = [*PREAMBLE, "", HEADER, *ROWS]
    file = write("\n".join(lines)) if form == "csv" else workbook({"Data": lines})
    with pytest.raises(ValueError, match="`header_line`"):
        load_problem(file, target="price")
    problem = load_problem(file, target="price", header_line=7)
    np.testing.assert_array_equal(problem.x, clean.x)
    assert "Skipped lines 1, 2, 3, 4, 5: not part of the table" in problem.lines
    np.testing.assert_array_equal(problem.encoder.encode_file(file).x, clean.encoder.encode_file("clean.csv").x)
    for line in (6, 99):
        with pytest.raises(ValueError, match=f"nothing on line {line}"):
            load_problem(file, header_line=line)


def test_the_target_chooses_the_sheet(clean):
    glossary = ["column,meaning", "size,in rooms", "price,in pounds"]
    file = workbook({"Glossary": glossary, "Data": [HEADER, *ROWS], "Towns": ["town,people", "York,2", "Leeds,8"]})
    np.testing.assert_array_equal(load_problem(file, target="price").x, clean.x)
    for target in ("town", "absent", None):
        with pytest.raises(ValueError, match="several tables"):
            load_problem(file, target=target)


def test_formulas_that_were_never_calculated_are_gaps():
    with pytest.importorskip("xlsxwriter").Workbook("table.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "twice", "array"])
        sheet.write_column(1, 0, [0, 1, 2])
        sheet.write_column(1, 1, ["=2*A2", "=2*A3"])
        sheet.write_formula(3, 1, "=2*A4", None, 4)
        sheet.write_array_formula("C2:C4", "{=3*A2:A4}")
    table = read("table.xlsx")
    assert [cells(table, index) for index in range(3)] == [["0", "1", "2"], ["", "", "4"], ["", "", ""]]
    assert "without their results" in table.notes[0]


def test_a_calculated_zero_is_a_zero():
    with pytest.importorskip("xlsxwriter").Workbook("table.xlsx") as book:
        book.set_calc_mode("manual")  # as a spreadsheet saves it: with no request to recalculate
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write_row(1, 0, [1, "=A2-1"])
    table = read("table.xlsx")
    assert cells(table, 1) == ["0"] and not table.notes


def test_number_formats_say_what_a_cell_is():
    rows = [["share", "code", "time", "quoted"], [0.07, 501, timedelta(hours=26), 7], [1.255, 12345, 0.5, 8]]
    table = read(workbook({"Data": rows}, ["0.0%", "00000", "[h]:mm:ss", '0"%"']))
    expected = [["7%", "125.5%"], ["00501", "12345"], ["7", "8"]]
    assert [cells(table, index) for index in (0, 1, 3)] == expected
    assert table.columns[2].numbers.tolist() == [26 * 3600, 12 * 3600]


def test_a_column_that_is_partly_formatted_as_percentages_keeps_one_scale():
    with pytest.importorskip("xlsxwriter").Workbook("table.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "share"])
        sheet.write_column(1, 0, [3, 1, 2])
        sheet.write_column(1, 1, [0.12, 0.5], book.add_format({"num_format": "0%"}))
        sheet.write(3, 1, 0.25)
    assert read("table.xlsx").columns[1].numbers.tolist() == [0.12, 0.5, 0.25]


def test_an_older_run_still_knows_its_formatted_workbook():
    sheets = {"Data": [["rate", "unused", "y"], *([i / 37, i % 7 / 9, i / 91] for i in range(30))]}
    plain = load_problem(workbook(sheets), target="y", ignore=["unused"])  # as format 2 read it
    encoder = Encoder.from_dict(plain.encoder.to_dict() | {"format": 2})
    file = workbook(sheets, ["0.0%"] * 3)
    assert load_source(plain.contents.source, encoder=encoder).has_fingerprint(plain.fingerprint)
    np.testing.assert_array_equal(encoder.encode_file(file).x[plain.rows], plain.x)


def test_a_percent_format_does_not_scale_a_number_that_training_had_plain(clean):
    file = workbook({"Data": [["rate", "size", "town"], [2.125, 3, "York"]]}, ["0%"])
    np.testing.assert_allclose(clean.encoder.encode_file(file).x, clean.encoder.encode_query("3,2.125,York"), atol=1e-6)


@pytest.mark.parametrize("typed", [["0,5", "1.234"], ["0.5", "1,234"]])
def test_a_workbook_is_predicted_as_it_was_trained(typed):
    file = workbook({"Data": [["a", "b", "price"], *([[*typed, 2.125][i % 3], i / 8, i * 1.5] for i in range(20))]})
    problem = load_problem(file, target="price")
    assert [feature.high for feature in problem.encoder.preprocessor.features] == [1234, 2.375]
    np.testing.assert_array_equal(problem.encoder.encode_file(file).x, problem.x)


@pytest.mark.parametrize("hints", [{}, {"usual_decimal": ",", "every_row": True}, {"usual_decimal": "."}])
def test_typed_numbers_never_change_a_true_one(hints):
    rows = [["a", "b", "c"], [1.234, 1.234, 1.234], ["0,5", "0.5", 2], ["1,5", 3, 4]]
    assert [column.numbers[0] for column in read(workbook({"Data": rows}), **hints).columns] == [1.234] * 3


@pytest.mark.parametrize(
    ("name", "shape", "notes"),
    [
        ("air-quality.csv", (9357, 15), []),
        ("parkinsons.tsv", (5875, 22), []),
        (
            "forest-fires.csv",
            (243, 14),
            ["Skipped lines 1, 126, 127: not part of the table", "Left out 1 row not fitting the 14 columns: line 171"],
        ),
    ],
)
def test_real_files(name, shape, notes):
    path = Path(os.environ.get("GOPHERNET_TEST_DATA", ""), "tables", name)
    if not path.is_file():
        pytest.skip(f"GOPHERNET_TEST_DATA has no tables/{name}")
    table = read(path)
    assert ((len(table), len(table.columns)), table.notes) == (shape, notes)
    assert not any(column.non_numeric.any() for column in table.columns[2:])
