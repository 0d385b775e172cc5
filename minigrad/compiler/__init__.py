"""Turns a traced step into machine code: simplify, fuse, schedule, lay out, tile, emit. `program.py` runs the stages."""

from .compiled import jit, scan
from .listing import stages

__all__ = ["jit", "scan", "stages"]
