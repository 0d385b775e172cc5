"""Which attributes of an object might be read, and how to read them without running any of the user's code."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any

from .allowed import home, is_library, is_trusted

MISSING = object()
MAKERS = frozenset({"__init__", "__new__", "__post_init__"})  # these run only if the code can get hold of the class
_NOT_IN_A_STEP = MAKERS | {"__init_subclass__", "__class_getitem__", "__subclasshook__", "__set_name__"}
_NOT_IN_A_STEP |= {"__dict__", "__weakref__"}
_NOT_IN_A_STEP |= {"__getstate__", "__setstate__", "__reduce__", "__getnewargs__", "__replace__", "__annotate_func__"}
OPERATORS = {"__call__", "__getitem__", "__iter__", "__len__", "__getattr__"}
_FIELDS = ("member_descriptor", "_tuplegetter")  # a class's way in to its objects' own values


def namespace(owner: Any) -> Mapping[str, Any]:
    try:
        return vars(owner) if isinstance(owner, type | threading.local) else object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}


def getters(owner: Any) -> dict[str, Callable[[], Any]]:
    """How to read each attribute that `owner` holds itself."""
    space = namespace(owner)
    keys = [key for key, x in list(space.items()) if isinstance(key, str) and type(x).__name__ not in _FIELDS]
    found: dict[str, Callable[[], Any]] = {key: functools.partial(space.get, key) for key in keys}
    for base in () if isinstance(owner, type) else type(owner).__mro__:
        if "__slots__" in vars(base):
            slots = [key for key, x in vars(base).items() if isinstance(x, types.MemberDescriptorType)]
            caches = [key for key in slots if is_trusted(home(base)) and (key[0] == "_" or base.__name__ == "Tensor")]
            found |= {key: functools.partial(_slot, owner, key) for key in slots if key not in caches}
    return found


def _slot(owner: Any, key: str) -> Any:
    try:
        return object.__getattribute__(owner, key)
    except AttributeError:
        return MISSING


def cell_content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def is_special_method(owner: type, key: str, value: Any) -> bool:
    """Python calls these, such as `__add__`, without their names appearing in the code."""
    generated = key == "__repr__" and is_library(home(value))  # by a dataclass or a named tuple
    generated |= (
        hasattr(owner, "__dataclass_fields__")
        and type(value) is types.FunctionType
        and "<" in value.__code__.co_qualname
        and value.__code__.co_filename == "<string>"
    )
    return key not in _NOT_IN_A_STEP and not generated and (callable(value) or hasattr(type(value), "__get__"))


def is_built_on_us(thing: Any) -> bool:
    """A tensor or a layer, say. Trusted code may find these under any name."""
    return any(is_trusted(home(base)) for base in type(thing).__mro__)


@functools.lru_cache(maxsize=4096)
def code_names(code: types.CodeType) -> frozenset[str]:
    inner = [code_names(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return frozenset(code.co_names).union([x for x in code.co_consts if isinstance(x, str)], *inner)


@functools.lru_cache(maxsize=512)
def names_behind(kind: type, mentioned: frozenset[str]) -> frozenset[str]:
    """The names that a class's trusted methods go on to use once these are mentioned, as a call uses `forward`."""
    members = [pair for base in kind.__mro__ if is_trusted(home(base)) for pair in vars(base).items()]
    used: set[str] = set()
    entries = mentioned - MAKERS
    while reached := [x for key, x in members if key in entries or (key in used and key not in MAKERS)]:
        members = [(key, x) for key, x in members if not any(x is other for other in reached)]
        for member in reached:
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if isinstance(function, types.FunctionType):
                helpers = [function, *map(function.__globals__.get, code_names(function.__code__))]
                used.update(*(code_names(x.__code__) for x in helpers if isinstance(x, types.FunctionType)))
    return frozenset(used - MAKERS)
