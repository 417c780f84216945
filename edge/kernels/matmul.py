"""Products of two computed matrices, as in attention. Each block of columns is packed into scratch as weights are."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Node, ops
from edge.graph.meaning import sum_dtype
from edge.kernels import tiles
from edge.kernels.costs import finishing
from edge.kernels.frame import Family, Frame, View, overwritable, pieces, row_windows
from edge.kernels.isa import Isa, Product, Work
from edge.kernels.tiles import Depth, Tile
from edge.plan.variant import Variant
from edge.sizes import ceil_div, round_up

if TYPE_CHECKING:
    from edge.kernels.values import Index, Pointer


@dataclass(frozen=True)
class Tuning:
    product: Product
    tile: Tile
    depth: Depth


def variants(node: Node, isa: Isa) -> list[Variant]:
    if not isinstance(node.op, ops.MatMul):
        return []
    (a, b), (*batch, height, width) = node.inputs[:2], node.output.shape
    product, length = isa.product(a.dtype, b.dtype, None), a.shape[-1]
    if length % product.group or (product.group > 1 and a.strides[-1] != 1):
        product = Isa.product(isa, a.dtype, b.dtype, None)
    depth = Depth((1,), length) if a.strides[-1] == 1 else Depth((length,), 1)
    tile, cycles = tiles.best(product, height, width, depth, finishing(node, isa))
    block = tile.vectors * product.lanes
    cycles += isa.cycles(Work(loads=1, stores=1, vector=b.strides[-1] != 1) * (length * width / product.lanes))
    variant = Variant(
        "matmul",
        Tuning(product, tile, depth),
        cycles * prod(batch),
        row_windows(node),
        node.output.rows,
        blocks=ceil_div(width, block),
        scratch=length * block * product.weight_dtype.itemsize,
        in_place=overwritable(node, range(2, len(node.inputs))),
    )
    return [variant]


def emit(frame: Frame) -> None:
    tuning = frame.variant.tuning
    assert isinstance(tuning, Tuning)
    f, product, (a, b), (*batch, height, width) = frame.f, tuning.product, frame.inputs[:2], frame.output.shape
    panel = frame.scratch(product.weight_dtype)

    def block(column: Index, count: int) -> None:
        padded = round_up(count, product.lanes)

        def stage(first: Index, steps: int) -> None:
            places = np.ndindex(steps // product.group, padded, product.group)
            offsets = [(k * product.group + i) * b.strides[-2] + j % count * b.strides[-1] for k, j, i in places]
            (panel + first * padded).store(b.at(*matrix, first, column).gather(offsets).cast(panel.dtype))

        def compute(row: Index, pixels: int) -> None:
            def locate(view: View, pixel: int, offset: int) -> Pointer:
                return view.at(*matrix, row, column) + pixel * view.strides[-2] + offset * view.strides[-1]

            def inputs(k: Index) -> list[Pointer]:
                return [a.at(*matrix, row, k) + pixel * a.strides[-2] for pixel in range(pixels)]

            sums = product.zeros(f, sum_dtype(a.pointer.dtype), pixels * padded // product.lanes)
            tiles.store(
                frame, tiles.multiply(product, sums, tuning.depth, inputs, pixels, panel), pixels, count, locate
            )

        pieces(f, a.shape[-1], product.group if b.strides[-1] == 1 else 4, stage)
        f.fence()
        pieces(f, height, tuning.tile.pixels, compute)
        f.fence()

    with ExitStack() as loops:
        ranges = [(0, extent) for extent in batch[:-1]] + [frame.rows] * bool(batch)
        matrix = [loops.enter_context(f.loop(*each)) for each in ranges]
        frame.each_block(width, tuning.tile.vectors * product.lanes, block)


FAMILY = Family(variants, emit)
