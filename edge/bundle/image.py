"""The bytes of a bundle, as they are gathered."""

import hashlib

import numpy as np

from edge.bundle import layout
from edge.bundle.bundle import aligned_bytes
from edge.errors import EdgeError
from edge.graph import Array
from edge.sizes import round_up


class Image:
    """Places each piece after the last, or where an equal one lies already."""

    def __init__(self, reserved: int) -> None:
        self.size = reserved
        self.pieces: dict[int, Array] = {}
        self.offsets: dict[tuple[bytes, int], int] = {}
        self.digest = hashlib.sha256()

    def add(self, piece: bytes | Array, alignment: int = 4) -> int:
        flat = np.frombuffer(piece, np.uint8) if isinstance(piece, bytes) else piece.ravel().view(np.uint8)
        key = hashlib.sha256(flat.data).digest(), alignment
        if key not in self.offsets:
            self.offsets[key] = offset = round_up(self.size, alignment)
            self.size = offset + flat.size
            if self.size > layout.MAX_BYTES:
                raise EdgeError("the bundle would exceed 4 GiB, the format's limit. Try a lower --precision.")
            self.pieces[offset] = flat
            self.digest.update(key[0])
        return self.offsets[key]

    def join(self) -> Array:
        """Lets go of each piece as it is copied, so that the weights are never held twice."""
        data = aligned_bytes(self.size)
        while self.pieces:
            offset, piece = self.pieces.popitem()
            data[offset : offset + piece.size] = piece
        return data
