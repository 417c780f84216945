"""When weights that were packed for one kernel also serve another, such as the same layer on a larger picture."""

from collections.abc import Hashable

from edge.kernels import conv, winograd
from edge.kernels.depthwise import layer as depthwise
from edge.plan.variant import Kernel


def packing(kernel: Kernel) -> Hashable:
    """Everything that decides what `pack` gives on one target, besides the constants themselves."""
    node, tuning = kernel.node, kernel.variant.tuning
    layout: Hashable
    match tuning:
        case conv.Tuning():
            layout = (
                tuning.product,
                tuning.tile.vectors,
                tuning.by_columns,
                tuning.margins and tuning.margins.outside,
                conv.Layer.of(node, tuning).depth,
            )
        case winograd.Tuning():
            layout = tuning
        case depthwise.Tuning():
            layout = tuning.taps, repr(depthwise.Layer.of(node, tuning).patterns)
        case _:
            layout = tuning, *((x.shape, x.strides) for x in node.inputs)
    return repr(node.op), node.inputs[0].dtype, kernel.variant.family, layout
