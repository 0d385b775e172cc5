"""However a table was saved, it gives the clean file's result."""

import gzip
import re

import numpy as np
import pytest

from gophernet.data import load_problem

from ..samples import MIXED, NUMERIC, PREPARED, text


def each_cell(rows, change):
    return [[change(cell) for cell in row] for row in rows]


def commas(rows):
    return each_cell(rows, lambda cell: cell.replace(".", ","))


def grouped(rows, mark):
    return each_cell(rows, lambda cell: re.sub(r"(?<=\d)(?=\d{3}[.,])", mark, cell))


def quoted(rows):
    return each_cell(rows, '"{}"'.format)


def padded(rows, *cells):
    return [*cells, *[""] * (len(rows[0]) - len(cells))]


def indexed(rows, name):
    first = [] if rows is PREPARED else [[*name, *rows[0]]]
    return first + [[str(number), *row] for number, row in enumerate(rows[len(first) :])]


FORMS = {
    "tabs": lambda rows: text(rows, "\t"),
    "semicolons": lambda rows: text(rows, ";"),
    "bars": lambda rows: text(rows, " | "),
    "aligned with spaces": lambda rows: text(each_cell(rows, lambda cell: f'"{cell}"' if " " in cell else cell), "   "),
    "decimal commas": lambda rows: text(commas(rows), ";"),
    "decimal commas and tabs": lambda rows: text(commas(rows), "\t"),
    "decimal commas and spaces": lambda rows: text(
        each_cell(commas(rows), lambda cell: f'"{cell}"' if " " in cell else cell), " "
    ),
    "quoted decimal commas": lambda rows: text(quoted(commas(rows))),
    "thousands commas": lambda rows: text(quoted(grouped(rows, ","))),
    "thousands points": lambda rows: text(grouped(commas(rows), "."), ";"),
    "thousands spaces": lambda rows: text(grouped(commas(rows), "\N{NO-BREAK SPACE}"), ";"),
    "typographic minus": lambda rows: text(rows).replace("-", "\N{MINUS SIGN}"),
    "accountants' brackets": lambda rows: re.sub(r"-([\d.]+)", r"(\1)", text(rows)),
    "12.0 for 12": lambda rows: text(each_cell(rows, lambda cell: cell + ".0" * cell.isdigit())),
    "Windows line ends": lambda rows: text(rows, end="\r\n"),
    "old Mac line ends": lambda rows: text(rows, end="\r"),
    "byte-order mark": lambda rows: text(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: text(rows, "\t").encode("utf-16"),
    "Windows-1252": lambda rows: text(rows).encode("cp1252"),
    "gzip": lambda rows: gzip.compress(text(rows).encode()),
    "capitals": lambda rows: text(rows[:9]).upper() + text(rows[9:]),
    "stray spaces": lambda rows: text(rows, " , ", " \n"),
    "trailing separators": lambda rows: text(rows, end=",,\n"),
    "empty first column": lambda rows: text([["", *row] for row in rows]),
    "empty rows": lambda rows: "\n" + text([*rows[:5], [" "], padded(rows), *rows[5:], padded(rows)]),
    "title": lambda rows: "Survey of 2024, second part\n\n" + text(rows),
    "padded title": lambda rows: text([padded(rows, "Survey"), padded(rows), *rows]),
    "comments": lambda rows: "# exported today\n# by: me, myself\n" + text(rows),
    "separator line": lambda rows: "sep=;\n" + text(rows, ";"),
    "totals": lambda rows: text([*rows, padded(rows, "Total", "", "12")]),
    "footnote": lambda rows: text(rows) + "\nSource: the survey\n",
    "pandas index": lambda rows: text(indexed(rows, [""])),
    "named index": lambda rows: text(indexed(rows, ["Unnamed: 0"])),
    "R row names": lambda rows: text(indexed(rows, [])),
}
WITH_HEADER = {
    "units row": lambda rows: text([rows[0], padded(rows, "(cm)", "(kg)", "(EUR)"), *rows[1:]]),
    "group names": lambda rows: text([padded(rows, "Person", "", "Money"), *rows]),
    "export details": lambda rows: text([padded(rows, "Exported", "2024"), padded(rows, "Rows", "40"), *rows]),
    "repeated header": lambda rows: text([*rows[:20], rows[0], *rows[20:]]),
    "units in cells": lambda rows: text([rows[0], *([row[0] + " cm", *row[1:]] for row in rows[1:])]),
    "NumPy's header": lambda rows: "# " + text(rows),
}
CASES = [("numeric", form) for form in FORMS | WITH_HEADER] + [("mixed", form) for form in FORMS | WITH_HEADER]
CASES += [("prepared", form) for form in FORMS]


@pytest.mark.parametrize(("sample", "form"), CASES)
def test_a_saved_form_reads_as_the_clean_file(write, sample, form):
    rows = {"numeric": NUMERIC, "mixed": MIXED, "prepared": PREPARED}[sample]
    suffix, target = (".data", None) if rows is PREPARED else (".csv", "kind")
    clean_file = write(text(rows, " " if rows is PREPARED else ","), "clean" + suffix)
    saved_file = write((FORMS | WITH_HEADER)[form](rows), "saved" + suffix)
    clean, saved = (load_problem(file, target=target) for file in (clean_file, saved_file))
    np.testing.assert_array_equal(saved.x, clean.x)
    np.testing.assert_array_equal(saved.y, clean.y)
    assert saved.labels == clean.labels
    expected = clean.encoder.encode_file(clean_file).x
    assert len(expected) == (14 if rows is PREPARED else 40)
    # In a file to predict, these rows get an answer too.
    labelled = form in ("empty rows", "totals", "footnote", "repeated header", "units row")
    np.testing.assert_array_equal(clean.encoder.encode_file(saved_file, labelled=labelled).x, expected)
    np.testing.assert_array_equal(saved.encoder.encode_file(clean_file).x, expected)
    assert saved.fingerprint == clean.fingerprint


def test_a_mark_that_could_be_decimal_or_thousands_needs_the_option(write):
    file = write("size;label\n1.234;a\n5.678;b\n")
    with pytest.raises(ValueError, match=r"line 2.*'1\.234'.*`decimal="):
        load_problem(file)
    assert load_problem(file, decimal=",").encoder.preprocessor.features[0].low == 1234
    assert load_problem(file, decimal=".").encoder.preprocessor.features[0].low == 1.234


def test_another_column_settles_the_decimal_mark(write):
    problem = load_problem(write("size;rate;label\n1.234;0,5;a\n5.678;0,7;b\n"))
    assert [feature.low for feature in problem.encoder.preprocessor.features] == [1234, 0.5]


def test_a_last_row_in_the_category_average_is_data(write):
    assert len(load_problem(write("grade,size,label\ngood,1,a\ngood,2,b\naverage,3,a\n")).x) == 3


def test_a_first_row_with_gaps_is_data(write):
    problem = load_problem(write("a,b,c,d,label\n,,,red,x\n1,2,3,red,y\n2,3,5,blue,x\n4,1,1,blue,y\n"))
    assert len(problem.x) == 4


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
@pytest.mark.parametrize("sample", [NUMERIC, MIXED])
@pytest.mark.parametrize("row", [11, 300])  # among plain numbers, a late one is read by the fast path
def test_an_infinity_is_an_unreadable_cell(write, cell, sample, row):
    def with_cell(cell):
        rows = [sample[0], *sample[1:] * 8]
        rows[row] = [cell, *rows[row][1:]]
        return write(text(rows))

    gap, problem = (load_problem(with_cell(each), target="kind", holdout=0) for each in ("?", cell))
    np.testing.assert_array_equal(problem.x, gap.x)
    np.testing.assert_array_equal(problem.encoder.encode_file("table.csv").x, gap.x)
    assert any("as missing" in line and f"(line {row + 1})" in line for line in problem.lines)
    assert len(load_problem("table.csv", target="first", task="regression", holdout=0).x) == 319


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("5.0,1e31,1000,1", "line 12: '1e.?31' in weight is too large"),
        ('5.0,60,1000,"1', "line 12: .*quote mark that is not closed"),
    ],
)
def test_a_faulty_line_is_named(write, line, fault):
    with pytest.raises(ValueError, match=fault):
        load_problem(write(text([*NUMERIC[:11], [line], *NUMERIC[11:]])), target="kind")


def test_a_target_of_mixed_units_is_refused(write):
    rows = [["mass", "label"], *([f"{i} {'kg' if i % 2 else 'lb'}", "ab"[i % 2]] for i in range(30))]
    with pytest.raises(ValueError, match="mass mixes the units kg, lb"):
        load_problem(write(text(rows)), target="mass")


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("utf-8", ["ação", "não"]),
        ("utf-8", ["Gdańsk", "Łódź"]),
        ("cp1252", ["não", "sim"]),
        ("cp1252", ["Crème", "España"]),
        ("cp1252", ["above 20°C", "under 5 €"]),
        ("cp1252", ["café", "thé"]),
        ("cp1252", ["SÃO", "É"]),
        ("utf-8", ["да", "нет"]),
        ("utf-16", ["おおさか", "東京"]),
    ],
)
def test_a_few_words_keep_their_letters(write, encoding, labels):
    rows = [["x", "label"], *([str(i % 7), labels[i % 2]] for i in range(40))]
    assert load_problem(write(text(rows).encode(encoding))).labels == labels


@pytest.mark.parametrize("letter", ["Ѐ", "中", "\U000e0100", "\U0002f800"])
def test_a_letter_is_never_read_as_a_pixel(write, letter):
    problem = load_problem(write(f"1,0\n2,1\n{letter},0\n4,1\n5,0\n7,1\n"), target="2", holdout=0)
    assert problem.x[2] == problem.x[3]  # the median
    assert any("as missing" in line and "(line 3)" in line for line in problem.lines)


@pytest.mark.parametrize("form", ['"{}"\n', "{},\n"])
def test_a_data_file_that_a_spreadsheet_took_for_one_column(write, form):
    problem = load_problem(write("".join(form.format(" ".join(row)) for row in PREPARED), "a.data"))
    np.testing.assert_array_equal(problem.x, np.array(PREPARED, dtype=float)[:, :3])


def test_last_rows_in_the_category_total_are_data(write):
    assert load_problem(write("label,x\npartial,1\npartial,5\ntotal,3\ntotal,2\n")).y.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("names", "target"), [("2019,2020,2021,kind", None), ("400,450,500,kind", "kind")])
def test_numbers_as_column_names(write, names, target):
    problem = load_problem(write(text([[names], *NUMERIC[1:]])), target=target, holdout=0)
    assert problem.encoder.preprocessor.names == names.split(",")[:3]
    np.testing.assert_array_equal(problem.encoder.encode_file("table.csv").x, problem.x)


def test_an_unclosed_quote_does_not_change_the_separator(write):
    with pytest.raises(ValueError, match=r"line 3: .*quote mark"):
        load_problem(write('x\tnote\tlabel\n1\ta, b\tp\n2\t"a, b\tq\n' + "3\ta, b\tp\n" * 9))
