"""Makes quantisation explicit. Each primitive runs on stored integers if it can, and else on casts of them."""

from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from edge.graph import Array, Builder, Expr, Graph, Node, Shape, Tensor, ops
from edge.graph.expr import read
from edge.graph.meaning import dequantize, meaning
from edge.passes.fixed_point import INT32_MAX
from edge.passes.formula import (
    bind,
    constant,
    formula_of,
    has_formula,
    like,
    map_node,
    operand,
    own_inputs,
    unbind,
    with_formula,
    with_result,
    with_term,
)
from edge.passes.requantize import peel, stored
from edge.passes.steps import Grid, Rules, Steps, in_floats, with_steps
from edge.passes.weights import per_filter

MAX_BIAS = 2**30
FAINTEST = 1e-90  # stands in for a scale of 0


def make_explicit(graph: Graph, rules: Rules) -> None:
    lowering = _Lowering(rules)
    for node in graph.nodes:
        lowering.lower(node)
    graph.nodes = lowering.build.graph.nodes


class _Lowering:
    def __init__(self, rules: Rules) -> None:
        self.rules, self.build = rules, Builder()
        self.emit = self.build.graph.nodes.append

    def lower(self, node: Node) -> None:
        self.build.sources = node.sources
        if not any(x.quant for x in node.inputs + node.outputs):
            self.emit(node)
        elif isinstance(node.op, ops.Map):
            self.store(formula_of(node), node.output)
        elif isinstance(node.op, ops.If | ops.Loop):  # whose graphs have the quantisation on their own tensors
            self.emit(replace(node, inputs=_raw(node.inputs), outputs=_raw(node.outputs)))
        elif isinstance(node.op, ops.Concat):
            parts = [self.converted(x, node.output) for x in node.inputs]
            self.emit(replace(node, inputs=parts, outputs=_raw(node.outputs)))
        elif isinstance(node.op, ops.Gather):
            table, indices = node.inputs
            self.emit(replace(node, inputs=[self.converted(table, node.output), indices], outputs=_raw(node.outputs)))
        elif has_formula(node) and (value := self.on_integers(node)):
            self.store(with_result(formula_of(node), value), node.output)
        else:
            self.on_floats(node)

    def store(self, formula: Expr, output: Tensor) -> None:
        self.emit(
            map_node(stored(with_steps(formula), output, self.rules), output.with_quant(None), self.build.sources)
        )

    def converted(self, x: Tensor, form: Tensor) -> Tensor:
        """The stored elements that `x` would have in the type and quantisation of `form`."""
        if (x.dtype, x.quant) == (form.dtype, form.quant):
            return x.with_quant(None)
        expr, inputs = unbind(stored(with_steps(operand(x)), form, self.rules), x.shape)
        return self.build.add(ops.Map(expr), inputs, x.shape, form.dtype)

    def on_floats(self, node: Node) -> None:
        real = Tensor.new("", (), "float32")
        if isinstance(node.op, ops.Reduce):
            node = with_term(node, in_floats(with_steps(bind(node.op.term, node.inputs))))
        own = own_inputs(node)
        node = replace(node, inputs=[self.converted(x, real) if x.quant else x for x in own] + node.inputs[len(own) :])
        if has_formula(node):
            formula = stored(with_steps(formula_of(node)), node.output, self.rules)
            self.emit(with_formula(replace(node, outputs=_raw(node.outputs)), formula))
            return
        outputs = [like(x, x.real_dtype) if x.quant else x for x in node.outputs]
        self.emit(replace(node, outputs=outputs))
        for value, output in zip(outputs, node.outputs, strict=True):
            if output.quant:
                self.store(operand(value), output)

    def on_integers(self, node: Node) -> Expr | None:
        """Emit the bare primitive, and give the real number that its result stands for."""
        op, x = node.op, node.inputs[0]
        if not _is_narrow(x, op.axes if isinstance(op, ops.Reduce) and op.kind == "sum" else None):
            return None
        source = Steps.of(x)
        match op:
            case ops.Conv():
                return self.conv(node, op, source)
            case ops.MatMul() if _is_narrow(node.inputs[1]):
                return self.matmul(node, source, Steps.of(node.inputs[1]))
            case ops.Reduce() if op.term.op != "input" or len(own_inputs(node)) > 1 or op.kind == "prod":
                return None
            case ops.Reduce(kind="sum"):
                count = prod(x.shape[axis] for axis in op.axes)
                return self.sum(node, replace(op, term=read(0, x.dtype).cast("int32")), source, count)
            case ops.Pool(kind="sum"):
                counts = meaning(replace(op, epilogue=None), [np.ones((1, *x.shape[1:3], 1), "int64")])
                return self.sum(node, op, source, counts)
            case ops.Reduce():
                op = replace(op, term=read(0, x.dtype))
                if op.kind.startswith("arg"):
                    return operand(self.bare(node, op, [x], "int32"))
                return operand(self.bare(node, op, [x], x.dtype).with_quant(x.quant))
            case ops.Pool():
                return operand(self.bare(node, op, [x], x.dtype).with_quant(x.quant))
        return None

    def bare(self, node: Node, op: ops.Fusing, inputs: list[Tensor], dtype: DTypeLike) -> Tensor:
        return self.build.add(replace(op, epilogue=None), _raw(inputs), node.output.shape, dtype)

    def sum(self, node: Node, op: ops.Fusing, x: Steps, count: Array | int) -> Expr | None:
        if np.max(2 * x.bound * count) > INT32_MAX:
            return None
        total = operand(self.bare(node, op, node.inputs[:1], "int32"))
        zero, bound = np.asarray(x.zero * count), np.asarray(x.bound * np.max(count))
        return Steps(total, zero, x.scale, bound, count, pooled=isinstance(op, ops.Pool)).leaf

    def matmul(self, node: Node, a: Steps, b: Steps) -> Expr | None:
        """The zero points come off afterwards, by way of the sums of rows and columns."""
        left, right = _raw(node.inputs[:2])
        depth = left.shape[-1]
        bound = a.bound * b.bound * depth
        if bound > INT32_MAX:
            return None
        total = operand(self.bare(node, ops.MatMul(), [left, right], "int32"))
        for x, axis, zero in ((left, -1, b.zero), (right, -2, a.zero)):
            if zero:
                sums = self.build.reduce("sum", [axis], x, term=lambda x: x.cast("int32"))
                total = total - operand(sums) * constant(zero, "int32")
        return Steps(total, np.asarray(-a.zero * b.zero * depth), a.scale * b.scale, np.asarray(bound)).leaf

    def conv(self, node: Node, op: ops.Conv, x: Steps) -> Expr | None:
        image, weights, bias = node.inputs[:3]
        if weights.dtype.itemsize > 2 or not (quant := per_filter(weights)):
            return None
        filters = weights.data.reshape(len(quant[1]), -1).astype("int32") - quant[1].astype("int32")[:, None]
        scale, offsets = _bias_in_steps(bias, x.scale * quant[0])
        if not np.isfinite(offsets / scale).all():
            return None
        if self.rules.rounds_once or np.abs(offsets / scale).max() > INT32_MAX:
            filters, scale = _with_room_for(offsets, filters, scale)
        if self.rules.rounds_once and node.output.quant and peel(formula_of(node))[0].op == "result":
            scale = _as_multiplied(scale, Grid.of(node.output).scale)
        offsets = np.rint(offsets / scale)

        limits, zero = np.iinfo(image.dtype), x.zero.item()
        sums, sizes = filters.sum(1), np.abs(filters).sum(1)
        middle, radius = (limits.min + limits.max) / 2 - zero, (limits.max - limits.min) / 2
        bound = np.abs(offsets + sums * middle) + sizes * radius
        wraps_alike = not self.rules.rounds_once and image.dtype == "int8"  # in TFLite Micro's own 32 bits
        widest = int(np.abs(2 * filters + 1).max()) // 2
        if (bound.max() > INT32_MAX and not wraps_alike) or widest >= 2**15:
            return None
        inputs = [
            image,
            Tensor.constant(
                filters.reshape(weights.shape), "int8" if widest < 128 else "int16", name=weights.buffer.name
            ),
            Tensor.constant((offsets.astype("int64") - zero * sums).astype("int32"), name=bias.buffer.name),
        ]
        padding = tuple(zero + round(value / x.scale.item()) for value in op.padding)
        total = self.bare(node, replace(op, padding=padding), inputs, "int32")
        return Steps(operand(total), np.array(0), scale, bound).leaf


def _raw(tensors: list[Tensor]) -> list[Tensor]:
    return [x.with_quant(None) for x in tensors]


def _is_narrow(x: Tensor, axes: Shape | None = None) -> bool:
    """With one scale throughout, or else along these axes."""
    if not x.quant or min(x.quant.scale) <= 0 or x.dtype not in ("int8", "int16"):
        return False
    return len(x.quant.scale) == 1 or (axes is not None and all(x.quant_arrays()[0].shape[a] == 1 for a in axes))


def _bias_in_steps(bias: Tensor, scale: Array) -> tuple[Array, Array]:
    """The accumulator's scale, and the bias as real numbers. A bias that is on that scale gives it exactly."""
    if bias.quant and not any(bias.quant.zero_point):
        places = (bias.offset + np.arange(bias.size) * bias.strides[0]) // bias.quant.step
        own = np.array(bias.quant.scale)[places % len(bias.quant.scale)]
        scale, real = np.where(np.isclose(own, scale, rtol=1e-6, atol=0), own, scale), bias.data * own
    else:
        real = dequantize(bias.data, bias).astype("float64")
    return np.where(scale == 0, FAINTEST, scale), real


def _with_room_for(offsets: Array, filters: Array, scale: Array) -> tuple[Array, Array]:
    """Coarser steps for the filters that are too faint for their bias to fit."""
    factor = np.maximum(np.abs(offsets / scale) / MAX_BIAS, 1)
    if factor.max() > 1:
        filters = np.rint(filters / factor[:, None]).astype("int32")
    return filters, scale * factor


def _as_multiplied(scale: Array, output_scale: float) -> Array:
    """The scale that a Q0 multiplier really applies, which matters to a large bias if the multiplier is small."""
    multiplier = np.maximum(np.rint(np.abs(scale) / output_scale * 2**31), 1)
    return np.asarray(np.copysign(multiplier * output_scale / 2**31, scale))
