"""The records that the runner reads, as firmware_stubs/runner/edge_format.h declares them."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import NamedTuple

from edge.errors import EdgeError
from edge.sizes import round_up
from edge.targets import Target

MAGIC = b"EDGE"
VERSION = 1
ALIGNMENT = 64
BUFFER_ALIGNMENT = 16
MAX_ARENAS = 4
MAX_BYTES = 2**32 - 1
MAX_ROWS_PER_CALL = 0xFFFF
BASE_BUNDLE, BASE_STATE, BASE_ARENA = range(3)
SPLITS = (None, "rows", "blocks", "enqueue", "start", "map", "wait", "unmap")
GPU_ROLES = ("arena", "upload", "download")
GPU_CONSTANTS = 2**32 - 1
TYPES = ("float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool",
         "float64")  # fmt: skip
FEATURES = ("aarch64", "arm", "thumb", "x86_64", "neon", "crc", "dotprod", "fullfp16", "i8mm", "vfp4", "hwdiv-arm",
            "dsp", "vfp4d16sp", "fp-armv8d16sp", "fp-armv8d16", "mve", "mve.fp", "avx2", "fma", "f16c", "avx512f",
            "avx512bw", "avx512dq", "avx512vl", "avx512vnni", "avxvnni")  # fmt: skip


class Op(IntEnum):
    """Lower numbers are the steps to call."""

    END = 0xFFE0
    JUMP = 0xFFE1
    TEST = 0xFFE2
    ENTER = 0xFFE3
    COUNT = 0xFFE4


class Header(NamedTuple):
    magic: bytes
    version: int
    crc: int
    size: int
    id: bytes
    features: int
    threads: int
    stack_bytes: int
    context_bytes: int
    arena_count: int
    arena_bytes: bytes  # as ARENAS packs them
    input_count: int
    output_count: int
    code_offset: int
    code_bytes: int
    programs_offset: int
    program_count: int
    manifest_offset: int
    manifest_bytes: int
    gpu_tables: int
    gpu_buffer_count: int


ARENAS = struct.Struct(f"<{MAX_ARENAS}I")
HEADER = struct.Struct(f"<4s3I8s5I{ARENAS.size}s10I")
SUMMED_FROM = 12  # the checksum covers what follows it
PROGRAM = struct.Struct("<7I")
ADDRESS = struct.Struct("<2I")
TENSOR = struct.Struct("<7Ifi2H")
STEP = struct.Struct("<3I2BH2I")
INSTRUCTION = struct.Struct("<2HI")
GPU_TABLES = struct.Struct("<8I")
GPU = struct.Struct("<4I")
GPU_BUFFER = struct.Struct("<3I")
LAUNCH = struct.Struct("<7I")


def pointer_bytes(target: Target) -> int:
    return 8 if target.arch in ("aarch64", "x86_64") else 4


def code_alignment(target: Target) -> int:
    """Of code, and so of a bundle whose code runs where it lies. AArch64 addresses its constants by pages."""
    return 4096 if target.arch == "aarch64" else ALIGNMENT


def context_bytes(target: Target, arenas: int, inputs: int, state: int = 0) -> int:
    """The runner's context: three pointers, the bases, and the state. GPU buffers count as `inputs`."""
    own = pointer_bytes(target) * (3 + BASE_ARENA + arenas + inputs)
    return round_up(own, BUFFER_ALIGNMENT) + state if state else own


def feature_bits(target: Target) -> int:
    if unknown := [name for name in target.features if name not in FEATURES]:
        known = ", ".join(FEATURES[4:])
        raise EdgeError(f"target {target.name}: the runner cannot check for {', '.join(unknown)}. It knows {known}.")
    return sum(1 << FEATURES.index(name) for name in {target.arch, *target.features})


def feature_names(bits: int) -> list[str]:
    return [name for bit, name in enumerate(FEATURES) if bits >> bit & 1]
