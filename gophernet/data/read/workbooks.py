"""Excel and OpenDocument workbooks. A sheet is read as the CSV that a spreadsheet would save of it."""

import csv
import io
import re
import struct
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from gophernet.wording import listing, option, quote

from .cells import find_names
from .delimited import read_delimited
from .limits import MAX_SHEET_CELLS, check_size
from .table import Hints, Table
from .unpacking import reporting_damage

OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def is_workbook(archive: zipfile.ZipFile) -> bool:
    """Whether a zip archive is an Excel or OpenDocument file."""
    return any(name == "content.xml" or name.startswith("xl/") for name in archive.namelist())


def _check_extent(archive: zipfile.ZipFile, path: Path) -> None:
    """Refuse a sheet that spans too many cells. The library sets memory aside for all of them, filled or not."""
    for member in archive.infolist():
        with reporting_damage(path):  # this also proves the size that the archive states
            content = archive.read(member)
        extent = _open_document_extent if member.filename == "content.xml" else _excel_extent
        check_size(f"A sheet of {path}", *extent(content), MAX_SHEET_CELLS)


def _excel_extent(content: bytes) -> tuple[int, int]:
    """The rows and columns up to the last value. A cell that has only a format does not count."""
    if stated := re.match(rb"(?s)\x81\x01\x00.{0,200}?\x94\x01\x10(.{16})", content):  # a binary sheet's dimensions
        _, last_row, _, last_column = struct.unpack("<4I", stated[1])
        return last_row + 1, last_column + 1
    rows, letters = set(), set()
    for cell in re.finditer(rb"""[<:]c(?:\s[^<>]*?)??\sr=["']([A-Za-z]+)(\d{1,12})[^<>/]*>""", content):
        letters.add(cell[1])
        rows.add(cell[2])
    return max(map(int, rows), default=0), max(map(_column_number, letters), default=0)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[:9].upper()[::-1]))


def _open_document_extent(content: bytes) -> tuple[int, int]:
    """The rows and columns up to the last value, of the largest sheet. Rows and cells may say that they repeat."""
    height = width = row = column = rows = 0
    for match in re.finditer(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^>]*)?>", content):
        repeats = re.search(rb"""-repeated=["'](\d{1,12})""", match[2] or b"")
        count = int(repeats[1]) if repeats else 1
        if match[1] == b"table":
            row = rows = 0
        elif match[1] == b"table-row":
            row, rows, column = row + rows, count, 0
        else:
            column += count
            if b"value" in (match[2] or b""):
                height, width = max(height, row + rows), max(width, column)
    return height, width


def read_workbook(content: bytes, archive: zipfile.ZipFile | None, path: Path, hints: Hints) -> Table:
    """The table in the sheet that `hints` name, or else in the only sheet that holds one."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum, load_workbook

    if archive:
        _check_extent(archive, path)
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
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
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
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    del rows
    lines = text.getvalue().splitlines(keepends=True)
    return read_delimited(lines, source, replace(hints, separator=",", decimal=None, usual_decimal="."))


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}" if abs(cell) < 1e15 else repr(cell)  # spreadsheets show 15 digits
    if isinstance(cell, bool):
        return str(cell).upper()
    return " ".join(str(cell).split())  # on one line, so that line numbers are the sheet's row numbers
