"""Reductions. The work-items of a group may each fold a slice of the terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING

from edge.graph import Node, ops
from edge.kernels import nest
from edge.kernels.isa import Work
from edge.kernels.opencl.method import SLICES, Launch, Method, access, evaluation, finishing, widths
from edge.kernels.opencl.raster import moving
from edge.kernels.reduce import COMBINE, Folding, Layer
from edge.sizes import ceil_div
from edge.targets import Gpu

if TYPE_CHECKING:
    from edge.kernels.opencl.item import Item


def _layer(node: Node, lanes: int = 1, partials: int = 1) -> Layer:
    op, operands, shape = node.op, [*node.inputs, node.output], node.inputs[0].shape
    assert isinstance(op, ops.Reduce)
    kept = nest.axes_of(shape, operands, [axis for axis in range(len(shape)) if axis not in op.axes])
    return Layer(op, kept, nest.axes_of(shape, operands, sorted(op.axes)), lanes, partials)


@dataclass(frozen=True)
class Reduction(Method):
    family = "reduce"

    lanes: int  # outputs of one work-item
    partials: int  # or else terms that it takes at a time
    slices: int

    @staticmethod
    def candidates(node: Node, gpu: Gpu) -> Iterator[Method]:
        if not isinstance(node.op, ops.Reduce):
            return
        layer, folds = _layer(node), node.op.kind in COMBINE
        shapes = [(lanes, 1) for lanes in widths(layer.kept[-1].extent, 4)]
        shapes += [(1, partials) for partials in widths(layer.folded[-1].extent, 4)[1:] if folds]
        for (lanes, partials), slices in product(shapes, SLICES if folds else (1,)):
            if slices * partials <= nest.size(layer.folded):
                yield Reduction(lanes, partials, slices)

    def launches(self, node: Node) -> list[Launch]:
        layer, width = _layer(node), self.lanes * self.partials
        along = layer.folded[-1] if self.partials > 1 else layer.kept[-1]
        step = replace(evaluation(layer.op.term, width), loads=0) + moving(along, width, 0, node.inputs[0])
        work = (step + Work(width + 6 * len(layer.folded))) * ceil_div(
            nest.size(layer.folded), self.partials * self.slices
        )
        last = (access(4 * self.lanes) + Work(4)) * (self.slices - 1) + finishing(node, self.lanes)
        extents = (*(axis.extent for axis in layer.kept[:-1]), layer.kept[-1].extent // self.lanes)
        return [Launch(self.emit, extents, work, 32, self.slices, last)]

    def emit(self, item: Item) -> None:
        f, layer = item.f, _layer(item.node, self.lanes, self.partials)
        folding, width = Folding(item, layer, self.lanes), self.lanes * self.partials
        starts = item.starts(layer.kept, [*item.place[:-1], item.place[-1] * self.lanes])
        if layer.op.kind not in COMBINE:
            folding.finish(folding.search(starts), starts)
            return
        extents = [*(axis.extent for axis in layer.folded[:-1]), layer.folded[-1].extent // self.partials]
        steps, total = nest.size(layer.folded) // self.partials, f.variable(folding.start(width))
        trips = ceil_div(steps, self.slices)
        with (
            f.loop(trips) as trip,
            item.below(step := f.let(trip * self.slices + item.slice), steps, trips * self.slices - 1),
        ):
            *outer, last = item.unravel(step, extents)
            here = item.starts(layer.folded, [*outer, last * self.partials], starts)
            term = folding.term(here, layer.folded[-1] if self.partials > 1 else layer.kept[-1], width)
            total.set(folding.combine(total.get(), term))
        with item.gathered([reduce(folding.combine, total.get().split(self.lanes))], folding.combine) as (result,):
            folding.finish(result, starts)
