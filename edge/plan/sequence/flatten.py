"""Turns a graph into one list of nodes and jumps: bodies inlined, and state and kept tensors written by copies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

from edge.errors import UnsupportedError
from edge.graph import Buffer, Graph, Node, Tensor, ops
from edge.graph.expr import read
from edge.graph.tensor import memory_order
from edge.plan.program import CPU, MAX_LOOP_DEPTH, DeviceBuffer


@dataclass(eq=False)
class Label:
    """Where a jump lands."""


@dataclass(eq=False)
class Jump:
    """Forward, unless there is a condition and it is true."""

    target: Label
    unless: Tensor | None = None


@dataclass(eq=False)
class LoopStart:
    depth: int
    carried: list[Tensor]


@dataclass(eq=False)
class LoopEnd:
    start: LoopStart
    trips: int


Control = Label | Jump | LoopStart | LoopEnd


@dataclass(frozen=True)
class Sync(ops.Op):
    """Hands its one tensor between the CPU and an accelerator, as `DeviceBuffer` describes."""

    action: Literal["map", "wait", "unmap"]


class Placed(NamedTuple):
    processor: str = CPU
    reason: str = ""


@dataclass
class Listing:
    """Unlike in a graph, several nodes may write one buffer."""

    graph: Graph
    items: list[Node | Control] = field(default_factory=list)
    kept: dict[str, Tensor] = field(default_factory=dict)
    names: dict[str, Tensor] = field(default_factory=dict)  # those of the graph that a node writes
    reassigned: set[Buffer] = field(default_factory=set)  # state, and what loops carry: read, and then written again
    placed: dict[Node, Placed] = field(default_factory=dict)
    buffers: list[DeviceBuffer] = field(default_factory=list)
    homes: dict[Buffer, int] = field(default_factory=dict)  # which of those, for each that is not in the CPU's memory

    @property
    def nodes(self) -> list[Node]:
        return [item for item in self.items if isinstance(item, Node)]

    @property
    def inputs(self) -> list[Buffer]:
        return [x.buffer for x in self.graph.inputs.values()]

    @property
    def results(self) -> list[Buffer]:
        """What the caller reads after a run."""
        return [x.buffer for x in (*self.graph.outputs.values(), *self.kept.values())]

    @property
    def states(self) -> list[Buffer]:
        return [state.current.buffer for state in self.graph.states.values()]

    def rewrite_stretches(self, rewrite: Callable[[list[Node], int], list[Node]]) -> None:
        """`rewrite` gets each run of nodes with no jump among them, and the number of nodes before it."""
        items: list[Node | Control] = []
        first = 0
        for _, run in groupby(self.items, lambda item: isinstance(item, Node)):
            stretch = list(run)
            nodes = [item for item in stretch if isinstance(item, Node)]
            items += rewrite(nodes, first) if nodes else stretch
            first += len(nodes)
        self.items = items


def flatten(graph: Graph, keep: Iterable[str]) -> Listing:
    listing = Listing(graph)
    outputs = {x.buffer for x in graph.outputs.values()}
    for node in graph.nodes:
        listing.items += _expand(_in_order_of_input(node) if node.output.buffer in outputs else node, 0)
    loops = [item for item in listing.items if isinstance(item, LoopStart)]
    listing.reassigned = {*listing.states, *(x.buffer for loop in loops for x in loop.carried)}
    written = {x.buffer for node in graph.nodes for x in node.outputs}
    listing.names = {name: x for name, x in graph.names.items() if x.buffer in written}
    known = written | {*listing.inputs, *listing.states}
    for name in keep:
        x = graph.names.get(name)
        if x is None or not (x.buffer in known or x.is_constant):
            continue
        if x.is_dense and x.buffer in written:
            listing.kept[name] = x
        else:
            listing.kept[name] = Tensor.new(name, x.shape, x.dtype, x.quant)
            listing.items += copy(x, listing.kept[name], (name,))
    for_next_run = [(state.following, state.current) for state in graph.states.values()]
    listing.items += _assign(for_next_run, ())
    return listing


def copy(source: Tensor, destination: Tensor, sources: tuple[str, ...]) -> list[Node]:
    """The node that copies, unless there is nothing to copy."""
    source, destination = source.with_quant(None), destination.with_quant(None)
    if not source.size or source == destination:
        return []
    if source.shape != destination.shape:
        reshaped = destination.reshape(source.shape)
        assert reshaped
        destination = reshaped
    return [Node(ops.Map(read(0, source.dtype)), [source], [destination], sources)]


def node_name(node: Node) -> str:
    return node.sources[0] if node.sources else node.output.buffer.name


def is_copy(node: Node) -> bool:
    return isinstance(node.op, ops.Map) and node.op.expr.op == "input"


def _in_order_of_input(node: Node) -> Node:
    """A Map into another layout takes its input's rows as its own, so that it can follow their writer in a chain."""
    whole = [x for x in node.inputs if not x.is_constant and x.size == x.buffer.size]
    if not isinstance(node.op, ops.Map) or not whole or node.output.rank < 4:
        return node
    order = memory_order(whole)
    return replace(node, inputs=[x.transpose(order) for x in node.inputs], outputs=[node.output.transpose(order)])


def _assign(pairs: Sequence[tuple[Tensor, Tensor]], sources: tuple[str, ...]) -> list[Node]:
    """Copies each source to its destination as if all at once."""
    pairs = [(source, destination) for source, destination in pairs if source != destination]
    overwritten = {destination.buffer for _, destination in pairs}
    saves, stores = [], []
    for source, destination in pairs:
        if source.buffer in overwritten:
            saved = Tensor.new(source.buffer.name, source.shape, source.dtype)
            saves += copy(source, saved, sources)
            source = saved
        stores += copy(source, destination, sources)
    return saves + stores


def _expand(node: Node, depth: int) -> Sequence[Node | Control]:
    match node.op:
        case ops.If(then, otherwise):
            condition, *arguments = node.inputs
            if condition.is_constant:
                return _inline(then if condition.data.item() else otherwise, arguments, node.outputs, depth)
            second, end = Label(), Label()
            taken, skipped = (_inline(body, arguments, node.outputs, depth) for body in (then, otherwise))
            return [Jump(second, condition), *taken, Jump(end), second, *skipped, end]
        case ops.Loop(body, trips):
            return _loop(node, body, trips, depth)
        case ops.Concat(axis):
            copies, start = [], 0
            for x in node.inputs:
                copies += copy(x, node.output.slice(axis, start, start + x.shape[axis]), node.sources)
                start += x.shape[axis]
            return copies
    return [node] if any(x.size for x in node.outputs) else []


def _loop(node: Node, body: Graph, trips: int, depth: int) -> Sequence[Node | Control]:
    """The node's outputs carry the values from trip to trip."""
    if depth >= MAX_LOOP_DEPTH:
        raise UnsupportedError(f"loops are nested more than {MAX_LOOP_DEPTH} deep; unroll the inner ones")
    carried = node.outputs
    before = _assign(list(zip(node.inputs, carried, strict=False)), node.sources)
    if trips < 1:
        return before
    following = [Tensor.new(x.buffer.name, x.shape, x.dtype) for x in carried]
    trip = _inline(body, [*carried, *node.inputs[len(carried) :]], following, depth + 1)
    after = _assign(list(zip(following, carried, strict=True)), node.sources)
    start, end = LoopStart(depth, carried), Label()
    return [*before, start, Jump(end, carried[0]), *trip, *after, LoopEnd(start, trips), end]


def _inline(body: Graph, arguments: Sequence[Tensor], results: Sequence[Tensor], depth: int) -> list[Node | Control]:
    ports = zip([*body.inputs.values(), *body.outputs.values()], [*arguments, *results], strict=True)
    homes = {inner.buffer: outer for inner, outer in ports}

    def moved(x: Tensor) -> Tensor:
        if x.is_constant:
            return x
        if x.buffer not in homes:  # a body may be inlined twice
            homes[x.buffer] = Tensor.new(x.buffer.name, [x.buffer.size], x.dtype)
        view = x.through(homes[x.buffer])
        assert view
        return view

    nodes = [replace(n, inputs=[*map(moved, n.inputs)], outputs=[*map(moved, n.outputs)]) for n in body.nodes]
    return [item for node in nodes for item in _expand(node, depth)]
