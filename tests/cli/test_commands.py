import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import edge


@pytest.fixture
def built(command, digits, digit_arrays):
    """digits.edge for the host, and seven.npy."""
    command("build", digits, "--target", "host", "--threads", 1)
    np.save("seven.npy", digit_arrays[7])


def test_the_main_job_on_an_emulated_board(command, digits, digit_arrays):
    assert {"host", "rpi4", "cortex-m4"} <= {each["name"] for each in json.loads(command("targets", "--json"))}
    command("build", digits, "--target", "rpi4", "-o", "b.edge")
    facts = json.loads(command("inspect", "b.edge", "--json"))
    assert facts["target"] == "rpi4"
    assert facts["ram_bytes"] > 28 * 28 * 4
    np.savez("in.npz", image=digit_arrays[4])
    assert "largest" in command("run", "b.edge", "-i", "in.npz", "-o", "out.npz")
    assert np.load("out.npz")["probabilities"].argmax() == 4
    assert "seeded random" in command("verify", "b.edge", digits)
    profile = json.loads(command("profile", "b.edge", "--json", "--trace", "trace.json"))
    assert profile["source"] == "modelled"
    assert profile["instructions"] > sum(step["macs"] for step in facts["steps"]) / 4
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    assert "ok" in command("doctor")


def test_a_picture_and_labels(command, digits):
    command("build", digits, "--target", "host", "--threads", 1, "--image", "image", "--mean", 0, "--std", 255)
    picture, labels = digits.parent / "samples/7.png", digits.parent / "labels.txt"
    assert command("run", "digits.edge", "-i", picture, "--labels", labels).split("\n")[1].endswith("seven")
    assert "1 sample" in command("verify", "digits.edge", digits, "-i", picture)


def test_shapes_constants_state_and_sequences(command, onnx_text):
    model = onnx_text("""stream (float[N] x, float gain, float[1] sum) => (float[N] y, float[1] next) {
        added = ReduceSum(x)  next = Add(sum, added)  scaled = Mul(x, gain)  y = Add(scaled, sum) }""")
    options = "--shape x=2 --shape x=3 --const gain=10 --state next=sum --target host -o b.edge"
    command("build", model, *options.split())
    for length in (2, 3):
        np.save("x.npy", np.ones((3, length)))
        command("run", "b.edge", "-i", "x.npy", "--sequence", "-o", "y.npy")
        assert_array_equal(np.load("y.npy")[:, 0], [10, 10 + length, 10 + 2 * length])
        command("verify", "b.edge", model, "-i", "x.npy", "--sequence")
    command("verify", "b.edge", model)
    assert "--sequence" in command("run", "b.edge", "-i", "x.npy", status=2)


@pytest.mark.parametrize(("target", "place"), [("host", "cpu"), ("mps2-an386", "cpu"), ("host-opencl", "gpu")])
def test_check_nan_names_the_node(command, onnx_text, target, place):
    if place == "gpu" and not any(Path("/etc/OpenCL/vendors").glob("*.icd")):
        pytest.skip("no OpenCL driver is installed")
    model = onnx_text("""faulty (float[1, 8] x) => (float[1, 1] y) {
        [total] t = ReduceSum(x)  [root] r = Sqrt(t)  [again] y = MatMul(r, r) }""")
    command("build", model, "--target", target, "--place", place, "-o", "b.edge")
    for sign, status in ((1, 0), (-1, 1)):
        np.save("x.npy", sign * np.ones((1, 8)))
        message = command("run", "b.edge", "-i", "x.npy", "--check-nan", "-o", f"{status}.npz", status=status)
    assert "NaN" in message
    assert "'root'" in message
    assert "again" not in message
    assert not Path("1.npz").exists()


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("build absent.onnx -t host -o out", 2, "No such file"),
        ("build seven.npy -t host -o out", 2, "ONNX"),
        ("build cut.onnx -t host -o out", 2, "ONNX"),
        ("build m.onnx -t rpi44 -o out", 2, "Did you mean rpi4"),
        ("build m.onnx -t host -o absent/out", 2, "folder that exists"),
        ("build m.onnx -t host -o m.onnx", 2, "is an input"),
        ("build m.onnx -t host -o out --shape picture=1", 2, "'image'"),
        ("build m.onnx -t host -o out --ram-budget 1K", 1, "needs at least"),
        ("build m.onnx -t host -o out --flash-budget 1K --threads 1", 1, "bytes of flash"),
        ("build m.onnx -t cortex-m4 -o out --threads 2", 2, "bare metal"),
        ("inspect m.onnx --html out", 2, "not a bundle"),
        ("inspect cut.edge", 2, "truncated"),
        ("run flipped.edge -i seven.npy -o out", 2, "corrupt"),
        ("run digits.edge -o out", 2, "-i: image"),
        ("run digits.edge -i small.npy -o out", 2, "takes 1x1x28x28, not 3x3"),
        ("run digits.edge -i seven.npy -o out --device usb", 2, "serial:PORT"),
        ("run digits.edge -i seven.npy -o out --device serial:absent", 3, "absent"),
        ("verify digits.edge m.onnx --min-accuracy 0.9", 2, "--truth"),
        ("profile digits.edge --max-cycles 1e9", 2, "no count of cycles"),
        ("profile digits.edge --baseline seven.npy", 2, "UTF-8"),
    ],
)
def test_mistakes_give_a_cause_a_status_and_no_file(command, built, digits, line, status, cause):
    model, bundle = digits.read_bytes(), Path("digits.edge").read_bytes()
    files = {"m.onnx": model, "cut.onnx": model[:9000], "cut.edge": bundle[:9000]}
    for name, contents in (files | {"flipped.edge": bundle[:9000] + bytes([bundle[9000] ^ 1]) + bundle[9001:]}).items():
        Path(name).write_bytes(contents)
    np.save("small.npy", np.zeros((3, 3)))
    before = sorted(Path().iterdir())
    assert cause in command(*line.split(), status=status)
    assert sorted(Path().iterdir()) == before


def test_limits_and_baselines(command, digits):
    command("build", digits, "--target", "rpi4")
    saved = json.loads(command("profile", "digits.edge", "--json"))
    keys = {"instructions": "instructions", "cycles": "cycles", "ram": "ram_bytes", "flash": "file_bytes"}
    met, missed = ([f"--max-{name}={saved[key] - less}" for name, key in keys.items()] for less in (0, 1))
    Path("same.json").write_text(json.dumps(saved))
    command("profile", "digits.edge", "--baseline", "same.json", *met)
    assert command("profile", "digits.edge", "--max-ms=1e-6", *missed, status=1).count("over the limit") == 5
    Path("better.json").write_text(json.dumps(saved | {"cycles": int(saved["cycles"] / 1.05)}))
    assert "edge: cycles" in command("profile", "digits.edge", "--baseline", "better.json", status=1)
    command("profile", "digits.edge", "--baseline", "better.json", "--max-rise", 6)
    Path("other.json").write_text(json.dumps(saved | {"target": "rpi5"}))
    assert "rpi5" in command("profile", "digits.edge", "--baseline", "other.json", status=2)


def test_commands_import_only_what_they_need(built, digits):
    def imported(*arguments):
        line = [sys.executable, "-X", "importtime", "-m", "edge", *arguments]
        home = {"PYTHONPATH": str(Path(edge.__file__).parents[1])}
        log = subprocess.run(line, capture_output=True, text=True, check=True, env=os.environ | home).stderr
        return {row.rpartition("|")[2].strip() for row in log.splitlines()}

    assert "numpy" not in imported("--help")
    assert not imported("inspect", "digits.edge") & {"tvm", "onnx", "cffi", "elftools", "PIL"}
    assert not imported("run", "digits.edge", "-i", "seven.npy") & {"tvm", "onnx", "edge.pipeline"}
    assert "tvm" not in imported("build", digits, "--target", "host", "--threads", "1")  # its kernels are cached
