"""Checking a function's purity on a real run: did it change only tensors, and read nothing that changes by itself?"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from functools import partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..hooks.modes import is_tracing
from ..random import _stream
from .allowed import full_name, is_library, is_pure, is_trusted, only_prints
from .reach import ANY_NAME, CHANGING_METHODS, INDIRECT_CALL, MISSING, Reach, defaults_key
from .watcher import Watcher

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")  # their stores set up a new object
_READS_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "__getattribute__", "attrgetter", "asdict", "astuple"}
_CALLS_FROM_C = {"map", "filter", "iter", "partial", "reduce", "starmap"}
_LABELS = {"_Environ": "os.environ", "SystemRandom": "the system's random numbers, as default_rng() does"}


class MaybeImpure(BaseException):
    """Stops a strict run before the function can do anything but compute. No `except Exception` catches it."""


class PurityCheck(Watcher):
    """What the runs of a function have shown. `roots` are the function and any objects that it is given."""

    def __init__(self, *roots: Any, strict: bool = False, any_thread: bool = False) -> None:
        super().__init__()
        self.unseen: list[str] = []  # what it used that may change by itself, or that no guard can see into
        self.effects: list[str] = []  # what else it did, such as printing; see also `reach.changes()`
        self.strict = strict
        self._frame: Any = None  # the one that uses what is being judged
        self._printing: tuple[int, int] | None = None  # the frame and instruction that last printed
        self._ran: dict[tuple[int, int], Any] = {}  # the user's code, by its id and that of its globals
        self.reach = reach = Reach(self._judge)
        # Each thread has its own random stream.
        counter = _stream.counter if any_thread else reach.watch("the thread", partial(getattr, _stream, "counter"))
        reach.add([("", "", counter), *(("an argument" if i else "the function", "", x) for i, x in enumerate(roots))])

    def called(self, frame: Any, module: str) -> None:
        code = frame.f_code
        if is_trusted(module):
            if code is is_tracing.__code__ and not is_trusted(_module_of(frame.f_back)):
                self.effects.append("it asks whether it is being traced")
        elif is_library(module):
            if code.co_name in CHANGING_METHODS and module == "collections" and code.co_name[0] != "_":
                self._changing_call(frame.f_locals.get("self"), code.co_qualname)
            caller = frame.f_back
            while _module_of(caller) in ("contextlib", "functools"):  # those only pass a call on
                caller = caller.f_back
            self._library_call(caller, module, code.co_qualname)
        elif (id(code), id(frame.f_globals)) not in self._ran:
            self._ran[id(code), id(frame.f_globals)] = code
            self.ran_user_code, self._frame = True, frame
            self._enter(frame, code, frame.f_globals)
        self._frame = None
        if self.strict and (self.unseen or self.effects or self.reach.has_generators):
            raise MaybeImpure

    def called_c(self, frame: FrameType, function: Any) -> None:
        module = _module_of(frame)
        # Calls that our own code names are trusted, and a library's function is judged as a whole.
        is_covered = function.__name__ in frame.f_code.co_names if is_trusted(module) else is_library(module)
        if is_covered:
            return
        if function.__name__ in CHANGING_METHODS:
            self._changing_call(function.__self__, function.__qualname__)
        self._library_call(frame, *full_name(function))
        if self.strict and (self.unseen or self.effects):
            raise MaybeImpure

    def _changing_call(self, owner: Any, name: str) -> None:
        if id(owner) in self.reach.seen:  # or else the run made it
            self.effects.append(f"it calls {name}")

    def _library_call(self, caller: Any, module: str, name: str) -> None:
        source = _module_of(caller)
        if is_trusted(source):
            if _is_our_own_call(caller, module, name.rpartition(".")[2]):
                return
        elif is_library(source) or self._printing == (id(caller), caller.f_lasti):  # that was judged as a whole
            return
        if only_prints(module, name):  # the stream's own methods come next
            self._printing = id(caller), caller.f_lasti
        self._frame = caller
        label = _LABELS.get(name.partition(".")[0], f"{module}.{name}".removeprefix("builtins."))
        self._judge(label, module, name)
        self._frame = None

    def _judge(self, label: str, module: str, name: str) -> None:
        """Note a use of a library's function or object, unless that only computes."""
        if is_pure(module, name) and "(vectorized)" not in name:
            return
        frame = self._frame
        while frame and frame.f_code.co_name != "_call_user":  # compiled code runs a custom op in Python if it must
            frame = frame.f_back
        if frame or only_prints(module, name) or name == "default_rng":  # unseeded, it calls SystemRandom
            self.effects.append(f"it uses {label}")
        else:
            self.unseen.append(label)

    def _enter(self, frame: FrameType, code: CodeType, space: dict[str, Any]) -> None:
        """One of the user's functions is about to run for the first time. Guard whatever it names."""
        summary, reach = _summarize(code), self.reach
        inner = any(code in outer.co_consts for outer in self._ran.values())  # so its closure may be the run's own
        stores = [name for name, in_closure in summary.stores if not (in_closure and inner)]
        if code.co_name not in _CONSTRUCTORS:
            # Setting a tensor's `.data` or `.grad` is allowed. `Reach.changes` later finds those of other objects.
            self.effects += [f"it sets {name}" for name in stores if self.strict or name not in ("data", "grad")]
        found = [(x, x, reach.watch(x, partial(space.get, x, MISSING))) for x in summary.globals]
        modules = set()
        for name in summary.imports:  # the module, its top package, and what a relative import would mean
            modules |= {name, name.partition(".")[0], f"{space.get('__package__')}.{name}".strip(".")}
        found += [(x, x, reach.watch(f"the import of {x}", partial(sys.modules.get, x))) for x in modules]
        if not inner and id(code) not in reach.seen:  # it was patched into a library, so it brings its own objects
            found += [(name, "", x) for name, x in frame.f_locals.items()]
        reach.add(found, summary.names)
        if self.strict and summary.sets_items and reach.mutable & (reach.names - {""} | {ANY_NAME}):
            raise MaybeImpure  # the item might belong to an outside container or array


def _is_our_own_call(caller: FrameType, module: str, name: str) -> bool:
    """Did our code choose to call this function of a library? Otherwise the user handed it to us."""
    in_standard_library = module.partition(".")[0] in sys.stdlib_module_names
    is_implicit = in_standard_library and (name[0] in "_<" or "weakref" in module)  # such as __enter__ or a callback
    is_machinery = _module_of(caller).startswith(("minigrad.compiler", "minigrad.purity", "minigrad.signals"))
    return is_implicit or is_machinery or name in caller.f_code.co_names


def _module_of(frame: Any) -> str:
    return str(frame.f_globals.get("__name__"))


class _Summary(NamedTuple):
    """What a function's bytecode mentions."""

    names: frozenset[str]  # variables, attributes, strings, and pairs such as "np.random"
    globals: set[str]
    imports: list[str]
    stores: list[tuple[str, bool]]  # what it sets outside its frame, and whether that is in its closure
    sets_items: bool  # as in `a[i] = x` or `out=a`


@functools.lru_cache(maxsize=4096)
def _summarize(code: CodeType) -> _Summary:
    steps = [x for x in dis.get_instructions(code) if x.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    texts = [x for c in code.co_consts for x in (c if type(c) is tuple else [c]) if type(x) is str]
    names = {*code.co_names, *code.co_freevars, *texts, defaults_key(code)}
    names |= {f"{a.argval}.{b.argval}" for a, b in itertools.pairwise(steps) if type(b.argval) is str}
    if _READS_ANY_ATTRIBUTE.intersection(code.co_names):
        names.add(ANY_NAME)
    if _CALLS_FROM_C.intersection(code.co_names):
        names.add(INDIRECT_CALL)
    stores = [
        (x.argval, x.opname.endswith("DEREF"))
        for x in steps
        if x.opname.startswith(("STORE_", "DELETE_"))
        if x.opname.endswith(("_ATTR", "_GLOBAL")) or (x.opname.endswith("DEREF") and x.argval in code.co_freevars)
    ]
    return _Summary(
        names=frozenset(names),
        globals={x.argval for x in steps if x.opname.endswith("_GLOBAL") or x.opname == "LOAD_NAME"},
        imports=[x.argval for x in steps if x.opname == "IMPORT_NAME"],
        stores=stores,
        sets_items="out" in texts or any(x.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR") for x in steps),
    )
