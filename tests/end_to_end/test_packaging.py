"""edge as users get it: installed, running its examples in another folder, and beside other builds."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EDGE = [sys.executable, "-m", "edge"]
IMPORT_ALL = """
import importlib, pkgutil, edge
for module in pkgutil.walk_packages(edge.__path__, "edge."):
    if module.name not in ("edge.__main__", "edge.pytest_plugin"):
        importlib.import_module(module.name)
"""
pytestmark = pytest.mark.slow


def run(*line, **settings):
    done = subprocess.run(line, capture_output=True, text=True, timeout=900, check=False, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def top_label(said):
    return re.search(r"Label\n *\S+ +\S+ +(.*)", said)[1]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the tree as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("checkout") / "edge"
    shutil.copytree(
        ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    )
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
        run("git", *words, cwd=folder)
    return folder


def workplace(home, folder):
    """Settings for commands in a copy of the digits example, with that environment active."""
    work = shutil.copytree(ROOT / "examples/digits", folder / "work", ignore=shutil.ignore_patterns("*.edge"))
    variables = {"PATH": f"{home / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": ""}
    settings = {"cwd": work, "env": os.environ | variables}
    assert str(home) in run("python", "-c", "import edge.sim; print(edge.sim.__file__)", **settings)
    return settings


def test_a_wheel_and_its_declared_dependencies_do_the_main_job(checkout, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, checkout)
    (wheel,) = tmp_path.glob("*.whl")
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0].split("-")[0] for name in names} == {"edge"}
    tracked = run("git", "ls-files", "edge", "sim", "targets", "firmware_stubs", cwd=checkout).split()
    assert {"edge/" + name.removeprefix("edge/") for name in tracked if (checkout / name).is_file()} <= names

    venv.create(home := tmp_path / "venv", symlinks=True)
    run(sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-compile", wheel)
    settings = workplace(home, tmp_path)
    settings["env"]["EDGE_CACHE"] = str(tmp_path / "cache")  # so that its own TVM and zig do the work
    run("python", "-c", IMPORT_ALL, **settings)
    assert "onnxruntime" in run("edge", "doctor", **settings)

    manual = (ROOT / "docs/first-steps.md").read_text().partition("## From a model to a board")[2]
    steps = re.findall(r"^ +(edge (?:.*\\\n)?.*)", manual, re.MULTILINE)  # for Linux, and for bare metal
    said = "".join(run("sh", "-c", step, **settings) for step in steps if not step.startswith("edge verify"))
    assert top_label(said) == "seven" and (settings["cwd"] / "digits-library/libsmall.a").exists()
    assert top_label(run("./board.sh", **settings)) == "seven"
    run("edge", "inspect", "digits.edge", "--html", "digits.html", **settings)

    refused = subprocess.run(["edge", "verify", "digits.edge", "digits.onnx"], capture_output=True, **settings)
    assert refused.returncode == 3 and re.fullmatch(rb"edge: .*pip install onnxruntime\n", refused.stderr)
    shutil.rmtree(home)  # a gigabyte, which pytest would keep


def test_an_install_from_a_git_url_does_the_main_job(checkout, tmp_path):
    """Its environment borrows the dependencies of this one, extras included, which saves downloading them."""
    venv.create(home := tmp_path / "venv", symlinks=True)
    next(home.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(home / "bin/python", "-m", "pip", "install", "--no-deps", "--ignore-installed", f"git+{checkout.as_uri()}")
    settings = workplace(home, tmp_path)
    for script in ("./demo.sh", "./board.sh"):  # Linux, and bare metal
        assert top_label(run(script, **settings)) == "seven"
    assert "1 passed" in run("python", "-m", "pytest", "test_on_board.py", **settings)


def test_mobilenet_from_its_published_weights_sees_the_cat(request, tmp_path):
    settings = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}}
    script, files = ROOT / "examples/mobilenet/run.sh", tmp_path / "mobilenet-files"
    done = subprocess.run([script], capture_output=True, text=True, timeout=900, **settings)
    if "cannot download" in done.stderr:  # the benchmarks have the same weights
        shutil.copy(
            request.getfixturevalue("shared") / "models/bench/mobilenet_v2_fp32.onnx", files / "mobilenet_v2.onnx"
        )
        (files / "labels.txt").write_text("other\n" * 285 + "Egyptian cat\n" + "other\n" * 714)
        done = subprocess.run([script], capture_output=True, text=True, timeout=900, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    assert top_label(done.stdout) == "Egyptian cat"


def test_builds_share_a_cache_and_survive_a_kill(digits, tmp_path):
    cache = tmp_path / "cache"

    def start(name, cache):
        line = [*EDGE, "build", digits, "--target", "rpi4", "-o", tmp_path / name]
        return subprocess.Popen(line, cwd=ROOT, env=os.environ | {"EDGE_CACHE": str(cache)}, start_new_session=True)

    killed = start("killed.edge", cache)
    while len(list(cache.glob("kernels/*"))) < 2:
        assert killed.poll() is None
        time.sleep(0.005)
    os.killpg(killed.pid, 9)
    killed.wait()
    builds = [start("a.edge", cache), start("b.edge", cache), start("alone.edge", tmp_path / "other")]
    assert [each.wait() for each in builds] == [0, 0, 0]
    assert len({(tmp_path / name).read_bytes() for name in ("a.edge", "b.edge", "alone.edge")}) == 1
    assert not (tmp_path / "killed.edge").exists()
