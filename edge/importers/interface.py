"""Applies the user's --shape, --const and --state to the inputs and outputs that a model declares."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from edge.errors import EdgeError, UnsupportedError
from edge.graph import Builder, DType, Quant, Shape, State, Tensor, spelled
from edge.graph.expr import read
from edge.graph.limits import check_size
from edge.graph.ops import Map, Node


@dataclass(frozen=True)
class Input:
    """As the model declares it. A free dimension is its name, or "?". The shape is None if even the rank is free."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None
    quant: Quant | None = None


def bind_inputs(
    b: Builder, declared: Sequence[Input], shapes: Mapping[str, Sequence[int]], consts: Mapping[str, Any]
) -> dict[str, Tensor]:
    """A tensor for each input: a constant, or an input of the graph."""
    _require_known("--shape", shapes, "input", [each.name for each in declared])
    _require_known("--const", consts, "input", [each.name for each in declared])
    values = {each.name: _constant(each, consts[each.name], shapes) for each in declared if each.name in consts}
    given = {name: tuple(shape) for name, shape in shapes.items()} | {name: x.shape for name, x in values.items()}
    sizes: dict[int | str, int] = {}
    for each in declared:
        if each.name in given and each.shape is not None:
            _require_fit(each, given[each.name])
            sizes |= {free: n for free, n in zip(each.shape, given[each.name], strict=True) if _is_named(free)}
    for each in declared:
        if each.shape and _is_named(each.shape[0]):
            sizes.setdefault(each.shape[0], 1)
    missing = []
    for each in declared:
        known = [sizes.get(n, 1 if n == "?" and axis == 0 else n) for axis, n in enumerate(each.shape or ())]
        shape = given.get(each.name, tuple(n for n in known if isinstance(n, int)))
        if each.name not in given and (each.shape is None or len(shape) < len(known)):
            missing.append(_ask_for_shape(each, known))
        elif each.name not in values:
            check_size(shape, each.dtype)
            values[each.name] = b.input(each.name, shape, each.dtype, each.quant)
    if missing:
        raise UnsupportedError(missing)
    return values


def bind_outputs(b: Builder, outputs: Mapping[str, Tensor], states: Mapping[str, str]) -> None:
    """Each pair in `states` leaves the graph's inputs and outputs, and becomes state that starts at zero."""
    _require_known("--state", states, "output", outputs)
    _require_known("--state", states.values(), "input", b.graph.inputs)
    if len(set(states.values())) < len(states):
        raise EdgeError("--state feeds two outputs to one input. Give each input one output.")
    for name, x in outputs.items():
        b.output(name, x)
    for out, name in states.items():
        current, following = b.graph.inputs.pop(name), b.graph.outputs.pop(out)
        if (current.shape, current.dtype) != (following.shape, following.dtype):
            raise EdgeError(
                f"--state {out}={name}: the output is {following.dtype} {spelled(following.shape)} but the input is "
                f"{current.dtype} {spelled(current.shape)}. Pair tensors of one type and shape."
            )
        if following.quant != current.quant:
            source, following = following, Tensor.new(out, current.shape, current.dtype, current.quant)
            b.graph.nodes.append(Node(Map(read(0, source.real_dtype)), [source], [following], (out,)))
        zero = current.quant.zero_point[0] if current.quant else 0
        b.graph.states[name] = State(current, following, np.full(current.shape, zero, current.dtype))


def _require_known(option: str, names: Iterable[str], role: str, known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            choices = ", ".join(map(repr, known)) or "none"
            raise EdgeError(f"{option} names {name!r}, which is not an {role} of the model. Its {role}s: {choices}.")


def _require_fit(declared: Input, shape: Shape) -> None:
    assert declared.shape is not None
    fixed = all(isinstance(n, str) or n == m for n, m in zip(declared.shape, shape, strict=False))
    if len(shape) != len(declared.shape) or not fixed or min(shape, default=0) < 0:
        raise EdgeError(
            f"input {declared.name!r} is {spelled(declared.shape)} in the model, so it cannot be {spelled(shape)}. "
            "Only its free dimensions can be chosen."
        )


def _constant(declared: Input, value: Any, shapes: Mapping[str, Sequence[int]]) -> Tensor:
    given = np.asarray(value)
    with np.errstate(all="ignore"):
        data = given.astype(declared.dtype) if given.dtype.kind in "biuf" else None
    if data is None or (declared.dtype.kind != "f" and not np.array_equal(data, given)):
        raise EdgeError(f"--const {declared.name}: the value does not fit the input's type. Give {declared.dtype}.")
    wanted = shapes.get(declared.name) or [n if isinstance(n, int) else 1 for n in declared.shape or ()]
    check_size(wanted, declared.dtype)
    if data.ndim == 0:
        data = np.full(wanted, data)
    elif data.ndim == 1 and declared.shape is not None and data.size == prod(wanted):
        data = data.reshape(wanted)
    return Tensor.constant(data, quant=declared.quant, name=declared.name)


def _ask_for_shape(declared: Input, known: Sequence[int | str]) -> str:
    if declared.shape is None:
        return f"input {declared.name!r} has no shape: add --shape {shlex.quote(declared.name)}=SIZExSIZEx..."
    letters = iter("HW" if sum(isinstance(n, str) for n in known) == 2 and len(known) == 4 else "NMKLPQRSTUVWABCD")
    pattern = [n if isinstance(n, int) else next(letters, "Z") for n in known]
    option = shlex.quote(f"{declared.name}={spelled(pattern)}")
    free = " and ".join(n for n in pattern if isinstance(n, str))
    return f"input {declared.name!r} has free dimensions: add --shape {option}, with your own number for {free}"


def _is_named(size: int | str) -> bool:
    return isinstance(size, str) and size != "?"
