"""The command line. Each command imports what it needs when it runs, so that the others start quickly."""

import os
import signal
import sys
from typing import Any

import click

from edge.cli import building, devices, doctor, gpu, reports, running
from edge.errors import DeviceError, EdgeError


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Ends with a message and its exit status. EDGE_DEBUG shows the traceback instead."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except Exception as error:
            if os.environ.get("EDGE_DEBUG"):
                raise
            from edge.report import printable

            known = _explained(error)
            click.echo("edge: " + "\n".join(map(printable, str(known).split("\n"))), err=True)
            ctx.exit(known.status)


def _explained(error: Exception) -> EdgeError:
    if isinstance(error, EdgeError):
        return error
    if isinstance(error, MemoryError):
        return DeviceError("this machine ran out of memory. Free some, or use smaller input shapes.")
    if isinstance(error, OSError):
        return DeviceError(f"{error}. `edge doctor` checks this machine.")
    return DeviceError(f"this is a fault in edge itself: {error!r}. Run again with EDGE_DEBUG=1 to see where.")


@click.group(
    cls=Commands,
    commands=[
        building.targets,
        building.build,
        reports.inspect,
        running.run,
        running.verify,
        reports.profile,
        gpu.check_gpu,
        building.export,
        devices.firmware,
        devices.flash,
        devices.status,
        devices.sim,
        doctor.doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="edge")
def cli() -> None:
    """Compiles ONNX and TFLite models into self-contained bundles for ARM devices.

    \b
        edge build model.onnx --target rpi5 -o model.edge
        edge verify model.edge model.onnx
        edge run model.edge -i input.npy

    Exit status: 0 done, 1 a check failed, 2 bad usage or a bad file, 3 a device or a tool failed.
    """


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that simulators are stopped too
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's threads spin, beside the model's or on a busy machine
    cli(prog_name="edge")
