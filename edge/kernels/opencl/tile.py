"""The register tile of a matrix product: pixels by output channels. Convolutions, matmuls and Winograd share it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import product
from math import prod
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, DType, Node, Shape, Slide
from edge.graph.meaning import sum_dtype
from edge.kernels.elementwise import epilogue
from edge.kernels.frame import View
from edge.kernels.isa import Work
from edge.kernels.opencl.isa import OPENCL
from edge.kernels.opencl.method import GROUP, SLICES, VECTOR_BYTES, Launch, access, finishing, kept_registers
from edge.kernels.opencl.patch import Border, Patch, Reader, patch_of
from edge.sizes import ceil_div, round_up

if TYPE_CHECKING:
    from edge.kernels.opencl.item import Item
    from edge.kernels.values import Index, Pointer, Value

SPARE_REGISTERS = 18  # for addresses, counters and conditions: what Mesa needs so as not to spill
MAX_SUMS = 32  # Mesa gives each a register, even a half
MAX_SLICES = 16


@dataclass(frozen=True)
class Tile:
    patch: Patch
    dtype: DType  # of the input
    channels: int
    depth: int  # input channels in one step
    slices: int  # work-items that share the depth
    group: int  # products that one operation sums: 4 with a dot product

    @staticmethod
    def choices(slides: tuple[Slide, Slide], dtype: DType, output: Shape, depth: int, dot: bool) -> Iterator[Tile]:
        """`output` ends with the channels of one group."""
        group, (height, width, filters) = 4 if dot else 1, output[-3:]
        heights = (1, 2) if slides[0].size > 1 or width < 8 else (1,)
        steps = [n for n in (1, 2, 4, 8, 16) if group <= n <= max(min(depth, VECTOR_BYTES // dtype.itemsize), group)]
        for rows, columns, channels in product(heights, (1, 2, 4, 8), (4, 8)):
            sums = rows * columns * channels
            if rows > height or columns >= 2 * width or channels >= 2 * max(filters, 4) or sums > MAX_SUMS:
                continue
            for step, slices in product(steps[-3:], SLICES):
                if slices == 1 or (slices <= MAX_SLICES and depth % (step * slices) == 0):
                    yield Tile(patch_of(*slides, rows, columns), dtype, channels, step, slices, group)

    def launch(
        self, emit: Callable[[Item], None], output: Shape, blocks: int, depth: int, node: Node | None, held: int = 1
    ) -> Launch:
        """The sums go through the epilogue of `node`, if given. `held` vectors of weights are loaded at a time."""
        patch, size, extents = self.patch, self.dtype.itemsize, (*self.patch.extents(output), blocks)
        sums = patch.pixels * self.channels
        words, vectors = sums * sum_dtype(self.dtype).itemsize // 4, len(patch.taps) * self.depth // self.group
        is_native = self.dtype.kind == "f" or self.group > 1  # other integers are widened, and multiply slowly
        padded = any(slide.before or slide.after for slide in (patch.down, patch.across))
        pieces = min(self.depth, depth) if depth % self.depth else 1  # pixels that are not aligned come by elements
        inputs = (access(self.depth * size // pieces) * pieces + Work(2 * padded)) * patch.loads
        step = (
            Work(vectors * words * (1 if is_native else 3) + 4)
            + inputs
            + access(self.channels * self.group * size) * vectors
        )
        work = step * (patch.trips * ceil_div(depth, self.depth * self.slices)) + access(4 * words) * (self.slices > 1)
        finish = finishing(node, self.channels) if node else access(self.channels * size)
        last = (access(4 * words) + Work(words)) * (self.slices - 1) + finish * patch.pixels

        held += self.channels > 4 and len(patch.taps) > 1
        loaded = (
            patch.held * self.depth // self.group
            + 2 * (pieces - 1)
            + held * self.channels // (2 if self.dtype == "float16" else 1)
        )
        is_even = prod(extents) * self.slices % GROUP == output[-3] % patch.rows == output[-2] % patch.columns == 0
        loaded += 2 * (self.slices > 1 and not is_even)  # to remember what is spare
        registers = sums + max(loaded, kept_registers(epilogue(node)) if node else 0) + SPARE_REGISTERS
        return Launch(emit, extents, work, registers, self.slices, last)

    def pack(self, weights: Array) -> Array:
        """[taps, depth, filters] become [taps, depth / group, filters, group], with whole groups and whole tiles."""
        taps, depth, filters = weights.shape
        padded = np.pad(weights, [(0, 0), (0, -depth % self.group), (0, -filters % self.channels)])
        return padded.reshape(taps, -1, self.group, padded.shape[2]).swapaxes(2, 3)

    def packed(self, start: Pointer, depth: int, filters: int) -> Callable[[Index, Index, int], Iterator[Value]]:
        """Reads what `pack` made of `filters` in all, for `multiply`."""

        def weights(tap: Index, first: Index, count: int) -> Iterator[Value]:
            here = start + first * filters + tap * (round_up(depth, self.group) * filters)
            for k in range(0, count, self.group):
                if self.group == 1:
                    yield (here + k * filters).load(self.channels)
                else:
                    yield start.f.join(
                        [(here + k * filters + 4 * j).load(16).bitcast("int32") for j in range(0, self.channels, 4)]
                    )

        return weights

    def multiply(
        self,
        item: Item,
        x: View,
        output: Shape,
        corner: Sequence[Index],
        weights: Callable[[Index, Index, int], Iterator[Value]],
        padding: Sequence[float] = (0,),
    ) -> AbstractContextManager[list[Value]]:
        """The sums for each pixel. weights(tap, first, count) gives a vector for each group of that depth."""
        f, (whole, left) = item.f, divmod(x.shape[-1], self.depth * self.slices)

        def trip(first_tap: Index, reader: Reader, sums: list[Value]) -> list[Value]:
            def step(first: Index, count: int, sums: list[Value]) -> list[Value]:
                read = reader(first, count)
                for number, positions in self.patch.taps.items():
                    xs = read(positions)
                    for k, w in enumerate(weights(first_tap + number, first, count)):
                        sums = self._accumulate(sums, xs, k, w)
                return sums

            sums = f.fold(whole, sums, lambda n, sums: step((item.slice * whole + n) * self.depth, self.depth, sums))
            return step(whole * self.depth, left, sums) if left else sums

        zeros = [f.const(0, sum_dtype(self.dtype), self.channels)] * self.patch.pixels
        return item.gathered(self.patch.fold(x, output, corner, Border(self.dtype, padding), zeros, trip), add)

    def _accumulate(self, sums: list[Value], xs: list[Value], k: int, w: Value) -> list[Value]:
        f, dtype = w.f, sums[0].dtype
        if self.group == 1:
            w = w.cast(dtype)
            return [OPENCL.fma(x.pick([k]).cast(dtype).splat(w.lanes), w, s) for x, s in zip(xs, sums, strict=True)]

        def dot(x: Value, total: Value) -> Value:
            word = x.resize(max(x.lanes, 4)).bitcast(dtype).pick([k])
            pairs = zip(words, total.split(4), strict=True)
            return f.join([f.intrinsic("dot4", dtype, 4, word, *pair) for pair in pairs])

        words = w.split(4) if w.dtype == dtype else [piece.bitcast(dtype) for piece in w.split(16)]
        return [dot(x, total) for x, total in zip(xs, sums, strict=True)]

    def store(
        self, item: Item, views: Sequence[View], place: Sequence[Index], filters: int, own: Index, sums: list[Value]
    ) -> None:
        """Four channels at a time, for the registers' sake. The first is number `own` of its group's `filters`."""
        tile, highest = (self.patch.rows, self.patch.columns), (filters - 1) // self.channels * self.channels
        for first in range(0, min(self.channels, filters), 4):
            whole, left = filters // 4 * 4, filters % 4
            here, part = (*place[:-1], place[-1] + first), [each.split(4)[first // 4] for each in sums]
            if whole > first:
                with item.below(own + first, whole, highest + first):
                    item.store_tile(views, here, tile, part, 4)
            if left and whole % self.channels == first:
                with item.f.when(item.f.equal(own + first, whole)):
                    item.store_tile(views, here, tile, part, left)
