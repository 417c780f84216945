"""Graph to graph: from what an importer wrote to what the planner and the kernels take."""

from collections.abc import Sequence

import numpy as np

from edge.errors import EdgeError
from edge.graph import Graph
from edge.passes import nearest, tflm
from edge.passes.flow import copy_graph, rewrite_bodies
from edge.passes.fuse import fuse, quantize_at_source
from edge.passes.integers import make_explicit
from edge.passes.pixels import fold_normalisation, normalise_pixels, read_bytes, reverse_filters
from edge.passes.precision import narrow_floats, widen_floats
from edge.passes.signed import make_signed
from edge.passes.simplify import multiply_by_reciprocals, simplify
from edge.passes.softmax import expand_softmax
from edge.passes.tidy import tidy
from edge.passes.weights import fold_into_weights
from edge.passes.windows import fold_padding, reduce_whole_windows, repeat_channels

__all__ = ["lower", "optimize", "take_pixels", "to_float16", "to_float32"]


@np.errstate(all="ignore")
def optimize(graph: Graph) -> Graph:
    """An equivalent graph in real numbers, with activations, residuals and batch norms inside their layers."""
    graph = copy_graph(graph)
    for step in (tidy, fuse, quantize_at_source, fold_into_weights):
        step(graph)
    return graph


@np.errstate(all="ignore")
def lower(graph: Graph, rounding: str = "nearest") -> Graph:
    """An equivalent graph whose nodes have no quantised tensor and no Softmax. `graph` is left as it is."""
    if rounding not in ("nearest", "tflm"):
        raise EdgeError(f"there is no rounding called {rounding!r}: choose nearest or tflm")
    rules = tflm.RULES if rounding == "tflm" else nearest.RULES
    graph = optimize(graph)
    make_signed(graph)
    expand_softmax(graph, rules)
    make_explicit(graph, rules)
    for step in (tidy, fold_padding, reduce_whole_windows, repeat_channels, tidy, fuse):
        step(graph)
    for step in (multiply_by_reciprocals, simplify, tidy, read_bytes, tidy, reverse_filters):
        step(graph)
    rewrite_bodies(graph, lambda body: lower(body, rounding))
    return graph


def take_pixels(
    graph: Graph, name: str, mean: Sequence[float], std: Sequence[float], model_order: str, pixel_order: str
) -> Graph:
    """Input `name` becomes uint8 [H, W, C], or [N, H, W, C] for a batch. Mean and std are for red, green and blue."""
    graph = optimize(normalise_pixels(graph, name, mean, std, model_order, pixel_order))
    fold_normalisation(graph)
    tidy(graph)
    return graph


def to_float16(graph: Graph) -> Graph:
    """Convolutions and matrix products in half precision. Sums, norms and softmax stay in float32."""
    graph = optimize(graph)
    rewrite_bodies(graph, to_float16)
    narrow_floats(graph)
    return graph


def to_float32(graph: Graph) -> Graph:
    """Single precision wherever the model has half."""
    graph = copy_graph(graph)
    rewrite_bodies(graph, to_float32)
    widen_floats(graph)
    return graph
