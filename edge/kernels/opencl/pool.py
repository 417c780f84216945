"""Pooling and depthwise convolutions: each channel by itself, over a tile of windows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, DType, Node, ops
from edge.graph.meaning import identity, sum_dtype
from edge.kernels.elementwise import epilogue
from edge.kernels.isa import Work
from edge.kernels.opencl.isa import OPENCL
from edge.kernels.opencl.method import Launch, Method, access, finishing, kept_registers, widths
from edge.kernels.opencl.patch import Border, Patch, Reader, patch_of
from edge.kernels.opencl.tile import SPARE_REGISTERS
from edge.kernels.windows import is_depthwise
from edge.sizes import ceil_div
from edge.targets import Gpu

if TYPE_CHECKING:
    from edge.kernels.opencl.item import Item
    from edge.kernels.values import Index, Value

EXACT_TAPS = 1024  # so many products of int8 add up exactly in a float32, which a Mali multiplies faster


@dataclass(frozen=True)
class Pool(Method):
    family = "pool"

    patch: Patch
    lanes: int

    @staticmethod
    def candidates(node: Node, gpu: Gpu) -> Iterator[Method]:
        op = node.op
        if isinstance(op, ops.Pool) or (isinstance(op, ops.Conv) and is_depthwise(node)):
            _, height, width, channels = node.output.shape
            for rows, columns, lanes in product((1, 2), (1, 2, 4), widths(channels)[-3:]):
                if rows <= height and columns <= width:
                    kind = Pool if isinstance(op, ops.Pool) else Depthwise
                    yield kind(patch_of(op.down, op.across, rows, columns), lanes)

    def launches(self, node: Node) -> list[Launch]:
        patch, weighted, output = self.patch, bool(self.packed), node.output.shape
        loaded, vector = self.lanes * node.inputs[0].dtype.itemsize, ceil_div(self.lanes * self.dtype(node).itemsize, 4)
        load = access(loaded) + Work(2 + vector * (self.dtype(node) != node.inputs[0].dtype))
        trip = load * (patch.loads + weighted * len(patch.taps)) + Work(vector * patch.pixels * len(patch.taps))
        work = trip * patch.trips + finishing(node, self.lanes) * patch.pixels
        held = max(self.lanes * (patch.held + 1), kept_registers(epilogue(node)))
        registers = self.lanes * patch.pixels + held + SPARE_REGISTERS
        return [Launch(self.emit, (*patch.extents(output), output[3] // self.lanes), work, registers)]

    def dtype(self, node: Node) -> DType:
        """Of the running results."""
        return node.inputs[0].dtype if self._kind(node) == "max" else sum_dtype(node.inputs[0].dtype)

    def _kind(self, node: Node) -> str:
        return node.op.kind if isinstance(node.op, ops.Pool) else "sum"

    def border(self, node: Node) -> Border:
        dtype = node.inputs[0].dtype
        return Border(dtype, node.op.padding if isinstance(node.op, ops.Conv) else [identity(self._kind(node), dtype)])

    def take(self, item: Item, tap: Index, xs: Iterator[Value], sums: list[Value]) -> list[Value]:
        pairs = zip(sums, xs, strict=True)
        return [OPENCL.extreme("max", s, x) if self._kind(item.node) == "max" else s + x for s, x in pairs]

    def results(self, item: Item, sums: list[Value]) -> Iterator[Value]:
        return iter(sums)

    def emit(self, item: Item) -> None:
        node, patch, dtype = item.node, self.patch, self.dtype(item.node)
        corner, channel = patch.corner(item.place[:-1]), item.place[-1] * self.lanes

        def trip(first_tap: Index, reader: Reader, sums: list[Value]) -> list[Value]:
            read = reader(channel, self.lanes)
            widened = cache(lambda value: value.cast(dtype))
            for number, positions in patch.taps.items():
                sums = self.take(item, first_tap + number, map(widened, read(positions)), sums)
            return sums

        sums = [item.f.const(identity(self._kind(node), dtype), dtype, self.lanes)] * patch.pixels
        sums = patch.fold(item.inputs[0], item.output.shape, corner, self.border(node), sums, trip)
        tile = patch.rows, patch.columns
        item.store_tile([*item.inputs, item.output], (*corner, channel), tile, self.results(item, sums), self.lanes)


@dataclass(frozen=True)
class Depthwise(Pool):
    family = "depthwise"
    packed = (1, 2)

    def pack(self, node: Node) -> list[Array]:
        return [np.moveaxis(node.inputs[1].data, 0, -1).ravel(), node.inputs[2].data.ravel()]

    def dtype(self, node: Node) -> DType:
        x, weights = node.inputs[:2]
        is_exact = x.dtype == weights.dtype == "int8" and weights.size // weights.shape[0] <= EXACT_TAPS
        return np.dtype("float32") if is_exact else sum_dtype(x.dtype)

    def take(self, item: Item, tap: Index, xs: Iterator[Value], sums: list[Value]) -> list[Value]:
        weights = item.packed(0, item.node.inputs[1].dtype) + tap * item.output.shape[3] + item.place[-1] * self.lanes
        w = weights.load(self.lanes).cast(sums[0].dtype)
        return [OPENCL.fma(x, w, s) for x, s in zip(xs, sums, strict=True)]

    def results(self, item: Item, sums: list[Value]) -> Iterator[Value]:
        bias = (item.packed(1, item.node.inputs[2].dtype) + item.place[-1] * self.lanes).load(self.lanes)
        return (s.cast(bias.dtype) + bias for s in sums)
