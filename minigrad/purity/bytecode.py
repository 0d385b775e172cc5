"""What a function's bytecode can read and write, found without running it."""

from __future__ import annotations

import dis
import functools
import itertools
import re
import types
from collections import OrderedDict, deque
from typing import NamedTuple

# Instructions that change nothing outside their own frame. Any other, such as a future Python's, may.
_READS = re.compile(
    r"LOAD_|BUILD_|JUMP_|POP_|CALL|PRECALL|UNARY_|UNPACK_|FORMAT_|RETURN_|GET_|COPY|MAKE_|END_|MATCH_|CHECK_|IMPORT_"
    r"|(STORE|DELETE)_(FAST|DEREF)|BINARY_|(COMPARE|IS|CONTAINS)_OP|LIST_|SET_|DICT_|MAP_ADD|FOR_ITER|YIELD_|SEND|SWAP"
    r"|RESUME|NOP|NOT_TAKEN|PUSH_|KW_NAMES|TO_BOOL|CONVERT_VALUE|EXTENDED_ARG|RAISE_|RERAISE|BEFORE_WITH|WITH_|CLEANUP_"
)
# The methods that a container has and its frozen kin lack.
_CHANGING_METHODS = {name for kind in (list, OrderedDict, set, deque, bytearray) for name in dir(kind)} - {
    name for kind in (tuple, frozenset, bytes, types.MappingProxyType) for name in dir(kind)
} - {"__dict__", "__module__"} | {"__setattr__", "__delattr__"}
_LITERAL_LOOKUP = re.compile(r"((LOAD_(FAST\w*|DEREF|GLOBAL|ATTR)) )+LOAD_CONST (LOAD_(CONST|SMALL_INT) )?(PRE)?CALL")


class Path(NamedTuple):
    """A variable from outside the function and the attributes that follow it, as in `np.random.normal`."""

    is_global: bool  # or else it is in the closure
    names: tuple[str, ...]
    called_bare: bool  # with no arguments


class Mentions(NamedTuple):
    paths: tuple[Path, ...]
    names: frozenset[str]  # attributes that it reads or sets, and strings, which may name more
    attributes: frozenset[str]
    whole: frozenset[str]  # the names whose values it uses otherwise than as in `settings["rate"]`
    imports: tuple[str, ...]
    stores: tuple[str, ...]  # attributes and outer variables that it sets
    may_write: bool  # as `a += b` and `a[i] = b` do if `a` is a list from outside
    reflects: bool  # can it read an attribute that it does not name?


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType, outer: tuple[str, ...] | None = None) -> Mentions:
    """Covers the functions and comprehensions inside `code` too, for which `outer` is the outermost one's closure."""
    closure = code.co_freevars if outer is None else tuple(name for name in code.co_freevars if name in outer)
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    inner = [mentions(x, closure) for x in code.co_consts if isinstance(x, types.CodeType)]
    paths, attributes, whole, imports, stores = [], set(), set(), [], []
    may_write = reflects = False
    for at, step in enumerate(steps):
        action, _, place = step.opname.partition("_")
        outside = place == "GLOBAL" or (place.endswith("DEREF") and step.argval in closure)
        if action == "LOAD" and (outside or place == "NAME"):
            dotted = [x.argval for x in itertools.takewhile(_is_attribute, itertools.islice(steps, at + 1, None))]
            after = steps[at + 1 + len(dotted) :][:12]
            paths.append(Path(not place.endswith("DEREF"), (step.argval, *dotted), "CALL" in after[0].opname))
            if step.argval in ("getattr", "hasattr", "vars"):
                reflects |= not _LITERAL_LOOKUP.match(" ".join(x.opname for x in after))
        elif action in ("STORE", "DELETE") and (outside or place == "ATTR"):
            stores.append(step.argval)
            paths += [Path(place == "GLOBAL", (step.argval,), False)] * outside
        elif step.opname == "IMPORT_NAME":
            imports.append(step.argval)
        if place in ("ATTR", "METHOD", "SUPER_ATTR", "FROM"):
            attributes.add(step.argval)
        if action == "LOAD" and isinstance(step.argval, str):
            after = steps[at + (2 if place == "CONST" and _looks_up(steps[at : at + 2]) else 1) :][:2]
            whole |= set() if _looks_up(after) else {step.argval}
        may_write |= not _READS.match(step.opname) or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))
        reflects |= step.opname == "MATCH_CLASS"
    attributes = attributes.union(*(x.attributes for x in inner))
    stores += [name for x in inner for name in x.stores]
    return Mentions(
        tuple(dict.fromkeys(itertools.chain(paths, *(x.paths for x in inner)))),
        frozenset(attributes).union([x for x in code.co_consts if isinstance(x, str)], *(x.names for x in inner)),
        frozenset(attributes),
        frozenset(whole).union(*(x.whole for x in inner)),
        tuple(itertools.chain(imports, *(x.imports for x in inner))),
        tuple(stores),
        may_write or bool(stores or attributes & _CHANGING_METHODS) or any(x.may_write for x in inner),
        reflects or "__dict__" in attributes or any(x.reflects for x in inner),
    )


def _looks_up(steps: list[dis.Instruction]) -> bool:
    """Are these the instructions of `["key"]`?"""
    if len(steps) < 2:
        return False
    first, second = steps
    subscript = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
    return first.opname == "LOAD_CONST" and isinstance(first.argval, str) and subscript


def _is_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD")
