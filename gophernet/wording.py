"""Putting values, and the names of options, into messages."""

import math
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any


def _as_argument(name: str, value: Any) -> str:
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


OPTION_SPELLING: ContextVar[Callable[[str, Any], str]] = ContextVar("option_spelling", default=_as_argument)
"""How the user's interface writes an option and its value. The command line sets its own."""


def option(name: str, value: Any = None) -> str:
    """An option as this user would type it: `batch_size=8` in Python."""
    return OPTION_SPELLING.get()(name, value)


def spell(value: Any) -> str:
    """A value as people type it: 3.0 is "3", True is "yes", and a pair is "-1,1"."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value + 0.0).removesuffix(".0") if isinstance(value, float) else str(value)


def figure(value: float, error: float = math.inf) -> str:
    """A quantity to seven digits, or to as many more as show a tenth of its `error`."""
    needed = math.ceil(math.log10(abs(value) / error)) + 2 if value and 0 < error < abs(value) < math.inf else 0
    if 1e7 <= abs(value) < 1e16:
        needed = max(needed, len(f"{abs(value):.0f}"))
    return f"{value:.{min(max(needed, 7), 17)}g}"


def amount(value: float, unit: str = "") -> str:
    """An error or a score for people to read: five digits or the whole part, with its unit. `$212,779`, `3.1416 kg`."""
    return with_unit(f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value + 0.0:,.5g}", unit)


def with_unit(number: str, unit: str) -> str:
    """A number with its unit where people write it: `-$5`, `5%`, `5 kg`."""
    sign, digits = ("-", number[1:]) if number.startswith("-") else ("", number)
    return sign + (unit + digits if unit in "$€£¥₹" else digits + unit if unit == "%" else f"{digits} {unit}")


def as_text(cell: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+]?[0-9.]+(e[-+]?\d+)?", cell)
    return f"'{cell}" if is_formula else cell


def quote(text: str) -> str:
    """Users' text for a message: quoted, printable and short."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first few items, and a count of the rest."""
    texts = [str(item)[:60] for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def count_of(count: int, noun: str) -> str:
    """A count with its noun: 1 row, or 1,200 rows."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def counted(items: Iterable[Any], total: int, what: str) -> Iterator[Any]:
    """The items. If they are slow to go through, standard error is told every five seconds how many are done."""
    shown = time.monotonic()
    for done, item in enumerate(items):
        if done and time.monotonic() - shown >= 5:
            print(f"{what}: {done:,} of {total:,}", file=sys.stderr, flush=True)
            shown = time.monotonic()
        yield item
