"""What ARFF and Parquet declare is honoured, and a picture folder's splits are not its classes."""

import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

from gophernet.data import load_problem
from gophernet.data.read.formats import read_tables
from gophernet.data.read.table import Hints

from ..pictures.test_picture_folders import COLOURS, assert_colours, swatches

pytestmark = pytest.mark.usefixtures("write")


def read(path):
    return read_tables(Path(path), Hints())[0]


def cells(table):
    return [[column.text(row) for column in table.columns] for row in range(len(table))]


def arff(attributes, rows):
    return "\n".join(["@relation r", *(f"@attribute {each}" for each in attributes), "@data", *rows, ""])


@pytest.mark.parametrize("kind", ["numeric", "REAL", "integer % a count"])
def test_a_numeric_class_is_a_regression(write, kind):
    file = write(arff(["x real", f"class {kind}"], [f"{at * at},{at % 3}" for at in range(40)]), "t.arff")
    assert not load_problem(file).labels
    assert load_problem(file, task="classification").labels == ["0", "1", "2"]


def test_nominal_and_string_digits_are_categories(write):
    rows = [f"{at % 2},{at % 3},{at % 25}" for at in range(50)]
    classes = ",".join(map(str, range(25)))
    problem = load_problem(write(arff(["a {0,1}", "b string", f"c {{{classes}}}"], rows), "t.arff"))
    assert len(problem.labels) == 25
    assert {"a=1", "b=2"} <= set(problem.encoder.input_names)


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ("1.5,a,yes % why, and 'more", "a"),
        ("1.5\t'a b'\tyes", "a b"),
        ("1.5 a  yes", "a"),
        ("1.5,\ta,,yes,", "a"),
        ('1.5, "5% {of}, \\"it\\" all" , yes', '5% {of}, "it" all'),
        ("1.5,'O\\'Hare\\nC:\\\\x\\%',yes", "O'Hare C:\\x%"),
        ("1.5,O'Hare Field,yes % it's near", "O'Hare Field"),
        ("1.5,,'yes'", ""),
        ("1.5,a,yes,{1}", "a"),
    ],
)
def test_rows_as_weka_reads_them(write, row, text):
    table = read(write(arff(["x real", "'the text' string", "y {yes,no}"], ["2,b,no", "% a,b,c", row]), "t.arff"))
    assert (table.names, table.notes) == (["x", "the text", "y"], [])
    assert cells(table) == [["2", "b", "no"], ["1.5", text, "yes"]]
    assert list(table.line_numbers) == [6, 8]


def test_nominal_values_are_case_sensitive(write):
    assert load_problem(write(arff(["x real", "y {a,A}"], ["5,a", "2,A", "3,a"]), "t.arff")).labels == ["A", "a"]


def test_a_declared_na_is_a_category_and_any_other_a_gap(write):
    rows = [f"{['b', 'NA', '?'][at % 3]},{['u', 'v', 'w', 'n/a'][at % 4]},{['NA', 'ok'][at % 2]}" for at in range(36)]
    problem = load_problem(write(arff(["k {b,'NA'}", "m {u,v,w}", "y {NA, ok}"], rows), "t.arff"), holdout=0)
    assert (problem.labels, len(problem.x)) == (["NA", "ok"], 36)
    assert {"k=NA", "k=(missing)", "m=(missing)"} <= set(problem.encoder.input_names)
    np.testing.assert_array_equal(problem.encoder.encode_query("NA,v")[0], problem.x[1])


def test_no_arff_row_is_a_total_or_a_title(write):
    rows = ["Shell,1,2", "'Gulf Oil',,", "Esso,2,3", "Total,3,5"]
    table = read(write(arff(["brand string", "x real", "y real"], [*rows, "BP,1"]), "t.arff"))
    assert [row[0] for row in cells(table)] == ["Shell", "Gulf Oil", "Esso", "Total"]
    assert table.broken_lines == [10]


def test_weights_are_no_values_and_the_user_is_told(write):
    problem = load_problem(write(arff(["x real", "y {a,b}"], ["5,a, {5}", "2,b", "3\ta\t{0.5}", "9,b{2}"]), "t.arff"))
    assert (problem.labels, problem.y.tolist()) == (["a", "b"], [0, 1, 0, 1])
    assert "Ignored the instance weights of 3 rows: every row counts once" in problem.lines


@pytest.mark.parametrize(
    ("pattern", "cell", "expected"),
    [
        ("dd/MM/yyyy", "03/04/2024", "2024-04-03 00:00:00"),
        ("'MM/dd/yyyy'", "03/04/2024", "2024-03-04 00:00:00"),
        ("yyMMdd", "240403", "2024-04-03 00:00:00"),
        ("yyyy-DDD", "2024-094", "2024-04-03 00:00:00"),
        ("\"d MMM yyyy 'at' h:mm a\"", "'3 Apr 2024 at 1:05 PM'", "2024-04-03 13:05:00"),
        ("'dd.MM.yy\\'T\\'HH:mm:ss.SSSZ'", "03.04.24T13:05:09.250+0200", "2024-04-03 13:05:09+02:00"),
        ("", "2024-04-03T13:05:09", "2024-04-03T13:05:09"),
        ("yyyy", "2024", "2024"),
    ],
)
def test_dates_in_their_declared_format(write, pattern, cell, expected):
    table = read(write(arff([f"when date {pattern}", "y real"], [f"{cell},1", f"{cell},2"]), "t.arff"))
    assert table.columns[0].text(0) == expected


@pytest.fixture
def pd():
    pytest.importorskip("pyarrow")
    return pytest.importorskip("pandas")


def test_uuid_and_json_columns():
    arrow, parquet = pytest.importorskip("pyarrow", "21"), pytest.importorskip("pyarrow.parquet")
    key = uuid.UUID(int=2**127 + 5)
    columns = {"key": arrow.array([key.bytes, None], arrow.uuid()), "about": arrow.array(["{}", "[1]"], arrow.json_())}
    for store_schema in (True, False):
        parquet.write_table(arrow.table(columns), "t.parquet", store_schema=store_schema, row_group_size=1)
        assert cells(read("t.parquet")) == [[str(key), "{}"], ["", "[1]"]]


def test_periods_are_their_first_moments_with_or_without_pandas(pd):
    periods = {unit: pd.PeriodIndex(["2024-05-06 07:08", None], freq=unit) for unit in ("Y", "Q", "M", "D", "min")}
    pd.DataFrame(periods).to_parquet("t.parquet")
    expected = [[each[0].start_time.isoformat() for each in periods.values()], [""] * 5]
    assert cells(read("t.parquet")) == expected
    program = (
        "from pathlib import Path; from gophernet.data.read.formats import read_tables, Hints\n"
        "print([column.text(0) for column in read_tables(Path('t.parquet'), Hints())[0].columns])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == str(expected[0])


def test_no_parquet_row_is_a_total(pd):
    pd.DataFrame({"brand": ["Shell", "Esso", "Total"], "x": [1, 2, 3], "y": [2, 3, 5]}).to_parquet("t.parquet")
    assert cells(read("t.parquet"))[-1] == ["Total", "3", "5"]


def test_a_pandas_index_comes_first(pd):
    frame = pd.DataFrame({"shop": list("abcd") * 10, "x": np.arange(40) ** 0.5, "sold": ["yes", "no"] * 20})
    frame.set_index("shop").to_parquet("t.parquet")
    assert read("t.parquet").names == ["shop", "x", "sold"]
    frame.assign(shop=np.arange(40) * 1.5).set_index("shop").to_parquet("t.parquet")
    assert load_problem("t.parquet").encoder.target_name == "sold"


def test_a_folder_of_parts_is_one_table(pd, write):
    frame = pd.DataFrame({"town": ["A/b"] * 6 + ["York"] * 6, "x": np.arange(12) / 2, "y": list("abc") * 4})
    write("", "parts/_SUCCESS")
    write("junk", "parts/_temporary/0.parquet")
    for at in range(12):
        frame[at : at + 1].to_parquet(f"parts/part.{at}.parquet")
    frame.to_parquet("whole.parquet")
    frame.to_parquet("by_town", partition_cols=["town"])
    assert cells(read("parts")) == cells(read("by_town")) == cells(read("whole.parquet"))
    assert load_problem("parts").labels == ["a", "b", "c"]
    frame[["x", "y"]].to_parquet("parts/train.parquet")
    with pytest.raises(ValueError, match="differ in town"):
        read("parts")
    frame.to_parquet("parts/test.parquet")
    with pytest.raises(ValueError, match="training and test rows"):
        read("parts")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/train", "test/test"),
        ("data/train/train", "data/holdout"),
        (".", "test"),
    ],
)
def test_splits_have_the_same_subfolders(train, test):
    swatches(f"set/{train}", 2)
    swatches(f"set/{test}", 3)
    problem = load_problem("set")
    assert (problem.labels, len(problem.x), len(problem.x_test)) == (["blue", "red"], 4, 6)
    assert_colours(problem, problem.x_test, problem.y_test)


@pytest.mark.parametrize(
    ("train", "unlabelled"),
    [
        ("train", "test"),
        ("train/train", "test/test"),
        ("train", "test/unknown"),
        ("seg_train", "seg_pred"),
        (".", "test"),
    ],
)
def test_an_unlabelled_folder_is_no_class(train, unlabelled):
    swatches(f"set/{train}", 2)
    swatches("set", 3, {unlabelled: (0, 255, 0)})
    problem = load_problem("set")
    assert problem.labels == ["blue", "red"]
    assert any(line.startswith("Left out 3 pictures in no class's folder") for line in problem.lines)


def test_splits_without_classes_are_refused():
    swatches("set", 2, dict(zip(["train", "test"], COLOURS.values(), strict=True)))
    with pytest.raises(ValueError, match="a subfolder of pictures for each class"):
        load_problem("set")


@pytest.mark.parametrize(
    "folders", [["bus", "train/steam", "train/diesel"], ["cat/in", "cat/out", "dog/in", "dog/out"], ["control", "test"]]
)
def test_classes_that_resemble_splits(folders):
    swatches("set", 2, {name: (40 * at,) * 3 for at, name in enumerate(folders)})
    assert load_problem("set").labels == sorted({name.split("/")[0] for name in folders})
