"""The tables of a data set, and the train/test split that its options ask for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gophernet.wording import count_of, option

from .encode.text.embedding import Embedder
from .read.table import Table
from .sources import Source
from .splitting import hold_out, hold_out_latest


@dataclass
class Contents:
    """What a source's files hold. They are read once, however often they are encoded."""

    name: str
    source: Source
    table: Table
    test: Table | None = None
    embedder: Callable[[], Embedder] | None = None
    """Gives the sentence model that the options name, the same one for every split."""

    def __post_init__(self) -> None:
        options = self.source.options
        self.table, self.holdout = self.table.with_gaps(options.missing), options.holdout
        self.test_file = Path(options.test) if options.test else None
        self.test = None if self.test_file else self.test

    @property
    def origin(self) -> str:
        """Where the rows come from, for the user."""
        return f"the built-in set {self.name}" if self.source.built_in else self.table.source

    @property
    def test_fraction(self) -> float:
        """The fraction of the rows to hold out."""
        return 0.0 if self.test or self.test_file or self.source.options.folds else self.holdout

    def split(
        self, y: np.ndarray, classes: bool, one_hot: list[int], held: np.ndarray | None, groups: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The training and the test rows among those with a target `y`. `held` are the test rows, if known."""
        options, rows = self.source.options, np.flatnonzero(~np.isnan(y))
        ways = {
            "its test data": self.test or self.test_file,
            option("latest"): options.latest,
            option("folds"): options.folds,
        }
        if len(chosen := [way for way, given in ways.items() if given]) > 1:
            raise ValueError(f"{self.name} can be tested in one way, not by {' and '.join(chosen)}. Leave one out.")
        if 2 * (options.folds or 0) > len(rows):
            raise ValueError(f"{self.name} has too few rows for {option('folds', options.folds)}. Ask for fewer.")
        if options.folds and groups is not None and options.folds > len(np.unique(groups[rows])):
            raise ValueError(f"{self.name} has too few groups for {option('folds', options.folds)}. Ask for fewer.")
        if held is not None and not (self.test or self.test_file):
            return np.setdiff1d(rows, held), held
        if options.latest:
            return hold_out_latest(self.table, rows, options.latest, options.dates, self.test_fraction, groups)
        return hold_out(self.table, rows, y, classes, [] if options.group else one_hot, self.test_fraction, groups)

    def describe_split(self, kept: int, held: int) -> str:
        """A line that tells the user how the rows were split."""
        options = self.source.options
        unseen = f", with values of {options.group} that training never saw" if options.group else ""
        if held:
            which = f"the latest {held:,} by {options.latest}" if options.latest else f"{held:,} held out"
            return f"Training on {count_of(kept, 'row')}, testing on {which}{unseen}"
        if options.folds:
            return f"Training on every row, and testing by cross-validation in {options.folds} folds{unseen}"
        return f"Training on every row, with no test{': too few to hold any out' if self.test_fraction else ' data'}"
