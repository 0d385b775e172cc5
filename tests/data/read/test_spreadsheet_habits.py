"""Subtotals, merged cells, percentages and the other things that a working spreadsheet holds."""

import numpy as np
import pytest

from gophernet.data import load_problem

pd = pytest.importorskip("pandas")
openpyxl = pytest.importorskip("openpyxl")
pytestmark = pytest.mark.usefixtures("write")


def sales():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "region": np.repeat(["East", "North", "South"], 20),
            "order id": [f"A-{n}" for n in range(60)],
            "day": pd.date_range("2023-01-13", periods=60, freq="9D"),
            "units": random.integers(1, 3000, 60),
            "price": random.uniform(1, 9, 60).round(3),
            "discount": np.resize([0.1, 0.25, 0.05, 0], 60),
            "member": random.choice([True, False], 60),
            "revenue": random.uniform(100, 900, 60).round(2),
        }
    )


def csv(table, name="table.csv"):
    table.to_csv(name, index=False)
    return name


def trained(table, target="revenue"):
    return load_problem(csv(table, "trained.csv"), target=target)


def check_as_clean(file, **options):
    clean, problem = trained(sales()), load_problem(file, target="revenue", **options)
    np.testing.assert_array_equal(problem.x, clean.x)
    np.testing.assert_array_equal(problem.y, clean.y)
    return "\n".join(problem.lines)


def summary(table, how="sum", **labels):
    return pd.DataFrame([{**table[["units", "revenue"]].agg(how), **labels}])


def edited(edit, **options):
    sales().to_excel("table.xlsx", index=False, **options)
    book = openpyxl.load_workbook("table.xlsx")
    edit(book.active)
    book.save("table.xlsx")
    return "table.xlsx"


@pytest.mark.parametrize("label", ["{} Total", "Total {}", "Subtotal", "{} Ergebnis"])
@pytest.mark.parametrize("column", ["region", "order id"])
def test_subtotals_are_skipped(label, column):
    groups = sales().groupby("region")
    parts = [part for name, rows in groups for part in (rows, summary(rows, **{column: label.format(name)}))]
    file = csv(pd.concat([*parts, summary(sales(), region="Grand Total")]))
    assert "Skipped lines 22, 43, 64, 65" in check_as_clean(file)


def test_a_last_row_of_sums_needs_no_label():
    assert "Skipped line 62" in check_as_clean(csv(pd.concat([sales(), summary(sales())])))
    numbers = sales()[["units", "revenue"]]
    np.testing.assert_array_equal(trained(pd.concat([numbers, summary(numbers)])).y, trained(numbers).y)


@pytest.mark.parametrize("margin", [0, 1])
def test_statistics_and_a_footnote_below_the_total(margin):
    below = [summary(sales(), how, region=how.replace("sum", "Total")) for how in ("sum", "mean", "max")]
    table = pd.concat([sales(), *below, pd.DataFrame([{"region": "Source: the ledger"}])])
    table.to_excel("table.xlsx", index=False, startcol=margin)
    assert "Skipped lines 62, 63, 64, 65" in check_as_clean("table.xlsx")


@pytest.mark.parametrize("word", ["Total", "average", "below average"])
def test_a_category_that_sounds_like_a_total_is_data(word):
    table = sales().assign(region=np.resize(["Shell", word], 60), year=2020 + np.arange(60) % 3)
    assert "60 rows" in trained(table[["year", "region", "revenue"]]).lines[0]


@pytest.mark.parametrize("form", ["xlsx", "ods"])
def test_a_cell_merged_over_rows_holds_for_each(form):
    pytest.importorskip("odf")
    sales().set_index(["region", "order id"]).to_excel(f"table.{form}", sheet_name="R&D")
    np.testing.assert_array_equal(load_problem(f"table.{form}", target="revenue").x, trained(sales()).x)


def test_a_header_of_two_rows_with_merged_cells():
    def edit(sheet):
        for letter in "ABCGH":
            sheet[f"{letter}1"] = sheet[f"{letter}2"].value
            sheet.merge_cells(f"{letter}1:{letter}2")
        sheet["D1"] = "Amounts"
        sheet.merge_cells("D1:F1")

    names = load_problem(edited(edit, startrow=1), target="revenue").encoder.input_names
    assert {"units", "price", "discount", "region=East"} <= set(names)


def test_notes_beside_the_table_are_no_inputs_and_a_formula_without_a_result_is_named():
    def edit(sheet):
        sheet["K2"], sheet["L2"], sheet["K3"], sheet["L3"] = "VAT", 0.2, "Mean", "=AVERAGE(D:D)"

    lines = "\n".join(load_problem(edited(edit), target="revenue").lines)
    assert lines.count("(notes beside the table)") == 2 and "without their results" in lines and "60 rows" in lines


def test_numbers_typed_as_text_in_a_workbook_follow_its_decimal_commas():
    table = sales()
    table["units"] = [f"{units:,}".replace(",", ".") for units in table["units"]]
    table["revenue"] = [str(revenue).replace(".", ",") for revenue in table["revenue"]]
    table.to_excel("table.xlsx", index=False)
    np.testing.assert_array_equal(load_problem("table.xlsx", target="revenue").x, trained(sales()).x)


def test_amounts_with_a_currency_code_are_numbers():
    check_as_clean(csv(sales().assign(units=[f"USD {units:,}" for units in sales()["units"]])))


def in_percent():
    return sales().assign(discount=[f"{100 * share:g}%" for share in sales()["discount"]])


@pytest.mark.parametrize("target", ["revenue", "discount"])
def test_percentages_stand_for_fractions(target):
    encoder = load_problem(csv(sales()), target=target, task="regression").encoder
    right, rows = (encoder.encode_file(csv(table()), labelled=True) for table in (sales, in_percent))
    np.testing.assert_allclose(rows.x, right.x, atol=1e-6)
    np.testing.assert_allclose(rows.y, right.y, atol=1e-6)


def test_one_fraction_for_a_percentage_is_ambiguous():
    encoder = trained(in_percent()[["discount", "revenue"]]).encoder
    np.testing.assert_array_equal(encoder.encode_query("10"), encoder.encode_query("10%"))
    with pytest.raises(ValueError, match="in discount could be a fraction or a percentage"):
        encoder.encode_query("0.1")


@pytest.mark.parametrize("words", [("no", "Yes"), (0, 1)])
def test_true_and_false_in_other_words(words):
    encoder, later = trained(sales()).encoder, sales().assign(member=[words[each] for each in sales()["member"]])
    np.testing.assert_array_equal(encoder.encode_file(csv(later)).x, encoder.encode_file("trained.csv").x)


def spelled(form):
    return sales().assign(day=sales()["day"].dt.strftime(form))


def test_later_dates_that_show_the_other_order():
    encoder = trained(spelled("%d/%m/%Y")).encoder
    for later in spelled("%m/%d/%Y"), pd.concat([spelled("%m/%d/%Y"), spelled("%d/%m/%Y")]):
        with pytest.raises(ValueError, match="day-first is expected, but many have the other order"):
            encoder.encode_file(csv(later))


@pytest.mark.parametrize("form", ["%b-%y", "%m/%Y"])
def test_months(form):
    np.testing.assert_array_equal(trained(spelled(form)).x, trained(spelled("%Y-%m")).x)


def test_a_date_gives_the_target_away_by_being_there():
    table = sales().drop(columns="discount").assign(status=["lost"] + ["kept", "returned"] * 29 + ["kept"])
    table["day"] = table["day"].where(table["status"] == "returned")
    assert "Warning: day gives" in "\n".join(trained(table, "status").lines)


def test_one_huge_target_makes_no_giveaway():
    table = sales()
    table.loc[7, ["region", "revenue"]] = "Abroad", 1e7
    [warning] = [line for line in trained(table).lines if "Warning" in line]
    assert "line 9: the target" in warning and "lies far from the others" in warning
    assert "gives the target away" not in warning


def test_several_columns_in_one_flag_get_the_remedy():
    with pytest.raises(ValueError, match="For several, repeat it"):
        load_problem(csv(sales()), target="revenue", ignore=["units,price"])
