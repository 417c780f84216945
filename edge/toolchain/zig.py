"""Runs zig's clang and lld for a target."""

import subprocess
from pathlib import Path

import ziglang

from edge.errors import DeviceError
from edge.targets import Target

ZIG = Path(ziglang.__file__).with_name("zig")
GLIBC = "2.28"
VERSION = ZIG.stat().st_size  # tells releases apart, far faster than asking


def run(*arguments: str | Path) -> bytes:
    done = subprocess.run([ZIG, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise DeviceError(f"zig {arguments[0]} failed:\n{done.stderr.decode(errors='replace').strip()[-4000:]}")
    return done.stdout


def link(*arguments: str | Path) -> None:
    """Most code needs no compiler-rt, which takes zig seconds to build for each CPU."""
    try:
        run("cc", *arguments, "-rtlib=none")
    except DeviceError:
        run("cc", *arguments, "-rtlib=compiler-rt")


def triple(target: Target, freestanding: bool = False) -> str:
    abi = "" if target.arch in ("aarch64", "x86_64") else "eabihf" if target.float_abi == "hard" else "eabi"
    if freestanding or target.os == "none":
        return f"{target.arch}-freestanding-{abi or 'none'}"
    return f"{target.arch}-linux-gnu{abi}.{GLIBC}"


def cpu_flag(target: Target) -> str:
    """Allows all of the target's features, so it is not for code that must first check for them."""
    return "-mcpu=" + "+".join(name.replace("-", "_").replace(".", "_") for name in (target.cpu, *target.features))
