"""A way to compute a node on a GPU, and what it costs there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from edge.graph import Array, Expr, Node, Shape
from edge.kernels import elementwise
from edge.kernels.expansion import expand
from edge.kernels.isa import Work
from edge.kernels.opencl.isa import OPENCL
from edge.sizes import ceil_div
from edge.targets import Gpu

if TYPE_CHECKING:
    from edge.kernels.opencl.item import Item

GROUP = 64  # work-items; every Mali takes that many, whatever their registers
VECTOR_BYTES = 16
FEW_REGISTERS = 32  # beyond these, half as many work-items fit a core
SLICES = (1, 2, 4, 8, 16, 32, 64)
DERIVED = {"rescale": 8, "round_shift": 12}  # registers for what these work out from four channels' operands
NOTHING = Work()
START = Work(vector=30)  # a work-item finds its place
MISSING = 1  # an estimate of the stalls on L2 for each cycle of loads: a core's L1 has a few bytes for each work-item
LOAD_CYCLES = 8  # an estimate, for a work-item that has nothing to hide its latencies behind


@dataclass(frozen=True)
class Launch:
    """One kernel, run at each place within `extents` by `slices` work-items of one group.

    `work` is that of one of them: `vector` counts operations on 32 bits, and `loads` accesses of 16 bytes.
    """

    emit: Callable[[Item], None]
    extents: Shape
    work: Work
    registers: int
    slices: int = 1
    last: Work = NOTHING  # what only the first slice does

    @property
    def average(self) -> Work:
        return START + self.work + self.last * (1 / self.slices)

    @property
    def items(self) -> int:
        return ceil_div(prod(self.extents) * self.slices, GROUP) * GROUP

    def cycles(self, gpu: Gpu) -> float:
        threads = gpu.threads // (1 if self.registers <= FEW_REGISTERS else 2)
        return core_cycles(gpu, self.items, threads, self.average, START + self.work + self.last)


def core_cycles(gpu: Gpu, items: int, threads: int, average: Work, longest: Work) -> float:
    """Of the busiest core: its arithmetic, its load/store unit, or the latency of `threads` work-items at a time."""
    share = ceil_div(items // GROUP, gpu.cores) * GROUP
    pipes = share * average.vector / gpu.fmas_per_cycle, share * average.loads * VECTOR_BYTES / gpu.load_bytes_per_cycle
    bounds = *pipes, ceil_div(share, threads) * (longest.vector + longest.loads * LOAD_CYCLES)
    return max(bounds) + (sum(bounds) - max(bounds)) / 10 + pipes[1] * MISSING  # they never overlap perfectly


def total_microseconds(gpu: Gpu, cycles: float, traffic: int, launches: int) -> float:
    busy, memory = cycles / gpu.clock_mhz, traffic / gpu.gigabytes_per_second / 1e3
    return max(busy, memory) + min(busy, memory) / 10 + launches * gpu.gap_us


class Estimate(NamedTuple):
    microseconds: float  # on the GPU
    launches: int
    accesses: float


@dataclass(frozen=True)
class Method:
    """Each family is a subclass, whose fields are its choices."""

    family: ClassVar[str]
    packed: ClassVar[tuple[int, ...]] = ()  # the inputs that `pack` replaces

    @staticmethod
    def candidates(node: Node, gpu: Gpu) -> Iterator[Method]:
        raise NotImplementedError

    def launches(self, node: Node) -> list[Launch]:
        raise NotImplementedError

    def pack(self, node: Node) -> list[Array]:
        return []

    def packed_bytes(self, node: Node) -> int:
        return sum(node.inputs[number].nbytes for number in self.packed)

    def scratch(self, node: Node) -> int:
        return 0

    def traffic(self, node: Node) -> int:
        """Bytes to and from DRAM."""
        tensors = [x for number, x in enumerate(node.inputs + node.outputs) if number not in self.packed]
        return sum(min(x.nbytes, x.buffer.nbytes) for x in tensors) + self.packed_bytes(node) + 2 * self.scratch(node)

    def estimate(self, node: Node, gpu: Gpu) -> Estimate | None:
        """None if a kernel would spill."""
        launches = self.launches(node)
        if any(launch.registers > gpu.registers for launch in launches):
            return None
        time = total_microseconds(gpu, sum(each.cycles(gpu) for each in launches), self.traffic(node), len(launches))
        return Estimate(time, len(launches), sum(each.items * each.average.loads for each in launches))


def access(size: int) -> Work:
    """Neighbouring bytes. Each access needs an address, and moves at least a register."""
    return Work(vector=2 * ceil_div(size, VECTOR_BYTES), loads=max(size, 4) / VECTOR_BYTES)


def evaluation(expr: Expr | None, lanes: int) -> Work:
    """With the loads of its inputs."""
    inputs = {e.value: e.dtype for e in expr.walk() if e.op == "input"} if expr else {}
    arithmetic = Work(elementwise.work(expr, OPENCL).vector * lanes)
    return sum((access(lanes * dtype.itemsize) for dtype in inputs.values()), arithmetic)


@lru_cache(maxsize=1024)
def kept_registers(expr: Expr | None) -> int:
    """What an epilogue keeps from one pixel to the next. The smallest tile has room for any."""
    steps = expand(expr).walk() if expr else []
    by_channel = sum(DERIVED[e.op] for e in steps if e.op in DERIVED and e.args[1].op != "const")
    return min(len({e.value for e in steps if e.op == "const"}) + by_channel, 40)


def finishing(node: Node, lanes: int) -> Work:
    return evaluation(elementwise.epilogue(node), lanes) + access(lanes * node.output.dtype.itemsize)


def widths(extent: int, largest: int = 8) -> list[int]:
    """The vectors that divide an extent."""
    return [lanes for lanes in (1, 2, 4, 8, 16) if lanes <= largest and extent % lanes == 0]
