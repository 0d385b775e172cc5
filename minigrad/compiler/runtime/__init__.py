"""Running machine code: its memory, its threads and its calls back into Python."""
