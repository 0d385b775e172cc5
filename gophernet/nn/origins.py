"""Where a tensor came from."""

import minigrad as mg


def is_leaf(tensor: mg.Tensor) -> bool:
    """Has it no graph behind it?"""
    return tensor.node.op is None


def made_by(tensor: mg.Tensor) -> str | None:
    """The name of the minigrad function that made it, if it has a graph. Changes of shape and dtype do not count."""
    node = tensor.node
    while node.op and node.op.name in ("reshape", "transpose", "cast"):
        node = node.inputs[0]
    if node.scope and isinstance(node.scope[0], str):
        return node.scope[0]
    return node.op.name if node.op else None
