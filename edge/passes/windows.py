"""Sliding windows: padding that they can do themselves, and the forms that have the fastest kernels."""

from dataclasses import replace

from numpy.typing import ArrayLike

from edge.graph import Graph, Node, Slide, Tensor, ops
from edge.graph.expr import read
from edge.graph.meaning import identity, sum_dtype
from edge.passes.flow import Flow, is_copy, joined_sources
from edge.passes.formula import compact, like, map_node, operand


def fold_padding(graph: Graph) -> None:
    flow, nodes = Flow(graph), []
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv | ops.Pool):
            while fold_once(node, flow):
                pass
            x = node.inputs[0]
            if x.strides[-1] != 1 and x.shape[-1] > 1:
                node.inputs[0] = like(x, x.dtype)
                nodes.append(map_node(operand(x), node.inputs[0], node.sources))
        nodes.append(node)
    graph.nodes = nodes


def repeat_channels(graph: Graph) -> None:
    """A depthwise convolution with several filters for each channel gets a channel for each, as its kernels want."""
    nodes = []
    for node in graph.nodes:
        if isinstance(op := node.op, ops.Conv) and 1 < op.groups == node.inputs[0].shape[3] < node.output.shape[3]:
            x, filters = node.inputs[0], node.output.shape[3]
            column = x.reshape((*x.shape[:2], x.shape[2] * x.shape[3], 1)) or x.reshape((*x.shape, 1))  # keeps rows
            assert column
            repeated = like(x, x.dtype, (*column.shape[:-1], filters // op.groups))
            nodes.append(map_node(operand(column), repeated, node.sources))
            node.op = replace(op, groups=filters)
            node.inputs[0] = replace(like(x, x.dtype, (*x.shape[:3], filters)), buffer=repeated.buffer)
        nodes.append(node)
    graph.nodes = nodes


def reduce_whole_windows(graph: Graph) -> None:
    for node in graph.nodes:
        if isinstance(op := node.op, ops.Pool):
            x = node.inputs[0]
            if all(_covers(slide, n) for slide, n in zip((op.down, op.across), x.shape[1:3], strict=True)):
                term = read(0, x.dtype).cast(sum_dtype(x.dtype) if op.kind == "sum" else x.dtype)
                node.op = ops.Reduce(op.kind, (1, 2), term, epilogue=op.epilogue)


def _covers(slide: Slide, extent: int) -> bool:
    return slide.positions(extent) == slide.dilation == 1 and slide.size - slide.before >= extent


def fold_once(node: Node, flow: Flow) -> bool:
    """Make the node read past one concatenation that pads its rows or its columns."""
    op, x = node.op, node.inputs[0]
    assert isinstance(op, ops.Conv | ops.Pool)
    writer = flow.writer.get(x.buffer)
    if writer and is_copy(writer) and (source := x.through(writer.inputs[0])):
        x, writer = source, flow.writer.get(source.buffer)
    if not writer or not isinstance(writer.op, ops.Concat) or not (order := _axes_in(x, writer.output)):
        return False
    if writer.op.axis not in order[1:3]:
        return False
    axis = order.index(writer.op.axis)
    fill = op.padding if isinstance(op, ops.Conv) else identity(op.kind, x.dtype)
    parts = [part.transpose(order) for part in writer.inputs]
    before = parts.pop(0).shape[axis] if _is_filled(parts[0], fill) else 0
    after = parts.pop().shape[axis] if parts and _is_filled(parts[-1], fill) else 0
    slide = op.down if axis == 1 else op.across
    slide = replace(slide, before=slide.before + before, after=slide.after + after)
    if len(parts) != 1 or max(slide.before, slide.after) >= slide.span:
        return False
    node.op = replace(op, down=slide) if axis == 1 else replace(op, across=slide)
    node.inputs[0], node.sources = parts[0], joined_sources([node, writer])
    return True


def _is_filled(x: Tensor, fill: ArrayLike) -> bool:
    return x.is_constant and not x.quant and bool((compact(x).data == fill).all())


def _axes_in(view: Tensor, whole: Tensor) -> list[int] | None:
    """The order in which `view` transposes `whole`, if that is all that it does."""
    axes = {axis: (n, whole.strides[axis] * (n > 1)) for axis, n in enumerate(whole.shape)}
    order = []
    for n, stride in zip(view.shape, view.strides, strict=True):
        axis = next((axis for axis, each in axes.items() if each == (n, stride * (n > 1))), None)
        if axis is None:
            return None
        order.append(axis)
        del axes[axis]
    return None if axes else order
