"""Quantisation. Where scales are constants, dequantising is only another way to read a tensor, and costs no node."""

import numpy as np

from edge.graph import Builder, Expr, Quant, Tensor
from edge.graph.expr import call, select
from edge.importers.lowering.movement import along, axis_of, tile
from edge.importers.lowering.scalar import is_nan
from edge.importers.onnx import protos
from edge.importers.onnx.registry import op


def _spread(b: Builder, values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points, shaped to broadcast against x."""
    if values.size == 1:
        return b.reshape(values, ())
    if values.rank > 1 and not block_size:
        return values
    axis = axis_of(axis, x.rank)
    if not block_size:
        return along(b, values, axis, x.rank)
    repeats = [min(block_size, x.shape[axis]) if each == axis else 1 for each in range(x.rank)]
    return tile(b, values, repeats, elementwise=True).slice(axis, 0, x.shape[axis])


def _is_plain(scale: Tensor, zero_point: Tensor) -> bool:
    """Whether a Quant can stand for them."""
    if not (scale.is_constant and zero_point.is_constant and scale.dtype == "float32"):
        return False
    return bool((np.isfinite(scale.data) & (scale.data >= np.finfo("float32").tiny)).all())


def _quant(scale: Tensor, zero_point: Tensor) -> Quant:
    return Quant((scale.data.item(),), (zero_point.data.item(),))


@op("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    zero_point = zero_point or Tensor.constant(0, protos.dtype(output_dtype) if output_dtype else "uint8")
    scale, zero_point = (_spread(b, each, x, axis, block_size) for each in (scale, zero_point))
    division = protos.dtype(precision) if precision else scale.real_dtype
    if _is_plain(scale, zero_point) and scale.size == zero_point.size == 1 and not x.is_constant and not precision:
        return b.quantize(b.cast(x, "float32"), zero_point.dtype, _quant(scale, zero_point)).with_quant(None)

    def quantized(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
        steps = call("round", (x.cast(division) / scale.cast(division)).cast("float32"))
        return (select(is_nan(steps), 0, steps) + zero_point.cast("float32")).cast(zero_point.dtype)

    return b.map(quantized, x, scale, zero_point)


@op("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    x, scale = protos.widened(x), protos.widened(scale)
    zero_point = protos.widened(zero_point) if zero_point else Tensor.constant(0, x.real_dtype)
    scale, zero_point = (_spread(b, each, x, axis, block_size) for each in (scale, zero_point))
    dtype = protos.dtype(output_dtype) if output_dtype else scale.real_dtype
    if _is_plain(scale, zero_point) and x.real_dtype.kind in "iu" and not block_size:
        if scale.size == zero_point.size == 1:
            return b.cast(x.with_quant(_quant(scale, zero_point)), dtype)
        if x.is_constant:
            return b.cast(Tensor.quantized(x.data, scale.data, zero_point.data, x.buffer.name), dtype)

    def real(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
        return ((x.cast("float32") - zero_point.cast("float32")) * scale.cast("float32")).cast(dtype)

    return b.map(real, x, scale, zero_point)
