"""Ops that index, sort, count or select."""

import operator
from collections.abc import Callable
from functools import partial
from math import ceil, prod
from typing import Literal

import numpy as np

from edge.errors import UnsupportedError
from edge.graph import Builder, Expr, Tensor
from edge.graph.expr import call, select
from edge.graph.tensor import dense_strides
from edge.importers.lowering import detection, indexing, scalar
from edge.importers.lowering.movement import along, axis_of, pad_constant, positions, regroup, stack, take
from edge.importers.onnx import protos
from edge.importers.onnx.bounded import Bounded, first
from edge.importers.onnx.registry import known, op

Reduction = Literal["none", "add", "mul", "max", "min"]
CLAMPED = "At run time, an index out of range is clamped"
SKIPPED = "An index out of range is skipped"
BOUNDED = "A bounded output and a count"


@op("Gather", note=CLAMPED)
def gather(b: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    return take(b, x, indices.data, axis) if indices.is_constant else b.gather(x, indices, axis)


@op("GatherElements", note=CLAMPED)
def gather_elements(b: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather_elements(b, x, indices, axis_of(axis, x.rank))


@op("GatherND", note=CLAMPED)
def gather_nd(b: Builder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return indexing.gather_nd(b, x, indices, batch_dims)


@op("ScatterElements", "Scatter", note=SKIPPED)
def scatter_elements(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return indexing.scatter_elements(b, x, indices, updates, axis_of(axis, x.rank), _joining(reduction))


@op("ScatterND", note=SKIPPED)
def scatter_nd(b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    return indexing.scatter_nd(b, x, indices, updates, _joining(reduction))


def _joining(reduction: Reduction) -> indexing.Joining:
    return "set" if reduction == "none" else reduction


@op("TensorScatter", note=SKIPPED)
def tensor_scatter(
    b: Builder,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = axis_of(axis, cache.rank)
    outer = update.shape[: axis + 1]
    places = b.map(Expr.__add__, along(b, starts or Tensor.constant(0), 0, axis + 1), positions(outer, axis, "int64"))
    if mode == "circular":
        places = b.map(lambda place: call("rem", place, cache.shape[axis]), places)
    indices = [*(positions(outer, each) for each in range(axis)), places]
    rows = indexing.flat_index(b, indices, cache.shape[: axis + 1], outside=-1)
    table = regroup(b, cache, 0, axis + 1, [prod(cache.shape[: axis + 1])])
    return b.reshape(indexing.scatter_rows(b, table, rows, update), cache.shape)


@op("ReverseSequence")
def reverse_sequence(b: Builder, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return indexing.reverse_sequence(b, x, lengths, axis_of(batch_axis, 2), axis_of(time_axis, 2))


@op("TopK")
def top_k(b: Builder, x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    values, indices = indexing.top_k(b, x, k, axis_of(axis, x.rank), bool(largest))
    return values, b.cast(indices, "int64")


def _running(
    join: Callable[[Expr, Expr], Expr],
    neutral: float,
    b: Builder,
    x: Tensor,
    axis: int,
    *,
    exclusive: int = 0,
    reverse: int = 0,
) -> Tensor:
    wide = b.cast(x, "float32") if x.real_dtype.kind == "f" else x
    totals = indexing.cumulative(b, wide, axis_of(axis, x.rank), join, neutral, bool(exclusive), bool(reverse))
    return b.cast(totals, x.real_dtype)


op("CumSum")(partial(_running, operator.add, 0))
op("CumProd")(partial(_running, operator.mul, 1))


@op("LogCumSumExp")
def log_cum_sum_exp(b: Builder, x: Tensor, *, axis: int = 0) -> Tensor:
    return _running(scalar.log_add_exp, -np.inf, b, x, axis)


@op("OneHot")
def one_hot(b: Builder, indices: Tensor, depth: int, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    indices = b.cast(indices, "int64")
    if opset >= 11:
        indices = b.map(lambda index: select(index < 0, index + depth, index), indices)
    off, on = (take(b, b.reshape(values, [2]), np.array(place), 0) for place in (0, 1))
    return indexing.one_hot(b, indices, depth, axis_of(axis, indices.rank + 1), on, off)


@op("Range")
def range_(b: Builder, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    low, high, step = (known(b, x, "the length of the range").item() for x in (start, limit, delta))
    count = max(ceil((high - low) / step) if isinstance(step, float) else -((low - high) // step), 0)
    places = positions([count], 0, "float32" if start.real_dtype.kind == "f" else "int64")
    return Tensor.constant(low + places.data * step, start.real_dtype)


@op("EyeLike")
def eye_like(b: Builder, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    wanted = protos.dtype(dtype) if dtype else x.real_dtype
    rows, columns = (positions(x.shape, axis, "int64") for axis in (0, 1))
    return b.map(lambda row, column: call("eq", column - row, k).cast(wanted), rows, columns)


@op("Trilu")
def trilu(b: Builder, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = (positions(x.shape, axis, "int64") for axis in (-2, -1))
    compare = operator.ge if upper else operator.le
    kept = b.map(lambda row, column, k: compare(column - row, k), rows, columns, b.reshape(k or Tensor.constant(0), ()))
    return b.map(lambda x, kept: select(kept, x, 0), x, kept)


def _coordinates(b: Builder, flat: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    steps = zip(dense_strides(shape), shape, strict=True)
    return [b.map(lambda at, step=step, n=n: call("rem", at / step, n).cast("int64"), flat) for step, n in steps]


@op("NonZero", note=BOUNDED, takes_bounded=True)
def non_zero(b: Builder, x: Tensor | Bounded) -> Tensor | Bounded:
    x = x.filled(b) if isinstance(x, Bounded) else x
    places, count = indexing.true_places(b, b.cast(x, "bool"))
    if not x.rank:
        return first(Tensor.constant(np.empty((0, places.size), "int64")), 1, count)
    return first(stack(b, _coordinates(b, places, x.shape), 0), 1, count)


@op("Compress", note=BOUNDED)
def compress(b: Builder, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor | Bounded:
    x, axis = (b.reshape(x, [x.size]), 0) if axis is None else (x, axis_of(axis, x.rank))
    places, count = indexing.true_places(b, condition.slice(0, 0, x.shape[axis]))
    return first(b.gather(x, places, axis), axis, count)


@op("Unique", note=f"{BOUNDED}. Of elements, not of slices")
def unique(b: Builder, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor | Bounded, ...]:
    if axis is not None and x.rank != 1:
        raise UnsupportedError("unique slices of a tensor are not supported")
    size, zeros = x.size, Tensor.constant(0, "int32").broadcast([x.size])
    values, order = indexing.top_k(b, b.reshape(x, [size]), size, largest=False)
    changes = b.map(_differ, values.slice(0, 1, None), values.slice(0, 0, -1))
    opens = pad_constant(b, changes, [(min(size, 1), 0)], 1)
    starts, count = indexing.true_places(b, opens)
    groups = b.map(lambda total: total - 1, indexing.cumulative(b, b.cast(opens, "int32"), 0))
    firsts = b.gather(order, starts, 0)
    if not sorted:
        _, ranked = indexing.top_k(b, Bounded(firsts, 0, count).filled(b, size), firsts.size, largest=False)
        ranks = indexing.scatter_rows(b, zeros, ranked, positions(ranked.shape, 0))
        firsts, groups = b.gather(firsts, ranked, 0), b.gather(ranks, groups, 0)
    inverse = indexing.scatter_rows(b, zeros, order, groups)
    counts = indexing.scatter_rows(b, zeros, groups, Tensor.constant(1, "int32").broadcast([size]), "add")
    found = b.gather(b.reshape(x, [size]), firsts, 0)
    firsts, inverse, counts = (b.cast(each, "int64") for each in (firsts, inverse, counts))
    return first(found, 0, count), first(firsts, 0, count), inverse, first(counts, 0, count)


def _differ(x: Expr, y: Expr) -> Expr:
    return ~(call("eq", x, y) | (scalar.is_nan(x) & scalar.is_nan(y)))


@op("NonMaxSuppression", note=BOUNDED, takes_bounded=True)
def non_max_suppression(
    b: Builder,
    boxes: Tensor | Bounded,
    scores: Tensor | Bounded,
    max_output_boxes_per_class: int = 0,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor | Bounded:
    boxes = boxes.tensor if isinstance(boxes, Bounded) else boxes
    scores = scores.filled(b, -np.inf) if isinstance(scores, Bounded) else scores
    most = min(max(max_output_boxes_per_class, 0), scores.shape[-1])
    limits = iou_threshold or Tensor.constant(0, "float32"), score_threshold or Tensor.constant(-np.inf, "float32")
    taken = detection.suppress(b, detection.corners(b, boxes, bool(center_point_box)), scores, most, *limits)
    places, count = indexing.true_places(b, b.map(lambda box: box >= 0, taken))
    batch, category, _ = _coordinates(b, places, taken.shape)
    box = b.cast(b.gather(b.reshape(taken, [taken.size]), places, 0), "int64")
    return first(stack(b, [batch, category, box], 1), 0, count)
