"""The built-in layers. Each is composed of tensor ops, so none has a derivative of its own."""
