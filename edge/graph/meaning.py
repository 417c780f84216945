"""What each primitive means, in plain numpy. Constants are folded with it and kernels are tested against it."""

from collections.abc import Iterator, Mapping
from functools import reduce, singledispatch
from typing import Any, cast

import numpy as np

from edge.graph import ops
from edge.graph.expr import MEANINGS, evaluate
from edge.graph.ops import Graph, Node, Slide
from edge.graph.tensor import Array, Buffer, DType, Tensor

Memory = dict[Buffer, Array]


def run(graph: Graph, feeds: Mapping[str, Array], state: dict[str, Array] | None = None) -> dict[str, Array]:
    """The graph's outputs. `state` is updated in place; what it lacks starts from its initial value."""
    state = {} if state is None else state
    memory = trace(graph, feeds, state)
    state |= {name: stored(each.following, memory).copy() for name, each in graph.states.items()}
    return {name: stored(tensor, memory).copy() for name, tensor in graph.outputs.items()}


def trace(graph: Graph, feeds: Mapping[str, Array], state: Mapping[str, Array]) -> Memory:
    """The contents of every buffer after a run."""
    memory = {tensor.buffer: np.ravel(feeds[name]) for name, tensor in graph.inputs.items()}
    memory |= {each.current.buffer: np.ravel(state.get(name, each.initial)) for name, each in graph.states.items()}
    for node in graph.nodes:
        for tensor, value in zip(node.outputs, compute(node, memory), strict=True):
            memory[tensor.buffer] = value.ravel()
    return memory


def stored(tensor: Tensor, memory: Memory) -> Array:
    if not tensor.size:
        return np.empty(tensor.shape, tensor.dtype)
    return tensor.data if tensor.is_constant else tensor.view_of(memory[tensor.buffer])


def compute(node: Node, memory: Memory) -> list[Array]:
    """The stored elements of a node's outputs."""
    inputs = [dequantize(stored(tensor, memory), tensor) for tensor in node.inputs]
    with np.errstate(all="ignore"):
        value = meaning(node.op, inputs)
        if isinstance(node.op, ops.Fusing) and node.op.epilogue:
            value = evaluate(node.op.epilogue, inputs, value)
        values = value if isinstance(value, list) else [value]
        return [np.broadcast_to(quantize(v, t), t.shape) for v, t in zip(values, node.outputs, strict=True)]


def dequantize(elements: Array, tensor: Tensor) -> Array:
    if not tensor.quant:
        return elements
    scale, zero_point = tensor.quant_arrays()
    return np.asarray((elements - zero_point).astype("float32") * scale)


def quantize(real: Array, tensor: Tensor) -> Array:
    """One fp32 multiply, then ties to even."""
    if tensor.quant:
        scale, zero_point = tensor.quant_arrays()
        limits = np.iinfo(tensor.dtype)
        steps = np.nan_to_num(np.rint(real * (np.float32(1) / scale))).astype("float64")
        real = np.clip(steps + zero_point, limits.min, limits.max)
    return np.asarray(real).astype(tensor.dtype, copy=False)


def sum_dtype(dtype: DType) -> DType:
    """The type in which products or windows of `dtype` are added up."""
    return np.dtype("int32") if dtype.kind != "f" and dtype.itemsize < 4 else dtype


def identity(kind: str, dtype: DType) -> Any:
    """The value that changes no reduction of this kind."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if "max" in kind else np.iinfo(dtype).max
    return "min" in kind if dtype.kind == "b" else -np.inf if "max" in kind else np.inf


@singledispatch
def meaning(op: ops.Op, inputs: list[Array]) -> Any:
    """A primitive's result before its epilogue, or a list of results."""
    raise NotImplementedError(op.name)


@meaning.register
def _map(op: ops.Map, inputs: list[Array]) -> Any:
    return evaluate(op.expr, inputs)


def _taps(x: Array, down: Slide, across: Slide, fill: Any) -> Iterator[Array]:
    """For each place in the window, the input elements that it meets."""
    height, width = down.positions(x.shape[1]), across.positions(x.shape[2])
    shape = np.add(x.shape, (0, down.before + down.after, across.before + across.after, 0))
    padded = np.full(shape, fill, x.dtype)
    padded[:, down.before :, across.before :][:, : x.shape[1], : x.shape[2]] = x
    for i, j in np.ndindex(down.size, across.size):
        yield padded[:, i * down.dilation :: down.stride, j * across.dilation :: across.stride][:, :height, :width]


def _narrowed(total: Array, like: Array) -> Array:
    """Sums are taken in float64, which is exact for integers."""
    return total.astype(like.dtype) if like.dtype.kind == "f" else total.astype("int64").astype(sum_dtype(like.dtype))


@meaning.register
def _conv(op: ops.Conv, inputs: list[Array]) -> Any:
    x, weights, bias = inputs[:3]
    depth = weights.shape[3]
    filters = weights.astype("float64").reshape(op.groups, len(weights) // op.groups, -1, depth)
    total, x = bias.astype("float64"), x.astype("float64") - 128 if x.dtype == "uint8" else x.astype("float64")
    for index, tap in enumerate(_taps(x, op.down, op.across, op.padding)):
        grouped = tap.reshape(-1, op.groups, depth).swapaxes(0, 1) @ filters[:, :, index].swapaxes(1, 2)
        total = total + grouped.swapaxes(0, 1).reshape(*tap.shape[:3], len(weights))
    return _narrowed(total, weights)


@meaning.register
def _matmul(op: ops.MatMul, inputs: list[Array]) -> Any:
    return _narrowed(inputs[0].astype("float64") @ inputs[1].astype("float64"), inputs[0])


@meaning.register
def _pool(op: ops.Pool, inputs: list[Array]) -> Any:
    x = inputs[0].astype(sum_dtype(inputs[0].dtype)) if op.kind == "sum" else inputs[0]
    return reduce(np.add if op.kind == "sum" else np.maximum, _taps(x, op.down, op.across, identity(op.kind, x.dtype)))


@meaning.register
def _reduce(op: ops.Reduce, inputs: list[Array]) -> Any:
    terms = np.broadcast_to(evaluate(op.term, inputs), inputs[0].shape)
    if op.kind.startswith("arg"):
        return getattr(np, op.kind)(terms, op.axes[0], keepdims=True).astype("int32")
    wide = terms.astype("float64") if terms.dtype.kind == "f" else terms
    folded = getattr(np, op.kind)(wide, op.axes, keepdims=True, initial=identity(op.kind, terms.dtype))
    return np.asarray(folded).astype(terms.dtype)


@meaning.register
def _softmax(op: ops.Softmax, inputs: list[Array]) -> Any:
    powers = np.exp((inputs[0] - inputs[0].max(-1, keepdims=True)) * op.beta)
    return powers / powers.sum(-1, keepdims=True)


@meaning.register
def _concat(op: ops.Concat, inputs: list[Array]) -> Any:
    return np.concatenate(inputs, op.axis)


@meaning.register
def _gather(op: ops.Gather, inputs: list[Array]) -> Any:
    table, indices = inputs[0], inputs[1].astype("int64")
    return table.take(np.where(indices < 0, indices + table.shape[op.axis], indices), op.axis, mode="clip")


@meaning.register
def _scatter(op: ops.Scatter, inputs: list[Array]) -> Any:
    data, indices, updates = inputs[0].copy(), inputs[1], inputs[2]
    inside = (indices >= 0) & (indices < len(data))
    if op.kind == "set":
        data[indices[inside]] = updates[inside]
    else:
        cast(np.ufunc, MEANINGS[op.kind]).at(data, indices[inside], updates[inside])
    return data


@meaning.register
def _top_k(op: ops.TopK, inputs: list[Array]) -> Any:
    return np.argsort(~inputs[0], kind="stable")[:, : op.count]


@meaning.register
def _suppress(op: ops.Suppress, inputs: list[Array]) -> Any:
    boxes, scores, overlap, floor = inputs
    taken = np.full((*scores.shape[:2], op.count), -1)
    for batch, category in np.ndindex(scores.shape[:2]):
        low, high, score = boxes[batch, :, :2], boxes[batch, :, 2:], scores[batch, category]
        area, left = (high - low).prod(1), np.flatnonzero(score > floor)
        for place in range(op.count):
            if not left.size:
                break
            best = taken[batch, category, place] = left[score[left].argmax()]
            shared = np.maximum(np.minimum(high[left], high[best]) - np.maximum(low[left], low[best]), 0).prod(1)
            left = left[~(shared / (area[left] + area[best] - shared) > overlap) & (left != best)]
    return taken


def _call(graph: Graph, inputs: list[Array]) -> list[Array]:
    return list(run(graph, dict(zip(graph.inputs, inputs, strict=True))).values())


@meaning.register
def _if(op: ops.If, inputs: list[Array]) -> Any:
    return _call(op.then if inputs[0].item() else op.otherwise, inputs[1:])


@meaning.register
def _loop(op: ops.Loop, inputs: list[Array]) -> Any:
    carried, fixed = inputs[: len(op.body.outputs)], inputs[len(op.body.outputs) :]
    for _ in range(op.trips):
        if not carried[0].item():
            break
        carried = _call(op.body, carried + fixed)
    return carried
