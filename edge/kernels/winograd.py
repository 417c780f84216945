"""Winograd convolutions, in floats or exactly in integers.

A stride is taken out first: the stride x stride neighbours of a pixel become channels, under a smaller filter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product as combinations
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, Node, ops
from edge.graph.meaning import sum_dtype
from edge.kernels import second_pass, tiles
from edge.kernels.costs import finishing, rereading, streaming
from edge.kernels.frame import Family, Frame, View, overwritable, pieces, row_windows
from edge.kernels.isa import Isa, Product, Work
from edge.kernels.staging import Slab
from edge.kernels.tiles import Depth, Tile
from edge.kernels.toom_cook import Arithmetic, Filtering, operations
from edge.kernels.vectors import powers_of_two
from edge.kernels.windows import conv_window, input_dtype
from edge.plan.variant import Kernel, Variant
from edge.sizes import ceil_div, round_up

if TYPE_CHECKING:
    from edge.kernels.values import Index, Pointer, Value

POINTS = {"float32": (4, 5, 6, 7), "float16": (4, 6), "int8": (4, 6)}
MAX_TILES = 64  # in a granule
MIN_DEPTH = 8


@dataclass(frozen=True)
class Tuning:
    down: Filtering
    across: Filtering
    tile_rows: int  # in a granule
    product: Product
    tile: Tile


@dataclass
class Layer:
    node: Node
    op: ops.Conv
    tuning: Tuning

    @staticmethod
    def of(node: Node, tuning: object) -> Layer:
        assert isinstance(node.op, ops.Conv) and isinstance(tuning, Tuning)
        return Layer(node, node.op, tuning)

    @property
    def points(self) -> int:
        return self.tuning.down.points * self.tuning.across.points

    @property
    def tiles_across(self) -> int:
        return ceil_div(self.node.output.shape[2], self.tuning.across.outputs)

    @property
    def tiles(self) -> int:
        return self.tuning.tile_rows * self.tiles_across

    @property
    def run(self) -> int:
        """Of the new channels, how many lie side by side in an input row."""
        return self.op.across.stride * self.node.inputs[0].shape[3]

    @property
    def depth(self) -> Depth:
        return Depth((1,), self.op.down.stride * self.run)

    @property
    def pitch(self) -> int:
        """Between the transformed tiles of one point."""
        return self.depth.padded(self.tuning.product)

    @property
    def block(self) -> int:
        return self.tuning.tile.vectors * self.tuning.product.lanes

    @property
    def slab(self) -> Slab:
        """For one row of tiles."""
        across = self.tuning.across
        width = (self.tiles_across * across.outputs + across.taps - 1) * self.op.across.stride
        return Slab(
            self.op.down, self.op.across, width, self.node.inputs[0].shape[3], self.op.padding, input_dtype(self.node)
        )

    @property
    def slab_rows(self) -> int:
        return self.tuning.down.points * self.op.down.stride

    @property
    def scratch(self) -> tuple[int, int]:
        """Bytes of the transformed input, and of what follows it: first the slab, then a block's products."""
        dtype = input_dtype(self.node)
        transformed = self.points * self.tiles * self.pitch * self.tuning.product.weight_dtype.itemsize
        products = self.points * self.tiles * self.block * sum_dtype(dtype).itemsize
        return round_up(transformed, 64), max(self.slab_rows * self.slab.row * dtype.itemsize, products)

    @property
    def packed_bytes(self) -> int:
        filters = round_up(self.node.output.shape[3], self.tuning.product.lanes)
        return self.points * self.pitch * filters * self.tuning.product.weight_dtype.itemsize

    def _spills(self, isa: Isa) -> int:
        return max(self.points - isa.registers + 10, 0)

    def inward_cycles(self, isa: Isa) -> float:
        """For one granule."""
        down, across, moves = self.tuning.down, self.tuning.across, self.points + self._spills(isa)
        work = Work(operations(down)[0] * across.points + operations(across)[0] * down.points, moves, moves, 20)
        count = self.tiles * self.op.down.stride * ceil_div(self.run, isa.lanes(self.tuning.product.weight_dtype))
        staging = self.slab.work(isa, self.slab_rows, input_dtype(self.node).itemsize)
        return isa.cycles(work) * count + isa.cycles(staging) * self.tuning.tile_rows

    def outward_cycles(self, isa: Isa) -> float:
        down, across, output = self.tuning.down, self.tuning.across, self.node.output
        outputs = down.outputs * across.outputs
        vector = operations(down)[1] * across.points + operations(across)[1] * down.outputs + outputs
        work = Work(vector, self.points, 0, 20 + 4 * outputs) + finishing(self.node, isa) * (
            outputs * self.tuning.product.lanes * (1.25 if output.dtype.itemsize == 1 else 1)
        )
        return isa.cycles(work) * self.tiles * ceil_div(output.shape[3], self.tuning.product.lanes)


def _is_exact(node: Node, down: Filtering, across: Filtering) -> bool:
    """Whether the transformed integers fit 16 bits, and the results can be told from their scaled 32 bits."""
    weights, scale = node.inputs[1].data, down.scale * across.scale
    gains = [np.abs(d).sum(1).max() * np.abs(a).sum(1).max() for d, a in ((down.g, across.g), (down.b, across.b))]
    reach = 128 * np.abs(weights.astype("int16")).sum((1, 2, 3)).max()
    return weights.dtype == "int8" and 128 * max(gains) < 2**15 and reach * (scale & -scale) < 2**31


def _filterings(node: Node, op: ops.Conv) -> Iterator[tuple[Filtering, Filtering]]:
    dtype, (_, height, width, _) = input_dtype(node), node.output.shape
    taps = [ceil_div(slide.size, slide.stride) for slide in (op.down, op.across)]
    for points in combinations(POINTS.get(dtype.name, ()), repeat=2):
        down, across = (Filtering(n, r, dtype) for n, r in zip(points, taps, strict=True))
        useful = min(taps) > 1 and 1 < down.outputs <= height and 1 < across.outputs <= width
        if useful and (dtype.kind == "f" or _is_exact(node, down, across)):
            yield down, across


def variants(node: Node, isa: Isa) -> list[Variant]:
    op = node.op
    if (
        not node.is_plain_conv
        or not isinstance(op, ops.Conv)
        or op.groups > 1
        or max(op.down.dilation, op.across.dilation) > 1
    ):
        return []
    x, (images, rows, width, filters) = node.inputs[0], node.output.shape
    depth = Depth((1,), op.down.stride * op.across.stride * x.shape[3])
    if depth.length < MIN_DEPTH or isa.target.arch == "thumb":  # its weights would not fit the flash
        return []
    dtype = input_dtype(node) if input_dtype(node).kind == "f" else np.dtype("int16")
    product, found = isa.product(dtype, dtype, node.inputs[1].data), []
    for down, across in _filterings(node, op):
        all_rows, tiles_across = ceil_div(rows, down.outputs), ceil_div(width, across.outputs)
        for tile_rows in range(1, min(all_rows, max(MAX_TILES // tiles_across, 1)) + 1):
            if all_rows % tile_rows:
                continue
            tile, cycles = tiles.best(product, tile_rows * tiles_across, filters, depth, Work(stores=1 / product.lanes))
            layer, count = Layer.of(node, Tuning(down, across, tile_rows, product, tile)), all_rows // tile_rows
            blocks = ceil_div(filters, layer.block)
            inward = images * layer.inward_cycles(isa)
            cycles = cycles * layer.points + layer.outward_cycles(isa) + rereading(isa, layer.scratch[0], blocks)
            # Transformed weights are several times larger, and the excess pushes as much else out of the cache.
            traffic = rereading(isa, layer.packed_bytes, count) + streaming(
                isa, layer.packed_bytes - node.inputs[1].nbytes
            )
            # Threads that share a granule each transform all of its input, so that is for layers with just one.
            variant = Variant(
                "winograd",
                layer.tuning,
                images * (count * cycles + traffic) + (count > 1) * count * inward,
                row_windows(node, conv_window(op), None, None),
                rows,
                min(tile_rows * down.outputs, rows),
                blocks=1 if count > 1 else blocks,
                call_cycles=Variant.call_cycles + (count == 1) * inward,
                scratch=sum(layer.scratch),
                in_place=overwritable(node, range(3, len(node.inputs))),
                packed=(1,),
                packed_bytes=layer.packed_bytes,
            )
            found.append(variant)
    return found


def pack(kernel: Kernel, isa: Isa) -> list[Array]:
    layer = Layer.of(kernel.node, kernel.variant.tuning)
    tuning, weights = layer.tuning, kernel.node.inputs[1].data
    (filters, height, width, channels), down, across = weights.shape, layer.op.down.stride, layer.op.across.stride
    padded = np.pad(weights, [(0, 0), (0, -height % down), (0, -width % across), (0, 0)])
    phased = padded.reshape(filters, tuning.down.taps, down, tuning.across.taps, across * channels).swapaxes(2, 3)
    transform, blocks = np.kron(tuning.down.g, tuning.across.g), []
    for first in range(0, filters, layer.block):  # a block at a time, which bounds the memory that float64 takes
        block = phased[first : first + layer.block]
        blocks.append(
            tiles.pack(
                transform @ block.reshape(len(block), transform.shape[1], -1), tuning.product, tuning.tile.vectors
            )
        )
    return [np.concatenate(blocks)]


def _arithmetic(isa: Isa) -> Arithmetic[Value]:
    def add(x: Value, c: float, y: Value) -> Value:
        return x + y if c == 1 else x - y if c == -1 else isa.fma(y, y.like(float(c)), x)

    return Arithmetic(add, lambda x, c: x * float(c))


def _both_ways(
    transform: Callable[[Filtering, Sequence[Value]], list[Value]],
    tuning: Tuning,
    isa: Isa,
    load: Callable[[int, int], Value],
) -> Iterator[list[Value]]:
    """Transforms a tile down its columns, then yields each row transformed."""
    columns = []
    for j in range(tuning.across.points):
        columns.append(transform(tuning.down, [load(i, j) for i in range(tuning.down.points)]))
        isa.pin(columns[-1])
    return (transform(tuning.across, row) for row in zip(*columns, strict=True))


def _transform_inputs(frame: Frame, layer: Layer, slab: Pointer, transformed: Pointer) -> None:
    """One row of tiles."""
    f, tuning, row, lanes = frame.f, layer.tuning, layer.slab.row, frame.isa.lanes(transformed.dtype)

    def piece(first: Index, count: int) -> None:
        source: Pointer = slab + phase * row + tile * (tuning.across.outputs * layer.run) + first
        target = transformed + tile * layer.pitch + phase * layer.run + first

        def load(i: int, j: int) -> Value:
            return (
                (source + (i * layer.op.down.stride * row + j * layer.run)).load(count).resize(lanes).cast(target.dtype)
            )

        for i, values in enumerate(_both_ways(_arithmetic(frame.isa).transform_input, tuning, frame.isa, load)):
            for j, value in enumerate(values):
                (target + (i * tuning.across.points + j) * layer.tiles * layer.pitch).store(value.resize(count))

    with f.loop(layer.tiles_across) as tile, f.loop(layer.op.down.stride) as phase:
        pieces(f, layer.run, lanes, piece)


def _multiply(
    frame: Frame, layer: Layer, transformed: Pointer, products: Pointer, channel: Index, channels: int
) -> None:
    f, product = frame.f, layer.tuning.product
    vectors = ceil_div(channels, product.lanes)
    block = frame.packed(0, product.weight_dtype) + channel * (layer.points * layer.pitch)

    def compute(first: Index, count: int) -> None:
        inputs = transformed + (point * layer.tiles + first) * layer.pitch
        sums = product.zeros(f, products.dtype, count * vectors)
        weights = block + point * (layer.pitch * vectors * product.lanes)
        sums = tiles.multiply(
            product, sums, layer.depth, lambda _: [inputs + i * layer.pitch for i in range(count)], count, weights
        )
        target = products + (point * layer.tiles + first) * layer.block
        for number, value in enumerate(sums):
            (target + (number // vectors * layer.block + number % vectors * product.lanes)).store(value)

    with f.loop(layer.points) as point:
        pieces(f, layer.tiles, layer.tuning.tile.pixels, compute)


def _transform_outputs(
    frame: Frame, layer: Layer, products: Pointer, place: tuple[Index, Index, Index], channels: int
) -> None:
    f, tuning, (image, first_row, channel) = frame.f, layer.tuning, place
    (_, height, width, _), lanes = frame.output.shape, tuning.product.lanes
    scale = tuning.down.scale * tuning.across.scale
    shift = (scale & -scale).bit_length() - 1
    inverse = int(np.uint32(pow(scale >> shift, -1, 2**32)).view("int32"))  # divides exactly, modulo 2**32
    # Where product (1, 1) goes into every output as it is, the bias is added there, once.
    early_bias = scale == 1 and all((each.a[:, 1] == 1).all() for each in (tuning.down, tuning.across))

    def piece(first: Index, count: int) -> None:
        source: Pointer = products + (tile_row * layer.tiles_across + tile) * layer.block + first
        column, bias = tile * tuning.across.outputs, frame.inputs[2]

        biases = bias.at(channel + first).gather(bias.lanes(count)).resize(lanes)

        def load(i: int, j: int) -> Value:
            value = (source + (i * tuning.across.points + j) * layer.tiles * layer.block).load(lanes)
            return value + biases if early_bias and i == j == 1 else value

        def finish(values: list[Value], starts: dict[View, Pointer], columns: range) -> None:
            def locate(view: View, j: int) -> Pointer:
                return starts[view] + j * view.strides[2]

            results = [values[j] if scale == 1 else values[j] * inverse >> shift for j in columns]
            results = results if early_bias else [result + biases for result in results]
            frame.finish_all([(x, partial(locate, j=j)) for x, j in zip(results, columns, strict=True)], count)

        rows = _both_ways(_arithmetic(frame.isa).transform_output, tuning, frame.isa, load)
        for i, values in enumerate(rows):
            with f.when(top + i < height if i >= (height - 1) % tuning.down.outputs + 1 else True):
                starts = {
                    view: start + column * view.strides[2] + first * view.strides[3] for view, start in lines[i].items()
                }
                in_last_tile = (width - 1) % len(values) + 1
                for begin, end in (0, in_last_tile), (in_last_tile, len(values)):
                    with f.when(column + begin < width if begin else True):
                        for j, together in powers_of_two(end - begin):
                            finish(values, starts, range(begin + j, begin + j + together))

    with f.loop(tuning.tile_rows) as tile_row:
        top, views = first_row + tile_row * tuning.down.outputs, (frame.output, *frame.inputs[3:])
        lines = [{view: view.at(image, top + i, 0, channel) for view in views} for i in range(tuning.down.outputs)]
        with f.loop(layer.tiles_across) as tile:
            pieces(f, channels, lanes, piece)


def emit(frame: Frame) -> None:
    f, layer, x = frame.f, Layer.of(frame.node, frame.variant.tuning), frame.inputs[0]
    down, tuning = layer.op.down, layer.tuning
    transformed = frame.scratch(tuning.product.weight_dtype)
    dtypes = input_dtype(frame.node), sum_dtype(input_dtype(frame.node))
    slab, products = (frame.scratch(dtype) + layer.scratch[0] // dtype.itemsize for dtype in dtypes)

    def block(channel: Index, channels: int) -> None:
        _multiply(frame, layer, transformed, products, channel, channels)
        _transform_outputs(frame, layer, products, (image, first_row, channel), channels)

    with f.loop(x.shape[0]) as image, frame.granules() as (first_row, row_count):
        limit = f.minimum((first_row + row_count - 1) * down.stride - down.before + down.span, x.shape[1])
        with f.loop(tuning.tile_rows) as tile_row:
            f.fence()
            layer.slab.stage(frame, slab, image, first_row + tile_row * tuning.down.outputs, layer.slab_rows, limit)
            _transform_inputs(frame, layer, slab, transformed + tile_row * (layer.tiles_across * layer.pitch))
        f.fence()
        with second_pass.deferred(frame, image, first_row, row_count, layer.block):
            if frame.variant.blocks > 1:
                frame.each_block(frame.output.shape[3], layer.block, block)
            else:
                pieces(f, frame.output.shape[3], layer.block, block)


FAMILY = Family(variants, emit, pack)
