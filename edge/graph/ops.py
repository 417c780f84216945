"""The primitives, and graphs of them.

An input may be any view. An output is a whole new buffer, until the planner moves it into a concatenation.
A primitive reads real numbers from a quantised tensor and quantises what it writes to one. The passes replace
that by explicit arithmetic, so the planner and the kernels never see `quant` on a node's tensors.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod
from typing import Literal

from edge.graph.expr import Expr
from edge.graph.tensor import Array, Shape, Tensor


@dataclass(frozen=True)
class Op:
    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def expressions(self) -> list[Expr]:
        return [value for value in vars(self).values() if isinstance(value, Expr)]


@dataclass(frozen=True)
class Fusing(Op):
    """A primitive that can pass each result through an expression before it is stored.

    The inputs that the epilogue reads follow the primitive's own, broadcast to the output's shape.
    """

    epilogue: Expr | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, extent: int) -> int:
        return (extent + self.before + self.after - self.span) // self.stride + 1


@dataclass(frozen=True)
class Map(Op):
    """An expression of its inputs, which all have the output's shape. With one bare input it is a copy."""

    expr: Expr


@dataclass(frozen=True)
class Conv(Fusing):
    """Inputs: x [N, H, W, C], constant weights [O, KH, KW, C / groups], constant bias [O]. A dense layer is 1x1.

    Integers accumulate in int32: x and the weights are int8 or int16, and the bias int32.
    A picture, which has at most three channels in one group, may be uint8: each byte then stands for 128 less.
    """

    down: Slide = Slide()
    across: Slide = Slide()
    groups: int = 1
    padding: tuple[float, ...] = (0,)  # one value, or for a picture one for each channel


@dataclass(frozen=True)
class MatMul(Fusing):
    """[..., M, K] by [..., K, N], with equal leading axes. Integers (int8 or int16) accumulate in int32."""


@dataclass(frozen=True)
class Pool(Fusing):
    """Over windows of [N, H, W, C], padding left out. Narrow integers sum in int32. A mean divides in the epilogue."""

    kind: Literal["max", "sum"]
    down: Slide
    across: Slide


@dataclass(frozen=True)
class Reduce(Fusing):
    """Folds `term` along `axes`, which stay with length 1. The inputs that `term` reads come first, in one shape.

    The result has the type of `term`, or for `argmax` and `argmin` (one axis, first winner) int32.
    """

    kind: Literal["sum", "prod", "max", "min", "argmax", "argmin"]
    axes: Shape
    term: Expr


@dataclass(frozen=True)
class Softmax(Op):
    """Of beta * x, along the last axis. The passes lower it to reductions and maps, in floats or in integers."""

    beta: float = 1.0


@dataclass(frozen=True)
class Concat(Op):
    """Padding is a concatenation with broadcast constants, or with views of the tensor itself."""

    axis: int


@dataclass(frozen=True)
class Gather(Op):
    """numpy.take(table, indices, axis). Negative indices count from the end, and those out of range are clamped."""

    axis: int


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of data [R, C] in which row k of updates [K, C] replaces or joins row indices[k], in order of k.

    Inputs: data, int32 indices [K], updates. An index outside 0..R-1 is skipped.
    """

    kind: Literal["set", "add", "mul", "max", "min"]


@dataclass(frozen=True)
class TopK(Op):
    """For keys [B, N], int32 [B, count]: where each row's largest lie, in falling order. The keys are integers.

    Of equal keys the earlier comes first.
    """

    count: int


@dataclass(frozen=True)
class Suppress(Op):
    """Greedy non-maximum suppression. The result is int32 [B, C, count]: box numbers, best first, and then -1s.

    Inputs, all float32: boxes [B, N, 4] as two corners with the low one first, scores [B, C, N], and the scalars
    `overlap` and `floor`. Of the boxes that score above `floor`, the first with the best score is taken; those whose
    intersection with it, over their union, is above `overlap` are dropped; and so on.
    """

    count: int


@dataclass(frozen=True)
class If(Op):
    """Input 0 chooses a branch, which gets the other inputs, all dense, in order."""

    then: Graph
    otherwise: Graph


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body` at most `trips` times. The body gets the inputs, all dense, in order.

    Its outputs replace the first of them for the next trip, and are the node's outputs at the end.
    The first is a bool: the loop stops before any trip at which it is false.
    """

    body: Graph
    trips: int


@dataclass(eq=False)
class Node:
    op: Op
    inputs: list[Tensor]
    outputs: list[Tensor]
    sources: tuple[str, ...] = ()  # names of the source model's nodes that it stands for

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_plain_conv(self) -> bool:
        """With constant weights and bias."""
        return isinstance(self.op, Conv) and self.inputs[1].is_constant and self.inputs[2].is_constant

    @property
    def macs(self) -> int:
        match self.op:
            case Conv():
                return self.output.size * prod(self.inputs[1].shape[1:])
            case MatMul():
                return self.output.size * self.inputs[0].shape[-1]
        return 0


@dataclass
class State:
    """`current` is a whole buffer that holds `initial` at first, and after each run what `following` held."""

    current: Tensor
    following: Tensor
    initial: Array


@dataclass(eq=False)
class Graph:
    """Nodes come after those that they read. Inputs and outputs are whole buffers, each its own, keyed by name."""

    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    states: dict[str, State] = field(default_factory=dict)
    # The source model's tensors, in its own layouts. An entry holds as long as some node writes its buffer.
    names: dict[str, Tensor] = field(default_factory=dict)
    # Outputs whose length along an axis depends on the data. The output NAME.count gives it, and the rest is zeros.
    bounded: dict[str, int] = field(default_factory=dict)

    @property
    def is_quantized(self) -> bool:
        return any(x.quant for node in self.nodes for x in node.outputs)
