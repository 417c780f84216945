"""The layers that lose the most against the core's arithmetic peak."""

from collections.abc import Iterator, Sequence

from edge.bundle import Bundle
from edge.device import Cost, Profile
from edge.graph import spelled
from edge.report import profile_json

HEADINGS = (">Step", "Kernel", "Input", "Output", ">Cycles", ">Of the run", ">Of peak")


def shares(bundle: Bundle, cycles: Sequence[int]) -> tuple[float, list[float]]:
    """Of the peak: for the whole run, and for each step."""
    total, *steps = (Cost(each / bundle.target.clock_mhz / 1e6) for each in (sum(cycles), *cycles))
    facts = profile_json(bundle, Profile("modelled", total, steps))
    return facts["share_of_peak"] or 0, [step["share_of_peak"] or 0 for step in facts["steps"]]


def worst(bundle: Bundle, cycles: Sequence[int], count: int) -> Iterator[tuple[object, ...]]:
    steps, (_, busy) = bundle.programs[0].steps, shares(bundle, cycles)
    for index in sorted(range(len(steps)), key=lambda index: cycles[index] * (busy[index] - 1))[:count]:
        step, part = steps[index], cycles[index] / (sum(cycles) or 1)
        shapes = [
            view and spelled(view.shape).removeprefix("1x") for view in (*step.inputs, None)[:1] + step.outputs[:1]
        ]
        yield index, step.family, *shapes, cycles[index], f"{part:.0%}", f"{busy[index]:.0%}" if step.macs else None
