"""Training one team: a network for each fold, all side by side in one model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg
from gophernet import nn
from gophernet.experiments import networks
from gophernet.experiments.probes import Probe
from gophernet.experiments.recipes import Recipe
from gophernet.training import History, fit

from .folds import Folds

_PATIENCE = 0.2  # of the epochs
_MOST_PADDED_ROWS = 100_000


class Style(NamedTuple):
    """How one team differs from the others."""

    pace: float
    """A factor on the recipe's rate."""
    focus: float
    """The power of each input's relevance that is its emphasis: 0 treats all alike."""
    sparsity: float
    """The pull of each input's gain and curves toward zero, times the root of the number of rows."""
    restraint: float
    """A factor on the recipe's dropout and weight decay."""
    on_line: bool
    """Whether a regression's members learn only what a ridge regression leaves over."""
    curves: int = 2
    bins: int = 16


class Watching(NamedTuple):
    """Who looks on during training, as for `learning.train`."""

    probe: bool
    progress: bool
    callbacks: Sequence[Callable[[History], Any]]


class Team(NamedTuple):
    """Trained members, and what was seen on the way."""

    members: nn.Sequential
    on_line: bool
    unseen: np.ndarray
    """The outputs for each row of the sample, from the member that never trained on it."""
    history: History
    probes: dict[str, Any] | None


def multiply(layer: nn.Module, factor: float) -> None:
    """Scale a dense layer's outputs."""
    for parameter in layer.parameters():
        parameter.data = parameter.numpy() * np.float32(factor)


def patience_for(epochs: int) -> int:
    """How many epochs may pass without a better validation loss."""
    return max(2, round(_PATIENCE * epochs))


def _build_members(recipe: Recipe, embedding: nn.ColumnEmbedding, outputs: int) -> nn.Sequential:
    """The recipe's network for each member. It gives (rows, members, outputs)."""
    layers: list[nn.Module] = [embedding]
    *hidden, last = pairwise([embedding.out_features, *[recipe.hidden] * (recipe.layers - 2), outputs])
    for sizes in hidden:
        layers += [nn.EnsembleLinear(*sizes, embedding.members, recipe.bias), *networks.after_hidden(recipe)]
    head = nn.EnsembleLinear(*last, embedding.members, recipe.bias)
    multiply(head, 0.5)  # so that training sets out from near the trivial answer
    return nn.Sequential(*layers, head)


class FoldLoss(nn.Module):
    """The recipe's loss for each member on its own training rows, with a pull on inputs toward being ignored.

    A target is (members, outputs + 2): the label or values, the row's weight in training, and its weight in validation.
    Every member answers every row anyway, so the loss on those that it holds out is summed in `unseen` at no cost.
    """

    def __init__(self, recipe: Recipe, embedding: nn.ColumnEmbedding, start: np.ndarray, sparsity: float) -> None:
        super().__init__()
        self.loss, self.embedding = networks.build_loss(recipe), embedding
        self.loss.reduction = "none"
        self.start, self.sparsity = mg.Tensor(start, dtype=np.float32), mg.Tensor(sparsity, dtype=np.float32)
        self.unseen = mg.zeros(())

    def forward(self, outputs: mg.Tensor, targets: mg.Tensor) -> mg.Tensor:
        rows, members, width = outputs.shape
        labelled = isinstance(self.loss, nn.CrossEntropyLoss)
        truth = targets[..., 0].reshape(-1).astype(np.int64) if labelled else targets[..., :-2].reshape(-1, width)
        losses = self.loss((outputs + self.start).reshape(-1, width), truth).reshape(rows, members)
        self.unseen.data = self.unseen + (losses.detach() * targets[..., -1]).sum()
        mean = (losses * targets[..., -2]).sum() / (rows * (members - 1))
        sizes, rises = abs(self.embedding.gains()).sum(), self.embedding.rises
        sizes = sizes if rises is None else sizes + mg.sqrt((rises**2).sum(axis=(2, 3)) + 1e-6).sum()
        total = members * mean + self.sparsity * sizes
        return total + (mean - total).detach()  # the gradient that each member would have alone, and a familiar value


class _KeepBest:
    """A callback that notes the validation loss, keeps the best weights, and ends training once they are long past."""

    def __init__(self, members: nn.Module, loss: FoldLoss, rows: int, epochs: int) -> None:
        self.parameters, self.loss, self.rows = list(members.parameters()), loss, rows
        self.patience = patience_for(epochs)
        self.before = self.best = [parameter.numpy() for parameter in self.parameters]
        self.total = loss.unseen.item()

    def __call__(self, history: History) -> bool:
        history.validation_loss.append((self.loss.unseen.item() - self.total) / self.rows)
        now = [parameter.numpy() for parameter in self.parameters]
        history.best_epoch = 1 + int(np.argmin(history.validation_loss))
        if history.best_epoch == history.epochs:
            # The loss was taken all through the epoch, so it speaks for the weights halfway.
            first = history.epochs == 1
            self.best = now if first else [(old + new) / 2 for old, new in zip(self.before, now, strict=True)]
        self.before = now
        return history.epochs - history.best_epoch >= self.patience

    def note_total(self, _: History) -> None:
        """Leave out of the next epoch's loss whatever other callbacks have added to it."""
        self.total = self.loss.unseen.item()


def train_team(
    recipe: Recipe, style: Style, rows: Folds, relevant: np.ndarray, line: nn.EnsembleLinear, watching: Watching
) -> Team:
    """Train a network for each fold, to give what must be added to its `line` or to the trivial answer."""
    recipe = replace(
        recipe,
        rate=min(max(recipe.rate * style.pace, 1e-12), 1000),
        dropout=min(recipe.dropout * style.restraint, 0.99),
        weight_decay=min((recipe.weight_decay or 0) * style.restraint, 1000),
    )
    embedding, emphasis = rows.sample.embedding(style.curves, style.bins), relevant**style.focus
    embedding.emphasis.data = (emphasis / np.sqrt(np.mean(emphasis**2, axis=1, keepdims=True))).astype(np.float32)
    members, sample = _build_members(recipe, embedding, len(rows.trivial)), rows.sample
    if rows.classes:
        targets, scale = np.broadcast_to(rows.y[:, None, None], (len(rows.x), rows.count, 1)), 1.0
    else:
        weight, bias = (parameter.numpy() for parameter in line.parameters())
        lines = np.concatenate([np.tensordot(x, weight, (1, 2)) + bias for _, x in rows.chunks()])
        targets = rows.y[:, None] - (lines if style.on_line else np.broadcast_to(rows.trivial, lines.shape))
        scale = float(np.sqrt(np.mean(targets[np.arange(len(targets)), rows.fold] ** 2))) or 1.0
    history, probes = _fit(recipe, style, members, rows, targets / scale, watching)
    multiply(members[-1], scale)
    unseen = sample.held_out(members.eval()) + (sample.held_out(line) if style.on_line else rows.trivial)
    return Team(members, style.on_line, unseen, history, probes)


def _fit(
    recipe: Recipe, style: Style, members: nn.Sequential, rows: Folds, targets: np.ndarray, watching: Watching
) -> tuple[History, dict[str, Any] | None]:
    """Fit `members` to each one's `targets`, (rows, members, outputs), and leave them as they were at their best."""
    assert recipe.epochs and recipe.batch_size
    x, weights = rows.x, np.stack([rows.trains, rows.weights[:, None] - rows.trains], axis=2)
    targets = np.concatenate([targets, weights], axis=2, dtype=np.float32)
    if recipe.batch_size < len(x) < _MOST_PADDED_ROWS:  # a short last batch would take as long to compile as to train
        extra = -len(x) % recipe.batch_size
        x, targets = np.concatenate([x, x[:extra]]), np.concatenate([targets, np.zeros_like(targets[:extra])])
    start = rows.trivial if rows.classes else np.zeros(1)
    loss = FoldLoss(recipe, members[0], start, style.sparsity / math.sqrt(len(x)))
    probes = [Probe(members, recipe, x, targets, loss)] if watching.probe else []
    keeper = _KeepBest(members, loss, len(rows.x), recipe.epochs)
    history = fit(
        members,
        x,
        targets,
        loss=loss,
        **networks.fit_settings(recipe, members),
        callbacks=[keeper, *probes, keeper.note_total, *watching.callbacks],
        progress=watching.progress,
    )
    for parameter, values in zip(keeper.parameters, keeper.best, strict=True):
        parameter.data = values
    return history, probes[0].result() if probes else None
