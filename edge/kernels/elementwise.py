"""Turns an expression into vector code, and says what that costs. Maps and every epilogue go through here."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from edge.graph import Array, DType, Expr, Node, ops
from edge.kernels.expansion import expand
from edge.kernels.isa import Isa, Work

if TYPE_CHECKING:
    from edge.kernels.function import Function
    from edge.kernels.values import Pointer, Value

BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "shl": "LShift", "shr": "RShift"}
# Issue slots for one register of results, where that is not 1.
SLOTS = {"const": 0, "result": 0, "bitcast": 0, "input": 0, "div": 12, "rem": 24, "sqrt": 14, "rescale": 2, "cast": 2,
         "round": 2, "floor": 2, "ceil": 2, "round_shift": 3, "lookup": 20, "saturate": 1.3, "fma": 1.2,
         "quotient": 7}  # fmt: skip


def epilogue(node: Node) -> Expr | None:
    return node.op.epilogue if isinstance(node.op, ops.Fusing) else None


def reads(expr: Expr | None) -> list[int]:
    """The node's inputs that an expression uses."""
    return sorted({e.value for e in expr.walk() if e.op == "input"}) if expr else []


def dtypes(node: Node) -> set[DType]:
    """All that a node's kernel handles."""
    computed = (e.dtype for expr in node.op.expressions for e in expr.walk())
    return {*computed, *(x.dtype for x in node.inputs + node.outputs)}


def small_multipliers(node: Node) -> tuple[int, ...]:
    """The constant inputs of `rescale` that stand for less than a half, which some cores apply more cheaply."""
    factors = (e.args[1] for expr in node.op.expressions for e in expr.walk() if e.op == "rescale")
    given = {factor.value: node.inputs[factor.value] for factor in factors if factor.op == "input"}
    return tuple(sorted(number for number, x in given.items() if x.is_constant and _is_small(x.buffer.data)))


def _is_small(q31: Any) -> bool:
    return bool(np.min(q31) >= 0 and np.max(q31) < 2**30)


def _is_plain_rescale(e: Expr, small: Container[int]) -> bool:
    factor = e.args[1] if e.op == "rescale" else e
    return e.op == "rescale" and (
        _is_small(factor.value) if factor.op == "const" else factor.op == "input" and factor.value in small
    )


def tables(node: Node) -> dict[bytes, Array]:
    found = (e for expr in node.op.expressions for e in expr.walk() if e.op == "lookup")
    return {e.value: np.frombuffer(e.value, e.dtype) for e in found}


@lru_cache(maxsize=1024)
def _program(expr: Expr) -> list[Expr]:
    return expand(expr).walk()


def is_long(expr: Expr | None) -> bool:
    """Whether it needs registers of its own to run well."""
    return expr is not None and sum(e.dtype.kind == "f" and bool(e.args) for e in _program(expr)) > 12


@lru_cache(maxsize=1024)
def work(expr: Expr | None, isa: Isa) -> Work:
    """For one element, in full vectors, without the store."""
    vector = loads = 0.0
    for e in _program(expr) if expr else []:
        registers = max(each.dtype.itemsize for each in (e, *e.args)) / isa.vector_bytes
        vector += SLOTS.get(e.op, 1) * registers
        loads += registers * (e.op == "input")
    return Work(vector, loads)


def evaluate(
    f: Function,
    isa: Isa,
    expr: Expr,
    lanes: int,
    read: Callable[[int], Value],
    table_pointers: Mapping[bytes, Pointer],
    result: Value | None = None,
    small: Container[int] = (),
) -> Value:
    values: dict[Expr, Value] = {}
    program = _program(expr)
    for e in program:
        args = [values[arg] for arg in e.args]
        match e.op:
            case "input":
                value = read(e.value).resize(lanes)
            case "result":
                assert result
                value = result
            case "const":
                value = f.const(e.value, e.dtype, lanes)
            case "lookup":
                value = isa.lookup(table_pointers[e.value], len(e.value) // e.dtype.itemsize, args[0])
            case "saturate" if _is_plain_rescale(e.args[0], small):
                x, q31 = (values[arg] for arg in e.args[0].args)
                value = isa.requantize(x, q31, e.value, e.dtype)
            case "saturate" if e.args[0].op == "round_shift" and e.value.low >= e.value.offset:
                # Every negative number is clipped, so it does not matter which way its ties go.
                value = isa.saturate(isa.shift_ties_up(*(values[arg] for arg in e.args[0].args)), e.value, e.dtype)
            case "saturate":
                value = isa.saturate(args[0], e.value, e.dtype)
            case "fma" if e.args[2].op == "const":
                value = isa.fma(args[0], args[1], isa.addend(args[2], e.args[2].value))
            case "cast" if e.args[0].op == "round" and e.args[0].dtype == "float32" and e.dtype == "int32":
                value = isa.nearest_integer(values[e.args[0].args[0]])
            case "cast":
                value = _cast(isa, args[0], e)
            case "bitcast":
                value = args[0].bitcast(e.dtype)
            case op:
                value = operate(isa, op, *args)
        values[e] = value
    return values[program[-1]]


def _cast(isa: Isa, x: Value, cast: Expr) -> Value:
    if cast.dtype.kind == "b":
        return isa.compare("EQ", x, x.like(0)) ^ True
    if x.dtype.kind == "f" and cast.dtype.kind in "iu":
        return isa.truncate(x.cast("float32"), cast.dtype)
    return x.cast(cast.dtype)


def operate(isa: Isa, op: str, x: Value, *others: Value) -> Value:
    """One of graph.expr.MEANINGS, `fma` or `quotient`."""
    floating, y = x.dtype.kind == "f", others[0] if others else x
    if x.dtype.kind == "b":
        op = {"min": "and", "mul": "and", "max": "or", "add": "or"}.get(op, op)
    match op:
        case "and":
            return x & y
        case "or":
            return x | y
        case "xor":
            return x ^ y
        case "not":
            return x ^ int(~np.zeros((), x.dtype))
        case "lt" | "le" | "eq":
            return isa.compare(op.upper(), x, y)
        case "select":
            return x.select(*others)
        case "neg":
            return x.like(-0.0 if floating else 0) - x
        case "abs":
            return x.apply("fabs") if floating else isa.extreme("max", x, x.like(0) - x) if x.dtype.kind == "i" else x
        case "min" | "max":
            return isa.extreme(op, x, y)
        case "div" | "rem":
            return isa.divide(op, x, y) if floating else _divide_integers(op, x, y)
        case "floor" | "ceil" | "round":
            return isa.round(op, x) if floating else x
        case "sqrt":
            return x.apply("sqrt")
        case "fma":
            return isa.fma(x, *others)
        case "quotient":
            return isa.quotient(x, y)
        case "rescale":
            return isa.rescale(x, y)
        case "round_shift":
            return isa.round_shift(x, y)
        case "leading_zeros":
            return isa.leading_zeros(x)
    return x.binary(BINARY[op], y)


def _divide_integers(op: str, x: Value, y: Value) -> Value:
    """Keeps the two divisors that trap on x86 away from the instruction."""
    zero = y.binary("EQ", 0)
    minus_one = y.binary("EQ", -1) if x.dtype.kind == "i" else zero
    safe = (zero | minus_one).select(y.like(1), y)
    if op == "rem":
        return x - x.binary("Div", safe) * safe  # TVM cannot simplify Mod of unsigned vectors
    return zero.select(x.like(0), minus_one.select(x.like(0) - x, x.binary("Div", safe)))
