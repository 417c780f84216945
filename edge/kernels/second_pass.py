"""The part of an epilogue that needs the registers to itself, as a second pass over rows that are in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from edge.graph.expr import Expr, read
from edge.kernels import elementwise
from edge.kernels.frame import Frame
from edge.kernels.raster import Sweep

if TYPE_CHECKING:
    from edge.kernels.values import Index


def _parts(frame: Frame) -> tuple[Expr | None, Expr] | None:
    """What stays in the epilogue, and the function of that which follows."""
    whole, dtype = frame.epilogue, frame.node.output.dtype
    if not whole:
        return None
    if frame.isa.defers_tables and whole.op == "lookup" and whole.args[0].dtype == dtype == "int8":
        return whole.args[0], replace(whole, args=(read(0, dtype),))
    is_unary = all(e.op != "input" and (e.op != "result" or e.dtype == dtype) for e in whole.walk())
    if frame.isa.parks_sums and is_unary and elementwise.is_long(whole):
        return None, whole.rewrite(lambda e: read(0, dtype) if e.op == "result" else e)
    return None


@contextmanager
def deferred(frame: Frame, image: Index, first_row: Index, row_count: Index, block: int) -> Iterator[None]:
    """Within this the frame's epilogue may stop short. A `block` of the range has so many channels."""
    f, whole, (_, _, width, channels) = frame.f, frame.epilogue, frame.output.shape
    if not (parts := _parts(frame)):
        yield
        return
    frame.epilogue, rest = parts
    yield
    frame.epilogue = whole

    def finish(first: Index, count: int) -> None:
        row = replace(frame.node.output, shape=(width, count), strides=frame.output.strides[2:])
        with f.loop(first_row, first_row + row_count) as number:
            start = frame.output.at(image, number, 0, first)
            sweep = Sweep.of(row.shape, [row, row], (0, 1), frame.isa)
            sweep.emit(frame, rest, [start, start])

    f.fence()
    is_whole = f.equal(frame.blocks[1] - frame.blocks[0], frame.variant.blocks)
    with f.when(is_whole):
        finish(0, channels)
    if frame.variant.blocks > 1:
        with f.when(~is_whole):
            frame.each_block(channels, block, finish)
