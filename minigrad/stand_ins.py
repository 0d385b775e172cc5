"""Stand-ins for ops on large arrays, which give zeros of the right shape and dtype. That is all that a trace needs.

Besides the time, real products would wake BLAS's threads, which then spin while a compiled step wants the cores.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from . import primitives as p
from .transforms.bodies import Body
from .transforms.loops import Bundle, loop_op

LARGE = 4096  # elements


def _shape(op: p.Primitive, shapes: list[tuple[int, ...]], params: dict[str, Any]) -> tuple[int, ...]:
    """Raises ValueError if the operands do not fit each other."""
    if op.kind == "elementwise":
        return np.broadcast_shapes(*shapes)
    if op is p.einsum:
        left, right, output = params["terms"]
        sizes = dict(zip(left + right, shapes[0] + shapes[1], strict=True))
        return tuple(sizes[letter] for letter in output)
    a, b = shapes[0], shapes[1]
    if a[-1] != b[-2]:
        raise ValueError
    return np.broadcast_shapes((*a[:-1], b[-1]), (*b[:-2], 1, 1))


@functools.cache
def _stand_in(op: p.Primitive) -> p.Primitive:
    def zeros(*values: Any, **params: Any) -> Any:
        try:
            shape = _shape(op, [np.shape(x) for x in values], params)
        except ValueError:
            return op.function(*values, **params)  # it says what is wrong
        tiny = [x[(slice(1),) * x.ndim] if isinstance(x, np.ndarray) else x for x in values]
        return np.broadcast_to(op.function(*tiny, **params).dtype.type(0), shape)

    return replace(op, function=zeros)


def _loop_zeros(*inputs: Any, body: Body, carries: int, length: int, **_: Any) -> Bundle:
    shapes = [x.shape if i < carries else (length, *x.shape) for i, x in enumerate(body.samples)]
    return Bundle(np.broadcast_to(x.dtype.type(0), shape) for x, shape in zip(body.samples, shapes, strict=True))


def sketch(op: p.Primitive, sizes: list[int]) -> p.Primitive:
    """`op`, or its stand-in if it has one and operands of these sizes make that worthwhile."""
    if op is loop_op:
        return replace(op, function=_loop_zeros)
    known = p.PRIMITIVES.get(op.name) is op and (op.kind == "elementwise" or op in (p.matmul, p.einsum))
    return _stand_in(op) if known and sum(sizes) > LARGE else op
