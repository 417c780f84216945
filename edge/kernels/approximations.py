"""Transcendental functions as float32 arithmetic, since kernels have no libm. Each is good to a millionth."""

import math
from collections.abc import Callable
from functools import cache, reduce

import numpy as np

from edge.graph.expr import Expr, call, const, select

LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits


def fma(a: Expr | float, b: Expr | float, c: Expr | float) -> Expr:
    """a * b + c, rounded once where the core can."""
    return call("fma", a, b, c)


def quotient(a: Expr | float, b: Expr) -> Expr:
    """a / b within an ulp or two, where b is neither tiny nor 0."""
    return call("quotient", a, b)


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef]


def polynomial(x: Expr, function: Callable[[float], float], low: float, high: float, degree: int) -> Expr:
    """`function` on [low, high], interpolated at the Chebyshev nodes."""
    return _evaluate(_fit(function, low, high, degree), x)


def _evaluate(coefficients: list[float], x: Expr) -> Expr:
    """Long polynomials go three terms at a time: shorter chains, and fewer constants that are overwritten."""
    if len(coefficients) < 6:
        return _horner([const(c, x.dtype) for c in coefficients], x)
    square, quadratics = x * x, []
    for first in range(0, len(coefficients), 3):
        total = const(coefficients[first], x.dtype)
        for power, coefficient in zip((x, square), coefficients[first + 1 : first + 3], strict=False):
            total = fma(power, coefficient, total)
        quadratics.append(total)
    return _horner(quadratics, square * x)


def _horner(coefficients: list[Expr], x: Expr) -> Expr:
    return reduce(lambda total, coefficient: fma(total, x, coefficient), reversed(coefficients))


def _twice_exp_slope(r: float) -> float:
    return 2 * math.expm1(r) / r if r else 2.0


def _reduced(x: Expr, sign: int, bias: int) -> tuple[Expr, Expr]:
    """r and n + bias in a float's exponent, where sign * x = sign * r + n ln 2."""
    shifted = fma(x, sign / math.log(2), ROUNDER + bias)
    n = shifted - (ROUNDER + bias)
    r = fma(n, sign * (LN2_HIGH - math.log(2)), fma(n, -sign * LN2_HIGH, x))
    return r, (shifted.bitcast("int32") << 23).bitcast("float32")


def exp(x: Expr) -> Expr:
    """2**(n - 1) * 2 exp(r). At the clipped ends the first factor's bits are those of 0 and of infinity."""
    r, power = _reduced(x.clip(-87.5, 89.5), 1, 126)
    return fma(polynomial(r, _twice_exp_slope, -0.35, 0.35, 4), r, 2.0) * power


def _half_coth_series(square: float) -> float:
    return math.sqrt(square) / math.tanh(math.sqrt(square) / 2)


def over_one_plus_exp(numerator: Expr | float, x: Expr, sign: int = 1) -> Expr:
    """numerator / (1 + exp(sign * x)). exp(r) is (a + r) / (a - r), and that division merges with this one."""
    r, power = _reduced(x.clip(*sorted((-88.0 * sign, 88.7 * sign))), sign, 127)
    first, second = _fit(_half_coth_series, 0.03, 0.125, 1)
    a = r * r * second + first
    above, below = (a + r, a - r)[::sign]
    return quotient(below * numerator, fma(above, power, below))


def _log_series(square: float) -> float:
    return 2 * math.atanh(math.sqrt(square)) / math.sqrt(square)


def log(x: Expr) -> Expr:
    tiny = x < 2.0**-126
    bits = select(tiny, x * 2.0**23, x).bitcast("int32")
    exponent = (bits - int(np.float32(0.5**0.5).view("int32"))) >> 23
    mantissa = (bits - (exponent << 23)).bitcast("float32")
    s = quotient(mantissa - 1, mantissa + 1)
    n = select(tiny, exponent - 23, exponent).cast("float32")
    value = fma(n, LN2_HIGH, fma(n, math.log(2) - LN2_HIGH, s * polynomial(s * s, _log_series, 0, 0.03, 3)))
    unusual = select(call("eq", x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), value, unusual)


def _tanh_series(square: float) -> float:
    return math.tanh(math.sqrt(square)) / math.sqrt(square)


def tanh(x: Expr) -> Expr:
    near_zero = x * polynomial(x * x, _tanh_series, 0, 0.25, 4)
    return select(call("abs", x) < 0.5, near_zero, 1 - over_one_plus_exp(2, x + x))


ERF_LIMIT = 3.9  # erf is within half an ulp of 1 from here on


@cache
def _erf_fraction() -> tuple[list[float], list[float]]:
    """P and Q such that erf(x) / x = P(x**2) / Q(x**2), by least squares weighted with the last round's P."""
    x = ERF_LIMIT * np.sin(np.linspace(0.01, np.pi / 2, 100))
    wanted, powers = np.vectorize(math.erf)(x) / x, np.vander((x / ERF_LIMIT) ** 2, 6, increasing=True)
    system, weights = np.hstack([powers, -wanted[:, None] * powers[:, 1:]]), 1 / wanted
    for _ in range(4):
        solution = np.linalg.lstsq(system * weights[:, None], wanted * weights)[0]
        weights = 1 / (powers @ solution[:6])
    scales = ERF_LIMIT ** (2 * np.arange(6))
    return (solution[:6] / scales).tolist(), (np.r_[1, solution[6:]] / scales).tolist()


def erf(x: Expr) -> Expr:
    """Past the limit the fraction stays as it is, so the product passes 1 and is clipped to exactly that."""
    square = call("min", x * x, ERF_LIMIT**2)
    numerator, denominator = (_evaluate(coefficients, square) for coefficients in _erf_fraction())
    return quotient(x * numerator, denominator).clip(-1, 1)


TAIL_LIMIT = 5.5  # a normal distribution has 2e-8 beyond it


@cache
def _tail_root() -> list[float]:
    """The fourth root of that tail is nearly a polynomial. Least squares, weighted by the effect on GELU."""
    x = TAIL_LIMIT * np.sin(np.linspace(0, np.pi / 2, 200)) ** 2
    root = (np.vectorize(math.erfc)(x / math.sqrt(2)) / 2) ** 0.25
    return [float(c) for c in np.polynomial.polynomial.polyfit(x, root, 8, w=root**3 * np.maximum(x, 1))]


def gelu(x: Expr) -> Expr:
    """ReLU less a bump, which takes no division. Its error is a millionth of x, and 2e-8 far below zero."""
    size = call("min", call("abs", x), TAIL_LIMIT)
    root = _evaluate(_tail_root(), size)
    square = root * root
    return fma(-size, square * square, call("max", x, 0))


def _sine_series(square: float) -> float:
    return math.sin(math.sqrt(square)) / math.sqrt(square)


def _sine(x: Expr, quarter_turns: int) -> Expr:
    """sin(x + quarter_turns * pi / 2). Pi is taken off in short pieces, which is exact for |x| up to 10**5."""
    half_turns = call("round", fma(x, 1 / math.pi, quarter_turns / 2))
    n, r, left = half_turns - quarter_turns / 2, x, math.pi
    for _ in range(4):
        mantissa, exponent = math.frexp(left)
        piece = math.ldexp(round(mantissa * 2**8), exponent - 8)
        r, left = fma(n, -piece, r), left - piece
    r = fma(n, -left, r).clip(-1.6, 1.6)
    value = r * polynomial(r * r, _sine_series, 0, 1.6**2, 5)
    return (value.bitcast("int32") ^ (half_turns.cast("int32") << 31)).bitcast("float32")


def _atan_series(square: float) -> float:
    return math.atan(math.sqrt(square)) / math.sqrt(square)


def atan(x: Expr) -> Expr:
    large = call("abs", x) > 1
    r = select(large, -1 / x, x)
    value = r * polynomial(r * r, _atan_series, 0, 1, 9)
    return select(large, value + x.clip(-1, 1) * (math.pi / 2), value)


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": exp,
    "log": log,
    "tanh": tanh,
    "erf": erf,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "atan": atan,
}
