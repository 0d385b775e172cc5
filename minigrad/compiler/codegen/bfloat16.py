"""Arithmetic on bfloat16. Two of them travel as the bits of one float32, so that other code can move a pair."""

from __future__ import annotations

import numpy as np

from ..kernels import BFLOAT16
from .llvm_text import Register

_TYPE, _WORD = "<32 x bfloat>", np.dtype(np.uint32)


def rounded(value: Register, portable: bool = False) -> Register:
    """The bits of each lane, rounded to nearest-even: by AVX-512's instruction, or else in integer arithmetic."""
    if value.dtype == BFLOAT16:
        return value
    if portable:
        bits = value.convert("bitcast", _WORD)
        return value.equals(value).choose(bits + 0x7FFF + (bits >> 16 & 1) >> 16, 0x7FC0).convert("trunc", BFLOAT16)
    code, whole = value.code, value.shuffle([i % value.lanes for i in range(16)])
    convert = code.declare("llvm.x86.avx512bf16.cvtneps2bf16.512", "<16 x bfloat>", whole.type)
    bits = code.value(f"bitcast <16 x bfloat> {code.let(f'{convert}({whole})')} to <16 x i16>", BFLOAT16, 16)
    return bits.shuffle(range(value.lanes))


def pairs(first: Register, second: Register, interleave: bool, portable: bool) -> Register:
    """Round two vectors, and give them as one: the first and then the second, or lane by lane."""
    lanes = first.lanes
    order = [i // 2 + i % 2 * lanes if interleave else i for i in range(2 * lanes)]
    bits = rounded(first, portable).shuffle(order, rounded(second, portable))
    return first.code.value(f"bitcast {bits} to <{lanes} x float>", np.dtype(np.float32), lanes)


def with_zero(bits: Register) -> Register:
    """A pair whose second is zero."""
    return bits.convert("zext", _WORD).convert("bitcast", np.float32)


def widened(pair: Register) -> tuple[Register, Register]:
    """A pair's two values in float32."""
    bits = pair.convert("bitcast", _WORD)
    return (bits << 16).convert("bitcast", np.float32), (bits & 0xFFFF0000).convert("bitcast", np.float32)


def multiply_add(left: Register, right: Register, total: Register) -> Register:
    """Add both products of each lane's pairs to its float32 total."""
    code = total.code
    a, b = (f"{_TYPE} {code.let(f'bitcast {x} to {_TYPE}')}" for x in (left, right))
    dot = code.declare("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total.type, _TYPE, _TYPE)
    return code.value(f"{dot}({total}, {a}, {b})", total.dtype, total.lanes)
