"""Texts as TF-IDF vectors of their words, their pairs of words, and the character n-grams within their words.

TF-IDF weights a term by its frequency in the text (TF) and by its rarity among the training texts (IDF).
"""

import re
import unicodedata
from array import array
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from gophernet.data.read.cells import is_missing
from gophernet.data.read.columns import Column

Sparse = Any  # a scipy.sparse.csr_array; SciPy is imported where it is first needed

# Where a script has no spaces, each character is a word. So is a symbol, such as an emoji.
_WORD = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]|[\w\u0900-\u0dff]{1,30}|[^\w\s,.]")
_GRAM_LENGTHS = (2, 3, 4, 5)
_MOST_COUNTED = 100_000  # the texts from which a vocabulary is made
_CHUNK = 50_000  # the texts that are converted at once


class Tokenised(NamedTuple):
    """A column's distinct texts. Text `i` has the `words` at the positions `tokens[starts[i] : starts[i + 1]]`."""

    words: list[str]
    tokens: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, column: Column) -> "Tokenised":
        """The column's words, which are found once."""
        if cls not in column.derived:
            seen: dict[str, int] = {}
            tokens, starts = array("i"), array("q", [0])
            for text in column.spelled[0]:
                found = [] if is_missing(text) else _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
                tokens.extend([seen.setdefault(word, len(seen)) for word in found])
                starts.append(len(tokens))
            column.derived[cls] = cls([*seen], np.asarray(tokens), np.asarray(starts))
        return column.derived[cls]

    def select(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each token of these texts, its text's position among them, and its word."""
        lengths = self.starts[texts + 1] - self.starts[texts]
        rows = np.arange(len(texts), dtype=np.int32).repeat(lengths)
        return rows, self.tokens[np.arange(len(rows)) + (self.starts[texts] - lengths.cumsum() + lengths)[rows]]


class Vocabulary(Struct, frozen=True):
    """The terms that training kept: words, then pairs, then character n-grams. Texts are UTF-8, one to a line."""

    words: np.ndarray
    pairs: np.ndarray
    """Sorted keys, from `_pairs`."""
    grams: np.ndarray
    idf: np.ndarray

    def __post_init__(self) -> None:
        if self.idf.shape != (len(unpack(self.words)) + len(self.pairs) + len(unpack(self.grams)),):
            raise ValueError("the terms and their weights disagree")

    @classmethod
    def fit(cls, column: Tokenised, texts: np.ndarray, most: int) -> "Vocabulary | None":
        """The `most` commonest terms of each kind. None if no word occurs twice."""
        texts = texts[:: 1 + len(texts) // _MOST_COUNTED]
        rows, tokens = column.select(texts)
        kept, counts = _commonest(rows, tokens, most)
        if not len(kept) or counts.max() < 2:
            return None
        words, positions = [column.words[at] for at in kept], np.full(len(column.words), -1)
        positions[kept] = np.arange(len(kept))
        pairs, pair_counts = _commonest(*_pairs(rows, positions[tokens]), most)
        grams: Counter[str] = Counter()
        for word, count in zip(words, counts.tolist(), strict=True):
            grams.update(dict.fromkeys(_grams(word), count))
        shared = {gram: min(count, len(texts)) for gram, count in grams.most_common(most) if count > 1}
        frequencies = np.concatenate([counts, pair_counts[pair_counts > 1], [*shared.values()]])
        idf = 1 + np.log((1 + len(texts)) / (1 + frequencies))
        return cls(_pack(words), pairs[pair_counts > 1], _pack([*shared]), idf.astype(np.float32))

    def vectors(self, column: Tokenised, texts: np.ndarray) -> tuple[Sparse, Sparse]:
        """Two matrices whose product is texts by terms, and would be ten times their size.

        The first is texts by the column's words and the pairs, with rows of unit norm. The second turns a word into
        itself and its n-grams, so a word that training never saw still counts by its spelling.
        """
        from scipy import sparse

        known = {word: at for at, word in enumerate(unpack(self.words))}
        positions = np.array([known.get(word, -1) for word in column.words], np.int64)
        terms = np.append(positions, len(known) + np.arange(len(self.pairs)))
        idf, parts = np.where(terms < 0, self.idf.max(), self.idf[terms]), []
        for start in range(0, max(len(texts), 1), _CHUNK):
            rows, tokens = column.select(chunk := texts[start : start + _CHUNK])
            pair_rows, keys = _pairs(rows, positions[tokens])
            at = self.pairs.searchsorted(keys)
            found = np.append(self.pairs, -1)[at] == keys
            rows, tokens = np.append(rows, pair_rows[found]), np.append(tokens, len(positions) + at[found])
            part = _counts(rows, tokens, (len(chunk), len(terms)))
            part.data = (1 + np.log(part.data)) * idf[part.indices]
            parts.append(_unit_rows(part))
        rows = np.flatnonzero(terms >= 0)
        itself = _counts(rows, terms[rows], (len(terms), len(self.idf)))
        return sparse.vstack(parts, format="csr"), itself + self._spellings(column.words, itself.shape)

    def _spellings(self, words: list[str], shape: tuple[int, int]) -> Sparse:
        grams = unpack(self.grams)
        known = {gram: at for at, gram in enumerate(grams, len(self.idf) - len(grams))}
        terms, lengths = array("i"), array("i")
        for word in words:
            terms.extend(found := [known[gram] for gram in _grams(word) if gram in known])
            lengths.append(len(found))
        matrix = _counts(np.arange(len(words)).repeat(np.asarray(lengths)), np.asarray(terms), shape)
        matrix.data *= self.idf[matrix.indices]
        return _unit_rows(matrix)


def _grams(word: str) -> list[str]:
    word = f" {word} "
    return [word[at : at + length] for length in _GRAM_LENGTHS for at in range(len(word) - length + 1)]


def _pairs(rows: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row of each pair of known words that are neighbours, and a key for the pair."""
    kept = (rows[1:] == rows[:-1]) & (words[1:] >= 0) & (words[:-1] >= 0)
    return rows[1:][kept], words[:-1][kept] << 20 | words[1:][kept]


def _commonest(rows: np.ndarray, keys: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys that occur in the most rows, sorted, and in how many."""
    once_a_row, _ = np.unique(keys.astype(np.int64) << 20 | rows, return_counts=True)
    keys, counts = np.unique(once_a_row >> 20, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    return keys[kept], counts[kept]


def _counts(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Sparse:
    from scipy import sparse

    return sparse.csr_array((np.ones(len(rows), np.float32), (rows.astype(np.int32), columns.astype(np.int32))), shape)


def _unit_rows(matrix: Sparse) -> Sparse:
    matrix.data /= np.sqrt(matrix.astype(np.float64).power(2).sum(axis=1)).repeat(np.diff(matrix.indptr))
    return matrix


def _pack(texts: list[str]) -> np.ndarray:
    return np.frombuffer("".join(f"{text}\n" for text in texts).encode(errors="replace"), np.uint8)


def unpack(packed: np.ndarray) -> list[str]:
    """The words or n-grams of a `Vocabulary`."""
    return packed.tobytes().decode().split("\n")[:-1]
