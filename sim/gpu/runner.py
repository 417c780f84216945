"""A bundle that is open on a virtual board with an emulated GPU."""

import logging
from collections.abc import Mapping, Sequence

from edge.bundle import Bundle
from edge.device import Cost, Profile
from edge.graph import Array
from edge.plan.program import CPU
from edge.sim import qemu
from edge.sim.gpu import drivers, mesa
from edge.sim.simulator import SimulatedRunner


class GpuRunner(SimulatedRunner):
    def _emulator(self, bundle: Bundle, plugin: Sequence[str]) -> drivers.Command:
        if not bundle.gpu_buffers:  # it stands for a runner that fell back
            return drivers.none(bundle.target)
        return drivers.idle(bundle.target) if plugin else drivers.chosen(bundle.target)

    def profile(self, inputs: Mapping[str, Array], warmup: int = 1, repeats: int = 10, caches: bool = False) -> Profile:
        """The CPU's steps are counted while the GPU does nothing, and the GPU's come from Mesa's compiler.

        Transfers keep the planner's estimates, and so do the CPU's steps where they cannot be counted apart.
        """
        if self.notice:
            return super().profile(inputs, caches=caches)
        target, program, compiled = self.bundle.target, self.program, mesa.compile_all(self.bundle)
        gpus, hertz = {gpu.name: gpu for gpu in target.gpus}, target.clock_mhz * 1e6
        if not (has_plugins := qemu.has_plugins(emulator := qemu.program(target))):
            logging.getLogger("edge").warning("%s has no plugins, so the CPU's steps are estimated", emulator)
        counted = super().profile(inputs, caches=caches).steps if has_plugins and not program.branches else None
        costs = []
        for number, step in enumerate(program.steps):
            if counted and step.processor == CPU:
                costs.append(counted[number])
            elif step.launches:
                costs.append(Cost(mesa.microseconds(step, gpus[step.processor], compiled) / 1e6))
            else:
                costs.append(Cost(step.cycles / hertz))
        # What the planner predicted beyond its steps: launches and waits, less the overlap.
        rest = (program.cycles - sum(step.cycles for step in program.steps)) / hertz
        syncs = [step.kind == "sync" for step in program.steps]
        total = max(sum(cost.seconds for cost in costs) + rest, *(cost.seconds for cost in costs))
        share = max(rest, 0) / max(sum(syncs), 1)
        steps = [Cost(cost.seconds + share) if is_sync else cost for cost, is_sync in zip(costs, syncs, strict=True)]
        return Profile("modelled", Cost(total), steps)
