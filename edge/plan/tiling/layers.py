"""What the search needs to know about each step: its variants at each stripe height, and how its rows lie."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from edge.errors import UnsupportedError
from edge.graph import Node, Tensor
from edge.plan import cost
from edge.plan.program import ALIGNMENT, CPU
from edge.plan.sequence.flatten import Listing, Placed, Sync, node_name
from edge.plan.variant import Variant, Variants
from edge.sizes import ceil_div, round_up

CACHE_LINE = 64  # threads never share one for scratch
DOUBLINGS = (1, 2, 4, 8, 16)  # of a chain's lowest stripe: its layers keep step best if heights divide each other
MOST_CALLS = 512  # of a layer: a very tall tensor gets higher stripes, since each call takes room in the bundle
FRACTIONS = (2, 3, 4, 6, 8)  # further stripes, for a layer on its own


class Rows(NamedTuple):
    """Row r of a tensor lies within `extent` bytes from start + r * pitch of its buffer."""

    start: int
    pitch: int
    extent: int
    tiled: bool  # the rows divide the whole buffer among themselves, so that it can be a ring

    def low(self, row: int) -> int:
        """The first byte of this row and the later ones."""
        return self.start + row * self.pitch

    def high(self, end: int) -> int:
        """The end of the rows before this one."""
        return self.start + (end - 1) * self.pitch + self.extent


@dataclass(frozen=True, eq=False)
class Tiling:
    """A variant that is called for `height` rows at a time."""

    variant: Variant
    height: int
    sharing: cost.Sharing
    cycles: float
    scratch: int  # for all threads

    @property
    def calls(self) -> int:
        return ceil_div(self.variant.rows, self.height)

    @property
    def multiple(self) -> int:
        """Of which its rings' heights must be."""
        return self.variant.granule if self.variant.whole_granules else 1


@dataclass(eq=False)
class Layer:
    node: Node
    variants: list[Variant]
    threads: int
    stretch: int  # layers with no jump between them have the same

    @property
    def name(self) -> str:
        return node_name(self.node)

    @property
    def on_accelerator(self) -> bool:
        return self.variants[0].processor != CPU

    @cached_property
    def rows(self) -> list[Rows | None]:
        """For each input, and then each output."""
        return [_rows(x) for x in self.node.inputs + self.node.outputs]

    @cached_property
    def whole(self) -> list[Tiling]:
        """In one call."""
        if self.on_accelerator:  # whose scratch is not in the CPU's arena
            best = min(self.variants, key=lambda variant: variant.cycles)
            return [Tiling(best, best.rows, cost.Sharing(best.cycles), best.cycles, 0)]
        return self._tilings([(variant, variant.rows) for variant in self.variants])

    @cached_property
    def chained(self) -> list[Tiling]:
        lowest = [(v, v.granule << ((v.rows - 1) // (v.granule * MOST_CALLS)).bit_length()) for v in self._by_rows()]
        return self._tilings([(v, height * n) for v, height in lowest for n in DOUBLINGS if height * n < v.rows])

    @cached_property
    def striped(self) -> list[Tiling]:
        heights = [(v, round_up(ceil_div(v.rows, n), v.granule)) for v in self._by_rows() for n in FRACTIONS]
        tilings = self.chained + self._tilings([(v, height) for v, height in heights if height < v.rows])
        return [tiling for tiling in _undominated(tilings) if not tiling.variant.accumulator]

    def _by_rows(self) -> list[Variant]:
        return self.variants if len(self.node.outputs) == 1 and not self.on_accelerator else []

    def _tilings(self, heights: list[tuple[Variant, int]]) -> list[Tiling]:
        tilings = []
        for variant, height in heights:
            for threads in {1, self.threads}:  # one thread needs less scratch
                sharing = cost.share(self.node, variant, height, threads)
                calls, rest = divmod(variant.rows, height)
                cycles = calls * sharing.cycles + (cost.share(self.node, variant, rest, threads).cycles if rest else 0)
                scratch = round_up(variant.scratch, CACHE_LINE) * threads
                scratch = scratch if sharing.split else round_up(variant.scratch, ALIGNMENT)
                tilings.append(Tiling(variant, height, sharing, cycles, scratch))
        return _undominated(tilings)


def layers(listing: Listing, variants: Variants, threads: int) -> list[Layer]:
    found, stretch = [], 0
    for item in listing.items:
        if not isinstance(item, Node):
            stretch += 1
            continue
        processor = listing.placed.get(item, Placed()).processor
        if isinstance(item.op, Sync):
            own = [Variant(item.op.action, None, 0, (None,), processor=processor)]
        elif not (own := [variant for variant in variants(item) if variant.processor == processor]):
            raise UnsupportedError(f"{node_name(item)}: {processor} has no kernel for this {item.op.name}")
        found.append(Layer(item, own, threads, stretch))
    return found


def _undominated(tilings: list[Tiling]) -> list[Tiling]:
    """Of those that fit a chain alike, each that needs less scratch than all the faster ones."""
    least: dict[object, int] = {}
    kept = []
    for tiling in sorted(tilings, key=lambda each: (each.cycles, each.scratch)):
        v = tiling.variant
        kind = tiling.height, v.rows, v.granule if tiling.calls > 1 else 0, bool(v.accumulator), v.in_place
        if kind not in least or tiling.scratch < least[kind]:
            least[kind] = tiling.scratch
            kept.append(tiling)
    return kept


def _rows(x: Tensor) -> Rows | None:
    if x.is_constant or x.rows < 2 or min(x.strides) < 0 or not x.strides[-3]:
        return None
    pitch, item = x.strides[-3], x.dtype.itemsize
    extent = sum((n - 1) * stride for n, stride in zip(x.shape, x.strides, strict=True)) - (x.rows - 1) * pitch + 1
    tiled = set(x.shape[:-3]) <= {1} and x.offset + extent <= pitch and x.rows * pitch == x.buffer.size
    return Rows(x.offset * item, pitch * item, extent * item, tiled)
