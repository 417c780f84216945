"""Gives users' arrays a model's types and shapes where only one reading is possible, and refuses the rest."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from edge.bundle import View
from edge.errors import EdgeError
from edge.graph import Array, DType, Shape, spelled

Feeds = dict[str, Array]


class Slot(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


Signature = Mapping[str, Slot]


def check_names(given: Collection[str], wanted: Collection[str]) -> None:
    if not isinstance(given, Mapping):
        raise EdgeError(f"inputs must be a dict keyed by name: {', '.join(map(repr, wanted))}")
    faults = [f"{name!r} is not an input" for name in given if name not in wanted]
    faults += [f"input {name!r} is missing" for name in wanted if name not in given]
    if faults:
        raise EdgeError(f"{', and '.join(faults)}. Give exactly these: {', '.join(map(repr, wanted)) or 'none'}.")


def as_array(name: str, value: Any) -> Array:
    try:
        foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = np.from_dlpack(value) if foreign else np.asarray(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise EdgeError(f"{name!r} is not an array in this machine's memory: {error}") from None
    if array.dtype.kind not in "biuf":
        raise EdgeError(f"{name!r} holds {array.dtype.name}, not real numbers")
    return array


def typed(name: str, value: Any, dtype: DType) -> Array:
    array = as_array(name, value)
    if array.dtype == dtype:
        return array
    problem = f"input {name!r} takes {dtype}, not {array.dtype.name}"
    if dtype.kind == "f":
        if array.dtype.kind != "f" and hasattr(value, "dtype"):  # Python's own numbers have no type to mistake
            raise EdgeError(f"{problem}. Scale and convert it as the model expects, or build with --image for pixels.")
        try:
            with np.errstate(over="raise"):
                return array.astype(dtype)
        except FloatingPointError:
            raise EdgeError(f"{problem}, and some of its values are too large for that") from None
    if array.dtype.kind == "f":
        raise EdgeError(f"{problem}. Convert it; if it is quantised, `edge inspect` shows its scale and zero point.")
    if {array.dtype.name, dtype.name} == {"int8", "uint8"}:
        raise EdgeError(f"{problem}. Quantise it with the scale and zero point that `edge inspect` shows.")
    if not np.array_equal(converted := array.astype(dtype), array):
        raise EdgeError(f"{problem}, and its values from {array.min()} to {array.max()} do not fit that")
    return converted


def fits(given: Shape, wanted: Shape) -> bool:
    """A batch axis of length 1 may be left out."""
    return wanted in (given, (1, *given))


def choose(signatures: Sequence[Signature], shapes: Mapping[str, Shape]) -> int:
    """Which of a bundle's programs takes inputs of these shapes."""
    for match in (operator.eq, fits):
        for index, signature in enumerate(signatures):
            if all(match(shapes[name], slot.shape) for name, slot in signature.items()):
                return index
    for name, given in shapes.items():
        wanted = list(dict.fromkeys(signature[name].shape for signature in signatures))
        if not any(fits(given, shape) for shape in wanted):
            remedy = _remedy(name, given, wanted)
            raise EdgeError(f"input {name!r} takes {' or '.join(map(spelled, wanted))}, not {spelled(given)}. {remedy}")
    raise EdgeError("the bundle has each of these input shapes, but not together. `edge inspect` lists its shapes.")


def _remedy(name: str, given: Shape, wanted: Sequence[Shape]) -> str:
    if given[1:] in wanted:
        return "If its first axis is time, run it as a sequence (--sequence)."
    if any(sorted(shape) in (sorted(given), sorted((1, *given))) for shape in wanted):
        return "Its axes are in another order: transpose it."
    return f"Resize it, or if the model allows that shape, build with --shape {name}={spelled(given)}."


def conform(signatures: Sequence[Signature], given: Mapping[str, Any]) -> tuple[int, Feeds]:
    """The program that takes these inputs, and the inputs in its exact types and shapes."""
    check_names(given, signatures[0])
    feeds = {name: typed(name, given[name], slot.dtype) for name, slot in signatures[0].items()}
    index = choose(signatures, {name: array.shape for name, array in feeds.items()})
    return index, {name: array.reshape(signatures[index][name].shape) for name, array in feeds.items()}


def real(array: Array, view: View) -> Array:
    """The numbers that a bundle's tensor stands for, if it is quantised."""
    return array if view.scale is None else (array.astype("float64") - view.zero_point) * view.scale


def seeded(signature: Signature, seed: int = 0) -> Feeds:
    """Random inputs. Wide integers are as a rule indices, masks or lengths, so those are kept to 0 and 1."""
    random = np.random.default_rng(seed)

    def draw(slot: Slot) -> Array:
        if slot.dtype.kind == "f":
            return random.standard_normal(slot.shape)
        if slot.dtype.kind in "iu" and slot.dtype.itemsize <= 2:
            return random.integers(np.iinfo(slot.dtype).min, np.iinfo(slot.dtype).max, slot.shape, endpoint=True)
        return random.integers(0, 1, slot.shape, endpoint=True)

    return {name: draw(slot).astype(slot.dtype) for name, slot in signature.items()}
