"""Finds the layer at fault, and tells a fault from rounding drift.

Integer runtimes round differently, and a step of difference grows from layer to layer, so a distance from the reference
proves nothing. Each layer is therefore judged alone, by its numpy meaning, twice: the bundle's result must follow from
the bundle's own inputs to that layer, and the reference's result from the reference's.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Flag, auto

import numpy as np

from edge.graph import Array, Buffer, Graph, Tensor
from edge.graph.meaning import compute, stored
from edge.quantize.distance import Distance

ROUNDING_STEPS = 1.0  # the root mean square by which runtimes differ within one layer
ROUNDING_SHARE = 0.03  # the same as a relative error, for fine steps


@dataclass(frozen=True)
class Layer:
    name: str  # of the source model's tensor
    nodes: tuple[str, ...]  # that compute it from the layers before
    error: float  # relative L2, against the reference
    steps: int | None  # for a quantised layer, the largest difference from the reference
    fault: str | None = None  # why its own result is wrong, whatever came before


@dataclass(frozen=True)
class _Pair:
    """A tensor as the bundle and the reference computed it, both in the units that `tensor` stores."""

    name: str
    tensor: Tensor
    ours: Array
    theirs: Array


class _Path(Flag):
    """What lies between a layer and the last ones that both sides show."""

    FLOATS = auto()
    STEPS = auto()  # a quantised tensor


class Judge:
    """`graph` is the lowered model, and `tolerance` the relative error that a float layer may have.

    Unless it is `faithful`, edge quantised it, so its layers do not claim to give the reference's results.
    """

    def __init__(self, graph: Graph, tolerance: float, faithful: bool) -> None:
        self.graph, self.tolerance, self.faithful = graph, tolerance, faithful
        self._states: list[dict[str, Array]] = []  # the meaning's own, when it follows the bundle and the reference

    def reset(self) -> None:
        self._states = []

    @np.errstate(all="ignore")
    def compare(
        self,
        feeds: Mapping[str, Array],
        state: Mapping[str, Array],
        layers: Mapping[str, Array],
        outputs: Mapping[str, Array],
        reference: Mapping[str, Array],
    ) -> list[Layer]:
        """Every layer that both sides show, in order. `outputs` include the new state, and `state` is the old."""
        found: dict[Buffer, list[_Pair]] = defaultdict(list)
        results = self.graph.outputs | {name: each.following for name, each in self.graph.states.items()}
        for tensors, arrays in ((self.graph.names, layers), (results, outputs)):
            for name, tensor in tensors.items():
                if name in arrays and name in reference and arrays[name].size == reference[name].size == tensor.size:
                    ours, theirs = (_as_stored(x[name], tensor) for x in (arrays, reference))
                    others = [pair for pair in found[tensor.buffer] if pair.name != name]
                    found[tensor.buffer] = [*others, _Pair(name, tensor, ours, theirs)]
        ordered = [(node, pair) for node in self.graph.nodes for x in node.outputs for pair in found[x.buffer]]
        distances = [_distance(pair.ours, pair.theirs, pair.tensor) for _, pair in ordered]
        departs = [not self._close(d, pair.tensor) for d, (_, pair) in zip(distances, ordered, strict=True)]

        faults: list[str | None] = [None] * len(ordered)
        if self._states or any(departs):
            self._states = self._states or [dict(state), dict(state)]
            own = list(self._follow(feeds, found, 0))
            other = list(self._follow(feeds, found, 1)) if self.faithful else own
            for index, (_, pair) in enumerate(ordered):
                faults[index] = self._fault(pair.tensor, *own[index], other[index][0]) if departs[index] else None
        return [
            Layer(
                pair.name,
                node.sources,
                d.relative,
                int(min(d.largest, 2**31)) if _is_stepped(pair.tensor) else None,
                fault,
            )
            for (node, pair), d, fault in zip(ordered, distances, faults, strict=True)
        ]

    def _follow(
        self, feeds: Mapping[str, Array], found: Mapping[Buffer, list[_Pair]], side: int
    ) -> Iterator[tuple[Distance, _Path]]:
        """Runs the meaning, and replaces each layer by one side's. Gives how far that side was from it."""
        graph, state = self.graph, self._states[side]
        memory = {x.buffer: np.ravel(feeds[name]) for name, x in graph.inputs.items()}
        memory |= {each.current.buffer: np.ravel(state.get(name, each.initial)) for name, each in graph.states.items()}
        unseen: dict[Buffer, _Path] = {}
        for node in graph.nodes:
            path = _Path(0)
            for x in (x for x in node.inputs if not x.is_constant):
                path |= unseen.get(x.buffer, _Path(0)) | (_Path.FLOATS if x.dtype.kind == "f" else _Path(0))
            for output, value in zip(node.outputs, compute(node, memory), strict=True):
                computed, memory[output.buffer] = value.ravel(), value.flatten()
                for pair in found[output.buffer]:
                    seen = (pair.ours, pair.theirs)[side]
                    yield _distance(seen, pair.tensor.view_of(computed), pair.tensor), path
                    stored(pair.tensor, memory)[...] = seen
                if not any(pair.tensor.size >= output.size for pair in found[output.buffer]):
                    unseen[output.buffer] = path | _Path.STEPS if _is_stepped(output) else path
        state |= {name: stored(each.following, memory).copy() for name, each in graph.states.items()}

    def _close(self, distance: Distance, tensor: Tensor) -> bool:
        return distance.relative <= self.tolerance if tensor.dtype.kind == "f" else not distance.largest

    def _fault(self, tensor: Tensor, own: Distance, path: _Path, other: Distance) -> str | None:
        stepped = _is_stepped(tensor)

        def is_rounding(distance: Distance) -> bool:
            return distance.relative <= ROUNDING_SHARE or (stepped and distance.typical <= ROUNDING_STEPS)

        # A float that lies near a tie may round either way.
        flipped = _Path.FLOATS in path and (is_rounding(own) if _Path.STEPS in path else stepped and own.largest <= 1)
        if not (self._close(own, tensor) or flipped):
            return f"from its own inputs, the bundle's result is off by {_amount(own, stepped)}"
        if not (self._close(other, tensor) or ((stepped or path != _Path.FLOATS) and is_rounding(other))):
            return f"from the same inputs, edge and the reference differ by {_amount(other, stepped)}"
        return None


def _is_stepped(tensor: Tensor) -> bool:
    return bool(tensor.quant) or (tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2)


def _amount(distance: Distance, stepped: bool) -> str:
    return f"up to {distance.largest:g} steps" if stepped else f"{distance.relative:.2g} (relative L2)"


def _distance(got: Array, wanted: Array, tensor: Tensor) -> Distance:
    if tensor.quant:
        got, wanted = (each.astype("float64") - tensor.quant_arrays()[1] for each in (got, wanted))
    return Distance().add(got, wanted)


def _as_stored(array: Array, tensor: Tensor) -> Array:
    """The reference may show a quantised tensor as real numbers, or unsigned where the bundle computes it signed."""
    if tensor.quant and array.dtype.kind == "f":
        scale, zero_point = tensor.quant_arrays()
        array = np.rint(array.reshape(tensor.shape) / scale.astype("float64")) + zero_point
    elif tensor.quant and {array.dtype.kind, tensor.dtype.kind} == {"i", "u"}:
        array = array.astype("int64") - np.iinfo(array.dtype).min + np.iinfo(tensor.dtype).min
    return array.reshape(tensor.shape)
