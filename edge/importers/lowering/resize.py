"""Resizing, one axis at a time. Which inputs each output mixes, and by how much, is worked out here at build time."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from edge.graph import Array, Builder, Expr, Tensor
from edge.graph.expr import call, select
from edge.graph.limits import check_size
from edge.importers.lowering.movement import along, pick, take, tile

Method = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
LONG_RUN = 8  # elements


@dataclass(frozen=True)
class Sampling:
    """The options of ONNX's Resize, which cover TFLite's."""

    method: Method = "linear"
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "round_prefer_floor"
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0.0


def resize(
    b: Builder,
    x: Tensor,
    shape: Sequence[int],
    sampling: Sampling,
    scales: Sequence[float] | None = None,
    regions: Sequence[tuple[float, float]] | None = None,
) -> Tensor:
    """To `shape`, in any layout. The nearest method keeps x's quantisation, and the others give real numbers."""
    check_size(shape, x.real_dtype)
    if not x.size or min(shape) < 1:
        if min(shape) != 0:
            raise ValueError(f"cannot resize {x.shape} to {tuple(shape)}")
        return Tensor.constant(np.empty(shape, x.real_dtype))
    dtype, repeats, masks = x.real_dtype, [1] * x.rank, []
    for axis in sorted(range(x.rank), key=lambda axis: _turn(x, axis, shape[axis])):
        extent, size = x.shape[axis], shape[axis]
        scale = scales[axis] if scales else size / extent
        sources = source_positions(extent, size, sampling.coordinates, scale, regions[axis] if regions else (0, 1))
        if size == extent and ((scale == 1 and not regions) or (sources == np.arange(size)).all()):
            continue
        if sampling.coordinates == "tf_crop_and_resize":
            masks.append(along(b, Tensor.constant((sources < 0) | (sources > extent - 1)), axis, x.rank))
        if sampling.method != "nearest":
            x = _interpolate(b, x, axis, *_taps(sources, extent, scale, sampling))
            continue
        nearest = _nearest(sources, sampling.rounding).clip(0, extent - 1).astype("int64")
        if size % extent == 0 and (nearest == np.arange(size) // (size // extent)).all():
            repeats[axis] = size // extent
        else:
            x = take(b, x, nearest, axis)
    x = tile(b, x, repeats, elementwise=True)
    for mask in masks:
        x = b.map(lambda x, outside: select(outside, sampling.extrapolation, x), x, mask)
    if dtype.kind != "f" and x.real_dtype != dtype:
        return b.map(lambda x: call("round", x).cast(dtype), x)
    return b.cast(x, dtype)


def _turn(x: Tensor, axis: int, size: int) -> tuple[bool, bool, int]:
    """An axis with short runs is costly to gather along, so it goes while the tensor is at its smallest.

    Otherwise rows go first, and all that follows can work a row at a time.
    """
    grows, stride = size > x.shape[axis], abs(x.strides[axis])
    return grows, grows == (stride >= LONG_RUN), -stride


def source_positions(
    extent: int, size: int, coordinates: Coordinates, scale: float, region: tuple[float, float] = (0, 1)
) -> Array:
    """Where along the input each of `size` outputs lies."""
    check_size([size, 4], "float64")
    places = np.arange(size, dtype="float64")
    match coordinates:
        case "asymmetric":
            sources = places / scale
        case "align_corners":
            sources = places * (extent - 1) / max(size - 1, 1)
        case "tf_crop_and_resize":
            sources = (region[0] + (region[1] - region[0]) * (places / (size - 1) if size > 1 else places + 0.5)) * (
                extent - 1
            )
        case "tf_half_pixel_for_nn":
            sources = (places + 0.5) / scale
        case "pytorch_half_pixel" if size == 1:
            sources = places
        case "half_pixel_symmetric":
            sources = (places + 0.5) / scale - 0.5 + (extent - size / scale) / 2
        case _:
            sources = (places + 0.5) / scale - 0.5
    # A scale such as 1/3 is stored inexactly, which must not move a position off the pixel or the tie that it means.
    halves = np.rint(sources * 2) / 2
    return np.where(abs(sources - halves) <= 2.0**-24 * (abs(sources) + 0.5), halves, sources)


def _nearest(sources: Array, rounding: Rounding) -> Array:
    shift = 0.5 if rounding.startswith("round") else 0
    upward = rounding in ("ceil", "round_prefer_floor")
    return np.asarray(np.ceil(sources - shift) if upward else np.floor(sources + shift))


def _taps(sources: Array, extent: int, scale: float, sampling: Sampling) -> tuple[Array, Array]:
    """Indices and weights, each [outputs, taps]."""
    squeeze = min(scale, 1) if sampling.antialias else 1
    reach = int(np.ceil((1 if sampling.method == "linear" else 2) / squeeze))
    check_size([len(sources), 2 * reach, 4], "float64")
    indices = np.floor(sources)[:, None] + np.arange(1 - reach, reach + 1)
    distance, a = abs(indices - sources[:, None]) * squeeze, sampling.cubic_a
    if sampling.method == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
        weights = np.where(distance <= 1, near, np.where(distance < 2, far, 0))
    if sampling.exclude_outside:
        weights = weights * ((indices >= 0) & (indices < extent))
    total = weights.sum(1, keepdims=True)
    return indices.clip(0, extent - 1).astype("int32"), (weights / np.where(total, total, 1)).astype("float32")


def _interpolate(b: Builder, x: Tensor, axis: int, indices: Array, weights: Array) -> Tensor:
    def product(x: Expr, weight: Expr) -> Expr:
        return x.cast("float32") * weight

    taps = indices.shape[1]
    if taps > 4:
        spread = Tensor.constant(weights.reshape(weights.shape + (1,) * (x.rank - axis - 1)))
        return pick(b, b.reduce("sum", [axis + 1], take(b, x, indices, axis), spread, term=product), axis + 1, 0)
    parts = [take(b, x, each, axis) for each in indices.T]
    shares = [along(b, Tensor.constant(each), axis, x.rank) for each in weights.T]
    return b.map(lambda *both: reduce(operator.add, map(product, both[:taps], both[taps:])), *parts, *shares)
