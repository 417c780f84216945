"""Turns picture files into the pixels that a bundle takes."""

from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from edge.errors import EdgeError
from edge.graph import Array

LETTERBOX_GREY = 114  # what detectors of the YOLO family are trained with

Fit = Literal["stretch", "crop", "letterbox"]


def read(path: Path, height: int, width: int, channels: int, resize: Fit) -> Array:
    """Height x width x channel bytes, grey or RGB, of the picture as a viewer shows it."""
    try:
        with Image.open(path) as picture:
            ImageOps.exif_transpose(picture, in_place=True)
            fitted = _fitted(_opaque(picture).convert("L" if channels == 1 else "RGB"), (width, height), resize)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise EdgeError(f"cannot read {path} as a picture: {error}. Give a PNG, a JPEG, an .npy or an .npz.") from None
    return np.asarray(fitted).reshape(height, width, channels)


def _fitted(picture: Image.Image, size: tuple[int, int], resize: Fit) -> Image.Image:
    method = Image.Resampling.BILINEAR
    if resize == "letterbox":
        return ImageOps.pad(picture, size, method, color=(LETTERBOX_GREY,) * len(picture.getbands()))
    return ImageOps.fit(picture, size, method) if resize == "crop" else picture.resize(size, method)


def _opaque(picture: Image.Image) -> Image.Image:
    # Pillow would clip 16-bit pixels, not scale them. It opens those of a PGM as 32-bit ones.
    if picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PPM"):
        return Image.fromarray((np.asarray(picture) >> 8).astype("uint8"))
    if picture.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range")
    if picture.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture
