import numpy as np
import pytest

import edge
from edge import pipeline
from edge.graph import Builder, Slide, Tensor


def test_a_flash_budget_is_met_with_smaller_winograd_weights():
    b, weights = Builder(), np.random.default_rng(0).normal(0, 0.05, (64, 3, 3, 64)).astype("float32")
    b.output("y", b.conv(b.input("x", (1, 14, 14, 64), "float32"), Tensor.constant(weights), None, Slide(3), Slide(3)))

    def build(budget):
        return pipeline.build(lambda *_: b.graph, "cortex-a76", flash_budget=budget)

    free, tight, least = (build(each) for each in (None, 3 * weights.nbytes, int(1.2 * weights.nbytes)))
    assert [each.programs[0].steps[0].family for each in (free, tight, least)] == ["winograd", "winograd", "conv"]
    assert free.size > 3 * weights.nbytes >= tight.size > least.size
    with pytest.raises(edge.CheckError, match=f"needs {least.size:,} bytes of flash"):
        build(weights.nbytes)
