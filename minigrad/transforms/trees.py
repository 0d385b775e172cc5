"""Trees: tuples, lists and dicts, nested to any depth, whose other items are leaves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any, numbers_are_arrays: bool = False) -> Any:
    """Apply `function` to everything in nested tuples, lists and dicts, keeping their structure."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value, numbers_are_arrays) for key, value in tree.items()}
    if isinstance(tree, tuple | list) and not (numbers_are_arrays and _is_list_of_numbers(tree)):
        items = [map_leaves(function, item, numbers_are_arrays) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return function(tree)


def _is_list_of_numbers(tree: Any) -> bool:
    return isinstance(tree, list) and all(isinstance(x, int | float) or _is_list_of_numbers(x) for x in tree)


def leaves_of(tree: Any) -> list[Any]:
    """The leaves, in order. None is not one."""
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return [leaf for leaf in leaves if leaf is not None]


def with_leaves(tree: Any, leaves: Any) -> Any:
    """A tree of the same structure that holds `leaves`."""
    remaining = iter(leaves)
    return map_leaves(lambda leaf: None if leaf is None else next(remaining), tree)
