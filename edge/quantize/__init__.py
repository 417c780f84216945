"""From a float graph and sample inputs to an int8 graph. Inputs, outputs and state keep their types."""

from collections.abc import Callable, Iterable

import msgspec

from edge.errors import EdgeError
from edge.graph import Graph
from edge.passes import optimize, to_float32
from edge.quantize.calibration import Calibration
from edge.quantize.layers import layers_of, with_split_activations
from edge.quantize.observation import observe
from edge.quantize.report import Report
from edge.quantize.rewrite import Quantizer
from edge.quantize.running import Compile, Feeds
from edge.quantize.trials import TOLERATED, Trials

__all__ = ["Calibration", "Report", "calibrate", "quantize"]

WORTHWHILE = 0.6  # of the error: scales by channel rule out tables, and lean harder on the samples


def calibrate(
    graph: Graph,
    samples: Iterable[Feeds],
    progress: Callable[[int], None] | None = None,
    compiled: Compile | None = None,
) -> tuple[Calibration, Report]:
    """Reads the samples once. `progress` hears how many have been read. `compiled` makes many samples faster."""
    graph = _prepared(graph)
    split = with_split_activations(graph)
    seen = observe(split, samples, progress, compiled)
    trials = Trials(Quantizer(split, Calibration.of(split, seen, by_channel=False)), seen.probes)
    if trials.error > TOLERATED:
        finer = Trials(Quantizer(graph, Calibration.of(graph, seen, by_channel=True)), seen.probes)
        trials = finer if finer.error < WORTHWHILE * trials.error else trials
    chosen = trials.tolerant_layers()
    kept = [place for place, layer in enumerate(layers_of(trials.graph)) if layer not in chosen]
    return msgspec.structs.replace(trials.quantizer.calibration, in_float=kept), trials.report(chosen, seen.count)


def quantize(graph: Graph, calibration: Calibration) -> Graph:
    graph = _prepared(graph)
    quantizer = Quantizer(graph if calibration.grades else with_split_activations(graph), calibration)
    return quantizer.apply(set(quantizer.layers))[0]


def _prepared(graph: Graph) -> Graph:
    if not layers_of(graph):
        raise EdgeError("this model has no float convolution or dense layer to quantise. Leave out --precision int8.")
    return optimize(graph if graph.is_quantized else to_float32(graph))
