"""Fusion: a buffer that only one node reads disappears into a formula.

A quantised buffer never does, since its rounding is part of the model. Once rounding is explicit, it can.
"""

from collections.abc import Callable
from dataclasses import replace

from edge.graph import Buffer, Expr, Graph, Node, Tensor, ops
from edge.graph.expr import read
from edge.passes.flow import Flow, is_identity, joined_sources
from edge.passes.formula import (
    bind,
    compact,
    formula_of,
    has_formula,
    operand,
    operands,
    own_inputs,
    substitute,
    unbind,
    with_formula,
    with_term,
)

MAX_INPUTS = 24  # leaves room among a kernel's operands for outputs, scratch and packed constants
MAX_FORMULA = 96  # subexpressions


def fuse(graph: Graph) -> None:
    """Epilogues come first, since they cost no pass over memory, and again for the maps that merging made whole."""
    flow = Flow(graph)
    _sweep(graph, flow, ops.Map, _into_epilogue)
    _sweep(graph, flow, ops.Map, _into_reader)
    _sweep(graph, flow, ops.Map, _into_epilogue)
    _sweep(graph, flow, ops.Reduce, _into_reader)


def quantize_at_source(graph: Graph) -> None:
    """A result that is only ever quantised, through whatever view, is quantised by the node that computes it."""
    flow = Flow(graph)
    for node in reversed(graph.nodes):
        output, readers = node.output, list(flow.readers[node.output.buffer])
        if output.dtype != "float32" or output.buffer in flow.results or not _quantize_alike(readers):
            continue
        rest, form = formula_of(readers[0]), readers[0].output
        if has_formula(node):
            fused = with_formula(node, _applied(rest, formula_of(node)))
            node.op, node.inputs = fused.op, fused.inputs
        elif not isinstance(node.op, ops.Softmax | ops.Concat) or rest.op != "input":
            continue
        node.outputs = [Tensor.new(output.buffer.name, output.shape, form.dtype, form.quant)]
        for reader in readers:
            (view,) = operands(formula_of(reader))
            reader.op = ops.Map(read(0, "float32"))
            reader.inputs = [replace(view, buffer=node.output.buffer, quant=form.quant)]


def _quantize_alike(nodes: list[Node]) -> bool:
    """Whether all round one function of their only operand to one grid."""
    forms = set()
    for node in nodes:
        if not isinstance(node.op, ops.Map) or not node.output.quant or len(node.output.quant.scale) > 1:
            return False
        expr, inputs = unbind(formula_of(node), node.output.shape)
        if len(inputs) != 1 or inputs[0].is_constant:
            return False
        forms.add((repr(expr), node.output.dtype, node.output.quant))
    return len(forms) == 1


def _applied(unary: Expr, argument: Expr) -> Expr:
    return substitute(unary, "input", lambda _: argument)


def _sweep(graph: Graph, flow: Flow, kind: type[ops.Op], merge: Callable[[Node, Node], Node | None]) -> None:
    """Let each node of one kind swallow what writes its inputs, the latest first."""
    place = {node: index for index, node in enumerate(graph.nodes)}
    for index, node in enumerate(graph.nodes):
        while isinstance(node.op, kind):
            writers = {writer for x in node.inputs if (writer := flow.private_writer(x.buffer))}
            tried = ((each, merge(each, node)) for each in sorted(writers, key=place.__getitem__, reverse=True))
            writer, merged = next(((each, merged) for each, merged in tried if merged and _fits(merged)), (node, None))
            if not merged:
                break
            flow.unlink(writer)
            flow.unlink(node)
            graph.nodes[index] = node = replace(merged, sources=joined_sources([writer, node]))
            place[node] = index
            flow.link(node)
    graph.nodes = [node for node in graph.nodes if flow.holds(node)]


def _fits(node: Node) -> bool:
    return len(node.inputs) <= MAX_INPUTS and all(len(each.walk()) <= MAX_FORMULA for each in node.op.expressions)


def _views(buffer: Buffer, inputs: list[Tensor]) -> list[Tensor]:
    return list(dict.fromkeys(x for x in inputs if x.buffer is buffer))


def _into_epilogue(writer: Node, reader: Node) -> Node | None:
    """The reader must visit the writer's result once, in order, under any shape."""
    buffer, shape = writer.output.buffer, writer.output.shape
    if not isinstance(writer.op, ops.Fusing) or writer.output.quant:
        return None
    if not all(x.is_whole and not x.quant for x in _views(buffer, reader.inputs)):
        return None
    formula, before = formula_of(reader), formula_of(writer)
    reshaped = {x: x.broadcast(reader.output.shape).reshape(shape) for x in operands(formula)}
    others = {x: operand(view) for x, view in reshaped.items() if view}
    if len(others) < len(reshaped):
        return None
    formula = substitute(formula, "input", lambda x: before if x.buffer is buffer else others[x])
    output = reader.output.reshape(shape)
    assert output
    return with_formula(replace(writer, outputs=[output]), formula)


def _into_reader(writer: Node, reader: Node) -> Node | None:
    """A Map moves into a Map or into a Reduce's term, unless its elements would be computed more than once."""
    buffer = writer.output.buffer
    if not isinstance(writer.op, ops.Map) or writer.output.quant:
        return None
    term = reader.op.term if isinstance(reader.op, ops.Reduce) else None
    views = _views(buffer, reader.inputs)
    if any(x.quant for x in views) or (term and _views(buffer, reader.inputs[len(own_inputs(reader)) :])):
        return None
    if sum(x.size for x in views) > buffer.size and not is_identity(writer):
        return None
    if any(compact(x).size < x.size for x in views) and not is_identity(writer):
        return None
    inner = formula_of(writer)
    seen = {view: seen_through(inner, writer.output, view) for view in views}
    if not all(seen.values()):
        return None
    outer = bind(term, reader.inputs) if term else formula_of(reader)
    formula = substitute(outer, "input", lambda x: seen.get(x) or operand(x))
    if term:
        return with_term(reader, formula) if operands(formula) else None
    return with_formula(reader, formula)


def seen_through(formula: Expr, output: Tensor, view: Tensor) -> Expr | None:
    """The formula for the elements that `view` picks from the buffer of `output`."""
    moved = {}
    for x in operands(formula):
        if not (seen := view.through(x.broadcast(output.shape))):
            return None
        moved[x] = operand(seen.with_quant(x.quant))
    return substitute(formula, "input", moved.__getitem__)
