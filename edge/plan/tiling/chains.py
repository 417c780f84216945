"""Lists the groups that a plan may be made of, each with its peak and its cycles.

A chain grows backwards from its last layer. Each new layer takes the tiling that is best at some price of a byte
in cycles, and a range of prices gives chains from the smallest to the fastest.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import lcm
from typing import NamedTuple, TypeVar

from edge.graph import Buffer
from edge.plan import cost
from edge.plan.program import ALIGNMENT
from edge.plan.sequence.lifetimes import Lifetime
from edge.plan.tiling.group import Group, Link, Reuse, Ring
from edge.plan.tiling.layers import Layer, Tiling
from edge.plan.tiling.overlap import Reading, consumed, reuses
from edge.plan.tiling.stripes import Demand, Stripes, Supply, demand, supply
from edge.plan.variant import Window
from edge.sizes import round_up
from edge.targets import Target

LONG, SHORT = 16, 3  # layers in a chain
LONG_ENDS = 500  # in a larger graph, long chains end only at the steps that follow the most memory
PRICES = (1e9, 64, 16, 4, 1, 1 / 4, 1 / 16, 1 / 256)
SHARED = 0.3  # what a byte counts for if the chain's other layers can use it too

Choice = TypeVar("Choice")


class _Chain(NamedTuple):
    first: int
    links: tuple[Link, ...]
    supplies: tuple[Supply | None, ...]
    rings: tuple[Ring, ...]
    lasting: int  # bytes that are live throughout
    bystanders: int  # of those, the bytes that are live before it and after it
    passing: tuple[int, ...]  # further bytes at each step: scratch and transient rings
    cycles: float
    working_set: int
    traffic: int  # bytes that calls read from the working set or write to it
    source: Buffer | None  # the largest whole tensor that it uses up


def footprint(buffer: Buffer) -> int:
    return round_up(buffer.nbytes, ALIGNMENT)


class Chains:
    def __init__(
        self, layers: list[Layer], lives: dict[Buffer, Lifetime], reassigned: set[Buffer], target: Target
    ) -> None:
        self.layers, self.lives, self.reassigned, self.target = layers, lives, reassigned, target
        self.readers: dict[Buffer, dict[int, list[int]]] = {}  # by step, which of its inputs
        for step, layer in enumerate(layers):
            for operand, x in enumerate(layer.node.inputs):
                self.readers.setdefault(x.buffer, {}).setdefault(step, []).append(operand)
        self.ending: list[list[Buffer]] = [[] for _ in range(len(layers) + 2)]
        self.beginning: list[list[Buffer]] = [[] for _ in range(len(layers) + 2)]
        changes = [0] * (len(layers) + 2)
        for buffer, life in lives.items():
            self.beginning[life.first].append(buffer)
            self.ending[life.last].append(buffer)
            changes[max(life.first, 0)] += footprint(buffer)
            changes[life.last + 1] -= footprint(buffer)
        self.live = list(accumulate(changes))
        largest = sorted(range(len(layers)), key=lambda step: -max(self.live[max(step - LONG, 0) : step + 1]))
        self.long_ends = set(largest[:LONG_ENDS])
        self.moving = [self._moving(layer) for layer in layers]
        self.choices: dict[tuple[int, tuple[Demand, ...]], list[tuple[Tiling, Supply]]] = {}

    def ending_at(self, last: int) -> list[Group]:
        layer = self.layers[last]
        groups = [group for each in layer.whole for group in self._groups(self._start(last, each), "whole")]
        groups += [group for each in layer.striped for group in self._groups(self._start(last, each), "striped")]
        if layer.chained:
            output = layer.rows[-1].pitch if layer.rows[-1] else 0
            sized = [(t, t.cycles, self._own_bytes(layer, t) + SHARED * t.height * output) for t in layer.chained]
            for accumulates in (False, True):
                if alike := [each for each in sized if bool(each[0].variant.accumulator) == accumulates]:
                    for tiling, prices in _by_choice(_cheapest(alike), range(len(PRICES))).items():
                        self._grow(self._start(last, tiling), prices, groups)
        return _undominated(groups)

    def _moving(self, layer: Layer) -> float:
        """The cycles that a layer's memory traffic takes if all its tensors are whole."""
        tensors = [x for x in layer.node.inputs + layer.node.outputs if not x.is_constant]
        return sum(min(x.nbytes, x.buffer.nbytes) * self._whole_byte_cycles(x.buffer) for x in tensors)

    def _whole_byte_cycles(self, buffer: Buffer) -> float:
        return cost.byte_cycles(self.target, 2 * buffer.nbytes)

    def _own_bytes(self, layer: Layer, tiling: Tiling) -> float:
        """Roughly what a tiling adds to its scratch and to the rings that it reads."""
        total = SHARED * tiling.scratch
        for rows, window in zip(layer.rows, tiling.variant.windows, strict=False):
            if rows and window:
                lasts = window.span > window.stride
                total += tiling.height * window.stride * rows.pitch * (1 if lasts else SHARED)
        return total

    def _start(self, step: int, tiling: Tiling) -> _Chain:
        lasting = self.live[step] - sum(map(footprint, self.ending[step]))
        empty = _Chain(step + 1, (), (), (), lasting, lasting, (), 0, 0, 0, None)
        return self._joined(empty, Link(tiling, Stripes(tiling.height)), None)

    def _grow(self, chain: _Chain, prices: Sequence[int], groups: list[Group]) -> None:
        step = chain.first - 1
        longest = LONG if step + len(chain.links) in self.long_ends else SHORT
        if len(chain.links) == longest or step < 0 or not (wanted := self._demands(chain)):
            return
        pace, origin, demands = wanted
        if not (choices := self._choices(step, demands)):
            return
        for (tiling, supplied), same in _by_choice(choices, prices).items():
            stripes = Stripes(tiling.height, supplied.phase, pace, origin + supplied.lag * pace)
            longer = self._joined(chain, Link(tiling, stripes), supplied)
            if longer.lasting - self.live[step] < max(self.live[step : step + len(longer.links)]):
                if longer.rings:
                    groups += self._groups(longer, "chain")
                self._grow(longer, same, groups)

    def _demands(self, chain: _Chain) -> tuple[int, int, tuple[Demand, ...]] | None:
        """What a chain asks of the layer before it: a pace, a tick to count from, and rows. None if it cannot join."""
        layer, later = self.layers[chain.first - 1], self.layers[chain.first : chain.first + len(chain.links)]
        output, written = layer.node.output, layer.rows[-1]
        if layer.stretch != later[0].stretch or not (written and written.tiled):
            return None
        changing = {x.buffer for x in layer.node.inputs} & self.reassigned
        if changing and any(each.node.output.buffer in changing for each in later):
            return None
        readers, readings = self.readers.get(output.buffer, {}), []
        for step, (reader, link) in enumerate(zip(later, chain.links, strict=True), chain.first):
            for operand in readers.get(step, ()):
                read, window = reader.rows[operand], link.tiling.variant.windows[operand]
                if not (read and window and read.tiled and read.pitch == written.pitch):
                    return None
                readings.append((link, window))
        if not readings:  # a second result, which keeps step with the last
            if output.rows != chain.links[-1].tiling.variant.rows:
                return None
            readings.append((chain.links[-1], Window()))
        pace, origin = readings[0][0].stripes.pace // readings[0][1].stride, readings[0][0].stripes.lag
        if any(link.stripes.pace != pace * window.stride for link, window in readings):
            return None
        return pace, origin, tuple(demand(k.stripes, window, origin, k.tiling.multiple) for k, window in readings)

    def _choices(self, step: int, demands: tuple[Demand, ...]) -> list[tuple[Tiling, Supply]]:
        """For each price, the best way to meet the demands."""
        if (step, demands) not in self.choices:
            layer, options = self.layers[step], []
            pitch = layer.node.output.buffer.nbytes // layer.node.output.rows
            for tiling in layer.chained:
                if not tiling.variant.accumulator:
                    given = supply(tiling.height, tiling.variant.granule, tiling.multiple, demands)
                    ring = round_up(given.rows, given.multiple) * pitch * (SHARED if given.transient else 1)
                    options.append(((tiling, given), tiling.cycles, ring + self._own_bytes(layer, tiling)))
            self.choices[step, demands] = _cheapest(options) if options else []
        return self.choices[step, demands]

    def _joined(self, chain: _Chain, link: Link, supplied: Supply | None) -> _Chain:
        """The chain with one more layer at its front."""
        step, last, tiling = chain.first - 1, chain.first + len(chain.links) - 1, link.tiling
        node, weights = self.layers[step].node, tiling.variant.packed_bytes
        supplies, rings, source = (supplied, *chain.supplies), chain.rings, chain.source
        if source is node.output.buffer:
            source = None
        lasting = chain.lasting + round_up(tiling.variant.accumulator, ALIGNMENT)
        passing = (tiling.scratch, *chain.passing)
        cycles = chain.cycles + tiling.cycles + self.moving[step]
        working_set, traffic = chain.working_set + weights, chain.traffic + weights * (tiling.calls - 1)
        for buffer in self.ending[step]:
            lasting += footprint(buffer)
        bystanders = chain.bystanders - sum(footprint(b) for b in self.beginning[step] if self.lives[b].last > last)
        for x in node.inputs:
            life = self.lives.get(x.buffer)
            if life and life.last <= last and x.buffer.nbytes >= (source.nbytes if source else 0):
                source = x.buffer
        if supplied and (ring := self._ring(step, last, supplies)):
            rings += (ring,)
            lasting -= footprint(ring.buffer)
            if ring.transient:
                steps = self.lives[ring.buffer].last - step + 1
                passing = (*(size + ring.size for size in passing[:steps]), *passing[steps:])
            else:
                lasting += ring.size
            moved = ring.buffer.nbytes * (1 + len(self.readers.get(ring.buffer, ())))
            cycles -= moved * self._whole_byte_cycles(ring.buffer)
            working_set, traffic = working_set + ring.size, traffic + moved
        links = (link, *chain.links)
        return _Chain(step, links, supplies, rings, lasting, bystanders, passing, cycles, working_set, traffic, source)

    def _ring(self, step: int, last: int, supplies: tuple[Supply | None, ...]) -> Ring | None:
        """The ring for a step's output, if that lives within the chain and need not be whole."""
        output = self.layers[step].node.output
        life = self.lives.get(output.buffer)
        if not life or life.first != step or life.last > last or life.writers[-1] == life.last:
            return None
        parts = [part for writer in life.writers if (part := supplies[writer - step])]
        rows = round_up(max(part.rows for part in parts), lcm(*(part.multiple for part in parts)))
        size = round_up(output.buffer.nbytes // output.rows * rows, ALIGNMENT)
        return Ring(output.buffer, rows, size, all(part.transient for part in parts)) if rows < output.rows else None

    def _groups(self, chain: _Chain, kind: str) -> Iterator[Group]:
        """The chain as it is, and with each way in which its output can reuse an input."""
        peak, cycles = chain.lasting + max(chain.passing), chain.cycles
        if kind == "chain":
            cycles += chain.traffic * cost.byte_cycles(self.target, chain.working_set)
        output = self.layers[chain.first + len(chain.links) - 1].node.output.buffer
        own = peak - chain.bystanders - footprint(output)
        for reuse in self._reuses(chain):
            old, new = footprint(reuse.source), footprint(output)
            saved = min(old, reuse.shift + new) - max(0, reuse.shift)
            if saved > 0:
                yield Group(chain.first, chain.links, chain.rings, output, reuse, peak - saved, own - old, cycles)
        if kind == "striped":
            return
        extra, vacated = max(own - (footprint(chain.source) if chain.source else 0), 0), None
        if kind == "chain" and chain.source and self.lives[chain.source].first < 0:
            vacated = chain.source, consumed(self._readings(chain, chain.source), chain.links)
            peak = chain.lasting + max(size - free for size, free in zip(chain.passing, vacated[1], strict=True))
        yield Group(chain.first, chain.links, chain.rings, output, None, peak, extra, cycles, vacated)

    def _readings(self, chain: _Chain, source: Buffer) -> list[Reading]:
        readers, steps = self.readers[source], enumerate(chain.links, chain.first)
        return [(self.layers[step], link, operand) for step, link in steps for operand in readers.get(step, ())]

    def _reuses(self, chain: _Chain) -> Iterator[Reuse]:
        last = chain.first + len(chain.links) - 1
        layer, life = self.layers[last], self.lives.get(self.layers[last].node.output.buffer)
        if not life or life.first != last or life.writers != [last] or len(layer.node.outputs) > 1:
            return
        own = [layer.node.inputs[operand].buffer for operand in chain.links[-1].tiling.variant.in_place]
        for source in dict.fromkeys([*own, chain.source]):
            if not source or not (old := self.lives.get(source)) or old.last > last:
                continue
            if max(old.writers, default=-1) < chain.first:
                readings = self._readings(chain, source)
                for reuse in reuses(source, readings, layer, chain.links[-1], len(chain.links) == 1):
                    if reuse.motion != "in place" or old.first >= 0:  # an input may be the caller's own buffer
                        yield reuse


def _cheapest(options: list[tuple[Choice, float, float]]) -> list[Choice]:
    """For each price, the best of the options, which come with their cycles and bytes."""
    return [min(options, key=lambda option: option[1] + price * option[2])[0] for price in PRICES]


def _by_choice(choices: list[Choice], prices: Sequence[int]) -> dict[Choice, list[int]]:
    sharing: dict[Choice, list[int]] = {}
    for price in prices:
        sharing.setdefault(choices[price], []).append(price)
    return sharing


def _undominated(groups: list[Group]) -> list[Group]:
    """Of those with the same steps and motion, each that is smaller than all the faster ones."""
    least: dict[tuple[int, str], int] = {}
    kept = []
    for group in sorted(groups, key=lambda each: (each.cycles, each.peak)):
        if group.peak < least.get(kind := (group.first, group.motion), group.peak + 1):
            least[kind] = group.peak
            kept.append(group)
    return kept
