"""What the text of one cell means: a number, a category or a gap."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

_MISSING = frozenset(
    {"", "?", "na", "n/a", "nan", "null", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_SPREADSHEET_ERROR = r"#[^\W\d_][\w/¡]*[!?]|#[¡¿].+|#(N/?[AVDB]|Н/Д|GETTING_DATA)|#{3,}|Err:\d{3}"
# What people and programs write for "no value" among numbers. In a column of words, most could be a category.
_NO_NUMBER = (
    r"(?i)[$€£]? ?-+ ?[$€£%]?|\.+|\?+|\*|_+|#[^\W\d_]\S*|\\N|n\.? ?/?[ad]\.?|na[nt]%?|none|nil|missing|unknown"
    r"|undefined|tbd|error|\(?(blank|empty|null)\)?|no data|not (available|applicable)"
)
_QUOTED = r"""(?:b|=)?('+|"+|`)(.*)\1|'([-+]?[0-9.,]+)"""
_COLOUR_CODE = r"\x1b\[[0-9;]*[A-Za-z]"
_TYPOGRAPHY = str.maketrans("‘’“”−–—", "''\"\"---")
# Sign or accountant's bracket, currency, digits with any marks, exponent, and a unit of up to two words.
_NUMBER = (
    r"(?P<open>\()?(?P<sign>[-+])?(?:(?P<currency>[$€£¥₹]) ?(?P<late_sign>-)?)?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]{0,60}[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]{1,4})?(?P<minus>-)?"
    r"(?: ?(?P<unit>(?:[kKM]|Mio\.?)? ?[$€£¥₹]|%|°?[^\W\d_]{1,12}(?:/[^\W\d_]{1,6})?|°))?(?(open)\))"
)
_DIGITS = {
    ".": r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]*)?",
    ",": r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]*)?",
}


def clean(text: str) -> str:
    """The text without stray spaces, typographic forms or anything that could steer a terminal."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", re.sub(_COLOUR_CODE, "", text)).translate(_TYPOGRAPHY)
        text = "".join(char for char in text if char.isprintable() or char.isspace())
    return " ".join(text.split()) if " " in text or not text.isprintable() else text


def is_missing(text: str) -> bool:
    """Whether a cleaned cell marks a gap."""
    return text.lower() in _MISSING


def unquoted(text: str) -> str:
    """A cleaned cell without the quotes that some tools leave on: 'red', b'red', ="007" and '007."""
    match = re.fullmatch(_QUOTED, text) if "'" in text or '"' in text or "`" in text else None
    return (match[3] or match[2]).strip() if match else text


def is_spreadsheet_error(text: str) -> bool:
    """Whether a cleaned cell is what a failed formula leaves, in any language: #SPILL!, #WERT!, Err:502."""
    return bool(re.fullmatch(_SPREADSHEET_ERROR, text))


def is_no_number(text: str) -> bool:
    """Whether a cleaned cell marks a gap when it stands among numbers."""
    return is_missing(text) or is_spreadsheet_error(text) or bool(re.fullmatch(_NO_NUMBER, text))


def read_number(text: str, decimal: str) -> tuple[float, str, str]:
    """The value of a cleaned cell under this decimal mark (NaN if it is no number), its currency, and its suffix."""
    if decimal == "." and "_" not in text:
        try:
            return float(text), "", ""
        except ValueError:
            pass
    match = re.fullmatch(_NUMBER, text)
    if not match or not re.fullmatch(_DIGITS[decimal], match["digits"]):
        return math.nan, "", ""
    digits = re.sub(f"[^0-9{decimal}]", "", match["digits"]).replace(",", ".")
    value = float(digits + (match["exponent"] or ""))
    negative = match["open"] or match["sign"] == "-" or match["late_sign"] or match["minus"]
    return -value if negative else value, match["currency"] or "", match["unit"] or ""


def is_number(text: str) -> bool:
    """Whether a cleaned cell is a number under either decimal mark."""
    return any(math.isfinite(read_number(text, decimal)[0]) for decimal in ".,")


def spell(number: float) -> str:
    """A number as a label: 3.0 is "3"."""
    return repr(float(number) + 0.0).removesuffix(".0")


def tidy_label(text: str) -> str:
    """A cleaned cell as a category. Plain numbers get one spelling, so that 1, 1.0 and 1,0 agree."""
    if re.fullmatch(r"[-+]?[0-9]{1,15}(?:\.[0-9]*|,[0-9]{1,2})?(?:[eE][-+][0-9]{1,2})?", text):
        return spell(float(text.replace(",", ".")))
    return text


def category_key(text: str) -> str:
    """What two spellings of one category share."""
    return tidy_label(unquoted(clean(text))).casefold().removesuffix(".")


def name_key(text: str) -> str:
    """What two spellings of one column name share: `sepal_length`, `Sepal Length:` and `SepalLength`."""
    return re.sub(r"[\s_.?:-]", "", unquoted(clean(text)).casefold())


def find_names(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """The position among `names` of each wanted column. An exact spelling wins over a loose one."""
    exact = {name: index for index, name in enumerate(names)}
    loose: dict[str, list[int]] = {}
    if not all(name in exact for name in wanted):
        for index, name in enumerate(names):
            loose.setdefault(name_key(name), []).append(index)

    def find(name: str) -> int | None:
        matches = [exact[name]] if name in exact else loose.get(name_key(name), [])
        if len(matches) > 1:
            raise ValueError(
                f"{quote(name)} could be any of the columns {listing(names[i] for i in matches)}. Spell it exactly."
            )
        return matches[0] if matches else None

    return [find(name) for name in wanted]


def figure(value: float, error: float = math.inf) -> str:
    """A quantity to seven digits, or to as many more as show a tenth of its `error`."""
    needed = math.ceil(math.log10(abs(value) / error)) + 2 if value and 0 < error < abs(value) < math.inf else 0
    if 1e7 <= abs(value) < 1e16:
        needed = max(needed, len(f"{abs(value):.0f}"))
    return f"{value:.{min(max(needed, 7), 17)}g}"


def quote(text: str) -> str:
    """Users' text for a message: quoted, printable and short."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first few items, and a count of the rest."""
    texts = [clean(str(item))[:60] for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def repeated(items: Iterable[str]) -> list[str]:
    """The items that occur more than once."""
    return [item for item, count in Counter(items).items() if count > 1]


def count_of(count: int, noun: str) -> str:
    """A count with its noun: 1 row, or 1,200 rows."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
