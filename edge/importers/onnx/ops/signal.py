"""Fourier transforms, as products with a table of sines. The last axis holds a real number or a complex pair."""

import numpy as np

from edge.errors import UnsupportedError
from edge.graph import Array, Builder, Expr, Slide, Tensor
from edge.graph.limits import check_size
from edge.importers.lowering import windows
from edge.importers.lowering.movement import axis_of, move_axis, regroup
from edge.importers.onnx.registry import op

NOTE = "A dense product, so the work grows with the square of the length"


def _basis(length: int, bins: int, points: int, parts: int, inverse: bool = False) -> Array:
    """[bins, 2, points, parts]: how each part of each point adds to the real and the imaginary part of each bin."""
    check_size([bins, 2, points, 2], "float64")
    angles = np.outer(np.arange(bins), np.arange(points)) % length * ((2 if inverse else -2) * np.pi / length)
    cos, sin = (np.where(abs(wave) < 1e-12, 0, wave) for wave in (np.cos(angles), np.sin(angles)))
    basis = np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], 1)[..., :parts]
    return basis / length if inverse else basis


@op("DFT", note=f"{NOTE}. The inverse only with onesided=1")
def dft(
    b: Builder,
    x: Tensor,
    dft_length: int | None = None,
    axis: int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    axis = axis_of((-2 if opset >= 20 else 1) if axis is None else axis, x.rank)
    if inverse and not onesided:
        raise UnsupportedError("the inverse is only supported with onesided=1, for a real signal")
    length = dft_length or (2 * (x.shape[axis] - 1) if inverse else x.shape[axis])
    lines = move_axis(x.slice(axis, 0, length // 2 + 1 if inverse else length), axis, -2)
    points, parts = lines.shape[-2:]
    basis = _basis(length, length // 2 + 1 if onesided and not inverse else length, points, parts, bool(inverse))
    if inverse:  # each bin but the first and the middle one also stands for its mirror image
        basis = basis[:, :1] * np.where(2 * np.arange(points) % length, 2, 1)[:, None]
    weights = Tensor.constant(basis.reshape(-1, points * parts), x.real_dtype)
    product = b.linear(regroup(b, lines, x.rank - 2, x.rank, [points * parts]), weights)
    return move_axis(b.reshape(product, (*lines.shape[:-2], *basis.shape[:2])), -2, axis)


@op("STFT", note=NOTE)
def stft(
    b: Builder, x: Tensor, frame_step: int, window: Tensor | None = None, frame_length: int = 0, *, onesided: int = 1
) -> Tensor:
    x = b.reshape(x, (*x.shape, 1)) if x.rank == 2 else x
    length = frame_length or (window.size if window else x.shape[1])
    bins = length // 2 + 1 if onesided else length
    weights = Tensor.constant(_basis(length, bins, length, x.shape[2]).reshape(2 * bins, length, -1), x.real_dtype)
    if window:
        weights = b.map(Expr.__mul__, weights, b.reshape(window, (length, 1)))
    return regroup(b, windows.conv(b, x, weights, None, [Slide(length, frame_step)]), 2, 3, (bins, 2))
