"""Sizes the accelerators' buffers, and packs their arenas. An accelerator works in order, so steps measure time."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from edge.graph import Buffer
from edge.plan.packing.blocks import Piece
from edge.plan.packing.offsets import pack
from edge.plan.program import DEVICE_ALIGNMENT, Address, DeviceBuffer
from edge.plan.sequence.flatten import Listing
from edge.plan.sequence.lifetimes import Lifetime
from edge.plan.tiling.layers import Layer
from edge.sizes import round_up


@dataclass
class DeviceMemory:
    buffers: list[DeviceBuffer]
    addresses: dict[Hashable, Address]  # with the keys of the CPU's allocations


def lay_out_devices(listing: Listing, layers: list[Layer], lives: dict[Buffer, Lifetime]) -> DeviceMemory:
    buffers = list(listing.buffers)
    arenas = {each.processor: number for number, each in enumerate(buffers) if each.role == "arena"}
    tenants: list[dict[Hashable, Piece]] = [{} for _ in buffers]
    for buffer, number in listing.homes.items():
        tenants[number][buffer] = _piece(lives[buffer].first, lives[buffer].last, buffer.nbytes)
    for step, layer in enumerate(layers):
        if layer.on_accelerator and (variant := layer.whole[0].variant).scratch:
            if arenas.setdefault(variant.processor, len(buffers)) == len(buffers):
                buffers.append(DeviceBuffer(variant.processor, "arena", 0))
                tenants.append({})
            tenants[arenas[variant.processor]][step, "scratch"] = _piece(step, step, variant.scratch)
    addresses: dict[Hashable, Address] = {}
    for number, pieces in enumerate(tenants):
        packed = buffers[number].role == "arena"
        offsets = pack([[piece] for piece in pieces.values()]) if packed else [0] * len(pieces)
        addresses |= {key: Address(0, offset, buffer=number) for key, offset in zip(pieces, offsets, strict=True)}
        size = max(offset + piece.high for offset, piece in zip(offsets, pieces.values(), strict=True))
        buffers[number] = replace(buffers[number], size=size)
    return DeviceMemory(buffers, addresses)


def _piece(first: int, last: int, size: int) -> Piece:
    return Piece(first, last, 0, round_up(max(size, 1), DEVICE_ALIGNMENT))
