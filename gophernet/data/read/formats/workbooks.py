"""Excel and OpenDocument workbooks. A sheet is read as the CSV that a spreadsheet would save of it."""

import csv
import io
import zipfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from gophernet.data.read.cells import find_names
from gophernet.data.read.delimited import decimal_evidence, read_delimited
from gophernet.data.read.limits import MAX_SHEET_CELLS, check_size
from gophernet.data.read.table import Hints, Table
from gophernet.data.read.unpacking import reporting_damage
from gophernet.wording import listing, option, quote

from .sheet_markup import NO_RESULT, Markup, Merge, read_markup

OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def is_workbook(archive: zipfile.ZipFile) -> bool:
    """Whether a zip archive is an Excel or OpenDocument file."""
    return any(name == "content.xml" or name.startswith("xl/") for name in archive.namelist())


def open_workbook(content: bytes, archive: zipfile.ZipFile | None, path: Path) -> tuple[Any, list[Any], Markup]:
    """The workbook, the metadata of its worksheets, and its markup. No sheet is loaded yet."""
    from python_calamine import SheetTypeEnum, load_workbook

    markup = read_markup(archive, path) if archive else Markup()
    with reporting_damage(path, "damaged, protected by a password, or no workbook"):
        book = load_workbook(io.BytesIO(content))
    return book, [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet], markup


def read_workbook(content: bytes, archive: zipfile.ZipFile | None, path: Path, hints: Hints) -> Table:
    """The table in the sheet that `hints` name, or else in the only one that holds a table with the target."""
    from python_calamine import SheetVisibleEnum

    book, sheets, markup = open_workbook(content, archive, path)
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
    with reporting_damage(path):
        loaded = [book.get_sheet_by_name(name, load_merged_cells=markup.merges is None) for name in wanted]
    found = [sheet for sheet in loaded if sheet.height]
    if not found:
        raise ValueError(f"{path} is empty{f' in sheet {quote(hints.sheet)}' if hints.sheet else ''}.")
    # A sheet of one row or one column holds notes, unless there is nothing better.
    tables = [sheet for sheet in found if min(sheet.height, sheet.width) > 1]
    if len(tables) > 1 and len(tables := [sheet for sheet in tables if _has_target(sheet, markup, hints)]) != 1:
        raise ValueError(f"{path} has several tables. Choose a sheet with {option('sheet')}: {listing(wanted)}.")
    sheet = tables[0] if tables else max(found, key=lambda sheet: sheet.height)
    if len(names) == 1:
        return _read_sheet(sheet, markup, str(path), hints)
    return replace(_read_sheet(sheet, markup, f"{path}, sheet {sheet.name}", hints), sheet=sheet.name)


def _has_target(sheet: Any, markup: Markup, hints: Hints) -> bool:
    with suppress(ValueError):  # the sheet is no table
        header = hints.target and _read_sheet(sheet, markup, "", hints, 200 + (hints.header_line or 0)).header
        return bool(header and find_names([hints.target or ""], header) != [None])
    return False


def _read_sheet(sheet: Any, markup: Markup, source: str, hints: Hints, height: int | None = None) -> Table:
    check_size(source, sheet.total_height + 1, sheet.total_width + 1, MAX_SHEET_CELLS)
    rows = sheet.to_python(skip_empty_area=False, nrows=height)
    # Numbers that were typed as text may have decimal commas. Then the true numbers are written to match.
    typed = [[cell for cell in column if isinstance(cell, str)] for column in zip(*rows[:2000], strict=True)]
    common = decimal_evidence(cell for column in typed for cell in column)[0] or hints.usual_decimal or "."
    marks = [hints.decimal or decimal_evidence(column)[0] or common for column in typed]
    formats = markup.formats[sheet.name]
    if not hints.use_metadata:  # a formula without a result is still a gap in a row to predict
        formats = [(cells, form) for cells, form in formats if form == NO_RESULT and hints.every_row]
    _apply_formats(rows, formats, marks, hints.every_row)
    _fill_down(rows, sheet.merged_cell_ranges if markup.merges is None else markup.merges[sheet.name])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row, marks) for row in rows)
    del rows
    hints = replace(hints, separator=",", usual_decimal=common)
    table = read_delimited(text.getvalue().splitlines(keepends=True), source, hints)
    table.declares_decimal, table.stores_fractions = bool(hints.decimal), True
    if any(form == NO_RESULT for _, form in formats):
        table.notes.append(
            "Warning: some formulas were saved without their results, and count as empty. Open the workbook in a "
            "spreadsheet, recalculate it and save it"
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


def _apply_formats(rows: list[list[Any]], formats: list[tuple[Merge, str]], marks: list[str], every_row: bool) -> None:
    percentages = {}
    for ((top, left), (bottom, right)), form in formats:
        for row, column in product(range(top, min(bottom + 1, len(rows))), range(left, min(right + 1, len(marks)))):
            if type(value := rows[row][column]) not in (int, float):
                continue
            if form == NO_RESULT:
                rows[row][column] = value or ""
            elif form == "%":
                percentages[row, column] = _as_text(100.0 * value, marks[column]) + "%"
            else:
                rows[row][column] = _as_text(value, marks[column]).zfill(len(form))
    # Where only some numbers of a column show as percentages, all stay fractions, and so on one scale.
    counts = Counter(column for _, column in percentages)
    whole = {at for at in counts if every_row or counts[at] == sum(type(row[at]) in (int, float) for row in rows)}
    for (row, column), text in percentages.items():
        if column in whole:
            rows[row][column] = text


def _as_text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        text = f"{cell:.15g}" if abs(cell) < 1e15 else repr(cell)  # spreadsheets show 15 digits
        return (text + "0" if text[-4:-3] == "." else text).replace(".", decimal)  # 1.2340 cannot mean thousands
    if isinstance(cell, bool):
        return str(cell).upper()
    return " ".join(str(cell).split())  # on one line, so that line numbers are the sheet's row numbers
