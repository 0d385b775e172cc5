"""Reading CSV, TSV and other delimited text into a table."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from gophernet.wording import count_of, listing, option, quote

from .cells import clean, is_na_marker, is_number, is_padded, read_number, repeated, unquoted
from .columns import TextColumn
from .headers import Row, TextLayout, find_layout, header_advice, is_comment, split_rows
from .interruption import CHECK_CANCELLED
from .limits import MAX_TEXT_CELLS, check_size
from .table import Hints, Table, numbered
from .totals import FOOTER_LABELS, footer_rows, total_rows

_SINGLY_QUOTED = r"(?m)(?:^|(?<=[,;\t|])) ?'((?:[^'\\\n]|''|\\.){0,100000}+)'(?= ?[,;\t|]|$)"
_TWO_NUMBERS = r"-?[0-9][0-9.,]* +-?[0-9][0-9.,]*"
_CHUNK_CELLS = 100_000
_LOST_AS_FLOAT = re.compile(r"(?<![\d.eE+-])(0\d|\d{16})")  # identifiers such as 007, or very long ones
_MIN_PIXELS = 64
FIRST_ROWS = 5


def read_delimited(lines: list[str], source: str, hints: Hints, layout: TextLayout | None = None) -> Table:
    """Read the table in `lines`, finding its layout unless that is given. A given layout has no titles or totals."""
    data_only = hints.every_row or layout is not None
    if not hints.separator:
        lines = _requoted(_unwrapped(lines)) if hints.tidy else _unwrapped(lines)
    layout = layout or find_layout(lines, source, hints)
    body = lines[layout.first_line - 1 :]
    check_size(source, len(body), layout.width)
    fractions = layout.separator != ";" and "," not in (hints.decimal, hints.usual_decimal)
    table = _read_plain_numbers(body, layout, source, fractions)
    as_written = hints.every_row and (layout.width < _MIN_PIXELS or any(map(_LOST_AS_FLOAT.search, body)))
    if table is None or as_written or (layout.width < _MIN_PIXELS and _spelling_matters(table, body, layout)):
        check_size(source, len(body), layout.width, MAX_TEXT_CELLS)
        table = _read_cells(body, layout, source, hints.every_row, data_only)
        table = table if data_only else _without_padding(_skip(table, footer_rows(table, hints.tidy), layout))
        _infer_decimal(table, layout.separator, hints)
    if hints.tidy and not data_only and len(table) > 1:
        table = _skip(table, total_rows(table), layout)
    if twice := repeated(table.names):
        raise ValueError(
            f"{source} has several columns called {listing(twice)}. Rename them, or give "
            f"{option('header', False)} if line 1 is data. {header_advice()}"
        )
    if layout.skipped:
        table.notes.append(f"Skipped {numbered('line', layout.skipped)}: not part of the table")
    if layout.broken:
        table.broken_lines = layout.broken
        verb = "Read as empty" if hints.every_row else "Left out"
        table.notes.append(f"{verb} {_misfits(layout.broken, layout)}")
    return table


def _skip(table: Table, rows: list[int], layout: TextLayout) -> Table:
    assert table.line_numbers is not None
    layout.skipped += [table.line_numbers[row] for row in rows]
    return table.without(rows) if rows else table


def _misfits(numbers: list[int], layout: TextLayout) -> str:
    return f"{count_of(len(numbers), 'row')} not fitting the {layout.width} columns: {numbered('line', numbers)}"


def _unwrapped(lines: list[str]) -> list[str]:
    """A spreadsheet opens space-separated numbers as one cell a row, and saves that in quotes or with a separator."""
    sample = [line[:_CHUNK_CELLS] for line in lines[:20] if not line.isspace()]
    if all(re.fullmatch(r'"[-+.0-9e]+ [-+.0-9e ]+"[,;]*\n?|[-+.0-9e]+ [-+.0-9e ]+[,;]+\n?', line) for line in sample):
        return [line.strip('",;\n') + "\n" for line in lines]
    return lines


def _requoted(lines: list[str]) -> list[str]:
    """Lines in CSV's own quoting, from tools that put cells in 'single quotes' or write a quote mark as \\"."""
    sample = "".join(line[:1000] for line in lines[:200])
    if '"' not in sample and 2 * len(re.findall(_SINGLY_QUOTED, sample)) > sample.count("\n"):
        return [re.sub(_SINGLY_QUOTED, _double_quoted, line) for line in lines]
    is_tabbed = "\t" in sample and len({line.count("\t") for line in lines if not line.isspace()}) == 1
    # Many tools write tab-separated text with no quoting. Several unclosed quote marks show that they are literal.
    if is_tabbed and sum(line.count('"') % 2 for line in lines) > 1:
        return ['"' + line.rstrip("\n").replace('"', '""').replace("\t", '"\t"') + '"\n' for line in lines]
    escaped = re.compile(r'\\"(?![,;\t|]|$)')  # not the end of "C:\folder\"
    return [line.replace('\\"', '""') if '\\"' in line and escaped.search(line) else line for line in lines]


def _double_quoted(cell: re.Match[str]) -> str:
    return '"' + re.sub(r"""['\\](['"])""", r"\1", cell[1]).replace('"', '""') + '"'


def _read_plain_numbers(body: list[str], layout: TextLayout, source: str, fractions: bool) -> Table | None:
    """The fast path, for a body of nothing but numbers. None if it is anything else.

    Unless `fractions` is set, 1.234 might mean 1234, so only integers in 0–255 are accepted.
    """
    if not all(map(str.isascii, body)):
        return None
    line_numbers = [number for number, line in enumerate(body, layout.first_line) if not line.isspace()]
    rows = [body[number - layout.first_line] for number in line_numbers]
    load = partial(np.loadtxt, delimiter=layout.separator.strip(" ") or None, comments=None, quotechar='"', ndmin=2)
    step = 1 + _CHUNK_CELLS // layout.width
    matrix = np.empty((len(rows), layout.width), np.uint8)
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        try:  # always as floats: asked for integers, NumPy before 2.3 truncates
            values = load(chunk)
        except ValueError:
            return None
        text = "".join(chunk).lower()
        are_bytes = "." not in text and "e" not in text and 0 <= values.min() <= values.max() <= 255
        if values.shape != (len(chunk), layout.width) or not (are_bytes or fractions):
            return None
        matrix = matrix if are_bytes else matrix.astype(np.float64, copy=False)
        matrix[start : start + step] = values
    table = Table.of_arrays(source, matrix)
    table.header, table.line_numbers = layout.header, line_numbers
    if rows and layout.width < _MIN_PIXELS:
        table.first_rows = load(rows[:FIRST_ROWS], dtype=object).tolist()
        for at, sample in enumerate(load(rows[:: 1 + len(rows) // 2000], dtype=object).T):
            if any(is_padded(cell.strip()) for cell in set(sample)):  # codes such as 02139 keep their text
                table.columns[at] = TextColumn.of(load(rows, dtype=object, usecols=at)[:, 0].tolist())
    return table


def _spelling_matters(table: Table, body: list[str], layout: TextLayout) -> bool:
    """Whether plain numbers may be codes that their values cannot tell apart: 250.1 and 250.10, or very long ones."""
    assert table.matrix is not None
    sample = [line for line in body[:: 1 + len(body) // 2000] if not line.isspace()]
    columns = zip(*(cells for _, cells in split_rows(sample, layout.separator, table.source)), strict=True)
    loses_digits = bool((np.abs(table.matrix[:100]) >= 2**53).any())
    return loses_digits or any(TextColumn.of(cells).compares_exactly for cells in columns)


def _read_cells(body: list[str], layout: TextLayout, source: str, every_row: bool, data_only: bool) -> Table:
    spellings: list[dict[str, int]] = [{} for _ in range(layout.width)]
    codes = [array("i") for _ in range(layout.width)]
    line_numbers = array("i")
    rows = split_rows(body, layout.separator, source, layout.first_line, layout.width if every_row else None)
    rows = _all_rows(rows, layout, every_row) if data_only else _data_rows(rows, layout)
    while chunk := list(islice(rows, 1 + _CHUNK_CELLS // layout.width)):
        CHECK_CANCELLED.get()()
        line_numbers.extend(number for number, _ in chunk)
        for seen, column, cells in zip(spellings, codes, zip(*(cells for _, cells in chunk), strict=True), strict=True):
            column.extend([seen.setdefault(cell, len(seen)) for cell in cells])
    last = line_numbers[-1] if line_numbers and not every_row else 0  # footnotes and comments do not count
    between = [number for number in layout.skipped if layout.first_line <= number < last]
    lost = layout.broken + [number for number in between if not is_comment([body[number - layout.first_line]], -1)]
    if len(lost) > len(line_numbers) - (len(layout.broken) if every_row else 0):
        raise ValueError(
            f"{source} is mostly unreadable, with {_misfits(lost, layout)}. Complete short rows, and put quotes around "
            f"a value that holds the separator. {header_advice()}"
        )
    columns = [
        TextColumn(list(seen), np.frombuffer(each, np.intc)) for seen, each in zip(spellings, codes, strict=True)
    ]
    return _without_padding(Table(source, [*columns], layout.header, line_numbers))


def _without_padding(table: Table) -> Table:
    """A spreadsheet pads its export with columns that have neither a name nor a value."""
    header = table.header or [""] * len(table.columns)
    cells = [column.written[0] for column in table.columns if isinstance(column, TextColumn)]
    used = [at for at, texts in enumerate(cells) if header[at] or any(map(str.strip, texts))]
    if not len(table) or not used:
        raise ValueError(f"{table.source} has no rows of data.")
    if table.header is None:
        used = list(range(used[0], used[-1] + 1))  # an empty column in between still holds its position
    return replace(
        table, columns=[table.columns[at] for at in used], header=table.header and [header[at] for at in used]
    )


def _all_rows(rows: Iterator[Row], layout: TextLayout, keep_broken: bool) -> Iterator[Row]:
    """Every row but the comments, each judged alone."""
    for number, cells in rows:
        if is_comment(cells, layout.width) and (len(cells) != layout.width or cells[0].startswith("# ")):
            layout.skipped.append(number)
        elif (fitted := _at_width(cells, layout)) and not _repeats_header(cells, layout.header):
            yield number, fitted
        else:
            layout.broken.append(number)
            if keep_broken:  # as an empty row, so that predictions stay aligned with the file
                yield number, [""] * layout.width


def _data_rows(rows: Iterator[Row], layout: TextLayout) -> Iterator[Row]:
    """The rows at the table's width. The lines of all others go to `layout.skipped` or `layout.broken`."""
    above: list[str] = []
    margin = next((at for at, name in enumerate(layout.header or []) if name), 0)  # a table may start in column B
    for number, cells in rows:
        start = 0 if any(cells[:margin]) or len(cells) <= margin else margin
        first = cells[start].strip().lower().rstrip(":")
        is_title = bool(above) and not any(cells[start + 1 :]) and _is_title(first, above[start:])
        if is_title or is_comment(cells, layout.width) or _repeats_header(cells, layout.header):
            layout.skipped.append(number)
        elif not (fitted := _at_width(cells, layout)) or _lacks_separator(fitted, above):
            (layout.skipped if first in FOOTER_LABELS else layout.broken).append(number)
        else:
            yield number, fitted
            if first not in FOOTER_LABELS or not above:
                above = fitted


def _repeats_header(cells: list[str], header: list[str] | None) -> bool:
    starts_alike = header is not None and cells[0].strip().lower() == header[0].lower()
    return starts_alike and [unquoted(clean(cell)) for cell in cells] == header


def _is_title(text: str, above: list[str]) -> bool:
    """Whether the only cell of a row is a title or a footnote: a phrase, or a word below a number."""
    stands_out = (" " in text and len(above) > 2) or (len(above) > 1 and is_number(above[0]))
    return stands_out and not (is_number(text) or is_na_marker(text))


def _lacks_separator(cells: list[str], above: list[str]) -> bool:
    """Whether two numbers share a cell below a single one, and so the row ends a cell early."""
    pairs = () if cells[-1] else zip(cells, above, strict=False)
    return any(re.fullmatch(_TWO_NUMBERS, cell) and not is_number(cell) and is_number(over) for cell, over in pairs)


def _at_width(cells: list[str], layout: TextLayout) -> list[str] | None:
    """The cells at the table's width. None if that would lose a value, or make one up under a name."""
    width = layout.width
    if len(cells) == width:
        return cells
    needed = max((index for index, name in enumerate(layout.header or [], 1) if name), default=width)
    return (cells + [""] * width)[:width] if len(cells) >= needed and not any(map(str.strip, cells[width:])) else None


def _infer_decimal(table: Table, separator: str, hints: Hints) -> None:
    """Give each column its decimal mark: from its own values, else from the other columns', else from the separator."""
    columns = [column for column in table.columns if isinstance(column, TextColumn)]
    forced, usual = hints.decimal, hints.usual_decimal
    evidence = [decimal_evidence(column.spellings) if forced is None else (forced, None) for column in columns]
    marks = {mark for mark, _ in evidence if mark}
    shared = next(iter(marks)) if len(marks) == 1 and not hints.separator else usual
    for name, column, (mark, doubtful) in zip(table.names, columns, evidence, strict=True):
        if not mark and not shared and doubtful and (separator == ";" or ("," in doubtful and separator != ",")):
            place = table.place(int((column.codes == column.spellings.index(doubtful)).argmax()))
            raise ValueError(
                f"{place}: in {quote(doubtful)} ({name}) the mark could set off decimals or thousands. "
                f"Name the decimal mark: {option('decimal', '.')} or {option('decimal', ',')}"
            )
        column.decimal = mark or shared or "."
    table.decimal, table.declares_decimal = shared or ".", bool(forced or hints.separator)


def decimal_evidence(spellings: Iterable[str]) -> tuple[str | None, str | None]:
    """The mark that a column's values demand, if any, and a value that could be read both ways."""
    votes = {".": 0, ",": 0}
    doubtful = None
    marked = (text for text in spellings if ("." in text or "," in text) and re.search("[0-9]", text))
    sample = list(islice(marked, 2000))
    is_contested = any("," in text or text.count(".") > 1 for text in sample)
    for text in sample:
        if votes["."] and not is_contested:  # no later value can vote for the comma
            break
        readable = [mark for mark in votes if not math.isnan(read_number(text, mark)[0])]
        if len(readable) == 1:
            votes[readable[0]] += 1
        elif readable:
            doubtful = doubtful or text
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None, doubtful
