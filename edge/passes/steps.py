"""Integers that stand for real numbers, and the sums of them that a formula may turn out to be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edge.graph import Array, Builder, DType, Expr, Tensor
from edge.graph.expr import Saturation
from edge.passes.fixed_point import INT32_MAX, scaled, split
from edge.passes.formula import compact, constant, operand, substitute, value_of


@dataclass(frozen=True, eq=False)
class Steps:
    """real = (stored - zero) * scale, and |stored - zero| <= bound. The arrays broadcast against the formula."""

    stored: Expr
    zero: Array
    scale: Array
    bound: Array
    count: Array | int = 1  # how many elements were added up
    pooled: bool = False  # by a Pool, which TFLite Micro rounds in its own way

    @staticmethod
    def of(x: Tensor) -> Steps:
        scale, zero = (np.asarray(each) for each in compact(x).quant_arrays())
        limits = np.iinfo(x.dtype)
        if x.is_constant:
            bound = np.abs(compact(x).data - zero).max(initial=0)
        else:
            bound = np.maximum(limits.max - zero, zero - limits.min)
        return Steps(operand(x.with_quant(None)), zero, scale.astype("float64"), np.asarray(bound))

    def is_averaged_by(self, gain: Array) -> bool:
        return np.allclose(gain * self.count, 1, rtol=1e-6, atol=0)

    @property
    def leaf(self) -> Expr:
        return Expr("steps", np.dtype("float32"), value=self)

    @property
    def centred(self) -> Expr:
        wide = self.stored.cast("int32")
        return wide - constant(self.zero, "int32") if self.zero.any() else wide

    @property
    def factor(self) -> Expr:
        """The same, in a form that lets a product widen as it multiplies."""
        if self.stored.dtype.itemsize > 1:
            return self.centred
        return (self.stored.cast("int16") - constant(self.zero, "int16")).cast("int32")

    @property
    def real(self) -> Expr:
        return self.centred.cast("float32") * constant(self.scale, "float32")


Terms = list[tuple[Steps, Array]]  # each with its coefficient


@dataclass(frozen=True)
class Linear:
    terms: Terms
    offset: Array

    def times(self, factor: Array) -> Linear:
        return Linear([(steps, gain * factor) for steps, gain in self.terms], self.offset * factor)

    def plus(self, other: Linear) -> Linear:
        return Linear(self.terms + other.terms, self.offset + other.offset)

    @property
    def only(self) -> tuple[Steps, Array] | None:
        return self.terms[0] if len(self.terms) == 1 and not self.offset.any() else None

    @property
    def pair_width(self) -> int:
        """The bytes of each term, if this is a plain sum or difference of two narrow integers. Otherwise 0."""
        widths = {steps.stored.dtype.itemsize for steps, _ in self.terms}
        plain = not self.offset.any() and all((np.abs(gain) == 1).all() for _, gain in self.terms)
        return widths.pop() if plain and len(self.terms) == 2 and widths in ({1}, {2}) else 0

    def on_one_scale(self, bits: int) -> Steps:
        """Such a pair as one integer, with `bits` below twice the larger scale."""
        unit = 2 * max(steps.scale.max() for steps, _ in self.terms)
        a, b = (scaled(s.centred << bits, *split(s.scale / unit)) * constant(sign, "int32") for s, sign in self.terms)
        bound = sum(steps.bound * steps.scale / unit * 2**bits + 1 for steps, _ in self.terms)
        return Steps(a + b, np.array(0), np.asarray(unit / 2**bits), np.asarray(bound))


@dataclass(frozen=True)
class Grid:
    """The integers that a result is rounded to."""

    dtype: DType
    scale: float
    zero: int
    low: int
    high: int

    @staticmethod
    def of(x: Tensor) -> Grid:
        assert x.quant
        limits = np.iinfo(x.dtype)
        return Grid(x.dtype, float(np.float32(x.quant.scale[0])), x.quant.zero_point[0], limits.min, limits.max)

    def saturation(self, reach: float) -> Saturation:
        """For values within `reach` of the zero point."""
        return Saturation(self.zero, self.low, self.high, small=bool(reach < 2**15 - 2))


@dataclass(frozen=True)
class Rules:
    """One way of rounding. A rule that returns None leaves its case to a more general one."""

    bound: Callable[[float, Grid], float]  # of an activation's limit, in steps from the zero point
    linear: Callable[[Linear, Grid], Expr | None]
    function: Callable[[Callable[[Array], Array], Steps, Grid], Expr | None]
    softmax: Callable[[Builder, Tensor, float, Grid], Expr | None]
    rounds_once: bool  # and as well as it can, rather than in the steps of another runtime


def with_steps(formula: Expr) -> Expr:
    """Quantised operands become `steps` leaves."""
    leaves: dict[Tensor, Expr] = {}
    return substitute(formula, "input", lambda x: leaves.setdefault(x, Steps.of(x).leaf) if x.quant else operand(x))


def in_floats(formula: Expr) -> Expr:
    return substitute(formula, "steps", lambda steps: steps.real)


def known(formula: Expr) -> Array | None:
    """The value of a formula that has only constants, quantised or not."""
    return value_of(in_floats(formula))


def as_linear(formula: Expr) -> Linear | None:
    forms: dict[Expr, Linear | None] = {}
    for e in formula.walk():
        forms[e] = _linear(e, [forms[arg] for arg in e.args]) if e.dtype == "float32" else None
    form = forms[formula]
    finite = form and all(np.isfinite(each).all() for each in [form.offset, *(gain for _, gain in form.terms)])
    return form if finite else None


def _linear(e: Expr, args: list[Linear | None]) -> Linear | None:
    if e.op == "steps":
        return Linear([(e.value, np.array(1.0))], np.array(0.0))
    if (value := value_of(e)) is not None:
        return Linear([], value.astype("float64"))
    if not args or not (a := args[0]) or not (b := args[-1]) or len(a.terms) + len(b.terms) > 16:
        return None
    match e.op:
        case "add":
            return a.plus(b)
        case "sub":
            return a.plus(b.times(np.array(-1.0)))
        case "neg":
            return a.times(np.array(-1.0))
        case "mul" if not a.terms or not b.terms:
            return a.times(b.offset) if a.terms else b.times(a.offset)
        case "mul" if a.only and b.only:
            return _product(*a.only, *b.only)
        case "mul" if a is b and a.pair_width == 1:
            return _product(*(a.on_one_scale(7), np.array(1.0)) * 2)
        case "div" if (divisor := known(e.args[1])) is not None and divisor.all():
            return a.times(1 / divisor.astype("float64"))
    return None


def _product(a: Steps, a_gain: Array, b: Steps, b_gain: Array) -> Linear | None:
    bound = a.bound.astype("float64") * b.bound
    if bound.max() > INT32_MAX:
        return None
    product = Steps(a.factor * b.factor, np.array(0), a.scale * b.scale, bound)
    return Linear([(product, a_gain * b_gain)], np.array(0.0))


def narrowed(grid: Grid, kind: str, steps: float) -> Grid:
    """The grid for x where the result is min(x, limit) or max(x, limit), with the limit in steps."""
    limit = int(np.clip(steps + grid.zero, grid.low, grid.high))
    return replace(grid, high=limit) if kind == "min" else replace(grid, low=limit)
