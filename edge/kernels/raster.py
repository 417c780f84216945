"""Maps, copies among them: an expression of strided regions, written to a strided region."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING

from edge.graph import Expr, Node, Shape, Tensor, ops
from edge.kernels import elementwise, nest
from edge.kernels.frame import Family, Frame, overwritable, pieces, row_windows
from edge.kernels.isa import Isa, Work
from edge.kernels.nest import Axis
from edge.plan.variant import Variant
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.values import Index, Pointer

BLOCK_ELEMENTS = 4096  # the least that is worth a thread's while


@dataclass(frozen=True)
class Sweep:
    """How a region is visited: loops over `outer`, and a vector that is a tile of the two other axes.

    The tile is one row high, unless the last axis is short or an operand runs along another.
    """

    outer: list[Axis]
    down: Axis
    across: Axis
    height: int
    width: int
    by_columns: bool  # the order of the tile's lanes, which is that of the widest one that runs down

    @staticmethod
    def of(shape: Shape, operands: Sequence[Tensor], chosen: Sequence[int], isa: Isa) -> Sweep:
        *outer, across = nest.axes_of(shape, operands, chosen)
        apart = [i for i, stride in enumerate(across.strides) if abs(stride) > 1]
        widest = max(apart, key=lambda i: operands[i].dtype.itemsize, default=0)
        turned = [axis for axis in outer if apart and axis.strides[widest] == 1]
        short = across.extent <= min(isa.stride // 2, 4)
        if not outer or not (turned or short):
            down = outer.pop() if outer else Axis(1, (0,) * len(operands))
            return Sweep(outer, down, across, 1, isa.stride, False)
        down = outer.pop(outer.index(turned[0]) if turned else -1)
        side = min(isa.lanes(operands[widest].dtype), 8)
        height, width = (min(isa.stride, 16), across.extent) if short else (side, side)
        return Sweep(outer, down, across, height, width, bool(turned))

    @property
    def split(self) -> tuple[Axis, int]:
        """The axis that threads share, and how much of it makes a block."""
        axes = [(axis, 1) for axis in self.outer] + [(self.down, self.height), (self.across, self.width)]
        axis, unit = next((each for each in axes if each[0].extent > each[1]), axes[-1])
        elements = nest.size([each for each, _ in axes]) // axis.extent * unit
        return axis, unit * ceil_div(BLOCK_ELEMENTS, elements)

    def offsets(self, operand: int, height: int, width: int) -> list[int]:
        down, across = self.down.offsets(operand, height), self.across.offsets(operand, width)
        return [i + j for j in across for i in down] if self.by_columns else [i + j for i in down for j in across]

    def cycles(self, expr: Expr, output: Tensor, isa: Isa) -> float:
        scattered = sum(abs(stride) > 1 for stride in self.across.strides) * (0.2 if self.by_columns else 1)
        each = elementwise.work(expr, isa) + Work(scattered, scattered, output.dtype.itemsize / isa.vector_bytes)
        height, width = min(self.height, self.down.extent), min(self.width, self.across.extent)
        tile = each * max(height * width, isa.stride / 4) + Work(scalar=3 + len(self.across.strides))
        count = nest.size(self.outer) * ceil_div(self.down.extent, height) * ceil_div(self.across.extent, width)
        return isa.cycles(tile) * count + 5

    def emit(self, frame: Frame, expr: Expr, pointers: Sequence[Pointer]) -> None:
        """`pointers` are those of the expression's inputs, then the output's."""

        def line(row: Index, height: int) -> None:
            def tile(column: Index, width: int) -> None:
                here = self.across.advance(self.down.advance(starts, row), column)
                value = frame.evaluate(expr, height * width, lambda i: here[i].gather(self.offsets(i, height, width)))
                here[-1].scatter(self.offsets(-1, height, width), value)

            pieces(frame.f, self.across.extent, self.width, tile)

        with nest.loops(frame.f, self.outer, pointers) as starts:
            pieces(frame.f, self.down.extent, self.height, line)

    def narrowed(self, axis: Axis, extent: int) -> Sweep:
        def cut(each: Axis) -> Axis:
            return replace(each, extent=extent) if each is axis else each

        return replace(self, outer=[cut(each) for each in self.outer], down=cut(self.down), across=cut(self.across))


def _sweep(node: Node, by_rows: bool, isa: Isa) -> Sweep:
    return Sweep.of(node.output.shape, [*node.inputs, node.output], nest.within_row(node.output.rank, by_rows), isa)


def variants(node: Node, isa: Isa) -> list[Variant]:
    op, output = node.op, node.output
    if not isinstance(op, ops.Map):
        return []
    in_place, sweep = overwritable(node, range(len(node.inputs))), _sweep(node, False, isa)
    axis, block = sweep.split
    cycles, blocks = sweep.cycles(op.expr, output, isa), ceil_div(axis.extent, block)
    found = [Variant("raster", "whole", cycles, (None,) * len(node.inputs), blocks=blocks, in_place=in_place)]
    if output.rows > 1:
        cycles = prod(output.shape[:-2]) * _sweep(node, True, isa).cycles(op.expr, output, isa)
        found.append(Variant("raster", "by rows", cycles, row_windows(node), output.rows, in_place=in_place))
    return found


def emit(frame: Frame) -> None:
    op, by_rows = frame.node.op, frame.variant.tuning == "by rows"
    assert isinstance(op, ops.Map)
    sweep = _sweep(frame.node, by_rows, frame.isa)
    axis, size = sweep.split

    def block(first: Index, count: int) -> None:
        sweep.narrowed(axis, count).emit(frame, op.expr, axis.advance(starts, first))

    with nest.each_row(frame, [*frame.inputs, frame.output], by_rows) as starts:
        frame.each_block(axis.extent, axis.extent if by_rows else size, block)


FAMILY = Family(variants, emit)
