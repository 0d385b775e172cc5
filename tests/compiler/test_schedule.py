"""Arrays that are alive together share no memory."""

import numpy as np

from minigrad.compiler import costs
from minigrad.compiler.kernels import Buffer, Expr, Kernel, Region, Store
from minigrad.compiler.passes.schedule import allocate


def temporary(nbytes):
    return Buffer("", "temporary", (nbytes // 4,), np.dtype(np.float32), nbytes=nbytes)


def region(written, *read):
    loads = tuple(Expr("load", x.dtype, (), (), x, ()) for x in read)
    return Region([Kernel([], [Store(written, (), Expr("add", written.dtype, loads, ()))])])


def test_a_large_array_takes_over_a_dead_one_but_not_the_scalar_after_it():
    first, second = temporary(costs.SHARED_BYTES + 16), temporary(costs.SHARED_BYTES + 32)
    scalar = temporary(4)
    regions = [region(first), region(scalar, first), region(second, scalar), region(temporary(4), second, scalar)]
    allocate(regions, [], costs.LINE)
    assert second.offset == first.offset
    assert scalar.offset >= second.offset + second.nbytes


def test_the_largest_array_needs_no_new_memory_although_it_comes_last():
    first, kept, second, late = (temporary(n * costs.SHARED_BYTES) for n in (2, 3, 2, 4))
    regions = [region(first), region(kept), region(second), region(temporary(4), first, second), region(late, kept)]
    assert allocate(regions, [], costs.LINE) <= 7 * costs.SHARED_BYTES + 2 * costs.LINE
    for a, b in (first, kept), (first, second), (kept, second), (kept, late):
        assert a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset
