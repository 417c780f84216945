"""`edge run` and `edge verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import edge
from edge.cli.common import (
    FILE,
    bundle_argument,
    check_output,
    device_option,
    input_option,
    json_option,
    progress,
    sequence_option,
)
from edge.errors import CheckError, EdgeError


@click.command()
@bundle_argument
@input_option
@click.option("-o", "--output", type=FILE, help="Save the outputs in an .npz, or a single one in an .npy.")
@device_option
@sequence_option
@click.option("--check-nan", is_flag=True, help="Stop at the first step that makes a NaN or an infinity.")
@click.option("--labels", type=FILE, help="The names of the classes, one a line. Prints the top ones.")
def run(
    path: Path,
    inputs: tuple[str, ...],
    output: Path | None,
    device: str,
    sequence: bool,
    check_nan: bool,
    labels: Path | None,
) -> None:
    """Run a bundle."""
    import numpy as np

    from edge.cli import results
    from edge.inputs.array_files import save
    from edge.inputs.labels import class_count, read_labels
    from edge.inputs.samples import Reader

    check_output(output, path, *map(Path, inputs))
    bundle = edge.load(path)
    views = bundle.programs[0].outputs
    if output and output.suffix == ".npy" and len(views) != 1:
        raise EdgeError(f"an .npy holds one array, and the bundle has {len(views)} outputs. Name an .npz.")
    if labels and not class_count(views):
        raise EdgeError("--labels is for classifiers, whose first output is one score for each class")
    names = read_labels(labels, class_count(views)) if labels else None
    if not inputs and bundle.programs[0].inputs:
        raise EdgeError(f"give the bundle's inputs with -i: {', '.join(bundle.programs[0].inputs)}")
    feeds = (reader := Reader.of(bundle)).arguments(inputs)
    with progress("running") as show, edge.Session(bundle, device, progress=show) as session:
        frames, runs = reader.sequence(feeds) if sequence else [feeds], []
        for frame in frames:
            runs.append(session.run(frame, check_nan=check_nan))
            show("running the sequence" if sequence else "running", len(runs), len(frames))
    outputs = {name: np.stack([each[name] for each in runs]) for name in runs[0]} if sequence else runs[0]
    if output:
        save(output, outputs)
    click.echo(results.top_classes(runs[-1], views, names) if names else results.outputs(outputs, views))


@click.command()
@bundle_argument
@click.argument("model", type=FILE)
@input_option
@click.option("--data", type=FILE, help="A folder of pictures, .npy or .npz files, or one array with many samples.")
@device_option
@sequence_option
@click.option(
    "--truth", type=FILE, help="Each sample's class: lines of `FILE CLASS`, or numbers in the samples' order."
)
@click.option("--min-accuracy", type=float, metavar="0.9", help="Fail if a smaller share of the samples is right.")
@click.option(
    "--max-error", type=click.FloatRange(0), metavar="0.05", help="Fail if an output's relative L2 error is higher."
)
@click.option("--layers", is_flag=True, help="Show every layer's error.")
@json_option
def verify(
    path: Path, model: Path, inputs: tuple[str, ...], data: Path | None, layers: bool, as_json: bool, **settings: Any
) -> None:
    """Compare a bundle with its model's own runtime, layer by layer.

    With no input it uses seeded random ones.
    """
    import msgspec

    from edge.cli import results
    from edge.inputs.samples import Reader

    if inputs and data:
        raise EdgeError("give either -i or --data, not both")
    bundle = edge.load(path)
    samples: Any = data
    if inputs:
        samples = (reader := Reader.of(bundle)).arguments(inputs)
        samples = reader.sequence(samples) if settings["sequence"] else samples
    with progress("comparing") as show:
        verdict = edge.verify(bundle, model, samples, progress=show, **settings)
    if as_json:  # msgspec writes an infinite error as null, which is JSON
        click.echo(msgspec.json.format(msgspec.json.encode({"passed": verdict.passed, **asdict(verdict)})))
    else:
        click.echo(results.verdict(verdict, layers))
    if not verdict.passed:
        raise CheckError("\n".join(verdict.failures))
