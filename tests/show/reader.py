"""Reads printed formulas as a person would, and computes them with NumPy alone."""

import ast
import math
import re

import numpy as np

TOKEN = re.compile(r'\s*(\d+\.?\d*(?:e[+-]\d+)?|[A-Za-zθδ][A-Za-z0-9_₀-₉]*|[⁰¹²³⁴-⁹]+|"[^"]*"|\[[^\]]*\]|\S)')
SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")
COMPARISONS = {
    "<": np.less,
    "≤": np.less_equal,
    "=": np.equal,
    "≠": np.not_equal,
    "∧": np.logical_and,
    "∨": np.logical_or,
}


def placed(x, where, shape):
    out = np.zeros(shape)
    np.add.at(out, where, x)
    return out


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "log", "log1p", "sqrt", "sin", "cos", "tanh", "abs", "maximum")},
    **{name: getattr(np, name) for name in ("where", "sum", "max", "cumsum", "reshape", "transpose")},
    "σ": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "relu": lambda x: np.maximum(x, 0),
    "softplus": lambda x: np.logaddexp(x, 0),
    "xor": np.logical_xor,
    "broadcast": np.broadcast_to,
    "log_softmax": lambda x, axis: x - np.log(np.exp(x).sum(axis, keepdims=True)),
    "softmax": lambda x, axis: np.exp(x) / np.exp(x).sum(axis, keepdims=True),
    "one_hot": lambda labels, classes: np.eye(int(classes))[labels.astype(int)],
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "einsum": lambda a, b, terms: np.einsum(terms, a, b),
    "unslice": lambda x, ranges, shape: placed(x, ranges, shape),
    "gather": lambda x, *index: x[tuple(i.astype(int) for i in index)],
    "scatter_add": lambda x, *index, shape: placed(x, tuple(i.astype(int) for i in index), shape),
}


class Row:
    """A transposed vector."""

    def __init__(self, vector):
        self.vector = vector


def side_by_side(a, b):
    if isinstance(a, Row):
        assert b.ndim == 1
        return a.vector @ b
    if isinstance(b, Row):
        assert a.ndim == 1
        return np.outer(a, b.vector)
    assert a.ndim > 1
    return a @ b


def index(token):
    parts = [part.split(":") for part in token[1:-1].split(", ")]
    return tuple(int(p[0]) if len(p) == 1 else slice(*[int(x) if x else None for x in p]) for p in parts)


class Reader:
    def __init__(self, text, values):
        self.matches, self.values, self.at = list(TOKEN.finditer(text)), values, 0
        self.tokens = [match[1] for match in self.matches] + [None, None]

    def take(self, *options):
        token = self.tokens[self.at]
        if options and token not in options:
            return None
        self.at += 1
        return token

    def comparison(self):
        value = self.sum()
        sign = self.take(*COMPARISONS)
        return COMPARISONS[sign](value, self.sum()).astype(float) if sign else value

    def sum(self):
        value = -self.product() if self.take("−") else self.product()
        while sign := self.take("+", "−"):
            value = value + self.product() if sign == "+" else value - self.product()
        return value

    def product(self):
        value = self.factor()
        while sign := self.take("⊙", "·", "/"):
            other = self.factor()
            assert sign != "·" or not value.ndim or not other.ndim
            value = value / other if sign == "/" else value * other
        return value

    def factor(self):
        if self.take("Σ"):
            return np.sum(self.postfix())
        coefficient = self.tokens[self.at][0].isdigit() or self.tokens[self.at] == "½"
        value = self.postfix()
        following = self.tokens[self.at]
        if following and (following == "(" or following[0].isalpha()):
            return value * self.factor() if coefficient else side_by_side(value, self.postfix())
        return value

    def postfix(self):
        value = self.atom()
        while token := self.tokens[self.at]:
            if self.take("ᵀ"):
                value = Row(value) if value.ndim == 1 else value.mT
            elif self.take("^"):
                value = value ** self.atom()
            elif token[0] in "⁰¹²³⁴⁵⁶⁷⁸⁹":
                value = value ** int(self.take().translate(SUPERSCRIPTS))
            elif token[0] == "[":
                value = value[index(self.take())]
            else:
                break
        return value

    def atom(self):
        token = self.take()
        if token == "(":
            value = self.comparison()
            assert self.take(")")
            return value
        if token in FUNCTIONS:
            return self.call(token)
        return np.float64(token) if token[0].isdigit() else np.float64(0.5) if token == "½" else self.values[token]

    def literal(self):
        text = self.take()
        while text[0] == "(" and text[-1] != ")":
            text += self.take()
        return index(text) if text[0] == "[" else ast.literal_eval(text)

    def call(self, name):
        assert self.take("(")
        args, settings = [], {}
        while not self.take(")"):
            if self.matches[self.at + 1][0] == "=":  # with no space before it
                key, _ = self.take(), self.take()
                settings[key] = self.literal()
            else:
                args.append(self.literal() if args and name in ("reshape", "broadcast") else self.comparison())
            self.take(",")
        return np.asarray(FUNCTIONS[name](*args, **settings), float)


def evaluate(explanation):
    """The value of every printed line, by its left side."""
    values = {name: value.astype(float) for name, value in explanation.given.items()}
    for line in str(explanation).partition("Forward\n")[2].splitlines():
        left, equals, right = line.partition("    (this is")[0].partition(" = ")
        if equals:
            reader = Reader(right, values)
            assert left.strip() not in values
            values[left.strip()] = reader.comparison()
            assert reader.take() is None, line
    return values
