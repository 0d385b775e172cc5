"""Arithmetic on bfloat16. Two bfloat16s travel as the bits of one float32, so no other code sees the type."""

from __future__ import annotations

import numpy as np

from ..kernels import BFLOAT16
from .llvm_text import Register

_TYPE, _WORD = "<32 x bfloat>", np.dtype(np.uint32)
_HIGH, _NAN = 0xFFFF0000, 0x7FC00000


def rounded(value: Register) -> Register:
    """The bits of each lane, rounded to nearest-even."""
    code, lanes, whole = value.code, value.lanes, value.shuffle([i % value.lanes for i in range(16)])
    convert = code.declare("llvm.x86.avx512bf16.cvtneps2bf16.512", "<16 x bfloat>", whole.type)
    bits = code.value(f"bitcast <16 x bfloat> {code.let(f'{convert}({whole})')} to <16 x i16>", BFLOAT16, 16)
    return bits.shuffle(range(lanes))


def widened(bits: Register, shift: int = 16) -> Register:
    """The float32 of the same value or, with no shift, a pair whose second is zero."""
    return (bits.convert("zext", _WORD) << shift).convert("bitcast", np.float32)


def pairs(first: Register, second: Register, interleave: bool) -> Register:
    """Round two vectors to nearest-even, and give them as one: the first and then the second, or lane by lane."""
    code = first.code
    convert = code.declare("llvm.x86.avx512bf16.cvtne2ps2bf16.512", _TYPE, first.type, first.type)
    rounded = code.let(f"{convert}({second}, {first})")
    bits = code.value(f"bitcast {_TYPE} {rounded} to <32 x i16>", BFLOAT16, 32)
    bits = bits.shuffle([i // 2 + i % 2 * 16 for i in range(32)]) if interleave else bits
    return code.value(f"bitcast {bits} to {first.type}", first.dtype, first.lanes)


def multiply_add(left: Register, right: Register, total: Register) -> Register:
    """Add both products of each lane's pairs to its float32 total."""
    code = total.code
    a, b = (f"{_TYPE} {code.let(f'bitcast {x} to {_TYPE}')}" for x in (left, right))
    dot = code.declare("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total.type, _TYPE, _TYPE)
    return code.value(f"{dot}({total}, {a}, {b})", total.dtype, total.lanes)


def portable_pairs(first: Register, second: Register, interleave: bool) -> Register:
    """`pairs` for any processor, in integer arithmetic."""
    if not interleave:
        first, second = (first.shuffle(range(start, 2 * first.lanes, 2), second) for start in (0, 1))

    def high_half(value: Register) -> Register:
        bits = value.convert("bitcast", _WORD)
        return value.equals(value).choose(bits + 0x7FFF + (bits >> 16 & 1), _NAN) & _HIGH

    return (high_half(first) >> 16 | high_half(second)).convert("bitcast", np.float32)


def unpaired(pair: Register) -> tuple[Register, Register]:
    bits = pair.convert("bitcast", _WORD)
    return (bits << 16).convert("bitcast", np.float32), (bits & _HIGH).convert("bitcast", np.float32)
