import pytest

from tests.nn.conftest import seeded  # noqa: F401


@pytest.fixture
def no_other_threads(monkeypatch):
    """`fit` traces again at each epoch while other threads exist, and earlier tests leave some."""
    monkeypatch.setattr("minigrad.compiler.trace.repeater.runs_concurrently", lambda: False)
