"""Depthwise convolutions, which reuse rows and columns of their input in registers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, Node
from edge.kernels import second_pass, staging
from edge.kernels.costs import finishing
from edge.kernels.depthwise.layer import Layer, Tuning
from edge.kernels.depthwise.lines import Sliding, Stationary
from edge.kernels.frame import Family, Frame, overwritable, row_windows
from edge.kernels.isa import Isa, Taps, Work
from edge.kernels.windows import conv_window, is_depthwise
from edge.plan.variant import Kernel, Variant
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.values import Index

MAX_TAPS = 81  # the window is unrolled
MAX_BORDER = 16  # and so are the output columns that touch the padding
WORTHWHILE = 0.97  # of the cycles of a lower line: each further row makes the code longer


def _line(taps: Taps) -> type[Sliding | Stationary]:
    return Sliding if taps.prepare_slots else Stationary


def _layers(node: Node, isa: Isa, height: int) -> Iterator[Layer]:
    for taps in isa.taps(node.inputs[0].dtype, node.inputs[1].dtype):
        for width in _line(taps).widths(Layer.of(node, Tuning(taps, height, 1)), isa):
            yield Layer.of(node, Tuning(taps, height, width))


def _variant(layer: Layer, isa: Isa) -> Variant:
    node, taps, (images, rows, width, channels) = layer.node, layer.taps, layer.node.output.shape
    work = _line(taps).work(layer, isa) + finishing(node, isa) * (width * layer.height * taps.channels)
    blocks = ceil_div(channels, taps.channels)
    granule = (
        isa.cycles(work + Work(loads=2, scalar=2 * len(layer.bands) + 8)) * blocks + 10 * len(layer.bands) * taps.rows
    )
    return Variant(
        "depthwise",
        Tuning(taps, layer.height, layer.width),
        images * ceil_div(rows, layer.height) * granule,
        row_windows(node, conv_window(layer.op), None, None),
        rows,
        layer.height,
        blocks,
        scratch=layer.pad_row * node.inputs[0].dtype.itemsize,
        in_place=() if rows % layer.height else overwritable(node, range(3, len(node.inputs))),
        packed=(1, 2),
        packed_bytes=blocks * taps.channels * (layer.stored_columns * taps.rows * taps.weight_dtype.itemsize + 4),
    )


def variants(node: Node, isa: Isa) -> list[Variant]:
    if (
        not is_depthwise(node)
        or node.inputs[0].strides[3] != 1
        or node.inputs[1].size > MAX_TAPS * node.output.shape[3]
    ):
        return []
    found: list[Variant] = []
    for height in (1, 2, 3, 4)[: node.output.rows]:
        layers = [
            each for each in _layers(node, isa, height) if node.output.shape[2] - len(each.interior) <= MAX_BORDER
        ]
        best = min((_variant(layer, isa) for layer in layers), key=lambda variant: variant.cycles, default=None)
        if best and all(best.cycles < WORTHWHILE * other.cycles for other in found):
            found.append(best)
    return found


def pack(kernel: Kernel, isa: Isa) -> list[Array]:
    layer = Layer.of(kernel.node, kernel.variant.tuning)
    taps, filters, bias = layer.taps, kernel.node.inputs[1].data[..., 0], kernel.node.inputs[2].data
    extra = -len(filters) % taps.channels
    filters = np.pad(filters, [(0, extra), (0, 1), (0, 0)]).astype(taps.weight_dtype)  # row -1 is zeros
    shape = (-1, taps.channels, len(layer.patterns), taps.rows, layer.op.across.size)
    return [
        filters[:, np.array(layer.patterns)].reshape(shape).transpose(0, 2, 4, 1, 3).ravel(),
        np.pad(bias, (0, extra)),
    ]


def emit(frame: Frame) -> None:
    f, layer, x = frame.f, Layer.of(frame.node, frame.variant.tuning), frame.inputs[0]
    down, padding, views = layer.op.down, frame.scratch(x.pointer.dtype), (frame.output, *frame.inputs[3:])

    def block(channel: Index, channels: int) -> None:
        moved = [{view: p + channel * view.strides[3] for view, p in each.items()} for each in starts]
        _line(layer.taps)(frame, layer, {row: p + channel for row, p in rows.items()}, moved, channel, channels).emit()

    with f.loop(x.shape[0]) as image, frame.granules() as (first_row, row_count):
        top = f.let(first_row * down.stride - down.before)
        rows = {row: x.at(image, f.maximum(top + row, 0)) for band in layer.bands for row in band}
        if layer.pad_row:
            with f.when(~f.inside(top, max(x.shape[1] - max(rows), 0))):
                staging.fill(frame, padding, layer.pad_row, layer.op.padding)
            if layer.pads_from_scratch:
                staging.fill(frame, padding, min(layer.taps.channels, layer.pad_row), layer.op.padding)
            f.fence()
            start = padding + (x.shape[2] - 1) * max(-x.strides[2], 0)
            rows = {row: f.either(f.inside(top + row, x.shape[1]), pointer, start) for row, pointer in rows.items()}
        output_rows = [first_row + f.minimum(t, row_count - 1) for t in range(layer.height)]
        starts = [{view: view.at(image, row) for view in views} for row in output_rows]
        with second_pass.deferred(frame, image, first_row, row_count, layer.taps.channels):
            frame.each_block(x.shape[3], layer.taps.channels, block)


FAMILY = Family(variants, emit, pack)
