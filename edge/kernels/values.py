"""Vectors and pointers in a function that is being written. Each operation on them adds a statement to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from tvm import tirx

from edge.graph import DType
from edge.kernels.vectors import powers_of_two
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.function import Function

Index: TypeAlias = Any  # a Python int or a TIR expression: either adds, subtracts, multiplies and compares
BOOL = np.dtype(bool)


@cache
def tir_type(dtype: DType, lanes: int) -> str:
    """A bool is a byte, 0 or 1: TVM cannot bind a vector of bits to a name. LLVM finds the bits again."""
    return ("uint8" if dtype == BOOL else dtype.name) + (f"x{lanes}" if lanes > 1 else "")


@dataclass(frozen=True, eq=False)
class Value:
    """A vector of any number of lanes; LLVM splits it into registers."""

    f: Function
    node: Any
    dtype: DType
    lanes: int
    terms: int = 1  # in the expression that TVM's analyser holds for it; none for a literal

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.f.const(other, self.dtype, self.lanes)

    def binary(self, op: str, other: Value | float) -> Value:
        """`op` names a TIR node."""
        other = self.like(other)
        node = getattr(tirx, op)(self.node, other.node)
        if op in ("LT", "LE", "EQ"):
            true, false = (self.f.const(value, BOOL, self.lanes).node for value in (1, 0))
            return self.f.derive(tirx.Select(node, true, false), BOOL, self.lanes, self, other)
        return self.f.derive(node, self.dtype, self.lanes, self, other)

    def __add__(self, other: Value | float) -> Value:
        return self.binary("Add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.binary("Sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.binary("Mul", other)

    def __lt__(self, other: Value | float) -> Value:
        return self.binary("LT", other)

    def __and__(self, other: Value | float) -> Value:
        return self.binary("BitwiseAnd", other)

    def __or__(self, other: Value | float) -> Value:
        return self.binary("BitwiseOr", other)

    def __xor__(self, other: Value | float) -> Value:
        return self.binary("BitwiseXor", other)

    def __lshift__(self, other: Value | float) -> Value:
        return self.binary("LShift", other)

    def __rshift__(self, other: Value | float) -> Value:
        return self.binary("RShift", other)

    def is_nan(self) -> Value:
        return self.binary("EQ", self) ^ True

    def select(self, chosen: Value, otherwise: Value | float) -> Value:
        otherwise = chosen.like(otherwise)
        node = tirx.Select(tirx.NE(self.node, self.like(0).node), chosen.node, otherwise.node)
        return self.f.derive(node, chosen.dtype, self.lanes, self, chosen, otherwise)

    def apply(self, intrinsic: str, *others: Value | float) -> Value:
        """An LLVM intrinsic whose arguments and result all have this type."""
        return self.f.intrinsic(intrinsic, self.dtype, self.lanes, self, *map(self.like, others))

    def cast(self, dtype: DTypeLike) -> Value:
        """As C does."""
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        return self.f.derive(tirx.Cast(tir_type(dtype, self.lanes), self.node), dtype, self.lanes, self)

    def bitcast(self, dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        named = self.f.bind(self.node, self.dtype, self.lanes)  # TVM takes a literal 0 for a null pointer
        return self.f.derive(tirx.reinterpret(tir_type(dtype, lanes), named.node), dtype, lanes, self)

    def pick(self, lanes: Sequence[int]) -> Value:
        lanes = list(lanes)
        if lanes == list(range(self.lanes)):
            return self
        if self.lanes == 1:
            return self.f.derive(tirx.Broadcast(self.node, len(lanes)), self.dtype, len(lanes), self)
        copies = [self.node] * ceil_div(len(lanes), self.lanes)  # a TIR shuffle cannot give more lanes than it gets
        return self.f.derive(tirx.Shuffle(copies, lanes), self.dtype, len(lanes), *[self] * len(copies))

    def splat(self, lanes: int, lane: int = 0) -> Value:
        return self.pick([lane]).pick([0] * lanes)

    def resize(self, lanes: int) -> Value:
        """Drops the last lanes, or adds zeros."""
        if lanes <= self.lanes:
            return self.pick(range(lanes))
        return self.f.join([self, self.f.const(0, self.dtype, lanes - self.lanes)])

    def split(self, lanes: int) -> list[Value]:
        """Pieces of `lanes` each, the last one filled up."""
        return [self.pick(range(at, min(at + lanes, self.lanes))).resize(lanes) for at in range(0, self.lanes, lanes)]

    @property
    def llvm_type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def index(self) -> Index:
        return tirx.Cast(self.f.index_type, self.node)


@dataclass(frozen=True, eq=False)
class Pointer:
    """Elements in memory. LLVM assumes that pointers not derived from each other by `+` never overlap."""

    f: Function
    buffer: Any
    dtype: DType
    base: Index = 0
    offset: int = 0  # kept apart, so that it ends up in the instruction

    def __add__(self, index: Index) -> Pointer:
        if isinstance(index, int):
            return Pointer(self.f, self.buffer, self.dtype, self.base, self.offset + index)
        return replace(self, base=self.f.let(self.base + index))

    @property
    def address(self) -> Any:
        return tirx.address_of(self.buffer[self.base + self.offset])

    def load(self, lanes: int = 1) -> Value:
        nodes = [
            (self.buffer.vload([self.base + (self.offset + first)], tir_type(self.dtype, count)), count)
            for first, count in _accesses(lanes)
        ]
        return self.f.join([self.f.bind(node, self.dtype, count) for node, count in nodes])

    def reload(self, lanes: int = 1, dtype: DTypeLike | None = None) -> Value:
        """A load that stays as it is written, where LLVM would keep the value in a register or split the load."""
        dtype = np.dtype(dtype or self.dtype)
        body = f"%r = load volatile {llvm_type(dtype, lanes)}, ptr %0, align {self.dtype.itemsize}"
        return self.f.llvm(body, dtype, lanes, self)

    def store(self, value: Value) -> None:
        assert value.dtype == self.dtype, f"{value.dtype} stored as {self.dtype}"
        for first, count in _accesses(value.lanes):
            piece = value.pick(range(first, first + count))
            self.f.emit(self.buffer.vstore([self.base + (self.offset + first)], piece.node))

    def gather(self, offsets: Sequence[int]) -> Value:
        """One lane for each offset, read in as few pieces as can be without touching anything else."""
        wanted = sorted(set(offsets))
        place = {offset: lane for lane, offset in enumerate(wanted)}
        loaded = self.f.join([(self + start).load(length) for start, length in _runs(wanted)])
        return loaded.pick([place[offset] for offset in offsets])

    def scatter(self, offsets: Sequence[int], value: Value) -> None:
        lane = {offset: lane for lane, offset in enumerate(offsets)}
        for start, length in _runs(sorted(offsets)):
            (self + start).store(value.pick([lane[start + i] for i in range(length)]))


def _accesses(lanes: int) -> list[tuple[int, int]]:
    """(first, count) of pieces that LLVM moves well: powers of two, or three whole vectors, which it can interleave."""
    return [(0, lanes)] if lanes == 48 else powers_of_two(lanes)


def _runs(offsets: Sequence[int]) -> list[tuple[int, int]]:
    starts = [i for i, offset in enumerate(offsets) if i == 0 or offset != offsets[i - 1] + 1]
    return [(offsets[i], end - i) for i, end in zip(starts, [*starts[1:], len(offsets)], strict=True)]


def llvm_type(dtype: DType, lanes: int) -> str:
    element = {"float16": "half", "float32": "float"}.get(dtype.name, f"i{8 * dtype.itemsize}")
    return f"<{lanes} x {element}>" if lanes > 1 else element
