import json
import os
import re
import shutil
import subprocess
from functools import partial
from html import escape
from itertools import pairwise

import pytest

from edge import kernels, report, targets
from edge.bundle import link
from edge.device import Cost, Profile
from edge.plan import plan
from tests.plan.graphs import Net

HOSTILE = "</script><img src=x onerror=document.write('run')>\x1b[2J\u202e$script\n"


@pytest.fixture(scope="module")
def bundle():
    """Two programs, in which a chain runs through a ring into a reduction."""
    target, plans = targets.load("cortex-a76"), []
    for rows in (16, 32):
        net = Net()
        net.output("y", net.total(net.layer(net.input(HOSTILE, (1, rows, 16, 16), "int8"), 64)))
        net.graph.nodes[0].sources = (HOSTILE, "second")
        plans.append(plan(net.graph, target, partial(kernels.variants, target=target), optimize="memory"))
    return link(plans, target)


MEASURED = Profile("measured", Cost(4e-3, 2e-4), [Cost(3e-3, 1e-4), Cost(1e-3, 1e-4)], repeats=7, stack_bytes=300)
MODELLED = Profile(
    "modelled", Cost(1e-5, None, 500, 24000), [Cost(8e-6, None, 400, 19200), Cost(2e-6, None, 100, 4800)]
)


def test_inspect_json_has_the_promised_keys(bundle):
    facts = json.loads(json.dumps(report.inspect_json(bundle)))
    assert (facts["id"], facts["target"], facts["ram_bytes"]) == (bundle.id, "cortex-a76", bundle.ram_bytes)
    assert facts.keys() >= {"stack_bytes", "code_bytes", "weight_bytes", "outputs"}
    assert (facts["inputs"][0]["name"], facts["inputs"][0]["shape"]) == (HOSTILE, [1, 16, 16, 16])
    assert facts["other_programs"][0]["inputs"][0]["shape"] == [1, 32, 16, 16]
    wanted = {"name": HOSTILE, "kind": "compute", "processor": "cpu", "nodes": [HOSTILE, "second"], "macs": 16**3 * 64}
    assert facts["steps"][0].items() >= wanted.items()


def test_inspect_shows_the_peak_its_bound_and_what_is_live(bundle):
    facts, text = report.inspect_json(bundle), report.inspect_text(bundle)
    assert sum(each["size"] for each in facts["live_at_peak"]) == facts["lower_bound_bytes"] <= facts["peak_bytes"]
    assert f"peaks at {facts['peak_bytes']:,} bytes, and its lower bound is {facts['lower_bound_bytes']:,}" in text
    assert re.search(r"4,096 +tensor", text) and " ring " in text and "Program 2 of 2" in text


def test_a_gpu_branch_is_shown_beside_the_cpus():
    net, target = Net(), targets.load("rk3588")
    x = net.input("x", (1, 16, 16, 16), "int8")
    net.output("y", net.mix(net.layer(x, 16), net.layer(x, 16)))
    made = plan(net.graph, target, partial(kernels.variants, target=target), place="cpu", pins={"conv1": "gpu"})
    bundle = link([made], target)
    steps = {step["name"]: step for step in report.inspect_json(bundle)["steps"] if step["kind"] == "compute"}
    cpu, gpu, joined = steps["conv0"], steps["conv1"], steps["map2"]
    assert (gpu["processor"], gpu["reason"]) == ("gpu", "--pin conv1=gpu")
    assert cpu["planned_start"] == gpu["planned_start"] <= joined["planned_start"] - gpu["planned_cycles"]
    assert "of GPU buffers" in report.inspect_text(bundle)


def test_names_cannot_control_the_terminal(bundle):
    for text in (report.inspect_text(bundle), report.profile_text(bundle, MEASURED)):
        assert text.replace("\n", "").isprintable()
    assert report.printable("größe\x1b\n") == "größe\\x1b\\n"


def test_tables_align_and_leave_out_empty_columns():
    assert report.table(["Name", "Void", ">Size"], [("a", None, 1200), ("long", None, 5)]).splitlines() == [
        "Name   Size",
        "a     1,200",
        "long      5",
    ]


def test_a_measured_profile(bundle):
    facts, text = report.profile_json(bundle, MEASURED), report.profile_text(bundle, MEASURED)
    assert (facts["source"], facts["seconds"], facts["cycles"], facts["instructions"]) == ("measured", 4e-3, None, None)
    assert [(op["op"], op["seconds"], op["flops"]) for op in facts["ops"]] == [
        ("conv", 3e-3, 2 * 16**3 * 64),
        ("reduce", 1e-3, 0),
    ]
    assert "median of 7 runs" in text and "300 used" in text and "75.0%" in text and "Cycles" not in text


def test_a_modelled_profile(bundle):
    facts = report.profile_json(bundle, MODELLED)
    assert [(step["source"], step["cycles"]) for step in facts["steps"]] == [("modelled", 19200), ("modelled", 4800)]
    assert facts["steps"][0]["share_of_peak"] == pytest.approx(16**3 * 64 / 32 / 19200)
    assert "modelled at 2,400 MHz" in report.profile_text(bundle, MODELLED)


def test_a_traces_slices_follow_each_other(bundle):
    slices = [event for event in report.profile_trace(bundle, MEASURED)["traceEvents"] if event["ph"] == "X"]
    assert [each["dur"] for each in slices] == [3000, 1000]
    assert all(first["ts"] + first["dur"] == second["ts"] for first, second in pairwise(slices))


def test_the_page_is_self_contained_and_names_cannot_leave_its_data(bundle):
    page = report.inspect_html(bundle)
    assert page.count("</script>") == 2 and "<img" not in page
    assert not re.search(r"\b(href|src)=\"|@import|url\(", page)
    assert json.loads(re.search(r'application/json">(.*)</script>', page)[1])["steps"][0]["name"] == HOSTILE


def drawn(html, folder):
    """The page's elements, once Chromium has run its scripts."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    (page := folder / "page.html").write_text(html)
    command = ["chromium", "--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    command += ["--disable-component-update", f"--user-data-dir={folder}", *["--no-sandbox"] * (os.geteuid() == 0)]
    return subprocess.run([*command, page.as_uri()], capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.mark.slow
def test_a_browser_draws_the_page_and_shows_names_as_text(bundle, tmp_path):
    dom = drawn(report.inspect_html(bundle), tmp_path)
    assert dom.count("<rect") == len(bundle.programs[0].allocations) + len(bundle.programs[0].steps)
    assert f">{escape(HOSTILE, quote=False)}</td>" in dom


@pytest.mark.slow
def test_a_click_sorts_the_layers_and_another_reverses_them(bundle, tmp_path):
    page = re.sub("<meta http-equiv.*", "", report.inspect_html(bundle))  # its policy would block this script
    script = """<script>
        const macs = [...document.querySelectorAll("th")].find((head) => head.textContent === "MACs");
        document.title = [1, 2].map(() => (macs.click(), document.querySelector("tbody td").textContent));
    </script>"""
    assert "<title>0,1</title>" in drawn(page + script, tmp_path)
