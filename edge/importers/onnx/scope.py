"""Walks ONNX graphs, converts each node, and gathers everything that blocks the model."""

from __future__ import annotations

import operator
import shlex
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import onnx

from edge.errors import UnsupportedError
from edge.graph import Buffer, Builder, Tensor, limits
from edge.importers.onnx import bounded, protos, schemas
from edge.importers.onnx.bounded import Bounded
from edge.importers.onnx.protos import Body, Call, Reference
from edge.importers.onnx.registry import CONVERTERS, NotConstantError

# A name stands for a Tensor, a Bounded, a list of tensors (a sequence), None (an absent optional), or BLOCKED.
BLOCKED = object()
SETTING_SIZE = 1024  # an input with more elements is the data itself, which nobody wants as a constant
# What a converter raises, itself or through numpy, when a node's operands make no sense.
MISFITS = (
    ValueError,
    LookupError,
    TypeError,
    ArithmeticError,
    AttributeError,
    AssertionError,
    RuntimeError,
    MemoryError,
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
)


class BlockedError(Exception):
    """A node needs a value that could not be made, for a reason that is already listed."""


class Job:
    """What all the scopes of one model share."""

    def __init__(self, model: onnx.ModelProto, path: Path | None, strict: bool = False) -> None:
        self.strict = strict  # whether the first fault is raised as it is
        self.reader = protos.Reader(path)
        self.functions = {
            protos.qualified(f.domain, f.name, f.overload): self.reader.function(f) for f in model.functions
        }
        self.faults: list[tuple[str, str, str]] = []  # op, node and reason
        self.inputs: dict[str, Tensor] = {}
        self.origins: dict[Buffer, int] = {}  # bit n is set if it depends on input n
        self.wanted: set[str] = set()  # inputs whose values would settle a fault
        self.shapes: dict[Tensor, Bounded] = {}  # results of Shape, and what each is the shape of
        self._nodes = 0
        self._sizes: dict[int, int] = {}

    def count(self, nodes: int) -> None:
        self._nodes += nodes
        limits.NODES.check(self._nodes)

    def expanded_size(self, body: Body, depth: int = 0) -> int:
        """Counts ahead, since a few functions that call each other can stand for more nodes than could be visited."""
        limits.NESTING.check(depth)
        if id(body) not in self._sizes:
            inner = (each for call in body.calls for each in (self.functions.get(call.op), *call.attributes.values()))
            sizes = (self.expanded_size(each, depth + 1) for each in inner if isinstance(each, Body))
            self._sizes[id(body)] = len(body.calls) + sum(sizes)
        return self._sizes[id(body)]

    def origin(self, values: Iterable[Any]) -> int:
        return reduce(operator.or_, (self.origins.get(x.buffer, 0) for x in tensors_in(values)), 0)

    def record(self, op: str, node: str, error: Exception) -> None:
        if self.strict:
            raise error if isinstance(error, UnsupportedError) else ValueError(error)
        if isinstance(error, NotConstantError):
            reasons = [error.reasons[0] + self._remedy(error.tensor)]
        elif isinstance(error, UnsupportedError):
            reasons = error.reasons
        else:
            reasons = [f"its inputs and attributes do not fit together: {error}"]
        self.faults += [(op, node, reason) for reason in reasons]

    def _remedy(self, x: Tensor) -> str:
        origin = self.origin([x])
        names = [name for bit, name in enumerate(self.inputs) if origin >> bit & 1]
        settings = all(self.inputs[name].size <= SETTING_SIZE for name in names)
        if settings:
            self.wanted.update(names)
        if not settings or len(names) in (0, len(self.inputs)):  # a bundle with no inputs left is of no use
            return ": export the model with that value fixed, or without the part that starts here"
        options = " ".join(f"--const {shlex.quote(name)}=VALUE" for name in names)
        return f": add {options}, or export the model with that value fixed"

    def reasons(self) -> list[str]:
        grouped: dict[tuple[str, str], dict[str, None]] = {}
        for op, node, reason in self.faults:
            grouped.setdefault((op, reason), {})[node] = None
        return [
            f"{op} (node {next(iter(nodes))!r}{f' and {len(nodes) - 1} more' * (len(nodes) > 1)}): {reason}"
            for (op, reason), nodes in grouped.items()
        ]


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, Bounded):
            yield from (value.tensor, value.count)
        elif isinstance(value, list):
            yield from tensors_in(value)


@dataclass(frozen=True)
class Scope:
    job: Job
    b: Builder
    opsets: dict[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: dict[str, Any] = field(default_factory=dict)  # of the function that is being expanded
    caller: str = ""  # the node that it stands for
    depth: int = 0

    def run(self, body: Body, inputs: dict[str, Any]) -> list[Any]:
        limits.NESTING.check(self.depth)
        self.job.count(len(body.calls) + 1)
        self.values.update(body.constants | inputs)
        for call in body.calls:
            self.values.update(zip(call.outputs, self._attempt(call), strict=False))
        return [self._value(name) for name in body.outputs]

    def subgraph(self, b: Builder, body: Body, inputs: Sequence[Any] = ()) -> list[Any]:
        """The outputs of a branch or of one trip of a loop, built with `b`."""
        if len(inputs) != len(body.inputs):
            raise ValueError(f"its subgraph takes {len(body.inputs)} inputs, not {len(inputs)}")
        inner, sources = replace(self, b=b, values=self.values.new_child(), depth=self.depth + 1), b.sources
        outputs = inner.run(body, dict(zip(body.inputs, inputs, strict=True)))
        b.sources = sources
        if any(x is BLOCKED for x in outputs):
            raise BlockedError
        return outputs

    def _value(self, name: str) -> Any:
        if name and name not in self.values:
            raise protos.corrupt(f"nothing writes the tensor {name!r}")
        return self.values[name] if name else None

    def _attempt(self, call: Call) -> list[Any]:
        reads = [self._value(name) for name in call.reads]
        self.b.sources = (self.caller or call.name,)
        try:
            results = self._convert(call)
            if any(call.outputs[len(results) :]):
                raise UnsupportedError(f"more than {len(results)} outputs are not supported")
            origin = self.job.origin(reads)
            for x in tensors_in(results):
                limits.check_size(x.shape, x.dtype)
                if not x.is_constant:
                    self.job.origins.setdefault(x.buffer, origin)
            return results
        except limits.LimitError as error:
            raise limits.LimitError(
                error.reasons[0] if self.depth else f"at node {call.name!r}, {error.reasons[0]}"
            ) from None
        except BlockedError:
            pass
        except (UnsupportedError, *MISFITS) as error:
            self.job.record(call.op, self.caller or call.name, error)
        return [BLOCKED] * len(call.outputs)

    def _convert(self, call: Call) -> list[Any]:
        inputs = [self._value(name) for name in call.inputs]
        given = {k: self.attributes.get(v.name) if isinstance(v, Reference) else v for k, v in call.attributes.items()}
        attributes = {name: value for name, value in given.items() if value is not None}
        if call.op in self.job.functions:
            return self._expand(self.job.functions[call.op], call, inputs, attributes)
        schema, converter = schemas.schema_of(call.proto, self.opsets), CONVERTERS.get(call.op)
        if not converter and not (schema and schemas.is_defined(schema)):
            remedy = ": give the model as it was before ONNX Runtime optimised or quantised it"
            raise UnsupportedError("the op is not supported" + remedy * (call.proto.domain == "com.microsoft"))
        if converter and (objections := converter.objections(attributes)):
            raise UnsupportedError(objections)
        if any(x is BLOCKED for x in inputs):
            self._survey(each for each in attributes.values() if isinstance(each, Body))
            raise BlockedError
        if call.op not in ("Cast", "DequantizeLinear"):
            for x in tensors_in(inputs):
                protos.require_ordinary(x)
        if schema:
            schemas.check_types(schema, inputs)
        if not converter:
            assert schema
            function = schemas.definition(
                schema, self._resolved(call, attributes), inputs, self.opsets.get(schema.domain, 0)
            )
            defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
            return self._expand(self.job.reader.function(function, defaults), call, inputs, attributes)

        def convert(b: Builder, inputs: Sequence[Any]) -> list[Any]:
            context = {"opset": self.opsets.get("", 0), "outputs": len(call.outputs), "scope": self}
            return converter(b, inputs, attributes, context)

        if call.op in ("Expand", "ConstantOfShape") and (like := self.job.shapes.get(inputs[-1])):
            return bounded.fill_like(self.b, inputs[:-1], like, convert)
        if any(isinstance(x, Bounded) for x in inputs) and not converter.takes_bounded:
            return bounded.apply(self.b, call.op, inputs, attributes, convert)
        return convert(self.b, inputs)

    def _resolved(self, call: Call, attributes: dict[str, Any]) -> onnx.NodeProto:
        """The node with its caller's attributes in place of references to them."""
        node = onnx.helper.make_node(call.proto.op_type, call.inputs, call.outputs, domain=call.proto.domain)
        node.attribute.extend(
            onnx.helper.make_attribute(each.name, attributes[each.name]) if each.ref_attr_name else each
            for each in call.proto.attribute
            if each.name in attributes
        )
        return node

    def _expand(self, function: Body, call: Call, inputs: list[Any], attributes: dict[str, Any]) -> list[Any]:
        caller, opsets = self.caller or call.name, self.opsets | function.opsets
        inner = Scope(self.job, self.b, opsets, ChainMap(), function.defaults | attributes, caller, self.depth + 1)
        wanted = [name if used else "" for name, used in zip(function.outputs, call.outputs, strict=False)]
        function = replace(function, outputs=wanted)
        return inner.run(function, dict.fromkeys(function.inputs) | dict(zip(function.inputs, inputs, strict=False)))

    def _survey(self, bodies: Iterable[Body]) -> None:
        """Lists the unsupported ops in subgraphs that cannot be entered."""
        for body in bodies:
            inner = replace(self, b=self.b.nested(), values=ChainMap(), depth=self.depth + 1)
            inner.run(body, dict.fromkeys([*body.inputs, *body.captures], BLOCKED))
