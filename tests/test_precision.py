"""Which precision a build takes, given the model, the target and the option."""

import numpy as np
import pytest

import edge
from edge import pipeline
from edge.graph import Builder, Quant, Tensor, meaning
from edge.sim import open_runner

RNG = np.random.default_rng(0)


def dense(dtype, quantised=False):
    b = Builder()
    y = b.conv(b.input("x", (1, 4, 4, 256), dtype), Tensor.constant(RNG.normal(0, 0.06, (8, 1, 1, 256)), dtype))
    b.output("y", y)
    if quantised:
        b.output("q", b.quantize(b.map(lambda y: y.cast("float32"), y), "int8", Quant((0.1,), (0,))))
    return b.graph


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize(("target", "computed"), [("cortex-a76", "float16"), ("cortex-m4", "float32")])
def test_a_half_model_computes_in_halves_only_where_the_core_can(target, computed, quantised):
    graph, feeds = dense("float16", quantised), {"x": RNG.normal(0, 1, (1, 4, 4, 256)).astype("float16")}
    bundle = pipeline.build(lambda *_: graph, target)
    assert [step.inputs[0].dtype for step in bundle.programs[0].steps if step.macs] == [computed]
    with open_runner(bundle) as runner:
        got = runner.run(feeds)["y"]
    assert got.dtype == "float16"
    np.testing.assert_allclose(got, meaning.run(graph, feeds)["y"], atol=0.03 if computed == "float16" else 0.002)


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("rpi4", {"precision": "fp16"}, "no half-precision arithmetic"),
        ("rk3399", {"precision": "fp16", "place": "cpu"}, "no half-precision arithmetic"),
        ("rpi4", {"precision": "fp32"}, "is quantised"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(target, options, cause):
    with pytest.raises(edge.EdgeError, match=cause):
        pipeline.build(lambda *_: dense("float32", quantised=True), target, **options)
