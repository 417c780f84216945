"""The plans of a session on a bundle."""

from collections.abc import Mapping
from typing import Any

from edge.bundle import Bundle
from edge.device import Runner
from edge.device.board import Progress
from edge.inputs.arrays import Feeds, conform
from edge.sim import open_runner


class Fixed:
    """A bundle, with a program for each of its shapes."""

    def __init__(self, bundle: Bundle, device: str, progress: Progress) -> None:
        self.runner: Runner | None = open_runner(bundle, device, progress=progress)
        self._signatures = [program.inputs for program in bundle.programs]

    def prepare(self, inputs: Mapping[str, Any], stepping: bool) -> tuple[Runner, Feeds]:
        assert self.runner
        index, feeds = conform(self._signatures, inputs)
        if self.runner.program is not self.runner.bundle.programs[index]:
            self.runner.select(index)
        return self.runner, feeds

    def free(self) -> None:
        pass

    def close(self) -> None:
        if self.runner:
            self.runner.close()
