"""Finds QEMU, and says how to start it for a target."""

import functools
import platform
import re
import shutil
import subprocess
from pathlib import Path

from msgspec.structs import replace

from edge import targets
from edge.device import firmware
from edge.errors import DeviceError, EdgeError
from edge.targets import Region, Target

# For each architecture: its dynamic loader, and the Debian package that puts it in a folder of its own.
LIBCS = {
    "aarch64": ("lib/ld-linux-aarch64.so.1", "/usr/aarch64-linux-gnu", "libc6-arm64-cross"),
    "arm": ("lib/ld-linux-armhf.so.3", "/usr/arm-linux-gnueabihf", "libc6-armhf-cross"),
}


def program(target: Target) -> str:
    if not target.simulation.cpu or target.arch == "x86_64":
        raise EdgeError(f"target {target.name} has no simulator. Give a real --device, or set its simulation.cpu.")
    arch = "aarch64" if target.arch == "aarch64" else "arm"
    name, package = (
        (f"qemu-{arch}", "qemu-user") if target.os == "linux" else (f"qemu-system-{arch}", "qemu-system-arm")
    )
    if path := shutil.which(name):
        return path
    raise DeviceError(f"the simulator needs {name}. Install it with: sudo apt-get install {package}")


@functools.cache
def version(path: str) -> tuple[int, int]:
    said = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    if not (found := re.search(r"version (\d+)\.(\d+)", said.stdout)):
        raise DeviceError(f"{path} does not start: {said.stderr.strip()}")
    return int(found[1]), int(found[2])


@functools.cache
def has_plugins(path: str) -> bool:
    return "-plugin" in subprocess.run([path, "-h"], capture_output=True, text=True, check=False).stdout


def options(**values: object) -> str:
    return ",".join(f"{key.replace('_', '-')}={str(value).replace(',', ',,')}" for key, value in values.items())


def sysroot(arch: str) -> Path:
    loader, folder, package = LIBCS[arch]
    for root in (Path("/"), Path(folder)) if platform.machine() == arch else (Path(folder), Path("/")):
        if (root / loader).exists():
            return root
    raise DeviceError(f"the simulator needs a C library for {arch}. Install it with: sudo apt-get install {package}")


def user_mode(target: Target, root: Path | None = None) -> list[str | Path]:
    """What goes before a Linux program's command line."""
    start = program(target), "-cpu", target.simulation.cpu
    return [*start, "-seed", "1", "-U", "LD_PRELOAD", "-L", root or sysroot(target.arch)]


def stand_in(target: Target) -> Target:
    """The bare-metal board that runs a target's bundles. For Linux, that is `virt` with the target's core."""
    if target.os == "linux":
        virt = targets.load("virt-a53")
        assert virt.firmware
        roomy = replace(
            virt.firmware, memories=(Region(0x4400_0000, 0x3C00_0000),), storage=Region(0x8000_0000, 1 << 30)
        )
        machine = replace(virt.simulation, cpu=target.simulation.cpu, ram=2 << 30)
        return replace(
            virt, arch=target.arch, cpu=target.cpu, features=target.features, firmware=roomy, simulation=machine
        )
    if not target.simulation.board:
        raise EdgeError(f"target {target.name} has no simulator. Give a real --device, or set its simulation.board.")
    return targets.load(target.simulation.board)


def counting_machine(target: Target) -> Target:
    """Where a bundle is counted. Debian 13 builds qemu-user without plugins, but not qemu-system."""
    return target if target.os == "linux" and has_plugins(program(target)) else stand_in(target)


def system_mode(board: Target) -> list[str | Path]:
    """Boots the board's firmware, with its UART on the standard streams."""
    machine = board.simulation
    return [
        *(program(board), "-M", machine.machine, "-cpu", machine.cpu, *("-m", f"{machine.ram}B") * bool(machine.ram)),
        *("-nodefaults", "-display", "none", "-chardev", "stdio,id=uart,signal=off", "-serial", "chardev:uart"),
        *("-kernel", firmware.build(board)),
    ]
