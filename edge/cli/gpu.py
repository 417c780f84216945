"""`edge check-gpu`."""

from pathlib import Path

import click

import edge
from edge.cli.common import bundle_argument, json_option, print_json
from edge.errors import EdgeError

COLUMNS = {"step": "Step", "kernel": "Kernel", "items": ">Work-items", "multiply_adds": ">Multiply-adds",
           "bytes_loaded": ">Bytes loaded", "bytes_stored": ">Bytes stored", "arithmetic_cycles": ">Arithmetic",
           "load_store_cycles": ">Load/store", "occupancy": ">Occupancy", "spills": ">Spills"}  # fmt: skip
SUMMED = "multiply_adds", "bytes_loaded", "bytes_stored", "spills"


@click.command("check-gpu")
@bundle_argument
@json_option
@click.option("--only", type=click.Choice(["oclgrind", "mesa"]), help="Leave out the other tool.")
def check_gpu(path: Path, as_json: bool, only: str | None) -> None:
    """Check a bundle's GPU kernels without a GPU.

    Oclgrind looks for races and stray accesses, and counts the work. Mesa's Mali compiler gives the cycles of one pass
    through each kernel, its occupancy and its spills.
    """
    import msgspec

    from edge.report import table
    from edge.sim.gpu import mesa, oclgrind

    bundle = edge.load(path)
    if not bundle.gpu_buffers:
        raise EdgeError(f"{path} runs nothing on a GPU. Build it for a target that has one, with --place gpu.")
    compiled, rows = {} if only == "oclgrind" else mesa.compile_all(bundle), []
    for number, program in enumerate(bundle.programs):
        counts = iter(() if only == "mesa" else oclgrind.check(bundle, number))
        for step, launch in ((each, launch) for each in program.steps for launch in each.launches):
            found = filter(None, (compiled.get((step.processor, launch.name)), next(counts, None)))
            facts = {key: value for each in found for key, value in msgspec.structs.asdict(each).items()}
            rows.append({"program": number, "step": step.name, "kernel": launch.name, "items": launch.items, **facts})
    totals = {key: sum(row[key] for row in rows) for key in SUMMED if key in rows[0]}
    if as_json:
        print_json({"id": bundle.id, "launches": len(rows), **totals, "kernels": rows})
        return
    rows.append({"step": f"{len(rows)} launches", **totals})
    click.echo(table(list(COLUMNS.values()), [[row.get(key) for key in COLUMNS] for row in rows]))
    if only != "mesa":
        click.echo("Oclgrind found no races and no stray accesses.")
