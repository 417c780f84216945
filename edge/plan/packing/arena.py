"""Gives every tensor, ring, scratch area and accumulator of the chosen groups a memory and an offset."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from edge.graph import Buffer
from edge.plan.packing.blocks import Block, Piece, height, live_bytes
from edge.plan.packing.offsets import pack
from edge.plan.program import ALIGNMENT, Allocation
from edge.plan.sequence.lifetimes import Lifetime
from edge.plan.tiling.group import Group
from edge.plan.tiling.layers import Layer
from edge.sizes import round_up

# A key is a buffer, or (step, "scratch") or (step, "accumulator").
Allocations = dict[Hashable, Allocation]


@dataclass
class Arena:
    allocations: Allocations
    sizes: tuple[int, ...]  # in each memory
    lower_bound: int
    excess: float  # bytes over a memory's size or the budget; it fits unless this is positive


@dataclass
class _Family:
    """Allocations that reuse each other's bytes, and so keep their distances."""

    members: Allocations
    traffic: int = 0
    vacated: dict[int, int] = field(default_factory=dict)  # by step, the bytes at its start that others may use

    def block(self) -> Block:
        members = sorted(self.members.values(), key=lambda each: each.first)
        base, waiting = min(each.offset for each in members), members[::-1]
        pieces: list[Piece] = []
        live: list[Allocation] = []
        times = {time for each in members for time in (each.first, each.last + 1)}
        for first, stop in pairwise(sorted(times | self.vacated.keys())):
            live = [each for each in live if each.last >= first]
            while waiting and waiting[-1].first == first:
                live.append(waiting.pop())
            low, high = min(each.offset for each in live) - base, max(each.offset + each.size for each in live) - base
            low += self.vacated.get(first, 0)
            if pieces and pieces[-1][2:] == (low, high):
                first = pieces.pop().first
            pieces.append(Piece(first, stop - 1, low, high))
        return pieces

    def moved(self, memory: int, offset: int) -> Allocations:
        shift = offset - min(each.offset for each in self.members.values())
        return {key: replace(each, memory=memory, offset=each.offset + shift) for key, each in self.members.items()}


def lay_out(
    layers: list[Layer], groups: list[Group], lives: dict[Buffer, Lifetime], room: Sequence[int], budget: float
) -> Arena:
    """`room` has the bytes that each memory offers, fastest first, and `budget` limits their sum.

    Gives the fastest arrangement that fits, or else the one that comes closest.
    """
    families = _families(layers, groups, lives)
    blocks = [family.block() for family in families]
    heights = [max(height(block), 1) for block in blocks]
    hottest = sorted(range(len(blocks)), key=lambda index: -families[index].traffic / heights[index])
    ways = [(hottest, room)]
    if len(room) > 1:
        roomiest = room.index(max(room))
        ways.append((sorted(hottest, key=lambda index: -heights[index]), room))
        ways.append((hottest, [0] * roomiest + [room[roomiest]]))  # one memory needs the fewest bytes in all
    arenas = []
    for order, capacities in ways:
        allocations: Allocations = {}
        sizes = [0] * len(room)
        for index, memory, offset in _distribute(blocks, order, capacities, budget):
            allocations |= families[index].moved(memory, offset)
            sizes[memory] = max(sizes[memory], offset + height(blocks[index]))
        excess = max(sum(sizes) - budget, *(size - most for size, most in zip(sizes, room, strict=True)))
        arenas.append(Arena(allocations, tuple(sizes), live_bytes(blocks), excess))
        if excess <= 0:
            break
    return min(arenas, key=lambda arena: arena.excess)


def _distribute(
    blocks: list[Block], left: list[int], capacities: Sequence[int], budget: float
) -> Iterator[tuple[int, int, int]]:
    """Each block with its memory and offset. Earlier blocks have first pick, and the last memory takes the rest."""
    for memory, capacity in enumerate(capacities):
        chosen = left if memory == len(capacities) - 1 else _fitting(left, blocks, capacity)
        offsets = pack([blocks[index] for index in chosen], min(capacity, budget))
        placed = {
            index: offset
            for index, offset in zip(chosen, offsets, strict=True)
            if chosen is left or offset + height(blocks[index]) <= capacity
        }
        yield from ((index, memory, offset) for index, offset in placed.items())
        left = [index for index in left if index not in placed]


def _fitting(order: list[int], blocks: list[Block], capacity: int) -> list[int]:
    load, chosen = np.zeros(max((block[-1].last for block in blocks), default=0) + 2, "int64"), []
    for index in order:
        spans = [(load[piece.first + 1 : piece.last + 2], piece.high - piece.low) for piece in blocks[index]]
        if all(span.max() + size <= capacity for span, size in spans):
            chosen.append(index)
            for span, size in spans:
                span += size
    return chosen


def _families(layers: list[Layer], groups: list[Group], lives: dict[Buffer, Lifetime]) -> list[_Family]:
    around = {step: group for group in groups for step in range(group.first, group.last + 1)}
    rings = {ring.buffer: ring for group in groups for ring in group.rings}
    reuses = {group.output: group.reuse for group in groups if group.reuse}
    families: dict[Hashable, _Family] = {}
    for buffer, life in lives.items():
        first, last, ring = life.first, life.last, rings.get(buffer)
        if not (ring and ring.transient):  # calls of the whole group come between its own
            first, last = (
                around[first].first if first in around else first,
                around[last].last if last in around else last,
            )
        size = ring.size if ring else round_up(buffer.nbytes, ALIGNMENT)
        family, offset = _Family({}), 0
        if reuse := reuses.get(buffer):
            family = families[reuse.source]
            offset = family.members[reuse.source].offset + reuse.shift
        family.members[buffer] = Allocation(buffer.name, "ring" if ring else "tensor", 0, offset, size, first, last)
        families[buffer] = family
    for group in groups:
        if group.vacated:
            families[group.vacated[0]].vacated = dict(enumerate(group.vacated[1], group.first))
    for step, layer in enumerate(layers):
        group, node = around[step], layer.node
        tiling = group.links[step - group.first].tiling
        for x in node.inputs + node.outputs:
            if x.buffer in families:
                families[x.buffer].traffic += x.nbytes + node.macs
        if tiling.scratch:
            scratch = Allocation(layer.name, "scratch", 0, 0, tiling.scratch, step, step)
            families[step, "scratch"] = _Family({(step, "scratch"): scratch}, node.output.nbytes + node.macs)
        if size := round_up(tiling.variant.accumulator, ALIGNMENT):
            partial = Allocation(layer.name, "accumulator", 0, 0, size, group.first, group.last)
            families[step, "accumulator"] = _Family({(step, "accumulator"): partial}, node.inputs[0].nbytes)
    return list({id(family): family for family in families.values()}.values())
