"""What a column's cells show only together: which spellings are one value, and what a suffix such as k stands for."""

import re
from collections.abc import Sequence

import numpy as np

from .cells import category_key, is_number

_MAGNITUDES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "mn": 1e6, "mio": 1e6, "million": 1e6, "b": 1e9, "bn": 1e9}
_MAGNITUDES |= {"billion": 1e9, "t": 1e12, "trillion": 1e12, "lakh": 1e5, "cr": 1e7, "crore": 1e7}
_SHORT_ANSWERS = frozenset({"y", "n", "no", "m", "f", "t", "ok"})  # people type these in either case
_FEW = 20


def in_one_unit(values: np.ndarray, marks: Sequence[tuple[str, str]]) -> tuple[np.ndarray, list[str]]:
    """The values with suffixes such as k and M multiplied out, and their units. `marks`: each currency and suffix."""
    suffixes = {suffix.rstrip(" .$€£¥₹").lower() for _, suffix in marks} & _MAGNITUDES.keys()
    bare = np.abs(values[[mark == ("", "") for mark in marks]])
    # On their own, 5 m and 5 t are metres and tonnes.
    counts_things = bool(suffixes - {"m", "t", "b"}) or {"m", "b"} <= suffixes or (bare >= 1e5).any()
    readings = {}
    for currency, suffix in set(marks):
        word = suffix.rstrip(" .$€£¥₹")
        money = currency or suffix[len(word) :].strip(" .")
        if word.lower() in _MAGNITUDES and (money or counts_things or word == "M"):
            readings[currency, suffix] = _MAGNITUDES[word.lower()], money
        else:
            readings[currency, suffix] = 1.0, money + word
    units = {unit.lower() for _, unit in readings.values()} - {""}
    if "%" in units and (bare > 0).any() and not (bare > 1).any() and (values > 1).any():
        units.add("plain fractions")
    # Only a prefix's case tells a milliwatt from a megawatt.
    prefixed = {unit for _, unit in readings.values() if re.fullmatch("[mM][A-Z][a-z]?", unit)}
    if len({unit[0] for unit in prefixed}) > 1 and len({unit[1:] for unit in prefixed}) == 1:
        units = prefixed
    return values * [readings[mark][0] for mark in marks], sorted(units)


def tell_apart(spellings: Sequence[str], codes: np.ndarray) -> bool:
    """Whether the column uses spellings that are usually one value as different ones: AA and Aa, 250.1 and 250.10.

    Slips of the hand are rare, and files that were joined change their habit once. Different values are each common,
    and come in turns.
    """
    counts = np.bincount(codes, minlength=len(spellings))
    groups: dict[str, list[int]] = {}
    for index in np.argsort(-counts, kind="stable").tolist():
        if counts[index] and spellings[index]:
            groups.setdefault(category_key(spellings[index]), []).append(index)
    rivals = {key: group for key, group in groups.items() if len(group) > 1}
    if len(groups) == 1:
        return any(not re.fullmatch(r"-?[0-9]+", key) for key in rivals)
    # Where most short fractions also occur with a zero added, they are measurements, typed either way.
    padded = [key for key in groups if re.fullmatch(r"-?[0-9]+\.[0-9]", key)]
    numbers_are_codes = len(spellings) <= _FEW or 4 * len(rivals.keys() & padded) <= len(padded)
    for key, (first, second, *others) in list(rivals.items())[:100]:
        texts = [spellings[index] for index in (first, second, *others)]
        if is_number(key):
            could_differ = numbers_are_codes and (key in padded or any(re.match("0[0-9]", text) for text in texts))
        else:
            usual = (key, key.upper(), key.title(), key.capitalize())
            is_short = sum(map(str.isalpha, key)) <= 2 and key not in _SHORT_ANSWERS
            could_differ = is_short or sum(text.removesuffix(".") not in usual for text in texts) > 1
        if could_differ and counts[second] >= max(2, 0.15 * counts[[first, second, *others]].sum()):
            turns = np.count_nonzero(np.diff(codes[(codes == first) | (codes == second)]))
            if turns > 2 or (others and counts[others[0]] > 1):
                return True
    return False
