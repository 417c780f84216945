"""Every operation of an expression, on every instruction set, with the values that break things."""

import numpy as np
import pytest

from edge import bundle, kernels, plan, targets
from edge.graph import Builder, meaning
from edge.graph.expr import MEANINGS, Saturation, call, lookup, saturate
from edge.importers.lowering import scalar
from edge.kernels.approximations import FUNCTIONS
from edge.sim import open_runner

QUICK = ["host", "cortex-a76"]
SLOW = ["cortex-a7", "cortex-a53", "cortex-m4", "cortex-m55"]
on_every_core = pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
RNG = np.random.default_rng(0)
SPECIAL = [0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1, -1, 2**23 + 1, 2.0**31, -(2.0**31), 3e38, np.inf, -np.inf, np.nan]
EXTREME = [0, 1, -1, 2, -2, 3, -3, 127, -128, 2**30, -(2**30), 2**31 - 1, 1 - 2**31]


def pairs(values, dtype):
    return [each.ravel().astype(dtype) for each in np.meshgrid(values, values)]


def run(name, functions, *arrays):
    """Each function's result on the target, and its meaning."""
    target, builder = targets.load(name), Builder()
    feeds = {f"in{number}": array for number, array in enumerate(arrays)}
    inputs = [builder.input(key, array.shape, array.dtype) for key, array in feeds.items()]
    for key, function in functions.items():
        builder.output(key, builder.map(function, *inputs))
    planned = plan.plan(builder.graph, target, lambda node: kernels.variants(node, target), threads=1)
    with open_runner(bundle.link([planned], target), guard=True) as runner:
        return runner.run(feeds), meaning.run(builder.graph, feeds)


def assert_same(found, expected):
    for key, value in expected.items():
        np.testing.assert_array_equal(found[key], value, err_msg=key)


def calls(*ops, operands=2):
    return {op: lambda *args, op=op: call(op, *args[:operands]) for op in ops}


EXACT_FLOAT = calls("add", "sub", "mul", "div", "rem", "min", "max", "lt", "le", "eq")
EXACT_FLOAT |= calls("neg", "abs", "floor", "ceil", "round", "sqrt", operands=1)
INTEGER = calls("div", "rem", "min", "max", "lt", "and", "or", "xor", "rescale") | calls(
    "not", "abs", "leading_zeros", operands=1
)
SHIFTS = {op: lambda x, y, op=op: call(op, x, y & 31) for op in ("shl", "shr", "round_shift")}


def test_every_operation_is_tested():
    assert {*EXACT_FLOAT, *INTEGER, *SHIFTS, *FUNCTIONS, "select"} == set(MEANINGS)


@on_every_core
def test_float_operations_are_exact(name):
    casts = {dtype: lambda x, y, dtype=dtype: x.cast(dtype) for dtype in ("int32", "int8", "uint8", "int64", "bool")}
    casts["nearest"] = lambda x, y: call("round", x).cast("int32")
    negated = {f"not {op}": lambda x, y, op=op: ~call(op, 0.0, x) | ~call("eq", y, y) for op in ("lt", "le")}
    assert_same(*run(name, EXACT_FLOAT | negated | casts, *pairs(SPECIAL, "float32")))


@on_every_core
def test_integer_operations_are_exact(name):
    table = RNG.integers(-128, 128, 256).astype("int8")
    narrowing = {
        f"saturate{how}": lambda x, y, how=how: saturate(x, how, "int8")
        for how in (Saturation(-128, -128, 127), Saturation(100, -5, 120))
    }
    narrowing["requantise"] = lambda x, y: saturate(call("rescale", x, 2**30 - 1), Saturation(3, -128, 127), "int8")
    narrowing["relu"] = lambda x, y: saturate(call("round_shift", x, y & 31), Saturation(-100, -100, 127), "int8")
    narrowing["lookup"] = lambda x, y: lookup(table, (x ^ y).cast("int8"))
    assert_same(*run(name, INTEGER | SHIFTS | narrowing, *pairs(EXTREME, "int32")))


@on_every_core
def test_extremes_of_bytes_are_exact(name):
    assert_same(*run(name, calls("min", "max"), *pairs([-128, -127, -1, 0, 1, 100, 127], "int8")))


@on_every_core
def test_transcendental_functions_are_good_to_a_millionth(name):
    spread = np.concatenate([np.linspace(0, 10, 700), np.geomspace(1e-30, 1e4, 700), [88.5, 89, np.inf, np.nan]])
    x = np.concatenate([spread, -spread]).astype("float32")
    found, expected = run(name, calls(*FUNCTIONS, operands=1), x)
    for op, value in expected.items():
        near_a_zero = 1e-7 * (np.abs(x) > 1) if op in ("sin", "cos") else 1e-37
        close = np.isclose(found[op], value, rtol=1e-6, atol=near_a_zero, equal_nan=True)
        assert close.all(), (op, x[~close][:5], found[op][~close][:5], value[~close][:5])


ACTIVATIONS = {
    "sigmoid": scalar.sigmoid,
    "swish": scalar.swish,
    "gate first": lambda x: scalar.sigmoid(x * 1.702) * x,
    "gelu": scalar.gelu,
    "gelu, halved last": lambda x: x * (call("erf", x * 0.70710677) + 1) * 0.5,
    "gelu by tanh": lambda x: 0.5 * x * (1 + call("tanh", (x + x * x * x * 0.044715) * 0.7978846)),
    "another slope": lambda x: 0.5 * x * (1 + call("erf", x * 0.7)),
    "another argument": lambda x: 0.5 * x * (1 + call("erf", (x + 1) * 0.70710677)),
}


@on_every_core
def test_whole_activations_are_good_to_a_millionth_of_their_argument(name):
    spread = np.concatenate([np.linspace(0, 12, 900), np.geomspace(1e-30, 1e10, 300), [np.inf, np.nan]])
    x = np.concatenate([spread, -spread[:-2]]).astype("float32")
    found, expected = run(name, ACTIVATIONS, x)
    for key, value in expected.items():
        close = np.isclose(found[key], value, rtol=1e-6, atol=1e-6 * np.fmin(np.abs(x), 1), equal_nan=True)
        assert close.all(), (key, x[~close][:5], found[key][~close][:5], value[~close][:5])
