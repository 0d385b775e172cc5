"""Building an ONNX file node by node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .batch_size import Growing, Size

OPSET, IR_VERSION = 18, 8  # those of ONNX 1.13, the first with bitwise ops
MAX_BYTES = 2**31 - 2**24  # a protobuf message ends at 2 GiB
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
_RESULT_TYPES = {"Less": BOOL, "LessOrEqual": BOOL, "Equal": BOOL, "ArgMax": INT64, "Shape": INT64}


@dataclass(frozen=True)
class Value:
    """A tensor in the file. Only those that stand for an op of the traced graph have their shape filled in."""

    name: str
    dtype: np.dtype
    shape: tuple[Size, ...] = ()

    def shaped(self, shape: tuple[Size, ...]) -> "Value":
        """The same tensor, with its shape known."""
        return replace(self, shape=shape)


class Writer:
    """`writer.Add(x, 1)` adds that ONNX node and returns its result. A number takes the dtype of a tensor it meets."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self.known: dict[Any, Value] = {}

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return partial(self._node, kind)

    def _node(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        data = operands[1:] if kind == "Where" else operands
        dtype = next((x.dtype for x in data if isinstance(x, Value)), INT64)
        names = [(x if isinstance(x, Value) else self.constant(np.array(x, dtype))).name for x in operands]
        key = kind, tuple(names), repr(attributes)
        if key not in self.known:
            name = f"{kind}:{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
            self.known[key] = Value(name, _RESULT_TYPES.get(kind, dtype))
        return self.known[key]

    def constant(self, array: np.ndarray) -> Value:
        """A tensor that is stored in the file."""
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 16 else len(self.constants)
        if key not in self.known:
            self.known[key] = Value(f"constant:{len(self.constants)}", array.dtype, array.shape)
            self.constants[self.known[key].name] = array
        return self.known[key]

    def cast(self, x: Value, dtype: Any) -> Value:
        """`x` in another dtype."""
        dtype = np.dtype(dtype)
        if x.dtype == dtype:
            return x
        return Value(self.Cast(x, to=helper.np_dtype_to_tensor_dtype(dtype)).name, dtype, x.shape)

    def integer(self, size: Size) -> Value:
        """One whole number, worked out from the input's rows if need be."""
        if not isinstance(size, Growing):
            return self.constant(np.array(size, INT64))
        total = self.Squeeze(self.Shape(self.inputs[0], end=1))
        total = total if size.per_row == 1 else self.Mul(total, size.per_row)
        return self.Add(total, size.fixed) if size.fixed else total

    def integers(self, sizes: Sequence[Size]) -> Value:
        """A vector of whole numbers, such as a shape."""
        if not any(isinstance(size, Growing) for size in sizes):
            return self.constant(np.array(sizes, INT64))
        return self.Concat(*[self.Unsqueeze(self.integer(size), [0]) for size in sizes], axis=0)

    def finish(self, outputs: dict[str, Value], metadata: dict[str, str]) -> bytes:
        """The checked file, without the nodes that no output needs."""
        if taken := outputs.keys() & {x.name for x in self.inputs}:
            raise ValueError(f"An output cannot be named {min(taken)!r}, as an input is. Rename it.")
        nodes = [helper.make_node("Identity", [x.name], [name]) for name, x in outputs.items()]
        needed = {x.name for x in outputs.values()}
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = {name: array for name, array in self.constants.items() if name in needed}
        if sum(array.nbytes for array in constants.values()) > MAX_BYTES:
            raise ValueError("The model's weights pass 2 GB, the most that one ONNX file holds. Make it smaller.")
        graph = helper.make_graph(
            nodes[::-1],
            "model",
            [_declared(x.name, x) for x in self.inputs],
            [_declared(name, x) for name, x in outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="gophernet",
            producer_version=version("gophernet"),
        )
        helper.set_model_props(model, metadata)
        content = model.SerializeToString()
        onnx.checker.check_model(content, full_check=True)
        return content


def _declared(name: str, x: Value) -> onnx.ValueInfoProto:
    sizes = ["batch" if size == Growing(1, 0) else None if isinstance(size, Growing) else size for size in x.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), sizes)
