"""Products of matrices."""

from dataclasses import replace
from math import prod
from typing import Literal

from edge.graph import Builder, Expr, Tensor
from edge.importers.lowering.movement import move_axis, regroup, without
from edge.importers.lowering.statistics import wide_matmul
from edge.importers.onnx.registry import op


@op("MatMul")
def matmul(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """As numpy.matmul, where a vector counts as a matrix for the time being."""
    if left.rank == 1:
        product = matmul(b, regroup(b, left, 0, 0, [1]), right)
        row = product.rank - min(right.rank, 2)
        return regroup(b, product, row, row + 1, ())
    if right.rank == 1:
        product = matmul(b, left, regroup(b, right, 1, 1, [1]))
        return b.reshape(product, product.shape[:-1])
    return wide_matmul(b, left, right)


@op("Gemm")
def gemm(
    b: Builder,
    left: Tensor,
    right: Tensor,
    addend: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if not left.rank or right.rank != 2:
        raise ValueError(f"cannot multiply shapes {left.shape} and {right.shape}")
    left, right = move_axis(left, -1, -2) if transA else left, right.transpose((1, 0)) if transB else right
    is_bias = addend and addend.is_constant and prod(addend.shape[:-1]) == 1 and alpha == beta == 1
    if addend and is_bias and right.is_constant and left.size and left.real_dtype.kind == "f":
        return b.linear(left, right.transpose((1, 0)), b.reshape(addend, [addend.size]))
    product = _scaled(b, matmul(b, left, right), alpha)
    if addend is None or not beta:
        return product
    return b.map(Expr.__add__, product, _scaled(b, addend, beta).broadcast(product.shape))


def _scaled(b: Builder, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else b.map(lambda x: (x.cast("float32") * factor).cast(x.dtype), x)


@op("com.microsoft.FusedMatMul")
def fused_matmul(
    b: Builder,
    left: Tensor,
    right: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Tensor:
    left, right = (move_axis(x, -1, -2) if turn else x for x, turn in ((left, transA), (right, transB)))
    return _scaled(b, matmul(b, left, right), alpha)


@op("Einsum")
def einsum(b: Builder, *inputs: Tensor, equation: str) -> Tensor:
    """Multiplies the operands from left to right, each time summing over the labels that nothing later needs."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    spares = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, inputs, strict=True)]
    dots = "".join(chr(0x100 + n) for n in range(max(spares)))
    terms = [term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, spares, strict=True)]
    once = sorted(label for label in given if label.isalpha() and given.count(label) == 1)
    wanted = wanted.replace("...", dots) if arrow else dots + "".join(once)
    operands = [_diagonal(x, term) for x, term in zip(inputs, terms, strict=True)]
    x, labels = operands[0]
    for place, (y, theirs) in enumerate(operands[1:], 2):
        x, labels = _contract(b, x, labels, y, theirs, wanted + "".join(terms[place:]))
    x, labels = _summed(b, x, labels, wanted)
    if len(labels) != len(wanted):
        raise ValueError(f"the result of {equation!r} has labels that are repeated or new")
    return x.transpose([labels.index(label) for label in wanted])


def _diagonal(x: Tensor, labels: str) -> tuple[Tensor, str]:
    """A label that comes twice steps along both axes at once."""
    sizes, strides = dict[str, int](), dict[str, int]()
    for label, size, stride in zip(labels, x.shape, x.strides, strict=True):
        if sizes.setdefault(label, size) != size:
            raise ValueError(f"the label {label!r} has two sizes")
        strides[label] = strides.get(label, 0) + stride
    return replace(x, shape=tuple(sizes.values()), strides=tuple(strides.values())), "".join(sizes)


def _summed(b: Builder, x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    gone = [axis for axis, label in enumerate(labels) if label not in needed]
    return without(b, b.reduce("sum", gone, x), gone) if gone else x, "".join(filter(needed.__contains__, labels))


def _contract(b: Builder, x: Tensor, ours: str, y: Tensor, theirs: str, needed: str) -> tuple[Tensor, str]:
    x, ours = _summed(b, x, ours, needed + theirs)
    y, theirs = _summed(b, y, theirs, needed + ours)
    sizes = dict(zip(ours, x.shape, strict=True))
    sizes |= {label: n for label, n in zip(theirs, y.shape, strict=True) if sizes.get(label, 1) == 1}
    batch = [label for label in ours if label in theirs and label in needed]
    inner = [label for label in ours if label in theirs and label not in needed]
    rows, columns = [label for label in ours if label not in theirs], [label for label in theirs if label not in ours]

    def matrices(x: Tensor, labels: str, down: list[str], across: list[str]) -> Tensor:
        order = batch + down + across
        x = x.transpose([labels.index(label) for label in order]).broadcast([sizes[label] for label in order])
        return regroup(b, x, len(batch), x.rank, [prod(sizes[label] for label in side) for side in (down, across)])

    left, right = matrices(x, ours, rows, inner), matrices(y, theirs, inner, columns)
    product = b.cast(wide_matmul(b, left, right), x.real_dtype) if inner else b.map(Expr.__mul__, left, right)
    return b.reshape(product, [sizes[label] for label in batch + rows + columns]), "".join(batch + rows + columns)
