"""Reads input files: one sample for a run, or a data set of them for calibration and verification."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge import files
from edge.bundle import Bundle
from edge.errors import EdgeError
from edge.graph import Array
from edge.inputs.array_files import read_archive, read_array
from edge.inputs.arrays import Feeds, Signature, check_names, conform, fits
from edge.options import Notes, Picture

Data = files.PathLike | Mapping[str, Any] | Iterable[Mapping[str, Any]]
SUFFIXES = (
    *(".npy", ".npz"),
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    ".heic",  # Pillow cannot read a phone's pictures, and they must not be passed over in silence
)


@dataclass(frozen=True)
class Reader:
    """Reads files for a model that has these signatures, one for each of its shapes."""

    signatures: Sequence[Signature]
    picture: Picture | None = None

    @staticmethod
    def of(bundle: Bundle) -> "Reader":
        return Reader([program.inputs for program in bundle.programs], Notes.decode(bundle.notes).options.image)

    @property
    def inputs(self) -> Signature:
        return self.signatures[0]

    def arguments(self, arguments: Sequence[str]) -> Feeds:
        """The arrays of `FILE` and `NAME=FILE` arguments, as they were saved."""
        feeds: Feeds = {}
        for argument in arguments:
            name = max((name for name in self.inputs if argument.startswith(f"{name}=")), key=len, default=None)
            if name is not None:
                read = {name: self._single(Path(argument[len(name) + 1 :]), name)}
            elif "=" in argument and not Path(argument).exists():
                raise EdgeError(f"{argument} is no file, and names none of the inputs: {', '.join(self.inputs)}")
            else:
                read = self._file(Path(argument))
            if twice := feeds.keys() & read.keys():
                raise EdgeError(f"input {min(twice)!r} is given twice. For many samples, stack them in one array.")
            feeds |= read
        check_names(feeds, self.inputs)
        return feeds

    def sequence(self, feeds: Feeds) -> list[Feeds]:
        try:
            return [conform(self.signatures, frame)[1] for frame in _unstack(feeds)]
        except EdgeError as error:
            raise EdgeError(f"with --sequence the first axis is time, and at each step of it {error}") from None

    def samples(self, data: Data) -> Iterator[tuple[str, Feeds]]:
        """Named samples: of a folder's files in order, of one file, or of dicts. Files may stack several."""
        if isinstance(data, str | os.PathLike):
            return self._stored(Path(data))
        given = [data] if isinstance(data, Mapping) else data
        return ((str(number), conform(self.signatures, feeds)[1]) for number, feeds in enumerate(given))

    def _stored(self, path: Path) -> Iterator[tuple[str, Feeds]]:
        if not path.exists():
            raise EdgeError(f"there is no {path}. Give a folder of pictures, .npy or .npz files, or one such file.")
        for file in _files(path) if path.is_dir() else [path]:
            name = file.relative_to(path).as_posix() if path.is_dir() else file.name
            feeds = self._file(file)
            try:
                check_names(feeds, self.inputs)
                if any(all(fits(feeds[key].shape, each[key].shape) for key in feeds) for each in self.signatures):
                    yield name, conform(self.signatures, feeds)[1]
                else:
                    yield from ((f"{name}[{i}]", conform(self.signatures, x)[1]) for i, x in enumerate(_unstack(feeds)))
            except EdgeError as error:
                raise EdgeError(f"{file}: {error}") from None

    def _file(self, path: Path) -> Feeds:
        if path.suffix.lower() == ".npz" and not (len(self.inputs) == len(arrays := read_archive(path)) == 1):
            return arrays
        if self.picture and path.suffix.lower() not in (".npy", ".npz"):
            return {self.picture.name: self._single(path, self.picture.name)}
        if len(self.inputs) != 1:
            raise EdgeError(f"say which input {path} is, as NAME=FILE, or give an .npz of: {', '.join(self.inputs)}")
        return {name: self._single(path, name) for name in self.inputs}

    def _single(self, path: Path, name: str) -> Array:
        if path.suffix.lower() == ".npy":
            return read_array(path)
        if path.suffix.lower() != ".npz":
            return self._pixels(path, name)
        arrays = read_archive(path)
        if name not in arrays and len(arrays) != 1:
            raise EdgeError(f"{path} has no array named {name!r}, only: {', '.join(arrays)}")
        return arrays[name] if name in arrays else arrays.popitem()[1]

    def _pixels(self, path: Path, name: str) -> Array:
        from edge.inputs import pictures  # Pillow takes a while to import

        shape, dtype = self.inputs[name].shape, self.inputs[name].dtype
        if dtype != "uint8" or shape[:-3] not in ((), (1,)) or len(shape) < 3 or shape[-1] not in (1, 3):
            raise EdgeError(
                f"{path} is not an .npy or an .npz, and input {name!r} does not take pixels. For pictures, build with"
                f" --image {name} and the --mean and --std that the model was trained with."
            )
        own = self.picture if self.picture and self.picture.name == name else None
        pixels = pictures.read(path, shape[-3], shape[-2], shape[-1], own.resize if own else "stretch")
        return (pixels[..., ::-1] if own and own.pixel_order == "bgr" else pixels).reshape(shape)


def _unstack(feeds: Feeds) -> Iterator[Feeds]:
    """The entries along the leading axis that all the arrays share."""
    lengths = {name: len(array) if array.ndim else 0 for name, array in feeds.items()}
    if len(set(lengths.values())) != 1 or not all(lengths.values()):
        found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise EdgeError(f"each array needs the same number of entries along its first axis, at least one, but {found}")
    for index in range(max(lengths.values())):
        yield {name: array[index, ...] for name, array in feeds.items()}


def _files(folder: Path) -> list[Path]:
    found = [
        path
        for path in sorted(folder.rglob("*"), key=_as_people_count)
        if path.suffix.lower() in SUFFIXES and not any(part[0] == "." for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise EdgeError(f"{folder} holds no samples. Put pictures, .npy or .npz files in it.")
    return found


def _as_people_count(path: Path) -> list[str]:
    """Puts frame9 before frame10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(30), part) for part in path.parts]
