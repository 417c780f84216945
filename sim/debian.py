"""Unpacks Debian's packages into the cache. It installs nothing, and needs no privileges."""

import os
import shutil
import subprocess
from pathlib import Path

from tqdm import tqdm

from edge.errors import DeviceError
from edge.toolchain import cache

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def sysroot(suite: str, *packages: str, arch: str = "arm64") -> Path:
    """With all that the packages depend on."""
    entry = cache.entry("sysroots", suite, arch, packages)
    return cache.build(entry, lambda root: _fetch(root, suite, arch, packages))


def mirror() -> str:
    if not shutil.which("apt-get") or not KEYRING.exists():
        raise DeviceError(
            "this emulator comes from Debian, and needs apt-get and its keys: apt-get install debian-archive-keyring"
        )
    if chosen := os.environ.get("EDGE_DEBIAN_MIRROR"):
        return chosen
    known = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    if found := next((address for address in known if address.endswith("/debian/")), None):
        return found
    raise DeviceError("this emulator comes from Debian, and apt knows no mirror of it. Name one in EDGE_DEBIAN_MIRROR.")


def _fetch(root: Path, suite: str, arch: str, packages: tuple[str, ...]) -> None:
    work = root.parent
    for folder in ("lists/partial", "archives/partial"):
        (work / folder).mkdir(parents=True)
    (work / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n")
    settings = {
        "APT::Architecture": arch,
        "APT::Architectures": arch,
        "APT::Update::Error-Mode": "any",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "Debug::NoLocking": 1,
        "Dir::State::status": os.devnull,
        "Dir::State::Lists": work / "lists",
        "Dir::Cache": work,
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": os.devnull,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    with tqdm(desc=f"fetching {packages[0]} from Debian, once", total=2, unit="", mininterval=2, leave=False) as bar:
        for command in (["update"], ["install", "--download-only", "--no-install-recommends", *packages]):
            _run(*apt, *command)
            bar.update()
        archives = sorted((work / "archives").glob("*.deb"))
        bar.total += len(archives)
        for archive in archives:
            _run("dpkg-deb", "--extract", archive, root)
            bar.update()
    if not (root / "lib").exists():  # newer suites keep everything in /usr
        (root / "lib").symlink_to("usr/lib")


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise DeviceError(f"could not fetch from Debian. Check the network. {command[0]} said: {done.stderr[-800:]}")
    return done.stdout
