"""Whether a log's inputs varied enough to show what they do."""

import copy

from proxygp.plants.linear import Arx
from proxygp.plants.logs import Record

_LEAST_SWEEPS = 3  # of its own range, that an input must travel
_LEAST_GAIN = 0.05  # in the logarithm of the error


def excitation_notes(record: Record, arx: Arx, names: list[str]) -> list[str]:
    inputs, advice = record.inputs[record.read], "Log a run in which it steps up and down often."
    sweeps = inputs.diff(dim=0).abs().sum(0) / (inputs.amax(0) - inputs.amin(0)).clamp_min(1e-12)
    notes = [
        f"The input {name!r} varied too little to tell what it does. {advice}"
        for name, own in zip(names, sweeps, strict=True)
        if own < _LEAST_SWEEPS
    ]
    blind = copy.copy(record)
    blind.inputs = 0 * record.inputs
    without = Arx.best(blind, len(arx.errors))
    if not notes and (without.errors / arx.errors).log().mean(0).max() < _LEAST_GAIN:
        notes.append(
            "A linear model simulates the outputs as well without the inputs. They may have "
            "varied too little to tell what they do: log larger, longer steps."
        )
    return notes
