"""NEON, with the dot product and half precision where the core has them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, DType
from edge.graph.expr import Saturation
from edge.kernels.isa.dual_issue import Scheduled, ScheduledTaps
from edge.kernels.isa.portable import Isa, Product, Taps, Work, piecewise
from edge.targets import Target

if TYPE_CHECKING:
    from edge.kernels.values import Pointer, Value

INT8, INT16 = np.dtype("int8"), np.dtype("int16")


# The 32-bit names of the intrinsics.
ARMV7 = {
    "frecpe": "vrecpe",
    "frecps": "vrecps",
    "smull": "vmulls",
    "saddlp": "vpaddls",
    "sqrdmulh": "vqrdmulh",
    "srshl": "vrshifts",
    "sqxtn": "vqmovns",
    "sqxtun": "vqmovnsu",
}


def neon(name: str, dtype: str, lanes: int, *arguments: Value) -> Value:
    f = arguments[0].f
    return f.intrinsic(
        f"aarch64.neon.{name}" if f.index_type == "int64" else f"arm.neon.{ARMV7[name]}", dtype, lanes, *arguments
    )


def sdot(sums: Value, a: Value, b: Value) -> Value:
    return neon("sdot", "int32", 4, sums, a, b)


@dataclass(frozen=True)
class ByLane(Product):
    """Each pixel loads a register of inputs, whose lanes multiply the weights in turn: FMLA, SDOT or SMLAL."""

    def fits(self, pixels: int, vectors: int) -> bool:
        return pixels * vectors + pixels + min(vectors, 2) <= self.isa.registers

    def work(self, pixels: int, vectors: int) -> Work:
        return Work(pixels * vectors * self.run, pixels + vectors * self.run)

    def step(self, sums: list[Value], xs: Sequence[Pointer], weights: Pointer, groups: int) -> list[Value]:
        sums, vectors, width = sums[:], len(sums) // len(xs), self.lanes * self.group
        units = [self._load(x, groups).resize(self.run) for x in xs]
        for k, j in np.ndindex(groups, vectors):
            w = (weights + (k * vectors + j) * width).load(width)
            for i, x in enumerate(units):
                sums[i * vectors + j] = self.multiply(sums[i * vectors + j], w, x.splat(self.lanes, k))
        return sums

    def _load(self, x: Pointer, groups: int) -> Value:
        """One lane for each group. Left alone, LLVM would take short ones through a general register."""
        if self.group == 1:
            return x.load(groups).cast(self.weight_dtype)
        if groups == self.run:
            return x.load(16).bitcast("int32")
        words = x.reload(groups, "float32").resize(2)
        if groups == 1:  # hidden from LLVM, which would spread it with LD1R, and that takes a vector pipe
            hide = 'call <2 x float> asm "", "=w,0"(<2 x float> %0) nounwind willreturn memory(none)'
            words = x.f.llvm(f"%r = {hide}", "float32", 2, words)
        return words.bitcast("int32")

    def multiply(self, sums: Value, w: Value, x: Value) -> Value:
        if self.group == 4:
            return sdot(sums, w, x.bitcast(INT8))
        return self.isa.fma(w, x, sums) if w.dtype.kind == "f" else sums + neon("smull", "int32", 4, w, x)


@dataclass(frozen=True)
class Pairs(Product):
    """int8 without SDOT: `run` products add up in 16 bits, then SADALP widens neighbours into the sums."""

    def fits(self, pixels: int, vectors: int) -> bool:
        return pixels * vectors + self.run * (pixels + 2) + 4 <= self.isa.registers

    def work(self, pixels: int, vectors: int) -> Work:
        return Work(pixels * vectors * (self.run + 1), (pixels + vectors) * self.run / 2)

    def step(self, sums: list[Value], xs: Sequence[Pointer], weights: Pointer, groups: int) -> list[Value]:
        sums, vectors = sums[:], len(sums) // len(xs)
        pairs = [[(x + 2 * k).load(2).bitcast(INT16).splat(4).bitcast(INT8) for k in range(groups)] for x in xs]
        for j in range(vectors):
            ws = [(weights + (k * vectors + j) * 8).load(8) for k in range(groups)]
            for i, pair in enumerate(pairs):
                products = [neon("smull", "int16", 8, w, x) for w, x in zip(ws, pair, strict=True)]
                sums[i * vectors + j] += neon("saddlp", "int32", 4, sum(products[1:], products[0]))
        return sums


def interleave(a: Value, b: Value) -> Value:
    return a.f.join([a, b]).pick([half * a.lanes + lane for lane in range(a.lanes) for half in (0, 1)])


@dataclass(frozen=True)
class DotTaps(Taps):
    """Zips four rows of a column together, so that one SDOT applies a column of the window to four channels."""

    def prepare(self, column: Sequence[Value]) -> Value:
        rows = [*column, *[column[-1]] * 3]
        upper, lower = (interleave(*pair).bitcast(INT16) for pair in (rows[:2], rows[2:4]))
        width = min(upper.lanes, 8)
        zipped = [interleave(a, b) for a, b in zip(upper.split(width), lower.split(width), strict=True)]
        return upper.f.join(zipped).bitcast(INT8)

    def accumulate(self, sums: Value, prepared: Value, weights: Value) -> Value:
        return sums.f.join(
            [sdot(*each) for each in zip(sums.split(4), prepared.split(16), weights.split(16), strict=True)]
        )


class Neon(Isa):
    vector_bytes = 16
    registers = 32
    constraint = "w"
    pointer_bits = 64
    triple = "aarch64-none-elf"
    latency = 4
    defers_tables = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.pipes = 1 if target.in_order else 2
        self.parks_sums = target.in_order
        self.is_dual_issue = target.in_order and self.pointer_bits == 64

    def features(self, uses_floats: bool) -> list[str]:
        return super().features(uses_floats) + ["+fix-cortex-a53-835769"] * (self.target.cpu == "cortex-a53")

    def _converts(self, dtype: DType) -> bool:
        """Whether arithmetic in this type goes by way of float32."""
        return dtype == "float16" and "fullfp16" not in self.target.features

    @property
    def has_dot(self) -> bool:
        return "dotprod" in self.target.features

    def product(self, x: DType, weights: DType, values: Array | None) -> Product:
        if self._converts(x):
            return super().product(x, weights, values)
        product = self._product(x, weights, values)
        if self.is_dual_issue and x == product.weight_dtype:
            return Scheduled(self, product.weight_dtype, product.lanes, product.group, product.run)
        return product

    def _product(self, x: DType, weights: DType, values: Array | None) -> Product:
        if x.kind == "f":
            return ByLane(self, weights, self.lanes(x), run=self.lanes(x))
        if (x, weights) != (INT8, INT8):
            return ByLane(self, INT16, 4, run=8)
        if self.has_dot:
            return ByLane(self, INT8, 4, group=4, run=4)
        return Pairs(self, INT8, 4, group=2, run=2 if values is not None and values.min() > -128 else 1)

    def taps(self, x: DType, weights: DType) -> list[Taps]:
        if self._converts(x):
            return super().taps(x, weights)
        if x.kind == "f":
            single, pair = (Taps(self, weights, count * self.lanes(x)) for count in (1, 2))
            return [ScheduledTaps(self, weights, single.channels)] if self.is_dual_issue else [single, pair]
        if (x, weights) == (INT8, INT8) and self.has_dot:
            return [DotTaps(self, INT8, channels, rows=4, prepare_slots=2) for channels in (16, 8)]
        return [Taps(self, INT16, 8, prepare_slots=0.5)]

    def split(self, results: Value, lanes: int) -> list[Value]:
        """LLVM would move four bytes one by one, unless it sees a word."""
        if results.dtype.itemsize == 1 and lanes == 4:
            return [word.bitcast(results.dtype) for word in results.bitcast("float32").split(1)]
        return results.split(lanes)

    def addend(self, literal: Value, number: float) -> Value:
        """Loading it each time leaves the vector pipes free, which copying a register would not."""
        if self.target.in_order or literal.lanes < 4:
            return literal
        bits = int(np.float32(number).view("int32"))
        data = f"@helper.data = private constant <4 x i32> splat (i32 {bits}), align 16"
        load = "%r = load volatile <4 x float>, ptr @helper.data, align 16"
        return literal.f.join([literal.f.llvm(load, "float32", 4, data=data) for _ in range(literal.lanes // 4)])

    def quotient(self, x: Value, y: Value) -> Value:
        """The small cores divide lane by lane. Two steps of Newton's method refine an estimate to full precision."""

        def reciprocal(y: Value) -> Value:
            guess = neon("frecpe", "float32", 4, y)
            for _ in range(2):
                guess *= neon("frecps", "float32", 4, y, guess)
            return guess

        return x * piecewise(reciprocal, 4, y) if self.target.in_order else super().quotient(x, y)

    def extreme(self, which: str, a: Value, b: Value) -> Value:
        return a.apply(which + "imum", b) if a.dtype.kind == "f" else super().extreme(which, a, b)

    def round(self, how: str, x: Value) -> Value:
        return x.apply("roundeven" if how == "round" else how)

    def rescale(self, x: Value, q31: Value) -> Value:
        return piecewise(lambda a, b: neon("sqrdmulh", "int32", 4, a, b), 4, x, q31)

    def shift_ties_up(self, x: Value, bits: Value) -> Value:
        return piecewise(lambda a, b: neon("srshl", "int32", 4, a, b), 4, x, x.like(0) - bits)

    def saturate(self, x: Value, how: Saturation, dtype: DType) -> Value:
        if dtype != INT8:
            return super().saturate(x, how, dtype)
        half = x.cast(INT16) if how.small else piecewise(lambda a: neon("sqxtn", "int16", 4, a), 4, x)
        half = half.resize(max(x.lanes, 8))  # LLVM has no shorter vector of bytes
        if how.offset == -128:  # flipping the top bit of a byte costs half as much as adding to two bytes
            narrow = piecewise(lambda a: neon("sqxtun", "int8", 8, a), 8, half) ^ -128
        else:
            narrow = piecewise(lambda a: neon("sqxtn", "int8", 8, a), 8, half.apply("sadd.sat", how.offset))
        return narrow.apply("smax", how.low).apply("smin", how.high).resize(x.lanes)

    def lookup(self, table: Pointer, length: int, index: Value) -> Value:
        if (table.dtype.itemsize, index.dtype.itemsize, length) != (1, 1, 256) or index.lanes < 4:
            return super().lookup(table, length, index)

        def look(keys: Value) -> Value:
            quarters = [(table + start).load(64).split(16) for start in range(0, 256, 64)]
            found = [neon("tbl4", table.dtype.name, 16, *each, keys ^ 64 * n) for n, each in enumerate(quarters)]
            return (found[0] | found[1]) | (found[2] | found[3])

        return piecewise(look, 16, index.bitcast("uint8"))


class Neon32(Neon):
    """ARMv7 has half the registers, and lacks the rounding and the long table look-ups."""

    registers = 16
    pointer_bits = 32
    triple = "armv7a-none-eabihf"
    defers_tables = False
    lookup, round = Isa.lookup, Isa.round

    def features(self, uses_floats: bool) -> list[str]:
        """Without these LLVM splits each VMLA in two."""
        return [*super().features(uses_floats), "-slowfpvmlx", "-vmlx-hazards"]

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        """Only the unfused multiply-add can take one lane of an operand."""
        return a * b + c
