"""Which tensors become int8, once the layers have been chosen."""

from collections.abc import Set
from dataclasses import replace

from edge.graph import Buffer, Expr, Graph, Node, Tensor, ops
from edge.graph.expr import result
from edge.passes.flow import Flow, is_copy
from edge.passes.formula import (
    cut,
    formula_of,
    like,
    map_node,
    operand,
    operands,
    own_inputs,
    with_formula,
    with_result,
)
from edge.passes.requantize import peel

LINEAR = {"input", "result", "const", "add", "sub", "mul", "neg", "min", "max", "select", "lt"}


def layers_of(graph: Graph) -> list[Node]:
    """Convolutions and dense layers that compute in floats."""
    convs = [node for node in graph.nodes if isinstance(node.op, ops.Conv) and node.inputs[0].real_dtype.kind == "f"]
    return [node for node in convs if not (node.inputs[0].quant and node.inputs[1].quant)]


def watched(graph: Graph) -> list[Tensor]:
    """Whatever may become int8."""
    outputs = [node.output for node in graph.nodes if node.output.real_dtype == "float32"]
    return list(dict.fromkeys(outputs + [layer.inputs[0] for layer in layers_of(graph)]))


def with_split_activations(graph: Graph) -> Graph:
    """An activation other than a clip gets a node of its own, which can then be a table."""
    nodes = []
    for node in graph.nodes:
        formula = formula_of(node) if isinstance(node.op, ops.Conv) and node.output.dtype == "float32" else None
        activation = formula and _activation(formula)
        if not formula or not activation:
            nodes.append(node)
            continue
        before = like(node.output, "float32")
        after = node.output if activation is formula else like(node.output, "float32")
        nodes.append(with_formula(replace(node, outputs=[before]), result("float32")))
        nodes.append(map_node(with_result(activation, operand(before)), after, node.sources))
        if activation is not formula:
            nodes.append(map_node(cut(formula, activation, operand(after)), node.output, node.sources))
    return replace(graph, nodes=nodes)


def _activation(formula: Expr) -> Expr | None:
    """The function of the result alone through which the formula uses it, unless that is only a clip."""
    alone = [e for e in formula.walk() if e.dtype == "float32" and not operands(e) and _has_result(e)]
    if (
        not alone
        or peel(alone[-1])[0].op == "result"
        or _has_result(cut(formula, alone[-1], Expr("const", formula.dtype)))
    ):
        return None
    return alone[-1]


def _has_result(formula: Expr) -> bool:
    return any(e.op == "result" for e in formula.walk())


def is_unary(node: Node) -> bool:
    return isinstance(node.op, ops.Map) and len(operands(formula_of(node))) == 1


def only_moves(node: Node) -> bool:
    is_max = isinstance(node.op, ops.Pool) and node.op.kind == "max" and not node.op.epilogue
    return is_max or is_copy(node) or isinstance(node.op, ops.Concat | ops.Gather)


def variables(node: Node) -> list[Tensor]:
    return [x for x in node.inputs if not x.is_constant and x.dtype == "float32"]


def follows_in_integers(node: Node) -> bool:
    """Whether a node between layers has an integer form that loses little. Norms and softmax do not."""
    op = node.op
    if node.output.dtype != "float32":
        return False
    if only_moves(node) or is_unary(node):
        return True
    if isinstance(op, ops.Reduce):
        is_spatial = op.term.op == "input" and op.kind in ("sum", "max") and node.output.rank - 1 not in op.axes
        if not is_spatial or len(own_inputs(node)) > 1:
            return False
    elif not isinstance(op, ops.Map | ops.Pool):
        return False
    parts = formula_of(node).walk()
    by_constant = [e for e in parts if e.op == "div" and all(x.is_constant for x in operands(e.args[1]))]
    return all(e.op in LINEAR or e in by_constant for e in parts)


def integer_buffers(graph: Graph, flow: Flow, chosen: Set[Node], followers: Set[Node]) -> set[Buffer]:
    """Those that come from chosen layers and go only to them. So what leads to an output is never rounded."""
    wanted: set[Buffer] = set()
    for node in reversed(graph.nodes):
        buffer = node.output.buffer
        readers = flow.readers[buffer]
        if all(each in chosen or (each in followers and each.output.buffer in wanted) for each in readers):
            wanted |= {buffer} - flow.results if buffer.dtype == "float32" else set()
    stored: set[Buffer] = set()
    for node in graph.nodes:
        follows = node in followers and any(x.buffer in stored for x in node.inputs)
        pads = isinstance(node.op, ops.Concat) and node in followers
        if node.output.buffer in wanted and (node in chosen or follows or pads):
            stored.add(node.output.buffer)
    return stored
