"""The plans of a session on a model, which are compiled as they are needed."""

from collections.abc import Iterable, Mapping
from typing import Any

from edge import pipeline
from edge.device import Runner
from edge.errors import EdgeError, ValuesNeededError
from edge.files import PathLike
from edge.importers.interface import Input
from edge.inputs.arrays import Feeds, check_names, conform, typed
from edge.options import parse
from edge.session.library import Library, Shelf
from edge.sim import open_runner

MAX_PLANS = 8


class Replanning:
    """Compiles for each new set of shapes, and of the inputs whose content decides a shape."""

    def __init__(
        self, source: pipeline.Source, declared: Iterable[Input], target: PathLike = "host", **options: Any
    ) -> None:
        self.runner: Runner | None = None
        self._shelf = Shelf()
        self._source, self._target, self._options = source, target, options
        self._parsed = parsed = parse(
            {key: value for key, value in options.items() if key not in ("progress", "report")}
        )
        bound = {*parsed.const, *parsed.state.values()}
        self._declared = {each.name: each for each in declared if each.name not in bound}
        self._picture = parsed.image.name if parsed.image else None  # its pixels have one shape
        self._deciding: list[str] = []
        self._runners: dict[object, tuple[Runner, Library]] = {}  # the least recently used first

    def prepare(self, inputs: Mapping[str, Any], stepping: bool) -> tuple[Runner, Feeds]:
        check_names(inputs, self._declared)
        picture = self._picture
        feeds = {n: x if n == picture else typed(n, x, self._declared[n].dtype) for n, x in inputs.items()}
        for name, each in self._declared.items():
            if name != picture and each.shape is not None and feeds[name].ndim + 1 == len(each.shape):
                feeds[name] = feeds[name][None]
        shapes = {name: feeds[name].shape for name in self._declared if name != picture}
        while True:
            key = stepping, *shapes.values(), *(feeds[name].tobytes() for name in self._deciding)
            try:
                known = key in self._runners
                self._runners[key] = self._runners.pop(key) if known else self._open(shapes, feeds, stepping)
                break
            except ValuesNeededError as error:
                if not (more := [name for name in error.inputs if name in shapes and name not in self._deciding]):
                    raise
                self._deciding += more
        self._switch(runner := self._runners[key][0])
        self._trim(MAX_PLANS)
        return runner, conform([runner.program.inputs], {name: feeds[name] for name in runner.program.inputs})[1]

    def declared_shapes(self) -> Runner:
        """The plan for the shapes that the model and the options give, before any run has brought its own."""
        self.runner, library = self._open({}, {}, False)
        shapes = (x.shape for name, x in self.runner.program.inputs.items() if name != self._picture)
        self._runners[False, *shapes] = self.runner, library
        return self.runner

    def free(self) -> None:
        self._trim(1)

    def close(self) -> None:
        self._trim(0)

    def _open(self, shapes: Mapping[str, Any], feeds: Feeds, stepping: bool) -> tuple[Runner, Library]:
        own = {
            "shape": self._parsed.shape[0] | dict(shapes),
            "const": self._parsed.const | {name: feeds[name] for name in self._deciding},
            "depth_first": self._parsed.depth_first and not stepping,
        }
        library = Library(self._shelf)
        bundle = pipeline.build(self._source, self._target, library=library, **{**self._options, **own})
        return open_runner(bundle), library

    def _switch(self, runner: Runner) -> None:
        """The state moves to the new plan."""
        if self.runner and self.runner is not runner:
            state = {name: self.runner.read(view) for name, view in self.runner.program.states.items()}
            if any(runner.program.states[name].shape != array.shape for name, array in state.items()):
                raise EdgeError("these shapes change the shape of the model's state. Use another session for them.")
            for name, array in state.items():
                runner.write(name, array)
        self.runner = runner

    def _trim(self, count: int) -> None:
        spare = [key for key, (runner, _) in self._runners.items() if runner is not self.runner or not count]
        for key in spare[: max(len(self._runners) - count, 0)]:
            self._runners.pop(key)[0].close()
