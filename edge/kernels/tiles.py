"""The register tile at the heart of every matrix product: some pixels by some vectors of output channels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array
from edge.kernels import elementwise
from edge.kernels.frame import Frame, pieces
from edge.kernels.isa import Product, Work
from edge.kernels.vectors import powers_of_two
from edge.sizes import ceil_div, round_up

if TYPE_CHECKING:
    from edge.kernels.values import Index, Pointer, Value

LOOP = Work(scalar=4)


@dataclass(frozen=True)
class Depth:
    """What a tile sums over: a grid of segments, such as the rows of a window, each of consecutive elements."""

    segments: tuple[int, ...]
    length: int

    def groups(self, product: Product) -> int:
        """In one segment."""
        return ceil_div(self.length, product.group)

    def padded(self, product: Product) -> int:
        """Weights for each output channel."""
        return prod(self.segments) * self.groups(product) * product.group


@dataclass(frozen=True)
class Tile:
    pixels: int
    vectors: int


def multiply(
    product: Product,
    sums: list[Value],
    depth: Depth,
    inputs: Callable[..., Sequence[Pointer]],
    pixels: int,
    weights: Pointer,
    taken: tuple[Index, Index] | None = None,
) -> list[Value]:
    """Adds the products to `sums`. inputs(*segment) gives where that segment starts for each pixel.

    `taken` limits the grid's rows to so many from a first one.
    """
    f, groups = weights.f, depth.groups(product)
    per_group = len(sums) // pixels * product.lanes * product.group

    def along(segment: tuple[Index, ...], sums: list[Value], weights: Pointer) -> list[Value]:
        inner = depth.segments[len(segment) :]
        unroll = prod(inner) * groups * len(sums) <= product.isa.straight_line
        if inner:
            size = prod(inner[1:]) * groups * per_group
            first, count = taken if taken and not segment else (0, inner[0])
            start = weights + first * size
            return f.fold(count, sums, lambda i, sums: along((*segment, first + i), sums, start + i * size), unroll)
        xs, size = inputs(*segment), groups if unroll else product.unroll(pixels, len(sums) // pixels)
        trips, left = divmod(depth.length, size * product.group)

        def steps(trip: Index, sums: list[Value], length: int = size * product.group) -> list[Value]:
            first = trip * size
            return product.steps(sums, [x + first * product.group for x in xs], weights + first * per_group, length)

        sums = f.fold(trips, sums, steps)
        return steps(trips, sums, left) if left else sums

    return along((), sums, weights)


def store(frame: Frame, sums: list[Value], pixels: int, channels: int, locate: Callable[..., Pointer]) -> None:
    """Finishes a tile. locate(view, pixel, offset) finds an element of it in the output or an epilogue's input."""
    f, vectors, lanes = frame.f, len(sums) // pixels, sums[0].lanes

    def finish(first_pixel: Index, count: int, fetch: Callable[[Index, int], Value], registers: int = 4) -> None:
        for first, together in powers_of_two(vectors, 4):  # four sums narrow into one register of bytes
            for start, size in powers_of_two(count, registers // together):
                rows = [first_pixel + start + i for i in range(size)]
                results = [
                    (
                        f.join([fetch(pixel, first + j) for j in range(together)]),
                        partial(locate, pixel=pixel, offset=first * lanes),
                    )
                    for pixel in rows
                ]
                frame.finish_all(results, min(together * lanes, channels - first * lanes))

    if not (frame.isa.parks_sums and elementwise.is_long(frame.epilogue)):
        finish(0, pixels, lambda pixel, j: sums[pixel * vectors + j])
        return
    # Beside the sums a long epilogue could only go a register at a time, and the core would wait for each result.
    parked = f.array(len(sums) * lanes, sums[0].dtype)
    for number, value in enumerate(sums):
        (parked + number * lanes).store(value)
    f.fence()

    def fetch(pixel: Index, j: int) -> Value:
        place: Pointer = parked + (pixel * vectors + j) * lanes
        return place.reload(lanes)

    pieces(f, pixels, 8 // min(vectors & -vectors, 4), partial(finish, fetch=fetch, registers=8))


def pack(filters: Array, product: Product, vectors: int) -> Array:
    """[channels, segments, length] into the order in which tiles read it. The last block may be narrower."""
    channels, _, length = filters.shape
    padded = np.pad(filters, [(0, -channels % product.lanes), (0, 0), (0, -length % product.group)])
    grouped = product.arrange(padded.astype(product.weight_dtype, copy=False).reshape(len(padded), -1, product.group))
    packed, size = np.empty_like(grouped, order="C"), vectors * product.lanes
    for first in range(0, len(padded), size):
        block = grouped[first : first + size]
        packed[first : first + size] = block.swapaxes(0, 1).reshape(block.shape)
    return packed.ravel()


def candidates(product: Product, pixels: int, channels: int) -> Iterator[Tile]:
    for vectors in range(1, min(ceil_div(channels, product.lanes), 16) + 1):
        for height in range(1, min(pixels, 12) + 1):
            if product.fits(height, vectors):
                yield Tile(height, vectors)


@lru_cache(maxsize=1 << 16)
def tile_cycles(product: Product, pixels: int, vectors: int, depth: Depth, finish: Work) -> float:
    """`finish` is the work that one output takes after the last product."""
    isa, groups = product.isa, depth.groups(product)
    step = product.work(pixels, vectors)
    if groups * pixels * vectors > isa.straight_line:
        step += LOOP * (product.run / product.unroll(pixels, vectors))
    stepping = max(isa.cycles(step), isa.latency * product.run / 2) * prod(depth.segments) * groups / product.run
    # Sums that do not fill a register cost as much as if they did, and half as much again once they are narrowed.
    outputs = round_up(vectors * product.lanes, isa.sum_lanes(product.weight_dtype))
    wasted = Work(vector=finish.vector * product.lanes * (-vectors % 4) / 8) if product.lanes > 1 else Work()
    ends = (finish * outputs + wasted + Work(loads=vectors)) * pixels + LOOP * 2
    return stepping + isa.cycles(ends)


def cycles(product: Product, tile: Tile, pixels: int, channels: int, depth: Depth, finish: Work) -> float:
    """Of `pixels` by `channels` outputs, with narrower tiles at the edges."""
    total = 0.0
    for down, height in _cover(pixels, tile.pixels):
        for across, width in _cover(ceil_div(channels, product.lanes), tile.vectors):
            total += down * across * tile_cycles(product, height, width, depth, finish)
    return total


def shapes(product: Product, tile: Tile, pixels: int, channels: int) -> int:
    """How many tiles of different sizes the code holds."""
    return len(_cover(pixels, tile.pixels)) * len(_cover(channels, tile.vectors * product.lanes))


def _cover(extent: int, size: int) -> list[tuple[int, int]]:
    whole, left = divmod(extent, size)
    return [(count, each) for count, each in ((whole, size), (1, left)) if count and each]


@lru_cache(maxsize=1 << 12)
def best(product: Product, pixels: int, channels: int, depth: Depth, finish: Work) -> tuple[Tile, float]:
    """The fastest tile and its cycles, preferring less code where that costs next to nothing."""
    rated = [
        (tile, cycles(product, tile, pixels, channels, depth, finish)) for tile in candidates(product, pixels, channels)
    ]
    return min(rated, key=lambda each: each[1] * (1 + 0.005 * shapes(product, each[0], pixels, channels)))
