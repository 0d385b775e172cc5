"""Reading any supported file or folder into tables."""

from pathlib import Path

from gophernet.data.read.delimited import read_delimited
from gophernet.data.read.table import Hints, Table
from gophernet.data.read.unpacking import WESTERN, encoding_of, open_archive, read_bytes, text_lines
from gophernet.wording import option

from .arff import read_arff
from .columnar import parquet_parts, read_parquet
from .emnist import decode_emnist
from .go_formats import read_declared
from .idx_npz import read_idx_folder, read_npz
from .workbooks import OLD_EXCEL, is_workbook, open_workbook, read_workbook

_OTHER_FORMATS = {
    b"ARROW1": "an Arrow or Feather file. Save the table as Parquet or CSV",
    b"SQLite format": "a database. Export the table as CSV",
    b"%PDF": "a PDF document. Save the table as CSV",
    **dict.fromkeys((b"\x89PNG", b"\xff\xd8\xff"), "a picture, not a table. A trained model can read it"),
    b"\x93NUMPY": "a single array. Save inputs and targets together with numpy.savez(path, x=x, y=y)",
    b"\0\0\x08": "one file of an IDX set. Give the folder that holds its images and labels",
}


def read_tables(path: Path, hints: Hints) -> tuple[Table, Table | None]:
    """The table at `path`, and the test table where the format holds one."""
    if path.is_dir() and (parts := parquet_parts(path)):
        return read_parquet(((part, read_bytes(part)) for part in parts), path, hints), None
    if path.is_dir():
        return read_idx_folder(path, hints.tidy)
    content = read_bytes(path)
    archive = open_archive(content, path) if content.startswith(b"PK\x03\x04") else None
    if content.startswith(OLD_EXCEL) or (archive and is_workbook(archive)):
        return read_workbook(content, archive, path, hints), None
    if hints.sheet:
        raise ValueError(f"{path} is not a workbook, so it has no sheets. Leave out {option('sheet')}.")
    if archive:
        return read_npz(archive, path)
    if content.startswith(b"PAR1"):
        return read_parquet([(path, content)], path, hints), None
    for magic, advice in _OTHER_FORMATS.items():
        if content.startswith(magic):
            raise ValueError(f"{path} is {advice}.")
    encoding = hints.encoding or encoding_of(content, path, hints.usual_encoding)
    lines = text_lines(content, path, encoding)
    del content  # as large as the file
    table = read_declared(lines, str(path)) or read_arff(lines, str(path), hints)
    table = table or read_delimited(lines, str(path), hints)
    if encoding == WESTERN and not (hints.encoding or hints.usual_encoding):
        table.notes.append(f"Read as Windows-1252 text. If letters look wrong, give the right {option('encoding')}")
    return decode_emnist(table, path.name) if hints.tidy else table, None


def sheet_names(path: Path) -> list[str]:
    """The names of a workbook's sheets. Any other file has none."""
    content = read_bytes(path)
    archive = open_archive(content, path) if content.startswith(b"PK\x03\x04") else None
    if content.startswith(OLD_EXCEL) or (archive and is_workbook(archive)):
        return [sheet.name for sheet in open_workbook(content, archive, path)[1]]
    return []


def is_data_file(path: Path) -> bool:
    """Whether the name is that of a Gophernet `.data` file. Other tables use the suffix too."""
    return path.name.lower().removesuffix(".gz").endswith(".data")
