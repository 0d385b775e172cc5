"""Recipes, and the runs, sweeps and reports made from them.

Import from the submodules: this one stays empty so that each command loads only what it uses.
"""
