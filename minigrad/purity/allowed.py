"""The code and objects that a trace can see into. Whatever is not listed here might read or change anything."""

from __future__ import annotations

import builtins
import collections
import functools
import os
import pickle
import random
import re
import sys
import threading
import types
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import numpy as np

CONTAINERS = (dict, list, set, collections.deque, bytearray)
WRAPPERS: tuple[type, ...] = (  # each holds a few other objects, and never changes
    *(types.MethodType, types.MethodWrapperType, types.MappingProxyType, functools.partial, slice),
    *(property, staticmethod, classmethod, type({}.keys()), type({}.values()), type({}.items())),
)
# Attributes that lead from an allowed object to the interpreter or a file.
BACK_DOORS = re.compile(r"__(globals|builtins|closure|subclasses|self|traceback|import)__|gi_frame|tofile|dump|ctypes")

_BUILTINS = (
    "abs all any bool bytearray bytes callable chr complex dict divmod enumerate filter float format frozenset getattr "
    "hasattr int isinstance issubclass iter len list map max min next object ord pow range repr reversed round set "
    "slice sorted str sum super tuple type vars zip"
)
# By the module that each says it is from. Classes may be made, and derived from.
_PURE = {
    "builtins": _BUILTINS.replace(" ", "|")
    + r"|\w*(Error|Exception|Warning)|StopIteration|SystemExit|KeyboardInterrupt",
    "math": ".*",
    "cmath": ".*",
    "itertools": ".*",
    "_operator": r"add|sub|mul|truediv|floordiv|mod|pow|neg|abs|matmul|getitem|itemgetter|index|[lg][te]|eq|ne",
    "_functools": "reduce",
    "functools": "partial",
    "collections": "OrderedDict|defaultdict|deque",
    "collections.abc": ".*",
    "numbers": ".*",
    "fractions": "Fraction",
    "decimal": "Decimal",
    "types": "SimpleNamespace",
    "argparse": "Namespace|_AttributeHolder",
    "abc": "ABC|ABCMeta",
    "enum": r"(\w*Enum|EnumType|\w*Flag)(\.\w+)?",
    "typing": "Generic|Protocol|_ProtocolMeta|cast",
    "contextlib": r"nullcontext|suppress|\w*ContextManager|ContextDecorator|contextmanager\.<locals>\.helper"
    r"|ContextDecorator\.__call__\.<locals>\.inner",
}
_VALUES = r"datetime\..*|decimal\.Decimal|fractions\.Fraction|re\.Pattern|uuid\.UUID|torch\.(device|dtype)|" + (
    r"numpy\.(IndexExpression|[RC]Class|[MO]GridClass)"
)
_PURE_PACKAGES = r"(scipy\.(special|linalg|signal|fft)|numpy\.polynomial|statistics|copy|textwrap)\b"  # their functions
_NUMPY = ("numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks")
# All that these modules have which touches files, settings or the clock.
_NUMPY_OUTSIDE = re.compile(r"load|save|from(file|regex)|genfromtxt|memmap|set(err|buf|_print)|get|info|show_|datetime")


def home(thing: Any) -> str:
    """The module that defines a function or class. A decorator may have changed what `__module__` says."""
    if isinstance(thing, types.FunctionType):
        return str(thing.__globals__.get("__name__"))
    named = isinstance(thing, type) or is_library(type(thing).__module__)  # asking a user's object could run its code
    return str((named and getattr(thing, "__module__", None)) or type(thing).__module__)


def is_pure(thing: Any) -> bool:
    """Is this a library's function or class that depends on its arguments alone?"""
    if isinstance(thing, np.ufunc):
        return "(vectorized)" not in thing.__name__  # those call a Python function
    if isinstance(thing, types.MethodDescriptorType | types.WrapperDescriptorType):
        return is_pure(thing.__objclass__)
    if not is_library(home(type(thing))) and not isinstance(thing, type):
        return False
    name = thing.__code__.co_qualname if isinstance(thing, types.FunctionType) else getattr(thing, "__name__", "")
    if re.fullmatch(_PURE.get(home(thing), "(?!)"), name):
        return True
    if re.match(_PURE_PACKAGES, home(thing)) and isinstance(thing, types.FunctionType):
        return True
    if not home(thing).startswith("numpy") or _NUMPY_OUTSIDE.match(name):
        return False
    return any(getattr(sys.modules.get(module), "__dict__", {}).get(name) is thing for module in _NUMPY)


def outside_methods(thing: Any) -> set[str] | None:
    """If this is a value that never changes, such as a date or a path: its methods that look at the outside world."""
    kind = type(thing)
    if isinstance(thing, PurePath) and is_library(home(kind)):
        return set(dir(kind)) - set(dir(PurePath))
    unchanging = re.fullmatch(_VALUES, f"{home(kind).partition('.')[0]}.{kind.__name__}")
    return {"now", "utcnow", "today"} if unchanging else None


def generator_state(thing: Any) -> Callable[[], Any] | None:
    """How to read the position of one of Python's or NumPy's random generators."""
    if type(thing) is random.Random:
        return thing.getstate
    if home(type(thing)).startswith("numpy.random") and type(thing).__name__ in ("Generator", "RandomState"):
        return lambda: pickle.dumps(thing)
    return None


def only_prints(thing: Any) -> bool:
    """Output does not change what a function computes, so `jit` lets it happen during the trace."""
    return thing is builtins.print or home(thing).partition(".")[0] in ("logging", "warnings", "_warnings")


def is_transparent(base: type) -> bool:
    """Does an object keep nothing out of sight because it has this library class among its bases?"""
    if home(base).startswith("numpy"):
        return base in (np.finfo, np.iinfo, np.linalg.LinAlgError)
    return is_pure(base) or base is threading.local


@functools.cache
def is_trusted(module: str) -> bool:
    """Code that changes only tensors: the engine's, and that of the subpackages listed in `__builds_on_minigrad__`."""
    package, part, *_ = [*module.split("."), None]
    if package == "minigrad":
        return part != "show"
    listed = getattr(sys.modules.get(str(package)), "__dict__", {}).get("__builds_on_minigrad__", ())
    return bool(listed) and (part is None or part in listed)


@functools.cache
def is_library(module: str) -> bool:
    """Installed code, which is not searched as a user's own is, unless it is built on us."""
    package = module.partition(".")[0]
    if package in ("minigrad", "numpy", *sys.builtin_module_names):
        return True
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    if package in sys.stdlib_module_names:
        return not file or file.startswith(
            (sys.base_prefix, os.path.dirname(os.__file__))
        )  # a user's file may have the same name
    return bool(re.search(r"(site|dist)-packages", file)) and not _imports_us(package)


@functools.cache
def _imports_us(package: str) -> bool:
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    things = [x for module in modules for x in list(getattr(module, "__dict__", {}).values())]
    homes = [x.__name__ for x in things if type(x) is types.ModuleType]
    homes += [home(x) for x in things if type(x) in (type, types.FunctionType)]
    return any(is_trusted(name.partition(".")[0]) for name in homes)
