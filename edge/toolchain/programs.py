"""Builds the C programs, once each: the runner for the host, `edge-run`, the agent and the boards' firmware."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from edge import firmware_stubs
from edge.targets import Target
from edge.toolchain import cache, zig

SOURCES = Path(firmware_stubs.__file__).resolve().parent
RUNNER = ("runner/edge_check.c", "runner/edge_run.c", "runner/edge_explain.c")
LINUX = (*RUNNER, "linux/edge_linux.c", "linux/edge_features.c", "linux/edge_crc.c", "linux/edge_pool.c",
         "linux/edge_gpu.c", "linux/edge_opencl.c")  # fmt: skip
AGENT = ("agent/agent.c", "agent/frame.c")
STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror")
LEAN = ("-g0", "-ffunction-sections", "-fdata-sections", "-fno-stack-protector", "-fno-unwind-tables",
        "-fno-asynchronous-unwind-tables", "-fomit-frame-pointer")  # fmt: skip
# The oldest CPU of each architecture, since the runner must start before it can check for features.
BASELINES = {"aarch64": "generic", "arm": "generic+v7a+vfp3d16", "x86_64": "x86_64"}


def build(sources: Iterable[str | Path], *options: str, users: Iterable[str] = ()) -> Path:
    """Compile and link. Sources are named from the folder of the C sources.

    Those that are the `users` own may include any header, so the cache knows them by their preprocessed text.
    """
    paths = [SOURCES / source for source in sources]
    includes = [f"-I{SOURCES / folder}" for folder in ("runner", "agent", "update", "bare")]
    texts = [path.read_bytes() for path in paths]
    texts += [zig.run("cc", *includes, *options, "-w", "-E", "-P", source) for source in users]
    entry = cache.entry("programs", _digest(), zig.VERSION, options, texts)
    return cache.build(entry, lambda output: zig.link(*STRICT, *LEAN, *includes, *options, *paths, "-o", output))


def flags(target: Target) -> tuple[str, ...]:
    if target.os == "linux":
        return "-target", zig.triple(target), f"-mcpu={BASELINES[target.arch]}", "-O2"
    return "-target", zig.triple(target), zig.cpu_flag(target), "-Os" if target.arch == "thumb" else "-O2", "-fno-pic"


def shared_library(host: Target) -> Path:
    return build(LINUX, *flags(host), "-shared", "-fPIC", "-Wl,-Bsymbolic,-z,defs")


def edge_run(target: Target) -> Path:
    return build([*LINUX, "linux/run_main.c"], *_executable(target))


def linux_agent(target: Target) -> Path:
    sources = [*LINUX, *AGENT, "linux/agent_main.c", "linux/agent_store.c"]
    return build(sources, *_executable(target), "-DAGENT_PAYLOAD=32768", "-DAGENT_STACK=65536")


def _executable(target: Target) -> tuple[str, ...]:
    near = ("-mcmodel=tiny",) * (target.arch == "aarch64")  # no ADRP, which can trip an erratum of the Cortex-A53
    return *flags(target), *near, "-s", "-Wl,--gc-sections"


@functools.cache
def _digest() -> str:
    """Of everything that a source may include."""
    paths = sorted(path for path in SOURCES.rglob("*") if path.suffix in (".h", ".ld"))
    return hashlib.sha256(repr((STRICT, LEAN, [path.read_bytes() for path in paths])).encode()).hexdigest()
