"""What the text of one cell means: a number, a category or a gap."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from gophernet.wording import listing, quote, spell

MISSING = "(missing)"
"""The category of the gaps, in a column that had some in training."""
_GAPS = frozenset(
    {"", "?", "na", "n/a", "nan", "null", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_SPREADSHEET_ERROR = r"#[^\W\d_][\w/¡]*[!?]|#[¡¿].+|#(N/?[AVDB]|Н/Д|GETTING_DATA)|#{3,}|Err:\d{3}"
# What people and programs write for "no value" among numbers. In a column of words, most could be a category.
_NA_MARKER = (
    r"(?i)[$€£]? ?-+ ?[$€£%]?|\.+|\?+|\*|_+|#[^\W\d_]\S*|\\N|n\.? ?/?[ad]\.?|na[nt]%?|none|nil|missing|unknown"
    r"|undefined|tbd|error|\(?(blank|empty|null)\)?|no data|not (available|applicable)"
)
_QUOTED = r"""(?:b|=)?('+|"+|`)(.*)\1|'([-+]?[0-9.,]+)"""
IDENTIFIER = (
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|idx|row ?(names?|number)?|no\.?|nr\.?|#|unnamed: ?\d+"
    r"|zip|(zip|post|postal)[ _-]?code)|.*[a-z]I[dD]"
)
_COLOUR_CODE = r"\x1b\[[0-9;]*[A-Za-z]"
_TYPOGRAPHY = str.maketrans("‘’“”−–—", "''\"\"---")
# Sign or accountant's bracket, currency, digits with any marks, exponent, and a unit of up to two words.
_NUMBER = (
    r"(?P<open>\()?(?P<sign>[-+])?"
    r"(?:(?P<currency>[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY) ?(?P<late_sign>-)?)?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]{0,60}[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]{1,4})?(?P<minus>-)?"
    r"(?: ?(?P<unit>(?:[kKM]|Mio\.?)? ?[$€£¥₹]|%|°?[^\W\d_]{1,12}(?:/[^\W\d_]{1,6})?|°))?(?(open)\))"
)
# As workbooks, pandas, Python and Postgres write them. A sign before days applies to the days alone.
_DURATION = r"(?:(-?[0-9]{1,9}) days?,? )?([-+]?)([0-9]{1,9}):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]+)?)"
_DIGITS = {
    ".": r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(?:\.[0-9]*)?",
    ",": r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]*)?",
}


def clean(text: str) -> str:
    """The text without stray spaces, typographic forms or control codes."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", re.sub(_COLOUR_CODE, "", text)).translate(_TYPOGRAPHY)
        text = "".join(char for char in text if char.isprintable() or char.isspace())
    return " ".join(text.split()) if " " in text or not text.isprintable() else text


def is_missing(text: str) -> bool:
    """Whether a cleaned cell marks a gap."""
    return text.lower() in _GAPS


def unquoted(text: str) -> str:
    """A cleaned cell without the quotes that some tools leave on: 'red', b'red', ="007" and '007."""
    match = re.fullmatch(_QUOTED, text) if "'" in text or '"' in text or "`" in text else None
    return (match[3] or match[2]).strip() if match else text


def is_spreadsheet_error(text: str) -> bool:
    """Whether a cleaned cell is what a failed formula leaves, in any language: #SPILL!, #WERT!, Err:502."""
    return bool(re.fullmatch(_SPREADSHEET_ERROR, text))


def is_na_marker(text: str) -> bool:
    """Whether a cleaned cell marks a gap when it stands among numbers."""
    return is_missing(text) or is_spreadsheet_error(text) or bool(re.fullmatch(_NA_MARKER, text))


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


def read_duration(text: str) -> float | None:
    """The seconds in a cleaned cell such as 26:00:00, if it is one."""
    if ":" not in text or not (match := re.fullmatch(_DURATION, text)):
        return None
    seconds = 3600 * int(match[3]) + 60 * int(match[4]) + float(match[5].replace(",", "."))
    return 86_400 * int(match[1] or 0) + (-seconds if match[2] == "-" else seconds)


def is_number(text: str) -> bool:
    """Whether a cleaned cell is a number under either decimal mark."""
    return any(math.isfinite(read_number(text, decimal)[0]) for decimal in ".,")


def is_padded(text: str) -> bool:
    """Whether a cell is a code with leading zeros, such as the postcode 02139."""
    return bool(re.fullmatch("0[0-9]+", text))


def tidy_label(text: str) -> str:
    """A cleaned cell as a category. Plain numbers get one spelling, so that 1, 1.0 and 1,0 agree."""
    if re.fullmatch(r"[-+]?[0-9]{1,15}(?:\.[0-9]*|,[0-9]{1,2})?(?:[eE][-+][0-9]{1,2})?", text):
        return spell(float(text.replace(",", ".")))
    return text


def sorting_key(label: str) -> str:
    """A category without its case and its full stop."""
    return tidy_label(label).casefold().removesuffix(".")


def category_key(text: str) -> str:
    """A category, normalised so that its spellings compare equal."""
    return sorting_key(unquoted(clean(text)))


def name_key(text: str) -> str:
    """A column name, normalised so that these compare equal: `sepal_length`, `Sepal Length:` and `SepalLength`."""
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


def repeated(items: Iterable[str]) -> list[str]:
    """The items that occur more than once."""
    return [item for item, count in Counter(items).items() if count > 1]


def positions_of(texts: Sequence[str], categories: Sequence[str]) -> list[int]:
    """Each text's position among `categories`, or -1. A loose spelling counts where it fits only one."""
    exact = {category: position for position, category in enumerate(categories)}
    loose: dict[str, int] = {}
    for position, key in enumerate(map(category_key, categories)):
        loose[key] = -1 if key in loose else position
    return [exact[text] if text in exact else loose.get(category_key(text), -1) for text in texts]
