"""Pooling, and depthwise convolutions too large to unroll: loops over the part of each window that is inside."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, Node, ops
from edge.graph.meaning import identity, sum_dtype
from edge.kernels.costs import finishing
from edge.kernels.frame import Family, Frame, row_windows
from edge.kernels.isa import Isa, Work
from edge.kernels.vectors import whole_vector
from edge.kernels.windows import conv_window, corrected_bias, is_depthwise, taps_inside
from edge.plan.variant import Kernel, Variant
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.values import Index, Value

UNROLLED_TAPS = 9


def _is_max(node: Node) -> bool:
    return isinstance(node.op, ops.Pool) and node.op.kind == "max"


def _block(node: Node, isa: Isa) -> int:
    dtype = node.inputs[0].dtype
    return 4 * (isa.lanes(dtype) if _is_max(node) else isa.sum_lanes(dtype))


def variants(node: Node, isa: Isa) -> list[Variant]:
    op, weighted = node.op, is_depthwise(node)
    if not isinstance(op, ops.Pool | ops.Conv) or not (weighted or isinstance(op, ops.Pool)):
        return []
    blocks = ceil_div(node.output.shape[3], _block(node, isa))
    tap = Work(4 + 12 * weighted, 4 + 4 * weighted, scalar=4)
    each = tap * (op.down.size * op.across.size) + finishing(node, isa) * _block(node, isa) + Work(scalar=20)
    cycles = isa.cycles(each) * blocks * node.output.size / node.output.shape[3]
    windows = row_windows(node, conv_window(op), *[None, None] * weighted)
    packed = (1, 2) * weighted
    size = sum(node.inputs[number].nbytes for number in packed)
    return [Variant("pool", None, cycles, windows, node.output.rows, blocks=blocks, packed=packed, packed_bytes=size)]


def pack(kernel: Kernel, isa: Isa) -> list[Array]:
    """The kernel subtracts the padding value from each input, so that padding adds nothing."""
    if not isinstance(kernel.node.op, ops.Conv):
        return []
    return [
        np.moveaxis(kernel.node.inputs[1].data, 0, -1).ravel(),
        corrected_bias(kernel.node, -int(kernel.node.op.padding[0])),
    ]


def emit(frame: Frame) -> None:
    f, op, x, node = frame.f, frame.node.op, frame.inputs[0], frame.node
    assert isinstance(op, ops.Pool | ops.Conv)
    dtype = x.pointer.dtype if _is_max(node) else sum_dtype(x.pointer.dtype)

    def block(channel: Index, count: int) -> None:
        def tap(i: Index, j: Index, total: Value) -> Value:
            place = x.at(image, top + i * op.down.dilation, left + j * op.across.dilation, channel)
            value = place.gather(x.lanes(count)).resize(total.lanes).cast(dtype)
            if isinstance(op, ops.Pool):
                return frame.isa.extreme("max", total, value) if op.kind == "max" else total + value
            weights = frame.packed(0, node.inputs[1].dtype) + (i * op.across.size + j) * x.shape[3] + channel
            return frame.isa.fma(value - op.padding[0], weights.load(count).resize(total.lanes).cast(dtype), total)

        def line(i: Index, totals: list[Value]) -> list[Value]:
            def step(j: Index, totals: list[Value]) -> list[Value]:
                return [tap(first_i + i, first_j + j, totals[0].bitcast(dtype)).bitcast(carried)]

            return f.fold(taps_across, totals, step, small)

        if isinstance(op, ops.Pool):
            start = f.const(identity(op.kind, dtype), dtype, count)
        else:
            start = (frame.packed(1, dtype) + channel).load(count)
        carried = "int32" if dtype == "int8" and count > 2 else dtype  # or each byte may take a register
        (total,) = f.fold(taps_down, [start.resize(whole_vector(count)).bitcast(carried)], line, small)
        frame.finish(total.bitcast(dtype), count, lambda view: view.at(image, row, column, channel))

    small = op.down.size * op.across.size <= UNROLLED_TAPS
    with f.loop(x.shape[0]) as image, f.loop(*frame.rows) as row, f.loop(frame.output.shape[2]) as column:
        top, first_i, taps_down = taps_inside(f, op.down, row, x.shape[1])
        left, first_j, taps_across = taps_inside(f, op.across, column, x.shape[2])
        frame.each_block(x.shape[3], _block(node, frame.isa), block)


FAMILY = Family(variants, emit, pack)
