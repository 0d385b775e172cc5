"""Random programs, each of which runs on NumPy arrays and on tensors alike.

A program is grown from a `random.Random`, with real values beside it, so that every op is valid and stays clear of
kinks and overflow. Any earlier value may be used again, any number of times.
"""

import math
import string

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import minigrad as mg

SMALL = (1, 2, 2, 3, 3, 4, 5)
AWKWARD = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33)
SPECIAL = (0.0, 1.0, -1.0, math.nan, math.inf, -math.inf)
MARGIN = 1e-3  # the least distance from a kink


class Unsuitable(Exception):
    pass


def need(condition):
    if not condition:
        raise Unsuitable


def apart(x, y=0):
    need(not np.any(np.abs(x - y) < MARGIN))


def ours(name, on_arrays):
    return lambda x, *args: getattr(mg, name)(x, *args) if isinstance(x, mg.Tensor) else on_arrays(x, *args)


def _log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _windows(x, size, stride):
    view = sliding_window_view(x, size, range(x.ndim - len(size), x.ndim))
    return view[(..., *[slice(None, None, step) for step in stride], *[slice(None)] * len(size))]


sigmoid = ours("sigmoid", lambda x: 1 / (1 + np.exp(-x)))
linear = ours("linear", lambda x, weight, bias: x @ weight.T + bias)
relu = ours("relu", lambda x: np.maximum(x, 0))
log_softmax, windows = ours("log_softmax", _log_softmax), ours("windows", _windows)
SMOOTH = [
    *(np.negative, np.tanh, np.sin, np.square, np.arctan, sigmoid),
    lambda x: np.exp(-x * x),
    lambda x: np.log(1 + x * x),
    lambda x: np.sqrt(1 + x * x),
    lambda x: (2 + x * x) ** -0.75,
    lambda x: 0.5 * x + 1,
]


class Program:
    def __init__(self, rng, steps, sizes=SMALL, dtypes=("float64",), limit=200, special=False, extreme=False, only=()):
        """`only` names the ops to choose from, if not all those whose names start with "make_"."""
        self.rng, self.sizes, self.dtypes, self.limit, self.special = rng, sizes, dtypes, limit, special
        self.numbers = np.random.default_rng(rng.getrandbits(32))
        self.inputs, self.values, self.steps = [], [], []
        self.fresh(self.shape())
        makers = [getattr(self, name) for name in only or OPS]
        makers += [self.magnify] * (len(makers) // 2 if extreme else 0)
        while len(self.steps) - len(self.inputs) < steps:
            before = len(self.inputs), len(self.steps)
            try:
                with np.errstate(all="ignore"):
                    self.grow(rng.choice(makers))
            except Unsuitable:
                del self.inputs[before[0] :], self.steps[before[1] :], self.values[before[1] :]
        used = {i for _, _, operands in self.steps for i in operands}
        self.ends = [i for i in range(len(self.steps)) if i not in used]

    def __repr__(self):
        lines = zip(self.steps, self.values, strict=True)
        return "\n".join(
            f"{i} = {name}{list(uses)}: {x.dtype}{x.shape}" for i, ((name, _, uses), x) in enumerate(lines)
        )

    def run(self, *inputs):
        """Every value of the program."""
        values, given = [], iter(inputs)
        for _, function, operands in self.steps:
            values.append(function(*[values[i] for i in operands]) if function else next(given))
        return values

    def outputs(self, *inputs):
        values = self.run(*inputs)
        return [values[i] for i in self.ends]

    def total(self, *inputs):
        return sum(np.sum(np.sin(x + 1)) for x in self.outputs(*inputs))

    def grow(self, maker):
        first = len(self.values) - 1 if self.rng.random() < 0.6 else self.rng.randrange(len(self.values))
        function, *others = maker(self.values[first])
        operands = (first, *others)
        value = np.asarray(function(*[self.values[i] for i in operands]))
        need(value.size <= self.limit and value.ndim <= 5 and not np.any(np.abs(value[np.isfinite(value)]) > 30))
        self.steps.append((maker.__name__, function, operands))
        self.values.append(value)

    # Choices

    def shape(self):
        rank = self.rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4])
        while math.prod(shape := self.rng.choices(self.sizes, k=rank)) > self.limit:
            pass
        return tuple(shape)

    def fresh(self, shape, scale=1.0):
        need(math.prod(shape) <= self.limit)
        value = np.array(self.numbers.normal(size=shape) * scale, self.rng.choice(self.dtypes))
        if self.special and value.size and self.rng.random() < 0.5:
            value.flat[self.rng.randrange(value.size)] = self.rng.choice(SPECIAL)
        self.inputs.append(value)
        self.steps.append(("input", None, ()))
        self.values.append(value)
        return len(self.values) - 1

    def partner(self, x):
        """An earlier value, or a new input, that broadcasts against `x`."""
        pairs = [zip(x.shape[::-1], y.shape[::-1], strict=False) for y in self.values]
        fitting = [i for i, pair in enumerate(pairs) if all(m == n or 1 in (m, n) for m, n in pair)]
        if self.rng.random() < 0.6:
            return self.rng.choice(fitting)
        return self.fresh([self.rng.choice([n, n, 1]) for n in x.shape[self.rng.randint(0, x.ndim) :]])

    def axis(self, x):
        need(x.ndim and x.size)
        return self.rng.randrange(-x.ndim, x.ndim)

    def axes(self, x):
        return tuple(self.rng.sample(range(x.ndim), self.rng.randint(0, x.ndim)))

    def index(self, x, fancy):
        rng, index, count = self.rng, [], self.rng.choice(self.sizes)
        for n in x.shape[: rng.randint(1, 5)]:
            ends = [rng.choice([None, None, rng.randint(-n, n)]) for _ in range(2)]
            options = [slice(None), slice(*ends, rng.choice([1, 1, 2, 3, -1, -2]))]
            if n:
                options += [rng.randrange(-n, n)]
                options += [self.numbers.integers(-n, n, rng.choice([(count,), (2, 1)]))] * 3 * fancy
            index += [None] * (rng.random() < 0.1) + [rng.choice(options)]
        need(x[tuple(index)].size or rng.random() < 0.1)
        return tuple(index)

    # Ops. Each returns a function, and the operands that it takes after `x`.

    def make_smooth(self, x):
        return [self.rng.choice(SMOOTH)]

    def make_kink(self, x):
        apart(x)
        return [self.rng.choice([relu, np.abs, lambda x: np.where(x > 0, np.sqrt(x), x)])]

    def make_arithmetic(self, x):
        return self.rng.choice([np.add, np.subtract, np.multiply, lambda x, y: x / (1 + y * y)]), self.partner(x)

    make_more_arithmetic = make_arithmetic

    def make_choice(self, x):
        apart(x, self.values[other := self.partner(x)])
        return self.rng.choice([np.maximum, np.minimum, lambda x, y: np.where(x < y, x * y, 2)]), other

    def magnify(self, x):
        """There and back, by way of the subnormal numbers or the largest ones. Sums meet only ordinary sizes."""
        need(x.ndim and x.size and np.isfinite(x).all())
        tiny, huge = float(np.finfo(x.dtype).tiny), float(np.finfo(x.dtype).max) / 100
        keep, axis = self.numbers.random(x.shape) < 0.5, self.axis(x)
        options = [
            lambda x: x * (tiny / 64) / (tiny / 64),
            lambda x: x * huge / huge,
            lambda x: np.log(np.where(keep, 1 + x * x, 0) + tiny / 2) / -math.log(tiny),
            lambda x: np.exp(log_softmax(np.where(keep, x, -huge) * 0.3, axis)),
        ]
        return [self.rng.choice(options)]

    def make_mask(self, x):
        keep = self.numbers.random(x.shape[self.rng.randint(0, x.ndim) :]) < 0.5
        return [lambda x: np.where(keep, x, 0)]

    def make_cast(self, x):
        need((dtype := self.rng.choice(self.dtypes)) != x.dtype)
        return [lambda x: x.astype(dtype)]

    def make_sum(self, x):
        function, axes, keep = self.rng.choice([np.sum, np.mean, np.var]), self.axes(x), self.rng.random() < 0.5
        need(x.size or function is np.sum)
        return [lambda x: function(x, axis=axes, keepdims=keep)]

    def make_extreme(self, x):
        function, sign = self.rng.choice([(np.max, -1), (np.min, 1)])
        axis, keep = self.axis(x), self.rng.random() < 0.5
        apart(np.diff(np.moveaxis(np.sort(sign * x, axis), axis, -1)[..., :2]))
        if self.rng.random() < 0.7:
            return [lambda x: function(x, axis, keepdims=keep)]
        return [lambda x: np.take_along_axis(x + 0, np.argmin(sign * x, axis, keepdims=True), axis)]

    def make_along_axis(self, x):
        function, axis = self.rng.choice([np.cumsum, np.flip, log_softmax]), self.axis(x)
        return [lambda x: function(x, axis)]

    def make_transpose(self, x):
        order = self.rng.sample(range(x.ndim), x.ndim)
        return [lambda x: np.transpose(x, order)]

    def make_reshape(self, x):
        shape, rest = [], x.size
        while rest and self.rng.random() < 0.6:
            shape.append(self.rng.choice([n for n in range(1, 34) if rest % n == 0]))
            rest //= shape[-1]
        shape.insert(self.rng.randint(0, len(shape)), rest)
        return [lambda x: x.reshape(shape)]

    def make_broadcast(self, x):
        shape = [self.rng.choice(self.sizes) if n == 1 else n for n in (1, *x.shape)[self.rng.randint(0, 1) :]]
        return [lambda x: np.broadcast_to(x, shape)]

    def make_index(self, x):
        index = self.index(x, fancy=self.rng.random() < 0.5)
        return [lambda x: x[index]]

    def make_assignment(self, x):
        index = self.index(x, fancy=self.rng.random() < 0.5)
        need(x.ndim)

        def assigned(x, y):
            x = x.copy()
            x[index] = y
            return x

        return assigned, self.fresh(x[index].shape[self.rng.randint(0, 1) :])

    def make_join(self, x):
        axis, shape = self.axis(x), list(x.shape)
        shape[axis] = self.rng.choice(self.sizes)
        return lambda x, y: np.concatenate([x, y, x], axis), self.fresh(shape)

    def make_pad(self, x):
        need(x.ndim and x.size)
        widths, mode = self.numbers.integers(0, 3, (x.ndim, 2)), self.rng.choice(["constant", "constant", "edge"])
        return [lambda x: np.pad(x, widths, mode)]

    def make_windows(self, x):
        need(x.ndim and x.size)
        size = tuple(self.rng.randint(1, min(n, 3)) for n in x.shape[-self.rng.randint(1, 2) :])
        stride = self.rng.choice([size, tuple(self.rng.randint(1, 3) for _ in size)])
        return [lambda x: windows(x, size, stride)]

    def convolve(self, x):
        need(2 <= x.ndim <= 4 and x.size)
        shape, taps = (1, 1, *x.shape)[-4:], 3
        widths = [(0, 0), (0, 0), *self.numbers.integers(0, 3, (2, 2)).tolist()]
        need(all(size + sum(width) >= taps for size, width in zip(shape[2:], widths[2:], strict=True)))
        filters = self.fresh((self.rng.choice(self.sizes), shape[1], taps, taps), (shape[1] * taps**2) ** -0.5)

        def convolved(x, filters):
            patches = windows(np.pad(x.reshape(shape), widths), (taps, taps), (1, 1))
            return np.einsum("nchwij,ocij->nohw", patches, filters)

        return convolved, filters

    def make_matmul(self, x):
        need(x.ndim)
        if x.ndim > 1 and self.rng.random() < 0.2:
            return [lambda x: x @ x.mT / max(1, x.shape[-1])]
        batch = [self.rng.choice([n, 1]) for n in x.shape[self.rng.randint(0, x.ndim) : -2]]
        return np.matmul, self.fresh((*batch, x.shape[-1], self.rng.choice(self.sizes)), (1 + x.shape[-1]) ** -0.5)

    def make_linear(self, x):
        need(x.ndim)
        weight = self.fresh((self.rng.choice(self.sizes), x.shape[-1]), (1 + x.shape[-1]) ** -0.5)
        return linear, weight, self.fresh(self.values[weight].shape[:1])

    def make_einsum(self, x):
        rng, left = self.rng, string.ascii_lowercase[: x.ndim]
        sizes = dict(zip(left, x.shape, strict=True), y=rng.choice(self.sizes), z=rng.choice(self.sizes))
        right = "".join(rng.sample(list(sizes), rng.randint(1, len(sizes))))
        letters = list(dict.fromkeys(left + right))
        out = "".join(rng.sample(letters, rng.randint(0, len(letters))))
        terms = math.prod(sizes[letter] for letter in letters if letter not in out)
        need(terms * math.prod(sizes[letter] for letter in out) <= 100 * self.limit)
        other = self.fresh([sizes[letter] for letter in right], (1 + terms) ** -0.5)
        return lambda x, y: np.einsum(f"{left},{right}->{out}", x, y), other


OPS = [name for name in sorted(vars(Program)) if name.startswith("make_")]
