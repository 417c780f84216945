"""Convolution and pooling. ONNX's channels-first tensors are transposed views of channels-last buffers."""

from dataclasses import replace
from math import prod
from typing import Literal

import numpy as np

from edge.errors import UnsupportedError
from edge.graph import Builder, Slide, Tensor
from edge.graph.expr import call, select
from edge.graph.meaning import identity
from edge.importers.lowering import scalar, windows
from edge.importers.lowering.movement import move_axis, regroup
from edge.importers.lowering.statistics import mean
from edge.importers.onnx.registry import Ints, op
from edge.sizes import ceil_div

AutoPad = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]


def channels_last(x: Tensor) -> Tensor:
    if x.rank < 3:
        raise ValueError(f"a tensor of shape {x.shape} has no spatial axis")
    return move_axis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return move_axis(x, -1, 1)


def slides_of(
    space: Ints, size: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad = "NOTSET"
) -> list[Slide]:
    rank = len(space)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    if not len(size) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ValueError(f"its window, strides, dilations and pads do not all have {rank} axes")
    if min(*size, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("its window, strides and dilations must be positive, and its pads not negative")
    if auto_pad.startswith("SAME"):
        axes = zip(space, size, strides, dilations, strict=True)
        return [windows.same_slide(*each, extra_before=auto_pad == "SAME_LOWER") for each in axes]
    return [Slide(*each) for each in zip(size, strides, dilations, pads[:rank], pads[rank:], strict=True)]


@op("Conv")
def conv(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    slides = slides_of(x.shape[2:], kernel_shape or weights.shape[2:], strides, dilations, pads, auto_pad)
    return channels_first(windows.conv(b, channels_last(x), channels_last(weights), bias, slides, group))


@op("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    space, same = x.shape[2:], auto_pad.startswith("SAME")
    slides = slides_of(space, weights.shape[2:], strides, dilations, pads if auto_pad != "VALID" else ())
    for axis, slide in enumerate(slides):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or same:
            wanted = output_shape[axis - len(space)] if output_shape else space[axis] * slide.stride
            total = (space[axis] - 1) * slide.stride + slide.span + extra - wanted
            before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            slide = replace(slide, before=before, after=total - before)
        slides[axis] = replace(slide, after=slide.after - extra)
    grouped = move_axis(regroup(b, weights, 0, 1, (group, weights.shape[0] // group)), 1, -1)
    filters = regroup(b, grouped, 0, 2, [group * weights.shape[1]])
    return channels_first(windows.transposed_conv(b, channels_last(x), filters, bias, slides, group))


def _rounded_up(slides: list[Slide], space: Ints) -> list[Slide]:
    """Ceil mode adds a last, partial window, unless it would start in the padding."""
    longer = []
    for slide, extent in zip(slides, space, strict=True):
        last = ceil_div(extent + slide.before + slide.after - slide.span, slide.stride)
        last -= last * slide.stride >= extent + slide.before
        longer.append(replace(slide, after=max(last * slide.stride + slide.span - extent - slide.before, 0)))
    return longer


@op("MaxPool")
def max_pool(
    b: Builder,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int = 1,
) -> tuple[Tensor, ...]:
    slides = slides_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    slides = _rounded_up(slides, x.shape[2:]) if ceil_mode and auto_pad != "VALID" else slides
    peaks = windows.pool(b, "max", channels_last(x), slides)
    if outputs == 1:
        return (channels_first(peaks),)
    return channels_first(peaks), channels_first(_peak_indices(b, x, peaks, slides, bool(storage_order)))


def _peak_indices(b: Builder, x: Tensor, peaks: Tensor, slides: list[Slide], column_major: bool) -> Tensor:
    """Where in the flattened input each window's first maximum lies."""
    space, taps = x.shape[2:], range(x.rank, x.rank + len(slides))
    plane = Tensor.constant(np.arange(prod(space), dtype="int32").reshape(1, *space, 1))
    values = windows.unfold(b, channels_last(x), slides, identity("max", x.real_dtype))
    places = windows.unfold(b, plane, slides, plane.size)
    peaks = b.reshape(peaks, peaks.shape + (1,) * len(slides))
    first = b.reduce("min", taps, values, peaks, places, term=lambda x, peak, at: select(x < peak, plane.size, at))
    first = b.reshape(first, first.shape[: x.rank])
    if column_major:
        first = b.gather(Tensor.constant(plane.data.reshape(space[::-1]).T.ravel()), first, 0)
    starts = np.arange(prod(x.shape[:2])).reshape(x.shape[0], *(1,) * len(space), x.shape[1]) * plane.size
    return b.map(lambda place, start: place.cast("int64") + start, first, Tensor.constant(starts))


@op("AveragePool", note="As in PyTorch, what ceil mode adds is never counted as padding")
def average_pool(
    b: Builder,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    padded = slides_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    slides = _rounded_up(padded, x.shape[2:]) if ceil_mode and auto_pad != "VALID" else padded
    if count_include_pad and any(
        new.after > old.after and old.dilation > 1 for new, old in zip(slides, padded, strict=True)
    ):
        raise UnsupportedError(
            "runtimes disagree on the divisor of a dilated window that ceil_mode takes past the padding: "
            "set count_include_pad=0, or pad explicitly"
        )
    wide = channels_last(b.cast(x, "float32"))
    return channels_first(
        b.cast(windows.mean_pool(b, wide, slides, padded if count_include_pad else None), x.real_dtype)
    )


@op("LpPool")
def lp_pool(
    b: Builder,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    slides = slides_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    slides = _rounded_up(slides, x.shape[2:]) if ceil_mode and auto_pad != "VALID" else slides
    powers = b.map(lambda x: scalar.power(call("abs", x.cast("float32")), p), channels_last(x))
    total = channels_first(windows.pool(b, "sum", powers, slides))
    return b.map(lambda total: scalar.power(total, 1 / p).cast(x.real_dtype), total)


@op("GlobalAveragePool")
def global_average_pool(b: Builder, x: Tensor) -> Tensor:
    return mean(b, x, range(2, x.rank))


@op("GlobalMaxPool")
def global_max_pool(b: Builder, x: Tensor) -> Tensor:
    return b.reduce("max", range(2, x.rank), x)


@op("GlobalLpPool")
def global_lp_pool(b: Builder, x: Tensor, *, p: int = 2) -> Tensor:
    total = b.reduce("sum", range(2, x.rank), x, term=lambda x: scalar.power(call("abs", x.cast("float32")), p))
    return b.map(lambda total: scalar.power(total, 1 / p).cast(x.real_dtype), total)
