"""Errors in the words of the page, where options are controls."""

import re
from decimal import Decimal
from typing import Any

import msgspec

from gophernet.experiments.commands import flag
from gophernet.wording import spell

_KINDS = {"int": "a whole number", "float": "a number", "str": "text", "bool": "true or false", "array": "a list"}
_BOUNDS = {"<=": "at most ", ">=": "at least ", "<": "under ", ">": "over ", "": ""}


def controls_of(request: Any) -> frozenset[str]:
    """The names of the fields in a request's type, at any depth. They are what its page can set."""
    _, structs = msgspec.json.schema_components([request])
    return frozenset(name for struct in structs.values() for name in struct.get("properties", ()))


def as_control(controls: frozenset[str], name: str, value: Any) -> str:
    """An option as the label of its control, which is a noun as a flag is. One with no control is a flag."""
    if name not in controls:
        return f"{flag(name, value)} on the command line"
    return f"“{_label(name)}{'' if value is None else f': {spell(value)}'}”"


def unusable_setting(error: Exception) -> str:
    """Why a request was refused, from the error of its decoder."""
    fault, _, path = str(error).partition(" - at ")
    name, is_item = re.sub(r"\[.*|`", "", path.rpartition(".")[2]), path.endswith("]`")
    subject = f"{'Each value in ' * is_item}“{_label(name)}”" if "." in path else "The setting"
    if found := re.fullmatch(r"Expected `(\w+)[^`]*`( of length)? ([<>]?=?) ?([-+\d.e]+)(?:, got \d+)?", fault):
        kind, of_length, bound, number = found.groups()
        limit = f"{_BOUNDS[bound]}{Decimal(number).normalize():,f}"
        unit = ("character" if kind == "str" else "value") + "s" * (number != "1")
        return f"{subject} must have {limit} {unit}." if of_length else f"{subject} must be {limit}."
    if found := re.match(r"Expected `(\w+)[^`]*`, got", fault):
        return f"{subject} must be {_KINDS.get(found[1], 'of another kind')}."
    if fault.startswith("Invalid enum value "):
        return f"{subject} must be one of the choices shown, not {fault.removeprefix('Invalid enum value ')[:60]}."
    return f"The lab cannot use this setting. {fault.rstrip('.')}."


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()
