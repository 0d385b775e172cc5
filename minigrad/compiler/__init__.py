"""Turns a traced step into machine code. `pipeline.py` runs the stages in order."""

from .compiled import jit, scan
from .stage_text import stages

__all__ = ["jit", "scan", "stages"]
