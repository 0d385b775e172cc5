"""Ending a long read that is no longer wanted."""

from collections.abc import Callable
from contextvars import ContextVar

CHECK_CANCELLED: ContextVar[Callable[[], None]] = ContextVar("check_cancelled", default=lambda: None)
"""Called between the steps of reading a table. It may raise, which ends the read."""
