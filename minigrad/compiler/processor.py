"""The processor that code is made for."""

from typing import NamedTuple


class Processor(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers
    may_round: bool = False  # bfloat16 was asked for

    @property
    def bfloat16(self) -> bool:
        """Were bfloat16 products asked for, and has it the instruction?"""
        return self.may_round and "+avx512bf16" in self.features

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")
