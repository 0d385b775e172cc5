"""Reading any supported file or folder into tables."""

from pathlib import Path
from typing import Any

from .table import Table
from .unpacking import WESTERN, codec_called, encoding_of, read_bytes, text_lines

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the table as CSV",
    b"PAR1": "a Parquet file. Save the table as CSV",
    b"%PDF": "a PDF document. Save the table as CSV",
    b"\x89PNG": "a picture, not a table. Pictures are for `gophernet predict --file`",
    b"\xff\xd8\xff": "a picture, not a table. Pictures are for `gophernet predict --file`",
    b"\x93NUMPY": "a single array. Save inputs and targets together with numpy.savez(path, x=x, y=y)",
    b"\0\0\x08": "one file of an IDX set. Give the folder that holds its images and labels",
}


def read_tables(
    path: Path, encoding: str | None = None, usual_encoding: str = "", **text_options: Any
) -> tuple[Table, Table | None]:
    """The table at `path`, and the test table where the format holds one. Options go to `read_delimited`."""
    from . import delimited
    from . import go_formats as go_files
    from . import idx_npz as arrays

    if path.is_dir():
        return arrays.read_idx_folder(path)
    content = read_bytes(path)
    if content.startswith(b"PK\x03\x04"):
        return arrays.read_npz(content, path)
    for magic, advice in _OTHER_FORMATS.items():
        if content.startswith(magic):
            raise ValueError(f"{path} is {advice}.")
    found = codec_called(encoding) if encoding else encoding_of(content, path, usual_encoding)
    lines = text_lines(content, path, found)
    del content  # as large as the file
    table = go_files.read_declared(lines, str(path)) or delimited.read_delimited(lines, str(path), **text_options)
    if found == WESTERN and not (encoding or usual_encoding):
        table.notes.append("Read as Windows-1252 text. If letters look wrong, name the right one with --encoding")
    return table, None


def is_data_file(path: Path) -> bool:
    """Whether the name is that of a Gophernet `.data` file. Other tables use the suffix too."""
    return path.name.lower().removesuffix(".gz").endswith(".data")
