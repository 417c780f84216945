"""Makes an input take a camera's bytes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from edge.errors import EdgeError
from edge.graph import Array, Graph, Node, Quant, Tensor, ops
from edge.graph.expr import call, evaluate
from edge.graph.meaning import dequantize
from edge.passes.flow import Flow, copy_graph, joined_sources
from edge.passes.formula import constant, every_value, formula_of, map_node, operand, operands
from edge.passes.fuse import seen_through
from edge.passes.steps import as_linear, with_steps
from edge.passes.windows import fold_once

CENTRED = Quant((1.0,), (128,))  # lets an integer model normalise in integers


def normalise_pixels(
    graph: Graph, name: str, mean: Sequence[float], std: Sequence[float], model_order: str, pixel_order: str
) -> Graph:
    """A copy of the graph, in which a Map makes input `name` from pixels."""
    if name not in graph.inputs:
        raise EdgeError(
            f"--image names {name!r}, which is not an input. The inputs: {', '.join(map(repr, graph.inputs))}."
        )
    x = graph.inputs[name]
    order = _channels_last(name, x)
    shape = [x.shape[axis] for axis in order]
    if max(len(mean), len(std)) > shape[-1]:
        raise EdgeError(f"input {name!r} is a grey picture, so --mean and --std take one number each")
    pixels = Tensor.new(name, shape[-3:] if x.rank == 4 and x.shape[0] == 1 else shape, "uint8")
    seen = pixels.broadcast(shape).slice(-1, None, None, 1 if model_order == pixel_order else -1)
    back, step = np.argsort(order).tolist(), 1 if model_order == "rgb" else -1
    centre, spread = (np.reshape(each[::step], [1] * (x.rank - 1) + [-1]).transpose(back) for each in (mean, std))
    real = operand(seen.transpose(back).with_quant(CENTRED)) * constant(1 / spread, "float32")
    real = real + constant((128 - centre) / spread, "float32")
    if x.real_dtype.kind != "f":
        real = call("round", real)
    graph = copy_graph(graph)
    graph.nodes.insert(0, map_node(real.cast(x.real_dtype), x, (name,)))
    graph.inputs = graph.inputs | {name: pixels}
    graph.names.pop(name, None)
    return graph


def fold_normalisation(graph: Graph) -> None:
    """Float convolutions read the pixels themselves. Their weights do the scaling, and they pad with the mean."""
    flow = Flow(graph)
    for node in filter(_reads_picture, graph.nodes):
        if node.inputs[0].dtype != "float32":
            continue
        while fold_once(node, flow):
            pass
        x, weights, bias = node.inputs[:3]
        if not (source := _normalised(x, flow)):
            continue
        pixels, gain, offset = source
        mean = -offset / gain
        if (abs(mean + 0.5) >= 128).any():  # int8 could not pad with it
            continue
        real = dequantize(weights.data, weights).astype("float64")
        shifted = dequantize(bias.data, bias) + (real * offset).sum((1, 2, 3))
        assert isinstance(node.op, ops.Conv)
        node.op = replace(node.op, padding=tuple(mean.astype("float32").tolist()))
        node.inputs[:3] = pixels, Tensor.constant(real * gain, "float32"), Tensor.constant(shifted, "float32")
        node.sources = joined_sources([node, flow.writer[x.buffer]])


def _normalised(x: Tensor, flow: Flow) -> tuple[Tensor, Array, Array] | None:
    """The pixels, and a gain and an offset for each channel, if those make `x`."""
    writer = flow.writer.get(x.buffer)
    if not writer or not isinstance(writer.op, ops.Map):
        return None
    formula = seen_through(formula_of(writer), writer.output, x)
    form = formula and as_linear(with_steps(formula))
    pixels = [each for each in operands(formula) if not each.is_constant] if formula else []
    if not form or len(form.terms) != 1 or [each.quant for each in pixels] != [CENTRED]:
        return None
    (steps, gain), offset = form.terms[0], form.offset
    is_product = steps.stored.op != "input"
    if is_product or not gain.all() or any(prod(each.shape[:-1]) > 1 for each in (gain, offset)):
        return None
    return pixels[0], np.resize(gain, x.shape[3]), np.resize(offset, x.shape[3])


def read_bytes(graph: Graph) -> None:
    """Where a Map only makes a picture's bytes signed or float for a convolution, that does it as it reads them."""
    flow, levels = Flow(graph), every_value(np.dtype("uint8"))
    for node in filter(_reads_picture, graph.nodes):
        x, weights = node.inputs[:2]
        writer = flow.writer.get(x.buffer)
        if not writer or not isinstance(writer.op, ops.Map) or [each.dtype for each in writer.inputs] != ["uint8"]:
            continue
        centres = np.array_equal(evaluate(writer.op.expr, [levels]), levels - 128.0)
        pixels = x.through(writer.inputs[0]) if centres and x.dtype == weights.dtype != "int16" else None
        if pixels and (abs(pixels.strides[3]) == 1 or pixels.shape[3] == 1):
            node.inputs[0], node.sources = pixels, joined_sources([node, writer])
            if pixels.strides[3] < 0:
                _reverse_channels(node, pixels.slice(3, None, None, -1))


def reverse_filters(graph: Graph) -> None:
    """Where a Map reverses the channels for convolutions, their weights are reversed instead."""
    flow = Flow(graph)
    for node in graph.nodes:
        is_reversed = any(x.strides[-1:] == (-1,) and not x.is_constant for x in node.inputs)
        output, readers = node.output, flow.readers[node.output.buffer]
        if not isinstance(node.op, ops.Map) or not is_reversed or output.buffer in flow.results:
            continue
        if all(_only_convolves(reader, output) for reader in readers):
            node.inputs = [x.slice(-1, None, None, -1) for x in node.inputs]
            node.outputs = [replace(output, buffer=replace(output.buffer))]
            for reader in readers:
                _reverse_channels(reader, replace(reader.inputs[0], buffer=node.output.buffer))


def _reads_picture(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.is_plain_conv and node.op.groups == 1 and node.inputs[0].shape[3] <= 3


def _only_convolves(reader: Node, whole: Tensor) -> bool:
    x, *others = reader.inputs
    alone = x.buffer is whole.buffer and all(other.buffer is not whole.buffer for other in others)
    return _reads_picture(reader) and alone and x.is_whole and x.shape[-1] == whole.shape[-1]


def _reverse_channels(conv: Node, x: Tensor) -> None:
    assert isinstance(conv.op, ops.Conv)
    conv.op = replace(conv.op, padding=conv.op.padding[::-1])
    conv.inputs[:2] = x, conv.inputs[1].slice(3, None, None, -1)


def _channels_last(name: str, x: Tensor) -> list[int]:
    axes = list(range(x.rank))
    fitting = [axis for axis in (x.rank - 3, x.rank - 1) if x.rank in (3, 4) and x.shape[axis] in (1, 3)]
    if len(fitting) != 1:
        raise EdgeError(
            f"--image {name}: an input of shape {'x'.join(map(str, x.shape))} is not clearly a picture. It needs a"
            " height, a width, and 1 or 3 channels before or after them."
        )
    return [*(axis for axis in axes if axis != fitting[0]), fitting[0]]
