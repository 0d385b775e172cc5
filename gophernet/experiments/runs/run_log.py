"""`analysis.csv`: a row for each run, for people and their spreadsheets. Its first twelve columns are Gophernet's."""

import csv
import io
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gophernet.data.read.cells import clean, name_key
from gophernet.files import write_atomically
from gophernet.wording import as_text, spell

from .folder import read_runs, run_files
from .record import Run

LOG_NAME = "analysis.csv"
MAX_LOG_BYTES = 2**27
GO_COLUMNS = (
    *("Name", "Activator", "Inputs", "Hiddens", "Outputs", "Layers", "Epochs", "Target Labels", "LR", "End Time"),
    *("SecondsToTrain", "Accuracy"),
)

_IN_GO_COLUMNS = ("activator", "hidden", "layers", "epochs", "rate")
_DECIMAL_COLUMNS = ("LR", "Accuracy", "RMSE", "R2")
_LOCK_SECONDS = 60


@dataclass
class Sheet:
    """A log as it was found, in whatever form a spreadsheet left it."""

    above: list[list[str]]
    """Titles and other rows above the header."""
    header: list[str]
    rows: list[list[str]]
    separator: str = ","
    encoding: str = "utf_8"
    line_end: str = "\n"

    @classmethod
    def read(cls, path: Path, find_encoding: Callable[[bytes], str] = json.detect_encoding) -> "Sheet":
        """Read a log. A file that is absent or blank is an empty one.

        By default, the bytes of any code page are kept as escapes, and so are written back unchanged.
        """
        if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
            raise ValueError(f"{path} is too large: the limit is {MAX_LOG_BYTES:,} bytes. Move it away.")
        content = path.read_bytes() if path.exists() else b""
        if not content.strip():
            return cls([], [], [])
        encoding = find_encoding(content)
        text = content.decode(encoding, "surrogateescape")
        line_end = "\r\n" if "\r\n" in text else "\n"
        for separator in ",;\t|":
            try:
                rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
            except csv.Error:
                continue
            for at, cells in enumerate(rows):
                if {"name", "activator"} <= {name_key(cell) for cell in cells[:100]}:
                    return cls(rows[:at], cells, rows[at + 1 :], separator, encoding, line_end)
        raise ValueError(f"{path} has no header with Name and Activator, so it is not a log of runs. Move it away.")

    def records(self) -> Iterator[dict[str, str]]:
        """Each row that is not blank, keyed by the `name_key` of its columns."""
        keys = [name_key(name) for name in self.header]
        for cells in self.rows:
            if any(map(str.strip, cells)):
                yield dict.fromkeys(keys, "") | dict(zip(keys, map(clean, cells), strict=False))

    def add(self, records: Sequence[Mapping[str, str]]) -> None:
        """Append rows, each cell under its own column, and with the decimal mark of the rows that are there."""
        keys = [name_key(name) for name in self.header]
        numbers = (record.get(name_key(name), "") for record in self.records() for name in _DECIMAL_COLUMNS)
        decimal_comma = any(re.fullmatch(r"-?[0-9]+,[0-9]+", cell) for cell in numbers)
        for record in records:
            row = [""] * len(keys)
            for name, cell in record.items():
                if name_key(name) not in keys:
                    keys.append(name_key(name))
                    self.header.append(name)
                    row.append("")
                is_decimal = decimal_comma and re.fullmatch(r"-?[0-9]+\.[0-9]+(e-?[0-9]+)?", cell) and name != "Name"
                row[keys.index(name_key(name))] = cell.replace(".", ",") if is_decimal else as_text(cell)
            self.rows.append(row)

    def write(self, path: Path) -> None:
        """Replace the file at `path`, in the form that it was read in."""
        text = io.StringIO()
        padded = [cells + [""] * (len(self.header) - len(cells)) for cells in self.rows if cells]
        writer = csv.writer(text, delimiter=self.separator, lineterminator=self.line_end)
        writer.writerows([*self.above, self.header, *padded])
        write_atomically(path, text.getvalue().encode(self.encoding, "surrogateescape"))


def update_log(out: Path) -> None:
    """Add a row for every run in `out` that the log lacks, so a run whose process died is caught up with later.

    Runs do not depend on the log. If it cannot be read or written, it is left as it is, with a warning.
    """
    from filelock import FileLock

    path = out / LOG_NAME
    try:
        with FileLock(out / f".{LOG_NAME}.lock", timeout=_LOCK_SECONDS):
            sheet = Sheet.read(path)
            logged = {record.get("run", "").lower() for record in sheet.records()}
            if missing := read_runs([file for run_id, file in run_files(out) if run_id not in logged]):
                sheet.add([_row(run) for run in missing])
                sheet.write(path)
    except (ValueError, OSError) as error:
        warnings.warn(f"The run is saved, and will be logged with the next one. {error}", stacklevel=2)


def _row(run: Run) -> dict[str, str]:
    recipe, scores = run.recipe, run.scores
    fields, rate = recipe.applicable(), f"{recipe.rate:.4f}"
    fields |= {"rate": rate} if "rate" in fields and float(rate) == recipe.rate else {}
    fields |= {"pretrained": name} if (name := run.source.options.pretrained) else {}
    activator, hidden, layers, epochs, rate = (fields.pop(name, "") for name in _IN_GO_COLUMNS)
    go_cells = (
        *(clean(run.name), activator, run.inputs, hidden, run.outputs, layers, epochs),
        *(", ".join(run.labels), rate, int(run.ended)),
        *(round(run.seconds), f"{scores['accuracy']:.5f}" if "accuracy" in scores else "?"),
    )
    cells = {
        **dict(zip(GO_COLUMNS, go_cells, strict=True)),
        "Run": run.id,
        "RMSE": scores.get("rmse"),
        "R2": scores.get("r2"),
        "Seconds": round(run.seconds, 3),
        **{name.replace("_", " ").title(): value for name, value in fields.items()},
        "Origin": run.origin,
    }
    # In brackets, a pair such as -1,1 is neither a formula nor a number with a decimal comma.
    return {name: f"[{spell(value)}]" if isinstance(value, tuple) else spell(value) for name, value in cells.items()}
