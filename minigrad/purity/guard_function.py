"""Writing guards out as one straight-line function, which checks them in about half the time of a loop."""

from __future__ import annotations

import functools
import sys
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate, chain
from operator import call, is_
from types import CodeType, FunctionType
from typing import Any

_UNROLLED = 600  # lines for containers, and as many for getters. The rest loop: a line takes 10 KB to compile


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
    count = bisect([*accumulate(length + 1 for length in lengths)], _UNROLLED)
    end, calls = sum(lengths[:count]), min(len(getters), _UNROLLED)
    rest = containers[count:], lengths[count:], items[end:], getters[calls:], values[calls:], arrays
    code, names = _compile(tuple(lengths[:count]), calls, any(rest))
    space = dict(zip(names, containers[:count] + items[:end] + getters[:calls] + values[:calls], strict=True))
    space.update(__name__=__name__, rest_holds=functools.partial(_check_in_loops, *rest))
    return FunctionType(code.replace(), space)  # a copy, since Python specializes code for one set of globals


def _check_in_loops(*guards: list[Any]) -> bool:
    containers, lengths, items, getters, values, arrays = guards
    return (
        list(map(len, containers)) == lengths
        and all(map(is_, chain.from_iterable(containers), items))
        and all(map(is_, map(call, getters), values))
        and all(get() == content for _, get, content in arrays)
    )


@functools.lru_cache(maxsize=64)
def _compile(lengths: tuple[int, ...], getters: int, has_rest: bool) -> tuple[CodeType, list[str]]:
    """The function's code, and the names of its globals."""
    lines, start = ["def holds():"], 0
    for i, length in enumerate(lengths):
        if length:
            lines.append(f"try: [{', '.join(f'x{j}' for j in range(length))}] = container{i}")
            lines.append("except ValueError: return False")  # its length has changed
            lines += [f"if x{j} is not item{start + j}: return False" for j in range(length)]
        else:
            lines.append(f"if len(container{i}): return False")
        start += length
    lines += [f"if getter{i}() is not value{i}: return False" for i in range(getters)]
    lines.append("return rest_holds()" if has_rest else "return True")
    space: dict[str, Any] = {}
    exec("\n    ".join(lines), space)
    counts = {"container": len(lengths), "item": start, "getter": getters, "value": getters}
    return space["holds"].__code__, [sys.intern(f"{kind}{i}") for kind, count in counts.items() for i in range(count)]
