"""A bundle that is open on a board. Nothing that the board has stored changes."""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np

from edge.bundle import Bundle, layout
from edge.device import protocol
from edge.device.board import STORAGE_SECONDS, Board, Progress
from edge.device.protocol import Command, words
from edge.device.runner import Call, Runner
from edge.errors import DeviceError, EdgeError
from edge.graph import Array
from edge.sizes import round_up

COMPILE_SECONDS = 60  # for one OpenCL kernel, on an emulated board too


class RemoteRunner(Runner):
    """Owns its board. Unless `region` says where the bundle lies, it uses an installed copy or loads one into RAM."""

    def __init__(
        self,
        board: Board,
        bundle: Bundle,
        guard: bool = False,
        threads: int | None = None,
        region: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        super().__init__(bundle, guard)
        self.board = board
        speed = board.link.line.bytes_per_second
        self.cheap_writes = not speed or sum(view.nbytes for view in self.program.inputs.values()) < speed / 5
        # A million cycles a second allows for slow clocks and for emulators.
        compiling = COMPILE_SECONDS * sum(len(step.launches) for each in bundle.programs for step in each.steps)
        self.seconds = 30 + compiling + max(program.cycles for program in bundle.programs) / 1e6
        try:
            board.check_fit(bundle)
            self.places = board.place(self.sizes, self.margin)
            if not board.identity.ram:  # the context comes last
                board.ask(Command.RESERVE, 0, self.places[0][1] + self.sizes[0] + self.margin)
            if region == protocol.STAGED:
                board.ask(Command.BEGIN, True, bundle.size)
            source = self._find_or_load(progress) if region is None else (region, 0)
            self._raise_fences()
            spans = zip([source, *self.places], [bundle.size, *self.sizes], strict=True)
            table = b"".join(words(*place, size) for place, size in spans)
            threads = min(threads or bundle.threads, bundle.threads)
            opened = board.ask(Command.OPEN, 0, threads, table, STORAGE_SECONDS + compiling)
            if opened[4:12].hex() != bundle.id:
                raise DeviceError(f"another bundle was flashed to {board.name} just now. Try again.")
            self._fall_back(opened[12:].decode(errors="replace"))
        except BaseException:
            board.close()
            raise

    def _find_or_load(self, progress: Progress | None) -> tuple[int, int]:
        board, bundle = self.board, self.bundle
        for region, found in zip((protocol.ACTIVE, protocol.PREVIOUS), board.installed(), strict=True):
            if found and found.id == bundle.id:
                return region, 0
        if board.identity.ram:
            alignment = layout.code_alignment(bundle.target)
            try:
                *self.places, (region, start) = board.place(
                    [*self.sizes, bundle.size + alignment], self.margin, code=True
                )
            except EdgeError:
                raise EdgeError(
                    f"bundle {bundle.id} is not installed on {board.name}, and does not fit in its RAM. "
                    "Install it with `edge flash`."
                ) from None
            start = round_up(start, alignment)
        else:
            region, start = protocol.LOADED, 0
            board.ask(Command.RESERVE, region, bundle.size)
        board.write(Command.WRITE, region, {start: bundle.data}, progress)
        return region, start

    def close(self) -> None:
        self.board.close()

    def reset(self) -> None:
        self.board.ask(Command.RESET)

    def invoke(self) -> None:
        self.board.ask(Command.RUN, seconds=self.seconds)

    def calls(self) -> Iterator[Call]:
        restart = True
        while reply := self.board.ask(Command.NEXT, offset=restart):
            restart = False
            yield Call(*struct.unpack("<3I", reply))

    def execute(self) -> None:
        self.board.ask(Command.CALL, seconds=self.seconds)

    def _select(self, program: int) -> None:
        self.board.ask(Command.SELECT, offset=program)

    def _place(self, memory: int) -> tuple[int, int]:
        return self.places[memory] if (buffer := self._gpu_buffer(memory)) < 0 else (protocol.GPU + buffer, 0)

    def _read(self, memory: int, offset: int, size: int) -> Array:
        region, start = self._place(memory)
        return np.frombuffer(self.board.read(region, start + offset, size), np.uint8)

    def _write(self, memory: int, offset: int, data: Array) -> None:
        region, start = self._place(memory)
        self.board.write(Command.WRITE, region, {start + offset: data.data})

    def _fill(self, memory: int, offset: int, size: int, byte: int) -> None:
        region, start = self._place(memory)
        self.board.ask(Command.FILL, region, start + offset, words(size, byte))

    def _time_steps(self, first: int) -> tuple[list[float], int | None]:
        count = min(len(self.program.steps) - first, (self.board.link.payload - 4) // 8)
        reply = self.board.ask(Command.PROFILE, 0, first, words(count), self.seconds)
        stack, *ticks = struct.unpack(f"<I{count}Q", reply)
        if not any(ticks) and count == len(self.program.steps) > 0:
            raise DeviceError(
                f"the timer of {self.board.name} did not advance. To count instructions, use --device sim."
            )
        return [each / self.board.identity.tick_hz for each in ticks], stack
