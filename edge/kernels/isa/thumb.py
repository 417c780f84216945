"""What all Cortex-M cores share."""

from edge.kernels.isa.portable import Isa, Work


class Thumb(Isa):
    """Kernels take only pointers and integers, so they serve either float ABI."""

    straight_line = 96  # flash is scarce
    stack_limit = 2048

    def cycles(self, work: Work) -> float:
        return work.vector + 2 * work.loads + work.stores + 1.5 * work.scalar
