"""The output rows whose windows hang over the image. A convolution can skip those taps, and add them to the bias."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from edge.graph import Array, Node, Slide, ops
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.function import Function
    from edge.kernels.values import Index


@dataclass(frozen=True)
class Margins:
    """Rows are of one kind from `top` up to `bottom`, and each of the others is of its own."""

    top: int
    bottom: int
    outside: tuple[tuple[bool, ...], ...]  # for each kind, which of the window's rows meet only padding

    @staticmethod
    def of(down: Slide, height: int) -> Margins:
        rows = down.positions(height)
        top = min(ceil_div(down.before, down.stride), rows - 1)
        bottom = max((height + down.before - down.span) // down.stride + 1, top + 1)
        starts = [row * down.stride - down.before for row in (*range(top + 1), *range(bottom, rows))]
        met = (range(start, start + down.span, down.dilation) for start in starts)
        return Margins(top, bottom, tuple(tuple(not 0 <= row < height for row in each) for each in met))

    def kind(self, f: Function, row: Index) -> Index:
        return f.let(f.minimum(row, self.top) + f.maximum(row - self.bottom + 1, 0))

    def share(self, rows: int) -> float:
        """Of all taps, those that are skipped."""
        return float(np.mean(self.outside, 1).sum() / rows)

    def skipped_sums(self, node: Node, input_offset: int) -> Array:
        """[kinds, filters]"""
        assert isinstance(node.op, ops.Conv)
        weights, bias = (x.data for x in node.inputs[1:3])
        by_row = (weights.sum(2, "float64") * np.add(node.op.padding, input_offset)).sum(2)
        sums = np.array(self.outside) @ by_row.T
        return np.asarray(sums if bias.dtype.kind == "f" else sums.astype("int64")).astype(bias.dtype)
