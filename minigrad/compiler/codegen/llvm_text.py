"""A small writer of LLVM's text form, with Python operators on its values."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..kernels import has_arithmetic

BOOL, BYTE, INT32, INT64 = (np.dtype(name) for name in ("bool", "uint8", "int32", "int64"))


def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    scalar = {32: "float", 64: "double"}[bits] if dtype.kind == "f" else f"i{bits}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _arithmetic(
    floats: str, signed: str, unsigned: str = "", swap: bool = False
) -> Callable[[Register, Any], Register]:
    def method(self: Register, other: Any) -> Register:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        op = {"f": floats, "i": signed}.get(self.dtype.kind, unsigned or signed)
        return self.code.value(f"{op} {a}, {b.name}", BOOL if "cmp" in op else self.dtype, self.lanes)

    return method


class Register:
    """A scalar or vector in a register. Formatting it gives its type and name, as an operand is written."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Function, name: str, dtype: np.dtype, lanes: int = 1) -> None:
        self.code, self.name, self.dtype, self.lanes, self.type = code, name, dtype, lanes, type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Any) -> Register:
        return other if isinstance(other, Register) else self.code.constant(other, self.dtype, self.lanes)

    # No fast-math flags, not even `contract`: LLVM would fuse a multiply with an add in one kernel and not in another,
    # and a value that both compute would differ. Code that wants them fused calls `multiply_add`.
    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __mod__ = _arithmetic("fdiv", "sdiv", "udiv"), _arithmetic("frem", "srem", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __gt__ = _arithmetic("fcmp olt", "icmp slt", "icmp ult"), _arithmetic("fcmp ogt", "icmp sgt", "icmp ugt")
    __le__ = _arithmetic("fcmp ole", "icmp sle", "icmp ule")
    equals, differs = _arithmetic("fcmp oeq", "icmp eq"), _arithmetic("fcmp une", "icmp ne")

    def __neg__(self) -> Register:
        return self.code.value(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def multiply_add(self, factor: Any, addend: Any) -> Register:
        """`self * factor + addend` for floats, rounded only once on a processor that has fused multiply-add."""
        return self.intrinsic("fmuladd", self.like(factor), self.like(addend))

    def choose(self, yes: Any, no: Any) -> Register:
        model = yes if isinstance(yes, Register) else no
        return self.code.value(f"select {self}, {model.like(yes)}, {model.like(no)}", model.dtype, model.lanes)

    def convert(self, instruction: str, dtype: Any) -> Register:
        dtype = np.dtype(dtype)
        return self.code.value(f"{instruction} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def intrinsic(self, name: str, *others: Register) -> Register:
        suffix = (f"v{self.lanes}" if self.lanes > 1 else "") + f"f{8 * self.dtype.itemsize}"
        return self.code.call(f"llvm.{name}.{suffix}", [self, *others], self.dtype, self.lanes)

    def fold(self, name: str) -> Register:
        """Combine the lanes of an integer or boolean vector."""
        suffix = f"v{self.lanes}{type_name(self.dtype)}"
        return self if self.lanes == 1 else self.code.call(f"llvm.vector.reduce.{name}.{suffix}", [self], self.dtype)

    def lane(self, position: int) -> Register:
        return self if self.lanes == 1 else self.code.value(f"extractelement {self}, i32 {position}", self.dtype)

    def shuffle(self, positions: Sequence[int], other: Register | None = None) -> Register:
        """Pick lanes from this vector followed by `other`."""
        if len(positions) == 1:
            return self.lane(positions[0])
        if self.lanes == 1:
            return self.code.join([self], len(positions)).shuffle(positions)
        picks = f"<{len(positions)} x i32> <{', '.join(f'i32 {position}' for position in positions)}>"
        return self.code.value(
            f"shufflevector {self}, {other or f'{self.type} poison'}, {picks}", self.dtype, len(positions)
        )


class Function:
    """One function's body. Pointers are plain names; everything else is a `Register`."""

    def __init__(self, signature: str, declarations: dict[str, None]) -> None:
        self.lines = [f"define {signature} nounwind {{", "start:"]
        self.declarations = declarations  # shared by the module's functions
        self.block = "start"
        self.numbers = itertools.count()

    def finish(self, result: object = "void") -> str:
        return "\n".join([*self.lines, f"  ret {result}", "}"])

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: np.dtype, lanes: int = 1) -> Register:
        return Register(self, self.let(instruction), dtype, lanes)

    def constant(self, number: Any, dtype: np.dtype = INT64, lanes: int = 1) -> Register:
        def spell(x: Any) -> str:
            return "0x" + struct.pack(">d", dtype.type(x)).hex() if dtype.kind == "f" else str(int(x))

        if isinstance(number, list):
            elements = ", ".join(f"{type_name(dtype)} {spell(x)}" for x in number)
            text = f"<{elements}>" if lanes > 1 else spell(number[0])
        else:
            text = spell(number) if lanes == 1 else f"splat ({type_name(dtype)} {spell(number)})"
        return Register(self, text, dtype, lanes)

    def join(self, scalars: Sequence[Register], lanes: int) -> Register:
        """A vector that starts with these scalars, and is zero after them."""
        if lanes == 1:
            return scalars[0]
        vector = self.constant(0, scalars[0].dtype, lanes)
        for position, scalar in enumerate(scalars):
            vector = self.value(f"insertelement {vector}, {scalar}, i32 {position}", scalar.dtype, lanes)
        return vector

    def declare(self, name: str, returns: str, *parameters: str) -> str:
        self.declarations[f"declare {returns} @{name}({', '.join(parameters)})"] = None
        return f"call {returns} @{name}"

    def call(self, name: str, args: Sequence[Register], dtype: np.dtype, lanes: int = 1) -> Register:
        callee = self.declare(name, type_name(dtype, lanes), *(arg.type for arg in args))
        return self.value(f"{callee}({', '.join(map(str, args))})", dtype, lanes)

    def call_void(self, name: str, *args: str) -> None:
        """Each argument is its type and its name."""
        self.do(f"{self.declare(name, 'void', *(arg.split()[0] for arg in args))}({', '.join(args)})")

    def interleave(self, writers: Sequence[Callable[[], Any]]) -> None:
        """Write independent stretches of straight-line code, taking one instruction from each in turn."""
        start, stretches = len(self.lines), []
        for write in writers:
            write()
            stretches.append(self.lines[start:])
            del self.lines[start:]
        self.lines += [line for lines in itertools.zip_longest(*stretches) for line in lines if line]

    # Memory. Booleans are kept as bytes, as NumPy keeps them.

    def stack(self, nbytes: int) -> str:
        name = f"%v{next(self.numbers)}"
        self.lines.insert(2, f"  {name} = alloca [{nbytes} x i8], align 64")
        return name

    def offset(self, pointer: str, by: Register | int, dtype: np.dtype = BYTE) -> str:
        if isinstance(by, int) and by == 0:
            return pointer
        return self.let(
            f"getelementptr i{8 * dtype.itemsize}, ptr {pointer}, {by if isinstance(by, Register) else f'i64 {by}'}"
        )

    def load(self, pointer: str, dtype: np.dtype, lanes: int = 1, align: int = 0) -> Register:
        if dtype == BOOL:
            return self.load(pointer, BYTE, lanes).differs(0)
        dtype = dtype if has_arithmetic(dtype) else np.dtype(f"u{dtype.itemsize}")
        align = align or dtype.itemsize
        return self.value(f"load {type_name(dtype, lanes)}, ptr {pointer}, align {align}", dtype, lanes)

    def load_pointer(self, base: str, at: int) -> str:
        return self.let(f"load ptr, ptr {self.offset(base, at)}, align 8")

    def store(self, value: Register, pointer: str) -> None:
        value = value.convert("zext", BYTE) if value.dtype == BOOL else value
        self.do(f"store {value}, ptr {pointer}, align {value.dtype.itemsize}")

    def prefetch(self, pointer: str, to_write: bool = False) -> None:
        self.call_void("llvm.prefetch.p0", f"ptr {pointer}", f"i32 {int(to_write)}", "i32 3", "i32 1")

    # Control

    def label(self) -> str:
        return f"b{next(self.numbers)}"

    def enter(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.do(f"br {condition}, label %{inside}, label %{after}")
        self.enter(inside)
        yield
        if not self.lines[-1].startswith("  ret"):
            self.do(f"br label %{after}")
        self.enter(after)

    def rarely(self, condition: Register, write: Callable[[], Register], usual: Register) -> Register:
        """What `write` computes if the condition holds, and otherwise `usual`. To `interleave`, it is one line."""
        start, before, inside, after = len(self.lines), self.label(), self.label(), self.label()
        self.do(f"br label %{before}")
        self.enter(before)
        self.do(f'br {condition}, label %{inside}, label %{after}, !prof !{{!"branch_weights", i32 1, i32 100000}}')
        self.enter(inside)
        rare, inside = write(), self.block
        self.do(f"br label %{after}")
        self.enter(after)
        either = self.let(f"phi {usual.type} [{usual.name}, %{before}], [{rare.name}, %{inside}]")
        self.lines[start:] = ["\n".join(self.lines[start:])]
        return Register(self, either, usual.dtype, usual.lanes)

    @contextmanager
    def repeat(self) -> Iterator[tuple[Register, Callable[[Register], None]]]:
        """An endless loop. Gives the iteration count, and a function that leaves the loop on a condition."""
        head, after, iterations = self.label(), self.label(), self.stack(8)

        def leave_if(condition: Register) -> None:
            self.do(f"br {condition}, label %{after}, label %{(onward := self.label())}")
            self.enter(onward)

        self.store(self.constant(0), iterations)
        self.do(f"br label %{head}")
        self.enter(head)
        yield (count := self.load(iterations, INT64)), leave_if
        self.store(count + 1, iterations)
        self.do(f"br label %{head}")
        self.enter(after)

    def loop(
        self,
        start: Register,
        stop: Register,
        step: int,
        body: Callable[[Register, list[Register]], list[Register]],
        carried: Sequence[Register] = (),
    ) -> list[Register]:
        """Run `body` at least once, handing what it returns to its next iteration."""
        before, head, after = self.block, self.label(), self.label()
        self.do(f"br label %{head}")
        self.enter(head)
        first = len(self.lines)
        counter, *values = phis = [self.value("", x.dtype, x.lanes) for x in (start, *carried)]
        results = body(counter, values)
        following = self.value(f"add nsw {counter}, {step}", INT64)
        # A loop that carries values is a reduction. Call it hot, or the register allocator may spill its totals.
        weights = f'!{{!"branch_weights", i32 {1000 if carried else 4}, i32 1}}'
        self.do(f"br {following < stop}, label %{head}, label %{after}, !prof {weights}")
        first = next(i for i in range(first, len(self.lines)) if self.lines[i] == f"  {counter.name} = ")
        for i, (phi, old, new) in enumerate(zip(phis, (start, *carried), (following, *results), strict=True)):
            self.lines[first + i] += f"phi {phi.type} [{old.name}, %{before}], [{new.name}, %{self.block}]"
        self.enter(after)
        return results
