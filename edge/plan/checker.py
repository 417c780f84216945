"""Replays a finished plan on shadow memory, and proves that every call reads what its node's inputs hold.

It shares no logic with the planner. Each shadow cell names the buffer whose element lies there, and how far that
element is from its place in the buffer, so a read is right exactly if all its cells bear the expected name.
"""

from collections.abc import Hashable, Iterator
from math import gcd

import numpy as np

from edge.graph import Array, Buffer, Tensor
from edge.graph.tensor import merge_axes
from edge.plan.program import ALIGNMENT, CPU, Address, Branch, Call, Enter, Plan, Port, Repeat, Step
from edge.sizes import ceil_div

Shadow = dict[Hashable, Array]
GARBAGE = 0


class PlanError(AssertionError):
    """A fault in edge itself."""


def check(plan: Plan) -> None:
    for step in plan.steps:
        _check_kernel(step)
    _check_calls(plan)
    _check_owners(plan)
    _Replay(plan).run()


def _require(holds: object, who: str, fault: str) -> None:
    if not holds:
        raise PlanError(f"the plan is wrong, which is a fault in edge: {who} {fault}")


def _check_kernel(step: Step) -> None:
    kernel, variant, node = step.kernel, step.kernel.variant, step.kernel.node
    tensors = node.inputs + node.outputs
    _require(len(step.operands) == len(tensors) + 2 == len(kernel.rings) + 2, step.name, "lacks operands")
    for index, (x, ring, address) in enumerate(zip(tensors, kernel.rings, step.operands, strict=False)):
        is_input = index < len(node.inputs)
        _require((address is None) == x.is_constant, step.name, "gives a constant an address, or a tensor none")
        _require(is_input or (address and address.input is None), step.name, "writes to an input or a constant")
        if ring:
            by_rows = variant.windows[index] if is_input else x.rows == variant.rows and not variant.accumulator
            _require(by_rows and x.rank >= 3 and set(x.shape[:-3]) <= {1}, step.name, "has a ring without rows")
            _require(not variant.whole_granules or ring % variant.granule == 0, step.name, "wraps within a granule")
    if (shared := kernel.in_place) is not None:
        x, y, out = node.inputs[shared], node.output, len(node.inputs)
        strides = merge_axes(y.shape, x.strides, y.strides)[1] if x.shape == y.shape else [(0,), (1,)]
        alike = strides[0] == strides[1] and x.dtype.itemsize == y.dtype.itemsize
        together = (step.operands[shared], kernel.rings[shared]) == (step.operands[out], kernel.rings[out])
        _require(shared in variant.in_place and alike and together, step.name, "cannot work in place")
    if step.split == "rows":
        _require(not variant.accumulator and step.chunk % variant.granule == 0, step.name, "is split wrongly")


def _check_calls(plan: Plan) -> None:
    """Each step computes each row once, with no jump into the midst of its calls."""
    landings = {each.target for each in plan.instructions if isinstance(each, Branch | Repeat)}
    calls: list[list[tuple[int, int, int]]] = [[] for _ in plan.steps]
    stretch = 0
    for place, call in enumerate(plan.instructions):
        stretch += place in landings or not isinstance(call, Call)
        if isinstance(call, Call):
            calls[call.step].append((call.begin, call.end, stretch))
    for step, ranges in zip(plan.steps, calls, strict=True):
        variant = step.kernel.variant
        _require(ranges, step.name, "is never called")
        begins, ends, stretches = zip(*(ranges if variant.accumulator else sorted(ranges)), strict=True)
        _require((0, *ends) == (*begins, variant.rows) and len(set(ends)) == len(ends), step.name, "misses rows")
        _require(all(begin % variant.granule == 0 for begin in begins), step.name, "begins within a granule")
        _require(len(set(stretches)) == 1, step.name, "is interrupted by a jump")


def _check_owners(plan: Plan) -> None:
    """Each processor touches only what is its own just then. That makes working at once the same as taking turns."""
    handing = {"map": ("device", "queued"), "wait": ("queued", CPU), "unmap": (CPU, "device")}
    initial = ["queued" if buffer.role == "upload" else "device" for buffer in plan.buffers]
    landings = {each.target for each in plan.instructions if isinstance(each, Branch | Repeat)}
    owners = initial[:]
    for place, call in enumerate([*plan.instructions, None] if plan.buffers else ()):
        if place in landings or not isinstance(call, Call):
            _require(owners == initial, f"instruction {place}", "comes before all buffers are handed back")
        if not isinstance(call, Call):
            continue
        step, variant = plan.steps[call.step], plan.steps[call.step].kernel.variant
        for number in {address.buffer for address in step.operands if address}:
            if number is None:
                _require(variant.processor == CPU, step.name, "uses the CPU's memory")
                continue
            buffer = plan.buffers[number]
            own = buffer.role != "arena" if step.kind == "sync" else True
            _require(own and variant.processor in (CPU, buffer.processor), step.name, "uses another's memory")
            side = CPU if variant.processor == CPU else "device"
            before, after = handing[variant.family] if step.kind == "sync" else (side, side)
            _require(owners[number] == before, step.name, "uses a buffer that is not its own just then")
            owners[number] = after
    for port in (*plan.inputs.values(), *plan.outputs.values(), *plan.kept.values()):
        _require(port.address.buffer is None, port.tensor.buffer.name, "is out of the caller's reach")


def _memory(address: Address) -> Hashable:
    return address.memory if address.buffer is None else ("buffer", address.buffer)


class _Replay:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        ports = [*plan.inputs.values(), *plan.outputs.values(), *plan.states.values()]
        tensors = [x for step in plan.steps for x in step.kernel.node.inputs + step.kernel.node.outputs]
        tensors += [port.tensor for port in ports]
        sizes: dict[Hashable, int] = {"state": len(plan.state)}
        sizes.update(enumerate(plan.arenas))
        sizes.update((("buffer", number), buffer.size) for number, buffer in enumerate(plan.buffers))
        self.cell = gcd(ALIGNMENT, *sizes.values(), *(x.dtype.itemsize for x in tensors if not x.is_constant))
        self.shadow: Shadow = {memory: np.zeros(size // self.cell, "uint32") for memory, size in sizes.items()}
        self.names: dict[tuple[Buffer, int], int] = {}
        self.inputs = {port.tensor.buffer: number for number, port in enumerate(plan.inputs.values())}
        self.partial = [Tensor.new("its accumulator", [s.kernel.variant.accumulator], "uint8") for s in plan.steps]

    def run(self) -> None:
        plan = self.plan
        for port in (*plan.inputs.values(), *plan.states.values()):
            self.write(list(self.cells("the caller", port.tensor, port.address)))
        self.expect_whole(plan.inputs)
        self.walk(0, len(plan.instructions))
        for ports in (plan.outputs, plan.kept, plan.states):
            self.expect_whole(ports)

    def expect_whole(self, ports: dict[str, Port]) -> None:
        for name, port in ports.items():
            _require(port.tensor.is_dense, name, "is not dense")
            self.read(f"the caller of {name}", port.tensor, list(self.cells(name, port.tensor, port.address)))

    def walk(self, first: int, stop: int, again: bool = True) -> None:
        """Follows every path at once: where paths join, a cell keeps its name only if it has it on all of them."""
        waiting: dict[int, list[Shadow]] = {}
        reachable = True
        for place in range(first, stop + 1):
            for other in waiting.pop(place, []):
                for memory, cells in self.shadow.items():
                    cells[:] = np.where(cells == other[memory], cells, GARBAGE) if reachable else other[memory]
                reachable = True
            match self.plan.instructions[place] if place < stop else None:
                case Call(step) as call if self.plan.steps[step].kind != "sync":
                    self.call(call)
                case Branch(target, condition, tensor):
                    _require(place < target <= len(self.plan.instructions), f"branch {place}", "goes astray")
                    if condition:
                        assert tensor
                        self.read(f"branch {place}", tensor, list(self.cells("a branch", tensor, condition)))
                    waiting.setdefault(target, []).append({m: cells.copy() for m, cells in self.shadow.items()})
                    reachable = condition is not None
                case Repeat(depth, target):
                    _require(self.plan.instructions[target - 1] == Enter(depth), f"loop {place}", "has no start")
                    if again:  # a second trip finds what the first one overwrote
                        self.walk(target, place, again=False)

    def call(self, call: Call) -> None:
        step = self.plan.steps[call.step]
        kernel, variant, node = step.kernel, step.kernel.variant, step.kernel.node
        reads, stays = [], []
        for index, (x, window) in enumerate(zip(node.inputs, variant.windows, strict=True)):
            if address := step.operands[index]:
                rows = range(x.rows)
                if window and (variant.rows > 1 or kernel.rings[index]):
                    top = call.begin * window.stride - window.before
                    bottom = (call.end - 1) * window.stride - window.before + window.span
                    rows = rows[max(top, 0) : max(bottom, 0)]
                reads.append((x, list(self.cells(step.name, x, address, rows, kernel.rings[index]))))
                if index != kernel.in_place:
                    stays.append(reads[-1])
        writes = []
        for index, y in enumerate(node.outputs, len(node.inputs)):
            address = step.operands[index]
            assert address
            if not variant.accumulator or call.end == variant.rows:
                rows = range(call.begin, call.end) if variant.rows > 1 and not variant.accumulator else range(y.rows)
                _require(len(rows) <= (kernel.rings[index] or y.rows), step.name, "overruns its ring")
                writes.append((y, list(self.cells(step.name, y, address, rows, kernel.rings[index]))))
        scratch, accumulator = step.operands[-2:]
        _require(bool(scratch) >= bool(variant.scratch), step.name, "has no scratch")
        _require(bool(accumulator) >= bool(variant.accumulator), step.name, "has no accumulator")
        if accumulator:
            partial = self.partial[call.step]
            writes.append((partial, [self.bytes(step.name, accumulator, partial.size, self.name(partial.buffer, 0))]))
            if call.begin:
                reads.append(writes[-1])
        for x, parts in reads:
            self.read(step.name, x, parts)
        for _, parts in writes:
            self.write(parts)
        if scratch:
            threads = self.plan.threads if step.split else 1
            _require(threads == 1 or scratch.per_thread >= variant.scratch, step.name, "shares scratch among threads")
            size = scratch.per_thread * (threads - 1) + variant.scratch
            self.write([self.bytes(step.name, scratch, size, GARBAGE)])
        for x, parts in stays + writes if scratch or len(writes) > 1 else stays:
            self.read(f"{step.name}, by the end of its call,", x, parts)

    def read(self, who: str, x: Tensor, parts: list[tuple[Array, int]]) -> None:
        for cells, name in parts:
            _require((cells == name).all(), who, f"does not find {x.buffer.name} where it should be")

    def write(self, parts: list[tuple[Array, int]]) -> None:
        for cells, name in parts:
            cells[...] = name

    def name(self, buffer: Buffer, shift: int) -> int:
        return self.names.setdefault((buffer, shift), len(self.names) + 1)

    def bytes(self, who: str, address: Address, size: int, name: int) -> tuple[Array, int]:
        memory = self.shadow[_memory(address)]
        _require(0 <= address.offset <= len(memory) * self.cell - size, who, "reaches outside its memory")
        _require(address.offset % ALIGNMENT == 0 == address.per_thread % ALIGNMENT, who, "is not aligned")
        return memory[address.offset // self.cell : ceil_div(address.offset + size, self.cell)], name

    def cells(
        self, who: str, x: Tensor, address: Address, rows: range | None = None, ring: int = 0
    ) -> Iterator[tuple[Array, int]]:
        """Where these rows of a tensor lie, in parts that do not wrap, and the name that each part should bear."""
        item, memory = x.dtype.itemsize, self.shadow[_memory(address)]
        _require(address.input == self.inputs.get(x.buffer), who, "mistakes which input it reads")
        _require(address.offset % item == 0, who, "is not aligned")
        rows = range(x.rows) if rows is None else rows
        while rows and x.size:
            place = rows.start % ring if ring else rows.start
            run, rows = rows[: ring - place if ring else None], rows[ring - place if ring else len(rows) :]
            part, pitch = (x.slice(-3, run.start, run.stop), x.strides[-3]) if x.rank >= 3 else (x, 0)
            start = address.offset + place * pitch * item
            axes = sorted(
                ((abs(s) * item, n) for s, n in zip(part.strides, part.shape, strict=True) if s), reverse=True
            )
            low = start + sum(min(s, 0) * (n - 1) for s, n in zip(part.strides, part.shape, strict=True)) * item
            high = low + sum(s * (n - 1) for s, n in axes) + item
            _require(low >= 0 and high <= len(memory) * self.cell, who, "reaches outside its memory")
            shape = [*(n for _, n in axes), item // self.cell]
            strides = [*(s // self.cell * memory.itemsize for s, _ in axes), memory.itemsize]
            cells = np.ndarray(shape, memory.dtype, memory, low // self.cell * memory.itemsize, strides)
            yield cells, self.name(x.buffer, start - part.offset * item)
