"""Writing a plan as LLVM text, and turning that into machine code."""
