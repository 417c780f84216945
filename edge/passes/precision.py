"""Changes the float type inside a graph. Inputs, outputs and state keep theirs."""

from dataclasses import replace

import numpy as np

from edge.graph import Buffer, DType, Expr, Graph, Node, Tensor, ops
from edge.graph.expr import const, result
from edge.graph.meaning import dequantize
from edge.passes.flow import Flow
from edge.passes.formula import (
    bind,
    compact,
    constant,
    formula_of,
    has_formula,
    map_node,
    operand,
    own_inputs,
    transform,
    value_of,
    with_formula,
    with_term,
)

HALF, SINGLE = np.dtype("float16"), np.dtype("float32")
LARGEST = 2.0**14  # of a constant in half precision, with room for a few sums
SMALLEST = 2.0**-11  # of a constant's peak, below which it would lose digits
MILD = {"add", "sub", "mul", "min", "max", "neg", "abs", "select", "lt", "le", "input", "result", "const"}


def narrow_floats(graph: Graph) -> None:
    """Products go to float16, and so does what lies between them if it cannot grow out of range."""
    flow, wanted = Flow(graph), set[Buffer]()
    for node in reversed(graph.nodes):
        buffer = node.output.buffer
        readers = flow.readers[buffer]
        is_operand = any(x.buffer is buffer for each in readers for x in own_inputs(each))
        if is_operand and all(_is_product(each) or (_moves(each) and each.output.buffer in wanted) for each in readers):
            wanted |= {buffer} - flow.results
    change = _Retyping(graph, flow)

    def are_half(tensors: list[Tensor]) -> bool:
        floats = [x for x in tensors if x.real_dtype == SINGLE]
        return all(_fits(x) if x.is_constant else change.moved(x).dtype == HALF for x in floats)

    for node in graph.nodes:
        is_wanted, own = node.output.buffer in wanted, own_inputs(node)
        if has_formula(node):
            reads_half = _is_product(node) or (_moves(node) and are_half(own))
            if isinstance(node.op, ops.Map):
                reads_half = any(change.moved(x).dtype == HALF for x in node.inputs)
            formula = formula_of(node)
            is_tame = reads_half and are_half(node.inputs[len(own) :]) and _is_tame(formula)
            halves = reads_half, is_tame and all(e.op in MILD for e in formula.walk()), is_tame or is_wanted
        elif isinstance(node.op, ops.Softmax):
            halves = are_half(own), False, is_wanted
        else:
            halves = (_moves(node) and (is_wanted or (are_half(own) and node.output.buffer not in flow.results)),) * 3
        change.add(node, *(HALF if is_half else SINGLE for is_half in halves))
    change.finish()


def widen_floats(graph: Graph) -> None:
    change = _Retyping(graph, Flow(graph), HALF)
    for node in graph.nodes:
        change.add(node, *[HALF if isinstance(node.op, ops.If | ops.Loop) else SINGLE] * 3)
    change.finish()


def _is_product(node: Node) -> bool:
    if not isinstance(node.op, ops.Conv | ops.MatMul):
        return False
    x, weights, *bias = own_inputs(node)
    in_range = (_fits(weights) if weights.is_constant else weights.dtype == SINGLE) and all(_fits(b, 0) for b in bias)
    return x.real_dtype == SINGLE and not (x.quant and weights.quant) and in_range


def _moves(node: Node) -> bool:
    moves = isinstance(node.op, ops.Concat | ops.Gather) or (isinstance(node.op, ops.Pool) and node.op.kind == "max")
    return (
        moves
        and node.output.dtype == SINGLE
        and all(_fits(x) for x in node.inputs if x.is_constant and x.dtype == SINGLE)
    )


def _fits(x: Tensor, smallest: float = SMALLEST) -> bool:
    peak = np.abs(dequantize(compact(x).data, compact(x))).max(initial=0)
    return bool(peak == 0 or smallest <= peak <= LARGEST)


def _is_tame(formula: Expr) -> bool:
    """Whether the result stays about as large as the operands: no squares, powers or huge constants."""
    tame: dict[Expr, bool] = {}
    for e in formula.walk():
        if e.op == "const":
            tame[e] = e.dtype.kind != "f" or _fits(Tensor.constant(e.value))
        elif e.op == "div":
            is_sigmoid = e.args[1].op == "add" and {arg.op for arg in e.args[1].args} == {"const", "exp"}
            tame[e] = tame[e.args[0]] and (is_sigmoid or (e.args[1].op == "const" and abs(e.args[1].value) >= 1))
        else:
            is_square = e.op == "mul" and e.args[0] is e.args[1]
            tame[e] = e.op in ("tanh", "erf") or (e.op in MILD and not is_square and all(tame[arg] for arg in e.args))
    return tame[formula]


class _Retyping:
    """Rebuilds a graph in which floats of type `old` get the types that the caller picks, node by node."""

    def __init__(self, graph: Graph, flow: Flow, old: DType = SINGLE) -> None:
        self.graph, self.flow, self.old = graph, flow, old
        self.nodes: list[Node] = []
        self.homes: dict[Buffer, Buffer] = {}
        self.casts: dict[tuple[Buffer, DType], Buffer] = {}

    def finish(self) -> None:
        self.graph.nodes = self.nodes
        self.graph.names = {name: self.moved(x) for name, x in self.graph.names.items()}

    def moved(self, x: Tensor) -> Tensor:
        return replace(x, buffer=self.homes.get(x.buffer, x.buffer))

    def add(self, node: Node, own: DType, computed: DType, stored: DType) -> None:
        """The types of the primitive's own operands, of its formula, and of its output."""
        outputs = [self._home(x, stored, has_formula(node)) for x in node.outputs]
        if has_formula(node):
            formula = self._retyped(formula_of(node), computed, own).cast(outputs[0].real_dtype)
            node = (
                with_formula(node, result(formula.dtype))
                if isinstance(node.op, ops.Fusing)
                else replace(node, inputs=[])
            )
        if isinstance(node.op, ops.Reduce):
            changed = with_term(node, self._retyped(bind(node.op.term, node.inputs), own, own))
        else:
            changed = replace(node, inputs=[self._as(x, own, node) for x in node.inputs])
        changed.outputs = outputs
        self.nodes.append(with_formula(changed, formula) if has_formula(node) else changed)
        for new, old in zip(outputs, node.outputs, strict=True):
            if new.buffer is not old.buffer and old.buffer in self.flow.results:
                self.nodes.append(map_node(operand(new).cast(old.dtype), old, node.sources))

    def _home(self, x: Tensor, dtype: DType, can_cast: bool) -> Tensor:
        if x.dtype == self.old != dtype and not (can_cast and x.buffer in self.flow.results):
            self.homes[x.buffer] = replace(x.buffer, dtype=dtype)
        return self.moved(x)

    def _as(self, x: Tensor, dtype: DType, reader: Node) -> Tensor:
        is_float, x = x.real_dtype == self.old, self.moved(x)
        if not is_float or x.real_dtype == dtype:
            return x
        if x.is_constant and x.quant:
            return Tensor.constant(dequantize(x.data, x), dtype, name=x.buffer.name)
        if (x.buffer, dtype) not in self.casts or x.quant:
            data = None if x.buffer.data is None else x.buffer.data.astype(dtype)
            self.casts[x.buffer, dtype] = twin = replace(x.buffer, dtype=dtype, data=data)
            if data is None:
                whole = self._whole(x)
                self.nodes.append(
                    map_node(operand(whole).cast(dtype), replace(whole, buffer=twin, quant=None), reader.sources)
                )
        return replace(x, buffer=self.casts[x.buffer, dtype], quant=None)

    def _whole(self, x: Tensor) -> Tensor:
        """All of the buffer, in the shape of `x` if that is a transpose of it."""
        shape = [n for _, n in sorted(zip(x.strides, x.shape, strict=True), reverse=True)]
        return replace(
            Tensor.new("", shape if x.size == x.buffer.size else [x.buffer.size], x.dtype),
            buffer=x.buffer,
            quant=x.quant,
        )

    def _retyped(self, formula: Expr, dtype: DType, own: DType) -> Expr:
        def rule(e: Expr) -> Expr:
            if e.op == "bitcast":  # whose two sides keep their width
                (x,) = e.args
                e = x.cast(f"{x.dtype.kind}{e.dtype.itemsize}").bitcast(e.dtype)
                return e.cast(dtype) if e.dtype == self.old else e
            if e.dtype != self.old:
                return e
            match e.op:
                case "input" if e.value.is_constant and not e.value.quant:
                    return constant(value_of(e), dtype)
                case "input":
                    return operand(self.moved(e.value)).cast(dtype)
                case "const":
                    return const(e.value, dtype)
                case "result":
                    return result(own).cast(dtype)
                case "cast":
                    return e.args[0].cast(dtype)
            return replace(e, dtype=dtype)

        return transform(formula, rule)
