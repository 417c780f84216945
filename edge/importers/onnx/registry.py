"""The table of ONNX ops. A converter's signature says what it takes, so nothing that it ignores passes unnoticed.

After the builder come the op's inputs in order, and its attributes by name. What moved from an attribute to an input
between opsets is one parameter. A parameter that is not annotated as a Tensor must be known at build time, and arrives
as Python numbers. `opset`, `outputs` (their number) and `scope` are supplied to converters that name them.
"""

import inspect
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import numpy as np

from edge.errors import UnsupportedError
from edge.graph import Builder, Tensor, limits

CONTEXT = ("opset", "outputs", "scope")
Ints = Sequence[int]
Floats = Sequence[float]
Function = TypeVar("Function", bound=Callable[..., Any])


class NotConstantError(UnsupportedError):
    """A value that decides a shape is only known at run time."""

    def __init__(self, what: str, tensor: Tensor) -> None:
        super().__init__(f"{what} must be known at build time")
        self.tensor = tensor


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    note: str  # for the table of ops
    takes_bounded: bool
    passed_on: Collection[str]  # attributes that it takes as **keywords, for another converter

    @property
    def family(self) -> str:
        return getattr(self.function, "func", self.function).__module__.rpartition(".")[2]

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        every = list(inspect.signature(self.function).parameters.values())[1:]
        return {each.name: each for each in every if each.kind != each.VAR_KEYWORD}

    def objections(self, attributes: Mapping[str, Any]) -> list[str]:
        found = []
        for name, value in attributes.items():
            if name in self.passed_on:
                continue
            if name not in self.parameters or name in CONTEXT:
                found.append(f"the attribute {name!r} is not supported")
            elif not _fits(_wanted(self.parameters[name]), value):
                found.append(f"{name}={reprlib.repr(value)} is not supported")
        return found

    def __call__(
        self, b: Builder, inputs: Sequence[Any], attributes: Mapping[str, Any], context: Mapping[str, Any]
    ) -> list[Any]:
        if objections := self.objections(attributes):
            raise UnsupportedError(objections)
        slots = [each for each in self.parameters.values() if each.kind != each.KEYWORD_ONLY]
        named = {name: value for name, value in context.items() if name in self.parameters} | dict(attributes)
        given = []
        if slots and slots[-1].kind == slots[-1].VAR_POSITIONAL:
            given = [_as(slots[min(place, len(slots) - 1)], x, b) for place, x in enumerate(inputs)]
        elif any(x is not None for x in inputs[len(slots) :]):
            raise UnsupportedError(f"more than {len(slots)} inputs are not supported")
        else:
            named |= {slot.name: x for slot, x in zip(slots, inputs, strict=False) if x is not None}
        required = (name for name, each in self.parameters.items() if each.default is each.empty)
        if missing := [
            name for name in required if name not in named and (not given or self.parameters[name] not in slots)
        ]:
            raise ValueError(f"it lacks {', '.join(missing)}")
        named = {name: _as(self.parameters[name], x, b) if name in self.parameters else x for name, x in named.items()}
        results = self.function(b, *given, **named)
        return list(results) if isinstance(results, tuple) else [results]


CONVERTERS: dict[str, Converter] = {}


def op(
    *names: str, note: str = "", takes_bounded: bool = False, attributes: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Registers a converter. An op outside the standard domain is named `domain.Op`."""

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(function, note, takes_bounded, attributes)))
        return function

    return register


def known(b: Builder, x: Tensor, what: str) -> np.typing.NDArray[Any]:
    if not x.is_constant and x.size:
        raise NotConstantError(what, x)
    return b.real(x).data if x.size else np.empty(x.shape, x.real_dtype)


def _wanted(parameter: inspect.Parameter) -> Any:
    """The annotation, without `| None`."""
    wanted = parameter.annotation
    return get_args(wanted)[0] if get_origin(wanted) in (Union, UnionType) else wanted


def _fits(wanted: Any, attribute: Any) -> bool:
    if get_origin(wanted) is Literal:
        return attribute in get_args(wanted)
    if get_origin(wanted) in (Sequence, list):
        return isinstance(attribute, list) and all(isinstance(each, get_args(wanted)) for each in attribute)
    return wanted is Any or isinstance(attribute, wanted) or (wanted is Tensor and isinstance(attribute, float))


def _as(parameter: inspect.Parameter, value: Any, b: Builder) -> Any:
    wanted = _wanted(parameter)
    if wanted is Tensor and isinstance(value, float):
        return Tensor.constant(value, "float32")
    if (wanted is Tensor and isinstance(value, list)) or (wanted == list[Tensor] and not isinstance(value, list)):
        raise ValueError("a sequence and a tensor are mixed up")
    if not isinstance(value, Tensor) or wanted not in (int, float, Ints, Floats):
        return value
    data = known(b, value, f"its input {parameter.name!r}")
    if wanted in (int, float):
        return wanted(data.item())
    limits.NODES.check(data.size)
    return data.ravel().astype("int64" if wanted is Ints else "float64").tolist()
