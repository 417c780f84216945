"""The parts of the cost model that several kernel families share."""

from edge.graph import Node
from edge.kernels import elementwise
from edge.kernels.isa import Isa, Work

# Estimates of what prefetching does not hide.
L2_CYCLES_PER_BYTE = 0.01
EXPOSED = 0.4  # of the time that memory takes


def finishing(node: Node, isa: Isa) -> Work:
    """For each output: its epilogue and its store."""
    return elementwise.work(elementwise.epilogue(node), isa) + Work(
        stores=node.output.dtype.itemsize / isa.vector_bytes
    )


def streaming(isa: Isa, size: float) -> float:
    """Cycles lost to reading `size` bytes from memory, in order, between multiplies."""
    return size * isa.target.memories[-1].cycles_per_byte * EXPOSED


def rereading(isa: Isa, size: int, times: int) -> float:
    """Cycles lost to reading `size` bytes `times` over, if they do not stay in L1."""
    caches = isa.target.caches
    if not caches.l1_data or size <= caches.l1_data // 2:
        return 0
    return (size * L2_CYCLES_PER_BYTE if size <= caches.l2 // 2 else streaming(isa, size)) * (times - 1)
