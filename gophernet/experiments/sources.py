"""Where a run's data comes from, in a form that can be stored and read again."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gophernet import data

if TYPE_CHECKING:
    from gophernet.data import Encoder, Problem

# The form of each option of `load_problem`, as `_has_form` reads it.
_OPTIONS = {
    **dict.fromkeys(("target", "test", "task", "decimal", "encoding"), str),
    **dict.fromkeys(("labels", "ignore", "categorical", "numeric"), (str,)),
    **dict.fromkeys(("inputs", "outputs"), int),
    "ordered": {...: (str,)},
    "header": bool,
    "holdout": int | float,
}


@dataclass(frozen=True)
class Source:
    """A data set's name or path, and the options of `gophernet.data.load_problem` that it is read with."""

    location: str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_built_in(self) -> bool:
        """Whether the location names a built-in set that no file in the working folder overrides."""
        return data.datasets.is_built_in(self.location)

    def load(self, input_range: Sequence[float] | None = None, encoder: "Encoder | None" = None) -> "Problem":
        """Read and encode the data."""
        return data.load_problem(self.location, input_range=input_range, encoder=encoder, **self.options)

    def usual_preset(self, problem: "Problem") -> str:
        """`default` for what the Go programs read and for images, and `table` for people's own tables."""
        from gophernet.data.encode.treatments import Block

        return "default" if self.is_built_in or isinstance(problem.encoder.treatment, Block) else "table"

    def to_dict(self, folder: Path) -> dict[str, Any]:
        """Plain data with paths relative to `folder`, so that a project can move as a whole."""
        built_in = self.is_built_in
        moved = self._with_paths(lambda path: _relative(os.path.abspath(path), folder.resolve()), built_in)
        given = {name: value for name, value in moved.options.items() if value is not None}
        return {"location": moved.location, "built_in": built_in, "options": given}

    @staticmethod
    def is_stored(stored: Any) -> bool:
        """Whether something read from a file has the form that `to_dict` gives."""
        return _has_form(stored, {"location": str, "built_in": bool, "options": _OPTIONS}) and len(stored) == 3

    @classmethod
    def from_dict(cls, stored: dict[str, Any], folder: Path) -> "Source":
        """The source that `to_dict` described, with paths that hold in the working folder."""

        def from_here(path: str) -> str:
            found = _relative(os.path.normpath(folder.resolve() / path), Path.cwd())
            return os.path.join(os.curdir, found) if found in data.datasets.NAMES else found

        return cls(stored["location"], stored["options"])._with_paths(from_here, stored["built_in"])

    def _with_paths(self, change: Callable[[str], str], built_in: bool) -> "Source":
        test = {"test": change(os.fspath(self.options["test"]))} if self.options.get("test") else {}
        return Source(self.location if built_in else change(self.location), self.options | test)


def _relative(path: str, start: Path) -> str:
    with contextlib.suppress(ValueError):  # Windows has no way from one drive to another
        path = os.path.relpath(path, start)
    return Path(path).as_posix()


def _has_form(value: Any, form: Any) -> bool:
    """A tuple stands for a list of its one form, and a dict for one with some of its keys, or any if it has `...`."""
    if isinstance(form, dict):
        return isinstance(value, dict) and all(
            (key in form or ... in form) and _has_form(item, form.get(key, form.get(...)))
            for key, item in value.items()
        )
    if isinstance(form, tuple):
        return isinstance(value, list) and all(_has_form(item, form[0]) for item in value)
    return isinstance(value, form)
