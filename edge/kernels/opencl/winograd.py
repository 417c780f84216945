"""Winograd convolutions in floats, as three launches: transform the input, multiply at each point, transform back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, Node, Shape, Slide, ops
from edge.kernels.frame import View
from edge.kernels.isa import Work
from edge.kernels.opencl.isa import OPENCL
from edge.kernels.opencl.method import Launch, Method, access, finishing, widths
from edge.kernels.opencl.patch import Border, Patch, Reader, patch_of
from edge.kernels.opencl.tile import SPARE_REGISTERS, Tile
from edge.kernels.toom_cook import Arithmetic, Filtering, operations
from edge.sizes import round_up
from edge.targets import Gpu

if TYPE_CHECKING:
    from edge.kernels.opencl.item import Item
    from edge.kernels.values import Index, Value

POINTS = {"float32": (4, 6), "float16": (4,)}
MIN_DEPTH = 8
MIN_MACS = 2**23  # for fewer, what it saves is within the doubt about what two more launches cost
ARITHMETIC = Arithmetic["Value"](lambda x, c, y: OPENCL.fma(y, y.like(float(c)), x), lambda x, c: x * float(c))


def _patch(node: Node, filtering: Filtering) -> Patch:
    assert isinstance(node.op, ops.Conv)
    return patch_of(node.op.down, node.op.across, filtering.outputs, filtering.outputs)


def _products(node: Node, filtering: Filtering) -> Shape:
    """Of the matrices at each point, as an image one row high."""
    return filtering.points**2, 1, prod(_patch(node, filtering).extents(node.output.shape)), node.output.shape[3]


@dataclass(frozen=True)
class Winograd(Method):
    """Scratch holds [point, tile, channel] of the input, and then of the products."""

    family = "winograd"
    packed = (1, 2)

    filtering: Filtering
    tile: Tile

    @staticmethod
    def candidates(node: Node, gpu: Gpu) -> Iterator[Method]:
        op = node.op
        if not isinstance(op, ops.Conv) or not node.is_plain_conv or op.groups > 1 or node.macs < MIN_MACS:
            return
        x = node.inputs[0]
        if x.shape[3] >= MIN_DEPTH and all((s.size, s.stride, s.dilation) == (3, 1, 1) for s in (op.down, op.across)):
            for filtering in (Filtering(points, 3, x.dtype) for points in POINTS.get(x.dtype.name, ())):
                tiles = Tile.choices((Slide(), Slide()), x.dtype, _products(node, filtering), x.shape[3], False)
                yield from (Winograd(filtering, tile) for tile in tiles)

    def _filters(self, node: Node) -> int:
        return round_up(node.output.shape[3], self.tile.channels)

    def _depth(self, node: Node) -> int:
        return round_up(node.inputs[0].shape[3], 8)

    def _lanes(self, channels: int) -> int:
        return widths(channels, 36 // self.filtering.points**2)[-1]

    def scratch(self, node: Node) -> int:
        rows = prod(_products(node, self.filtering)[:3])
        return rows * (self._depth(node) + self._filters(node)) * node.inputs[0].dtype.itemsize

    def packed_bytes(self, node: Node) -> int:
        return node.inputs[1].nbytes * self.filtering.points**2 // 9

    def pack(self, node: Node) -> list[Array]:
        weights, g = node.inputs[1].data, self.filtering.g
        transformed = np.kron(g, g) @ weights.reshape(len(weights), 9, -1)
        return [
            self.tile.pack(transformed.astype(weights.dtype).transpose(1, 2, 0)).ravel(),
            node.inputs[2].data.ravel(),
        ]

    def launches(self, node: Node) -> list[Launch]:
        (points, outputs), size = (self.filtering.points, self.filtering.outputs), node.inputs[0].dtype.itemsize
        tiles, depth, filters = (
            _patch(node, self.filtering).extents(node.output.shape),
            *(x.shape[3] for x in (node.inputs[0], node.output)),
        )
        inward, outward = operations(self.filtering)

        def transform(emit: Callable[[Item], None], channels: int, arithmetic: float, stores: Work) -> Launch:
            lanes = self._lanes(channels)
            work = (access(lanes * size) + Work(2)) * points**2 + Work(arithmetic * lanes * size / 4) + stores
            return Launch(emit, (*tiles, channels // lanes), work, points**2 * lanes + SPARE_REGISTERS)

        blocks = self._filters(node) // self.tile.channels
        finish = finishing(node, self._lanes(filters)) * outputs**2
        return [
            transform(self.transform_input, depth, inward * 2 * points, access(self._lanes(depth) * size) * points**2),
            self.tile.launch(self.multiply, _products(node, self.filtering), blocks, depth, None),
            transform(self.transform_output, filters, outward * (points + outputs), finish),
        ]

    def _views(self, item: Item) -> tuple[View, View]:
        """The transformed input, and the products."""
        node, (points, _, tiles, _) = item.node, _products(item.node, self.filtering)
        start, depth, filters = item.scratch(node.inputs[0].dtype), self._depth(node), self._filters(node)
        return (
            View(start, (points, 1, tiles, node.inputs[0].shape[3]), (tiles * depth, 0, depth, 1)),
            View(start + points * tiles * depth, (points, 1, tiles, filters), (tiles * filters, 0, filters, 1)),
        )

    def _both_ways(
        self, transform: Callable[[Filtering, Sequence[Value]], list[Value]], column: Callable[[int], list[Value]]
    ) -> Iterator[Value]:
        columns = [transform(self.filtering, column(j)) for j in range(self.filtering.points)]
        return (value for row in zip(*columns, strict=True) for value in transform(self.filtering, row))

    def _locate(self, item: Item, channels: int) -> tuple[list[Index], Index, Index, int]:
        """The tile's first pixel, its number, its first channel, and how many."""
        (image, row, column, block), (_, rows, columns, _) = item.place, item.launch.extents
        lanes, corner = self._lanes(channels), _patch(item.node, self.filtering).corner(item.place[:3])
        return corner, (image * rows + row) * columns + column, block * lanes, lanes

    def transform_input(self, item: Item) -> None:
        x, view = item.inputs[0], self._views(item)[0]
        corner, number, channel, lanes = self._locate(item, x.shape[3])

        def trip(_: Index, reader: Reader, sums: list[Value]) -> list[Value]:
            read, target, span = reader(channel, lanes), view.at(0, 0, number, channel), range(self.filtering.points)
            for point, value in enumerate(
                self._both_ways(ARITHMETIC.transform_input, lambda j: read([(i, j) for i in span]))
            ):
                (target + point * view.strides[0]).store(value)
            return sums

        _patch(item.node, self.filtering).fold(x, item.output.shape, corner, Border(x.pointer.dtype, [0]), [], trip)

    def multiply(self, item: Item) -> None:
        tile, (x, products), (*place, block) = self.tile, self._views(item), item.place
        corner, (*_, tiles, filters), depth = tile.patch.corner(place), products.shape, x.shape[3]
        start = item.packed(0, x.pointer.dtype) + place[0] * (depth * filters) + block * tile.channels
        with tile.multiply(item, x, products.shape, corner, tile.packed(start, depth, filters)) as sums:
            target = products.at(*corner, block * tile.channels)
            for j, value in enumerate(sums):
                with item.below(corner[2] + j, tiles, round_up(tiles, len(sums)) - len(sums) + j):
                    (target + j * filters).store(value)

    def transform_output(self, item: Item) -> None:
        products, (points, outputs) = self._views(item)[1], (self.filtering.points, self.filtering.outputs)
        corner, number, channel, lanes = self._locate(item, item.output.shape[3])
        source, bias = (
            products.at(0, 0, number, channel),
            (item.packed(1, products.pointer.dtype) + channel).load(lanes),
        )
        values = self._both_ways(
            ARITHMETIC.transform_output,
            lambda j: [(source + (i * points + j) * products.strides[0]).load(lanes) for i in range(points)],
        )
        views = [*item.inputs, item.output]
        item.store_tile(views, (*corner, channel), (outputs, outputs), (value + bias for value in values), lanes)
