"""A MkDocs hook that turns `<!-- functions: MODULE -->` into a table of that module's public functions.

Many of minigrad's functions are made at import, so mkdocstrings, which reads the source, cannot see their docstrings.
"""

import inspect
import re
from importlib import import_module

import minigrad as mg


def _row(function, names: list[str]) -> str:
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    own, *aliases = sorted(names, key=lambda name: name != function.__name__)
    call = f"`{own}{signature.replace(parameters=bare, return_annotation=signature.empty)}`"
    text = " ".join(inspect.getdoc(function).split()).replace("|", r"\|")
    return f"| {', '.join([call, *(f'`{alias}`' for alias in aliases)])} | {text} |"


def _table(marker: re.Match[str]) -> str:
    names: dict[object, list[str]] = {}
    for name, value in vars(import_module(marker[1])).items():
        if inspect.isfunction(value) and value.__module__ == marker[1] and vars(mg).get(name) is value:
            names.setdefault(value, []).append(name)
    return "\n".join(["| Function | Gives |", "|---|---|", *(_row(*item) for item in names.items())])


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- functions: ([\w.]+) -->", _table, markdown)
