"""Writing guards out as one straight-line function, which checks them in about half the time of a loop."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from operator import is_
from types import CodeType, FunctionType
from typing import Any

_UNROLLED = 24  # items in a container. A loop in C checks more nearly as fast, and keeps the source short


def guard_function(
    containers: list[Any],
    lengths: list[int],
    items: list[Any],
    getters: list[Any],
    values: list[Any],
    arrays: list[Any],
) -> Callable[[], bool]:
    """A test that the containers hold these very items in turn, the getters give these very values, and the arrays
    have their contents. The objects are the function's globals, so nothing of the user's enters its source.
    """
    code, names = _compile(tuple(lengths), len(getters), bool(arrays))
    space = dict(zip(names, [*containers, *items, *getters, *values], strict=True))
    space.update(__name__=__name__, is_=is_, items=items, arrays=arrays)
    return FunctionType(code.replace(), space)  # a copy, since Python specializes code for one set of globals


@functools.lru_cache(maxsize=64)
def _compile(lengths: tuple[int, ...], getters: int, has_arrays: bool) -> tuple[CodeType, list[str]]:
    """The function's code, and the names of its globals."""
    lines, start = ["def holds():"], 0
    for i, length in enumerate(lengths):
        if 0 < length <= _UNROLLED:
            lines.append(f"try: [{', '.join(f'x{j}' for j in range(length))}] = container{i}")
            lines.append("except ValueError: return False")  # its length has changed
            lines += [f"if x{j} is not item{start + j}: return False" for j in range(length)]
        else:
            differs = f" or not all(map(is_, container{i}, items[{start}:{start + length}]))" if length else ""
            lines.append(f"if len(container{i}) != {length}{differs}: return False")
        start += length
    lines += [f"if getter{i}() is not value{i}: return False" for i in range(getters)]
    lines.append("return all(get() == content for _, get, content in arrays)" if has_arrays else "return True")
    space: dict[str, Any] = {}
    exec("\n    ".join(lines), space)
    counts = {"container": len(lengths), "item": start, "getter": getters, "value": getters}
    return space["holds"].__code__, [sys.intern(f"{kind}{i}") for kind, count in counts.items() for i in range(count)]
