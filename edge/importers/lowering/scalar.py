"""Activations and other functions of single elements, as expressions for `Builder.map`."""

import math

import numpy as np

from edge.graph.expr import Expr, Operand, call, const, select


def relu(x: Expr) -> Expr:
    return call("max", x, 0)


def leaky_relu(x: Expr, slope: Operand) -> Expr:
    return select(x < 0, x * slope, x)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


def hard_sigmoid(x: Expr, alpha: float = 1 / 6, beta: float = 0.5) -> Expr:
    return (x * alpha + beta).clip(0, 1)


def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x)


def swish(x: Expr, alpha: float = 1.0) -> Expr:
    return x * sigmoid(x if alpha == 1 else x * alpha)


def elu(x: Expr, alpha: float = 1.0) -> Expr:
    return select(x < 0, expm1(x) * alpha, x)


def gelu(x: Expr, approximate: bool = False) -> Expr:
    if approximate:
        return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))  # (1 + tanh(u)) / 2 = sigmoid(2u)
    return x * 0.5 * (1 + call("erf", x * math.sqrt(0.5)))


def softplus(x: Expr) -> Expr:
    return relu(x) + log1p(call("exp", -call("abs", x)))


def softsign(x: Expr) -> Expr:
    return x / (1 + call("abs", x))


def mish(x: Expr) -> Expr:
    """x tanh(softplus(x)), with one exponential. Past 20 the factor is 1."""
    power = call("exp", call("min", x, 20))
    excess = power * (power + 2)
    return x * (excess / (excess + 2))


def expm1(x: Expr) -> Expr:
    """Near 0, where exp(x) - 1 would cancel, the series."""
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return select(call("abs", x) < 0.25, series, call("exp", x) - 1)


def log1p(x: Expr) -> Expr:
    """Near 0, where 1 + x would lose digits, the series of 2 atanh(x / (2 + x))."""
    s = x / (2 + x)
    square = s * s
    series = x / (1 + x * 0.5) * (1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))
    return select(call("abs", x) < 0.25, series, call("log", 1 + x))


def log_add_exp(x: Expr, y: Expr) -> Expr:
    return call("max", x, y) + select(call("eq", x, y), math.log(2), log1p(call("exp", -call("abs", x - y))))


def tan(x: Expr) -> Expr:
    return call("sin", x) / call("cos", x)


def asin(x: Expr) -> Expr:
    return call("atan", x / call("sqrt", (1 - x) * (1 + x)))


def acos(x: Expr) -> Expr:
    return 2 * call("atan", call("sqrt", (1 - x) / (1 + x)))


def cosh(x: Expr) -> Expr:
    root = call("exp", call("abs", x) * 0.5)  # exp(x) itself overflows before the result does
    return root * 0.5 * root + 0.5 / root / root


def sinh(x: Expr) -> Expr:
    return call("tanh", x) * cosh(x)


def asinh(x: Expr) -> Expr:
    size = call("abs", x)
    near = log1p(size + size * size / (1 + call("sqrt", 1 + size * size)))
    return sign(x) * select(size > 1e9, call("log", size) + math.log(2), near)


def acosh(x: Expr) -> Expr:
    over = x - 1
    return select(x > 1e9, call("log", x) + math.log(2), log1p(over + call("sqrt", over) * call("sqrt", x + 1)))


def atanh(x: Expr) -> Expr:
    return 0.5 * (log1p(x) - log1p(-x))


def sign(x: Expr) -> Expr:
    return select(x > 0, const(1, x.dtype), x if x.dtype.kind == "u" else select(x < 0, -1, x))


def is_nan(x: Expr) -> Expr:
    return ~call("eq", x, x)


def floor_mod(x: Expr, y: Expr) -> Expr:
    """The remainder that has the divisor's sign."""
    left = call("rem", x, y)
    return select(((left < 0) & (y > 0)) | ((left > 0) & (y < 0)), left + y, left)


def floor_div(x: Expr, y: Expr) -> Expr:
    if x.dtype.kind == "f":
        return call("floor", x / y)
    return x / y - (~call("eq", call("rem", x, y), floor_mod(x, y))).cast(x.dtype)


def power(x: Expr, exponent: Operand) -> Expr:
    """x ** exponent, in the type of x. Pass a number where the exponent is known: small ones become products."""
    if not isinstance(exponent, Expr):
        if float(exponent).is_integer() and 0 <= exponent <= 64:
            return _product(x, int(exponent))
        if x.dtype.kind == "f" and exponent in (0.5, -0.5, -1, -2, -3, -4):
            positive = call("sqrt", x) if abs(exponent) == 0.5 else _product(x, int(-exponent))
            return positive if exponent > 0 else 1 / positive
        exponent = const(exponent, "float32" if isinstance(exponent, float) else "int64")
    if x.dtype.kind == "f":
        return _real_power(x.cast("float32"), exponent.cast("float32")).cast(x.dtype)
    whole = _integer_power(x, exponent.cast("int32"))
    if exponent.dtype.kind != "f":
        return whole
    real = _real_power(x.cast("float32"), exponent.cast("float32")).cast(x.dtype)
    return select(call("eq", exponent, call("floor", exponent)), whole, real)


def _product(x: Expr, count: int) -> Expr:
    if count < 2:
        return x if count else const(1, x.dtype)
    half = _product(x, count // 2)
    return half * half * x if count % 2 else half * half


def _real_power(x: Expr, y: Expr) -> Expr:
    size = call("abs", x)
    magnitude = select(call("eq", y, 0) | call("eq", size, 1) & ~is_nan(y), 1, call("exp", y * call("log", size)))
    whole = call("eq", y, call("floor", y))
    odd = whole & ~call("eq", y * 0.5, call("floor", y * 0.5))
    negative = select(odd, -magnitude, select(whole | call("eq", size, np.inf), magnitude, np.nan))
    return select(call("eq", x, 1), 1, select(x < 0, negative, magnitude))


def _integer_power(x: Expr, exponent: Expr) -> Expr:
    """By squaring. Six bits are enough: a higher power of anything but 0, 1 and -1 overflows."""
    bits = select((exponent < 0) | (exponent > 63), (exponent & 1) + 62, exponent)
    total, square = const(1, x.dtype), x
    for bit in range(6):
        total, square = select((bits & (1 << bit)) > 0, total * square, total), square * square
    return select((exponent < 0) & (call("abs", x) > 1), 0, total)
