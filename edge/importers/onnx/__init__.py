"""The ONNX importer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edge.errors import UnsupportedError, ValuesNeededError
from edge.graph import Builder, Graph, Tensor, limits
from edge.importers.interface import Input, bind_inputs, bind_outputs
from edge.importers.onnx import ops, protos
from edge.importers.onnx.bounded import Bounded
from edge.importers.onnx.schemas import NEWEST_OPSET
from edge.importers.onnx.scope import BLOCKED, Job, Scope

__all__ = ["apply", "convert", "describe", "load", "ops"]


def describe(path: Path) -> list[Input]:
    return protos.declared_inputs(protos.read_model(path).graph, ())


def apply(b: Builder, op: str, inputs: Sequence[Any], outputs: int = 1, **attributes: Any) -> list[Any]:
    """One op of the newest opset. Raises ValueError, NotConstantError or UnsupportedError as the op does."""
    job, values = Job(onnx.ModelProto(), None, strict=True), {f"in {n}": x for n, x in enumerate(inputs)}
    results, (domain, _, name) = [f"out {n}" for n in range(outputs)], op.rpartition(".")
    node = onnx.helper.make_node(
        name, [*values], results, b.sources[0] if b.sources else op, None, domain, **attributes
    )
    body = job.reader.function(onnx.FunctionProto(node=[node], output=results))
    return Scope(job, b, {"": NEWEST_OPSET}).run(body, values)


def load(
    path: Path, shapes: Mapping[str, Sequence[int]], consts: Mapping[str, Any], states: Mapping[str, str]
) -> Graph:
    return convert(protos.read_model(path), shapes, consts, states, path)


@np.errstate(all="ignore")
def convert(
    model: onnx.ModelProto,
    shapes: Mapping[str, Sequence[int]],
    consts: Mapping[str, Any],
    states: Mapping[str, str],
    path: Path | None = None,
) -> Graph:
    """External data lies beside `path`."""
    b, job, opsets = Builder(), Job(model, path), protos.opsets(model.opset_import)
    body, reasons = job.reader.graph(model.graph), []
    limits.NODES.check(job.expanded_size(body))
    if opsets.get("", 0) > NEWEST_OPSET:
        reasons.append(f"opset {opsets['']} is newer than {NEWEST_OPSET}, the last one known: export with an older one")
    inputs: dict[str, Any]
    try:
        inputs = bind_inputs(b, protos.declared_inputs(model.graph, consts), shapes, consts)
    except limits.LimitError:
        raise
    except UnsupportedError as error:
        reasons += error.reasons
        inputs = {name: BLOCKED for name in body.inputs if name not in body.constants}
    job.inputs = dict(b.graph.inputs)
    job.origins = {x.buffer: 1 << bit for bit, x in enumerate(b.graph.inputs.values())}
    scope = Scope(job, b, opsets)
    outputs = dict(zip(body.outputs, scope.run(body, inputs), strict=True))
    reasons += job.reasons()
    for name, x in outputs.items():
        if not (x is BLOCKED or isinstance(x, Bounded) or (isinstance(x, Tensor) and x.dtype in protos.CODES)):
            reasons.append(f"output {name!r} is not a tensor of {', '.join(protos.TYPES)} or float64")
    if reasons:
        raise ValuesNeededError(reasons, job.wanted) if job.wanted else UnsupportedError(reasons)
    b.graph.names = _names(b.graph, scope.values)
    bind_outputs(b, _plain(b, outputs, {name: call.name for call in body.calls for name in call.outputs}), states)
    _declare_scales(b.graph, scope.values)
    return b.graph


def _names(graph: Graph, values: Mapping[str, Any]) -> dict[str, Tensor]:
    """ONNX's quantised tensors are bare integers. Here they get back the scale that they were written with."""
    written = {x.buffer: x.quant for node in graph.nodes for x in node.outputs}
    computed = ((name, x) for name, x in values.items() if name and isinstance(x, Tensor) and not x.is_constant)
    return {name: x.with_quant(x.quant or written.get(x.buffer)) for name, x in computed}


def _declare_scales(graph: Graph, values: Mapping[str, Any]) -> None:
    """An integer input gets the one scale that it is read with, and an output the one that it was written with."""
    views = [x for x in values.values() if isinstance(x, Tensor) and x.quant]
    for name, x in graph.inputs.items():
        if len(read := {each.quant for each in views if each.buffer is x.buffer}) == 1:
            graph.inputs[name] = graph.names[name] = x.with_quant(read.pop())
    for name, x in graph.outputs.items():
        if name in graph.names and x.dtype.kind in "iu":
            graph.outputs[name] = x.with_quant(graph.names[name].quant)


def _plain(b: Builder, outputs: Mapping[str, Tensor | Bounded], writers: Mapping[str, str]) -> dict[str, Tensor]:
    """Real numbers in dense tensors. An output of varying length is filled with zeros, and its count comes last."""
    tensors, counts = {}, {}
    for name, x in outputs.items():
        b.sources = (writers.get(name, name),)
        if isinstance(x, Bounded):
            if f"{name}.count" in outputs:
                raise UnsupportedError(
                    f"output '{name}.count' has the name that the length of {name!r} needs: rename it"
                )
            b.graph.bounded[name], counts[f"{name}.count"], x = x.axis, b.cast(x.count, "int64"), x.filled(b)
        tensors[name] = b.dense(b.real(x))
    return tensors | counts
