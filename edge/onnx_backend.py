"""edge as an ONNX backend, on which ONNX's own tests can run: `onnx.backend.test.BackendTest(edge.onnx_backend)`."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from edge.errors import EdgeError, UnsupportedError
from edge.graph import Array, Graph
from edge.importers.onnx import convert, protos
from edge.session.replanning import Replanning


def trimmed(bounded: Mapping[str, int], outputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs as ONNX has them: each bounded one cut to its count, and no counts."""
    found = dict(outputs)
    for name, axis in bounded.items():
        if f"{name}.count" in found:
            found[name] = found[name].take(range(found.pop(f"{name}.count")), axis)
    return found


class Prepared(base.BackendRep):
    """Compiles at the first run, and again when shapes change, or the content of an input that decides a shape."""

    def __init__(self, model: onnx.ModelProto, target: str, options: Mapping[str, Any]) -> None:
        ends = [*model.graph.input, *model.graph.output]
        if any(each.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for each in ends):
            raise UnsupportedError("a backend must keep float64, which edge narrows to float32: use edge.Session")
        declared = protos.declared_inputs(model.graph, ())
        self._names, self._lock = [each.name for each in declared], threading.Lock()
        self._bounded = bounded = dict[str, int]()

        def source(*settings: Any) -> Graph:
            graph = convert(model, *settings)
            bounded.update(graph.bounded)
            return graph

        self._plans = Replanning(source, declared, target, **options)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Inputs are in the model's order or keyed by name. Outputs can be read either way."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._names):
                raise EdgeError(f"the model takes {len(self._names)} inputs, not {len(arrays)}: {self._names}")
            inputs = dict(zip(self._names, arrays, strict=True))
        with self._lock:
            runner, feeds = self._plans.prepare(inputs, stepping=False)
            found = trimmed(self._bounded, runner.run(feeds))
        return base.namedtupledict("Outputs", list(found))(*found.values())


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", target: str = "host", **options: Any) -> Prepared:
        """Another `target` runs on its simulator. The options are those of `edge.build`."""
        if not cls.supports_device(device):
            raise EdgeError(f"there is no device {device!r}: give 'CPU', and choose a core with target=")
        own = {key: value for key, value in options.items() if key not in ("rtol", "atol")}  # ONNX's runner adds these
        return Prepared(model, target, own)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        make, code = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype
        declared = [make.make_tensor_value_info(name, code(x.dtype), x.shape) for name, x in feeds.items()]
        graph = make.make_graph(
            [node], "node", declared, [onnx.ValueInfoProto(name=name) for name in node.output if name]
        )
        opset = make.make_opsetid("", options.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(make.make_model(graph, opset_imports=[opset]), device, **options).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
