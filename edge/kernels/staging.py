"""Copies input rows into scratch with their padding around them, so that inner loops test for no edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import lcm
from typing import TYPE_CHECKING

from edge.graph import DType, Slide
from edge.graph.tensor import merge_axes
from edge.kernels.frame import Frame, View, pieces
from edge.kernels.isa import Isa, Work
from edge.kernels.vectors import powers_of_two

if TYPE_CHECKING:
    from edge.kernels.values import Index, Pointer, Value


def fill(frame: Frame, target: Pointer, count: int, values: Sequence[float]) -> None:
    """With the values in turn."""
    f, step = frame.f, lcm(frame.isa.copied_registers * frame.isa.lanes(target.dtype), len(values))
    pixel = f.join([f.const(value, target.dtype) for value in values])
    pieces(f, count, step, lambda first, n: (target + first).store(pixel.pick([i % len(values) for i in range(n)])))


def centred(pixels: Value, dtype: DType) -> Value:
    """What a picture's bytes stand for in a convolution."""
    return (pixels.bitcast("int8") ^ -128).cast(dtype)


@dataclass(frozen=True)
class Slab:
    """Dense rows of `width` pixels, the first of which is `across.before` pixels left of the image.

    `by_columns` it holds the rows of one output row, column after column, so that each window is all in one piece.
    """

    down: Slide
    across: Slide
    width: int
    channels: int
    padding: tuple[float, ...]
    dtype: DType  # of the input, once a picture's bytes are centred
    convert: Callable[[Value], Value] = lambda x: x
    by_columns: bool = False

    @property
    def row(self) -> int:
        return self.width * self.channels

    @property
    def strides(self) -> tuple[int, int]:
        """Between rows, and between pixels."""
        return (self.channels, self.down.span * self.channels) if self.by_columns else (self.row, self.channels)

    def height(self, output_rows: Index) -> Index:
        return (output_rows - 1) * self.down.stride + self.down.span

    def work(self, isa: Isa, height: int, itemsize: int) -> Work:
        registers = self.row * itemsize / isa.vector_bytes
        if self.by_columns:
            moves = self.width * len(powers_of_two(self.channels, isa.vector_bytes // itemsize))
            return Work(loads=moves, stores=moves, scalar=20 + moves) * height
        return Work(loads=registers, stores=registers + 2, scalar=20 + registers) * height

    def stage(self, frame: Frame, target: Pointer, image: Index, first_row: Index, height: Index, limit: Index) -> View:
        """`height` rows, from those of output row `first_row`. Input rows from `limit` on count as padding."""
        f, x, (pitch, step) = frame.f, frame.inputs[0], self.strides
        left = min(self.across.before, self.width)
        copied = min(x.shape[2], self.width - left)
        with f.loop(height) as row:
            source_row, start = f.let(first_row * self.down.stride - self.down.before + row), target + row * pitch
            with f.when(f.inside(source_row, limit)):
                self._pad(frame, start, left)
                self._copy(frame, x.at(image, source_row), start + left * step, copied)
                self._pad(frame, start + (left + copied) * step, self.width - left - copied)
            with f.when(~f.inside(source_row, limit)):
                self._pad(frame, start, self.width)
        return View(target, (1, 2, self.width, self.channels), (0, pitch, step, 1))

    def _pad(self, frame: Frame, target: Pointer, pixels: int) -> None:
        if not self.by_columns:
            fill(frame, target, pixels * self.channels, self.padding)
        elif pixels:
            with frame.f.loop(pixels) as pixel:
                fill(frame, target + pixel * self.strides[1], self.channels, self.padding)

    def _copy(self, frame: Frame, source: Pointer, target: Pointer, pixels: int) -> None:
        shape, strides = merge_axes((pixels, self.channels), frame.inputs[0].strides[2:], (self.strides[1], 1))
        runs, length = (1, 1, *shape)[-2:]
        (pitch, stride), (target_pitch, target_stride) = ((0, 1, *each)[-2:] for each in strides)

        def piece(run: Index, first: Index, count: int) -> None:
            for start, lanes in powers_of_two(count):
                value = (source + run * pitch + (first + start) * stride).gather([i * stride for i in range(lanes)])
                value = centred(value, self.dtype) if value.dtype == "uint8" else value
                place = target + run * target_pitch + (first + start) * target_stride
                place.scatter([i * target_stride for i in range(lanes)], self.convert(value))

        def several(first_run: Index, count: int) -> None:
            for run in range(count):
                pieces(frame.f, length, size, partial(piece, first_run + run))

        size = frame.isa.copied_registers * frame.isa.lanes(target.dtype) if target_stride == 1 else 8
        pieces(frame.f, runs, 4 if length <= 4 else 1, several)
