"""The windows of a tile of output pixels. They overlap, and each input pixel is loaded once for all of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import product
from operator import and_
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from edge.graph import DType, Shape, Slide
from edge.kernels.frame import View
from edge.kernels.staging import centred
from edge.kernels.vectors import whole_vector
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.function import Function
    from edge.kernels.values import Index, Pointer, Value

UNROLLED_WINDOW, UNROLLED_ROW = 9, 7  # taps
Position: TypeAlias = tuple[int, int]
Edge: TypeAlias = tuple[int, int, bool]  # the axis, the offset from the first window's start, and whether the far one
Read: TypeAlias = "Callable[[Sequence[Position]], list[Value]]"
Reader: TypeAlias = "Callable[[Index, int], Read]"  # for so many channels from this one


class Border(NamedTuple):
    """What lies around the image: one value, or one for each channel."""

    dtype: DType  # in which pixels are wanted
    values: Sequence[float]

    def vector(self, f: Function, channel: Index, lanes: int) -> Value:
        vector = f.const(self.values[0], self.dtype, lanes)
        for number, value in enumerate(self.values[1:], 1):
            channels = f.join([f.value(channel + lane, "int32") for lane in range(lanes)])
            vector = channels.binary("EQ", number).select(vector.like(value), vector)
        return vector


@dataclass(frozen=True)
class Patch:
    down: Slide
    across: Slide
    rows: int  # of the tile
    columns: int

    @property
    def pixels(self) -> int:
        return self.rows * self.columns

    @property
    def rolled(self) -> tuple[int, int]:
        """The trips of the loops down and across a window. The other taps are unrolled."""
        down, across = self.down.size, self.across.size
        return (1, 1) if down * across <= UNROLLED_WINDOW else (down, 1 if across <= UNROLLED_ROW else across)

    @property
    def trips(self) -> int:
        return self.rolled[0] * self.rolled[1]

    @cached_property
    def taps(self) -> dict[int, list[Position]]:
        """For each unrolled tap, the position that each pixel reads. Taps that share positions are adjacent."""
        down, across = self.down, self.across
        unrolled = product(range(down.size // self.rolled[0]), range(across.size // self.rolled[1]))
        return {
            i * across.size + j: [
                (row * down.stride + i * down.dilation, column * across.stride + j * across.dilation)
                for row, column in product(range(self.rows), range(self.columns))
            ]
            for i, j in sorted(unrolled, key=lambda tap: (tap[0] % down.stride, tap[1] % across.stride))
        }

    @cached_property
    def loads(self) -> int:
        """In one trip."""
        return len({position for tap in self.taps.values() for position in tap})

    @cached_property
    def held(self) -> int:
        """The most pixels that a tap uses or that wait for a later one."""
        taps = list(enumerate(self.taps.values()))
        first, last = ({position: n for n, tap in order for position in tap} for order in (taps[::-1], taps))
        return max(sum(first[each] <= n <= last[each] for each in first) for n, _ in taps)

    def extents(self, output: Shape) -> Shape:
        """Of the tiles."""
        return *output[:-3], ceil_div(output[-3], self.rows), ceil_div(output[-2], self.columns)

    def corner(self, place: Sequence[Index]) -> list[Index]:
        """The first pixel of the tile at a place within `extents`."""
        return [*place[:-2], place[-2] * self.rows, place[-1] * self.columns]

    def fold(
        self,
        x: View,
        output: Shape,
        corner: Sequence[Index],
        border: Border,
        sums: list[Value],
        step: Callable[[Index, Reader, list[Value]], list[Value]],
    ) -> list[Value]:
        """Calls step(first tap, reader, sums) for each trip."""
        f, slides, tile = x.pointer.f, (self.down, self.across), (self.rows, self.columns)

        def edges(axis: int, offset: int) -> list[Edge]:
            """Only those that some window crosses."""
            slide, last = slides[axis], (output[axis - 3] - 1) // tile[axis] * tile[axis]
            highest = last * slide.stride + (self.rolled[axis] - 1) * slide.dilation - slide.before + offset
            return [(axis, offset, False)] * (offset < slide.before) + [(axis, offset, True)] * (
                highest >= x.shape[axis - 3]
            )

        def trip(taps: tuple[Index, Index], sums: list[Value]) -> list[Value]:
            origin = [
                f.let(at * s.stride + tap * s.dilation - s.before)
                for at, tap, s in zip(corner[-2:], taps, slides, strict=True)
            ]
            start = x.at(*corner[:-2], *origin)

            def reader(channel: Index, count: int) -> Read:
                here, loaded = start + channel * x.strides[-1], dict[Position, "Value"]()
                outside = border.vector(f, channel, whole_vector(count))

                def read(positions: Sequence[Position]) -> list[Value]:
                    alike: dict[tuple[Edge, ...], list[Position]] = defaultdict(list)
                    for each in dict.fromkeys(each for each in positions if each not in loaded):
                        alike[(*edges(0, each[0]), *edges(1, each[1]))].append(each)
                    for crossed, group in alike.items():
                        tests = [
                            (origin[a] + at < x.shape[a - 3]) if far else (origin[a] + at >= 0)
                            for a, at, far in crossed
                        ]
                        pixels = [here + i * x.strides[-3] + j * x.strides[-2] for i, j in group]
                        loaded.update(zip(group, _load(pixels, x.lanes(count), tests, outside), strict=True))
                    return [loaded[each] for each in positions]

                return read

            return step(taps[0] * self.across.size + taps[1], reader, sums)

        return f.fold(self.rolled[0], sums, lambda i, sums: f.fold(self.rolled[1], sums, lambda j, s: trip((i, j), s)))


def _load(pixels: list[Pointer], offsets: list[int], tests: list[Index], outside: Value) -> list[Value]:
    """Whole vectors, or `outside` unless all the tests hold."""
    f, lanes, unknown = outside.f, outside.lanes, [test for test in tests if not isinstance(test, bool)]

    def loaded(pixel: Pointer) -> Value:
        value = pixel.gather(offsets).resize(lanes)
        return value if value.dtype == outside.dtype else centred(value, outside.dtype)

    if any(test is False for test in tests):
        return [outside] * len(pixels)
    if not unknown:
        return [*map(loaded, pixels)]
    carried = "int32" if outside.dtype.itemsize == 1 and lanes >= 4 else outside.dtype  # or each byte takes a register
    variables = [f.variable(outside.bitcast(carried)) for _ in pixels]
    with f.when(reduce(and_, unknown)):
        for variable, pixel in zip(variables, pixels, strict=True):
            variable.set(loaded(pixel).bitcast(carried))
    return [variable.get().bitcast(outside.dtype) for variable in variables]


patch_of = cache(Patch)  # layers share what a patch works out
