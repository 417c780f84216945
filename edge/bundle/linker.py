"""Links plans, their kernels and their constants into a bundle."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any

from edge import kernels
from edge.bundle import layout
from edge.bundle.bundle import Bundle
from edge.bundle.code import link_code
from edge.bundle.constants import place_constants
from edge.bundle.description import describe
from edge.bundle.encoder import Encoder
from edge.bundle.gpu import GpuLinker, on_cpu
from edge.bundle.image import Image
from edge.bundle.manifest import Manifest
from edge.errors import EdgeError
from edge.plan.program import Plan
from edge.sizes import round_up
from edge.targets import Target, without_paths

RUNNER_STACK = {4: 288, 8: 1024}  # bytes, by the size of a pointer


def link(
    plans: Sequence[Plan],
    target: Target,
    notes: bytes = b"",
    progress: Callable[[int, int], None] | None = None,
    library: Any = kernels,
    fallbacks: Sequence[Plan] = (),
) -> Bundle:
    """One program for each plan. `notes` come back as `Bundle.notes`. `library` supplies `compile_all` and `pack`.

    `fallbacks`, one for each plan, run in their place on a device that has no usable GPU.
    """
    features, count = layout.feature_bits(target), len(plans)
    gpus = GpuLinker([*plans, *fallbacks], target, progress)
    plans = gpus.plans
    arenas = _arenas(plans)
    cpu_steps = [{n: step for n, step in enumerate(plan.steps) if on_cpu(step)} for plan in plans]
    compiled = library.compile_all([step.kernel for steps in cpu_steps for step in steps.values()], target, progress)
    code, entries = link_code({each.symbol: each.path for each in compiled}, target)

    image = Image(layout.HEADER.size)
    code_offset = image.add(code, layout.code_alignment(target))
    weights_start = image.size
    alignment = layout.ALIGNMENT if target.os == "linux" else layout.BUFFER_ALIGNMENT
    constants = [
        {n: place_constants(step, library.pack(step.kernel, target), image, alignment) for n, step in steps.items()}
        for steps in cpu_steps
    ]
    gpus.add_constants(image)
    weight_bytes = image.size - weights_start
    symbols = (each.symbol for each in compiled)
    programs = [
        Encoder(plan, len(arenas), image).program({n: entries[next(symbols)] for n in placed}, placed, gpu_steps)
        for plan, placed, gpu_steps in zip(plans, constants, gpus.steps, strict=True)
    ]
    programs_offset = image.add(b"".join(programs))
    gpu_tables = gpus.add_tables(image, bool(fallbacks))
    described, buffers = tuple(map(describe, plans, gpus.steps)), tuple(gpus.sizes.values())
    recorded = without_paths(target)
    manifest = Manifest(recorded, described[:count], weight_bytes, notes, described[count:], buffers).encode()
    manifest_offset = image.add(manifest)

    image.size = round_up(image.size, layout.ALIGNMENT)  # flash is written in whole units
    header = layout.Header(
        *(layout.MAGIC, layout.VERSION, 0, image.size, b"", features),
        threads=max(plan.threads for plan in plans),
        stack_bytes=max((each.stack_bytes for each in compiled), default=0)
        + RUNNER_STACK[layout.pointer_bytes(target)],
        context_bytes=layout.context_bytes(
            target, len(arenas), len(plans[0].inputs) + len(buffers), max(len(plan.state) for plan in plans)
        ),
        arena_count=len(arenas),
        arena_bytes=layout.ARENAS.pack(*arenas, *[0] * (layout.MAX_ARENAS - len(arenas))),
        input_count=len(plans[0].inputs),
        output_count=len(plans[0].outputs),
        code_offset=code_offset,
        code_bytes=len(code),
        programs_offset=programs_offset,
        program_count=count,
        manifest_offset=manifest_offset,
        manifest_bytes=len(manifest),
        gpu_tables=gpu_tables,
        gpu_buffer_count=len(buffers),
    )
    return _seal(header, image)


def _arenas(plans: Sequence[Plan]) -> list[int]:
    """The programs share them."""
    sizes = [max(each) for each in zip(*(plan.arenas for plan in plans), strict=True)]
    if len(sizes) > layout.MAX_ARENAS:
        raise EdgeError(f"a target may have at most {layout.MAX_ARENAS} memories. Leave out the slowest.")
    if max(sizes) > layout.MAX_BYTES:
        raise EdgeError("the model needs an arena of over 4 GiB, the format's limit. Try smaller input shapes.")
    return sizes


def _seal(header: layout.Header, image: Image) -> Bundle:
    image.digest.update(layout.HEADER.pack(*header))
    header = header._replace(id=image.digest.digest()[:8])
    data = image.join()
    layout.HEADER.pack_into(data.data, 0, *header)
    layout.HEADER.pack_into(data.data, 0, *header._replace(crc=zlib.crc32(data[layout.SUMMED_FROM :].data)))
    return Bundle(data)
