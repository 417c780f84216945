"""Links kernels' objects into one flat blob that runs at any aligned address, with no relocation."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from edge.errors import DeviceError
from edge.targets import Target, with_float_abi
from edge.toolchain import cache, zig

SCRIPT = """
SECTIONS {
  .text %d : { *(.text .text.*) *(.rodata .rodata.*) }
  .writable : { *(.data .data.* .bss .bss.* .got .got.*) }
  /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame*) }
}
ASSERT(SIZEOF(.writable) == 0, "kernels may have no globals and no GOT")
"""


def link_code(objects: Mapping[str, Path], target: Target) -> tuple[bytes, dict[str, int]]:
    """The code, and the offset of each symbol, which on Thumb has its low bit set."""
    if not objects:
        return b"", {}

    def make(output: Path) -> None:
        code, offsets = _link_at(0, objects, target)
        if (code, offsets) != _link_at(0x12345000, objects, target):
            raise DeviceError("a kernel's code depends on its address; please report this with the model")
        output.write_bytes(json.dumps(offsets).encode() + b"\n" + code)

    contents = [(symbol, path.read_bytes()) for symbol, path in objects.items()]
    entry = cache.entry("code", SCRIPT, zig.VERSION, zig.cpu_flag(target), contents)
    offsets, _, code = cache.build(entry, make).read_bytes().partition(b"\n")
    return code, json.loads(offsets)


def _link_at(base: int, objects: Mapping[str, Path], target: Target) -> tuple[bytes, dict[str, int]]:
    from elftools.elf.elffile import ELFFile  # slow to import, and reading a bundle does not need it

    with tempfile.TemporaryDirectory() as scratch:
        script, elf = Path(scratch, "code.ld"), Path(scratch, "code.elf")
        script.write_text(SCRIPT % base + f"EXTERN({' '.join(objects)})")
        command: list[str | Path] = ["ld.lld", "--gc-sections", "-e", next(iter(objects)), "-T", script, "-o", elf]
        command += ["--fix-cortex-a53-843419"] * (target.arch == "aarch64") + list(dict.fromkeys(objects.values()))
        try:
            zig.run(*command)
        except DeviceError:
            zig.run(*command, _compiler_rt(target))
        with elf.open("rb") as file:
            parsed = ELFFile(file)
            table = parsed.get_section_by_name(".symtab")
            exported = (table.get_symbol(index) for index in range(table["sh_info"], table.num_symbols()))
            offsets = {symbol.name: symbol["st_value"] - base for symbol in exported if symbol.name in objects}
            return parsed.get_section_by_name(".text").data(), offsets


def _compiler_rt(target: Target) -> Path:
    """It takes seconds to build, and few kernels need it. Without -fPIC it would silently hold absolute addresses."""
    abi = with_float_abi(target, "soft") if target.arch == "thumb" else target  # as kernels call it
    flags = ["-target", zig.triple(abi, freestanding=True), zig.cpu_flag(abi), "-fPIC", "-OReleaseFast", "-fstrip"]
    flags += ["-fno-builtin", "-fno-compiler-rt", "-ffunction-sections", "-fdata-sections"]
    source = zig.ZIG.with_name("lib") / "compiler_rt.zig"
    return cache.build(
        cache.entry("compiler-rt", zig.VERSION, flags),
        lambda output: zig.run("build-lib", source, *flags, f"-femit-bin={output}", "--cache-dir", output.parent),
    )
