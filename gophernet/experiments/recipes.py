"""A run's settings as one frozen record, and the named ones."""

from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any

ACTIVATORS = ("sigmoid", "tanh", "lecun-tanh", "relu", "gelu")

CHOICES = {
    "activator": ACTIVATORS,
    "output_activator": ("none", *ACTIVATORS),
    "loss": ("cross-entropy", "binary-cross-entropy", "squared"),
    "optimizer": ("sgd", "momentum", "adam", "adamw"),
    "schedule": ("constant", "cosine", "one-cycle"),
}
"""The values of each field that holds a name."""

LIMITS: dict[str, tuple[float, float]] = {
    "layers": (2, 100),
    "hidden": (1, 100_000),
    "epochs": (1, 1_000_000),
    "batch_size": (1, 1_000_000),
    "channels": (0, 1024),
    "seed": (0, 2**63 - 1),
    "rate": (1e-12, 1000.0),
    "weight_decay": (0.0, 1000.0),
    "dropout": (0.0, 0.99),
    "smoothing": (0.0, 0.99),
    "augment": (0.0, 0.5),
}
"""The least and the greatest value of each field that holds a number. Whole limits mark a whole number."""

PAIRS = ("targets", "input_range")
SWITCHES = ("bias", "shuffle")

_OPTIONAL = ("epochs", "weight_decay", "loss", "output_activator", *PAIRS)
# The targets that suit each output activator that flattens out. LeCun scaled his tanh so that ±1 lies on its slope.
_TARGETS = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0), "lecun-tanh": (-1.0, 1.0)}


@dataclass(frozen=True)
class Recipe:
    """Everything that decides how a network is built and trained. A field left as None is filled in by `settled`."""

    preset: str = "default"
    """The preset that this recipe started from."""
    layers: int = 3
    """Counts the input and the output, so 3 is one hidden layer."""
    hidden: int = 30
    """Nodes in each hidden layer."""
    epochs: int | None = None
    rate: float = 0.05
    activator: str = "sigmoid"
    output_activator: str | None = None
    loss: str | None = None
    targets: tuple[float, float] | None = None
    """What the wrong classes' outputs and the right one's are trained toward."""
    input_range: tuple[float, float] | None = None
    """The range that the inputs are mapped onto when the data is read."""
    optimizer: str = "sgd"
    batch_size: int = 1
    schedule: str = "cosine"
    weight_decay: float | None = 0.0
    """If None, it falls with the number of rows, as a fixed prior on the weights would."""
    dropout: float = 0.0
    smoothing: float = 0.0
    """The share of each label that cross-entropy spreads over all classes."""
    augment: float = 0.0
    """How far training images are turned, scaled and shifted at random."""
    channels: int = 0
    """Of the first of two convolutions before the dense layers; 0 for none."""
    bias: bool = True
    shuffle: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, checked(name, value))

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data; `Recipe(**fields)` is the way back."""
        return asdict(self)

    def settled(self, rows: int, regression: bool = False) -> "Recipe":
        """This recipe for `rows` training rows, with its open fields filled in. Raises ValueError if fields clash."""
        fewest_epochs, fewest_steps = _LENGTHS[self.preset]
        steps = -(-max(rows, 1) // self.batch_size)
        epochs = self.epochs or max(fewest_epochs, min(-(-fewest_steps // steps), _MOST_CHOSEN_EPOCHS))
        activated = self.output_activator not in (None, "none")
        loss = self.loss or ("squared" if regression or self.targets or activated else "cross-entropy")
        self._refuse_clashes(loss, regression)
        output, targets = self.output_activator or "none", self.targets
        if loss == "binary-cross-entropy":
            output, targets = "sigmoid", targets or _TARGETS["sigmoid"]
        elif loss == "squared" and not regression:
            output = self.output_activator or (self.activator if self.activator in _TARGETS else "none")
            targets = targets or _TARGETS.get(output, (0.0, 1.0))
        smoothing = self.smoothing if loss == "cross-entropy" else 0.0
        decay = float(f"{3 / max(rows, 100):.2g}") if self.weight_decay is None else self.weight_decay
        outputs: dict[str, Any] = {"loss": loss, "output_activator": output, "targets": targets, "smoothing": smoothing}
        return replace(self, epochs=epochs, weight_decay=decay, **outputs)

    def _refuse_clashes(self, loss: str, regression: bool) -> None:
        if regression and (loss != "squared" or self.targets):
            raise ValueError("The target is a number, so the loss is squared. Leave out --loss and --targets.")
        if loss == "cross-entropy" and (self.targets or self.output_activator not in (None, "none")):
            raise ValueError(
                "Cross-entropy has its own softmax output and targets. Use --loss=squared with --targets and "
                "--output-activator."
            )
        low, high = self.targets or (0, 1)
        if loss == "binary-cross-entropy" and (self.output_activator not in (None, "sigmoid") or low < 0 or high > 1):
            raise ValueError(
                "Binary cross-entropy needs sigmoid outputs and targets within 0,1. Use --loss=squared for others."
            )


def flag(name: str) -> str:
    """The command line's flag for a field."""
    return "--" + name.replace("_", "-")


def spell(value: Any) -> str:
    """A field's value as it is typed after its flag."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def checked(name: str, value: Any) -> Any:
    """`value` in the plain type of the field `name`. Raises ValueError if the field cannot hold it."""
    if value is None and name in _OPTIONAL:
        return None
    if name in LIMITS:
        low, high = LIMITS[name]
        whole = isinstance(low, int)
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if is_number and low <= value <= high:
            return type(low)(value)
        wanted = f"a whole number from {low:,} to {high:,}" if whole else f"a number from {low:g} to {high:g}"
    elif name in PAIRS:
        is_pair = isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(end, Real) for end in value)
        if is_pair and -1e6 <= value[0] < value[1] <= 1e6:
            return float(value[0]), float(value[1])
        wanted = "a low and a higher number within ±1,000,000, as in -1,1"
    elif name in SWITCHES:
        if value in (True, False):
            return bool(value)
        wanted = "yes or no"
    else:
        names = tuple(_LENGTHS) if name == "preset" else CHOICES[name]
        if isinstance(value, str) and value in names:
            return value
        wanted = f"one of {', '.join(names)}"
    raise ValueError(f"{flag(name)} must be {wanted}, not {spell(value)[:60]!r}.")


# Each preset's fewest epochs and fewest updates, where the epochs are not given: small data needs more passes.
_LENGTHS = {
    "default": (6, 20_000),
    "classic": (6, 20_000),
    "table": (100, 400),
    "mlp": (20, 3_000),
    "cnn": (15, 3_000),
}
_MOST_CHOSEN_EPOCHS = 1_000

_MODERN = Recipe(activator="relu", optimizer="adamw", schedule="one-cycle", smoothing=0.1, weight_decay=0.05)

PRESETS = {
    "default": Recipe(),
    "classic": Recipe("classic", loss="squared", schedule="constant", bias=False, shuffle=False),
    "table": Recipe(
        "table",
        hidden=64,
        rate=0.01,
        activator="gelu",
        optimizer="adam",
        batch_size=32,
        schedule="one-cycle",
        weight_decay=None,
    ),
    "mlp": replace(_MODERN, preset="mlp", hidden=512, batch_size=128, rate=0.005, dropout=0.1),
    "cnn": replace(_MODERN, preset="cnn", hidden=128, batch_size=64, rate=0.005, channels=16, augment=0.12),
}
"""The named recipes. Change a field with `dataclasses.replace`."""
