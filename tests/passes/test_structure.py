"""What the passes make of common patterns."""

import numpy as np
import pytest

from edge import importers
from edge.errors import EdgeError
from edge.graph import Builder, Quant, Slide, Tensor, meaning
from edge.graph.expr import call
from edge.importers.lowering import movement, scalar, statistics, windows
from edge.passes import formula, lower, take_pixels, to_float16
from edge.passes.parts import parts
from tests.passes.checks import assert_well_formed, expressions, kinds, uses_floats

RNG = np.random.default_rng(0)
SAME = Slide(3, before=1, after=1)
Q = Quant((0.05,), (-3,))


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def constant(*shape):
    return Tensor.constant(RNG.normal(0, 0.3, shape), "float32")


def conv(b, x, slide=SAME, filters=4):
    shape = (filters, slide.size, slide.size, x.shape[3])
    steps = Tensor.quantized(
        RNG.integers(-128, 128, shape, "int8"), RNG.uniform(1e-3, 2e-3, (filters, 1, 1, 1)), np.array(0)
    )
    return b.conv(x, steps if x.quant else constant(*shape), constant(filters), slide, slide)


def built(function, shape=(1, 6, 5, 4), dtype="float32", quant=None):
    b = Builder()
    b.output("y", function(b, b.input("x", shape, dtype, quant)))
    return b.graph


def run(graph, x):
    return meaning.run(graph, {"x": x})["y"]


def lowered(function, shape=(1, 6, 5, 4), dtype="float32", quant=None):
    """Also checks the result."""
    graph = built(function, shape, dtype, quant)
    low, x = (
        lower(graph),
        (RNG.normal(0, 40 if quant else 1, shape).clip(-128, 127) + 128 * (dtype == "uint8")).astype(dtype),
    )
    assert_well_formed(low)
    wanted = run(graph, x)
    np.testing.assert_allclose(
        run(low, x), wanted.astype("float64"), atol=1e-5 if wanted.dtype.kind == "f" else 1, rtol=1e-5
    )
    return low


def operations(graph):
    return {e.op for node in graph.nodes for e in expressions(node)}


def test_activation_in_several_steps_and_residual_end_as_one_epilogue():
    def block(b, x):
        y = conv(b, x)
        swish = b.map(lambda a, b: a * b, y, b.map(scalar.sigmoid, y))
        return b.map(lambda a, b: a + b, b.reshape(swish, (30, 4)), b.reshape(x, (30, 4)))

    assert kinds(lowered(block)) == ["conv"]


@pytest.mark.parametrize("quant", [None, Q])
def test_batch_norm_goes_into_the_weights(quant):
    gains = Tensor.constant([2, -1, 0, 0.5], "float32")

    def block(b, x):
        y = b.map(lambda y, gain, shift: (y - 0.1) * gain / 3 + shift, conv(b, x), gains, constant(4))
        return b.quantize(y, "int8", quant) if quant else y

    graph = lowered(block, dtype="int8" if quant else "float32", quant=quant)
    assert operations(graph) == ({"result", "input", "rescale", "saturate"} if quant else set())


def test_quantised_residual_block_is_two_integer_steps():
    def block(b, x):
        y = b.quantize(b.map(scalar.relu, conv(b, x)), "int8", Quant((0.03,), (-128,)))
        y = b.quantize(conv(b, movement.pad_constant(b, y, [(0, 0), (1, 1), (1, 1), (0, 0)]), Slide(3)), "int8", Q)
        return b.quantize(b.map(lambda a, b: a + b, x, y), "int8", Quant((0.11,), (7,)))

    graph = lowered(block, dtype="int8", quant=Q)
    assert kinds(graph) == ["conv", "conv"] and not uses_floats(graph)
    assert all(e.value.small for node in graph.nodes for e in expressions(node) if e.op == "saturate")


def test_quantised_swish_is_one_table():
    def block(b, x):
        y = b.quantize(conv(b, x), "int8", Q)
        gate = b.quantize(b.map(scalar.sigmoid, y), "int8", Quant((1 / 256,), (-128,)))
        return b.quantize(b.map(lambda a, b: a * b, y, gate), "int8", Quant((0.07,), (-100,)))

    (node,) = lowered(block, dtype="int8", quant=Q).nodes
    assert [e.op for e in expressions(node)] == ["result", "input", "rescale", "saturate", "lookup"]


def test_depth_multiplier_becomes_a_plain_depthwise_convolution():
    graph = lowered(lambda b, x: b.conv(x, constant(12, 3, 3, 1), constant(12), SAME, SAME, groups=4))
    assert kinds(graph) == ["map", "conv"] and graph.nodes[1].op.groups == 12


def test_unsigned_model_is_signed_inside():
    def block(b, x):
        y = b.quantize(conv(b, x), "uint8", x.quant)
        return b.quantize(conv(b, b.concat([y, x], 3)), "uint8", x.quant)

    graph = lowered(block, dtype="uint8", quant=Quant((0.05,), (120,)))
    assert kinds(graph) == ["map", "conv", "concat", "conv"]
    assert [str(node.output.dtype) for node in graph.nodes] == ["int8", "int8", "int8", "uint8"]


def test_dead_filters_keep_their_huge_biases():
    scale = np.array([1e-3, 1e-7, 3e-10, 1e-14, 0]).reshape(5, 1, 1, 1)
    weights = Tensor.quantized(RNG.integers(-128, 128, (5, 1, 1, 4), "int8"), scale, np.array(0))
    bias = Tensor.constant([1, -4, 5, 6, -2], "float32")
    assert not uses_floats(lowered(lambda b, x: b.quantize(b.conv(x, weights, bias), "int8", Q), dtype="int8", quant=Q))


def test_multiplier_above_one_saturates():
    fine = Quant((1e-9,), (0,))
    lowered(lambda b, x: b.quantize(conv(b, x), "int8", fine), dtype="int8", quant=Q)


def test_float_layers_share_one_cast_of_a_quantised_tensor():
    def block(b, x):
        return b.concat([b.conv(x, constant(2, 1, 1, 4)) for _ in range(2)], 3)

    assert kinds(lowered(block, dtype="int8", quant=Q)) == ["map", "conv", "conv", "concat"]


def test_zero_padding_is_not_folded_into_a_max_pool():
    def block(b, x):
        return b.pool("max", movement.pad_constant(b, x, [(0, 0), (1, 0), (0, 0), (0, 0)]), Slide(2), Slide(2))

    assert kinds(lowered(block)) == ["concat", "pool"]


def test_whole_window_is_a_reduction():
    assert kinds(lowered(lambda b, x: windows.mean_pool(b, x, [Slide(6), Slide(5)]))) == ["reduce"]


def test_broadcast_operand_is_computed_once():
    def block(b, x):
        return b.map(lambda x, gate: x * gate, x, b.map(scalar.sigmoid, x.slice(1, 0, 1)))

    assert [node.output.size for node in lowered(block).nodes] == [20, 120]


def test_division_stays_where_a_whole_number_depends_on_it():
    assert "div" not in operations(lowered(lambda b, x: b.map(lambda x: x / 41, x)))
    graph = lower(built(lambda b, x: b.map(lambda x: call("floor", x / 41), x), shape=[999]))
    assert run(graph, np.arange(999, dtype="float32") * 41).tolist() == list(range(999))
    assert not run(lower(built(lambda b, x: b.map(lambda x: x / 41 < 1, x), shape=[1])), np.float32([41]))


def test_repeated_and_dead_nodes_go_and_sources_stay():
    def block(b, x):
        twins = []
        for name in ("first", "second", "dead"):
            b.sources = (name,)
            twins.append(b.pool("max", x, SAME, SAME))
        return b.concat(twins[:2], 3)

    assert [node.sources for node in lowered(block).nodes[:-1]] == [("first", "second")]


def test_work_grows_linearly_with_the_graph(monkeypatch):
    def work(length):
        def chain(b, x):
            for _ in range(length):
                x = b.map(lambda x, c: call("tanh", x + c), x, constant(4))
            return x

        calls, plain = [], formula.operand
        with monkeypatch.context() as patch:
            patch.setattr(formula, "operand", lambda x: calls.append(0) or plain(x))
            lowered(chain)
        return len(calls)

    assert work(800) < 4.4 * work(200)


def test_half_precision_keeps_sums_and_masks_in_range():
    def block(b, x):
        y = statistics.layer_norm(b, b.map(lambda y: y * 3000, conv(b, x)), [3], 1e-5)
        mask = b.map(lambda x: (x > -9).cast("float32") * -3e38, x)
        return conv(b, b.softmax(b.map(lambda y, mask: y + mask, conv(b, y), mask)))

    graph, x = built(block), RNG.normal(size=(1, 6, 5, 4)).astype("float32")
    half = lower(to_float16(graph))
    assert [str(node.inputs[1].dtype) for node in half.nodes if node.op.name == "conv"] == ["float16"] * 3
    assert all(node.op.term.dtype == "float32" for node in half.nodes if node.op.name == "reduce")
    np.testing.assert_allclose(run(half, x), run(graph, x), atol=0.01)


@pytest.mark.parametrize("quant", [None, Quant((0.02,), (-14,))])
@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    ("model_order", "pixel_order"), [("rgb", "rgb"), ("rgb", "bgr"), ("bgr", "rgb"), ("bgr", "bgr")]
)
def test_pixels_are_normalised_inside(quant, channels_first, model_order, pixel_order):
    def block(b, x):
        y = conv(b, x.transpose((0, 2, 3, 1)) if channels_first else x)
        return b.quantize(y, "int8", Q) if quant else y

    mean, std, picture = (124, 116, 104), (58, 57, 61), RNG.integers(0, 256, (6, 5, 3), "uint8")
    graph = built(block, (1, 3, 6, 5) if channels_first else (1, 6, 5, 3), "int8" if quant else "float32", quant)
    x = ((picture - np.float32(mean)) / np.float32(std))[None, ..., :: 1 if model_order == "rgb" else -1]
    wanted = run(graph, meaning.quantize(x.transpose(0, 3, 1, 2) if channels_first else x, graph.inputs["x"]))
    low = lower(take_pixels(graph, "x", mean, std, model_order, pixel_order))
    got = run(low, picture[..., :: 1 if pixel_order == "rgb" else -1])
    np.testing.assert_allclose(got, wanted.astype("float64"), atol=1 if quant else 1e-5)
    assert kinds(low) == ["map"] * bool(quant) + ["conv"]
    assert low.nodes[0].inputs[0].is_dense and uses_floats(low) == (not quant)


def with_pixels(graph, picture, mean, std):
    """The lowered graph, its result, and the result of normalising outside it."""
    low = lower(take_pixels(graph, "x", mean, std, "rgb", "rgb"))
    x = ((picture - np.float32(mean)) / np.float32(std)).reshape(graph.inputs["x"].shape)
    return low, run(low, picture), run(graph, meaning.quantize(x, graph.inputs["x"]))


@pytest.mark.parametrize("shape", [(6, 5, 3), (6, 5, 1), (2, 6, 5, 3)])
@pytest.mark.parametrize("mean", [0, 127.5, 255])
def test_the_first_layer_takes_a_models_own_scaling_and_padding_too(shape, mean):
    def block(b, x):
        scaled = b.map(lambda x: x * 0.5 + 1e-4, x)
        column = Tensor.constant(np.zeros((*x.shape[:2], 1, x.shape[3]), "float32"))
        return conv(b, b.concat([scaled, column], 2))

    picture = RNG.integers(0, 256, shape, "uint8")
    low, got, wanted = with_pixels(built(block, (1, *shape)[-4:]), picture, [mean], [60])
    np.testing.assert_allclose(got, wanted, atol=2e-5)
    assert kinds(low) == ["conv"] and low.nodes[0].inputs[0].dtype == "uint8"


@pytest.mark.parametrize(("before", "mean"), [(scalar.relu, 100), (lambda x: x, 300), (lambda x: x * x, 128)])
def test_what_cannot_go_into_the_weights_stays_a_step(before, mean):
    graph = built(lambda b, x: conv(b, b.map(before, x)), (1, 6, 5, 3))
    low, got, wanted = with_pixels(graph, RNG.integers(0, 256, (6, 5, 3), "uint8"), [mean], [60])
    np.testing.assert_allclose(got, wanted, atol=2e-5)
    assert kinds(low) == ["map", "conv"]


def test_a_quantised_model_whose_steps_are_the_pixels_reads_them():
    graph = built(lambda b, x: b.quantize(conv(b, x), "int8", Q), (1, 6, 5, 3), "int8", Quant((1 / 255,), (-128,)))
    low, got, wanted = with_pixels(graph, RNG.integers(0, 256, (6, 5, 3), "uint8"), [0], [255])
    np.testing.assert_array_equal(got, wanted)
    assert kinds(low) == ["conv"]


@pytest.mark.parametrize(
    ("shape", "mean", "cause"), [((1, 10), [0], "not clearly a picture"), ((1, 1, 8, 8), [1, 2, 3], "grey")]
)
def test_other_inputs_take_no_pixels(shape, mean, cause):
    with pytest.raises(EdgeError, match=cause):
        take_pixels(built(lambda b, x: x, shape), "x", mean, [1], "rgb", "rgb")


def test_parts_of_an_output_are_followed_through_views_and_maps():
    def block(b, x):
        joined = b.concat([b.concat([x, b.map(scalar.sigmoid, x)], 1), b.concat([x, x], 1)], 0)
        return b.map(scalar.relu, joined.transpose((1, 0)))

    numbers = parts(built(block, (1, 2)))["y"]
    assert sorted(numbers[::2].ravel()) == [0, 1, 2, 3] and (numbers[::2] == numbers[1::2]).all()


def test_published_onnx_models(shared):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder = shared / "models" / "bench"
    cat = np.load(folder / "cat_1x3x224x224.npy")
    for name, change, bound in (("int8", lambda x: x, 0.06), ("fp32", lambda x: x, 1e-4), ("fp32", to_float16, 0.03)):
        path = folder / f"mobilenet_v2_{name}.onnx"
        graph = lower(change(importers.load(path)))
        feeds = dict.fromkeys(graph.inputs, cat)
        (got,), (wanted,) = meaning.run(graph, feeds).values(), onnxruntime.InferenceSession(path).run(None, feeds)
        assert np.linalg.norm(got - wanted) < bound * np.linalg.norm(wanted)
        assert kinds(graph) == ["map", *["conv"] * 52, "reduce", "conv"]
