"""How far a group's last output, or its scratch, may reach into an input that the group uses up."""

from collections.abc import Iterator, Sequence
from math import gcd

from edge.graph import Buffer, Node
from edge.graph.tensor import merge_axes
from edge.plan.program import ALIGNMENT
from edge.plan.tiling.group import Link, Reuse
from edge.plan.tiling.layers import Layer, Rows
from edge.sizes import round_up

Reading = tuple[Layer, Link, int]  # a layer of the group, and which of its inputs


def reuses(source: Buffer, readings: Sequence[Reading], layer: Layer, link: Link, alone: bool) -> Iterator[Reuse]:
    """The ways in which `layer`, the last of its group, can write over `source`."""
    own = [operand for reader, _, operand in readings if reader is layer]
    if len(own) == 1 and own[0] in link.tiling.variant.in_place and _alike(layer.node, own[0]):
        others = [reading for reading in readings if reading[0] is not layer]
        if not others or (_by_rows(others, layer, link) and _highest_shift(others, layer, link) >= 0):
            yield Reuse("in place", source, 0, own[0])
    if link.tiling.calls > 1 and _by_rows(readings, layer, link):
        shift = min(_highest_shift(readings, layer, link), 0)
        yield Reuse("down", source, shift // ALIGNMENT * ALIGNMENT)
        if alone:
            shift = max(_lowest_shift(readings, layer, link), source.nbytes - layer.node.output.buffer.nbytes)
            yield Reuse("up", source, round_up(shift, ALIGNMENT))


def consumed(readings: Sequence[Reading], links: Sequence[Link]) -> tuple[int, ...]:
    """For each link, how many of the input's first bytes are read for the last time before the link's first call."""
    sizes = []
    for link in links:
        tick, lows = link.stripes.ends(1)[0] * link.stripes.pace + link.stripes.lag, []
        for reader, (tiling, stripes), operand in readings:
            read, window = reader.rows[operand], tiling.variant.windows[operand]
            if not (read and window):
                return (0,) * len(links)
            pending = -((stripes.lag - tick) // stripes.pace)
            pending = min(pending + (stripes.phase - pending) % stripes.height, tiling.variant.rows)
            row = (pending - stripes.height) * window.stride - window.before
            lows.append(read.low(min(row, reader.node.inputs[operand].rows - 1)) if row > 0 else 0)
        sizes.append(min(lows) // ALIGNMENT * ALIGNMENT)
    return tuple(sizes)


def _alike(node: Node, operand: int) -> bool:
    x, y = node.inputs[operand], node.output
    if (x.shape, x.offset, x.buffer.nbytes, x.dtype.itemsize) != (y.shape, y.offset, y.buffer.nbytes, y.dtype.itemsize):
        return False
    strides = merge_axes(y.shape, x.strides, y.strides)[1]
    return strides[0] == strides[1]


def _by_rows(readings: Sequence[Reading], layer: Layer, link: Link) -> bool:
    return bool(layer.rows[-1] and not link.tiling.variant.accumulator) and all(
        reader.rows[operand] and tiling.variant.windows[operand] for reader, (tiling, _), operand in readings
    )


def _extremes(layer: Layer, link: Link) -> tuple[Rows, int, tuple[int, ...]]:
    """The bounds below are linear in a call's place, but for the short last one, so three calls decide them."""
    written, rows = layer.rows[-1], link.tiling.variant.rows
    assert written
    ends = link.stripes.ends(rows)
    return written, rows, (ends[0], *ends[-2:])


def _highest_shift(readings: Sequence[Reading], layer: Layer, link: Link) -> int:
    """Each call writes below all that is still to be read."""
    written, rows, ends = _extremes(layer, link)
    shifts = []
    for reader, (tiling, stripes), operand in readings:
        read, window = reader.rows[operand], tiling.variant.windows[operand]
        assert read and window
        for end in ends:
            # An earlier layer's call with the same tick is over; the writer's own is not.
            pending = (end * link.stripes.pace + link.stripes.lag - stripes.lag) // stripes.pace + (reader is not layer)
            period = gcd(stripes.height, link.stripes.height * link.stripes.pace // stripes.pace)
            pending += (stripes.phase - pending) % period
            row = (pending - stripes.height) * window.stride - window.before
            shifts.append(read.low(row) - written.high(min(end, rows)))
    return min(shifts)


def _lowest_shift(readings: Sequence[Reading], layer: Layer, link: Link) -> int:
    """With the calls reversed, each writes above all that is still to be read."""
    written, rows, ends = _extremes(layer, link)
    shifts = []
    for _, _, operand in readings:
        read, window = layer.rows[operand], link.tiling.variant.windows[operand]
        assert read and window
        for end in ends:
            row = (min(end, rows) - 1) * window.stride - window.before + window.span
            shifts.append(read.high(row) - written.low(end - link.stripes.height))
    return max(shifts)
