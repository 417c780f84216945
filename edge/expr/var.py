"""A lazy tensor, with numpy's operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from edge.errors import EdgeError
from edge.expr import lowerings
from edge.expr.executor import current
from edge.expr.lowerings import Axes
from edge.expr.nodes import Input, Operation, Value, resolve
from edge.graph import Array, Builder, DType, Expr, Shape, Tensor, spelled
from edge.graph.expr import call
from edge.importers.lowering import scalar
from edge.inputs.arrays import as_array, typed


def _unary(name: str, function: Callable[[Expr], Expr]) -> Callable[[Var], Var]:
    return lambda x: elementwise(name, function, x)


def _binary(name: str, function: Callable[..., Expr], floating: bool = False) -> tuple[Callable[[Var, Any], Var], ...]:
    """An operator, and its reflection."""
    return (
        lambda x, y: elementwise(name, function, x, y, floating=floating),
        lambda y, x: elementwise(name, function, x, y, floating=floating),
    )


def _bitwise(name: str) -> tuple[Callable[[Var, Any], Var], ...]:
    return _binary(name, lambda x, y: call(name, _integral(x), y))


def _integral(x: Expr) -> Expr:
    if x.dtype.kind == "f":
        raise TypeError("it takes integers or bools")
    return x


def _reduction(kind: str) -> Callable[..., Var]:
    def reduce(x: Any, axis: Axes = None, keepdims: bool = False) -> Var:
        return apply(kind, lambda b, x: lowerings.reduce(b, kind, x, axis, keepdims), as_var(x))

    return reduce


class Var:
    """Its shape is known at once, and its content is computed when it is read."""

    __array_ufunc__ = None  # so that `array + var` is left to the Var

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def shape(self) -> Shape:
        return self._tensor().shape

    @property
    def dtype(self) -> DType:
        return self._tensor().dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def read(self) -> Array:
        """The content, through the current executor. It is read-only, and later writes leave it as it is."""
        return current().compute(self.value)

    def write(self, content: Any) -> None:
        """Give an input a copy of this content."""
        node = self._input("written")
        array, shape = typed(node.name, content, node.dtype), node.form.tensors[0].shape
        if array.shape != shape:
            raise EdgeError(f"input {node.name!r} is {spelled(shape)}, not {spelled(array.shape)}. Resize it first.")
        node.write(_frozen(array))

    def resize(self, shape: Sequence[int]) -> None:
        """Give an input another shape. It then has no content."""
        node = self._input("resized")
        if _shape(shape) != node.form.tensors[0].shape:
            node.resize(_shape(shape))

    def reshape(self, *shape: Any) -> Var:
        """One length may be -1, and any may be a Var."""
        return apply("reshape", lowerings.reshape, self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Var:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        return apply("transpose", lambda _, x: lowerings.transpose(x, order), self)

    def astype(self, dtype: DTypeLike) -> Var:
        return apply("astype", lambda b, x: b.cast(x, lowerings.narrowed(dtype)), self)

    T = property(transpose)
    sum, prod, mean, max, min, argmax, argmin = map(_reduction, "sum prod mean max min argmax argmin".split())  # noqa: SIM905
    __add__, __radd__ = _binary("add", lambda x, y: x | y if x.dtype == bool else x + y)
    __sub__, __rsub__ = _binary("subtract", operator.sub)
    __mul__, __rmul__ = _binary("multiply", operator.mul)
    __truediv__, __rtruediv__ = _binary("divide", operator.truediv, floating=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide", scalar.floor_div)
    __mod__, __rmod__ = _binary("remainder", scalar.floor_mod)
    __rpow__ = _binary("power", scalar.power)[1]
    __lt__, __gt__ = _binary("less", operator.lt)
    __le__, __ge__ = _binary("less_equal", operator.le)
    __eq__: Any = _binary("equal", lambda x, y: call("eq", x, y))[0]
    __ne__: Any = _binary("not_equal", lambda x, y: ~call("eq", x, y))[0]
    __and__, __rand__ = _bitwise("and")
    __or__, __ror__ = _bitwise("or")
    __xor__, __rxor__ = _bitwise("xor")
    __neg__ = _unary("negative", operator.neg)
    __abs__ = _unary("abs", lambda x: call("abs", x))
    __invert__ = _unary("invert", lambda x: ~_integral(x))
    __hash__ = object.__hash__

    def __pow__(self, exponent: Any) -> Var:
        if type(exponent) in (int, float):  # a known power is far cheaper
            return elementwise("power", lambda x, _: scalar.power(x, exponent), self, exponent)
        return elementwise("power", scalar.power, self, exponent)

    def __matmul__(self, other: object) -> Var:
        return apply("matmul", lowerings.matmul, self, as_var(other))

    def __rmatmul__(self, other: Any) -> Var:
        return as_var(other) @ self

    def __getitem__(self, key: Any) -> Var:
        keys = [constant(k) if isinstance(k, list | np.ndarray) else k for k in (key if type(key) is tuple else [key])]
        return apply("index", lowerings.index, self, keys)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[place] for place in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.read(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.read())

    def __float__(self) -> float:
        return float(self.read().item())

    def __int__(self) -> int:
        return int(self.read().item())

    def __repr__(self) -> str:
        form = self.value.node.form
        known = form.tensors[self.value.output] if form else None
        return f"<Var {self.value.node.name}" + (f" {known.dtype} {spelled(known.shape)}>" if known else ">")

    def _tensor(self) -> Tensor:
        return resolve(self.value, current().compute).tensor

    def _input(self, verb: str) -> Input:
        if not isinstance(self.value.node, Input):
            raise EdgeError(f"only an input can be {verb}, and this is a result of {self.value.node.name}")
        return self.value.node


def input(shape: Sequence[int], dtype: DTypeLike = "float32", name: str | None = None) -> Var:
    """A variable with no content yet. Its name is the input's in a bundle."""
    return Var(Value(Input(name or "input", _shape(shape), lowerings.narrowed(dtype))))


def variable(content: Any, name: str | None = None) -> Var:
    """An input that has this content, its shape and its type."""
    array = as_array(name or "the content", content)
    x = input(array.shape, array.dtype, name)
    x.write(array)
    return x


def constant(content: Any, dtype: DTypeLike | None = None) -> Var:
    array = as_array("the constant", content)
    tensor = Tensor.constant(np.array(array, lowerings.narrowed(dtype or array.dtype), order="C"))
    return apply("constant", lambda _: tensor)


def read(*variables: Var) -> list[Array]:
    """The content of each. Values that are read together share their work."""
    return current().compute_all([as_var(x).value for x in variables])


def as_var(x: Any) -> Var:
    return x if isinstance(x, Var) else constant(x)


def elementwise(name: str, function: Callable[..., Expr], *operands: Any, floating: bool = False) -> Var:
    lazy = [x if type(x) in (bool, int, float) else as_var(x) for x in operands]
    return apply(name, lambda b, operands: lowerings.elementwise(b, function, operands, floating), lazy)


def apply(name: str, lower: Callable[..., Tensor], *args: Any) -> Var:
    """A new op. `lower` gets a Builder and `args`, with a Tensor for each Var in them."""
    return Var(Value(operation(name, lambda *given: [lower(*given)], args)))


def operation(name: str, lower: Callable[..., Sequence[Tensor]], args: Sequence[Any], eager: bool = False) -> Operation:
    """An `eager` one finds its shapes at once, even if that takes a computation."""
    values: list[Value] = []

    def mark(x: Any) -> Any:
        if isinstance(x, Var):
            values.append(x.value)
            return operator.itemgetter(len(values) - 1)
        return x

    pattern = _mapped(mark, args)

    def lower_tensors(b: Builder, *tensors: Tensor) -> Sequence[Tensor]:
        return lower(b, *_mapped(lambda x: x(tensors) if isinstance(x, operator.itemgetter) else x, pattern))

    return Operation(name, lower_tensors, values, current().compute if eager else None)


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_mapped(function, each) for each in x]
    return slice(*map(function, (x.start, x.stop, x.step))) if isinstance(x, slice) else function(x)


def _shape(shape: Any) -> Shape:
    lengths = np.atleast_1d(np.asarray(shape, object))
    if not all(isinstance(n, int | np.integer) and n >= 0 for n in lengths):
        raise EdgeError(f"{shape!r} is not a shape. Give whole numbers, and call resize() when they change.")
    return tuple(map(int, lengths))


def _frozen(array: Array) -> Array:
    copy = array.copy()
    copy.flags.writeable = False
    return copy
