"""Reads the names of classes, and the true class of each sample."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from edge import files
from edge.errors import EdgeError
from edge.graph import Array
from edge.inputs.array_files import read_array
from edge.inputs.arrays import Signature, as_array

SEPARATORS = " \t,;"
ROW = re.compile(r'(?:"?(.{1,1000}?)"?[,;\s]+)?"?(\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)"?')


def class_count(outputs: Signature) -> int:
    """0 unless the first output is one vector, as a classifier's is."""
    long = [n for first in list(outputs.values())[:1] for n in first.shape if n != 1]
    return long[0] if len(long) == 1 else 0


def read_labels(path: files.PathLike, classes: int) -> list[str]:
    """One name a line, in the order of the classes."""
    labels = [line.strip() for line in files.read_text(path).rstrip().splitlines()]
    if len(labels) != classes:
        raise EdgeError(
            f"{path} has {len(labels)} lines, but the model has {classes} classes. Give one name a line for each class,"
            " with no header; some models have an extra background class first."
        )
    return labels


class Truth:
    """Each sample's class, from lines `FILE CLASS`, or from an .npy or lines of numbers in the samples' order."""

    def __init__(self, path: files.PathLike, classes: int) -> None:
        self._path = path
        if Path(path).suffix.lower() == ".npy":
            self._rows = [("", float(value)) for value in as_array(str(path), read_array(Path(path))).ravel()]
        else:
            self._rows = list(_rows(path))
        if wrong := [value for _, value in self._rows if not (value.is_integer() and 0 <= value < classes)]:
            raise EdgeError(f"{path} has class {wrong[0]:g}, but the model's classes are numbered 0 to {classes - 1}")
        self._named = dict(self._rows) if any(name for name, _ in self._rows) else {}
        if self._named and len(self._named) != len(set(self._rows)):
            raise EdgeError(f"{path} gives a sample two classes. List each file once.")

    def expect(self, sample: str) -> None:
        """Refuses a sample that has no line, before time is spent on the others."""
        if self._named and sample not in self._named:
            raise EdgeError(f"{self._path} has no line for {sample}. Name each by its path within the data folder.")

    def of(self, samples: Sequence[str]) -> Array:
        for sample in samples:
            self.expect(sample)
        return np.array([self._named[sample] for sample in samples] if self._named else self._in_order(samples), int)

    def _in_order(self, samples: Sequence[str]) -> list[float]:
        if len(self._rows) != len(samples):
            raise EdgeError(
                f"{self._path} has {len(self._rows)} classes for {len(samples)} samples. Give one for each."
            )
        names = [sample.rpartition("[")[0] or sample for sample in samples if not sample.isdigit()]
        if names != sorted(names):  # tools differ on whether 10.png comes before 9.png
            raise EdgeError(f"{self._path} names no files, and their order is in doubt. Write lines of `FILE CLASS`.")
        return [value for _, value in self._rows]


def _rows(path: files.PathLike) -> Iterator[tuple[str, float]]:
    lines = [(number, line.strip(SEPARATORS)) for number, line in enumerate(files.read_text(path).splitlines(), 1)]
    matches = [(number, line, ROW.fullmatch(line)) for number, line in lines if line]
    if any(match and match[1] for _, _, match in matches) and not matches[0][2]:
        del matches[0]  # a header, which is safe to drop where rows are found by name
    for number, line, match in matches:
        if not match:
            raise EdgeError(f"{path}, line {number}: {line[:60]!r} is neither a class number nor `FILE CLASS`")
        yield PureWindowsPath(match[1]).as_posix() if match[1] else "", float(match[2])  # takes either kind of slash
