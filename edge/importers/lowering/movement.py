"""Ops that only move data: views where strides can say it, and otherwise one copy."""

from collections.abc import Container, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Literal

import numpy as np

from edge.graph import Builder, Tensor
from edge.graph.limits import check_size

PadMode = Literal["reflect", "symmetric", "edge", "wrap"]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return x.transpose(order)


def regroup(b: Builder, x: Tensor, start: int, stop: int, sizes: Sequence[int]) -> Tensor:
    """Reshapes the axes from `start` up to `stop`, and leaves the others."""
    return b.reshape(x, (*x.shape[:start], *sizes, *x.shape[stop:]))


def without(b: Builder, x: Tensor, axes: Container[int]) -> Tensor:
    """Drops axes of length 1."""
    return b.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


def along(b: Builder, x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor of `rank` axes."""
    return b.reshape(x, [x.size if each == axis % rank else 1 for each in range(rank)])


def positions(shape: Sequence[int], axis: int, dtype: str = "int32") -> Tensor:
    """Each element's index along `axis`, as a constant that broadcasts to `shape`."""
    check_size([shape[axis]], dtype)
    lengths = [n if each == axis % len(shape) else 1 for each, n in enumerate(shape)]
    return Tensor.constant(np.arange(shape[axis], dtype=dtype).reshape(lengths))


def pick(b: Builder, x: Tensor, axis: int, index: int) -> Tensor:
    """x[index] along `axis`, which goes."""
    start = range(x.shape[axis])[index]
    return regroup(b, x.slice(axis, start, start + 1), axis % x.rank, axis % x.rank + 1, ())


def stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    axis %= parts[0].rank + 1
    return b.concat([regroup(b, part, axis, axis, (1,)) for part in parts], axis)


def split(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"cannot split {x.shape[axis]} elements into parts of {list(sizes)}")
    return [x.slice(axis, start, stop) for start, stop in pairwise([0, *accumulate(sizes)])]


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = x.slice(axis, None, None, -1)
    return x


def tile(b: Builder, x: Tensor, repeats: Sequence[int], elementwise: bool = False) -> Tensor:
    """numpy.tile, or with `elementwise` numpy.repeat along every axis."""
    step, pairs = -1 if elementwise else 1, list(zip(repeats, x.shape, strict=True))
    narrow = [m for times, n in pairs for m in ((1, n)[::step] if times != 1 else [n])]
    wide = [m for times, n in pairs for m in ((times, n)[::step] if times != 1 else [n])]
    return b.reshape(b.reshape(x, narrow).broadcast(wide), [times * n for times, n in pairs])


def crop(x: Tensor, pads: Sequence[tuple[int, int]]) -> Tensor:
    """Takes away what negative pads ask for."""
    for axis, (before, after) in enumerate(pads):
        x = x.slice(axis, max(-before, 0), max(x.shape[axis] + min(after, 0), 0))
    return x


def pad_constant(b: Builder, x: Tensor, pads: Sequence[tuple[int, int]], value: Tensor | float = 0) -> Tensor:
    """Negative pads crop. A number is a real one, also for a quantised tensor."""
    shape = [n + before + after for n, (before, after) in zip(x.shape, pads, strict=True)]
    x = crop(x, pads)
    fill = value if isinstance(value, Tensor) else Tensor.constant(value, x.real_dtype)
    if x.quant and len(x.quant.scale) == 1 and fill.is_constant and (not fill.quant or fill.dtype != x.dtype):
        stored = b.quantize(fill, x.dtype, x.quant)
        fill = stored if b.real(stored).data == b.real(fill).data else fill
    if not x.size:
        return b.reshape(fill, ()).broadcast(shape)
    return b.pad(x, [(max(before, 0), max(after, 0)) for before, after in pads], b.reshape(fill, ()))


def pad_from_itself(b: Builder, x: Tensor, pads: Sequence[tuple[int, int]], mode: PadMode) -> Tensor:
    """The modes of numpy.pad. Negative pads crop."""
    x = crop(x, pads)
    for axis, (before, after) in enumerate(pads):
        before, after, n = max(before, 0), max(after, 0), x.shape[axis]
        if before or after:
            check_size([before + n + after], "int64")
            sources = np.pad(np.arange(n), (before, after), mode)
            sides = (take(b, x, side, axis) for side in (sources[:before], sources[before + n :]))
            x = b.concat([next(sides), x, next(sides)], axis)
    return x


def take(b: Builder, x: Tensor, indices: Sequence[int] | np.typing.NDArray[np.integer], axis: int) -> Tensor:
    """numpy.take with known indices: a view if they are evenly spaced."""
    axis %= x.rank
    known, n = np.asarray(indices, "int64"), x.shape[axis]
    if ((known < -n) | (known >= n)).any():
        raise ValueError(f"an index lies outside the {n} elements of axis {axis}")
    flat = np.where(known < 0, known + n, known).ravel()
    first, step = int(flat[0]) if flat.size else 0, int(flat[1] - flat[0]) if flat.size > 1 else 1
    if (np.diff(flat) != step).any():
        return b.gather(x, Tensor.constant(flat.reshape(known.shape), "int32"), axis)
    line = x.slice(axis, first, None, step or 1).slice(axis, 0, flat.size if step else 1)
    return regroup(b, line.broadcast((*x.shape[:axis], flat.size, *x.shape[axis + 1 :])), axis, axis + 1, known.shape)


def depth_to_space(b: Builder, x: Tensor, blocks: Sequence[int], groups: int = 1) -> Tensor:
    """[N, *space, C], whose channels count as [groups, *blocks, the rest]. One group is TFLite's order and DCR."""
    batch, *space, channels = x.shape
    rank, depth = len(space), channels // prod(blocks)
    parts = b.reshape(x, (batch, *space, groups, *blocks, depth // groups))
    order = [0, *(axis for each in range(rank) for axis in (1 + each, rank + 2 + each)), rank + 1, 2 * rank + 2]
    return b.reshape(parts.transpose(order), (batch, *(n * m for n, m in zip(space, blocks, strict=True)), depth))


def space_to_depth(b: Builder, x: Tensor, block: int, groups: int = 1) -> Tensor:
    """The inverse of depth_to_space, for images."""
    batch, height, width, channels = x.shape
    parts = b.reshape(x, (batch, height // block, block, width // block, block, groups, channels // groups))
    shape = (batch, height // block, width // block, channels * block * block)
    return b.reshape(parts.transpose((0, 1, 3, 5, 2, 4, 6)), shape)
