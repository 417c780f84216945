"""What the families that slide a window over an image need to know about their node."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, DType, Node, Slide, ops
from edge.plan.variant import Window

if TYPE_CHECKING:
    from edge.kernels.function import Function
    from edge.kernels.values import Index


def conv_window(op: ops.Conv | ops.Pool) -> Window:
    return Window(op.down.stride, op.down.before, op.down.span)


def corrected_bias(node: Node, input_offset: int) -> Array:
    weights, bias = (x.data for x in node.inputs[1:3])
    return bias - input_offset * weights.sum((1, 2, 3), bias.dtype) if input_offset else bias


def is_depthwise(node: Node) -> bool:
    """A grey picture under one filter is left out: only plain convolutions take bytes, or pad floats with grey."""
    if not isinstance(node.op, ops.Conv) or not node.is_plain_conv:
        return False
    x, weights = node.inputs[:2]
    is_picture = x.dtype == "uint8" or (x.dtype.kind == "f" and any(node.op.padding))
    return weights.shape[3] == 1 and x.shape[3] == node.output.shape[3] and not is_picture


def input_dtype(node: Node) -> DType:
    """In which a convolution multiplies its input. A picture's bytes are converted as they are read."""
    x, weights = node.inputs[:2]
    return x.dtype if x.dtype != "uint8" else weights.dtype if weights.dtype.kind == "f" else np.dtype("int8")


def taps_inside(f: Function, slide: Slide, position: Index, extent: int) -> tuple[Index, Index, Index]:
    """Where a window starts, its first tap that meets the input, and how many do."""
    start = f.let(position * slide.stride - slide.before)
    first = f.divmod(f.maximum(-start, 0) + slide.dilation - 1, slide.dilation)[0] if slide.before else 0
    room = f.divmod(f.maximum(extent - start, 0) + slide.dilation - 1, slide.dilation)[0]
    return start, first, (f.minimum(room, slide.size) if slide.after else slide.size) - first
