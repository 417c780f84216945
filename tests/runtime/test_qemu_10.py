"""The simulator's tests again, on Debian 13's QEMU 10: its plugin API differs, and its qemu-user has no plugins."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edge
from edge import targets
from edge.errors import DeviceError
from edge.sim import debian, open_runner, qemu

pytestmark = pytest.mark.slow
HOSTS = {"x86_64": ("amd64", "ld-linux-x86-64.so.2"), "aarch64": ("arm64", "ld-linux-aarch64.so.1")}


@pytest.fixture(scope="module")
def qemu_10(tmp_path_factory):
    """A folder of programs, to put first on the path."""
    if qemu.version(qemu.program(targets.load("cortex-m4"))) >= (10, 0):
        pytest.skip("the other tests run on QEMU 10 or later already")
    try:
        debian.mirror()
    except DeviceError as error:
        pytest.skip(str(error))
    arch, loader = HOSTS[platform.machine()]
    root = debian.sysroot("trixie", "qemu-user", "qemu-system-arm", arch=arch)
    folder, libraries = tmp_path_factory.mktemp("qemu"), root / f"usr/lib/{platform.machine()}-linux-gnu"
    for name in ("qemu-aarch64", "qemu-arm"):  # these are static
        (folder / name).symlink_to(root / "usr/bin" / name)
    for name in ("qemu-system-aarch64", "qemu-system-arm"):  # and these need a newer glibc than the host's
        start = shlex.join(map(str, (libraries / loader, "--library-path", libraries, root / "usr/bin" / name)))
        (folder / name).write_text(f'#!/bin/sh\nexec {start} "$@"\n')
        (folder / name).chmod(0o755)
    assert {qemu.version(str(program))[0] for program in folder.iterdir()} == {10}
    return folder


@pytest.mark.parametrize("area", ["runner", "sim", "boards"])
def test_the_simulator_works_with_qemu_10(area, qemu_10):
    line = [sys.executable, "-m", "pytest", "-q", f"tests/runtime/test_{area}.py", "-k", "not random_moments"]
    path = {"PATH": f"{qemu_10}:{os.environ['PATH']}"}
    subprocess.run(line, cwd=Path(__file__).parents[2], env=os.environ | path, timeout=1200, check=True)


@pytest.mark.parametrize("target", ["rpi3", "rpi5", "cortex-a7", "mps2-an386", "mps3-an547", "virt-a53"])
def test_both_versions_give_a_model_the_same_results(target, qemu_10, digits, digit_arrays, monkeypatch):
    bundle, inputs = edge.build(digits, target), {"image": digit_arrays[7]}

    def observe():
        with open_runner(bundle) as runner:
            return runner.run(inputs), runner.profile(inputs).total

    outputs, cost = observe()
    monkeypatch.setenv("PATH", f"{qemu_10}:{os.environ['PATH']}")
    new_outputs, new_cost = observe()
    np.testing.assert_equal(new_outputs, outputs)
    # A Linux bundle is now counted on a bare-metal board, whose runner is a little shorter.
    runners_share = 40 * len(bundle.listed_calls(0)) * (bundle.target.os == "linux")
    assert abs(new_cost.instructions - cost.instructions) <= runners_share
    assert new_cost.seconds == pytest.approx(cost.seconds, rel=0.01)
