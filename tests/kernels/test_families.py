"""Every kernel family against the numpy meaning, through the real bundle and runner, in a poisoned, fenced arena."""

from dataclasses import replace

import msgspec
import pytest

from edge import bundle, kernels, plan, targets
from edge.graph import Slide, Tensor
from edge.graph.expr import call, lookup, result
from edge.importers.lowering import scalar
from edge.kernels import conv, winograd
from edge.kernels.isa import isa_of
from edge.plan.program import Call
from tests.kernels.cases import Cases

KINDS = ["conv", "picture", "pointwise", "winograd", "depthwise", "pool", "matmul", "reduce", "map", "gather"]
CORES = ["cortex-a7", "cortex-a53", "cortex-a76", "cortex-m4"]
OLDER_HOSTS = {"avx2": ("avx2", "fma", "f16c"), "sse4": ()}


def target_named(name):
    if name not in OLDER_HOSTS:
        return targets.load(name)
    host = targets.load("host")
    if host.arch != "x86_64" or not set(OLDER_HOSTS[name]) <= set(host.features):
        pytest.skip("needs an x86-64 host with these features")
    return msgspec.structs.replace(host, features=OLDER_HOSTS[name])


def granule_by_granule(planned):
    """The smallest calls that the contract allows."""
    calls = []
    for whole in planned.instructions:
        variant = planned.steps[whole.step].kernel.variant
        starts = range(whole.begin, whole.end, variant.granule)
        calls += [Call(whole.step, row, min(row + variant.granule, whole.end)) for row in starts]
    planned.instructions = calls


def check(kind, dtype, name, seed, count):
    cases, target = Cases([seed, *name.encode()]), target_named(name)
    for _ in range(count):
        getattr(cases, kind)(dtype)

    def any_variant(node):
        offered = kernels.variants(node, target)
        return [cases.pick(*([each for each in offered if each.family == kind] or offered))]

    compare(cases, target, any_variant, by_granule=seed % 2)


def compare(cases, target, variants, by_granule):
    graph = cases.builder.graph
    planned = plan.plan(graph, target, variants, threads=1)
    if by_granule:
        granule_by_granule(planned)
    plan.check(planned)
    cases.check(bundle.link([planned], target))


@pytest.mark.parametrize("name", ["host", "cortex-a53", "cortex-a76"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("kind", KINDS)
def test_kernels_match_their_meaning(kind, dtype, name):
    check(kind, dtype, name, seed=1, count=3)


@pytest.mark.parametrize(("dtype", "points"), [(t, n) for t in ("float32", "int8") for n in winograd.POINTS[t]])
def test_each_size_of_winograd_transform(dtype, points):
    cases, target = Cases(points), targets.load("host")
    cases.convolution(dtype, *[Slide(3, before=1, after=1)] * 2, groups=1, depth=12, filters=20, least=8)

    def this_size(node):
        offered = winograd.variants(node, isa_of(target))
        return [each for each in offered if each.tuning.down.points == each.tuning.across.points == points]

    compare(cases, target, this_size, by_granule=True)


@pytest.mark.parametrize(
    "name", ["host", "cortex-m55", *(pytest.param(name, marks=pytest.mark.slow) for name in CORES)]
)
def test_thin_windows_staged_by_columns(name):
    cases, target = Cases([*name.encode()]), targets.load(name)
    for depth, (down, across) in zip([1, 1, 3, 4], [(10, 3), (5, 5), (3, 3), (3, 3)], strict=True):
        slides = (Slide(size, cases.size(2), 1, size // 2, 1) for size in (down, across))
        cases.convolution("int8", *slides, 1, depth, cases.size(20))
    offered = {node: conv.variants(node, isa_of(target)) for node in cases.builder.graph.nodes}
    assert any(each[-1].tuning.by_columns for each in offered.values())
    compare(cases, target, lambda node: conv.variants(node, isa_of(target))[-1:], by_granule=False)


@pytest.mark.parametrize(
    "name", ["host", "cortex-m4", *(pytest.param(name, marks=pytest.mark.slow) for name in CORES[:3])]
)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_rows_of_padding_are_skipped(dtype, name):
    cases, target = Cases([*name.encode()]), targets.load(name)
    for down in Slide(3, 1, 1, 1, 1), Slide(5, 2, 1, 2, 3), Slide(3, 1, 4, 4, 4), Slide(7, 1, 1, 6, 6):
        cases.convolution(dtype, down, Slide(3, before=1), cases.size(2), 128, 20 + cases.size(20))

    def skipping(node):
        offered = conv.variants(node, isa_of(target))
        skipped.extend(each for each in offered if each.tuning.margins)
        return [cases.pick(*offered)]

    skipped = []
    compare(cases, target, skipping, by_granule=True)
    assert skipped


@pytest.mark.parametrize("kind", ["conv", "winograd", "depthwise"])
def test_a_long_activation_as_a_second_pass(kind):
    cases, target = Cases(0), targets.load("cortex-a53")
    getattr(cases, kind)("float32")
    (node,) = cases.builder.graph.nodes
    node.op, node.inputs = replace(node.op, epilogue=scalar.swish(result("float32"))), node.inputs[:3]

    def own_family(node):
        return [each for each in kernels.variants(node, target) if each.family == kind][-1:]

    compare(cases, target, own_family, by_granule=True)


@pytest.mark.parametrize("groups", [1, 40])
def test_threads_that_share_a_row_each_look_up_their_own_channels(groups):
    cases, target = Cases(groups), targets.load("cortex-a76")
    cases.convolution("int8", *[Slide(3, before=1, after=1)] * 2, groups, 40 // groups, 40 // groups)
    (node,) = cases.builder.graph.nodes
    node.op = replace(node.op, epilogue=lookup(cases.numbers(256, "int8"), node.op.epilogue))
    planned = plan.plan(cases.builder.graph, target, lambda node: kernels.variants(node, target), threads=2)
    planned.steps = [replace(step, split="blocks", chunk=1) for step in planned.steps]
    assert planned.steps[0].kernel.variant.blocks > 1
    planned.threads = 1
    cases.check(bundle.link([planned], target))


def test_a_long_epilogue_leaves_the_m4_its_registers():
    """An array on the stack would take a frame pointer, and the product's assembly needs that register too."""
    cases, target = Cases(0), targets.load("cortex-m4")
    cases.builder.conv(cases.input((1, 2, 6, 8), "int8"), Tensor.constant(cases.numbers((4, 1, 1, 8), "int8")))
    (node,) = cases.builder.graph.nodes
    node.op = replace(node.op, epilogue=call("tanh", result("int32").cast("float32") * 1e-4))
    node.outputs = [Tensor.new("out", node.output.shape, "float32")]
    cases.keep(node.output)
    compare(cases, target, lambda node: kernels.variants(node, target), by_granule=False)


@pytest.mark.parametrize("size", [5, 9])
def test_large_depthwise_windows_fit_the_stack_of_the_m55(size):
    cases, target = Cases(size), targets.load("cortex-m55")
    cases.convolution("int8", *[Slide(size, before=size // 2, after=size // 2)] * 2, 8, 1, 1, least=24)
    compare(cases, target, lambda node: kernels.variants(node, target), by_granule=False)


def test_a_stride_across_a_single_column():
    cases, target = Cases(0), targets.load("host")
    x, weights = cases.given(cases.numbers((1, 4, 1, 8), "float32")), cases.numbers((4, 1, 1, 8), "float32")
    cases.keep(cases.builder.conv(x, Tensor.constant(weights), across=Slide(stride=3)))
    compare(cases, target, lambda node: kernels.variants(node, target), by_granule=False)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_row_longer_than_the_cache(dtype):
    check("wide", dtype, "host", seed=1, count=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["avx2", "sse4", "cortex-a7", "cortex-a55", "cortex-a72", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("kind", KINDS)
def test_more_shapes_and_cores(kind, dtype, name):
    check(kind, dtype, name, seed=2, count=4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cortex-a53", "cortex-a55", "cortex-a76"])
@pytest.mark.parametrize("kind", ["conv", "picture", "pointwise", "winograd", "depthwise", "matmul"])
def test_half_precision(kind, name):
    check(kind, "float16", name, seed=3, count=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["host", "cortex-a53", "cortex-a76", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("kind", ["conv", "depthwise", "pool", "matmul"])
def test_sixteen_bit_inputs(kind, name):
    check(kind, "int16", name, seed=4, count=2)
