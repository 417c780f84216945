"""Reads and writes numpy's .npy and .npz files."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from edge import files
from edge.errors import EdgeError
from edge.graph import Array
from edge.inputs.arrays import Feeds


def save(path: Path, arrays: Feeds) -> None:
    """An .npy of a single array, or else an .npz. numpy.savez cannot take every name."""
    contents = io.BytesIO()
    if path.suffix == ".npy":
        np.save(contents, next(iter(arrays.values())))
    else:
        with zipfile.ZipFile(contents, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    files.write(path, contents.getbuffer())


def read_array(path: Path) -> Array:
    with _reading(path):
        return np.asarray(np.lib.format.open_memmap(path, "r"))


def read_archive(path: Path) -> Feeds:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return {name: np.asarray(array) for name, array in archive.items()}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EdgeError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise EdgeError(f"{path} does not hold numeric arrays ({error}). Save it with numpy.save or savez.") from None
