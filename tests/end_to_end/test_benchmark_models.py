"""The benchmark models, through the compiler and the real runner, against their own runtimes.

The four that are too large to keep are tested if they have been exported into `EDGE_MODELS`, as for the benchmarks.
"""

import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import edge
from edge import importers, passes
from edge.graph import meaning
from edge.inputs.arrays import seeded
from edge.session.stepping import record
from edge.sim import open_runner

TINY = ["ad_int8.tflite", "kws_int8.tflite", "resnet8_int8.tflite", "vww_int8.tflite"]
OTHERS = ["resnet8_fp32.tflite", "vww_fp32.tflite", "mobilenet_v2_fp32.onnx", "mobilenet_v2_int8.onnx"]
LARGE = ["mobilenet_v3_small_fp32.onnx", "resnet18_fp32.onnx", "resnet18_int8.onnx", "minilm_s32_fp32.onnx"]
TARGETS = ["host", "cortex-a53", "cortex-a76"]


def cases(names, targets):
    quick = ("kws_int8.tflite", "cortex-a76")
    return [pytest.param(n, t, marks=() if (n, t) == quick else pytest.mark.slow) for n in names for t in targets]


def inputs_for(bundle, shared):
    feeds = seeded(bundle.programs[0].inputs)
    if feeds.get("input", np.empty(0)).shape == (1, 3, 224, 224):
        return {"input": np.load(shared / "models/bench/cat_1x3x224x224.npy")}
    return feeds


@pytest.mark.parametrize(("name", "target"), cases(TINY + OTHERS + LARGE, TARGETS))
def test_models_are_right(shared, name, target):
    model = Path(os.environ.get("EDGE_MODELS", ""), name) if name in LARGE else shared / "models/bench" / name
    if name in LARGE and not model.exists():
        pytest.skip("not in EDGE_MODELS")
    bundle = edge.build(model, target)
    feeds = inputs_for(bundle, shared)
    verdict = edge.verify(bundle, model, feeds)
    assert verdict.passed, verdict.failures
    graph = passes.lower(importers.load(model))
    logits = [node for node in graph.nodes if node.macs][-1]
    assert any(layer.nodes == logits.sources for layer in verdict.layers)  # a saturated softmax would hide faults
    if "fp32" in name:
        assert max(each.error for each in [*verdict.outputs, *verdict.layers]) < 1e-4
        return
    if name.endswith(".onnx"):
        assert verdict.outputs[0].error < 0.06
    with open_runner(bundle, guard=True) as runner:
        layers = record(runner, feeds).layers()
        outputs = {output: runner.read(view) for output, view in runner.program.outputs.items()}
    memory = meaning.trace(graph, feeds, {})
    for arrays, tensors in ((outputs, graph.outputs), (layers, graph.names)):
        for key, array in arrays.items():
            assert_array_equal(array, meaning.stored(tensors[key], memory), key, strict=True)


@pytest.mark.skipif(not importlib.util.find_spec("tflite_micro"), reason="tflite-micro has no wheel for this machine")
@pytest.mark.parametrize(("name", "target"), cases(TINY, TARGETS))
def test_tflm_rounding_gives_the_bits_of_tflite_micro(shared, name, target):
    model = shared / "models/bench" / name
    verdict = edge.verify(edge.build(model, target, rounding="tflm"), model)
    assert verdict.reference == "TFLite Micro"
    assert {each.error for each in [*verdict.outputs, *verdict.layers]} == {0}
