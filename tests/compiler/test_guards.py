"""The check that `jit` makes at each call sees every change, in short containers and in long ones."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from minigrad.purity import Reach


def guards(*things):
    reach = Reach(lambda *_: None)
    reach.add([("", "", thing) for thing in things])
    assert reach.holds()
    return reach


@pytest.mark.parametrize("length", [0, 1, 2, 100, 299, 300, 700])
def test_each_item_and_each_length_counts(length):
    lists = [[float(i) for i in range(length)] for _ in range(3)]
    reach = guards(*lists)
    for items in lists:
        for i, item in enumerate(items):
            items[i] = int(item)  # which compares equal
            assert not reach.holds()
            items[i] = item
        items.append(None)
        assert not reach.holds()
        items.pop()
        if items:
            last = items.pop()
            assert not reach.holds()
            items.append(last)
        assert reach.holds()


def test_many_small_objects_are_all_guarded_in_little_memory():
    class Row:
        pass

    class Other:
        pass

    rows = [Row() for _ in range(3000)]
    for row in rows:
        row.label = 0
    reach = Reach(lambda *_: None)
    reach.add([("", "", rows)] + [("", "", row) for row in rows])
    tracemalloc.start()
    try:
        assert reach.holds()
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    for row in rows[::37]:
        for name, new, old in ("label", 1, 0), ("__class__", Other, Row):
            setattr(row, name, new)
            assert not reach.holds()
            setattr(row, name, old)
    assert reach.holds()


def test_an_equal_number_is_adopted_only_where_it_was_put():
    rate = 0.5
    first, second = [rate], [rate]
    reach = guards(first, second)
    first[0] = float("0.5")
    assert not reach.holds()
    assert not reach.changes()
    assert reach.holds()
    second[0] = 0.25
    assert not reach.holds()


def test_guards_that_are_added_after_a_check_count():
    settings, items, array = {"rate": 1}, [], np.zeros(3)
    for add, change in [
        (lambda reach: reach.watch("rate", lambda: settings["rate"]), lambda: settings.update(rate=2)),
        (lambda reach: reach.watch_items("items", items), lambda: items.append(0)),
        (lambda reach: reach.add([("array", "", array)]), lambda: array.fill(1)),
    ]:
        add(reach := guards())
        assert reach.holds()
        change()
        assert not reach.holds()


def test_guards_let_go_without_the_garbage_collector():
    array = np.zeros(3)
    reference, reach = weakref.ref(array), guards([array])
    gc.disable()
    try:
        del array, reach
        assert reference() is None
    finally:
        gc.enable()
