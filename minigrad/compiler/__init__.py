"""Turns a traced step into machine code. `program.py` runs the stages in order."""

from .compiled import jit, scan
from .listing import stages

__all__ = ["jit", "scan", "stages"]
