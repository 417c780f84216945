"""Cortex-M4 and M7: the DSP extension multiplies two pairs of int16 at once, and floats go one by one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, DType
from edge.graph.expr import Saturation
from edge.kernels.isa.portable import Product, Taps, Work, pack_words, piecewise
from edge.kernels.isa.thumb import Thumb
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.values import Pointer, Value

INT8, INT16 = np.dtype("int8"), np.dtype("int16")
GENERAL_REGISTERS = 14


def _load_pair(first: int, base: str, offset: int, aligned: bool) -> list[str]:
    """Two words into the registers from r`first` on. LDRD faults unless it is aligned, and reaches less far."""
    if aligned and abs(offset) <= 1020:
        return [f"ldrd r{first}, r{first + 1}, [{base}, #{offset}]"]
    if -255 <= offset <= 4091:
        return [f"ldr r{first + word}, [{base}, #{offset + 4 * word}]" for word in (0, 1)]
    address = f"r{first + 1}"
    far = [f"movw {address}, #{offset & 0xFFFF}", f"movt {address}, #{offset >> 16 & 0xFFFF}", f"add {address}, {base}"]
    return far + _load_pair(first, address, 0, aligned)


def _instructions(text: str, *operands: Value, sets_flags: bool = False, early: bool = False) -> Value:
    """$0 from $1, $2 and so on. It is `early` if it is written before they have all been read."""
    constraints = ("=&r" if early else "=r") + ",r" * len(operands) + ",~{cc}" * sets_flags
    arguments = ", ".join(f"i32 %{number}" for number in range(len(operands)))
    body = f'%r = call i32 asm "{text}", "{constraints}"({arguments}) nounwind willreturn memory(none)'
    return operands[0].f.llvm(body.replace("; ", "\\0A"), "int32", 1, *operands)


def _smmlar(a: Value, b: Value, addend: Value) -> Value:
    """The high word of a * b, rounded, plus `addend`."""
    return _instructions("smmlar $0, $1, $2, $3", a, b, addend)


@dataclass(frozen=True)
class DualMultiply(Product):
    """SMLAD, in assembly because it takes every register. Inputs are widened once, and weights as they are loaded.

    Widening a word gives its bytes 0 and 2, then 1 and 3. If the channels come in fours the slab holds inputs in that
    order, and otherwise the weights are stored so as to undo it.
    """

    in_fours: bool = True
    staged_dtype = INT16

    def stage(self, x: Value) -> Value:
        if not self.in_fours:
            return x.cast(INT16)
        words = [each for word in x.bitcast("int32").split(1) for each in (word, word.apply("fshr", word, 8))]
        return x.f.join([word.apply("arm.sxtb16") for word in words]).bitcast(INT16)

    def arrange(self, groups: Array) -> Array:
        return groups if self.in_fours else groups[..., [0, 2, 1, 3]]

    def unroll(self, pixels: int, vectors: int) -> int:
        """Long trips, since the counter lives on the stack. For one pixel each group takes more code."""
        return 16 if pixels > 1 else 8

    def _temporaries(self, pixels: int, vectors: int) -> int:
        return 5 if pixels == 1 else 2 * vectors + 2

    def fits(self, pixels: int, vectors: int) -> bool:
        return pixels * vectors + self._temporaries(pixels, vectors) + 2 <= GENERAL_REGISTERS

    def work(self, pixels: int, vectors: int) -> Work:
        return Work(2 * pixels * vectors + 2 * vectors, 1.5 * (pixels + ceil_div(vectors, 2)))

    def steps(self, sums: list[Value], xs: Sequence[Pointer], weights: Pointer, length: int) -> list[Value]:
        middle, vectors = xs[len(xs) // 2], len(sums) // len(xs)
        offsets = [2 * (x.offset - middle.offset) for x in xs]
        lines = [line for group in range(ceil_div(length, 4)) for line in self._group(offsets, vectors, group)]
        clobbers = [f"r{number}" for number in range(self._temporaries(len(xs), vectors))]
        return weights.f.assembly(lines, sums, "r", [middle, weights], clobbers)

    def _group(self, offsets: list[int], vectors: int, group: int) -> Iterator[str]:
        """Inputs pass through r0 and r1. A lone pixel stays there while the weights pass; more pixels take turns."""
        count = len(offsets) * vectors
        x, weights, first = f"${count}", f"${count + 1}", 4 * group * vectors

        def widen(pair: int) -> list[str]:
            if pair + 1 < vectors:
                return _load_pair(2, weights, first + 4 * pair, True)
            return [f"ldr r2, [{weights}, #{first + 4 * pair}]"]

        def split(even: int, odd: int) -> list[str]:
            return [f"sxtb16 r{odd}, r{even}, ror #8", f"sxtb16 r{even}, r{even}"]

        def multiply(number: int, even: int, odd: int) -> list[str]:
            return [f"smlad ${number}, r0, r{even}, ${number}", f"smlad ${number}, r1, r{odd}, ${number}"]

        if len(offsets) == 1:
            yield from _load_pair(0, x, 8 * group, self.in_fours)
            for j in range(vectors):
                yield from [*([] if j % 2 else widen(j)), *split(2 + j % 2, 4), *multiply(j, 2 + j % 2, 4)]
            return
        yield from widen(0)
        for i, offset in enumerate(offsets):
            yield from _load_pair(0, x, offset + 8 * group, self.in_fours)
            for j in range(vectors):
                yield from [
                    *([] if i else split(2 + j, 2 + vectors + j)),
                    *multiply(i * vectors + j, 2 + j, 2 + vectors + j),
                ]


@dataclass(frozen=True)
class DualTaps(Taps):
    """Two rows of one channel share a word."""

    def prepare(self, column: Sequence[Value]) -> Value:
        return pack_words(column)

    def accumulate(self, sums: Value, prepared: Value, weights: Value) -> Value:
        return prepared.apply("arm.smlad", weights.bitcast("int32"), sums)


class Dsp(Thumb):
    triple = "thumbv7em-none-eabi"
    vector_bytes = 4
    registers = 10  # besides pointers and counters
    constraint = "r"

    @property
    def has_fpu(self) -> bool:
        return self.target.float_abi == "hard"

    def features(self, uses_floats: bool) -> list[str]:
        """An integer kernel must not park anything in the FPU, which may be missing or switched off."""
        return super().features(uses_floats) if uses_floats and self.has_fpu else ["+dsp", "-fpregs", "+soft-float"]

    def registers_for(self, dtype: DType) -> int:
        return 30 if dtype.kind == "f" and self.has_fpu else self.registers

    def pin(self, values: Sequence[Value]) -> None:
        if values[0].dtype == "float32" and self.has_fpu:
            values[0].f.fence(values, "t")
        else:
            super().pin(values)

    def product(self, x: DType, weights: DType, values: Array | None) -> Product:
        if (x, weights) != (INT8, INT8) or values is None:
            return super().product(x, weights, values)
        return DualMultiply(self, INT8, 1, group=4, in_fours=values.shape[-1] % 4 == 0)

    def taps(self, x: DType, weights: DType) -> list[Taps]:
        return super().taps(x, weights) if x.kind == "f" else [DualTaps(self, INT16, 1, rows=2, prepare_slots=0.5)]

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return a.apply("fma", b, c) if a.dtype == "float32" and self.has_fpu else a * b + c

    def extreme(self, which: str, a: Value, b: Value) -> Value:
        """Four bytes at a time: a subtraction sets a flag for each, and SEL picks by those."""
        if a.dtype != INT8 or a.lanes % 4:
            return super().extreme(which, a, b)
        text = "ssub8 $0, $1, $2; sel $0, " + ("$1, $2" if which == "max" else "$2, $1")
        words = a.bitcast("int32"), b.bitcast("int32")
        return piecewise(lambda a, b: _instructions(text, a, b, sets_flags=True, early=True), 1, *words).bitcast(INT8)

    def nearest_integer(self, x: Value) -> Value:
        if not self.has_fpu:
            return super().nearest_integer(x)
        return piecewise(lambda x: x.f.intrinsic("arm.vcvtr", "float32", 1, x).bitcast("int32"), 1, x)

    def rescale(self, x: Value, q31: Value) -> Value:
        """SMMLAR takes twice the multiplier, and its addend makes up for a bit that is lost in doubling."""

        def lane(x: Value, q31: Value) -> Value:
            doubled = (q31.bitcast("uint32") << 1).bitcast("int32")
            return _smmlar(x, doubled, x * ((q31 >> 31) - (doubled >> 31)))

        return piecewise(lane, 1, x, q31)

    def shift_ties_up(self, x: Value, bits: Value) -> Value:
        """The last bit that is shifted out lands in the carry, which a shift by 0 leaves as it was."""
        text = "cmn $1, #0; asrs $0, $1, $2; adc $0, $0, #0"
        return piecewise(lambda x, bits: _instructions(text, x, bits, sets_flags=True), 1, x, bits)

    def saturate(self, x: Value, how: Saturation, dtype: DType) -> Value:
        def lane(x: Value) -> Value:
            moved = x + how.offset if how.small else x.apply("sadd.sat", how.offset)
            return moved.apply("smax", how.low).apply("smin", how.high).cast(dtype)

        return piecewise(lane, 1, x)

    def requantize(self, x: Value, q31: Value, how: Saturation, dtype: DType) -> Value:
        def lane(x: Value, q31: Value) -> Value:
            return _smmlar(x, q31 << 1, x.like(how.offset)).apply("smax", how.low).apply("smin", how.high).cast(dtype)

        return piecewise(lane, 1, x, q31)
