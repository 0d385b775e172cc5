"""Functions that take functions."""
