"""Data for training and prediction: built-in sets, people's own tables, and pictures.

`load_problem` reads any of them into arrays, and its `Encoder` turns later queries, files and pictures into the same
inputs. Names load on first use, so that predicting does not pay for the readers.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import datasets
    from .encoder import Encoder, Rows
    from .go_files import write_data
    from .loading import load_problem, parse_ordered, problem_name
    from .pictures import is_picture, picture_text
    from .problem import Problem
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
    "write_data": "go_files",
    "load_problem": "loading",
    "parse_ordered": "loading",
    "problem_name": "loading",
    "is_picture": "pictures",
    "picture_text": "pictures",
    "Problem": "problem",
    "split": "splitting",
}


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return importlib.import_module(".datasets", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
