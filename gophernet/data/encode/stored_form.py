"""The form in which an encoder is saved with its model."""

from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from gophernet.data.read.notation import Notation
from gophernet.data.read.unpacking import WESTERN
from gophernet.schema import restore

from .features import Target
from .preprocessors import Block, Feature
from .text.embedding import Arrays, Build, Embedder

FORMAT = 3


class _InlineArray(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: bytes


class StoredTarget(msgspec.Struct):
    """The one field of an encoder that a list of runs needs."""

    target: Target


class StoredEncoder(msgspec.Struct):
    """An encoder's fields, with the defaults that older formats imply."""

    format: int
    inputs: Annotated[list[Feature | Block], msgspec.Meta(min_length=1)]
    target: Target
    file_columns: tuple[str, ...]
    decimal: Annotated[str, msgspec.Meta(pattern="^[.,]$")]
    encoding: str = WESTERN
    notations: dict[str, Notation] = {}
    missing: tuple[str, ...] = ()
    tidy: bool = True
    use_metadata: bool = True
    identifiers: tuple[str, ...] = ()

    def to_dict(self, arrays: Arrays | None) -> dict[str, Any]:
        """As `Encoder.to_dict`."""
        keys: dict[int, str] = {}  # several columns share one sentence model

        def describe(array: np.ndarray | Embedder) -> Any:
            if isinstance(array, Embedder):
                return array.name, array.arrays
            if arrays is None:
                return _InlineArray(array.dtype.name, array.shape, array.tobytes())
            arrays[key := keys.setdefault(id(array), f"encoder.{len(keys)}")] = array
            return key

        return msgspec.to_builtins(self, enc_hook=describe)

    @classmethod
    def from_dict(cls, stored: Any, arrays: Arrays | None, build: Build | None) -> "StoredEncoder":
        """The record that `to_dict` described, with each field checked."""
        embedders: dict[str, Embedder] = {}

        def find(kind: type, described: Any) -> Any:
            if kind is Embedder:
                name, found = msgspec.convert(described, tuple[str, Arrays], dec_hook=find)
                return embedders.setdefault(name, Embedder(name, found, build))
            if not isinstance(described, str):
                dtype, shape, data = msgspec.convert(described, _InlineArray)
                return np.frombuffer(data, dtype).reshape(shape)
            if (array := (arrays or {}).get(described)) is None or not np.isfinite(array).all():
                raise ValueError(f"the array {described} is missing or not finite")
            return array

        return restore(stored, cls, FORMAT, "The model's encoder", "Train the model again.", find)
