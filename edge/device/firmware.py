"""Builds a board's firmware from its target file, or the agent for a Linux board."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from edge import targets
from edge.bundle import layout
from edge.device.lines import DEFAULT_BAUD
from edge.errors import EdgeError
from edge.targets import Target
from edge.toolchain import cache, programs

SOURCES = (*programs.RUNNER, *programs.AGENT, "update/edge_update.c", "bare/firmware.c", "bare/string.c")
LABEL = re.compile(rb"edge firmware for ([\w.-]+) at (\w+), probe '([\w.-]*)'\0")
MAX_BYTES = 1 << 24  # of a file that could be firmware
LABEL_WITHIN = 2048  # bytes of the image's start


class Label(NamedTuple):
    board: str
    address: int
    probe: str  # pyOCD's name for the chip

    @staticmethod
    def find(image: bytes) -> Label | None:
        found = LABEL.search(image[:LABEL_WITHIN])
        return Label(found[1].decode(), int(found[2], 0), found[3].decode()) if found else None


def build(target: Target, baud: int = DEFAULT_BAUD) -> Path:
    """An ELF file in the cache."""
    if target.os == "linux":
        return programs.linux_agent(target)
    if not (board := target.firmware):
        boards = ", ".join(name for name in targets.names()[1:] if targets.load(name).firmware)
        raise EdgeError(
            f"{target.name} is a core, not a board. `edge export` gives a library for your own firmware; "
            f"the boards are {boards}."
        )
    if missing := [source for source in board.sources if not (programs.SOURCES / source).is_file()]:
        raise EdgeError(
            f"target {target.name}: cannot find {', '.join(missing)}. Name sources from the target's folder."
        )
    name, core, probe = (
        re.sub(r"[^\w.-]", "_", text, flags=re.ASCII) for text in (target.name, target.cpu, board.probe)
    )
    defines = {
        "NAME": f'"{name[:23]}"',
        "CORE": f'"{core[:15]}"',
        "LABEL": f"\"edge firmware for {name} at {board.code.address:#x}, probe '{probe}'\"",
        "FEATURES": layout.feature_bits(target),
        "BAUD": baud,
        "TICK_BITS": board.tick_bits,
        "MEMORIES": ",".join(f"{{(void *){each.address}ul, {each.size}}}" for each in board.memories),
        "EXECUTABLE": sum(each.executable << index for index, each in enumerate(board.memories)),
        "STORAGE": f"{board.storage.address}ul",
        "SLOT": board.storage.size // 2,
        "PAGE": board.page,
        **{f"JOURNAL_{index}": f"{address}ul" for index, address in enumerate(board.journal)},
        **dict(board.defines),
    }
    text = "MEMORY {\n"
    for region, span in (("CODE", board.code), ("RAM", board.ram)):
        text += f"  {region} : ORIGIN = {span.address}, LENGTH = {span.size}\n"
    # Beyond what the agent watches, there is room for its own frames and for an interrupt.
    text += f"}}\nSTACK_BYTES = {board.stack + 1024};\n" + (programs.SOURCES / "bare/firmware.ld").read_text()
    script = cache.build(cache.entry("scripts", text).with_suffix(".ld"), lambda output: output.write_text(text))
    return programs.build(
        [*SOURCES, *board.sources],
        *(*programs.flags(target), "-nostdlib", "-Wl,--gc-sections", "-Wl,--entry=reset"),
        *("-Wl,-z,max-page-size=256", "-T", str(script), f"-DAGENT_STACK={board.stack}"),
        *(f"-DBOARD_{key}={value}" for key, value in defines.items()),
        users=[source for source in board.sources if Path(source).is_absolute()],
    )


def image(path: Path) -> bytes:
    """The bytes that go into flash: what an ELF file loads, or else the file itself."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        try:
            loaded = {each["p_paddr"]: each for each in ELFFile(file).iter_segments("PT_LOAD") if each["p_filesz"]}
        except ELFError:
            return path.read_bytes()
        contents = b""
        for address, segment in sorted(loaded.items()):
            if address - min(loaded) + segment["p_filesz"] > MAX_BYTES:
                return b""
            contents = contents.ljust(address - min(loaded), b"\xff") + segment.data()
        return contents
