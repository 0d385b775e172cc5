"""NumPy's surface for tensors, composed from the primitives."""
