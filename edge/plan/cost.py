"""Modelled cycles: a kernel's own, the runner's, the threads' hand-over, and memory traffic."""

from dataclasses import dataclass
from typing import Literal

from edge.graph import Node
from edge.plan.variant import Variant
from edge.sizes import ceil_div
from edge.targets import Target

DISPATCH_CYCLES = 30  # the runner decodes a call and resolves its operands
HANDOVER_CYCLES = 1500  # waking spinning threads, and waiting for the last of them
CLAIM_CYCLES = 100  # a thread takes a chunk: one contended atomic
STRAGGLE = 0.1  # of a chunk: threads never finish together, which favours small chunks
CONTENTION = 1.15  # threads that split each row all read its input, and write to the same cache lines
L2_BYTE_CYCLES = 0.005  # prefetching hides nearly all of it


@dataclass(frozen=True)
class Sharing:
    """How threads share a call, and its cycles then."""

    cycles: float
    split: Literal["rows", "blocks"] | None = None
    chunk: int = 1


def share(node: Node, variant: Variant, rows: int, threads: int) -> Sharing:
    """The fastest way to run one call of so many rows."""
    work = variant.cycles * rows / variant.rows
    best = Sharing(work + variant.call_cycles + DISPATCH_CYCLES)
    if threads == 1 or work < HANDOVER_CYCLES:
        return best
    ways: list[tuple[Literal["rows", "blocks"], int, int]] = [("blocks", variant.blocks, 1)]
    if not variant.accumulator:
        ways.insert(0, ("rows", rows, variant.granule))
    for split, total, unit in ways:
        contended = split == "blocks" and variant.rows > 1 and node.output.nbytes > variant.packed_bytes
        for rounds in (1, 2, 4, 8):
            chunk = ceil_div(total, threads * rounds * unit) * unit
            if chunk >= total:
                continue
            turns = ceil_div(total, chunk * threads)
            each = work * (CONTENTION if contended else 1) * chunk / total + variant.call_cycles + CLAIM_CYCLES
            cycles = (turns + STRAGGLE) * each + HANDOVER_CYCLES + DISPATCH_CYCLES
            if cycles < best.cycles:
                best = Sharing(cycles, split, chunk)
    return best


def byte_cycles(target: Target, working_set: int) -> float:
    """The extra cycles to read or write a byte that is next used after so many other bytes."""
    holding = next((memory for memory in target.memories if memory.size >= working_set), target.memories[-1])
    near, far = target.caches.l1_data, max(target.caches.l1_data, target.caches.l2)
    beyond = _missed(working_set, far)
    return (_missed(working_set, near) - beyond) * L2_BYTE_CYCLES + beyond * holding.cycles_per_byte


def _missed(working_set: int, cache: int) -> float:
    """The share of accesses that miss. Other data and conflicts make it rise before the cache is full."""
    return min(max(working_set / cache - 0.75, 0) * 2, 1) if cache else 1
