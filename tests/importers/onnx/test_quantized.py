"""QDQ, operator-form and dynamic quantisation."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from edge.graph import Quant
from tests.importers.onnx.models import floats, graph_of, make, node, onnx_runtime, some


def hard_weights(rng, *shape):
    """Scales a hundredfold apart, a filter of zeros and one of -128."""
    weights = rng.integers(-128, 128, shape, "int8")
    weights[0], weights[1] = 0, -128
    return {"w": weights, "ws": np.geomspace(1e-4, 1e-2, shape[0], dtype="float32"), "wz": np.zeros(shape[0], "int8")}


def activations(rng, dtype):
    limits = np.iinfo(dtype)
    zeros = rng.integers(limits.min + 60, limits.max - 60, 2).astype(dtype)
    return {"xs": np.float32(0.03), "xz": zeros[0], "ys": np.float32(0.07), "yz": zeros[1]}


def integers(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


@pytest.mark.parametrize("seed", range(12))
def test_qdq_convolutions(agrees, rng, seed):
    dtype, groups, op = some(rng, "int8", "uint8"), some(rng, 1, 6), "ConvTranspose" if seed % 4 == 0 else "Conv"
    constants = hard_weights(rng, 6, 6 // groups, 3, 3) | activations(rng, dtype)
    constants |= {"b": rng.integers(-999, 999, 6, "int32"), "bs": constants["ws"] * constants["xs"]}
    feeds = {"x": integers(rng, dtype, 1, 6, 7, 8)}
    text = f"""real = DequantizeLinear(x, xs, xz) bias = DequantizeLinear<axis = 0>(b, bs)
        weights = DequantizeLinear<axis = {int(op != "Conv" and groups == 1)}>(w, ws, wz)
        {node(op, "real, weights, bias", "sum", group=groups, pads=[1, 0, 1, 2], strides=[2, 1])}
        y = QuantizeLinear(sum, ys, yz)"""
    model = make(text, feeds, constants)
    agrees(model, feeds, onnx_runtime, steps=1)
    assert [each.inputs[1].dtype for each in graph_of(model).nodes if each.op.name == "conv"] == ["int8"]


def test_weights_that_are_quantised_in_the_model_stay_integers(agrees, rng):
    constants = hard_weights(rng, 5, 8) | activations(rng, "int8") | {"w": floats(rng, 5, 8) / 9}
    feeds = {"x": floats(rng, 3, 8)}
    text = """q = QuantizeLinear(x, xs, xz) real = DequantizeLinear(q, xs, xz) v = QuantizeLinear<axis = 0>(w, ws, wz)
        weights = DequantizeLinear<axis = 0>(v, ws, wz) y = Gemm<transB = 1>(real, weights)"""
    model = make(text, feeds, constants)
    agrees(model, feeds)
    assert graph_of(model).nodes[1].inputs[1].dtype == "int8"


def test_four_bit_weights_in_blocks(agrees, rng):
    constants = {"w": rng.integers(-8, 8, (10, 3)).astype(ml_dtypes.int4), "s": rng.random((3, 3), "float32")}
    feeds = {"x": floats(rng, 2, 10)}
    agrees(make("v = DequantizeLinear<axis = 0, block_size = 4>(w, s) y = MatMul(x, v)", feeds, constants), feeds)


OPERATORS = [
    "QLinearConv<pads = [1, 1, 0, 1]>(x, xs, xz, w, ws, wz, ys, yz, b)",
    "QLinearMatMul(x, xs, xz, m, ws, wz, ys, yz)",
    "com.microsoft.QGemm<transB = 1>(flat, xs, xz, m, ws, wz, b, ys, yz)",
    "com.microsoft.QLinearAdd(x, xs, xz, other, ys, yz, ys, xz)",
    "com.microsoft.QLinearMul(x, xs, xz, other, ys, yz, ys, xz)",
    "com.microsoft.QLinearSigmoid(x, xs, xz, fine, yz)",
    "com.microsoft.QLinearLeakyRelu<alpha = 0.2>(x, xs, xz, ys, yz)",
    "com.microsoft.QLinearAveragePool<kernel_shape = [2, 3]>(x, xs, xz, xs, yz)",
    "com.microsoft.QLinearGlobalAveragePool<channels_last = 1>(x, xs, xz, fine, yz)",
    "com.microsoft.QLinearSoftmax<axis = 1, opset = 13>(x, xs, xz, fine, least)",
    "com.microsoft.QLinearSoftmax<axis = 2, opset = 11>(x, xs, xz, fine, least)",
    "com.microsoft.QLinearConcat<axis = 1>(ys, yz, x, xs, xz, other, ys, yz)",
]


@pytest.mark.parametrize("text", OPERATORS, ids=lambda text: text.partition("(")[0])
def test_operator_form(agrees, rng, text):
    constants = hard_weights(rng, 6, 4, 2, 2) | activations(rng, "int8") | {"m": integers(rng, "int8", 6, 6)}
    constants |= {"b": rng.integers(-999, 999, 6, "int32"), "fine": np.float32(1 / 256), "least": np.int8(-128)}
    feeds = {
        "x": integers(rng, "int8", 1, 4, 5, 6),
        "other": integers(rng, "int8", 1, 4, 5, 6),
        "flat": integers(rng, "int8", 3, 6),
    }
    agrees(make(f"y = {text}", feeds, constants), feeds, onnx_runtime, steps=1)


@pytest.mark.parametrize("seed", range(8))
def test_dynamic_quantisation(agrees, rng, seed):
    dtype, groups = some(rng, "int8", "uint8"), some(rng, 1, 2)
    constants = {"w": integers(rng, dtype, 6, 4 // groups, 3, 2), "m": integers(rng, dtype, 7, 5)}
    constants |= {"wz": integers(rng, dtype) * (seed % 2), "mz": integers(rng, dtype, 5) * (seed % 2)}
    feeds = {"x": floats(rng, 2, 4, 5, 7) + 0.5}
    text = "q, scale, zero = DynamicQuantizeLinear(x) y = MatMulInteger(q, m, zero, mz)\n"
    text += node("ConvInteger", "q, w, zero, wz", "z", group=groups, pads=[1, 0, 2, 1])
    agrees(make(text, feeds, constants, "y, z, scale"), feeds)


@pytest.mark.parametrize("how", ["dynamic", "QOperator", "QDQ"])
def test_what_onnx_runtimes_quantiser_writes(engine, rng, tmp_path, how):
    from onnxruntime import quantization

    feeds = {"x": floats(rng, 1, 3, 8, 8)}
    constants = {"w": floats(rng, 4, 3, 3, 3), "b": floats(rng, 4), "m": floats(rng, 6, 5), "shape": [4, 1, 16]}
    constants |= {"lw": floats(rng, 1, 24, 16) / 20, "lr": floats(rng, 1, 24, 6) / 4}
    text = """c = Conv<pads = [1, 1, 1, 1]>(x, w, b) r = Relu(c) s = Add(r, c)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s) line = Reshape(p, shape)
        h = LSTM<hidden_size = 6>(line, lw, lr) y = MatMul(h, m)"""
    model, path = make(text, feeds, constants, "float[4, 1, 1, 5] y"), tmp_path / "small.onnx"
    if how == "dynamic":
        quantization.quantize_dynamic(
            model, path, per_channel=True, reduce_range=True, weight_type=quantization.QuantType.QUInt8
        )
    else:
        samples = iter([feeds])
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        quantization.quantize_static(model, path, reader, quantization.QuantFormat[how], per_channel=True)
    (found,), (expected,) = engine(onnx.load(path), feeds), onnx_runtime(path, feeds)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_inputs_and_outputs_show_their_scales(agrees, rng, dtype):
    constants = activations(rng, dtype)
    feeds = {"x": integers(rng, dtype, 2, 3), "twice": integers(rng, dtype, 2, 3)}
    text = """a = DequantizeLinear(x, xs, xz) b = DequantizeLinear(twice, xs, xz) c = DequantizeLinear(twice, ys, yz)
        real = Sum(a, b, c) y = QuantizeLinear(real, ys, yz) turned = Transpose(y)"""
    model = make(text, feeds, constants, "y, turned, a")
    agrees(model, feeds, steps=1)
    graph, (xs, xz, ys, yz) = graph_of(model), (constants[name].item() for name in ("xs", "xz", "ys", "yz"))
    assert [x.quant for x in graph.inputs.values()] == [Quant((xs,), (xz,)), None]
    assert [x.quant for x in graph.outputs.values()] == [Quant((ys,), (yz,))] * 2 + [None]
