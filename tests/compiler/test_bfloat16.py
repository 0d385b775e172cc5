"""Products in bfloat16, against NumPy on operands that are rounded by hand."""

import numpy as np
import pytest

import minigrad as mg
from gophernet import nn
from minigrad.compiler import costs
from minigrad.compiler.runtime import executable, threads

from .test_costs import BFLOAT16, TINY, needs_bfloat16


def rounded(x):
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32).astype(np.float64)


def normal(*shapes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def precision_of(result, a, b, spec="ik,kj->ij"):
    """Which operands give this result. The two differ by about a hundred times the tolerance."""
    for name, operands in ("bfloat16", map(rounded, (a, b))), ("float32", (a.astype(float), b.astype(float))):
        expected = np.einsum(spec, *operands, optimize=True)
        if np.abs(np.asarray(result) - expected).max() < 2e-5 * expected.std():
            return name
    return None


@needs_bfloat16
@pytest.mark.parametrize(
    "spec", ["ik,kj->ij", "ik,jk->ij", "ki,kj->ij", "ki,jk->ij", "bik,bjk->bij", "bik,kj->bij", "bki,bkj->ij"]
)
@pytest.mark.parametrize("sizes", [(3, 67, 50, 83), (3, 67, 49, 83), (2, 130, 1000, 200)])
def test_a_product_rounds_its_operands_and_sums_in_float32(spec, sizes):
    sizes = dict(zip("bikj", sizes, strict=True))
    a, b = normal(*([sizes[x] for x in term] for term in spec.split("->")[0].split(",")))
    with mg.matmul_precision("bfloat16"):
        assert precision_of(mg.jit(lambda a, b: mg.einsum(spec, a, b))(a, b), a, b, spec) == "bfloat16"
        assert precision_of(mg.jit(lambda a, b: mg.einsum(spec, -a, -b))(a, b), a, b, spec) == "bfloat16"


@needs_bfloat16
@pytest.mark.parametrize("spec", ["ik,kj->ij", "ik,jk->ij", "ki,kj->ij", "ki,jk->ij"])
@pytest.mark.parametrize("prepare", [lambda x: x, mg.abs], ids=["argument", "computed"])
def test_the_last_of_an_odd_number_of_terms_is_paired_with_nothing(spec, prepare):
    (a, b), terms = normal((64, 64), (64, 64)), spec.split("->")[0].split(",")
    used = [tuple(slice(49 if x == "k" else None) for x in term) for term in terms]
    wholes = np.full((2, 64, 64), np.nan, np.float32)
    wholes[0][used[0]], wholes[1][used[1]] = abs(a[used[0]]), abs(b[used[1]])
    with mg.matmul_precision("bfloat16"):
        found = mg.jit(lambda a, b: mg.einsum(spec, prepare(a)[used[0]], prepare(b)[used[1]]))(*wholes)
    assert precision_of(found, abs(a[used[0]]), abs(b[used[1]]), spec) == "bfloat16"


@needs_bfloat16
def test_an_array_that_a_product_reads_rounded_stays_whole_for_other_readers():
    a, b = normal((64, 64), (64, 64))

    def both(a, b):
        return (x := a * 3) @ b, (x @ b) * 0 + x

    with mg.matmul_precision("bfloat16"):
        assert "rounded_" in mg.stages(both, a, b).kernels
        product, whole = mg.jit(both)(a, b)
    assert precision_of(product, a * 3, b) == "bfloat16"
    np.testing.assert_array_equal(whole.numpy(), a * 3)


@needs_bfloat16
def test_ties_round_to_even_and_infinity_and_nan_stay_in_their_rows():
    a, b = np.zeros((64, 64), np.float32), np.ones((64, 64), np.float32)
    a[:4, 5] = 1 + 2**-8, 1 + 3 * 2**-8, np.inf, np.nan
    with mg.matmul_precision("bfloat16"):
        np.testing.assert_array_equal(mg.jit(mg.matmul)(a, b).numpy()[:5, 9], [1, 1 + 2**-6, np.inf, np.nan, 0])


@pytest.fixture(params=range(12))
def generator(request, monkeypatch):
    """Forces bfloat16 on, with two threads and a random half of the other rules."""
    generator = np.random.default_rng(request.param)
    monkeypatch.setenv("MINIGRAD_CACHE", "off")
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    others = {name: value for name, value in TINY.items() if generator.random() < 0.5}
    for name, value in (others | BFLOAT16).items():
        monkeypatch.setattr(costs, name, value)
    yield generator
    executable.compile_graph.cache_clear()


@needs_bfloat16
def test_random_products_of_views_are_exact_on_small_integers(generator):
    for _ in range(4):
        sizes = {x: int(generator.choice([2, 3, 6] if x in "bml" else [10, 18, 33, 70])) for x in "bmlikj"}
        extra = {x for x in "bml" if generator.random() < 0.5}
        terms = [
            "".join(generator.permutation([x for x in y if x in "ikj" or x in extra]))
            for y in ("bmlik", "blkj", "bmij")
        ]
        spec, step = "{},{}->{}".format(*terms), int(generator.choice([1, 1, -1]))
        a, b = (generator.integers(-9, 10, [sizes[x] for x in term]).astype(np.float32) for term in terms[:2])
        computed, frozen = generator.random(2) < 0.5
        weight = mg.Tensor(b) if frozen else None

        def product(a, b, spec=spec, step=step, computed=computed, weight=weight):
            return mg.relu(mg.einsum(spec, (-a if computed else a)[::step], (b if weight is None else weight) + 1))

        with mg.matmul_precision("bfloat16"):
            found = mg.jit(product)(a, b)
        expected = np.einsum(spec, (-a if computed else a)[::step], b + 1).clip(0)
        np.testing.assert_array_equal(found.numpy(), expected, spec)


@needs_bfloat16
def test_random_convolutions_and_their_gradients_are_exact_on_small_integers(generator):
    inputs, outputs, side, rows = (int(generator.choice(x)) for x in ([6, 16, 34], [16, 40, 70], [6, 9, 12], [1, 4]))
    layer = nn.Conv2d(
        inputs,
        outputs,
        int(generator.choice([1, 2, 3, 3])),
        stride=int(generator.choice([1, 2])),
        padding=1,
        bias=False,
    )
    layer.weight.data[...] = generator.integers(-1, 2, layer.weight.shape)
    x = generator.integers(-1, 2, (rows, inputs, side, side)).astype(np.float32)

    def step(x):
        layer.zero_grad()
        return layer(x * 2), mg.grad(lambda x: (y := layer(x * 2)).clip(-3, 3).detach().ravel() @ y.ravel())(x)

    def with_weights(x):
        y, dx = step(x)
        (y * y.clip(-3, 3).detach()).sum().backward()
        return y.detach(), dx.detach(), layer.weight.grad * 1

    with mg.matmul_precision("bfloat16"):
        found = mg.jit(with_weights)(x)
    for ours, expected in zip(found, with_weights(mg.Tensor(x)), strict=True):
        np.testing.assert_array_equal(ours.numpy(), expected.numpy())


@needs_bfloat16
def test_one_function_follows_the_precision_of_each_call():
    (a, b), product = normal((64, 64), (64, 64)), mg.jit(mg.matmul)
    for precision in ["float32", "bfloat16"] * 2:
        with mg.matmul_precision(precision):
            assert precision_of(product(a, b), a, b) == precision
            assert precision_of(product.scan(a[None], b[None])[0], a, b) == precision


@needs_bfloat16
def test_a_pending_product_keeps_the_precision_of_its_own_line():
    (a, b), evaluator = normal((256, 256), (256, 256)), mg.LazyEvaluator()
    for _ in range(2):
        with evaluator.step(np.inf):
            before = mg.Tensor(a) @ mg.Tensor(b)
            with mg.matmul_precision("bfloat16"):
                inside = mg.Tensor(a) @ mg.Tensor(b)
        assert (precision_of(before, a, b), precision_of(inside, a, b)) == ("float32", "bfloat16")


@pytest.mark.parametrize(("rows", "terms", "dtype"), [(2, 64, "float32"), (64, 30, "float32"), (64, 64, "float64")])
def test_other_products_are_not_rounded(rows, terms, dtype):
    a, b = normal((rows, terms), (terms, 64))
    with mg.matmul_precision("bfloat16"):
        assert precision_of(mg.jit(mg.matmul)(a.astype(dtype), b.astype(dtype)), a, b) == "float32"


def test_only_a_processor_with_the_instruction_rounds(target):
    a, b = normal((64, 64), (64, 64))
    with mg.matmul_precision("bfloat16"):
        assert (precision_of(mg.jit(mg.matmul)(a, b), a, b) == "bfloat16") == ("+avx512bf16" in target.features)


def test_an_unknown_precision_and_a_change_in_mid_trace_are_refused():
    with pytest.raises(ValueError, match=r'"float32" or "bfloat16", not .float16.'):
        mg.matmul_precision("float16")
    with pytest.raises(mg.TraceError, match="around its call"):
        mg.jit(mg.matmul_precision("bfloat16")(lambda x: x @ x))(np.eye(3))


@pytest.mark.parametrize("spec", ["ik,jk->ij", "ik,kj->ij"])
@pytest.mark.parametrize(("rows", "terms"), [(1, 1100), (2, 1009), (40, 1100)])
def test_a_large_frozen_weight_is_rounded_for_a_row_or_two_on_any_processor(target, spec, rows, terms):
    a, b = normal((rows, terms), (270, terms) if "jk" in spec else (terms, 270))
    a, weight = rounded(a).astype(np.float32), mg.Tensor(b)  # only the instruction rounds the rows
    with mg.matmul_precision("bfloat16"):
        found = mg.jit(lambda a: mg.einsum(spec, a, weight))(a)
    assert precision_of(found, a, b, spec) == (
        "bfloat16" if rows < 3 or "+avx512bf16" in target.features else "float32"
    )


def test_a_half_width_weight_rounds_ties_to_even_and_keeps_infinity_and_nan(target):
    w = np.zeros((600, 600), np.float32)
    w[:4, 5] = 1 + 2**-8, 1 + 3 * 2**-8, np.inf, np.array(0x7FFFFFFF, np.uint32).view(np.float32)
    weight = mg.Tensor(w)
    with mg.matmul_precision("bfloat16"):
        found = mg.jit(lambda a: mg.linear(a, weight))(np.ones(600, np.float32))
    np.testing.assert_array_equal(found.numpy()[:5], [1, 1 + 2**-6, np.inf, np.nan, 0])
