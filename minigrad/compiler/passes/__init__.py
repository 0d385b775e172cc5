"""The passes that turn a graph into a plan of loops. `pipeline.py` runs them in order."""
