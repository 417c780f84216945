"""Makes graphs: infers shapes, folds constants, skips empty tensors, and copies only where a view will not do.

Operands that do not fit together raise ValueError; the caller knows which of the user's ops to blame.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import Any, Literal
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike

from edge.graph import limits, ops
from edge.graph.expr import Expr, read
from edge.graph.meaning import compute, sum_dtype
from edge.graph.ops import Graph, Node, Slide
from edge.graph.tensor import Buffer, Quant, Tensor, memory_order

POINT = Slide()


class _Allowance:
    """Keeps the cost of folding in proportion to the model's own constants. What it refuses is left to run time."""

    def __init__(self) -> None:
        self._elements = 2**25
        self._counted: WeakSet[Buffer] = WeakSet()

    def grants(self, node: Node) -> bool:
        self._elements += 32 * sum(
            buffer.size for buffer in {x.buffer for x in node.inputs} if buffer not in self._counted
        )
        self._counted.update(x.buffer for x in [*node.inputs, node.output])
        cost = max(node.macs // 64, *(x.size for x in [*node.inputs, node.output]))
        if isinstance(node.op, ops.Conv | ops.Pool):
            cost += node.op.down.size * node.op.across.size * (node.output.size + 1024)
        if isinstance(node.op, ops.Suppress):
            cost *= node.op.count
        if cost > max(self._elements, 1024):
            return False
        self._elements -= cost
        return True


class Builder:
    def __init__(self) -> None:
        self.graph = Graph()
        self.sources: tuple[str, ...] = ()  # given to the nodes that are added next
        self._copies: dict[Tensor, Tensor] = {}
        self._folding = _Allowance()

    def nested(self) -> "Builder":
        """A builder for a branch or a loop's body."""
        inner = Builder()
        inner.sources, inner._folding = self.sources, self._folding
        return inner

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike, quant: Quant | None = None) -> Tensor:
        self.graph.inputs[name] = Tensor.new(name, shape, dtype, quant)
        return self.graph.inputs[name]

    def output(self, name: str, x: Tensor) -> None:
        taken = [*self.graph.inputs.values(), *self.graph.outputs.values()]
        taken += [state.current for state in self.graph.states.values()]
        if not x.is_whole or x.is_constant or any(x.buffer is other.buffer for other in taken):
            copy = Tensor.new(name, x.shape, x.dtype)
            if x.size:
                self.graph.nodes.append(Node(ops.Map(read(0, x.dtype)), [x.with_quant(None)], [copy], self.sources))
            x = copy.with_quant(x.quant)
        self.graph.outputs[name] = x

    def add(
        self, op: ops.Op, inputs: Sequence[Tensor], shape: Sequence[int], dtype: DTypeLike, quant: Quant | None = None
    ) -> Tensor:
        limits.check_size(shape, dtype)
        limits.NODES.check(len(self.graph.nodes))
        output = Tensor.new(self.sources[0] if self.sources else op.name, shape, dtype, quant)
        node = Node(op, list(inputs), [output], self.sources)
        if not output.size:
            output.buffer.data = np.empty(0, dtype)
        elif all(x.is_constant or not x.size for x in inputs) and self._folding.grants(node):
            output.buffer.data = compute(node, {})[0].ravel()
        else:
            self.graph.nodes.append(node)
        return output

    def dense(self, x: Tensor) -> Tensor:
        if x.is_dense:
            return x
        if x.quant and len(x.quant.scale) > 1:
            return Tensor.quantized(x.data, *x.quant_arrays(), x.buffer.name)
        if x not in self._copies:
            self._copies[x] = self.add(ops.Map(read(0, x.dtype)), [x.with_quant(None)], x.shape, x.dtype)
        return self._copies[x].with_quant(x.quant)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """A copy, where one is needed, keeps x's order in memory as far as the two shapes allow."""
        if view := x.reshape(shape):
            return view
        runs = _matching_runs(x.shape, shape)
        if not x.is_constant:
            steps = [
                min((abs(x.strides[a]) for a in old if x.strides[a] and x.shape[a] > 1), default=0) for old, _ in runs
            ]
            outline = Tensor(x.buffer, (2,) * len(runs), tuple(steps))
            runs = [runs[place] for place in memory_order([outline])]
        before, after = ([axis for run in side for axis in run] for side in zip(*runs, strict=True))
        view = self.dense(x.transpose(before)).reshape([shape[axis] for axis in after])
        assert view
        return _restored(view, after)

    def map(self, function: Callable[..., Expr], *inputs: Tensor) -> Tensor:
        """Elementwise, with broadcasting. `function` gets one expression for each input."""
        expr = function(*(read(index, x.real_dtype) for index, x in enumerate(inputs)))
        return self._map(expr, inputs, expr.dtype)

    def real(self, x: Tensor) -> Tensor:
        """The real numbers that a quantised tensor stands for."""
        return self.map(lambda x: x, x) if x.quant else x

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        return x if x.real_dtype == dtype else self.map(lambda x: x.cast(dtype), x)

    def quantize(self, x: Tensor, dtype: DTypeLike, quant: Quant) -> Tensor:
        if (x.dtype, x.quant) == (dtype, quant):
            return x
        return self._map(read(0, x.real_dtype), [x], dtype, quant)

    def _map(self, expr: Expr, inputs: Sequence[Tensor], dtype: DTypeLike, quant: Quant | None = None) -> Tensor:
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        spread = [x.broadcast(shape) for x in inputs]
        order = memory_order(spread)
        output = self.add(ops.Map(expr), [x.transpose(order) for x in spread], [shape[a] for a in order], dtype, quant)
        return _restored(output, order)

    def conv(
        self,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None = None,
        down: Slide = POINT,
        across: Slide = POINT,
        groups: int = 1,
    ) -> Tensor:
        """x is [N, H, W, C] and the weights are [O, KH, KW, C / groups]."""
        filters, height, width, depth = weights.shape
        if (height, width, depth * groups) != (down.size, across.size, x.shape[3]) or filters % groups:
            raise ValueError(f"weights {weights.shape} in {groups} groups do not fit an input of {x.shape}")
        if not weights.is_constant or (bias and not bias.is_constant):
            raise ValueError("the weights and the bias of a convolution must be constants")
        dtype = sum_dtype(x.real_dtype)
        bias = Tensor.constant(np.zeros(filters, dtype)) if bias is None else bias.broadcast([filters])
        inputs = [self._channels_last(x), weights, bias]
        return self.add(ops.Conv(down, across, groups), inputs, (*_slid(x, down, across), filters), dtype)

    def linear(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        """[..., K] by constant weights [O, K]."""
        filters, depth = weights.shape
        image = x if x.rank == 4 else self.reshape(x, (1, 1, prod(x.shape[:-1]), x.shape[-1]))
        product = self.conv(image, self.reshape(weights, (filters, 1, 1, depth)), bias)
        return self.reshape(product, (*x.shape[:-1], filters))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """[..., M, K] by [..., K, N], with the leading axes broadcast."""
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        if a.real_dtype.kind != "f" and a.real_dtype not in ("int8", "int16"):
            rows, columns = self.reshape(a, (*a.shape, 1)), self.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
            total = self.reduce("sum", [-2], rows, columns, term=Expr.__mul__)
            return self.reshape(total, (*total.shape[:-2], b.shape[-1]))
        if b.is_constant and a.size and prod(b.shape[:-2]) == 1:
            product = self.linear(a, self.reshape(b, b.shape[-2:]).transpose((1, 0)))
            return self.reshape(product, (1,) * (b.rank - a.rank) + product.shape)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        inputs = [x.broadcast((*batch, *x.shape[-2:])) for x in (self._channels_last(a), b)]
        return self.add(ops.MatMul(), inputs, (*batch, a.shape[-2], b.shape[-1]), sum_dtype(a.real_dtype))

    def pool(self, kind: Literal["max", "sum"], x: Tensor, down: Slide, across: Slide) -> Tensor:
        dtype = sum_dtype(x.real_dtype) if kind == "sum" else x.real_dtype
        shape = (*_slid(x, down, across), x.shape[3])
        return self.add(ops.Pool(kind, down, across), [self._channels_last(x)], shape, dtype)

    def reduce(
        self, kind: Any, axes: Sequence[int], *inputs: Tensor, term: Callable[..., Expr] = lambda x: x
    ) -> Tensor:
        """Folds term(*inputs) along `axes`, which stay with length 1."""
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        spread = [x.broadcast(shape) for x in inputs]
        order = memory_order(spread)
        folded = tuple(sorted({order.index(axis % len(shape)) for axis in axes}))
        if not kind.startswith("arg") and all(shape[axis] == 1 for axis in axes):
            return self.map(term, *inputs)
        expr = term(*(read(index, x.real_dtype) for index, x in enumerate(inputs)))
        kept = [1 if place in folded else shape[axis] for place, axis in enumerate(order)]
        dtype = "int32" if kind.startswith("arg") else expr.dtype
        output = self.add(ops.Reduce(kind, folded, expr), [x.transpose(order) for x in spread], kept, dtype)
        return _restored(output, order)

    def softmax(self, x: Tensor, axis: int = -1, beta: float = 1.0) -> Tensor:
        order = [a for a in memory_order([x]) if a != axis % x.rank] + [axis % x.rank]
        moved = x.transpose(order)
        return _restored(self.add(ops.Softmax(beta), [moved], moved.shape, x.real_dtype), order)

    def concat(self, inputs: Sequence[Tensor], axis: int) -> Tensor:
        """Keeps the quantisation if all inputs share it, and otherwise joins real numbers."""
        axis %= inputs[0].rank
        if len({(x.real_dtype, x.rank, x.shape[:axis], x.shape[axis + 1 :]) for x in inputs}) > 1:
            raise ValueError(f"cannot join {', '.join(f'{x.real_dtype}{x.shape}' for x in inputs)} along axis {axis}")
        inputs = [x for x in inputs if x.shape[axis]] or inputs[:1]
        if len(inputs) == 1:
            return inputs[0]
        dtype, quant = inputs[0].dtype, inputs[0].quant
        if all((x.dtype, x.quant) == (dtype, quant) for x in inputs) and (not quant or len(quant.scale) == 1):
            inputs = [x.with_quant(None) for x in inputs]
        else:
            dtype, quant = inputs[0].real_dtype, None
        order = memory_order(inputs)
        shape = [sum(x.shape[a] for x in inputs) if a == axis else inputs[0].shape[a] for a in order]
        output = self.add(ops.Concat(order.index(axis)), [x.transpose(order) for x in inputs], shape, dtype)
        return _restored(output, order).with_quant(quant)

    def pad(self, x: Tensor, pads: Sequence[tuple[int, int]], fill: Tensor | float) -> Tensor:
        """Adds (before, after) elements along each axis. `fill` is a scalar tensor, or the value as x stores it."""
        fill = fill if isinstance(fill, Tensor) else Tensor.constant(fill, x.dtype, x.quant)
        for axis in reversed(memory_order([x])):
            before, after = (fill.broadcast((*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in pads[axis])
            x = self.concat([before, x, after], axis)
        return x

    def gather(self, table: Tensor, indices: Tensor, axis: int) -> Tensor:
        axis %= table.rank
        if table.quant and len(table.quant.scale) > 1:
            table = self.real(table)
        if indices.real_dtype.kind not in "iu":
            raise ValueError(f"indices must be integers, not {indices.real_dtype}")
        if indices.size and not table.shape[axis]:
            raise ValueError(f"there is nothing to gather along axis {axis} of {table.shape}")
        if indices.rank == 1 and not table.is_constant and (order := memory_order([table])) != sorted(order):
            return _restored(self._gather(table.transpose(order), indices, order.index(axis)), order)
        return self._gather(table, indices, axis)

    def _gather(self, table: Tensor, indices: Tensor, axis: int) -> Tensor:
        shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
        return self.add(ops.Gather(axis), [table.with_quant(None), indices], shape, table.dtype).with_quant(table.quant)

    def _channels_last(self, x: Tensor) -> Tensor:
        """Vectors run along the last axis, and a copy costs less than gathering them again and again."""
        return x if x.strides[-1] == 1 or x.shape[-1] == 1 else self.dense(x)


def _slid(x: Tensor, down: Slide, across: Slide) -> tuple[int, int, int]:
    padded = [n + slide.before + slide.after for n, slide in zip(x.shape[1:3], (down, across), strict=True)]
    limits.check_size((x.shape[0], *padded, x.shape[3]), x.dtype)
    height, width = down.positions(x.shape[1]), across.positions(x.shape[2])
    if min(height, width) < 1 and x.size:
        raise ValueError(f"a {down.span}x{across.span} window does not fit an input of {x.shape[1]}x{x.shape[2]}")
    return x.shape[0], max(height, 0), max(width, 0)


def _matching_runs(old: Sequence[int], new: Sequence[int]) -> list[tuple[range, range]]:
    """Cuts two shapes of one size into as many runs of axes as can be, so that each pair of runs has one size."""
    cuts = [{size: end for end, size in enumerate(accumulate(shape, mul), 1)} for shape in (old, new)]
    ends = [(0, 0), *((end, cuts[1][size]) for size, end in cuts[0].items() if size in cuts[1])]
    return [(range(a, b), range(c, d)) for (a, c), (b, d) in pairwise(ends)]


def _restored(x: Tensor, order: Sequence[int]) -> Tensor:
    return x.transpose([order.index(axis) for axis in range(x.rank)])
