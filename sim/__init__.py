"""Virtual devices, and the one way to open a bundle on any device."""

from edge.bundle import Bundle
from edge.device import NativeRunner, RemoteRunner, Runner, connect
from edge.device.board import Progress
from edge.sim.simulator import SimulatedRunner
from edge.sim.virtual import VirtualBoard

__all__ = ["SimulatedRunner", "VirtualBoard", "open_runner"]


def open_runner(bundle: Bundle, device: str = "sim", guard: bool = False, progress: Progress | None = None) -> Runner:
    """`progress` follows the upload of a bundle that a board does not have."""
    if device != "sim":
        return RemoteRunner(connect(device), bundle, guard, progress=progress)
    if bundle.target.os == "linux" and not bundle.target.simulation.cpu:
        return NativeRunner(bundle, guard)
    if not bundle.gpu_buffers:
        return SimulatedRunner(bundle, guard)
    from edge.sim.gpu.runner import GpuRunner  # it imports the kernels, which other runs should not wait for

    return GpuRunner(bundle, guard)
