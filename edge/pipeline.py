"""From a model to a bundle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from edge import importers, kernels, passes, targets
from edge.budgets import attempts, over_budget
from edge.bundle import Bundle, link
from edge.errors import CheckError, EdgeError
from edge.files import PathLike
from edge.graph import Array, Graph
from edge.inputs.samples import Reader
from edge.options import Notes, Options, parse
from edge.quantize import Calibration, Report, calibrate, quantize
from edge.sim import open_runner
from edge.targets import Target

# Gives the graph for these input shapes, constant inputs, and outputs that are fed back to inputs.
Source = Callable[[Mapping[str, Sequence[int]], Mapping[str, Any], Mapping[str, str]], Graph]
Progress = Callable[[str, int, int | None], None]  # of the work, how much of it is done, and how much there is


def file_source(model: PathLike) -> Source:
    return partial(importers.load, model)


def build(
    source: Source,
    target: PathLike,
    *,
    progress: Progress = lambda *_: None,
    report: Callable[[Report], object] = lambda _: None,
    library: Any = kernels,
    **given: Any,
) -> Bundle:
    """`report` hears what quantising cost. `library` compiles kernels and packs their weights."""
    options = parse(given)
    core = _target(target, options)
    graphs: list[Graph] = []
    for shapes in options.shape:
        graph = source(shapes, options.const, options.state)
        if not graphs:
            options = msgspec.structs.replace(options, precision=_precision(graph, core, options))
            notes = Notes(options, _calibrate(graph, options, progress, report) if options.precision == "int8" else b"")
        graphs.append(lower(graph, notes))
    for plans, fallbacks in attempts(graphs, core, options):
        bundle = link(plans, core, notes.encode(), partial(progress, "compiling kernels"), library, fallbacks)
        if not (problem := over_budget(bundle, options)):
            return bundle
    raise CheckError(problem)


def lower(graph: Graph, notes: Notes) -> Graph:
    """The graph that a bundle with these notes computes."""
    graph = _with_pixels(graph, notes.options)
    if notes.calibration:
        graph = quantize(graph, msgspec.msgpack.decode(notes.calibration, type=Calibration))
    elif notes.options.precision in ("fp16", "fp32"):
        graph = passes.to_float16(graph) if notes.options.precision == "fp16" else passes.to_float32(graph)
    return passes.lower(graph, notes.options.rounding)


def _with_pixels(graph: Graph, options: Options) -> Graph:
    if not (image := options.image):
        return graph
    return passes.take_pixels(graph, image.name, image.mean, image.std, image.model_order, image.pixel_order)


def _precision(graph: Graph, target: Target, options: Options) -> str | None:
    """Half precision is many times slower than single where it must be emulated, which only the host does, if asked."""
    if options.precision == "fp32" and graph.is_quantized:
        raise EdgeError("this model is quantised, so its precision cannot be raised. Leave out --precision fp32.")
    if {"fullfp16", "mve.fp"} & set(target.features) or (target.gpus and options.place != "cpu"):
        return options.precision
    if options.precision == "fp16" and target.name != "host":
        raise EdgeError(f"the CPU of {target.name} has no half-precision arithmetic. Leave out --precision fp16.")
    has_halves = any(x.dtype == "float16" for node in graph.nodes for x in node.outputs)
    return options.precision or ("fp32" if has_halves else None)


def _calibrate(graph: Graph, options: Options, progress: Progress, report: Callable[[Report], object]) -> bytes:
    if options.calibration is None:
        if graph.is_quantized:
            return b""  # it is quantised already
        raise EdgeError("--precision int8 needs --calibration: a folder of typical pictures, an .npy or an .npz")
    graph = _with_pixels(graph, options)
    samples = (feeds for _, feeds in Reader([graph.inputs], options.image).samples(options.calibration))
    calibration, errors = calibrate(graph, samples, lambda done: progress("calibrating", done, None), _on_host)
    report(errors)
    progress("planning", 0, None)
    return msgspec.msgpack.encode(calibration)


@contextmanager
def _on_host(graph: Graph) -> Iterator[Callable[[Mapping[str, Array]], Mapping[str, Array]]]:
    with open_runner(build(lambda *_: graph, "host")) as runner:
        yield runner.run


def _target(name: PathLike, options: Options) -> Target:
    target = targets.load(name)
    if target.os == "none" and (options.threads or 1) > 1:
        raise EdgeError(f"{target.name} is bare metal, where there are no threads. Leave out --threads.")
    return targets.with_float_abi(target, options.float_abi) if options.float_abi else target
