"""A device that runs the agent: its memory, and what is installed on it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

from edge.bundle import Bundle, layout
from edge.device.lines import Line
from edge.device.link import Link
from edge.device.protocol import Command, Request, check_features, words
from edge.errors import EdgeError
from edge.sizes import round_up

STORAGE_SECONDS = 60  # to erase a page, or to sum or sync a whole bundle
Progress = Callable[[int, int], object]  # bytes sent, of how many


class Installed(NamedTuple):
    id: str
    size: int


class Board:
    """Owns its line."""

    def __init__(self, line: Line) -> None:
        try:
            self.link = Link(line)
        except BaseException:
            line.close()
            raise
        self.identity = self.link.identity
        self.name = f"the {self.identity.board} board"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.link.line.close()

    def ask(self, command: Command, region: int = 0, offset: int = 0, data: bytes = b"", seconds: float = 0) -> bytes:
        return self.link.ask(Request(command, region, offset, data), seconds)

    def installed(self) -> tuple[Installed | None, Installed | None]:
        """The active bundle and the previous one, if they are whole."""
        found = struct.iter_unpack("<I8s", self.ask(Command.STATUS, seconds=STORAGE_SECONDS))
        active, previous = (Installed(name.hex(), size) if size else None for size, name in found)
        return active, previous

    def read(self, region: int, offset: int, size: int) -> bytes:
        most = self.link.payload
        parts = (Request(Command.READ, region, offset + at, words(min(most, size - at))) for at in range(0, size, most))
        return b"".join(self.link.ask_all(parts))

    def write(
        self, command: Command, region: int, pieces: Mapping[int, memoryview], progress: Progress | None = None
    ) -> None:
        """Send each piece to its offset, in one stream."""
        most, total = self.link.payload, sum(map(len, pieces.values()))

        def requests() -> Iterator[Request]:
            sent = 0
            for offset, data in pieces.items():
                for at in range(0, len(data), most):
                    yield Request(command, region, offset + at, part := data[at : at + most])
                    sent += len(part)
                    if progress:
                        progress(sent, total)

        self.link.ask_all(requests())

    def check_fit(self, bundle: Bundle) -> None:
        """Refuse a bundle that the board could not run."""
        identity = self.identity
        check_features(bundle, identity.features, self.name)
        if bundle.stack_bytes > identity.stack:
            raise EdgeError(
                f"the bundle needs {bundle.stack_bytes:,} bytes of stack; {self.name} has {identity.stack:,}"
            )
        self.place([bundle.context_bytes, *bundle.arenas])

    def place(self, sizes: list[int], margin: int = 0, code: bool = False) -> list[tuple[int, int]]:
        """A region and an offset for the context, each arena and with `code` a bundle, which comes last.

        An arena goes to the memory of its own number if it fits there, and anything else to the first with room.
        """
        capacities = self.identity.ram or (layout.MAX_BYTES,)
        used = [0] * len(capacities)
        places = {}
        for index in sorted(range(len(sizes)), key=lambda index: index == 0):  # arenas may fill their memories
            for region in sorted(range(len(used)), key=lambda region: region != index - 1 or not sizes[index]):
                start = round_up(used[region], layout.ALIGNMENT) + margin
                allowed = not code or index < len(sizes) - 1 or self.identity.executable >> region & 1
                if allowed and start + sizes[index] + margin <= capacities[region]:
                    places[index], used[region] = (region, start), start + sizes[index] + margin
                    break
            else:
                raise EdgeError(
                    f"the bundle needs {sum(sizes):,} bytes of RAM, and {self.name} has "
                    f"{' + '.join(f'{size:,}' for size in capacities)}. Build it for that board, or with --ram-budget."
                )
        return [places[index] for index in range(len(sizes))]
