"""`edge firmware`, `flash`, `status` and `sim`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from edge.cli.common import FILE, check_output, json_option, print_json, progress, target_option
from edge.errors import EdgeError


@click.command()
@target_option
@click.option("-o", "--output", type=FILE, required=True, help="An ELF file, or a raw image if it ends in .bin.")
@click.option("--baud", type=click.IntRange(9600, 1_500_000), default=115_200, show_default=True, help="Of the UART.")
def firmware(target: str, output: Path, baud: int) -> None:
    """Build a board's firmware (the runner and the serial agent), or the agent for a Linux board."""
    from edge import files, targets
    from edge.device import firmware

    check_output(output)
    board = targets.load(target)
    elf = firmware.build(board, baud)
    files.write(output, firmware.image(elf) if board.os == "none" and output.suffix == ".bin" else elf.read_bytes())
    if board.os == "none":
        click.echo(f"{output}: firmware for {board.name}, {len(firmware.image(elf)):,} bytes of flash, {baud} baud")
    else:
        if output.is_file():
            output.chmod(0o755)
        click.echo(f"{output}: the agent for {board.name}. On the board, start it with --tty PORT --baud {baud}.")


@click.command()
@click.argument("path", metavar="[FILE]", type=FILE, required=False)
@click.option("--device", required=True, help="serial:PORT[@BAUD] or ssh:[USER@]HOST[:PORT]; probe:[ID] for firmware.")
@click.option("--rollback", is_flag=True, help="Return to the previous bundle.")
@click.option("--in-place", is_flag=True, help="Overwrite the active bundle, if the flash cannot hold both.")
@click.option("--force", is_flag=True, help="Overwrite firmware that is not edge's.")
def flash(path: Path | None, device: str, rollback: bool, in_place: bool, force: bool) -> None:
    """Install a bundle, or firmware, on a device.

    A bundle goes to the slot that is not active, and is verified before the device switches to it.
    If that is interrupted, the same command resumes it.
    """
    from edge.device import connect, flashing

    if rollback == bool(path):
        raise click.UsageError("give either a FILE or --rollback")
    if not path:
        with connect(device) as board:
            click.echo(f"{flashing.rollback(board).id} is active again on {board.name}")
    elif device.partition(":")[0] == "probe":
        _flash_firmware(path, device.partition(":")[2], force)
    else:
        _flash_bundle(path, device, in_place)


def _flash_bundle(path: Path, device: str, in_place: bool) -> None:
    from edge.bundle import load
    from edge.device import connect, flashing
    from edge.sim import VirtualBoard

    if _firmware_in(path):
        raise EdgeError(f"{path} is firmware, which goes on through a debug probe: --device probe:")
    bundle = load(path)
    with ExitStack() as stack:
        if device == "sim":
            click.echo("This board lasts only for this command. `edge sim --storage` keeps one.", err=True)
            device = stack.enter_context(VirtualBoard(bundle.target)).device
        board = stack.enter_context(connect(device))
        done = flashing.flash(board, bundle, in_place, partial(stack.enter_context(progress()), "flashing"))
    how = ", in place" * done.in_place
    click.echo(f"{bundle.id} is active on {board.name}: sent {done.sent:,} of {bundle.size:,} bytes{how}")


def _flash_firmware(path: Path, probe_id: str, force: bool) -> None:
    from edge.device import probe

    if not (image := _firmware_in(path)):
        raise EdgeError(f"{path} is not firmware, and a probe takes nothing else. Send bundles by serial: or ssh:.")
    with progress() as show:
        label = probe.install(image, probe_id, force, lambda share: show("flashing", round(100 * share), 100))
    click.echo(f"the firmware for {label.board} is installed, and stored bundles are kept")


def _firmware_in(path: Path) -> bytes | None:
    from edge.device import firmware

    if not path.is_file():
        raise EdgeError(f"there is no file {path}. Name one from `edge build` or `edge firmware`.")
    image = firmware.image(path) if path.stat().st_size <= firmware.MAX_BYTES else b""
    return image if firmware.Label.find(image) else None


@click.command()
@click.option("--device", required=True, help="serial:PORT[@BAUD] or ssh:[USER@]HOST[:PORT].")
@json_option
def status(device: str, as_json: bool) -> None:
    """Say what a device is, and which bundles it has."""
    from edge.bundle import layout
    from edge.device import connect
    from edge.report import table

    with connect(device) as board:
        identity, (active, previous) = board.identity, board.installed()
    bare, features = bool(identity.ram), layout.feature_names(identity.features)
    if as_json:
        sizes = {"ram_bytes": sum(identity.ram) if bare else None, "slot_bytes": identity.slot if bare else None}
        ids = {"active": active.id if active else None, "previous": previous.id if previous else None}
        print_json({"board": identity.board, "core": identity.core, "features": features, **sizes, **ids})
        return
    rows = [("core", identity.core), ("features", " ".join(features))]
    rows += [("RAM", f"{sum(identity.ram):,} bytes"), ("storage", f"2 slots of {identity.slot:,} bytes")] * bare
    for role, found in (("active", active), ("previous", previous)):
        rows.append((role, f"{found.id}, {found.size:,} bytes" if found else "none"))
    click.echo(table(["board", identity.board], rows))


@click.command()
@target_option
@click.option("--storage", type=FILE, help="Keeps flashed bundles between boots: a file, or for Linux a folder.")
def sim(target: str, storage: Path | None) -> None:
    """Boot a virtual board, print its --device value, and run until stopped."""
    from edge import targets
    from edge.sim import VirtualBoard

    with VirtualBoard(targets.load(target), storage) as board:
        click.echo(board.device)
        click.echo(f"A virtual {board.target.name} is running, on the emulator's clock. Ctrl-C stops it.", err=True)
        raise board.process.failure()
