"""Where data comes from and how it is read, in a form that can be stored and read again."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from gophernet.schema import about, fields_of

Names = tuple[str, ...]


class DataOptions(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What the user says about a data set. Each field is an argument of `load_problem`, and a flag."""

    target: Annotated[str, about("The column to predict, by name or position from 1.")] | None = None
    test: Annotated[str, about("Test on this file.")] | None = None
    holdout: Annotated[float, about("The fraction of rows to test on, without test data.", 0, 0.99)] = 0.2
    latest: Annotated[str, about("Test on the latest rows by this column, or by file order with 'row'.")] | None = None
    group: Annotated[str, about("Keep rows that agree in this column on one side of every split.")] | None = None
    folds: Annotated[int, about("Cross-validate: test on each of N parts of the rows in turn.", 2, 100)] | None = None
    task: Annotated[Literal["classification", "regression"], about("Override the guess.")] | None = None
    labels: Annotated[Names, about("The classes in the order of the outputs, or names for numbered ones.")] = ()
    inputs: Annotated[int, about("The number of inputs, if a .data row does not show it.", 1, 10**9)] | None = None
    outputs: Annotated[int, about("The number of outputs, likewise.", 1, 10**9)] | None = None
    ordered: Annotated[dict[str, Names], about("A column, and its categories in their order.")] | None = None
    ignore: Annotated[Names, about("Leave a column out.")] = ()
    categorical: Annotated[Names, about("Read a column as categories.")] = ()
    numeric: Annotated[Names, about("Read a column as numbers.")] = ()
    text: Annotated[Names, about("Read a column as free text, by its words.")] = ()
    missing: Annotated[Names, about("Read this value, such as -200, as an empty cell.")] = ()
    dates: Annotated[Literal["day-first", "month-first"], about("How to read a date such as 03/04/2024.")] | None = None
    sheet: Annotated[str, about("The workbook's sheet, by name or position from 1.")] | None = None
    decimal: Annotated[Literal[".", ","], about("The file's decimal mark.")] | None = None
    encoding: Annotated[str, about("The text's encoding, as in cp1251, if not Unicode.")] | None = None
    header: Annotated[bool, about("Whether the file has a header.")] | None = None
    header_line: Annotated[int, about("The line that the header is on, from 1.", 1, 10**9)] | None = None
    pretrained: Annotated[str, about("Start from this pretrained model: a name, a folder, or none.")] | None = None

    @classmethod
    def of(cls, **given: Any) -> "DataOptions":
        """The options after checking each one. None stands for the default."""
        fields = fields_of(cls)
        if unknown := given.keys() - fields:
            raise TypeError(f"There is no option {min(unknown)!r}. The options are {', '.join(fields)}.")
        return cls(**{name: fields[name].checked(value) for name, value in given.items() if value is not None})


class Source(Struct, frozen=True):
    """A data set's name or path, and the options that it is read with."""

    location: str
    built_in: bool = False
    options: DataOptions = DataOptions()

    def seen_from(self, folder: Path) -> "Source":
        """With paths relative to `folder`, so that a project can move as a whole."""
        return self._with_paths(lambda path: _relative(os.path.abspath(path), folder.resolve()))

    def found_from(self, folder: Path, start: Path = Path()) -> "Source":
        """The reverse of `seen_from`: with paths that hold in `start`, which is by default the working folder."""

        def from_here(path: str) -> str:
            found = _relative(os.path.normpath(folder.resolve() / path), start.resolve())
            return found if "." in found or "/" in found else f"./{found}"  # a bare name could be a built-in set's

        return self._with_paths(from_here)

    def _with_paths(self, change: Callable[[str], str]) -> "Source":
        options = replace(self.options, test=self.options.test and change(self.options.test))
        return Source(self.location if self.built_in else change(self.location), self.built_in, options)


def _relative(path: str, start: Path) -> str:
    with contextlib.suppress(ValueError):  # Windows has no relative path between drives
        path = os.path.relpath(path, start)
    return Path(path).as_posix()
