"""Everything in Python that a function can reach, so that we know when a trace of it has gone stale.

A tensor's value is a live input of compiled code. Anything else was baked in: numbers, flags, arrays, which layer is
where. We follow closures, defaults, the globals that the code names, attributes and containers, and keep what we saw.
"""

from __future__ import annotations

import contextvars
import dis
import functools
import gc
import sys
import sysconfig
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from operator import call, is_
from typing import Any

import numpy as np

from ..graph import PLAIN, refuse
from ..random import _stream
from ..tensor import Tensor
from .draws import generator_state, names_shared_random

MAX_OBJECTS = 1_000_000
HOT_CHECKS, HOT_ITEMS = 200, 2000  # a small snapshot that is checked this often gets code of its own
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_OURS = ("minigrad", "gophernet")
_MISSING = object()
_WRAPPERS: tuple[type, ...] = (  # each holds a few other objects, and never changes
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
    *(functools.partial, property, staticmethod, classmethod, type({}.keys()), type({}.values()), type({}.items())),
)
Access = tuple[Callable[[], Any], Callable[[Any], Any]]  # how to read something, and how to set it


@functools.cache
def _is_library(module: str | None) -> bool:
    """Installed code, whose globals and classes we take to stay as they are, unless it is built on us."""
    package = (module or "").partition(".")[0]
    if package in (*_OURS, "numpy", *sys.builtin_module_names):
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return file.startswith(_LIBRARIES) and (package in sys.stdlib_module_names or not _imports_us(package))


@functools.cache
def _imports_us(package: str) -> bool:
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    things = [x for module in modules for x in list(getattr(module, "__dict__", {}).values())]
    homes = [x.__name__ for x in things if type(x) is types.ModuleType]
    homes += [x.__module__ for x in things if type(x) in (type, types.FunctionType)]
    return any(str(home).partition(".")[0] in _OURS for home in homes)


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code mentions, and its strings, which `getattr` may be given."""
    inner = [
        _names(x) if isinstance(x, types.CodeType) else [x]
        for x in code.co_consts
        if isinstance(x, types.CodeType | str)
    ]
    return tuple(dict.fromkeys(chain(code.co_names, *inner)))


@functools.lru_cache(maxsize=4096)
def _globals_used(code: types.CodeType) -> tuple[str, ...]:
    """Fewer than `_names`: a script's loop over `step` has nothing to do with `optimizer.step()`."""
    if {"globals", "eval", "exec"} & set(code.co_names):
        return _names(code)
    own = [x.argval for x in dis.get_instructions(code) if x.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
    return tuple(chain(own, *(_globals_used(x) for x in code.co_consts if isinstance(x, types.CodeType))))


def _cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _attribute(owner: Any, key: str) -> Access:
    def put(value: Any) -> None:
        delattr(owner, key) if value is _MISSING else setattr(owner, key, value)

    if isinstance(owner, types.CellType) and _cell(owner) is _MISSING:
        return functools.partial(_cell, owner), put
    if isinstance(owner, type | types.ModuleType):
        return functools.partial(vars(owner).get, key, _MISSING), put
    return functools.partial(getattr, owner, key, _MISSING), put


def _global(space: dict[str, Any], key: str) -> Access:
    def put(value: Any) -> None:
        space.pop(key) if value is _MISSING else space.update({key: value})

    return functools.partial(space.get, key, _MISSING), put


class Snapshot:
    """The state of all that some functions and objects can reach, at one moment."""

    def __init__(self, *roots: Any) -> None:
        self.containers: list[tuple[str, Any, Any]] = []  # each with its name and a shallow copy
        self.variables: list[tuple[str, Callable[[], Any], Callable[[Any], Any], Any]] = []  # name, get, set, value
        self.arrays: list[tuple[str, np.ndarray, bytes]] = []
        self.generators: list[tuple[str, Any]] = []
        self.names_random = False  # does the user's code mention np.random or random?
        self.tensors: list[Tensor] = []
        self._iterators: list[str] = []
        self._names: set[str] = set()  # that any code mentions
        self._user_names: set[str] = set()
        self._by_name: list[tuple[Any, set[str]]] = []  # classes and modules, with their keys: only some of them matter
        self._large: list[tuple[str, str, np.ndarray]] = []
        self._seen: dict[Any, Any] = {}
        self._explore([("the function", root) for root in roots])
        if self._iterators and self._user_names & {"next", "__next__", "send"}:
            refuse(f"it may advance the iterator {self._iterators[0]}", "Pass each item as an argument")
        self._sized = [x for _, x, _ in self.containers] + [vars(space) for space, _ in self._by_name]
        self._lengths = list(map(len, self._sized))
        filled = [x for _, x, _ in self.containers if len(x)]
        self._views = filled + [x.values() for x in filled if isinstance(x, dict)]
        self._items = list(chain.from_iterable(self._views))
        self._getters = [x[1] for x in self.variables] + [_attribute(_stream, "counter")[0]]  # each thread has its own
        if "requires_grad" in self._user_names:  # a trace itself sees only the tensors that its ops use
            self._getters += [_attribute(x, "requires_grad")[0] for x in self.tensors]
        self._values = list(map(call, self._getters))
        self._checks = 0

    def holds(self) -> bool:
        """Is everything as it was? This runs on every call."""
        self._checks += 1
        if self._checks == HOT_CHECKS and len(self._items) < HOT_ITEMS and (unrolled := self._unrolled()):
            vars(self)["holds"] = unrolled  # takes this method's place
        return (
            list(map(len, self._sized)) == self._lengths
            and all(map(is_, chain.from_iterable(self._views), self._items))
            and all(map(is_, map(call, self._getters), self._values))
            and (not self.arrays or all(array.tobytes() == content for _, array, content in self.arrays))
        )

    def _unrolled(self) -> Callable[[], bool] | None:
        """The same check as one expression without loops, which takes half the time. It names objects, never text."""
        objects: dict[str, Any] = {}

        def name(thing: Any) -> str:
            objects[f"x{len(objects)}"] = thing
            return f"x{len(objects) - 1}"

        terms = [f"len({name(vars(space))}) == {len(keys)}" for space, keys in self._by_name]
        for _, container, copy in self.containers:
            if not copy:
                terms.append(f"not len({name(container)})")
            elif type(container) is list:
                terms.append(f"len({name(container)}) == {len(copy)}")
                terms += [f"{name(container)}[{i}] is {name(x)}" for i, x in enumerate(copy)]
            elif type(container) is dict and all(type(key) is str for key in copy):
                terms.append(f"[*{name(container)}] == {name(list(copy))}")
                terms += [f"{name(container)}[{name(key)}] is {name(x)}" for key, x in copy.items()]
            else:
                return None
        terms += [f"{name(get)}() is {name(x)}" for get, x in zip(self._getters, self._values, strict=True)]
        terms += [f"{name(array)}.tobytes() == {name(content)}" for _, array, content in self.arrays]
        return eval("lambda: " + " and ".join(terms), objects)

    def _explore(self, found: list[tuple[str, Any]]) -> None:
        while found:
            while found:
                name, thing = found.pop()
                if not isinstance(thing, PLAIN) and id(thing) not in self._seen:
                    self._seen[id(thing)] = thing
                    found += self._inside(name, thing)
                if len(self._seen) > MAX_OBJECTS:
                    refuse(f"it can reach over {MAX_OBJECTS:,} Python objects", "Keep large data in arrays or tensors")
            for space, keys in self._by_name:
                for key in sorted(self._names & keys):
                    found += self._variable(f"{space.__name__}.{key}", space, key)
            found += [(name, x) for name, key, x in self._large if key in self._names and id(x) not in self._seen]

    def _variable(
        self, name: str, owner: Any, key: str, access: Callable[[Any, str], Access] = _attribute
    ) -> list[tuple[str, Any]]:
        if (id(owner), key) in self._seen:
            return []
        self._seen[id(owner), key] = owner
        get, put = access(owner, key)
        self.variables.append((name, get, put, get()))
        return [(name, get())]

    def _inside(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, Tensor):
            self.tensors.append(thing)
            yield name, getattr(thing, "__dict__", None)
        elif isinstance(thing, np.ndarray):
            self.arrays.append((name, thing, thing.tobytes()))
        elif isinstance(thing, types.FunctionType):
            yield from self._inside_function(thing)
        elif isinstance(thing, _WRAPPERS):
            yield from ((name, x) for x in gc.get_referents(thing))
        elif isinstance(thing, contextvars.ContextVar):
            yield from self._variable(name, thing, "get", lambda *_: (functools.partial(thing.get, None), thing.set))
        elif isinstance(thing, weakref.ref):
            yield name, thing()
        elif isinstance(thing, types.ModuleType):
            if not _is_library(thing.__name__):
                self._by_name.append((thing, set(vars(thing))))
        elif isinstance(thing, type):
            if not _is_library(thing.__module__):
                yield from self._inside_class(thing)
        elif generator_state(thing):
            self.generators.append((name, thing))
        elif isinstance(thing, Iterator) and _is_library(type(thing).__module__):
            self._iterators.append(name)
        else:
            yield from self._inside_object(name, thing)

    def _inside_class(self, kind: type) -> Iterator[tuple[str, Any]]:
        self._by_name.append((kind, set(vars(kind))))
        yield from ((kind.__name__, base) for base in kind.__bases__)
        for key, x in vars(kind).items():
            if isinstance(x, types.FunctionType) and key != "__init__":  # Python or a library may call any of them
                yield from self._variable(f"{kind.__name__}.{key}", kind, key)

    def _inside_function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        code, space, label = function.__code__, function.__globals__, function.__name__
        self._names.update(_names(code))
        yield from [(label, function.__defaults__), (label, function.__kwdefaults__)]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield from self._variable(name, cell, "cell_contents")
        if _is_library(space.get("__name__")):
            return
        self._user_names.update(_names(code))
        self.names_random |= "random" in _names(code) and names_shared_random(code, space)
        self._variable(label, function, "__code__")  # a notebook's autoreload replaces it
        yield label, vars(function)
        for name in _globals_used(code):
            yield from self._variable(name, space, name, _global)
        yield from ((name, sys.modules.get(name)) for name in _names(code))  # the function may import one

    def _inside_object(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(thing, dict | list | set | deque | bytearray):
            self.containers.append((name, thing, dict(thing) if isinstance(thing, dict) else list(thing)))
        if isinstance(thing, dict):
            labels = (f"{name}[{key!r}]" if isinstance(key, PLAIN) else name for key in thing)
            yield from zip(labels, thing.values(), strict=True)
        if isinstance(thing, dict | list | set | deque | tuple | frozenset):
            yield from ((name, x) for x in thing if not isinstance(x, PLAIN))
        kind = type(thing)
        if isinstance(thing, threading.local):
            self._variable(name, thing, "__dict__")
        elif kind.__module__.partition(".")[0] in ("logging", "threading", "_thread"):
            return  # shared machinery, which changes by itself and reaches the whole process
        yield kind.__name__, kind
        if hasattr(kind, "_traced_function"):
            yield name, thing._traced_function()
            return
        if isinstance(attributes := getattr(thing, "__dict__", None), dict):
            self.containers.append((name, attributes, dict(attributes)))
            for key, x in attributes.items():
                if isinstance(x, np.ndarray) and x.nbytes > 1 << 16 and not _is_library(kind.__module__):
                    self._large.append((f"{name}.{key}", key, x))  # a data set kept on the same object, very likely
                else:
                    yield f"{name}.{key}", x
        for key in chain.from_iterable(_slots(base) for base in kind.__mro__):
            yield from self._variable(f"{name}.{key}", thing, key)

    def undo_changes(self) -> list[str]:
        """Put back what has changed since the snapshot, and name it."""
        changed = []
        for name, get, put, value in self.variables:
            if not _unchanged(get(), value):
                put(value)
                changed.append(name)
        for space, keys in self._by_name:
            for key in (vars(space).keys() - keys) & self._user_names:
                if not isinstance(vars(space)[key], types.ModuleType):  # importing a submodule adds it
                    delattr(space, key)
                    changed.append(f"{space.__name__}.{key}")
        for name, container, copy in self.containers:
            if isinstance(container, dict):
                pairs = ((k, container.get(k, _MISSING), copy.get(k, _MISSING)) for k in {**copy, **container})
                names = [f"{name}.{key}" for key, now, before in pairs if not _unchanged(now, before)]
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
        """Equal for two snapshots of one state, even if a number is now another object. Keep the snapshot alive."""
        items = tuple(plain_key(x) if isinstance(x, PLAIN) else id(x) for x in chain(self._items, self._values))
        return items, tuple(self._lengths), tuple(content for _, _, content in self.arrays)


def _slots(kind: type) -> list[str]:
    if "__slots__" not in vars(kind) or kind.__module__.partition(".")[0] in _OURS:  # ours hold only caches
        return []
    return [key for key, x in vars(kind).items() if isinstance(x, types.MemberDescriptorType)]


def plain_key(x: Any) -> Any:
    """Tells apart what == does not: 1, 1.0 and True, or 0.0 and −0.0."""
    return type(x), x.hex() if isinstance(x, float) else x.tobytes() if isinstance(x, np.floating) else x


def _unchanged(now: Any, before: Any) -> bool:
    return now is before or (isinstance(now, PLAIN) and plain_key(now) == plain_key(before))
