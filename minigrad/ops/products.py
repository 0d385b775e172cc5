"""Matrix products, and `einsum` as a chain of two-operand products."""

from __future__ import annotations

import functools
import re
import string
from typing import Any

import numpy as np

from .. import primitives as p
from ..hooks.modes import composite
from ..tensor import Tensor, apply, as_tensor
from .shapes import diagonal, ravel

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def matmul(a: Any, b: Any) -> Tensor:
    """`a @ b`. Leading axes are a batch, and broadcast."""
    a, b = as_tensor(a), as_tensor(b)
    left, right = a.ndim, b.ndim
    if left > right == 2 and a.shape[-1] == len(b):  # one flat product avoids a gradient of b per sample
        rows = string.ascii_uppercase[: left - 1]
        return apply(p.einsum, (a, b), {"terms": (rows + "i", "ij", rows + "j")})
    if left > 1 and right > 1:
        return apply(p.matmul, (a, b))
    if not left or not right:
        raise ValueError("@ needs vectors or matrices. To scale by one number, use *.")
    product = (a.reshape(1, a.size) if left == 1 else a) @ (b[:, None] if right == 1 else b)
    *batch, height, width = product.shape
    return product.reshape(batch + ([height] if left > 1 else []) + ([width] if right > 1 else []))


def dot(a: Any, b: Any) -> Tensor:
    """Sum over the last axis of `a` and the last but one of `b` (its only one, for a vector)."""
    a, b = as_tensor(a), as_tensor(b)
    if not a.ndim or not b.ndim:
        return a * b
    if b.ndim <= 2:
        return a @ b
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"dot needs a's last axis to equal b's last but one, but got {a.shape} and {b.shape}.")
    left, right = string.ascii_lowercase[: a.ndim - 1], string.ascii_uppercase[: b.ndim - 2]
    return einsum(f"{left}z,{right}zZ->{left}{right}Z", a, b)


@composite
def outer(a: Any, b: Any) -> Tensor:
    """Every element of `a` times every element of `b`, as a matrix."""
    return ravel(a)[:, None] * ravel(b)


def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Tensor:
    """Einstein summation, as in NumPy. Operands are multiplied from left to right, whatever `optimize` says."""
    tensors = [as_tensor(operand) for operand in operands]
    terms, output = _parse(subscripts, tuple(x.shape for x in tensors))
    dtype = np.result_type(*(x.dtype for x in tensors))
    tensors = [x.astype(dtype, copy=False) for x in tensors]
    sizes: dict[str, int] = {}
    for term, x in zip(terms, tensors, strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
            elif size not in (1, sizes[letter]):
                raise ValueError(f"In einsum {subscripts!r}, one axis has both size {sizes[letter]} and size {size}.")
    factors = [_simplified(term, x, sizes) for term, x in zip(terms, tensors, strict=True)]
    term, result = factors.pop(0)
    while factors:
        other_term, other = factors.pop(0)
        later = output + "".join(letters for letters, _ in factors)
        term, result = _sum_out(term, result, keep=later + other_term)
        other_term, other = _sum_out(other_term, other, keep=later + term)
        kept = "".join(letter for letter in dict.fromkeys(later) if letter in term + other_term)
        term, result = kept, apply(p.einsum, (result, other), {"terms": (term, other_term, kept)})
    term, result = _sum_out(term, result, keep=output)
    return result if term == output and len(tensors) > 1 else result.transpose([term.index(x) for x in output])


@functools.lru_cache(maxsize=256)
def _parse(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> tuple[list[str], str]:
    """Each operand's letters and the output's, with `...` spelled out."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    error = ValueError(f"einsum {subscripts!r} does not describe operands of shapes {list(shapes)}.")
    if len(terms) != len(shapes) or not all(map(_TERM.fullmatch, [*terms, output])):
        raise error
    if not arrow:
        output = "..." + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    ranks = [max(len(x) - len(term) + 3, 0) if "..." in term else 0 for term, x in zip(terms, shapes, strict=True)]
    unused = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(ranks)]
    terms = [term.replace("...", unused[len(unused) - count :]) for term, count in zip(terms, ranks, strict=True)]
    output = output.replace("...", unused)
    if [len(term) for term in terms] != [*map(len, shapes)]:
        raise error
    if len(set(output)) < len(output) or not set(output) <= set("".join(terms)):
        raise error
    return terms, output


def _simplified(term: str, x: Tensor, sizes: dict[str, int]) -> tuple[str, Tensor]:
    """An operand without repeated letters, and without axes of size 1 that broadcast."""
    for letter in dict.fromkeys(term):
        while term.count(letter) > 1:
            x = diagonal(x, 0, term.index(letter), term.index(letter, term.index(letter) + 1))
            term = term.replace(letter, "", 2) + letter
    full = "".join(letter for letter, size in zip(term, x.shape, strict=True) if size == sizes[letter])
    return _sum_out(term, x, keep=full)


def _sum_out(term: str, x: Tensor, keep: str) -> tuple[str, Tensor]:
    axes = tuple(axis for axis, letter in enumerate(term) if letter not in keep)
    return "".join(letter for letter in term if letter in keep), x.sum(axes).astype(x.dtype, copy=False) if axes else x
