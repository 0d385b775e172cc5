"""Gophernet's two text formats: prepared `.data` rows, and the raw file that declares its categories."""

import numpy as np

from gophernet.data.read.cells import clean
from gophernet.data.read.columns import Column, TextColumn
from gophernet.data.read.headers import split_rows
from gophernet.data.read.limits import MAX_CLASSES
from gophernet.data.read.table import Table
from gophernet.wording import count_of, option


def as_prepared(table: Table, inputs: int | None, outputs: int | None) -> Table | None:
    """Read a table as scaled inputs followed by one-hot targets. None if that is not what it holds.

    Either size settles where the targets start. Without one, they are the fewest last columns that are one-hot.
    """
    sizes = f"{option('inputs')}, {option('outputs')} or {option('labels')}"
    first = int(table.numbers_its_rows)
    width = len(table.columns) - first
    if width < 2 or any(2 * column.non_numeric.sum() > len(table) for column in table.columns):
        return None
    if inputs and outputs and inputs + outputs != width:
        raise ValueError(
            f"{table.source} has {width} values a row, but {inputs} inputs and {outputs} outputs make "
            f"{inputs + outputs}. Correct {sizes}, or leave them out."
        )
    matrix = table.block(range(first, first + width))
    outputs = outputs or (width - inputs if inputs else _count_targets(matrix))
    if outputs is None:
        return None
    if not 0 < outputs < width:
        raise ValueError(f"{table.source} has only {width} values a row. Correct {sizes}, or leave them out.")
    targets = matrix[:, -outputs:]
    if outputs > 1 and (wrong := ~_is_one_hot(targets)).any():
        raise ValueError(
            f"{table.place(int(wrong.argmax()))}: the last {outputs} values are not a one-hot target. "
            f"Correct the row, or {sizes}."
        )
    target = Column(targets.argmax(axis=1) if outputs > 1 else targets[:, 0])
    prepared = Table.of_arrays(table.source, matrix[:, :-outputs], target)
    prepared.line_numbers, prepared.notes, prepared.prepared = table.line_numbers, table.notes, True
    if first:
        prepared.notes.append("Left out the first column, which numbers the rows")
    prepared.labels = [str(index) for index in range(outputs)] if outputs > 1 else None
    return prepared


def _is_one_hot(targets: np.ndarray) -> np.ndarray:
    """A mask of the rows with one value on and the others off. The levels may be soft, as 0.1 and 0.9 are."""
    ordered = np.sort(np.nan_to_num(targets, nan=np.inf), axis=1)
    off, on = np.sort(ordered[:, [0, -1]], axis=0)[len(ordered) // 2]
    return (ordered[:, 0] == off) & (ordered[:, -2] == off) & (ordered[:, -1] == on) & (-1 <= off < 0.5 < on <= 1)


def _count_targets(matrix: np.ndarray) -> int | None:
    """How many last columns are one-hot. A few rows may fail, so that they can be reported as the fault."""
    on = np.zeros(len(matrix), dtype=np.int64)
    fractions = []
    for column in matrix.T[:0:-1][:MAX_CLASSES]:
        on += column > 0.5
        fractions.append(np.mean(on == 1))
        if fractions[-1] == 1 and len(fractions) > 1:
            break
    if len(fractions) < 2:
        return None
    count = 2 + int(np.argmax(fractions[1:]))
    return count if np.mean(_is_one_hot(matrix[:, -count:])) >= 0.8 else None


def read_declared(lines: list[str], source: str) -> Table | None:
    """Read Gophernet's raw format. None if the lines do not start as it does.

    It gives a count and the labels; a count and one `name,count,values…` line for each attribute; a count and the rows.
    """
    start = [text for line in lines[:20] if (text := clean(line).rstrip(",;"))]
    if len(start) < 5 or not (start[0].isdecimal() and start[2].isdecimal()) or start[1].isdecimal():
        return None
    separator = ";" if ";" in start[1] else "," if "," in start[1] else " "
    rows = [
        (number, [clean(cell) for cell in cells if cell.strip()])
        for number, cells in split_rows(lines, separator, source)
    ]

    def check_count(index: int, cell: int, actual: int, what: str) -> None:
        number, cells = rows[index]
        if cells[cell : cell + 1] != [str(actual)]:
            raise ValueError(
                f"{source}, line {number}: the count does not match the {count_of(actual, what)} given. Correct it."
            )

    end = next((index for index in range(3, len(rows)) if len(rows[index][1]) == 1), None)
    if end is None or end == 3:
        return None
    labels, attributes, body = rows[1][1], [cells for _, cells in rows[3:end]], rows[end + 1 :]
    check_count(0, 0, len(labels), "label")
    check_count(2, 0, len(attributes), "attribute")
    for index, cells in enumerate(attributes, 3):
        check_count(index, 1, max(len(cells) - 2, 1), "value")
    for number, cells in body:
        if len(cells) != len(attributes) + 1:
            raise ValueError(
                f"{source}, line {number}: expected {len(attributes)} values and a label. Correct the row."
            )
    check_count(end, 0, sum(cells[-1] != "?" for _, cells in body), "labelled row")
    if not body:
        raise ValueError(f"{source} has no rows of data.")
    return Table(
        source,
        [TextColumn.of(cells) for cells in zip(*(cells for _, cells in body), strict=True)],
        [*(cells[0] for cells in attributes), ""],
        [number for number, _ in body],
        target=len(attributes),
        labels=labels,
        ordered={cells[0]: cells[2:] for cells in attributes},
    )
