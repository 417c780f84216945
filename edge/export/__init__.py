"""Everything that a bundle needs without Python: a C library, its sources, an example and, for Linux, `edge-run`."""

from __future__ import annotations

import re
import struct
import tempfile
import zlib
from pathlib import Path

from edge import files
from edge.bundle import Bundle, layout
from edge.errors import EdgeError
from edge.export.accessors import accessors, identifier
from edge.sim import qemu
from edge.sizes import round_up
from edge.targets import Target
from edge.toolchain import programs, zig

TEMPLATES = Path(__file__).with_name("templates")
MARK = b"Written by `edge export`"
HEADERS = ("runner/edge.h", "runner/edge_format.h", "update/edge_update.h")
COMPILERS = {"aarch64": "aarch64-linux-gnu-gcc", "arm": "arm-linux-gnueabihf-gcc"}


def export(bundle: Bundle, folder: files.PathLike, name: str = "model") -> str:
    """Returns the prefix of the model's C names, which is `name` made fit for that."""
    prefix = identifier(name) or "model"
    prefix = f"model_{prefix}" if re.match(r"\d|edge(_|$)", prefix) else prefix
    contents = _sources(bundle, prefix)
    contents[f"lib{prefix}.a"] = _library(contents, bundle.target)
    if bundle.target.os == "linux":
        contents["edge-run"] = programs.edge_run(bundle.target).read_bytes()
    _write(Path(folder), contents)
    return prefix


def _sources(bundle: Bundle, name: str) -> dict[str, bytes | memoryview]:
    target, linux = bundle.target, bundle.target.os == "linux"
    runner = [*(programs.LINUX if linux else programs.RUNNER), "update/edge_update.c"]
    private = ["runner/edge_context.h", *[f"linux/edge_{part}.h" for part in ("pool", "gpu", "opencl")] * linux]
    public = [*HEADERS, *["linux/edge_linux.h"] * linux]
    contents: dict[str, bytes | memoryview] = {
        f"{folder}/{Path(source).name}": (programs.SOURCES / source).read_bytes()
        for folder, sources in (("src", runner + private), ("include", public))
        for source in sources
    }
    tensors = accessors(name, bundle.programs[0])
    values: dict[str, object] = {
        "name": name,
        "NAME": name.upper(),
        "ID": bundle.id,
        "CRC": hex(bundle.header.crc),
        "TARGET": identifier(target.name).replace("_", "-"),
        "LINUX": int(linux),
        "FPU": int(target.arch == "thumb" and target.float_abi == "hard"),
        "SIZES": "\n".join(f"#define {name.upper()}_{key} {value}u" for key, value in _sizes(bundle).items()),
        "ARENAS": ", ".join(f"{name.upper()}_ARENA_{index}_BYTES" for index in range(len(bundle.arenas))),
        "TENSORS": hex(_tensors_checksum(bundle)),
        "ACCESSORS": "".join(each.declaration(name) for each in tensors),
        "FILL": "".join(each.example() for each in tensors if each.side == "input"),
        "PRINT": "".join(each.example() for each in tensors if each.side == "output"),
        "SECTION": f'.rodata.{name}_bundle, \\"a\\"' if linux else f'.text.{name}_bundle, \\"ax\\"',
        "ALIGNMENT": layout.code_alignment(target),
        "RUNNER": " ".join(f"src/{Path(source).name}" for source in runner),
        "OPTIMIZE": "-O2" if linux else "-Os",
        "LIBRARIES": "pthread dl" * linux,
        "COMMANDS": _commands(target, name),
    }
    templates = {
        f"include/{name}_edge.h": "model.h",
        f"src/{name}_edge.c": "model.c",
        f"src/{name}_bundle.c": "bundle.c",
        "example/main.c": "main.c",
        "CMakeLists.txt": "CMakeLists.txt",
        "README.md": "README.md",
        "zephyr/module.yml": "module.yml",
    }
    if target.arch == "thumb" and target.simulation.board:
        values |= _memory_map(qemu.stand_in(target))
        templates |= {f"example/{each}": each for each in ("qemu_start.c", "qemu.ld")}
    for path, template in templates.items():
        contents[path] = re.sub(
            r"@(\w+)@", lambda key: str(values[key[1]]), (TEMPLATES / template).read_text()
        ).encode()
    return contents | {f"{name}.edge": bundle.data}


def _sizes(bundle: Bundle) -> dict[str, int]:
    *first, last = bundle.arenas
    return {
        "BUNDLE_BYTES": bundle.size,
        "CONTEXT_BYTES": bundle.context_bytes,
        "ARENA_BYTES": max(sum(round_up(size, layout.ALIGNMENT) for size in first) + last, 1),
        **{f"ARENA_{index}_BYTES": size for index, size in enumerate(bundle.arenas)},
        "STACK_BYTES": bundle.stack_bytes,
        "THREADS": bundle.threads,
        "PROGRAMS": len(bundle.programs),
        "FEATURES": bundle.header.features,
    }


def _tensors_checksum(bundle: Bundle) -> int:
    """As edge_tensors_checksum() computes it."""
    views = [view for program in bundle.programs for view in (*program.inputs.values(), *program.outputs.values())]
    records = (struct.pack(f"<H{len(view.shape)}I", layout.TYPES.index(view.dtype.name), *view.shape) for view in views)
    return zlib.crc32(b"".join(records), bundle.header.input_count)


def _memory_map(board: Target) -> dict[str, object]:
    assert board.firmware
    ram = board.firmware.memories[-1]
    places = {"VECTORS": board.firmware.code.address, "FLASH": board.firmware.storage.address, "RAM": ram.address}
    addresses = {key: hex(address) for key, address in (places | {"RAM_END": ram.address + ram.size}).items()}
    return {"MACHINE": board.simulation.machine, **addresses}


def _commands(target: Target, name: str) -> str:
    inputs = f"-Iinclude example/main.c lib{name}.a"
    if target.os == "linux":
        compiler = COMPILERS[target.arch] if target.simulation.cpu else "cc"
        return f"./edge-run {name}.edge --repeat 100\n{compiler} {inputs} -pthread -ldl -o run-example\n./run-example"
    if target.arch != "thumb" or not target.simulation.board:
        return f"$CC {inputs} YOUR_STARTUP_CODE -o example.elf"
    return (
        f"arm-none-eabi-gcc -mcpu={identifier(target.cpu).replace('_', '-')} "
        f"-mfloat-abi={target.float_abi} {inputs} \\\n"
        "    example/qemu_start.c -T example/qemu.ld -nostartfiles --specs=rdimon.specs -o example.elf\n"
        f"qemu-system-arm -M {qemu.stand_in(target).simulation.machine} -nographic -semihosting -kernel example.elf"
    )


def _library(contents: dict[str, bytes | memoryview], target: Target) -> bytes:
    # GCC's bare-metal ABI has short enums, and its linker warns about objects that do not say so.
    options = ["-fPIC"] if target.os == "linux" else ["-fshort-enums"] * (target.arch == "thumb")
    with tempfile.TemporaryDirectory() as scratch:
        _write(folder := Path(scratch), contents)
        objects = {source: folder / f"{source.stem}.o" for source in sorted(folder.glob("src/*.c"))}
        for source, output in objects.items():
            flags = *programs.STRICT, *programs.LEAN, *programs.flags(target), *options
            zig.run("cc", *flags, f"-I{folder / 'include'}", "-c", source, "-o", output)
            if target.os == "none":  # GNU ld warns if only some objects have this note, and newlib's have none
                output.write_bytes(output.read_bytes().replace(b"\0.note.GNU-stack\0", b"\0.note.unmarked_\0"))
        zig.run("ar", "rcsD", folder / "library.a", *objects.values())
        return (folder / "library.a").read_bytes()


def _write(folder: Path, contents: dict[str, bytes | memoryview]) -> None:
    try:
        earlier = (folder / "CMakeLists.txt").is_file() and MARK in (folder / "CMakeLists.txt").read_bytes()
        for path, data in contents.items():
            if not earlier and (folder / path).exists() and (folder / path).read_bytes() != data:
                raise EdgeError(f"exporting would overwrite {folder / path}. Name a new folder.")
        for path in sorted(contents, key=lambda path: path != "CMakeLists.txt"):  # so that a second try is allowed
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            files.write(folder / path, contents[path])
        if "edge-run" in contents:
            (folder / "edge-run").chmod(0o755)
    except OSError as error:
        raise EdgeError(f"cannot export to {folder}: {error.strerror}. Name a folder that you can write.") from None
