"""Inner loops as assembly for the Cortex-A53 and A55, where LLVM's order is far from the peak.

These cores load 64 bits a cycle, and the A53 cannot pair a vector load with a 128-bit multiply. It can pair a load
into a general register with one, and a vector load with a move from a general register. So half of each operand
travels through a general register, and 128 bits cost one cycle instead of two. On the A55 they cost none.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np

from edge.graph import DType
from edge.kernels.isa.portable import Isa, Product, Taps, Term, Work
from edge.kernels.vectors import powers_of_two
from edge.sizes import ceil_div

if TYPE_CHECKING:
    from edge.kernels.function import Function
    from edge.kernels.values import Pointer, Value

Stage = Literal["carry", "load", "move"]  # into a general register; into a vector one; from one to the other
CARRIERS = range(9, 16)
MAX_POINTERS = 16
REACH = 32752  # of an offset in a load
LOOKAHEAD = 24
LOAD_LATENCY, MOVE_LATENCY = 3, 2
TEMPORARIES = 4  # products in flight between SMULL and SADALP
MULTIPLIES_PER_TRIP = 320  # the pipeline refills at each trip
PREFETCH_BYTES = 256
SCALAR_REGISTERS = {1: "b", 2: "h", 4: "s", 8: "d", 16: "q"}


@dataclass(eq=False)
class Operand:
    """Bytes on their way into a vector register, by the stages that are left."""

    stages: deque[tuple[Stage, str]]  # {v} stands for the vector register, and {x} for the general one
    register: int = -1
    carrier: int = -1
    ready: int = 0  # the cycle at which the next stage, or a multiply, can use what the last one gave
    uses: int = 0

    @staticmethod
    def of(pointer: int, offset: int, size: int, spread: bool = False, carried: bool = False) -> Operand:
        """`spread` repeats 16 bits over 64. Half of all narrow operands should be `carried`, to pair with the rest."""
        address = f"[${pointer}, #{offset}]"
        stages: list[tuple[Stage, str]] = [("load", f"ldr {SCALAR_REGISTERS[min(size, 8)]}{{v}}, {address}")]
        if size == 16:
            stages = [("carry", f"ldr x{{x}}, [${pointer}, #{offset + 8}]"), *stages, ("move", "mov v{v}.d[1], x{x}")]
        elif spread and carried:
            stages = [("carry", f"ldrh w{{x}}, {address}"), ("move", "dup v{v}.4h, w{x}")]
        elif spread:
            stages = [("carry", f"add x{{x}}, ${pointer}, #{offset}"), ("load", "ld1r {{v{v}.4h}}, [x{x}]")]
        elif carried:
            stages = [("carry", f"ldr x{{x}}, {address}"), ("move", "fmov d{v}, x{x}")]
        return Operand(deque(stages))


@dataclass(frozen=True)
class Multiply:
    text: str  # {0} and {1} stand for the registers of its operands
    operands: tuple[Operand, ...] = ()


class Scheduler:
    """Keeps the multiplies in order, and each cycle fetches what fits beside them, in the order of need."""

    def __init__(self, multiplies: list[Multiply], registers: range, pairs_freely: bool) -> None:
        self.multiplies, self.pairs_freely = multiplies, pairs_freely
        self.registers, self.carriers = deque(registers), deque(CARRIERS)
        self.waiting = list(dict.fromkeys(operand for each in multiplies for operand in each.operands))
        for operand in (operand for each in multiplies for operand in each.operands):
            operand.uses += 1
        self.lines: list[str] = []
        self.now = 0

    def run(self, prefetches: list[str]) -> list[str]:
        for multiply in self.multiplies:
            while any(operand.stages or operand.ready > self.now for operand in multiply.operands):
                assert self.registers or all(each.register >= 0 for each in multiply.operands), "out of registers"
                self._fetch_cycle()
            while not self.pairs_freely and self._next("load") and self._next("move"):
                self._fetch_cycle("load")
            self.lines.append(multiply.text.format(*(operand.register for operand in multiply.operands)))
            for operand in multiply.operands:
                operand.uses -= 1
                self.registers.extend([] if operand.uses else [operand.register])
            if not self._advance("carry", *("load", "move") * self.pairs_freely) and prefetches:
                self.lines.append(prefetches.pop(0))
            self.now += 1
        return self.lines

    def _fetch_cycle(self, *memory_stages: Stage) -> None:
        self._advance("move")
        self._advance(*(memory_stages or ("carry", "load")))
        self.now += 1

    def _next(self, *stages: Stage) -> Operand | None:
        """The first operand that can take one of these stages now, without taking a register from an earlier one."""
        registers, carriers = len(self.registers), len(self.carriers)
        for operand in self.waiting[:LOOKAHEAD]:
            stage = operand.stages[0][0]
            registers, carriers = registers - (operand.register < 0), carriers - (stage == "carry")
            room = carriers >= 0 if stage == "carry" else operand.register >= 0 or registers >= 0
            if stage in stages and room and (operand.ready <= self.now or len(operand.stages) == 2):
                return operand
        return None

    def _advance(self, *stages: Stage) -> bool:
        if operand := self._next(*stages):
            stage, text = operand.stages.popleft()
            if stage == "carry":
                operand.carrier = self.carriers.popleft()
            elif operand.register < 0:
                operand.register = self.registers.popleft()
            self.lines.append(text.format(v=operand.register, x=operand.carrier))
            operand.ready = self.now + (LOAD_LATENCY if text.startswith("ld") else MOVE_LATENCY)
            if not operand.stages:
                self.waiting.remove(operand)
                self.carriers.extend([operand.carrier] if operand.carrier >= 0 else [])
        return bool(operand)


def _pairs_freely(isa: Isa) -> bool:
    return isa.target.cpu != "cortex-a53"


def _clobbers(registers: int) -> list[str]:
    return [*(f"v{number}" for number in range(registers)), *(f"x{number}" for number in CARRIERS)]


@dataclass(frozen=True)
class Scheduled(Product):
    """The same products and packing as `neon.ByLane`, or with a group of 2 as `neon.Pairs`."""

    @property
    def widens_pairs(self) -> bool:
        return self.group == 2

    def unroll(self, pixels: int, vectors: int) -> int:
        return self.run * max(MULTIPLIES_PER_TRIP // (pixels * vectors * (self.run + self.widens_pairs)), 1)

    def fits(self, pixels: int, vectors: int) -> bool:
        held = self.run * (min(pixels, vectors) + 2) + TEMPORARIES if self.widens_pairs else pixels + 3
        return pixels * vectors + held <= self.isa.registers and pixels <= 8

    def work(self, pixels: int, vectors: int) -> Work:
        """In `Isa.cycles` a load takes two cycles."""
        if self.widens_pairs:
            return Work(pixels * vectors * (self.run + 1), self.run * (pixels + vectors) / 4)
        halved = self.weight_dtype == "int16"  # its weights fill half a register
        loads = pixels + vectors * self.run / (1 + halved)
        multiplies = pixels * vectors * self.run
        return Work(max(multiplies, 3 * loads)) if _pairs_freely(self.isa) else Work(multiplies, loads / 2)

    def start(self, biases: Sequence[Pointer], pixels: int) -> list[Value]:
        return [bias.load(self.lanes) for bias in biases] * pixels

    def zeros(self, f: Function, dtype: DType, count: int) -> list[Value]:
        """Each by itself, or LLVM may keep one zero on the stack and copy them all through memory."""
        clear = f'%r = call {f.const(0, dtype, self.lanes).llvm_type} asm sideeffect "movi $0.2d, #0", "=w"()'
        return [f.llvm(clear, dtype, self.lanes) for _ in range(count)]

    def steps(self, sums: list[Value], xs: Sequence[Pointer], weights: Pointer, length: int) -> list[Value]:
        lines, used = _assemble(self, len(xs), len(sums) // len(xs), ceil_div(length, self.group))
        return weights.f.assembly(lines, sums, "w", [*xs, weights], _clobbers(used))

    def by_lane(self, pixels: int, vectors: int, groups: int) -> Iterator[Multiply]:
        unit = self.group * self.weight_dtype.itemsize
        template = {
            "float32": "fmla ${sum}.4s, v{{0}}.4s, v{{1}}.s[{lane}]",
            "float16": "fmla ${sum}.8h, v{{0}}.8h, v{{1}}.h[{lane}]",
            "int8": "sdot ${sum}.4s, v{{0}}.16b, v{{1}}.4b[{lane}]",
            "int16": "smlal{half} ${sum}.4s, v{{0}}.{shape}, v{{1}}.h[{lane}]",
        }[self.weight_dtype.name]
        sums, width, w = pixels * vectors, self.lanes * unit, None
        for first, count in powers_of_two(groups, self.run):
            xs = [Operand.of(sums + i, first * unit, count * unit) for i in range(pixels)]
            for lane, j in np.ndindex(count, vectors):
                offset = ((first + lane) * vectors + j) * width
                upper = offset % 16 > 0
                w = w if upper and w else Operand.of(sums + pixels, offset, min(groups * vectors * width - offset, 16))
                for i, x in enumerate(xs):
                    text = template.format(
                        sum=i * vectors + j, lane=lane, half="2" * upper, shape="8h" if upper else "4h"
                    )
                    yield Multiply(text, (w, x))

    def by_pairs(self, pixels: int, vectors: int, groups: int) -> Iterator[Multiply]:
        """Each SADALP comes a few instructions after its products."""
        sums, pending, number = pixels * vectors, deque[Multiply](), 0
        places = list(np.ndindex(pixels, vectors))
        for first, count in powers_of_two(groups, self.run):
            ks = range(first, first + count)
            xs = [[Operand.of(sums + i, 2 * k, 2, True, (i * count + k) % 2 > 0) for k in ks] for i in range(pixels)]
            ws = [
                [Operand.of(sums + pixels, 8 * (k * vectors + j), 8, False, (j * count + k) % 2 > 0) for k in ks]
                for j in range(vectors)
            ]
            for i, j in places if vectors < pixels else sorted(places, key=lambda place: place[::-1]):
                temporary, number = number % TEMPORARIES, number + 1
                for name, w, x in zip(("smull", "smlal"), ws[j], xs[i], strict=False):
                    yield Multiply(f"{name} v{temporary}.8h, v{{0}}.8b, v{{1}}.8b", (w, x))
                pending.append(Multiply(f"sadalp ${i * vectors + j}.4s, v{temporary}.8h"))
                if len(pending) == TEMPORARIES - 1:
                    yield pending.popleft()
        yield from pending


@lru_cache(maxsize=256)
def _assemble(product: Scheduled, pixels: int, vectors: int, groups: int) -> tuple[list[str], int]:
    """The instructions, and how many vector registers from v0 up they overwrite."""
    used = min(product.isa.registers - pixels * vectors, 16)  # a 16-bit lane must be one of v0 to v15
    multiplies = (product.by_pairs if product.widens_pairs else product.by_lane)(pixels, vectors, groups)
    weight_bytes = groups * vectors * product.lanes * product.group * product.weight_dtype.itemsize
    prefetches = [
        f"prfm pldl1keep, [${pixels * vectors + pixels}, #{PREFETCH_BYTES + line}]"
        for line in range(0, weight_bytes, 64)
    ]
    registers = range(TEMPORARIES * product.widens_pairs, used)
    return Scheduler(list(multiplies), registers, _pairs_freely(product.isa)).run(prefetches), used


@dataclass(frozen=True)
class ScheduledTaps(Taps):
    """For floats."""

    streaming_registers = 6

    def stencil(
        self, bias: Pointer, count: int, sources: Sequence[Pointer], terms: Sequence[Term], channels: int
    ) -> list[Value]:
        size, free = self.weight_dtype.itemsize, range(self.isa.registers - count)
        offsets = {place: place[1] * size for term in terms for place in (term.x, term.w)}
        reachable = all(offset % 8 == 0 and 0 <= offset < REACH for offset in offsets.values())
        if channels < self.channels or not reachable or len(sources) > MAX_POINTERS or _most_in_use(terms) > len(free):
            return super().stencil(bias, count, sources, terms, channels)
        operands = {place: Operand.of(count + place[0], offset, 16) for place, offset in offsets.items()}
        shape = "4s" if size == 4 else "8h"
        text = f"fmla $%d.{shape}, v{{0}}.{shape}, v{{1}}.{shape}"
        multiplies = [Multiply(text % term.sum, (operands[term.x], operands[term.w])) for term in terms]
        lines = Scheduler(multiplies, free, _pairs_freely(self.isa)).run([])
        return bias.f.assembly(lines, [bias.load(self.channels)] * count, "w", sources, _clobbers(len(free)))

    def stencil_work(self, multiplies: int, loads: int, sums: int) -> Work:
        return (
            Work(max(multiplies, 3 * loads) + sums) if _pairs_freely(self.isa) else Work(multiplies + sums, loads / 2)
        )


def _most_in_use(terms: Sequence[Term]) -> int:
    last = {place: number for number, term in enumerate(terms) for place in (term.x, term.w)}
    held, most = set[tuple[int, int]](), 0
    for number, term in enumerate(terms):
        held = {place for place in held if last[place] >= number} | {term.x, term.w}
        most = max(most, len(held))
    return most
