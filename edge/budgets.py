"""Plans for a build's options: the fastest first, and then ever smaller bundles for a budget that it breaks."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from edge import kernels
from edge.bundle import Bundle, layout
from edge.graph import Graph, Node
from edge.options import Options
from edge.plan import check, plan
from edge.plan.program import CPU, Plan
from edge.plan.variant import Variant
from edge.sizes import round_up
from edge.targets import Target

PRICES = 0, 0.2, 0.5, 1, 4, 1e9  # of a byte of Winograd's weights, in cycles. They are several times the model's own


def attempts(graphs: list[Graph], target: Target, options: Options) -> Iterator[tuple[list[Plan], list[Plan]]]:
    """A plan for each graph, and if those use a GPU, one for each on a board whose GPU fails."""
    for price in PRICES:
        plans, fallbacks = [_plan(graph, target, options, price) for graph in graphs], []
        if options.place in ("auto", "cpu") and any(each.buffers for each in plans):
            on_cpu = msgspec.structs.replace(options, place="cpu", pin={})
            fallbacks = [_plan(graph, target, on_cpu, price) for graph in graphs]
        yield plans, fallbacks
        if fallbacks and not options.pin:
            yield fallbacks, []  # two plans take more room than one
        if not any(step.kernel.variant.family == "winograd" for each in plans + fallbacks for step in each.steps):
            return


def _plan(graph: Graph, target: Target, options: Options, price: float) -> Plan:
    def variants(node: Node) -> list[Variant]:
        found = kernels.variants(node, target)
        if price:
            worth = min(found, key=lambda v: (v.processor != CPU, v.cycles + v.call_cycles + price * v.packed_bytes))
            found = [
                v for v in found if (v.family, v.processor) != ("winograd", CPU) or v.packed_bytes <= worth.packed_bytes
            ]
        return found if options.depth_first else [replace(v, windows=(None,) * len(v.windows)) for v in found]

    context = layout.context_bytes(target, len(target.memories), len(graph.inputs))
    made = plan(
        graph,
        target,
        variants,
        threads=options.threads or target.cores,
        optimize=options.optimize,
        ram_budget=options.ram_budget,
        reserved=round_up(context, layout.BUFFER_ALIGNMENT) if graph.states else context,
        keep=options.keep,
        place=options.place,
        pins=options.pin,
        costs=options.costs,
    )
    check(made)
    return made


def over_budget(bundle: Bundle, options: Options) -> str | None:
    if bundle.gpu_buffers and options.ram_budget is not None and bundle.ram_bytes > options.ram_budget:
        return (
            f"with the GPU's buffers the bundle needs {bundle.ram_bytes:,} bytes of RAM, and the budget is"
            f" {options.ram_budget:,}. Allow more, or try --place cpu."
        )
    for holder, limit in (("the budget is", options.flash_budget), (f"{bundle.target.name} has", bundle.target.flash)):
        if limit is not None and bundle.size > limit:
            return (
                f"the bundle needs {bundle.size:,} bytes of flash ({bundle.weight_bytes:,} of weights and"
                f" {bundle.code_bytes:,} of code), and {holder} {limit:,}. Allow more, or try --precision int8."
            )
    return None
