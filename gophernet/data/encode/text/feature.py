"""Free text as inputs: the outputs of a linear model of the target, and a binary input for each of a few words."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from gophernet.data.encode.features import Derived, Unscaled
from gophernet.data.encode.tokens import FOLDS, binary_count, to_unit_range
from gophernet.data.read.columns import Column
from gophernet.data.read.table import Table
from gophernet.data.splitting import stratified_folds
from gophernet.schema import Pair

from .embedding import Embedder
from .linear_model import Design, Objective, fit_linear
from .ngrams import Tokenised, Vocabulary, unpack

_MOST_TERMS, _MOST_WEIGHTS = 100_000, 3_000_000  # of each kind of term
_EMBEDDING_NORM = 2.0  # a TF-IDF vector's is about 1.4


class Text(Derived, frozen=True):
    """A column of free text. Its scores are a logistic regression's logits, or a ridge regression's prediction."""

    vocabulary: Vocabulary
    weights: np.ndarray
    """A row for each term, each dimension of the embedding and the intercept. Training's scores lie within ±1."""
    shown: tuple[Annotated[str, Meta(min_length=1)], ...]
    """The words that have a binary input."""
    embed: Embedder | None = None

    def __post_init__(self) -> None:
        extra = len(self.weights) - len(self.vocabulary.idf) if self.weights.ndim == 2 else 0
        if extra < 1 or (self.embed and extra == 1):
            raise ValueError("the terms and their weights disagree")

    @classmethod
    def fit(
        cls,
        table: Table,
        index: int,
        train: np.ndarray,
        y: np.ndarray,
        classes: int,
        span: Pair | None,
        groups: np.ndarray | None,
        embed: Embedder | None,
        sample_weight: np.ndarray,
    ) -> "tuple[Text, np.ndarray] | None":
        """The feature, and the training rows' out-of-fold scores, unscaled. None if no word occurs twice."""
        column = table.columns[index]
        texts, tokenised = column.spelled[1][train], Tokenised.of(column)
        vocabulary = Vocabulary.fit(tokenised, texts, min(_MOST_TERMS, _MOST_WEIGHTS // max(classes, 1)))
        if vocabulary is None:
            return None
        design = _design(column, texts, vocabulary, embed)
        folds = stratified_folds(y, FOLDS, None if groups is None else groups[train])
        weights, scores = fit_linear(design, Objective.of(y, classes, sample_weight), folds)
        bound = max(1.25 * float(np.abs(scores).max()), 1e-6)
        counts = np.bincount(design.texts.indices, minlength=len(tokenised.words))[: len(tokenised.words)]
        effects = np.abs(design.terms[: len(counts)] @ weights[: len(vocabulary.idf)]).max(axis=1)
        order = np.argsort(-effects * counts**0.5 * (counts >= 10), kind="stable")
        shown = tuple(tokenised.words[at] for at in order[: binary_count(counts, len(train))])
        return cls(table.names[index], span, vocabulary, weights / bound, shown, embed), to_unit_range(scores / bound)

    @property
    def scores(self) -> int:
        """How many of the first inputs are scores: one for each class, but one in all for two classes or a number."""
        return self.weights.shape[1]

    @property
    def word_count(self) -> int:
        """How many words training kept."""
        return len(unpack(self.vocabulary.words))

    @property
    def input_names(self) -> list[str]:
        scores = [f"{self.name} (score {at + 1})" for at in range(self.scores)]
        return scores + [f"{self.name} has {word}" for word in self.shown]

    @property
    def is_binary(self) -> list[bool]:
        return [False] * self.scores + [True] * len(self.shown)

    def read(self, table: Table, index: int, rows: np.ndarray) -> Unscaled:
        column = table.columns[index]
        texts, tokenised = column.spelled[1][rows], Tokenised.of(column)
        design = _design(column, texts, self.vocabulary, self.embed)
        if len(self.weights) != len(self.vocabulary.idf) + design.dense.shape[1]:
            raise ValueError(f"{self.name} needs the sentence model that it was trained with. Open the whole run.")
        inputs = np.zeros((len(texts), self.scores + len(self.shown)), np.float32)
        # In float32 the sums would depend on the order of the file's words, and copies of a row would not be found.
        inputs[:, : self.scores] = to_unit_range(design.times(self.weights.astype(np.float64)))
        places = {word: at for at, word in enumerate(self.shown, self.scores)}
        present = [at for at, word in enumerate(tokenised.words) if word in places]
        having, which = design.texts[:, present].nonzero()
        inputs[having, np.array([places[tokenised.words[at]] for at in present], np.int32)[which]] = 1
        return Unscaled(inputs, np.diff(tokenised.starts)[texts] == 0)

    def refuse_unknown(self, table: Table, index: int) -> None:
        """Any text is allowed."""


def _design(column: Column, texts: np.ndarray, vocabulary: Vocabulary, embed: Embedder | None) -> Design:
    tokenised, dense = Tokenised.of(column), np.ones((len(texts), 1), np.float32)
    if embed:
        spellings, has_words = column.spelled[0], np.diff(tokenised.starts)[texts, None] > 0
        vectors = embed([spellings[at] for at in texts.tolist()])
        vectors = vectors * has_words * _EMBEDDING_NORM / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
        dense = np.hstack([vectors, dense], dtype=np.float32)
    return Design(*vocabulary.vectors(tokenised, texts), dense)
