"""Why did tanh never beat chance in the Go Gophernet? Switch each of its three faults on and off, and see.

    python examples/tanh_scaling.py [-o tanh.png]

The faulty rules are in gophernet/lab/faults.py. docs/tanh.md explains the result, and `gophernet lab` shows it live.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import gophernet as gn
import minigrad as mg
from gophernet.data import split
from gophernet.lab.faults import FAULTS, with_faults

VARIANTS = [faults for count in (3, 2, 1, 0) for faults in itertools.combinations(FAULTS, count)]
RATES = (0.1, 0.01)
TARGETS = ((0, 1), (-1, 1), (-0.8, 0.8))


class Setting(NamedTuple):
    faults: tuple[str, ...]
    rate: float
    targets: tuple[float, float]


GO = Setting(FAULTS, 0.1, (0, 1))


class Network:
    """64-55-10 without biases, trained on one row at a time in file order, as Go does."""

    def __init__(self, setting: Setting, seed: int) -> None:
        mg.seed(seed)
        layers = gn.Sequential(gn.Linear(64, 55, bias=False), gn.Tanh(), gn.Linear(55, 10, bias=False), gn.Tanh())
        self.setting, self.hidden = setting, layers[:2]
        self.model = with_faults(layers, setting.faults, setting.rate)

    def train(self, x: np.ndarray, y: np.ndarray, epochs: int) -> "Network":
        low, high = self.setting.targets
        gn.fit(
            self.model,
            x,
            gn.one_hot(y, 10, off=low, on=high),
            loss=gn.SquaredError(),
            optimizer=gn.SGD(self.model.parameters(), lr=self.setting.rate),
            epochs=epochs,
            batch_size=1,
            shuffle=False,
            progress=False,
        )
        return self

    def accuracy(self, x: np.ndarray, y: np.ndarray) -> float:
        return 100 * float(np.mean(gn.predict(self.model, x).argmax(axis=1) == y))


def hidden_sizes(setting: Setting, x: np.ndarray, y: np.ndarray, updates: list[int]) -> list[float]:
    """The mean of |h| after each number of updates. At 1, every hidden unit is saturated for every input."""
    network, sizes = Network(setting, seed=0), []
    for start, stop in itertools.pairwise([0, *updates]):
        sizes.append(abs(network.train(x[start:stop], y[start:stop], 1).hidden(x)).mean().item())
    return sizes


def name(faults: tuple[str, ...]) -> str:
    return ", ".join(faults) + " (Go)" * (faults == FAULTS) or "none"


def span(targets: tuple[float, float]) -> str:
    return f"±{targets[1]:g}" if targets[0] else "0/1"


def print_table(scores: dict[Setting, list[float]]) -> None:
    columns = list(itertools.product(RATES, TARGETS))
    print(f"{'':28}" + "".join(f"{f'rate {rate}':>{9 * len(TARGETS)}}" for rate in RATES))
    print(f"{'Faults':19}{'targets:':9}" + "".join(f"{span(targets):>9}" for _, targets in columns))
    for faults in VARIANTS:
        cells = [scores[Setting(faults, *column)] for column in columns]
        print(f"{name(faults):28}" + "".join(f"{f'{min(cell):.0f}–{max(cell):.0f}':>9}" for cell in cells))


def plot(scores: dict[Setting, list[float]], x: np.ndarray, y: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(6, 5))
    columns = list(itertools.product(RATES, TARGETS))
    means = np.array([[np.mean(scores[Setting(faults, *column)]) for column in columns] for faults in VARIANTS])
    left.pcolormesh(means, cmap="RdBu", vmin=-10, vmax=140, edgecolors="white", linewidth=1.5)
    for (row, column), mean in np.ndenumerate(means):
        ink = "white" if mean < 22 else "black"
        left.text(column + 0.5, row + 0.5, f"{mean:.1f}", ha="center", va="center", color=ink)
    left.axvline(len(TARGETS), color="white", linewidth=8)
    left.set_xticks(np.arange(len(columns)) + 0.5, [span(targets) for _, targets in columns])
    left.set_yticks(np.arange(len(VARIANTS)) + 0.5, map(name, VARIANTS))
    rates = left.secondary_xaxis("top")
    rates.set_xticks((np.arange(len(RATES)) + 0.5) * len(TARGETS), [f"rate {rate}" for rate in RATES])
    left.set(xlabel="targets", ylabel="faults", ylim=(len(VARIANTS), 0))
    left.set_title("Validation accuracy, %", fontweight="bold")
    for axes in left, rates:
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)

    updates = np.unique(np.geomspace(1, len(x), 30).astype(int)).tolist()
    for label, setting, colour in [
        ("Go's rules, rate 0.1", GO, "#b2182b"),
        ("only the order mended", GO._replace(faults=("slope", "shortcut")), "#e08214"),
        ("Go's rules, rate 0.01", GO._replace(rate=0.01), "#8073ac"),
        ("true gradient, rate 0.1", GO._replace(faults=()), "#2166ac"),
    ]:
        right.semilogx(updates, hidden_sizes(setting, x, y, updates), label=label, color=colour, linewidth=2)
    right.set(xlabel="updates in the first epoch (targets 0/1)", ylim=(0, 1.03))
    right.set_title("Mean size of a hidden value, |h|", fontweight="bold")
    right.xaxis.set_major_formatter("{x:,.0f}")
    right.spines[["top", "right"]].set_visible(False)
    right.legend(frameon=False, loc="center right", bbox_to_anchor=(1.03, 0.55), fontsize=9)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", default="tanh.png", help="the figure to write (tanh.png)")
    parser.add_argument("--epochs", type=int, default=20, help="for each network (20)")
    parser.add_argument("--seeds", type=int, default=3, help="for each setting (3)")
    options = parser.parse_args()
    if min(options.epochs, options.seeds) < 1:
        parser.error("--epochs and --seeds must be at least 1")
    seeds = range(options.seeds)

    def accuracies(setting: Setting, x: np.ndarray, y: np.ndarray, *scored_on: np.ndarray) -> list[float]:
        return [Network(setting, seed).train(x, y, options.epochs).accuracy(*scored_on) for seed in seeds]

    x, y, x_test, y_test = gn.datasets.load("digits")
    kept, held = split(y)
    settings = [Setting(*values) for values in itertools.product(VARIANTS, RATES, TARGETS)]
    print(
        f"Training {len(settings) * len(seeds)} networks. Accuracy on {len(held)} validation rows, worst–best seed:\n"
    )
    scores = {setting: accuracies(setting, x[kept], y[kept], x[held], y[held]) for setting in settings}
    print_table(scores)

    best = max((setting for setting in settings if not setting.faults), key=lambda setting: np.mean(scores[setting]))
    print("\nTrained again on all training rows, and scored on the test rows (mean over seeds):")
    for title, setting in ("Go's rules", GO), ("True gradient, best on validation", best):
        mean = np.mean(accuracies(setting, x, y, x_test, y_test))
        print(f"  {title} (rate {setting.rate}, targets {span(setting.targets)}): {mean:.2f}%")
    plot(scores, x[kept], y[kept], options.output)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
