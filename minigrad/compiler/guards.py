"""Everything in Python that a function can reach, so that we know when a trace of it has gone stale.

A tensor's value is a live input of compiled code. Anything else was baked in: numbers, flags, arrays, which layer is
where. We follow closures, defaults, the globals that the code names, attributes and containers, and keep what we saw.
"""

from __future__ import annotations

import functools
import random
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from operator import call, is_
from typing import Any

import numpy as np

from ..graph import refuse
from ..tensor import Tensor

PLAIN = (int, float, bool, str, bytes, complex, type(None), range, np.generic, np.dtype)
MAX_OBJECTS = 1_000_000
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_MISSING = object()


@functools.cache
def _is_library(module: str | None) -> bool:
    """Installed code, whose globals and classes we take to stay as they are."""
    if (module or "").partition(".")[0] in ("minigrad", "gophernet", "builtins"):
        return True
    found = sys.modules.get(module or "")
    return module in sys.builtin_module_names or (getattr(found, "__file__", None) or "").startswith(_LIBRARIES)


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code mentions, and its strings, which `getattr` may be given."""
    inner = [
        _names(x) if isinstance(x, types.CodeType) else [x]
        for x in code.co_consts
        if isinstance(x, types.CodeType | str)
    ]
    return tuple(dict.fromkeys(chain(code.co_names, *inner)))


def _cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _generator_state(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], None]] | None:
    """How to read and set a random generator's position."""
    if isinstance(generator, random.Random) and not isinstance(generator, random.SystemRandom):
        return generator.getstate, generator.setstate
    if type(generator).__module__.startswith("numpy.random"):
        bits = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", generator)
        if hasattr(bits, "random_raw"):
            return lambda: bits.state, lambda state: setattr(bits, "state", state)
    return None


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return all(_same(a[key], b[key]) for key in a)
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b


class Snapshot:
    def __init__(self, *roots: Any) -> None:
        self.containers: list[tuple[str, Any, Any]] = []  # each with its name and a shallow copy
        self.variables: list[tuple[str, Callable[[], Any], Callable[[Any], None], Any]] = []  # name, get, set, value
        self.arrays: list[tuple[str, np.ndarray, bytes]] = []
        self.generators: list[tuple[str, Any]] = []
        self.tensors: set[int] = set()
        self._names: dict[str, None] = {}
        self._by_name: list[tuple[str, Any]] = []  # namespaces in which only what some code mentions matters
        self._large: list[tuple[str, str, np.ndarray]] = []
        self._seen: dict[Any, Any] = {}
        self._explore([("the function", root) for root in roots])
        views = [(x.keys(), x.values()) if isinstance(x, dict) else (x,) for _, x, _ in self.containers]
        self._views = [*chain.from_iterable(views), (_MISSING,)]  # the marker tells when a container has grown
        self._items = list(chain.from_iterable(self._views))
        self._lengths = list(map(len, self._views))
        self._getters, self._values = [x[1] for x in self.variables], [x[3] for x in self.variables]

    def holds(self) -> bool:
        """Is everything as it was? This runs on every call."""
        return (
            all(map(is_, chain.from_iterable(self._views), self._items))
            and all(map(is_, map(call, self._getters), self._values))
            and (not self.arrays or all(array.tobytes() == content for _, array, content in self.arrays))
        )

    def _explore(self, found: list[tuple[str, Any]]) -> None:
        while found:
            while found:
                name, thing = found.pop()
                if not isinstance(thing, PLAIN) and id(thing) not in self._seen:
                    self._seen[id(thing)] = thing
                    found += self._inside(name, thing)
                if len(self._seen) > MAX_OBJECTS:
                    refuse(f"it can reach over {MAX_OBJECTS:,} Python objects", "Keep large data in arrays or tensors")
            for name, space in self._by_name:
                for key in self._names.keys() & vars(space).keys():
                    found += self._variable(
                        f"{name}.{key}", space, key, vars(space).get, functools.partial(setattr, space)
                    )
            found += [
                (name, array) for name, key, array in self._large if key in self._names and id(array) not in self._seen
            ]

    def _variable(
        self, name: str, owner: Any, key: str, get: Callable[..., Any], put: Callable[..., None]
    ) -> list[tuple[str, Any]]:
        if (id(owner), key) in self._seen:
            return []
        self._seen[id(owner), key] = owner
        self.variables.append((name, functools.partial(get, key), functools.partial(put, key), get(key)))
        return [(name, get(key))]

    def _inside(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, Tensor):
            self.tensors.add(id(thing))
        elif isinstance(thing, np.ndarray):
            self.arrays.append((name, thing, thing.tobytes()))
        elif isinstance(thing, types.FunctionType):
            yield from self._inside_function(thing)
        elif isinstance(thing, types.MethodType | types.BuiltinMethodType):
            yield from [(name, thing.__self__), (name, getattr(thing, "__func__", None))]
        elif isinstance(thing, functools.partial):
            yield from [(name, thing.func), (name, thing.args), (name, thing.keywords)]
        elif isinstance(thing, property | staticmethod | classmethod):
            yield name, thing.fget if isinstance(thing, property) else thing.__func__
        elif isinstance(thing, types.ModuleType):
            if not _is_library(thing.__name__):
                self._by_name.append((thing.__name__, thing))
        elif isinstance(thing, type):
            if not _is_library(thing.__module__):
                self._by_name.append((thing.__name__, thing))
                yield from ((thing.__name__, base) for base in thing.__bases__)
                yield from (
                    (key, x)
                    for key, x in vars(thing).items()
                    if isinstance(x, types.FunctionType) and key != "__init__"
                )
        elif _generator_state(thing):
            self.generators.append((name, thing))
        else:
            yield from self._inside_object(name, thing)

    def _inside_function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        code = function.__code__
        self._names.update(dict.fromkeys(_names(code)))
        yield from [(function.__name__, function.__defaults__), (function.__name__, function.__kwdefaults__)]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if _cell(cell) is not _MISSING:
                yield from self._variable(name, cell, "cell_contents", cell.__getattribute__, cell.__setattr__)
        if not _is_library(function.__globals__.get("__name__")):
            space = function.__globals__
            for name in _names(code):
                if name in space:
                    yield from self._variable(name, space, name, space.get, space.__setitem__)
            if vars(function):
                yield function.__name__, vars(function)

    def _inside_object(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, dict | list | set | deque):
            self.containers.append((name, thing, dict(thing) if isinstance(thing, dict) else list(thing)))
        if isinstance(thing, dict):
            yield from ((f"{name}[{key!r}]", x) for key, x in thing.items() if not isinstance(x, PLAIN))
        elif isinstance(thing, list | set | deque | tuple | frozenset):
            yield from ((name, x) for x in thing if not isinstance(x, PLAIN))
        kind = type(thing)
        if kind.__module__.partition(".")[0] in ("logging", "threading", "_thread"):
            return  # shared machinery, which changes by itself and reaches the whole process
        yield kind.__name__, kind
        if hasattr(kind, "_traced_function"):
            yield name, thing._traced_function()
            return
        if isinstance(attributes := getattr(thing, "__dict__", None), dict) and not isinstance(thing, tuple):
            self.containers.append((name, attributes, dict(attributes)))
            for key, x in attributes.items():
                if isinstance(x, np.ndarray) and x.nbytes > 1 << 16 and not _is_library(kind.__module__):
                    self._large.append((f"{name}.{key}", key, x))  # a data set kept on the same object, very likely
                else:
                    yield f"{name}.{key}", x
        for key in chain.from_iterable(_slots(base) for base in kind.__mro__):
            if hasattr(thing, key):
                yield from self._variable(f"{name}.{key}", thing, key, thing.__getattribute__, thing.__setattr__)

    def generator_positions(self) -> list[tuple[str, Any, Any]]:
        shared = [("Python's random module", random.random.__self__)]  # type: ignore[attr-defined]
        if "numpy.random" in sys.modules:
            shared.append(("np.random", np.random.get_bit_generator()))
        states = [(name, _generator_state(generator)) for name, generator in shared + self.generators]
        return [(name, access, access[0]()) for name, access in states if access]

    def undo_changes(self, positions: list[tuple[str, Any, Any]]) -> list[str]:
        """Put back what has changed since the snapshot, and name it."""
        changed = []
        for name, (get, put), position in positions:
            if not _same(get(), position):
                put(position)
                changed.append(f"the generator {name}")
        for name, get, put, value in self.variables:
            if not _unchanged(get(), value):
                put(value)
                changed.append(name)
        for name, container, copy in self.containers:
            if isinstance(container, dict):
                keys = [
                    k
                    for k in {**copy, **container}
                    if not _unchanged(container.get(k, _MISSING), copy.get(k, _MISSING))
                ]
                names = [f"{name}.{key}" for key in keys]
            else:
                names = [name] * (len(container) != len(copy) or not all(map(_unchanged, container, copy)))
            if names:
                container.clear()
                (getattr(container, "extend", None) or container.update)(copy)
                changed += names
        for name, array, content in self.arrays:
            if array.tobytes() != content:
                array[...] = np.frombuffer(content, array.dtype).reshape(array.shape)
                changed.append(name)
        return changed

    def key(self) -> tuple[Any, ...]:
        """Equal for two snapshots of the same state, even if a number is now another object. Keep the snapshot alive."""
        items = tuple(plain_key(x) if isinstance(x, PLAIN) else id(x) for x in chain(self._items, self._values))
        return items, tuple(self._lengths), tuple(content for _, _, content in self.arrays)


def _slots(kind: type) -> list[str]:
    return [
        key for key, x in vars(kind).items() if isinstance(x, types.MemberDescriptorType) and "__slots__" in vars(kind)
    ]


def plain_key(x: Any) -> Any:
    """Tells apart what == does not: 1, 1.0 and True, or 0.0 and −0.0."""
    return type(x), x.hex() if isinstance(x, float) else x


def _unchanged(now: Any, before: Any) -> bool:
    return now is before or (isinstance(now, PLAIN) and plain_key(now) == plain_key(before))
