"""Convolution, pooling and resizing on seeded random geometries."""

import numpy as np
import pytest

from tests.importers.onnx.models import floats, graph_of, make, node, onnx_runtime, some, standard


def window(rng, rank):
    size = rng.integers(1, 5, rank)
    return size, {"strides": rng.integers(1, 4, rank), "pads": rng.integers(0, np.tile(size, 2))}


def either_way(rng, feeds, weights):
    """Weights as constants, or now and then as inputs."""
    return (feeds | weights, {}) if rng.random() < 0.25 else (feeds, weights)


@pytest.mark.parametrize("seed", range(24))
def test_convolution(agrees, rng, seed):
    rank, groups = some(rng, 1, 2, 2, 3), some(rng, 1, 1, 2, 3)
    size, attributes = window(rng, rank)
    if auto_pad := some(rng, None, "SAME_UPPER", "SAME_LOWER", "VALID"):
        attributes |= {"pads": None, "auto_pad": auto_pad}
    depth, filters = rng.integers(1, 4, 2)
    x = floats(rng, some(rng, 1, 2), depth * groups, *rng.integers(7, 11, rank))
    weights = {"w": floats(rng, filters * groups, depth, *size), "b": floats(rng, filters * groups)}
    feeds, constants = either_way(rng, {"x": x}, weights)
    text = node("Conv", "x, w, b", group=groups, dilations=rng.integers(1, 3, rank), **attributes)
    agrees(make(text, feeds, constants), feeds)


@pytest.mark.parametrize("seed", range(12))
def test_windows_larger_than_the_input(agrees, rng, seed):
    rank = some(rng, 1, 2, 3)
    feeds, constants = {"x": floats(rng, 1, 2, *rng.integers(1, 4, rank))}, {"w": floats(rng, 3, 2, *[5] * rank)}
    dilations = rng.integers(1, 5, rank)
    pads = np.tile(2 * dilations, 2) + rng.integers(0, 2, 2 * rank)
    model = make(
        node("Conv", "x, w", pads=pads, dilations=dilations, strides=rng.integers(1, 3, rank)), feeds, constants
    )
    agrees(model, feeds)


@pytest.mark.parametrize(("dilation", "taps"), [(1, 3 * 5), (5, 1 * 3), (12, 1)])
def test_taps_that_meet_only_padding_cost_nothing(agrees, rng, dilation, taps):
    feeds, geometry = {"x": floats(rng, 1, 1, 2, 9)}, {"pads": [2 * dilation] * 4, "dilations": [dilation] * 2}
    model = make(node("Conv", "x, w", **geometry), feeds, {"w": floats(rng, 1, 1, 5, 5)})
    agrees(model, feeds)
    assert sum(each.macs for each in graph_of(model).nodes) == 2 * 9 * taps


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolution(agrees, rng, seed):
    rank, groups = some(rng, 1, 2, 2, 3), some(rng, 1, 1, 2)
    size, attributes = window(rng, rank)
    attributes |= {"output_padding": rng.integers(0, attributes["strides"]), "dilations": rng.integers(1, 3, rank)}
    if seed % 4 == 0:
        size = np.maximum(size, attributes["strides"])
        attributes |= {"pads": None, "auto_pad": some(rng, "SAME_UPPER", "SAME_LOWER")}
    depth, filters = rng.integers(1, 4, 2)
    x = floats(rng, some(rng, 1, 2), depth * groups, *rng.integers(4, 7, rank))
    weights = {"w": floats(rng, depth * groups, filters, *size), "b": floats(rng, filters * groups)}
    feeds, constants = either_way(rng, {"x": x}, weights)
    agrees(make(node("ConvTranspose", "x, w, b", group=groups, **attributes), feeds, constants), feeds, onnx_runtime)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling(agrees, rng, seed, op):
    rank, ceil_mode = some(rng, 1, 2, 2, 3), seed % 2
    size, attributes = window(rng, rank)
    if not ceil_mode and rng.random() < 0.5:
        attributes |= {"pads": None, "auto_pad": some(rng, "SAME_UPPER", "SAME_LOWER")}
        size = np.maximum(size, attributes["strides"])
    if op == "AveragePool":
        attributes["count_include_pad"] = some(rng, 0, 1)
    feeds = {"x": floats(rng, 2, 3, *rng.integers(4, 9, rank)) - 1}
    outputs = "y, where" if op == "MaxPool" and seed % 3 == 0 else "y"
    model = make(
        node(op, "x", outputs, kernel_shape=size, ceil_mode=ceil_mode, **attributes), feeds, outputs=outputs, opset=22
    )
    # In ceil mode, the standard's reference moves the windows away from where the standard's text puts them.
    agrees(model, feeds, onnx_runtime if ceil_mode or outputs != "y" or "auto_pad" in attributes else standard)


def test_zero_padding_takes_part_in_a_max_pool(agrees, rng):
    feeds = {"x": -abs(floats(rng, 1, 3, 6, 6))}
    text = "p = Pad(x, pads)\n" + node("MaxPool", "p", kernel_shape=[3, 3], strides=[2, 2])
    agrees(make(text, feeds, {"pads": [0, 0, 1, 1, 0, 0, 1, 1]}), feeds)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_padding_before_a_convolution(agrees, rng, mode):
    feeds, constants = {"x": floats(rng, 1, 3, 6, 7)}, {"w": floats(rng, 4, 3, 3, 3), "pads": [0, 0, 2, -1, 0, 0, 1, 3]}
    agrees(make(node("Pad", "x, pads", "p", mode=mode) + "y = Conv(p, w)", feeds, constants), feeds)


COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resize(agrees, coordinates, seed):
    rng = np.random.default_rng([seed, COORDINATES.index(coordinates)])
    mode = ["nearest", "linear", "nearest", "cubic"][seed % 4]
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "extrapolation_value": 7.0}
    if mode == "nearest":
        attributes["nearest_mode"] = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"][seed // 2]
    else:
        attributes |= {"antialias": seed // 4, "exclude_outside": some(rng, 0, 1)}
    feeds = {"x": floats(rng, 1, 3, *rng.integers(4, 10, 2))}
    constants = {"roi": np.float32([0, 0, 0.125, 0.25, 1, 1, 0.875, 1.25])}
    if rng.random() < 0.5:
        inputs, constants["sizes"] = 'x, roi, "", sizes', [1, 3, *rng.integers(1, 17, 2)]
    else:
        inputs, constants["scales"] = "x, roi, scales", np.float32([1, 1, *rng.choice([0.5, 0.75, 1.25, 2, 3], 2)])
    # Here the standard's reference is off by a rounding error, which takes it to the wrong pixel.
    reference = onnx_runtime if (coordinates, mode) == ("half_pixel_symmetric", "nearest") else standard
    agrees(make(node("Resize", inputs, **attributes), feeds, constants), feeds, reference)


@pytest.mark.parametrize(("op", "opset", "scale"), [("Upsample", 9, 2.5), ("Resize", 10, 3), ("Resize", 10, 0.6)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_before_opset_11(agrees, rng, op, opset, scale, mode):
    feeds = {"x": floats(rng, 1, 2, 7, 6)}
    model = make(node(op, "x, scales", mode=mode), feeds, {"scales": np.float32([1, 1, scale, 2])}, opset=opset)
    agrees(model, feeds, onnx_runtime)


def test_a_scale_of_a_third_takes_every_third_pixel(agrees, rng):
    feeds = {"x": floats(rng, 1, 1, 30, 30)}
    text = node("Resize", 'x, "", scales', coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    agrees(make(text, feeds, {"scales": np.float32([1, 1, 1 / 3, 1 / 3])}), feeds, lambda _, f: [f["x"][..., ::3, ::3]])
