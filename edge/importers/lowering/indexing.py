"""Gathers, scatters, sorting and running totals, by indices that are known only at run time."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Literal

import numpy as np

from edge.graph import Builder, Expr, Tensor, ops
from edge.graph.expr import call, select
from edge.graph.tensor import dense_strides
from edge.importers.lowering.movement import along, move_axis, pad_constant, pick, positions, regroup
from edge.importers.lowering.scalar import is_nan

Joining = Literal["set", "add", "mul", "max", "min"]


def flat_index(b: Builder, indices: Sequence[Tensor], shape: Sequence[int], outside: int | None = None) -> Tensor:
    """One int32 index into the flattened `shape`. Negative indices count from the end.

    Those out of range are clamped, or if `outside` is given they make the result that.
    """

    def flatten(*indices: Expr) -> Expr:
        wrapped = [select(index < 0, index + n, index) for index, n in zip(map(_signed, indices), shape, strict=True)]
        clamped = [index.clip(0, n - 1) for index, n in zip(wrapped, shape, strict=True)]
        flat = reduce(operator.add, (i.cast("int32") * n for i, n in zip(clamped, dense_strides(shape), strict=True)))
        within = reduce(operator.and_, (call("eq", *pair) for pair in zip(wrapped, clamped, strict=True)))
        return flat if outside is None else select(within, flat, outside)

    return b.map(flatten, *indices)


def _signed(index: Expr) -> Expr:
    return index if index.dtype == "int64" else index.cast("int32")


def _element_indices(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    if indices.rank != x.rank or any(n > x.shape[a] for a, n in enumerate(indices.shape) if a != axis % x.rank):
        raise ValueError(f"indices of shape {indices.shape} do not fit a tensor of {x.shape}")
    return [indices if each == axis % x.rank else positions(indices.shape, each) for each in range(x.rank)]


def gather_elements(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy.take_along_axis."""
    return b.gather(b.reshape(x, [x.size]), flat_index(b, _element_indices(x, indices, axis), x.shape), 0)


def gather_nd(b: Builder, x: Tensor, indices: Tensor, batch_axes: int = 0) -> Tensor:
    """The last axis of `indices` holds places in the axes of x that follow those that the two share."""
    parts = [positions(indices.shape[:-1], axis) for axis in range(batch_axes)] + _columns(b, indices)
    table = regroup(b, x, 0, len(parts), [prod(x.shape[: len(parts)])])
    return b.gather(table, flat_index(b, parts, x.shape[: len(parts)]), 0)


def _columns(b: Builder, indices: Tensor) -> list[Tensor]:
    return [pick(b, indices, -1, column) for column in range(indices.shape[-1])]


def scatter_rows(b: Builder, x: Tensor, rows: Tensor, updates: Tensor, kind: Joining = "set") -> Tensor:
    """x with x[rows] set to `updates` or joined with them. Rows that x lacks are skipped."""
    if updates.shape != rows.shape + x.shape[1:] or updates.real_dtype != x.real_dtype:
        raise ValueError(f"updates of shape {updates.shape} do not fit {rows.shape} places in {x.shape}")
    if not updates.size:
        return x
    if kind != "set" or (x.dtype, x.quant) != (updates.dtype, updates.quant) or (x.quant and len(x.quant.scale) > 1):
        x, updates = b.real(x), b.real(updates)
    width = prod(x.shape[1:])
    table, changes = b.reshape(x, (x.shape[0], width)), b.reshape(updates, (rows.size, width))
    inputs = [table.with_quant(None), b.reshape(b.cast(rows, "int32"), [rows.size]), changes.with_quant(None)]
    return b.reshape(b.add(ops.Scatter(kind), inputs, table.shape, x.dtype), x.shape).with_quant(x.quant)


def scatter_elements(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, axis: int, kind: Joining = "set"
) -> Tensor:
    places = flat_index(b, _element_indices(x, indices, axis), x.shape, outside=-1)
    return b.reshape(scatter_rows(b, b.reshape(x, [x.size]), places, updates, kind), x.shape)


def scatter_nd(b: Builder, x: Tensor, indices: Tensor, updates: Tensor, kind: Joining = "set") -> Tensor:
    depth = indices.shape[-1]
    rows = Tensor.constant(0, "int32").broadcast(indices.shape[:-1])
    if depth:
        rows = flat_index(b, _columns(b, indices), x.shape[:depth], outside=-1)
    return b.reshape(scatter_rows(b, regroup(b, x, 0, depth, [prod(x.shape[:depth])]), rows, updates, kind), x.shape)


def reverse_sequence(b: Builder, x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int) -> Tensor:
    """Reverses the first `lengths` places of each sequence."""
    order = [batch_axis, time_axis, *(axis for axis in range(x.rank) if axis not in (batch_axis, time_axis))]
    lines = x.transpose(order)
    plane, ends = lines.shape[:2], along(b, b.cast(lengths, "int32"), 0, 2)
    times = b.map(lambda time, end: select(time < end, end - 1 - time, time), positions(plane, 1), ends)
    found = b.gather(regroup(b, lines, 0, 2, [prod(plane)]), flat_index(b, [positions(plane, 0), times], plane), 0)
    return found.transpose([order.index(axis) for axis in range(x.rank)])


def top_k(b: Builder, x: Tensor, count: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Values and int32 indices, in order. Of equal values the earlier comes first, and NaN is the largest."""
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"cannot take the top {count} of {x.shape[axis]} elements")
    lines = move_axis(x, axis, -1)
    stored = lines.with_quant(None) if lines.quant and len(lines.quant.scale) == 1 else lines
    keys = b.map(lambda x: _sort_key(x) if largest else ~_sort_key(x), stored)
    keys = b.reshape(keys, (prod(lines.shape[:-1]), lines.shape[-1]))
    indices = b.reshape(b.add(ops.TopK(count), [keys], (keys.shape[0], count), "int32"), (*lines.shape[:-1], count))
    return move_axis(gather_elements(b, lines, indices, -1), -1, axis), move_axis(indices, -1, axis)


def _sort_key(x: Expr) -> Expr:
    """An integer that orders as x does."""
    if x.dtype.kind != "f":
        return x.cast("int32") if x.dtype.itemsize < 4 else x
    bits = x.cast("float32").bitcast("int32")
    return select(is_nan(x), 2**31 - 1, select(bits < 0, -(bits & (2**31 - 1)), bits))


def cumulative(
    b: Builder,
    x: Tensor,
    axis: int,
    join: Callable[[Expr, Expr], Expr] = operator.add,
    neutral: float = 0,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Running totals, in a few whole-tensor steps: each doubles how far back an element has looked."""
    length, step = x.shape[axis], -1 if reverse else 1
    x = b.real(x).slice(axis, None, None, step)
    if exclusive and length:
        x = pad_constant(b, x, [(1, -1) if each == axis % x.rank else (0, 0) for each in range(x.rank)], neutral)
    for reach in (1 << bit for bit in range(max(length - 1, 0).bit_length())):
        joined = b.map(join, x.slice(axis, 0, -reach), x.slice(axis, reach, None))
        x = b.concat([x.slice(axis, 0, reach), joined], axis)
    return x.slice(axis, None, None, step)


def true_places(b: Builder, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The int32 indices of the flattened mask's true elements, followed by zeros, and their number."""
    if mask.is_constant or not mask.size:
        found = np.flatnonzero(mask.data if mask.size else [])
        return Tensor.constant(found, "int32"), Tensor.constant(found.size, "int32")
    mask = b.reshape(mask, [mask.size])
    totals = cumulative(b, b.cast(mask, "int32"), 0)
    slots = b.map(lambda wanted, total: select(wanted, total - 1, -1), mask, totals)
    zeros = Tensor.constant(0, "int32").broadcast(mask.shape)
    return scatter_rows(b, zeros, slots, positions(mask.shape, 0)), pick(b, totals, 0, -1)


def one_hot(b: Builder, indices: Tensor, depth: int, axis: int, on: Tensor, off: Tensor) -> Tensor:
    """An index outside 0..depth-1 gives only `off`."""
    axis %= indices.rank + 1
    places = positions((*indices.shape[:axis], depth, *indices.shape[axis:]), axis)
    spread = regroup(b, indices, axis, axis, [1])
    return b.map(lambda i, at, on, off: select(call("eq", i, at.cast(i.dtype)), on, off), spread, places, on, off)
