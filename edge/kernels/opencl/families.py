"""The GPU's kernel families, and the variant that they offer the planner."""

import numpy as np

from edge.graph import Array, Node
from edge.kernels import elementwise
from edge.kernels.opencl import conv, matmul, pool, raster, reduce, winograd
from edge.kernels.opencl.method import Method
from edge.plan.variant import Kernel, Variant
from edge.targets import Gpu, Target

FAMILIES = conv.Direct, winograd.Winograd, matmul.Product, pool.Pool, raster.Raster, raster.Gather, reduce.Reduction
DOUBT = 1.15  # times that differ by less are beyond what the model can tell apart
MAX_BYTES = 2**31 - 1  # kernels index with 32 bits


def variants(node: Node, target: Target) -> list[Variant]:
    """One for each GPU that can run the node."""
    return [variant(method, node, gpu, target) for gpu in target.gpus for method in ranked(node, gpu)[:1]]


def ranked(node: Node, gpu: Gpu) -> list[Method]:
    """The methods that fit the registers, best first. Of those about as fast as any, the best moves the least."""
    fits = all(x.size and x.buffer.nbytes <= MAX_BYTES for x in node.inputs + node.outputs)
    if np.dtype("float64") in elementwise.dtypes(node) or not fits:
        return []
    methods = (method for family in FAMILIES for method in family.candidates(node, gpu))
    estimates = {method: estimate for method in methods if (estimate := method.estimate(node, gpu))}
    times = {method: each.microseconds + each.launches * gpu.launch_us for method, each in estimates.items()}
    near = DOUBT * min(times.values(), default=0)
    return sorted(times, key=lambda method: (max(times[method], near), estimates[method].accesses, times[method]))


def variant(method: Method, node: Node, gpu: Gpu, target: Target) -> Variant:
    estimate = method.estimate(node, gpu)
    assert estimate
    return Variant(
        method.family,
        method,
        estimate.microseconds * target.clock_mhz,
        (None,) * len(node.inputs),
        call_cycles=estimate.launches * gpu.launch_us * target.clock_mhz,
        scratch=method.scratch(node),
        packed=method.packed,
        packed_bytes=method.packed_bytes(node) + sum(map(len, elementwise.tables(node))),
        processor=gpu.name,
    )


def method_of(kernel: Kernel) -> Method:
    assert isinstance(kernel.variant.tuning, Method)
    return kernel.variant.tuning


def pack(kernel: Kernel) -> list[Array]:
    """The constants that follow a kernel's other operands."""
    return [*elementwise.tables(kernel.node).values(), *method_of(kernel).pack(kernel.node)]


def traffic(kernel: Kernel) -> int:
    return method_of(kernel).traffic(kernel.node)
