"""Turns a traced step into machine code. `pipeline.py` runs the stages in order."""
