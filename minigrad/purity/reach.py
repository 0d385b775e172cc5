"""Guards on the objects that a function can reach, and a search among them for what a profiler cannot see used."""

from __future__ import annotations

import contextvars
import gc
import io
import pickle
import random
import sys
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from functools import _lru_cache_wrapper, cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from ..autograd import ancestors
from ..primitives import Primitive
from ..tensor import Tensor
from .allowed import full_name, home, is_library, is_trusted
from .guard_function import guard_function

PLAIN = (int, float, bool, str, bytes, complex, type(None), range, np.generic, np.dtype)  # these never change
MISSING = object()
CONTAINERS = (OrderedDict, dict, list, set, deque, bytearray)
CHANGING_METHODS = {name for kind in CONTAINERS for name in dir(kind)} | {"fill", "put", "subtract"}
CHANGING_METHODS -= {name for kind in (tuple, frozenset, bytes, types.MappingProxyType) for name in dir(kind)}
_WRAPPERS: tuple[type, ...] = (  # each holds a few other objects, and never changes
    *(types.MethodType, types.MethodWrapperType, types.MappingProxyType, partial, slice, tuple, frozenset),
    *(property, staticmethod, classmethod, type({}.keys()), type({}.values()), type({}.items())),
)
_LARGE = 1024  # items or elements. More are remembered only if code that ran names them
_IMMUTABLE_TYPE = 1 << 8  # a flag that only classes in C have
ANY_NAME = "*"  # stands for all names, in code that can look up any attribute
INDIRECT_CALL = "<map>"  # marks code in which C calls a function, as `map` does; the profiler misses such calls
Found = tuple[str, str, Any]  # a label for messages, the variable or attribute that leads to a thing, and the thing
Content = tuple[str, Callable[[], bytes], bytes]  # a label, how to read a thing's content, and what that was


class Reach:
    """Remembers whole objects, without running any of the user's code."""

    def __init__(self, suspect: Callable[[str, str, str], None]) -> None:
        self.suspect = suspect  # called with the label, module and name of each object that the profiler would miss
        self.names = {""}  # the variables and attributes named by user code that ran; "" leads to the roots
        self.mutable: set[str] = set()  # the names that lead to containers and arrays
        self.has_generators = self.has_custom_ops = False
        self.tensors: dict[Tensor, Any] = {}  # each with its node when it was found
        self.grads: dict[Any, Any] = {}  # likewise, each gradient cell with its gradient
        self.seen: dict[int, Any] = {}  # holds references, so that no id is reused
        self._entered: set[tuple[int, str]] = set()  # each id, with every name that has led to it
        self._waiting, self._modules = list[Found](), list[Found]()  # until a function names them, or a member
        # Guards of three kinds: a getter gives the same object, a container holds the same items, bytes are equal.
        self._getters, self._values, self._labels = list[Callable[[], Any]](), list[Any](), list[str]()
        self._containers, self._lengths, self._container_labels = list[Collection[Any]](), list[int](), list[str]()
        self._items, self._item_labels = list[Any](), list[str]()
        self._arrays, self._generators = list[Content](), list[Content]()

    def watch(self, label: str, get: Callable[[], Any]) -> Any:
        """Guard what `get` gives, and return that."""
        self._guards_changed()
        self._labels.append(label)
        self._getters.append(get)
        self._values.append(get())
        return self._values[-1]

    def watch_items(self, label: str, container: Collection[Any], labels: list[str] | None = None) -> None:
        self._guards_changed()
        self._containers.append(container)
        self._lengths.append(len(items := list(container)))
        self._items += items
        self._container_labels.append(label)
        self._item_labels += labels or [label] * len(items)

    def seal(self) -> None:
        """After a trace, also guard what that itself may change, and let go of the tensors' old values."""
        for thing in list(self.seen.values()):
            if type(thing) is _lru_cache_wrapper:
                self.watch("a cache", partial(lambda x: x.cache_info().currsize, thing))
            elif "requires_grad" in self.names and issubclass(type(thing), Tensor):  # even one that no op uses
                self.watch("requires_grad", partial(getattr, thing, "requires_grad"))
        self.tensors, self.grads = {}, {}

    @cached_property
    def holds(self) -> Callable[[], bool]:
        """`holds()` tells whether everything is as it was. It runs on every call of a compiled function."""
        return guard_function(self._containers, self._lengths, self._items, self._getters, self._values, self._arrays)

    def _guards_changed(self) -> None:
        vars(self).pop("holds", None)

    def changes(self) -> list[str]:
        """The names of what has another value by now. If none has, equal numbers are adopted, so that it `holds`."""
        values, items = [get() for get in self._getters], [list(x) for x in self._containers]
        sizes = zip(self._container_labels, items, self._lengths, strict=True)
        names = [label for label, now, length in sizes if len(now) != length]
        triples = list(zip(self._labels, values, self._values, strict=True))
        if not names:  # or else the items no longer line up
            triples += zip(self._item_labels, chain(*items), self._items, strict=False)
        names += [label for label, new, old in triples if new is not old and plain_key(new) != plain_key(old)]
        names += [label for label, get, content in self._generators + self._arrays if get() != content]
        if not names and any(new is not old for _, new, old in triples):
            self._values, self._items = values, [*chain(*items)]
            self._guards_changed()
        return list(dict.fromkeys(names))

    def add(self, found: list[Found], names: frozenset[str] = frozenset()) -> None:
        """Guard all that `found` leads to, and whatever was waiting for one of these `names`."""
        self._guards_changed()
        self.names |= names
        found, self._waiting = found + self._waiting, []
        found += [x for entry in self._modules for x in self._members(*entry)]
        while found:
            label, key, thing = entry = found.pop()
            if issubclass(type(thing), PLAIN) or thing is MISSING or (id(thing), key) in self._entered:
                continue
            if not (key in self.names or ANY_NAME in self.names) and _can_wait(thing):
                self._waiting.append(entry)
                continue
            self._entered.add((id(thing), key))
            found += self._inside(label, key, thing, id(thing) not in self.seen)
            self.seen[id(thing)] = thing

    def add_contents(self, owner: Any) -> None:
        """Guard an object's attributes and its class, without keeping it alive."""
        self.add([*self._attributes(type(owner).__name__, "", owner, True), ("", "", type(owner))])

    def _inside(self, label: str, key: str, thing: Any, new: bool) -> Iterator[Found]:
        """Guard a thing, and give the things that it holds. It is not `new` if another name has led to it before."""
        kind = type(thing)
        if issubclass(kind, (*CONTAINERS, np.ndarray)):
            self.mutable.add(key)
        if issubclass(kind, Tensor):
            self.tensors.setdefault(thing, thing.node)
            self.grads |= {x.cell: x.cell.grad for x in ancestors(thing.node) if x.cell and x.cell not in self.grads}
            if not is_trusted(home(kind)):
                yield from self._instance(label, key, thing, new)
        elif kind in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            if new:
                self._arrays.append((label, thing.tobytes, thing.tobytes()))
        elif kind is types.FunctionType:
            yield from self._function(label, key, thing, new)
        elif issubclass(kind, types.ModuleType):
            self._modules.append((label, key, thing))
            yield from self._members(label, key, thing)
        elif (held := self._held(label, thing)) is not None:
            yield from ((label, key, x) for x in held)
        elif kind is random.Random or home(kind).startswith("numpy.random"):
            self._generators.append((f"the generator {label}", partial(pickle.dumps, thing), pickle.dumps(thing)))
            self.has_generators = True
        elif _is_hidden(thing):
            if callable(thing):
                self.suspect(label, *full_name(thing))
            else:
                self.suspect(f"{label} ({home(kind).partition('.')[0].strip('_')}.{kind.__name__})", "", "")
        elif not issubclass(kind, type):
            yield from self._instance(label, key, thing, new)
        elif new:
            for base in filter(_is_users, thing.__mro__):
                yield from self._attributes(base.__name__, key, base, new)
            if is_trusted(home(thing)) and "forward" in vars(thing):  # the one method of ours that people patch
                yield label, key, self.watch(label, partial(vars(thing).get, "forward"))

    def _function(self, label: str, key: str, function: Any, new: bool) -> Iterator[Found]:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            content = self.watch(name, partial(_slot, cell, "cell_contents"))
            yield name, key if is_trusted(home(function)) else name, content
        if _is_users(function):
            self.seen[id(code)] = code
            for name in "__code__", "__defaults__", "__kwdefaults__":  # a notebook's autoreload replaces these
                yield label, defaults_key(code), self.watch(label, partial(getattr, function, name))
            yield from self._attributes(label, key, function, new)

    def _held(self, label: str, thing: Any) -> list[Any] | None:
        """What a thing holds, if it only stands for other things, as a bound method or a cache does. Else None."""
        kind = type(thing)
        if kind is types.BuiltinMethodType:
            if INDIRECT_CALL in self.names:
                self.suspect(label, *(("", "") if thing.__name__ in CHANGING_METHODS else full_name(thing)))
            return [] if isinstance(thing.__self__, types.ModuleType) else [thing.__self__]
        if kind is partial and type(thing.func) is types.BuiltinMethodType:
            self.suspect(label, *full_name(thing.func))
        if issubclass(kind, _WRAPPERS):
            return gc.get_referents(thing)
        if kind in (weakref.ref, contextvars.ContextVar):
            return [self.watch(label, thing if kind is weakref.ref else partial(thing.get, None))]
        if kind is _lru_cache_wrapper:  # a miss is seen as a call, and a hit only gives what is kept
            return [list(x.values()) if type(x) is dict else x for x in gc.get_referents(thing)]
        if kind is Primitive:
            self.has_custom_ops |= type(thing.function) is partial  # as `custom_op` makes them
            return [thing.function, thing.rules] if thing.composite else []
        if home(kind).startswith("minigrad.compiler"):  # all else that it holds is a cache
            return [getattr(thing, "function", None)]
        return None

    def _instance(self, label: str, key: str, thing: Any, new: bool) -> Iterator[Found]:
        """Its items if it is a container, its class, and its attributes."""
        kind = type(thing)
        base: Any = next((x for x in CONTAINERS if issubclass(kind, x)), None)
        if base:
            for part in [base.keys(thing), dict.values(thing)] if issubclass(base, dict) else [thing]:
                if new:
                    self.watch_items(label, part)
                yield from ((label, key, x) for x in list(part))
        if kind is defaultdict:  # C calls the factory, as it would a partial's function
            yield label, key, partial(thing.default_factory or int)
        if kind in (dict, list, set) or home(kind) == "logging":  # a logger leads to all others
            return
        if not is_library(home(kind)):
            if "._" in label:  # the user does not know that path
                label = kind.__name__
            yield label, key, self.watch(label, partial(type, thing))
        yield from self._attributes(label, key, thing, new)

    def _attributes(self, label: str, key: str, owner: Any, new: bool) -> Iterator[Found]:
        """All of them are guarded, for Python can read one without naming it, as `getattr` and `==` do."""
        kind = type(owner)
        if issubclass(kind, threading.local):
            self.watch(label, partial(getattr, owner, "__dict__"))
        space = vars(owner) if issubclass(kind, type | threading.local) else _slot(owner, "__dict__")
        pairs = [] if space is MISSING else list(space.items())
        if new and space is not MISSING:
            self.watch_items(label, space.values(), [f"{label}.{name}" for name, _ in pairs])
        for base in (x for x in kind.__mro__ if "__slots__" in vars(x) and not is_library(home(x))):
            slots = [name for name, x in vars(base).items() if type(x) is types.MemberDescriptorType]
            slots = [name for name in slots if not (is_trusted(home(base)) and name[0] == "_")]  # those are our caches
            pairs += [(name, self.watch(f"{label}.{name}", partial(_slot, owner, name))) for name in slots]
        keeps_key = is_trusted(home(kind)) or kind is types.SimpleNamespace  # code that we do not read may name these
        for name, x in pairs:
            if not (str(name).startswith("__") and type(x) is not types.FunctionType):
                yield f"{label}.{name}", key if keeps_key else name, x

    def _members(self, label: str, key: str, module: Any) -> Iterator[Found]:
        """Those members of a module that have been named since it was last asked."""
        space, installed = vars(module), is_library(module.__name__) or is_trusted(module.__name__)
        if module.__name__ == "numpy" and f"{key}.random" in self.names:
            yield f"{label}.random", "random", module.random  # which NumPy loads on first use
        if module.__name__ == "numpy.random":
            yield label, key, module.mtrand._rand
        for name in list(space) if ANY_NAME in self.names and not installed else self.names & space.keys():
            is_submodule = installed and type(space[name]) is types.ModuleType  # counts only as in `np.linalg`
            if name.startswith("__") or (is_submodule and f"{key}.{name}" not in self.names):
                continue
            if (id(module), f".{name}") not in self._entered:
                self._entered.add((id(module), f".{name}"))
                yield f"{label}.{name}", name, self.watch(f"{label}.{name}", partial(space.get, name, MISSING))


def plain_key(x: Any) -> Any:
    """Tells apart what == does not: 1, 1.0 and True, or 0.0 and −0.0. Other objects count by their identity."""
    if not issubclass(type(x), PLAIN):
        return id(x)
    return type(x), x.hex() if isinstance(x, float) else x.tobytes() if isinstance(x, np.floating) else x


def defaults_key(code: types.CodeType) -> str:
    """The name that leads to a function's default arguments. Running the function names it."""
    return f"{code.co_qualname}()"


def _is_users(function_or_class: Any) -> bool:
    return not (is_trusted(home(function_or_class)) or is_library(home(function_or_class)))


def _can_wait(thing: Any) -> bool:
    """Is it costly to remember, or a library's, so that it should count only where it is named?"""
    kind = type(thing)
    if kind in (np.ndarray, np.memmap):
        return thing.size > _LARGE or thing.dtype.hasobject
    if kind in (*CONTAINERS, tuple):
        return len(thing) > _LARGE
    return is_library(home(kind)) and not is_trusted(home(kind)) and kind is not types.FunctionType


def _is_hidden(thing: Any) -> bool:
    """Can it be used without a call that a profiler sees, as an iterator, a foreign array or a C class can?"""
    kind = type(thing)
    if issubclass(kind, type):
        return is_library(home(thing)) and bool(thing.__flags__ & _IMMUTABLE_TYPE)
    if not is_library(home(kind)) or is_trusted(home(kind)):
        return False
    if issubclass(kind, io.IOBase):
        return not thing.closed and thing.readable() and thing is not sys.stdout and thing is not sys.stderr
    in_c = callable(thing) and type(kind.__call__) is types.WrapperDescriptorType
    unseen = any(hasattr(kind, x) for x in ("__next__", "__array__")) or home(kind) in ("array", "mmap")
    return in_c or unseen or kind is memoryview or "ctypes" in home(kind)


def _slot(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, ValueError):  # the latter is an empty cell's
        return MISSING
