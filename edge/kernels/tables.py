"""A table at the end of an epilogue, as a second pass over rows that are still in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from edge.graph.expr import read
from edge.kernels.frame import Frame
from edge.kernels.raster import Sweep

if TYPE_CHECKING:
    from edge.kernels.values import Index


@contextmanager
def deferred(frame: Frame, image: Index, first_row: Index, row_count: Index, block: int) -> Iterator[None]:
    """Within this the frame's epilogue stops short of its table. A `block` of the range has so many channels."""
    f, table, (_, _, width, channels) = frame.f, frame.epilogue, frame.output.shape
    if not (
        frame.isa.defers_tables and table and table.op == "lookup" and table.args[0].dtype == table.dtype == "int8"
    ):
        yield
        return
    frame.epilogue = table.args[0]
    yield
    frame.epilogue = table

    def look_up(first: Index, count: int) -> None:
        row = replace(frame.node.output, shape=(width, count), strides=frame.output.strides[2:])
        with f.loop(first_row, first_row + row_count) as number:
            start = frame.output.at(image, number, 0, first)
            sweep = Sweep.of(row.shape, [row, row], (0, 1), frame.isa)
            sweep.emit(frame, replace(table, args=(read(0, table.dtype),)), [start, start])

    f.fence()
    is_whole = f.equal(frame.blocks[1] - frame.blocks[0], frame.variant.blocks)
    with f.when(is_whole):
        look_up(0, channels)
    with f.when(~is_whole):
        frame.each_block(channels, block, look_up)
