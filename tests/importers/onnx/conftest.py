import numpy as np
import pytest

from edge import onnx_backend, passes
from edge.graph import meaning
from tests.importers.onnx.models import graph_of, standard


def by_meaning(model, feeds):
    graph = graph_of(model)
    return list(onnx_backend.trimmed(graph.bounded, meaning.run(passes.lower(graph), feeds)).values())


def by_kernels(model, feeds):
    return onnx_backend.run_model(model, feeds)


@pytest.fixture(params=[by_meaning, pytest.param(by_kernels, marks=pytest.mark.slow)])
def engine(request):
    return request.param


@pytest.fixture
def agrees(engine):
    """Asserts that edge gives what a reference does. Integers may differ by `steps`."""

    def check(model, feeds, reference=standard, steps=0, tolerance=1e-4):
        for found, expected in zip(engine(model, feeds), reference(model, feeds), strict=True):
            expected = np.asarray(expected)
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 5)
            else:
                assert abs(found.astype("int64") - expected).max(initial=0) <= steps

    return check


@pytest.fixture
def rng(request):
    """Seeded by the test's `seed`, if it has one."""
    return np.random.default_rng(request.getfixturevalue("seed") if "seed" in request.fixturenames else 0)
