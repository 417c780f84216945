"""Convolutions and dense layers, as matrix products that read their input where it lies, or from a padded slab."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, DType, Node, ops
from edge.kernels import second_pass, tiles
from edge.kernels.costs import finishing, rereading
from edge.kernels.frame import Family, Frame, View, overwritable, row_windows
from edge.kernels.isa import Isa, Product, Work
from edge.kernels.margins import Margins
from edge.kernels.staging import Slab
from edge.kernels.tiles import Depth, Tile
from edge.kernels.windows import conv_window, corrected_bias, input_dtype, taps_inside
from edge.plan.variant import Kernel, Variant
from edge.sizes import ceil_div, round_up

if TYPE_CHECKING:
    from edge.kernels.values import Index, Pointer

MAX_SPANS = 64


@dataclass(frozen=True)
class Tuning:
    product: Product
    tile: Tile
    flat: bool  # whether the rows of a granule are one long row
    spans: int  # parts of a row that each meet all the weights in turn, while they are in the cache
    by_columns: bool  # of its slab
    margins: Margins | None  # if it skips them


@dataclass
class Layer:
    """The facts about a convolution that its variants, its weights and its code all depend on."""

    node: Node
    op: ops.Conv
    product: Product
    by_columns: bool

    @staticmethod
    def of(node: Node, tuning: object) -> Layer:
        assert isinstance(node.op, ops.Conv) and isinstance(tuning, Tuning)
        return Layer(node, node.op, tuning.product, tuning.by_columns)

    @property
    def filters(self) -> int:
        """In each group."""
        return self.node.output.shape[3] // self.op.groups

    @cached_property
    def depth(self) -> Depth:
        x, (_, height, width, channels) = self.node.inputs[0], self.node.inputs[1].shape
        if self.by_columns:
            return Depth((1, 1), height * width * channels)
        if self.op.groups == 1 and self.op.across.dilation == 1 and (self._padded or x.strides[2] == channels):
            return Depth((height, 1), width * channels)
        return Depth((height, width), channels)

    @property
    def _padded(self) -> bool:
        return any(slide.before or slide.after for slide in (self.op.down, self.op.across))

    @cached_property
    def slab(self) -> Slab | None:
        """None if tiles can read the input itself. In a slab they may read a little too far, against zero weights."""
        x, across = self.node.inputs[0], self.op.across
        whole = self.depth.length % self.product.group == 0 or not self.product.reads_whole_groups
        rearranged = self.product.staged_dtype or x.dtype == "uint8" or self.by_columns
        if whole and not self._padded and not rearranged and (x.strides[3] == 1 or x.shape[3] == 1):
            return None
        width = (self.node.output.shape[2] - 1) * across.stride + across.span
        form = self.op.padding, input_dtype(self.node), self.product.stage, self.by_columns
        return Slab(self.op.down, across, width, x.shape[3], *form)

    @property
    def slab_dtype(self) -> DType:
        return self.product.staged_dtype or input_dtype(self.node)

    @cached_property
    def margins(self) -> Margins:
        return Margins.of(self.op.down, self.node.inputs[0].shape[1])

    def skips_margins(self, tile: Tile) -> bool:
        """Not where the whole window is unrolled or in one piece, or a loop of varying length would cost more."""
        isa, sums = self.product.isa, tile.pixels * tile.vectors
        if self.by_columns or self.depth.padded(self.product) * sums <= isa.straight_line * self.product.group:
            return False
        row = tiles.tile_cycles(self.product, tile.pixels, tile.vectors, self.depth, Work()) / self.op.down.size
        return row * self.margins.share(self.node.output.rows) > 1.5 * isa.cycles(tiles.LOOP)

    @property
    def can_flatten(self) -> bool:
        tensors = (self.node.inputs[0], self.node.output, *self.node.inputs[3:])
        pointwise = (
            all(slide.size == slide.stride == 1 for slide in (self.op.down, self.op.across)) and not self._padded
        )
        return pointwise and all(x.strides[1] == x.shape[2] * x.strides[2] for x in tensors)


def _granules(rows: int) -> list[int]:
    return sorted({rows, *(size for size in (1, 2, 3, 4, 6, 8, 16) if size < rows)})


def variants(node: Node, isa: Isa) -> list[Variant]:
    if not isinstance(op := node.op, ops.Conv) or not node.is_plain_conv:
        return []
    product = isa.product(input_dtype(node), node.inputs[1].dtype, node.inputs[1].data)
    by_rows, by_columns = (Layer(node, op, product, by_columns) for by_columns in (False, True))
    found = _variants(by_rows, _granules(node.output.rows), isa)
    is_compact = op.groups == op.down.dilation == op.across.dilation == 1
    if is_compact and by_columns.depth.padded(product) < by_rows.depth.padded(product):
        found += _variants(by_columns, [1], isa)
    return found


def _variants(layer: Layer, granules: list[int], isa: Isa) -> list[Variant]:
    node, product, x = layer.node, layer.product, layer.node.inputs[0]
    images, rows, width, _ = node.output.shape
    padded_filters = layer.op.groups * round_up(layer.filters, product.lanes)
    finish = finishing(node, isa)
    found: list[Variant] = []
    for granule in granules:
        flat = granule > 1 and layer.can_flatten
        tile, cycles = tiles.best(product, width * (granule if flat else 1), layer.filters, layer.depth, finish)
        cycles *= layer.op.groups * (rows // granule if flat else rows)
        if flat and rows % granule:
            cycles += layer.op.groups * tiles.cycles(
                product, tile, rows % granule * width, layer.filters, layer.depth, finish
            )
        margins, biases = layer.margins if layer.skips_margins(tile) else None, 1
        if margins:
            products = tiles.cycles(product, tile, width, layer.filters, layer.depth, Work())
            cycles, biases = cycles - layer.op.groups * rows * products * margins.share(rows), len(margins.outside)
        packed_bytes = padded_filters * (layer.depth.padded(product) * product.weight_dtype.itemsize + 4 * biases)
        count, blocks = ceil_div(rows, granule), layer.op.groups * ceil_div(layer.filters, tile.vectors * product.lanes)
        scratch, held = 0, x.nbytes // max(images * count, 1)
        if layer.slab:
            held = scratch = (layer.slab.height(granule) * layer.slab.row + product.group) * layer.slab_dtype.itemsize
            cycles += count * isa.cycles(layer.slab.work(isa, layer.slab.height(granule), layer.slab_dtype.itemsize))
        traffic = {
            spans: count * spans * (blocks * 4 + rereading(isa, held // spans, blocks))
            + rereading(isa, packed_bytes, count * spans)
            for spans in range(1, 2 if granule > 1 else min(ceil_div(width, 16), MAX_SPANS) + 1)
        }
        spans = min(traffic, key=traffic.__getitem__)
        variant = Variant(
            "conv",
            Tuning(product, tile, flat, spans, layer.by_columns, margins),
            images * (cycles + traffic[spans]),
            row_windows(node, conv_window(layer.op), None, None),
            rows,
            granule,
            blocks,
            scratch=scratch,
            whole_granules=flat,
            in_place=overwritable(node, range(3, len(node.inputs))),
            packed=(1, 2),
            packed_bytes=packed_bytes,
        )
        found.append(variant)
    return found


def pack(kernel: Kernel, isa: Isa) -> list[Array]:
    layer = Layer.of(kernel.node, tuning := kernel.variant.tuning)
    assert isinstance(tuning, Tuning)
    product, tile, filters = tuning.product, tuning.tile, kernel.node.inputs[1].data
    filters = filters.swapaxes(1, 2) if layer.by_columns else filters
    filters = filters.reshape(layer.op.groups, layer.filters, -1, layer.depth.length)
    bias = corrected_bias(kernel.node, product.input_offset)
    bias = bias + tuning.margins.skipped_sums(kernel.node, product.input_offset) if tuning.margins else bias
    bias = bias.reshape(-1, layer.filters)
    weights = np.concatenate([tiles.pack(group, product, tile.vectors) for group in filters])
    return [weights, np.pad(bias, [(0, 0), (0, -layer.filters % product.lanes)]).ravel()]


def emit(frame: Frame) -> None:
    tuning = frame.variant.tuning
    assert isinstance(tuning, Tuning)
    f, product, tile, layer = frame.f, tuning.product, tuning.tile, Layer.of(frame.node, tuning)
    op, x, (images, height, width, _) = layer.op, frame.inputs[0], frame.output.shape
    weights, bias = frame.packed(0, product.weight_dtype), frame.packed(1, frame.node.inputs[2].dtype)
    block_size, group_depth = tile.vectors * product.lanes, x.shape[3] // op.groups
    padded_filters = round_up(layer.filters, product.lanes)
    depth = Depth(layer.depth.segments, round_up(layer.depth.length, product.group)) if layer.slab else layer.depth

    def compute(group: Index, channel: Index, channels: int, row: Index, column: Index, pixels: int) -> None:
        def inputs(i: Index, j: Index) -> list[Pointer]:
            top = (row - origin) * op.down.stride + i * op.down.dilation
            start = source.at(image, top, column * op.across.stride + j * op.across.dilation) + group * group_depth
            return [start + pixel * op.across.stride * source.strides[2] for pixel in range(pixels)]

        def locate(view: View, pixel: int, offset: int) -> Pointer:
            return starts[view] + pixel * view.strides[2] + offset * view.strides[3]

        packed = group * padded_filters + channel
        own, taken = bias + packed, None
        if tuning.margins:
            own += tuning.margins.kind(f, row) * (op.groups * padded_filters)
            taken = taps_inside(f, op.down, row, x.shape[1])[1:]
        biases = [own + first for first in range(0, channels, product.lanes)]
        sums = product.start(biases, pixels)
        block = weights + packed * layer.depth.padded(product)
        sums = tiles.multiply(product, sums, depth, inputs, pixels, block, taken)
        place = (image, row, column, group * layer.filters + channel)
        starts = {view: view.at(*place) for view in (frame.output, *frame.inputs[3:])}
        tiles.store(frame, sums, pixels, channels, locate)

    def sweep(channel: Index, channels: int, group: Index = 0) -> None:
        """One block of channels, whose weights stay in the cache, over all pixels of the span."""
        granule, per_span = frame.variant.granule, ceil_div(width // tile.pixels, tuning.spans)
        lengths = {granule * width, height % granule * width} if tuning.flat else {width}
        with f.loop(first_row, first_row + (1 if tuning.flat else row_count)) as row:
            whole, left = f.divmod(row_count * width if tuning.flat else width, tile.pixels)
            with f.loop(
                span * per_span, f.minimum((span + 1) * per_span, whole) if tuning.spans > 1 else whole
            ) as number:
                compute(group, channel, channels, row, number * tile.pixels, tile.pixels)
            for pixels in sorted({length % tile.pixels for length in lengths} - {0}):
                with f.when(f.equal(left + span * tile.pixels, pixels)):  # in the first span
                    compute(group, channel, channels, row, whole * tile.pixels, pixels)

    with f.loop(images) as image, frame.granules() as (first_row, row_count):
        source, origin = x, 0
        if layer.slab:
            scratch, staged_rows = frame.scratch(layer.slab_dtype), layer.slab.height(row_count)
            source, origin = layer.slab.stage(frame, scratch, image, first_row, staged_rows, x.shape[1]), first_row
        if op.groups == 1:
            with second_pass.deferred(frame, image, first_row, row_count, block_size), f.loop(tuning.spans) as span:
                frame.each_block(layer.filters, block_size, sweep)
        else:
            with f.loop(tuning.spans) as span:
                _each_grouped_block(frame, layer.filters, block_size, sweep)


def _each_grouped_block(frame: Frame, extent: int, size: int, body: Callable[[Index, int, Index], None]) -> None:
    """As `Frame.each_block`, with the same blocks again in each group."""
    f, (whole, left) = frame.f, divmod(extent, size)
    with f.loop(*frame.blocks) as block:
        group, number = f.divmod(block, ceil_div(extent, size))
        for count, condition in (size if whole else 0, number < whole), (left, number >= whole):
            if count:
                with f.when(condition):
                    body(number * size, count, group)


FAMILY = Family(variants, emit, pack)
