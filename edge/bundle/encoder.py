"""Turns one plan into the runner's tables."""

from __future__ import annotations

from itertools import accumulate

from edge.bundle import layout
from edge.bundle.description import NOWHERE, Place, place, view_of
from edge.bundle.gpu import GpuStep
from edge.bundle.image import Image
from edge.bundle.layout import Op
from edge.errors import UnsupportedError
from edge.plan.program import Address, Branch, Call, Enter, Instruction, Plan, Port, Repeat, Step
from edge.plan.variant import MAX_OPERANDS
from edge.sizes import round_up


class Encoder:
    def __init__(self, plan: Plan, arenas: int, image: Image) -> None:
        if len(plan.steps) > Op.END:
            raise UnsupportedError(f"it takes {len(plan.steps):,} steps, and a bundle holds at most {Op.END:,}")
        self.plan, self.arenas, self.image = plan, arenas, image
        self.inputs = list(plan.inputs.values())
        written = [step.operands[index] for step in plan.steps for index in _written(step)]
        shown = [port.address for port in (*plan.outputs.values(), *plan.kept.values())]
        # These must be in the arena, wherever the caller keeps them.
        self.copied = {address.input for address in written + shown if address}

    def program(self, kernels: dict[int, int], constants: dict[int, dict[int, int]], gpu: dict[int, GpuStep]) -> bytes:
        """For each of the CPU's steps: its kernel's offset in the code, and its constants' offsets in the bundle."""
        plan, image = self.plan, self.image
        tensors = [self.tensor(name, port, i in self.copied) for i, (name, port) in enumerate(plan.inputs.items())]
        tensors += [self.tensor(name, port, False) for name, port in plan.outputs.items()]
        steps = [
            _gpu_step(gpu[n]) if n in gpu else self.step(step, kernels[n], constants[n])
            for n, step in enumerate(plan.steps)
        ]
        instructions = self.instructions()
        return layout.PROGRAM.pack(
            image.add(b"".join(tensors)),
            *(image.add(b"".join(steps)), len(steps)),
            *(image.add(b"".join(instructions)), len(instructions)),
            *(image.add(plan.state, layout.BUFFER_ALIGNMENT), len(plan.state)),
        )

    def operand(self, address: Address) -> Place:
        if address.input is None or address.input in self.copied:
            return place(address)
        start = self.inputs[address.input].address.offset
        return layout.BASE_ARENA + self.arenas + address.input, address.offset - start

    def tensor(self, name: str, port: Port, copied: bool) -> bytes:
        view, text = view_of(port.tensor, port.address), name.encode()
        return layout.TENSOR.pack(
            *(view.base, view.offset, view.nbytes),
            *(self.image.add(text + b"\0", 1), len(text)),
            *(self.image.add(b"".join(n.to_bytes(4, "little") for n in view.shape)), len(view.shape)),
            *(view.scale or 0, view.zero_point, layout.TYPES.index(view.dtype.name), copied),
        )

    def step(self, step: Step, kernel: int, constants: dict[int, int]) -> bytes:
        places = {index: self.operand(address) for index, address in enumerate(step.operands) if address}
        places |= {index: (layout.BASE_BUNDLE, offset) for index, offset in constants.items()}
        count = round_up(max(places, default=0) + 1, 2)
        assert count <= MAX_OPERANDS, f"{step.name} has {count} operands"
        table = self.image.add(b"".join(layout.ADDRESS.pack(*places.get(index, NOWHERE)) for index in range(count)))
        per_thread = [(i, each.per_thread) for i, each in enumerate(step.operands) if each and each.per_thread]
        ((scratch, stride),) = per_thread or [(0, 0)]
        split = layout.SPLITS.index(step.split)
        return layout.STEP.pack(kernel, table, step.kernel.variant.blocks, count, split, scratch, step.chunk, stride)

    def instructions(self) -> list[bytes]:
        groups = [self.expand(instruction) for instruction in self.plan.instructions] + [[(Op.END, 0, 0)]]
        starts = [0, *accumulate(map(len, groups))]
        return [
            layout.INSTRUCTION.pack(op, small, starts[large] if op == Op.JUMP else large)
            for group in groups
            for op, small, large in group
        ]

    def expand(self, instruction: Instruction) -> list[tuple[int, int, int]]:
        match instruction:
            case Call(index, begin, end):
                step = self.plan.steps[index]
                granule = step.kernel.variant.granule
                most = layout.MAX_ROWS_PER_CALL // granule * granule
                return [(index, min(most, end - row), row) for row in range(begin, end, most)]
            case Branch(target, condition):
                return [*([(Op.TEST, *self.operand(condition))] if condition else []), (Op.JUMP, 0, target)]
            case Enter(depth):
                return [(Op.ENTER, depth, 0)]
            case Repeat(depth, target, trips):
                return [(Op.COUNT, depth, min(trips, 2**32 - 1)), (Op.JUMP, 0, target)]


def _gpu_step(step: GpuStep) -> bytes:
    return layout.STEP.pack(step.first, 0, len(step.launches), 0, layout.SPLITS.index(step.action), 0, 0, 0)


def _written(step: Step) -> list[int]:
    """The operands that a step overwrites."""
    node, in_place = step.kernel.node, step.kernel.in_place
    return [*range(len(node.inputs), len(node.inputs) + len(node.outputs)), *([] if in_place is None else [in_place])]
