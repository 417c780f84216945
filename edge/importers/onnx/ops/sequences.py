"""Sequences and optionals, which exist only at build time: as a list of tensors, and as a value or None."""

from typing import Any

from edge.graph import Builder, Tensor, limits
from edge.importers.lowering import movement
from edge.importers.lowering.movement import axis_of
from edge.importers.onnx.registry import Ints, known, op

NOTE = "Within the model only, at places known at build time"


@op("SequenceEmpty", note=NOTE)
def sequence_empty(b: Builder, *, dtype: int = 0) -> list[Tensor]:
    return []


@op("SequenceConstruct", note=NOTE)
def sequence_construct(b: Builder, *parts: Tensor) -> list[Tensor]:
    return list(parts)


@op("SequenceInsert", note=NOTE)
def sequence_insert(b: Builder, parts: list[Tensor], x: Tensor, position: int | None = None) -> list[Tensor]:
    return [*parts, x] if position is None else [*parts[:position], x, *parts[position:]]


@op("SequenceErase", note=NOTE)
def sequence_erase(b: Builder, parts: list[Tensor], position: int = -1) -> list[Tensor]:
    kept = list(parts)
    del kept[position]
    return kept


@op("SequenceAt", note=NOTE)
def sequence_at(b: Builder, parts: list[Tensor], position: int) -> Tensor:
    return parts[position]


@op("SequenceLength", note=NOTE)
def sequence_length(b: Builder, parts: list[Tensor]) -> Tensor:
    return Tensor.constant(len(parts), "int64")


@op("SplitToSequence", note=NOTE)
def split_to_sequence(
    b: Builder, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    sizes: int | Ints = known(b, split, "its input 'split'").tolist() if split else 1
    if not isinstance(sizes, int):
        return movement.split(x, axis, sizes)
    starts = range(0, x.shape[axis], sizes)
    limits.NODES.check(len(starts))
    return [x.slice(axis, at, at + sizes) if split or keepdims else movement.pick(b, x, axis, at) for at in starts]


@op("ConcatFromSequence", note=NOTE)
def concat_from_sequence(b: Builder, parts: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    axis = axis_of(axis, parts[0].rank + new_axis)
    return movement.stack(b, parts, axis) if new_axis else b.concat(parts, axis)


@op("Optional", "OptionalGetElement", note="Within the model only")
def optional(b: Builder, value: Any = None, *, type: Any = None) -> Any:
    return value


@op("OptionalHasElement", note="Within the model only")
def optional_has_element(b: Builder, value: Any = None) -> Tensor:
    return Tensor.constant(value is not None)
