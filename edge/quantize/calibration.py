"""All that quantisation needs from the samples, small enough to travel in a bundle."""

from __future__ import annotations

import msgspec
import numpy as np

from edge.errors import EdgeError
from edge.graph import Array, Graph, Node, Tensor
from edge.passes.flow import Flow
from edge.quantize import channels
from edge.quantize.layers import layers_of, watched
from edge.quantize.observation import Observation

Range = tuple[float, float]  # with zero inside


class Calibration(msgspec.Struct, frozen=True, array_like=True):
    ranges: list[Range | None]  # of the watched tensors; None for one that is not finite
    means: list[tuple[float, bytes]]  # of each layer's input channels: a step, and int8 multiples of it
    grades: list[bytes]  # if any: for each watched tensor none, or how much finer each channel's steps are
    in_float: list[int]  # layers

    @staticmethod
    def of(graph: Graph, seen: Observation, by_channel: bool) -> Calibration:
        flow, ranges, grades = Flow(graph), list[Range | None](), list[bytes]()
        for x in watched(graph):
            lows, highs = seen.lows[x], seen.highs[x]
            ends, finer = (float(lows.min(initial=0)), float(highs.max(initial=0))), b""
            if by_channel and np.isfinite(ends).all():
                ends, finer = channels.graded(x, lows, highs, flow) or (ends, finer)
            ranges.append((_short(ends[0]), _short(ends[1])) if np.isfinite(ends).all() else None)
            grades.append(finer)
        means = [_in_bytes(seen.totals[layer.inputs[0]] / seen.count) for layer in layers_of(graph)]
        return Calibration(ranges, means, grades * by_channel, [])

    def by_tensor(self, graph: Graph) -> tuple[dict[Tensor, Range], dict[Tensor, Array], dict[Node, Array]]:
        """The finite ranges, each channel's share of its tensor's step, and the means of the layers to quantise."""
        tensors, layers = watched(graph), layers_of(graph)
        depths = [layer.inputs[0].shape[-1] for layer in layers]
        if len(tensors) != len(self.ranges) or depths != [len(steps) for _, steps in self.means]:
            raise EdgeError("this model, or this shape of it, has other layers than the one that was calibrated")
        ranges = {x: ends for x, ends in zip(tensors, self.ranges, strict=True) if ends}
        graded = zip(tensors, self.grades, strict=False)
        shares = {x: channels.shares(each) for x, each in graded if each}
        means = {
            layer: np.frombuffer(steps, "int8") * np.float32(step)
            for place, (layer, (step, steps)) in enumerate(zip(layers, self.means, strict=True))
            if place not in self.in_float and layer.inputs[0] in ranges and layer.output in ranges
        }
        return ranges, shares, means


def _short(number: float) -> float:
    return float(f"{number:.5g}")


def _in_bytes(mean: Array) -> tuple[float, bytes]:
    mean = np.where(np.isfinite(mean), mean, 0)
    step = _short(np.abs(mean).max(initial=0) / 127) or 1.0
    return step, np.rint(mean / step).astype("int8").tobytes()
