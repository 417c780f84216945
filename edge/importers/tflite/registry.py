"""The table of TFLite ops. A converter gets a Call and then the op's inputs, with None for those left out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from edge.errors import UnsupportedError
from edge.graph import Builder, Expr, Tensor
from edge.graph.expr import call
from edge.importers.lowering import movement
from edge.importers.lowering.scalar import relu
from edge.importers.tflite.schema import Operator, Options, Slot

if TYPE_CHECKING:
    from edge.importers.tflite.scope import Scope

Function = TypeVar("Function", bound=Callable[..., Any])

ACTIVATIONS: dict[int, Callable[[Expr], Expr]] = {
    0: lambda x: x,
    1: relu,
    2: lambda x: x.clip(-1, 1),
    3: lambda x: x.clip(0, 6),
    4: lambda x: call("tanh", x),
}


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    note: str  # for the table of ops


CONVERTERS: dict[str, Converter] = {}


def op(*names: str, note: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(function, note)))
        return function

    return register


@dataclass(frozen=True)
class Call:
    """One use of an op. Its results are fitted to the output tensors' declared types afterwards."""

    scope: Scope
    operator: Operator

    @property
    def b(self) -> Builder:
        return self.scope.b

    @property
    def options(self) -> Options:
        return self.operator.options

    @property
    def output(self) -> Slot:
        return self.scope.subgraph.slots[self.operator.outputs[0]]

    @property
    def activation(self) -> Callable[[Expr], Expr]:
        if (code := self.options["FusedActivationFunction"]) not in ACTIVATIONS:
            raise UnsupportedError(f"fused activation {code} is not supported")
        return ACTIVATIONS[code]

    def activated(self, x: Tensor) -> Tensor:
        return self.b.map(self.activation, x) if self.options["FusedActivationFunction"] else x

    def requantized(self, x: Tensor) -> Tensor:
        """Without this, a result that is already quantised keeps its stored values."""
        return self.b.quantize(x, self.output.dtype, quant) if (quant := self.output.quant) else x

    def as_declared(self, place: int, x: Tensor) -> Tensor:
        """What an input stores in TFLite, where edge may have put off dequantising it."""
        slot = self.scope.subgraph.slots[self.operator.inputs[place]]
        return self.b.real(x) if slot.dtype.kind == "f" else x.with_quant(None)


def known(x: Tensor, what: str) -> Any:
    """A constant as a flat list."""
    if not x.is_constant:
        raise UnsupportedError(f"its {what} must be known at build time")
    if x.size > 2**16:
        raise ValueError(f"its {what} cannot have {x.size} elements")
    return x.data.ravel().tolist()


def axis_of(axis: int | Tensor, rank: int) -> int:
    (number,) = known(axis, "axis") if isinstance(axis, Tensor) else [axis]
    return movement.axis_of(int(number), rank)
