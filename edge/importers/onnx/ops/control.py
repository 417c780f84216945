"""If, Loop and Scan: folded or unrolled where that is known and short, and otherwise left to the runner."""

from collections.abc import Sequence
from typing import Any

from edge.errors import UnsupportedError
from edge.graph import Builder, Tensor, limits
from edge.importers.lowering import control
from edge.importers.lowering.indexing import scatter_rows
from edge.importers.lowering.movement import axis_of, flip, move_axis, stack
from edge.importers.onnx.bounded import first
from edge.importers.onnx.protos import Body
from edge.importers.onnx.registry import Ints, NotConstantError, op
from edge.importers.onnx.scope import BlockedError, Scope

UNROLLED_TRIPS = 16
TRUE = Tensor.constant(True)


def _tensors(b: Builder, values: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(x, Tensor) for x in values):
        raise ValueError("it passes on a value that is not a tensor of fixed shape")
    return [b.real(x) for x in values]


@op("If", note="Where the condition is only known at run time, both branches must give the same shapes")
def if_(b: Builder, condition: Tensor, *, then_branch: Body, else_branch: Body, scope: Scope) -> tuple[Any, ...]:
    if condition.is_constant:
        return tuple(scope.subgraph(b, then_branch if condition.data.item() else else_branch))
    blocked = []

    def side(inner: Builder, body: Body) -> list[Tensor]:
        try:
            return _tensors(inner, scope.subgraph(inner, body))
        except BlockedError:
            blocked.append(body)  # the other side's faults are wanted too
            return []

    try:
        results = control.branch(b, condition, lambda b: side(b, then_branch), lambda b: side(b, else_branch))
    except ValueError as error:
        cause = "a branch is blocked" if blocked else error
    else:
        if not blocked:
            return tuple(results)
        raise BlockedError
    raise NotConstantError(f"{cause}, so its condition", condition)


@op(
    "Loop", note="Unless it can be unrolled, carried values keep their shapes, and scan outputs need a known trip limit"
)
def loop(b: Builder, *inputs: Any, body: Body, scope: Scope) -> tuple[Any, ...]:
    limit, condition, *carried = [*inputs, None][: max(len(inputs), 2)]
    trips = control.ENDLESS if limit is None or not limit.is_constant else min(limit.data.item(), control.ENDLESS)
    state = [TRUE if condition is None else b.reshape(condition, ()), *carried]
    return _Loop(scope, body, limit, condition is not None, trips).run(b, state)


def _logs(b: Builder, history: list[list[Tensor]]) -> list[Tensor]:
    return [stack(b, parts, 0) for parts in zip(*history, strict=True)]


class _Loop:
    """The state is the condition and then the carried values. A log has each trip's value of one scan output."""

    def __init__(self, scope: Scope, body: Body, limit: Tensor | None, conditional: bool, trips: int) -> None:
        self.scope, self.body, self.conditional, self.trips = scope, body, conditional, trips
        self.limit = limit if limit and not limit.is_constant else None

    def trip(self, b: Builder, number: Tensor, state: list[Any]) -> tuple[list[Any], list[Tensor]]:
        go, *results = self.scope.subgraph(b, self.body, [number, TRUE, *state[1:]])
        go = b.reshape(go, ()) if self.conditional else TRUE
        return [go, *results[: len(state) - 1]], _tensors(b, results[len(state) - 1 :])

    def run(self, b: Builder, state: list[Any]) -> tuple[Any, ...]:
        """Unrolls while it is known that another trip comes, unless there are many and the runner can make them."""
        history: list[list[Tensor]] = []
        many = 0 if UNROLLED_TRIPS < self.trips < control.ENDLESS else UNROLLED_TRIPS
        while len(history) < self.trips and state[0].is_constant and state[0].data and not self.limit:
            if len(history) == many and (results := self._rolled_if_possible(b, state, history)):
                return results
            limits.TRIPS.check(len(history) + 1 if self.trips == control.ENDLESS else self.trips)
            state, scanned = self.trip(b, Tensor.constant(len(history), "int64"), state)
            history.append(scanned)
        if len(history) < self.trips and (not state[0].is_constant or state[0].data):
            try:
                return self._rolled(b, state, history)
            except (ValueError, BlockedError) as error:
                cause = str(error) or "its body cannot run as a loop"
                raise NotConstantError(f"{cause}, so its number of trips", self.limit or state[0]) from None
        return (*state[1:], *(_logs(b, history) or [control.blank(x, (0, *x.shape)) for x in self._samples(b, state)]))

    def _rolled_if_possible(self, b: Builder, state: list[Any], history: list[list[Tensor]]) -> tuple[Any, ...]:
        """A body that needs each trip's number at build time, or that changes shapes, may still unroll."""
        job = self.scope.job
        faults, wanted = len(job.faults), set(job.wanted)
        try:
            return self._rolled(b, state, history)
        except (ValueError, BlockedError):
            job.faults, job.wanted = job.faults[:faults], wanted
            return ()

    def _rolled(self, b: Builder, state: list[Any], history: list[list[Tensor]]) -> tuple[Any, ...]:
        done, logs = len(history), _logs(b, history)
        state, samples = _tensors(b, state), self._samples(b, state)
        if samples and self.trips == control.ENDLESS:
            raise ValueError("its scan outputs have no bound")
        rooms = [control.blank(x, (self.trips - done, *x.shape)) for x in samples]
        logs = [b.concat(parts, 0) for parts in zip(logs, rooms, strict=True)] if logs else rooms
        exits = [state[0]]

        def within(b: Builder, go: Tensor, number: Tensor) -> Tensor:
            if not self.limit:
                return go
            return b.map(lambda go, number, limit: go & (number < limit), go, number, b.reshape(self.limit, ()))

        def body(b: Builder, values: list[Tensor]) -> list[Tensor]:
            *now, number = values[: len(state) + 1]
            now, results = self.trip(b, number, now)
            exits.append(now[0])
            written = [scatter_rows(b, log, number, x) for log, x in zip(values[len(now) + 1 :], results, strict=True)]
            number = b.map(lambda number: number + 1, number)
            return [within(b, now[0], number), *_tensors(b, now[1:]), number, *written]

        start = Tensor.constant(done, "int64")
        last = control.loop(b, self.trips - done, [within(b, state[0], start), *state[1:], start, *logs], body)
        runs_out = all(go.is_constant and go.data for go in exits)
        if runs_out and self.trips == control.ENDLESS and not self.limit:
            raise UnsupportedError("it never ends: give it a trip limit or a condition")
        count = Tensor.constant(self.trips) if runs_out else b.cast(last[len(state)], "int32")
        return (*last[1 : len(state)], *(first(log, 0, count) for log in last[len(state) + 1 :]))

    def _samples(self, b: Builder, state: list[Any]) -> list[Tensor]:
        """The scan outputs of a trial trip, for their shapes."""
        if len(self.body.outputs) == len(state):
            return []
        return self.trip(b.nested(), Tensor.new("trip", (), "int64"), state)[1]


@op("Scan", note="From opset 9")
def scan(
    b: Builder,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    opset: int,
    scope: Scope,
) -> tuple[Tensor, ...]:
    if opset < 9:
        raise UnsupportedError("its batched form is too old: upgrade the model with onnx.version_converter")
    state, sequences = list(inputs[:-num_scan_inputs]), list(inputs[-num_scan_inputs:])
    for place, axis in enumerate(scan_input_axes):
        sequences[place] = move_axis(sequences[place], axis_of(axis, sequences[place].rank), 0)
    for place, backwards in enumerate(scan_input_directions):
        sequences[place] = flip(sequences[place], [0] if backwards else [])

    def step(b: Builder, state: list[Tensor], slices: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _tensors(b, scope.subgraph(b, body, state + slices))
        return results[: len(state)], results[len(state) :]

    state, logs = control.scan(b, step, _tensors(b, state), sequences)
    for place, backwards in enumerate(scan_output_directions):
        logs[place] = flip(logs[place], [0] if backwards else [])
    for place, axis in enumerate(scan_output_axes):
        logs[place] = move_axis(logs[place], 0, axis_of(axis, logs[place].rank))
    return (*state, *logs)
