"""Batch, instance, group, layer and other norms."""

from collections.abc import Sequence
from typing import Literal

from edge.graph import Builder, Expr, Slide, Tensor
from edge.graph.expr import call
from edge.importers.lowering import statistics, windows
from edge.importers.lowering.movement import along, axis_of, move_axis, regroup
from edge.importers.lowering.statistics import in_float32, widened
from edge.importers.onnx.registry import op


def _per_channel(b: Builder, values: Tensor, x: Tensor) -> Tensor:
    return along(b, values, min(1, x.rank - 1), x.rank)


def _trailing(x: Tensor, axis: int) -> Sequence[int]:
    return range(axis_of(axis, x.rank), x.rank)


@op("BatchNormalization")
def batch_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    running = []
    if training_mode:
        seen = [b.reshape(each, mean.shape) for each in statistics.moments(b, x, [0, *range(2, x.rank)])]
        blend = in_float32(lambda old, new: old * momentum + new * (1 - momentum))
        running, (mean, variance) = [b.map(blend, *pair) for pair in zip((mean, variance), seen, strict=True)], seen
    factor = b.map(lambda scale, variance: widened(scale) / call("sqrt", widened(variance) + epsilon), scale, variance)
    shift = b.map(lambda bias, mean, factor: widened(bias) - widened(mean) * factor, bias, mean, factor)
    factor, shift = (_per_channel(b, b.cast(each, x.real_dtype), x) for each in (factor, shift))
    return b.map(lambda x, factor, shift: x * factor + shift, x, factor, shift), *running


@op("InstanceNormalization")
def instance_norm(b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return statistics.layer_norm(b, x, range(2, x.rank), epsilon, _per_channel(b, scale, x), _per_channel(b, bias, x))


@op("GroupNormalization")
def group_norm(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Before opset 21 there is one scale for each group, and since then one for each channel."""
    groups = regroup(b, x, 1, 2, (num_groups, x.shape[1] // num_groups))
    scale, bias = (
        b.reshape(each, (num_groups, each.size // num_groups, *[1] * (x.rank - 2))) for each in (scale, bias)
    )
    return b.reshape(statistics.layer_norm(b, groups, range(2, groups.rank), epsilon, scale, bias), x.shape)


@op("LayerNormalization")
def layer_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = statistics.moments(b, x, _trailing(x, axis))
    inverse = statistics.inverse_deviation(b, variance, epsilon)
    return statistics.affine(b, statistics.standardize(b, x, mean, inverse), scale, bias), mean, inverse


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    b: Builder, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    normal = statistics.rms_norm(b, x, _trailing(x, axis), epsilon)
    return statistics.affine(b, b.cast(normal, scale.real_dtype), scale, None)


@op("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    b: Builder,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = b.map(Expr.__add__, statistics.affine(b, x, None, bias), skip)
    return *layer_norm(b, total, scale, shift, epsilon=epsilon), total


@op("LpNormalization")
def lp_norm(b: Builder, x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    axes = [axis_of(axis, x.rank)]
    if p == 2:
        return statistics.l2_normalize(b, x, axes)
    return statistics.divide_by_norm(b, x, b.reduce("sum", axes, x, term=lambda x: call("abs", widened(x))))


@op("LRN")
def local_response_norm(
    b: Builder, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    window = Slide(size, before=(size - 1) // 2, after=size // 2)
    return move_axis(windows.local_response_norm(b, move_axis(x, 1, -1), window, bias, alpha / size, beta), -1, 1)
