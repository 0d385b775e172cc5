"""Other programs' files: the weights of the two Go programs, and ONNX."""
