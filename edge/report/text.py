"""Text for terminals."""

from collections.abc import Iterable, Sequence

WIDEST = 48  # characters in a column; twice that in the last


def printable(text: str) -> str:
    """Names come from a model, and must not move the cursor or reorder the line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A heading that begins with `>` has its column set to the right. A column of None is left out."""
    columns = []
    for heading, *values in zip(headings, *rows, strict=True):
        cells = [
            str(heading).removeprefix(">"),
            *(_cell(value, WIDEST * (1 + (heading is headings[-1]))) for value in values),
        ]
        width = max(map(len, cells))
        if any(cells[1:]):
            columns.append([cell.rjust(width) if str(heading)[:1] == ">" else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def _cell(value: object, widest: int) -> str:
    text = "" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value))
    return text if len(text) <= widest else f"{text[: widest // 2 - 2]}...{text[1 - widest // 2 :]}"
