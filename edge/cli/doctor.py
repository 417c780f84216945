"""`edge doctor`."""

import importlib.util
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial

import click

from edge.errors import DeviceError, EdgeError


@click.command()
@click.option("--device", help="Also check this board: serial:PORT[@BAUD] or ssh:[USER@]HOST[:PORT].")
def doctor(device: str | None) -> None:
    """Say what is missing on this machine or a device, and how to get it."""
    from edge.report import table
    from edge.sim import debian, qemu
    from edge.sim.gpu import oclgrind

    needed: dict[str, Callable[[], object]] = {
        "compiling kernels": partial(_package, "tvm", "apache-tvm"),
        "linking": _zig,
        "the build cache": _cache,
        "simulating Linux boards": partial(_emulator, "cortex-a53"),
        "their 64-bit C library": partial(qemu.sysroot, "aarch64"),
        "their 32-bit C library": partial(qemu.sysroot, "arm"),
        "simulating bare metal": partial(_emulator, "cortex-m4"),
    }
    if device not in (None, "sim"):
        needed["the device"] = partial(_board, device)
    optional: dict[str, Callable[[], object]] = {
        "verifying ONNX": partial(_package, "onnxruntime", "onnxruntime"),
        "verifying TFLite": partial(_package, "ai_edge_litert", "ai-edge-litert"),
        "verifying --rounding tflm": partial(_package, "tflite_micro", "tflite-micro"),
        "emulating a GPU": debian.mirror,
        "checking GPU kernels": oclgrind.library,
        "flashing firmware": partial(_package, "pyocd", "pyocd"),
    }
    rows = []
    for purpose, check in (needed | optional).items():
        try:
            rows.append((purpose, "ok", str(check())))
        except (EdgeError, OSError, subprocess.SubprocessError) as error:
            rows.append((purpose, "MISSING" if purpose in needed else "optional", str(error)))
    click.echo(table(["For", "Status", "Details"], rows))
    if missing := [purpose for purpose, status, _ in rows if status == "MISSING"]:
        raise DeviceError(f"something is missing for {', '.join(missing)}")


def _package(module: str, package: str) -> str:
    from importlib.metadata import version

    if not importlib.util.find_spec(module):
        raise DeviceError(f"not installed: pip install {package}")
    return f"{package} {version(package)}"


def _board(device: str) -> str:
    from edge.device import connect

    with connect(device) as board:
        return f"{board.identity.board} ({board.identity.core}) answers"


def _zig() -> str:
    found = _package("ziglang", "ziglang")
    from edge.toolchain import zig

    zig.run("version")
    return found


def _cache() -> object:
    from edge.toolchain import cache

    try:
        cache.folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache.folder()):
            return cache.folder()
    except OSError as error:
        raise DeviceError(f"cannot write in {cache.folder()}: {error.strerror}. Set EDGE_CACHE to a folder.") from None


def _emulator(target: str) -> str:
    from edge import targets
    from edge.sim import qemu

    program = qemu.program(targets.load(target))
    return subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout.partition("\n")[0]
