"""What Mesa's Mali compiler makes of each kernel, and the time that follows from that. Nothing is executed."""

import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import msgspec
from tqdm import tqdm

from edge import targets
from edge.bundle import Bundle, Step
from edge.errors import DeviceError, EdgeError
from edge.kernels import opencl
from edge.kernels.isa import Work
from edge.sim.gpu import drivers
from edge.targets import Gpu
from edge.toolchain import cache

BATCH = 12  # kernels for each start of the compiler
MIDGARD_THREADS = 4  # what it reports at full occupancy; the later ones report 2
# This Mesa takes a dot product apart, though the GPU has an instruction for it. One as fast stands in.
DOT = "#define DOT(a, b, sum) as_int(as_float(a) * as_float(b) + as_float(sum))\n"


class Compiled(msgspec.Struct, frozen=True):
    """Each instruction counts once, however often it runs. Cycles are for one work-item, on a whole core."""

    instructions: int
    arithmetic_cycles: float  # of the busiest pipe
    load_store_cycles: float | None
    occupancy: float  # the share of a core's threads that its registers allow
    spills: int


def compile_all(bundle: Bundle) -> dict[tuple[str, str], Compiled]:
    """By the names of the GPU and of the kernel."""
    found: dict[tuple[str, str], Compiled] = {}
    for number, gpu in enumerate(bundle.target.gpus):
        prelude, kernels = opencl.split(bundle.opencl_source(number))
        found |= {(gpu.name, name): each for name, each in compile_for(gpu, prelude, kernels).items()}
    return found


def compile_for(gpu: Gpu, prelude: str, kernels: dict[str, str]) -> dict[str, Compiled]:
    entries = {name: cache.entry("mali", gpu.mesa_id, DOT, prelude, text) for name, text in kernels.items()}
    missing = sorted(name for name, entry in entries.items() if not entry.exists())  # as the compiler takes them
    with tqdm(
        desc=f"compiling for the {gpu.model}", total=len(missing), unit="", leave=False, disable=not missing
    ) as bar:
        for names in (missing[first : first + BATCH] for first in range(0, len(missing), BATCH)):
            lines = _reports(gpu, DOT + prelude, [kernels[name] for name in names])
            for name, line in zip(names, lines, strict=True):
                cache.build(entries[name], partial(Path.write_bytes, data=msgspec.json.encode(parse(line, gpu))))
            bar.update(len(names))
    return {name: msgspec.json.decode(entry.read_bytes(), type=Compiled) for name, entry in entries.items()}


def parse(line: str, gpu: Gpu) -> Compiled:
    """One of shader-db's lines, whose columns depend on the generation."""
    said = {
        name: float(number) for number, name in re.findall(r"([\d.]+)(?::\d+)? ([a-z]+)", line.partition("shader:")[2])
    }
    instructions, spills = int(said["inst"]), int(said["spills"])
    if "bundles" in said:  # Midgard has no figures for its pipes
        return Compiled(instructions, said["bundles"] / 2, None, said["threads"] / MIDGARD_THREADS, spills)
    if "arith" in said:  # Bifrost's assume a core of 24 lanes
        return Compiled(
            instructions, said["arith"] * 24 / gpu.fmas_per_cycle, said["ldst"], said["threads"] / 2, spills
        )
    arithmetic = max(said["fma"], said["cvt"], said["sfu"]) * 64 / gpu.fmas_per_cycle
    return Compiled(instructions, arithmetic, said["ls"], said["threads"] / 2, spills)


def microseconds(step: Step, gpu: Gpu, compiled: dict[tuple[str, str], Compiled]) -> float:
    """The planner's model, with the compiler's figures in place of estimates."""
    cycles = 0.0
    for launch in step.launches:
        made = compiled[gpu.name, launch.name]
        operations = made.arithmetic_cycles * gpu.fmas_per_cycle * launch.repeats
        with_spills = max((made.load_store_cycles or 0) / launch.written_accesses, 1)
        work = Work(operations, launch.accesses * with_spills)
        cycles += opencl.core_cycles(gpu, launch.items, int(gpu.threads * made.occupancy), work, work)
    return opencl.total_microseconds(gpu, cycles, step.traffic, len(step.launches))


def _reports(gpu: Gpu, prelude: str, kernels: list[str]) -> list[str]:
    """A line for each. They bear no names, and Mesa is silent on a kernel that it finds equal to an earlier one."""
    with tempfile.TemporaryDirectory() as scratch:
        lines = _compile(gpu, prelude + "".join(kernels), shutil.copytree(_warm_cache(gpu), Path(scratch, "shaders")))
    if len(lines) == len(kernels):
        return lines
    if half := len(kernels) // 2:
        return _reports(gpu, prelude, kernels[:half]) + _reports(gpu, prelude, kernels[half:])
    raise DeviceError(f"Mesa gave {len(lines)} reports on one kernel; please report this with the model")


def _warm_cache(gpu: Gpu) -> Path:
    """A kernel in Mesa's cache prints nothing, but with an empty one Mesa first translates its whole library."""
    return cache.build(cache.entry("mesa-seeds", gpu.mesa_id), partial(_compile, gpu, "__kernel void empty(void) {}"))


def _compile(gpu: Gpu, source: str, shaders: Path) -> list[str]:
    if not gpu.mesa_id:
        raise EdgeError(f"the target gives no mesa_id for its {gpu.model}, so Mesa cannot compile for it")
    core = targets.load("cortex-a53")
    debug = {"BIFROST_MESA_DEBUG": "shaderdb", "MIDGARD_MESA_DEBUG": "shaderdb"}
    uncached = dict.fromkeys(("EDGE_CACHE", "XDG_CACHE_HOME", "HOME"), "")  # the runner keeps no binary
    command = drivers.mesa(
        core, RUSTICL_ENABLE="panfrost", PAN_GPU_ID=gpu.mesa_id, MESA_SHADER_CACHE_DIR=shaders, **debug, **uncached
    )
    with tempfile.NamedTemporaryFile("w") as file:
        print(source, file=file, flush=True)
        command += ["-E", "LD_PRELOAD=libpanfrost_noop_drm_shim.so", drivers.build("compiler.c", core), file.name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise DeviceError(f"Mesa could not compile for the {gpu.model}: {done.stderr[-1000:]}")
    return [
        line
        for line in (done.stderr + done.stdout).splitlines()
        if "KERNEL shader:" in line or "COMPUTE shader:" in line
    ]
