"""Turns a traced step into machine code."""
