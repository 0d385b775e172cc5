"""The vector functions, against long-double references and NumPy's answers for special values."""

import math
import operator

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import kernels
from minigrad.compiler.codegen import vector_math

from ..engine.checks import assert_same, quiet

pytestmark = quiet
both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])
REFERENCES = {
    mg.exp: np.exp,
    mg.log: np.log,
    mg.tanh: np.tanh,
    mg.sigmoid: lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),  # a long double may be no wider
    mg.expm1: np.expm1,
    mg.log1p: np.log1p,
    mg.sin: np.sin,
    mg.cos: np.cos,
}


def special(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1, 2, 3, 20, 40, info.max, np.inf, np.nan]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def points(dtype, count=20_000):
    """Numbers of every size, and more of them where the functions change fastest or reach their limits."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    bit_patterns = rng.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype)
    centres = np.array([0, 1, -1, math.log(info.max), math.log(info.tiny), math.log(info.smallest_subnormal)])
    near = rng.choice(centres, count) + rng.normal(size=count) * 10.0 ** rng.integers(-8, 2, count)
    return np.concatenate([special(dtype), bit_patterns, near, rng.uniform(-45, 45, count)], dtype=dtype)


def ulps(actual, exact):
    rounded = exact.astype(actual.dtype)
    settled = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    return np.where(settled, 0, np.abs(actual - exact) / np.spacing(np.abs(rounded)))


@both_widths
def test_vector_functions_are_within_four_ulp(target, dtype):
    x = points(dtype)
    results = mg.jit(lambda x: [function(x) for function in REFERENCES])(x)
    for actual, (function, reference) in zip(results, REFERENCES.items(), strict=True):
        errors = ulps(actual.numpy(), reference(x.astype(np.longdouble)))
        assert errors.max() <= 4, (function.__name__, x[errors.argmax()])


@both_widths
def test_sine_and_cosine_keep_their_digits_at_every_zero_and_stay_within_one(dtype):
    x = (np.arange(-6000, 6000) * (np.pi / 2)).astype(dtype)
    x = np.concatenate([x, x * 1024, np.nextafter(x, 0)])
    for function in mg.sin, mg.cos:
        actual = mg.jit(function)(x).numpy()
        assert ulps(actual, REFERENCES[function](x.astype(np.longdouble))).max() <= 4 and np.abs(actual).max() == 1


def test_float32_powers_are_within_one_ulp(target):
    x = points(np.float32, 3000)
    y = np.random.default_rng(1).permutation(x)
    assert ulps(mg.jit(mg.power)(x, y).numpy(), x.astype(float) ** y).max() <= 1


@both_widths
def test_erf_is_accurate_eagerly_and_compiled(dtype):
    x = points(dtype, 2000)
    for function in mg.erf, mg.jit(mg.erf):
        assert ulps(function(x).numpy(), np.vectorize(math.erf)(x.astype(float))).max() <= 6


@both_widths
def test_special_values_behave_as_in_eager_mode(dtype):
    def everything(x, y):
        pairs = (mg.div, mg.mod, mg.floor_divide, mg.power, mg.maximum, mg.minimum, mg.arctan2, mg.less, mg.not_equal)
        singles = (mg.sqrt, mg.floor, mg.sign, mg.abs, mg.sin, mg.relu, mg.softplus, mg.isfinite)
        table = mg.stack([x + 0 * y, y + 0 * x])
        return [*(f(x, y) for f in pairs), *(f(x) for f in singles), 1 / (x % y), table.max(0), table.argmax(0)]

    x = special(dtype)
    for actual, expected in zip(mg.jit(everything)(x[:, None], x), everything(mg.Tensor(x[:, None]), x), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 4 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integers_wrap_and_divide_as_in_numpy(dtype):
    def everything(x, y):
        names = "add", "sub", "mul", "truediv", "floordiv", "mod", "rshift", "xor", "lt", "ge"
        others = [-x, ~x, abs(x), x**3, x < 0.5, x == 300, x.astype(np.float32), x.astype(np.int16), x.astype(bool)]
        return [getattr(operator, name)(x, y) for name in names] + others + [(x + y).max(0), (x ^ y).sum(1), y.argmin()]

    info = np.iinfo(dtype)
    x = np.array([0, 1, 2, 7, 8, 64, -1, -7]).astype(dtype)
    x = np.concatenate([x, np.array([info.min, info.max], dtype)])
    assert_same(mg.jit(everything)(x[:, None], x), everything(x[:, None], x))


def test_signed_and_unsigned_integers_compare_exactly():
    def everything(x, y):
        return x < y, y < x, x <= y, y <= x, x == y, y > -1

    x, y = np.array([[-1], [0], [2**63 - 1]]), np.array([0, 2**63 - 2, 2**63 - 1, 2**64 - 1], np.uint64)
    assert_same(mg.jit(everything)(x, y), everything(x, y))


def test_booleans_and_casts():
    def everything(x):
        a, b = x > 0, x[::-1] > 1
        logic = [a + b, a * b, ~a, a < b, a.max(), a.cumsum(), a @ b, a.argmax(), np.minimum(a, b), a * x, a.mean()]
        unsigned = abs(x).astype(np.uint8)  # what a negative number becomes depends on the processor
        return [*logic, unsigned, *(x.astype(dtype) for dtype in (np.int8, np.int32, np.int64, bool, np.float32))]

    x = np.array([0.0, 0.9, -0.9, 2.5, -2.5, 300.5, 100])
    assert_same(mg.jit(everything)(x), everything(x))


def test_the_passes_fuse_exactly_the_ops_that_have_instructions():
    assert {*vector_math.OPERATIONS, "cast"} == kernels.ELEMENTWISE
