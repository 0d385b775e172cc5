"""High-cardinality categories as inputs, and the free text of runs in formats 1 and 2.

A cell's *tokens* are its words, or else the whole cell. Ridge regression of the target on the tokens gives each one a
coefficient (`effects`), and a cell's prediction is an input: its *target encoding*.
A few tokens also get a binary input each.
"""

import re
from array import array
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from gophernet.data.read.cells import category_key, is_missing
from gophernet.data.read.columns import Column
from gophernet.data.read.table import Table
from gophernet.data.splitting import stratified_folds
from gophernet.schema import Finite, Pair
from gophernet.wording import listing

from .features import Derived, Unscaled, check_known

_MAX_VALUES = 100_000  # the commonest are kept
_MAX_ENCODINGS = 20  # one for each of the commonest classes
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[\w\u0900-\u0dff]{1,30}|[$€£!?%]")  # some scripts have no spaces
_INTERCEPT = "any text"  # a token of every cell that is not empty: the regression's intercept
_MAX_BINARY, _MAX_BINARY_CELLS = 32, 12_000_000  # a long table gets fewer binary inputs
FOLDS = 5
_PENALTY = 5.0
_MAX_TOKEN_VISITS = 30_000_000  # limits the iterations of one fit on a large column


class _Bag(NamedTuple):
    """A bag of words: the sparse matrix of a column's distinct cells by tokens, with entries at (cells, tokens)."""

    names: list[str]
    cells: np.ndarray
    tokens: np.ndarray
    codes: np.ndarray
    """Each row's distinct cell."""
    weights: np.ndarray
    """The entries' value in each distinct cell: unit norm, so that a long text does not outweigh a short one."""

    @classmethod
    def of(cls, column: Column, words: bool) -> "_Bag":
        if (key := ("tokens", words)) not in column.derived:
            texts, codes = column.spelled
            seen: dict[str, int] = {}
            tokens, lengths = array("i"), array("i")
            for text in texts:
                if words:
                    found = [] if is_missing(text) else [*dict.fromkeys([_INTERCEPT, *_WORD.findall(text.casefold())])]
                else:
                    found = [text if column.compares_exactly else category_key(text)]
                tokens.extend([seen.setdefault(token, len(seen)) for token in found])
                lengths.append(len(found))
            cells = np.arange(len(texts), dtype=np.int32).repeat(lengths)
            column.derived[key] = cls([*seen], cells, np.array(tokens), codes, np.maximum(lengths, 1) ** -0.5)
        return column.derived[key]

    def restricted_to(self, vocabulary: tuple[str, ...]) -> "_Bag":
        """With only these tokens, numbered in this order."""
        known = {token: at for at, token in enumerate(vocabulary)}
        found = (known[name] if name in known else known.get(category_key(name), -1) for name in self.names)
        tokens = np.fromiter(found, np.int32)[self.tokens]
        return self._replace(names=[*vocabulary], cells=self.cells[tokens >= 0], tokens=tokens[tokens >= 0])

    def matvec(self, vector: np.ndarray) -> np.ndarray:
        return np.bincount(self.cells, vector[self.tokens], len(self.weights)) * self.weights

    def rmatvec(self, vector: np.ndarray) -> np.ndarray:
        return np.bincount(self.tokens, (vector * self.weights)[self.cells], len(self.names))

    def ridge(self, rows: np.ndarray, targets: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
        """Ridge regression of each column of `targets` on these rows' tokens, by preconditioned conjugate gradients."""
        counts = np.bincount(self.codes[rows], sample_weight, len(self.weights))
        diagonal = self.rmatvec(counts * self.weights) + _PENALTY
        effects = np.zeros((targets.shape[1], len(self.names)))
        for effect, target in zip(effects, targets.T, strict=True):
            residual = self.rmatvec(np.bincount(self.codes[rows], sample_weight * target, len(counts)))
            direction, before = np.zeros_like(effect), np.inf
            for _ in range(min(max(_MAX_TOKEN_VISITS // (1 + len(effects) * len(self.tokens)), 2), 20)):
                if (size := residual @ (residual / diagonal)) < 1e-12:
                    break
                direction, before = residual / diagonal + size / before * direction, size
                change = self.rmatvec(counts * self.matvec(direction)) + _PENALTY * direction
                step = size / (direction @ change)
                effect += step * direction
                residual -= step * change
        return effects


class Tokens(Derived, frozen=True):
    """A column of free text (`words`), or of a high-cardinality category."""

    words: bool
    vocabulary: tuple[str, ...]
    shown: int
    """How many of the first tokens have a binary input."""
    effects: tuple[tuple[Finite, ...], ...]
    """For each encoding, each token's coefficient, scaled so that training's encodings lie mostly within ±1."""

    def __post_init__(self) -> None:
        size = len(self.vocabulary)
        if {len(each) for each in self.effects} != {size} or not 0 <= self.shown <= size:
            raise ValueError("the tokens and their effects disagree")

    @classmethod
    def fit(
        cls,
        table: Table,
        index: int,
        train: np.ndarray,
        targets: np.ndarray,
        span: Pair | None,
        groups: np.ndarray | None,
        sample_weight: np.ndarray,
    ) -> "tuple[Tokens, np.ndarray] | None":
        """The feature, and the training rows' out-of-fold target encodings, unscaled. None if no token occurs twice.

        A row's own target must not leak into its encoding, or the network would trust that input too much.
        """
        bag = _Bag.of(table.columns[index], words=False)
        counts = bag.rmatvec(np.bincount(bag.codes[train], minlength=len(bag.weights)) / bag.weights).round()
        if not np.any(counts > 1):
            return None
        kept = np.argsort(-counts, kind="stable")[: min(_MAX_VALUES, np.sum(counts > 0))]
        bag = bag.restricted_to(tuple(bag.names[at] for at in kept))
        encodings = np.zeros(targets.shape)
        folds = stratified_folds(targets, FOLDS, None if groups is None else groups[train])
        effects = np.zeros((targets.shape[1], len(kept)))
        for fold in range(FOLDS):
            part = bag.ridge(train[folds != fold], targets[folds != fold], sample_weight[folds != fold])
            encodings[folds == fold] = np.stack([bag.matvec(each)[bag.codes[train[folds == fold]]] for each in part], 1)
            effects += part / FOLDS
        bound = np.maximum(np.quantile(np.abs(encodings), 0.999, axis=0), 1e-6)
        stored = tuple(map(tuple, (effects / bound[:, None]).round(4).tolist()))
        feature = cls(table.names[index], span, False, tuple(bag.names), binary_count(counts, len(train)), stored)
        return feature, to_unit_range(encodings / bound)

    @property
    def input_names(self) -> list[str]:
        encodings = [f"{self.name} (score {at})" for at in range(1, len(self.effects) + 1)]
        return encodings + [
            self.name + (" has " if self.words else "=") + each for each in self.vocabulary[: self.shown]
        ]

    @property
    def is_binary(self) -> list[bool]:
        return [False] * len(self.effects) + [True] * self.shown

    def read(self, table: Table, index: int, rows: np.ndarray) -> Unscaled:
        column = table.columns[index]
        bag, encodings = _Bag.of(column, self.words).restricted_to(self.vocabulary), len(self.effects)
        inputs = np.zeros((len(bag.weights), encodings + self.shown), np.float32)
        inputs[:, :encodings] = to_unit_range(np.stack([bag.matvec(np.array(each)) for each in self.effects], axis=1))
        inputs[bag.cells[bag.tokens < self.shown], encodings + bag.tokens[bag.tokens < self.shown]] = 1
        codes = bag.codes[rows]
        gaps = np.array([is_missing(text) for text in column.spelled[0]])[codes]
        unknown = np.bincount(bag.cells, minlength=len(inputs))[codes] == 0
        return Unscaled(inputs[codes], gaps, None if self.words else unknown & ~gaps)

    def refuse_unknown(self, table: Table, index: int) -> None:
        if (unknown := self.read(table, index, np.arange(1)).unknown) is not None and unknown[0]:
            near = get_close_matches(category_key(table.columns[index].text(0)), self.vocabulary, cutoff=0)
            check_known(np.array([-1]), table, index, f"category of {self.name}. The nearest are {listing(near)}")


def binary_count(counts: np.ndarray, rows: int) -> int:
    """How many tokens get a binary input, given how often each occurs."""
    return min(_MAX_BINARY, _MAX_BINARY_CELLS // rows, int(np.sum(counts >= 10)))


def to_unit_range(encodings: np.ndarray) -> np.ndarray:
    """From ±1 to 0–1."""
    return 0.5 + 0.5 * encodings.clip(-1, 1)


def regression_targets(y: np.ndarray, classes: int) -> np.ndarray:
    """What the encodings estimate, centred: an indicator of each of the commonest classes, or the target's rank."""
    if classes:
        commonest = np.argsort(-np.bincount(y.astype(np.int64)), kind="stable")[: 1 if classes == 2 else _MAX_ENCODINGS]
        targets = (y[:, None] == commonest).astype(np.float32)
    else:  # ranks, so that one huge target cannot dominate a coefficient
        ordered = np.sort(y)
        targets = (ordered.searchsorted(y) + ordered.searchsorted(y, "right"))[:, None] / (2 * len(y))
    return targets - targets.mean(axis=0)
