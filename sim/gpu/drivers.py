"""The OpenCL drivers that an aarch64 program can have under QEMU. Each function gives the start of a command line."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from edge.errors import EdgeError
from edge.sim import debian, qemu
from edge.targets import Target
from edge.toolchain import cache, programs, zig

Command = list[str | Path]
LIBRARIES = "usr/lib/aarch64-linux-gnu"
LOADER = "ocl-icd-libopencl1"
# PoCL links each kernel by running `ld`. The kernels need none of the libraries that it names.
LINKER = """#!/bin/sh
for word; do shift; case $word in -l*|*crt*.o) ;; *) set -- "$@" "$word" ;; esac; done
exec %s ld.lld "$@"
"""


def chosen(target: Target) -> Command:
    drivers: dict[str, Callable[[Target], Command]] = {"pocl": pocl, "rusticl": rusticl, "none": none}
    if (name := os.environ.get("EDGE_SIM_GPU") or "pocl") not in drivers:
        raise EdgeError(f"EDGE_SIM_GPU is {name!r}. Give one of {', '.join(drivers)}.")
    if target.arch != "aarch64":
        raise EdgeError("the emulated GPU is for 64-bit targets. Give a real --device, or build with --place cpu.")
    return drivers[name](target)


def pocl(target: Target) -> Command:
    """Computes halves as floats, and has no dot product."""
    root, script = debian.sysroot("bookworm", "pocl-opencl-icd", LOADER), LINKER % shlex.quote(str(zig.ZIG))

    def make(folder: Path) -> None:
        folder.mkdir()
        (folder / "ld").write_text(script)
        (folder / "ld").chmod(0o755)

    tools = cache.build(cache.entry("pocl-linker", script), make)
    return _within(
        root,
        target,
        "pocl",
        PATH=f"{tools}:{os.environ['PATH']}",
        POCL_CACHE_DIR=cache.folder() / "pocl",
        POCL_WORK_GROUP_METHOD="loops",  # vectorising takes longer than it saves
        POCL_WORK_GROUP_SPECIALIZATION=0,  # or each kernel is compiled again at its first launch
    )


def rusticl(target: Target) -> Command:
    """Slower to start, with real half arithmetic and a dot product."""
    return mesa(target, RUSTICL_ENABLE="llvmpipe", MESA_SHADER_CACHE_DIR=cache.folder() / "mesa-shaders")


def mesa(target: Target, **variables: object) -> Command:
    root = debian.sysroot("trixie", "mesa-opencl-icd", "mesa-drm-shim", LOADER)
    return _within(root, target, "rusticl", RUSTICL_FEATURES="fp16", **variables)


def none(target: Target) -> Command:
    return ["env", "EDGE_OPENCL=none", *qemu.user_mode(target)]


def idle(target: Target) -> Command:
    """Runs no kernel, so that the CPU's own instructions can be counted."""
    library = build("idle.c", target, "-shared", "-fPIC")
    return ["env", f"EDGE_OPENCL={library}", "EDGE_CACHE=", "XDG_CACHE_HOME=", "HOME=", *qemu.user_mode(target)]


def build(source: str, target: Target, *options: str) -> Path:
    """One of this folder's C programs, with the Linux port unless it is a library."""
    sources = [Path(__file__).with_name(source), *(() if "-shared" in options else programs.LINUX)]
    return programs.build(sources, *programs.flags(target), f"-I{programs.SOURCES / 'linux'}", *options)


def _within(root: Path, target: Target, vendor: str, **variables: object) -> Command:
    """Libraries load by their real paths, since PoCL finds its files from its own."""
    variables |= {"EDGE_OPENCL": "libOpenCL.so.1", "OCL_ICD_VENDORS": root / f"etc/OpenCL/vendors/{vendor}.icd"}
    settings = (f"{name}={value}" for name, value in variables.items())
    return ["env", *settings, *qemu.user_mode(target, root), "-E", f"LD_LIBRARY_PATH={root / LIBRARIES}"]
