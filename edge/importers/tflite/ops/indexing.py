"""Ops that follow indices."""

from edge.graph import Tensor
from edge.graph.expr import call, select
from edge.importers.lowering import indexing
from edge.importers.lowering.movement import pick, positions, regroup, stack, take
from edge.importers.tflite.registry import Call, axis_of, known, op


@op("GATHER")
def _gather(op: Call, x: Tensor, indices: Tensor) -> Tensor:
    b, axis, shared = op.b, axis_of(op.options["Axis"], x.rank), op.options["BatchDims"]
    indices, shared = indices.with_quant(None), shared + indices.rank * (shared < 0)
    if not shared:
        return take(b, x, indices.data, axis) if indices.is_constant else b.gather(x, indices, axis)
    if x.shape[:shared] != indices.shape[:shared] or shared > axis:
        raise ValueError(f"{list(x.shape)} and {list(indices.shape)} do not share {shared} batch axes")
    spread = regroup(b, indices, shared, shared, [1] * (axis - shared))
    spread = spread.broadcast((*x.shape[:axis], *indices.shape[shared:]))
    return indexing.gather_nd(b, x, regroup(b, spread, spread.rank, spread.rank, [1]), axis)


@op("EMBEDDING_LOOKUP")
def _embedding_lookup(op: Call, indices: Tensor, table: Tensor) -> Tensor:
    return op.b.gather(table, indices, 0)


@op("GATHER_ND")
def _gather_nd(op: Call, x: Tensor, indices: Tensor) -> Tensor:
    return indexing.gather_nd(op.b, x, indices)


@op("SCATTER_ND")
def _scatter_nd(op: Call, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    zeros = Tensor.constant(0, updates.real_dtype).broadcast(known(shape, "shape"))
    return indexing.scatter_nd(op.b, zeros, indices, updates, "add")


@op("SPARSE_TO_DENSE")
def _sparse_to_dense(op: Call, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    sizes = known(shape, "shape")
    places = op.b.reshape(indices, (indices.size // len(sizes), len(sizes)))
    return indexing.scatter_nd(op.b, default.broadcast(sizes), places, values.broadcast(places.shape[:1]))


@op("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD")
def _segments(op: Call, x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    is_sum = op.operator.kind.endswith("SUM")
    start = Tensor.constant(int(not is_sum), x.real_dtype).broadcast((*known(count, "count"), *x.shape[ids.rank :]))
    return indexing.scatter_rows(op.b, start, ids, x, "add" if is_sum else "mul")


@op("DYNAMIC_UPDATE_SLICE")
def _dynamic_update_slice(op: Call, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    b, columns = op.b, []
    for axis, (extent, length) in enumerate(zip(x.shape, update.shape, strict=True)):
        start, within = b.cast(pick(b, starts, 0, axis), "int32"), positions(update.shape, axis)
        columns.append(b.map(lambda s, i, room=extent - length: s.clip(0, room) + i, start, within))
    depth = max((axis + 1 for axis in range(x.rank) if update.shape[axis] != x.shape[axis]), default=0)
    if not depth:
        return update
    leading = [regroup(b, each, depth, x.rank, ()).broadcast(update.shape[:depth]) for each in columns[:depth]]
    return indexing.scatter_nd(b, x, stack(b, leading, -1), update)


@op("ONE_HOT")
def _one_hot(op: Call, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    (count,) = known(depth, "depth")
    return indexing.one_hot(op.b, indices, count, axis_of(op.options["Axis"], indices.rank + 1), on, off)


@op("TOPK_V2")
def _top_k(op: Call, x: Tensor, k: Tensor) -> list[Tensor]:
    (count,) = known(k, "k")
    return list(indexing.top_k(op.b, x, count))


@op("CUMSUM")
def _cumsum(op: Call, x: Tensor, axis: Tensor) -> Tensor:
    exclusive, reverse = op.options["Exclusive"], op.options["Reverse"]
    return indexing.cumulative(op.b, x, axis_of(axis, x.rank), exclusive=exclusive, reverse=reverse)


@op("REVERSE_SEQUENCE")
def _reverse_sequence(op: Call, x: Tensor, lengths: Tensor) -> Tensor:
    batch_axis, time_axis = (axis_of(op.options[name], x.rank) for name in ("BatchDim", "SeqDim"))
    return indexing.reverse_sequence(op.b, x, lengths, batch_axis, time_axis)


@op("MATRIX_DIAG", "MATRIX_SET_DIAG")
def _diagonal(op: Call, first: Tensor, second: Tensor | None = None) -> Tensor:
    b, diagonal = op.b, second or first
    others = first if second else Tensor.constant(0, first.real_dtype).broadcast((*first.shape, first.shape[-1]))
    rows, columns = positions(others.shape, -2), positions(others.shape, -1)
    spread = take(b, diagonal, columns.data.ravel().clip(0, diagonal.shape[-1] - 1), -1)
    spread = regroup(b, spread, spread.rank - 1, spread.rank - 1, [1])
    return b.map(lambda i, j, on, off: select(call("eq", i, j), on, off), rows, columns, spread, others)
