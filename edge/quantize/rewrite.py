"""Writes the int8 graph for one choice of layers."""

import math
from collections.abc import Set
from dataclasses import replace
from functools import cache

import numpy as np

from edge.graph import Array, Buffer, Graph, Node, Quant, Tensor, ops
from edge.graph.expr import evaluate, read
from edge.graph.meaning import dequantize
from edge.passes.flow import Flow, copy_graph
from edge.passes.formula import formula_of, map_node, operand, substitute
from edge.quantize.calibration import Calibration, Range
from edge.quantize.layers import follows_in_integers, integer_buffers, is_unary, only_moves, variables


class Quantizer:
    def __init__(self, graph: Graph, calibration: Calibration) -> None:
        self.graph, self.flow, self.calibration = graph, Flow(graph), calibration
        self.ranges, self.shares, self.means = calibration.by_tensor(graph)
        self.layers = list(self.means)
        self.followers = {node for node in graph.nodes if node.output in self.ranges and follows_in_integers(node)}
        self._filters = cache(self._quantized_filters)

    def apply(self, chosen: Set[Node], among: Set[Node] | None = None) -> tuple[Graph, dict[Tensor, Tensor]]:
        """The graph, and for each of its computed tensors the float one that it stands for.

        To show the whole effect of some layers `among` more, this rounds all that those round next to the chosen.
        """
        stored = integer_buffers(self.graph, self.flow, among or chosen, self.followers)
        quants = self._quants(stored)
        stand_ins = {
            each: replace(
                self.flow.writer[each].output, buffer=replace(each, dtype=np.dtype("int8")), quant=quants[each]
            )
            for each in (self._next_to(chosen, stored) if among else stored)
        }

        def moved(x: Tensor) -> Tensor:
            return replace(x, buffer=twin.buffer, quant=twin.quant) if (twin := stand_ins.get(x.buffer)) else x

        graph = replace(
            copy_graph(self.graph), nodes=[], names={name: moved(x) for name, x in self.graph.names.items()}
        )
        originals = {moved(node.output): node.output for node in self.graph.nodes}
        for old in self.graph.nodes:
            node = replace(old, inputs=list(map(moved, old.inputs)), outputs=list(map(moved, old.outputs)))
            if old in chosen:
                if not (x := node.inputs[0]).quant:
                    node.inputs[0] = Tensor.new(x.buffer.name, x.shape, "int8", self._quant(x, self.ranges[x]))
                    graph.nodes.append(map_node(operand(x), node.inputs[0], node.sources))
                    originals[node.inputs[0]] = x
                quant, weights, bias = self._filters(old, node.inputs[0].quant)
                node.inputs[:3] = node.inputs[0].with_quant(quant), weights, bias
            graph.nodes.append(node)
        return graph, originals

    def _next_to(self, chosen: Set[Node], stored: set[Buffer]) -> set[Buffer]:
        before: set[Buffer] = set()
        for node in reversed(self.graph.nodes):
            if node in chosen or (node in self.followers and node.output.buffer in before):
                before.update(x.buffer for x in node.inputs if x.buffer in stored)
        after: set[Buffer] = set()
        for node in self.graph.nodes:
            if node in chosen or (node in self.followers and {x.buffer for x in variables(node)} <= after):
                after.add(node.output.buffer)
        return before | after & stored

    def _quants(self, stored: set[Buffer]) -> dict[Buffer, Quant]:
        """Tensors that are only moved into one another share a scale."""
        leaders: dict[Buffer, Buffer] = {}
        ends: dict[Buffer, Range] = {}
        for node in reversed(self.graph.nodes):
            if (buffer := node.output.buffer) not in stored:
                continue
            leader, (low, high) = leaders.setdefault(buffer, buffer), self._needed_range(node)
            before = ends.get(leader, (0.0, 0.0))
            ends[leader] = min(low, before[0]), max(high, before[1])
            if only_moves(node):
                leaders |= {x.buffer: leaders.get(x.buffer, leader) for x in variables(node)}
        return {each: self._quant(self.flow.writer[each].output, ends[leaders[each]]) for each in stored}

    def _quant(self, x: Tensor, ends: Range) -> Quant:
        scale, zero = _spanning(ends)
        scales = (scale * self.shares.get(x, np.ones(1))).astype("float32").tolist()
        return Quant(tuple(scales), (zero,) * len(scales))

    def _needed_range(self, node: Node) -> Range:
        """Where an activation is flat, as hard-swish is below -3, its input needs no steps."""
        (low, high), readers = self.ranges[node.output], self.flow.readers[node.output.buffer]
        if len(readers) != 1 or not is_unary(reader := next(iter(readers))):
            return low, high
        x = np.linspace(low, high, 1025, dtype="float32")
        y = evaluate(substitute(formula_of(reader), "input", lambda _: read(0, "float32")), [x])
        if not np.isfinite(y).all() or not (slack := np.ptp(y) / 2**16):
            return low, high
        first, last = np.argmax(abs(y - y[0]) > slack) - 1, len(y) - np.argmax(abs(y - y[-1])[::-1] > slack)
        return min(float(x[first]), 0), max(float(x[last]), 0)

    def _quantized_filters(self, node: Node, given: Quant) -> tuple[Quant, Tensor, Tensor]:
        """One scale for the input, and weights that take up its channels' own: symmetric, by filter.

        The bias makes up for what rounding does to the mean.
        """
        assert isinstance(node.op, ops.Conv)
        (x, weights, bias), groups, step = node.inputs[:3], node.op.groups, max(given.scale)

        def by_filter(channels: Array) -> Array:
            return channels.reshape(groups, 1, 1, -1).repeat(weights.shape[0] // groups, 0)

        shares = np.resize(np.divide(given.scale, step, dtype="float32"), x.shape[3])
        real = dequantize(weights.data, weights) * by_filter(shares)
        scale = np.maximum(np.abs(real).max((1, 2, 3), keepdims=True) / np.float32(127), np.float32(1e-30))
        steps = np.rint(real / scale)
        drift = ((steps * scale - real) * by_filter(self.means[node] / shares)).sum((1, 2, 3), dtype="float64")
        return (
            Quant((step,), given.zero_point[:1]),
            Tensor.quantized(steps.astype("int8"), scale, np.array(0), weights.buffer.name),
            Tensor.constant(dequantize(bias.data, bias) - drift, "float32", name=bias.buffer.name),
        )


def _spanning(ends: Range) -> tuple[float, int]:
    """A scale and a zero point. Zero is a step, and both ends are reached: activations often pile up at one."""
    low, high = ends
    below = min(math.ceil(-low / max(high - low, 1e-18) * 255), 255 - (high > 0))
    scale = max(-low / max(below, 1), high / max(255 - below, 1)) or 1 / 255
    return max(scale, 1e-20), below - 128
