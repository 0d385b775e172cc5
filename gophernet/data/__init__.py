"""Data for training and prediction: built-in sets, people's own tables, and pictures.

`load_problem` reads any of them into arrays, and its `Encoder` turns later queries, files and pictures into the same
inputs. Names load on first use, so that predicting does not pay for the readers.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .builtin import datasets
    from .encoder import Encoder, Rows
    from .loading import load_problem, parse_ordered, problem_name
    from .pictures.styles import is_picture, picture_text
    from .problem import Problem
    from .read.go_formats import write_data
    from .splitting import split

__all__ = [
    "Encoder",
    "Problem",
    "Rows",
    "datasets",
    "is_picture",
    "load_problem",
    "parse_ordered",
    "picture_text",
    "problem_name",
    "split",
    "write_data",
]

_HOMES = {
    "Encoder": "encoder",
    "Rows": "encoder",
    "write_data": "read.go_formats",
    "load_problem": "loading",
    "parse_ordered": "loading",
    "problem_name": "loading",
    "is_picture": "pictures.styles",
    "picture_text": "pictures.styles",
    "Problem": "problem",
    "split": "splitting",
}


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return importlib.import_module(".builtin.datasets", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
