"""Tables whose columns have types of their own: Parquet files and data frames."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np

from gophernet.data.read.cells import clean, repeated
from gophernet.data.read.columns import Column, TextColumn
from gophernet.data.read.limits import check_size
from gophernet.data.read.table import Hints, Table
from gophernet.data.read.unpacking import check_unpacked, reporting_damage
from gophernet.extras import require
from gophernet.wording import listing, option

_TRUTHS_AND_GAPS = {"True": 1.0, "False": 0.0} | dict.fromkeys(("None", "nan", "<NA>"), np.nan)
# pandas counts periods from 1970, as NumPy does in these units. Weeks and fiscal periods stay counts.
_PERIODS = {"Y-DEC": "Y", "A-DEC": "Y", "Q-DEC": "3M", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "s": "s"}
_UNUSABLE = r"list|struct|map|binary(?!\[16\])"  # 16 bytes are a UUID
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parquet_parts(folder: Path) -> list[Path]:
    """The Parquet files at any depth of a folder, part 2 before part 10. Writers hide their own with _ or a dot."""
    parts = [path.relative_to(folder) for path in folder.rglob("*.parquet") if path.is_file()]
    parts = [part for part in parts if not any(name.startswith((".", "_")) for name in part.parts)]
    if {"train", "test"} <= set(re.findall("train|test", " ".join(map(str, parts)).lower())):
        raise ValueError(
            f"{folder} holds training and test rows. Give the first alone, and the others as {option('test')}."
        )
    if (folder / "_delta_log").exists():
        raise ValueError(f"{folder} is a Delta table, whose parts may hold deleted rows. Export it as Parquet.")
    return [folder / part for part in sorted(parts, key=lambda part: (part.parent, len(part.name), part.name))]


def read_parquet(parts: Iterable[tuple[Path, bytes]], source: Path, hints: Hints) -> Table:
    """The one table in these Parquet files. Columns of lists, records or bytes are skipped with a note."""
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    pieces: list[Any] = []
    rows = packed = unpacked = 0
    for path, content in parts:
        with reporting_damage(path):
            metadata = parquet.read_metadata(arrow.BufferReader(content))
            schema = metadata.schema.to_arrow_schema()
            index = (schema.pandas_metadata or {}).get("index_columns", []) if hints.use_metadata else []
        rows, packed = rows + metadata.num_rows, packed + len(content)
        unpacked += sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
        check_size(source, rows, metadata.num_columns)
        check_unpacked(source, packed, unpacked)
        stored = {each.name: getattr(each.type, "storage_type", each.type) for each in schema}
        unusable = [name for name, kind in stored.items() if re.search(_UNUSABLE, str(kind))]
        names = [name for name in schema.names if name not in unusable and not name.startswith("__index_level_")]
        names.sort(key=lambda name: name not in index)  # pandas stores its index last, and shows it first
        with reporting_damage(path):
            # As a dictionary, a long text that is repeated is held once.
            piece = parquet.ParquetFile(arrow.BufferReader(content), read_dictionary=names).read(names)
        for name, mark, value in (unquote(each).partition("=") for each in path.relative_to(source).parts[:-1]):
            if mark and name not in names:  # a partitioned table keeps a column in its folders' names: year=2024
                piece = piece.add_column(0, name, arrow.repeat(value.replace(_NO_PARTITION, ""), len(piece)))
        if pieces and (odd := set(piece.column_names) ^ set(pieces[0].column_names)):
            raise ValueError(f"The Parquet files in {source} differ in {listing(sorted(odd))}. Give one of them.")
        pieces.append(piece)
    if not rows or not names:
        raise ValueError(f"{source} has no rows of data.")
    with reporting_damage(source, "damaged, or its parts differ in their types"):
        whole = arrow.concat_tables(pieces, promote_options="permissive") if len(pieces) > 1 else piece
        columns = [_arrow_column(arrow, *each) for each in zip(whole.schema, whole.columns, strict=True)]
    table = _named(str(source), columns, whole.column_names)
    table.notes += [f"Skipped {listing(unusable)}: lists, records or bytes"] if unusable else []
    return table


def _arrow_column(arrow: Any, field: Any, values: Any) -> Column:
    # A period's type is known to Arrow only once pandas has registered it. Until then, the field describes it.
    described = re.search(r'"freq": "(.*?)"', str(field.metadata))
    frequency = described[1] if described else getattr(field.type, "freq", "")
    if hasattr(field.type, "storage_type"):
        values = arrow.chunked_array([chunk.storage for chunk in values.chunks], field.type.storage_type)
    if frequency in _PERIODS:
        return _column(values.to_numpy().astype(f"datetime64[{_PERIODS[frequency]}]").astype("datetime64[s]"))
    if arrow.types.is_integer(values.type) or arrow.types.is_floating(values.type) or "duration" in str(values.type):
        return _column(values.to_numpy())
    coded = values.combine_chunks().dictionary_encode()
    if getattr(values.type, "tz", None):  # on Windows, Python knows the time zones and Arrow may not
        moments = coded.dictionary.cast(arrow.timestamp("us", values.type.tz), safe=False).to_pylist()
        texts = [f"{moment:%Y-%m-%d %H:%M:%S.%f%z}" for moment in moments]
    elif values.type == arrow.binary(16):
        texts = [str(UUID(bytes=value)) for value in coded.dictionary.to_pylist()]
    else:
        texts = coded.dictionary.cast(arrow.string()).to_pylist()
    texts = [text.title() for text in texts] if arrow.types.is_boolean(values.type) else texts
    used, codes = np.unique(coded.indices.cast(arrow.int32()).fill_null(len(texts)).to_numpy(), return_inverse=True)
    return TextColumn([texts[at] if at < len(texts) else "" for at in used], codes)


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
