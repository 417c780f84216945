"""Resizing, sampling, and putting windows back."""

from functools import partial, reduce
from math import floor, prod
from typing import Literal

import numpy as np

from edge.errors import UnsupportedError
from edge.graph import Builder, Expr, Tensor
from edge.graph.expr import call, select
from edge.importers.lowering import indexing, sampling, windows
from edge.importers.lowering.movement import axis_of, move_axis, pick, positions, regroup
from edge.importers.lowering.resize import Coordinates, Method, Rounding, Sampling, resize
from edge.importers.lowering.statistics import mean
from edge.importers.onnx.ops.convolution import channels_first, channels_last, slides_of
from edge.importers.onnx.registry import Floats, Ints, op


@op("Resize")
def resize_(
    b: Builder,
    x: Tensor,
    roi: Floats = (),
    scales: Floats = (),
    sizes: Ints = (),
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Method = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
) -> Tensor:
    if opset < 11:
        return upsample(b, x, roi, mode=mode)
    axes = [axis_of(axis, x.rank) for axis in axes] or range(x.rank)
    extents = [x.shape[axis] for axis in axes]
    if not sizes:
        sizes = _scaled(extents, scales)
    else:
        scales = [size / max(extent, 1) for size, extent in zip(sizes, extents, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [floor(extent * scales[0] + 0.5) for extent in extents]
    shape, factors, regions = list(x.shape), [1.0] * x.rank, [(0.0, 1.0)] * x.rank
    cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    for place, axis in enumerate(axes):
        shape[axis], factors[axis] = sizes[place], scales[place]
        if cropped:
            regions[axis] = roi[place], roi[place + len(axes)]
    options = mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a
    how = Sampling(*options, bool(antialias), bool(exclude_outside), extrapolation_value)
    return resize(b, x, shape, how, factors, regions if cropped else None)


def _scaled(extents: Ints, scales: Floats) -> list[int]:
    """In float32, as runtimes do: 10 times a stored 0.7 is 7."""
    if len(scales) != len(extents) or min(scales) <= 0:
        raise ValueError(f"the scales {list(scales)} are not {len(extents)} positive numbers")
    return [floor(np.float32(extent) * np.float32(scale)) for extent, scale in zip(extents, scales, strict=True)]


@op("Upsample")
def upsample(b: Builder, x: Tensor, scales: Floats, *, mode: Method = "nearest") -> Tensor:
    if mode == "nearest" and min(scales) < 1:  # where this older form shrinks, ONNX Runtime rounds up
        shrunk = [min(scale, 1) for scale in scales]
        x = resize(b, x, _scaled(x.shape, shrunk), Sampling(mode, "asymmetric", "ceil"), shrunk)
        scales = [max(scale, 1) for scale in scales]
    return resize(b, x, _scaled(x.shape, scales), Sampling(mode, "asymmetric", "floor"), scales)


@op("GridSample")
def grid_sample(
    b: Builder,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    method: Method = "nearest" if mode == "nearest" else "linear" if "linear" in mode else "cubic"
    margin = 0 if align_corners else 0.5

    def border(place: Expr, extent: int) -> Expr:
        if padding_mode == "reflection" and (span := extent - 1 + 2 * margin):
            place = span - call("abs", call("rem", call("abs", place + margin), 2 * span) - span) - margin
        return place if padding_mode == "zeros" else place.clip(0, extent - 1)

    def position(extent: int, unit: Expr) -> Expr:
        unit = unit.cast("float32") + 1
        place = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        return place if method == "cubic" else border(place, extent)

    places = [b.map(partial(position, n), pick(b, grid, -1, -1 - axis)) for axis, n in enumerate(x.shape[2:])]
    sampled = sampling.sample(b, channels_last(x), positions(grid.shape[:-1], 0), places, method, border)
    return channels_first(b.cast(sampled, x.real_dtype))


@op("RoiAlign", note="With a sampling_ratio above 0")
def roi_align(
    b: Builder,
    x: Tensor,
    rois: Tensor,
    batch: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel", ""] = "",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    if sampling_ratio < 1:
        raise UnsupportedError("adaptive sampling is not supported: export the model with a sampling_ratio above 0")
    centred = coordinate_transformation_mode == "half_pixel" if coordinate_transformation_mode else opset >= 16
    shape = (rois.shape[0], output_height * sampling_ratio, output_width * sampling_ratio)

    def position(axis: int, low: Expr, high: Expr, step: Expr) -> Expr:
        low, high = (end.cast("float32") * spatial_scale - centred / 2 for end in (low, high))
        place = low + (step + 0.5) * ((high - low if centred else call("max", high - low, 1)) / shape[axis])
        extent = x.shape[axis + 1]
        return select((place < -1) | (place > extent), -2, place.clip(0, extent - 1))

    ends = [b.reshape(pick(b, rois, 1, column), (shape[0], 1, 1)) for column in range(4)]
    places = [b.map(partial(position, a), ends[2 - a], ends[4 - a], positions(shape, a, "float32")) for a in (1, 2)]
    terms = sampling.weighted_taps(
        b, channels_last(x), b.reshape(batch, ends[0].shape), places, "linear", lambda at, _: at
    )
    points = reduce(partial(b.map, partial(call, "add" if mode == "avg" else "max")), terms)
    bins = regroup(b, points, 1, 3, (output_height, sampling_ratio, output_width, sampling_ratio))
    pooled = mean(b, bins, (2, 4)) if mode == "avg" else b.reduce("max", (2, 4), bins)
    return channels_first(b.cast(regroup(b, pooled, 1, 5, (output_height, output_width)), x.real_dtype))


@op("MaxUnpool")
def max_unpool(
    b: Builder,
    x: Tensor,
    indices: Tensor,
    output_shape: Ints = (),
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    slides = zip(slides_of(x.shape[2:], kernel_shape, strides, (), pads), x.shape[2:], strict=True)
    shape = output_shape or (*x.shape[:2], *((n - 1) * s.stride + s.size - s.before - s.after for s, n in slides))
    zeros = Tensor.constant(0, x.real_dtype).broadcast([prod(shape)])
    return b.reshape(indexing.scatter_rows(b, zeros, indices, x), shape)


@op("Col2Im")
def col2im(
    b: Builder,
    x: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    slides, pixels, block = (
        slides_of(image_shape, block_shape, strides, dilations, pads),
        prod(image_shape),
        prod(block_shape),
    )
    plane = b.reshape(positions([pixels], 0), (1, *image_shape))
    places = b.reshape(windows.unfold(b, plane, slides, -1), (x.shape[2], block))
    batch, channels = x.shape[0], x.shape[1] // block
    updates = regroup(b, x, 1, 2, (channels, block)).transpose((3, 2, 0, 1))
    zeros = Tensor.constant(0, x.real_dtype).broadcast((pixels, batch, channels))
    return b.reshape(
        move_axis(indexing.scatter_rows(b, zeros, places, updates, "add"), 0, -1), (batch, channels, *image_shape)
    )
