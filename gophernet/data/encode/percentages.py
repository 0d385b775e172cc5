"""Percentages, which a CSV holds as 12% and the workbook that it came from as 0.12."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gophernet.data.read.table import Column, Table
from gophernet.wording import spell

from .features import Number, Target


def percentages_as_trained(table: Table, numeric: Mapping[int, Number | Target]) -> Table:
    """The table with its percentages in the form that training had, and a note for each column that changed."""
    columns, notes = list(table.columns), list(table.notes)
    for index, trained in numeric.items():
        if isinstance(trained, Number):
            usual, most = abs(trained.fill), max(trained.high, -trained.low)
        else:
            usual, most = abs(trained.mean), abs(trained.mean) + 2 * trained.deviation
        units = columns[index].units
        if units == ["%"] and not trained.unit and most <= 1.5:
            columns[index] = Column(table.numbers(index) / 100)
            notes.append(f"Read the percentages in {trained.name} as fractions, as in training")
        elif trained.unit == "%" and not units:
            values = table.numbers(index)
            largest = float(np.abs(np.nan_to_num(values)).max())
            if not 0 < largest <= min(most / 50, (usual or most) / 5):
                continue
            if len(table) == 1:
                raise ValueError(
                    f"{table.source}: {trained.name} was trained in %, so {spell(largest)} could mean "
                    f"{spell(largest)}% or {100 * largest:g}%. Write it as text, with its % sign."
                )
            columns[index] = Column(values * 100)
            notes.append(f"Read the fractions in {trained.name} as percentages, as in training")
    return table if notes == table.notes else replace(table, columns=columns, notes=notes, matrix=None)
