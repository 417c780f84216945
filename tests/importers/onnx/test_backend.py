"""ONNX's own node tests, and the backend that runs them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from edge import onnx_backend, passes
from edge.errors import EdgeError, UnsupportedError, ValuesNeededError
from edge.graph import meaning
from tests.importers.onnx.models import graph_of, make
from tests.importers.onnx.node_cases import ordinary_cases

REFUSED = set(Path(__file__).with_name("refused.txt").read_text().split())
SHARDS = 8


def by_meaning(case):
    feeds, consts = {each.name: x for each, x in zip(case.model.graph.input, case.inputs, strict=True)}, {}
    while True:
        try:
            graph = graph_of(case.model, {name: x.shape for name, x in feeds.items()}, consts)
            return list(onnx_backend.trimmed(graph.bounded, meaning.run(passes.lower(graph), feeds)).values())
        except ValuesNeededError as error:
            consts |= {name: feeds[name] for name in error.inputs}


def by_kernels(case):
    return onnx_backend.run_model(case.model, case.inputs)


def outcome(run, case):
    try:
        results = run(case)
    except UnsupportedError:
        return "refused"
    for found, expected in zip(results, case.outputs, strict=True):
        alike = (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if not (alike and np.allclose(found, expected, case.rtol, case.atol, equal_nan=True)):
            return "wrong"
    return "right"


def surprises(run, cases):
    outcomes = {case.name: outcome(run, case) for case in cases}
    return {name: found for name, found in outcomes.items() if found != ("refused" if name in REFUSED else "right")}


def test_the_list_of_refusals_is_short_and_current():
    names = {case.name for case in ordinary_cases()}
    assert names >= REFUSED
    assert len(names - REFUSED) >= 1700


def test_node_tests_by_their_meaning():
    assert surprises(by_meaning, ordinary_cases()) == {}


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_tests_through_kernels(shard):
    cases = ordinary_cases()
    assert surprises(by_kernels, cases[shard * len(cases) // SHARDS : (shard + 1) * len(cases) // SHARDS]) == {}


def test_a_prepared_model_follows_the_content_that_decides_a_shape():
    feeds = {"x": np.arange(6, dtype="float32"), "shape": np.array([2, 3])}
    prepared = onnx_backend.prepare(make("t = Neg(x) y = Reshape(t, shape)", feeds))
    assert prepared.run(feeds)["y"].tolist() == [[0, -1, -2], [-3, -4, -5]]
    assert prepared.run([feeds["x"], np.array([3, 2])])[0].shape == (3, 2)
    with pytest.raises(EdgeError, match="takes 2 inputs"):
        prepared.run(feeds["x"])


def test_one_node_runs_alone():
    (found,) = onnx_backend.run_node(onnx.helper.make_node("NonZero", ["x"], ["y"]), [np.int8([0, 4, 0, 2])])
    assert found.tolist() == [[1, 3]]
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA")
