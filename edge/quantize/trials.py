"""Tries choices of layers on a few samples, to find those that must stay in float."""

import heapq
from collections.abc import Set

from edge.graph import Array, Graph, Node, ops
from edge.graph.meaning import Memory
from edge.passes import lower
from edge.passes.parts import parts
from edge.quantize.distance import Distance
from edge.quantize.report import Layer, Report
from edge.quantize.rewrite import Quantizer
from edge.quantize.running import Feeds, real_values, traces, work
from edge.sizes import ceil_div

TOLERATED = 0.1  # relative error of an output, below which every layer is quantised
RUINOUS = 0.05  # the error from one layer alone, above which it is worth its cost in float
MAX_SHARE = 0.25  # of the layers, in float
TRIAL_WORK = 2e9  # in multiply-adds, which decides how many samples a trial runs
REPORT_WORK = 3e10
ALL_WORK = 3e11


class Trials:
    def __init__(self, quantizer: Quantizer, probes: list[Feeds]) -> None:
        self.quantizer, self.graph, self.probes = quantizer, quantizer.graph, probes
        self.parts = parts(self.graph)
        self.few = self._affordable(TRIAL_WORK)
        lowering = 50 * sum(layer.inputs[1].size for layer in quantizer.layers)
        self.trials_left = int(ALL_WORK // (len(self.few) * work(self.graph) + lowering))
        self.wanted = [_outputs(self.graph, memory) for _, memory in traces(self.graph, self.few)]
        self.error = self._error(set(quantizer.layers))  # with all of them quantised

    def _affordable(self, budget: float) -> list[Feeds]:
        """Some of the probes. A stream needs a stretch of them for its state to fill."""
        count = max(int(budget // work(self.graph)), 1)
        return self.probes[: 4 * count] if self.graph.states else self.probes[:: ceil_div(len(self.probes), count)]

    def tolerant_layers(self) -> set[Node]:
        """The worst layers are found by halving the worst run of layers, again and again."""
        layers = self.quantizer.layers
        chosen, error = set(layers), self.error
        runs = [(-error, 0, len(layers), len(chosen))]  # the last says how many were chosen when it was tried
        while runs and self.trials_left > 0 and error > TOLERATED and len(chosen) > (1 - MAX_SHARE) * len(layers):
            blame, start, stop, then = heapq.heappop(runs)
            if -blame < RUINOUS or len(chosen) == 1:
                break
            if stop - start == 1 and then == len(chosen):
                chosen.remove(layers[start])
                error = self._error(chosen)
                continue
            middle = (start + stop) // 2  # one layer is tried again, since a neighbour may have taken its blame
            for a, b in ((start, middle), (middle, stop)):
                if a < b:
                    heapq.heappush(runs, (-self._error(set(layers[a:b]), chosen), a, b, len(chosen)))
        return chosen

    def _error(self, layers: Set[Node], among: Set[Node] | None = None) -> float:
        self.trials_left -= 1
        graph = lower(self.quantizer.apply(layers, among)[0])
        distances = {name: Distance(each) for name, each in self.parts.items()}
        for (_, memory), wanted in zip(traces(graph, self.few), self.wanted, strict=True):
            for name, got in _outputs(graph, memory).items():
                distances[name].add(got, wanted[name])
        return max((each.relative for each in distances.values()), default=0)

    def report(self, chosen: Set[Node], samples: int) -> Report:
        quantized, pairs = self.quantizer.apply(chosen)
        graph, probes = lower(quantized), self._affordable(REPORT_WORK)
        originals = {got.buffer: (got, wanted) for got, wanted in pairs.items()}
        steps = [node for node in graph.nodes if isinstance(node.op, ops.Conv) and node.output.buffer in originals]
        layers, outputs = [Distance() for _ in steps], {name: Distance(each) for name, each in self.parts.items()}
        for (_, ours), (_, theirs) in zip(traces(graph, probes), traces(self.graph, probes), strict=True):
            for node, distance in zip(steps, layers, strict=True):
                got, wanted = originals[node.output.buffer]
                distance.add(real_values(got, ours), real_values(wanted, theirs))
            for name, x in graph.outputs.items():
                outputs[name].add(real_values(x, ours), real_values(x, theirs))
        rows = [
            Layer(_name(node), str(node.inputs[0].dtype), each.relative)
            for node, each in zip(steps, layers, strict=True)
        ]
        return Report(samples, len(probes), rows, {name: each.relative for name, each in outputs.items()})


def _name(node: Node) -> str:
    return node.sources[0] if node.sources else node.op.name


def _outputs(graph: Graph, memory: Memory) -> dict[str, Array]:
    return {name: real_values(x, memory) for name, x in graph.outputs.items()}
