"""Reductions and softmax."""

from collections.abc import Callable
from functools import partial
from math import prod

from edge.graph import Builder, Expr, Tensor
from edge.graph.expr import call
from edge.importers.lowering import statistics
from edge.importers.lowering.movement import axis_of, flip, positions, without
from edge.importers.lowering.statistics import in_float32, widened
from edge.importers.onnx.registry import Ints, op

Reducer = Callable[[Builder, Tensor, Ints], Tensor]


def _fold(kind: str, term: Callable[[Expr], Expr] = lambda x: x, then: str = "") -> Reducer:
    def reducer(b: Builder, x: Tensor, axes: Ints) -> Tensor:
        total = b.reduce(kind, axes, x, term=lambda x: term(widened(x)))
        return b.cast(b.map(in_float32(partial(call, then)), total) if then else total, x.real_dtype)

    return reducer


REDUCERS: dict[str, Reducer] = {
    "ReduceSum": _fold("sum"),
    "ReduceProd": _fold("prod"),
    "ReduceMax": _fold("max"),
    "ReduceMin": _fold("min"),
    "ReduceL1": _fold("sum", partial(call, "abs")),
    "ReduceL2": _fold("sum", lambda x: x * x, "sqrt"),
    "ReduceSumSquare": _fold("sum", lambda x: x * x),
    "ReduceLogSum": _fold("sum", then="log"),
    "ReduceMean": statistics.mean,
    "ReduceLogSumExp": statistics.log_sum_exp,
}


def _reduce(
    reducer: Reducer, b: Builder, x: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    axes = sorted({axis_of(axis, x.rank) for axis in axes}) if axes or noop_with_empty_axes else range(x.rank)
    folded = reducer(b, x, axes)
    return folded if keepdims else without(b, folded, axes)


def _arg(kind: str, b: Builder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    if select_last_index:
        index = b.map(lambda index: x.shape[axis] - 1 - index, b.reduce(kind, [axis], flip(x, [axis])))
    else:
        index = b.reduce(kind, [axis], x)
    return b.cast(index if keepdims else without(b, index, [axis]), "int64")


def _hardmax(b: Builder, x: Tensor, axis: int) -> Tensor:
    winner = b.reduce("argmax", [axis], x)
    return b.map(lambda winner, place: call("eq", winner, place).cast(x.real_dtype), winner, positions(x.shape, axis))


def _softmax(b: Builder, x: Tensor, axis: int) -> Tensor:
    """Half floats round after each step, as the standard's definition does."""
    if x.real_dtype != "float16":
        return b.softmax(x, axis)
    powers = b.map(lambda x, peak: in_float32(partial(call, "exp"))(x - peak), x, b.reduce("max", [axis], x))
    total = b.reduce("sum", [axis], powers, term=widened)
    return b.map(in_float32(Expr.__truediv__), powers, b.cast(total, "float16") if x.shape[axis] < 2**15 else total)


def _along_axis(
    function: Callable[[Builder, Tensor, int], Tensor], b: Builder, x: Tensor, *, axis: int | None = None, opset: int
) -> Tensor:
    """Before opset 13, the axes from `axis` on count as one."""
    axis = axis_of((-1 if opset >= 13 else min(1, x.rank - 1)) if axis is None else axis, x.rank)
    if opset >= 13 or prod(x.shape[axis + 1 :]) == 1:
        return function(b, x, axis)
    return b.reshape(function(b, b.reshape(x, (*x.shape[:axis], prod(x.shape[axis:]))), axis), x.shape)


for name, reducer in REDUCERS.items():
    op(name)(partial(_reduce, reducer))
for name in "ArgMax", "ArgMin":
    op(name)(partial(_arg, name.lower()))
op("Softmax")(partial(_along_axis, _softmax))
op("LogSoftmax")(partial(_along_axis, statistics.log_softmax))
op("Hardmax")(partial(_along_axis, _hardmax))
