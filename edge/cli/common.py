"""Options and output that several commands share."""

import json
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from edge.errors import EdgeError

FILE = click.Path(path_type=Path)

bundle_argument = click.argument("path", metavar="BUNDLE", type=FILE)
target_option = click.option("-t", "--target", required=True, help="A name that `edge targets` lists, or a TOML file.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option(
    "--device",
    default="sim",
    show_default=True,
    help="sim (an emulated board, or this machine for a host bundle), serial:PORT[@BAUD] or ssh:[USER@]HOST[:PORT].",
)
input_option = click.option(
    "-i",
    "--input",
    "inputs",
    metavar="INPUT",
    multiple=True,
    help="An .npz keyed by input name, an .npy or a picture for a single input, or NAME=FILE, repeated.",
)
sequence_option = click.option(
    "--sequence", is_flag=True, help="Each array has a leading time axis, and state carries from one run to the next."
)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def check_output(output: Path | None, *inputs: Path) -> None:
    """Says before the work what would go wrong after it."""
    if output is None:
        return
    if output.is_dir() or not output.parent.is_dir():
        raise EdgeError(f"cannot write {output}. Name a file in a folder that exists.")
    if output.exists() and any(each.exists() and output.samefile(each) for each in inputs):
        raise EdgeError(f"{output} is an input of this command. Name another file for the output.")


@contextmanager
def progress(first: str = "working") -> Iterator[Callable[[str, int, int | None], None]]:
    """Gives `show(work, done, total)`. Short work shows nothing, and a log gets a line now and then."""
    from tqdm import tqdm

    pace = {"delay": 0.5, "leave": False} if sys.stderr.isatty() else {"delay": 5, "mininterval": 10}
    lock, finished = threading.Lock(), threading.Event()
    bars: dict[str, Any] = {}

    def show(work: str, done: int, total: int | None) -> None:
        with lock:
            if work not in bars:
                if bars:
                    bars.popitem()[1].close()
                form = None if done or total else "{desc} [{elapsed}]"  # work that is not counted
                bars[work] = tqdm(desc=work, total=total, unit="", bar_format=form, miniters=0, **pace)
            bars[work].update(done - bars[work].n)

    def keep_time() -> None:
        while not finished.wait(0.5):
            with lock:
                for bar in bars.values():
                    bar.update(0)

    show(first, 0, None)
    clock = threading.Thread(target=keep_time, daemon=True)
    clock.start()
    try:
        yield show
    finally:
        finished.set()
        clock.join()
        bars.popitem()[1].close()
