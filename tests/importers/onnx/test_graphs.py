"""Seeded random graphs, and the corners where engines go wrong, against the standard's reference."""

import numpy as np
import pytest

from tests.importers.onnx.models import floats, make, node, onnx_runtime, some


def random_step(rng, x, y, shape, constants):
    """Text that makes `y` of `x`, and y's shape."""
    rank, probe = len(shape), np.zeros(shape)
    axis, c = int(rng.integers(rank)), f"{y}_c"
    match rng.integers(11):
        case 0:
            order = rng.permutation(rank)
            return node("Transpose", x, y, perm=order), probe.transpose(order).shape
        case 1:
            constants[c] = rng.permutation(shape)
            return f"{y} = Reshape({x}, {c})\n", tuple(constants[c])
        case 2:
            start, step = int(rng.integers(-shape[axis], shape[axis])), some(rng, 1, 2, -1)
            constants |= {f"{c}{n}": [v] for n, v in enumerate((start, step * 99, axis, step))}
            return f"{y} = Slice({x}, {c}0, {c}1, {c}2, {c}3)\n", probe[
                (*[slice(None)] * axis, slice(start, None, step))
            ].shape
        case 3:
            return f"{c} = Neg({x})\n" + node("Concat", f"{c}, {x}", y, axis=axis), np.concat([probe] * 2, axis).shape
        case 4:
            constants[c] = floats(rng, *(some(rng, 1, n) if n > 1 else some(rng, 1, 3) for n in shape[axis:]))
            operands = some(rng, f"{x}, {c}", f"{c}, {x}")
            return node(some(rng, "Add", "Sub", "Mul", "Max"), operands, y), np.broadcast_shapes(
                shape, constants[c].shape
            )
        case 5:
            constants[c] = [axis]
            return (
                f"{y}_r = {some(rng, 'ReduceMean', 'ReduceMax', 'ReduceL2')}({x}, {c})\n{y} = Sub({x}, {y}_r)\n",
                shape,
            )
        case 6:
            return node(some(rng, "Softmax", "LogSoftmax"), x, y, axis=axis), shape
        case 7:
            constants[c] = floats(rng, shape[-1], some(rng, 1, 4, 5)) / 2
            return f"{y} = MatMul({x}, {c})\n", (probe @ constants[c]).shape
        case 8:
            constants[c] = floats(rng, 5, shape[1], *[3] * (rank - 2)) / 4
            return node("Conv", f"{x}, {c}", y, auto_pad="SAME_UPPER"), (shape[0], 5, *shape[2:])
        case 9:
            constants[c] = rng.integers(-shape[axis], shape[axis], some(rng, 1, 2, 4))
            return node("Gather", f"{x}, {c}", y, axis=axis), probe.take(constants[c], axis).shape
    return node(some(rng, "Relu", "Sigmoid", "Tanh", "HardSwish", "Erf", "Elu", "Softplus"), x, y), shape


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(agrees, rng, seed):
    shape = tuple(rng.integers(1, 7, some(rng, 3, 4)))
    feeds, constants, text = {"t0": floats(rng, *shape)}, {}, ""
    for step in range(8):
        line, shape = random_step(rng, f"t{step}", f"t{step + 1}", shape, constants)
        text += line
    agrees(make(text, feeds, constants, f"t8, t{rng.integers(1, 8)}"), feeds)


@pytest.mark.parametrize("shapes", [((3, 1, 5), (4, 1)), ((1,), (2, 3)), ((), (2, 1, 9)), ((2, 1, 1, 7), (1, 3, 5, 1))])
def test_both_sides_broadcast(agrees, rng, shapes):
    feeds = {"a": floats(rng, *shapes[0]), "b": floats(rng, *shapes[1])}
    agrees(make("d = Sub(a, b) q = Div(b, a) less = Less(a, b) y = Where(less, d, q)", feeds), feeds)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(("opset", "axis"), [(11, None), (11, 2), (12, -3), (13, None), (13, 1)])
def test_softmax_before_and_after_opset_13(agrees, rng, op, opset, axis):
    feeds = {"x": floats(rng, 2, 3, 4, 5) * 20}
    agrees(make(node(op, "x", axis=axis), feeds, opset=opset), feeds, onnx_runtime)


@pytest.mark.parametrize(
    "text",
    [
        "r = Relu(none) y = Concat<axis = 1>(r, x, none)",
        "y = ReduceSum<keepdims = 0>(none, one)",
        "y = ReduceMax(none, one)",
        "t = Transpose(none) y = MatMul(none, t)",
        "t = Transpose(none) y = MatMul(t, x)",
        "s = Slice(x, one, one, one) y = Softmax<axis = 0>(s)",
    ],
)
def test_empty_tensors(agrees, rng, text):
    feeds = {"x": floats(rng, 2, 3), "none": floats(rng, 2, 0)}
    agrees(make(text, feeds, {"one": [1]}), feeds)


SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.3, -2.5, 90, -110, 1e30, -1e30, 1e-20, 3, 2])


@pytest.mark.parametrize(
    "op",
    [
        "Relu",
        "Sigmoid",
        "Tanh",
        "Exp",
        "Log",
        "Sqrt",
        "Erf",
        "Sign",
        "Round",
        "Softplus",
        "Mish",
        "Elu",
        "Sinh",
        "Cosh",
        "Asinh",
        "Acosh",
        "Atanh",
        "Asin",
        "Acos",
        "Atan",
        "IsNaN",
        "IsInf",
    ],
)
def test_functions_of_nan_and_infinity(agrees, op):
    agrees(make(f"y = {op}(x)", {"x": SPECIAL}), {"x": SPECIAL})


@pytest.mark.parametrize("op", ["Max", "Min", "Div", "Pow", "Equal", "GreaterOrEqual", "Mod<fmod = 1>"])
def test_pairs_of_nan_and_infinity(agrees, op):
    feeds = {"a": np.delete(SPECIAL, 4)[:, None], "b": SPECIAL}
    agrees(make(f"y = {op}(a, b)", feeds), feeds)


def test_nan_passes_through_clips_and_reductions(agrees):
    feeds = {"x": np.resize(SPECIAL[:10], (6, 3))}
    constants = {"axes": [1], "low": np.float32(0), "high": np.float32(6)}
    agrees(
        make("y = Clip(x, low, high) top = ReduceMax(x, axes) s = ReduceSum(x, axes)", feeds, constants, "y, top, s"),
        feeds,
    )


def test_inputs_and_constants_as_outputs(agrees, rng):
    feeds = {"x": floats(rng, 2, 3), "unused": floats(rng, 1)}
    agrees(make("y = Relu(x) same = Identity(y)", feeds, {"c": floats(rng, 4)}, "x, y, same, c"), feeds)


@pytest.mark.parametrize("name", ["/layer.0/Conv:0", 'say "hi" */ \\n', "größe 输入", "<b>&'%s"])
def test_any_name_will_do(agrees, rng, name):
    model = make("y = Relu(x)", {"x": (x := floats(rng, 3))})
    relu = model.graph.node[0]
    model.graph.input[0].name = relu.input[0] = relu.name = name
    model.graph.output[0].name = relu.output[0] = name * 2
    agrees(model, {name: x})


@pytest.mark.parametrize(
    "equation",
    ["bhqd,bhkd->bhqk", "...ij,...jk", "ii->i", "ij,jk,kl->li", "bchw,nc->bnhw", "i,j->ji", "ij,ij->", "ijk->j"],
)
def test_einsum(agrees, rng, equation):
    terms = equation.replace("...", "z").partition("->")[0].split(",")
    feeds = {f"x{n}": floats(rng, *(2 + ord(label) % 4 for label in term)) for n, term in enumerate(terms)}
    agrees(make(node("Einsum", ", ".join(feeds), equation=equation), feeds), feeds)


@pytest.mark.parametrize("seed", range(18))
def test_recurrent_layers(agrees, rng, seed):
    op, gates = [("RNN", 1), ("GRU", 3), ("LSTM", 4)][seed % 3]
    direction = some(rng, "forward", "reverse", "bidirectional")
    ways, steps, batch, size = 1 + (direction == "bidirectional"), 150 if seed < 3 else 5, 3, 6
    feeds = {"x": floats(rng, steps, batch, 4), "h": floats(rng, ways, batch, size)}
    feeds["lengths"] = np.int32([steps, *rng.integers(1, steps, 2)])
    constants = {name: floats(rng, ways, gates * size, n) / 4 for name, n in (("w", 4), ("r", size))}
    constants |= {"b": floats(rng, ways, 2 * gates * size), "p": floats(rng, ways, 3 * size) / 4}
    inputs, outputs = f"x, w, r, b, {some(rng, 'lengths', chr(34) * 2)}, h", "y, last"
    attributes = {"clip": some(rng, None, 1.5), "direction": direction, "hidden_size": size}
    if op == "LSTM":
        inputs, outputs = inputs + some(rng, ", h", ", h, p"), "y, last, cell"
        attributes |= {"input_forget": some(rng, 0, 1)}
    elif op == "GRU":
        attributes |= {"linear_before_reset": some(rng, 0, 1)}
    else:
        attributes |= {"activations": ["LeakyRelu", "Tanh"][:ways], "activation_alpha": [0.25]}
    agrees(make(node(op, inputs, outputs, **attributes), feeds, constants, outputs), feeds, onnx_runtime)


def test_functions_take_attributes_and_call_each_other(agrees, rng):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = f"""
        {header} Leak <slope: float = 0.5> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
        {header} Block <steep> (a, c) => (b, d) {{
            t = local.Leak<slope: float = @steep>(a) d = local.Leak(t) b = Add(d, c) }}
    """
    feeds = {"x": floats(rng, 9)}
    model = make(
        "t, u = local.Block<steep = 0.25>(x, x) y, v = local.Block<steep = 3.0>(t, u)", feeds, functions=functions
    )
    agrees(model, feeds, onnx_runtime)


def test_nodes_may_come_in_any_order_and_unused_ones_are_ignored(agrees, rng):
    feeds = {"x": floats(rng, 3)}
    agrees(make("y = Neg(t) unused = local.Unknown(x) t = Abs(x)", feeds), feeds, lambda _, f: [-abs(f["x"])])


def test_sequences_within_a_model(agrees, rng):
    feeds = {"x": floats(rng, 6, 2)}
    text = """s = SplitToSequence(x, two) a = SequenceAt(s, last) n = Neg(a) t = SequenceInsert(s, n, one)
        u = SequenceErase(t) y = ConcatFromSequence<axis = -1, new_axis = 1>(u)"""
    agrees(make(text, feeds, {"two": 2, "one": 1, "last": -1}), feeds, onnx_runtime)


@pytest.mark.parametrize(
    "op",
    [
        "Gelu(x)",
        "QuickGelu(x)",
        "BiasGelu(x, v)",
        "FastGelu(x, v)",
        "FusedMatMul<transB = 1, alpha = 0.5>(x, x)",
        "SkipLayerNormalization(x, x, v, v, v)",
    ],
)
def test_ops_that_onnx_runtime_fuses(agrees, rng, op):
    feeds = {"x": floats(rng, 2, 3, 8)}
    agrees(make(f"y = com.microsoft.{op}", feeds, {"v": floats(rng, 8)}), feeds, onnx_runtime)


def test_float64_narrows(agrees, rng):
    feeds = {"x": floats(rng, 5)}
    agrees(make("d = Cast<to = 11>(x) p = Mul(d, c) y = Cast<to = 1>(p)", feeds, {"c": 0.1}), feeds)
