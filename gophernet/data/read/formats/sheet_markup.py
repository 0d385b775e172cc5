"""What the workbook library does not tell: a sheet's size before it is parsed, and more, from the file's own markup."""

import html
import re
import struct
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from gophernet.data.read.limits import MAX_SHEET_CELLS, check_size
from gophernet.data.read.unpacking import reporting_damage

_BARE_FORMULA = rb'<c r="\w+"(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>|</c>)'

Merge = tuple[tuple[int, int], tuple[int, int]]  # the row and column, from 0, of its first cell and of its last


@dataclass
class Markup:
    """What a look through a workbook's archive found."""

    merges: dict[str, list[Merge]] | None = None
    """By sheet, for OpenDocument. The library gives those of other formats."""
    has_bare_formulas: bool = False
    """Whether some formula was saved without its result."""


def survey(archive: zipfile.ZipFile, path: Path) -> Markup:
    """Refuses a sheet that spans too many cells. The library sets memory aside for all of them, filled or not."""
    markup = Markup()
    for member in archive.infolist():
        with reporting_damage(path):  # this also proves the size that the archive states
            content = archive.read(member)
        if member.filename == "content.xml":
            height, width, markup.merges = _survey_open_document(content)
        else:
            height, width = _excel_extent(content)
            markup.has_bare_formulas |= bool(re.search(_BARE_FORMULA, content))
        check_size(f"A sheet of {path}", height, width, MAX_SHEET_CELLS)
    return markup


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


def _survey_open_document(content: bytes) -> tuple[int, int, dict[str, list[Merge]]]:
    """The rows and columns up to the last value, of the largest sheet, and the merges. Rows and cells may repeat."""
    height = width = row = column = rows = 0
    merges, sheet = defaultdict(list), ""
    for match in re.finditer(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^>]*)?>", content):
        attributes = match[2] or b""
        repeats = re.search(rb"""-repeated=["'](\d{1,12})""", attributes)
        count = int(repeats[1]) if repeats else 1
        if match[1] == b"table":
            name = re.search(rb"""table:name=(["'])(.*?)\1""", attributes)
            row, rows, sheet = 0, 0, html.unescape(name[2].decode(errors="replace")) if name else ""
        elif match[1] == b"table-row":
            row, rows, column = row + rows, count, 0
        else:
            if spanned := re.search(rb"""rows-spanned=["'](\d{1,12})""", attributes):
                merges[sheet].append(((row, column), (row + int(spanned[1]) - 1, column)))
            column += count
            if b"value" in attributes:
                height, width = max(height, row + rows), max(width, column)
    return height, width, merges
