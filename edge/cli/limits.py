"""Limits on a profile's figures, for users' own CI."""

from collections.abc import Mapping
from math import isnan
from pathlib import Path
from typing import Any

import msgspec

from edge import files
from edge.bundle import Bundle
from edge.errors import CheckError, EdgeError
from edge.options import size

RISE = 2  # percent
MEASURED_RISE = 10


class Baseline(msgspec.Struct):
    target: str
    source: str
    seconds: float
    instructions: int | None
    cycles: int | None
    ram_bytes: int
    file_bytes: int


class Limits:
    """Read before the run, so that a mistake in them shows at once."""

    def __init__(self, bundle: Bundle, baseline: Path | None, max_rise: float | None, **limits: Any) -> None:
        if max_rise is not None and not baseline:
            raise EdgeError("--max-rise is relative to a saved profile, so it needs --baseline")
        if any(isinstance(value, float) and isnan(value) for value in (max_rise, *limits.values())):
            raise EdgeError("a limit must be a number, not NaN")
        self._rise, self._baseline = max_rise, _read(baseline, bundle) if baseline else None
        self._limits = {
            name.removeprefix("max_"): size(value) if isinstance(value, str) else value
            for name, value in limits.items()
            if value is not None
        }

    def enforce(self, profile: Mapping[str, Any]) -> None:
        figures = _figures(profile)
        if unknown := [name for name in self._limits if figures[name] is None]:
            raise EdgeError(
                f"this profile has no count of {unknown[0]}. Use --max-ms; the simulator counts bundles for an ARM CPU."
            )
        failures = [
            f"{name}: {_shown(figures[name])} is over the limit of {_shown(limit)}"
            for name, limit in self._limits.items()
            if figures[name] > limit
        ]
        if failures := failures + self._rises(figures, profile["source"]):
            raise CheckError("\n".join(failures))

    def _rises(self, figures: Mapping[str, Any], source: str) -> list[str]:
        if not self._baseline:
            return []
        if self._baseline.source != source:
            raise EdgeError(f"the baseline is {self._baseline.source}, and this is {source}. Save it on this device.")
        failures = []
        for name, before in _figures(msgspec.structs.asdict(self._baseline)).items():
            usual = MEASURED_RISE if source == "measured" and name in ("ms", "cycles") else RISE
            rise, now = usual if self._rise is None else self._rise, figures[name]
            if before is not None and now is not None and now > before * (1 + rise / 100):
                failures.append(f"{name}: {_shown(now)} is more than {rise:g}% over the baseline's {_shown(before)}")
        return failures


def _read(path: Path, bundle: Bundle) -> Baseline:
    try:
        baseline = msgspec.json.decode(files.read_text(path), type=Baseline)
    except msgspec.DecodeError as error:
        raise EdgeError(f"{path} is not a baseline: {error}. Save the output of `edge profile --json`.") from None
    if baseline.target != bundle.target.name:
        raise EdgeError(f"{path} is for {baseline.target}, and the bundle for {bundle.target.name}. Save a new one.")
    return baseline


def _figures(profile: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "instructions": profile["instructions"],
        "cycles": profile["cycles"],
        "ms": profile["seconds"] * 1e3,
        "ram": profile["ram_bytes"],
        "flash": profile["file_bytes"],
    }


def _shown(figure: float) -> str:
    return f"{figure:,.0f}" if figure == int(figure) else f"{figure:,.4f}"
