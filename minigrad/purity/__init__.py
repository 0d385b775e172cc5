"""Is it safe to run a function's Python once, and from then on only the ops that it made?"""

from .snapshot import PLAIN, plain_key
from .survey import Survey

__all__ = ["PLAIN", "Survey", "plain_key"]
