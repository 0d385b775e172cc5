"""Recurrent layers, which carry a state along a sequence, and their cells, which take a single step.

A step gets two projections, `from_input` and `from_hidden`. Each holds the gates' pre-activations side by side.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import minigrad as mg

from ..checks import choice, float_type, number, whole
from ..module import Layer, as_floats
from ..parameter import Parameter, uniform
from .basic import OutOfRange, dropout

State = tuple[mg.Tensor, ...]  # the hidden state, and for an LSTM the cell state too
_NONLINEARITIES = {"tanh": mg.tanh, "relu": mg.relu}
# While `fit` or `predict` checks a model, each layer that reads along its first axis adds itself and that length.
sequence_lengths: ContextVar[list[tuple[Any, int]] | None] = ContextVar("sequence_lengths", default=None)


def note_length(layer: Any, x: mg.Tensor) -> None:
    if (x.ndim == 2 or not layer.batch_first) and (lengths := sequence_lengths.get()) is not None:
        lengths.append((layer, len(x)))


def _plain_step(layer: Any, from_input: mg.Tensor, from_hidden: mg.Tensor, state: State) -> State:
    return (_NONLINEARITIES[layer.nonlinearity](from_input + from_hidden),)


def _gru_step(layer: Any, from_input: mg.Tensor, from_hidden: mg.Tensor, state: State) -> State:
    (x_reset, x_update, x_new), (reset, update, new) = (
        mg.split(from_input, 3, -1),
        mg.split(from_hidden, 3, -1),
    )
    candidate = mg.tanh(x_new + mg.sigmoid(x_reset + reset) * new)
    return (candidate + mg.sigmoid(x_update + update) * (state[0] - candidate),)


def _lstm_step(layer: Any, from_input: mg.Tensor, from_hidden: mg.Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = mg.split(from_input + from_hidden, 4, -1)
    cell = mg.sigmoid(forget_gate) * state[1] + mg.sigmoid(input_gate) * mg.tanh(candidate)
    return mg.sigmoid(output_gate) * mg.tanh(cell), cell


def _real_steps(lengths: mg.Tensor, shape: tuple[int, ...]) -> mg.Tensor:
    """True at each (step, row, 0) that is not padding."""
    steps, rows = shape[0], shape[1:-1]
    message = f"lengths must be whole numbers from 0 to {steps}, one for each row: shape {rows}."
    if lengths.shape != rows or lengths.dtype.kind not in "iu":
        raise ValueError(f"{message} These are {lengths.dtype} of shape {lengths.shape}.")
    try:
        checked = mg.lookup(mg.arange(steps + 1), lengths)  # compiled code checks an index too
    except IndexError:
        raise OutOfRange(message) from None
    return mg.moveaxis(mg.arange(steps) < checked[..., None], -1, 0)[..., None]


class _Recurrence(Layer):
    """The weights, under PyTorch's keys, and the checks that layers and cells share."""

    _step: Callable[..., State]
    _gates: int
    _states = 1

    def __init__(self, input_size: int, hidden_size: int, bias: bool, dtype: Any) -> None:
        super().__init__()
        self.input_size, self.hidden_size = whole("input_size", input_size), whole("hidden_size", hidden_size)
        self.bias, self.dtype = bool(bias), float_type(dtype)

    def _add_weights(self, suffix: str, inputs: int) -> None:
        rows = self._gates * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, inputs), "weight_hh": (rows, self.hidden_size)}
        for name, shape in (shapes | dict.fromkeys(["bias_ih", "bias_hh"] if self.bias else [], (rows,))).items():
            setattr(self, name + suffix, Parameter(uniform(shape, self.hidden_size, self.dtype)))

    def _linear(self, x: mg.Tensor, key: str) -> mg.Tensor:
        return mg.linear(x, getattr(self, f"weight_{key}"), getattr(self, f"bias_{key}") if self.bias else None)

    def _first_state(self, hx: Any, shape: tuple[int, ...]) -> State:
        if hx is None:
            return tuple(mg.zeros(shape, self.dtype) for _ in range(self._states))
        parts = hx if self._states == 2 and isinstance(hx, tuple | list) else [hx]
        state = tuple(as_floats(part, self.dtype) for part in parts)
        if [part.shape for part in state] != [shape] * self._states:
            wanted = "a pair (h, c), each" if self._states == 2 else "a tensor"
            given = " and ".join(str(part.shape) for part in state)
            raise ValueError(f"For this input, the state of {self!r} must be {wanted} of shape {shape}, not {given}.")
        return state


class _Cell(_Recurrence):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: Any = None) -> None:
        super().__init__(input_size, hidden_size, bias, dtype)
        self._add_weights("", input_size)

    def forward(self, input: Any, hx: Any = None) -> Any:
        """The next state, from (rows, input_size) and the last state, which is zeros if left out."""
        x = as_floats(input, self.dtype)
        if x.ndim not in (1, 2) or x.shape[-1] != self.input_size:
            raise self._wrong_shape(x, f"one step's rows: (rows, {self.input_size})")
        state = self._first_state(hx, (*x.shape[:-1], self.hidden_size))
        state = self._step(self._linear(x, "ih"), self._linear(state[0], "hh"), state)
        return state if self._states == 2 else state[0]


class RNNCell(_Cell):
    """One step of an `RNN`: `h = cell(x, h)`."""

    _step, _gates = _plain_step, 1

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh", *, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, dtype=dtype)
        self.nonlinearity = choice("nonlinearity", nonlinearity, _NONLINEARITIES)


class GRUCell(_Cell):
    """One step of a `GRU`: `h = cell(x, h)`."""

    _step, _gates = _gru_step, 3


class LSTMCell(_Cell):
    """One step of an `LSTM`: `h, c = cell(x, (h, c))`."""

    _step, _gates, _states = _lstm_step, 4, 2


class _Stack(_Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, dtype)
        self.num_layers, self.dropout = whole("num_layers", num_layers), number("dropout", dropout, 0, 1)
        self.batch_first, self.bidirectional = batch_first, bool(bidirectional)
        for layer in range(num_layers):
            for suffix in self._directions(layer):
                self._add_weights(suffix, hidden_size * (1 + self.bidirectional) if layer else input_size)

    def _directions(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None) -> tuple[mg.Tensor, Any]:
        """Return the top layer's hidden state at every step, and the last state of each layer and direction.

        `lengths` says how many steps of each row are real. The rest is padding, which is skipped and gives zeros.
        """
        x = as_floats(input, self.dtype)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            axes = "rows, length" if self.batch_first else "length, rows"
            raise self._wrong_shape(x, f"a batch of sequences: ({axes}, {self.input_size})")
        note_length(self, x)
        swapped = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if swapped else x
        first = self._first_state(hx, (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1], self.hidden_size))
        real = None if lengths is None else _real_steps(mg.as_tensor(lengths), x.shape)
        x = x if real is None else mg.where(real, x, 0)  # padding may be NaN
        last: list[State] = []
        for layer in range(self.num_layers):
            x, outputs = dropout(x, self.dropout) if layer and self.training and self.dropout else x, []
            for suffix in self._directions(layer):
                state, hidden = self._scan(x, tuple(part[len(last)] for part in first), suffix, real)
                last.append(state)
                outputs.append(hidden)
            x = mg.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        state = tuple(mg.stack(parts) for parts in zip(*last, strict=True))
        return x.swapaxes(0, 1) if swapped else x, state if self._states == 2 else state[0]

    def _scan(self, x: mg.Tensor, first: State, suffix: str, real: mg.Tensor | None) -> tuple[State, mg.Tensor]:
        def advance(state: State, step: tuple[mg.Tensor, mg.Tensor | None]) -> tuple[State, mg.Tensor]:
            from_input, counts = step
            new = self._step(from_input, self._linear(state[0], f"hh{suffix}"), state)
            if counts is None:
                return new, new[0]
            return tuple(mg.where(counts, *pair) for pair in zip(new, state, strict=True)), mg.where(counts, new[0], 0)

        # The input's product needs no state, so all the steps share one large product.
        steps = self._linear(x, f"ih{suffix}"), real
        return mg.loop(advance, first, steps, reverse=suffix.endswith("_reverse"), pure=self._is_unchanged())

    def _is_unchanged(self) -> bool:
        """Will a step run only our own code? A subclass or a patch, here or in a tensor, may have side effects."""
        held = {type(x) for x in vars(self).values() if callable(x) or isinstance(x, mg.Tensor)}
        return type(self) in (RNN, GRU, LSTM) and held <= {Parameter, mg.Tensor} and _patchable() == _UNPATCHED


class RNN(_Stack):
    """The plain recurrent layer: h = tanh(W x + U h + b). `nonlinearity` may be "relu". See `LSTM` for the rest."""

    _step, _gates = _plain_step, 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, dtype=dtype)
        self.nonlinearity = choice("nonlinearity", nonlinearity, _NONLINEARITIES)


class GRU(_Stack):
    """The gated recurrent unit (Cho and others): `outputs, h = gru(x)`. See `LSTM` for the arguments."""

    _step, _gates = _gru_step, 3


class LSTM(_Stack):
    """Long short-term memory (Hochreiter and Schmidhuber): `outputs, (h, c) = lstm(x)`.

    Args:
        input_size: The values at each step.
        hidden_size: The values in the state.
        num_layers: How many are stacked, each reading the outputs of the one below.
        bias: Whether the gates have biases.
        batch_first: Take (rows, length, input_size), as `fit` gives it, rather than (length, rows, input_size).
        dropout: The dropout between stacked layers.
        bidirectional: Read backwards as well, and join the two outputs at each step.
        dtype: float32 or float64.
    """

    _step, _gates, _states = _lstm_step, 4, 2


def _patchable() -> list[Any]:
    """The functions and properties that a user could replace or add to change a step."""
    members = [x for kind in (GRU, LSTM, *RNN.__mro__[:-1], *Parameter.__mro__[:-1]) for x in vars(kind).values()]
    ops = [mg.linear, mg.sigmoid, mg.split, mg.tanh, mg.where, *_NONLINEARITIES.values()]
    return ops + [x for x in members if callable(x) or isinstance(x, property)]


_UNPATCHED = _patchable()
