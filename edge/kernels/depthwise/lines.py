"""Two ways along a line of outputs: a few rows high, one block of channels deep, from left to right."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from edge.graph.meaning import sum_dtype
from edge.kernels.depthwise.layer import Layer
from edge.kernels.frame import Frame, View
from edge.kernels.isa import Isa, Term, Work
from edge.kernels.vectors import powers_of_two
from edge.sizes import ceil_div, round_up

if TYPE_CHECKING:
    from edge.kernels.values import Index, Pointer, Value

Window = dict[tuple[int, int], "Value"]  # by input column and band


@dataclass
class Line:
    frame: Frame
    layer: Layer
    rows: dict[int, Pointer]  # of the input
    starts: list[dict[View, Pointer]]  # of each output row, in the output and in the epilogue's inputs
    channel: Index
    channels: int

    def __post_init__(self) -> None:
        layer, self.x, self.taps = self.layer, self.frame.inputs[0], self.layer.taps
        self.weights = self.frame.packed(0, self.taps.weight_dtype) + self.channel * (
            layer.stored_columns * self.taps.rows
        )
        self.bias = self.frame.packed(1, sum_dtype(self.x.pointer.dtype)) + self.channel

    def shifted(self, shift: Index) -> tuple[dict[int, Pointer], list[dict[View, Pointer]]]:
        """`rows` and `starts`, so many output columns to the right."""
        rows = {row: p + shift * (self.layer.op.across.stride * self.x.strides[2]) for row, p in self.rows.items()}
        return rows, [{view: p + shift * view.strides[2] for view, p in each.items()} for each in self.starts]

    def finish(self, sums: list[Value], starts: list[dict[View, Pointer]], columns: range) -> None:
        """`sums` is [columns][rows]. A row past the end lies in the place of the last, which must come after it."""

        def locate(view: View, t: int, column: int) -> Pointer:
            return starts[t][view] + column * view.strides[2]

        height, lanes = self.layer.height, self.frame.isa.sum_lanes(self.x.pointer.dtype)
        results = [
            (sums[number * height + t], partial(locate, t=t, column=column))
            for t in reversed(range(height))
            for number, column in enumerate(columns)
        ]
        for first, count in powers_of_two(len(results), 4 * lanes // self.taps.channels):
            self.frame.finish_all(results[first : first + count], self.channels)


class Sliding(Line):
    """One column of outputs at a time. Inputs take work to prepare, so they stay in registers for the next windows."""

    @staticmethod
    def widths(layer: Layer, isa: Isa) -> list[int]:
        """After so many columns the window is back in the registers in which it started."""
        spilled = -Sliding.registers(layer, isa)[2] * isa.vector_bytes
        if 4 * spilled > isa.stack_limit:  # LLVM takes up to that many times the stack that it needs
            return []
        return [max(ceil_div(layer.op.across.size, layer.op.across.stride), 2)]

    @staticmethod
    def carried(layer: Layer) -> int:
        """Columns that one window leaves to the next."""
        across = layer.op.across
        return max(across.size - across.stride, 0) if across.dilation == 1 else 0

    @staticmethod
    def registers(layer: Layer, isa: Isa) -> tuple[int, int, int]:
        """How many a row's sums take, how many all weights would, and how many are spare without them."""
        taps = layer.taps
        sums = taps.registers
        column = ceil_div(taps.channels * taps.rows * taps.weight_dtype.itemsize, isa.vector_bytes)
        taken = column * len(layer.bands) * layer.op.across.size + sums * (layer.height + 1) + 3
        return sums, column * layer.stored_columns, isa.registers_for(taps.weight_dtype) - taken

    @staticmethod
    def work(layer: Layer, isa: Isa) -> Work:
        """For a whole line, without the epilogue."""
        (sums, weights, spare), size = Sliding.registers(layer, isa), layer.op.across.size
        fresh, spills, kept = size - Sliding.carried(layer), max(-spare, 0), weights <= spare
        vector = sums * (size * len(layer.terms) + fresh * len(layer.bands) * layer.taps.prepare_slots)
        loads = fresh * sum(map(len, layer.bands)) + sums * layer.height + weights * (not kept) + spills
        return Work(vector, loads, spills / 2, 3) * layer.node.output.shape[2] + Work(loads=weights * kept)

    def emit(self) -> None:
        layer, width, lanes = self.layer, self.frame.output.shape[2], self.taps.channels * self.taps.rows
        _, weights, spare = self.registers(layer, self.frame.isa)
        places = np.ndindex(len(layer.patterns), layer.op.across.size * (weights <= spare))
        self.kept = {place: (self.weights + layer.weight_offset(*place)).load(lanes) for place in places}
        first = min(max(layer.interior.start, 1), width)
        trips = max(layer.interior.stop - first, 0) // layer.width
        window = self._outputs(range(first), {}, 0)
        if trips:
            keys = [
                (column, band)
                for column in layer.columns(first)[: self.carried(layer)]
                for band in range(len(layer.bands))
            ]
            advance = layer.width * layer.op.across.stride

            def trip(number: Index, carried: list[Value]) -> list[Value]:
                window = dict(zip(keys, carried, strict=True))
                window = self._outputs(range(first, first + layer.width), window, number * layer.width)
                return [window[column + advance, band] for column, band in keys]

            carried = self.frame.f.fold(trips, [window[key] for key in keys], trip)
            window = {
                (column + trips * advance, band): value for (column, band), value in zip(keys, carried, strict=True)
            }
        self._outputs(range(first + trips * layer.width, width), window, 0)

    def _outputs(self, columns: range, window: Window, shift: Index) -> Window:
        layer, taps, (rows, starts) = self.layer, self.taps, self.shifted(shift)
        for output_column in columns:
            sums = [self.bias.reload(taps.channels) for _ in range(layer.height)]
            for tap, column in enumerate(layer.columns(output_column)):
                if not any(layer.op.padding) and not 0 <= column < self.x.shape[2]:
                    continue
                for band, members in enumerate(layer.bands):
                    if (column, band) not in window:
                        window[column, band] = self._prepare([rows[row] for row in members], column)
                for pattern in range(len(layer.patterns)):
                    place = self.weights + layer.weight_offset(pattern, tap)
                    weights = self.kept.get((pattern, tap)) or place.reload(taps.channels * taps.rows)
                    for t, band, _ in (term for term in layer.terms if term[2] == pattern):
                        sums[t] = taps.accumulate(sums[t], window[column, band], weights)
            self.finish(sums, starts, range(output_column, output_column + 1))
        return window

    def _prepare(self, rows: list[Pointer], column: int) -> Value:
        if 0 <= column < self.x.shape[2]:
            loaded = [(row + column * self.x.strides[2]).load(self.channels).resize(self.taps.channels) for row in rows]
        else:
            padding = self.frame.f.const(self.layer.op.padding[0], self.x.pointer.dtype, self.taps.channels)
            loaded = [padding] * len(rows)
        return self.taps.prepare(loaded)


class Stationary(Line):
    """A tile of sums stays in registers while inputs stream past. For inputs that need no preparing."""

    @staticmethod
    def widths(layer: Layer, isa: Isa) -> list[int]:
        weights = min(layer.height, len(layer.patterns)) * layer.op.across.size
        room = (
            isa.registers_for(layer.taps.weight_dtype) // layer.taps.registers
            - weights
            - layer.taps.streaming_registers
        )
        limit = min(room // layer.height, 2 * isa.straight_line // (len(layer.terms) * layer.op.across.size))
        width = layer.node.output.shape[2]
        return sorted(
            {ceil_div(width, ceil_div(width, most)) for most in range(max(limit - 2, 1), limit + 1)}
            or [1] * (layer.height == 1)
        )

    @staticmethod
    def work(layer: Layer, isa: Isa) -> Work:
        across, width = layer.op.across, layer.node.output.shape[2]
        columns = len({column for each in range(layer.width) for column in layer.columns(each)})
        loads = ceil_div(width, layer.width) * (
            layer.stored_columns + len(layer.bands) * (columns - layer.width * across.stride)
        )
        loads += len(layer.bands) * width * across.stride
        return layer.taps.stencil_work(width * across.size * len(layer.terms), loads, width * layer.height)

    def emit(self) -> None:
        layer, width = self.layer, self.frame.output.shape[2]
        first = min(round_up(layer.interior.start, layer.width), width)
        trips = max(layer.interior.stop - first, 0) // layer.width
        self._tiles(range(first), 0)
        if trips:
            with self.frame.f.loop(trips) as number:
                self._tiles(range(first, first + layer.width), number * layer.width)
        self._tiles(range(first + trips * layer.width, width), 0)

    def _tiles(self, columns: range, shift: Index) -> None:
        layer = self.layer
        for first in columns[:: layer.width]:
            tile, (rows, starts) = range(first, min(first + layer.width, columns.stop)), self.shifted(shift)
            left = max(layer.columns(first)[0], 0)
            sources = [rows[row] + left * self.x.strides[2] for (row,) in layer.bands] + [self.weights]
            sources += [self.frame.scratch(self.x.pointer.dtype)] * layer.pads_from_scratch
            terms = tuple(self._terms(tile, left))
            terms = _spaced(terms) if self.frame.isa.latency > 1 else terms
            sums = self.taps.stencil(self.bias, len(tile) * layer.height, sources, terms, self.channels)
            self.finish(sums, starts, tile)

    def _terms(self, tile: range, left: int) -> Iterator[Term]:
        """Row by row of the input, so that each input is used at once and few rows of weights are in use."""
        layer = self.layer
        meetings = sorted(
            (band, column, -number, t, layer.weight_offset(pattern, tap))
            for t, band, pattern in layer.terms
            for number, output_column in enumerate(tile)
            for tap, column in enumerate(layer.columns(output_column))
            if any(layer.op.padding) or 0 <= column < self.x.shape[2]
        )
        for band, column, number, t, weight in meetings:
            is_inside = 0 <= column < self.x.shape[2]
            x = (band, (column - left) * self.x.strides[2]) if is_inside else (len(layer.bands) + 1, 0)
            yield Term(-number * layer.height + t, x, (len(layer.bands), weight))


@lru_cache(maxsize=64)
def _spaced(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    """Reordered a little, so that a sum is not needed again before its last product is done."""
    left, done = list(terms), list[Term]()
    while left:
        busy = {term.sum for term in done[-3:]}
        done.append(left.pop(next((i for i, term in enumerate(left[:5]) if term.sum not in busy), 0)))
    return tuple(done)
