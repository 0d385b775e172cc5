"""Why the playground's network does not learn, in words, and the change of setting that is the way back.

A well-trained network has dead and saturated units too, so they count only while its loss is still poor.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

if TYPE_CHECKING:
    from .playground import Training

_USUAL_RATES = {"sgd": 0.1, "momentum": 0.03, "rmsprop": 0.005, "adam": 0.01}
_POOR, _NO_BETTER = 0.6, 0.95  # fractions of the loss of guessing
_FAR_ABOVE = 3  # times the loss at the start
_NEARLY_ALL_POINTS, _MOST_UNITS = 0.9, 0.75
_TINY_WEIGHT = 0.05
_SETTLING_EPOCHS = 30  # RMSprop's first steps are its longest, and a network often recovers from them

_STUCK = "The network is stuck."
_SATURATED = "saturated: nearly every point pushes them to a flat end of their curve"
_DEAD = "dead: at nearly every point they give 0"
# Each activator's word for a unit with next to no slope, and the test of its outputs.
_FLAT: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "tanh": (_SATURATED, lambda out: abs(out) > 0.99),
    "sigmoid": (_SATURATED, lambda out: abs(2 * out - 1) > 0.99),
    "relu": (_DEAD, lambda out: out == 0),
    "gelu": (_DEAD, lambda out: abs(out) < 0.01),
}


class Diagnosis(Struct):
    """What is wrong and why. `remedy` names the `changes` of setting, and `flat` marks units in each hidden layer."""

    title: str
    reason: str
    remedy: str
    changes: dict[str, Any]
    flat: list[np.ndarray] = []


def diagnose(training: "Training") -> Diagnosis | None:
    """What keeps this network from learning, or None if nothing is plainly wrong."""
    setting, epoch = training.setting, training.epoch
    rate = max(rate for _, rate in setting.rate_schedule(0, epoch + training.diverged) or [(0, setting.rate)])
    usual = _USUAL_RATES[setting.optimizer]
    lower = max(float(f"{min(usual, rate / 3):.1g}"), 1e-6)
    slower: tuple[str, dict[str, Any]] = f"Start again at rate {lower:g}", {"rate": lower}
    if setting.activator == "sigmoid" and setting.layers:  # it learns very slowly at the usual rates
        slower = f"Start again with tanh at rate {lower:g}", {"rate": lower, "activator": "tanh"}
    overshoot = f"At rate {rate:g} the steps are so long that they overshoot, and leave the network worse than before."
    if training.diverged:
        return Diagnosis(f"Training diverged in epoch {epoch + 1}: the weights overflowed.", overshoot, *slower)

    start, loss, guessing = training.curve[0][1], training.curve[-1][1], training.guessing_loss
    too_high = rate > 3 * usual  # at a usual rate, a poor loss may be the best that noisy points allow
    if epoch < _SETTLING_EPOCHS or loss <= (_POOR if too_high else _NO_BETTER) * guessing or not guessing > 0:
        return None
    if setting.penalty != "none" and any(abs(weights).max() < _TINY_WEIGHT for weights in training.weights()):
        reason = "The penalty outweighs the loss, and has shrunk a whole layer's weights to almost nothing."
        remedy, changes = slower if too_high else ("Start again", {})
        return Diagnosis(_STUCK, reason, f"{remedy} without the penalty", changes | {"penalty": "none"})

    if setting.activator in _FLAT:
        state, is_flat = _FLAT[setting.activator]
        hidden = training.layer_outputs(training.points[training.kept])[:-1]
        flat = [is_flat(outputs).mean(axis=0) >= _NEARLY_ALL_POINTS for outputs in hidden]
        if any(layer.mean() >= _MOST_UNITS for layer in flat):
            reason = f"The units marked × are {state}. With no slope there, they pass on no gradient to learn from."
            if state == _DEAD and not too_high:
                reason += " A tanh unit cannot die."
                return Diagnosis(_STUCK, reason, "Start again with tanh", {"activator": "tanh"}, flat)
            reason += f" The long steps of rate {rate:g} did this, and short steps will hardly undo it."
            return Diagnosis(_STUCK, reason, *slower, flat)

    # Such a loss swings widely, so a recent peak counts. So does an old one, if nothing has been learned since.
    since = 0 if loss > _NO_BETTER * guessing else 0.75 * epoch
    peak = np.max([then for at, then, _ in training.curve if at >= since])
    if not peak < _FAR_ABOVE * max(start, guessing):
        return Diagnosis("The loss has jumped far above its start.", overshoot, *slower)
    return None
