"""The lengths that a vector may have."""


def whole_vector(lanes: int) -> int:
    """The next power of two. LLVM takes vectors of other lengths apart lane by lane."""
    return 1 << (lanes - 1).bit_length()


def powers_of_two(extent: int, largest: int = 1 << 30) -> list[tuple[int, int]]:
    """(first, count) of the fewest pieces that are whole vectors."""
    pieces, first = [], 0
    while first < extent:
        pieces.append((first, min(1 << (extent - first).bit_length() - 1, largest)))
        first += pieces[-1][1]
    return pieces
