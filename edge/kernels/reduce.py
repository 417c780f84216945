"""Reductions. Vectors run along the last axis: its lanes are outputs if it is kept, and partial results if not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Literal

from edge.graph import Node, ops
from edge.graph.meaning import identity
from edge.kernels import elementwise, nest
from edge.kernels.costs import finishing
from edge.kernels.frame import Family, Frame, pieces, row_windows
from edge.kernels.isa import Isa, Work
from edge.kernels.nest import Axis
from edge.kernels.vectors import whole_vector
from edge.plan.variant import Variant
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.values import Index, Pointer, Value

Mode = Literal["whole", "by rows", "accumulating"]
COMBINE = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


@dataclass
class Layer:
    op: ops.Reduce
    kept: list[Axis]
    folded: list[Axis]
    lanes: int  # outputs computed together
    partials: int  # lanes that share one output

    @staticmethod
    def of(node: Node, mode: object, isa: Isa) -> Layer:
        op, operands, shape = node.op, [*node.inputs, node.output], node.inputs[0].shape
        assert isinstance(op, ops.Reduce)
        chosen = nest.within_row(len(shape), mode != "whole")
        kept = nest.axes_of(shape, operands, [axis for axis in chosen if axis not in op.axes])
        folded = nest.axes_of(shape, operands, [axis for axis in chosen if axis in op.axes])
        along_last = max((axis for axis in chosen if shape[axis] > 1), default=-1) in op.axes
        width = 4 * isa.lanes(op.term.dtype)
        if along_last and mode != "accumulating":
            return Layer(op, kept, folded, 1, 1 if op.kind.startswith("arg") else width)
        return Layer(op, kept, folded, width, 1)


def _modes(node: Node, op: ops.Reduce) -> list[Mode]:
    x = node.inputs[0]
    if x.rows == 1 or any(x.shape[axis] > 1 for axis in op.axes if axis < x.rank - 3):
        return ["whole"]
    if x.rank - 3 not in op.axes:
        return ["whole", "by rows"]
    streams = node.output.size == node.output.shape[-1] == x.shape[-1] and x.size == x.rows * x.shape[-2] * x.shape[-1]
    return ["whole", "accumulating"] if streams and op.kind in COMBINE and x.rank - 2 in op.axes else ["whole"]


def variants(node: Node, isa: Isa) -> list[Variant]:
    op, x, found = node.op, node.inputs[0] if node.inputs else node.output, []
    if not isinstance(op, ops.Reduce):
        return []
    terms = elementwise.reads(op.term)
    for mode in _modes(node, op):
        layer, streams = Layer.of(node, mode, isa), mode == "accumulating"
        width = max(layer.lanes, layer.partials)
        step = (elementwise.work(op.term, isa) + Work(op.term.dtype.itemsize / isa.vector_bytes)) * width + Work(
            scalar=4
        )
        steps = x.size / min(width, (layer.folded if layer.lanes == 1 else layer.kept)[-1].extent or 1)
        ends = finishing(node, isa) * max(layer.lanes, 4) + Work(vector=8, scalar=8)
        cycles = isa.cycles(step) * steps + isa.cycles(ends) * node.output.size / layer.lanes * (
            x.rows if streams else 1
        )
        windows = [
            None if mode == "whole" or (streams and i not in terms) else w for i, w in enumerate(row_windows(node))
        ]
        accumulator = x.shape[-1] * op.term.dtype.itemsize if streams else 0
        blocks = ceil_div(layer.kept[0].extent, layer.lanes if len(layer.kept) == 1 else 1)
        rows = 1 if mode == "whole" else x.rows
        found.append(Variant("reduce", mode, cycles, tuple(windows), rows, blocks=blocks, accumulator=accumulator))
    return found


class Folding:
    """Computes `count` neighbouring outputs."""

    def __init__(self, frame: Frame, layer: Layer, count: int) -> None:
        self.frame, self.layer, self.op, self.count = frame, layer, layer.op, count

    def start(self, lanes: int) -> Value:
        return self.frame.f.const(identity(self.op.kind, self.op.term.dtype), self.op.term.dtype, whole_vector(lanes))

    def combine(self, a: Value, b: Value) -> Value:
        return elementwise.operate(self.frame.isa, COMBINE[self.op.kind], a, b)

    def term(self, pointers: Sequence[Pointer], axis: Axis, count: int) -> Value:
        return self.frame.evaluate(self.op.term, count, lambda i: pointers[i].gather(axis.offsets(i, count)))

    def fold(self, total: Value, pointers: Sequence[Pointer]) -> Value:
        """Takes everything along the folded axes into `total`."""
        f, (*outer, last), partials = self.frame.f, self.layer.folded, total.lanes if self.layer.lanes == 1 else 1
        running = f.variable(total)

        def take(first: Index, count: int) -> None:
            here = last.advance(starts, first)
            value = self.term(here, last, count) if partials > 1 else self.term(here, self.layer.kept[-1], self.count)
            if count < partials:
                value = f.join([value.resize(count), self.start(partials).resize(partials - count)])
            running.set(self.combine(running.get(), value))

        with nest.loops(f, outer, pointers) as starts:
            pieces(f, last.extent, partials, take)
        return running.get()

    def reduce(self, pointers: Sequence[Pointer]) -> Value:
        if self.op.kind not in COMBINE:
            return self.search(pointers)
        if self.layer.lanes > 1:
            return self.fold(self.start(self.count), pointers)
        total = self.fold(self.start(min(self.layer.partials, self.layer.folded[-1].extent)), pointers)
        while total.lanes > 1:
            total = reduce(self.combine, total.split(total.lanes // 2))
        return total

    def search(self, pointers: Sequence[Pointer]) -> Value:
        """The first place of the greatest or the least. As in numpy, NaN beats both."""
        f, compare, (axis,) = self.frame.f, self.frame.isa.compare, self.layer.folded

        def step(index: Index, found: list[Value]) -> list[Value]:
            best, place = found
            value = self.term(axis.advance(pointers, index), self.layer.kept[-1], self.count)
            better = compare("LT", *((best, value) if self.op.kind == "argmax" else (value, best)))
            if value.dtype.kind == "f":
                better = better | ((compare("EQ", value, value) ^ True) & compare("EQ", best, best))
            return [better.select(value, best), better.select(f.value(index, "int32").splat(place.lanes), place)]

        return f.fold(axis.extent, [self.start(self.count), f.const(0, "int32", whole_vector(self.count))], step)[1]

    def finish(self, total: Value, pointers: Sequence[Pointer]) -> None:
        across, count = self.layer.kept[-1], self.count
        if self.op.epilogue:
            total = self.frame.evaluate(
                self.op.epilogue, count, lambda i: pointers[i].gather(across.offsets(i, count)), total
            )
        pointers[-1].scatter(across.offsets(-1, count), total)


def emit(frame: Frame) -> None:
    f, mode = frame.f, frame.variant.tuning
    layer, views = Layer.of(frame.node, mode, frame.isa), [*frame.inputs, frame.output]
    across = layer.kept[-1]

    def outputs(starts: Sequence[Pointer], first: Index, count: int) -> None:
        folding, here = Folding(frame, layer, count), across.advance(starts, first)
        folding.finish(folding.reduce(here), here)

    def accumulate(first: Index, count: int) -> None:
        folding, (begin, end) = Folding(frame, layer, count), frame.rows
        saved, total = (
            frame.accumulator(layer.op.term.dtype) + first,
            f.variable(Folding(frame, layer, count).start(count)),
        )
        with f.when(begin > 0):
            total.set(saved.load(count).resize(whole_vector(count)))
        with nest.each_row(frame, views, True) as starts:
            total.set(folding.fold(total.get(), across.advance(starts, first)))
        saved.store(total.get().resize(count))
        with f.when(f.equal(end, frame.variant.rows)):
            folding.finish(total.get(), across.advance([view.pointer for view in views], first))

    if mode == "accumulating":
        frame.each_block(across.extent, layer.lanes, accumulate)
        return
    with nest.each_row(frame, views, mode == "by rows") as starts:
        if len(layer.kept) == 1:
            frame.each_block(across.extent, layer.lanes, lambda first, count: outputs(starts, first, count))
            return
        with (
            f.loop(*frame.blocks) as block,
            nest.loops(f, layer.kept[1:-1], layer.kept[0].advance(starts, block)) as inner,
        ):
            pieces(f, across.extent, layer.lanes, lambda first, count: outputs(inner, first, count))


FAMILY = Family(variants, emit)
