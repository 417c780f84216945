"""What an instruction set supplies, in portable form: right on any core, and fast where LLVM sees the pattern."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from edge.graph import Array, DType
from edge.graph.expr import Saturation
from edge.graph.meaning import sum_dtype
from edge.kernels.vectors import powers_of_two
from edge.sizes import ceil_div
from edge.targets import Target

if TYPE_CHECKING:
    from edge.kernels.function import Function
    from edge.kernels.values import Pointer, Value


@dataclass(frozen=True)
class Work:
    """Instructions, for the cost model."""

    vector: float = 0
    loads: float = 0
    stores: float = 0
    scalar: float = 0

    def __add__(self, other: Work) -> Work:
        return Work(
            self.vector + other.vector, self.loads + other.loads, self.stores + other.stores, self.scalar + other.scalar
        )

    def __mul__(self, times: float) -> Work:
        return Work(self.vector * times, self.loads * times, self.stores * times, self.scalar * times)


@dataclass(frozen=True)
class Product:
    """The inner step of a matrix product, on a tile of pixels by vectors of output channels.

    Packed weights are [groups][vectors][lanes][group], where a group is the depth that one lane sums at once.
    """

    isa: Isa
    weight_dtype: DType
    lanes: int
    group: int = 1
    run: int = 1  # groups that one step takes at most
    input_offset: int = 0  # that the step adds to each input, and the bias must make up for

    staged_dtype: ClassVar[DType | None] = None  # if set, inputs must come from a slab of this type
    reads_whole_groups: ClassVar[bool] = True  # also past the last input, against zero weights

    def stage(self, x: Value) -> Value:
        """Neighbouring inputs, as a slab holds them."""
        return x

    def arrange(self, groups: Array) -> Array:
        """The weights of each group, along the last axis, in the order in which they are stored."""
        return groups

    def unroll(self, pixels: int, vectors: int) -> int:
        """Groups in one trip of a loop."""
        return self.run * ceil_div(16, pixels * vectors * self.run)

    def fits(self, pixels: int, vectors: int) -> bool:
        return pixels * vectors + vectors + 1 <= self.isa.registers_for(self.weight_dtype)

    def work(self, pixels: int, vectors: int) -> Work:
        """Of a whole step."""
        fused = self.weight_dtype.kind == "f"
        return Work(pixels * vectors * (1 if fused else 2), pixels + vectors)

    def start(self, biases: Sequence[Pointer], pixels: int) -> list[Value]:
        """The first sums. Loading each one leaves the vector pipes free, which copying a register would not."""
        return [bias.reload(self.lanes) for _ in range(pixels) for bias in biases]

    def zeros(self, f: Function, dtype: DType, count: int) -> list[Value]:
        """First sums without a bias. Adding -0.0 changes nothing, so the first multiply-add becomes a multiply."""
        return [f.const(-0.0, dtype, self.lanes)] * count

    def steps(self, sums: list[Value], xs: Sequence[Pointer], weights: Pointer, length: int) -> list[Value]:
        """Straight-line code for the next `length` inputs. `sums` is [pixels][vectors], flattened."""
        per_group = len(sums) // len(xs) * self.lanes * self.group
        for first, count in powers_of_two(ceil_div(length, self.group), self.run):
            sums = self.step(sums, [x + first * self.group for x in xs], weights + first * per_group, count)
            self.isa.pin(sums)
        return sums

    def step(self, sums: list[Value], xs: Sequence[Pointer], weights: Pointer, groups: int) -> list[Value]:
        vectors = len(sums) // len(xs)
        ws = [(weights + j * self.lanes).load(self.lanes).cast(sums[0].dtype) for j in range(vectors)]
        spread = (x.load().cast(sums[0].dtype).splat(self.lanes) for x in xs)
        return [self.isa.fma(w, x, sums[i * vectors + j]) for i, x in enumerate(spread) for j, w in enumerate(ws)]


class Term(NamedTuple):
    """sums[sum] += x * w, where each is a vector at (which pointer, offset)."""

    sum: int
    x: tuple[int, int]
    w: tuple[int, int]


@dataclass(frozen=True)
class Taps:
    """The inner step of a depthwise convolution, on one block of channels.

    Packed weights are [channels][rows], where `rows` input rows of a column are summed at once.
    """

    isa: Isa
    weight_dtype: DType
    channels: int
    rows: int = 1
    prepare_slots: float = 0  # for one register of sums. With none, inputs are loaded again rather than kept
    streaming_registers: ClassVar[int] = 2  # that `stencil` needs for inputs

    @property
    def registers(self) -> int:
        """That one block of sums takes."""
        return ceil_div(self.channels, self.isa.sum_lanes(self.weight_dtype))

    def prepare(self, column: Sequence[Value]) -> Value:
        """Up to `rows` loaded pixels, in the form that `accumulate` takes. Missing ones meet zero weights."""
        return column[0].cast(self.weight_dtype)

    def accumulate(self, sums: Value, prepared: Value, weights: Value) -> Value:
        return self.isa.fma(prepared.cast(sums.dtype), weights.cast(sums.dtype), sums)

    def stencil(
        self, bias: Pointer, count: int, sources: Sequence[Pointer], terms: Sequence[Term], channels: int
    ) -> list[Value]:
        """`count` sums of the bias and of these products, in this order."""
        sums, loaded = [bias.reload(self.channels) for _ in range(count)], dict[tuple[int, int], "Value"]()
        for number, (index, x, w) in enumerate(terms, 1):
            for (source, offset), lanes in (x, channels), (w, self.channels):
                if (source, offset) not in loaded:
                    loaded[source, offset] = (sources[source] + offset).load(lanes).resize(self.channels)
            sums[index] = self.isa.fma(loaded[x], loaded[w], sums[index])
            if number % 8 == 0:
                self.isa.pin([sums[each] for each in sorted({term.sum for term in terms[number - 8 : number]})])
        return sums

    def stencil_work(self, multiplies: int, loads: int, sums: int) -> Work:
        """Neighbouring registers are stored in pairs, for about the price of one."""
        return Work(multiplies, loads + sums) * self.registers + Work(stores=sums * (1 - self.registers))


class Isa:
    triple: str
    vector_bytes: int
    registers: int
    constraint: str  # inline assembly's name for them
    pointer_bits = 32
    pipes = 1  # multiplies that can start in a cycle
    latency = 1  # cycles before a sum can take the next product
    straight_line = 400  # multiplies that are unrolled at most, which keeps loops within the instruction cache
    stack_limit = 16384
    defers_tables = False  # to a pass of their own, since a table takes half the registers
    parks_sums = False  # on the stack, while a long epilogue runs

    def __init__(self, target: Target) -> None:
        self.target = target

    def features(self, uses_floats: bool) -> list[str]:
        """For LLVM."""
        return [f"+{feature}" for feature in self.target.features]

    @property
    def llvm_flags(self) -> tuple[str, ...]:
        """A core that reorders for itself does best with the kernel's own order, which needs the fewest registers."""
        return () if self.target.in_order else ("-enable-misched=false", "-enable-post-misched=false")

    @property
    def copied_registers(self) -> int:
        """In one trip of a loop that only moves data."""
        return 12 if self.registers == 32 else 4

    def registers_for(self, dtype: DType) -> int:
        return self.registers

    def __repr__(self) -> str:
        return type(self).__name__

    def lanes(self, dtype: DType) -> int:
        return max(self.vector_bytes // dtype.itemsize, 1)

    def sum_lanes(self, dtype: DType) -> int:
        return self.lanes(sum_dtype(dtype))

    @property
    def stride(self) -> int:
        """Elements that an elementwise loop takes at a time: a register of bytes, or four of floats."""
        return self.vector_bytes

    def cycles(self, work: Work) -> float:
        if self.target.in_order:
            return work.vector + 2 * work.loads + work.stores + work.scalar / 2
        issue = (work.vector + work.loads + work.stores + work.scalar) / 4
        return max((work.vector + 2 * work.stores) / self.pipes, work.loads / 2 + work.stores, issue) + issue / 20

    def product(self, x: DType, weights: DType, values: Array | None) -> Product:
        """`values` are the weights, if they are constant."""
        return Product(self, weights, self.sum_lanes(x))

    def taps(self, x: DType, weights: DType) -> list[Taps]:
        return [Taps(self, np.promote_types(x, weights), self.sum_lanes(x))]

    def pin(self, values: Sequence[Value]) -> None:
        """Has these computed here. Left alone, LLVM loads far ahead of an unrolled loop's multiplies, and spills."""
        registers = [piece for value in values for piece in value.split(self.lanes(value.dtype))]
        registers[0].f.fence([register.bitcast("int32") for register in registers], self.constraint)

    def split(self, results: Value, lanes: int) -> list[Value]:
        """Into pieces that are stored apart."""
        return results.split(lanes)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return a.apply("fmuladd", b, c) if a.dtype.kind == "f" else a * b + c

    def addend(self, literal: Value, number: float) -> Value:
        """A constant, for a multiply-add to overwrite."""
        return literal

    def compare(self, how: str, a: Value, b: Value) -> Value:
        """`LT`, `LE` or `EQ`."""
        return a.binary(how, b)

    def extreme(self, which: str, a: Value, b: Value) -> Value:
        """`min` or `max`. NaN wins."""
        if a.dtype.kind != "f":
            return a.apply(("s" if a.dtype.kind == "i" else "u") + which, b)
        return ((b < a if which == "min" else a < b) | b.is_nan()).select(b, a)

    def round(self, how: str, x: Value) -> Value:
        """`floor`, `ceil`, or `round` to even, for cores with no instruction for it."""
        limit, size = 2.0 ** np.finfo(x.dtype).nmant, x.apply("fabs")
        nearest = (size < limit).select((size + limit - limit).apply("copysign", x), x)
        if how == "round":
            return nearest
        return (
            (x < nearest).select(nearest - 1, nearest) if how == "floor" else (nearest < x).select(nearest + 1, nearest)
        )

    def truncate(self, x: Value, dtype: DType) -> Value:
        """Float to integer, saturating, with NaN as 0."""
        return x.f.intrinsic("fptosi.sat" if dtype.kind == "i" else "fptoui.sat", dtype, x.lanes, x)

    def nearest_integer(self, x: Value) -> Value:
        """`round` and then `truncate`, from float32 to int32."""
        return self.truncate(self.round("round", x), np.dtype("int32"))

    def divide(self, op: str, x: Value, y: Value) -> Value:
        """`div` or `rem` of floats."""
        return (
            x.binary("Div", y) if op == "div" else x.f.llvm(f"%r = frem {x.llvm_type} %0, %1", x.dtype, x.lanes, x, y)
        )

    def quotient(self, x: Value, y: Value) -> Value:
        return x.binary("Div", y)

    def leading_zeros(self, x: Value) -> Value:
        return x.f.llvm(f"%r = call {x.llvm_type} @llvm.ctlz({x.llvm_type} %0, i1 false)", x.dtype, x.lanes, x)

    def rescale(self, x: Value, q31: Value) -> Value:
        product = (x.cast("int64") * q31.cast("int64") + 2**30) >> 31
        return product.apply("smin", 2**31 - 1).cast("int32")

    def shift_ties_up(self, x: Value, bits: Value) -> Value:
        """x / 2**bits, rounded."""
        return (x >> bits) + (((x << 1) >> bits) & 1)

    def round_shift(self, x: Value, bits: Value) -> Value:
        """Ties go away from zero if negative numbers first go down by one."""
        return self.shift_ties_up(x.apply("sadd.sat", (x & (x.like(0) - bits)) >> 31), bits)

    def saturate(self, x: Value, how: Saturation, dtype: DType) -> Value:
        return (x.apply("smax", how.low - how.offset).apply("smin", how.high - how.offset) + how.offset).cast(dtype)

    def requantize(self, x: Value, q31: Value, how: Saturation, dtype: DType) -> Value:
        """Rescales by less than a half, and saturates."""
        return self.saturate(self.rescale(x, q31), how, dtype)

    def lookup(self, table: Pointer, length: int, index: Value) -> Value:
        index = index.bitcast("uint8") if index.dtype.itemsize == 1 else index
        return index.f.join([(table + lane.index).load() for lane in index.split(1)])


def piecewise(function: Callable[..., Value], lanes: int, *values: Value) -> Value:
    """Apply a function of single registers, `lanes` wide, to longer or shorter vectors."""
    pieces = [function(*each) for each in zip(*(value.split(lanes) for value in values), strict=True)]
    return values[0].f.join(pieces).resize(values[0].lanes)


def pack_words(values: Sequence[Value]) -> Value:
    """The first value in the low half of each int32, and the second, if there is one, in the high half."""
    low = values[0].cast("int32")
    return low if len(values) == 1 else (low & 0xFFFF) | (values[1].cast("int32") << 16)
