"""A bundle that is open on a virtual board of its own."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from edge.bundle import Bundle, Step
from edge.device import Board, Call, Cost, Profile, RemoteRunner, protocol
from edge.device.lines import ProcessLine
from edge.device.profile import Misses
from edge.errors import DeviceError
from edge.graph import Array
from edge.sim import counts, qemu
from edge.sizes import ceil_div
from edge.toolchain import programs

HANDOVER_CYCLES = 400  # an estimate, for threads to start and finish one call


class SimulatedRunner(RemoteRunner):
    """Real QEMU runs the real agent. The bundle is put in its storage beforehand, since a UART is slow."""

    def __init__(self, bundle: Bundle, guard: bool = False, plugin: Sequence[str] = ()) -> None:
        """With a `plugin` it runs on one thread."""
        target = bundle.target
        machine = qemu.counting_machine(target) if plugin or target.os == "none" else target
        with tempfile.TemporaryDirectory() as store:
            bundle.save(path := Path(store, "active.edge"))
            if machine.os == "linux":
                command = [*self._emulator(bundle, plugin), *plugin, programs.linux_agent(target), "--store", store]
            else:
                assert machine.firmware
                storage = machine.firmware.storage
                if bundle.size > storage.size:
                    raise DeviceError(f"the bundle takes {bundle.size:,} bytes; the simulator stores {storage.size:,}")
                loader = qemu.options(driver="loader", file=path, addr=storage.address, force_raw="on")
                command = [*qemu.system_mode(machine), *plugin, "-no-reboot", "-device", loader]
            board = Board(ProcessLine("the simulator", command, detached=True))
            region = protocol.ACTIVE if machine.os == "linux" else protocol.STAGED
            super().__init__(board, bundle, guard, 1 if plugin else None, region)

    def _emulator(self, bundle: Bundle, plugin: Sequence[str]) -> list[str | Path]:
        return qemu.user_mode(bundle.target)

    def profile(self, inputs: Mapping[str, Array], warmup: int = 1, repeats: int = 10, caches: bool = False) -> Profile:
        """Counted and modelled, and so the same every time. With `caches`, the misses of a warm run too."""
        target, program = self.bundle.target, self.program
        calls = self._calls_on(inputs)
        steps = []
        for index, counted in enumerate(self.count(inputs, caches, calls)):
            cycles = counted.instructions if counted.cycles is None else counted.cycles
            if program.threads > 1:
                cycles = _shared(cycles, program.steps[index], calls[index], program.threads)
            seconds, known = cycles / target.clock_mhz / 1e6, target.simulation.pipeline
            steps.append(
                Cost(seconds, None, counted.instructions, cycles if known else None, counted.misses if caches else None)
            )
        total = Cost(
            sum(step.seconds for step in steps),
            instructions=sum(step.instructions or 0 for step in steps),
            cycles=sum(step.cycles or 0 for step in steps) if target.simulation.pipeline else None,
            misses=Misses(*map(sum, zip((0, 0, 0), *(step.misses or () for step in steps), strict=True)))
            if caches
            else None,
        )
        return Profile("modelled", total, steps)

    def count(
        self, inputs: Mapping[str, Array], caches: bool = False, calls: list[dict[int, Call]] | None = None
    ) -> list[counts.Counts]:
        """For each step, on one thread, with the runner's share and the hottest blocks."""
        calls = calls or self._calls_on(inputs)
        state, runs, made = self._save_state(), 1 + caches, sum(map(len, calls))
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "counts")
            target = self.bundle.target
            plugin = counts.plugin_options(qemu.counting_machine(target), output, target.caches if caches else None)
            with type(self)(self.bundle, plugin=plugin) as twin:
                twin.select(self.bundle.programs.index(self.program))
                for _ in range(runs):
                    twin._restore_state(state)
                    twin.write_inputs(inputs)
                    twin.invoke()
            segments = counts.read_trace(output).segments
        if len(segments) != runs * (1 + made):
            raise DeviceError("the simulator lost count of the calls; please report this with the QEMU version")
        last = segments[len(segments) - made :]
        return [counts.measure((last[position] for position in each), self.bundle.target) for each in calls]

    def _calls_on(self, inputs: Mapping[str, Array]) -> list[dict[int, Call]]:
        """Each step's calls, by their position in the run."""
        if self.program.branches:
            state, order = self._save_state(), []
            self.write_inputs(inputs)
            for call in self.calls():
                self.execute()
                order.append(call)
            self._restore_state(state)
        else:
            order = [Call(*each) for each in self.bundle.listed_calls(self.bundle.programs.index(self.program))]
        calls: list[dict[int, Call]] = [{} for _ in self.program.steps]
        for position, call in enumerate(order):
            calls[call.step][position] = call
        return calls


def _shared(cycles: int, step: Step, calls: dict[int, Call], threads: int) -> int:
    """The cycles of the busiest thread, if all chunks cost the same."""
    if not step.split or not calls:
        return cycles
    chunks = [
        ceil_div(call.end - call.begin if step.split == "rows" else step.blocks, step.chunk) for call in calls.values()
    ]
    rounds = sum(ceil_div(count, threads) for count in chunks)
    return round(cycles * rounds / sum(chunks)) + HANDOVER_CYCLES * sum(count > 1 for count in chunks)
