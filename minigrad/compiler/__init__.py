"""Turns a traced step into machine code. `pipeline.py` runs the stages in order."""

from .stage_text import stages
from .trace.compiled import jit, scan
from .trace.repeater import Repeater

__all__ = ["Repeater", "jit", "scan", "stages"]
