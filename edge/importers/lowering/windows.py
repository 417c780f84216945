"""Convolution and pooling over any number of axes. x is [N, *space, C] and weights are [O, *size, C / groups]."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Literal

import numpy as np

from edge.graph import Array, Builder, Slide, Tensor
from edge.importers.lowering.movement import depth_to_space, flip, move_axis, pad_constant, regroup
from edge.importers.lowering.scalar import power
from edge.importers.lowering.statistics import wide_matmul
from edge.sizes import ceil_div


def same_slide(extent: int, size: int, stride: int = 1, dilation: int = 1, extra_before: bool = False) -> Slide:
    """Padded to give ceil(extent / stride) positions. An odd element of padding goes after, unless asked."""
    slide = Slide(size, stride, dilation)
    total = max((ceil_div(extent, stride) - 1) * stride + slide.span - extent, 0)
    before = (total + extra_before) // 2
    return replace(slide, before=before, after=total - before)


def unfold(b: Builder, x: Tensor, slides: Sequence[Slide], fill: float = 0) -> Tensor:
    """Every window of the first spatial axes, as a view: [N, *positions, *other axes, *sizes]."""
    pads = [(0, 0), *((slide.before, slide.after) for slide in slides)]
    x = pad_constant(b, x, pads + [(0, 0)] * (x.rank - len(pads)), fill)
    for axis, slide in enumerate(slides, 1):
        x = x.windows(axis, slide.size, slide.stride, slide.dilation)
    return x


def conv(
    b: Builder, x: Tensor, weights: Tensor, bias: Tensor | None, slides: Sequence[Slide], groups: int = 1
) -> Tensor:
    filters, *size, depth = weights.shape
    if size != [slide.size for slide in slides] or x.shape[-1] != depth * groups or filters % groups:
        raise ValueError(f"{filters} filters of {size} x {depth} in {groups} groups do not fit {x.shape[-1]} channels")
    if bias and not bias.is_constant:
        return b.map(lambda x, bias: x + bias, conv(b, x, weights, None, slides, groups), bias)
    if not weights.is_constant:
        product = _conv_by_matmul(b, x, weights, slides, groups)
        return b.map(lambda x, bias: x + bias, product, bias) if bias else product
    weights, slides = _without_idle_taps(x, weights, slides)
    if len(slides) == 1:
        line = b.conv(regroup(b, x, 1, 1, [1]), regroup(b, weights, 1, 1, [1]), bias, Slide(), slides[0], groups)
        return regroup(b, line, 1, 2, ())
    if len(slides) == 2:
        return b.conv(x, weights, bias, slides[0], slides[1], groups)
    # The first axis's positions join the batch, and its taps join the channels.
    taps = unfold(b, x, slides[:1])
    planes = b.reshape(taps, (prod(taps.shape[:2]), *x.shape[2:-1], x.shape[-1] * slides[0].size))
    flat = b.reshape(move_axis(weights, 1, -1), (filters, *weights.shape[2:-1], depth * slides[0].size))
    return regroup(b, conv(b, planes, flat, bias, slides[1:], groups), 0, 1, taps.shape[:2])


def _without_idle_taps(x: Tensor, weights: Tensor, slides: Sequence[Slide]) -> tuple[Tensor, list[Slide]]:
    """On an input smaller than the window, the outer taps never meet anything but padding."""
    shorter = []
    for axis, slide in enumerate(slides, 1):
        travel, step = max(slide.positions(x.shape[axis]) - 1, 0) * slide.stride, slide.dilation
        ahead, beyond = max(slide.before - travel, 0), max(slide.span - slide.before - x.shape[axis], 0)
        early = min(ceil_div(ahead, step), slide.before // step, slide.size - 1)
        late = min(ceil_div(beyond, step), slide.after // step, slide.size - 1 - early)
        weights = weights.slice(axis, early, slide.size - late)
        shorter.append(
            Slide(weights.shape[axis], slide.stride, step, slide.before - early * step, slide.after - late * step)
        )
    return weights, shorter


def _conv_by_matmul(b: Builder, x: Tensor, weights: Tensor, slides: Sequence[Slide], groups: int) -> Tensor:
    rank, filters, taps = len(slides), weights.shape[0], prod(weights.shape[1:])
    windows = regroup(b, unfold(b, x, slides), rank + 1, rank + 2, (groups, weights.shape[-1]))
    outer = windows.shape[: rank + 1]
    patches = b.reshape(move_axis(move_axis(windows, rank + 2, -1), rank + 1, 0), (groups, prod(outer), taps))
    product = wide_matmul(b, patches, b.reshape(weights, (groups, filters // groups, taps)).transpose((0, 2, 1)))
    return b.reshape(product.transpose((1, 0, 2)), (*outer, filters))


def transposed_conv(
    b: Builder, x: Tensor, weights: Tensor, bias: Tensor | None, slides: Sequence[Slide], groups: int = 1
) -> Tensor:
    """Input i adds tap k to output i * stride + k * dilation - before. Negative `before` and `after` add outputs.

    One convolution computes every phase of the stride as further channels, which depth-to-space then interleaves.
    """
    filters, depth, rank = weights.shape[0], weights.shape[-1], len(slides)
    strides, phased, kept = [slide.stride for slide in slides], [], []
    for axis, slide in enumerate(slides, 1):
        taps = ceil_div(slide.span, slide.stride)
        weights = _spread(b, weights, axis, slide.dilation, taps * slide.stride)
        length = (x.shape[axis] - 1) * slide.stride + slide.span - slide.before - slide.after
        if length < 1:
            raise ValueError("the padding leaves no output")
        first = min(slide.before // slide.stride, taps - 1)
        last = max((slide.before + length - 1) // slide.stride, x.shape[axis] - 1)
        phased.append(Slide(taps, before=taps - 1 - first, after=last - x.shape[axis] + 1))
        kept.append((slide.before - first * slide.stride, length))
    sizes = [n for slide, stride in zip(phased, strides, strict=True) for n in (slide.size, stride)]
    tap_axes, phase_axes = range(2, 2 * rank + 2, 2), range(3, 2 * rank + 2, 2)
    parts = flip(b.reshape(weights, (groups, filters // groups, *sizes, depth)), tap_axes)
    parts = parts.transpose((0, *phase_axes, 1, *tap_axes, 2 * rank + 2))
    weights = b.reshape(parts, (filters * prod(strides), *sizes[::2], depth))
    if bias:
        bias = b.reshape(bias.broadcast([filters]), (groups, 1, filters // groups))
        bias = b.reshape(bias.broadcast((groups, prod(strides), filters // groups)), weights.shape[:1])
    y = depth_to_space(b, conv(b, x, weights, bias, phased, groups), strides, groups)
    for axis, (start, length) in enumerate(kept, 1):
        y = y.slice(axis, start, start + length)
    return y


def _spread(b: Builder, weights: Tensor, axis: int, dilation: int, length: int) -> Tensor:
    """Puts zeros between and after the taps along one axis. Quantised constants stay quantised."""
    size = weights.shape[axis]
    if size == length:
        return weights
    if weights.quant and len(weights.quant.scale) > 1:
        scale, zero_point = weights.quant_arrays()
        if scale.shape[axis] == 1:
            steps = _spread(b, Tensor.constant(weights.data - zero_point), axis, dilation, length).data
            return Tensor.quantized((steps + zero_point).astype(weights.dtype), scale, zero_point)
        weights = b.real(weights)
    gaps = [(0, dilation - 1 if each == axis + 1 else 0) for each in range(weights.rank + 1)]
    spaced = pad_constant(b, regroup(b, weights, axis, axis + 1, (size, 1)), gaps)
    tail = [(0, length - size * dilation if each == axis else 0) for each in range(weights.rank)]
    return pad_constant(b, regroup(b, spaced, axis, axis + 2, [size * dilation]), tail)


def pool(b: Builder, kind: Literal["max", "sum"], x: Tensor, slides: Sequence[Slide]) -> Tensor:
    if len(slides) == 1:
        return regroup(b, b.pool(kind, regroup(b, x, 1, 1, [1]), Slide(), slides[0]), 1, 2, ())
    if len(slides) == 2:
        return b.pool(kind, x, slides[0], slides[1])
    inner = pool(b, kind, regroup(b, x, 0, 2, [prod(x.shape[:2])]), slides[1:])
    lines = b.reshape(inner, (*x.shape[:2], prod(inner.shape[1:])))
    return regroup(b, pool(b, kind, lines, slides[:1]), 2, 3, inner.shape[1:])


def mean_pool(b: Builder, x: Tensor, slides: Sequence[Slide], counted: Sequence[Slide] | None = None) -> Tensor:
    """Divides by the taps that fall on the input, or on the padding of `counted`."""
    total = pool(b, "sum", x, slides)
    count = np.ones((), "int32")
    for axis, slide in enumerate(slides):
        taps = _taps_within(x.shape[axis + 1], slide, counted[axis] if counted else Slide())
        count = np.multiply.outer(count, taps[:1] if (taps == taps[:1]).all() else taps)
    return b.map(lambda total, count: total / count, total, Tensor.constant(count[..., None], total.dtype))


def _taps_within(extent: int, slide: Slide, counted: Slide) -> Array:
    starts = np.arange(slide.positions(extent)) * slide.stride - slide.before
    first = np.maximum(-((starts + counted.before) // slide.dilation), 0)
    last = np.minimum((extent + counted.after - 1 - starts) // slide.dilation, slide.size - 1)
    return np.asarray(np.maximum(last - first + 1, 0))


def local_response_norm(b: Builder, x: Tensor, window: Slide, bias: float, alpha: float, beta: float) -> Tensor:
    """x / (bias + alpha * the sum of squares over a window of channels) ** beta."""
    squares = b.map(lambda x: power(x.cast("float32"), 2), x)
    padded = pad_constant(b, squares, [(0, 0)] * (x.rank - 1) + [(window.before, window.after)])
    total = b.reshape(b.reduce("sum", [-1], padded.windows(x.rank - 1, window.size)), x.shape)
    return b.map(lambda x, total: x * power(total * alpha + bias, -beta).cast(x.dtype), x, total)
