"""What `edge inspect` says about a bundle."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from edge.bundle import Bundle, Program, Step, View
from edge.graph import spelled
from edge.plan.program import CPU, live_at_peak
from edge.report.text import printable, table

Json = dict[str, Any]
LISTED_AT_PEAK = 12


def inspect_json(bundle: Bundle) -> Json:
    """The first program's keys stand at the top, and those of any others under `other_programs`."""
    first, *others = (_program(program) for program in bundle.programs)
    memories = zip(bundle.target.memories, bundle.arenas, strict=False)
    return {
        "id": bundle.id,
        "target": bundle.target.name,
        "clock_mhz": bundle.target.clock_mhz,
        "file_bytes": bundle.size,
        "ram_bytes": bundle.ram_bytes,
        "stack_bytes": bundle.stack_bytes,
        "code_bytes": bundle.code_bytes,
        "weight_bytes": bundle.weight_bytes,
        "context_bytes": bundle.context_bytes,
        "arenas": [{"memory": memory.name, "bytes": size} for memory, size in memories],
        "gpu_bytes": sum(bundle.gpu_buffers),
        "cpu_fallback": bool(bundle.fallbacks),
        **first,
        "other_programs": others,
    }


def inspect_text(bundle: Bundle) -> str:
    facts = inspect_json(bundle)
    arenas = [f"{each['bytes']:,} of arena in {each['memory']}" for each in facts["arenas"]]
    arenas += [f"{facts['gpu_bytes']:,} of GPU buffers"] * bool(bundle.gpu_buffers)
    sizes = [
        ("RAM", bundle.ram_bytes, ", ".join([*arenas, f"{bundle.context_bytes:,} of context and state"])),
        ("Stack", bundle.stack_bytes, None),
        ("File", bundle.size, f"{bundle.weight_bytes:,} of weights, {bundle.code_bytes:,} of code"),
    ]
    threads = f"{bundle.threads} thread{'s' * (bundle.threads != 1)}"
    fallback = ", with a plan for the CPU alone in case no GPU works" * facts["cpu_fallback"]
    parts = [
        printable(f"Bundle {bundle.id} for {bundle.target.name}, {threads}{fallback}"),
        table(["", ">Bytes", "Of which"], sizes),
    ]
    for number, program in enumerate(programs := [facts, *facts["other_programs"]], 1):
        parts += [f"Program {number} of {len(programs)}"] * (len(programs) > 1) + _program_text(program)
    return "\n\n".join(part for part in parts if part)


def _program(program: Program) -> Json:
    step, live = live_at_peak(program.allocations)
    return {
        "inputs": _ports(program.inputs),
        "outputs": _ports(program.outputs),
        "states": _ports(program.states),
        "threads": program.threads,
        "state_bytes": program.state_bytes,
        "peak_bytes": sum(program.arenas),
        "lower_bound_bytes": program.lower_bound,
        "peak_step": step,
        "live_at_peak": [asdict(each) for each in live],
        "allocations": [asdict(each) for each in program.allocations],
        "steps": [_step(*each) for each in zip(program.steps, _starts(program.steps), strict=True)],
    }


def _starts(steps: Sequence[Step]) -> Iterator[int]:
    """The modelled cycle at which each step begins. Accelerators work through their queues while the CPU goes on."""
    clocks: dict[str, int] = defaultdict(int)
    mapped: dict[str, int] = {}
    for step in steps:
        start = max(clocks[step.processor], clocks[CPU])
        if step.kind == "sync" and step.family == "wait":
            start = clocks[CPU] = max(clocks[CPU], mapped.get(step.name, 0))
        else:
            clocks[step.processor] = start + step.cycles
            if step.kind == "sync" and step.family == "map":
                mapped[step.name] = start
        yield start


def _ports(views: dict[str, View]) -> list[Json]:
    return [
        {**_tensor(view), "name": name, "scale": view.scale, "zero_point": view.zero_point}
        for name, view in views.items()
    ]


def _tensor(view: View) -> Json:
    return {"name": view.name, "shape": list(view.shape), "dtype": view.dtype.name}


def _step(step: Step, start: int) -> Json:
    return {
        "name": step.name,
        "kind": step.kind,
        "processor": step.processor,
        "reason": step.reason,
        "nodes": list(step.nodes),
        "op": step.op,
        "kernel": step.family,
        "macs": step.macs,
        "planned_start": start,
        "planned_cycles": step.cycles,
        "calls": step.calls,
        "split": step.split,
        "outputs": [{**_tensor(view), "ring_rows": view.ring} for view in step.outputs],
    }


def _program_text(program: Json) -> list[str]:
    ports = [
        (
            role,
            port["name"],
            _type(port),
            port["scale"] and f"scale {port['scale']:.6g}, zero point {port['zero_point']}",
        )
        for role in ("input", "output", "state")
        for port in program[role + "s"]
    ]
    steps = [
        (
            number,
            step["name"],
            step["kernel"] if step["kind"] in ("compute", "sync") else step["kind"],
            step["processor"] + (f", threads by {step['split']}" if step["split"] else ""),
            ", ".join(map(_type, step["outputs"])),
            step["outputs"][0]["ring_rows"] or None if step["outputs"] else None,
            step["calls"],
            step["macs"] or None,
            step["reason"],
        )
        for number, step in enumerate(program["steps"])
    ]
    live = program["live_at_peak"]
    listed = [(each["size"], each["kind"], each["name"]) for each in live[:LISTED_AT_PEAK]]
    if rest := live[LISTED_AT_PEAK:]:
        listed.append((sum(each["size"] for each in rest), "", f"{len(rest):,} more"))
    peak = (
        f"The arena peaks at {program['peak_bytes']:,} bytes, and its lower bound is {program['lower_bound_bytes']:,}."
    )
    if sum(each["size"] for each in live) > program["lower_bound_bytes"]:
        peak += " An output there reuses the bytes of its input."
    return [
        table(["", "Name", "Type", "Quantisation"], ports),
        table([">#", "Step", "Kernel", "On", "Output", ">Ring rows", ">Calls", ">MACs", "Why there"], steps),
        peak,
        table([">Bytes", "Kind", f"Live at the peak, in step {program['peak_step']}"], listed),
    ]


def _type(tensor: Json) -> str:
    return f"{tensor['dtype']} {spelled(tensor['shape'])}"
