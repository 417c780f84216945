"""Products of two computed matrices. The rows of the first are pixels, and the second is read where it lies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from edge.graph import Node, Slide, ops
from edge.kernels.frame import View
from edge.kernels.opencl.method import Launch, Method
from edge.kernels.opencl.tile import Tile
from edge.sizes import ceil_div
from edge.targets import Gpu

if TYPE_CHECKING:
    from edge.kernels.opencl.item import Item
    from edge.kernels.values import Index, Value


def _as_image(view: View) -> View:
    """One row high, so that no tile spans two matrices."""
    (*batch, height, width), (*strides, down, across) = view.shape, view.strides
    return replace(view, shape=(*batch, 1, height, width), strides=(*strides, 0, down, across))


def _image_shape(node: Node) -> tuple[int, ...]:
    return *node.output.shape[:-2], 1, *node.output.shape[-2:]


@dataclass(frozen=True)
class Product(Method):
    family = "matmul"

    tile: Tile

    @staticmethod
    def candidates(node: Node, gpu: Gpu) -> Iterator[Method]:
        if isinstance(node.op, ops.MatMul):
            a, b = node.inputs[:2]
            dot = gpu.dot_product and a.dtype == b.dtype == "int8"
            yield from map(Product, Tile.choices((Slide(), Slide()), a.dtype, _image_shape(node), a.shape[-1], dot))

    def launches(self, node: Node) -> list[Launch]:
        tile, output, depth = self.tile, _image_shape(node), node.inputs[0].shape[-1]
        # Columns that lie apart are each loaded along the depth, and so all at once. Clamped ones need addresses.
        held = (tile.depth // tile.group if node.inputs[1].strides[-1] != 1 else 1) + bool(output[-1] % tile.channels)
        blocks = ceil_div(output[-1], tile.channels)
        return [tile.launch(self.emit, output, blocks, depth, node, held)]

    def emit(self, item: Item) -> None:
        f, tile, b, (*place, block) = item.f, self.tile, item.inputs[1], item.place
        views, corner = [_as_image(view) for view in (*item.inputs, item.output)], tile.patch.corner(place)
        (down, across), width, column = b.strides[-2:], b.shape[-1], block * tile.channels
        if width % tile.channels:
            columns = [b.at(*place[:-2], 0, f.minimum(column + j, width - 1)) for j in range(tile.channels)]
        else:
            columns = [b.at(*place[:-2], 0, column)]

        def weights(_: Index, first: Index, count: int) -> Iterator[Value]:
            step, span = count if across != 1 else tile.group, tile.channels // len(columns)
            for start in range(0, count, step):
                length = min(step, count - start)
                offsets = [j * across + (start + k) * down for j in range(span) for k in range(length)]
                loaded = f.join([(each + first * down).gather(offsets) for each in columns])
                zero = loaded.lanes
                for k in range(0, length, tile.group):
                    depths = range(k, k + tile.group)
                    lanes = [j * length + d if d < length else zero for j in range(tile.channels) for d in depths]
                    yield loaded.resize(zero + 1).pick(lanes)

        with tile.multiply(item, views[0], views[-1].shape, corner, weights) as sums:
            tile.store(item, views, (*corner, column), width, column, sums)
