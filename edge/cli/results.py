"""What `edge run` and `edge verify` print."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from edge.bundle import View
from edge.graph import Array, spelled
from edge.inputs.arrays import real
from edge.report import printable, table

if TYPE_CHECKING:
    from edge.verification import Layer, Verdict

TOP_CLASSES = 5
VALUES_SHOWN = 12


def outputs(arrays: Mapping[str, Array], views: Mapping[str, View]) -> str:
    lines = []
    for name, array in arrays.items():
        view, flat = views.get(name), array.ravel()
        quantised = f", scale {view.scale:.6g}, zero point {view.zero_point}" if view and view.scale else ""
        largest = f", largest {flat.max():.6g} at {flat.argmax()}" if len(flat) > 1 else ""
        values = " ".join(f"{x:.6g}" if isinstance(x, float) else str(x) for x in flat[:VALUES_SHOWN].tolist())
        lines.append(f"{printable(name)}: {array.dtype} {spelled(array.shape)}{quantised}{largest}")
        lines.append(f"  {values}{' ...' * (len(flat) > VALUES_SHOWN)}")
    return "\n".join(lines)


def top_classes(arrays: Mapping[str, Array], views: Mapping[str, View], labels: Sequence[str]) -> str:
    name, view = next(iter(views.items()))
    scores = real(arrays[name], view).ravel().astype("float64")
    best = np.argsort(-scores, kind="stable")[:TOP_CLASSES].tolist()
    return table([">Class", ">Score", "Label"], [(str(n), f"{scores[n]:.4f}", labels[n]) for n in best])


def verdict(found: Verdict, every_layer: bool) -> str:
    samples = (
        f"{found.samples:,} {'seeded random input' if found.random_inputs else 'sample'}{'s' * (found.samples > 1)}"
    )
    rows = [
        (x.name, f"{x.error:.2g}", None if x.tolerance is None else f"{x.tolerance:g}", f"{x.largest_difference:.3g}")
        for x in found.outputs
    ]
    parts = [f"Compared with {found.reference} on {samples}, and {len(found.layers)} layers one by one."]
    if every_layer:
        layers = [(x.name, f"{x.error:.2g}", x.steps, x.fault) for x in found.layers]
        parts.append(table(["Layer", ">Relative L2 error", ">Steps", "Fault"], layers))
    parts.append(table(["Output", ">Relative L2 error", ">Limit", ">Largest difference"], rows))
    lines = []
    if found.agreement is not None and not found.random_inputs:
        lines.append(
            f"The top class is the reference's for {round(found.agreement * found.samples):,} of {found.samples:,}."
        )
    if found.accuracy is not None:
        lines.append(f"Accuracy is {found.accuracy:.2%}, and the reference's {found.reference_accuracy:.2%}.")
    if found.first_difference:
        lines.append(printable(_difference(found.first_difference)))
    lines.append("The bundle agrees with the model." if found.passed else "The bundle fails.")
    return "\n\n".join([*parts, "\n".join(lines)])


def _difference(layer: Layer) -> str:
    where = f"The first layer that differs is {layer.name!r}"
    where += f", from {', '.join(layer.nodes)}" if set(layer.nodes) - {layer.name} else ""
    if layer.fault:
        return f"{where}. That is a fault, not rounding."
    amount = f"up to {layer.steps} step{'s' * (layer.steps > 1)}" if layer.steps else f"{layer.error:.2g}"
    return f"{where}, by {amount}. That comes of rounding, not of a fault: each layer is right for its own inputs."
