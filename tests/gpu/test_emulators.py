"""What stands in for a Mali: Oclgrind, Mesa's compiler, and the ARM runner with PoCL or Rusticl."""

import json

import pytest

import edge
from edge import targets
from edge.errors import CheckError
from edge.graph import Slide, Tensor, meaning
from edge.kernels import opencl as gpu_kernels
from edge.sim import qemu
from edge.sim.gpu import mesa, oclgrind
from tests.gpu.graphs import FAMILIES, GpuCases, each_family

pytestmark = pytest.mark.slow


def families(bundle):
    return {step.family for step in bundle.programs[0].steps if step.launches}


def test_every_family_is_clean_under_oclgrind(has_oclgrind, monkeypatch):
    linked = each_family(2, "float32", "float16", "int8").link(targets.load("host-opencl"), monkeypatch)
    assert families(linked) == set(FAMILIES.values())
    assert len(oclgrind.check(linked)) == sum(len(step.launches) for step in linked.programs[0].steps)


@pytest.mark.parametrize(("fault", "mistake"), [("race", "0"), ("Invalid", "99999999")])
def test_oclgrind_finds_faults(fault, mistake, has_oclgrind, monkeypatch):
    whole = gpu_kernels.program
    wrong = {"0": ("get_local_id(0)", "0"), "99999999": ("(long)(bytes)", "99999999")}[mistake]
    monkeypatch.setattr(gpu_kernels, "program", lambda sources: whole(sources).replace(*wrong))
    with pytest.raises(CheckError, match=fault):
        oclgrind.check(GpuCases(0).add("pool", "float32").link(targets.load("host-opencl"), monkeypatch))


@pytest.mark.parametrize("name", ["rk3566", "rk3588"])
def test_every_family_compiles_for_mali_without_spills(name, has_debian, monkeypatch):
    cases, padded = each_family(3, "float32"), Slide(3, 1, 1, 1, 1)
    for dtype in ("float32", "float16", "int8"):  # layers large enough for the largest tiles
        for slide, groups, depth, filters in ((Slide(), 1, 96, 96), (padded, 1, 16, 32), (padded, 96, 1, 1)):
            x = cases.given(cases.numbers((1, 32, 32, groups * depth), dtype))
            weights = Tensor.constant(cases.numbers((groups * filters, slide.size, slide.size, depth), dtype))
            bias = Tensor.constant(cases.numbers(groups * filters, meaning.sum_dtype(weights.dtype)))
            cases.builder.conv(x, weights, bias, slide, slide, groups)
            cases.fuse()
            cases.families[cases.builder.graph.nodes[-1].op] = "conv" if groups == 1 else "depthwise"
    linked = cases.link(targets.load(name), monkeypatch, among=1)
    assert families(linked) == set(FAMILIES.values())
    assert [kernel for kernel, compiled in mesa.compile_all(linked).items() if compiled.spills] == []


def test_mesa_reports_on_kernels_that_differ_only_in_name(has_debian):
    texts = {name: f"__kernel void {name}(__global float *x) {{ x[0] = {body}; }}" for name, body in
             (("a", "x[1]"), ("b", "x[1]"), ("c", "x[1] * x[8] + x[16]"))}  # fmt: skip
    compiled = mesa.compile_for(targets.load("rk3588").gpus[0], "", texts)
    assert compiled["a"] == compiled["b"]
    assert compiled["c"].load_store_cycles == compiled["a"].load_store_cycles + 2


def test_real_halves_and_dot_products(has_debian, monkeypatch):
    monkeypatch.setenv("EDGE_SIM_GPU", "rusticl")
    cases = GpuCases(4).add("pointwise", "float16").add("map", "float16").add("pointwise", "int8")
    cases.check(cases.link(targets.load("rk3588"), monkeypatch, among=1))


def test_the_arm_runner_runs_and_profiles_on_the_emulated_gpu(has_debian, has_oclgrind, command, digits):
    command("build", digits, "-t", "rk3588", "--place", "cpu", "--pin", "conv2=gpu", "-o", "b.edge")
    command("verify", "b.edge", digits)
    profile = json.loads(command("profile", "b.edge", "--json"))
    on_gpu = [step for step in profile["steps"] if step["processor"] == "gpu" and step["flops"]]
    assert on_gpu
    assert all(step["source"] == "modelled" and step["seconds"] > 0 for step in on_gpu)
    counted = any(step["instructions"] for step in profile["steps"] if step["processor"] == "cpu")
    assert counted == qemu.has_plugins(qemu.program(targets.load("rk3588")))
    assert profile["seconds"] == pytest.approx(sum(step["seconds"] for step in profile["steps"]))
    checked = json.loads(command("check-gpu", "b.edge", "--json"))
    assert 2 * checked["multiply_adds"] >= sum(step["flops"] for step in on_gpu)
    assert checked["spills"] == 0


@pytest.mark.parametrize("name", ["rk3566", "rk3588"])
def test_resnet8_takes_few_launches_and_loads(name, has_oclgrind, shared):
    counts = oclgrind.check(edge.build(shared / "models/bench/resnet8_fp32.tflite", name, place="gpu"))
    assert len(counts) <= 16
    assert sum(each.bytes_loaded for each in counts) <= 11e6
