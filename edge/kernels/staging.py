"""Copies input rows into scratch with their padding around them, so that inner loops test for no edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
    """Dense rows of `width` pixels, the first of which is `across.before` pixels left of the image."""

    down: Slide
    across: Slide
    width: int
    channels: int
    padding: tuple[float, ...]
    dtype: DType  # of the input, once a picture's bytes are centred
    convert: Callable[[Value], Value] = lambda x: x

    @property
    def row(self) -> int:
        return self.width * self.channels

    def height(self, output_rows: Index) -> Index:
        return (output_rows - 1) * self.down.stride + self.down.span

    def work(self, isa: Isa, height: int, itemsize: int) -> Work:
        registers = self.row * itemsize / isa.vector_bytes
        return Work(loads=registers, stores=registers + 2, scalar=20 + registers) * height

    def stage(self, frame: Frame, target: Pointer, image: Index, first_row: Index, height: Index, limit: Index) -> View:
        """`height` rows, from those of output row `first_row`. Input rows from `limit` on count as padding."""
        f, x = frame.f, frame.inputs[0]
        left = min(self.across.before, self.width)
        copied = min(x.shape[2], self.width - left)
        with f.loop(height) as row:
            source_row, start = f.let(first_row * self.down.stride - self.down.before + row), target + row * self.row
            with f.when(f.inside(source_row, limit)):
                fill(frame, start, left * self.channels, self.padding)
                self._copy(frame, x.at(image, source_row), start + left * self.channels, copied)
                right = (left + copied) * self.channels
                fill(frame, start + right, self.row - right, self.padding)
            with f.when(~f.inside(source_row, limit)):
                fill(frame, start, self.row, self.padding)
        return View(target, (1, 2, self.width, self.channels), (0, self.row, self.channels, 1))

    def _copy(self, frame: Frame, source: Pointer, target: Pointer, pixels: int) -> None:
        shape, (strides,) = merge_axes((pixels, self.channels), frame.inputs[0].strides[2:])
        (runs, length), (pitch, stride) = (1, 1, *shape)[-2:], (0, 1, *strides)[-2:]
        with frame.f.loop(runs) as run:

            def piece(first: Index, count: int) -> None:
                for start, lanes in powers_of_two(count):
                    value = (source + run * pitch + (first + start) * stride).gather([i * stride for i in range(lanes)])
                    value = centred(value, self.dtype) if value.dtype == "uint8" else value
                    (target + run * length + first + start).store(self.convert(value))

            pieces(frame.f, length, frame.isa.copied_registers * frame.isa.lanes(target.dtype), piece)
