"""A sentence model as a part of a run: plain arrays, which go wherever the encoder goes."""

import json

import msgspec
import numpy as np

from gophernet import storage
from gophernet.data.encode.text.embedding import Arrays, Embedder, Encode
from gophernet.wording import option

_HEADER = "header"  # JSON, as bytes: with the tokenizer it is too long for the header that every listing reads


def load_embedder(name: str) -> Embedder:
    """The pretrained sentence model of this name or folder."""
    from gophernet.models import pretrained

    model = pretrained(name)
    if not hasattr(model, "encode"):
        raise ValueError(
            f"{name} is a {type(model).__name__}, which does not turn a table's text into vectors. Choose a sentence "
            f"model, as in {option('pretrained', 'sentence-transformers/all-MiniLM-L6-v2')}."
        )
    _, header, arrays = storage.contents_of(model)
    arrays[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return Embedder(name, arrays, rebuild, keeps_all=True)


def rebuild(arrays: Arrays) -> Encode:
    """The `encode` of the model that `load_embedder` took apart."""
    weights = dict(arrays)
    try:
        header = msgspec.convert(json.loads(weights.pop(_HEADER).tobytes()), storage.Header)
        return storage.from_contents(header, weights, "it").encode
    except (ValueError, *storage.DAMAGE) as error:
        raise ValueError(f"The run's sentence model is damaged ({error}). Train the model again.") from None
