"""The other engines, from their PyPI wheels. They live in edge's cache, apart from the project's environment."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.kept import kept
from benchmarks.models import Model
from edge import importers
from edge.errors import DeviceError
from edge.graph import Array
from edge.graph.meaning import dequantize
from edge.sim import debian
from edge.toolchain import cache
from edge.verification.references import LiteRT

DRIVER = Path(__file__).with_name("driver.py")
NUMPY = "numpy==2.4.6"
INSTALL = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"
PNNX = "pnnx==20261020"  # ncnn's converter
TOLERANCE = 0.15  # generous, since a peer that is left out makes edge look better
FAINT = 1e-3  # a reference with smaller values is mostly its own rounding, as in the tail of a sigmoid


@dataclass(frozen=True)
class Peer:
    key: str
    name: str
    wheel: str
    formats: tuple[str, ...]  # that it reads, or that its own converter does
    library: str  # the engine itself, among the wheel's files
    half: bool = False  # whether it has fp16 arithmetic


LITERT = Peer("litert", "LiteRT", "ai-edge-litert==2.4.1", ("tflite",), "ai_edge_litert/libLiteRt.so")
ORT = Peer("ort", "ONNX Runtime", "onnxruntime==1.32.0", ("onnx",), "onnxruntime/capi/libonnxruntime.so.*")
MNN = Peer("mnn", "MNN", "mnn==3.6.1", ("tflite", "onnx"), "_mnncengine.*.so", half=True)
NCNN = Peer("ncnn", "ncnn", "ncnn==1.0.20261020", ("onnx",), "ncnn/ncnn.*.so", half=True)
PEERS = (LITERT, MNN, NCNN, ORT)
WHEELS = (NUMPY, *(peer.wheel for peer in PEERS))


@dataclass(frozen=True)
class Result:
    outputs: list[Array]  # of the second run, as real numbers
    ram: int  # the growth of the resident set, from before loading the model
    seconds: Array  # of each timed run
    cpu_seconds: float  # of all timed runs


def home_of(model: Model) -> Peer:
    """The model's own runtime, whose outputs are the reference."""
    return LITERT if importers.format_of(model.path) == "tflite" else ORT


def entrants(model: Model) -> list[Peer]:
    """Those that run the model rightly on this machine. A wild file is only for its own runtime."""

    def succeeds(peer: Peer) -> bool:
        try:
            return error(model, run(peer, model).outputs) <= TOLERANCE
        except DeviceError:
            return False

    host_site()  # a failure to install is no verdict on a peer
    kind = importers.format_of(model.path)
    tried = [home_of(model)] if model.group == "wild" else [peer for peer in PEERS if kind in peer.formats]
    return [peer for peer in tried if kept("entrants", (peer.wheel, PNNX, model.digest), partial(succeeds, peer))]


def error(model: Model, outputs: Sequence[Array]) -> float:
    """The worst relative L2 error of the outputs, against the model's own runtime."""
    home = home_of(model)
    wanted = kept("references", (home.wheel, DRIVER.read_bytes(), model.digest), lambda: run(home, model).outputs)
    pairs = [(a.astype("float64").ravel(), b.astype("float64").ravel()) for a, b in zip(outputs, wanted, strict=False)]
    return float(np.max([_rms(a - b) / max(_rms(b), FAINT) for a, b in pairs]))


def own_disagreement(model: Model) -> float:
    """The error of LiteRT's other kernels against its default ones. In a deep int8 network one rounding moves many."""
    if home_of(model) is not LITERT:
        return 0
    outputs = importers.load(model.path).outputs
    stored = LiteRT(model.path, outputs, ()).run(model.inputs)
    return error(model, [dequantize(stored[name], x) for name, x in outputs.items()])


def host_site() -> Path:
    entry = cache.entry("peers", WHEELS, PNNX, sys.version)
    return cache.build(entry, lambda folder: _call([*INSTALL, *WHEELS, PNNX, "--target", folder]))


def arm_root() -> Path:
    """Debian's Python for arm64, with the wheels."""

    def make(root: Path) -> None:
        shutil.copytree(debian.sysroot("bookworm", "python3", "libstdc++6", "libgomp1"), root, symlinks=True)
        for link in [each for each in root.rglob("*") if each.is_symlink() and each.readlink().is_absolute()]:
            inside = os.path.relpath(f"{root}{link.readlink()}", link.parent)
            link.unlink()
            link.symlink_to(inside)
        platforms = [f"--platform=manylinux{each}_aarch64" for each in ("_2_28", "_2_27", "2014")]
        _call(
            [*INSTALL, *WHEELS, *platforms, "--python-version=3.11", "--target", root / "usr/lib/python3/dist-packages"]
        )

    return cache.build(cache.entry("peers", WHEELS), make)


def library_bytes(peer: Peer) -> int:
    return next((arm_root() / "usr/lib/python3/dist-packages").glob(peer.library)).stat().st_size


def run(peer: Peer, model: Model, *options: str) -> Result:
    """On this machine. Raises DeviceError if the peer cannot convert or run the model."""
    with invocation(peer, model, *options) as (arguments, result):
        _call([sys.executable, *arguments], PYTHONPATH=str(host_site()), OPENBLAS_NUM_THREADS="1")
        return read(result)


@contextmanager
def invocation(peer: Peer, model: Model, *options: str) -> Iterator[tuple[list[str | Path], Path]]:
    """What follows `python` on a command line, and the file that it will write."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs, result = Path(scratch, "inputs.npz"), Path(scratch, "result.npz")
        np.savez(inputs, allow_pickle=False, **model.inputs)
        yield [DRIVER, peer.key, _converted(peer, model), inputs, result, *options], result


def read(path: Path) -> Result:
    with np.load(path) as file:
        outputs = [file[key] for key in file if key.startswith("arr_")]
        return Result(outputs, int(file["ram"]), file["seconds"], float(file["cpu_seconds"]))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _converted(peer: Peer, model: Model) -> Path:
    if peer is home_of(model):
        return model.path.absolute()
    kind, site = importers.format_of(model.path), host_site()

    def convert(folder: Path) -> None:
        folder.mkdir()
        source = Path(shutil.copy(model.path, folder / f"model.{kind}"))  # converters write beside it
        if peer is MNN:
            converter = [
                sys.executable,
                "-c",
                "import sys, _tools; _tools.mnnconvert(sys.argv)",
            ]  # which uploads no log
            files: list[str | Path] = ["--modelFile", source, "--MNNModel", folder / "model.mnn"]
            _call([*converter, "--framework", kind.upper(), "--bizCode", "bench", *files], PYTHONPATH=str(site))
        else:
            _call([site / "pnnx/pnnx", source, "fp16=0"])
        for path in folder.iterdir():
            if path.suffix != ".mnn" and ".ncnn." not in path.name:
                path.unlink()

    folder = cache.build(cache.entry("converted", peer.wheel, PNNX, model.digest), convert)
    return folder / ("model.mnn" if peer is MNN else "model.ncnn.param")


def _call(command: Sequence[str | Path], **environment: str) -> None:
    variables = os.environ | environment | {"ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise DeviceError(f"{Path(command[0]).name} ended with status {done.returncode}: {done.stderr.strip()[-500:]}")
