"""From a formula in real numbers to the integers that a quantised tensor stores."""

from collections.abc import Callable

import numpy as np

from edge.graph import Array, Expr, Tensor
from edge.graph.expr import call, const, evaluate, lookup, read, saturate, select
from edge.passes.formula import constant, every_value, substitute, transform
from edge.passes.steps import Grid, Linear, Rules, Steps, as_linear, in_floats, known, narrowed

MAX_BRANCHES = 32  # subexpressions of a formula whose branches are rounded one by one


def stored(formula: Expr, output: Tensor, rules: Rules) -> Expr:
    """What `output` holds for a formula with `steps` leaves: in integers where they can do it, else through floats."""
    if not output.quant:
        return _with_exact_comparisons(formula)
    grid = Grid.of(output)
    if len(output.quant.scale) == 1:
        return _in_integers(formula, grid, rules) or quantized(in_floats(formula), grid)
    scale, zero = output.quant_arrays()
    steps = call("round", in_floats(formula) * constant(np.float32(1) / scale, "float32")).cast("int32")
    if (zero != grid.zero).any():
        return (steps.clip(-(2**30), 2**30) + constant(zero, "int32")).clip(grid.low, grid.high).cast(grid.dtype)
    return _by_channel(formula, scale, grid, rules) or saturate(steps, grid.saturation(np.inf), grid.dtype)


def quantized(real: Expr, grid: Grid) -> Expr:
    steps = call("round", real.cast("float32") * float(np.float32(1) / np.float32(grid.scale)))
    return saturate(steps.cast("int32"), grid.saturation(np.inf), grid.dtype)


def peel(formula: Expr) -> tuple[Expr, list[tuple[str, float]]]:
    """What lies inside the formula's constant limits, and the limits from the outermost in."""
    limits = []
    while formula.op in ("min", "max"):
        values = [known(arg) for arg in formula.args]
        side = next((i for i, v in enumerate(values) if v is not None and v.size == 1 and not np.isnan(v).any()), None)
        if side is None:
            break
        limits.append((formula.op, np.asarray(values[side]).item()))
        formula = formula.args[1 - side]
    return formula, limits


def _in_integers(formula: Expr, grid: Grid, rules: Rules) -> Expr | None:
    inner, limits = peel(formula)
    for kind, limit in limits:
        grid = narrowed(grid, kind, rules.bound(limit, grid))
    if (value := known(inner)) is not None:
        return constant(evaluate(quantized(read(0, value.dtype), grid), [value]), grid.dtype)
    form = as_linear(inner)
    if form and (expr := _unchanged(form, grid) or rules.linear(form, grid)):
        return expr
    if not rules.rounds_once and (expr := _by_branches(inner, grid, rules)):
        return expr
    if unary := _as_function(inner):
        function, steps = unary
        if expr := rules.function(function, steps, grid) or _tabulated(function, steps, grid):
            return expr
    return _by_branches(inner, grid, rules) if rules.rounds_once else None


def _by_channel(formula: Expr, scale: Array, grid: Grid, rules: Rules) -> Expr | None:
    """A sum of integers onto a scale for each channel, if its limits are the same steps for them all."""
    inner, limits = peel(formula)
    for kind, limit in limits:
        grid, *others = {narrowed(grid, kind, np.rint(limit / each)) for each in (scale.min(), scale.max())}
        if others:
            return None
    form = as_linear(inner)
    return rules.linear(form.times(grid.scale / scale.astype("float64")), grid) if form and form.terms else None


def _unchanged(form: Linear, grid: Grid) -> Expr | None:
    """Equal scales need no rounding."""
    if not form.only or (steps := form.only[0]).stored.dtype.itemsize > 2:
        return None
    if (steps.scale * form.only[1] != grid.scale).any() or steps.zero.size > 1:
        return None
    if (steps.stored.dtype, steps.zero.item()) != (grid.dtype, grid.zero):
        return saturate(steps.centred, grid.saturation(steps.bound.max()), grid.dtype)
    limits, x = np.iinfo(grid.dtype), steps.stored
    x = call("max", x, grid.low) if grid.low > limits.min else x
    return call("min", x, grid.high) if grid.high < limits.max else x


def _as_function(formula: Expr) -> tuple[Callable[[Array], Array], Steps] | None:
    """The formula as a function of its one variable, if that is a narrow integer and all else is scalar."""
    leaves = [e for e in formula.walk() if not e.args and e.op != "const"]
    variables = [e for e in leaves if (value := known(e)) is None or value.size > 1]
    if len(variables) != 1 or variables[0].op != "steps":
        return None
    steps: Steps = variables[0].value
    if steps.stored.dtype.itemsize > 2 or steps.scale.size > 1:
        return None
    expr = substitute(formula, "steps", lambda each: read(0, "float32") if each is steps else each.real)
    return lambda real: np.broadcast_to(evaluate(expr, [real.astype("float32")]), real.shape), steps


def _tabulated(function: Callable[[Array], Array], steps: Steps, grid: Grid) -> Expr | None:
    values = every_value(steps.stored.dtype)
    real = (values.astype("int32") - steps.zero.item()).astype("float32") * np.float32(steps.scale.item())
    table = evaluate(quantized(read(0, "float32"), grid), [function(real).astype("float32")])
    if values.itemsize == 1:
        return lookup(table, steps.stored)
    return _interpolated(table[np.argsort(values)], steps.stored) if table.itemsize <= 2 else None


def _interpolated(table: Array, x: Expr) -> Expr | None:
    """A function of 16 bits from the fewest knots that keep it within one step."""
    limits = np.iinfo(x.dtype)
    for bits in range(8, 3, -1):
        knots = np.append(table[:: 1 << bits], table[-1])

        def between(x: Expr, knots: Array = knots, bits: int = bits) -> Expr:
            place = x.cast("int32") - limits.min
            left, right = (lookup(knots, (place >> bits) + step).cast("int32") for step in (0, 1))
            rise = (right - left) * (place & ((1 << bits) - 1))
            return (left + ((rise + (1 << bits - 1)) >> bits)).cast(table.dtype)

        found = evaluate(between(read(0, x.dtype)), [np.arange(limits.min, limits.max + 1).astype(x.dtype)])
        if np.abs(found.astype("int32") - table).max() <= 1:
            return between(x)
    return None


def _by_branches(formula: Expr, grid: Grid, rules: Rules) -> Expr | None:
    """Rounding keeps order, so a choice between values can be made after it."""
    if formula.op not in ("min", "max", "select") or len(formula.walk()) > MAX_BRANCHES:
        return None
    a, b = (_in_integers(arg, grid, rules) for arg in formula.args[-2:])
    if not a or not b:
        return None
    if formula.op != "select":
        return call(formula.op, a, b)
    return select(_with_exact_comparisons(formula.args[0]), a, b)


def _with_exact_comparisons(formula: Expr) -> Expr:
    return in_floats(transform(formula, _compared))


def _compared(formula: Expr) -> Expr:
    """Comparisons with zero, and of numbers on one grid, need no floats."""
    if (
        formula.op in ("lt", "le", "eq")
        and formula.args[0].dtype == "float32"
        and (form := as_linear(formula.args[0] - formula.args[1]))
    ):
        scales = [steps.scale * gain for steps, gain in form.terms]
        unit = np.abs(scales[0]).max() if scales else 0
        if unit and not form.offset.any() and all((np.abs(scale) == unit).all() for scale in scales):
            signed = [
                steps.centred * constant(scale / unit, "int32")
                for (steps, _), scale in zip(form.terms, scales, strict=True)
            ]
            return call(formula.op, sum(signed[1:], signed[0]), const(0, "int32"))
    return formula
