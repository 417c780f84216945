import json
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import edge
from edge.bundle import layout
from edge.bundle.bundle import from_bytes
from edge.sim import VirtualBoard


@pytest.fixture(scope="module")
def models(digits, digit_arrays, tmp_path_factory):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = iter([{"image": x} for x in digit_arrays])

        def get_next(self):
            return next(self.feeds, None)

    path = tmp_path_factory.mktemp("int8") / "digits.onnx"
    quantization.quantize_static(digits, path, Samples(), per_channel=True)
    return {"fp32": digits, "int8": path}


def with_fault(model, layer, path):
    """The model with one row of one layer's weights negated."""
    proto = onnx.load(model)
    stored = next(x for x in proto.graph.initializer if x.name.startswith(f"{layer}.weight") and len(x.dims) > 1)
    weights = onnx.numpy_helper.to_array(stored).copy()
    weights[len(weights) // 3] *= -1
    stored.CopyFrom(onnx.numpy_helper.from_array(weights, stored.name))
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("target", ["host", "mps2-an386"])
def test_a_fault_is_pinned_to_its_layer(models, digit_arrays, tmp_path, precision, target):
    model, feeds, options = models[precision], {"image": digit_arrays[2]}, {"threads": 1, "optimize": "memory"}
    bundle = edge.build(model, target, **options)
    assert any(step.calls > 1 for step in bundle.programs[0].steps)  # so some layers are never whole
    right = edge.verify(bundle, model, feeds)
    assert right.passed
    assert len(right.layers) >= 5
    for layer in ("conv1", "conv2"):
        wrong = edge.verify(edge.build(with_fault(model, layer, tmp_path / "m.onnx"), target, **options), model, feeds)
        assert not wrong.passed
        assert layer in wrong.first_difference.nodes
        assert all(layer in each.nodes for each in wrong.layers if each.fault)


def test_a_fault_is_pinned_over_a_serial_port(models, digit_arrays, tmp_path):
    faulty = with_fault(models["int8"], "conv2", tmp_path / "m.onnx")
    bundle = edge.build(faulty, "mps2-an386", optimize="memory")
    with VirtualBoard(bundle.target) as board:
        verdict = edge.verify(bundle, models["int8"], {"image": digit_arrays[2]}, device=board.device)
    assert not verdict.passed
    assert "conv2" in verdict.first_difference.nodes


def test_a_bundle_is_run_as_it_was_built(digits, digit_arrays):
    bundle = edge.build(digits, threads=1)
    bias = next(onnx.numpy_helper.to_array(x) for x in onnx.load(digits).graph.initializer if x.name == "conv3.bias")
    data = bytearray(bytes(bundle.data).replace(bias[:2].tobytes(), (bias[:2] + 9).tobytes()))
    data[8:12] = zlib.crc32(data[layout.SUMMED_FROM :]).to_bytes(4, "little")
    assert "conv3" in edge.verify(from_bytes(bytes(data)), digits, {"image": digit_arrays[2]}).first_difference.nodes


def test_rounding_drift_is_no_fault(models):
    verdict = edge.verify(edge.build(models["int8"], rounding="tflm", threads=1), models["int8"])
    assert verdict.passed
    assert verdict.first_difference.steps == 1
    assert verdict.first_difference.fault is None


def test_each_part_of_a_concatenation_is_judged_by_itself(onnx_text):
    body = """ (float[1, 64] x) => (float[2, 64] y) {
        boxes = Mul(x, large)  scores = Mul(x, small)  y = Concat<axis = 0>(boxes, scores) }"""
    right = onnx_text("right" + body, large=np.float32(640), small=np.float32(0.5))
    wrong = onnx_text("wrong" + body, large=np.float32(640), small=np.float32(0.505))
    assert edge.verify(edge.build(wrong), right).outputs[0].error == pytest.approx(0.01, rel=0.01)


def test_data_truth_and_limits(command, models, digit_arrays):
    command("build", models["int8"], "--target", "host", "--threads", 1)
    np.save("data.npy", digit_arrays[:, 0])
    Path("truth.txt").write_text("\n".join("0123456780"))
    line = "verify", "digits.edge", models["int8"], "--data", "data.npy", "--truth", "truth.txt"
    facts = json.loads(command(*line, "--min-accuracy", 0.9, "--max-error", 0.05, "--json"))
    assert (facts["passed"], facts["samples"], facts["accuracy"], facts["agreement"]) == (True, 10, 0.9, 1)
    assert "accuracy is 90.00%" in command(*line, "--min-accuracy", 0.95, status=1)


def test_a_sample_with_no_truth_is_refused_before_the_rest_are_run(digits, digit_arrays, tmp_path):
    (truth := tmp_path / "truth.txt").write_text("other.png 1")
    samples = ({"image": x} for x in digit_arrays)
    with pytest.raises(edge.EdgeError, match="no line for 0"):
        edge.verify(edge.build(digits, threads=1), digits, samples, truth=truth)
    assert len(list(samples)) == 9


def test_another_model_is_a_mismatch(command, digits, onnx_text):
    command("build", digits, "--target", "host", "--threads", 1)
    other = onnx_text("other (float[2] x) => (float[2] y) { y = Neg(x) }")
    assert "not of this model" in command("verify", "digits.edge", other, status=1)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lower_precision_is_judged_by_its_own_standard(digits, digit_arrays, tmp_path, precision):
    samples = [{"image": x} for x in digit_arrays]
    bundle = edge.build(digits, "cortex-a76", precision=precision, calibration=samples if precision == "int8" else None)
    verdict = edge.verify(bundle, digits, samples)
    assert verdict.passed
    assert 1e-5 < verdict.outputs[0].error < 0.03
    assert edge.verify(bundle, digits).passed
    assert not edge.verify(bundle, digits, samples, max_error=1e-5).passed
    wrong = edge.verify(bundle, with_fault(digits, "conv2", tmp_path / "m.onnx"), samples)
    assert "conv2" in wrong.first_difference.nodes
    assert wrong.first_difference.fault


@pytest.mark.parametrize(
    ("reading", "step"), [("y = DequantizeLinear(x, scale)", 0.5), ("y = Cast<to = 1>(x)", 1)], ids=["scaled", "bare"]
)
def test_pixels_for_an_integer_input(onnx_text, reading, step):
    model = onnx_text(f"m (int8[1, 1, 16, 16] x) => (float[1, 1, 16, 16] y) {{ {reading} }}", scale=np.float32(0.5))
    bundle = edge.build(model, image="x", mean=100, std=3)
    pixels = np.arange(256, dtype="uint8").reshape(16, 16, 1)
    with edge.Session(bundle) as session:
        assert abs(session.run({"x": pixels})["y"].ravel() - (np.arange(256) - 100) / 3).max() <= step / 2
    assert edge.verify(bundle, model, {"x": pixels}, max_error=1e-6).passed
