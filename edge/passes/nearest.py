"""The default rounding: once, to the nearest step, and as a rule with ties upward."""

import math

import numpy as np

from edge.graph import Array, Builder, Expr, Tensor
from edge.graph.expr import Saturation, call, lookup, saturate, select
from edge.passes.fixed_point import INT32_MAX
from edge.passes.formula import constant, operand
from edge.passes.steps import Grid, Linear, Rules, Steps

SUM_BITS = 20  # of a sum's multipliers, where it has room for them
MIN_SUM_BITS = 8
MAX_SOFTMAX = 4096  # a longer row would lose its small terms in 32 bits


def _bound(limit: float, grid: Grid) -> float:
    return float(np.rint(np.float32(limit) * (np.float32(1) / np.float32(grid.scale))))


def _linear(form: Linear, grid: Grid) -> Expr | None:
    multipliers = [(steps, steps.scale * gain / grid.scale) for steps, gain in form.terms]
    offset = form.offset / grid.scale
    if (
        len(multipliers) == 1
        and multipliers[0][0].stored.dtype.itemsize == 1
        and multipliers[0][1].size == offset.size == 1
    ):
        return None  # a table is exact
    reach = float(np.max(sum(steps.bound * np.abs(each) for steps, each in multipliers) + np.abs(offset)))
    if form.only:
        return saturate(pooled_mean(*form.only, grid) or _scaled(*multipliers[0]), grid.saturation(reach), grid.dtype)
    bits = min(SUM_BITS, 29 - math.ceil(math.log2(reach + 1)))
    if bits < MIN_SUM_BITS:
        return None
    if not offset.any() and all((each == np.rint(each)).all() for _, each in multipliers):
        bits = 0
    parts, rest = [], np.rint(offset * 2**bits) + (1 << bits >> 1)
    for steps, multiplier in multipliers:
        if not bits or steps.bound.max() <= 2 ** (bits - 8):
            whole = np.rint(multiplier * 2**bits)
            parts.append(steps.stored.cast("int32") * constant(whole, "int32"))
            rest = rest - whole * steps.zero
        else:
            parts.append(_scaled(steps, multiplier * 2**bits))
    total = sum(parts[1:], parts[0]) + constant(rest.astype("int64"), "int32")
    return saturate(total >> bits, grid.saturation(reach), grid.dtype)


def pooled_mean(steps: Steps, gain: Array, grid: Grid) -> Expr | None:
    """An average pool that keeps its scale. Ties are common, so they go as in LiteRT: away from a stored zero."""
    if not (steps.pooled and steps.is_averaged_by(gain) and (steps.scale == grid.scale).all()):
        return None
    total, count = steps.stored, np.asarray(steps.count)
    if steps.bound.max() * count.max() < 2**27:  # a quarter of a step breaks ties, and outweighs the multiplier's error
        mean = call("rescale", (total << 2) + (total >> 31 | 1), constant(np.rint(2**29 / count), "int32"))
    else:
        half = constant(count // 2, "int32")
        mean = select(total > 0, total + half, total - half) / constant(count, "int32")
    return mean - constant(steps.zero // count, "int32")


def _scaled(steps: Steps, multiplier: Array) -> Expr:
    """round(steps * multiplier), or something beyond 2**29 where that is."""
    left = np.clip(np.frexp(multiplier)[1], 0, 30)
    x = steps.centred
    if (steps.bound * 2.0**left).max() > INT32_MAX:
        x = x.clip(constant(-(INT32_MAX >> left), "int32"), constant(INT32_MAX >> left, "int32"))
    if left.any():
        x = x << constant(left, "int32")
    return call(
        "rescale", x, constant(np.clip(np.rint(multiplier * 2.0 ** (31 - left)), -INT32_MAX, INT32_MAX), "int32")
    )


def _softmax(build: Builder, x: Tensor, beta: float, grid: Grid) -> Expr | None:
    """One table of powers, in 2**-15 output steps, and one division for each row."""
    one = 2**15 / grid.scale
    if x.dtype.itemsize > 1 or x.shape[-1] > MAX_SOFTMAX or not 2**15 <= one <= 2**30:
        return None
    table = np.rint(np.exp(-beta * Steps.of(x).scale * np.arange(256)) * one).astype("int32")
    dropped = max(0, math.ceil(math.log2(x.shape[-1] * one)) - 30)  # bits of each term, for the sum to fit
    coarser = max(dropped, math.ceil(math.log2(one)) - 15)
    x = x.with_quant(None)
    top = build.reduce("max", [-1], x)

    def power(x: Expr, top: Expr) -> Expr:
        return lookup(table, (top - x).cast("uint8"))

    total = build.reduce("sum", [-1], x, top, term=lambda x, top: power(x, top) >> dropped)
    numerator = min(round(one * 2.0 ** (16 - coarser)), INT32_MAX)
    inverse = build.map(lambda total: numerator / (total >> coarser - dropped), total)
    share = call("rescale", power(operand(x), operand(top)), operand(inverse))
    return saturate(share, Saturation(grid.zero, grid.low, grid.high, small=one < 2**29), grid.dtype)


RULES = Rules(_bound, _linear, lambda function, steps, grid: None, _softmax, rounds_once=True)
