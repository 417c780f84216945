"""The runtimes that models were made for: ONNX Runtime, LiteRT and TFLite Micro."""

import importlib
import importlib.util
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from edge import importers
from edge.errors import DeviceError, EdgeError
from edge.graph import Array

MICRO_ARENA_BYTES = 2**28  # address space, of which only what a model uses is touched


class Reference(Protocol):
    name: str

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, and as many of the wanted layers as this runtime shows."""

    def reset(self) -> None:
        """Forget the state that the model keeps for itself."""


def open_reference(model: Path, outputs: Collection[str], layers: Collection[str], micro: bool = False) -> Reference:
    """The first runtime that takes the model. `micro` prefers TFLite Micro, where it is installed."""
    candidates: list[Any] = [OnnxRuntime]
    if importers.format_of(model) == "tflite":
        candidates = [LiteRT, partial(LiteRT, delegates=True)]  # some custom ops exist only in the delegate
        if importlib.util.find_spec("tflite_micro"):
            candidates.insert(0 if micro else len(candidates), Micro)
    refusals = []
    for candidate in candidates:
        try:
            reference: Reference = candidate(model, outputs, layers)
            return reference
        except Refusal as refusal:
            refusals.append(refusal)
    raise refusals[0]


class Refusal(DeviceError):
    pass


@contextmanager
def _blaming(runtime: str) -> Iterator[None]:
    try:
        yield
    except EdgeError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise Refusal(f"{runtime} cannot run this model, so there is nothing to compare with: {error}") from None


def _require(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DeviceError(f"verifying this model needs its own runtime: pip install {package}") from None


class OnnxRuntime:
    name = "ONNX Runtime"

    def __init__(self, model: Path, outputs: Collection[str], layers: Collection[str]) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        ort = _require("onnxruntime", "onnxruntime")
        settings = ort.SessionOptions()
        # Its fused int8 kernels depend on the CPU, and some of them saturate; unfused, it computes what the file says.
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.log_severity_level = 4
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.add_session_config_entry("session.disable_prepacking", "1")  # a second copy of the weights
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(model.parent))
        with _blaming(self.name):
            self._session = ort.InferenceSession(_showing(model, layers), settings, ["CPUExecutionProvider"])
        self._doubles = {each.name for each in self._session.get_inputs() if each.type == "tensor(double)"}

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        typed = {name: x.astype("float64") if name in self._doubles else x for name, x in feeds.items()}
        with _blaming(self.name):
            values = self._session.run(None, typed)
        return {each.name: np.asarray(value) for each, value in zip(self._session.get_outputs(), values, strict=True)}

    def reset(self) -> None:
        pass


def _showing(model: Path, layers: Collection[str]) -> bytes:
    """An ONNX model, with these of its inner tensors as further outputs."""
    import onnx

    content = model.read_bytes()
    graph = onnx.load_model_from_string(content).graph
    hidden = {name for node in graph.node for name in node.output} - {each.name for each in graph.output}
    del graph
    more = onnx.GraphProto(output=[onnx.ValueInfoProto(name=name) for name in layers if name in hidden])
    return content + bytes(onnx.ModelProto(graph=more).SerializeToString())  # messages that are joined merge


class LiteRT:
    name = "LiteRT"

    def __init__(self, model: Path, outputs: Collection[str], layers: Collection[str], delegates: bool = False) -> None:
        litert = _require("ai_edge_litert.interpreter", "ai-edge-litert")
        resolver = litert.OpResolverType.AUTO if delegates else litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._open = partial(
            litert.Interpreter,
            str(model),
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=not delegates,
        )
        self._inputs, self._indices = _tensors(model)
        self._outputs, self._layers = outputs, [name for name in layers if name in self._indices and not delegates]
        self.reset()

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        shapes = {each["index"]: tuple(each["shape"]) for each in self._interpreter.get_input_details()}
        with _blaming(self.name):
            if resized := [name for name in self._inputs if feeds[name].shape != shapes[self._indices[name]]]:
                for name in resized:
                    self._interpreter.resize_tensor_input(self._indices[name], feeds[name].shape)
                self._interpreter.allocate_tensors()
            for name in self._inputs:
                self._interpreter.set_tensor(self._indices[name], feeds[name])
            self._interpreter.invoke()
            results = {name: self._interpreter.get_tensor(self._indices[name]) for name in self._outputs}
        for name in self._layers:
            with suppress(ValueError):  # LiteRT keeps no data for some, as around a loop
                results[name] = self._interpreter.get_tensor(self._indices[name])
        return results

    def reset(self) -> None:
        with _blaming(self.name):
            self._interpreter = self._open()  # reset_all_variables leaves resource variables as they are
            self._interpreter.allocate_tensors()


class Micro:
    name = "TFLite Micro"

    def __init__(self, model: Path, outputs: Collection[str], layers: Collection[str]) -> None:
        runtime = _require("tflite_micro.python.tflite_micro.runtime", "tflite-micro")
        keep = runtime.InterpreterConfig.kPreserveAllTensors
        self._open = partial(runtime.Interpreter.from_file, str(model), None, MICRO_ARENA_BYTES, keep)
        self._inputs, self._indices = _tensors(model)
        self._shown = [*outputs, *(name for name in layers if name in self._indices)]
        self.reset()

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        with _blaming(self.name):
            for place, name in enumerate(self._inputs):
                self._interpreter.set_input(np.ascontiguousarray(feeds[name]), place)
            self._interpreter.invoke()
            return {
                name: self._interpreter.GetTensor(self._indices[name], 0)["tensor_data"].copy() for name in self._shown
            }

    def reset(self) -> None:
        with _blaming(self.name):
            self._interpreter = self._open()


def _tensors(model: Path) -> tuple[list[str], dict[str, int]]:
    """A TFLite model's inputs in order, and the number that its interpreters know each tensor of numbers by."""
    from edge.importers.tflite.schema import DTYPES, read_model

    main = read_model(model)[0]
    used = {*main.inputs, *main.outputs, *(number for op in main.operators for number in op.inputs)}
    # LiteRT leaves a loop's result unwritten if nothing reads it.
    numbers = {slot.name: number for number, slot in enumerate(main.slots) if slot.type in DTYPES and number in used}
    return [main.slots[number].name for number in main.inputs], numbers
