"""NumPy's global generator belongs to every thread, so a draw during a trace need not be the traced function's."""

import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import compiled

X = np.ones(3)


@pytest.fixture
def drawing_meanwhile(monkeypatch):
    """Has another thread draw a number during each of the first traces. Gives the list of its numbers."""
    ended, record = threading.Event(), compiled.record
    threading.Thread(target=ended.wait).start()

    def arrange(traces):
        numbers = []

        def disturbed(*args, **kwargs):
            if len(numbers) < traces:
                other = threading.Thread(target=lambda: numbers.append(np.random.normal()))
                other.start()
                other.join()
            return record(*args, **kwargs)

        np.random.seed(0)
        monkeypatch.setattr(compiled, "record", disturbed)
        return numbers

    yield arrange
    ended.set()


def test_another_threads_draws_are_neither_blamed_nor_undone(drawing_meanwhile):
    numbers = drawing_meanwhile(3)
    assert mg.jit(lambda x: np.floor(x + mg.random.uniform(size=3)))(X).tolist() == [1, 1, 1]
    assert [*numbers, np.random.normal()] == np.random.RandomState(0).normal(size=4).tolist()


def test_a_generator_that_moves_in_every_trace_is_refused_and_left_alone(drawing_meanwhile):
    numbers = drawing_meanwhile(100)
    with pytest.raises(mg.TraceError, match=r"np\.random"):
        mg.jit(lambda x: x * 2)(X)
    assert numbers == np.random.RandomState(0).normal(size=len(numbers)).tolist()


def test_a_draw_that_the_function_spells_out_is_undone_whatever_threads_exist(drawing_meanwhile):
    drawing_meanwhile(0)
    with pytest.raises(mg.TraceError, match=r"np\.random"):
        mg.jit(lambda x: x * np.random.normal())(X)
    assert np.random.normal() == np.random.RandomState(0).normal()
