"""Excel and OpenDocument workbooks. A sheet is read as the CSV that a spreadsheet would save of it."""

import csv
import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from gophernet.data.read.cells import find_names
from gophernet.data.read.delimited import decimal_evidence, read_delimited
from gophernet.data.read.limits import MAX_SHEET_CELLS, check_size
from gophernet.data.read.table import Hints, Table
from gophernet.data.read.unpacking import reporting_damage
from gophernet.wording import listing, option, quote

from .sheet_markup import Markup, Merge, survey

OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def is_workbook(archive: zipfile.ZipFile) -> bool:
    """Whether a zip archive is an Excel or OpenDocument file."""
    return any(name == "content.xml" or name.startswith("xl/") for name in archive.namelist())


def read_workbook(content: bytes, archive: zipfile.ZipFile | None, path: Path, hints: Hints) -> Table:
    """The table in the sheet that `hints` name, or else in the only sheet that holds one."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum, load_workbook

    markup = survey(archive, path) if archive else Markup()
    with reporting_damage(path, "damaged, protected by a password, or no workbook"):
        book = load_workbook(io.BytesIO(content))
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if hints.sheet:
        [at] = find_names([hints.sheet], names)
        at = {str(place + 1): place for place in range(len(names))}.get(hints.sheet) if at is None else at
        if at is None:
            raise ValueError(f"{path} has no sheet {quote(hints.sheet)}. Give one of {listing(names)}.")
        wanted = [names[at]]
    elif hints.usual_sheet in names:
        wanted = [hints.usual_sheet]
    else:
        wanted = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    found = {}
    for name in wanted:
        with reporting_damage(path):
            sheet = book.get_sheet_by_name(name, load_merged_cells=markup.merges is None)
        if sheet.height:
            found[name] = sheet
        # A sheet of one row or one column holds notes, unless there is nothing better.
        if len(tables := [name for name, sheet in found.items() if min(sheet.height, sheet.width) > 1]) > 1:
            raise ValueError(f"{path} has several tables. Choose a sheet with {option('sheet')}: {listing(wanted)}.")
    if not found:
        raise ValueError(f"{path} is empty{f' in sheet {quote(hints.sheet)}' if hints.sheet else ''}.")
    sheet = found[tables[0]] if tables else max(found.values(), key=lambda sheet: sheet.height)
    source = f"{path}, sheet {sheet.name}" if len(names) > 1 else str(path)
    check_size(source, sheet.total_height + 1, sheet.total_width + 1, MAX_SHEET_CELLS)
    text = io.StringIO()
    rows = sheet.to_python(skip_empty_area=False)
    _fill_down(rows, sheet.merged_cell_ranges if markup.merges is None else markup.merges[sheet.name])
    # Numbers that were typed as text may have decimal commas. Then the true numbers are written to match.
    typed = (cell for row in rows[:2000] for cell in row if isinstance(cell, str))
    decimal = hints.decimal or decimal_evidence(typed)[0] or "."
    csv.writer(text, lineterminator="\n").writerows((_as_text(cell, decimal) for cell in row) for row in rows)
    del rows
    lines = text.getvalue().splitlines(keepends=True)
    table = read_delimited(lines, source, replace(hints, separator=",", decimal=None, usual_decimal=decimal))
    table.decimal = "."
    if markup.has_bare_formulas:
        table.notes.append(
            "Warning: some formulas were saved without their results, and count as empty. Open the workbook in a "
            "spreadsheet and save it"
        )
    return table


def _fill_down(rows: list[list[Any]], merges: list[Merge]) -> None:
    """A cell that is merged over several rows holds the value of each."""
    for (top, column), (bottom, _) in merges:
        if top < len(rows) and column < len(rows[top]) and rows[top][column] != "":
            for below in range(top + 1, min(bottom + 1, len(rows))):
                if rows[below][column] != "":  # pandas overstates how far a merge reaches
                    break
                rows[below][column] = rows[top][column]


def _as_text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return (f"{cell:.15g}" if abs(cell) < 1e15 else repr(cell)).replace(".", decimal)  # spreadsheets show 15 digits
    if isinstance(cell, bool):
        return str(cell).upper()
    return " ".join(str(cell).split())  # on one line, so that line numbers are the sheet's row numbers
