"""The geometry of a depthwise convolution: which rows, columns and weights meet."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge.graph import Node, ops
from edge.kernels.isa import Taps
from edge.sizes import ceil_div


@dataclass(frozen=True)
class Tuning:
    taps: Taps
    height: int  # output rows computed together, which share input rows
    width: int  # output columns in one trip of the loop


@dataclass
class Layer:
    node: Node
    op: ops.Conv
    taps: Taps
    height: int
    width: int

    @staticmethod
    def of(node: Node, tuning: object) -> Layer:
        assert isinstance(node.op, ops.Conv) and isinstance(tuning, Tuning)
        return Layer(node, node.op, tuning.taps, tuning.height, tuning.width)

    def row(self, output_row: int, tap: int) -> int:
        return output_row * self.op.down.stride + tap * self.op.down.dilation

    def columns(self, output_column: int) -> list[int]:
        across = self.op.across
        return [output_column * across.stride - across.before + j * across.dilation for j in range(across.size)]

    @cached_property
    def bands(self) -> list[list[int]]:
        """The input rows that are used, in the groups that are multiplied at once."""
        rows = sorted({self.row(t, i) for t, i in np.ndindex(self.height, self.op.down.size)})
        return [rows[first : first + self.taps.rows] for first in range(0, len(rows), self.taps.rows)]

    @cached_property
    def _meetings(self) -> list[tuple[int, int, tuple[int, ...]]]:
        found = []
        for t in range(self.height):
            tap = {self.row(t, i): i for i in range(self.op.down.size)}
            for band, rows in enumerate(self.bands):
                met = [tap.get(row, -1) for row in rows] + [-1] * (self.taps.rows - len(rows))
                found += [(t, band, tuple(met))] * (max(met) >= 0)
        return found

    @cached_property
    def patterns(self) -> list[tuple[int, ...]]:
        """The arrangements in which a column of weights is stored: for each row of a band, the window's row or -1."""
        return list(dict.fromkeys(met for _, _, met in self._meetings))

    @cached_property
    def terms(self) -> list[tuple[int, int, int]]:
        """(output row, band, pattern) of each product that a column of the window takes."""
        return [(t, band, self.patterns.index(met)) for t, band, met in self._meetings]

    @property
    def stored_columns(self) -> int:
        return len(self.patterns) * self.op.across.size

    def weight_offset(self, pattern: int, tap: int) -> int:
        return (pattern * self.op.across.size + tap) * self.taps.channels * self.taps.rows

    @property
    def interior(self) -> range:
        """Output columns that touch no padding."""
        across = self.op.across
        first = min(ceil_div(across.before, across.stride), self.node.output.shape[2])
        return range(
            first, max((self.node.inputs[0].shape[2] + across.before - across.span) // across.stride + 1, first)
        )

    @property
    def pads_from_scratch(self) -> bool:
        """Whether the columns beside the image are read from the row of padding too."""
        across = self.op.across
        return bool(not self.taps.prepare_slots and any(self.op.padding) and (across.before or across.after))

    @property
    def pad_row(self) -> int:
        """Elements in the row of scratch that stands for those above and below the image."""
        x, down = self.node.inputs[0], self.op.down
        needed = down.before or down.after or self.node.output.rows % self.height or self.pads_from_scratch
        return (x.shape[2] - 1) * abs(x.strides[2]) + x.shape[3] if needed else 0
