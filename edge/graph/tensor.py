"""Buffers, and tensors as strided views of them. Moving data is geometry: it makes a view and copies nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """Flat storage: a constant, an input, or what one node writes."""

    name: str
    size: int
    dtype: DType
    data: Array | None = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Quant:
    """real = (stored - zero_point) * scale.

    Of several scales, element i of the *buffer* uses number i // step % len(scale), which stays true through any view.
    """

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    step: int = 1


@dataclass(frozen=True)
class Tensor:
    """Elements of a buffer. `strides` and `offset` count elements. With `quant` it stands for real numbers."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    quant: Quant | None = None

    @staticmethod
    def new(name: str, shape: Sequence[int], dtype: DTypeLike, quant: Quant | None = None) -> Tensor:
        shape = tuple(map(int, shape))
        return Tensor(Buffer(name, prod(shape), np.dtype(dtype)), shape, dense_strides(shape), 0, quant)

    @staticmethod
    def constant(data: Any, dtype: DTypeLike | None = None, quant: Quant | None = None, name: str = "") -> Tensor:
        array = np.asarray(data, dtype)
        tensor = Tensor.new(name, array.shape, array.dtype, quant)
        tensor.buffer.data = array.ravel()
        return tensor

    @staticmethod
    def quantized(data: Array, scale: Array, zero_point: Array, name: str = "") -> Tensor:
        """A constant whose scales and zero points broadcast against it."""
        spread = np.broadcast_shapes(scale.shape, zero_point.shape, (1,) * data.ndim)
        varying = [axis for axis, n in enumerate(spread) if n > 1]
        first, last = (varying[0], varying[-1] + 1) if varying else (data.ndim, data.ndim)
        shape = (1,) * first + data.shape[first:last] + (1,) * (data.ndim - last)
        scales, zero_points = (tuple(np.broadcast_to(each, shape).ravel().tolist()) for each in (scale, zero_point))
        return Tensor.constant(data, quant=Quant(scales, zero_points, prod(data.shape[last:])), name=name)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def real_dtype(self) -> DType:
        """The type in which primitives see the elements."""
        return np.dtype("float32") if self.quant else self.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def rows(self) -> int:
        """Rows lie along the third axis from the end, the H of NHWC. A tensor of lower rank is one row."""
        return self.shape[-3] if self.rank >= 3 else 1

    @property
    def is_constant(self) -> bool:
        return self.buffer.data is not None

    @property
    def is_dense(self) -> bool:
        """Whether the elements are consecutive, in row-major order."""
        wanted = dense_strides(self.shape)
        return not self.size or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True))

    @property
    def is_whole(self) -> bool:
        return self.is_dense and self.size == self.buffer.size

    @property
    def data(self) -> Array:
        """A constant's stored elements."""
        assert self.buffer.data is not None, f"{self.buffer.name} is not a constant"
        return self.view_of(self.buffer.data)

    def view_of(self, flat: Array) -> Array:
        """This tensor's elements of `flat`, which stands for its buffer."""
        strides = [stride * flat.strides[0] for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, strides)

    def quant_arrays(self) -> tuple[Array, Array]:
        """Scales and zero points that broadcast against this tensor, with length 1 along axes where they agree."""
        assert self.quant
        scale, zero_point = np.array(self.quant.scale, "float32"), np.array(self.quant.zero_point, "int64")
        if len(scale) == 1:
            return scale[0], zero_point[0]
        channels = np.arange(len(scale), dtype=np.min_scalar_type(len(scale))).repeat(self.quant.step)
        channel = self.view_of(np.resize(channels, self.buffer.size))
        for axis in range(self.rank):
            if (channel == (first := channel.take([0], axis))).all():
                channel = first
        return scale[channel], np.broadcast_to(zero_point, scale.shape)[channel]

    def with_quant(self, quant: Quant | None) -> Tensor:
        """The same stored elements, read another way."""
        return replace(self, quant=quant)

    def transpose(self, order: Sequence[int]) -> Tensor:
        return replace(self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def slice(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
        """As Python slices a list."""
        kept = range(self.shape[axis])[start:stop:step]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(kept), strides[axis] * (step if len(kept) > 1 else 1)
        offset = self.offset + (kept.start * self.strides[axis] if kept else 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def windows(self, axis: int, size: int, stride: int = 1, dilation: int = 1) -> Tensor:
        """`axis` counts the places of a sliding window, and a new last axis runs within the window."""
        span = (size - 1) * dilation + 1
        if span > self.shape[axis]:
            raise ValueError(f"a window of {span} does not fit {self.shape[axis]} elements")
        starts = self.slice(axis, 0, self.shape[axis] - span + 1, stride)
        return replace(starts, shape=(*starts.shape, size), strides=(*starts.strides, self.strides[axis] * dilation))

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        shape, added = tuple(shape), len(shape) - self.rank
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"shape {self.shape} does not broadcast to {shape}")
        kept = (s if n == m else 0 for n, m, s in zip(self.shape, shape[added:], self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * added + tuple(kept))

    def reshape(self, shape: Sequence[int]) -> Tensor | None:
        """The same elements under another shape, or None if that takes a copy."""
        shape = tuple(map(int, shape))
        if prod(shape) != self.size or min(shape, default=0) < 0:
            raise ValueError(f"shape {self.shape} cannot be reshaped to {shape}")
        if self.is_dense:
            return replace(self, shape=shape, strides=dense_strides(shape))
        runs, (run_strides,) = merge_axes(self.shape, self.strides)
        pending = list(zip(runs, run_strides, strict=True))
        left, stride = pending.pop()
        strides = []
        for n in reversed(shape):
            if left == 1 and n > 1:
                left, stride = pending.pop()
            if left % n:
                return None
            strides.append(stride)
            left, stride = left // n, stride * n
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def through(self, home: Tensor) -> Tensor | None:
        """Where this view's elements lie if its buffer's elements, in order, are those of `home`.

        None if no strides describe that. The result keeps this tensor's quantisation.
        """
        assert home.size == self.buffer.size
        if home.is_dense or not self.size:
            return replace(self, buffer=home.buffer, offset=home.offset + self.offset)
        shape, (moved,) = merge_axes(home.shape, home.strides)
        steps = dense_strides(shape)
        start = [self.offset // step % n for step, n in zip(steps, shape, strict=True)]
        low, high, strides = start[:], start[:], []
        for n, stride in zip(self.shape, self.strides, strict=True):
            axis = next(a for a, step in enumerate(steps) if stride % step == 0)
            pace = stride // steps[axis]
            (low if pace < 0 else high)[axis] += pace * (n - 1)
            strides.append(pace * moved[axis])
        if min(low) < 0 or any(top >= n for top, n in zip(high, shape, strict=True)):
            return None
        offset = home.offset + sum(a * b for a, b in zip(start, moved, strict=True))
        return replace(self, buffer=home.buffer, strides=tuple(strides), offset=offset)


def spelled(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def memory_order(tensors: Sequence[Tensor]) -> list[int]:
    """The axes from outermost to innermost, as the largest computed tensor lies in memory.

    Computing in that order is what lets an NCHW model stay channels-last between its convolutions.
    """

    def distinct(x: Tensor) -> int:
        return prod(n for n, stride in zip(x.shape, x.strides, strict=True) if stride)

    lead = max(tensors, key=lambda x: (not x.is_constant, distinct(x)))
    # A batch of one stays in front, whatever stride a reshape has left it with.
    moving = [axis for axis in range(lead.rank) if lead.strides[axis] and (axis or lead.shape[0] > 1)]
    ranked = iter(sorted(moving, key=lambda axis: (-abs(lead.strides[axis]), lead.shape[axis] == 1)))
    return [next(ranked) if axis in moving else axis for axis in range(lead.rank)]


def merge_axes(shape: Sequence[int], *strides: Sequence[int]) -> tuple[Shape, list[Shape]]:
    """The fewest axes that visit the same elements in the same order, under each set of strides."""
    axes: list[tuple[int, list[int]]] = []
    for axis, n in enumerate(shape):
        steps = [each[axis] for each in strides]
        if n == 1:
            continue
        if axes and axes[-1][1] == [step * n for step in steps]:
            n *= axes.pop()[0]
        axes.append((n, steps))
    return tuple(n for n, _ in axes), [tuple(steps[i] for _, steps in axes) for i in range(len(strides))]
