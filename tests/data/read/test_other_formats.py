"""Workbooks, Parquet and ARFF give what the same table gives as CSV."""

import io
import re
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings

from gophernet.data import load_problem
from tests.fuzzing import accepts_some

from ..samples import MIXED, text
from .test_bad_files import check_readable_or_refused, damaged

pd = pytest.importorskip("pandas")
ENGINES = {"xlsx": "openpyxl", "ods": "odf", "parquet": "pyarrow"}


def frame():
    table = pd.read_csv(io.StringIO(text(MIXED)))
    table["when"] = pd.date_range("2023-01-05 08:30", periods=40, freq="250h")
    table["paid"] = table["age"] > 40
    table["rate"] = np.arange(40) % 7 + 0.125
    table.loc[[3, 9], "balance"] = table.loc[[5], "member"] = None
    return table


def saved(form, sheets=None, **options):
    pytest.importorskip(ENGINES[form])
    content = io.BytesIO()
    if form == "parquet":
        (frame() if sheets is None else sheets).to_parquet(content, **options)
    else:
        with pd.ExcelWriter(content, engine=ENGINES[form]) as book:
            for name, table in (sheets or {"Data": frame()}).items():
                table.to_excel(book, sheet_name=name, **{"index": False, **(options if name == "Data" else {})})
    return content.getvalue()


def check_as_csv(write, file, **options):
    clean = load_problem(write(frame().to_csv(index=False), "clean.csv"), target="kind")
    problem = load_problem(file, target="kind", **options)
    np.testing.assert_array_equal(problem.x, clean.x)
    np.testing.assert_array_equal(problem.y_test, clean.y_test)
    return clean, problem


@pytest.mark.parametrize("form", ENGINES)
def test_the_same_result_as_the_csv(write, form):
    file = write(saved(form), f"table.{form}")
    clean, problem = check_as_csv(write, file)
    assert "when (trend)" in problem.encoder.input_names
    np.testing.assert_array_equal(clean.encoder.encode_file(file).x, problem.encoder.encode_file("clean.csv").x)


@pytest.mark.parametrize("form", ["xlsx", "ods"])
@pytest.mark.parametrize("options", [{"startrow": 3, "startcol": 2}, {"index": True}, {"na_rep": "#N/A"}], ids=str)
def test_a_sheet_as_people_lay_it_out(write, form, options):
    sheets = {"Read me": pd.DataFrame({"Notes": ["by me"]}), "Empty": pd.DataFrame(), "Data": frame()}
    check_as_csv(write, write(saved(form, sheets, **options), f"t.{form}"))


def test_numbers_typed_as_text_do_not_change_a_sheet_s_own_numbers(write):
    table = frame().assign(balance=lambda table: table["balance"].map(lambda x: str(x).replace(".", ",")))
    check_as_csv(write, write(saved("xlsx", {"Data": table}), "t.xlsx"))


@pytest.mark.parametrize("form", ["xlsx", "ods"])
def test_several_tables_need_a_choice(write, form):
    file = write(saved(form, {"Old": frame()[:9], "New rows": frame()}), f"t.{form}")
    with pytest.raises(ValueError, match="`sheet`: Old, New rows"):
        load_problem(file, target="kind")
    for sheet in ("new rows", "2"):
        check_as_csv(write, file, sheet=sheet)
    with pytest.raises(ValueError, match="no sheet 'Next'"):
        load_problem(file, sheet="Next")
    with pytest.raises(ValueError, match="not a workbook"):
        load_problem("clean.csv", sheet="1")


def test_a_faulty_cell_is_named_by_its_row(write):
    table = frame().astype({"age": object})
    table.loc[4, "age"] = "about\n40"
    problem = load_problem(write(saved("xlsx", {"Data": table}, startrow=2), "t.xlsx"), target="kind")
    assert "Read 1 cell of age as missing, not being a number: 'about 40' (line 8)" in problem.lines


def rewritten(content, change):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(new := io.BytesIO(), "w", 8) as archive:
        for name in old.namelist():
            is_sheet = name in ("content.xml", "xl/worksheets/sheet1.xml")
            archive.writestr(name, change(old.read(name)) if is_sheet else old.read(name))
    return new.getvalue()


FAR_CELL = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
REPEATS = (
    b'<table:table-row table:number-rows-repeated="1000000"><table:table-cell table:number-columns-repeated="16000" '
    b'office:value-type="float" office:value="1"/></table:table-row></table:table>'
)


@pytest.mark.parametrize(
    ("form", "change", "fault"),
    [
        ("xlsx", lambda xml: xml + b" " * 2**27, "unpacks to over"),
        ("xlsx", lambda xml: xml.replace(b"</sheetData>", FAR_CELL), "1,048,576 rows of 16,384"),
        ("ods", lambda xml: xml.replace(b"</table:table>", REPEATS), "rows of 16,000"),
        ("xlsx", lambda xml: xml[:900], "damaged"),
    ],
)
def test_a_workbook_past_a_limit_is_refused(write, form, change, fault):
    with pytest.raises(ValueError, match=fault):
        load_problem(write(rewritten(saved(form), change), f"t.{form}"))


def test_the_empty_rows_that_libreoffice_writes_below_a_table_are_no_burden(write):
    empty = re.sub(rb' office:\S+"', b"", REPEATS)
    check_as_csv(write, write(rewritten(saved("ods"), lambda xml: xml.replace(b"</table:table>", empty)), "t.ods"))


def test_a_far_cell_that_has_only_a_format_is_no_burden(write):
    empty = FAR_CELL.replace(b"><v>1</v></c>", b' s="0"/>')
    check_as_csv(write, write(rewritten(saved("xlsx"), lambda xml: xml.replace(b"</sheetData>", empty)), "t.xlsx"))


def test_parquet_as_programs_write_it(write):
    table = frame().astype({"home town": "category", "age": "Int16", "rate": "float32"}).assign(tags=[[1]] * 40)
    table["when"] = table["when"].dt.tz_localize("Asia/Tokyo")
    file = write(saved("parquet", table.set_axis(np.arange(40)[::-1] ** 2), row_group_size=7), "t.parquet")
    assert "Skipped tags: lists, records or bytes" in check_as_csv(write, file)[1].lines


def test_parquet_past_a_limit_is_refused(write):
    with pytest.raises(ValueError, match="10,000,001 rows"):
        load_problem(write(saved("parquet", pd.DataFrame({"a": np.zeros(10**7 + 1, bool)}))))


@pytest.mark.parametrize("form", ENGINES)
def test_damaged_files(write, accepted, form):
    @accepts_some
    @settings(max_examples=60)
    @given(damaged(saved(form)))
    def check(accepted, content):
        check_readable_or_refused(accepted, write(content, "t.bin"), target="kind")

    check(accepted)


ARFF = """% A comment
@RELATION 'small one'

@attribute 'home town' {'New York', York}
@ATTRIBUTE size\tREAL
@attribute grade {1,2,3}
@attribute play{yes, no}
@data
'New York', 1.5, 1, yes
% another
York,?,2,no
'O\\'Hare, IL',3.5,3,no
York,2.5,1,yes
"""


def test_arff(write):
    problem = load_problem(write(ARFF, "t.arff"), input_range=(0, 1))
    assert (problem.encoder.target_name, problem.y.tolist()) == ("play", [1, 0, 0, 1])
    assert problem.encoder.input_names[:5] == [
        *(f"home town={town}" for town in ("New York", "O'Hare, IL", "York")),
        *("size", "grade=1"),
    ]
    assert problem.x[:, 3].tolist() == [0, 0.5, 1, 0.5]
    assert any(re.fullmatch("Left out 1 row .* line 14", line) for line in load_problem(write(ARFF + "York,1\n")).lines)
    with pytest.raises(ValueError, match=r"sparse .*ARFF"):
        load_problem(write(ARFF + "{0 York, 3 no}\n"))
