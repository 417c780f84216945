"""Runs the float graph on the samples, and notes what each channel of each tensor holds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from edge.errors import EdgeError
from edge.graph import Array, Graph, Tensor
from edge.quantize.layers import layers_of, watched
from edge.quantize.running import Compile, Feeds, many_traces, real_values

MAX_PROBES = 16
MAX_STREAMED_PROBES = 128


@dataclass
class Observation:
    """The arrays run along each tensor's last axis."""

    lows: dict[Tensor, Array] = field(default_factory=dict)  # at most 0
    highs: dict[Tensor, Array] = field(default_factory=dict)  # at least 0
    totals: dict[Tensor, Array] = field(default_factory=dict)  # of the means of each layer's input
    count: int = 0
    probes: list[Feeds] = field(default_factory=list)  # samples for trials: evenly spread, or with state the first


def observe(
    graph: Graph, samples: Iterable[Feeds], progress: Callable[[int], None] | None, compiled: Compile | None
) -> Observation:
    seen, spacing = Observation(), 1
    tensors, averaged = watched(graph), {layer.inputs[0] for layer in layers_of(graph)}
    for feeds, memory in many_traces(graph, samples, compiled):
        seen.count += 1
        if bad := [name for name, x in feeds.items() if not np.isfinite(x).all()]:
            raise EdgeError(
                f"calibration sample {seen.count} has a NaN or an infinity in {bad[0]!r}. Remove that sample."
            )
        with np.errstate(all="ignore"):
            for x in tensors:
                values = np.atleast_1d(real_values(x, memory))
                pixels = tuple(range(values.ndim - 1))
                seen.lows[x] = np.minimum(seen.lows.get(x, 0), values.min(pixels, initial=0))
                seen.highs[x] = np.maximum(seen.highs.get(x, 0), values.max(pixels, initial=0))
                if x in averaged:
                    seen.totals[x] = seen.totals.get(x, np.zeros(1)) + values.mean(pixels)
        if graph.states:
            seen.probes += [feeds] * (seen.count <= MAX_STREAMED_PROBES)
        elif (seen.count - 1) % spacing == 0:
            seen.probes.append(feeds)
            if len(seen.probes) > MAX_PROBES:
                seen.probes, spacing = seen.probes[::2], spacing * 2
        if progress:
            progress(seen.count)
    if not seen.count:
        raise EdgeError("quantisation needs samples of real inputs. Give them with --calibration PATH.")
    return seen
