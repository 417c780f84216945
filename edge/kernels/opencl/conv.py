"""Convolutions and dense layers, straight from the input."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, Node, Shape, Slide, Tensor, ops
from edge.kernels.frame import View
from edge.kernels.opencl.method import Launch, Method
from edge.kernels.opencl.tile import Tile
from edge.kernels.windows import input_dtype
from edge.sizes import ceil_div
from edge.targets import Gpu

if TYPE_CHECKING:
    from edge.kernels.opencl.item import Item


def _tensors(node: Node, op: ops.Conv) -> list[Tensor]:
    """The inputs and the output. A pointwise layer's pixels become one row, which leaves fewer partial tiles."""
    tensors = node.inputs + node.outputs
    if op.down != Slide() or op.across != Slide():
        return tensors
    flat = [x if n in (1, 2) else x.reshape((1, 1, x.size // x.shape[3], x.shape[3])) for n, x in enumerate(tensors)]
    return [x for x in flat if x] if all(flat) else tensors


@dataclass(frozen=True)
class Direct(Method):
    family = "conv"
    packed = (1, 2)

    tile: Tile
    output: Shape  # ends with the filters of one group

    @staticmethod
    def candidates(node: Node, gpu: Gpu) -> Iterator[Method]:
        if isinstance(op := node.op, ops.Conv) and node.is_plain_conv:
            (_, weights, *_, y), dtype = _tensors(node, op), input_dtype(node)
            output, dot = (*y.shape[:3], y.shape[3] // op.groups), gpu.dot_product and dtype == weights.dtype == "int8"
            for tile in Tile.choices((op.down, op.across), dtype, output, weights.shape[3], dot):
                yield Direct(tile, output)

    @property
    def blocks(self) -> int:
        """In one group."""
        return ceil_div(self.output[3], self.tile.channels)

    def launches(self, node: Node) -> list[Launch]:
        blocks, depth = node.output.shape[3] // self.output[3] * self.blocks, node.inputs[1].shape[3]
        return [self.tile.launch(self.emit, self.output, blocks, depth, node)]

    def pack(self, node: Node) -> list[Array]:
        weights, bias, filters = node.inputs[1].data, node.inputs[2].data, self.output[3]
        groups = weights.reshape(len(weights) // filters, filters, -1, weights.shape[3]).transpose(0, 2, 3, 1)
        padded = np.pad(bias.reshape(-1, filters), [(0, 0), (0, -filters % self.tile.channels)])
        return [np.concatenate([self.tile.pack(group) for group in groups], 2).ravel(), padded.ravel()]

    def emit(self, item: Item) -> None:
        node, tile, (*place, block) = item.node, self.tile, item.place
        op = node.op
        assert isinstance(op, ops.Conv)
        pairs = zip([*item.inputs, item.output], _tensors(node, op), strict=True)
        views = [View(view.pointer, x.shape, x.strides) for view, x in pairs]
        x, depth, corner = views[0], node.inputs[1].shape[3], tile.patch.corner(place)
        group, number = item.unravel(block, (op.groups, self.blocks))
        x = replace(x, pointer=x.pointer + group * (depth * x.strides[3]), shape=(*x.shape[:3], depth))
        start = item.packed(0, node.inputs[1].dtype) + block * (tile.channels * tile.group)
        weights = tile.packed(start, depth, op.groups * self.blocks * tile.channels)

        with tile.multiply(item, x, self.output, corner, weights, op.padding) as sums:
            bias = (item.packed(1, sums[0].dtype) + block * tile.channels).load(tile.channels)
            first = *corner, group * self.output[3] + number * tile.channels
            tile.store(item, views, first, self.output[3], number * tile.channels, [each + bias for each in sums])
