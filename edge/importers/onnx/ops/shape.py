"""Constants, shapes, and ops that only move data."""

from math import prod
from typing import Any, Literal

import numpy as np

from edge.graph import Builder, Tensor
from edge.importers.lowering import movement
from edge.importers.lowering.movement import axis_of
from edge.importers.onnx.bounded import Bounded
from edge.importers.onnx.ops.convolution import channels_first, channels_last
from edge.importers.onnx.registry import Floats, Ints, op
from edge.importers.onnx.scope import Scope
from edge.sizes import ceil_div


@op("Constant")
def constant(
    b: Builder,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Tensor:
    for numbers, dtype in (
        (value_float, "float32"),
        (value_floats, "float32"),
        (value_int, "int64"),
        (value_ints, "int64"),
    ):
        if numbers is not None:
            return Tensor.constant(numbers, dtype)
    if given := value or sparse_value:
        return given
    raise ValueError("it has no value")


@op("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Ints, *, value: Tensor | None = None) -> Tensor:
    return b.reshape(value or Tensor.constant(0, "float32"), ()).broadcast(shape)


@op("Identity", takes_bounded=True)
def identity(b: Builder, value: Any) -> Any:
    return value


@op("Shape", takes_bounded=True)
def shape_of(b: Builder, x: Tensor | Bounded, *, start: int = 0, end: int | None = None, scope: Scope) -> Tensor:
    if isinstance(x, Bounded):
        sizes = [b.cast(x.count, "int64") if a == x.axis else Tensor.constant(n) for a, n in enumerate(x.tensor.shape)]
        shape = movement.stack(b, sizes[start:end], 0)
        if shape.size == len(sizes):
            scope.job.shapes[shape] = x
        return shape
    return Tensor.constant(x.shape[start:end], "int64")


@op("Size")
def size_of(b: Builder, x: Tensor) -> Tensor:
    return Tensor.constant(x.size, "int64")


@op("Reshape")
def reshape(b: Builder, x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    sizes = [x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.size // max(-prod(sizes), 1)
    return b.reshape(x, sizes)


@op("Flatten")
def flatten(b: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    return b.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@op("Squeeze")
def squeeze(b: Builder, x: Tensor, axes: Ints = ()) -> Tensor:
    gone = [axis_of(axis, x.rank) for axis in axes] or [axis for axis, n in enumerate(x.shape) if n == 1]
    return movement.without(b, x, gone)


@op("Unsqueeze")
def unsqueeze(b: Builder, x: Tensor, axes: Ints) -> Tensor:
    sizes = list(x.shape)
    for axis in sorted(axis_of(axis, x.rank + len(axes)) for axis in axes):
        sizes.insert(axis, 1)
    return b.reshape(x, sizes)


@op("Transpose")
def transpose(b: Builder, x: Tensor, *, perm: Ints = ()) -> Tensor:
    order = [axis_of(axis, x.rank) for axis in perm] or list(reversed(range(x.rank)))
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(perm)} is not an order of {x.rank} axes")
    return x.transpose(order)


@op("Expand")
def expand(b: Builder, x: Tensor, shape: Ints) -> Tensor:
    return x.broadcast(np.broadcast_shapes(x.shape, tuple(shape)))


@op("Tile")
def tile(b: Builder, x: Tensor, repeats: Ints) -> Tensor:
    return movement.tile(b, x, repeats)


@op("Concat")
def concat(b: Builder, *inputs: Tensor, axis: int) -> Tensor:
    parts = [x for x in inputs if x.shape != (0,)] or inputs  # PyTorch starts a list with such a tensor
    return b.concat(parts, axis_of(axis, parts[0].rank))


@op("Split")
def split(
    b: Builder, x: Tensor, split: Ints = (), *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    axis = axis_of(axis, x.rank)
    each = ceil_div(x.shape[axis], outputs)
    even = [max(min(each, x.shape[axis] - part * each), 0) for part in range(outputs)]
    return tuple(movement.split(x, axis, split or even))


@op("Slice")
def slice_(b: Builder, x: Tensor, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Tensor:
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        axis = axis_of(axis, x.rank)
        x = x.slice(axis, max(start, -x.shape[axis]), end, step)
    return x


@op("Pad")
def pad(
    b: Builder,
    x: Tensor,
    pads: Ints,
    value: Tensor | None = None,
    axes: Ints = (),
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    axes = [axis_of(axis, x.rank) for axis in axes] or range(x.rank)
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    sides = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode == "constant":
        return movement.pad_constant(b, x, sides, b.cast(value, x.real_dtype) if value and value.size else 0)
    return movement.pad_from_itself(b, x, sides, mode)


@op("DepthToSpace")
def depth_to_space(b: Builder, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    groups = 1 if mode == "DCR" else x.shape[1] // blocksize**2
    return channels_first(movement.depth_to_space(b, channels_last(x), (blocksize, blocksize), groups))


@op("SpaceToDepth")
def space_to_depth(b: Builder, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    return channels_first(movement.space_to_depth(b, channels_last(x), blocksize, 1 if mode == "DCR" else x.shape[1]))
