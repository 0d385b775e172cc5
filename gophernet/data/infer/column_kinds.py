"""Deciding what a table's columns are: which is the target, and which are numbers, categories, pixels or no use."""

import math
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

from gophernet.data.read.cells import IDENTIFIER, find_names, is_na_marker, is_number, name_key, read_duration
from gophernet.data.read.columns import Column, TextColumn
from gophernet.data.read.headers import header_advice
from gophernet.data.read.interruption import CHECK_CANCELLED
from gophernet.data.read.limits import MAX_CLASSES
from gophernet.data.read.table import Table
from gophernet.wording import listing, option, quote, spell

from .dates import are_dates

NUMBER, CATEGORY, DATE, WORDS, VALUES = KINDS = "number", "category", "date", "words", "values"
"""What an input column can hold. WORDS is free text, and VALUES is a high-cardinality category."""
MOST_ONE_HOT = 50

_TARGET_NAMES = frozenset({"target", "label", "labels"})
_TARGET_NAMES_AT_AN_END = frozenset({"class", "y", "outcome", "species", "diagnosis", "digit", "result"})
_CLASS_NAMES = frozenset({"label", "labels", "class", "digit"})
# 20241231 and a spreadsheet's 45657 are dates only under such a name.
_DATE_NAME = r"(?i:^day$|(?<![a-z])(?<!to[ _-])(date|datum|fecha)(?![a-z]))|[a-z](?<!To)Date(?![a-z])"
_REPEATABLE = frozenset({"ignore", "categorical", "numeric", "text"})
_FEW = 20  # distinct whole numbers that still look like classes


def column_called(table: Table, name: str, purpose: str) -> int:
    """The column that a user means by a name, a position counted from 1, "first" or "last"."""
    count = len(table.columns)
    [index] = find_names([name], table.names)
    if index is None and re.fullmatch(r"-?[0-9]{1,9}", name) and 0 < abs(int(name)) <= count:
        index = int(name) - 1 if int(name) > 0 else count + int(name)
    if index is None:
        index = {"first": 0, "last": count - 1}.get(name.lower())
    if index is None:
        raise ValueError(
            f"{table.source} has no column {quote(name)} for {option(purpose)}. Give one of {listing(table.names)}, "
            f"or a position from 1 to {count}."
            + (" For several, repeat it." if "," in name and purpose in _REPEATABLE else "")
            + (f" {header_advice()}" if purpose == "target" and table.line_numbers else "")
        )
    return index


def spare_name(name: str, taken: Sequence[str]) -> str:
    """A name like `name` that no column has."""
    while name_key(name) in map(name_key, taken):
        name += "'"
    return name


def find_target(table: Table, indices: Sequence[int]) -> int:
    """The target among these columns, where it is evident."""
    if table.target is not None:
        return table.target
    first, last = (indices[0], indices[-1]) if indices else (0, 0)
    keys = [name_key(name) for name in table.names]
    named = [index for index in indices if keys[index] in _TARGET_NAMES]
    named = named or [index for index in {first, last} if keys[index] in _TARGET_NAMES_AT_AN_END]
    if len(named) == 1:
        return named[0]
    if not named:
        beside = label_beside_pixels(table, indices)
        if beside is not None and image_shape_of(table, [index for index in indices if index != beside]):
            return beside
        classes = list(islice((index for index in indices if _looks_like_classes(table.columns[index])), 2))
        if classes == [last] or (classes == [first] and not table.header):
            return classes[0]
    choices = listing(table.names, 40) if table.header else f"a position from 1 to {len(keys)}"
    raise ValueError(
        f"It is not evident which column of {table.source} to predict. Name it with {option('target')}: {choices}."
    )


def label_beside_pixels(table: Table, indices: Sequence[int]) -> int | None:
    """Where these columns are a square image with a label at one end, that end.

    A corner pixel is nearly always 0, and a label is not.
    """
    if not is_square(len(indices) - 1):
        return None
    first, last = (np.mean(table.columns[index].numbers != 0) for index in (indices[0], indices[-1]))
    if min(first, last) > 0.25 or max(first, last) < 0.3:
        return None
    return indices[0] if first > last else indices[-1]


def is_square(count: int) -> bool:
    """Whether so many values could be a square image."""
    return count >= 64 and math.isqrt(count) ** 2 == count


def _looks_like_classes(column: Column) -> bool:
    if isinstance(column, TextColumn) and len(column.spellings) > 3 * MAX_CLASSES:
        return False
    numbers = column.numbers
    if 2 * column.non_numeric.sum() > len(numbers):
        return 2 <= len(column.categories[0]) <= len(numbers) / 2
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if (distinct != np.round(distinct)).any():
        return 2 <= len(distinct) <= max(2, min(5, len(numbers) / 10))
    rows_each = 2 if (np.diff(distinct) == 1).all() else 3
    return 2 <= len(distinct) <= max(2, min(_FEW, len(numbers) / rows_each))


def is_classification(table: Table, target: int, images: bool) -> bool:
    """Whether the target holds classes rather than quantities."""
    column = table.columns[target]
    if target in table.numeric:
        return False
    if len(column.units) == 1 and kind_of_values(column) == NUMBER and not table.labels:
        return False  # a few prices are still prices
    if table.labels or target in table.categorical or kind_of_values(column) == CATEGORY or _looks_like_classes(column):
        return True
    numbers = column.numbers[~np.isnan(column.numbers)]
    distinct = np.unique(numbers)
    # Images of many classes number them from 0 or 1. A quantity, such as a face's age, starts higher.
    numbered = images and len(distinct) > 0 and distinct[0] in (0, 1) and len(distinct) >= 0.8 * distinct[-1]
    said_so = numbered or name_key(table.names[target]) in _CLASS_NAMES
    return bool(said_so and (numbers == np.round(numbers)).all() and len(distinct) <= len(numbers) / 2)


def kind_of_values(column: Column) -> str:
    """NUMBER or CATEGORY. A numeric column with a few stray words is still a NUMBER: they become gaps."""
    words, numbers = int(column.non_numeric.sum()), int((~np.isnan(column.numbers)).sum())
    if column.compares_exactly:
        return CATEGORY
    if not words and len(column.units) < 2:
        return NUMBER
    names, codes = column.categories
    strays = len(np.unique(codes[column.non_numeric]))
    if not words:  # 1st, 2nd and 3rd, or else a mixture of units
        return CATEGORY if len(names) <= _FEW or len(column.units) > 3 else NUMBER
    has_fractions = (column.numbers > np.floor(column.numbers)).any()
    if len(names) <= _FEW and words >= 3 * strays and not has_fractions:  # 2, 3, 4 and "more"
        return CATEGORY
    return NUMBER if 4 * words <= numbers or (strays <= 3 and len(names) - strays > _FEW) else CATEGORY


def infer_kind(table: Table, index: int) -> str:
    """One of `KINDS`, or the reason to leave the column out."""
    CHECK_CANCELLED.get()()
    column, name = table.columns[index], table.names[index]
    if table.header and not table.header[index] and 0 < 5 * np.sum(column.categories[1] >= 0) < len(table):
        return "notes beside the table"
    if isinstance(column, TextColumn) and (kind := _dates_or_words(column)):
        return kind
    if kind_of_values(column) == NUMBER:
        present = column.numbers[~np.isnan(column.numbers)]
        values = np.unique(present, return_counts=True)[0]
        if len(values) < 2:
            return "empty" if not len(present) else "constant" if len(present) == len(table) else CATEGORY
        sample = values[:: 1 + len(values) // 99]
        if re.search(_DATE_NAME, name) and are_dates([spell(float(value)) for value in sample]):
            return DATE
        if (present != np.round(present)).any() or not re.fullmatch(IDENTIFIER, name):
            return NUMBER
    counts = np.bincount(column.categories[1] + 1)
    gaps, filled, distinct = counts[0], len(table) - counts[0], len(counts) - 1
    if distinct + bool(gaps) < 2 or not filled:  # "yes" or nothing is two values
        return "constant" if filled else "empty"
    if distinct == filled > 5 or (distinct > _FEW and 2 * np.sum(counts[1:] == 1) > filled):
        return "identifier"
    return CATEGORY if distinct <= MOST_ONE_HOT else VALUES


def _dates_or_words(column: TextColumn) -> str | None:
    """Judged on a sample, so that a million different cells are not each tried as a number."""
    sample = [text for text in column.spellings[:: 1 + len(column.spellings) // 200] if not is_na_marker(text)]
    if 2 * sum(map(is_number, sample)) >= len(sample):
        return None
    if are_dates(column.spellings):
        return DATE
    if 2 * sum(read_duration(text) is not None for text in sample) >= len(sample):
        return None
    # Three Chinese or Japanese characters say about as much as a word.
    words = np.mean([1 + text.count(" ") + len(re.findall("[\u3040-\u9fff]", text)) / 3 for text in sample])
    is_varied = len(column.spellings) > MOST_ONE_HOT or 2 * len(column.spellings) > len(column) > _FEW
    if is_varied and words >= (3 if 5 * len(column.spellings) > len(column) else 5):
        return WORDS
    return "identifier" if len(column.spellings) > max(0.9 * len(column), 1000) else None


def image_shape_of(table: Table, indices: Sequence[int]) -> tuple[int, ...]:
    """The shape of the image that these columns hold, or () if they do not look like pixels."""
    if table.image_shape and math.prod(table.image_shape) == len(indices):
        return table.image_shape
    stems = {re.sub(r"[\d\W_]", "", table.names[index]) for index in indices}
    is_text = (2 * table.columns[index].non_numeric.sum() > len(table) for index in indices)
    if not is_square(len(indices)) or len(stems) > 1 or any(is_text):
        return ()
    values = table.block(indices)
    sample = values[:: 1 + len(values) // 1000].astype(np.float64)
    if not 0 <= values.min() <= values.max() <= 255:  # a gap fails this too
        return ()
    # In an image, a pixel resembles the one below it more than one half a row away. In a series, it does not.
    side = math.isqrt(len(indices))
    images = sample.reshape(-1, side, side)
    near = np.abs(images - np.roll(images, 1, axis=1)).mean()
    far = np.abs(images - np.roll(images, side // 2, axis=2)).mean()
    return (1, side, side) if near < 0.8 * far or side == 28 else ()
