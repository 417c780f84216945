"""Graphs that hold each kernel family, and ways to put them on a GPU."""

from edge import bundle, kernels, plan
from edge.graph import Slide
from edge.kernels.opencl import families, winograd
from tests.kernels.cases import Cases

# The family that each kind of case is for.
FAMILIES = {"conv": "conv", "pointwise": "conv", "three_by_three": "winograd", "depthwise": "depthwise", "pool": "pool",
            "matmul": "matmul", "reduce": "reduce", "map": "raster", "gather": "gather", "picture": "conv"}  # fmt: skip


class GpuCases(Cases):
    def __init__(self, seed):
        super().__init__(seed)
        self.families = {}

    def add(self, kind, dtype):
        getattr(self, kind)(dtype)
        self.families[self.builder.graph.nodes[-1].op] = FAMILIES[kind]
        return self

    def three_by_three(self, dtype):
        slides = [Slide(3, 1, 1, self.pick(1, 1, 0), self.pick(1, 1, 0)) for _ in range(2)]
        self.convolution(dtype, *slides, 1, self.pick(8, 16, 8 + self.size(12)), self.pick(8, self.size(20)))

    def link(self, target, monkeypatch, among=1000):
        """Each node gets a random one `among` the fastest methods of its family."""
        monkeypatch.setattr(winograd, "MIN_MACS", 0)

        def variants(node):
            ranked = families.ranked(node, target.gpus[0])
            own = [method for method in ranked if method.family == self.families.get(node.op)] or ranked
            on_cpu = [each for each in kernels.variants(node, target) if each.processor == "cpu"]
            return [*on_cpu, families.variant(self.pick(*own[:among]), node, target.gpus[0], target)]

        planned = plan.plan(self.builder.graph, target, variants, place="gpu")
        plan.check(planned)
        return bundle.link([planned], target)


def each_family(seed, *dtypes):
    cases = GpuCases(seed)
    for kind in FAMILIES:
        for dtype in dtypes:
            cases.add(kind, dtype)
    return cases
