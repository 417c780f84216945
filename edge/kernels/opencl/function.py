"""The TIR builder, for OpenCL.

TVM misprints shuffles and loads of byte vectors, prints floats with too few digits, and cannot know that a vector
is aligned. So those go to it as extern calls, under names that are OpenCL's own syntax or macros of prelude.h.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import gcd
from typing import Any

import numpy as np
import tvm
from numpy.typing import DTypeLike
from tvm import ir, tirx

from edge.graph import DType
from edge.kernels.function import Function
from edge.kernels.opencl.method import access
from edge.kernels.values import BOOL, Index, Pointer, Value, tir_type
from edge.kernels.vectors import whole_vector
from edge.plan.program import ALIGNMENT

HALF, INT = np.dtype("float16"), np.dtype("int32")
BYTES = ir.PointerType(ir.PrimType("uint8"), "global")
MAX_LANES = 16
BUILT_INS = {"smax": "max", "umax": "max", "smin": "min", "umin": "min", "sadd.sat": "add_sat"}  # by LLVM's names


def type_name(dtype: DType, lanes: int = 1) -> str:
    names = ("", "half", "float") if dtype.kind == "f" else ("char", "short", "int", "long")
    return "u" * (dtype.kind in "ub") + names[dtype.itemsize.bit_length() - 1] + (str(lanes) if lanes > 1 else "")


@dataclass(frozen=True, eq=False)
class Vector(Value):
    """Shuffles only rearrange `parts`, so any number of lanes can pass between loads, stores and whole vectors."""

    f: KernelFunction
    parts: Sequence[Any] = ()
    mask: Value | None = None  # of a bool: the same as OpenCL's comparisons give it, which selects need
    words: Value | None = None  # of bytes: the same as int32, if they came so. Mesa takes vectors of bytes apart

    def binary(self, op: str, other: Value | float) -> Value:
        other = self.like(other)
        if op in ("LT", "LE", "EQ"):
            dtype = np.dtype(f"int{8 * self.dtype.itemsize}")
            compared = tirx.Cast(tir_type(dtype, self.lanes), getattr(tirx, op)(self.node, other.node))
            return self._from_mask(self.f.bind(compared, dtype, self.lanes))
        if self.mask and op.startswith("Bitwise") and isinstance(other, Vector) and other.mask:
            return self._from_mask(self.mask.binary(op, other.mask.cast(self.mask.dtype)))
        value = super().binary(op, other)
        if self.dtype == HALF:  # a device without halves has computed a float, which this rounds
            return self.f.intrinsic(f"convert_{type_name(HALF, self.lanes)}", HALF, self.lanes, value)
        return value

    def __xor__(self, other: Value | float) -> Value:
        if self.mask and other is True:
            return self._from_mask(self.f.intrinsic("!", self.mask.dtype, self.lanes, self.mask))
        return super().__xor__(other)

    def _from_mask(self, mask: Value) -> Value:
        return Vector(self.f, (mask.cast("uint8") & 1).node, BOOL, self.lanes, mask=mask)

    def lane(self, number: int) -> Any:
        if self.parts:
            return self.parts[number]
        return tirx.Shuffle([self.node], [number]) if self.lanes > 1 else self.node

    def pick(self, lanes: Sequence[int]) -> Value:
        return self if list(lanes) == list(range(self.lanes)) else self.f.vector([*map(self.lane, lanes)], self.dtype)

    def select(self, chosen: Value, otherwise: Value | float) -> Value:
        if not self.mask:
            return (self.binary("EQ", 0) ^ True).select(chosen, otherwise)
        dtype = np.dtype("float32") if chosen.dtype == HALF else chosen.dtype  # whose width depends on the device
        options = chosen.like(otherwise).cast(dtype), chosen.cast(dtype)
        mask = self.mask.cast(f"int{8 * dtype.itemsize}")
        return self.f.intrinsic("select", dtype, self.lanes, *options, mask).cast(chosen.dtype)

    def apply(self, intrinsic: str, *others: Value | float) -> Value:
        dtype = np.dtype("float32") if self.dtype == HALF else self.dtype
        arguments = (self.like(each).cast(dtype) for each in (self, *others))
        return self.f.intrinsic(BUILT_INS.get(intrinsic, intrinsic), dtype, self.lanes, *arguments).cast(self.dtype)

    def cast(self, dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.mask:
            return (self.mask & 1).cast(dtype)
        x = self.cast("float32") if dtype == HALF else self
        return self.f.intrinsic(f"convert_{type_name(dtype, self.lanes)}", dtype, self.lanes, x)

    def bitcast(self, dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        if dtype == self.dtype:
            return self
        if dtype == INT and self.words:
            return self.words
        if dtype == HALF:
            return self.f.intrinsic(f"{type_name(HALF, lanes)}_of_bits", HALF, lanes, self.bitcast("uint16"))
        if self.dtype == HALF:
            return self.f.intrinsic(f"bits_of_{type_name(HALF, self.lanes)}", "uint16", self.lanes, self).bitcast(dtype)
        made = self.f.intrinsic(f"as_{type_name(dtype, lanes)}", dtype, lanes, self)
        return Vector(self.f, made.node, dtype, lanes, words=self if self.dtype == INT else None)

    @property
    def index(self) -> Index:
        return self.cast(INT).node


@dataclass(frozen=True, eq=False)
class Global(Pointer):
    """Elements in a buffer. `buffer` is the operand's number, and `base` a multiple of `alignment`.

    Indices have 32 bits, and become an address once for all the constant offsets from it.
    """

    f: KernelFunction
    start: int = 0  # the operand's first element, counted from a 16-byte boundary
    alignment: int = 0
    at_base: Any = None

    def __add__(self, index: Index) -> Pointer:
        if isinstance(index, int):
            return replace(self, offset=self.offset + index)
        base, alignment = self.f.let(self.base + index), gcd(self.alignment, self.f.multiple(index))
        return replace(
            self, base=base, alignment=alignment, at_base=self.f.address(self.buffer, base * self.dtype.itemsize)
        )

    def load(self, lanes: int = 1) -> Value:
        loaded = (self.f.bind(place, *self._stored(count)) for _, count, place in self._pieces(lanes))
        return self.f.join([piece.bitcast(self.dtype) for piece in loaded])

    def store(self, value: Value) -> None:
        assert value.dtype == self.dtype, f"{value.dtype} stored as {self.dtype}"
        for first, count, place in self._pieces(value.lanes):
            piece = value.pick(range(first, first + count)).bitcast(self._stored(count)[0])
            self.f.emit(tirx.Evaluate(tirx.call_extern("int32", "STORE", place, piece.node)))

    def _stored(self, count: int) -> tuple[DType, int]:
        """The type and the lanes as which so many elements move."""
        if self.dtype.itemsize == 1 and count >= 4:
            return INT, count // 4
        return np.dtype("uint16") if self.dtype == HALF else self.dtype, count

    def _pieces(self, lanes: int) -> Iterator[tuple[int, int, Any]]:
        """The fewest aligned vectors. Mesa would take `vload4` apart."""
        address = self.f.address(self.buffer, 0) if self.at_base is None else self.at_base
        first, size = 0, self.dtype.itemsize
        while first < lanes:
            aligned = gcd(ALIGNMENT // size, self.alignment, self.start + self.offset + first)
            count = min(aligned, 1 << (lanes - first).bit_length() - 1)
            kind, name = tir_type(*self._stored(count)), f"*(__global {type_name(*self._stored(count))} *)AT"
            self.f.count("accesses", 1, access(count * size).loads)
            yield first, count, tirx.call_extern(kind, name, address, (self.offset + first) * size)
            first += count


@dataclass(frozen=True, eq=False)
class Local:
    """Vectors that the work-items of a group share."""

    buffer: Any
    like: Value

    def get(self, index: Index) -> Value:
        return self.like.f.bind(self.buffer[index], self.like.dtype, self.like.lanes)

    def set(self, index: Index, value: Value) -> None:
        value.f.emit(tirx.BufferStore(self.buffer, value.node, [index]))


class KernelFunction(Function):
    """Takes a buffer and an offset in bytes for each operand that it touches."""

    def __init__(self, name: str, offsets: Sequence[int]) -> None:
        """`offsets` are those of the first operands in their buffers, in elements."""
        self.name, self.index_type, self._scopes = name, INT.name, [[]]
        self._offsets, self._multiples, self._trips = offsets, dict[int, int](), 1
        self._entry: list[Any] = []
        self.parameters: dict[int, tuple[Any, Any]] = {}
        self.written, self.executed = defaultdict[str, float](float), defaultdict[str, float](float)  # by one work-item

    def source(self) -> str:
        target, parameters = tvm.target.Target("opencl"), [each for pair in self.parameters.values() for each in pair]
        function = tirx.PrimFunc(parameters, tirx.SeqStmt([*self._entry, *self._scopes[0]]), ret_type=ir.TupleType([]))
        attributes = {"calling_conv": ir.CallingConv.DEVICE_KERNEL_LAUNCH, "tirx.noalias": True, "target": target}
        module = tvm.IRModule({self.name: function.with_attr({"global_symbol": self.name, **attributes})})
        text: str = tvm.get_global_func("target.build.opencl")(module, target).inspect_source()
        return text[text.rindex("__kernel") :].rstrip() + "\n"

    def count(self, what: str, written: float, executed: float) -> None:
        self.written[what] += written
        self.executed[what] += executed * self._trips

    # Memory

    def operand(self, number: int, dtype: DTypeLike) -> Pointer:
        return Global(self, number, np.dtype(dtype), start=self._offsets[number] if number < len(self._offsets) else 0)

    def address(self, number: int, displacement: Index) -> Any:
        """So many bytes from an operand's first element."""
        if number not in self.parameters:
            self.parameters[number] = tirx.Var("buffer", BYTES), tirx.Var("offset", INT.name)
        buffer, offset = self.parameters[number]
        address = tirx.call_extern("uint64", "ADDRESS", buffer, offset + displacement)
        return self.bind(address, np.dtype("uint64"), 1).node

    def local(self, like: Value, count: int) -> Local:
        buffer = tirx.decl_buffer((count,), tir_type(like.dtype, like.lanes), "shared", scope="shared", layout=None)
        self._entry.append(tirx.AllocBuffer(buffer))
        return Local(buffer, like)

    def barrier(self) -> None:
        self.emit(tirx.Evaluate(tirx.call_extern("int32", "LOCAL_BARRIER")))

    # Values

    def bind(self, node: Any, dtype: DType, lanes: int) -> Value:
        self.count("operations", lanes, lanes)
        return Vector(self, super().bind(node, dtype, lanes).node, dtype, lanes)

    def derive(self, node: Any, dtype: DType, lanes: int, *operands: Value) -> Value:
        """The OpenCL back end has no analyser to hide from."""
        return self.bind(node, dtype, lanes)

    def const(self, value: float, dtype: DTypeLike, lanes: int = 1) -> Value:
        dtype = np.dtype(dtype)
        node = super().const(value, dtype).node
        if dtype == "float32" and np.isfinite(value) and np.float32(f"{value:e}") != np.float32(value):
            node = tirx.call_extern("float32", "as_float", int(np.float32(value).view(INT)))
        elif dtype == HALF or value == np.iinfo(INT).min:  # C takes these literals for a float and a long
            node = tirx.call_extern(tir_type(dtype, 1), f"convert_{type_name(dtype)}", node)
        whole = tirx.call_extern(tir_type(dtype, lanes), f"({type_name(dtype, lanes)})", node) if lanes > 1 else node
        return Vector(self, whole, dtype, lanes, parts=[node] * lanes)

    def vector(self, parts: Sequence[Any], dtype: DType) -> Value:
        lanes, node = len(parts), None
        if lanes == 1:
            node = parts[0]
        elif lanes == whole_vector(lanes) <= MAX_LANES:
            distinct = parts[:1] if all(part is parts[0] for part in parts) else parts
            node = tirx.call_extern(tir_type(dtype, lanes), f"({type_name(dtype, lanes)})", *distinct)
        return Vector(self, node, dtype, lanes, parts=parts)

    def join(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        return self.vector([part.node for value in values for part in value.split(1)], values[0].dtype)

    def intrinsic(self, name: str, dtype: DTypeLike, lanes: int, *arguments: Value) -> Value:
        dtype = np.dtype(dtype)
        return self.bind(tirx.call_extern(tir_type(dtype, lanes), name, *(a.node for a in arguments)), dtype, lanes)

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        """OpenCL fuses within one expression only, so nothing else is ever fused."""
        return self.bind(tirx.Add(tirx.Mul(a.node, b.node), c.node), c.dtype, c.lanes)

    # Indices

    def work_item(self, query: str) -> Index:
        return self.intrinsic(query, INT, 1, self.const(0, INT)).node

    def let(self, index: Index) -> Index:
        named = super().let(index)
        if not isinstance(named, int):
            self._multiples[hash(named)] = self.multiple(index)
        return named

    def multiple(self, index: Index) -> int:
        """What an index is known to be divisible by."""
        if isinstance(index, tirx.IntImm):
            return int(index.value)
        if isinstance(index, tirx.Mul):
            return self.multiple(index.a) * self.multiple(index.b)
        if isinstance(index, tirx.Add | tirx.Sub):
            return gcd(self.multiple(index.a), self.multiple(index.b))
        return self._multiples.get(hash(index), 1)

    # Control

    @contextmanager
    def loop(self, begin: Index, end: Index | None = None) -> Iterator[Index]:
        outer = self._trips
        self._trips *= begin if end is None else end - begin
        with super().loop(begin, end) as counter:
            yield counter
        self._trips = outer
