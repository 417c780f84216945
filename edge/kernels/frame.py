"""What every kernel starts from: its operands, its range and its epilogue."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from edge.graph import Array, Expr, Node, Shape, Tensor
from edge.kernels import elementwise
from edge.kernels.isa import Isa
from edge.kernels.vectors import whole_vector
from edge.plan.variant import Kernel, Variant, Window

if TYPE_CHECKING:
    from edge.kernels.function import Function
    from edge.kernels.values import Index, Pointer, Value


@dataclass(frozen=True)
class Family:
    """One loop nest. Only `emit` may need TVM."""

    variants: Callable[[Node, Isa], list[Variant]]  # none, if it cannot compute the node
    emit: Callable[[Frame], None]
    pack: Callable[[Kernel, Isa], list[Array]] = lambda kernel, isa: []


@dataclass(frozen=True, eq=False)
class View:
    """A tensor in memory, whose rows may lie in a ring."""

    pointer: Pointer
    shape: Shape
    strides: Shape
    ring: int = 0

    def at(self, *place: Index) -> Pointer:
        """The element at the first axes' indices."""
        pointer = self.pointer
        for axis, index in enumerate(place):
            if self.ring and axis == len(self.shape) - 3:
                index = pointer.f.divmod(index, self.ring)[1]
            pointer += index * self.strides[axis] if self.strides[axis] else 0
        return pointer

    def lanes(self, count: int) -> list[int]:
        """Offsets of neighbours along the last axis."""
        return [lane * self.strides[-1] for lane in range(count)]


class Frame:
    def __init__(self, f: Function, kernel: Kernel, isa: Isa) -> None:
        self.f, self.isa, self.node, self.variant = f, isa, kernel.node, kernel.variant
        tensors = [*self.node.inputs, *self.node.outputs]
        pointers = [f.operand(number, tensor.dtype) for number, tensor in enumerate(tensors)]
        if kernel.in_place is not None:  # one pointer, so that LLVM knows of the overlap
            pointers[kernel.in_place] = pointers[len(self.node.inputs)]
        views = [View(p, t.shape, t.strides, ring) for p, t, ring in zip(pointers, tensors, kernel.rings, strict=True)]
        self.inputs, self.outputs = views[: len(self.node.inputs)], views[len(self.node.inputs) :]
        self.output, self.epilogue = self.outputs[0], elementwise.epilogue(self.node)
        self._first_extra = len(tensors)
        tables, self._small = elementwise.tables(self.node), elementwise.small_multipliers(self.node)
        self._tables = {key: f.operand(len(tensors) + 2 + i, tables[key].dtype) for i, key in enumerate(tables)}
        # An extent of 1 is always computed whole, and a constant range makes for simpler code.
        self.rows = f.rows if self.variant.rows > self.variant.granule else (0, self.variant.rows)
        self.blocks = f.blocks if self.variant.blocks > 1 else (0, 1)

    def scratch(self, dtype: DTypeLike) -> Pointer:
        return self.f.operand(self._first_extra, dtype)

    def accumulator(self, dtype: DTypeLike) -> Pointer:
        return self.f.operand(self._first_extra + 1, dtype)

    def packed(self, number: int, dtype: DTypeLike) -> Pointer:
        """One of the arrays that the family's `pack` returned."""
        return self.f.operand(self._first_extra + 2 + len(self._tables) + number, dtype)

    @contextmanager
    def granules(self) -> Iterator[tuple[Index, Index]]:
        """Each granule of the range: its first row, and how many rows it has."""
        (begin, end), size = self.rows, self.variant.granule
        with self.f.loop(self.f.divmod(end - begin + size - 1, size)[0]) as number:
            first = self.f.let(begin + number * size)
            yield first, size if self.variant.rows % size == 0 else self.f.minimum(size, end - first)

    def each_block(self, extent: int, size: int, body: Callable[[Index, int], None]) -> None:
        """Calls body(first, count) for the range's blocks, which cut `extent` into pieces of `size`."""
        (begin, end), (whole, left) = self.blocks, divmod(extent, size)
        if whole:
            with self.f.loop(begin, self.f.minimum(end, whole) if left else end) as block:
                body(block * size, size)
        if left:
            with self.f.when(end > whole):
                body(whole * size, left)

    def evaluate(self, expr: Expr, count: int, read: Callable[[int], Value], result: Value | None = None) -> Value:
        """An expression on `count` lanes, and on as many more as make a whole vector."""
        lanes = whole_vector(count)
        result = result.resize(lanes) if result else None
        return elementwise.evaluate(self.f, self.isa, expr, lanes, read, self._tables, result, self._small)

    def finish(self, result: Value, count: int, locate: Callable[[View], Pointer]) -> None:
        """Passes `count` neighbouring results through the epilogue and stores them. `locate` finds the first."""
        self.finish_all([(result, locate)], count)

    def finish_all(self, results: Sequence[tuple[Value, Callable[[View], Pointer]]], count: int) -> None:
        """Several such runs, as one vector: narrow ones then share registers, and long expressions interleave."""
        width, epilogue = whole_vector(count), self.epilogue

        def read(number: int) -> Value:
            view = self.inputs[number]
            return self.f.join([locate(view).gather(view.lanes(count)).resize(width) for _, locate in results])

        value = self.f.join([result.resize(width) for result, _ in results])
        value = self.evaluate(epilogue, value.lanes, read, value) if epilogue else value
        for piece, (_, locate) in zip(self.isa.split(value, width), results, strict=False):
            locate(self.output).scatter(self.output.lanes(count), piece)


def pieces(f: Function, extent: int, size: int, body: Callable[[Index, int], None]) -> None:
    """Calls body(first, count) in a loop over whole pieces of `size`, and once more for what is left."""
    whole, left = divmod(extent, size)
    if whole:
        with f.loop(whole) as piece:
            body(piece * size, size)
    if left:
        body(whole * size, left)


def row_windows(node: Node, *leading: Window | None) -> tuple[Window | None, ...]:
    """`leading` for the first inputs. The others are read element for element, so row for row."""
    rest = [Window() if _has_rows(x) else None for x in node.inputs[len(leading) :]]
    return (*leading, *rest)


def _has_rows(x: Tensor) -> bool:
    return x.rank >= 3 and not x.is_constant and x.strides[-3] != 0


def overwritable(node: Node, candidates: Sequence[int]) -> tuple[int, ...]:
    """Those of the inputs read element for element that the output can replace."""
    inputs = node.inputs
    return tuple(i for i in candidates if inputs[i].dtype == node.output.dtype and not inputs[i].is_constant)
