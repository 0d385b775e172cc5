"""Tables whose columns have types of their own: Parquet files and data frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gophernet.data.read.cells import clean, repeated
from gophernet.data.read.limits import check_size
from gophernet.data.read.table import Column, Table, TextColumn
from gophernet.data.read.unpacking import check_unpacked, reporting_damage
from gophernet.extras import require
from gophernet.wording import listing

_TRUTHS_AND_GAPS = {"True": 1.0, "False": 0.0} | dict.fromkeys(("None", "nan", "<NA>"), np.nan)


def read_parquet(content: bytes, path: Path) -> Table:
    """The table in a Parquet file. Columns of lists, records or bytes are passed over with a note."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    with reporting_damage(path):
        facts = parquet.read_metadata(arrow.BufferReader(content))
        schema = facts.schema.to_arrow_schema()
    check_size(path, facts.num_rows, facts.num_columns)
    check_unpacked(path, len(content), sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups)))
    unusable = [each.name for each in schema if arrow.types.is_nested(each.type) or "binary" in str(each.type)]
    names = [name for name in schema.names if name not in unusable and not name.startswith("__index_level_")]
    if not facts.num_rows or not names:
        raise ValueError(f"{path} has no rows of data.")
    columns: list[Column] = []
    with reporting_damage(path):
        # As a dictionary, a long text that is repeated is held once.
        file = parquet.ParquetFile(arrow.BufferReader(content), read_dictionary=names)
        for values in file.read(names).unify_dictionaries().columns:
            if arrow.types.is_integer(values.type) or arrow.types.is_floating(values.type):
                columns.append(_column(values.to_numpy()))
            else:
                coded = values.combine_chunks().dictionary_encode()
                if getattr(values.type, "tz", None):  # on Windows, Python knows the time zones and Arrow may not
                    moments = coded.dictionary.cast(arrow.timestamp("us", values.type.tz), safe=False).to_pylist()
                    texts = [f"{moment:%Y-%m-%d %H:%M:%S.%f%z}" for moment in moments]
                else:
                    texts = coded.dictionary.cast(arrow.string()).to_pylist()
                texts = [text.title() for text in texts] if arrow.types.is_boolean(values.type) else texts
                codes = coded.indices.cast(arrow.int32()).fill_null(len(texts)).to_numpy()
                used, codes = np.unique(codes, return_inverse=True)
                columns.append(TextColumn([texts[at] if at < len(texts) else "" for at in used], codes))
    table = _named(str(path), columns, names)
    table.notes += [f"Skipped {listing(unusable)}: lists, records or bytes"] if unusable else []
    return table


def frame_table(frame: Any, source: str, names: Sequence[str] | None = None) -> Table:
    """The table in a data frame or an array of any cells, with these names for its columns, if any."""
    if hasattr(frame, "columns"):
        series = [frame.iloc[:, at] if hasattr(frame, "iloc") else frame[name] for at, name in enumerate(frame.columns)]
    else:
        series = list(frame.T)
    columns = [_column(np.asarray(each)) for each in series]
    table = Table(source, columns) if names is None else _named(source, columns, list(names))
    table.categorical = {at for at, each in enumerate(series) if str(each.dtype).lower().startswith("categor")}
    return table


def _column(values: np.ndarray) -> Column:
    is_exact = values.dtype.kind in "fb" or (values.dtype.kind in "iu" and np.abs(values).max(initial=0) < 2**53)
    if is_exact:
        return Column(values.astype(np.uint8) if values.dtype.kind == "b" else values)
    if values.dtype.kind == "m":
        return Column(values / np.timedelta64(1, "s"))
    if values.dtype.kind == "O" and all(str(cell) in _TRUTHS_AND_GAPS and not isinstance(cell, str) for cell in values):
        return Column(np.array([_TRUTHS_AND_GAPS[str(cell)] for cell in values]))  # as they would be without the gaps
    cells = values.astype(str) if values.dtype.kind == "M" else values
    return TextColumn.of(["" if cell is None or str(cell) == "NaT" else str(cell) for cell in cells.tolist()])


def _named(source: str, columns: list[Column], names: list[str]) -> Table:
    table = Table(source, columns, [clean(name) for name in names])
    if twice := repeated(table.names):
        raise ValueError(f"{source} has several columns called {listing(twice)}. Rename them.")
    return table
