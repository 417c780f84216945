"""TFLite Micro's rounding, bit for bit. What it has no kernel for is rounded as by default."""

import math
from collections.abc import Callable

import numpy as np

from edge.graph import Array, Builder, Expr, Tensor
from edge.graph.expr import call, evaluate, lookup, read, saturate, select
from edge.passes import fixed_point, nearest
from edge.passes.fixed_point import INT32_MAX, halved, scaled, split, times
from edge.passes.formula import every_value, operand
from edge.passes.steps import Grid, Linear, Rules, Steps


def _bound(limit: float, grid: Grid) -> float:
    steps = float(np.float32(limit) / np.float32(grid.scale))
    return float(np.trunc(steps + math.copysign(0.5, steps)))


def _linear(form: Linear, grid: Grid) -> Expr | None:
    reach = float(np.max(sum(steps.bound * np.abs(steps.scale * gain) for steps, gain in form.terms))) / grid.scale
    if form.only and reach < 2**30:
        return saturate(_one_term(*form.only, grid), grid.saturation(reach), grid.dtype)
    if not form.pair_width or reach >= 2**20:
        return nearest.RULES.linear(form, grid)
    total = form.on_one_scale(20 if form.pair_width == 1 else 15)
    return saturate(scaled(total.stored, *split(total.scale / grid.scale)), grid.saturation(reach), grid.dtype)


def _one_term(steps: Steps, gain: Array, grid: Grid) -> Expr:
    if mean := nearest.pooled_mean(steps, gain, grid):
        return mean
    if steps.is_averaged_by(gain) and isinstance(steps.count, int) and steps.count > 1:
        fraction, shift = split(steps.scale / grid.scale)
        extra = np.minimum(steps.count.bit_length() - 1, 31 + shift)
        return scaled(steps.centred, (fraction << extra) // steps.count, shift - extra)
    return scaled(steps.centred, *split(steps.scale * gain / grid.scale))


def _function(function: Callable[[Array], Array], steps: Steps, grid: Grid) -> Expr | None:
    """The graph has no names for functions, so they are told by their values."""
    probe = np.linspace(-8, 8, 67)
    name = next((name for name, f in _FUNCTIONS.items() if np.allclose(function(probe), f(probe), atol=1e-6)), None)
    if not name or steps.stored.dtype != grid.dtype:
        return None
    if grid.dtype == "int16":
        usual = name != "hard_swish" and (grid.scale, grid.zero, steps.zero.item()) == (2.0**-15, 0, 0)
        return _squashed16(steps, grid, name == "tanh") if usual else None
    x = read(0, "int8").cast("int32") - steps.zero.item()
    y = _hard_swish(x, steps.scale.item(), grid) if name == "hard_swish" else _squashed8(x, steps, grid, name == "tanh")
    return y and lookup(evaluate(saturate(y, grid.saturation(np.inf), "int8"), [every_value(grid.dtype)]), steps.stored)


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


def _squashed8(x: Expr, steps: Steps, grid: Grid, is_tanh: bool) -> Expr | None:
    if (grid.scale, grid.zero) != ((1 / 128, 0) if is_tanh else (1 / 256, -128)):
        return None
    fraction, shift = split(steps.scale * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - shift.item()))
    inside = halved((fixed_point.tanh if is_tanh else fixed_point.logistic)(scaled(x, fraction, shift)), 23 + is_tanh)
    return select(x <= -radius, -256, select(x >= radius, 256, inside))


def _squashed16(steps: Steps, grid: Grid, is_tanh: bool) -> Expr | None:
    multiplier, shift = steps.scale.item() * 3 * 4096, 0
    while multiplier <= 32767 / 2 and multiplier % 1 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    if multiplier >= 2**15:
        return None
    x = (steps.centred * int(multiplier) + (1 << shift >> 1)) >> shift
    return saturate(fixed_point.squashed16(x, is_tanh), grid.saturation(np.inf), "int16")


def _hard_swish(x: Expr, scale: float, grid: Grid) -> Expr | None:
    """In 16 bits throughout: x on the output's scale, times a ramp from 0 at -3 to 1 at 3."""
    fine = np.float32(scale / 128)
    (to_output, output_shift), (to_ramp, ramp_shift) = (
        (min((fraction.item() + 2**15) >> 16, 2**15 - 1) << 16, shift.item())
        for fraction, shift in (split(float(fine / np.float32(each))) for each in (grid.scale, 3 / 2**15))
    )
    if output_shift > 0 or ramp_shift > 15:
        return None
    ramp = times((x << 7 + max(ramp_shift - 1, 0)).clip(-(2**15), 2**15 - 1), to_ramp)
    ramp = (ramp * 2).clip(-(2**15), 2**15 - 1) if ramp_shift > 0 else halved(ramp, -ramp_shift)
    return halved(((ramp + 2**15) >> 1) * times(x << 7, to_output) / 2**15, -output_shift)


def _softmax(build: Builder, x: Tensor, beta: float, grid: Grid) -> Expr | None:
    bits = 8 * grid.dtype.itemsize
    usual = grid.zero == grid.low and math.isclose(grid.scale, 2.0**-bits, rel_tol=1e-3)
    multiplier = min(beta * Steps.of(x).scale.item() * 2**26, INT32_MAX)
    if x.dtype != "int8" or not usual or multiplier <= 1 or x.shape[-1] >= 4096:
        return nearest.RULES.softmax(build, x, beta, grid)
    fraction, shift = split(multiplier)
    below = -np.arange(256, dtype="int32")
    powers = evaluate(fixed_point.exp_of_negative(scaled(read(0, "int32"), fraction, shift), 5), [below])
    table = np.where(below >= -math.floor(31 * 2.0 ** (26 - shift.item())), powers, 0).astype("int32")
    x = x.with_quant(None)
    top = build.reduce("max", [-1], x)

    def power(x: Expr, top: Expr) -> Expr:
        return lookup(table, (top - x).cast("uint8"))

    total = build.reduce("sum", [-1], x, top, term=lambda x, top: halved(power(x, top), 12))
    inverse = build.map(lambda t: fixed_point.one_over_one_plus((t << call("leading_zeros", t)) & INT32_MAX), total)
    share = times(power(operand(x), operand(top)), operand(inverse))
    right = (12 + 31 - bits) - call("leading_zeros", operand(total))
    share = halved(share, right) if x.shape[-1] < 512 else select(right > 31, 0, halved(share, call("min", right, 31)))
    return saturate(share, grid.saturation(2**bits), grid.dtype)


RULES = Rules(_bound, _linear, _function, _softmax, rounds_once=False)
