"""Running a function once to find its graph, and knowing when that graph still stands for it."""
