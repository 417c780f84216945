"""Runs samples through a bundle and through its model, and judges the difference."""

from functools import partial
from pathlib import Path

import numpy as np

from edge import importers, pipeline
from edge.bundle import Bundle
from edge.device import Runner
from edge.errors import CheckError, EdgeError
from edge.files import PathLike
from edge.graph import Graph, ops, spelled
from edge.inputs.arrays import Feeds, conform, real, seeded
from edge.inputs.labels import Truth, class_count
from edge.inputs.samples import Data, Reader
from edge.options import Notes, Options
from edge.passes.parts import parts
from edge.quantize.distance import Distance
from edge.session.stepping import record
from edge.sim import open_runner
from edge.verification.layers import Judge, Layer
from edge.verification.original import Original
from edge.verification.verdict import Output, Verdict

FP32_ERROR, FP16_ERROR = 1e-4, 0.03  # relative L2
CALIBRATED_ERROR = 0.3  # for a float model that edge quantised
RANDOM_SAMPLES = 3
FOLLOWED_RUNS = 8  # of a sequence are compared layer by layer


def verify(
    bundle: Bundle,
    model: PathLike,
    data: Data | None = None,
    *,
    device: str = "sim",
    sequence: bool = False,
    truth: PathLike | None = None,
    max_error: float | None = None,
    min_accuracy: float | None = None,
    progress: pipeline.Progress = lambda *_: None,
) -> Verdict:
    """`data` is a file or a folder of samples, one dict of inputs, or many. Without it they are seeded and random.

    Samples start from the initial state, unless they are a `sequence`.
    """
    if truth is not None and data is None:
        raise EdgeError("--truth gives the classes of samples, so it needs --data")
    if max_error is not None and not max_error >= 0:
        raise EdgeError("--max-error is a relative error, such as 0.05")
    if min_accuracy is not None and (truth is None or not 0 <= min_accuracy <= 1):
        raise EdgeError("--min-accuracy is a share from 0 to 1, such as 0.9, and needs --truth")
    count = class_count(bundle.programs[0].outputs)
    if truth is not None and not count:
        raise EdgeError("--truth is for classifiers, whose first output is one score for each class")
    answers = None if truth is None else Truth(truth, count)
    reader, random_inputs = Reader.of(bundle), data is None
    stateful = bool(bundle.programs[0].states)
    sequence = stateful and (sequence or random_inputs)
    if data is None:
        seeds = range(FOLLOWED_RUNS if stateful else RANDOM_SAMPLES)
        data = (seeded(signature, seed) for signature in reader.signatures for seed in seeds)
    names: list[str] = []
    comparisons: dict[int, Comparison] = {}
    classes, last = [], 0
    with open_runner(bundle, device, progress=partial(progress, "uploading")) as runner:
        for name, given in reader.samples(data):
            if answers:
                answers.expect(name)
            index, feeds = conform(reader.signatures, given)
            runner.select(index)
            if index not in comparisons:
                comparisons[index] = Comparison(runner, Path(model), index)
            comparison = comparisons[index]
            if not sequence or not comparison.samples:
                comparison.reset()
            elif index != last:
                raise EdgeError("the samples of a sequence must have one shape to be verified; verify each by itself")
            classes.append(comparison.add(feeds, layers=comparison.samples < (FOLLOWED_RUNS if sequence else 1)))
            last = index
            names.append(name)
            progress("comparing samples", len(names), None)
        if not names:
            raise EdgeError("there are no samples to verify")
        for index, comparison in comparisons.items() if not sequence else ():
            runner.select(index)
            comparison.examine_worst()

    verdicts = [comparison.verdict(max_error, random_inputs) for comparison in comparisons.values()]
    verdict = next((each for each in verdicts if not each.passed), verdicts[0])
    verdict.samples = len(names)
    if count:
        ours, theirs = np.array(classes).T
        verdict.agreement = float(np.mean(ours == theirs))
    if answers:
        right = answers.of(names)
        verdict.accuracy, verdict.reference_accuracy = float(np.mean(ours == right)), float(np.mean(theirs == right))
        if min_accuracy is not None and verdict.accuracy < min_accuracy:
            verdict.failures.append(f"accuracy is {verdict.accuracy:.2%}, and must be at least {min_accuracy:.2%}")
    return verdict


class Comparison:
    """One of the bundle's programs beside the model."""

    def __init__(self, runner: Runner, model: Path, index: int) -> None:
        notes = Notes.decode(runner.bundle.notes)
        self.runner, self.program, self.options = runner, runner.program, (options := notes.options)
        imported = importers.load(model, options.shape[index], options.const, options.state)
        self.quantised = any(
            x.quant or (x.dtype.kind in "iu" and x.dtype.itemsize <= 2) for node in imported.nodes for x in node.outputs
        )
        self.integer = all(x.dtype.kind != "f" for node in imported.nodes for x in node.inputs)
        self.calibrated = bool(notes.calibration)
        self.tolerance = FP16_ERROR if _is_coarse(imported, options, model) else FP32_ERROR
        self.judge = Judge(pipeline.lower(imported, notes), self.tolerance, faithful=not self.calibrated)
        _require_same_interface(self.judge.graph, runner)
        self.original = Original(
            model, imported, options, options.shape[index], [*self.program.layers, *self.program.states]
        )
        self.parts = parts(imported)
        self.distances = {name: Distance(self.parts.get(name)) for name in self.program.outputs}
        self.layers: list[Layer] = []
        self.samples = 0
        self._worst: tuple[float, Feeds | None] = 0.0, None

    def reset(self) -> None:
        for each in (self.runner, self.original, self.judge):
            each.reset()

    def add(self, feeds: Feeds, layers: bool) -> tuple[int, int]:
        """Compares one sample, and gives the top class of each side."""
        wanted = self.original.run(feeds)
        got = self._run_by_layers(feeds, wanted) if layers else self.runner.run(feeds)
        error = 0.0
        for name, view in self.program.outputs.items():
            if wanted[name].size != got[name].size:
                shapes = f"{spelled(view.shape)} in the bundle, and {spelled(wanted[name].shape)}"
                raise CheckError(f"output {name!r} is {shapes} in {self.original.name}")
            pair = real(got[name], view), real(wanted[name], view)
            self.distances[name].add(*pair)
            error = max(error, Distance(self.parts.get(name)).add(*pair).relative)
        if error > self._worst[0]:
            self._worst = error, None if layers else feeds
        self.samples += 1
        if not class_count(self.program.outputs):
            return 0, 0
        scores = next(iter(self.program.outputs))
        return int(got[scores].argmax()), int(wanted[scores].argmax())

    def examine_worst(self) -> None:
        """A fault may show on some inputs only."""
        error, feeds = self._worst
        if feeds is not None and error > self.tolerance and not any(layer.fault for layer in self.layers):
            self.reset()
            self._run_by_layers(feeds, self.original.run(feeds))

    def verdict(self, max_error: float | None, random_inputs: bool) -> Verdict:
        reference = self.original.name
        same_bits = self.integer and self.options.rounding == "tflm" and reference == "TFLite Micro"
        tolerance = 0 if same_bits else None if self.quantised else self.tolerance
        if self.calibrated:  # noise lies outside the ranges that it was calibrated for
            tolerance = None if random_inputs else CALIBRATED_ERROR
        limit = tolerance if max_error is None else max_error
        outputs = [Output(name, each.relative, each.largest, limit) for name, each in self.distances.items()]
        failures = [
            f"output {each.name!r} is off by {each.error:.2g} (relative L2), and the limit is {limit:g}"
            for each in outputs
            if limit is not None and each.error > limit
        ]
        faulty = next((layer for layer in self.layers if layer.fault), None)
        if faulty:
            failures.insert(0, f"layer {faulty.name!r} is at fault: {faulty.fault}")
        beyond = (each for each in self.layers if failures and limit is not None and each.error > limit)
        first = (
            faulty
            or next(beyond, None)
            or next((each for each in self.layers if each.steps or each.error > self.tolerance), None)
        )
        return Verdict(reference, self.samples, random_inputs, outputs, self.layers, first, failures=failures)

    def _run_by_layers(self, feeds: Feeds, wanted: Feeds) -> Feeds:
        state = {name: self.runner.read(view) for name, view in self.program.states.items()}
        recording = record(self.runner, feeds)
        assert recording
        for name, array in state.items():
            self.runner.write(name, array)
        outputs = self.runner.run(feeds)  # without pauses, which could hide a race
        outputs |= {name: self.runner.read(view) for name, view in self.program.states.items()}
        layers = self.judge.compare(feeds, state, recording.layers(), outputs, wanted)
        if not self.layers or any(each.fault for each in layers) > any(each.fault for each in self.layers):
            self.layers = layers
        return outputs


def _is_coarse(graph: Graph, options: Options, model: Path) -> bool:
    """Whether either side computes float layers in less than fp32."""
    halves = any(x.dtype == "float16" for node in graph.nodes for x in node.outputs)
    # Given int8 weights and float activations, LiteRT rounds the activations to int8 too.
    hybrid = any(isinstance(n.op, ops.Conv) and n.inputs[1].quant and not n.inputs[0].quant for n in graph.nodes)
    return options.precision == "fp16" or halves or (hybrid and importers.format_of(model) == "tflite")


def _require_same_interface(graph: Graph, runner: Runner) -> None:
    for role, ours, theirs in (
        ("inputs", runner.program.inputs, graph.inputs),
        ("outputs", runner.program.outputs, graph.outputs),
    ):
        bundle, model = (
            ", ".join(f"{name} ({x.dtype} {spelled(x.shape)})" for name, x in side.items()) for side in (ours, theirs)
        )
        if bundle != model:
            raise CheckError(f"the bundle is not of this model: its {role} are {bundle}, and the model's are {model}")
