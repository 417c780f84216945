"""`edge targets`, `build` and `export`."""

from pathlib import Path
from typing import Any

import click

import edge
from edge.cli.common import FILE, bundle_argument, check_output, json_option, print_json, progress, target_option


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words)


@click.command()
@json_option
def targets(as_json: bool) -> None:
    """List the targets."""
    import msgspec

    from edge.report import table
    from edge.targets import load, names

    found = [load(name) for name in names()]
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        rows = [(t.name, "Linux" if t.os == "linux" else "bare metal", t.arch, t.cores, t.description) for t in found]
        click.echo(table(["Target", "System", "Arch", ">Cores", "Description"], rows))


@click.command()
@click.argument("model", type=FILE)
@target_option
@click.option("-o", "--output", type=FILE, help="The bundle to write.  [default: the model's name with .edge]")
@click.option(
    "--shape",
    metavar="NAME=1x3x224x224",
    multiple=True,
    help="Fix an input's free dimensions. The same name again adds a shape to the bundle.",
)
@click.option(
    "--const", metavar="NAME=VALUE", multiple=True, help="Turn an input into a constant: a number, a list or an .npy."
)
@click.option("--state", metavar="OUT=IN", multiple=True, help="Feed an output back to an input between runs.")
@click.option("--precision", type=_choice("fp32", "fp16", "int8"), help="[default: the model's own types]")
@click.option(
    "--calibration",
    type=FILE,
    help="Typical inputs, for int8: a folder of pictures, .npy or .npz files, or one such file.",
)
@click.option(
    "--rounding",
    type=_choice("nearest", "tflm"),
    help="Of integers; tflm gives TFLite Micro's bits.  [default: nearest]",
)
@click.option("--place", metavar="auto|cpu|gpu", help="Which processor runs the layers.  [default: auto]")
@click.option("--pin", metavar="PATTERN=cpu|gpu", multiple=True, help="Place the nodes whose names match.")
@click.option("--costs", type=FILE, multiple=True, help="Place by the times that `edge profile --json` measured.")
@click.option("--threads", type=int, help="[default: the target's big cores]")
@click.option("--optimize", type=_choice("speed", "memory"), help="[default: speed]")
@click.option("--ram-budget", metavar="96K", help="Take the fastest plan that fits, or fail.")
@click.option("--flash-budget", metavar="512K", help="Give up speed to fit the bundle in this, or fail.")
@click.option("--float-abi", type=_choice("hard", "soft"), help="For Cortex-M; soft uses no FPU and no Helium.")
@click.option("--image", metavar="NAME", help="This input becomes uint8 height x width x channel pixels.")
@click.option("--mean", metavar="R,G,B", help="What the bundle subtracts from pixels, in 0-255 units.")
@click.option("--std", metavar="R,G,B", help="What it then divides them by.")
@click.option("--model-order", type=_choice("rgb", "bgr"), help="What the model expects.  [default: rgb]")
@click.option("--pixel-order", type=_choice("rgb", "bgr"), help="What the caller supplies.  [default: rgb]")
@click.option(
    "--resize",
    type=_choice("stretch", "crop", "letterbox"),
    help="How edge fits picture files to the input.  [default: stretch]",
)
def build(model: Path, target: str, output: Path | None, **options: Any) -> None:
    """Compile an .onnx or .tflite file into a bundle."""
    from edge.report import printable

    output = output or Path(f"{model.stem}.edge")
    check_output(output, model)
    reports: list[object] = []
    with progress("planning") as show:
        bundle = edge.build(model, target, progress=show, report=reports.append, **options)
    bundle.save(output)
    for report in reports:
        click.echo("\n".join(map(printable, f"{report}\n".split("\n"))))
    steps = len(bundle.programs[0].steps)
    sizes = f"{bundle.size:,} bytes, and needs {bundle.ram_bytes:,} bytes of RAM"
    click.echo(printable(f"{output}: {steps} step{'s' * (steps != 1)} for {bundle.target.name}; it is {sizes}"))


@click.command()
@bundle_argument
@click.option("-o", "--output", metavar="DIR", type=FILE, required=True, help="The folder to write.")
@click.option("--name", help="The prefix of the model's C names.  [default: the bundle's file name]")
def export(path: Path, output: Path, name: str | None) -> None:
    """Write a C library, its header and sources, an example and, for Linux, edge-run."""
    from edge.bundle import load
    from edge.export import export

    prefix = export(load(path), output, name or path.stem)
    click.echo(f"{output}: lib{prefix}.a and include/{prefix}_edge.h. Its README.md says how to build the example.")
