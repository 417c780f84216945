"""The source model on its own runtime, behind the bundle's interface."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from edge import importers
from edge.graph import Array, Builder, Graph, Quant, Tensor
from edge.graph.meaning import quantize
from edge.importers.interface import bind_inputs
from edge.options import Options, Picture, Shapes
from edge.verification.references import open_reference


class Original:
    """Does for the reference what --const, --state and --image built into the bundle. `graph` is as imported."""

    def __init__(self, model: Path, graph: Graph, options: Options, shapes: Shapes, layers: Collection[str]) -> None:
        counts = {f"{name}.count" for name in graph.bounded}
        outputs = [name for name in (*graph.outputs, *options.state) if name not in counts]
        # LiteRT's integer LSTM can be tens of steps from TFLite Micro's, which is the closer to the real numbers.
        recurrent = any(state.current.dtype == "int16" for state in graph.states.values())
        self._reference = open_reference(model, outputs, layers, micro=recurrent or options.rounding == "tflm")
        self._graph, self._options = graph, options
        bound = bind_inputs(Builder(), importers.describe(model), shapes, options.const) if options.const else {}
        self._constants = {name: bound[name].data for name in options.const}
        self._state: dict[str, Array] = {}
        self._used = False
        self.name = self._reference.name

    def reset(self) -> None:
        if self._used and self._graph.states:
            self._reference.reset()
        self._state, self._used = {}, False

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        given = {name: self._graph.states[name].initial for name in self._options.state.values()}
        given |= {**self._state, **self._constants, **feeds}
        if picture := self._options.image:
            given[picture.name] = _normalised(feeds[picture.name], picture, self._graph.inputs[picture.name])
        results, self._used = self._reference.run(given), True
        self._state = {name: results[output] for output, name in self._options.state.items()}
        for name, axis in self._graph.bounded.items():  # the bundle fills these with zeros, and adds their lengths
            found, bound = results[name], self._graph.outputs[name].shape[axis]
            results[f"{name}.count"] = np.array(found.shape[axis])
            results[name] = np.insert(found, [found.shape[axis]] * (bound - found.shape[axis]), 0, axis)
        return self._state | results


def _normalised(pixels: Array, picture: Picture, wanted: Tensor) -> Array:
    rgb = pixels[..., ::-1] if picture.pixel_order == "bgr" else pixels
    real = ((rgb - np.array(picture.mean)) / np.array(picture.std)).astype("float32")
    real = real[..., ::-1] if picture.model_order == "bgr" else real
    if wanted.shape[-3:] != real.shape[-3:]:
        real = np.moveaxis(real, -1, -3)
    if wanted.dtype.kind in "iu" and not wanted.quant:
        wanted = wanted.with_quant(Quant((1.0,), (0,)))  # to round and saturate
    return np.ascontiguousarray(quantize(real, wanted).reshape(wanted.shape))
