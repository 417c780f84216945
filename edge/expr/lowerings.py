"""numpy's rules for types, axes and indices, in terms of the graph's builder."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from edge.errors import EdgeError
from edge.expr.nodes import ContentNeededError
from edge.graph import Builder, DType, Expr, Tensor
from edge.graph.meaning import sum_dtype
from edge.importers.lowering import movement, statistics

Axes = int | Sequence[int] | None
Scalar = bool | int | float


def narrowed(dtype: DTypeLike) -> DType:
    """There is no float64 on a device."""
    try:
        found = np.dtype(dtype).newbyteorder("=")
    except TypeError:
        raise EdgeError(f"{dtype!r} is not a numpy type") from None
    if found.kind not in "biuf":
        raise EdgeError(f"tensors hold real numbers, not {found}")
    return np.dtype("float32") if found.kind == "f" and found.itemsize > 4 else found


def promoted(b: Builder, operands: Sequence[Tensor | Scalar], floating: bool = False) -> list[Tensor]:
    """In their common type, to which Python's numbers yield."""
    dtype = narrowed(np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in operands)))
    dtype = np.dtype("float32") if floating and dtype.kind != "f" else dtype
    return [b.cast(x, dtype) if isinstance(x, Tensor) else Tensor.constant(x, dtype) for x in operands]


def elementwise(b: Builder, function: Callable[..., Expr], operands: Sequence[Any], floating: bool) -> Tensor:
    return b.map(function, *promoted(b, operands, floating))


def content(x: Any) -> Any:
    """Python numbers from an argument that decides a shape, which may be or hold tensors."""
    if isinstance(x, list | tuple):
        return [content(each) for each in x]
    if not isinstance(x, Tensor):
        return x
    if not x.is_constant:
        raise ContentNeededError("a shape depends on an input's content; make that input a constant", [x])
    return x.data.tolist()


def reduce(b: Builder, kind: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if kind.startswith("arg") and axis is None:
        found = reduce(b, kind, b.reshape(x, [x.size]), 0, False)
        return b.reshape(found, [1] * x.rank) if keepdims else found
    axes = range(x.rank) if axis is None else normalize_axis_tuple(axis, x.rank)
    if kind not in ("sum", "prod", "mean") and not all(x.shape[each] for each in axes):
        raise ValueError("an empty axis has none")
    if kind == "mean":
        found = statistics.mean(b, promoted(b, [x], floating=True)[0], axes)
    else:
        dtype = sum_dtype(x.dtype) if kind in ("sum", "prod") else x.dtype
        found = b.reduce(kind, axes, x, term=lambda x: x.cast(dtype))
    return found if keepdims else movement.without(b, found, axes)


def reshape(b: Builder, x: Tensor, shape: Any) -> Tensor:
    return b.reshape(x, _stand_in(x).reshape(content(shape)).shape)


def like_numpy(b: Builder, x: Tensor, reshaping: Callable[[Any], Any]) -> Tensor:
    """For numpy's functions that only add or drop axes."""
    return b.reshape(x, reshaping(_stand_in(x)).shape)


def transpose(x: Tensor, axes: Sequence[int] | None) -> Tensor:
    order = range(x.rank)[::-1] if axes is None else normalize_axis_tuple(axes, x.rank)
    if len(order) != x.rank:
        raise ValueError(f"{list(order)} is not an order of its {x.rank} axes")
    return x.transpose(order)


def matmul(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    left, right = promoted(b, [left, right])
    product = b.matmul(
        b.reshape(left, (1, *left.shape)) if left.rank == 1 else left,
        b.reshape(right, (*right.shape, 1)) if right.rank == 1 else right,
    )
    *batch, rows, columns = product.shape
    return b.reshape(product, [*batch, *[rows] * (left.rank > 1), *[columns] * (right.rank > 1)])


def take(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = normalize_axis_index(axis, x.rank)
    if indices.dtype.kind not in "iu":
        raise TypeError("indices must be integers; for a mask, index by nonzero(mask)[0]")
    if indices.is_constant and ((indices.data < -x.shape[axis]) | (indices.data >= x.shape[axis])).any():
        raise IndexError(f"an index is out of bounds for axis {axis}")
    return b.gather(x, indices, axis)


def index(b: Builder, x: Tensor, key: Sequence[Any]) -> Tensor:
    """Integers, slices, None and an ellipsis, or one array of indices among slices."""
    key = [slice(*content([k.start, k.stop, k.step])) if isinstance(k, slice) else k for k in key]
    arrays = [place for place, each in enumerate(key) if isinstance(each, Tensor)]
    if arrays and (len(arrays) > 1 or any(isinstance(each, int | np.integer) for each in key)):
        raise IndexError("an array of indices may stand only among slices; index in two steps")
    if any(isinstance(each, bool) for each in key):
        raise TypeError("an index cannot be True or False")
    shape = _stand_in(x)[(*(slice(None) if isinstance(each, Tensor) else each for each in key),)].shape
    spanned = x.rank - sum(each is not None and each is not ... for each in key)
    key = [each for k in key for each in ([slice(None)] * spanned if k is ... else [k])]
    for axis, each in enumerate(k for k in key if k is not None):
        if isinstance(each, slice):
            x = x.slice(axis, each.start, each.stop, each.step or 1)
        elif not isinstance(each, Tensor):
            x = x.slice(axis, int(each), int(each) + 1 or None)
    x = b.reshape(x, shape)
    return next((take(b, x, each, axis) for axis, each in enumerate(key) if isinstance(each, Tensor)), x)


def split(x: Tensor, parts: int | Sequence[int], axis: int) -> list[Tensor]:
    axis = normalize_axis_index(axis, x.rank)
    return movement.split(x, axis, [each.shape[axis] for each in np.split(_stand_in(x), parts, axis)])


def _stand_in(x: Tensor) -> Any:
    """An array of x's shape that takes no memory, for numpy to apply its own rules to."""
    return np.empty(x.shape, np.dtype([]))
