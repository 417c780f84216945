import msgspec
import numpy as np
import onnxruntime
import pytest
from onnxruntime import quantization

from edge import importers, pipeline
from edge.errors import EdgeError
from edge.graph import Builder, Slide, Tensor, meaning
from edge.importers.interface import bind_outputs
from edge.importers.lowering import scalar, statistics
from edge.passes import lower, take_pixels
from edge.quantize import Calibration, calibrate, quantize, running
from edge.quantize.trials import TOLERATED
from tests.passes.checks import assert_well_formed, expressions, kinds
from tests.passes.graphs import in_floats

RNG = np.random.default_rng(0)
SHAPE = (1, 8, 8, 3)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def conv(b, x, filters=8, size=3, gains=1.0, input_gains=1.0):
    weights = RNG.normal(0, (size * size * x.shape[3]) ** -0.5, (filters, size, size, x.shape[3]))
    weights, slide = (
        weights * np.reshape(gains, (-1, 1, 1, 1)) * input_gains,
        Slide(size, before=size // 2, after=size // 2),
    )
    b.sources = (f"conv{sum(node.op.name == 'conv' for node in b.graph.nodes)}",)
    return b.conv(x, Tensor.constant(weights, "float32"), None, slide, slide)


def built(function):
    b = Builder()
    b.output("y", function(b, b.input("x", SHAPE, "float32")))
    return b.graph


def samples(count=20):
    return [{"x": RNG.uniform(-1, 1, SHAPE).astype("float32")} for _ in range(count)]


def quantized(graph, given):
    calibration, report = calibrate(graph, iter(given))
    low = lower(quantize(graph, msgspec.json.decode(msgspec.json.encode(calibration), type=Calibration)))
    assert_well_formed(low)
    return low, report


def results(graph, given):
    state = {}
    return np.array([next(iter(meaning.run(graph, feeds, state).values())) for feeds in given])


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def network(b, x):
    y = b.pool("max", b.map(scalar.relu, conv(b, x)), Slide(2, 2), Slide(2, 2))
    y = b.map(lambda a, b: a + b, b.map(scalar.hard_swish, conv(b, y)), y)
    gate = b.map(scalar.sigmoid, conv(b, statistics.mean(b, y, [1, 2]), size=1))
    y = b.concat([b.map(lambda a, b: a * b, y, gate), conv(b, y)], 3)
    return conv(b, y, size=1)


def test_only_the_ends_of_a_network_touch_floats():
    graph, given, others = built(network), samples(16), samples()
    low, report = quantized(graph, given)
    in_floats = [any(e.dtype.kind == "f" for e in expressions(node)) for node in low.nodes]
    assert in_floats == [True, *[False] * (len(low.nodes) - 2), True]
    assert [(layer.name, layer.dtype) for layer in report.layers] == [(f"conv{n}", "int8") for n in range(5)]
    assert report.outputs["y"] == pytest.approx(error(results(low, given), results(graph, given)), rel=1e-3)
    assert error(results(low, others), results(graph, others)) < 0.05
    assert "0 of 5 layers stay in float" in str(report)


@pytest.mark.parametrize("activation", [lambda x: x, scalar.relu, lambda x: x.clip(0, 6), scalar.hard_swish])
def test_faint_channels_that_the_next_layer_amplifies_get_finer_steps(activation):
    gains = np.array([3.0] + [0.06] * 7)

    def uneven(b, x):
        y = b.map(activation, conv(b, conv(b, x), gains=gains))
        gate = b.map(scalar.sigmoid, conv(b, statistics.mean(b, y, [1, 2]), size=1))
        return conv(b, conv(b, b.map(lambda a, b: a * b, y, gate), input_gains=1 / gains))

    graph, others = built(uneven), samples()
    low, report = quantized(graph, samples())
    assert {layer.dtype for layer in report.layers} == {"int8"}
    assert error(results(low, others), results(graph, others)) < TOLERATED
    inner = [node for node in low.nodes[1:-1] if node.output.rows > 1]
    assert any(e.dtype.kind == "f" for node in inner for e in expressions(node)) == (activation is scalar.hard_swish)


def test_layer_that_would_ruin_the_result_stays_in_float():
    gains = np.array([1e5] + [1] * 7)

    def uneven(b, x):
        for place in range(8):
            x = conv(b, x, gains=gains if place == 4 else 1, input_gains=1 / gains if place == 5 else 1)
        return x

    graph, others = built(uneven), samples()
    low, report = quantized(graph, samples())
    assert [layer.name for layer in report.layers if layer.dtype != "int8"] == ["conv5"]
    assert error(results(low, others), results(graph, others)) < 0.06


def test_scores_beside_large_boxes_are_kept():
    def head(b, x):
        y = b.map(scalar.relu, conv(b, x))
        boxes = b.map(lambda y: scalar.sigmoid(y) * 640, conv(b, y, 4))
        return b.reshape(b.concat([boxes, b.map(scalar.sigmoid, conv(b, y, 2, gains=8))], 3), (64, 6)).transpose((1, 0))

    graph, others = built(head), samples()
    low, report = quantized(graph, samples())
    got, wanted = results(low, others), results(graph, others)
    scores = error(got[:, 4:], wanted[:, 4:])
    assert error(got, wanted) * 1.5 < scores < 0.02  # the boxes would hide it
    assert report.outputs["y"] == pytest.approx(scores, rel=0.25)


def test_state_carries_over_between_samples():
    b = Builder()
    x, state = b.input("x", SHAPE, "float32"), b.input("state", SHAPE, "float32")
    total = b.map(lambda x, state: 0.9 * state + x + 1, x, state)
    bind_outputs(b, {"y": conv(b, total), "next": total}, {"next": "state"})
    others = samples()
    assert error(results(quantized(b.graph, samples())[0], others), results(b.graph, others)) < 0.02


def test_pixels_reach_the_first_layer_without_floats():
    graph = take_pixels(built(network), "x", [120, 110, 100], [130], "rgb", "bgr")
    given = [{"x": RNG.integers(0, 256, SHAPE[1:], "uint8")} for _ in range(8)]
    low, _ = quantized(graph, given)
    assert kinds(low)[0] == "conv" and [x.dtype for x in low.nodes[0].inputs[:2]] == ["uint8", "int8"]
    assert error(results(low, given), results(graph, given)) < 0.03


def test_random_graphs_stay_close():
    for seed in range(60):
        graph, feeds = in_floats(seed)
        if "conv" in kinds(graph):
            got, wanted = (meaning.run(each, feeds) for each in (quantized(graph, [feeds])[0], graph))
            for name, values in wanted.items():
                assert np.abs(got[name] - values).max() < 0.1 * max(np.abs(values).max(), 1), seed


def test_compiled_runs_give_the_ranges_that_numpy_does(monkeypatch):
    graph, given, compiled = built(network), samples(6), []
    wanted, _ = calibrate(graph, given)
    monkeypatch.setattr(running, "WORTH_COMPILING", 2 * running.work(graph))
    got, _ = calibrate(graph, given, compiled=lambda graph: compiled.append(graph) or pipeline._on_host(graph))
    assert len(compiled) == 1
    np.testing.assert_allclose(got.ranges, wanted.ranges, rtol=1e-3)


def test_refusals():
    graph = built(network)
    with pytest.raises(EdgeError, match="needs samples"):
        calibrate(graph, [])
    with pytest.raises(EdgeError, match="sample 3 has a NaN"):
        calibrate(graph, [*samples(2), {"x": np.full(SHAPE, np.nan, "float32")}])
    calibration, _ = calibrate(graph, samples(2))
    with pytest.raises(EdgeError, match="no float convolution"):
        calibrate(quantize(graph, calibration), samples(2))
    with pytest.raises(EdgeError, match="other layers"):
        quantize(built(conv), calibration)


@pytest.mark.slow
def test_mobilenet_is_closer_than_by_onnx_runtime(shared, tmp_path):
    path, cat = shared / "models/bench/mobilenet_v2_fp32.onnx", np.load(shared / "models/bench/cat_1x3x224x224.npy")
    graph = importers.load(path)
    views = [np.roll(np.rot90(cat, n, (2, 3)), (n // 4, 17 * n), (1, 3)) for n in range(12)]
    feeds = [dict.fromkeys(graph.inputs, np.ascontiguousarray(view)) for view in views]
    given, others = feeds[0::3] + feeds[1::3], feeds[2::3]

    class Reader(quantization.CalibrationDataReader):
        left = iter(given)

        def get_next(self):
            return next(self.left, None)

    quantization.quantize_static(path, tmp_path / "int8.onnx", Reader(), per_channel=True)
    session, wanted = onnxruntime.InferenceSession(tmp_path / "int8.onnx"), results(graph, others)
    theirs = np.array([session.run(None, each)[0] for each in others])
    assert error(results(quantized(graph, given)[0], others), wanted) < error(theirs, wanted)
