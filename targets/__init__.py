"""Targets: one TOML file for each core or board. A file may extend another and override its keys."""

from __future__ import annotations

import difflib
import os
import platform
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from edge.errors import EdgeError

FOLDER = Path(__file__).parent
# Features that kernels use, by the names that /proc/cpuinfo gives them.
HOST_FEATURES = {
    "x86_64": {"avx2": "avx2", "fma": "fma", "f16c": "f16c", "avx512f": "avx512f", "avx512bw": "avx512bw",
               "avx512dq": "avx512dq", "avx512vl": "avx512vl", "avx512_vnni": "avx512vnni"},
    "aarch64": {"asimd": "neon", "asimddp": "dotprod", "asimdhp": "fullfp16", "crc32": "crc"},
}  # fmt: skip
FPU_FEATURES = ("vfp4d16sp", "fp-armv8d16sp", "fp-armv8d16", "mve", "mve.fp")  # of a Cortex-M
Natural = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
Positive = Annotated[int, msgspec.Meta(gt=0, lt=2**32)]
Rate = Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)]


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Caches(Table, frozen=True):
    """Bytes that one core can use; 0 if it has no such cache."""

    l1_data: Natural = 0
    l1_code: Natural = 0
    l2: Natural = 0


class Peaks(Table, frozen=True):
    """One core's multiply-accumulates in a cycle, by the type of the inputs; 0 if unknown."""

    float32: float = 0
    float16: float = 0
    int8: float = 0

    def get(self, dtype: str, default: float = 0) -> float:
        return getattr(self, dtype, 0) or default


class Memory(Table, frozen=True):
    name: str
    size: Annotated[int, msgspec.Meta(gt=0, lt=2**48)]
    cycles_per_byte: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 0  # extra cost of an access that no cache serves


class Simulation(Table, frozen=True):
    cpu: str = ""  # QEMU's name for it
    pipeline: str = ""  # the cycle model
    midr: int = 0  # the ID register, by which other engines choose their kernels
    board: str = ""  # for bare metal: the target whose firmware runs its bundles
    machine: str = ""  # QEMU's name for this very board
    ram: int = 0  # bytes of the machine's main memory, which holds the storage


class Region(Table, frozen=True):
    address: Natural
    size: Positive
    executable: bool = True


class Firmware(Table, frozen=True):
    """How to build the runner and the agent for a bare-metal board."""

    sources: tuple[str, ...]  # beside the target file, or among edge's own
    code: Region
    ram: Region  # the firmware's own data and stack
    memories: Annotated[tuple[Region, ...], msgspec.Meta(min_length=1, max_length=4)]  # for bundles
    storage: Region  # two slots
    journal: tuple[Natural, Natural]  # the addresses of two more pages
    page: Positive
    stack: Positive = 3072  # for the runner and a kernel
    tick_bits: Annotated[int, msgspec.Meta(ge=8, le=64)] = 32
    defines: tuple[tuple[str, int], ...] = ()  # each becomes a macro, with BOARD_ in front
    probe: str = ""  # pyOCD's name for the chip

    def __post_init__(self) -> None:
        if self.storage.size % (2 * self.page):
            raise ValueError("storage must be an even number of pages")
        if any(each.address % 64 for each in (self.storage, *self.memories)):
            raise ValueError("storage and memories must start at multiples of 64")


class Gpu(Table, frozen=True):
    """An OpenCL device that shares the CPU's memory."""

    model: str
    cores: Positive
    clock_mhz: Positive
    fmas_per_cycle: Positive  # of float32 in one core; float16 has twice as many
    load_bytes_per_cycle: Positive  # in one core
    threads: Positive  # work-items that one core holds, if they need at most 32 registers
    gigabytes_per_second: Rate  # from DRAM
    launch_us: Rate  # the CPU's time to enqueue a kernel
    gap_us: Rate  # the GPU's time between two kernels
    wait_us: Rate  # from the end of its work until the CPU goes on
    map_gigabytes_per_second: Rate  # of the cache upkeep when a buffer changes hands
    name: str = "gpu"
    registers: Positive = 64  # that a work-item's tile may count on
    dot_product: bool = False  # of four int8
    mesa_id: str = ""  # by which Mesa's Mali compiler knows it
    emulated: bool = False  # any OpenCL device may stand for it, even a CPU


class Target(Table, frozen=True):
    name: str
    description: str
    arch: Literal["aarch64", "arm", "thumb", "x86_64"]
    os: Literal["linux", "none"]
    cpu: str  # LLVM's name for it
    features: tuple[str, ...]  # LLVM's names; the runner refuses a CPU that lacks one
    memories: Annotated[tuple[Memory, ...], msgspec.Meta(min_length=1, max_length=4)]  # fastest first
    clock_mhz: Positive
    cores: Positive = 1  # big ones
    in_order: bool = False
    float_abi: Literal["hard", "soft"] = "hard"
    flash: Positive | None = None
    caches: Caches = Caches()
    macs_per_cycle: Peaks = Peaks()
    simulation: Simulation = Simulation()
    firmware: Firmware | None = None
    gpus: Annotated[tuple[Gpu, ...], msgspec.Meta(max_length=4)] = ()

    def __post_init__(self) -> None:
        if self.gpus and self.os != "linux":
            raise ValueError("a GPU needs Linux")
        if len({"cpu", *(gpu.name for gpu in self.gpus)}) <= len(self.gpus):
            raise ValueError("each GPU needs a name of its own, other than cpu")


def names() -> list[str]:
    return ["host", *sorted(path.stem for path in FOLDER.glob("*.toml"))]


def load(target: str | os.PathLike[str]) -> Target:
    """A target by its name, or from a TOML file."""
    try:
        loaded = msgspec.convert(_table(os.fspath(target), Path(), ()), Target)
    except msgspec.ValidationError as error:
        raise EdgeError(f"target {target}: {error}") from None
    return with_float_abi(loaded, loaded.float_abi)


def with_float_abi(target: Target, abi: Literal["hard", "soft"]) -> Target:
    """Soft means that nothing uses the FPU, nor Helium, which has its registers and is switched on with it."""
    if abi == "soft" and target.arch != "thumb":
        raise EdgeError(f"--float-abi soft is for Cortex-M targets, not for {target.name}")
    features = tuple(name for name in target.features if abi == "hard" or name not in FPU_FEATURES)
    return msgspec.structs.replace(target, float_abi=abi, features=features)


def _table(target: str, folder: Path, visited: tuple[Path, ...]) -> dict[str, Any]:
    if target == "host":
        return _host()
    path = (FOLDER / f"{target}.toml" if target in names() else folder / target).resolve()
    if not path.is_file():
        close = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(target, names(), 1))
        raise EdgeError(f"unknown target {target!r}.{close} Give a TOML file, or a name that `edge targets` lists.")
    if path in visited:
        raise EdgeError(f"target file {path} extends itself")
    try:
        own = {"name": path.stem, **tomllib.loads(path.read_text("utf-8-sig"))}
    except (OSError, ValueError) as error:
        raise EdgeError(f"target file {path} is not TOML in UTF-8: {error}") from None
    if isinstance(firmware := own.get("firmware"), dict):
        _resolve(firmware, path.parent)
    base = _table(str(own.pop("extends")), path.parent, (*visited, path)) if "extends" in own else {}
    nested = {
        key: base[key] | own[key] for key in own if isinstance(own[key], dict) and isinstance(base.get(key), dict)
    }
    return base | own | nested


def without_paths(target: Target) -> Target:
    """For a bundle, which must not depend on the folder that it was built in, or give that away.

    A user's own port is left out, so that the simulator takes its stand-in board.
    """
    if not target.firmware or not any(Path(each).is_absolute() for each in target.firmware.sources):
        return target
    simulation = msgspec.structs.replace(target.simulation, machine="")
    return msgspec.structs.replace(target, firmware=None, simulation=simulation)


def _resolve(firmware: dict[str, Any], folder: Path) -> None:
    if isinstance(sources := firmware.get("sources"), list):
        firmware["sources"] = [str(path) if (path := folder / str(name)).is_file() else name for name in sources]
    if isinstance(defines := firmware.get("defines"), dict):
        firmware["defines"] = list(defines.items())  # so that a target can be hashed


def _host() -> dict[str, Any]:
    arch = platform.machine()
    if platform.system() != "Linux" or arch not in HOST_FEATURES:
        raise EdgeError("the host target needs Linux on x86-64 or aarch64")
    present = set(Path("/proc/cpuinfo").read_text().split())
    return {
        "name": "host",
        "description": "This machine",
        "arch": arch,
        "os": "linux",
        "cpu": "x86-64-v2" if arch == "x86_64" else "generic",
        "features": [feature for flag, feature in HOST_FEATURES[arch].items() if flag in present],
        "memories": [{"name": "dram", "size": 2**32 - 1, "cycles_per_byte": 0.15}],
        "clock_mhz": 3000,
        "cores": min(len(os.sched_getaffinity(0)), 4),
        "caches": {"l1_data": 32768, "l1_code": 32768, "l2": 1048576},
    }
