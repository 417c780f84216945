"""Reaches a Linux board's agent through the user's own ssh, and installs the agent if it is missing."""

import hashlib
import re
import shutil
import time

import msgspec

from edge import targets
from edge.device.lines import ProcessLine
from edge.errors import DeviceError, EdgeError
from edge.toolchain import programs

ADDRESS = re.compile(
    r"(?P<user>[^\s-][^\s]*@)?(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>[0-9]{1,5}))?"
)
ARCHITECTURES = {
    "aarch64 64": "aarch64",
    "aarch64 32": "arm",
    "armv7l 32": "arm",
    "armv8l 32": "arm",
    "x86_64 64": "x86_64",
}
LOGIN_SECONDS = 300  # long enough to type a password
# One connection does it all, so that there is one login. It has no single quote, and so suits any login shell.
SCRIPT = (
    'echo; echo "edge: $(uname -m) $(getconf LONG_BIT)"; read name size; d="$HOME/.cache/edge"; '
    'if [ -x "$d/$name" ]; then :; else mkdir -p "$d" && echo "edge: send" && head -c "$size" > "$d/$$" && '
    '[ "$(wc -c < "$d/$$")" -eq "$size" ] && chmod +x "$d/$$" && sync && mv "$d/$$" "$d/$name" || exit 1; fi; '
    'echo "edge: ready"; exec "$d/$name"'
)


class SshLine(ProcessLine):
    advice = "Check the network, and that `ssh` reaches it."

    def __init__(self, address: str) -> None:
        """`address` is [USER@]HOST[:PORT]."""
        if not (parts := ADDRESS.fullmatch(address)):
            raise EdgeError(f"{address!r} is not [USER@]HOST[:PORT]. An example: ssh:pi@raspberrypi.local")
        if not shutil.which("ssh"):
            raise DeviceError("there is no ssh on this machine. Install it with: sudo apt-get install openssh-client")
        host = (parts["user"] or "") + (parts["ipv6"] or parts["host"])
        port = ["-p", parts["port"]] if parts["port"] else []
        super().__init__(f"ssh to {address}", ["ssh", "-T", *port, "--", host, f"sh -c '{SCRIPT}'"])
        self.unread = b""
        try:
            self._start_agent()
        except BaseException:
            self.close()
            raise

    def _start_agent(self) -> None:
        machine = self._hear()
        if machine not in ARCHITECTURES:
            raise DeviceError(
                f"{self.name} reached a {machine!r}-bit machine; edge needs ARMv7, AArch64 or x86-64 Linux"
            )
        target = msgspec.structs.replace(targets.load("cortex-a53"), arch=ARCHITECTURES[machine])
        agent = programs.linux_agent(target).read_bytes()
        self.send(f"agent-{hashlib.sha256(agent).hexdigest()[:16]} {len(agent)}\n".encode())
        if self._hear() == "send":
            self.send(agent)
            self._hear()

    def _hear(self) -> str:
        """The script's next line, past whatever the login prints."""
        deadline = time.monotonic() + LOGIN_SECONDS
        while not (found := re.search(rb"^edge: (.*)\n", self.unread, re.MULTILINE)):
            if time.monotonic() > deadline:
                raise DeviceError(f"{self.name} has not logged in. {self.advice}")
            self.unread = self.unread[-4096:] + self.receive(1)
        self.unread = self.unread[found.end() :]
        return found[1].decode(errors="replace")
