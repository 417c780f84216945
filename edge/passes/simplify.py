"""Rewrites within one formula."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge.graph import Buffer, Expr, Graph, Node, ops
from edge.passes.formula import (
    bind,
    compact,
    constant,
    formula_of,
    has_formula,
    operands,
    transform,
    value_of,
    with_formula,
    with_term,
)
from edge.passes.tables import with_tables

FREE_GROWTH = 4096  # elements; a larger constant is folded only if it takes no more bytes than its parts


def simplify(graph: Graph) -> None:
    graph.nodes = [_rewritten(node, lambda formula: with_tables(transform(formula, _simpler))) for node in graph.nodes]


def multiply_by_reciprocals(graph: Graph) -> None:
    """x / c becomes x * (1 / c), unless the last bit could change a whole number, as in floor(x / 3)."""
    delicate: set[Buffer] = set()
    for index, node in reversed(list(enumerate(graph.nodes))):
        parts = [e for expr in node.op.expressions for e in expr.walk()]
        if node.output.buffer in delicate or any(map(_counts, parts)) or isinstance(node.op, ops.If | ops.Loop):
            if not isinstance(node.op, ops.Conv | ops.MatMul):  # whose own rounding hides the last bit
                delicate.update(x.buffer for x in node.inputs)
        elif any(e.op == "div" for e in parts):
            graph.nodes[index] = _rewritten(node, lambda formula: transform(formula, _reciprocal))


def _rewritten(node: Node, change: Callable[[Expr], Expr]) -> Node:
    if isinstance(node.op, ops.Reduce):
        node = with_term(node, change(bind(node.op.term, node.inputs)))
    return with_formula(node, change(formula_of(node))) if has_formula(node) else node


def _counts(e: Expr) -> bool:
    """Whether `e` turns a float into a whole number or a truth. The sign is safe."""
    if e.op in ("lt", "le"):
        return e.args[0].dtype.kind == "f" and not any(arg.op == "const" and arg.value == 0 for arg in e.args)
    whole = e.op in ("floor", "ceil", "round", "rem", "eq") or (e.op in ("cast", "bitcast") and e.dtype.kind != "f")
    return whole and e.args[0].dtype.kind == "f"


def _reciprocal(e: Expr) -> Expr:
    if e.op != "div" or e.dtype.kind != "f" or (divisor := value_of(e.args[1])) is None:
        return e
    tiny = np.finfo(e.dtype).tiny
    if not ((abs(divisor) >= tiny) & (abs(divisor) <= 1 / tiny)).all():
        return e
    return e.args[0] * constant(1 / divisor, e.dtype)


def _simpler(e: Expr) -> Expr:
    if not e.args:
        return e
    if all(arg.op == "const" or (arg.op == "input" and arg.value.is_constant) for arg in e.args):
        parts = [compact(x) for x in operands(e)]
        size = math.prod(np.broadcast_shapes(*(x.shape for x in parts)))
        if size <= FREE_GROWTH or size * e.dtype.itemsize <= sum(x.nbytes for x in parts):
            return constant(value_of(e), e.dtype)
    inner, other = e.args[0], e.args[-1]
    if other.op == "const" and other.value == _NEUTRAL.get(e.op) and (e.dtype.kind != "f" or e.op != "add"):
        return inner
    if e.op == "cast" and inner.op == "cast" and inner.args[0].dtype == e.dtype and np.can_cast(e.dtype, inner.dtype):
        return inner.args[0]
    if e.op in ("min", "max") and other.op == "const" and inner.op == "saturate":
        low, high = ((min if e.op == "min" else max)(each, other.value) for each in (inner.value.low, inner.value.high))
        return replace(inner, value=replace(inner.value, low=low, high=high))
    return e


_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "shl": 0, "shr": 0, "round_shift": 0}
