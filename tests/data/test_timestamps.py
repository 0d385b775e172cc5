"""Timestamps and durations as programs export them."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from gophernet.data.encode.datetimes import Datetime
from gophernet.data.infer.dates import are_dates, read_dates
from gophernet.data.read.columns import TextColumn
from gophernet.data.read.table import Table

from .test_derived_inputs import named, table_of

MOMENTS = [datetime(2021, 1, 3, 9, 30) + timedelta(hours=317 * step, seconds=7 * step) for step in range(60)]
EXPORTS = {
    "Postgres": "%Y-%m-%d %H:%M:%S.123456+05:30",
    "Postgres, short zone": "%Y-%m-%d %H:%M:%S-08",
    "Postgres, traditional": "%a %b %d %H:%M:%S.12 %Y PST",
    "Oracle": "%d-%b-%y %I.%M.%S.000000000 %p",
    "Oracle, zone": "%d-%b-%y %I.%M.%S,000000 %p AMERICA/NEW_YORK",
    "Db2": "%Y-%m-%d-%H.%M.%S.000000",
    "SQL Server": "%Y-%m-%d %H:%M:%S.1234567 +02:00",
    "SQL Server, style 109": "%b %d %Y  %I:%M:%S:123%p",
    "BigQuery": "%Y-%m-%d %H:%M:%S.123456 UTC",
    "Google Forms": "%Y/%m/%d %I:%M:%S %p GMT+2",
    "Google Forms, half hour": "%Y/%m/%d %I:%M:%S %p GMT+5:30",
    "Google Sheets": "%m/%d/%Y %H:%M:%S",
    "Firebase": "%B %d, %Y at %I:%M:%S\u202f%p UTC-5",
    "Apache": "[%d/%b/%Y:%H:%M:%S -0700]",
    "Apache, errors": "[%a %b %d %H:%M:%S.123456 %Y]",
    "Python logging": "%Y-%m-%d %H:%M:%S,123",
    "Unix date": "%a %b %d %H:%M:%S CEST %Y",
    "Twitter": "%a %b %d %H:%M:%S +0000 %Y",
    "RFC 2822": "%a, %d %b %Y %H:%M:%S +0200 (CEST)",
    "JavaScript": "%a %b %d %Y %H:%M:%S GMT+0200 (Central European Summer Time)",
    "Java": "%Y-%m-%dT%H:%M:%S+02:00[Europe/Paris]",
    "Go": "%Y-%m-%d %H:%M:%S.5 +0000 UTC",
    "ISO 8601, basic": "%Y%m%dT%H%M%SZ",
    "Finnish": "%d.%m.%Y %H.%M.%S",
}


def column(cells):
    return Table("later", [TextColumn.of(cells)], ["it"])


def fitted(cells):
    return Datetime.fit(column(cells), 0, np.arange(len(cells)), None, None)


def read(feature, cells):
    return feature.read(column(cells), 0, np.arange(len(cells)))


def spelled(form):
    return [moment.strftime(form) for moment in MOMENTS]


@pytest.mark.parametrize("program", EXPORTS)
def test_an_export_gives_the_time_on_its_clock(write, program):
    cells = spelled(EXPORTS[program])
    seconds = [(moment - datetime(1970, 1, 1)).total_seconds() for moment in MOMENTS]
    assert read_dates(column(cells), 0, "").tolist() == seconds
    np.testing.assert_array_equal(table_of(write, cells).x, table_of(write, MOMENTS).x)


@pytest.mark.parametrize("form", ["%d.%m.%y", "%d.%m.%Y", "%Y.%m.%d", "%d-%m-%Y", "%d-%b-%y", "%d %b %Y", "%b. %d, %Y"])
def test_no_part_of_a_date_is_taken_for_a_time(form):
    assert are_dates(spelled(form))
    assert read_dates(column(spelled(form)), 0, "").tolist() == read_dates(column(spelled("%Y-%m-%d")), 0, "").tolist()


def test_syslog_has_no_year_and_so_no_trend_or_weekday():
    feature = fitted(spelled("%b %d %H:%M:%S"))
    assert feature.parts == ("year", "day")
    inputs = read(feature, ["Jul  1 06:00:00", "Feb 29 18:00:00"]).inputs
    np.testing.assert_allclose(2 * inputs - 1, [[0, -1, 1, 0], [0.86, 0.52, -1, 0]], atol=0.03)


def test_versions_are_not_dates():
    assert not are_dates(
        [f"{major}.{minor}.{patch}" for major in (1, 2, 14) for minor in (2, 11) for patch in (10, 12)]
    )
    assert are_dates([f"{day}.3.24" for day in range(1, 32)])


def test_unreadable_cells_are_gaps_and_counted(write):
    cells = spelled("%d/%m/%Y %H:%M")
    cells[3], cells[8], cells[9], cells[20] = "soon", "31/02/2021 10:00", "14:05", "01/31/2021 10:00"
    problem = table_of(write, cells)
    printed = "\n".join(problem.lines)
    assert "line 5: 'soon' in it is not a day-first date. Read 3 such cells as missing" in printed
    assert "line 22: '01/31/2021 10:00' in it is not a day-first date. Read 1 such cell in the other order" in printed
    assert np.flatnonzero(read(problem.encoder.preprocessor.features[0], cells).gaps).tolist() == [3, 8, 9]
    with pytest.raises(ValueError, match="'31/02/2021' in it is not a day-first date"):
        problem.encoder.encode_query("31/02/2021,1")
    problem.encoder.encode_query("NA,1")


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%H:%M", "%b %d %H:%M:%S"])
def test_a_cell_is_read_alone(form):
    feature = fitted(spelled(form))
    cells = ["03/04/2024", "25/04/2024", "04/25/2024", "2024-04-03", "7:15", "Apr 3 07:15:00", "soon", ""]
    cells += spelled(form)[:4]
    alone = np.vstack([read(feature, [cell]).inputs for cell in cells])
    np.testing.assert_array_equal(read(feature, cells).inputs, alone)


def test_the_other_order_is_read_unless_a_cell_fits_both():
    feature = fitted(spelled("%d/%m/%Y"))
    wanted = read(feature, ["2024-04-25", "2024-12-31", "2024-05-05"]).inputs
    np.testing.assert_array_equal(read(feature, ["04/25/2024", "12/31/2024", "05/05/2024"]).inputs, wanted)
    np.testing.assert_array_equal(read(feature, ["04/25/2024"]).inputs, wanted[:1])
    with pytest.raises(ValueError, match=r"'03/04/2024' could have .* many have the other order"):
        read(feature, ["04/25/2024", "03/04/2024"])


@pytest.mark.parametrize("clock", ["9:30pmEST", "09:30 PMZ", "21:30 AMT", "21:30:00 America/Lima"])
def test_am_and_pm_are_told_from_a_zone(clock):
    assert read_dates(column([f"1970-01-01 {clock}"]), 0, "") == 21.5 * 3600


def test_an_order_that_training_never_saw_is_not_guessed():
    feature = fitted(spelled("%Y-%m-%d"))
    np.testing.assert_array_equal(*read(feature, ["04/25/2024", "25/04/2024"]).inputs)
    with pytest.raises(ValueError, match="'03/04/2024' could have the day or the month first"):
        read(feature, ["25/04/2024", "03/04/2024"])


def test_hours_from_1_to_24_are_times_of_day(write):
    inputs = named(table_of(write, [f"{hour}:00:00" for hour in range(1, 25)] * 2))
    np.testing.assert_allclose(2 * inputs["it (day, cosine)"][[11, 23]] - 1, [-1, 1], atol=1e-6)


def in_hours(span):
    minutes, seconds = divmod(abs(span.total_seconds()), 60)
    return f"{'-' if span.days < 0 else ''}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:04.1f}"


@pytest.mark.parametrize("spell", [in_hours, str, pd.Timedelta])
@pytest.mark.parametrize("first", [-9, 0])
def test_durations_are_seconds(write, spell, first):
    spans = [timedelta(seconds=1500.5 * step) for step in range(first, 60)]
    problem = table_of(write, list(map(spell, spans)))
    np.testing.assert_allclose(named(problem)["it"], [span.total_seconds() for span in spans], atol=0.05)
    assert named(problem, problem.encoder.encode_cells({"it": "2:00:00", "other": "1"}))["it"] == pytest.approx(7200)
