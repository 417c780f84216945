"""An open model."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from edge.bundle import Bundle, View, load
from edge.device import NativeRunner, Profile, Runner
from edge.errors import EdgeError
from edge.files import PathLike
from edge.graph import Array
from edge.inputs.arrays import Feeds, seeded
from edge.session.fixed import Fixed
from edge.session.stepping import Callback, record

if TYPE_CHECKING:
    from edge.pipeline import Progress
    from edge.session.replanning import Replanning


class Session:
    """Runs a bundle, or a model file, which it compiles for the shapes that it meets with the options of `build`.

    Sessions of one Bundle share its weights. Threads may share a session, but then take turns.
    """

    def __init__(
        self, model: Bundle | PathLike, device: str = "sim", *, progress: Progress = lambda *_: None, **options: Any
    ) -> None:
        self._plans: Fixed | Replanning | None
        if isinstance(model, Bundle) or Path(model).suffix == ".edge":
            if options:
                raise EdgeError(f"a bundle is already built; give {', '.join(options)} to edge.build")
            self._plans = Fixed(
                model if isinstance(model, Bundle) else load(model), device, partial(progress, "uploading")
            )
        elif device != "sim":
            raise EdgeError("a board runs bundles. Give the session one that edge.build made for the board's target.")
        else:
            from edge import importers, pipeline  # running a bundle needs no compiler
            from edge.session.replanning import Replanning

            self._plans = Replanning(
                pipeline.file_source(model), importers.describe(model), progress=progress, **options
            )
        self._lock = threading.RLock()
        self._busy = False
        self._ready: Runner | None = None  # takes inputs like the last ones with no more ado
        self._lent = False  # whether the caller may hold views of the arena

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def bundle(self) -> Bundle:
        """For a model file, the one that was compiled for the latest shapes."""
        return self._runner().bundle

    @property
    def inputs(self) -> dict[str, View]:
        """The shape, dtype, scale and zero_point of each input, for the latest shapes."""
        return dict(self._runner().program.inputs)

    @property
    def outputs(self) -> dict[str, View]:
        return dict(self._runner().program.outputs)

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        copy: bool = True,
        before: Callback | None = None,
        after: Callback | None = None,
        check_nan: bool = False,
    ) -> dict[str, Array]:
        """Inputs are numpy or DLPack arrays, and are left as they are.

        Without `copy` the outputs are views of the arena, which the next run overwrites. `before` and `after` get each
        Step. They may return STOP, and then there are no outputs; `before` may return SKIP.
        """
        stepping = bool(before or after or check_nan)
        with self._lock:
            if self._lent and isinstance(inputs, Mapping):
                inputs = self._detached(inputs)
            runner = self._ready
            if runner and not stepping and _exact(inputs, runner.program.inputs):
                return runner.run(inputs) if copy else self._run_in_place(runner, inputs)
            with self._using() as plans:
                runner, feeds = plans.prepare(inputs, stepping and not check_nan)
                if not stepping:
                    self._ready = runner if feeds.keys() == inputs.keys() else None
                    return runner.run(feeds) if copy else self._run_in_place(runner, feeds)
                if not record(runner, feeds, before, after, check_nan):
                    return {}
                return {name: runner.read(x) for name, x in (runner.program.kept | runner.program.outputs).items()}

    def input_views(self) -> Feeds:
        """The inputs' own places in the arena. Fill them and pass them to `run`, which then copies nothing.

        A run consumes them, so fill them again before the next.
        """
        with self._lock:
            return dict(self._lend(self._runner()).inputs)

    def profile(self, inputs: Mapping[str, Any] | None = None, repeats: int = 10) -> Profile:
        """The cost of each step, on these inputs or on seeded random ones. The state is left as it was."""
        inputs = seeded(self.inputs) if inputs is None else inputs
        with self._using() as plans:
            runner, feeds = plans.prepare(inputs, False)
            return runner.profile(feeds, repeats=repeats)

    def reset(self) -> None:
        """Put the state back to its initial value."""
        with self._using() as plans:
            if plans.runner:
                plans.runner.reset()

    def free_plans(self) -> None:
        """Free what a session on a model file remembers of earlier shapes. It goes on working."""
        with self._using() as plans:
            plans.free()

    def close(self) -> None:
        with self._lock:
            if self._plans:
                with self._using() as plans:
                    self._plans = None
                    plans.close()

    @contextmanager
    def _using(self) -> Iterator[Fixed | Replanning]:
        with self._lock:
            if self._busy:
                raise EdgeError("a callback cannot use the session that is calling it")
            if not self._plans:
                raise EdgeError("the session is closed; open another")
            self._busy, self._ready = True, None
            try:
                yield self._plans
            finally:
                self._busy = False

    def _runner(self) -> Runner:
        if self._plans and self._plans.runner:
            return self._plans.runner
        with self._using() as plans:
            assert not isinstance(plans, Fixed)
            return plans.declared_shapes()

    def _lend(self, runner: Runner) -> NativeRunner:
        if not isinstance(runner, NativeRunner):
            raise EdgeError("only a bundle that runs on the host has an arena to view; use copies")
        self._lent = True
        return runner

    def _run_in_place(self, runner: Runner, feeds: Mapping[str, Array]) -> Feeds:
        native = self._lend(runner)
        for name, place in native.inputs.items():
            place[...] = feeds[name]
        native.invoke()
        return dict(native.outputs)

    def _detached(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """An output view that is fed back could be overwritten by another input before it is read."""
        runner = self._runner()
        assert isinstance(runner, NativeRunner)
        arrays = {name: x for name, x in inputs.items() if type(x) is np.ndarray and x is not runner.inputs.get(name)}
        exposed = [name for name, x in arrays.items() for memory in runner.memories if np.may_share_memory(x, memory)]
        return {**inputs, **{name: inputs[name].copy() for name in exposed}}


def _exact(inputs: Mapping[str, Any], wanted: Mapping[str, View]) -> bool:
    if type(inputs) is not dict or len(inputs) != len(wanted):
        return False
    for name, view in wanted.items():
        x = inputs.get(name)
        if type(x) is not np.ndarray or x.shape != view.shape or x.dtype != view.dtype:
            return False
    return True
