"""Cortex-M55: eight Helium registers of 128 bits, with predicated tails."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, DType
from edge.graph.expr import Saturation
from edge.kernels.isa.portable import Product, Taps, Term, Work, piecewise
from edge.kernels.isa.thumb import Thumb
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.values import Pointer, Value

INT8 = np.dtype("int8")
REACH = 128  # bytes that a load's offset can span


@dataclass(frozen=True)
class AcrossLanes(Product):
    """VMLAVA adds sixteen products to an even general register. In assembly, since the sums take them all."""

    reads_whole_groups = False

    def unroll(self, pixels: int, vectors: int) -> int:
        return REACH // self.group

    def fits(self, pixels: int, vectors: int) -> bool:
        return pixels * vectors <= 8 and pixels <= 2

    def work(self, pixels: int, vectors: int) -> Work:
        return Work(pixels * vectors, (pixels + vectors) / 2)

    def start(self, biases: Sequence[Pointer], pixels: int) -> list[Value]:
        """Two at a time."""
        if len(biases) % 2:
            return super().start(biases, pixels)
        pairs = [bias.reload(1, "int64").bitcast("int32") for _ in range(pixels) for bias in biases[::2]]
        return [each for pair in pairs for each in pair.split(1)]

    def steps(self, sums: list[Value], xs: Sequence[Pointer], weights: Pointer, length: int) -> list[Value]:
        vectors = len(sums) // len(xs)
        for first in range(0, length, REACH):
            lines = list(self._lines(len(xs), vectors, min(length - first, REACH)))
            pointers = [*(x + first for x in xs), weights + first * vectors]
            sums = weights.f.assembly(lines, sums, "^Te", pointers, ["r1", "q0", "q1", "q2", "q3", "vpr"])
        return sums

    def _lines(self, pixels: int, vectors: int, length: int) -> Iterator[str]:
        """Loads and multiplies alternate, so that they overlap. r1 walks the weights."""
        count = pixels * vectors
        if length % 16:
            yield from (f"mov r1, #{length % 16}", "vctp.8 r1")
        yield f"mov r1, ${count + pixels}"
        for group, j, i in np.ndindex(ceil_div(length, 16), vectors, pixels):
            if i == 0:
                yield f"vldrb.8 q{2 + j % 2}, [r1], #16"
            if j == 0:
                place = f"q{i}, [${count + i}, #{16 * group}]"
                yield from ["vpst", f"vldrbt.8 {place}"] if 16 * group + 16 > length else [f"vldrb.8 {place}"]
            yield f"vmlava.s8 ${i * vectors + j}, q{i}, q{2 + j % 2}"


@dataclass(frozen=True)
class WideningTaps(Taps):
    """Loads widen for free. There are too few registers to keep a window, so each step is held in its place."""

    def stencil(
        self, bias: Pointer, count: int, sources: Sequence[Pointer], terms: Sequence[Term], channels: int
    ) -> list[Value]:
        sums, loaded = [bias.reload(self.channels) for _ in range(count)], dict[tuple[int, int], "Value"]()
        for index, x, w in terms:
            for (source, offset), lanes in (x, channels), (w, self.channels):
                if (source, offset) not in loaded:
                    loaded[source, offset] = (sources[source] + offset).load(lanes).resize(self.channels).cast("int32")
            sums[index] += loaded[x] * loaded[w]
            self.isa.pin([sums[index]])
        return sums

    def stencil_work(self, multiplies: int, loads: int, sums: int) -> Work:
        return Work(2 * multiplies, (loads + sums) / 2, scalar=loads / 4)


class Helium(Thumb):
    triple = "thumbv8.1m.main-none-eabi"
    vector_bytes = 16
    registers = 8
    constraint = "w"
    straight_line = 128

    @property
    def stride(self) -> int:
        """Loads widen and stores narrow, so four elements at a time cost no more than sixteen."""
        return 8

    def product(self, x: DType, weights: DType, values: Array | None) -> Product:
        if (x, weights) != (INT8, INT8) or values is None:
            return super().product(x, weights, values)
        return AcrossLanes(self, INT8, 1, group=16)

    def taps(self, x: DType, weights: DType) -> list[Taps]:
        return super().taps(x, weights) if x.kind == "f" else [WideningTaps(self, weights, 4)]

    def _is_vector_float(self, x: Value) -> bool:
        return x.dtype.kind == "f" and x.lanes > 1

    def _assemble(self, text: str, a: Value, b: Value) -> Value:
        """LLVM 22 turns comparisons of floats around in ways that are wrong for NaN, so it must not see them."""

        def piece(a: Value, b: Value) -> Value:
            kind, lines = a.llvm_type, text.replace(".f ", f".f{8 * a.dtype.itemsize} ").replace("; ", "\\0A")
            call = f'asm "{lines}", "=&w,w,w,~{{vpr}}"({kind} %0, {kind} %1) nounwind willreturn memory(none)'
            return a.f.llvm(f"%r = call {kind} {call}", a.dtype, a.lanes, a, b)

        return piecewise(piece, self.lanes(a.dtype), a, b)

    def compare(self, how: str, a: Value, b: Value) -> Value:
        if not self._is_vector_float(a):
            return super().compare(how, a, b)
        condition = {"LT": "gt", "LE": "ge", "EQ": "eq"}[how]
        mask = self._assemble(f"vmov.i8 $0, #255; vpt.f {condition}, $2, $1; vmovt.i8 $0, #0", a, b)
        return mask.bitcast(f"int{8 * a.dtype.itemsize}").binary("EQ", 0)

    def extreme(self, which: str, a: Value, b: Value) -> Value:
        if not self._is_vector_float(a):
            return super().extreme(which, a, b)
        choose = f"vcmp.f gt, {'$1, $2' if which == 'min' else '$2, $1'}; vpsel $0, $2, $1"
        return self._assemble(choose + "; vpt.f ne, $2, $2; vmovt $0, $2" * bool(b.terms), a, b)

    def round(self, how: str, x: Value) -> Value:
        return x.apply("roundeven" if how == "round" else how)

    def rescale(self, x: Value, q31: Value) -> Value:
        return piecewise(lambda a, b: a.apply("arm.mve.vqrdmulh", b), 4, x, q31)

    def shift_ties_up(self, x: Value, bits: Value) -> Value:
        def shift(x: Value, left: Value) -> Value:
            saturating, rounding, unsigned = (x.f.const(flag, "int32") for flag in (0, 1, 0))
            return x.f.intrinsic("arm.mve.vshl.vector", "int32", 4, x, left, saturating, rounding, unsigned)

        return piecewise(shift, 4, x, x.like(0) - bits)

    def saturate(self, x: Value, how: Saturation, dtype: DType) -> Value:
        return piecewise(lambda piece: Thumb.saturate(self, piece, how, dtype), 4, x)

    def lookup(self, table: Pointer, length: int, index: Value) -> Value:
        if (table.dtype.itemsize, index.dtype.itemsize) != (1, 1):
            return super().lookup(table, length, index)
        body = "%r = call <4 x i32> @llvm.arm.mve.vldr.gather.offset(ptr %0, <4 x i32> %1, i32 8, i32 0, i32 1)"
        keys = index.bitcast("uint8").cast("int32")
        return piecewise(lambda piece: piece.f.llvm(body, "int32", 4, table, piece), 4, keys).cast(table.dtype)
