"""Rewrites an expression without transcendental functions. Common activations are cheaper whole than in parts."""

import math

from edge.graph.expr import Expr
from edge.kernels.approximations import FUNCTIONS, gelu, over_one_plus_exp


def expand(expr: Expr) -> Expr:
    def rule(e: Expr) -> Expr:
        return FUNCTIONS[e.op](e.args[0].cast("float32")).cast(e.dtype) if e.op in FUNCTIONS else e

    return expr.rewrite(_whole_product).rewrite(_whole_fraction).rewrite(rule)


def _whole_product(e: Expr) -> Expr:
    """x times a gate of it, in whatever order an exporter wrote the factors."""
    if e.op != "mul" or e.dtype != "float32":
        return e
    gain, factors = _factors(e)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        if gate.op == "div" and _is(gate.args[0], 1) and _one_plus("exp", gate.args[1]) and gain == 1:
            return x / gate.args[1]
        if gain == 0.5 and (u := _one_plus("tanh", gate)):
            return over_one_plus_exp(x, u + u, -1)
        if gain == 0.5 and (u := _one_plus("erf", gate)):
            slope, inner = _factors(u)
            if inner == [x] and math.isclose(slope, math.sqrt(0.5), rel_tol=2e-7):
                return gelu(x)
    return e


def _whole_fraction(e: Expr) -> Expr:
    if e.op != "div" or e.dtype != "float32" or not (x := _one_plus("exp", e.args[1])):
        return e
    return over_one_plus_exp(e.args[0], *((x.args[0], -1) if x.op == "neg" else (x, 1)))


def _factors(e: Expr, depth: int = 2) -> tuple[float, list[Expr]]:
    """A constant, and the rest."""
    if e.op == "const":
        return e.value, []
    if e.op != "mul" or not depth:
        return 1, [e]
    (a, left), (b, right) = (_factors(arg, depth - 1) for arg in e.args)
    return a * b, left + right


def _one_plus(op: str, e: Expr) -> Expr | None:
    """The x of 1 + op(x)."""
    for one, other in (e.args, e.args[::-1]) if e.op == "add" else ():
        if _is(one, 1) and other.op == op:
            return other.args[0]
    return None


def _is(e: Expr, value: float) -> bool:
    return e.op == "const" and e.value == value
