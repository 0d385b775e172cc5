"""A sentence model, as the encoder sees it. The model itself comes from `experiments`."""

from collections.abc import Callable
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from gophernet.wording import counted

Arrays = dict[str, np.ndarray]
Encode = Callable[[list[str]], np.ndarray]
Build = Callable[[Arrays], Encode]

_TEXTS_A_CALL = 2048


class Embedder:
    """Gives each text a vector. `arrays` hold a whole model, and `build` makes its function from them on first use.

    The last call's vectors are kept, or with `keeps_all` every one, since training asks again for each split.
    """

    def __init__(self, name: str, arrays: Arrays, build: Build | None, keeps_all: bool = False) -> None:
        self.name, self.arrays, self._build, self._keeps_all = name, arrays, build, keeps_all
        self._vectors: Arrays = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedder, (self.name, self.arrays, self._build)  # a pickle must not carry the training texts

    @cached_property
    def _encode(self) -> Encode:
        if self._build is None:
            raise ValueError("This encoder needs its sentence model. Open the run with gophernet.load_run.")
        return self._build(self.arrays)

    def __call__(self, texts: list[str]) -> np.ndarray:
        """A row for each text."""
        known = self._vectors
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            new.sort(key=len)  # texts of similar length fill whole batches
            parts = (self._encode(new[at : at + _TEXTS_A_CALL]) for at in range(0, len(new), _TEXTS_A_CALL))
            vectors = counted(chain.from_iterable(parts), len(new), "Embedding texts")
            known = known | dict(zip(new, vectors, strict=True))
            self._vectors = known if self._keeps_all else {text: known[text] for text in texts}
        return np.array([known[text] for text in texts])
