"""Sorting and linear algebra, for which ONNX has no operators of NumPy's meaning."""

import numpy as np

from .arithmetic import Rule
from .protobuf import INT64, Value, Writer


def _argsort(w: Writer, x: Value, axis: int) -> Value:
    def order_of(keys: Value) -> Value:
        """TopK keeps equal keys in their order."""
        length = w.integers([x.shape[axis]])
        return w.several("TopK", [keys, length], [keys.dtype, INT64], axis=axis, largest=0)[1]

    if x.dtype.kind != "f":
        return order_of(x)
    real = w.Equal(x, x)
    order = order_of(w.Where(real, x, 0))
    is_nan = w.GatherElements(w.cast(w.Not(real), INT64), order, axis=axis)
    return w.GatherElements(order, order_of(is_nan), axis=axis)  # NaN comes last


def _column(w: Writer, matrix: Value, k: Value) -> Value:
    return w.Gather(matrix, w.Unsqueeze(k, [0]), axis=-1)


def _row(w: Writer, matrix: Value, chosen: Value) -> Value:
    return w.ReduceSum(w.Where(chosen, matrix, 0), w.integers([-2]))


def _eliminate(w: Writer, a: Value, sides: list[Value]) -> tuple[list[Value], Value]:
    """Gauss–Jordan elimination. Returns each side's solution, and the pivots, whose product is the determinant."""
    places = w.arange(a.shape[-1])
    rows = w.Unsqueeze(places, [1])

    def clear_column(matrices: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
        (k,) = row
        best = w.ArgMax(w.Where(w.Less(rows, k), -1, w.Abs(_column(w, matrices[0], k))), axis=-2)
        here, there = w.Equal(rows, k), w.Equal(rows, best)
        swapped = [w.Where(here, _row(w, m, there), w.Where(there, _row(w, m, here), m)) for m in matrices]
        column = _column(w, swapped[0], k)
        pivot = _row(w, column, here)
        divisor = pivot if sides else w.Where(w.Equal(pivot, 0), 1, pivot)  # a singular matrix has a determinant
        scaled = [w.Div(_row(w, m, here), divisor) for m in swapped]
        cleared = [w.Where(here, top, w.Sub(m, w.Mul(column, top))) for m, top in zip(swapped, scaled, strict=True)]
        return cleared, [w.Where(w.Equal(best, k), pivot, w.Neg(pivot))]

    (_, *solutions), (pivots,) = w.scan(clear_column, [a, *sides], [places])
    return solutions, w.Squeeze(pivots, w.integers([-2, -1]))


def _solve(w: Writer, a: Value, b: Value) -> Value:
    batch = w.Concat(w.Shape(a, end=-2), w.integers([1, 1]), axis=0)
    return _eliminate(w, a, [w.Expand(b, batch)])[0][0]


def _cholesky(w: Writer, a: Value) -> Value:
    rank, places = len(a.shape), w.arange(a.shape[-1])
    rows = w.Unsqueeze(places, [1])

    def next_column(rest: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
        (k,) = row
        column = _column(w, rest[0], k)
        column = w.Where(w.Less(rows, k), 0, w.Div(column, w.Sqrt(_row(w, column, w.Equal(rows, k)))))
        flat = w.Squeeze(column, w.integers([-1]))
        return [w.Sub(rest[0], w.Mul(column, w.Unsqueeze(flat, w.integers([-2]))))], [flat]

    return w.Transpose(w.scan(next_column, [a], [places])[1][0], perm=[*range(1, rank), 0])


def _det_sign(w: Writer, a: Value) -> Value:
    signs = w.cast(w.Sign(_eliminate(w, a, [])[1]), np.float32)
    return w.ReduceProd(signs, w.integers([0]), keepdims=0)


RULES: dict[str, Rule] = {
    "argsort": _argsort,
    "solve": _solve,
    "cholesky": _cholesky,
    "det_sign": _det_sign,
    "log_det": lambda w, a: w.ReduceSum(w.Log(w.Abs(_eliminate(w, a, [])[1])), w.integers([0]), keepdims=0),
}
