"""Options are declared once, as annotated fields. Their checks, their flags and their stored form follow from that."""

import os
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from .wording import option, spell

_Record = TypeVar("_Record")
Finite = Annotated[float, msgspec.Meta(ge=-1e308, le=1e308)]
_End = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
Pair = tuple[_End, _End]
"""A low and a higher number."""


def about(description: str, low: float | None = None, high: float | None = None) -> msgspec.Meta:
    """An option's line of help and, for a number, its limits."""
    return msgspec.Meta(description=description, ge=low, le=high)


class Field(NamedTuple):
    """One option, declared as `Annotated[kind, about(...)]`, perhaps `| None`."""

    name: str
    annotation: Any
    kind: Any
    about: msgspec.Meta

    @property
    def choices(self) -> tuple[str, ...]:
        """The values of an option that holds a name."""
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    def checked(self, value: Any) -> Any:
        """`value` in this option's plain type. Raises ValueError, naming what the option can hold."""
        try:
            plain = msgspec.convert([msgspec.to_builtins(value, enc_hook=_as_builtin)], _holder(self.annotation)).value
            if self.kind != Pair or plain is None or plain[0] < plain[1]:
                return plain
        except (msgspec.ValidationError, TypeError):
            pass
        raise ValueError(f"{option(self.name)} must be {self._wanted()}, not {spell(value)[:60]!r}.")

    def _wanted(self) -> str:
        if self.kind in (int, float):
            low, high = (spell(end) if self.kind is float else f"{end:,}" for end in (self.about.ge, self.about.le))
            return f"a {'whole number' if self.kind is int else 'number'} from {low} to {high}"
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        kinds = {Pair: "a low and a higher number within ±1,000,000, as in -1,1", bool: "yes or no", str: "text"}
        return kinds.get(self.kind, "a list of texts")


@cache
def _holder(annotation: Any) -> Any:
    """A struct with one such field. msgspec hashes a bare annotation at each call, and loses a Ctrl-C meanwhile."""
    return msgspec.defstruct("Option", [("value", annotation)], array_like=True)


def _as_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


@cache
def fields_of(record: type) -> dict[str, Field]:
    """The options that a class declares, by name."""
    fields = {}
    for name, annotation in get_type_hints(record, include_extras=True).items():
        declared = annotation if get_origin(annotation) is Annotated else get_args(annotation)[0]
        fields[name] = Field(name, annotation, *get_args(declared))
    return fields


def restore(
    stored: Any, record: type[_Record], newest: int, what: object, remedy: str, hook: Callable[..., Any] | None = None
) -> _Record:
    """Plain data from a file as a `record`, if it is whole and its `format` is from 1 to `newest`."""
    try:
        version = msgspec.convert(stored, _Formatted).format
        if version <= newest:
            return msgspec.convert(stored, record, dec_hook=hook)
    except msgspec.ValidationError as error:
        raise ValueError(f"{what} is damaged ({error}). {remedy}") from error
    raise ValueError(f"{what} has format {version}, newer than this release reads. Upgrade gophernet.")


class _Formatted(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]
