"""Finer steps for faint channels that the next layer amplifies. A grade says how much finer."""

import numpy as np

from edge.graph import Array, Tensor, ops
from edge.graph.meaning import dequantize
from edge.passes.flow import Flow
from edge.quantize.layers import only_moves

GRADES, FINEST = 4, 24  # in an octave, and in all
SHORTER_SIDE = 0.25  # of the longer one at least, since the channels share a zero point
# The samples show little of any one channel, and one that was silent in them may be loud later. So a channel keeps room
# for a multiple of what it held, and for as much effect on the next layer as most others had; the fainter, the more.
HEADROOM, MOST, BOLDNESS = 2, 0.75, 0.75


def graded(x: Tensor, lows: Array, highs: Array, flow: Flow) -> tuple[tuple[float, float], bytes] | None:
    """The range of the coarsest channels, and the grade of each."""
    writer = flow.writer.get(x.buffer)
    if not writer or only_moves(writer) or x.rank != 4 or writer.output.shape != x.shape or x.size == x.shape[3]:
        return None
    if (gains := _amplification(x, flow)) is None:
        return None
    sides = np.array([-lows.min(), highs.max()], "float64")
    sides = np.maximum(sides, SHORTER_SIDE * sides.max()) * (sides > 0)
    with np.errstate(all="ignore"):
        held = np.nan_to_num(np.array([-lows, highs]) / sides[:, None]).max(0)
        room = np.maximum(HEADROOM * held, np.quantile(gains * held, MOST) / gains)
        grades = np.nan_to_num(-BOLDNESS * GRADES * np.log2(room)).clip(0, FINEST).astype("uint8")
    return ((-float(sides[0]), float(sides[1])), grades.tobytes()) if grades.any() else None


def shares(grades: bytes) -> Array:
    """Each channel's step, over the coarsest."""
    return np.asarray(0.5 ** (np.frombuffer(grades, "uint8") / GRADES))


def _amplification(x: Tensor, flow: Flow) -> Array | None:
    """The norm of each channel's weights in the one layer that reads it, perhaps after a gate."""
    readers = flow.readers[x.buffer]
    views = [each for reader in readers for each in reader.inputs if each.buffer is x.buffer]
    onward = [reader for reader in readers if not isinstance(reader.op, ops.Reduce)]
    if len(onward) != 1 or not all(each.is_whole and each.shape == x.shape for each in views):
        return None
    (reader,) = onward
    if isinstance(reader.op, ops.Map) and not only_moves(reader):
        return _amplification(reader.output, flow)
    if not isinstance(reader.op, ops.Conv) or reader.inputs[0].buffer is not x.buffer:
        return None
    weights = dequantize(reader.inputs[1].data, reader.inputs[1])
    return np.asarray(np.linalg.norm(weights.reshape(reader.op.groups, -1, weights.shape[3]), axis=1).ravel())
