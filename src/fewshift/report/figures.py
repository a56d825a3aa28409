"""TEMP."""

from fewshift.gate import health


def champion_segments(
    inputs, _columns
):  # TEMP: gate.health.champion_segments(inputs.gate_data, inputs.champion)
    return health.champion_segments(inputs.gate_data, inputs.champion) if inputs.champion else []
