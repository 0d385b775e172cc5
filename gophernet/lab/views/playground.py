"""The playground: a small network on points in the plane, one frame at a time.

A frame follows from its setting and epoch alone. The server keeps each tab's network only to save starting afresh, and
trains only while it is asked for frames.
"""

import threading
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

import gophernet as gn
import minigrad as mg
from gophernet.data import split
from gophernet.lab.jobs import Job

from .diagnosis import diagnose
from .exports import arguments_code, as_bytes, sequential_code
from .plane import FEATURES, REACH, Feature, Points, grid, inputs_of

MAX_EPOCHS = 100_000
MAX_TABS = 16  # whose networks are kept
MAP_SIDE, UNIT_SIDE = 120, 36  # pixels
_CURVE_POINTS = 240
# A link's epoch is reached in chunks. After each, the curve gets a point, and the job may be cancelled.
_MIN_CHUNK, _MAX_CHUNK = 10, 200

_ACTIVATORS = {"tanh": gn.Tanh, "sigmoid": gn.Sigmoid, "relu": gn.ReLU, "gelu": gn.GELU, "none": gn.Identity}
_LOSSES = {"cross-entropy": gn.CrossEntropyLoss, "squared": gn.MSELoss, "absolute": gn.L1Loss, "huber": gn.HuberLoss}
_OPTIMIZERS: dict[str, tuple[Any, dict[str, float]]] = {
    "sgd": (gn.SGD, {}),
    "momentum": (gn.SGD, {"momentum": 0.9}),
    "rmsprop": (gn.RMSprop, {}),
    "adam": (gn.Adam, {}),
}
Rate = Annotated[float, Meta(ge=1e-6, le=100)]
Epoch = Annotated[int, Meta(ge=0, le=MAX_EPOCHS)]


class PlaygroundSetting(Struct, frozen=True, forbid_unknown_fields=True):
    """The data, the network and its training. Each of `rate_changes` is an epoch, and the rate after it."""

    points: Points
    features: Annotated[tuple[Feature, ...], Meta(min_length=1, max_length=len(FEATURES))]
    layers: Annotated[tuple[Annotated[int, Meta(ge=1, le=12)], ...], Meta(max_length=6)]
    activator: Literal["tanh", "sigmoid", "relu", "gelu", "none"]
    loss: Literal["cross-entropy", "squared", "absolute", "huber"]
    optimizer: Literal["sgd", "momentum", "rmsprop", "adam"]
    rate: Rate
    batch_size: Annotated[int, Meta(ge=1, le=1000)]
    penalty: Literal["none", "l1", "l2"]
    strength: Annotated[float, Meta(ge=0, le=1)]
    dropout: Annotated[float, Meta(ge=0, le=0.9)]
    seed: Annotated[int, Meta(ge=0, le=10**9)]
    rate_changes: Annotated[tuple[tuple[Epoch, Rate], ...], Meta(max_length=1000)] = ()

    def __post_init__(self) -> None:
        if self.loss == "cross-entropy" and not self.points.class_count:
            raise ValueError("cross-entropy needs classes")

    def before(self, epoch: int) -> "PlaygroundSetting":
        """This setting without the rate changes that come after `epoch`."""
        return replace(self, rate_changes=tuple(change for change in self.rate_changes if change[0] < epoch))

    def rate_schedule(self, start: int, end: int) -> list[tuple[int, float]]:
        """The (number of epochs, learning rate) pairs from `start` to `end`."""
        rates = dict(sorted({0: self.rate, **dict(self.rate_changes)}.items()))
        spans = zip(rates, [*rates, end][1:], rates.values(), strict=True)
        return [(count, rate) for first, last, rate in spans if (count := min(last, end) - max(first, start)) > 0]


class Frame(Struct, forbid_unknown_fields=True):
    """A tab's request for the state after an epoch."""

    tab: Annotated[str, Meta(max_length=40)]
    setting: PlaygroundSetting
    epoch: Epoch


class Training:
    """A network and its training state."""

    def __init__(self, setting: PlaygroundSetting) -> None:
        self.setting, self.classes = setting, setting.points.class_count
        self.points, self.answers = setting.points.make(setting.seed)
        self.reach = REACH if setting.points.name == "own" else round(float(abs(self.points).max()) + 0.12, 1)
        self.kept, self.held = split(self.answers, 0.25)
        # A short last batch would round differently in short runs and in a long one, so it is filled from the first.
        self.batch_size = max(min(setting.batch_size, len(self.kept)), 1)
        self.fed = np.resize(self.kept, len(self.kept) + -len(self.kept) % self.batch_size)
        self.x = inputs_of(self.points, setting.features)
        self.one_hot = bool(self.classes) and setting.loss != "cross-entropy"
        self.targets = gn.one_hot(self.answers, self.classes) if self.one_hot else self.answers
        mg.seed(setting.seed)
        self.model, self.loss = self._network(), _LOSSES[setting.loss]()
        kind, self.options = _OPTIMIZERS[setting.optimizer]
        self.options = self.options | ({"weight_decay": setting.strength} if setting.penalty == "l2" else {})
        self.optimizer = kind(self.model.parameters(), lr=setting.rate, **self.options)
        self.random_state = mg.random.get_state()  # each frame may be computed in another thread
        self.epoch, self.diverged = 0, False
        self.curve = [self._losses()]

    def _network(self) -> gn.Sequential:
        setting, model, width = self.setting, gn.Sequential(), len(self.setting.features)
        for units in setting.layers:
            model.append(gn.Linear(width, units)).append(_ACTIVATORS[setting.activator]())
            if setting.dropout:
                model.append(gn.Dropout(setting.dropout))
            width = units
        model.append(gn.Linear(width, self.classes or 1))
        return model.append(gn.Softmax()) if self.one_hot else model

    def _losses(self) -> tuple[float, ...]:
        """The epoch, and the loss without any penalty on the training and the validation points."""
        self.outputs = gn.predict(self.model, self.x) if len(self.x) else self.x
        parts = self.kept, self.held
        return self.epoch, *(self.loss(self.outputs[x], self.targets[x]).item() if len(x) else np.nan for x in parts)

    @cached_property
    def guessing_loss(self) -> float:
        """The training loss of giving every point the mean answer, or each class's frequency."""
        answers = self.answers[self.kept]
        mean = (gn.one_hot(answers, self.classes) if self.classes else answers).mean(axis=0)
        guess = np.log(mean + 1e-30) if self.setting.loss == "cross-entropy" else mean
        return float(self.loss(np.tile(guess, (len(answers), 1)), self.targets[self.kept]).item())

    def weights(self) -> list[np.ndarray]:
        """Each layer's matrix."""
        return [layer.weight.numpy() for layer in self.model if isinstance(layer, gn.Linear)]

    def train_to(self, end: int, job: Job) -> None:
        """Go on until the end of this epoch, or until training diverges."""
        chunk = min(max(end // 40, _MIN_CHUNK), _MAX_CHUNK)
        for count, rate in self.setting.rate_schedule(self.epoch, end) if len(self.kept) else ():
            self.optimizer.lr = rate
            for done in range(0, count, chunk):
                job.check()
                if not self.diverged:
                    self._train(min(chunk, count - done))
                if end - self.epoch > _MAX_CHUNK:
                    job.progress = {"epoch": self.epoch}

    def _train(self, epochs: int) -> None:
        loss, strength = self.loss, self.setting.strength
        weights = [layer.weight for layer in self.model if isinstance(layer, gn.Linear)]

        def with_l1(outputs: mg.Tensor, targets: mg.Tensor) -> mg.Tensor:
            return loss(outputs, targets) + strength * sum(abs(weight).sum() for weight in weights)

        mg.random.set_state(self.random_state)
        try:
            gn.fit(
                self.model,
                self.x[self.fed],
                self.targets[self.fed],
                loss=with_l1 if self.setting.penalty == "l1" else loss,
                optimizer=self.optimizer,
                epochs=epochs,
                batch_size=self.batch_size,
                shuffle=False,  # so that many short runs equal one long one
                progress=False,
            )
        except gn.DivergenceError as error:
            epochs, self.diverged = error.history.epochs if error.history else 0, True
        self.random_state, self.epoch = mg.random.get_state(), self.epoch + epochs
        if len(self.curve) > 1 and self.curve[-1][0] - self.curve[-2][0] < self.epoch / _CURVE_POINTS:
            self.curve.pop()
        self.curve.append(self._losses())

    def picture(self) -> dict[str, Any]:
        """All that the page draws."""
        held = np.isin(np.arange(len(self.x)), self.held)
        return {
            "epoch": self.epoch,
            "diverged": self.diverged,
            "diagnosis": diagnose(self) if len(self.kept) else None,
            "curve": self.curve,
            "accuracy": self._accuracies(),
            "errors": self._mean_errors(),
            "classes": self.classes,
            "reach": self.reach,
            "points": np.column_stack([self.points, self.answers, held]).astype(float).round(3),
            "map": self._map(),
            "units": self._units(),
            "weights": self.weights(),
            "script": self._script(),
        }

    def _accuracies(self) -> list[float | None]:
        if not (self.classes and len(self.x)):
            return [None, None]
        right = self.outputs.argmax(axis=1) == self.answers
        return [right[rows].mean() if len(rows) else None for rows in (self.kept, self.held)]

    def _mean_errors(self) -> list[float | None]:
        if self.classes or not len(self.x):
            return [None, None]
        errors = abs(self.outputs - self.answers)
        return [errors[rows].mean() if len(rows) else None for rows in (self.kept, self.held)]

    def _map(self) -> dict[str, bytes]:
        """At each pixel, a regression's value, or the likeliest class and its lead in probability over the next."""
        outputs = self.layer_outputs(grid(MAP_SIDE, self.reach))[-1]
        if not self.classes:
            return {"values": as_bytes(outputs, -1, 1)}
        second, first = np.sort(outputs, axis=1)[:, -2:].T
        return {"winners": outputs.argmax(axis=1).astype(np.uint8).tobytes(), "leads": as_bytes(first - second, 0, 1)}

    def _units(self) -> list[list[bytes]]:
        """Each unit's picture, layer by layer. One that goes beyond ±1 is scaled to fit."""
        pixels = grid(UNIT_SIDE, self.reach)
        layers = [inputs_of(pixels, tuple(FEATURES)), *self.layer_outputs(pixels)]
        return [[as_bytes(unit / max(1, abs(unit).max()), -1, 1) for unit in layer.T] for layer in layers]

    def layer_outputs(self, points: np.ndarray) -> list[np.ndarray]:
        """What each hidden layer gives at these points, and then the value or the classes' probabilities."""
        x, outputs = mg.Tensor(inputs_of(points, self.setting.features)), []
        with mg.no_grad():
            for layer in self.model:
                if not isinstance(layer, gn.Dropout | gn.Softmax):
                    x = layer(x)
                    outputs += [] if isinstance(layer, gn.Linear) else [x.numpy()]
            return [*outputs, (mg.softmax(x, 1) if self.classes else x).numpy()]

    def _script(self) -> str:
        setting = self.setting
        targets = f"gn.one_hot(answers, {self.classes})" if self.one_hot else "answers"
        l1 = _L1_CODE.format(setting.strength) if setting.penalty == "l1" else ""
        return f"""\
import numpy as np

import gophernet as gn
import minigrad as mg
from gophernet.data import split

{setting.points.code(setting.seed)}
inputs = np.column_stack([{", ".join(FEATURES[name][1] for name in setting.features)}]).astype(np.float32)
targets = {targets}
kept, held = split(answers, 0.25)
fed = np.resize(kept, {len(self.fed)})  # whole batches: a short last one is filled from the first

mg.seed({setting.seed})
model = {sequential_code(self.model)}
loss = gn.{type(self.loss).__name__}()
optimizer = gn.{type(self.optimizer).__name__}(model.parameters(){arguments_code(self.options)})
{l1}
for epochs, rate in {setting.rate_schedule(0, self.epoch) or [(0, setting.rate)]}:
    optimizer.lr = rate
    gn.fit(
        model,
        inputs[fed],
        targets[fed],
        loss={"with_l1" if l1 else "loss"},
        optimizer=optimizer,
        epochs=epochs,
        batch_size={self.batch_size},
        shuffle=False,
    )

outputs = gn.predict(model, inputs)
for name, rows in ("Training", kept), ("Validation", held):
    if len(rows):
        print(f"{{name}} loss {{loss(outputs[rows], targets[rows]).item():.4f}}")
"""


_L1_CODE = """\
weights = [layer.weight for layer in model if isinstance(layer, gn.Linear)]


def with_l1(outputs, targets):
    return loss(outputs, targets) + {} * sum(abs(weight).sum() for weight in weights)

"""


def formulas(asked: PlaygroundSetting, job: Job) -> str:
    """The forward and backward equations of one batch, as the engine derives them."""
    training = Training(asked)
    if not len(training.kept):
        raise ValueError("Place some points first.")
    rows = training.kept[: asked.batch_size]
    x, targets = mg.Tensor(training.x[rows], name="X"), mg.Tensor(training.targets[rows], name="T")
    return str(mg.explain(training.loss(training.model.eval()(x), targets)))


class _Tab:
    """A tab's latest network. Its requests take turns, since a cancelled one trains on until its next check."""

    def __init__(self) -> None:
        self.training: Training | None = None
        self.lock = threading.Lock()

    def frame(self, asked: Frame, job: Job) -> dict[str, Any]:
        while not self.lock.acquire(timeout=0.05):
            job.check()
        try:
            job.check()  # a request that was overtaken must not replace the newer network
            training = self.training
            if not (
                training
                and training.epoch <= asked.epoch
                and training.setting.before(training.epoch + training.diverged)
                == asked.setting.before(training.epoch + training.diverged)
            ):
                training = self.training = Training(asked.setting)
            training.setting = asked.setting
            training.train_to(asked.epoch, job)
            return training.picture()
        finally:
            self.lock.release()


class Playground:
    """The tabs that asked most recently."""

    def __init__(self) -> None:
        self.tab = lru_cache(MAX_TABS)(lambda name: _Tab())

    def frame(self, asked: Frame, job: Job) -> dict[str, Any]:
        """Train up to the epoch that is asked for, and describe the network there."""
        return self.tab(asked.tab).frame(asked, job)
