"""Everything that a function could read or call, found before it runs.

Code gets hold of an object only through a variable or attribute that it names, or out of a container. So we follow
those names from the function on. Each thing that we meet is a tensor (a live input of compiled code), something that
`allowed.py` lists (which we remember, to notice when it changes), or unseen.
"""

from __future__ import annotations

import builtins
import contextvars
import functools
import gc
import sys
import threading
import types
import weakref
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..hooks.modes import is_tracing
from ..primitives import Primitive
from ..random import _stream
from ..tensor import Tensor
from . import allowed, attributes
from .allowed import home, is_library, is_trusted
from .attributes import MAKERS, MISSING, cell_content
from .bytecode import Path, mentions
from .snapshot import PLAIN, Snapshot

MAX_OBJECTS = 1_000_000
Found = Iterator[tuple[str, Any]]  # things to look inside, each with a name for messages


class Survey(Snapshot):
    """The state of all that a function and its arguments can reach. Making one runs none of the user's code.

    Attributes:
        unseen: What no trace can see into, such as a data frame or the clock, by name.
        effects: What else a call does besides its ops, such as printing.
        may_write: Whether an instruction might change an object. Only a run can tell: see `changes`.
        tensors: Those that it can reach.
    """

    def __init__(self, function: Any, *arguments: Any) -> None:
        super().__init__()
        self.unseen: list[str] = []
        self.effects: list[str] = []
        self.may_write = False
        self.tensors: list[Tensor] = [_stream.counter]
        self._names: frozenset[str] = frozenset()  # the attributes that any code mentions
        self._user_names: frozenset[str] = frozenset()
        self._whole: frozenset[str] = frozenset()  # the names whose values are used otherwise than as in `x["key"]`
        self._made: frozenset[type] = frozenset()  # classes that the code could call
        self._reflects = self._in_op = False
        self._owners: list[tuple[str, Any]] = []  # objects, classes and modules, of which only some attributes matter
        self._keyed: list[tuple[str, str, Any]] = []  # dicts with the names that led to them, and values such as paths
        self._ops: list[tuple[str, Any]] = []  # custom ones, which are searched last
        self._seen: dict[Any, Any] = {}
        self._explore([("the function", function), *(("an argument", x) for x in arguments)])
        self.watch("the thread", partial(getattr, _stream, "counter"))  # each has its own random stream
        if "requires_grad" in self._user_names:  # a trace itself sees only the tensors that its ops use
            for tensor in self.tensors:
                self.watch("requires_grad", partial(getattr, tensor, "requires_grad"))

    @property
    def is_harmless(self) -> bool:
        """Whether a call is known to do nothing but run ops."""
        return not (self.unseen or self.effects or self.may_write)

    def _explore(self, found: list[tuple[str, Any]]) -> None:
        while True:
            while found:
                name, thing = found.pop()
                if not isinstance(thing, PLAIN) and thing is not MISSING and self._is_new(thing):
                    found += self._inside(name, thing)
                if len(self._seen) > MAX_OBJECTS:
                    self.unseen.append(f"over {MAX_OBJECTS:,} Python objects")
                if self.unseen:
                    return
            known = self._names, self._whole, self._made
            found = [pair for name, owner in self._owners for pair in self._attributes(name, owner)]
            found += [pair for entry in self._keyed[:] for pair in self._entries(*entry)]
            if not found and (self._names, self._whole, self._made) == known:
                if not self._ops:
                    return
                self._in_op, self._owners, self._ops = True, self._owners + self._ops, []

    def _is_new(self, thing: Any, *aspect: Any) -> bool:
        new = (id(thing), *aspect) not in self._seen
        self._seen[id(thing), *aspect] = thing  # which keeps its id its own
        return new

    def _cannot_see(self, name: str, thing: Any) -> None:
        # Compiled code runs a custom op in Python if it must, so one may call any library.
        if allowed.only_prints(thing) or (self._in_op and callable(thing)):
            self.effects.append(f"it uses {name}")
        elif callable(thing):
            self.unseen.append(name)
        else:
            self.unseen.append(f"{name} ({home(type(thing)).partition('.')[0].strip('_')}.{type(thing).__name__})")

    def _inside(self, name: str, thing: Any) -> Found:
        kind = type(thing)
        if kind in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            self.watch_array(name, thing)
            self.may_write = True  # most NumPy functions can be told where to put their result
        elif kind is types.FunctionType:
            yield from self._inside_function(name, thing)
        elif kind is types.MethodType and allowed.generator_state(thing.__self__):
            yield name, thing.__self__
        elif isinstance(thing, allowed.WRAPPERS):
            self._user_names |= (
                {getattr(thing.__func__, "__name__", "")} if isinstance(thing, types.MethodType) else set()
            )
            yield from ((name, x) for x in gc.get_referents(thing))
        elif kind is types.BuiltinMethodType and not isinstance(thing.__self__, types.ModuleType | None):
            self.may_write = True
            yield name, thing.__self__
        elif kind in (weakref.ref, contextvars.ContextVar):
            self.may_write = True
            yield self.watch(name, thing if kind is weakref.ref else partial(thing.get, None))
        elif isinstance(thing, types.ModuleType):
            self._owners.append((name, thing))
        elif isinstance(thing, Primitive):
            self._ops.append((name, thing))
        elif hasattr(kind, "_traced_function"):
            yield name, thing._traced_function()
        elif kind in (functools._lru_cache_wrapper, functools.cached_property):
            self.effects.append(f"it fills the cache of {name}")
            yield name, getattr(thing, "func", None) or thing.__wrapped__
        elif thing is getattr(sys.modules.get("numpy.random"), "default_rng", MISSING):
            self.effects.append(f"it uses {name}")  # with a seed it gives constants, and a second trace will tell
        elif state := allowed.generator_state(thing):
            self.effects.append(f"it uses {name}")
            self.may_write = True
            self.watch_draws(f"the generator {name}", state)
        elif allowed.outside_methods(thing) is not None:
            self._keyed.append((name, "", thing))
        elif thing is Ellipsis or thing is NotImplemented or (callable(thing) and allowed.is_pure(thing)):
            pass
        elif isinstance(thing, type):
            self._made |= frozenset(thing.__mro__)
            self._enter_class(name, thing, thing)
        elif isinstance(thing, Iterator) and is_library(home(kind)):
            self._cannot_see(name, thing)
        elif self._enter_class(name, kind, thing):
            yield from self._inside_object(name, thing)

    def _inside_function(self, name: str, function: types.FunctionType) -> Found:
        code, module = function.__code__, home(function)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if function is is_tracing:
            self.effects.append("it asks whether it is being traced")
        if is_trusted(module) or (is_library(module) and allowed.is_pure(function)):
            self._trust(attributes.code_names(code) - MAKERS)
            yield from (self.watch(key, partial(cell_content, cell)) for key, cell in cells.items())
            return
        if is_library(module):
            return self._cannot_see(name, function)
        said = mentions(code)
        self._names |= said.names | (MAKERS if "__class__" in said.names else set())
        self._user_names, self._whole = self._user_names | said.names, self._whole | said.whole
        self._reflects |= said.reflects
        self.may_write |= said.may_write
        self.unseen += [f".{key}" for key in said.attributes if allowed.BACK_DOORS.fullmatch(key)]
        if code.co_name not in MAKERS:  # those set up a new object
            self.effects += [f"it sets {key}" for key in said.stores if key not in ("data", "grad")]
        self.watch(name, partial(getattr, function, "__code__"))  # a notebook's autoreload replaces it
        self._owners.append((name, function))
        yield from [(name, function.__defaults__), (name, function.__kwdefaults__)]
        for path in said.paths:
            if path.is_global or path.names[0] != "__class__":  # which super() uses
                yield from self._follow(path, function.__globals__ if path.is_global else cells[path.names[0]])
        for imported in said.imports:
            if imported not in sys.modules:
                self.unseen.append(f"{imported or 'a module'}, which {name} imports")
            yield from ((key, sys.modules.get(key)) for key in (imported, imported.partition(".")[0]))

    def _follow(self, path: Path, holder: Any) -> Found:
        """Goes through modules by the very names in the code, so that `mg.random` does not count as `np.random`."""
        name, *rest = path.names
        get = partial(holder.get, name, MISSING) if path.is_global else partial(cell_content, holder)
        thing = self.watch(name, get)[1] if self._is_new(holder, name) else get()
        if thing is MISSING and path.is_global:
            thing = vars(builtins).get(name)
            self._names |= MAKERS if thing is type else set()
        while rest and isinstance(thing, types.ModuleType):
            module, key = thing, rest.pop(0)
            name, thing = f"{name}.{key}", _member(module, key)
            if not _is_installed(module) or isinstance(thing, PLAIN):
                self.watch(name, partial(vars(module).get, key))
                yield name, None if _is_installed(module) else vars(module).get("__getattr__")
        if path.called_bare and name.endswith("default_rng"):
            self.unseen.append(f"{name}()")
        yield self._reach(name, name.rpartition(".")[2], thing)

    def _trust(self, names: frozenset[str]) -> None:
        self._names, self._whole = self._names | names, self._whole | names

    def _reach(self, name: str, key: str, thing: Any) -> tuple[str, Any]:
        """A dict of settings may hold much that the code never asks for, so it is not entered at once."""
        if type(thing) is not dict:
            return name, thing
        self._keyed += [(name, key, thing)] * self._is_new(thing, "under", key)
        return name, ()

    def _entries(self, name: str, key: str, thing: Any) -> Found:
        if type(thing) is not dict:
            self.unseen += [f"{name}.{x}" for x in self._user_names & (allowed.outside_methods(thing) or set())]
        elif key in self._whole or self._reflects:
            yield from [(name, thing)] * ((id(thing),) not in self._seen)
        else:
            for item in [x for x in list(thing) if type(x) is str and x in self._user_names and self._is_new(thing, x)]:
                label, value = self.watch(f"{name}[{item!r}]", partial(thing.get, item, MISSING))
                yield self._reach(label, item, value)

    def _enter_class(self, name: str, kind: type, thing: Any) -> bool:
        """Returns whether all of its bases can be seen into."""
        bases = (*kind.__mro__, type(kind))
        own = [base for base in bases if is_trusted(home(base)) or not is_library(home(base))]
        if not all(base in own or allowed.is_transparent(base) for base in bases):
            self._cannot_see(name, thing)
            return False
        self._owners += [(base.__name__, base) for base in own if self._is_new(base, "as a class")]
        return True

    def _inside_object(self, name: str, thing: Any) -> Found:
        is_bare_tensor = isinstance(thing, Tensor) and is_trusted(home(type(thing)))
        if isinstance(thing, Tensor):
            self.tensors.append(thing)
        if type(thing) not in (*allowed.CONTAINERS, tuple, frozenset) and not is_bare_tensor:
            self._owners.append((name, thing))
        if isinstance(thing, threading.local):
            self.watch(name, partial(getattr, thing, "__dict__"))
        if isinstance(thing, dict):
            self.may_write |= hasattr(type(thing), "__missing__")
            yield name, thing.default_factory if isinstance(thing, defaultdict) else None
            keys, values = list(dict.keys(thing)), self.watch_items(name, dict.values(thing))
            labels = (f"{name}[{key!r}]" if isinstance(key, PLAIN) else name for key in keys)
            yield from zip(labels, values, strict=False)
        if isinstance(thing, (*allowed.CONTAINERS, tuple, frozenset)):
            if not isinstance(type(thing).__iter__, types.WrapperDescriptorType):  # a subclass has its own
                return self._cannot_see(name, thing)
            items = thing if isinstance(thing, tuple | frozenset) else self.watch_items(name, thing)
            yield from ((name, x) for x in items if not isinstance(x, PLAIN))

    def _attributes(self, name: str, owner: Any) -> Found:
        """Those attributes of an object, class or module that the code found so far might read."""
        if not self._is_new(owner, len(self._names), len(self._user_names), len(self._made), self._reflects):
            return
        is_class, space = isinstance(owner, type), attributes.namespace(owner)
        if is_class and is_trusted(home(owner)):  # only what a user has patched in matters
            functions = [x for x in space.values() if type(x) is types.FunctionType and not is_library(home(x))]
            yield from ((name, x) for x in functions if not is_trusted(home(x)) and (id(x),) not in self._seen)
            return
        if isinstance(owner, types.ModuleType) and _is_installed(owner):
            keys = [key for key in sorted(self._user_names.intersection(dir(owner))) if self._is_new(owner, key)]
            yield from ((f"{name}.{key}", _member(owner, key)) for key in keys if not key.startswith("__"))
            return
        kind: Any = owner if is_class else type(owner)
        self._trust(attributes.names_behind(kind, self._names | attributes.OPERATORS))
        # As `parameters()` does, which looks into every list, and `eval()`, which changes what it finds.
        searches = "vars" in attributes.names_behind(kind, self._user_names - {"forward"})
        self.may_write |= searches
        if not isinstance(owner, types.ModuleType) and self._is_new(owner, "its size"):
            self.watch_size(name, space)
        for key, get in attributes.getters(owner).items():
            if (id(owner), key) in self._seen:
                continue
            value = get()
            if key.startswith("__") and key.endswith("__"):
                wanted = is_class and key in MAKERS and (key in self._names or owner in self._made)
                wanted |= is_class and attributes.is_special_method(owner, key, value)
            else:
                wanted = key in self._names or (self._reflects and key != "_abc_impl")
                wanted |= not isinstance(owner, types.ModuleType) and attributes.is_built_on_us(value)
                wanted |= searches and isinstance(value, list | tuple | dict)
            if wanted and self._is_new(owner, key):
                label, value = self.watch(f"{name}.{key}", get)
                yield (label, value) if searches else self._reach(label, key, value)
            elif key in getattr(kind, "__dataclass_fields__", ()) and self._is_new(owner, key, "compared"):
                self.watch(f"{name}.{key}", get)  # for == compares every field


def _is_installed(module: types.ModuleType) -> bool:
    return is_library(module.__name__) or is_trusted(module.__name__)


def _member(module: types.ModuleType, key: str) -> Any:
    """Libraries load some names on first use. A user's own `__getattr__` is not ours to call."""
    return getattr(module, key, None) if _is_installed(module) else vars(module).get(key)
