"""Convolutions, dense layers, pooling, norms and reductions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge.errors import UnsupportedError
from edge.graph import Quant, Slide, Tensor
from edge.graph.expr import call
from edge.importers.lowering import statistics, windows
from edge.importers.lowering.movement import move_axis, without
from edge.importers.lowering.recurrent import dense
from edge.importers.lowering.resize import Sampling, resize
from edge.importers.tflite.registry import Call, axis_of, known, op

SAME = 0


def accumulator_bias(x: Tensor, weights: Tensor, bias: Tensor | None, precision: str = "float64") -> Tensor | None:
    """TFLite adds an integer bias to the accumulator, whatever scale it declares.

    That scale is multiplied out in `precision`, on which the last bit of TFLite Micro's results depends.
    """
    if not x.quant or not weights.quant or (bias and bias.dtype.kind == "f"):
        return bias
    scales = np.resize(weights.quant_arrays()[0], weights.shape[0]).astype(precision) * np.float32(x.quant.scale[0])
    if bias and not bias.is_constant:
        return bias
    steps = np.array(bias.broadcast(scales.shape).data) if bias else np.zeros(scales.shape, "int32")
    return Tensor.constant(steps, quant=Quant(tuple(scales.tolist()), (0,) * len(scales)))


def _slides(op: Call, x: Tensor, sizes: Sequence[int]) -> list[Slide]:
    if x.rank != len(sizes) + 2:
        raise ValueError(f"its input has {x.rank} axes instead of {len(sizes) + 2}")
    slides = []
    for extent, size, axis in zip(x.shape[1:], sizes, "DHW"[-len(sizes) :], strict=False):
        window = (size, op.options[f"Stride{axis}"], op.options.get(f"Dilation{axis}Factor", 1))
        if not 0 < min(window) <= max(window) < 2**15:
            raise ValueError(f"a window's size, stride and dilation cannot be {window}")
        slides.append(windows.same_slide(extent, *window) if op.options["Padding"] == SAME else Slide(*window))
    return slides


@op("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def _conv(op: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    if op.operator.kind != "CONV_2D":
        weights = weights.transpose((3, 1, 2, 0)) if weights.rank == 4 else move_axis(weights, -1, 0)
    slides, groups = _slides(op, x, weights.shape[1:-1]), x.shape[-1] // weights.shape[-1]
    return op.activated(windows.conv(op.b, x, weights, accumulator_bias(x, weights, bias), slides, groups))


@op("TRANSPOSE_CONV")
def _transposed(op: Call, shape: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
    strides = (op.options["StrideH"], op.options["StrideW"])
    return op.activated(
        _upsampled(op, x, weights, bias, known(shape, "shape")[1:3], strides, op.options["Padding"] == SAME)
    )


@op("Convolution2DTransposeBias", note="MediaPipe's custom op")
def _transposed_with_bias(op: Call, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    padding, across, down = np.frombuffer(op.operator.custom, "<i4", 3).tolist()
    same, strides = padding == 1, (down, across)
    axes = zip(x.shape[1:3], weights.shape[1:3], strides, strict=True)
    lengths = [extent * stride if same else (extent - 1) * stride + size for extent, size, stride in axes]
    return _upsampled(op, x, weights, bias, lengths, strides, same)


def _upsampled(
    op: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    lengths: Sequence[int],
    strides: Sequence[int],
    same: bool,
) -> Tensor:
    slides = []
    for extent, size, length, stride in zip(x.shape[1:-1], weights.shape[1:-1], lengths, strides, strict=True):
        if not 0 < stride < 2**10:
            raise ValueError(f"its stride cannot be {stride}")
        before = windows.same_slide(length, size, stride).before if same else 0
        slides.append(Slide(size, stride, 1, before, (extent - 1) * stride + size - before - length))
    return windows.transposed_conv(op.b, x, weights, accumulator_bias(x, weights, bias), slides)


@op("FULLY_CONNECTED")
def _fully_connected(op: Call, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    if op.options["WeightsFormat"]:
        raise UnsupportedError("shuffled weights are not supported")
    filters, depth = weights.shape
    rows = x if op.options["KeepNumDims"] else op.b.reshape(x, (x.size // depth, depth))
    per_tensor = weights.quant and len(weights.quant.scale) == 1
    bias = accumulator_bias(x, weights, bias and op.b.reshape(bias, [filters]), "float32" if per_tensor else "float64")
    return op.activated(dense(op.b, rows, weights, bias))


@op("BATCH_MATMUL")
def _batch_matmul(op: Call, a: Tensor, b: Tensor) -> Tensor:
    return op.b.matmul(*(move_axis(x, -1, -2) if op.options[flag] else x for x, flag in ((a, "AdjX"), (b, "AdjY"))))


@op("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pool(op: Call, x: Tensor) -> Tensor:
    b, slides = op.b, _slides(op, x, (op.options["FilterHeight"], op.options["FilterWidth"]))
    if op.operator.kind == "L2_POOL_2D":
        return op.activated(b.map(lambda x: call("sqrt", x), windows.mean_pool(b, b.map(lambda x: x * x, x), slides)))
    is_max = op.operator.kind == "MAX_POOL_2D"
    return op.activated(windows.pool(b, "max", x, slides) if is_max else windows.mean_pool(b, x, slides))


@op("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(op: Call, x: Tensor, size: Tensor) -> Tensor:
    nearest, aligned = op.operator.kind != "RESIZE_BILINEAR", op.options["AlignCorners"]
    sampling = Sampling("nearest" if nearest else "linear", "asymmetric", "round_prefer_ceil" if aligned else "floor")
    if aligned:
        sampling = replace(sampling, coordinates="align_corners")
    elif op.options["HalfPixelCenters"]:
        sampling = replace(sampling, coordinates="tf_half_pixel_for_nn" if nearest else "half_pixel")
    (batch, _, _, channels), (height, width) = x.shape, known(size, "size")
    return resize(op.b, x, (batch, height, width, channels), sampling)


@op("SOFTMAX")
def _softmax(op: Call, x: Tensor) -> Tensor:
    return op.b.softmax(x, -1, op.options["Beta"])


@op("LOG_SOFTMAX")
def _log_softmax(op: Call, x: Tensor) -> Tensor:
    return statistics.log_softmax(op.b, x)


@op("L2_NORMALIZATION")
def _l2_normalization(op: Call, x: Tensor) -> Tensor:
    return op.activated(statistics.l2_normalize(op.b, x, [-1], least_norm=1e-6))


@op("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(op: Call, x: Tensor) -> Tensor:
    radius = min(op.options["Radius"], x.shape[-1])
    window = Slide(2 * radius + 1, before=radius, after=radius)
    return windows.local_response_norm(op.b, x, window, *(op.options[name] for name in ("Bias", "Alpha", "Beta")))


REDUCTIONS = {"SUM": "sum", "REDUCE_PROD": "prod", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}
REDUCTIONS |= {"REDUCE_ANY": "max", "REDUCE_ALL": "min"}


@op("MEAN", *REDUCTIONS)
def _reduce(op: Call, x: Tensor, axes: Tensor) -> Tensor:
    folded = sorted({axis_of(axis, x.rank) for axis in known(axes, "axes")}) if x.rank else []
    kind = REDUCTIONS.get(op.operator.kind)
    y = op.b.reduce(kind, folded, x) if kind else statistics.mean(op.b, x, folded)
    return y if op.options["KeepDims"] else without(op.b, y, folded)


@op("ARG_MAX", "ARG_MIN")
def _arg(op: Call, x: Tensor, axis: Tensor) -> Tensor:
    along = axis_of(axis, x.rank)
    places = op.b.reduce("argmax" if op.operator.kind == "ARG_MAX" else "argmin", [along], x)
    return without(op.b, places, [along])
